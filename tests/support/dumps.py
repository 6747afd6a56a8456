"""Dumps of storage formats: each key of a cell named "dump", with its fields or members."""

import json
from pathlib import Path

from scheduler.model.changes import Changes
from scheduler.store.commits import commit_of
from scheduler.store.keys import JOURNAL
from scheduler.store.migration import migrate
from tests.support.rig import TOKEN

PREFIX = "allot:{dump}:"


def dump_path(version):
    return Path(__file__).parents[1] / f"scheduler/store/format-{version}.json"


def write_keys(redis, prefix, version):
    """Puts a dump in Redis, as the cell that has this prefix. Returns the dump."""
    dump = json.loads(dump_path(version).read_text())
    for name, value in dump.items():
        redis.delete(key := prefix + name.removeprefix(PREFIX))
        if isinstance(value, dict):
            redis.hset(key, mapping=value)
        else:
            redis.sadd(key, *value)
    return dump


def migrate_cell(rig):
    """Makes the first commit of a leader that has found an earlier format."""
    rig.batch += 1
    commit = commit_of(rig.cell, Changes(), rig.batch, b"", {})
    migrate(commit, rig.run(rig.store.snapshot(history=True)))
    rig.commit(commit)


def load_dump(rig, version):
    """Has the rig take over the dumped cell an hour later. Returns the dump."""
    dump = write_keys(rig.redis, rig.key(""), version)
    rig.run(rig.store.acquire(TOKEN, "rig/", "b"))
    rig.now += 3600
    rig.reload()
    return dump


def dump_of(rig):
    redis, dump = rig.redis, {}
    for key in redis.keys(rig.key("*")):
        name = PREFIX + key.removeprefix(rig.key(""))
        if name not in (PREFIX + "lease", PREFIX + JOURNAL):  # They are no part of the state.
            is_hash = redis.type(key) == "hash"
            dump[name] = redis.hgetall(key) if is_hash else sorted(redis.smembers(key))
    return dump
