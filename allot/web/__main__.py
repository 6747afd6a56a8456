"""The process that process.py starts. Its arguments are the descriptors of its two sockets."""

import asyncio
import gc
import resource
import signal
import socket
import sys

import msgspec
import uvloop
from aiohttp import web

from allot.common import logs
from allot.common.quiet import quieten_libraries
from allot.common.tasks import race
from allot.server.commit_log.kafka import KafkaTopic
from allot.web.feed import Feed
from allot.web.forks import lower_priority
from allot.web.limits import OPEN_FILES
from allot.web.process import BACKLOG, ServerConfig
from allot.web.replica import Replica
from allot.web.scheduler_link import SchedulerLink
from allot.web.server import Site
from allot.web.tokens import Tokens
from allot.web.warming import keep_warm_forever

_LONGEST_LINE = 2**24


async def _serve(listener: socket.socket, to_scheduler: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=to_scheduler, limit=_LONGEST_LINE)
    if not (line := await reader.readline()):
        return
    config = msgspec.json.decode(line, type=ServerConfig)
    settings, link = config.settings, SchedulerLink(reader, writer)
    replica = Replica(KafkaTopic(settings.broker, settings.topics.commits))
    options, feed = config.options, Feed(settings, replica)
    tokens = Tokens(options.token, options.tokens_file)
    site = Site(config, link, replica, feed, tokens)
    runner = web.AppRunner(site.application(), access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener, ssl_context=options.tls(), backlog=BACKLOG).start()
    if options.tokens_file is None:  # Otherwise heartbeats and renewals pass through this process.
        lower_priority()

    async def follow() -> None:
        # A question about a topic that is not there yet might have the broker create it.
        await link.until_started()
        await race(replica.follow_forever(), feed.read_forever())

    await race(link.read_until_closed(), follow(), keep_warm_forever(replica), tokens.watch())


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The scheduler gets it too, and ends this.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that no fork has to be waited for.
    gc.set_threshold(100_000, 20, 100)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))
    logs.configure()
    quieten_libraries()  # aiohttp would log a malformed header whole, with any secret in it.
    uvloop.run(_serve(*[socket.socket(fileno=int(each)) for each in sys.argv[1:]]))


if __name__ == "__main__":
    main()
