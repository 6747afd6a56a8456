"""One Redis server and one Kafka broker, each with its data in a folder."""

import secrets
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from allot.local import jars, tools
from allot.local.process import HOST, Process, SetupFailed, free_port

_JVM: tuple[str, ...] = ("-Xms256m", "-Xmx768m", "-XX:+UseSerialGC", "-Dlog4j2.level=WARN")
_JVM += ("-XX:+UseTransparentHugePages",) if sys.platform == "linux" else ()
# A short-lived broker on a small machine is quickest when it compiles early and cheaply.
_QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:CompileThresholdScaling=0.2")


class RedisServer(Process):
    def __init__(
        self, folder: Path, port: int = 0, options: Sequence[str] = (), program: str | None = None
    ) -> None:
        self.port = free_port(port, "--redis-port")
        self.url = f"redis://{HOST}:{self.port}"
        folder.mkdir(parents=True, exist_ok=True)
        command = [program or tools.redis_server(), "--bind", HOST, "--port", str(self.port)]
        command += ["--dir", str(folder), "--save", "", "--maxmemory-policy", "noeviction"]
        command += ["--appendonly", "yes", "--appendfsync", "always", *options]
        super().__init__("Redis", command, folder / "redis.log")

    def wait(self) -> None:
        self.wait_for(lambda: "Ready to accept connections" in self.output)


class KafkaServer(Process):
    """A Kafka broker and controller in one process. `settings` may add listeners of its own."""

    def __init__(
        self,
        folder: Path,
        port: int = 0,
        settings: Mapping[str, str] | None = None,
        long_lived: bool = False,
    ) -> None:
        self.port = free_port(port, "--kafka-port")
        self.address = f"{HOST}:{self.port}"
        self.data = folder.resolve() / "data"
        compiler = () if long_lived else _QUICK_START
        self.java = [tools.java(), *_JVM, *compiler, "-cp", jars.classpath()]
        self._properties = folder / "server.properties"
        folder.mkdir(parents=True, exist_ok=True)
        lines = self._settings(dict(settings or {})).items()
        self._properties.write_text("".join(f"{key}={_escape(value)}\n" for key, value in lines))
        command = [*self.java, "kafka.Kafka", str(self._properties)]
        super().__init__("Kafka", command, folder / "kafka.log")

    def _settings(self, extra: dict[str, str]) -> dict[str, str]:
        controller = f"{HOST}:{free_port()}"
        own = f"PLAINTEXT://{self.address},CONTROLLER://{controller}"
        listeners = ",".join(filter(None, (own, extra.pop("listeners", ""))))
        return {
            "process.roles": "broker,controller",
            "node.id": "1",
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "log.dirs": str(self.data),
            "offsets.topic.replication.factor": "1",
            "offsets.topic.num.partitions": "1",
            "transaction.state.log.replication.factor": "1",
            "transaction.state.log.min.isr": "1",
            "transaction.state.log.num.partitions": "1",
            # These two are for topics that Allot did not make, or that an earlier release made.
            "log.flush.interval.messages": "1",
            "log.message.timestamp.type": "LogAppendTime",
            "num.network.threads": "1",
            "num.io.threads": "2",
            "group.initial.rebalance.delay.ms": "0",
            "log.cleaner.dedupe.buffer.size": str(8 * 2**20),
            # After a kill, the broker waits this long for its former self to be fenced.
            "broker.session.timeout.ms": "4000",
            "broker.heartbeat.interval.ms": "1000",
        } | extra

    def format(self, *options: str, cluster: str | None = None) -> None:
        if (self.data / "meta.properties").exists():
            return
        cluster = cluster or "A" + secrets.token_urlsafe(16)[1:]
        command = [*self.java, "kafka.tools.StorageTool", "format", "-t", cluster, *options]
        run = subprocess.run([*command, "-c", self._properties], capture_output=True, check=False)
        if run.returncode:
            detail = (run.stdout + run.stderr).decode(errors="replace")[-600:]
            raise SetupFailed(f"Kafka could not format {self.data}: {detail}")

    def start(self) -> None:
        self.format()
        super().start()

    def wait(self) -> None:
        self.wait_for(lambda: _answers(self.port))


class MemoryBroker:
    """librdkafka's stand-in for Kafka. It lives in this process, and keeps 5 MiB a partition."""

    def __init__(self) -> None:
        try:
            from confluent_kafka import Producer
        except ImportError:
            raise SetupFailed(f"the in-memory broker is missing; {tools.LOCAL_EXTRA}") from None
        self._owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        broker = next(iter(self._owner.list_topics(timeout=10).brokers.values()))
        self.address = f"{broker.host}:{broker.port}"

    def stop(self) -> None:
        del self._owner


def _answers(port: int) -> bool:
    """Whether the broker answers an ApiVersions request. Its port opens a little earlier."""
    request = bytes.fromhex("0000000a 0012 0000 00000001 ffff")
    try:
        with socket.create_connection((HOST, port), timeout=2) as connection:
            connection.sendall(request)
            return bool(connection.recv(4))
    except OSError:
        return False


def _escape(value: str) -> str:
    """Escapes a value for a Java properties file, which is Latin-1."""
    units = value.encode("utf-16-be")
    codes = (int.from_bytes(units[i : i + 2]) for i in range(0, len(units), 2))
    return "".join(chr(c) if 32 <= c < 127 and c != ord("\\") else f"\\u{c:04x}" for c in codes)
