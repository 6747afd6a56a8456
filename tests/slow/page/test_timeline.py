"""The timeline's scale, and a drain's deadline wherever it matters."""

import re

import pytest
from playwright.sync_api import expect

from scheduler.events.durations import timestamp
from tests.slow.page.reader import DAY, HOUR, check_view, clock, in_about, whole_minute_in
from tests.support.cell import allocate, node
from tests.support.page import follow, keep, shows, visit


@pytest.mark.usefixtures("each_screen")
def test_a_far_booking_leaves_todays_bars_readable_and_names_its_device(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(node("lab", cpu=8, scope=["scope-7"]))
    cell.apply(*[allocate(f"job-{hours}", cpu=1) | {"run_for": hours * HOUR} for hours in (1, 2)])
    cell.apply(allocate("demo", scope=1) | {"start_at": in_about(20 * DAY + HOUR), "run_for": "1d"})
    booking = page.locator(".span", has_text="demo")
    visit(page, scheduler, "timeline")

    expect(booking).to_contain_text("on lab with scope scope-7")
    expect(booking).to_contain_text("in 20d")
    keep(page, f"far-booking-{page.viewport_size['width']}")
    track = page.locator(".track").first.bounding_box()
    assert page.locator(".extent.running").first.bounding_box()["width"] > track["width"] / 5
    check_ticks(page, r"\d\d:00|\w{3} \d+")
    page.get_by_label("Time ahead").select_option("30 days")
    expect(booking.locator(".extent")).to_be_visible()
    check_ticks(page, r"\w{3} \d+")
    follow(page, "#timeline", "lab")
    shows(page, "#kept", "demo", "scope=scope-7")


def check_ticks(page, pattern):
    """There are several, and none covers another or leaves the screen."""
    ticks = page.locator(".tick")
    assert len(texts := ticks.all_inner_texts()) >= 2
    assert all(re.fullmatch(pattern, each) for each in texts), texts
    boxes = [each.bounding_box() for each in ticks.all()]
    edges = [edge for box in boxes for edge in (box["x"], box["x"] + box["width"])]
    edges = [0, *edges, page.viewport_size["width"]]
    assert edges == sorted(edges)


def test_a_drains_deadline_shows_wherever_its_work_does(cell, page):
    scheduler = cell.serve("--http", "0")
    start = whole_minute_in(HOUR)
    deadline = rf"(tomorrow )?{clock(start + HOUR)}"
    ends_it = re.compile(f"drain ends it at {deadline}")
    cell.apply(node(cpu=1), node("n2", fpga=1), {"type": "pool", "name": "seat", "resource": 1})
    cell.apply(allocate("train", cpu=1) | {"pools": {"seat": 1}})
    cell.apply({"type": "drain", "id": "n1", "start_at": timestamp(start), "deadline": "1h"})
    cell.apply(allocate("next", fpga=1) | {"pools": {"seat": 1}})
    views = [
        ("nodes", {}, "#nodes", re.compile(f"deadline {deadline}")),
        ("node", {"id": "n1"}, "#node", re.compile(f"deadline {deadline}")),
        ("node", {"id": "n1"}, "#instances", ends_it),
        ("request", {"id": "train"}, "#request", ends_it),
        ("running", {}, "#running", ends_it),
        ("request", {"id": "next"}, "#why", ends_it),
        ("timeline", {}, "#timeline", ends_it),
    ]

    for view, params, section, words in views:
        visit(page, scheduler, view, **params)
        shows(page, section, words)
        assert "no limit" not in page.inner_text(section), view
        check_view(page, f"drain-{view}")

    expect(page.locator(".track .deadline")).to_have_count(2)
    keep(page, "drain-timeline")


def test_a_drain_that_begins_at_once_shows_its_deadline(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(node(gpu=["g0"]), node("n2", cpu=1))
    cell.apply(allocate("on-item", gpu=1), allocate("on-node", cpu=1))
    item = {"id": "n1", "resource": "gpu", "item": "g0"}
    cell.apply(*[{"type": "drain", "deadline": "2h"} | each for each in (item, {"id": "n2"})])
    deadline = re.compile(r"deadline (tomorrow )?\d\d:\d\d")

    for name, where in (("on-item", "Its gpu g0"), ("on-node", "Its node")):
        visit(page, scheduler, "request", id=name)
        shows(page, "#instances", f"{where} has a drain", deadline, "The drain ends it at")
    follow(page, "#instances", "n2")
    shows(page, "#node", "draining", deadline)
    follow(page, "header", "Timeline")
    expect(page.locator("#timeline .tag")).to_have_text(["drain", "drain", "running", "running"])
    expect(page.locator(".track .deadline")).to_have_count(4)
