from dataclasses import replace

import pytest
from redis import Redis
from redis.exceptions import ResponseError

from allot.local import tools
from allot.local.process import Process, free_port
from allot.local.servers import RedisServer
from tests.support.cell import eventually
from tests.support.losses import OwnRedis


@pytest.fixture
def launch():
    """Starts a server, and stops it after the test."""
    started = []

    def start(server):
        started.append(server)
        server.start()
        if hasattr(server, "wait"):
            server.wait()
        return server

    yield start
    for server in reversed(started):
        server.kill()


@pytest.fixture
def own_redis(tmp_path):
    redis = OwnRedis(tmp_path)
    yield redis
    redis.server.kill()


@pytest.fixture
def with_redis(cell):
    def point_at(url):
        cell.settings = replace(cell.settings, redis=url)
        return cell

    return point_at


class Sentinel:
    """A primary, two replicas, and one Sentinel that decides alone."""

    def __init__(self, folder, launch):
        quick = ["--repl-diskless-sync-delay", "0"]
        first = launch(RedisServer(folder / "r0", options=quick))
        following = [*quick, "--replicaof", "127.0.0.1", str(first.port)]
        self.servers = [first, *(launch(RedisServer(folder / n, options=following)) for n in "ab")]
        with Redis(port=first.port, host="127.0.0.1") as primary:
            eventually(lambda: primary.info("replication")["connected_slaves"] == 2)
        port, config = free_port(), folder / "sentinel.conf"
        config.write_text(
            f"bind 127.0.0.1\nport {port}\nsentinel monitor main 127.0.0.1 {first.port} 1\n"
            "sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 4000\n"
        )
        command = [tools.redis_server(), str(config), "--sentinel"]
        watcher = launch(Process("Sentinel", command, folder / "sentinel.log"))
        watcher.wait_for(lambda: watcher.output.count("+slave") == 2)
        self.url, self._client = f"redis+sentinel://127.0.0.1:{port}/main", Redis("127.0.0.1", port)

    @property
    def primary(self):
        port = self._client.sentinel_master("main")["port"]
        return next(each for each in self.servers if each.port == port)

    def fail_over(self, by_killing):
        eventually(self._is_settled, 120)
        old = self.primary
        old.kill() if by_killing else eventually(self._ask_to_fail_over)
        eventually(lambda: self.primary is not old)
        if by_killing:
            old.command += ["--replicaof", "127.0.0.1", str(self.primary.port)]
            old.start()

    def _is_settled(self):
        replicas, primary = self._client.sentinel_slaves("main"), self.primary.port
        states = [(r["flags"], r["master-link-status"], r["master-port"]) for r in replicas]
        return states == [("slave", "ok", primary)] * 2

    def _ask_to_fail_over(self):
        try:
            return self._client.sentinel_failover("main")
        except ResponseError:
            return False


@pytest.fixture
def sentinel(tmp_path, launch):
    return Sentinel(tmp_path, launch)
