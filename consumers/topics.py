"""Creating a cell's topics with safe settings, and finding those that lack them.

Asking a broker about a missing topic by name may create it with the broker's defaults. So every
client calls `ensure_topics` before it names one.
"""

import asyncio
from collections.abc import Iterator, Sequence
from typing import Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from consumers.broker import Broker, BrokerAway, Denied
from scheduler.events.topics import BY_NODE, COMMITS, PLACEMENTS, tenant_of

LARGEST_BATCH = 2 * 2**20
_SAFE_REPLICAS = 3
_NODE_PARTITIONS = 64
_NODE_RETENTION_MS = 3600 * 1000  # An agent that was away longer syncs.
_SHORTEST_RETENTION_MS = 24 * 3600 * 1000
_LOG_SEGMENT_BYTES = 8 * 2**20  # Kafka frees the disk a whole segment at a time.
_NEVER = str(2**63 - 1)
# The broker's timestamps show which input is new after a topic has lost its last records.
_BROKER_TIME = "LogAppendTime"
_RETRY_PAUSE = 0.05


async def ensure_topics(
    broker: Broker, names: Sequence[str], *, always_create: bool = False
) -> dict[str, int]:
    """Creates the topics that are missing, and returns each one's number of partitions.

    Unless `always_create`, it creates none on a broker that is known not to create topics on use.
    It needs no right to create when they exist.
    """
    async with broker.client(AIOKafkaAdminClient) as admin, broker.guard():
        cluster, found = await admin.describe_cluster(), await _partition_counts(admin)
        if (missing := [name for name in names if name not in found]) and _has_controller(cluster):
            if not (always_create or await _creates_on_use(admin, cluster)):
                if tenant_of(name := missing[0]):
                    raise Denied(f"Kafka at {broker.servers} shows no topic {name}; {_cure(name)}")
                raise Denied(str(broker.away(errors.UnknownTopicOrPartitionError())))
            await _create(broker, admin, missing, len(cluster["brokers"]))
        elif missing:
            await admin.describe_topics(missing)  # The in-memory broker makes them only so.
        while not found.keys() >= set(names):
            await asyncio.sleep(_RETRY_PAUSE)  # Other brokers learn of a topic a moment later.
            found = await _partition_counts(admin)
    return {name: found[name] for name in names}


async def partition_count(broker: Broker, name: str) -> int:
    """The topic's number of partitions, or 0 if this user sees no such topic."""
    return (await partition_counts(broker)).get(name, 0)


async def partition_counts(broker: Broker) -> dict[str, int]:
    """The number of partitions of each topic that this user sees."""
    async with broker.client(AIOKafkaAdminClient) as admin, broker.guard():
        return await _partition_counts(admin)


async def unsafe_settings(broker: Broker, names: Sequence[str]) -> list[str]:
    """What could lose or refuse records on those of the topics that exist, each with its cure.

    Without the right DescribeConfigs, only their replicas are checked.
    """
    async with broker.client(AIOKafkaAdminClient) as admin, broker.guard():
        if not _has_controller(cluster := await admin.describe_cluster()):
            return []
        topics = {t["topic"]: t for t in await admin.describe_topics() if t["topic"] in names}
        configs = await _configs(admin, ConfigResourceType.TOPIC, list(topics))
    found = []
    for name, topic in topics.items():
        partitions, config = topic["partitions"], configs.get(name, {})
        replicas = min((len(each["replicas"]) for each in partitions), default=0)
        problems = [
            *_durability_problems(name, replicas, len(cluster["brokers"]), config),
            *_retention_problems(name, config),
            *_partition_problems(name, len(partitions)),
        ]
        found += [f"the topic {name} {problem}" for problem in problems]
    return found


def _durability_problems(
    name: str, replicas: int, brokers: int, config: dict[str, str]
) -> Iterator[str]:
    if replicas < (safe := min(brokers, _SAFE_REPLICAS)):
        yield f"can lose records, with a replication factor of {replicas}; give it {safe} replicas"
    if replicas == 1 and _role(name) != BY_NODE and config.get("flush.messages", "1") != "1":
        yield "has one replica, and loses its last records in a power cut; set flush.messages=1"
    if int(config.get("min.insync.replicas", replicas)) < (needed := _in_sync(replicas)):
        yield f"can lose records that only one replica has; set min.insync.replicas={needed}"
    if config.get("unclean.leader.election.enable") == "true":
        yield "can lose records to a stale replica; set unclean.leader.election.enable=false"
    is_input = _role(name) not in (BY_NODE, COMMITS, PLACEMENTS)
    if is_input and config.get("message.timestamp.type", _BROKER_TIME) != _BROKER_TIME:
        yield (
            "has its producers' timestamps, so new records can be passed over if it loses its "
            f"last ones; set message.timestamp.type={_BROKER_TIME}"
        )
    if int(config.get("max.message.bytes", LARGEST_BATCH)) < LARGEST_BATCH:
        yield f"would refuse the largest events; set max.message.bytes={LARGEST_BATCH}"


def _retention_problems(name: str, config: dict[str, str]) -> Iterator[str]:
    if "compact" in config.get("cleanup.policy", ""):
        yield "is compacted, which loses records; set cleanup.policy=delete"
    if _role(name) == BY_NODE:
        return
    if config.get("retention.bytes", "-1") != "-1":
        yield "drops records that may still be needed when it is full; set retention.bytes=-1"
    kept = int(config.get("retention.ms", -1))
    if _role(name) == COMMITS and kept != -1:
        yield "can lose its only snapshot of the cell; set retention.ms=-1"
    elif 0 <= kept < _SHORTEST_RETENTION_MS:
        yield (
            f"loses unread records after an outage of {kept / 1000:g} s; "
            f"set retention.ms={_SHORTEST_RETENTION_MS} or more"
        )


def _partition_problems(name: str, partitions: int) -> Iterator[str]:
    if partitions == 1 or _role(name) == BY_NODE:
        return
    if _role(name) in (COMMITS, PLACEMENTS):
        yield f"has {partitions} partitions, of which only the first is used; one is enough"
    else:
        yield (
            f"has {partitions} partitions, so an event is rejected unless its key is its id; "
            "give librdkafka and kcat partitioner=murmur2_random, or use one partition"
        )


def _role(name: str) -> str:
    """The last part of a topic's name. No tenant topic ends like one of the cell's own topics."""
    return name.rpartition(".")[2]


def _in_sync(replicas: int) -> int:
    """The replicas that must have a record, leaving one free to fail."""
    return 2 if replicas >= _SAFE_REPLICAS else 1


def _has_controller(cluster: dict[str, Any]) -> bool:
    """Whether it is a real cluster. The in-memory broker has none."""
    return cluster["controller_id"] in {each["node_id"] for each in cluster["brokers"]}


async def _partition_counts(admin: Any) -> dict[str, int]:
    topics = await admin.describe_topics()  # All of them, which creates none.
    return {each["topic"]: len(each["partitions"]) for each in topics if each["partitions"]}


async def _creates_on_use(admin: Any, cluster: dict[str, Any]) -> bool:
    name = str(cluster["brokers"][0]["node_id"])
    config = (await _configs(admin, ConfigResourceType.BROKER, [name])).get(name, {})
    return config.get("auto.create.topics.enable") != "false"


async def _configs(admin: Any, kind: Any, names: list[str]) -> dict[str, dict[str, str]]:
    """The settings of each topic or broker. They are empty if this user may not read them."""
    replies = await admin.describe_configs([ConfigResource(kind, name) for name in names])
    return {
        name: {entry[0]: entry[1] for entry in entries if entry[1] is not None}
        for reply in replies
        for _, _, _, name, entries in reply.resources
    }


async def _create(broker: Broker, admin: Any, names: list[str], brokers: int) -> None:
    replicas = min(brokers, _SAFE_REPLICAS)
    wanted = [
        NewTopic(
            name,
            _NODE_PARTITIONS if _role(name) == BY_NODE else 1,
            replicas,
            topic_configs=_settings(name, replicas),
        )
        for name in names
    ]
    for name, code, *_ in (await admin.create_topics(wanted)).topic_errors:
        if code not in (0, errors.TopicAlreadyExistsError.errno):
            error = errors.for_code(code)
            is_denied = error is errors.TopicAuthorizationFailedError
            raise (BrokerAway if error.retriable else Denied)(
                f"Kafka at {broker.servers} shows no topic {name}, and would not create it "
                f"({'denied access' if is_denied else error.message}); {_cure(name)}"
            )


def _settings(name: str, replicas: int) -> dict[str, str]:
    settings = {
        "max.message.bytes": str(LARGEST_BATCH),
        "min.insync.replicas": str(_in_sync(replicas)),
        "cleanup.policy": "delete",
    }
    if _role(name) == BY_NODE:  # It is a copy, whose readers notice a gap.
        return settings | {"retention.ms": str(_NODE_RETENTION_MS), "flush.messages": _NEVER}
    settings["retention.bytes"] = "-1"
    if replicas == 1:  # Kafka leaves syncing to the system, and counts on other replicas.
        settings["flush.messages"] = "1"
    if _role(name) not in (COMMITS, PLACEMENTS):
        settings["message.timestamp.type"] = _BROKER_TIME
    if _role(name) == COMMITS:
        settings |= {"retention.ms": "-1", "segment.bytes": str(_LOG_SEGMENT_BYTES)}
    return settings


def _cure(missing: str) -> str:
    if tenant_of(missing):
        return (
            "check --tenant-topic and --cell, or have an operator create it and let this user "
            'write to it, as under "Tenant topics" in docs/deployment.md'
        )
    return "check --cell, or create it and give this user the ACLs in docs/deployment.md"
