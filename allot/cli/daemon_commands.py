"""Commands that run servers: serve, dev, demo and agent."""

import os
import signal
import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from allot.cli.common import CellFlag, KafkaFlag, RedisFlag, UrlFlag, flag
from allot.cli.connections import run, settings_of
from allot.cli.flag_groups import with_flags
from allot.cli.scheduling_flags import Scheduling

commands = typer.Typer()


class Broker(StrEnum):
    auto = "auto"
    kafka = "kafka"
    memory = "memory"


BrokerFlag = Annotated[Broker, flag(help="auto is Apache Kafka, if its jars can be had.")]


@commands.command()
@with_flags(Scheduling, "scheduling")
def serve(
    http: Annotated[
        str | None,
        flag(metavar="[HOST:]PORT", envvar="ALLOT_HTTP", help="Serve the page, API and metrics."),
    ] = None,
    http_token: Annotated[
        str | None, flag(envvar="ALLOT_HTTP_TOKEN", help="Require this reader's token.")
    ] = None,
    http_tokens: Annotated[
        Path | None,
        flag(
            metavar="FILE",
            envvar="ALLOT_HTTP_TOKENS",
            help="Tokens with roles, which may also write.",
        ),
    ] = None,
    http_cert: Annotated[
        Path | None,
        flag(metavar="FILE", envvar="ALLOT_HTTP_CERT", help="Serve HTTPS with this PEM chain."),
    ] = None,
    http_key: Annotated[
        Path | None,
        flag(
            metavar="FILE",
            envvar="ALLOT_HTTP_KEY",
            help="The certificate's key, if in another file.",
        ),
    ] = None,
    *,
    scheduling: Scheduling,
    wait_replicas: Annotated[
        int,
        flag(min=0, envvar="ALLOT_WAIT_REPLICAS", help="Publish once N Redis replicas have it."),
    ] = 0,
    accept_data_loss: Annotated[
        bool,
        flag(
            "--accept-data-loss",
            envvar="ALLOT_ACCEPT_DATA_LOSS",
            help="Go on although Redis or Kafka has lost data.",
        ),
    ] = False,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Run a scheduler. A second one on the same cell stands by.

    \b
      allot serve --http 8080
      allot serve --http 0.0.0.0:8443 --http-tokens tokens.toml --http-cert chain.pem
      allot serve --cell gpus --strategy tight --wait-replicas 1

    It needs Kafka and Redis. Give every scheduler of a cell the same flags. It logs to standard
    error, in JSON unless that is a terminal.

    --http with only a port listens on loopback. With neither --http-token nor --http-tokens, anyone
    may read and nobody may write. The certificate and its key are in PEM, and the key has no
    passphrase. Restart the scheduler to change them.

    --hold-for doubles each time that a hold gives way. --queue-order shortest serves equal
    priorities by run_for times size. A --half-life of 0 counts only the present use. A
    --keep-history of 0 keeps no history, and deletes what there is.
    """
    from allot.common import logs
    from allot.common.errors import BadSetting
    from allot.server.ports import Options
    from allot.server.serve import serve as run_scheduler
    from allot.web.process import HttpOptions, serving_http

    options = Options(scheduling.engine_options(), accept_data_loss, wait_replicas)
    logs.configure()
    files = [str(each) if each else None for each in (http_tokens, http_cert, http_key)]
    if http is None and any(files):
        raise BadSetting("--http-tokens, --http-cert and --http-key need a port; add --http PORT")
    companion = (
        None if http is None else partial(serving_http, HttpOptions(http, http_token, *files))
    )
    run(run_scheduler(settings_of(kafka, redis, cell), options, companion))


@commands.command()
@with_flags(Scheduling, "scheduling")
def dev(
    data_dir: Annotated[
        Path, flag(metavar="DIR", help="The folder for data, logs and env.")
    ] = Path(".allot"),
    kafka_port: Annotated[int, flag(help="Kafka's port. 0 picks a free one.")] = 9092,
    redis_port: Annotated[int, flag(help="Redis's port. 0 picks a free one.")] = 6379,
    http_port: Annotated[
        int | None, flag(help="The page's port: 8080, or else a free one.")
    ] = None,
    scheduler: Annotated[bool, flag(help="Run a scheduler too.")] = True,
    *,
    scheduling: Scheduling,
    broker: BrokerFlag = Broker.auto,
    cell: CellFlag = None,
) -> None:
    """Start Kafka, Redis and a scheduler on loopback, until Ctrl-C.

    \b
      allot dev
      allot dev --data-dir /tmp/cell --kafka-port 0 --redis-port 0
      allot dev --hold-after 0 --queue-order shortest

    The file env in --data-dir has the servers' addresses. Port 0 picks a free port at each start.

    dev and demo need the extra local. They use redis-server (7 or later), java (17 or later) and
    mvn from PATH, or else install them from conda-forge, and have Maven fetch Apache Kafka's jars.
    All that goes into ~/.cache/allot, once. If the jars cannot be had, they say so and use
    librdkafka's in-memory broker, which is slow, keeps nothing and picks its own port.
    """
    from allot.local.dev import DevOptions, run_dev

    scheduling.engine_options()  # A mistake shows before any server starts.
    serve_flags = scheduling.as_flags()
    _exit_on_signals()
    name = settings_of(None, None, cell).cell
    options = DevOptions(kafka_port, redis_port, http_port, scheduler, serve_flags, broker, name)
    run_dev(data_dir, options)


@commands.command()
def demo(broker: BrokerFlag = Broker.auto) -> None:
    """Start real servers in a scratch folder, show Allot at work, and clean up.

    \b
      allot demo
    """
    from allot.cli.demo.runner import run_demo

    _exit_on_signals()
    for name in [name for name in os.environ if name.startswith("ALLOT_")]:
        del os.environ[name]  # They are meant for other servers.
    run_demo(broker, run)


@commands.command()
def agent(
    config: Annotated[
        Path | None, flag(metavar="FILE", help="The agent's file, in TOML, YAML or JSON.")
    ] = None,
    show: Annotated[bool, flag("--show", help="Print the fingerprint, and exit.")] = False,
    stop_work: Annotated[
        bool, flag("--stop-work", help="When the agent is stopped, end its work and report that.")
    ] = False,
    url: UrlFlag = None,
    kafka: KafkaFlag = None,
    redis: RedisFlag = None,
    cell: CellFlag = None,
) -> None:
    """Make this machine a node, and hand its grants to a driver. It needs no Redis.

    Work keeps running when the agent stops, and the next agent adopts it.

    \b
      allot agent
      allot agent --config node.toml
    """
    from allot.agent import agent as agents
    from allot.cli import output
    from allot.common import logs

    logs.configure()
    if show:
        output.say_json(run(agents.fingerprint_of(config)))
    else:
        settings = settings_of(kafka, redis, cell, url=url)
        run(agents.run_until_signalled(config, settings, stop_work))


def _exit_on_signals() -> None:
    """Turns a termination signal into an exception, so that servers are stopped on the way out."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(0))
