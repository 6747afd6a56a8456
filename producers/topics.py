"""Creating a cell's topics."""

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from consumers.broker import Broker, BrokerAway, stop
from producers.sender import LARGEST_BATCH
from scheduler.events.topics import Topics

_MOST_REPLICAS = 3


async def ensure_topics(broker: Broker, topics: Topics) -> None:
    """Needs no right to create when the topics exist."""
    admin = await broker.started(AIOKafkaAdminClient(**broker.options))
    try:
        async with broker.guard():
            existing = await admin.list_topics()
            if not (missing := [name for name in topics.all if name not in existing]):
                return
            cluster = await admin.describe_cluster()
            if cluster["controller_id"] not in {each["node_id"] for each in cluster["brokers"]}:
                return  # The in-memory broker has none, and makes a topic when it is first used.
            replicas = min(len(cluster["brokers"]), _MOST_REPLICAS)
            config = {"max.message.bytes": str(LARGEST_BATCH)}
            wanted = [NewTopic(name, 1, replicas, topic_configs=config) for name in missing]
            reply = await admin.create_topics(wanted)
    finally:
        await stop(admin)
    for name, code, *_ in reply.topic_errors:
        if code not in (0, errors.TopicAlreadyExistsError.errno):
            raise BrokerAway(
                f"Kafka at {broker.servers} shows no topic {name}, and would not create it "
                f"({errors.for_code(code).message}); create it, and give this user its ACLs"
            )
