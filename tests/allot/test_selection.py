"""Who sends an event, and which requests the selectors choose. No test here needs Kafka."""

import getpass
import json

import pytest

from allot import InvalidEvent
from allot.cli import bulk_report, listings, selecting
from allot.client.channel import Channel
from allot.client.selection import Selection
from allot.common.errors import BadSetting
from allot.common.settings import Settings
from scheduler.events.durations import timestamp
from tests.allot.test_forecasts import rig_with, stored
from tests.allot.test_history import Past
from tests.support.cell import allocate, node
from tests.support.rig import START

NLP, CI = {"tenant": "nlp", "user": "student1"}, {"tenant": "web", "user": "ci"}
EVENTS = [
    node(gpu=2, board=1),
    {"type": "quota", "tenant": "nlp", "parent": "science"},
    {"type": "service", "name": "s", "allocation": {"tenant": "web"}},
    allocate("sweep-1", gpu=1) | NLP | {"count": 3},
    allocate("sweep-2", gpu=1) | NLP | {"tenant": "science"},
    allocate("sweep-*", gpu=1) | CI | {"suspended": True},
    {"type": "resolve", "id": "q", "service": "s"},
]


def user_sent(given=None, **event):
    channel = Channel(Settings.of(None, None, None, user=given))
    return json.loads(channel.encode({"type": "release", "id": "a"} | event).value).get("user")


def test_the_user_is_the_events_or_the_clients_or_the_variable_or_the_login_name(monkeypatch):
    monkeypatch.setenv("LOGNAME", "login")
    monkeypatch.setenv("ALLOT_USER", "")
    assert user_sent() == "login"
    monkeypatch.setenv("ALLOT_USER", "variable")
    assert (user_sent(), user_sent("ci"), user_sent("ci", user="own")) == ("variable", "ci", "own")
    with pytest.raises(BadSetting, match="--user or ALLOT_USER: is empty"):
        user_sent("")


@pytest.mark.parametrize("error", [KeyError, OSError])
def test_with_no_login_name_an_event_has_no_user(monkeypatch, error):
    def getuser():
        raise error

    monkeypatch.delenv("ALLOT_USER", raising=False)
    monkeypatch.setattr(getpass, "getuser", getuser)

    assert user_sent() is None


@pytest.fixture(scope="module")
def copy():
    window = {"start_at": timestamp(START + 3600), "run_for": "1h"}
    return stored(rig_with(*EVENTS, allocate("demo", board=1) | CI | window))


@pytest.mark.parametrize(
    ("selectors", "ids"),
    [
        ({"tenant": "science"}, "sweep-1 sweep-2"),
        ({"tenant": "nlp"}, "sweep-1"),
        ({"tenant": "web"}, "demo q service:s sweep-*"),
        ({"user": "ci"}, "demo sweep-*"),
        ({"state": "pending"}, "sweep-2"),  # Not one that runs in part, nor one that is suspended.
        ({"state": "placed"}, "q service:s sweep-1"),
        ({"state": ["booked", "suspended"]}, "demo sweep-*"),
        ({"pattern": "sweep-*"}, "sweep-* sweep-1 sweep-2"),
        ({"pattern": "sweep-[*]"}, "sweep-*"),
        ({"pattern": "sweep"}, ""),
        ({"pattern": "SWEEP-?"}, ""),
        ({"pattern": "sweep-?", "user": "student1", "state": "placed"}, "sweep-1"),
    ],
    ids=str,
)
def test_selectors(copy, selectors, ids):
    assert sorted(each.id for each in Selection.of(**selectors).requests(copy)) == ids.split()


@pytest.mark.parametrize(
    "selectors", [{"user": ""}, {"tenant": ""}, {"pattern": ""}, {"state": []}, {"state": "run"}]
)
def test_a_selector_that_is_empty_or_unknown_does_not_select_all(selectors):
    with pytest.raises(InvalidEvent, match=f"^{next(iter(selectors))}: "):
        Selection.of(**selectors)


def test_a_mistyped_tenant_is_named(copy):
    assert 'did you mean "science"?' in selecting.why_none(copy, Selection(tenant="sceince"))


def test_the_list_shows_users_unless_all_are_the_reader(copy):
    views = Selection(user="ci").requests(copy)

    header, row, _ = listings.requests(views, "student1")

    assert header.split()[3:5] == ["TENANT", "USER"]
    assert row.split()[:5] == ["sweep-*", "suspended", "0/1", "web", "ci"]
    assert "USER" not in listings.requests(views, "ci")[0]


def test_a_long_preview_is_cut_and_counted():
    touched = [bulk_report.Touched(f"r{i}", "placed", 1, "ml", None, []) for i in range(2000)]

    lines = bulk_report.lines(bulk_report.Outcome("release", "dry_run", touched))

    assert len(lines) < 60
    assert lines[-3:] == [
        "  tenants: ml (2,000)",
        "  users: (none) (2,000)",
        "This would release 2,000 requests with 2,000 placed instances. Nothing was changed.",
    ]


@pytest.fixture
def busy(rig, redis_server, capfd):
    """A command that tried to send would fail, since there is neither Kafka nor a scheduler."""
    made = Past(rig, redis_server.url, capfd)
    for event in EVENTS:
        made.send(event)
    rig.redis.delete(rig.key("lease"))
    return made


@pytest.mark.parametrize(
    ("line", "ids"),
    [
        ("release --tenant web", "sweep-* q"),
        ("release sweep-* gone", "sweep-*"),
        ("release --pattern * --tenant-topic nlp", "sweep-1"),
        ("update --tenant web --priority 1", "sweep-*"),
        ("suspend --pattern *", "sweep-1 sweep-2"),
        ("resume --pattern * --yes", "sweep-*"),
    ],
)
def test_a_dry_run_lists_what_the_action_can_change(busy, line, ids):
    said = json.loads(busy.allot(*line.split(), "--dry-run", "--json").out)

    assert (said["status"], [each["id"] for each in said["requests"]]) == ("dry_run", ids.split())


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("release --user student1", 2, "match 2 requests; add --yes"),
        ("update --user student1 --priority 1", 2, "sweep-2  pending  0       science  student1"),
        ("update --user student1 --set count=x --dry-run", 4, "nothing was sent: set: "),
        ("release --yes", 2, "no request is given"),
        ("release --user= --yes", 2, "--user: is empty"),
        ("release --user ci --token t", 2, "--token is that of one request"),
        ("release sweep-1 --user ci", 2, "--as-user names the sender"),
        ("release --user student1 --yes", 1, "no scheduler is running, so nothing was sent"),
        ("release --user student2 --yes", 0, 'did you mean "student1"?'),
        ("suspend sweep-1 sweep*", 5, "give a pattern of ids as --pattern"),
        ("suspend service:s", 5, "stands for a service"),
        ("resume sweep-1", 0, "not suspended: sweep-1"),
    ],
)
def test_nothing_is_sent_by_mistake(busy, line, code, message):
    assert message in "".join(busy.allot(*line.split(), code=code))
