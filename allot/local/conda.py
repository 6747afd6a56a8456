"""Installs packages from conda-forge: python -m allot.local.conda PREFIX SPEC..."""

import asyncio
import os
import sys
from pathlib import Path

from allot.local.tools import LOCAL_EXTRA, cache_folder


async def install(prefix: Path, specs: list[str]) -> None:
    import rattler

    cache = cache_folder() / "packages"
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    try:
        asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
    except ImportError:
        sys.exit(f"py-rattler is missing; {LOCAL_EXTRA}")
    except Exception as error:
        sys.exit(f"conda-forge: {error}")
    os._exit(0)  # The installer's threads can crash an interpreter that shuts down around them.
