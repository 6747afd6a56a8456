"""Parsing the values of --resource, --pool and --match."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from allot.cli import flags
from allot.cli.common import Exit, fail
from scheduler.events.errors import quote
from scheduler.events.quantities import unit_of

_PLUS = re.compile(r"\s+plus\s+")
_CLAIM = re.compile(r"(?s)\s*(\[.*?\]|\S+)(\s+of\s+one)?(?:\s+where\s+(\S.*?))?\s*")
_KEYWORD = re.compile(r"\s(plus|where|of)(\s|$)")
_FIELD = re.compile(r"""\[\s*\{\s*["']?(count|items|where|amount)\b""")
_FORMS = '2, all, [a,b] or "10GiB of one", then "where model==A100"; join claims with "plus"'


def read(flag: str, given: Iterable[str] | None) -> dict[str, Any]:
    """Parses values such as "gpu=2" into the `resources` or `pools` of a request."""
    found: dict[str, Any] = {}
    for each in given or ():
        ((name, text),) = flags.pairs(flag, [each]).items()
        if name in found:
            cure = f"for several claims on it write {quote(name + '=1 where model==A100 plus 1')}"
            fail(f"{flag} {quote(each)}: write NAME=VALUE, once for each name; {cure}", Exit.USAGE)
        found[name] = _ask(flag, text)
    return found


def match(text: str, *, required: bool) -> dict[str, Any]:
    """Parses text such as "phone,serial:slot" into one entry of `match`."""
    names, _, label = text.rpartition(":")
    resources = [name.strip() for name in names.split(",")]
    if not (label and all(resources)):
        flag = "--match" if required else "--prefer-match"
        form = "the resources and then their items' label, like phone,serial:slot"
        fail(f"{flag} {quote(text)}: write {form}", Exit.USAGE)
    return {"resources": resources, "label": label} | ({} if required else {"required": False})


def units(request: Mapping[str, Any]) -> dict[str, str]:
    """Returns the kind of unit of each resource that was asked for with one, as in "4GiB"."""
    asked: dict[str, Any] = {}
    for part in (request, *request.get("alternatives", ())):
        asked |= part.get("resources", {}) | part.get("pools", {})
    found: dict[str, str] = {}
    for name, ask in asked.items():
        size = ask.get("amount") if isinstance(ask, dict) else ask
        if isinstance(size, str) and (unit := unit_of(size)):
            found[name] = unit
    return found


def _ask(flag: str, text: str) -> Any:
    """Parses what follows "NAME=": a quantity, a list of items, JSON, or claims in words."""
    if text.startswith("{") or _is_json(text):
        return flags.value_of(flag, text)
    if _FIELD.match(text):
        fail(f"{flag} {quote(text)}: is not JSON; or write a claim as {_FORMS}", Exit.USAGE)
    outside_lists = re.sub(r"\[[^]]*\]", "[]", text)
    if text != "all" and not _KEYWORD.search(outside_lists):
        return flags.value_of(flag, text)
    claims = [_claim(flag, each) for each in _PLUS.split(text)]
    return claims if len(claims) > 1 else claims[0]


def _claim(flag: str, text: str) -> dict[str, Any]:
    if (found := _CLAIM.fullmatch(text)) is None:
        fail(f"{flag} {quote(text)}: write a claim as {_FORMS}", Exit.USAGE)
    value = flags.value_of(flag, found[1])
    field = "amount" if found[2] else "items" if isinstance(value, list) else "count"
    return {field: value} | ({"where": flags.where(found[3], flag)} if found[3] else {})


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
