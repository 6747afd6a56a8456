"""The generated pages. Each is a template in text/, whose `$names` are filled in from the code."""

from pathlib import Path
from string import Template

from manual import agent, commands, events, python, redis_keys, routes
from manual.markdown import blocks
from manual.sources import ROOT

FOLDER = ROOT / "docs" / "reference"
PAGES = {
    "events": events.parts,
    "commands": commands.parts,
    "python": python.parts,
    "routes": routes.parts,
    "redis": redis_keys.parts,
    "agent": agent.parts,
}


def render(name: str) -> str:
    template = (Path(__file__).parent / "text" / f"{name}.md").read_text(encoding="utf-8")
    mark = f"<!-- Generated from the code and manual/text/{name}.md by `make reference`. -->"
    return blocks(mark, Template(template).substitute(PAGES[name]()))
