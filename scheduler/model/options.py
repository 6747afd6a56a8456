"""The settings that change how an engine decides."""

from msgspec import Struct

from scheduler.model.history import USAGE_LABEL


class EngineOptions(Struct, frozen=True):
    strategy: str = "pack"
    hold_after: float = 30.0
    hold_for: float = 3600.0
    max_holds: int = 16
    max_grace: float = 600.0
    queue_order: str = "arrival"  # Or "shortest".
    half_life: float = 86_400.0  # The half-life of past use. With 0, only present use counts.
    min_run: float = 0.0  # Younger work is not reclaimed.
    keep_history: float = 7 * 86_400.0
    usage_label: str = USAGE_LABEL
    publishes_pending: bool = True  # A replay that nobody listens to is faster without.
    instances_per_step: int = 1000  # Of a large release, repeat or listing.
    work_per_step: int = 1000  # In the units of Budget. It never splits a gang.
