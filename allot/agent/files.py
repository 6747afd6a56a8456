"""Reading files that may be missing, and writing files that a power cut must not lose."""

import os
from pathlib import Path


def read_or_empty(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def write_durably(path: Path, text: str) -> None:
    """Writes a file that a power cut will not lose."""
    with path.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Returns once a power cut would not lose the folder's entries."""
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
