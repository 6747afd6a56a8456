"""An AsyncAPI 3 document, made from the types that read and write the events."""

from importlib.metadata import version
from typing import Any, get_args

import msgspec

from scheduler.events import inbound, outbound
from scheduler.events.topics import Topics

_ENVELOPE = ("epoch", "seq", "time")
_WHOLE_AS_TEXT = r"^-?(0|[1-9][0-9]*)(\.0+)?([eE]\+?[0-9]+)?$"
_NUMBER_AS_TEXT = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?$"
_SUBJECT = {
    "id": "The node. It is required unless `pool` is given.",
    "resource": "With `item`: the node's resource that has it.",
    "item": "Only this item, of `resource` or of `pool`.",
    "pool": "With `item`, in place of `id` and `resource`.",
}
_PLACEMENT = {
    "resources": "By name: a quantity, a list of items, a claim, or a list of claims.",
    "grace": "Its notice. With none, a request gets its tenant's default, which 0 overrides.",
    "lost_after": "How long its node may be down. By default 0, or never with `pools`.",
    "replace_on_item_loss": "Place an instance again if an item of its own is no longer offered.",
}
_PERF = {
    "min_bandwidth_mbps": "The least that the path must have left, after what is reserved.",
    "reserve_mbps": "Taken from the path's measurement until the resolve or allocation ends.",
}
_GOT = {"alternative": "The index of the one that it got, if the request lists `alternatives`."}
_FORCE = {"force": "Act even on a request that was opened with `create_only` and another token."}
_MACHINE = "Tells apart two senders of one node id. While the first is up, the second is rejected."
_USER = "Who sent it. The command line and Client give the login name."
_DESCRIPTIONS = {
    "Node": {
        "reports": "Something on it sends `started` and `exited`, so its handovers are confirmed.",
        "commands": "Whether it runs a request's `command`. With `required`, it runs nothing else.",
        "logs": "The folder in which each allocation's output is, as `<allocation>.log`.",
        "machine": _MACHINE,
    },
    "Heartbeat": {"machine": _MACHINE},
    "Update": {
        **_FORCE,
        "set": "Fields of `allocate`. `resources`, `pools` and `meta` change by name.",
        "clear": 'What is unset first, such as "run_for" or "resources.gpu".',
        "token": "With none it is an operator's, and the request keeps its own.",
    },
    "Release": {
        **_FORCE,
        "token": "With that of its `allocate`, a client also confirms that its work has stopped.",
    },
    "Renew": _FORCE,
    "Evicting": {"reason": "That of the `released` to come: `expired` once a `ttl` has passed."},
    "Assigned": {
        "stopping": "On the last page: released allocations that await the node's `exited`.",
        "machine": "The one that has this node's id.",
    },
    "Rejected": {"machine": "That of the `node` or `heartbeat` event."},
    **dict.fromkeys(("Perf", "NetworkNeed"), _PERF),
    **dict.fromkeys(("Cordon", "Drain", "Uncordon"), _SUBJECT),
    "Placement": _PLACEMENT,
    "Allocate": {
        **_PLACEMENT,
        "force": "Replace even a lock that has another token, or another user's request.",
        "user": f"{_USER} An open request keeps the user that opened it.",
        "suspended": "It keeps its place and is not served. Left out, it stays as it is.",
        "holder": "With `client`, the sender runs the work itself, and no agent starts it.",
        "retries": 'A number, or "unlimited". With none, six quick failures in a row are final.',
        "token": "Marks one run: for 10 minutes after its close, a repeat only gets `closed`.",
        "max_running": "The most instances that are placed at once.",
        "on_failure": "Whether an instance that fails for good closes the request, or no other.",
        "on_time_limit": "With requeue, an instance at its time limit waits again, as a retry.",
        "on_drain": "Whether a drain moves an instance, or lets it finish until the deadline.",
        "max_unavailable": "The most instances that moves and replacements may have out at once.",
        "prefer_same": "Labels, the narrowest first, of which the instances span few values.",
        "command": "The words of a program, for an agent that runs commands. No shell reads them.",
        "after": "Up to 64 requests that must have closed first.",
        "alternatives": "Up to 8, in order of preference. Each instance, or the gang, gets one.",
        "create_only": "Reject this if the id is open with another `token`.",
        "update_only": "Reject this unless the id is an open request.",
    },
    "Alternative": {
        "resources": "Added to the request's. Two amounts of one resource are summed.",
        "run_for": "In place of the request's.",
        "after_waiting": "It counts only once the request has waited so long for room.",
    },
    "Pending": {
        "cause": "What it waits for: `handover` while an earlier holder of its room is stopping.",
        "alternative": "The index of the one that `cause`, `blocked` and `fixes` are about.",
    },
    "Booked": _GOT,
    "After": {"on": "`success` is a close as `finished`, and `failure` any other."},
    "Exited": {
        "code": "The exit code. The agent gives 128 plus its number for a signal.",
        "message": "Such as where the log is. It is cut to 1,024 characters.",
        "output": "The last lines of failed work. Up to 20 lines and 1,024 characters are kept.",
    },
    "Released": {
        **dict.fromkeys(("code", "message"), "From the allocation's `exited`."),
        "handover": "`node` or `client`, if the grants stay taken until that one confirms.",
    },
    "Closed": {
        "finished": "How many of a request's instances finished.",
        "failed": "How many failed for good: out of `retries`, or out of time.",
    },
    "Item": {"capacity": "Its size, of which a claim's `amount` takes a share."},
    "Items": {
        "count": 'A number, a share under 1, or "all" for every item that passes `where`.',
        "amount": "So much of one item's capacity, in place of `count` and `items`.",
    },
    "Match": {"required": "If false, it ranks nodes and items, and excludes none."},
    "Resource": {
        "cleanup": "A released item is not given again until its node sends `cleaned`.",
        "cleanup_timeout": "An item not cleaned by then is cordoned. 10 minutes by default.",
    },
    "Cleaned": {"ok": "If false, the items are cordoned, with the `reason`."},
    "Grant": {
        "amount": "With `items`, the size that the `share` was asked for as.",
        "capacity": "Of the item, when a share by size was granted.",
    },
    "Defaults": {
        "run_for": "The time limit. It is cut to the lowest `max_run_for` above the request.",
        "grace": "The notice before an eviction or the time limit.",
        "retries": 'A number, or "unlimited".',
        "wait": "How long a request may wait before it gives up.",
    },
    "Quota": {
        "tenant": "The quota of `*` is that of every tenant that has none.",
        "limits": "The most that the tenant may hold of each resource.",
        "guaranteed": "What it may reclaim from others of each resource. It is lent while idle.",
        "weight": "Divides its share, by which the queue is ordered: 0.01 to 1,000, or else 1.",
        "max_priority": "A request with a higher priority is rejected.",
        "scoped_limits": "Limits that test an item's labels, and then its node's. At most 64.",
        "scoped_guarantees": "Guarantees of the part of a resource that meets `where`. At most 64.",
        "parent": "The tenant whose limits and guarantees include this one's work. Up to 8 levels.",
        "user_limits": "The most that each user may hold, in the tenant and those below it.",
        "defaults": "For the fields that a new request leaves out. The tenants below inherit them.",
        "max_run_for": "A longer `run_for` is rejected, and a request with none gets this one.",
        "admit": "Only for the tenant `*`. If false, tenants with no quota are rejected.",
        "update": "Keep all of the tenant's present quota that this event does not give.",
        "clear": 'What an update unsets first, such as "weight" or "limits.gpu". At most 64.',
    },
    "Service": {
        "min_instances": "So many are kept running with no caller.",
        "callers_per_instance": "An instance with so many open resolves takes no more.",
        "replace_on_change": "Move callers to instances of this definition, one at a time.",
        "max_unavailable": "The most instances that drains and rollouts may have out at once.",
    },
    "Resolve": {"avoid": "Up to 64 allocations that this caller found broken."},
    "Placed": {
        **_GOT,
        "fence": "Higher than that of every earlier allocation in the cell, in any epoch.",
        "holder": "With `client`, the request's sender runs the work, and no agent starts it.",
        "machine": "That of its node.",
        "site": "That of its node.",
        "count": "That of its request.",
        "attempt": "How many times this instance, or its gang, has been placed.",
        "command": "The words that it was placed with.",
        "started": "Whether the scheduler has had its `started`.",
        "borrowed": "Whether no guarantee covered it when it was placed.",
        "reserved": "The bandwidth that its `network` needs have reserved.",
    },
}


def asyncapi(topics: Topics) -> dict[str, Any]:
    published = {cls.__struct_config__.tag: cls for cls in get_args(outbound.OutboundEvent)}
    streams: dict[str, dict[str, Any]] = {**inbound.TYPES_BY_STREAM, "placements": published}
    addresses = topics.inputs | {"placements": topics.placements}
    types = {name: cls for each in streams.values() for name, cls in each.items()}
    references, schemas = msgspec.json.schema_components(
        types.values(), ref_template="#/components/schemas/{name}"
    )
    messages = {
        name: {"name": name, "summary": cls.__doc__, "payload": reference}
        for (name, cls), reference in zip(types.items(), references, strict=True)
    }
    schemas = _as_draft_7(schemas)
    for name in msgspec.json.schema_components(inbound.TYPES.values())[1]:
        for field in schemas[name]["properties"].values():
            _loosen(field)
    for cls in inbound.TYPES.values():
        schemas[cls.__name__]["properties"]["user"]["description"] = _USER
    for name, fields in _DESCRIPTIONS.items():
        for field, description in fields.items():
            schemas[name]["properties"][field]["description"] = description
    for name, cls in published.items():
        # The `placed` bodies inside `assigned` have no envelope of their own.
        envelope = {"type": "object", "required": list(_ENVELOPE)}
        messages[name]["payload"] = {"allOf": [messages[name]["payload"], envelope]}
        schemas[cls.__name__]["required"] = sorted({"type", *schemas[cls.__name__]["required"]})
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Allot",
            "version": version("allot-scheduler"),
            "description": "The events of one cell, as its scheduler receives and sends them.",
        },
        "defaultContentType": "application/json",
        "channels": {
            stream: {
                "address": addresses[stream],
                "messages": {name: {"$ref": f"#/components/messages/{name}"} for name in names},
            }
            for stream, names in streams.items()
        },
        "operations": {
            stream: {
                "action": "send" if stream == "placements" else "receive",
                "channel": {"$ref": f"#/channels/{stream}"},
            }
            for stream in streams
        },
        "components": {"messages": messages, "schemas": schemas},
    }


def _loosen(schema: dict[str, Any], *, is_entry: bool = False) -> None:
    """Adds to a field's schema the other spellings that `conform` reads."""
    options = schema.get("anyOf", [schema])
    for option in options:
        items = option.get("items", [])
        for item in items if isinstance(items, list) else [items]:
            _loosen(item)
        if entries := option.get("additionalProperties"):
            _loosen(entries, is_entry=True)
    kinds = {option["type"] for option in options if "type" in option} - {"null"}
    if kinds == {"string"}:
        more = ["integer", "boolean"] if is_entry else ["integer"]
    elif kinds in ({"integer"}, {"number"}):
        more = ["string"]
    else:
        return
    (option,) = (option for option in options if option.get("type") in kinds)
    if more == ["string"]:
        option["pattern"] = _WHOLE_AS_TEXT if kinds == {"integer"} else _NUMBER_AS_TEXT
    option["type"] = [option["type"], *more]


def _as_draft_7(schema: Any) -> Any:
    """Converts msgspec's JSON Schema 2020-12 tuples to draft 7, which AsyncAPI uses."""
    if isinstance(schema, list):
        return [_as_draft_7(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    converted = {name: _as_draft_7(value) for name, value in schema.items()}
    if "prefixItems" in converted:
        converted["items"] = converted.pop("prefixItems")
    return converted
