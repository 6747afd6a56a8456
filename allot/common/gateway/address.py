"""Where a gateway is, and the token for it."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from allot.common.errors import BadSetting


@dataclass(frozen=True)
class Address:
    url: str
    token: str | None = field(repr=False)
    cell: str | None  # If it is given, the gateway has to serve this cell.

    def check(self) -> None:
        """Raises BadSetting. No error repeats a value, which may hold a secret."""
        try:
            parts = urlsplit(self.url)
            is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_usable = False
        if not is_usable or not re.fullmatch(r"[!-~]+", self.url):
            raise BadSetting("--url or ALLOT_URL cannot be read; write it like https://HOST:PORT")
        if "@" in parts.netloc or "?" in self.url or "#" in self.url:
            cure = "leave that out, and put the token in ALLOT_TOKEN"
            raise BadSetting(f"--url or ALLOT_URL has a login, a query or a fragment; {cure}")
        if self.token is not None and not re.fullmatch(r"[ -~]+", self.token):
            raise BadSetting("ALLOT_TOKEN is not one line of ASCII; give only the token's secret")
