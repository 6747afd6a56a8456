"""Making real servers lose data, and comparing what Redis has."""

import shutil
import struct

from redis import Redis

from allot.local.servers import RedisServer
from tests.support.cell import eventually


def lose_tail(kafka, partitions, batches=1):
    """Cuts the last batches off a stopped broker's partitions, as a power cut may.

    A partition is named as its folder is, like "allot.c.requests-0".
    """
    for name in partitions:
        folder = kafka.data / name
        segment = max(path for path in folder.glob("*.log") if path.stat().st_size)
        data, starts = segment.read_bytes(), [0]
        while starts[-1] + 12 <= len(data):  # A batch begins with its offset and its length.
            starts.append(starts[-1] + 12 + struct.unpack_from(">i", data, starts[-1] + 8)[0])
        with segment.open("r+b") as file:
            file.truncate(starts[max(len(starts) - 1 - batches, 0)])
        for path in folder.glob("*.snapshot"):  # What it knew of the lost batches' producers.
            path.unlink()


def keys_of(cell):
    """All of a cell's keys, except the lease, the journal and the `owner` field of `meta`."""
    redis, found = cell.redis, {}
    for key in redis.keys(cell.prefix + "*"):
        if (name := key.removeprefix(cell.prefix)) not in ("lease", "journal"):
            found[name] = redis.hgetall(key) if redis.type(key) == "hash" else redis.smembers(key)
    found.get("meta", {}).pop("owner", None)
    return found


def empty_redis(cell):
    cell.redis.delete(*cell.redis.keys(cell.prefix + "*"))


class OwnRedis:
    """A Redis that can be backed up, lost, and replaced at the same address."""

    def __init__(self, folder):
        self.folder, self.backup = folder, folder / "backup.rdb"
        self._generation = 0
        self.server = self._started(RedisServer(self._data))

    @property
    def _data(self):
        return self.folder / f"redis-{self._generation}"

    def back_up(self, client):
        client.save()
        shutil.copy(self._data / "dump.rdb", self.backup)

    def replace(self, by_backup=True):
        """Replaces the server with one that has the backup, or with an empty one if there is none.

        With `by_backup` false, the new server is always empty.
        """
        self.server.kill()
        self._generation += 1
        server = RedisServer(self._data, self.server.port, ["--appendonly", "no"])
        if by_backup and self.backup.exists():
            shutil.copy(self.backup, self._data / "dump.rdb")
        self._started(server)
        with Redis.from_url(server.url) as client:
            client.config_set("appendonly", "yes")
            eventually(lambda: _has_its_file(client.info("persistence")))
        server.command = server.command[:-2]  # From now on it starts from its append-only file.
        self.server = server

    def _started(self, server):
        server.start()
        server.wait()
        return server


def _has_its_file(info):
    return not (info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"])
