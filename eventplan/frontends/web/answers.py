"""What every route shares: reading its arguments, and answering or refusing in JSON."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from eventplan.domain.errors import EventplanError, StoreError, ValidationError
from eventplan.project import Project, plans_of
from eventplan.store.campaigns import find_campaign
from eventplan.store.store import Store
from eventplan.views.status import to_json


def json_answer(value: object, code: int = 200) -> Response:
    return Response(json.dumps(value, default=to_json), code, media_type="application/json")


def refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_answer({"error": error.detail, "hint": None}, error.status_code)
    if isinstance(error, ValidationError):
        code = 400
    elif isinstance(error, StoreError):
        code = 500
    else:
        code = 409
    return json_answer({"error": str(error), "hint": getattr(error, "hint", None)}, code)


def number(text: str | None, name: str) -> int | None:
    if text is not None and not (text.isdecimal() and len(text) < 18):
        raise ValidationError(f"{name} must be a whole number")
    return None if text is None else int(text)


@contextmanager
def _or_not_found() -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except EventplanError as error:
        raise HTTPException(404, str(error)) from None


def plan_of(project: Project, request: Request) -> tuple[Store, str]:
    with _or_not_found():
        return plans_of(project).find(request.path_params["id"])


def campaign_of(project: Project, request: Request) -> tuple[Store, str]:
    with _or_not_found():
        store = plans_of(project).open()
        return store, find_campaign(store, request.path_params["id"])
