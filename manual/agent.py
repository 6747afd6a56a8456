"""The page of the agent's file and the driver's variables, from the descriptions beside them."""

from msgspec import NODEFAULT, structs

from allot.agent import config
from manual.markdown import blocks, code, table
from manual.schemas import literal
from manual.sources import read_toml

DESCRIPTIONS = "allot/agent/descriptions.toml"


def parts() -> dict[str, str]:
    described = read_toml(DESCRIPTIONS)
    sections = []
    for struct, section in described["file"].items():
        defaults = {each.name: each.default for each in structs.fields(getattr(config, struct))}
        rows = [(f"`{n}`", _default(defaults[n]), text) for n, text in section["fields"].items()]
        sections.append(
            blocks(
                f"### {section['heading']}",
                code(section["example"], "toml"),
                section.get("about", "").strip(),
                table(("Setting", "Default", "Meaning"), rows),
            )
        )
    return {
        "sections": blocks(*sections).rstrip(),
        "found": _table("Field", described["found"]),
        "gpu_labels": _table("Label", described["gpu_labels"]),
        "variables": _table("Variable", described["variables"]),
    }


def _default(value: object) -> str:
    return "" if value is None or value is NODEFAULT else literal(value)


def _table(noun: str, meanings: dict[str, str]) -> str:
    return table((noun, "Value"), [(f"`{name}`", text) for name, text in meanings.items()])
