"""Timing TCP connects to peers, and answering theirs."""

import asyncio
import math
import socket
import statistics
import time
from collections.abc import Callable
from typing import Any

import structlog

from allot.agent.config import Measure, Peer
from allot.common.settings import split_address
from scheduler.events.durations import parse_duration

log = structlog.get_logger()

_CONNECTS = 3
_DEADLINE = 2.0
_SMOOTHING = 0.3  # The weight of the newest round.
_ROUNDS_TO_LIVE = 4


class LinkProber:
    def __init__(self, node: str, send: Callable[[dict[str, Any]], None]) -> None:
        self._node, self._send = node, send
        self._smoothed: dict[str, float] = {}
        self._unreachable: set[str] = set()
        self._listening: tuple[object, asyncio.Server | None] = (None, None)

    async def run(self, settings: Callable[[], Measure]) -> None:
        try:
            while True:
                measure = settings()
                await self._listen(measure.listen)
                every = parse_duration(measure.every, "every")
                await self._round(measure.peers, every)
                for _ in range(sleeps := math.ceil(every)):
                    if settings() == measure:  # An edit applies within a second.
                        await asyncio.sleep(every / sleeps)
        finally:
            await self._listen(None)

    async def _listen(self, address: str | int | None) -> None:
        before, server = self._listening
        if address == before:
            return
        if server:
            server.close()
        self._listening = (None, None)
        if address is not None:
            try:
                host, port = split_address(address, "listen")
                self._listening = (address, await asyncio.start_server(_hang_up, host, port))
            except OSError as error:
                log.error("cannot listen for probes", address=address, problem=error.strerror)

    async def _round(self, peers: list[Peer], every: float) -> None:
        """Probes every peer and sends `links`. A silent peer is left out, so its link expires."""
        rtts = await asyncio.gather(*(self._time(peer.address) for peer in peers))
        measured = []
        for peer, rtt in zip(peers, rtts, strict=True):
            if rtt is not None:
                fields = {"node": peer.node, "site": peer.site, "rtt_ms": round(rtt, 3)}
                fields["bandwidth_mbps"] = peer.bandwidth_mbps
                measured.append({name: v for name, v in fields.items() if v is not None})
        if measured:
            ttl = _ROUNDS_TO_LIVE * every + _DEADLINE
            self._send({"type": "links", "from": {"node": self._node}, "ttl": ttl, "to": measured})

    async def _time(self, address: str) -> float | None:
        try:
            async with asyncio.timeout(_CONNECTS * _DEADLINE):
                rtt = await _median_connect(*split_address(address, "address"))
        except (OSError, UnicodeError) as error:
            if address not in self._unreachable:
                log.warning("a peer does not answer", address=address, problem=str(error))
            self._unreachable.add(address)
            self._smoothed.pop(address, None)
            return None
        self._unreachable.discard(address)
        before = self._smoothed.get(address, rtt)
        self._smoothed[address] = before + _SMOOTHING * (rtt - before)
        return self._smoothed[address]


async def _median_connect(host: str, port: int) -> float:
    """Returns the median time of a TCP connect in milliseconds, not counting the DNS lookup."""
    loop = asyncio.get_running_loop()
    failure = OSError("the name has no address")
    for family, kind, _, _, target in await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        times = []
        try:
            for _ in range(_CONNECTS):
                with socket.socket(family, kind) as probe:
                    probe.setblocking(False)
                    began = time.perf_counter()
                    await loop.sock_connect(probe, target)
                    times.append((time.perf_counter() - began) * 1000)
            return statistics.median(times)
        except OSError as error:
            failure = error
    raise failure


def _hang_up(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    writer.close()
