"""The user as whom the commands of requests run. That is never root."""

import os
import pwd
from typing import NamedTuple

from scheduler.events.errors import InvalidEvent, quote

_FIELD = "driver.user"


class User(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str
    shell: str

    @property
    def is_another(self) -> bool:
        """Whether it is not the agent's own user."""
        return self.uid != os.geteuid()


def find(name: str | None) -> User:
    """Returns the user that `[driver] user` names, or the agent's own. Raises InvalidEvent."""
    is_root = 0 in (os.getuid(), os.geteuid())
    if name is None:
        if is_root:
            problem = "is required with run_commands, since a command never runs as root"
            raise InvalidEvent(_FIELD, f"{problem}; name an ordinary user")
        return _own()
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        problem = f"{quote(name)} is not a user of this machine; give a login name"
        raise InvalidEvent(_FIELD, problem) from None
    if 0 in (entry.pw_uid, entry.pw_gid):
        problem = f"{quote(name)} has root's user id or group id; name an ordinary user"
        raise InvalidEvent(_FIELD, problem)
    if not is_root and entry.pw_uid != os.geteuid():
        problem = "only an agent that runs as root can change user; remove it, or start as root"
        raise InvalidEvent(_FIELD, problem)
    groups = [each for each in os.getgrouplist(name, entry.pw_gid) if each != 0]
    return User(name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir, entry.pw_shell)


def _own() -> User:
    """The agent's user may have no entry in the user database, as in a container."""
    return User("", os.geteuid(), os.getegid(), [], os.path.expanduser("~"), "")
