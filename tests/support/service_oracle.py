"""What must hold of the service s, its callers and the links after each step."""

from collections import Counter


class ServiceOracle:
    def __init__(self, machine):
        self.rig, self._machine = machine.rig, machine
        self.answers = {}  # The last `resolved` of each resolve.
        self.bound, self.paths, self.closed = {}, [], set()  # As they were after the last step.
        self.started, self.staying, self.paused = set(), set(), None

    @property
    def oracle(self):
        return self._machine.oracle

    @property
    def service(self):
        return self.oracle.services.get("s")

    @property
    def live(self):
        return list(self.oracle.live.values())

    def perf_of(self, resolve):
        return (self.service or {}).get("perf", {}) | resolve.query.perf.given

    def callers(self):
        """The bandwidth that each resolve should have reserved.

        It is read from the cell, because a resolve that awaits its instance's start has published
        nothing.
        """
        return {
            name: (tuple(each.query.caller), ("node", each.instance.node.id), mbps)
            for name, each in self.rig.cell.resolves.items()
            if each.instance and (mbps := self.perf_of(each).get("reserve_mbps"))
        }

    def unchanged_callers(self, published):
        """The callers that surely had their bandwidth throughout a step."""
        now, told = self.callers(), {e["request"] for e in published if e["type"] == "resolved"}
        ended = {e["node"] for e in published if e["type"] == "released"}
        return {
            name: path
            for name, path in self.oracle.callers.items()
            if now.get(name) == path and name not in told and path[1][1] not in ended
        }

    def check(self, event, published):
        self.answers |= {each["request"]: each for each in published if each["type"] == "resolved"}
        cell = self.rig.cell
        bound = {name: each.instance.id for name, each in cell.resolves.items() if each.instance}
        self._check_links()
        for resolve in cell.resolves.values():
            self._check_resolve(resolve, bound)
        if self.service:
            self._check_instances(bound)
            self._check_minimum(published)
            self._check_pause(published)
            if event and event["type"] == "resolve":
                self._check_choice(cell.resolves.get(event["id"]), published)
        self.bound, self.paths = bound, self.oracle.paths(self.live)
        self.started, self.paused = self._started(), self._paused()
        self.staying = {
            e["allocation"] for e in self._instances() if not self._allocation(e).notice
        }
        self.closed = {each["allocation"] for each in self._instances() if not self._is_open(each)}

    def _check_links(self):
        """The engine's totals are right, and no link is newly over-reserved."""
        oracle, cell = self.oracle, self.rig.cell
        reserved, before = oracle.reserved(self.live), Counter()
        assert {key: each.used / 1000 for key, each in cell.bandwidth.resources.items()} == reserved
        for _, source, target, mbps in self.paths:
            before[oracle.link("bandwidth_mbps", source, target)] += mbps
        for link, total in reserved.items():
            assert total <= max(oracle.value(link), before[link]), link

    def _is_outdated(self, instance):
        return instance["allocation"] in self.rig.cell.services["s"].table.outdated

    def _instances(self):
        return [each for each in self.live if each.get("service")]

    def _near(self, resolve, freed=()):
        """The nodes whose path has what a resolve needs."""
        oracle, caller = self.oracle, tuple(resolve.query.caller)
        taken = oracle.reserved(self.live)
        for source, target, mbps in freed:
            taken[oracle.link("bandwidth_mbps", source, target)] -= mbps
        perf = self.perf_of(resolve)
        return {n for n in oracle.nodes if not oracle.misses(perf, caller, ("node", n), taken)}

    def _could_serve(self, resolve, bound, freed=()):
        near, callers = self._near(resolve, freed) - self.oracle.down, Counter(bound.values())
        return [
            each
            for each in self._instances()
            if each["node"] in near
            and callers[each["allocation"]] < self.service.get("callers_per_instance", 99)
            and each["allocation"] not in resolve.query.avoid
            and self._is_open(each)
        ]

    def _is_open(self, instance):
        """Whether an instance may get new callers."""
        notice = self._allocation(instance).notice
        if not self._is_outdated(instance):
            return not (notice and notice.reason == "replaced")
        is_unproven = self.service.get("await_start") and not self._allocation(instance).started
        return not (notice or is_unproven)

    def _allocation(self, instance):
        return self.rig.cell.allocations[instance["allocation"]]

    def _avoided(self):
        resolves = self.rig.cell.resolves.values()
        return {name for each in resolves for name in each.query.avoid}

    def _check_minimum(self, published):
        """Checks that a rollout does not take the started instances below `min_instances`.

        It judges only steps in which nothing else ends a started instance.
        """
        ends = [e for e in published if e["type"] in ("released", "evicting")]
        ends = [each for each in ends if each["allocation"] in self.started]
        if ends and all(each["reason"] == "replaced" for each in ends):
            assert len(self._started()) >= self.service.get("min_instances", 0), ends

    def _started(self):
        instances = map(self._allocation, self._instances())
        return {each.id for each in instances if each.started and not each.notice}

    def _check_pause(self, published):
        """A paused rollout ends no old instance."""
        if self.paused and self.paused == self._paused():
            for each in published:
                is_ended = each.get("reason") == "replaced" and each["allocation"] in self.staying
                assert not is_ended, each

    def _paused(self):
        service = self.rig.cell.services.get("s")
        return service.pause if service and service.is_paused else None

    def _check_resolve(self, resolve, bound):
        oracle, perf, caller = self.oracle, self.perf_of(resolve), tuple(resolve.query.caller)
        if self.service is None:
            assert resolve.instance is None
            return
        if instance := resolve.instance:
            kept = {name: value for name, value in perf.items() if name != "reserve_mbps"}
            assert not oracle.misses(kept, caller, ("node", instance.node.id))
            assert resolve.answered or (self.service.get("await_start") and not instance.started)
            assert not resolve.answered or self.answers[resolve.id]["allocation"] == instance.id
            return
        # It waits for the room that is being made, rather than take an instance that is avoided.
        options = {each["allocation"] for each in self._could_serve(resolve, bound)}
        assert options <= (self._avoided() if self.rig.cell.timelines.held else set())
        body = oracle.body_of("service:s") | {"caller": (perf, caller)}
        if self._may_start(body):
            assert all(oracle.failures(body, node, self.live) for node in self._near(resolve))

    def _may_start(self, body):
        oracle, owner = self.oracle, self.rig.cell.requests["service:s"]
        return not (
            len(owner.allocations) >= self.service.get("max_instances", 99)
            or not oracle.within_quota(body, self.live)
            or not oracle.within_pools(body, self.live)
        )

    def _check_instances(self, bound):
        service, cell, body = self.service, self.rig.cell, self.oracle.body_of("service:s")
        callers, before = Counter(bound.values()), Counter(self.bound.values())
        avoided = self._avoided()
        for each in self._instances():
            name, is_pinned = each["allocation"], self.oracle.is_pinned(each)
            assert callers[name] <= max(service.get("callers_per_instance", 99), before[name])
            if service.get("replace_on_change") and each.get("image") != service.get("image"):
                assert self._is_outdated(each)
            if name in self.closed and not self._is_open(each):
                assert all(self.bound.get(q) == name for q in bound if bound[q] == name)
            is_left = before[name] and not callers[name] and name in avoided
            assert not (is_left and not is_pinned), "it should have been released as avoided"
        staying = [
            each for each in self._instances() if not cell.allocations[each["allocation"]].notice
        ]
        if len(staying) < service.get("min_instances", 0) and self._may_start(body):
            assert not self.oracle.fits(body, self.live)

    def _check_choice(self, resolve, published):
        """A new caller has the best instance, and starts none if an unavoided one would do."""
        others = [each for each in published if each["type"] != "pending"]
        is_alone = [each["type"] for each in others] in (["resolved"], ["placed", "resolved"])
        if not (resolve and is_alone and resolve.id == others[-1]["request"]):
            return
        if resolve.id in self.bound or "prefer_rtt_ms" in self.perf_of(resolve):
            return
        freed = [path for name, path in self.callers().items() if name == resolve.id]
        options = self._could_serve(resolve, self.bound, freed)
        avoided = self._avoided()
        trusted = [each for each in options if each["allocation"] not in avoided]
        if len(others) == 2:
            started = {others[0]["allocation"]} - avoided  # A caller may guess the id.
            assert {each["allocation"] for each in trusted} == started
            return
        caller, callers = tuple(resolve.query.caller), Counter(self.bound.values())
        site, service = self.oracle.site_of(caller), self.rig.cell.services["s"]

        def cost(each):
            end = ("node", each["node"])
            rtt = self.oracle.measure("rtt_ms", caller, end)
            is_abroad = site is None or self.oracle.site_of(end) != site
            is_starting = service.expects_start and not self._allocation(each).started
            kind = is_starting, self._is_outdated(each) != service.is_paused
            return kind, 10**9 if rtt is None else rtt, is_abroad, callers[each["allocation"]]

        assert cost(self.oracle.live[resolve.instance.id]) == min(map(cost, trusted or options))
