"""Checking that CUDA_VISIBLE_DEVICES can name each `gpu` that a node offers."""

import re
from collections.abc import Sequence
from typing import Any

from scheduler.events.errors import InvalidEvent, quote

_NAME = re.compile(r"0|[1-9][0-9]{0,3}|(GPU|MIG)-[0-9a-fA-F-]+|MIG-GPU-[0-9a-fA-F-]+/[0-9]+/[0-9]+")
_FIELD = "resources.gpu"
_CURE = "list indexes or UUIDs from nvidia-smi -L, or give the resource another name"


def check(offer: Any, detected: Sequence[dict[str, Any]]) -> None:
    """Raises InvalidEvent unless work can be shown exactly the GPUs that it is granted."""
    if isinstance(offer, list):
        offer = {"items": offer}
    if not isinstance(offer, dict) or "capacity" in offer or offer.get("kind") == "ratio":
        raise InvalidEvent(
            _FIELD, f"is an amount, so work cannot be told which GPU to use; {_CURE}"
        )
    for name in _names(offer):
        if not _NAME.fullmatch(name):
            raise InvalidEvent(_FIELD, f"CUDA does not know the name {quote(name)}; {_CURE}")
        if detected and not any(_is_named(name, each) for each in detected):
            raise InvalidEvent(_FIELD, f"{quote(name)} is none of this machine's GPUs; {_CURE}")


def _names(offer: dict[str, Any]) -> list[str]:
    names = [each["id"] if isinstance(each, dict) else each for each in offer.get("items") or ()]
    for low, high in (*(offer.get("ranges") or ()), *(offer.get("static_ranges") or ())):
        names += [low, high]
    return list(map(str, names))


def _is_named(name: str, item: dict[str, Any]) -> bool:
    labels = item.get("labels", {})
    if name.startswith("MIG-GPU-"):
        return str(labels.get("parent", "")).startswith(name[4:].partition("/")[0])
    return name == labels.get("index") or str(item["id"]).startswith(name)
