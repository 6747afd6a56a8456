"""The routes, and who may use them."""

import hmac
import ipaddress
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.resources import files

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from allot.common.errors import BadSetting
from allot.common.settings import Settings, split_address
from allot.server.status import SchedulerStatus
from allot.web import api, metrics, openapi
from allot.web.cell_reader import CellReader
from allot.web.query import BadQuery
from allot.web.stored_answers import StoredAnswers
from scheduler.events import outbound
from scheduler.events.durations import timestamp
from scheduler.events.errors import InvalidEvent
from scheduler.store.errors import StoreError

log = structlog.get_logger()

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "yaml": "text/yaml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@asynccontextmanager
async def listening(
    address: str, token: str | None, settings: Settings, status: SchedulerStatus
) -> AsyncIterator[None]:
    try:
        host, port = split_address(address, "--http")
    except InvalidEvent as error:
        raise BadSetting(str(error)) from None
    reader = CellReader(settings, status)
    stored = StoredAnswers(settings, reader)
    site = _Site(settings.cell, status, reader, stored, token, _is_loopback(host))
    runner = web.AppRunner(site.application(), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise BadSetting(f"--http {address}: {error.strerror}; give another address") from None
        if not (token or _is_loopback(host)):
            log.warning("anyone who reaches the HTTP port can read the cell; set --http-token")
        shown = f"[{host}]" if ":" in host else host
        log.info("listening", url=f"http://{shown}:{runner.addresses[0][1]}/")
        yield
    finally:
        await runner.cleanup()
        await reader.close()
        await stored.close()


class _Site:
    def __init__(
        self,
        cell: str,
        status: SchedulerStatus,
        reader: CellReader,
        stored: StoredAnswers,
        token: str | None,
        is_local: bool,
    ) -> None:
        self._cell, self._status, self._reader, self._stored = cell, status, reader, stored
        self._token, self._is_local = token, is_local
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
        except (BadQuery, StoreError) as error:
            response = _json({"error": str(error)}, getattr(error, "status", 503))
        response.headers.update(_HEADERS)
        response.headers["Allot-Time"] = timestamp(time.time())  # A proxy may replace `Date`.
        return response

    async def _health(self, request: web.Request) -> web.Response:
        """Answers /healthz and /readyz. A standby is ready, or a rollout would wait on it."""
        status = self._status
        is_serving = status.role == "leader" and status.inbox is not None and status.inbox.is_open
        is_ready = (is_serving or status.role == "standby") and not status.retrier.failing
        body = {"cell": self._cell, "role": status.role, "ready": is_ready}
        code = 200 if is_ready or request.path == "/healthz" else 503
        return _json(body | {"cannot": sorted(status.retrier.failing)}, code)

    async def _metrics(self, request: web.Request) -> web.Response:
        self._authorize(request)
        body = metrics.of_scheduler(self._cell, self._status)
        if self._status.engine is not None:
            body += await self._reader.answer(
                "metrics", lambda cell: metrics.of_cell(self._cell, cell)
            )
        return web.Response(
            body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        )

    async def _api(self, request: web.Request) -> web.Response:
        self._authorize(request)
        route, query = request.match_info["route"], request.query
        api.check(route, query)
        body = None
        if route in api.CELL_ROUTES:
            view = api.CELL_ROUTES[route][0]
            with suppress(api.NotOpen):
                body = await self._reader.answer(
                    request.path_qs, lambda cell: outbound.encode(view(cell, query))
                )
        body = body or await self._stored.answer(request.path_qs, route, query)
        return web.Response(body=body, content_type="application/json")

    async def _file(self, request: web.Request) -> web.Response:
        if (name := request.match_info["file"] or "index.html") not in self._files:
            raise BadQuery(404, "there is no such page; start at /")
        kind = _TYPES[name.rpartition(".")[2]]
        return web.Response(body=self._files[name], content_type=kind, charset="utf-8")

    def _authorize(self, request: web.Request) -> None:
        if self._token:
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
                raise BadQuery(401, 'send the token as "Authorization: Bearer TOKEN"')
        elif self._is_local and not _is_loopback(request.url.host or ""):
            # Else any web page could read the cell by pointing its own name at 127.0.0.1.
            raise BadQuery(403, "use localhost or 127.0.0.1 in the address, or set --http-token")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _json(body: object, status: int) -> web.Response:
    return web.Response(body=outbound.encode(body), status=status, content_type="application/json")
