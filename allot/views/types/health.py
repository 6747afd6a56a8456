"""What an HTTP server says about itself, and about a question that it cannot answer."""

from typing import Annotated

from msgspec import Meta

from allot.views.types.base import View, one_of


class Health(View, kw_only=True):
    """A scheduler's role, and whether it is ready."""

    cell: str
    role: Annotated[str, one_of("starting", "standby", "loading", "leader")]
    ready: bool
    cannot: Annotated[list[str], Meta(description="Its calls to Kafka or Redis that are failing.")]


class Error(View, kw_only=True):
    """Why there is no answer."""

    error: str
