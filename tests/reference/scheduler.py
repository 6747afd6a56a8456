"""The scheduling rules as plain loops over lists. It imports nothing of Allot.

docs/decisions.md says the same in words. `Scheduler.follow` is given an input and all that the
engine did about it, and fails unless that is exactly what the rules say, event for event.

Where several nodes or sets of victims are equally right, it checks the engine's choice and adopts
it. It also adopts the room that the engine keeps for holders and evictors, and checks who has any.

It knows amounts, constraints, pools, tenants, limits, guarantees, weights, arrays, gangs, notice,
run limits, cordons, lost nodes and dependencies. It does not know items, bookings, drains, updates,
retries or services.
"""

from collections import Counter, deque
from dataclasses import dataclass, field
from math import inf

from tests.reference import eviction

WITHIN_GUARANTEE = 10**6  # Added to a priority, it outranks every priority.
RECLAIMED = 10**7  # The rank of room that a guarantee is taking back.


@dataclass(eq=False)
class Request:
    id: str
    arrival: int
    tenant: str = "default"
    priority: int = 0
    resources: dict = field(default_factory=dict)
    pools: dict = field(default_factory=dict)
    zone: str | None = None
    strategy: str = "pack"
    count: int = 1
    gang: bool = False
    preemptible: bool = True
    preempt: bool = True
    run_for: float = inf
    grace: float = 0
    after: str | None = None  # The request that has to finish first.
    waiting: list = field(default_factory=list)  # The indexes of its instances that wait.
    since: float | None = None  # When it began to wait.

    @property
    def asks(self):
        return self.resources | self.pools


@dataclass(eq=False)
class Run:
    """A running instance."""

    request: Request
    index: int
    node: str
    number: float  # Higher is younger.
    ends_at: float
    notice: tuple | None = None  # Its reason and the request that it is for.
    leaves_at: float = inf


@dataclass
class Kept:
    """Room that is kept for a request: a hold, or the room that its victims are leaving."""

    request: str
    is_hold: bool
    node: str | None
    amounts: dict  # On the node, for all `count` instances together.
    pools: dict
    count: int
    start: float
    end: float
    is_promise: bool
    is_guaranteed: bool


class Review(list):
    """What is kept as the holds are reviewed. A plain list is what is kept as a turn begins."""


class Scheduler:
    def __init__(self, hold_after, max_holds):
        self.hold_after, self.max_holds, self.now = hold_after, max_holds, 0.0
        self.nodes, self.cordoned, self.quotas, self.pools = {}, set(), {}, {}
        self.requests, self.outcomes, self.running, self.kept = {}, {}, [], []
        self.is_review = False
        self.shares = {}  # By tenant, as they were when the turn began.
        self.placements, self.seen, self.engine = 0, Counter(), deque()

    def follow(self, now, event, engine):
        """`engine` lists the events that it published, and before each turn all that it kept."""
        self.now, self.engine = now, deque(engine)
        if event:
            getattr(self, f"on_{event['type']}")(event)
        self.fire_timers()
        while self.take_turn():
            pass
        assert not self.engine, ("the rules publish nothing more", self.engine[0])
        for request in self.requests.values():
            request.since = (request.since or now) if request.waiting else None
        self.check_holders()

    # The cycle

    def take_turn(self):
        """The first request that can be placed, with evictions if need be, has its turn."""
        while self.engine and isinstance(self.engine[0], list):
            self.kept = self.engine.popleft()
            self.is_review = isinstance(self.kept, Review)
        self.shares = {each.tenant: self.share(each.tenant) for each in self.requests.values()}
        if self.is_review and self.engine:
            self.give_notice_for_a_promise()
            return True
        for request in sorted(self.requests.values(), key=self.place_in_queue):
            if request.after in self.outcomes and self.outcomes[request.after] != "finished":
                self.close(request, "dependency_failed")
                return True
            if self.is_ready(request) and (self.allocate(request) or self.preempt(request)):
                return True
        return False

    def place_in_queue(self, request):
        kept = self.kept_for(request)
        standing = 0 if not kept else -1 if kept[0].is_hold else -2
        return -self.rank(request), self.shares[request.tenant], standing, request.arrival

    def rank(self, request, beside_own=False):
        return request.priority + WITHIN_GUARANTEE * self.is_within_guarantee(request, beside_own)

    def share(self, tenant):
        """Its largest fraction of any resource, over its weight, in a cell that shares fairly."""
        if not any(each.get("guaranteed") or "weight" in each for each in self.quotas.values()):
            return 0
        totals = sum(
            [Counter(each["resources"]) for each in self.nodes.values()], Counter(self.pools)
        )
        held = self.held_by([each for each in self.running if each.request.tenant == tenant])
        largest = max([held[name] / total for name, total in totals.items()], default=0)
        return largest / self.quotas.get(tenant, {}).get("weight", 1)

    def is_ready(self, request):
        """A gang starts again only once all of its members have left."""
        is_leaving = request.gang and self.runs_of(request)
        is_due = request.after is None or request.after in self.outcomes
        return bool(request.waiting) and is_due and not is_leaving

    def size(self, request):
        return len(request.waiting) if request.gang else 1

    # Allocating

    def allocate(self, request):
        if not self.fits(request, self.running):
            return False
        self.place(request, self.rank(request), beside_own=False)
        return True

    def place(self, request, rank, beside_own, has_evicted=False):
        """Takes the best node. A gang that evicts goes where that does the least harm."""
        for index in request.waiting[: self.size(request)]:
            nodes = self.open_nodes(request, self.running, rank, beside_own)
            best = min(self.cost(request, node) for node in nodes)
            placed = self.expect("placed", request=request.id, index=index)
            assert placed["node"] in nodes, ("not open to it", placed, nodes)
            is_best = self.cost(request, placed["node"]) == best
            assert is_best or (request.gang and has_evicted), ("not the best node", placed)
            self.placements += 1
            end = self.now + request.run_for
            self.running.append(
                Run(request, index, placed["node"], self.placements, end, None, end)
            )
            request.waiting.remove(index)
        request.since = request.since if request.waiting else None

    def cost(self, request, node):
        """`pack` leaves GPUs free and takes the fullest node. `spread` takes the emptiest."""
        here = [each for each in self.running if each.node == node]
        offers, used = self.nodes[node]["resources"], self.held_by(here)
        fullness = round(sum(used[name] / offers[name] for name in request.resources), 6)
        if request.strategy == "spread":
            return fullness, len(here)
        is_scarce = "gpu" not in request.resources and offers.get("gpu", inf) < offers["cpu"]
        return offers["gpu"] - used["gpu"] if is_scarce else 0, -fullness, -len(here)

    def fits(self, request, running, beside_own=False):
        """Whether its next instance, or its whole gang, could be placed beside these."""
        rank = self.rank(request, beside_own)
        for _ in range(self.size(request)):
            if not (nodes := self.open_nodes(request, running, rank, beside_own)):
                return False
            running = [*running, Run(request, -1, nodes[0], inf, inf)]
        return True

    def open_nodes(self, request, running, rank, beside_own):
        kept = [each for each in self.kept if self.binds(each, request, rank, beside_own)]
        own = [each for each in running if each.request.tenant == request.tenant]
        own_kept = [each for each in kept if self.requests[each.request].tenant == request.tenant]
        limits = self.quotas.get(request.tenant, {}).get("limits", {})
        if not all(
            self.has_room(request, name, most, own, own_kept)
            for name, most in limits.items()
            if name in request.asks
        ):
            return []
        if not all(self.has_room(request, n, self.pools[n], running, kept) for n in request.pools):
            return []
        found = []
        for node in self.usable_nodes(request):
            here = [each for each in running if each.node == node]
            held = [each for each in kept if each.node == node and not self.lends(each, request)]
            offers = self.nodes[node]["resources"]
            if all(self.has_room(request, n, offers[n], here, held) for n in request.resources):
                found.append(node)
        return found

    def usable_nodes(self, request):
        """Those that it would fit if they were empty."""
        return [
            name
            for name, node in self.nodes.items()
            if name not in self.cordoned and request.zone in (None, node["labels"]["zone"])
            if all(node["resources"].get(k, 0) >= n for k, n in request.resources.items())
        ]

    def has_room(self, request, name, capacity, running, kept):
        """There must be room now, and at the start of all kept room that it would run into."""
        kept = [each for each in kept if name in each.amounts | each.pools]
        ends_at = self.now + request.run_for
        moments = [each.start for each in kept if not each.is_hold or each.start < ends_at]
        taken = [self.held_by(running)[name]]
        for moment in moments:
            then = self.held_by([each for each in running if each.leaves_at > moment])[name]
            active = [each for each in kept if each.start <= moment < each.end]
            taken.append(then + sum((each.amounts | each.pools)[name] for each in active))
        return max(taken) + request.asks[name] <= capacity

    # Kept room

    def kept_for(self, request):
        return [each for each in self.kept if each.request == request.id]

    def awaited(self, request):
        return [each for each in self.kept_for(request) if not each.is_hold]

    def rank_of(self, kept):
        priority = self.requests[kept.request].priority
        if not kept.is_guaranteed:
            return priority
        return priority + WITHIN_GUARANTEE if kept.is_hold else RECLAIMED

    def binds(self, kept, request, rank, beside_own):
        """Kept room binds all but a higher rank. Holds with no promise have an order."""
        if kept.request == request.id:
            return beside_own and not kept.is_hold
        own, holder = self.kept_for(request), self.requests[kept.request]
        if self.awaited(request) and not beside_own:
            rank = max(rank, self.rank_of(own[0]))
        if self.rank_of(kept) == rank and kept.is_hold and not kept.is_promise:
            turn = self.shares[request.tenant], request.arrival if own else inf
            is_promised = bool(own) and own[0].is_promise
            return not is_promised and turn >= (self.shares[holder.tenant], holder.arrival)
        return self.rank_of(kept) >= rank

    def lends(self, kept, request):
        """Work that the holder could evict in time may run on the held nodes."""
        holder, first = self.requests[kept.request], self.kept_for(self.requests[kept.request])[0]
        could_be_covered = self.guarantees().get(request.tenant, {}).keys() & request.asks
        reclaims = first.is_guaranteed and holder.tenant != request.tenant
        may_evict = holder.preempt and request.preemptible and not could_be_covered
        is_in_time = not first.is_promise or self.now + request.grace + 1 <= first.start
        return (
            kept.is_hold
            and may_evict
            and is_in_time
            and (reclaims or holder.priority > request.priority)
        )

    def check_holders(self):
        """All that have waited long enough hold, unless they compete with a holder."""
        holds = [each for each in self.kept if each.is_hold]
        for request in self.requests.values():
            has_waited = self.is_ready(request) and request.since + self.hold_after <= self.now
            if any(each.request == request.id for each in holds):
                assert has_waited, ("it may not hold", request)
                self.seen["held"] += 1
            elif has_waited and not self.awaited(request) and self.could_ever_fit(request):
                above = [each for each in holds if self.rank_of(each) >= self.rank(request)]
                is_full = len({each.request for each in above}) >= self.max_holds
                assert is_full or any(self.competes(request, k) for k in above), (
                    "no hold",
                    request,
                )

    def could_ever_fit(self, request):
        """Room that is kept for an evictor with no limit will never be free, as far as is known."""
        kept = self.kept
        self.kept = [each for each in kept if not each.is_hold and each.end == inf]
        found = self.fits(request, self.runs_of(request))
        self.kept = kept
        return found

    def competes(self, request, kept):
        holder = self.requests[kept.request]
        limits = self.quotas.get(request.tenant, {}).get("limits", {}).keys()
        if request.pools.keys() & holder.pools:
            return True
        if holder.tenant == request.tenant and limits & request.asks.keys() & holder.asks.keys():
            return True
        return bool(request.resources.keys() & holder.resources) and kept.node in self.usable_nodes(
            request
        )

    # Evicting

    def guarantees(self):
        return {name: q["guaranteed"] for name, q in self.quotas.items() if q.get("guaranteed")}

    def is_within_guarantee(self, request, beside_own=False):
        guaranteed = self.guarantees().get(request.tenant, {})
        own = [
            each for each in self.instances(request, beside_own) if each.tenant == request.tenant
        ]
        held = sum([each.holds for each in own], self.as_instance(request).holds)
        names = guaranteed.keys() & request.asks
        return bool(names) and all(held[name] <= guaranteed[name] for name in names)

    def as_instance(self, request, size=None):
        holds = Counter(
            {name: n * (size or self.size(request)) for name, n in request.asks.items()}
        )
        terms = request.tenant, request.priority, holds, request.preemptible, request.preempt
        return eviction.Instance(request.id, *terms)

    def instances(self, evictor, beside_own):
        """Each instance or gang with its runs. Work with notice is gone, and its evictor placed."""
        groups = {}
        for each in self.running:
            if not each.notice:
                groups.setdefault(each.request if each.request.gang else each, []).append(each)
        found = {self.as_instance(runs[0].request, len(runs)): runs for runs in groups.values()}
        for request in self.requests.values():
            if (count := sum(k.count for k in self.awaited(request))) and (
                beside_own or request is not evictor
            ):
                sizes = [count] if request.gang else [1] * count
                found |= {self.as_instance(request, size): [] for size in sizes}
        return found

    def preempt(self, request):
        """Evicts, if some legal set of victims makes room. None of them may be needless."""
        awaited = self.awaited(request)
        if awaited and (request.gang or len(awaited) >= len(request.waiting)):
            return False
        beside_own, evictor, leaving = bool(awaited), self.as_instance(request), []
        instances, guarantees = self.instances(request, beside_own), self.guarantees()

        def makes_room(victims):
            gone = [run for each in victims for run in instances[each]] + leaving
            is_legal = eviction.may_evict(guarantees, [*instances], evictor, victims)
            left = [each for each in self.running if each not in gone]
            return victims and is_legal and self.fits(request, left, beside_own)

        cover = eviction.covers(guarantees, [*instances])
        own_cover = eviction.covers(guarantees, [*instances, evictor])[evictor]
        exposed = [
            v
            for v, runs in instances.items()
            if runs and v.preemptible and cover[v] in (None, own_cover)
        ]
        lower = [each for each in exposed if each.priority < request.priority]
        others = [each for each in exposed if each in lower or each.tenant != request.tenant]
        named = self.named_victims(request)
        if not (makes_room(lower) or makes_room(others) or (request.gang and named)):
            return False
        victims = [each for each, runs in instances.items() if any(run in named for run in runs)]
        if request.gang and not makes_room(victims):
            # Some of its members may wait for work that has notice already.
            leaving += [each for each in self.running if each.notice and each.request.preemptible]
        assert makes_room(victims), ("it should evict, and legally", request, self.engine)
        for spared in () if leaving else victims:
            assert not makes_room([v for v in victims if v is not spared]), ("needless", spared)
        assert sorted(named, key=id) == sorted([r for v in victims for r in instances[v]], key=id)
        rank = self.rank(request, beside_own)
        for run in named:
            victim = next(each for each in victims if run in instances[each])
            reason = eviction.reason(guarantees, [*instances], evictor, victims, victim)
            self.evict(run, reason, request.id, self.now + run.request.grace)
        if not (leaving or any(each.notice for each in named)):
            self.place(request, rank, beside_own, has_evicted=True)
        return True

    def named_victims(self, request):
        """The runs that the engine's next events evict for a request."""
        found = []
        for event in self.engine:
            if isinstance(event, list) or event.get("by") != request.id:
                break
            found.append(self.run_of(event))
        return found

    def evict(self, run, reason, by, deadline):
        self.seen[reason] += 1
        if run.request.grace:
            self.give_notice(run, reason, by, deadline)
        else:
            self.release(run, reason, by)
            self.wait_again(run)

    def give_notice_for_a_promise(self):
        """Work that a promise needs gone gets its notice as late as its grace allows."""
        event = self.engine[0]
        holder, run = self.requests[event["by"]], self.run_of(event)
        first, instances = self.kept_for(holder)[0], self.instances(holder, beside_own=False)
        victim = next(each for each, runs in instances.items() if run in runs)
        evictor = self.as_instance(holder)
        assert eviction.may_evict(self.guarantees(), [*instances], evictor, [victim]), event
        assert first.is_promise, event
        assert first.start - run.request.grace <= self.now < first.start, event
        self.seen["notice for a promise"] += 1
        self.give_notice(run, event["reason"], holder.id, first.start)

    # Inputs

    def on_node(self, event):
        self.nodes[event["id"]] = event

    def on_remove_node(self, event):
        self.cordoned.discard(event["id"])
        self.requeue([each for each in self.running if each.node == event["id"]], "node_lost", None)
        self.nodes.pop(event["id"], None)

    def on_cordon(self, event):
        self.cordoned.add(event["id"])

    def on_uncordon(self, event):
        self.cordoned.discard(event["id"])

    def on_quota(self, event):
        self.quotas[event["tenant"]] = event

    def on_pool(self, event):
        self.pools[event["name"]] = event["resource"]

    def on_allocate(self, event):
        fields = {k: v for k, v in event.items() if k not in ("type", "constraints", "after")}
        request = Request(arrival=len(self.requests) + len(self.outcomes), **fields)
        request.zone = event["constraints"][0]["value"] if "constraints" in event else None
        request.after = event["after"][0]["request"] if "after" in event else None
        request.waiting = list(range(request.count))
        self.requests[request.id] = request

    def on_release(self, event):
        self.close(self.requests[event["id"]], "released")

    def on_exited(self, event):
        (run,) = [r for r in self.running if f"a-{r.number}" == event["allocation"]]
        if run.notice and run.notice[0] != "time_limit":
            self.requeue([run], *run.notice)
            return
        self.release(run, "finished", None)
        if not (run.request.waiting or self.runs_of(run.request)):
            self.close(run.request, "finished")

    # Time

    def next_due(self, run):
        """Notice of a limit comes a grace before it, or halfway if the grace is too long."""
        grace, run_for = run.request.grace, run.request.run_for
        return run.leaves_at - (0 if run.notice else run_for / 2 if grace >= run_for else grace)

    def fire_timers(self):
        while due := [each for each in self.running if self.next_due(each) <= self.now]:
            run = min(due, key=lambda each: (self.next_due(each), each.number))
            if run.leaves_at > self.now:
                self.give_notice(run, "time_limit", None, run.ends_at)
            elif run.notice and run.notice[0] != "time_limit":
                self.requeue([run], *run.notice)
            else:
                self.release(run, "time_limit", None)
                self.close(run.request, "failed")

    # Ending work

    def give_notice(self, run, reason, by, deadline):
        run.notice, run.leaves_at = (reason, by), min(deadline, run.ends_at)
        about = {"request": run.request.id, "index": run.index, "reason": reason, "by": by}
        self.expect("evicting", deadline=run.leaves_at, **about)

    def requeue(self, runs, reason, by):
        """A gang goes with any member, but those that have notice may use it."""
        for each in runs:
            self.release(each, reason, by)
            self.wait_again(each)
        for gang in dict.fromkeys(each.request for each in runs if each.request.gang):
            for each in [run for run in self.runs_of(gang) if not run.notice]:
                self.release(each, "gang_broken", None)
                self.wait_again(each)

    def wait_again(self, run):
        run.request.waiting = sorted([*run.request.waiting, run.index])

    def close(self, request, reason):
        for each in self.runs_of(request):
            is_late = each.ends_at <= self.now or each.notice == ("time_limit", None)
            self.release(each, "time_limit" if is_late and reason == "failed" else reason, None)
        self.expect("closed", request=request.id, reason=reason)
        self.outcomes[request.id] = reason
        self.kept = [each for each in self.kept if each.request != request.id]
        del self.requests[request.id]

    def release(self, run, reason, by):
        self.expect("released", request=run.request.id, index=run.index, reason=reason, by=by)
        self.running.remove(run)

    # Helpers

    def expect(self, kind, **fields):
        event = self.engine.popleft() if self.engine else {}
        found = (
            {name: event.get(name) for name in ("type", *fields)}
            if isinstance(event, dict)
            else None
        )
        assert found == {"type": kind, **fields}, ("expected", kind, fields, "but got", event)
        self.seen[kind] += 1
        return event

    def runs_of(self, request):
        return sorted([r for r in self.running if r.request is request], key=lambda r: r.index)

    def run_of(self, event):
        return next(
            r for r in self.runs_of(self.requests[event["request"]]) if r.index == event["index"]
        )

    @staticmethod
    def held_by(runs):
        return sum([Counter(each.request.asks) for each in runs], Counter())
