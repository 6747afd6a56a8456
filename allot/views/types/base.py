"""The base of every view, and the types of field that many views have."""

from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct

T = TypeVar("T")


class View(Struct, omit_defaults=True):
    """The base of the views. A field that has its default value is left out of the JSON.

    So a field with no default is always there, and may be null. A field that is sometimes absent
    defaults to None, or to UNSET if it can also be null.
    """


def one_of(*values: str) -> Meta:
    """Lists the values of a text field in its schema."""
    return Meta(extra_json_schema={"enum": list(values)})


Number = int | float  # With float alone, a decoder would turn 2 into 2.0.
Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
UnitName = Annotated[
    str, Meta(description="`bytes` or `metric`, if the resource was declared in such units.")
]
User = Annotated[str | None, Meta(description="Who sent the request, if it named anyone.")]
Position = Annotated[
    int | None, Meta(description="Its place in the list, from 1. Only a page has it.")
]
AlternativeIndex = Annotated[
    int | None, Meta(description="An index into the request's `alternatives`, if that lists any.")
]


class Page(View, Generic[T], kw_only=True):
    """Part of a list. Pass `next` as `after`, until it is null."""

    items: list[T]
    next: str | None
    total: Annotated[
        int | None, Meta(description="Of the whole list. A page of history has none.")
    ] = None
