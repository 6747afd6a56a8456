"""Finding things in lists, what a list says of them, and what it says when it finds none."""

from playwright.sync_api import expect

from tests.slow.page.reader import check_view, filter_by
from tests.support.cell import ROOT, allocate, node
from tests.support.page import MARKUP, follow, keep, shows, visit


def test_history_is_searched_by_part_of_a_name_by_outcome_and_by_time(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(node(), allocate("Train-BERT"), allocate("lint"))
    cell.apply({"type": "exited", "allocation": cell.expect("placed", "lint")["allocation"]})
    cell.expect("closed", "lint")
    cell.apply({"type": "release", "id": "Train-BERT"})
    closed = page.locator("#closed tbody td:first-child")
    visit(page, scheduler, "history")

    expect(closed).to_have_text(["Train-BERT", "lint"])
    filter_by(page, "Part of a name", "bert ")
    expect(closed).to_have_text(["Train-BERT"])
    expect(page.locator("#ended tbody td:first-child")).to_have_text(["Train-BERT/0"])
    page.get_by_label("Outcome").select_option("finished")
    shows(page, "#closed", "No closed request matches these filters.")
    filter_by(page, "Part of a name", "")
    expect(closed).to_have_text(["lint"])
    filter_by(page, "Until", "2h")
    expect(closed).to_have_count(0)
    filter_by(page, "Until", "2999-01-05")
    filter_by(page, "Since", "2h")
    expect(closed).to_have_text(["lint"])
    filter_by(page, "Since", "2999-01-04 9:30")
    expect(closed).to_have_count(0)
    filter_by(page, "Since", "lately")
    shows(page, "#closed .warn", "lately")
    check_view(page, "history-search")
    follow(page, "#closed", "Clear the filters")
    expect(closed).to_have_count(2)
    expect(page.get_by_label("Since")).to_have_value("")

    page.get_by_role("searchbox", name="Search").fill("n-bErt ")
    page.keyboard.press("Enter")
    shows(page, "#results", "No open request")
    follow(page, "#closed", "Train-BERT")
    shows(page, "#request", "closed", "released")


def test_a_filter_that_matches_nothing_says_so_and_keeps_its_form(cell, page):
    scheduler = cell.serve("--http", "0")
    mine = {"tenant": "vision"}
    cell.apply(node(cpu=1), allocate("runs", cpu=1) | mine, allocate("waits", cpu=2) | mine)
    filters = {
        "": ("Part of an id", "No waiting request matches"),
        "running": ("Resource", "No running request matches"),
        "nodes": ("Part of an id", "No node matches"),
        "tenants": ("Part of a name", "No tenant matches"),
        "pools": ("Part of a name", "No pool matches"),
        "services": ("Part of a name", "No service matches"),
        "links": ("Site", "No link matches"),
        "history": ("Node", "No ended instance matches"),
        "timeline": ("Node", "There is no node"),
    }

    for view, (label, words) in filters.items():
        visit(page, scheduler, view)
        expect(page).to_have_title(f"{view or 'overview'} · Allot")
        filter_by(page, label, MARKUP)
        shows(page, "main", words)
        expect(page.get_by_label(label, exact=True)).to_have_value(MARKUP)
        check_view(page, f"no-match-{view}")

    follow(page, "#timeline", "Clear the filters")
    shows(page, "#timeline", "runs")


def test_a_mistyped_tenant_is_unknown_and_a_past_one_is_not(cell, page):
    scheduler = cell.serve("--http", "0")
    mine = {"tenant": "vision"}
    cell.apply(node(cpu=1), allocate("runs", cpu=1) | mine, allocate("waits", cpu=2) | mine)
    cell.apply(allocate("once") | {"tenant": "gone"}, {"type": "release", "id": "once"})
    views = {"": "waits", "running": "runs", "timeline": "runs"}

    for view, found in views.items():
        visit(page, scheduler, view, tenant="Vison")
        expect(page).to_have_title(f"{view or 'overview'} · Allot")
        shows(page, "main", 'No tenant named "Vison"', "Did you mean vision?")
        follow(page, "main", "vision")
        expect(page.get_by_label("Tenant")).to_have_value("vision")
        expect(page.get_by_role("link", name=found, exact=True)).to_be_visible()

    visit(page, scheduler, "tenant", id="Vison")
    follow(page, "#not-found", "vision")
    shows(page, "#running", "runs")
    visit(page, scheduler, "tenant", id="gone")
    shows(page, "#tenant", "it has work in history")


def test_lists_name_cordoned_items_holders_tenants_and_borrowers(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.run("apply", *[ROOT / f"examples/gpu-teams/{n}.yaml" for n in ("cluster", "research")])
    cell.apply({"type": "cordon", "id": "h1", "resource": "gpu", "item": "g3", "reason": MARKUP})
    visit(page, scheduler, "nodes")

    expect(page.locator("#nodes tr", has_text="h1")).to_contain_text(f"gpu g3: cordoned ({MARKUP})")
    check_view(page, "nodes-with-items")
    follow(page, "#nodes", "a1")
    shows(page, "#items", "of tenant research")
    expect(page.locator('#instances td[data-heading="Tenant"]')).to_have_text(["research"] * 4)
    visit(page, scheduler, "tenant", id="product")
    shows(page, "#tenant", "It lends gpu, which is borrowed by research (6).")
    keep(page, "lender")
    page.locator("#tenant").get_by_role("link", name=" lent").click()
    shows(page, "#running", "sweep", "6 borrowed")
    page.go_back()
    follow(page, "#tenant", "research")
    shows(page, "#tenant h2", "Tenant research")
