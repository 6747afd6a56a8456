"""The tokens that a client has sent with `submit`, and must send again."""

import secrets
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")
_MOST_KEPT = 100_000


def new_token() -> str:
    return secrets.token_hex(8)


class Tokens:
    """Remembers, by request id, which requests a client owns and which got no answer."""

    def __init__(self) -> None:
        self._owned: dict[str, str] = {}  # The owner's token.
        self._unanswered: dict[str, tuple[bytes, str]] = {}  # The body and its token.

    def for_submit(self, id: str, body: bytes) -> str:
        """Returns a new token, unless the same body was sent last and got no answer."""
        last_body, token = self._unanswered.get(id, (None, ""))
        if last_body != body:
            token = new_token()
            _keep(self._unanswered, id, (body, token))
        return token

    def sending(self, id: str, event: Mapping[str, Any]) -> None:
        """Notes an `allocate` that may open a request, even if its answer never comes."""
        if gives_ownership(event) and id not in self._owned:
            _keep(self._owned, id, event["token"])

    def accepted(self, id: str, event: Mapping[str, Any]) -> None:
        """Notes that the scheduler has taken an `allocate`, which settles who owns the request."""
        self._unanswered.pop(id, None)
        if event.get("force"):  # The request keeps the owner that it had.
            return
        if gives_ownership(event):
            _keep(self._owned, id, event["token"])
        elif self._owned.get(id) != event["token"]:
            self._owned.pop(id, None)

    def released(self, id: str) -> None:
        """Notes a release. It keeps the owner's token, so a repeat cannot end the next lock."""
        self._unanswered.pop(id, None)

    def ownership_fields(self, id: str, token: str | None, force: bool) -> dict[str, Any]:
        """Returns `token` and `force` for a `release`, `renew` or `update`, where they apply."""
        token = self._owned.get(str(id)) if token is None else token
        return ({} if token is None else {"token": token}) | ({"force": True} if force else {})


def gives_ownership(event: Mapping[str, Any]) -> bool:
    """Whether an `allocate` makes its sender the owner: it is a lock, or a client holds it."""
    return bool(event.get("create_only")) or event.get("holder") == "client"


def _keep(by_id: dict[str, T], id: str, value: T) -> None:
    """Stores a value as the newest, and drops the oldest if there are too many."""
    by_id.pop(id, None)
    by_id[id] = value
    if len(by_id) > _MOST_KEPT:
        del by_id[next(iter(by_id))]
