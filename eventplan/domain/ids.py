"""The names of jobs and of stored objects. A field of an object's type keeps it from `gc`, and in an export."""

from collections.abc import Iterator
from enum import StrEnum
from functools import cache
from typing import Annotated, Any, NamedTuple, NewType, get_args, get_type_hints

from msgspec import Struct

TreeId = NewType("TreeId", str)
BlobId = NewType("BlobId", str)
# A file in a tree.
Entry = Annotated[str, "MODE HASH"]
# Each path's new entry, or None where the path is deleted.
Changes = dict[str, Entry | None]
# Each path's old and new entries.
Diff = dict[str, tuple[Entry | None, Entry | None]]
# A subplan's outputs. Each is a list, with an item for each time that it was given.
Values = dict[str, list[str]]
# JSON whose shape is another program's to choose.
Record = dict[str, Any]

EMPTY = TreeId("4b825dc642cb6eb9a060e54bf8d69288fbee4904")


class JobKind(StrEnum):
    ATTEMPT = "attempt"
    CHECK = "check"
    # A subplan's own command again, for what it keeps and nothing else.
    BUILD = "build"
    AMENDMENT = "amendment"
    RESOLVER = "resolver"
    # Of an amendment. An attempt's review is a part of that attempt.
    REVIEW = "review"
    # A user's merge driver, or `regenerate`.
    DRIVER = "driver"
    # `[repair]`, for a review or for red CI. One for the plan's own checks is a subplan.
    REPAIR = "repair"
    # What is never logged: a recorded command that runs again to be compared, a shell, an editor.
    REPLAY = "replay"
    TERMINAL = "terminal"


class JobKey(NamedTuple):
    """An attempt's `number` counts within its subplan, and any other job's within its process."""

    kind: JobKind
    subplan: str
    number: int

    @classmethod
    def of_attempt(cls, subplan: str, number: int) -> "JobKey":
        return cls(JobKind.ATTEMPT, subplan, number)

    @property
    def is_attempt(self) -> bool:
        return self.kind is JobKind.ATTEMPT


def _leaf(hint: Any) -> Any:
    """The type of id, or of struct, that a field holds under any unions and containers."""
    if hint in (TreeId, BlobId, Entry) or (isinstance(hint, type) and issubclass(hint, Struct)):
        return hint
    return next(filter(None, map(_leaf, get_args(hint))), None)


@cache
def _naming_fields(kind: type) -> list[tuple[str, Any]]:
    hints = get_type_hints(kind, include_extras=True)
    return [(name, leaf) for name, hint in hints.items() if (leaf := _leaf(hint))]


def objects_in(value: object, leaf: Any = None) -> Iterator[tuple[str, bool]]:
    """Each object that a struct names, and whether it is a tree."""
    if isinstance(value, Struct):
        for name, inner in _naming_fields(type(value)):
            yield from objects_in(getattr(value, name), inner)
    elif isinstance(value, dict):
        for item in value.values():
            yield from objects_in(item, leaf)
    elif isinstance(value, list):
        for item in value:
            yield from objects_in(item, leaf)
    elif isinstance(value, str):
        yield value[-40:], leaf is TreeId
