"""Getting around the live page, and what it does when things change or go wrong."""

import re
import signal
import time

from playwright.sync_api import expect

from tests.slow.page.reader import tab_to
from tests.support.cell import allocate, node
from tests.support.page import MARKUP, follow, keep, shows, visit


def test_filters_and_pages_have_addresses(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(node(cpu=1), *[{"type": "quota", "tenant": f"t{i:02}"} for i in range(21)])
    cell.apply(*[allocate(f"job-{i:02}", cpu=2) | {"tenant": "ml"} for i in range(12)])
    cell.apply(allocate("other", cpu=2))
    cell.apply(allocate("later") | {"after": [{"request": "other"}]})
    rows = page.locator("#waiting article")
    visit(page, scheduler)

    page.get_by_label("Tenant").fill("ml")
    page.keyboard.press("Enter")
    shows(page, "#waiting .pager", "1 to 10 of 12")
    follow(page, "#waiting", "Next")
    expect(rows).to_have_count(2)
    page.reload()
    shows(page, "#waiting .pager", "11 to 12 of 12")
    expect(page.get_by_label("Tenant")).to_have_value("ml")
    page.go_back()
    page.go_back()
    shows(page, "#waiting .pager", "1 to 10 of 14")
    expect(page.get_by_label("Tenant")).to_have_value("")
    page.get_by_label("Cause").select_option("waits for a request (1)")
    expect(rows).to_have_count(1)
    shows(page, "#waiting article", "14.later")
    follow(page, "header", "Tenants")
    follow(page, "#tenants", "Next")
    shows(page, "#tenants", "t20")
    visit(page, scheduler, "node", id="none")
    shows(page, "main", 'There is no node "none".')


def test_by_keyboard_alone(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(node("a"), node(MARKUP, gpu=["Tesla-7"]), allocate("big", cpu=2))
    visit(page, scheduler)
    shows(page, "#map", "2 ready")

    tab_to(page, page.locator("#heatmap"))
    page.keyboard.press("ArrowRight")
    shows(page, ".caption", "a: ready")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"#/node\?id=a$"))
    expect(page.locator("main")).to_be_focused()
    tab_to(page, page.get_by_role("searchbox", name="Search"))
    page.keyboard.type("SLA-\n")
    shows(page, "#results", f"item of {MARKUP}")
    tab_to(page, page.get_by_role("link", name="gpu Tesla-7"))
    page.keyboard.press("Enter")
    shows(page, "#node h2", MARKUP)
    shows(page, "#items", "Tesla-7")


def test_a_refresh_keeps_focus_selection_and_typing_and_the_schedulers_clock(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(node(cpu=1))  # First, or the reason would change under the selection.
    cell.apply(*[allocate(name, cpu=2) for name in ("one", "two", "three")])
    page.clock.set_system_time(time.time() + 3 * 86_400)
    visit(page, scheduler)
    three = page.get_by_role("link", name="three")

    page.get_by_label("Tenant").fill("half-typ")
    three.focus()
    page.locator("article", has=three).locator(".gist").evaluate(
        "each => getSelection().setBaseAndExtent(each.firstChild, 2, each.firstChild, 9)"
    )
    selected = page.evaluate("getSelection().toString()")
    cell.apply(allocate("three", cpu=2) | {"priority": 5}, {"type": "release", "id": "one"})
    cell.apply(allocate("new", cpu=2) | {"priority": 9})

    expect(page.locator("#waiting .title > a")).to_have_text(["new", "three", "two"])
    expect(three).to_be_focused()
    assert (len(selected), page.evaluate("getSelection().toString()")) == (7, selected)
    expect(page.get_by_label("Tenant")).to_have_value("half-typ")
    shows(page, "#waiting", re.compile(r"waited \d+[sm]"), re.compile(r"as of \d+[sm] ago"))


def test_a_frozen_scheduler_is_no_leader(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(*[node(f"n{i}") for i in range(25)])
    page.set_viewport_size({"width": 320, "height": 500})
    visit(page, scheduler, "nodes")
    shows(page, "#role", "leader")
    page.get_by_role("link", name="n9").scroll_into_view_if_needed()

    scheduler.send(signal.SIGSTOP)

    shows(page, "#problem", "does not answer")
    expect(page.locator("#problem")).to_be_in_viewport()
    expect(page.locator("#role")).to_have_text("no answer")
    keep(page, "frozen", full_page=False)
    scheduler.send(signal.SIGCONT)
    expect(page.locator("#problem")).to_be_hidden()


def test_a_wrong_token_is_refused_and_can_be_corrected(cell, page):
    visit(page, cell.serve("--http", "0", "--http-token", "sésame"))
    expect(page.get_by_label("Token")).to_be_focused()

    page.keyboard.type("wrong\n")
    expect(page.locator("#problem")).to_have_text("The scheduler refused that token.")
    page.keyboard.type("\N{LEFT DOUBLE QUOTATION MARK}sésame\n")
    shows(page, "#problem", "curly quote")
    page.reload()
    page.get_by_label("Token").fill("sésame")
    page.keyboard.press("Enter")

    shows(page, "#counts", "0 nodes")
    expect(page.locator("#login")).to_be_hidden()
