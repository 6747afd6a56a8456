"""The page of Redis keys, from the descriptions beside the store."""

from manual.markdown import blocks, table
from manual.sources import read_toml

DESCRIPTIONS = "scheduler/store/descriptions.toml"


def parts() -> dict[str, str]:
    described = read_toml(DESCRIPTIONS)
    ledgers = [
        (f"`{key}`", each["set"], each["about"]) for key, each in described["ledgers"].items()
    ]
    private = [(f"`{key}`", about) for key, about in described["private"].items()]
    hashes = [
        blocks(f"### {key}", each["about"].strip(), _fields(each.get("fields", {})))
        for key, each in described["hashes"].items()
    ]
    return {
        "ledgers": table(("Hash", "Set", "Holds"), [(k, f"`{s}`", a) for k, s, a in ledgers]),
        "ledger_fields": _fields(described["ledger_fields"]),
        "hashes": blocks(*hashes).rstrip(),
        "private": table(("Key", "Holds"), private),
    }


def _fields(fields: dict[str, str]) -> str:
    return table(("Field", "Holds"), [(f"`{name}`", text) for name, text in fields.items()])
