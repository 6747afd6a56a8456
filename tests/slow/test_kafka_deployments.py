"""A locked-down broker: TLS, SASL, the least ACLs, and topics that were made beforehand."""

import base64
import json
import subprocess
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
import trustme
from confluent_kafka.admin import AclBinding, NewPartitions, NewTopic
from cryptography.hazmat.primitives import serialization

from allot import Client
from allot.common.settings import Settings
from allot.local.process import free_port
from allot.local.servers import KafkaServer
from tests.support.cell import LiveCell, allocate, eventually, node
from tests.support.storm import Storm

# As docs/deployment.md gives them.
RIGHTS = {
    "scheduler": {
        "READ": ["config", "nodes", "requests", "placements", "commits"],
        "WRITE": ["placements", "commits"],
        "DELETE": ["commits"],
    },
    "app": {"READ": ["placements"], "WRITE": ["requests"]},
    "agent": {"READ": ["placements"], "WRITE": ["nodes"]},
}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("locked"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued = authority.issue_cert("127.0.0.1", common_name="app")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "own.pem").write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())
    ports = {"SASL_SSL": free_port(), "SSL": free_port()}
    module = "org.apache.kafka.common.security.{}LoginModule required {};".format
    scram = module("scram.Scram", "")
    server = KafkaServer(
        folder,
        settings={
            "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items()),
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in ("PLAINTEXT", *ports))]
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(folder / "own.pem"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(folder / "ca.pem"),
            "ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^.*CN=([a-z]+).*$/$1/",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,SCRAM-SHA-256,PLAIN,OAUTHBEARER",
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": module(
                "oauthbearer.OAuthBearer", ""
            ),
            "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": "2000",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl_ssl.plain.sasl.jaas.config": module(
                "plain.Plain", 'user_app="s3cret" user_ml="s3cret" user_web="s3cret"'
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "auto.create.topics.enable": "false",
        },
    )
    users = {"SCRAM-SHA-512": "scheduler", "SCRAM-SHA-256": "agent"}
    server.format(*(f"--add-scram={m}=[name={user},password=s3cret]" for m, user in users.items()))
    server.start()
    try:
        server.wait()
        yield server, ports, folder
    finally:
        server.kill()


@pytest.fixture
def cell(locked, redis_server, cell_name, tmp_path):
    """The test's own clients use the open listener."""
    with LiveCell(Settings(locked[0].address, redis_server.url, cell_name), tmp_path) as made:
        yield made


def log_in(cell, locked, user, mechanism=None, password="s3cret"):
    _, ports, folder = locked
    protocol = "SASL_SSL" if mechanism else "SSL"
    given = (
        {"USERNAME": user, "PASSWORD": password, "MECHANISM": mechanism}
        if mechanism
        else {"CERT_FILE": folder / "own.pem"}
    )
    given |= {"PROTOCOL": protocol, "CA_FILE": folder / "ca.pem"}
    cell.variables = {f"ALLOT_KAFKA_{name}": str(value) for name, value in given.items()}
    cell.variables |= {
        "ALLOT_KAFKA": f"127.0.0.1:{ports[protocol]}",
        "XDG_STATE_HOME": str(cell.folder),
    }


def provide(cell, rights=RIGHTS, topics=None):
    made = cell.admin.create_topics([NewTopic(name, 3) for name in topics or cell.topics.all])
    for future in made.values():
        future.result()
    allow(cell, rights)


def allow(cell, rights):
    """A name that ends with a dot is a prefix."""
    bindings = [
        AclBinding(
            "TOPIC",
            f"allot.{cell.settings.cell}.{stream}",
            "PREFIXED" if stream.endswith(".") else "LITERAL",
            f"User:{user}",
            "*",
            operation,
            "ALLOW",
        )
        for user, own in rights.items()
        for operation, streams in own.items()
        for stream in streams
    ]
    for future in cell.admin.create_acls(bindings).values():
        future.result()


def test_each_role_works_with_its_least_rights(cell, locked):
    log_in(cell, locked, "scheduler", "SCRAM-SHA-512")
    scheduler = cell.serve(until="would not create it")
    provide(cell)
    scheduler.wait_for(lambda: '"leading"' in scheduler.output)
    log_in(cell, locked, "agent", "SCRAM-SHA-256")
    agent = cell.start("agent")
    agent.wait_for(lambda: "synced" in agent.output)

    for name, mechanism in (("by-password", "PLAIN"), ("by-certificate", None)):
        log_in(cell, locked, "app", mechanism)
        assert cell.run("submit", name).startswith("placed")

    assert "denied access" in cell.run("cordon", "n1", code=1)
    log_in(cell, locked, "app", "PLAIN", "wrong")
    assert "login" in cell.run("submit", "a", code=1)
    scheduler.wait_for(
        lambda: "cannot share offsets" in scheduler.output
    )  # Its one optional right.
    assert "s3cret" not in scheduler.output + agent.output


def test_a_tenant_can_neither_spend_anothers_quota_nor_release_its_work(cell, locked):
    rights = {t: {"READ": ["placements"], "WRITE": [f"requests.{t}"]} for t in ("ml", "web")}
    provide(cell, rights | {"scheduler": RIGHTS["scheduler"]})
    allow(cell, {"scheduler": {"READ": ["requests."]}})
    log_in(cell, locked, "scheduler", "SCRAM-SHA-512")
    scheduler = cell.serve()
    service = {"type": "service", "name": "s", "allocation": {"tenant": "ml"}}
    cell.apply(node(gpu=8), {"type": "quota", "tenant": "web", "limits": {"gpu": 1}}, service)
    log_in(cell, locked, "ml", "PLAIN")
    assert "have an operator create it" in cell.run("submit", "--tenant-topic", "ml", code=1)
    cell.add_tenant_topics("ml", "web")
    train = cell.json("submit", "train", "-r", "gpu=2", "--tenant-topic", "ml")
    assert train["placed"][0]["tenant"] == "ml"

    log_in(cell, locked, "web", "PLAIN")
    for command in (["submit", "--tenant", "ml"], ["release", "train"]):
        assert "denied access" in cell.run(*command, code=1)
        assert "shows no topic" in cell.run(*command, "--tenant-topic", "ml", code=1)
    assert "denied access" in cell.run("quota", "web", "--remove", code=1)
    cell.variables["ALLOT_TENANT_TOPIC"] = "web"
    for command in ("release", "renew", "submit"):
        assert 'does not belong to "web"' in cell.run(command, "train", code=4)
    assert "service: " in cell.run("resolve", "s", code=4)
    assert cell.json("submit", "-r", "gpu=2", code=3)["pending"]["cause"] == "quota"
    cell.send_as("web", allocate("past-the-client", gpu=2) | {"tenant": "ml"})
    assert cell.expect("rejected", "past-the-client")["error"].startswith("tenant: ")

    assert (cell.field("tenant:ml", "used:gpu"), cell.field("tenant:ml", "instances")) == ("2", "1")
    assert not [each for each in cell.events if each["type"] in ("released", "closed")]
    assert "not reading" not in scheduler.output


def test_tenant_topics_that_the_scheduler_may_not_read_hold_nothing_up(cell, locked):
    provide(cell)
    cell.add_tenant_topics("ml", "seen", "unseen")
    allow(cell, {"scheduler": {"READ": ["requests.ml"], "DESCRIBE": ["requests.seen"]}})
    for tenant in ("seen", "unseen"):
        cell.send_as(tenant, allocate(tenant))
    log_in(cell, locked, "scheduler", "SCRAM-SHA-512")
    scheduler = cell.serve()
    cell.apply(node())

    cell.send_as("ml", allocate("a") | {"ttl": 1})
    cell.expect("closed", "a", reason="expired")
    assert scheduler.output.count("not reading a tenant topic") == 1
    assert "timers go on" not in scheduler.output
    allow(cell, {"scheduler": {"READ": ["requests."]}})

    assert {cell.expect("placed")["tenant"] for _ in range(2)} == {"seen", "unseen"}


async def test_a_client_on_asyncios_own_loop_uses_tls(cell, locked, monkeypatch):
    provide(cell)
    cell.serve()
    cell.apply(node())
    log_in(cell, locked, "app", "PLAIN")
    for name, value in cell.variables.items():
        monkeypatch.setenv(name, value)

    async with Client(cell=cell.settings.cell) as client:
        answer = await client.submit("a", count=3000, meta={"pad": "x" * 1000})

    assert len(answer.placed) == 3000


def test_missing_topics_are_named_as_the_problem(cell):
    assert "lacks the cell's topics" in cell.run("watch", code=1)


def test_several_partitions_and_more_added_later(cell, locked):
    provide(cell)
    log_in(cell, locked, "scheduler", "SCRAM-SHA-512")
    scheduler, topic = cell.serve(), cell.topics.inputs["requests"]
    with Storm(cell) as storm:
        storm.await_events(300)
        scheduler.kill()
        scheduler.start()
        storm.finish()

    cell.admin.create_partitions([NewPartitions(topic, 4)])[topic].result()
    vars(cell).pop("producer")
    eventually(lambda: len(cell.producer.list_topics(topic).topics[topic].partitions) == 4)
    cell.producer.produce(topic, json.dumps({"type": "release", "id": "late"}), partition=3)

    cell.expect("closed", "late")
    assert all(cell.offset(f"{topic}:{number}") for number in range(4))


def test_the_java_client_as_a_producer(cell, locked):
    cell.serve()
    cell.apply(node(cpu=1))
    arguments = [
        cell.settings.kafka,
        cell.topics.inputs["requests"],
        json.dumps(allocate("java", cpu=1)),
    ]

    subprocess.run(
        [*locked[0].java, Path(__file__).with_name("Produce.java"), *arguments], check=True
    )

    assert cell.expect("placed", "java")["grants"]["cpu"]["amount"] == 1


@pytest.mark.parametrize("may_write", [True, False])
def test_an_agent_reads_by_node_only_if_the_scheduler_may_write_there(cell, locked, may_write):
    provide(cell)
    rights = {"agent": {"READ": ["by-node"]}}
    rights["scheduler"] = {"WRITE" if may_write else "READ": ["by-node"]}
    provide(cell, rights, [cell.topics.by_node])
    log_in(cell, locked, "scheduler", "SCRAM-SHA-512")
    scheduler = cell.serve()
    log_in(cell, locked, "agent", "SCRAM-SHA-256")

    agent = cell.start("agent")

    agent.wait_for(lambda: "synced" in agent.output)
    if may_write:
        agent.wait_for(lambda: "reading this node's events only" in agent.output)
    else:
        scheduler.wait_for(lambda: "cannot copy events by node" in scheduler.output)
    cell.send(allocate("a"))
    cell.expect("placed", "a")
    assert ("events only" in agent.output) == may_write


def token_for(user):
    """A JWT with no signature, which is what the broker's built-in validator takes."""
    parts = ({"alg": "none"}, {"sub": user, "iat": time.time() - 60, "exp": time.time() + 3600})
    encoded = (base64.urlsafe_b64encode(json.dumps(each).encode()).rstrip(b"=") for each in parts)
    return b".".join(encoded).decode() + "."


@pytest.fixture
def token_url():
    class Issuer(BaseHTTPRequestHandler):
        def do_POST(self):
            form = self.rfile.read(int(self.headers["Content-Length"])).decode()
            login = base64.b64decode(self.headers["Authorization"].split()[1]).decode()
            user, _, secret = login.partition(":")
            is_right = (secret, form) == ("s3cret%2F", "grant_type=client_credentials&scope=kafka")
            self.send_response(200 if is_right else 401)
            self.end_headers()
            reply = {"access_token": token_for(user), "expires_in": "2"}
            self.wfile.write(json.dumps(reply if is_right else {}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Issuer) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/token"
        server.shutdown()


def log_in_with_token(cell, locked, **given):
    log_in(cell, locked, "", "OAUTHBEARER", "")
    cell.variables |= {f"ALLOT_KAFKA_{name}": value for name, value in given.items()}


def test_tokens_log_in_and_a_session_that_expires_is_no_failure(cell, locked, token_url):
    provide(cell)
    client = {"TOKEN_URL": token_url, "CLIENT_ID": "scheduler", "SCOPE": "kafka"}
    log_in_with_token(cell, locked, **client, CLIENT_SECRET="s3cret/", EXTENSIONS="cluster=a")
    scheduler = cell.serve()
    cell.apply(node())
    log_in_with_token(cell, locked, TOKEN_COMMAND=f"echo {token_for('app')}")

    sessions_end = time.monotonic() + 7  # Each lasts 2 s.
    while time.monotonic() < sessions_end:
        assert cell.run("submit", "a").startswith("placed")

    assert "trying again" not in scheduler.output
    assert "login" not in scheduler.output
    assert "s3cret" not in scheduler.output
    log_in_with_token(cell, locked, **client, CLIENT_SECRET="wrong")
    assert "TOKEN_URL answered 401" in cell.run("submit", "a", code=1)
    log_in_with_token(cell, locked, TOKEN_COMMAND="echo not-a-token")
    assert "the token's issuer" in cell.run("submit", "a", code=1)


def test_a_broker_that_is_down_is_not_taken_for_a_wrong_login(cell, locked):
    log_in(cell, locked, "app", "PLAIN")
    cell.variables["ALLOT_KAFKA"] = f"127.0.0.1:{free_port()}"

    assert "does not answer; start it" in cell.run("submit", "a", code=1)


def test_a_quota_slows_the_scheduler_alone_and_nothing_is_sent_twice(cell, locked):
    def set_quota(*rate):
        command = [*locked[0].java, Path(__file__).with_name("Quota.java"), cell.settings.kafka]
        subprocess.run([*command, "allot-scheduler", *rate], check=True)

    set_quota(str(50 * 1024))
    try:
        scheduler = cell.serve()
        cell.apply(node())
        began = time.monotonic()
        cell.send(allocate("large") | {"count": 1400, "meta": {"pad": "x" * 1000}})
        cell.expect("placed", "large", index=1399)
    finally:
        set_quota()

    assert time.monotonic() > began + 5, "the quota is not that of the scheduler's client id"
    assert len(cell.records) == len(cell.events) == 1400
    assert "trying again" not in scheduler.output
