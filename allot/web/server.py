"""The routes, and who may use them."""

import hmac
import time
from functools import partial
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from allot.views.types.health import Error, Health
from allot.web import api, metrics, openapi
from allot.web.answers import Answers
from allot.web.hosts import is_loopback
from allot.web.process import Briefing
from allot.web.query import BadQuery
from allot.web.replica import Replica
from allot.web.scheduler_link import SchedulerLink
from scheduler.events import outbound
from scheduler.events.durations import timestamp

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "yaml": "text/yaml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Site:
    def __init__(self, briefing: Briefing, scheduler: SchedulerLink, replica: Replica) -> None:
        self._briefing, self._scheduler, self._answers = briefing, scheduler, Answers(replica)
        self._cell = briefing.settings.cell
        self._files = {f.name: f.read_bytes() for f in (files(__package__) / "static").iterdir()}
        self._files["openapi.yaml"] = openapi.document()

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._finish])
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/readyz", self._health)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/api/{route}", self._api)
        app.router.add_get("/{file:[a-z.]*}", self._file)
        return app

    @web.middleware
    async def _finish(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            response = await handler(request)
        except BadQuery as error:
            response = _json(Error(error=str(error)), error.status)
        response.headers.update(_HEADERS)
        response.headers["Allot-Time"] = timestamp(time.time())  # A proxy may replace `Date`.
        return response

    async def _health(self, request: web.Request) -> web.Response:
        """Answers /healthz and /readyz, for the scheduler: one that hangs gives no answer."""
        status = await self._scheduler.status()
        body = Health(
            cell=self._cell, role=status.role, ready=status.is_ready, cannot=status.failing
        )
        code = 200 if status.is_ready or request.path == "/healthz" else 503
        return _json(body, code)

    async def _metrics(self, request: web.Request) -> web.Response:
        self._authorize(request)
        status = await self._scheduler.status()
        body = metrics.of_scheduler(self._cell, status, self._briefing.scheduler_pid)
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
        self._authorize(request)
        route, query = request.match_info["route"], request.query
        api.check(route, query)
        answer = await self._answers.of_route(route, query)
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

    def _authorize(self, request: web.Request) -> None:
        if token := self._briefing.token:
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if not hmac.compare_digest(given, f"Bearer {token}".encode()):
                raise BadQuery(401, 'send the token as "Authorization: Bearer TOKEN"')
        elif self._briefing.is_local and not is_loopback(request.url.host or ""):
            # Else any web page could read the cell by pointing its own name at 127.0.0.1.
            raise BadQuery(403, "use localhost or 127.0.0.1 in the address, or set --http-token")


def _json(body: object, status: int) -> web.Response:
    return web.Response(body=outbound.encode(body), status=status, content_type="application/json")
