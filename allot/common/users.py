"""The user that a client's events name as their sender."""

import getpass
from collections.abc import Mapping
from typing import Any

from allot.common.errors import BadSetting
from scheduler.events.errors import InvalidEvent
from scheduler.events.limits import check_name


def sender(given: str | None) -> str | None:
    """The user that is given, or else the login name. None if there is neither."""
    if given is None:
        return _login_name()
    try:
        return check_name(given, "--user or ALLOT_USER")
    except InvalidEvent as error:
        raise BadSetting(str(error)) from None


def _login_name() -> str | None:
    try:
        return check_name(getpass.getuser(), "user")
    except (KeyError, OSError, InvalidEvent, UnicodeError):  # A container's uid may have no name.
        return None


def with_user(event: Mapping[str, Any], user: str | None) -> Mapping[str, Any]:
    """The event as sent by this user, unless it names its own."""
    if user is None or not isinstance(event, Mapping) or event.get("user") is not None:
        return event
    return {**event, "user": user}
