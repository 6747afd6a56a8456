"""The variables that a driver's program gets."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import translate
from functools import lru_cache

from allot.agent.command_user import User
from scheduler.events.outbound import Gang, Grant, Placed

_DETAIL_BYTES = 64 * 1024  # For labels and amounts in all. The kernel bounds an environment.
_OF_MACHINE = ("PATH", "LD_LIBRARY_PATH", "LANG", "LANGUAGE", "LC_*", "TZ", "CUDA_DEVICE_ORDER")
_OF_USER = ("HOME", "USER", "LOGNAME", "SHELL", "TMPDIR")


def inherited(more: Sequence[str], user: User | None = None) -> dict[str, str]:
    """Returns the agent's variables that its programs get. `more` has further name patterns.

    A `user` who is not the agent's gets their own name, home and shell.
    """
    if user and user.is_another:
        own = {"HOME": user.home, "USER": user.name, "LOGNAME": user.name, "SHELL": user.shell}
        return _matching([*_OF_MACHINE, *more]) | own
    return _matching([*_OF_MACHINE, *_OF_USER, *more])


def _matching(patterns: Sequence[str]) -> dict[str, str]:
    names = filter(_any_of(*patterns).match, os.environ)
    # With the agent's token, work could report for the node.
    return {name: os.environ[name] for name in names if name != "ALLOT_TOKEN"}


@lru_cache(maxsize=8)
def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)))


def of_placement(placed: Placed, warn: Callable[[str], object] = lambda _: None) -> dict[str, str]:
    """Returns the variables that describe an allocation. `warn` is told if any is left out."""
    variables = {
        "ALLOT_ALLOCATION": placed.allocation,
        "ALLOT_REQUEST": placed.request,
        "ALLOT_INDEX": str(placed.index),
        "ALLOT_COUNT": str(placed.gang.size if placed.gang else placed.count),
        "ALLOT_ATTEMPT": str(placed.attempt),
        "ALLOT_NODE": placed.node,
        "ALLOT_FENCE": str(placed.fence),
        "ALLOT_IMAGE": (placed.image or placed.meta.get("image", "")).replace("\0", ""),
    }
    if placed.site:
        variables["ALLOT_SITE"] = placed.site
    if placed.gang:
        variables |= _of_gang(placed.gang)
    if placed.ends_at:
        variables["ALLOT_ENDS_AT"] = placed.ends_at
    for grants, whole, part in (
        (placed.grants, "ALLOT_RESOURCE_", "ALLOT_SHARE_"),
        (placed.pools, "ALLOT_POOL_", "ALLOT_POOL_SHARE_"),
    ):
        for name, grant in grants.items():
            suffix = _in_variable_name(name)
            variables[whole + suffix] = _value(grant)
            if grant.share is not None:
                variables[part + suffix] = str(grant.share)
    gpu = placed.grants.get("gpu")
    if gpu is None or gpu.items or not gpu.amount:  # Empty hides every GPU.
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.items if gpu else ())
    details, left_out = _details(placed, variables)
    if left_out:
        warn(
            f"leaving out variables that are ambiguous or too large ({len(left_out):,}, such as "
            f"{left_out[0]}); read ALLOT_PLACED_FILE"
        )
    return variables | details


def cores_of(placed: Placed) -> list[int]:
    items = placed.grants["cores"].items if "cores" in placed.grants else ()
    return [int(item) for item in items if item.isascii() and item.isdigit()]


def _of_gang(gang: Gang) -> dict[str, str]:
    """A node's id stands in for an address that the node has not given."""
    variables = {"ALLOT_GANG_LEADER": gang.leader.address or gang.leader.node}
    if (port := gang.leader.grants.get("port")) and port.items:
        variables["ALLOT_GANG_LEADER_PORT"] = port.items[0]
    addresses = [(each.address or each.node) if each else "" for each in gang.peers]
    if addresses and not any("," in each for each in addresses):
        variables["ALLOT_GANG_PEERS"] = ",".join(addresses)
    return variables


def _details(placed: Placed, taken: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """Returns the variables for labels and amounts, and the names of those that are left out."""
    candidates: dict[str, set[str | None]] = {}
    for grants, prefix in ((placed.grants, "ALLOT_"), (placed.pools, "ALLOT_POOL_")):
        for resource, grant in grants.items():
            for name, value in _details_of(_in_variable_name(resource), grant):
                candidates.setdefault(prefix + name, set()).add(value)
    found, room = {}, _DETAIL_BYTES
    for name, (value, *others) in candidates.items():
        size = len(f"{name}={value}".encode())
        if value is not None and not others and name not in taken and size <= room:
            found[name], room = value, room - size
    return found, [name for name in candidates if name not in found]


def _details_of(resource: str, grant: Grant) -> Iterator[tuple[str, str | None]]:
    """Yields names and values. A value is None if a variable cannot hold it exactly."""
    if grant.items and grant.amount is not None:
        yield f"AMOUNT_{resource}", str(grant.amount)
    labels = [(grant.labels or {}).get(item, {}) for item in grant.items]
    for label in dict.fromkeys(name for each in labels for name in each):
        text = ",".join(each.get(label, "") for each in labels)
        is_exact = "\0" not in text and (len(labels) == 1 or text.count(",") == len(labels) - 1)
        yield f"LABEL_{resource}_{_in_variable_name(label)}", text if is_exact else None


def _in_variable_name(name: str) -> str:
    return re.sub(r"[^A-Z0-9]", "_", name.upper())


def _value(grant: Grant) -> str:
    return ",".join(grant.items) if grant.items else str(grant.amount)
