"""What the decider is told: a user's requests, and news from the effects that it started."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import Struct

from eventplan.domain import events as ev
from eventplan.domain.candidates import Amending, Kept, Origin, Revision, Standing
from eventplan.domain.effects import Question
from eventplan.domain.failure import Failure
from eventplan.domain.ids import BlobId, Changes, JobKey, Record, TreeId
from eventplan.domain.sight import Sight
from eventplan.domain.state import PlanState
from eventplan.domain.work import Definition, Spec


class Request(Struct, frozen=True):
    """Something that a user asks for. Requests are carried out one after another."""


class Create(Request, frozen=True):
    """With `snapshot`, the plan starts from the project as it is, whatever `created` gives as its base."""

    created: ev.PlanCreated
    definitions: list[Definition]
    snapshot: bool
    dropped: tuple[str, ...] = ()


class Strategize(Request, frozen=True):
    pass


class QueueExecute(Request, frozen=True):
    pass


class Execute(Request, frozen=True):
    """With `instead`, that one subplan does the work, and the plan's own are dropped."""

    instead: Definition | None = None


class CarryOn(Request, frozen=True):
    """From wherever the plan stands to the end of its execute phase. With `lands`, on to its goal."""

    lands: bool = False


class Retry(Request, frozen=True):
    group: str | None = None


class Resolve(Request, frozen=True):
    how: ev.Resolving
    take: str | None = None
    # With no prompt yet.
    agent: Spec | None = None
    # A subplan, and its colliding files as the user has already edited them.
    edit: tuple[str, Changes] | None = None
    # As users see them. With none, `take` holds for every file in which that subplan collides.
    paths: tuple[str, ...] = ()


class Drop(Request, frozen=True):
    groups: tuple[str, ...]
    restore: bool = False
    rerun: bool = False


class Amend(Request, frozen=True):
    subplan: str
    how: Amending
    text: str | None = None
    rerun: bool = False
    # Editing that the user has already done.
    edit: Revision | None = None


class Rebase(Request, frozen=True):
    onto: str | None = None
    rerun: bool = False


class Cancel(Request, frozen=True):
    """It does not wait its turn: whatever is being carried out hears it at once."""

    group: str | None = None
    # It was put to a runner first, which has ended since.
    runner_heard: bool = False


class Deliver(Request, frozen=True):
    branch: str | None = None
    partial: bool = False
    check: bool = True
    squash: bool = False
    signoff: bool = False
    update: bool = False

    @property
    def kind(self) -> ev.DeliveryKind:
        return ev.DeliveryKind.FILES if self.branch is None else ev.DeliveryKind.BRANCH

    def must_check(self, plan: PlanState, landing: TreeId | None) -> bool:
        return self.check and plan.can_be_checked and not plan.is_checked(landing)


class Publish(Deliver, frozen=True):
    remote: str | None = None
    draft: bool = False
    forge: str | None = None
    forge_url: str | None = None
    # False where `branch` was made up from the plan's name, which other people's plans may have too.
    named: bool = True

    @property
    def kind(self) -> ev.DeliveryKind:
        return ev.DeliveryKind.PULL_REQUEST


class NoteEnding(Request, frozen=True):
    """The forge was seen to have closed or merged the pull request."""

    ended: ev.PullRequestEnded


class CheckPullRequest(Request, frozen=True):
    """`origin` is the pull request's base, as it is on the forge."""

    checking: ev.PullRequestChecking
    origin: Origin


class Undo(Request, frozen=True):
    pass


class Recover(Request, frozen=True):
    """Settle a delivery whose process died."""


class Collect(Request, frozen=True):
    """`version` is the plan's when it was found to be due."""

    version: int


class Interrupt:
    """Stop now, and leave the plan ready to resume."""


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


class Answer(NamedTuple):
    """What came of a question: its value, or the exception that its performer raised."""

    question: Question[Any]
    value: Any = None
    error: BaseException | None = None


Command = Request | Interrupt | Began | Reported | Ended | Answer | ev.DriverRan
