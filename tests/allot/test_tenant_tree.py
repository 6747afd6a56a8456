"""The tree of tenants, their terms and their users, in `quotas`, `why` and the API."""

import json

from allot.cli import quota_report, why_report
from allot.views import listings, users
from allot.views.why import why
from allot.web import api
from scheduler.events import outbound
from tests.allot.test_forecasts import rig_with, stored
from tests.allot.test_tenants import quota
from tests.support import openapi
from tests.support.cell import allocate, node


def work(name, tenant, user=None, **resources):
    return allocate(name, **resources) | {"tenant": tenant, "user": user}


def organisation():
    rig = rig_with(
        node(gpu=8),
        quota("*", max_instances=2),
        quota("science", guaranteed={"gpu": 4}, defaults={"run_for": "1h"}, max_run_for="24h"),
        quota("nlp", parent="science", guaranteed={"gpu": 2}, user_limits={"gpu": 4}),
        quota("bio", parent="science"),
    )
    rig.send(work("a", "nlp", "student1", gpu=2) | {"count": 3}, work("b", "nlp", "ci", gpu=2))
    return rig


def views(rig):
    cell = stored(rig)
    cell.now = rig.now
    return {each.tenant: each for each in listings.quotas(cell)}


def test_quotas_prints_the_tree_its_terms_and_its_users():
    shown = """\
TENANT   RESOURCE     GUARANTEED  USED  BORROWED  LENT  LIMIT
*        (instances)              0                     2
science  (instances)              3
science  gpu          4           6     2
  bio    (instances)              0
  nlp    (instances)              3
  nlp    gpu          2           6     4

TENANT   WEIGHT  SHARE   WAITING
science  1       0.0234  1
  bio    1       0.0000  0
  nlp    1       0.0234  1

TENANT   TERMS
*        each tenant with no quota has this one
science  defaults: run_for=1h
science  max_run_for: 1d
nlp      each user may hold: gpu=4

TENANT  USER      INSTANCES  WAITING  USED
nlp     student1  2          1        gpu=4
nlp     ci        1          0        gpu=2
"""

    assert quota_report.quotas([*views(organisation()).values()]) == shown.splitlines()


def test_a_tenant_with_no_quota_has_that_of_any_tenant():
    rig = rig_with(node(cpu=4), quota("*", limits={"cpu": 1}), quota("a", parent="top"))
    rig.send(work("x", "guest", cpu=2), work("y", "a", cpu=5))

    found = views(rig)

    assert (found["guest"].has_default_quota, found["guest"].limits) == (True, {"cpu": 1})
    assert (found["top"].has_default_quota, found["top"].waiting) == (False, 1)
    rig.send(quota("*", admit=False, update=True))
    said = "\n".join(quota_report.quotas([*views(rig).values()]))
    assert "TENANT  WAITING\nguest   1\ntop     1\n  a     1" in said
    assert "a tenant with no quota is not admitted" in said


def test_users_are_summed_over_a_subtree_in_a_cell_with_no_shares(monkeypatch):
    monkeypatch.setattr(users, "USERS_SHOWN", 2)
    rig = rig_with(node(cpu=16), quota("a", parent="top"), quota("b", parent="top"))
    rig.send(work("1", "a", "ci", cpu=2), work("2", "b", "ci", cpu=2), work("3", "a", cpu=5))
    rig.send(work("4", "a", "student1", cpu=3), work("5", "a", "student2", cpu=1))

    found = views(rig)

    assert [(each.user, each.used) for each in found["top"].users] == [
        ("ci", {"cpu": 4}),
        ("student1", {"cpu": 3}),
    ]
    assert [line.split()[:2] for line in quota_report.quotas([*found.values()])[-4:]] == [
        ["TENANT", "USER"],
        ["a", "student1"],
        ["a", "ci"],
        ["a", "and"],
    ]


def test_the_api_pages_through_the_tree_and_filters_by_user():
    cell = organisation().cell

    first = api.quotas(cell, {"limit": "3"})
    rest = api.quotas(cell, {"after": first.next})

    assert [each.tenant for each in first.items + rest.items] == ["*", "science", "bio", "nlp"]
    assert api.quotas(cell, {"q": "SCI"}).total == 3
    assert openapi.mismatches("/api/quotas", json.loads(outbound.encode(first))) == []
    assert [(e.id, e.user) for e in api.holdings(cell, {"user": "ci"}).items] == [("b", "ci")]
    assert [each(cell, {"tenant": "science"}).total for each in (api.holdings, api.waiting)] == [
        2,
        1,
    ]
    assert [api.waiting(cell, {"user": each}).total for each in ("ci", "student1")] == [0, 1]


def test_why_names_the_user_and_says_that_a_request_is_suspended():
    rig = organisation()

    def explained():
        cell = stored(rig)
        view = why(cell, cell.requests["b"], rig.now)
        return view, why_report.why(view)

    assert "Its user is ci, and its tenant is nlp" in explained()[1]
    rig.send({"type": "update", "id": "b", "set": {"suspended": True}})
    view, lines = explained()

    assert (view.user, view.suspended, view.waiting.cause) == ("ci", True, "suspended")
    assert "It is suspended; allot resume lets it run again" in lines
