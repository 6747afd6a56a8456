"""The files of descriptions that lie beside the code."""

import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent


def read_toml(path: str) -> dict[str, Any]:
    """Reads a file, given its path from the repository's root."""
    return tomllib.loads((ROOT / path).read_text(encoding="utf-8"))
