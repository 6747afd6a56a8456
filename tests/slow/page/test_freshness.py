"""The banner shows when the page is out of date, and only then."""

import re
import signal
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.slow.page.reader import check_view
from tests.support.cell import allocate, eventually, node
from tests.support.page import follow, keep, shows, visit

RECORD_BANNERS = """
window.banners = [];
new MutationObserver(() => {
  const text = document.getElementById("problem")?.textContent;
  if (text) banners.push(text);
}).observe(document, { subtree: true, childList: true });
"""


@contextmanager
def frozen(server):
    server.send(signal.SIGSTOP)
    try:
        yield
    finally:
        server.send(signal.SIGCONT)


def test_a_backlog_is_read_by_several_with_no_banner(cell, page, browser):
    scheduler = cell.serve("--http", "0")
    cell.apply(*[node(f"n{i}", gpu=4) for i in range(100)])
    cell.apply(*[allocate(f"runs-{i}", gpu=1) | {"run_for": 3600 + 60 * i} for i in range(400)])
    eventually(lambda: cell.redis.hlen(f"{cell.prefix}allocations") == 400)
    limits = [{"run_for": 600 * (1 + i % 7)} for i in range(301)]
    cell.apply(*[allocate(f"waits-{i}", gpu=1 + i % 4) | limits[i] for i in range(1, 301)])

    with browser.new_page() as other:
        for reader in (page, other):
            reader.add_init_script(RECORD_BANNERS)
            visit(reader, scheduler, after=250)
            shows(reader, ".pager", "251 to 260 of 300")
        follow(page, "#waiting", "waits-258")
        shows(page, ".lead", "waits-258 waits for a node with 3 free gpu")
        for view, section in (("Timeline", "#timeline"), ("Running", "#running")):
            follow(other, "header", view)
            shows(other, section, "runs-0")
        cell.apply({"type": "release", "id": "waits-200"})
        shows(page, "#why", "number 257 of 299")
        assert other.evaluate("banners") == page.evaluate("banners") == []
    keep(page, "backlog")
    check_view(page, "backlog")


def test_a_slow_answer_is_no_outage_and_can_be_left(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(node(cpu=1), allocate("big", cpu=2))
    page.add_init_script(RECORD_BANNERS)
    page.route(re.compile("/api/why"), lambda _: None)  # It is never answered.
    visit(page, scheduler)

    follow(page, "#waiting", "big")
    shows(page, "#note", "Still waiting")
    expect(page.locator("#role")).to_have_text("leader")
    follow(page, "header", "Nodes")

    shows(page, "#nodes", "n1")
    expect(page.locator("#note")).to_be_hidden()
    assert page.evaluate("banners") == []
    page.unroute_all(behavior="ignoreErrors")


def test_tenants_are_shown_while_redis_is_paused_and_after(with_redis, own_redis, page):
    cell = with_redis(own_redis.server.url)
    scheduler = cell.serve("--http", "0")
    cell.apply(node(cpu=4), allocate("before", cpu=1) | {"tenant": "ml"})
    visit(page, scheduler, "tenants")
    shows(page, "#tenants", "ml")

    with frozen(own_redis.server):
        shows(page, "#problem", "The scheduler cannot", "Redis")
        follow(page, "#tenants", "ml")
        shows(page, "#running", "before")
        shows(page, "#trend", "peak 1")
    cell.apply(allocate("after", cpu=1) | {"tenant": "ml"})

    shows(page, "#running", "after")
    expect(page.locator("#problem")).to_be_hidden()


def test_the_page_says_how_old_it_is_while_kafka_is_paused(cell, apache_kafka, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(node(cpu=4))
    visit(page, scheduler)
    shows(page, "#map", "1 ready")

    with frozen(apache_kafka):
        shows(page, "#problem", "out of date", re.compile(r"the cell's state at \d\d:\d\d"))
        follow(page, "header", "Nodes")
        shows(page, "#nodes", "n1")
        expect(page.locator("#problem")).not_to_contain_text("does not answer")
        keep(page, "behind")

    expect(page.locator("#problem")).to_be_hidden()
