"""The routes, and who may use them."""

import time
from functools import partial
from importlib.resources import files

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from allot.common.gateway import reads
from allot.views.types.health import Error, Health
from allot.web import api, metrics, openapi
from allot.web.access import ACCESS, Access, access_of
from allot.web.answers import Answers
from allot.web.feed import Feed
from allot.web.hosts import is_own_name
from allot.web.limits import MOST_LISTENERS, ConcurrencyLimit
from allot.web.process import ServerConfig
from allot.web.query import BadQuery
from allot.web.replica import Replica
from allot.web.scheduler_link import SchedulerLink
from allot.web.stored_cell import StoredCell
from allot.web.streams import Streams
from allot.web.tokens import READER, Tokens
from allot.web.writes import Writes
from scheduler.events import outbound
from scheduler.events.durations import timestamp
from scheduler.events.errors import quote

log = structlog.get_logger()

_EVENTS = "/api/events"
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "yaml": "text/yaml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Site:
    def __init__(
        self,
        config: ServerConfig,
        scheduler: SchedulerLink,
        replica: Replica,
        feed: Feed,
        tokens: Tokens,
    ) -> None:
        self._config, self._scheduler, self._answers = config, scheduler, Answers(replica)
        self._cell, self._tokens = config.settings.cell, tokens
        listeners = ConcurrencyLimit(MOST_LISTENERS, "open streams and calls with wait")
        self._streams = Streams(feed, replica, tokens, listeners)
        self._writes = Writes(config.settings, feed, replica, listeners)
        self._stored_cell = StoredCell(config.settings, replica, scheduler)
        self._files = {f.name: f.read_bytes() for f in (files(__package__) / "static").iterdir()}
        self._files["openapi.yaml"] = openapi.document()

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard])
        app.on_response_prepare.append(_add_headers)
        app.router.add_post(_EVENTS, self._writes.post)
        app.router.add_get(_EVENTS, self._streams.get, allow_head=False)
        app.router.add_post(reads.PATH, self._stored_cell.answer)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/readyz", self._health)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/api/{route}", self._api)
        app.router.add_get("/{file:[a-z.]*}", self._file)
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path.startswith("/api/") or request.path == "/metrics":
                request[ACCESS] = self._authorize(request)
            return await handler(request)
        except BadQuery as error:
            return _json(Error(error=str(error)), error.status)
        except web.HTTPMethodNotAllowed as error:
            problem = f"there is no route {request.method} {quote(request.path)}"
            response = _json(Error(error=f"{problem}; events go to POST {_EVENTS}"), error.status)
            response.headers["Allow"] = error.headers["Allow"]
            return response
        except web.HTTPNotFound as error:
            problem = f"there is no route {quote(request.path)}"
            return _json(Error(error=f"{problem}; /openapi.yaml lists the routes"), error.status)
        except Exception:
            log.exception("an HTTP call failed", path=request.path)
            raise

    async def _health(self, request: web.Request) -> web.Response:
        """Answers /healthz and /readyz. If the scheduler hangs, there is no answer."""
        status = await self._scheduler.status()
        body = Health(
            cell=self._cell, role=status.role, ready=status.is_ready, cannot=status.failing
        )
        code = 200 if status.is_ready or request.path == "/healthz" else 503
        return _json(body, code)

    async def _metrics(self, request: web.Request) -> web.Response:
        status = await self._scheduler.status()
        body = metrics.of_scheduler(self._cell, status, self._config.scheduler_pid)
        if status.role == "leader":
            body += await self._metrics_of_cell()
        return web.Response(
            body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        )

    async def _metrics_of_cell(self) -> bytes:
        try:
            return (await self._answers.of_cell(partial(metrics.of_cell, self._cell))).body
        except BadQuery:  # The scheduler's own metrics matter most when there is no copy.
            return b""

    async def _api(self, request: web.Request) -> web.Response:
        route, query = request.match_info["route"], request.query
        api.check(route, query)
        answer = await self._answers.of_route(route, query, access_of(request).tenant)
        freshness = {
            "Allot-As-Of": timestamp(answer.as_of),
            "Allot-Epoch": str(answer.epoch),
            "Allot-Seq": str(answer.seq),
        }
        return web.Response(body=answer.body, content_type="application/json", headers=freshness)

    async def _file(self, request: web.Request) -> web.Response:
        if (name := request.match_info["file"] or "index.html") not in self._files:
            raise BadQuery(404, "there is no such page; start at /")
        kind = _TYPES[name.rpartition(".")[2]]
        return web.Response(body=self._files[name], content_type=kind, charset="utf-8")

    def _authorize(self, request: web.Request) -> Access:
        is_write = request.method == "POST" and request.path == _EVENTS
        if self._tokens.are_required:
            if (access := self._tokens.access_of(request)) is None:
                raise BadQuery(401, 'send a valid token, as "Authorization: Bearer TOKEN"')
        elif not is_own_name(request.host, self._config.host):
            # Else any web page could read the cell by pointing its own name at this address.
            cure = "use an IP address, localhost or the name in --http, or set --http-token"
            raise BadQuery(403, f"Host: a server with no token does not answer to names; {cure}")
        elif is_write:
            raise BadQuery(401, "nothing is written without a token; serve with --http-tokens")
        else:
            access = READER
        if access.role == "reader" and is_write:
            raise BadQuery(403, "a reader's token cannot send events; use one of another role")
        if access.role == "node" and request.path != _EVENTS:
            raise BadQuery(403, f"a node's token is only for {_EVENTS}; use one of another role")
        return access


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers["Allot-Time"] = timestamp(time.time())  # A proxy may replace `Date`.
    if response.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    elif response.status in (429, 503):
        response.headers["Retry-After"] = "1"


def _json(body: object, status: int) -> web.Response:
    return web.Response(body=outbound.encode(body), status=status, content_type="application/json")
