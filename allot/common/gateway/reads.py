"""The questions and answers of /api/stored-cell, with which a client reads a cell's stored keys.

The route is only for Allot's own client, and changes with the storage format. A question is JSON,
and an answer is MessagePack.
"""

from typing import Annotated

from msgspec import Meta, Struct

PATH = "/api/stored-cell"
MOST_NAMES = 1024
Names = Annotated[list[str], Meta(max_length=MOST_NAMES)]


class Read(Struct, tag_field="read", forbid_unknown_fields=True):
    pass


class ReadFields(Read, tag="fields"):
    """Some fields of one key. The answer is a `Keys`."""

    key: str
    names: Names


class ReadKeys(Read, tag="keys"):
    """Whole keys, and with `state` also those that make up the cell. The answer is a `Keys`."""

    names: Names
    state: bool


class ReadStatus(Read, tag="status"):
    """The answer is a `Status`."""


class ReadStart(Read, tag="start"):
    """The answer is the epoch and seq after which a stream gives the oldest event that is kept."""


Question = ReadFields | ReadKeys | ReadStatus | ReadStart


class Keys(Struct):
    """Hashes by their names, as of one commit."""

    format: int
    hashes: dict[str, dict[bytes, bytes]]


class Status(Struct):
    is_served: bool  # Whether a scheduler is at work on the cell.
    tenant: str | None  # The token's tenant.
    user: str | None  # The token's user.
