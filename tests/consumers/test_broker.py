"""Kafka's settings, and what is said of a broker that cannot serve."""

import asyncio
import struct

import pytest
from aiokafka import TopicPartition
from aiokafka.protocol.admin import ApiVersionResponse_v0
from aiokafka.protocol.metadata import MetadataResponse_v1

from allot.common.errors import BadSetting
from allot.common.settings import Settings
from consumers.broker import Broker, BrokerAway
from consumers.oauth import NoToken, TokenCommand
from producers.sender import Sender

OAUTH = {"PROTOCOL": "SASL_SSL", "MECHANISM": "OAUTHBEARER"}
CLIENT = {"TOKEN_URL": "https://login.example/token", "CLIENT_ID": "a", "CLIENT_SECRET": "s3cret"}


async def test_a_broker_that_is_too_old_is_named_as_the_cause():
    """The stand-in has the requests of Kafka 0.10, which knew no idempotent producer."""

    async def answer(reader, writer):
        versions = ApiVersionResponse_v0(
            0, [(0, 0, 2), (1, 0, 3), (2, 0, 1), (3, 0, 1), (18, 0, 0)]
        )
        metadata = MetadataResponse_v1([(1, "127.0.0.1", port, None)], 1, [])
        while size := await reader.read(4):
            key, _, number = struct.unpack_from(
                ">hhi", await reader.readexactly(int.from_bytes(size))
            )
            reply = number.to_bytes(4) + (versions if key == 18 else metadata).encode()
            writer.write(len(reply).to_bytes(4) + reply)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        with pytest.raises(BrokerAway, match=r"too old.* needs 2\.2 or later"):
            await Sender(Broker(f"127.0.0.1:{port}")).send(
                TopicPartition("t", 0), [(None, b"", [])]
            )


@pytest.mark.parametrize(
    ("variables", "problem"),
    [
        (OAUTH, "needs either ALLOT_KAFKA_TOKEN_COMMAND, or all of"),
        (OAUTH | CLIENT | {"TOKEN_COMMAND": "x"}, "needs either"),
        (OAUTH | CLIENT | {"CLIENT_ID": ""}, "needs either"),
        (OAUTH | CLIENT | {"TOKEN_URL": "http://login.example"}, "in the clear; use https"),
        (OAUTH | CLIENT | {"EXTENSIONS": "cluster"}, "write NAME=VALUE"),
        (OAUTH | CLIENT | {"PASSWORD": "s3cret"}, "PASSWORD has no use with OAUTHBEARER"),
        (OAUTH | {"TOKEN_COMMAND": "echo 's3cret"}, "TOKEN_COMMAND cannot be read"),
        (CLIENT | {"PROTOCOL": "SASL_SSL"}, "TOKEN_URL has no use with SCRAM-SHA-512"),
        (CLIENT, "TOKEN_URL needs ALLOT_KAFKA_PROTOCOL to be SASL_PLAINTEXT or SASL_SSL"),
    ],
)
def test_a_bad_login_setting_names_its_cure(monkeypatch, variables, problem):
    for name, value in variables.items():
        monkeypatch.setenv(f"ALLOT_KAFKA_{name}", value)

    with pytest.raises(BadSetting, match=problem) as raised:
        _ = Settings.of(None, None, None).broker

    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        (["/no/such/program"], "cannot be run"),
        (["sh", "-c", "echo log in first >&2; exit 3"], r"exited with 3 \(log in first\)"),
        (["echo", "the token is s3cret"], "must print the token and nothing else$"),
        (["true"], "must print the token"),
    ],
)
async def test_a_token_command_that_fails_says_how(command, problem):
    with pytest.raises(NoToken, match=problem):
        await TokenCommand(command, {}).token()
