import codecs
import json

import pytest

from allot.files.events import read_events
from allot.files.text import BadFile
from allot.files.traces import read_nodes, read_pods

EVENTS = [{"type": "node", "id": "né", "resources": {"cpu": 1.5}}, {"type": "cordon", "id": "no"}]
NODE, CORDON = (json.dumps(event, ensure_ascii=False) for event in EVENTS)
FORMS = {
    "json": f"[\n{NODE},\n{CORDON}\n]",
    "jsonl": f"{NODE}\n\n{CORDON}\n",
    "yaml": "# x\ntype: node\nid: né\nresources: {cpu: 1.5}\n---\n- {type: cordon, id: no}\n---\n",
    "toml": '[[events]]\ntype = "node"\nid = "né"\nresources.cpu = 1.5\n'
    '[[events]]\ntype = "cordon"\nid = "no"',
}
SAVED = {
    "plain": str.encode,
    "BOM and CRLF": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 with no BOM": lambda text: text.encode("utf-16-be"),
    "blank lines": lambda text: f"\n\n{text}\n\n".encode(),
}
LINKS = [
    {
        "type": "links",
        "from": {"site": "a"},
        "to": [{"site": "a", "rtt_ms": 0.5}, {"site": "b", "rtt_ms": 1068.25}],
    },
    {"type": "links", "from": {"site": "b"}, "to": [{"site": "b", "rtt_ms": 1}]},
]


@pytest.fixture
def read(tmp_path):
    def from_file(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_events([tmp_path / name])

    return from_file


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_events(read, form, save):
    assert read(f"e.{form}", save(FORMS[form])) == read("unnamed", save(FORMS[form])) == EVENTS


@pytest.mark.parametrize(
    "text",
    [
        "from,a,b\na,0.5,1068.25\nb,,1\n",
        "a,b,from\n0.5,1068.25,a\n,1,b\n",
        "Round trips (ms);;\n;;\nFrom;a;b\na;0,5;1.068,25\n\nb;n/a;1\n",
        'sep=,\n,a,b,\n"a","0.5 ms","1,068.25 ms",\nb,-,1ms,\nAverage,0.5,534\n',
        "from,a,b,Remarks\na,0.5,1068.25,2 hops\nb,,1,\n",
        "Owner,Source,a,Checked,b,Average\nme,a,0.5,2026-01-05,1068.25,534\nyou,b,,,1,1\n",
        "FROM,A,B\na,0.5,1068.25\nb,,1\n",
        ",A,B,\na,0.5,1068.25,slow\nb,,1,\n",
        ",from,a,b\n0,a,0.5,1068.25\n1,b,,1\n",
        "a,b\na,0.5,1068.25\nb,,1\n",
        'from,\u00a0a,b\u200b\na,0.5,\u00a0"1\u202f068.25"\nb,,1\n',
        "from\ta\tb\r\na\t500us\t1.06825 s\r\nb\t\t1\r\n",
    ],
)
def test_a_matrix_as_spreadsheets_save_it(read, text):
    assert read("m.csv", text) == LINKS


@pytest.mark.parametrize("corner", ["from", "id", ""])
def test_sites_may_be_numbers(read, corner):
    events = read("m.csv", f"{corner},1,2\n1,0,5\n2,6,0\n")

    assert [event["from"]["site"] for event in events] == ["1", "2"]


@pytest.mark.parametrize(
    "spelling", ["7", "010", "1.10", "1e3", "12e4567", "+1", "0o17", "no", "on", "12:30", "true"]
)
def test_text_in_yaml_keeps_its_spelling(read, spelling):
    (event,) = read("e.yaml", f"type: allocate\nid: a\nmeta:\n  k: {spelling}")

    assert event["meta"] == {"k": spelling}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "e.yaml",
            "{type: allocate, id: 7, tenant: 1.10, count: 010, priority: +5, retries: '2', "
            "constraints: [{label: v, op: version, value: 3.10}]}",
        ),
        (
            "e.json",
            '{"type": "allocate", "id": 7, "tenant": 1.10, "count": 1e1, "priority": 5.0, '
            '"retries": "2", "constraints": [{"label": "v", "op": "version", "value": 3.10}]}',
        ),
        (
            "e.toml",
            'type = "allocate"\nid = 7\ntenant = 1.10\ncount = 1_0.0\npriority = "5"\n'
            'retries = 2\nconstraints = [{label = "v", op = "version", value = 3.10}]',
        ),
    ],
)
def test_the_field_decides_whether_a_number_is_text(read, name, text):
    (event,) = read(name, text)

    assert json.dumps(list(event.values())[1:6]) == '["7", "1.10", 10, 5, 2]'
    assert event["constraints"][0]["value"] == "3.10"


def test_an_odd_space_inside_a_text_or_a_comment_is_left(read):
    (event,) = read("e.yaml", "# a\u00a0b\ntype: node\nid: New\u00a0York")

    assert event["id"] == "New\u00a0York"


def test_yaml_keeps_spellings_and_digits(read):
    (event,) = read(
        "e.yaml",
        "{type: node, id: 007, labels: {a: 0x1f, b: 2026-01-05, c: 1_000}, "
        "resources: {t: 8999999999999.999}}",
    )

    assert (event["id"], *event["labels"].values()) == ("007", "0x1f", "2026-01-05", "1_000")
    assert str(event["resources"]["t"]) == "8999999999999.999"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("e.json", '{"type": "node",\n "id": "a",\n "id": "b"}', 'the key "id" comes twice'),
        ("e.yaml", "type: node\nid: a\nid: b", 'e.yaml:3: the key "id" comes twice'),
        ("e.toml", 'type = "node"\nid = "a"\nid = "b"\n', "e.toml:3: is not valid TOML"),
        (
            "e.jsonl",
            '{"type": "sync", "id": "a"}\n{"type": "sync" "id": "b"}',
            "e.jsonl:2: is not valid JSON",
        ),
        ("e.json", '[{"type": "sync", "id": "a"}', "is not valid JSON"),
        ("e.json", '{"type": "node", "id": "a", "ttl": NaN}', "NaN is not a number"),
        ("e.yaml", "type: allocate\nid: a\ncount: 2.50", "e.yaml:3: count: is 2.50; give a whole"),
        ("e.yaml", "type: node\nid: a\nttl: .inf", "ttl: is .inf; give a finite number"),
        ("e.toml", 'type = "node"\nid = "a"\nttl = inf', "ttl: is inf; give a finite number"),
        ("e.yaml", "type: node\nid:\u00a0a", "e.yaml:2: has a no-break space (U+00A0) at column 4"),
        ("e.yaml", "type: node\nid: a\u200b", "e.yaml:2: has a zero width space"),
        ("e.yaml", "type: node\nid: a\nlabels:\n\u00a0\u00a0b: c", "e.yaml:4: has a no-break"),
        ("e.yaml", "# a\u00a0b\n{type: node, id: a, labels: {b: 1,\u2009c: 2}}", ":2: has a thin"),
        ("e.toml", 'type = "a\u00a0b"\nid =\u3000"a"', "e.toml:2: has an ideographic space"),
        ("e.json", '{"type": "sync",\n\u202f"id": "a"}', "e.json:2: has a narrow no-break space"),
        ("e.yaml", "# web\napiVersion: apps/v1\nkind: Deployment", ":2: is a Kubernetes manifest"),
        ("e.yaml", "apiVersion: v1\n{{- if .Values.x }}", "is a Kubernetes manifest"),
        ("e.json", '{"kind": "Pod", "apiVersion": "v1"}', "is a Kubernetes manifest"),
        ("e.yaml", "services:\n  web: {image: nginx}", "is a Compose file"),
        ("e.nomad", 'job "web" {\n  type = "service"\n}', "is a Nomad job"),
        ("e.json", '{"Job": {"ID": "web"}}', "is a Nomad job"),
        ("e.yaml", "type: node\n\tid: a", "e.yaml:2: is not valid YAML"),
        ("e.yaml", "a: &a [*a]", "nested too deeply"),
        ("e.json", b'\n{"type": "sync", "id": "n\xe9"}', "e.json:2: is not UTF-8"),
        ("e.json", codecs.BOM_UTF8 + b"{\n\n\xe9", "e.json:3: is not UTF-8"),
        ("e.json", b"\x1f\x8b\x08\x00", "e.json: is compressed"),
        ("e.json", "", "has no events"),
        ("m.csv", "from,a\na,fast", 'm.csv:2: under "a", "fast" is not a number'),
        ("m.csv", "from,a\na,1,5", "m.csv:2: has more cells than the header"),
        ("m.csv", "from;a\na;1,234", "is ambiguous"),
        ("m.csv", "from,a\na,1\na,2", "m.csv:3: the site"),
        ("m.csv", "from,a\na,1\nA,2", "has two spellings"),
        ("m.csv", "FROM,A,B\na,1,2", '"B" has no row'),
        ("m.csv", "from,b,c\na,12 mss,3", 'under "b"'),
        ("m.csv", "a,b,c\n0.4,11,68\n11,0.4,76\n68,76,0.4", "no column of row names"),
        ("m.csv", "a,b,c\n,11,68\n11,,76\n68,76,", "no column of row names"),
        ("m.csv", "a;b\n0,4;11\n12;0,5", "no column of row names"),
        ("m.csv", "0,11,68\n11,0,76\n68,76,0", "no column of row names"),
        ("m.csv", "from,a,b\n0.4,11\n11,0.4", "no column of row names"),
        ("m.csv", ",a,b\n,0.4,11\n,12,0.4", "no column of row names"),
        ("m.csv", "a,b,Remarks\n0.4,11,x\n11,0.4,y", "no column of row names"),
        ("m.csv", b"PK\x03\x04", "is a spreadsheet"),
        ("m.csv", b"PK\x03\x04\x14\x00\xff", "m.csv: is a spreadsheet"),
    ],
)
def test_a_mistake_names_the_file_line_and_cause(read, name, content, message):
    with pytest.raises(BadFile) as raised:
        read(name, content)
    assert message in str(raised.value)


def test_pods_of_a_trace(tmp_path):
    (tmp_path / "p.csv").write_text(
        "Pods\nName;CPU milli;memory_mib;num_gpu;gpu_milli;GPU_SPEC;Remarks\n"
        "p;12.000;16\u00a0384;1;460;A|B;big\n"
    )

    assert read_pods(tmp_path / "p.csv") == [
        {
            "type": "allocate",
            "id": "p",
            "resources": {"cpu": "12000m", "memory": "16384MiB", "gpu": "460m"},
            "constraints": [{"label": "model", "op": "in", "value": ["A", "B"]}],
        }
    ]


@pytest.mark.parametrize("number", ["6.4000E+04", "6,4E+04", "64e3", "64000.00", "64,000"])
def test_a_whole_number_is_read_as_a_spreadsheet_saves_it(tmp_path, number):
    (path := tmp_path / "n.csv").write_text(f"sn;cpu_milli;memory_mib;gpu\nn1;{number};1024;0\n")

    assert read_nodes(path)[0]["resources"]["cpu"] == "64000m"
