"""Silencing libraries, apart from allot.logs, which is slow to import."""

import logging


def quieten_libraries() -> None:
    """They log every retry of an outage that Allot reports once, with its cure."""
    for name in ("aiokafka", "asyncio", "aiohttp"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
