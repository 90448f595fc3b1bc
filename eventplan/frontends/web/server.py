"""The server: the page, and the JSON API that docs/web.md describes. It answers only on loopback, to its token."""

import json
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any
from urllib.parse import quote

import pydantic
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from eventplan.domain.errors import ConfigurationError, EventplanError, StoreError, ValidationError
from eventplan.domain.ids import AttemptKey
from eventplan.frontends.background import in_background
from eventplan.project import Project, plans_of
from eventplan.store.store import Store
from eventplan.views.page.view import diff_text, output_text, page, view
from eventplan.views.status import to_json

_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
]
_MAX_BODY_BYTES = 1 << 16
# The fields that each action takes.
_ACTIONS = {
    "cancel": {"subplan"},
    "resume": set(),
    "retry": {"subplan"},
    "resolve": {"rerun", "take"},
    "apply": {"branch", "partial", "no_check"},
    "undo": set[str](),
}


class _Options(pydantic.BaseModel, extra="forbid", strict=True):
    subplan: str | None = None
    rerun: bool = False
    take: str | None = None
    branch: str | None = None
    partial: bool = False
    no_check: bool = False


def _json(value: object, code: int = 200) -> Response:
    return Response(json.dumps(to_json(value)), code, media_type="application/json")


def _refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail, "hint": None}, error.status_code)
    code = 400 if isinstance(error, ValidationError) else 500 if isinstance(error, StoreError) else 409
    return _json({"error": str(error), "hint": getattr(error, "hint", None)}, code)


class _Guard:
    """The token keeps out other users of the machine. Host and Origin keep out other sites in the user's browser."""

    def __init__(self, app: ASGIApp, port: int, token: str) -> None:
        self._app, self._token = app, token.encode()
        self._hosts = {f"{name}:{port}" for name in ("127.0.0.1", "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            await send({**message, "headers": [*message["headers"], *_HEADERS]} if "headers" in message else message)

        request, answer = Request(scope), self._app
        host, bearer = request.headers.get("host"), request.headers.get("authorization", "").removeprefix("Bearer ")
        if host not in self._hosts or request.headers.get("origin", f"http://{host}") != f"http://{host}":
            answer = _json({"error": "the Host or the Origin is not this server's", "hint": None}, 403)
        elif not secrets.compare_digest((bearer or request.query_params.get("token", "")).encode(), self._token):
            hint = "open the address that `eventplan serve` printed."
            answer = _json({"error": "the token is missing or wrong", "hint": hint}, 401)
        await answer(scope, receive, send_with_headers)


def _number(text: str | None, name: str) -> int | None:
    if text is not None and not (text.isdecimal() and len(text) < 18):
        raise ValidationError(f"{name} must be a whole number")
    return None if text is None else int(text)


class _Api:
    def __init__(self, project: Project) -> None:
        self._project = project

    def _find(self, request: Request) -> tuple[Store, str]:
        try:
            return plans_of(self._project).find(request.path_params["id"])
        except StoreError:
            raise
        except EventplanError as error:
            raise HTTPException(404, str(error)) from None

    def plans(self, request: Request) -> Response:
        limit = _number(request.query_params.get("limit"), "limit")
        return _json([plan._asdict() for plan in self._project.list(limit=limit)])

    def read(self, request: Request) -> Response:
        project, query = self._project, request.query_params
        store, plan_id = self._find(request)
        at, name = _number(query.get("at"), "at"), query.get("subplan")
        match request.path_params.get("what"):
            case None:
                return _json(project.status(plan_id, at=at))
            case "verify":
                return _json(project.verify(plan_id))
            case "diff":
                return Response(
                    project.diff(plan_id, subplan=name, at=at, resource=query.get("resource")), media_type="text/plain"
                )
            case "logs":
                if name:
                    store.load(plan_id).select(name)  # refuse before the answer has begun
                return StreamingResponse(project.logs(plan_id, subplan=name), media_type="text/plain")
            case "events":
                after = _number(request.headers.get("last-event-id") or query.get("after"), "the position") or 0
                return StreamingResponse(self._events(plan_id, after), media_type="text/event-stream")
        raise HTTPException(404)

    def for_the_page(self, request: Request) -> Response:
        query = request.query_params
        store, plan_id = self._find(request)
        at, name = _number(query.get("at"), "at"), query.get("subplan")
        match request.path_params["what"]:
            case "view":
                return _json(view(store, plan_id, at))
            case "diff":
                plan = store.load(plan_id, at)
                return _json(diff_text(store, plan, plan.find(name) if name else None))
            case "output":
                stored, attempt = query.get("stored"), _number(query.get("attempt"), "attempt")
                if stored and not (len(stored) == 40 and stored.isalnum()):
                    raise ValidationError("stored must be a hash")
                return _json(
                    output_text(store, plan_id, AttemptKey(name, attempt) if name and attempt else None, stored)
                )
        raise HTTPException(404)

    async def _events(self, plan_id: str, after: int) -> AsyncIterator[str]:
        """Read from the log at the client's pace. The stream ends with the run, and a browser then asks again."""
        yield "retry: 1000\n\n"
        async for event in self._project.events(plan_id, after=after, follow=True):
            yield f"id: {event.position}\ndata: {json.dumps(event.to_json())}\n\n"

    async def act(self, request: Request) -> Response:
        if (action := request.path_params["what"]) not in _ACTIONS:
            raise HTTPException(404)
        body = b""
        async for piece in request.stream():
            if len(body := body + piece) > _MAX_BODY_BYTES:
                raise HTTPException(413)
        try:
            options = _Options.model_validate_json(body or b"{}").model_dump(exclude_unset=True)
        except pydantic.ValidationError as error:
            raise ValidationError(f"bad request body: {error.errors()[0]['msg']}", "send a JSON object.") from None
        if unknown := options.keys() - _ACTIONS[action]:
            raise ValidationError(f"{action} takes no `{min(unknown)}`")
        return await run_in_threadpool(self._act, request, action, options)

    def _act(self, request: Request, action: str, options: dict[str, Any]) -> Response:
        call = partial(getattr(self._project, action), self._find(request)[1], **options)
        if action in ("resume", "retry", "resolve"):
            return _json(self._project.status(in_background(call)[0]), 202)
        return _json(call())


def serve(project: Project, port: int, on_ready: Callable[[str], object]) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ConfigurationError(f"cannot listen on port {port}: {error.strerror}", "choose another --port.") from None
    port, token = listener.getsockname()[1], os.environ.get("EVENTPLAN_TOKEN") or secrets.token_urlsafe(24)
    api, html = _Api(project), page()
    app = Starlette(
        routes=[
            Route("/", lambda _: HTMLResponse(html)),
            Route("/api/v1/plans", api.plans),
            Route("/api/v1/plans/{id}", api.read),
            Route("/api/v1/plans/{id}/{what}", api.read),
            Route("/api/v1/plans/{id}/{what}", api.act, methods=["POST"]),
            Route("/page/{id}/{what}", api.for_the_page),
        ],
        middleware=[Middleware(_Guard, port=port, token=token)],
        exception_handlers={EventplanError: _refusal, HTTPException: _refusal},
    )
    config = uvicorn.Config(app, log_level="critical", lifespan="off", ws="none", timeout_graceful_shutdown=1)
    with listener:
        on_ready(f"http://127.0.0.1:{port}/?token={quote(token)}")
        uvicorn.Server(config).run([listener])
