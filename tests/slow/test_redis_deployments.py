import re
import subprocess
from dataclasses import replace

import pytest
import trustme
from redis import Redis

from allot.local import tools
from allot.local.process import free_port
from allot.local.servers import RedisServer
from tests.support.cell import ROOT, LiveCell, allocate, eventually
from tests.support.storm import Storm


def weather(cell, *flags):
    scheduler = cell.serve(*flags)
    with Storm(cell) as storm:
        storm.await_events(300)
        scheduler.stop()
        scheduler.start()
        storm.finish()
    assert '"level": "error"' not in scheduler.log.read_text()
    return scheduler.log.read_text()


@pytest.mark.parametrize(("program", "version"), [("redis-server", "7.0"), ("valkey-server", "9")])
def test_other_servers(with_redis, launch, tmp_path, program, version):
    path = tools.from_conda(f"{program}-{version}", f"{program} {version}.*") / program
    assert f"v={version}." in subprocess.check_output([path, "--version"], text=True)

    weather(with_redis(launch(RedisServer(tmp_path / "r", program=str(path))).url))


def test_tls_and_the_documented_acl_users(with_redis, cell, launch, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        own := tmp_path / "own.pem"
    )
    files = {"cert-file": own, "key-file": own, "ca-cert-file": ca, "port": port}
    options = [word for name, value in files.items() for word in (f"--tls-{name}", str(value))]
    server = launch(RedisServer(tmp_path / "r", options=options))
    with Redis.from_url(server.url) as admin:
        for rule in re.findall(r"(?m)^ACL SETUSER .*", (ROOT / "docs/deployment.md").read_text()):
            rule = rule.replace("{default}", f"{{{cell.settings.cell}}}")
            admin.execute_command(*rule.replace(">PASSWORD", ">s3cret/@").split())
    url = f"rediss://{{}}@127.0.0.1:{port}?ssl_ca_certs={ca}&ssl_certfile={own}".format

    log = weather(with_redis(url("scheduler:s3cret%2F%40")))

    assert "s3cret" not in log
    assert '"level": "warning"' not in log
    reader = with_redis(url("reader:s3cret%2F%40"))
    assert len(reader.json("nodes")) == 12
    assert reader.run("cordon", "n0").startswith("applied")
    assert "refused the login" in with_redis(url("reader:wrong")).run("nodes", code=1)
    assert "TLS check" in with_redis(f"rediss://127.0.0.1:{port}").run("nodes", code=1)


def test_a_cluster_with_several_cells(servers, launch, tmp_path):
    def member(name):
        options = ["--cluster-enabled", "yes", "--cluster-port", str(free_port())]
        return launch(RedisServer(tmp_path / name, options=options))

    members = [member(name) for name in "abc"]
    clients = [Redis.from_url(each.url, decode_responses=True) for each in members]
    for number, (each, client) in enumerate(zip(members, clients, strict=True)):
        client.execute_command(
            "CLUSTER ADDSLOTSRANGE", number * 5462, min(number * 5462 + 5461, 16383)
        )
        clients[0].execute_command("CLUSTER", "MEET", "127.0.0.1", each.port, each.command[-1])
    eventually(
        lambda: all("cluster_state:ok" in c.execute_command("CLUSTER", "INFO") for c in clients)
    )
    seeds = "redis://" + ",".join(f"127.0.0.1:{port}" for port in (free_port(), members[0].port))

    for name in ("a", "b", "c"):  # These hash to the three members.
        with LiveCell(replace(servers.settings(name), redis=seeds), tmp_path / name) as cell:
            weather(cell)

    assert [len(client.keys("*:meta")) for client in clients] == [1, 1, 1]


def test_publishing_waits_for_replicas(sentinel, with_redis):
    cell = with_redis(sentinel.url)
    scheduler = cell.serve("--wait-replicas", "2")
    cell.run("apply", "-", stdin='{"type": "node", "id": "n1"}')
    replica = sentinel.servers[-1]
    replica.kill()

    cell.send(allocate("a"))
    scheduler.wait_for(lambda: "1 of 2 Redis replicas" in scheduler.output)
    assert cell.poll(0.5) == []
    replica.start()

    cell.expect("placed", "a")
