"""Collisions as callers get them."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import to_builtins

from eventplan.domain.candidates import Collision, display_path
from eventplan.domain.ids import Record


@dataclass(slots=True)
class Conflict:
    """A collision at one path. Each hunk has a `line` and the text of `ours` (merged so far) and `theirs`."""

    path: str
    subplans: list[str]
    kind: str
    hunks: list[Record]
    note: str | None = None


def conflicts_of(collisions: Sequence[Collision]) -> list[Conflict]:
    return [Conflict(display_path(c.path), list(c.subplans), c.kind, to_builtins(c.hunks), c.note) for c in collisions]


def places(conflicts: list[Conflict]) -> str:
    return ", ".join(
        f"{c.path}:{c.hunks[0]['line']}" if c.hunks else f"{c.path} ({c.note or c.kind})" for c in conflicts[:10]
    )
