"""What the scheduler hears, what it asks for in return, and what it may look up."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from eventplan.domain.state import Changes, Pending, Record, Revision, Subplan


class Key(NamedTuple):
    subplan: str
    attempt: int


class Definition(NamedTuple):
    """A subplan once `foreach` and nesting are written out."""

    name: str
    needs: list[str]
    spec: Record


class Began(NamedTuple):
    """The attempt's own work begins now, and so does its timeout."""

    key: Key


class Reported(NamedTuple):
    key: Key
    kind: str
    detail: Record


@dataclass(slots=True)
class Ended:
    """An attempt is over. A worker says this exactly once for each launch, also after a `Stop`."""

    key: Key
    error: str | None = None
    tree: str | None = None
    base: str | None = None
    output: str | None = None
    worker: str | None = None
    # The worker went away, which is no fault of the subplan's.
    lost: bool = False
    spawn: str | None = None
    spawned: tuple[Definition, ...] = ()
    # What it spawned passed a limit.
    runaway: bool = False
    # What weakens the verdict of its checks.
    warnings: tuple[str, ...] = ()
    reuse_key: str | None = None
    source: Record | None = None


class Cancel(NamedTuple):
    subplan: str | None = None


class Interrupt:
    """Stop now, and leave the plan ready to resume."""


Stimulus = Began | Reported | Ended | Cancel | Interrupt


class Launch(NamedTuple):
    key: Key
    tree: str


class Stop(NamedTuple):
    key: Key


Effect = Launch | Stop


@dataclass(slots=True)
class Merge:
    """One merge's outcome. `changes` is empty unless it is clean or a side was favoured."""

    changes: Changes = field(default_factory=dict)
    conflicts: list[Record] = field(default_factory=list)
    discarded: list[Record] = field(default_factory=list)


class Merging(Protocol):
    """Functions of content hashes. They change nothing that anyone can see, so the core calls them directly."""

    def merge_revision(self, tree: str, pending: Pending, revision: Revision) -> Merge: ...

    def write(self, tree: str, pending: Changes) -> str: ...


class Reuse(Protocol):
    def __call__(self, sub: Subplan, tree: str) -> Ended | None:
        """Find an earlier result that can stand in for running `sub` on `tree`."""
