"""The tree of tenants, their users, and the audit log."""

from playwright.sync_api import expect

from tests.slow.page.reader import check_view, filter_by
from tests.support.cell import allocate, node
from tests.support.page import MARKUP, follow, keep, shows, visit


def quota(tenant, **fields):
    return {"type": "quota", "tenant": tenant, "user": "admin"} | fields


def test_the_tree_leads_to_users_requests_and_changes(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(
        node(gpu=8),
        quota("*", admit=False),
        quota("science", guaranteed={"gpu": 4}, defaults={"run_for": "1h"}, max_run_for="36h"),
        quota("nlp", parent="science", guaranteed={"gpu": 2}, user_limits={"gpu": 6}),
        *[quota(f"level-{n}", parent=f"level-{n - 1}" if n > 3 else "nlp") for n in range(3, 9)],
    )
    cell.apply(allocate("train", gpu=2) | {"count": 4, "tenant": "nlp", "user": MARKUP})
    visit(page, scheduler, "tenants")

    science = 'article[data-key="science"]'
    nlp = f'{science} > .below > article[data-key="nlp"]'
    shows(page, f"{science} > .title", "1 waiting", "1 user")
    shows(page, f"{science} > .rows", "4 guaranteed · 2 borrowed")
    shows(page, f"{science} > p", "defaults: run_for 1h", "runs for at most 1d 12h")
    shows(page, nlp, "2 guaranteed · 4 borrowed", "each user may hold gpu 6", "level-8")
    shows(page, 'article[data-key="*"]', "a tenant with no quota is not admitted")
    keep(page, "tree")
    check_view(page, "tree")
    filter_by(page, "Part of a name", "nlp")
    expect(page.locator("#tenants .list > article")).to_have_attribute("data-key", "nlp")

    follow(page, "#tenants", "nlp")
    shows(page, "#users", MARKUP, "gpu 6 of 6")
    keep(page, "users")
    check_view(page, "users")
    follow(page, "#users", MARKUP)
    shows(page, "#running", f"nlp ({MARKUP})")
    cell.apply({"type": "update", "id": "train", "set": {"suspended": True}, "user": MARKUP})
    follow(page, "#running", "train")
    shows(page, "#request", f"User{MARKUP}")
    shows(page, "#request h2", "suspended")

    follow(page, "header", "Audit")
    shows(page, "#audit", "suspendrequest train", "quota science", "guaranteed.gpu: 4")
    keep(page, "audit")
    check_view(page, "audit")
    follow(page, "#audit", MARKUP)
    expect(page.locator("#audit tbody tr")).to_have_count(1)
