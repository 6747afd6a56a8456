"""The flags that set the engine's options, which `serve` and `dev` share."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from allot.cli import flags
from allot.cli.common import Exit, QueueOrder, Strategy, fail, flag
from scheduler.events.errors import InvalidEvent

if TYPE_CHECKING:
    from scheduler.model.options import EngineOptions


def _duration(variable: str, help: str) -> Any:
    return flag(metavar="DURATION", envvar=variable, help=help)


@dataclass(frozen=True)
class Scheduling:
    strategy: Annotated[
        Strategy, flag(envvar="ALLOT_STRATEGY", help="For requests that name no strategy.")
    ] = Strategy.pack
    hold_after: Annotated[str, _duration("ALLOT_HOLD_AFTER", "The wait that earns a hold.")] = "30s"
    hold_for: Annotated[
        str, _duration("ALLOT_HOLD_FOR", "How long a first hold with no promise lasts.")
    ] = "1h"
    max_holds: Annotated[
        int, flag(metavar="N", min=0, envvar="ALLOT_MAX_HOLDS", help="The most holds at once.")
    ] = 16
    max_grace: Annotated[str, _duration("ALLOT_MAX_GRACE", "Cut a longer grace to this.")] = "10m"
    queue_order: Annotated[
        QueueOrder, flag(envvar="ALLOT_QUEUE_ORDER", help="The order among equal priorities.")
    ] = QueueOrder.arrival
    half_life: Annotated[
        str, _duration("ALLOT_HALF_LIFE", "How fast past use fades from a share.")
    ] = "24h"
    min_run: Annotated[str, _duration("ALLOT_MIN_RUN", "Younger work is not reclaimed.")] = "0"
    keep_history: Annotated[
        str, _duration("ALLOT_KEEP_HISTORY", "How long to keep what has ended.")
    ] = "7d"
    usage_label: Annotated[
        str,
        flag(
            metavar="LABEL",
            envvar="ALLOT_USAGE_LABEL",
            help="The label that tells models apart in usage.",
        ),
    ] = "model"

    def engine_options(self) -> "EngineOptions":
        """Parses the flags. A bad duration or label exits 2."""
        from scheduler.events.limits import check_name
        from scheduler.model.options import EngineOptions

        try:
            check_name(self.usage_label, "--usage-label")
        except InvalidEvent as error:
            fail(error, Exit.USAGE)
        return EngineOptions(
            self.strategy.value,
            hold_after=flags.seconds("--hold-after", self.hold_after),
            hold_for=flags.seconds("--hold-for", self.hold_for),
            max_holds=self.max_holds,
            max_grace=flags.seconds("--max-grace", self.max_grace),
            queue_order=self.queue_order.value,
            half_life=flags.seconds("--half-life", self.half_life),
            min_run=flags.seconds("--min-run", self.min_run),
            keep_history=flags.seconds("--keep-history", self.keep_history),
            usage_label=self.usage_label,
        )

    def as_flags(self) -> list[str]:
        return [f"--{name.replace('_', '-')}={value}" for name, value in asdict(self).items()]
