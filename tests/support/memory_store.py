"""A cell's keys as plain data. It does not check capacity, and keeps only some of the totals."""

from collections import defaultdict
from zlib import crc32

from scheduler.events.quantities import ONE
from scheduler.specs.quotas import INSTANCES
from scheduler.store.keys import HASHES, HISTORY, LEDGER_INDEXES
from scheduler.store.snapshot import Snapshot
from scheduler.store.usage import day_keys


class MemoryStore:
    def __init__(self):
        self.hashes = defaultdict(dict)

    def apply(self, commit):
        """Returns the fields that it has set or deleted in each ledger, as commit.lua does."""
        saved = []
        for (kind, name), entry in commit.reservations.items():
            key, changed = f"{kind}:{name}", (entry.definition or {}) | entry.fields
            for field, amount in entry.amounts.items() if kind in ("day", "day_parts") else ():
                changed[field] = str(int(self.hashes[key].get(field, 0)) + amount)
            instances = int(self.hashes[key].get("instances", 0))
            if kind == "tenant":
                instances += entry.amounts.get(INSTANCES, 0) // ONE
                changed["instances"] = str(instances) if instances else False
            before = self.hashes[key] if entry.definition is None else {}
            fields = {} if entry.is_gone else before | changed
            self.hashes[key] = {name: value for name, value in fields.items() if value}
            saved.append(changed)
        self.write("HDEL", "allocations", commit.freed)
        self.write("HSET", "allocations", commit.granted)
        for write in commit.writes:
            self.write(*write)
        if commit.outbox:
            self.hashes["outbox"][str(commit.batch)] = commit.outbox.decode()
        self.hashes["meta"]["batch"] = str(commit.batch)
        return saved

    def write(self, command, key, arguments):
        fields = self.hashes[key]
        if command == "DEL":
            fields.clear()
        elif command == "HSET":
            fields.update(zip(arguments[::2], arguments[1::2], strict=True))
        elif command == "SADD":
            fields.update(dict.fromkeys(arguments, ""))
        else:
            for field in arguments:
                fields.pop(field, None)

    def encoded(self, key):
        """A hash's fields as bytes, in no useful order, as Redis returns them."""
        fields = sorted(self.hashes[key].items(), key=lambda each: crc32(each[0].encode()))
        return {name.encode(): value.encode() for name, value in fields}

    def snapshot(self, history=False):
        encoded = self.encoded
        ledgers = [(kind, n) for kind, key in LEDGER_INDEXES.items() for n in self.hashes[key]]
        days = day_keys(self.hashes["meta"].get("history"))
        return Snapshot(
            {key: encoded(key) for key in HASHES},
            {(kind, name): encoded(f"{kind}:{name}") for kind, name in sorted(ledgers)},
            others={key: encoded(key) for key in ["outcomes", *([*HISTORY, *days] * history)]},
        )
