"""Reading the JSON body of an action. Every field in it is used, or the request is refused."""

import json
import math
from typing import Any, Literal

import pydantic
from starlette.exceptions import HTTPException
from starlette.requests import Request

from eventplan.domain.errors import ValidationError

_MAX_BODY_BYTES = 1 << 16
_MAX_BODY_BYTES_WITH_FILES = 8 << 20


class _Options(pydantic.BaseModel, extra="forbid", strict=True):
    version: int | None = None
    subplan: str | list[str] | None = None
    rerun: bool = False
    take: str | None = None
    path: str | list[str] | None = None
    restore: bool = False
    command: str | None = None
    prompt: str | None = None
    files: dict[str, str] | None = None
    onto: str | None = None
    branch: str | None = None
    partial: bool = False
    no_check: bool = False
    squash: bool = False
    update: bool = False
    signoff: bool = False
    remote: str | None = None
    draft: bool = False
    dry_run: bool = False
    at: int | None = None
    merged: bool = False
    text: str | None = None
    approve: bool = False
    reject: str | None = None
    max_cost: float | Literal["inf"] | None = None
    max_tokens: int | Literal["inf"] | None = None
    piece: str | None = None
    repo: list[str] = []
    versions: dict[str, int] = {}


async def read_options(request: Request, action: str, allowed: set[str]) -> dict[str, Any]:
    """The fields that were sent, but for those that are null."""
    most = _MAX_BODY_BYTES_WITH_FILES if allowed & {"files", "repo"} else _MAX_BODY_BYTES
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > most:
            raise HTTPException(413)
    sent = _parsed(bytes(body) or b"{}", action, allowed)
    options = sent.model_dump(exclude_unset=True, exclude_none=True)
    for name, value in options.items():
        _require_usable(name, value)
    return options | {cap: math.inf for cap in ("max_cost", "max_tokens") if options.get(cap) == "inf"}


def _parsed(body: bytes, action: str, allowed: set[str]) -> _Options:
    takes = f"it takes {', '.join(sorted(allowed))}."
    try:
        sent = _Options.model_validate_json(body)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "extra_forbidden":
            raise ValidationError(f"{action} takes no `{first['loc'][0]}`", takes) from None
        if first["input"] == "":
            _require_usable(str(first["loc"][0]), "")
        where = f"`{first['loc'][0]}`: " if first["loc"] else ""
        raise ValidationError(f"bad request body: {where}{first['msg']}", "send a JSON object.") from None
    if unknown := sent.model_fields_set - allowed:
        raise ValidationError(f"{action} takes no `{min(unknown)}`", takes)
    # pydantic keeps the last of two equal keys, and does not say so.
    json.loads(body, object_pairs_hook=_require_distinct, parse_int=str)
    return sent


def _require_distinct(pairs: list[tuple[str, object]]) -> None:
    seen = set()
    for name, _ in pairs:
        if name in seen:
            raise ValidationError(f"`{name}` is given twice", "give it one value.")
        seen.add(name)


def _require_usable(name: str, value: object) -> None:
    items = value if isinstance(value, list) else [value]
    if not items or "" in items:
        raise ValidationError(f"`{name}` is empty", "give it a value, or leave it out.")
    if any(isinstance(item, str) and "\0" in item for item in items):
        raise ValidationError(f"`{name}` holds a NUL character", "take it out.")
