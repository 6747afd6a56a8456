"""TLS and logins for Kafka, from the ALLOT_KAFKA_* variables."""

import os
import re
import shlex
import ssl
from typing import Any
from urllib.parse import urlsplit

from allot.common.errors import BadSetting
from consumers.oauth import ClientCredentials, TokenCommand, Tokens
from scheduler.events.errors import nearest, quote

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN", "OAUTHBEARER")
_PASSWORD = ("USERNAME", "PASSWORD")
_CREDENTIALS = ("TOKEN_URL", "CLIENT_ID", "CLIENT_SECRET")
_OAUTH = (*_CREDENTIALS, "SCOPE", "TOKEN_COMMAND", "EXTENSIONS")


def _variable(name: str) -> str | None:
    return os.environ.get(f"ALLOT_{name}") or None


def _choice(name: str, choices: tuple[str, ...]) -> str:
    value = (_variable(name) or choices[0]).upper()
    if value not in choices:
        cure = nearest(value, (each.lower() for each in choices))
        raise BadSetting(f"ALLOT_{name} is {quote(value)}; {cure}")
    return value


def security_options() -> dict[str, Any]:
    """The options of an aiokafka client for TLS and a login. Raises BadSetting."""
    protocol = _choice("KAFKA_PROTOCOL", _PROTOCOLS)
    for part, names in (
        ("SASL", ("MECHANISM", *_PASSWORD, *_OAUTH)),
        ("SSL", ("CA_FILE", "CERT_FILE", "KEY_FILE")),
    ):
        for name in names:
            if _variable(f"KAFKA_{name}") and part not in protocol:
                fitting = " or ".join(each for each in _PROTOCOLS if part in each)
                raise BadSetting(f"ALLOT_KAFKA_{name} needs ALLOT_KAFKA_PROTOCOL to be {fitting}")
    options: dict[str, Any] = {} if protocol == "PLAINTEXT" else {"security_protocol": protocol}
    if "SSL" in protocol:
        options["ssl_context"] = _tls_context()
    return options | _login(protocol) if "SASL" in protocol else options


def _login(protocol: str) -> dict[str, Any]:
    mechanism = _choice("KAFKA_MECHANISM", _MECHANISMS)
    for name in _PASSWORD if mechanism == "OAUTHBEARER" else _OAUTH:
        if _variable(f"KAFKA_{name}"):
            cure = "unset it, or change ALLOT_KAFKA_MECHANISM"
            raise BadSetting(f"ALLOT_KAFKA_{name} has no use with {mechanism}; {cure}")
    if mechanism == "OAUTHBEARER":
        return {"sasl_mechanism": mechanism, "sasl_oauth_token_provider": _tokens()}
    username, password = _variable("KAFKA_USERNAME"), _variable("KAFKA_PASSWORD")
    if not (username and password):
        raise BadSetting(f"{protocol} needs ALLOT_KAFKA_USERNAME and ALLOT_KAFKA_PASSWORD")
    login = {"sasl_plain_username": username, "sasl_plain_password": password}
    return {"sasl_mechanism": mechanism} | login


def _tokens() -> Tokens:
    url, client, secret = (_variable(f"KAFKA_{name}") for name in _CREDENTIALS)
    command, scope = _variable("KAFKA_TOKEN_COMMAND"), _variable("KAFKA_SCOPE")
    pairs = [each.strip() for each in (_variable("KAFKA_EXTENSIONS") or "").split(",")]
    if not all(re.fullmatch(r"([A-Za-z]+=[ -~]+)?", each) for each in pairs):
        raise BadSetting(
            "ALLOT_KAFKA_EXTENSIONS cannot be read; write NAME=VALUE, joined by commas"
        )
    extensions = dict(each.split("=", 1) for each in pairs if each)
    try:
        if command and command.strip() and not (url or client or secret or scope):
            return TokenCommand(shlex.split(command), extensions)
        where = urlsplit(url or "")
    except ValueError:
        name = "TOKEN_COMMAND" if command else "TOKEN_URL"
        raise BadSetting(
            f"ALLOT_KAFKA_{name} cannot be read; check its quotes and brackets"
        ) from None
    if command or not (url and client and secret):
        raise BadSetting(
            "OAUTHBEARER needs either ALLOT_KAFKA_TOKEN_COMMAND, or all of "
            "ALLOT_KAFKA_TOKEN_URL, _CLIENT_ID and _CLIENT_SECRET"
        )
    is_local = where.scheme == "http" and where.hostname in ("localhost", "127.0.0.1", "::1")
    if where.scheme != "https" and not is_local:
        raise BadSetting("ALLOT_KAFKA_TOKEN_URL would carry the secret in the clear; use https://")
    return ClientCredentials(url, (client, secret), scope, extensions)


def _tls_context() -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=_variable("KAFKA_CA_FILE"))
        if certificate := _variable("KAFKA_CERT_FILE"):
            context.load_cert_chain(certificate, _variable("KAFKA_KEY_FILE"), password=str)
    except OSError as error:
        problem = error.strerror or "not PEM"
        raise BadSetting(
            f"ALLOT_KAFKA_CA_FILE, _CERT_FILE or _KEY_FILE cannot be read ({problem}); "
            "give paths of unencrypted PEM files"
        ) from None
    return context
