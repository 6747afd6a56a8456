"""The process that process.py starts. Its arguments are the descriptors of its two sockets."""

import asyncio
import gc
import os
import signal
import socket
import sys

import msgspec
import uvloop
from aiohttp import web

from allot.common import logs
from allot.common.tasks import race
from allot.server.commit_log.kafka import KafkaTopic
from allot.web.process import Briefing
from allot.web.replica import Replica
from allot.web.scheduler_link import SchedulerLink
from allot.web.server import Site
from allot.web.warming import keep_warm_forever

_NICENESS = 10  # Where cores are short, placing work comes before answering questions about it.
_LONGEST_LINE = 2**24


async def _serve(listener: socket.socket, to_scheduler: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=to_scheduler, limit=_LONGEST_LINE)
    if not (line := await reader.readline()):
        return
    briefing = msgspec.json.decode(line, type=Briefing)
    settings, link = briefing.settings, SchedulerLink(reader, writer)
    replica = Replica(KafkaTopic(settings.broker, settings.topics.commits))
    runner = web.AppRunner(Site(briefing, link, replica).application(), access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    os.nice(_NICENESS)

    async def follow() -> None:
        # A question about a topic that is not there yet might have the broker create it.
        await link.until_started()
        await replica.follow_forever()

    await race(link.read_until_closed(), follow(), keep_warm_forever(replica))


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The scheduler gets it too, and ends this.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that no fork has to be waited for.
    gc.set_threshold(100_000, 20, 100)
    logs.configure()
    uvloop.run(_serve(*[socket.socket(fileno=int(each)) for each in sys.argv[1:]]))


if __name__ == "__main__":
    main()
