import json
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from allot.cli import app, flags
from allot.common.errors import BadSetting
from allot.common.settings import Settings
from tests.support.cell import ROOT


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_every_command_has_an_example_and_is_in_the_docs():
    names = re.findall(r"(?m)^  ([a-z]+)  ", run("--help").partition("Commands:")[2])

    assert len(names) > 20
    for name in names:
        assert f"allot {name}" in run(name, "--help").partition("\n")[2]
        assert f"## allot {name}\n" in (ROOT / "docs/reference/commands.md").read_text()


def test_the_schema_names_the_topics_of_the_cell_in_the_environment(monkeypatch):
    monkeypatch.setenv("ALLOT_CELL", "gpus")

    channels = json.loads(run("schema"))["channels"]

    assert channels["placements"]["address"] == "allot.gpus.placements"


def test_help_loads_no_server_client():
    code = "import allot.cli, sys; print({'numpy', 'redis', 'aiokafka'} & sys.modules.keys())"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_simulate_compares_strategies(tmp_path):
    files = [
        ROOT / "examples/preemption" / f"{name}.yaml" for name in ("cluster", "research", "product")
    ]

    results = json.loads(run("simulate", *files, "--json"))
    table = run("simulate", *files, "--strategy", "pack", "--plot", tmp_path / "plot.svg")

    assert [(r["strategy"], r["placed"], r["pending"]) for r in results] == [
        (name, 6, 9) for name in ("pack", "spread", "tight")
    ]
    assert re.search(r"gpu +pack +100.00% +0.00%", table)
    assert "<svg" in (tmp_path / "plot.svg").read_text()


def test_simulate_counts_what_is_stranded(tmp_path):
    gpus = {"kind": "dynamic", "shareable": True, "items": ["g0", "g1"]}
    events = [{"type": "node", "id": "n", "resources": {"gpu": gpus}}]
    events += [{"type": "allocate", "id": "a", "count": 3, "resources": {"gpu": 0.6}}]
    (tmp_path / "e.json").write_text(json.dumps(events))

    result = json.loads(run("simulate", tmp_path / "e.json", "--json"))[0]

    assert (result["used"], result["stranded"]) == ({"gpu": 60}, {"gpu": pytest.approx(40)})
    assert result["pending_by_reason"] == {"resource:gpu (not yet)": 1}


@pytest.mark.parametrize(
    ("text", "op", "value"),
    [
        ("a==b c", "==", "b c"),
        ("a >= 8", ">=", "8"),
        ("a in x, y", "in", ["x", "y"]),
        ("a exists", "exists", None),
        ("a version >=6,<7", "version", ">=6,<7"),
        ("a matches x=y", "matches", "x=y"),
    ],
)
def test_constraints_as_flags(text, op, value):
    assert flags.constraint(text) == flags.given(label="a", op=op, value=value)


@pytest.mark.parametrize(
    "url",
    [
        "localhost:6379",
        "redis://u:se/cret@host",
        "redis://:secret@h:x",
        "redis+sentinel://:secret@h",
    ],
)
def test_a_bad_redis_url_is_explained_without_its_password(url):
    with pytest.raises(BadSetting, match="redis://HOST:PORT") as raised:
        Settings("k", url, "c").store()
    assert "cret" not in str(raised.value)


def test_a_kafka_password_is_never_sent_by_the_wrong_protocol_or_ignored(monkeypatch):
    monkeypatch.setenv("ALLOT_KAFKA_PASSWORD", "secret")

    with pytest.raises(BadSetting, match="ALLOT_KAFKA_PROTOCOL"):
        _ = Settings("k", "r", "c").broker
