"""The benchmark's sections. Each yields rows as it measures them."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from math import inf
from statistics import geometric_mean, median

import uvloop

from allot.local.tools import say
from allot.simulation.schedule import Waits
from benchmarks import (
    agents,
    backfill,
    commands,
    commit_log,
    cycle,
    features,
    growth,
    handover,
    http_gateway,
    librdkafka,
    mixes,
    packing,
    reads,
    replica,
    sharing,
    soak,
    speed,
    stall_cases,
    stalls,
    tasks,
    teams,
    training,
    weights,
    workload,
)
from benchmarks.bench import SCALES, Bench, Row, compared, in_ms, in_turns
from benchmarks.harness import Prepare, node_event, request_event
from benchmarks.release import RELEASE, running_release
from scheduler.model.options import EngineOptions


def trace_rows(bench: Bench) -> Iterator[Row]:
    """Compares Allot's two drivers with Kubernetes, the faster peer on the trace, in turns."""
    load, servers = workload.trace(bench.nodes, bench.pods[0]), bench.servers
    nodes, requests = [*map(node_event, load.nodes)], [*map(request_event, load.requests)]
    kube, by_client, by_librdkafka = list[float](), [], []
    for _ in range(bench.runs):
        kube += bench.peer_rates(("kube",), *bench.trace_arguments).values()
        say("measuring allot on the trace")
        by_client.append(uvloop.run(speed.throughput(servers, load)))
        by_librdkafka.append(uvloop.run(librdkafka.placement_rate(servers, nodes, requests)))
    for work, rates, least in (
        ("the trace", by_client, 55),
        ("the trace, driven by librdkafka", by_librdkafka, 45),
    ):
        if kube:
            found = compared(kube, rates)
            yield Row(f"{work}, against kube", found.result, f"{least}x", found.ratio >= least)
        else:
            yield Row(work, f"{median(rates):,.0f}/s")


def speed_rows(bench: Bench) -> Iterator[Row]:
    for name, rate in bench.peer_rates(("nomad",), *bench.trace_arguments).items():
        yield Row("the trace", f"{name} {rate:,.0f}/s")
    for work, load, names, arguments in (
        ("uniform", workload.uniform(), ("kube", "nomad"), ("uniform",)),
        ("count 1,000", workload.uniform(count=1000), ("nomad",), ("uniform", "--count", "1000")),
    ):
        rates = bench.peer_rates(names, *arguments)
        say(f"measuring allot on {work}")
        own = bench.median_of(partial(speed.throughput, bench.servers, load))
        result = ", ".join(f"{name} {n:,.0f}/s" for name, n in (rates | {"allot": own}).items())
        if ratio := own / max(rates.values(), default=inf):
            yield Row(work, f"{result}: {ratio:.0f}x", "50x", ratio >= 50)
        else:
            yield Row(work, result)
    yield _latency(bench)


def _latency(bench: Bench) -> Row:
    reports = bench.peers(("kube", "nomad"), "--workload", "uniform", "--mode", "latency")
    say("measuring allot's latency")
    runs = [uvloop.run(speed.latency(bench.servers, workload.uniform())) for _ in range(bench.runs)]
    own = (median(run[0] for run in runs), median(run[1] for run in runs))
    others = {name: (report["p50_ms"], report["p99_ms"]) for name, report in reports.items()}
    result = ", ".join(
        f"{n} {a:.1f} and {b:.1f} ms" for n, (a, b) in (others | {"allot": own}).items()
    )
    is_met = all(own[i] <= 0.75 * others["kube"][i] for i in (0, 1)) if others else None
    return Row("latency, p50 and p99", result, "0.75 of kube's", is_met)


def log_rows(bench: Bench) -> Iterator[Row]:
    trace, servers = workload.trace(bench.nodes, bench.pods[0]), bench.servers
    before, unsynced = (
        (RELEASE, commit_log.make_unsynced_topics),
        (None, commit_log.make_unsynced_topics),
    )
    synced = (None, None)

    def rate_of(setting: tuple[str | None, Prepare | None]) -> float:
        with running_release(setting[0]):
            return uvloop.run(speed.throughput(servers, trace, prepare=setting[1]))

    def latency_of(setting: tuple[str | None, Prepare | None]) -> float:
        with running_release(setting[0]):
            return uvloop.run(speed.latency(servers, workload.uniform(), setting[1]))[0]

    def recovery_of(commit: str | None) -> float:
        with running_release(commit):
            return uvloop.run(commit_log.recovery(servers))

    say(f"measuring the trace beside release {RELEASE}")
    found = in_turns(rate_of, before, unsynced, bench.runs)
    yield Row(
        f"the trace with the log, against {RELEASE}", found.result, "0.9x", found.ratio >= 0.9
    )
    yield Row(
        "  with Kafka synced, against not", in_turns(rate_of, unsynced, synced, bench.runs).result
    )
    runs = [[*map(latency_of, (before, unsynced, synced))] for _ in range(min(bench.runs, 3))]
    result = "{:.1f}, {:.1f} and {:.1f} ms".format(*map(median, zip(*runs, strict=True)))
    yield Row(f"median latency: {RELEASE}, with the log, and synced", result)
    say("measuring allot recover")
    runs = [[recovery_of(RELEASE), recovery_of(None)] for _ in range(min(bench.runs, 3))]
    old, new = map(median, zip(*runs, strict=True))
    result = f"{new:.1f} s against {old:.1f} s: {new / old:.2f}x"
    yield Row("allot recover of 100,000 allocations", result, "0.5x", new <= old / 2)
    size = bench.figures(commit_log.size_under_churn, 1)
    result = f"at most {size['third']:.0f} MiB, and then {size['last']:.0f} MiB"
    yield Row("the log's topic under churn", result, "flat", size["last"] <= 1.25 * size["third"])


def _rated(work: str, rate: float, ratio: float, least: float) -> Row:
    return Row(work, f"{rate:,.0f}/s: {ratio:.2f}x", f"{least:g}x", ratio >= least)


def mix_rows(bench: Bench) -> Iterator[Row]:
    plain, trace = mixes.plain(), workload.trace(bench.nodes, bench.pods[0])

    def on_the_trace(strategy: str) -> float:
        return uvloop.run(speed.throughput(bench.servers, trace, "--strategy", strategy))

    def end_to_end(mix: mixes.Mix) -> float:
        return uvloop.run(mixes.rate(bench.servers, mix))["rate"]

    def by_librdkafka(mix: mixes.Mix) -> float:
        return uvloop.run(librdkafka.placement_rate(bench.servers, mix.cell, mix.timed))

    work = "quota, pool, ttl, spread, prefer and meta, driven by librdkafka"
    say(f"measuring {work}")
    found = in_turns(by_librdkafka, plain, mixes.featured(), bench.runs)
    yield Row(work, found.result, "0.50x", found.ratio >= 1 / 2)
    for work, mix, least in (
        ("quota, pool, ttl, spread, prefer and meta", mixes.featured(), 1 / 2),
        ("the same, spread in 50 groups", mixes.featured(is_grouped=True), 1 / 2),
        ("every request a different shape", mixes.distinct_shapes(), 1 / 2),
        ("a day in a shared cell, in events", mixes.shared_day(), 1 / 3),
    ):
        say(f"measuring {work}")
        found = in_turns(end_to_end, plain, mix, bench.runs)
        yield Row(work, found.result, f"{least:.2f}x", found.ratio >= least)
        yield Row("  the engine alone", in_turns(mixes.engine_rate, plain, mix, bench.runs).result)
    say("measuring tight")
    found = in_turns(on_the_trace, "pack", "tight", bench.runs)
    yield Row("tight on the trace, against pack", found.result, "5,000/s", found.rate >= 5000)


def growth_rows(bench: Bench) -> Iterator[Row]:
    for work, measure in (
        ("50,000 requests waiting", growth.long_queue),
        ("5,000 nodes beating every 5 s", growth.heartbeats),
        ("churn on a 90% full cell, in events", growth.churn),
    ):
        found = bench.against(growth.uniform, measure)
        yield _rated(work, found["rate"], found["ratio"], 0.5)
    shapes = bench.figures(growth.memory_of_shapes, 1)
    memory = f"{shapes['memory_mib']:.0f} and {shapes['later_mib']:.0f} MiB"
    yield Row("memory after 10,000 and 50,000 different shapes", memory)
    extra = bench.figures(growth.ports, 1)["extra_mib"]
    yield Row("12,000 ports on each node", f"{extra:.0f} MiB more", "100 MiB", extra < 100)
    percent = bench.figures(growth.idle, 1)["percent"]
    yield Row("idle", f"{percent:.2f}% of a core", "1%", percent < 1)
    base, large = bench.figures(growth.uniform)["rate"], bench.figures(growth.large_cell, 1)
    filling = large["filling_rate"]
    yield _rated("50,000 nodes, placing 500,000", filling, filling / base, 0.5)
    yield _rated("  and 10,000 more", large["rate"], large["rate"] / base, 0.5)
    peak = large["memory_mib"]
    yield Row("  the scheduler's peak memory", f"{peak:,.0f} MiB", "2 GiB", peak < 2048)
    yield Row("  Redis's memory", f"{large['redis_mib']:,.0f} MiB")
    yield Row("  reload", f"{large['reload_seconds']:.1f} s")


def feature_rows(bench: Bench) -> Iterator[Row]:
    for work, measure, least in (
        ("resolves that reuse", features.resolves, 1),
        ("with a network need", features.network_needs, 0.5),
    ):
        found = bench.against(features.sited, measure)
        yield _rated(work, found["rate"], found["ratio"], least)
    seconds = bench.figures(features.gang)["seconds"]
    yield Row("a gang of 1,000", f"{seconds:.2f} s", "1 s", seconds < 1)


def service_rows(bench: Bench) -> Iterator[Row]:
    found = bench.against(growth.uniform, partial(features.reserving, matrix=bench.matrix))
    yield _rated("callers that reserve bandwidth", found["rate"], found["ratio"], 0.5)


def device_rows(bench: Bench) -> Iterator[Row]:
    matched = partial(features.pairs, is_matched=True)
    for work, plain in (
        ("two matched GPUs, against any two", partial(features.pairs, is_matched=False)),
        ("two matched GPUs, against no GPU", growth.uniform),
    ):
        found = bench.against(plain, matched)
        yield _rated(work, found["rate"], found["ratio"], 0.5)


def stall_rows(bench: Bench) -> Iterator[Row]:
    """Each figure is given at a tenth of the size, and then in full."""
    for case in stall_cases.CASES:
        say(f"measuring {(name := case.__name__.replace('_', ' '))}")
        costs = [stalls.engine_costs(case(scale)) for scale in SCALES]
        live = [uvloop.run(stalls.beside(bench.servers, case(scale))) for scale in SCALES]
        yield Row(
            name, f"onset {in_ms(costs, 'onset')}, longest step {in_ms(costs, 'longest_step')}"
        )
        tenth, full = (each["repeat"] for each in costs)
        if case is stall_cases.own_links:
            yield Row("  links and a placement", in_ms(costs, "repeat"), "50 ms", full < 0.05)
        elif case is stall_cases.over_time:
            yield Row("  one job ends", in_ms(costs, "repeat"), "10 ms", full < 0.01)
        else:
            is_met = full < 0.005 and full <= 3 * tenth
            yield Row("  one job ends", in_ms(costs, "repeat"), "5 ms, 3x", is_met)
        limits = [("  another tenant, p99", "p99", 0.1), ("  a ttl is late by", "ttl_late", 1)]
        limits += [("  the gang is placed", "gang", 5)] * (
            live[1]["gang"] > 0 and "short" not in name
        )
        for work, figure, most in limits:
            is_met = all(each[figure] <= most for each in live)
            yield Row(work, in_ms(live, figure), f"{most * 1000:,.0f} ms", is_met)
    found = [bench.figures(partial(reads.busy_reads, scale=scale), 1) for scale in SCALES]
    for command in ("why", "check"):
        yield Row(f"allot {command} on a busy cell", in_ms(found, f"{command}_seconds"))
    for work, figure in (("  the longest read", "slowlog_ms"), ("  the longest ping", "ping_ms")):
        result = " and ".join(f"{each[figure]:.0f}" for each in found)
        yield Row(work, f"{result} ms", "50 ms", all(each[figure] <= 50 for each in found))


def agent_rows(bench: Bench) -> Iterator[Row]:
    found = bench.figures(agents.idle_agent, 1)
    yield Row("the load on 1,000 agents' nodes", f"{found['jobs']:,.0f} jobs/s")
    part = found["own_bytes"] / found["all_bytes"]
    received = f"{found['own_bytes']:,.0f} of {found['all_bytes']:,.0f} bytes/s: 1/{1 / part:.0f}"
    yield Row("an idle agent receives", received, "1/20", part <= 1 / 20)
    yield Row("  and uses", f"{found['percent']:.2f}% of a core", "1%", found["percent"] < 1)


def handover_rows(bench: Bench) -> Iterator[Row]:
    """Each result is the time from a release until the next request is placed."""
    found = bench.figures(handover.delays)
    for name, work in handover.HOLDERS.items():
        result = f"{1000 * found[name]:.1f} ms, at worst {1000 * found[name + '_worst']:.1f}"
        added = found[name] - found["nobody"]
        if name == "nobody":
            yield Row(work, result)
        else:
            yield Row(work, f"{result}: {1000 * added:.1f} ms more", "100 ms more", added < 0.1)


def packing_rows(bench: Bench) -> Iterator[Row]:
    for pods in bench.pods:
        say(f"packing {pods.name}, 10 seeds")
        pack, tight = (packing.packing(bench.nodes, pods, name) for name in ("pack", "tight"))
        trace = pods.stem.removeprefix("openb_pod_list_")
        best_fit, best = packing.BEST_FIT.get(trace), packing.FGD.get(trace)
        if best_fit:
            target = f"{best_fit:.2f}%, less {packing.BEST_FIT_MARGIN}"
            is_met = pack.percent >= best_fit - packing.BEST_FIT_MARGIN
            yield Row(f"{pods.stem}, pack", f"{pack.percent:.2f}%", target, is_met)
        result = f"pack {pack.percent:.2f}%, tight {tight.percent:.2f}% at {tight.rate:,.0f}/s"
        is_met = tight.percent > (best or pack.percent) and tight.rate >= 1000
        yield Row(pods.stem, result, f"{best:.2f}%" if best else "pack's", is_met)


def backfill_rows(bench: Bench) -> Iterator[Row]:
    """Each result is a mean bounded slowdown, and then its ratio to EASY's."""
    ratios = []
    for log in bench.logs:
        say(f"replaying {log.name}")
        easy = backfill.reference(log)
        hours = easy.longest_wait / 3600
        yield Row(
            f"{log.name}, EASY",
            f"slowdown {easy.mean_bounded_slowdown:.1f}, longest wait {hours:.0f} h",
        )
        at_once = backfill.replayed(log, EngineOptions(hold_after=0))
        ratio, result = _slowdown(at_once.waits, easy)
        yield Row("  --hold-after 0", result, "within 10%", abs(ratio - 1) <= 0.1)
        yield Row("    longest wait", _longest_wait(at_once.waits, easy))
        yield _replay_rate(at_once.rate)
        shortest = backfill.replayed(log, EngineOptions(queue_order="shortest", hold_after=86_400))
        ratio, result = _slowdown(shortest.waits, easy)
        ratios.append(ratio)
        yield Row("  --queue-order shortest --hold-after 24h", result)
        is_met = shortest.waits.longest_wait <= 1.35 * easy.longest_wait
        yield Row("    longest wait", _longest_wait(shortest.waits, easy), "1.35x", is_met)
        yield _replay_rate(shortest.rate)
    mean = geometric_mean(ratios)
    yield Row("shortest's slowdown, geometric mean", f"{mean:.2f}x", "0.65x", mean <= 0.65)


def _slowdown(own: Waits, easy: Waits) -> tuple[float, str]:
    ratio = own.mean_bounded_slowdown / easy.mean_bounded_slowdown
    return ratio, f"slowdown {own.mean_bounded_slowdown:.1f}: {ratio:.2f}x"


def _longest_wait(own: Waits, easy: Waits) -> str:
    ratio = f": {own.longest_wait / easy.longest_wait:.2f}x" if easy.longest_wait else ""
    return f"{own.longest_wait / 3600:.0f} h{ratio}"


def _replay_rate(rate: float) -> Row:
    return Row("    jobs replayed", f"{rate:,.0f}/s", "500/s", rate >= 500)


def sharing_rows(bench: Bench) -> Iterator[Row]:
    for name in bench.only:
        yield from SHARING[name](bench)


def _weight_rows(bench: Bench) -> Iterator[Row]:
    """Each result is how far the GPU-hours of weights 1, 2 and 5 are from their fair shares."""
    for mix, with_run_for in product(bench.mixes, (False, True)):
        work = f"weights 1, 2, 5: {', '.join(mix)}{'; run_for' * with_run_for}"
        kinds = dict(zip(weights.WEIGHTS, (weights.KINDS[name] for name in mix), strict=True))
        parts, utilisation = weights.saturate(kinds, with_run_for)
        result = ", ".join(f"{part - 1:+.1%}" for part in parts) + f"; {utilisation:.0%} in use"
        say(f"{work}: {result}")
        yield Row(work, result, "within 5%", all(abs(part - 1) <= 0.05 for part in parts))


def _lending_rows(bench: Bench) -> Iterator[Row]:
    """Each result is a mean wait with each tenant's GPUs as a limit, and then as a guarantee."""
    log, parts, found = bench.philly[0], sharing.read_parts(bench.philly[1]), []
    for field in ("limits", "guaranteed"):
        say(f"replaying {log.name} on {sum(parts.values()):,} GPUs, with the parts as {field}")
        found.append(sharing.replayed(log, parts, field))
    fixed, lent = found
    ratio = f": {lent.mean_wait / fixed.mean_wait:.3f}x" if fixed.mean_wait else ""
    result = f"{fixed.mean_wait / 3600:.2f} and {lent.mean_wait / 3600:.2f} h{ratio}"
    is_met = lent.mean_wait <= fixed.mean_wait / 20
    yield Row(f"{log.name}, limits and guarantees", result, "0.05x", is_met)
    for name, before in fixed.tenants.items():
        after = lent.tenants[name]
        result = f"{before.mean_wait / 3600:.3f} and {after.mean_wait / 3600:.3f} h"
        result += f", {after.evictions:,} evictions"
        work = f"  {name}: {parts[name]} GPUs, {before.jobs:,} jobs"
        yield Row(work, result, "no longer", after.mean_wait <= before.mean_wait)
    evictions = (sum(each.evictions for each in run.tenants.values()) for run in found)
    yield Row("  evictions", " and ".join(f"{count:,}" for count in evictions))
    yield Row("  jobs replayed", f"{fixed.rate:,.0f} and {lent.rate:,.0f}/s")


def _tenant_rows(bench: Bench) -> Iterator[Row]:
    found = bench.against(growth.uniform, sharing.many_tenants)
    yield _rated("1,000 tenants sharing fairly", found["rate"], found["ratio"], 0.5)


def _engine_rows(bench: Bench) -> Iterator[Row]:
    pairs = [(sharing.engine_rate(False), sharing.engine_rate(True)) for _ in range(bench.runs)]
    rate, ratio = median(own for _, own in pairs), median(own / plain for plain, own in pairs)
    yield Row("1,000 tenants, the engine alone", f"{rate:,.0f}/s: {ratio:.2f}x")


SHARING = {
    "weights": _weight_rows,
    "lending": _lending_rows,
    "tenants": _tenant_rows,
    "engine": _engine_rows,
}
SECTIONS = {
    "trace": trace_rows,
    "speed": speed_rows,
    "http": http_gateway.rows,
    "log": log_rows,
    "mixes": mix_rows,
    "growth": growth_rows,
    "features": feature_rows,
    "replica": replica.rows,
    "services": service_rows,
    "devices": device_rows,
    "stalls": stall_rows,
    "cycle": cycle.rate_rows,
    "costs": cycle.cost_rows,
    "agents": agent_rows,
    "tasks": tasks.rows,
    "commands": commands.rows,
    "handover": handover_rows,
    "packing": packing_rows,
    "backfill": backfill_rows,
    "sharing": sharing_rows,
    "teams": teams.rows,
    "training": training.rows,
    "soak": soak.rows,
}
BY_DEFAULT = [name for name in SECTIONS if name != "soak"]
