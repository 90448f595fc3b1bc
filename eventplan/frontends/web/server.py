"""The server of the page and the API. It answers only on loopback, to its token."""

import os
import secrets
import socket
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from eventplan.domain.errors import ConfigurationError, EventplanError
from eventplan.frontends.web.actions import Actions
from eventplan.frontends.web.answers import json_answer, refusal
from eventplan.frontends.web.api import Api
from eventplan.frontends.web.queries import KnownQuery
from eventplan.frontends.web.screens import Screens
from eventplan.project import Project, plans_of
from eventplan.views.page.document import page, resource

_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
]


class _Guard:
    """The token keeps out other users of the machine. Host and Origin keep out other sites in the user's browser."""

    def __init__(self, app: ASGIApp, port: int, token: str) -> None:
        self._app = app
        self._token = token.encode()
        self._hosts = {f"{name}:{port}" for name in ("127.0.0.1", "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            await send({**message, "headers": [*message["headers"], *_HEADERS]} if "headers" in message else message)

        request = Request(scope)
        answer = self._app
        host = request.headers.get("host")
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if host not in self._hosts or request.headers.get("origin", f"http://{host}") != f"http://{host}":
            answer = json_answer({"error": "the Host or the Origin is not this server's", "hint": None}, 403)
        elif not secrets.compare_digest((bearer or request.query_params.get("token", "")).encode(), self._token):
            hint = "open the address that `eventplan serve` printed."
            answer = json_answer({"error": "the token is missing or wrong", "hint": hint}, 401)
            if scope["path"] == "/":
                answer = HTMLResponse(resource("refused.html"), 401)
        await answer(scope, receive, send_with_headers)


def _listen(project: Project, port: int) -> socket.socket:
    if not port:
        # The same port each time if it is free, so that an open page finds the server again.
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", 20000 + zlib.crc32(bytes(project.store)) % 10000))
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ConfigurationError(f"cannot listen on port {port}: {error.strerror}", "choose another --port.") from None


def _route(path: str, endpoint: Callable[..., object], method: str = "GET") -> Route:
    return Route(path, endpoint, methods=[method], middleware=[Middleware(KnownQuery, path=path)])


def routes(project: Project, screens: Screens, actions: Actions) -> list[Route]:
    api = Api(project)
    html = page()
    return [
        _route("/", lambda _: HTMLResponse(html)),
        _route("/api/v1/plans", api.plans),
        _route("/api/v1/plans/{id}", api.plan),
        _route("/api/v1/plans/{id}/{what}", api.plan),
        _route("/api/v1/plans/{id}/{what}", actions.on_plan, "POST"),
        _route("/api/v1/campaigns/{id}", api.campaign),
        _route("/api/v1/campaigns/{id}/{what}", actions.on_campaign, "POST"),
        _route("/page/list", screens.listing),
        _route("/page/needs", screens.needs),
        _route("/page/plans/{id}/{what}", screens.plan),
        _route("/page/campaigns/{id}/{what}", screens.campaign),
    ]


def serve(project: Project, port: int, on_ready: Callable[[str], object]) -> None:
    listener = _listen(project, port)
    # Sockets inherit this. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    port = listener.getsockname()[1]
    token = os.environ.get("EVENTPLAN_TOKEN") or secrets.token_urlsafe(24)
    screens = Screens(project)
    actions = Actions(project)
    # The page asks every second, and a team's repository need not be asked as often.
    plans_of(project).fresh_seconds = max(plans_of(project).fresh_seconds, 30)
    app = Starlette(
        routes=routes(project, screens, actions),
        middleware=[Middleware(_Guard, port=port, token=token)],
        exception_handlers={EventplanError: refusal, HTTPException: refusal},
    )
    config = uvicorn.Config(app, log_level="critical", lifespan="off", ws="none", timeout_graceful_shutdown=1)
    with listener:
        on_ready(f"http://127.0.0.1:{port}/?token={quote(token)}")
        threading.Thread(target=screens.read_ahead, name="eventplan-read-ahead", daemon=True).start()
        try:
            uvicorn.Server(config).run([listener])
        finally:
            actions.interrupt()
