"""The reader's place: turning pages, going back, and the heat map's cursor."""

import pytest
from playwright.sync_api import expect

from tests.slow.page.reader import tab_to
from tests.support.cell import allocate, node
from tests.support.page import follow, shows, visit


@pytest.mark.usefixtures("each_screen")
def test_next_shows_the_top_of_the_list_and_back_keeps_the_place(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(*[node(f"n{i:02}", cpu=1) for i in range(80)])
    rows = page.locator("#nodes tbody td:first-child a")
    visit(page, scheduler, "nodes")

    for step, first in (("Next", "n25"), ("Next", "n50"), ("Previous", "n25")):
        follow(page, ".pager-below", step)
        expect(rows.first).to_have_text(first)
        expect(rows.first).to_be_in_viewport()
    opened = page.get_by_role("link", name="n47")
    opened.scroll_into_view_if_needed()
    top = opened.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0
    opened.click()
    expect(page.locator("#node h2")).to_be_in_viewport()
    page.go_back()

    expect(opened).to_be_focused()
    assert opened.bounding_box()["y"] == pytest.approx(top, abs=2)
    page.reload()
    expect(opened).to_be_in_viewport()
    follow(page, ".pager-below", "Previous")
    expect(rows.first).to_have_text("n00")
    expect(page.locator(".pager").get_by_role("link", name="Previous")).to_be_disabled()


@pytest.mark.usefixtures("each_screen")
def test_the_keyboard_turns_the_pages_of_a_backlog(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(node(cpu=1))
    cell.apply(*[allocate(f"job-{i:02}", cpu=2) for i in range(1, 36)])
    first = page.locator("#waiting .title > a").first
    visit(page, scheduler)
    expect(first).to_have_text("job-01")

    tab_to(page, page.locator(".pager-below").get_by_role("link", name="Next"))
    for name in ("job-11", "job-21", "job-31"):
        page.keyboard.press("Enter")
        expect(first).to_have_text(name)
        expect(first).to_be_in_viewport()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    shows(page, ".pager", "21 to 30 of 35")
    tab_to(page, opened := page.get_by_role("link", name="job-29"))
    page.keyboard.press("Enter")
    shows(page, ".lead", "job-29 cannot start")
    page.go_back()

    expect(opened).to_be_focused()
    expect(opened).to_be_in_viewport()


def test_the_heat_maps_caption_follows_its_node(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(node("b", cpu=2), node("c", fpga=1))
    caption = page.locator(".caption")
    visit(page, scheduler)
    shows(page, "#map", "2 ready")

    tab_to(page, page.locator("#heatmap"))
    expect(caption).to_have_text("b: ready, 0% used")
    cell.apply(allocate("half", cpu=1))
    expect(caption).to_have_text("b: ready, 50% used")
    cell.apply(node("a", fpga=1), {"type": "cordon", "id": "b", "reason": "fan"})
    expect(caption).to_have_text("b: cordoned (fan), 50% used")
    page.keyboard.press("Enter")
    shows(page, "#node h2", "cordoned")
    page.go_back()
    expect(caption).to_have_text("b: cordoned (fan), 50% used")
    cell.apply({"type": "remove_node", "id": "b"})
    expect(caption).to_have_text("b: removed")
