"""How latency is measured, for Allot and for its peers alike."""

import math

LATENCY_RATE = 20  # Requests per second.
LATENCY_REQUESTS = 200


def percentile(delays: list[float], percent: int) -> float:
    """The percentile by nearest rank."""
    return sorted(delays)[math.ceil(len(delays) * percent / 100) - 1]
