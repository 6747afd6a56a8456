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
        self._owned: dict[str, str] = {}
        self._unanswered: dict[str, tuple[bytes, str]] = {}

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
        self._unanswered.pop(id, None)
        if event.get("force"):  # The request keeps the owner that it had.
            return
        if gives_ownership(event):
            _keep(self._owned, id, event["token"])
        elif self._owned.get(id) != event["token"]:
            self._owned.pop(id, None)

    def released(self, id: str) -> None:
        """The owner's token stays, so that a second release cannot end the next holder's lock."""
        self._unanswered.pop(id, None)

    def authority(self, id: str, token: str | None, force: bool) -> dict[str, Any]:
        """The `token` and `force` of a `release`, `renew` or `update`. An operator has neither."""
        token = self._owned.get(str(id)) if token is None else token
        return ({} if token is None else {"token": token}) | ({"force": True} if force else {})


def gives_ownership(event: Mapping[str, Any]) -> bool:
    return bool(event.get("create_only")) or event.get("holder") == "client"


def _keep(by_id: dict[str, T], id: str, value: T) -> None:
    by_id.pop(id, None)
    by_id[id] = value
    if len(by_id) > _MOST_KEPT:
        del by_id[next(iter(by_id))]
