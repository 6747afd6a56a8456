"""Allot through its HTTP gateway, driven as the peers are: over TLS, with a token."""

import asyncio
import re
import secrets
import ssl
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial
from statistics import median

import aiohttp
import orjson
import trustme
import uvloop

from allot.local.stack import Stack
from allot.local.tools import say
from benchmarks import workload
from benchmarks.bench import Bench, Row, in_turns
from benchmarks.growth import Figures
from benchmarks.harness import driving, node_event, request_event
from benchmarks.latency import LATENCY_RATE, LATENCY_REQUESTS, percentile
from benchmarks.peers.runtime import HOST, Api, for_each
from benchmarks.workload import Request, Workload

_EVENTS = "/api/events"
_AT_ONCE = 128
# Connections that are opened before the clock starts. Registering the nodes leaves as many open to
# Kubernetes.
_OPEN_BEFORE = 32
_LIST = 500
_LONGEST_RUN = 120


def rows(bench: Bench) -> Iterator[Row]:
    load = workload.trace(bench.nodes, bench.pods[0])

    def rate_of(name: str) -> float:
        if name == "allot":
            return uvloop.run(throughput(bench.servers, load, 1, _AT_ONCE))
        return bench.peer_rates((name,), *bench.trace_arguments)[name]

    work = f"the trace, one call for each request, {_AT_ONCE} at a time"
    say(f"measuring {work}")
    if bench.with_peers:
        found = in_turns(rate_of, "kube", "allot", bench.runs)
        yield Row(f"{work}, against kube", found.result, "5x", found.ratio >= 5)
    else:
        rates = [rate_of("allot") for _ in range(bench.runs)]
        yield Row(work, f"{median(rates):,.0f}/s ({min(rates):,.0f} to {max(rates):,.0f})")
    rate = bench.median_of(partial(throughput, bench.servers, load, _LIST, 1))
    yield Row(f"  in lists of {_LIST}, one at a time", f"{rate:,.0f}/s")
    delays = bench.figures(latency)
    yield Row("latency with ?wait, p50 and p99", f"{delays['p50']:.1f} and {delays['p99']:.1f} ms")


@asynccontextmanager
async def _gateway(
    servers: Stack, load: Workload
) -> AsyncIterator[tuple[Api, aiohttp.StreamReader]]:
    """Yields a tenant's HTTP client and its stream of events.

    The cell has the workload's nodes and one warm-up placement.
    """
    authority, secret = trustme.CA(), secrets.token_hex(16)
    certificate, tokens = servers.folder / "gateway.pem", servers.folder / "tokens.toml"
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(str(certificate))
    tokens.write_text(f'[[token]]\nsecret = "{secret}"\nrole = "tenant"\ntenant = "default"\n')
    flags = "--http", "0", "--http-tokens", str(tokens), "--http-cert", str(certificate)
    headers = {"Authorization": f"Bearer {secret}"}
    trust = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    async with driving(servers, *flags) as driver:
        await driver.register(map(node_event, load.nodes))
        url = re.findall(r"https://[0-9.:]+", driver.scheduler.output)[0]
        api = Api(url, headers, trust)
        try:
            renewal = {"type": "renew", "id": "warm-up"}
            warm_up = partial(api.call, "POST", f"{_EVENTS}?wait=60s")
            await for_each([renewal] * _OPEN_BEFORE, warm_up, _OPEN_BEFORE)
            async with (
                aiohttp.ClientSession(url, headers=headers) as session,
                session.get(_EVENTS, ssl=trust, raise_for_status=True) as stream,
            ):
                yield api, stream.content
        finally:
            await api.close()


async def throughput(servers: Stack, load: Workload, per_call: int, at_once: int) -> float:
    """Placements a second. The clock stops when the stream has answered every request."""
    requests = load.requests
    calls = [requests[start : start + per_call] for start in range(0, len(requests), per_call)]
    async with _gateway(servers, load) as (api, stream):

        async def submit(some: list[Request]) -> None:
            events = [*map(request_event, some)]
            await api.call("POST", _EVENTS, events if per_call > 1 else events[0])

        began = time.perf_counter()
        async with asyncio.timeout(_LONGEST_RUN), asyncio.TaskGroup() as group:
            group.create_task(for_each(calls, submit, at_once))
            placed = await _count_placed(stream, {each.name for each in requests})
            return placed / (time.perf_counter() - began)


async def _count_placed(stream: aiohttp.StreamReader, unanswered: set[str]) -> int:
    placed, rest = 0, b""
    async for chunk in stream.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for event in [orjson.loads(line[6:]) for line in lines if line.startswith(b"data: ")]:
            if event["type"] == "rejected":
                raise ValueError(event["error"])
            placed += event["type"] == "placed"
            unanswered.discard(event["request"])
        if not unanswered:
            return placed
    raise ConnectionError(f"the stream ended with {len(unanswered)} answers missing")


async def latency(servers: Stack) -> Figures:
    """The p50 and p99 latency in milliseconds, by nearest rank.

    Requests are sent at a fixed rate, so a slow answer delays no later request.
    """
    load = workload.uniform()
    delays: list[float] = []
    async with _gateway(servers, load) as (api, _), asyncio.TaskGroup() as group:

        async def ask(request: Request) -> None:
            sent = time.perf_counter()
            body = await api.call("POST", f"{_EVENTS}?wait=10s", request_event(request))
            delays.append(1000 * (time.perf_counter() - sent))
            if [each["type"] for each in orjson.loads(body)["answers"]] != ["placed"]:
                raise ValueError(f"{request.name} was not placed: {body!r}")

        began = time.perf_counter()
        for number, request in enumerate(load.requests[:LATENCY_REQUESTS]):
            await asyncio.sleep(began + number / LATENCY_RATE - time.perf_counter())
            group.create_task(ask(request))
    return {f"p{p}": percentile(delays, p) for p in (50, 99)}
