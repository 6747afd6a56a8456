"""A judge of limits, notices and bookings, which knows only the JSON that went in and came out."""

from datetime import datetime

from tests.support.oracle import Oracle, exact, items_of, shares_held, size_of

SLACK = 0.002  # Times are published to the millisecond.


def seconds(time):
    return datetime.fromisoformat(time).timestamp()


class Timekeeper(Oracle):
    def __init__(self):
        super().__init__()
        self.notices = {}  # By allocation.
        self.booked = {}  # By request and index.

    def read(self, event):
        kind, name = event["type"], event.get("allocation")
        if kind == "placed":
            self.booked.pop((event["request"], event["index"]), None)
            self.live[name] = event
        elif kind == "evicting":
            assert name in self.live
            assert name not in self.notices, ("a second notice", event)
            self.notices[name] = event
        elif kind == "released":
            placed, notice = self.live.pop(name), self.notices.pop(name, None)
            if event["reason"] == "time_limit" and not notice:
                assert seconds(placed["ends_at"]) <= seconds(event["time"]) + SLACK, event
        elif kind == "booked":
            self.booked[event["request"], event["index"]] = event

    def check_nothing_is_overdue(self, now):
        for name, placed in self.live.items():
            assert "ends_at" not in placed or now < seconds(placed["ends_at"]) + SLACK, placed
            if (notice := self.notices.get(name)) and not self.is_pinned(placed):
                assert now < seconds(notice["deadline"]) + SLACK, notice
        for booking in self.booked.values():
            assert now < seconds(booking["start_at"]) + SLACK, ("not started", booking)

    def check_no_window_is_booked_twice(self):
        bookings = [
            each
            | {"tenant": self.bodies[each["request"]]["tenant"], "pools": each.get("pools", {})}
            for each in self.booked.values()
        ]
        for one in bookings:
            then = [
                each for each in bookings if each["start_at"] <= one["start_at"] < each["ends_at"]
            ]
            offers = self.nodes[one["node"]]["resources"]
            for name in one["grants"]:
                _check_within(offers[name], self.grants(then, name, one["node"]))
            for name in one["pools"]:
                _check_within(self.pools[name]["resource"], self.grants(then, name))
            used, own = self.usage(one["tenant"], then), self.usage(one["tenant"], [one])
            for name, limit in self.limits(one["tenant"]).items():
                assert not own[name] or used[name] <= limit, ("booked past the quota", one)


def _check_within(offer, grants):
    if offer["kind"] in ("dynamic", "static"):
        for item, share in shares_held(grants).items():
            assert share <= 1, ("booked twice", item)
            assert item in items_of(offer), ("booked, but gone", item)
    elif offer["kind"] != "ratio":
        assert sum(map(size_of, grants)) <= exact(offer["capacity"]), ("overbooked", grants)
