"""Three brokers, with leaders that move and die under load."""

import asyncio
import signal
from dataclasses import replace
from itertools import count

import pytest
from confluent_kafka.admin import ConfigResource, NewTopic

import allot
from allot.common.settings import Settings
from allot.local.process import HOST, free_port
from allot.local.servers import KafkaServer
from tests.support.cell import LiveCell, eventually
from tests.support.storm import Storm


class Member(KafkaServer):
    def __init__(self, folder, number, controllers):
        self.number, self._controllers = number, controllers
        super().__init__(folder / f"kafka-{number}")

    def _settings(self, extra):
        controllers = self._controllers
        listeners = f"PLAINTEXT://{self.address},CONTROLLER://{controllers[self.number]}"
        return super()._settings(extra) | {
            "node.id": str(self.number),
            "controller.quorum.voters": ",".join(f"{n}@{at}" for n, at in controllers.items()),
            "listeners": listeners,
            "advertised.listeners": listeners,
            "offsets.topic.replication.factor": "3",
            "min.insync.replicas": "2",
        }


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    controllers = {number: f"{HOST}:{free_port()}" for number in (1, 2, 3)}
    members = {number: Member(folder, number, controllers) for number in controllers}
    try:
        for member in members.values():
            member.format(cluster="AAAAAAAAQACAAAAAAAAAAg")
        for member in members.values():
            member.start()
        for member in members.values():
            member.wait()
        yield members
    finally:
        for member in members.values():
            member.kill()


@pytest.fixture
def cell(brokers, redis_server, cell_name, tmp_path):
    servers = ",".join(each.address for each in brokers.values())
    with LiveCell(Settings(servers, redis_server.url, cell_name), tmp_path) as made:
        made.kafka |= {"socket.timeout.ms": 5000, "socket.connection.setup.timeout.ms": 2000}
        eventually(lambda: len(made.admin.list_topics(timeout=30).brokers) == 3)
        topics = [NewTopic(name, 3, 3) for name in made.topics.all]
        for creation in made.admin.create_topics(topics).values():
            creation.result()
        yield made


def test_topics_are_made_safe_and_an_unsafe_one_is_warned_of(cell, tmp_path):
    with LiveCell(
        replace(cell.settings, cell=f"{cell.settings.cell}-new"), tmp_path / "new"
    ) as new:
        weak = {"config": NewTopic(new.topics.inputs["config"], 1, 1)}
        weak["nodes"] = NewTopic(
            new.topics.inputs["nodes"], 1, 3, config={"min.insync.replicas": 1}
        )
        for creation in new.admin.create_topics(list(weak.values())).values():
            creation.result()
        new.run("release", "a", "--timeout", "0.1", code=1)

        output = new.serve().output

        for topic in (new.topics.inputs["requests"], new.topics.placements):
            (config,) = new.admin.describe_configs([ConfigResource("topic", topic)]).values()
            least = config.result()["min.insync.replicas"]
            assert (least.value, least.is_default, f"topic {topic} " in output) == (
                "2",
                False,
                False,
            )
            assert [len(each.replicas) for each in partitions(new, topic)] == [3]
    assert f"{weak['config'].topic} can lose records, with a replication factor of 1" in output
    assert f"{weak['nodes'].topic} can lose records that only one replica has" in output


def partitions(cell, topic):
    return cell.admin.list_topics(topic, timeout=30).topics[topic].partitions.values()


def leader(cell, brokers, topic):
    """Of partition 0, once every replica has caught up."""
    names = cell.topics.all
    eventually(lambda: all(len(p.isrs) == 3 for t in names for p in partitions(cell, t)), 120)
    return brokers[next(each.leader for each in partitions(cell, topic) if each.id == 0)]


@pytest.mark.parametrize("fault", ["stop", "kill", "freeze"])
def test_a_cell_outlives_the_leader_of_its_placements(cell, brokers, fault):
    cell.serve()
    with Storm(cell) as storm:
        storm.await_events(300)
        victim = leader(cell, brokers, cell.topics.placements)

        victim.send(signal.SIGSTOP) if fault == "freeze" else getattr(victim, fault)()
        print(f"answered {storm.await_service(180):.1f} s after {fault}")
        storm.await_events(300)
        victim.send(signal.SIGCONT) if fault == "freeze" else victim.start()

        leader(cell, brokers, cell.topics.placements)
        storm.finish()


async def test_a_client_notices_nothing_of_a_rolling_restart(cell, brokers):
    def restart_each():
        for member in brokers.values():
            leader(cell, brokers, cell.topics.placements)
            member.stop()
            member.start()

    cell.serve()
    async with cell.client() as client, client.follow() as events:
        restarts = asyncio.create_task(asyncio.to_thread(restart_each))
        sent = []
        for number in count():
            sent.append(f"r{number}")
            await client.send({"type": "release", "id": sent[-1]})
            if (await asyncio.wait([restarts], timeout=0.01))[0]:
                break
        await restarts
        sent.append("last")
        await client.send({"type": "release", "id": "last"})
        stream = aiter(events)
        answers = [await asyncio.wait_for(anext(stream), 60) for _ in sent]

    assert all(isinstance(each, allot.Closed) for each in answers)
    assert sorted(each.request for each in answers) == sorted(sent)
    ends = [cell.offset(f"{cell.topics.inputs['requests']}:{number}") for number in range(3)]
    assert sum(ends) == len(sent)
