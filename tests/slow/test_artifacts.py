"""What is shipped, checked by the tools that will read it."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from allot.local import tools
from allot.local.process import Process
from tests.support.cell import ROOT

PARSE = """
const { Parser } = require("@asyncapi/parser");
new Parser().parse(require("fs").readFileSync(0, "utf8")).then(({ document, diagnostics }) => {
  const problems = diagnostics.filter((each) => each.severity === 0).map((each) => each.message);
  console.log(JSON.stringify({ problems, messages: document?.allMessages().length }));
});
"""

# It compiles only if each union is exactly these types, and each marked line is an error.
TYPED_PROGRAM = """
import type { Allocate, Cause, Grant, InboundEvent, OutboundEvent } from "./allot";

export const train: Allocate = {
  type: "allocate", id: "train", count: 4, run_for: "8h", retries: "unlimited",
  resources: { cpu: 8, gpu: { count: 1, where: [{ label: "model", op: "==", value: "H100" }] } },
};
export const sent: InboundEvent[] = [
  train,
  { type: "service", name: "thumbs", idle_ttl: "5m" },
  { type: "node", id: "n1", resources: { port: { kind: "dynamic", ranges: [[20000, 20099]] } } },
  // @ts-expect-error
  { type: "allocate", id: "a", cuont: 1 },
  // @ts-expect-error
  { type: "release" },
  // @ts-expect-error
  { type: "placed", request: "a" },
];

export function subject(event: InboundEvent): string | number | undefined {
  if (event.type === "exited") return event.allocation;
  if (event.type === "quota") return event.tenant;
  // @ts-expect-error
  if (event.type === "heartbeat") return event.allocation;
}

export function detail(event: OutboundEvent): Cause | Grant | number | boolean {
  switch (event.type) {
    case "placed": return event.gang?.leader.grants.port ?? event.grants.gpu;
    case "pending": return event.cause;
    case "released": return event.reason === "preempted";
    // @ts-expect-error
    case "closed": return event.reason === "preempted";
    case "assigned": return event.allocations[0].index;
    case "rejected": return event.offset;
    case "evicting": return Date.parse(event.deadline);
    // @ts-expect-error
    case "booked": return event.cause as Cause;
    case "resolved": case "item_lost": return event.seq;
    default: { const none: never = event; return none; }
  }
}
"""
LIST_DECLARATIONS = """
const ts = require("typescript");
const file = ts.createSourceFile("allot.d.ts", require("fs").readFileSync(0, "utf8"), 99, true);
const found = file.statements.flatMap((type) => [
  [type.name.text, Boolean(type.jsDoc)],
  ...(type.members ?? []).map((f) => [`${type.name.text}.${f.name.text}`, Boolean(f.jsDoc)]),
]);
console.log(JSON.stringify(Object.fromEntries(found)));
"""


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def npm_install(folder, *packages):
    flags = ["--no-audit", "--no-fund", "--ignore-scripts", "--prefix", folder]
    output("npm", "install", *flags, *packages)


def test_asyncapis_own_parser_accepts_the_schema(tmp_path):
    npm_install(tmp_path, "@asyncapi/parser@3.4.0")
    document = output(sys.executable, "-m", "allot", "schema")

    assert json.loads(output("node", "-e", PARSE, input=document, cwd=tmp_path)) == {
        "problems": [],
        "messages": 32,
    }


def test_typescript_types_are_named_and_described_and_form_unions(tmp_path):
    npm_install(tmp_path, "json-schema-to-typescript@15.0.4", "typescript@5.6.3")
    tool = tmp_path / "node_modules/.bin"
    schema = output(sys.executable, "-m", "allot", "schema", "--format", "json-schema")

    types = output(tool / "json2ts", "--additionalProperties", "false", input=schema)

    (tmp_path / "allot.d.ts").write_text(types)
    (tmp_path / "program.ts").write_text(TYPED_PROGRAM)
    flags = ["--strict", "--noEmit", "--target", "es2022", "--module", "commonjs"]
    subprocess.run([tool / "tsc", *flags, "program.ts"], cwd=tmp_path, check=True)
    is_described = json.loads(output("node", "-e", LIST_DECLARATIONS, input=types, cwd=tmp_path))
    definitions = json.loads(schema)["definitions"]
    fields = {f"{n}.{f}" for n, each in definitions.items() for f in each.get("properties", ())}
    assert is_described.keys() == {"AllotEvent", *definitions, *fields}
    assert [name for name in is_described if re.search(r"\d", name)] == []
    assert [name for name, is_so in is_described.items() if not is_so] == []


def test_compose_accepts_its_file():
    folder = tools.from_conda("compose", "docker-compose").parent
    program = next(path for path in folder.rglob("docker-compose") if path.is_file())

    config = json.loads(
        output(program, "-f", ROOT / "compose/compose.yaml", "config", "--format", "json")
    )

    services = config["services"]
    assert services.keys() == {"kafka", "redis", "scheduler-1", "scheduler-2"}
    assert all("healthcheck" in each for each in services.values())
    assert {port["host_ip"] for each in services.values() for port in each["ports"]} == {
        "127.0.0.1"
    }


def test_prometheus_accepts_the_alert_rules(tmp_path, launch):
    (tmp_path / "config.json").write_text(
        json.dumps({"rule_files": [str(ROOT / "compose/alerts.yaml")]})
    )
    command = [str(tools.from_conda("prometheus", "prometheus") / "prometheus")]
    command += [f"--config.file={tmp_path}/config.json", f"--storage.tsdb.path={tmp_path}/data"]

    server = launch(
        Process("Prometheus", [*command, "--web.listen-address=127.0.0.1:0"], tmp_path / "log")
    )

    server.wait_for(lambda: "Server is ready" in server.output)
    assert "level=error" not in server.output.lower()


@pytest.fixture
def promtool():
    """From PATH, or else unpacked from Debian's package, since conda-forge's build lacks it."""
    if found := shutil.which("promtool"):
        return found
    folder = tools.cache_folder() / "promtool"
    with tools.installing(folder) as is_needed:
        if is_needed:
            assert shutil.which("apt-get"), "put promtool on PATH"
            (folder / "lists/partial").mkdir(parents=True)
            # With package lists of its own, apt needs no root and changes nothing else.
            own = ["-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
            output("apt-get", *own, "update")
            is_apart = output("apt-cache", *own, "search", "--names-only", "^promtool$")
            output(
                "apt-get", *own, "download", "promtool" if is_apart else "prometheus", cwd=folder
            )
            output("dpkg-deb", "--extract", next(folder.glob("*.deb")), folder)
    return folder / "usr/bin/promtool"


def test_the_alerts_fire_when_they_should(promtool):
    subprocess.run([promtool, "test", "rules", ROOT / "compose/alerts.test.yaml"], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed_outside_the_checkout(tmp_path, source):
    wanted = f"allot-scheduler[local] @ git+file://localhost{ROOT}"
    if source == "wheel":
        output(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        wanted = f"{next(tmp_path.glob('*.whl'))}[local]"
    output(sys.executable, "-m", "venv", tmp_path / "env")
    flags = ["-q", "--no-compile", "-c", ROOT / "constraints.txt"]
    output(tmp_path / "env/bin/pip", "install", *flags, wanted)

    assert "ok: every total" in output(
        tmp_path / "env/bin/allot", "demo", "--broker", "kafka", cwd=tmp_path
    )
    assert list(tmp_path.glob("env/lib/*/site-packages/allot/web/static/index.html"))
