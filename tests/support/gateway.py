"""A scheduler with an HTTP gateway, and plain calls to it.

gateway = start_gateway(cell)
gateway.url, gateway.secrets["ml"]
status, body = gateway.post("ml", allocate("a"), wait="10s")
"""

import json
import re
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from tests.support.cell import eventually
from tests.support.replica import when_fresh

TOKENS = {
    "admin": {"role": "admin"},
    "reader": {"role": "reader"},
    "ml": {"role": "tenant", "tenant": "ml"},
    "web": {"role": "tenant", "tenant": "web"},
    "ci": {"role": "tenant", "tenant": "ml", "user": "ci"},
    "node": {"role": "node", "nodes": ["n1"]},
}


def secret_of(name):
    return f"secret-of-{name}-".ljust(40, "x")


def write_tokens(path, tokens):
    """`tokens` has each token's fields by a name, from which its secret is made."""
    lines = []
    for name, fields in tokens.items():
        fields = fields if "sha256" in fields else {"secret": secret_of(name)} | fields
        lines += ["[[token]]", *[f"{key} = {json.dumps(value)}" for key, value in fields.items()]]
    path.write_text("\n".join(lines) + "\n")


def start_gateway(cell, *flags, tokens=TOKENS, port=0, until='"leading"'):
    """For a standby, give until="standing by". For a restart, give the last one's `port`."""
    write_tokens(path := cell.folder / "tokens.toml", tokens)
    scheduler = cell.serve("--http", str(port), "--http-tokens", str(path), *flags, until=until)
    scheduler.wait_for(lambda: "read the tokens" in scheduler.output)
    return Gateway(scheduler, path, {name: secret_of(name) for name in tokens})


class Gateway:
    """`who` is a token's name, or None for no token."""

    def __init__(self, scheduler, tokens_file, secrets):
        self.scheduler, self.tokens_file, self.secrets = scheduler, tokens_file, secrets
        self.url = re.search(r"https?://127\.0\.0\.1:\d+", scheduler.output)[0]
        self.port = urlsplit(self.url).port

    @contextmanager
    def open(self, who, method, path, body=None, headers=None):
        """Yields the response, once its headers have come."""
        token = {"Authorization": f"Bearer {secret_of(who)}"} if who else {}
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, token | (headers or {}))
            with connection.getresponse() as response:
                yield response

    def _exchange(self, who, method, path, body=None, headers=None):
        with self.open(who, method, path, body, headers) as response:
            text = response.read().decode()
        return response.status, json.loads(text) if text.startswith("{") else text, response.headers

    def call(self, who, method, path, body=None, headers=None):
        return self._exchange(who, method, path, body, headers)[:2]

    def get(self, who, path, **query):
        if path == "/api/events":  # Its refusals do not come from the replica, and may be slow.
            return self.call(who, "GET", _with_query(path, query))
        return when_fresh(lambda: self._exchange(who, "GET", _with_query(path, query)))

    def post(self, who, *events, **query):
        return self.call(who, "POST", _with_query("/api/events", query), json.dumps(events))

    def ask(self, who, *events):
        """Returns the answers, once the scheduler has applied the events."""
        status, body = self.post(who, *events, wait="60s")
        assert (status, body.get("unanswered")) == (200, []), body
        return body["answers"]

    @contextmanager
    def stream(self, who, headers=None, **query):
        with self.open(who, "GET", _with_query("/api/events", query), None, headers) as response:
            yield Stream(response)

    def change_tokens(self, tokens):
        """Returns once the gateway has read them."""
        before = self.scheduler.output.count("read the tokens")
        write_tokens(self.tokens_file, tokens)
        eventually(lambda: self.scheduler.output.count("read the tokens") > before)


class Stream:
    def __init__(self, response):
        self.response, self.status = response, response.status
        self.position = None  # The last `id`.
        if self.status == 200:
            assert self.message() is None

    def message(self):
        """The next event, or None for a message with only an id. Raises EOFError at the end."""
        fields = {}
        while (line := self.response.readline()) != b"\n":
            if not line.endswith(b"\n"):
                raise EOFError
            name, _, value = line.decode().rstrip("\n").partition(": ")
            fields[name] = value
        self.position = fields["id"]
        return json.loads(fields["data"]) if "data" in fields else None

    def until(self, kind, request=None):
        """The events up to and including the next one of this type and request."""
        events, silences = [], 0
        while not events or (events[-1]["type"], events[-1].get("request")) != (kind, request):
            if event := self.message():
                events.append(event)
            else:
                silences += 1
                assert silences < 20, f"no {kind} came after {events}"
        return events


def _with_query(path, query):
    return f"{path}?{urlencode(query, doseq=True)}" if query else path
