"""Telling this machine's own addresses from others."""

import ipaddress
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def is_own_name(header: str, own_host: str) -> bool:
    """Whether a Host header has the server's own name, or one that DNS cannot point elsewhere."""
    try:
        host = urlsplit(f"//{header}").hostname or ""
        return host in ("localhost", own_host.lower()) or bool(ipaddress.ip_address(host))
    except ValueError:
        return False
