"""What a job tells of itself."""

from dataclasses import dataclass
from typing import NamedTuple

from eventplan.domain import events as ev
from eventplan.domain.candidates import Kept, Standing
from eventplan.domain.failure import Failure
from eventplan.domain.ids import BlobId, JobKey, Record, TreeId
from eventplan.domain.sight import Sight
from eventplan.domain.work import Definition


class Began(NamedTuple):
    """The job's own work begins now, and so does its timeout."""

    key: JobKey


class Reported(NamedTuple):
    key: JobKey
    kind: str
    detail: Record


@dataclass(slots=True)
class Ended:
    """A job is over. A worker says this exactly once for each launch, also after a `Stop`."""

    key: JobKey
    failure: Failure | None = None
    tree: TreeId | None = None
    base: TreeId | None = None
    output: BlobId | None = None
    worker: str | None = None
    # It was cut short from outside, which is no fault of its own.
    lost: bool = False
    spawn: BlobId | None = None
    spawned: tuple[Definition, ...] = ()
    # What it spawned passed a limit.
    runaway: bool = False
    # What weakens the verdict of its checks.
    warnings: tuple[str, ...] = ()
    sight: Sight | None = None
    tool_calls: list[Record] | None = None
    reuse_key: str | None = None
    source: ev.Source | None = None
    kept: Kept | None = None
    rival: str | None = None
    score: float | None = None
    standing: Standing | None = None
    rewritten: list[str] | None = None
