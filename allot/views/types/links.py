"""Network paths, their measurements, and the bandwidth that is reserved on them."""

from typing import Annotated, Literal

from msgspec import Meta, field

from allot.views.types.base import Number, Time, View, one_of


class PathEnd(View, kw_only=True):
    """A node or a site."""

    node: str | None = None
    site: str | None = None


class PathReservation(View, kw_only=True):
    """Bandwidth that is reserved on one path."""

    from_: PathEnd = field(name="from")
    to: PathEnd
    mbps: Number


class LinkView(View, kw_only=True):
    """One metric of one path. A figure is null where it is unknown or does not apply."""

    from_: PathEnd = field(name="from")
    to: PathEnd
    metric: Annotated[str, one_of("rtt_ms", "bandwidth_mbps")]
    basis: Annotated[
        Literal["measured", "derived", "unmeasured"],
        Meta(
            description="A derived value is the bound within a site, from its best path to another."
        ),
    ]
    value: Number | None
    measured_at: Time | None
    age: Number | None
    ttl: Number | None
    reserved_mbps: Number | None
    left_mbps: Annotated[Number | None, Meta(description="It is below 0 if the link is overdrawn.")]
