"""The query parameters that each route takes. Any other is refused, as is one that is empty or repeated."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from eventplan.domain.errors import ValidationError

# For GET, beside `token`. A POST has its fields in its body.
QUERIES: dict[str, tuple[str, ...]] = {
    "/": (),
    "/api/v1/plans": ("limit",),
    "/api/v1/plans/{id}": ("at",),
    "/api/v1/plans/{id}/verify": (),
    "/api/v1/plans/{id}/diff": ("subplan", "at", "resource"),
    "/api/v1/plans/{id}/logs": ("subplan",),
    "/api/v1/plans/{id}/events": ("after",),
    "/api/v1/campaigns/{id}": (),
    "/page/list": (),
    "/page/needs": (),
    "/page/plans/{id}/pulse": (),
    "/page/plans/{id}/progress": ("at",),
    "/page/plans/{id}/view": ("at",),
    "/page/plans/{id}/subplan": ("at", "subplan"),
    "/page/plans/{id}/changes": ("at", "subplan", "rival", "since", "file"),
    "/page/plans/{id}/conflicts": ("at", "subplan"),
    "/page/plans/{id}/text": ("at", "subplan", "path"),
    "/page/plans/{id}/output": ("stored", "subplan", "attempt"),
    "/page/plans/{id}/search": ("at", "words"),
    "/page/campaigns/{id}/view": (),
    "/page/campaigns/{id}/changes": (),
}


class KnownQuery:
    """Stands before the route whose pattern is `path`."""

    def __init__(self, app: ASGIApp, path: str) -> None:
        self._app = app
        self._path = path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        known = self._known(request)
        for name, value in request.query_params.multi_items():
            if name != "token" and name not in known:
                hint = f"it takes {', '.join(known) or 'none'}."
                raise ValidationError(f"this route takes no query parameter `{name}`", hint)
            if len(request.query_params.getlist(name)) > 1:
                raise ValidationError(f"`{name}` is given twice", "give it one value.")
            if not value:
                raise ValidationError(f"`{name}` is empty", "give it a value, or leave it out.")
        await self._app(scope, receive, send)

    def _known(self, request: Request) -> tuple[str, ...]:
        if request.method == "POST":
            return ()
        path = self._path.replace("{what}", request.path_params.get("what", ""))
        if path not in QUERIES:
            raise HTTPException(404)
        return QUERIES[path]
