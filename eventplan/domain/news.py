"""What a job tells of itself."""

from typing import NamedTuple

from msgspec import Struct

from eventplan.domain import events as ev
from eventplan.domain.candidates import Kept, Standing
from eventplan.domain.failure import Failure
from eventplan.domain.ids import BlobId, JobKey, Record, TreeId, Values
from eventplan.domain.sight import Sight
from eventplan.domain.work import Definition


class Began(NamedTuple):
    """The job's own work begins now, and so does its timeout."""

    key: JobKey


class Reported(NamedTuple):
    key: JobKey
    kind: str
    detail: Record


class Ended(Struct):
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
    values: Values | None = None
    # What its agent asked a person.
    question: str | None = None
    # It is a reviewer's, whose job has the key of the attempt that it judges.
    is_a_verdict: bool = False
    # For a result that is reused: the agents that wrote and reviewed it.
    agents: tuple[ev.AgentStarted, ...] = ()

    def take_on(self, worked: ev.AttemptWorked) -> None:
        """A review gives only a verdict. All else is the work's."""
        self.is_a_verdict = True
        self.tree = worked.tree
        self.spawn = None if self.failure else worked.spawn
        self.kept = worked.kept
        self.rewritten = worked.rewritten
        self.values = worked.values
        self.worker = worked.worker
        self.standing = worked.standing
        self.score = worked.standing.score if worked.standing and not self.failure else None

    def as_worked(self, attempt: int) -> ev.AttemptWorked:
        return ev.AttemptWorked(
            attempt=attempt,
            tree=self.tree,
            output=self.output,
            worker=self.worker,
            standing=self.standing,
            values=self.values,
            spawn=self.spawn,
            kept=self.kept,
            rewritten=self.rewritten,
        )
