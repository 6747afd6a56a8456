"""Silencing libraries' logs. It is apart from allot.common.logs, which is slow to import."""

import logging


def quieten_libraries() -> None:
    """Turns off libraries' logs, which repeat at each retry what Allot reports once."""
    for name in ("aiokafka", "asyncio", "aiohttp"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
