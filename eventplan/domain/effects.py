"""What the decider asks for. engine/performing/performers.py says who does each."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct

from eventplan.domain import events as ev
from eventplan.domain.candidates import (
    Candidate,
    Evaluation,
    Kept,
    Merge,
    Origin,
    Outcome,
    Pending,
    Resolution,
    Revision,
    Side,
)
from eventplan.domain.errors import MergeConflictError
from eventplan.domain.failure import Failure
from eventplan.domain.ids import Changes, JobKey, TreeId
from eventplan.domain.news import Ended
from eventplan.domain.pieces import Piece
from eventplan.domain.requests import Deliver, Publish
from eventplan.domain.work import Definition, PrepareStep, Spec

T = TypeVar("T")


class UnderReview(NamedTuple):
    task: Spec
    worked: ev.AttemptWorked


class RunJob(NamedTuple):
    """Do what `spec` says. The result counts from `tree`, and the work goes on from `start`, if there is one."""

    key: JobKey
    tree: TreeId
    spec: Spec
    kept: tuple[Kept, ...] = ()
    start: TreeId | None = None
    # In place of the plan's steps.
    prepare: list[PrepareStep] | None = None
    # What a forge said, for EVENTPLAN_FEEDBACK.
    feedback: str | None = None
    reviews: UnderReview | None = None
    # The dollars that its agent may spend.
    budget: float | None = None


class Stop(NamedTuple):
    key: JobKey


class Question(Struct, Generic[T], eq=False):
    """An effect that is answered once, with a T."""


class TakeSnapshot(Question[Origin]):
    """The project as it is, or as it would be with `ref` checked out."""

    ref: str | None = None


class ExpandAgain(Question[list[Definition]]):
    """The plan's subplans, as they would be on another base."""

    base: TreeId


class StartOfBuild(Question[TreeId | None]):
    """The files from which a subplan must build again, for what it kept to go with `tree`. None if it does already."""

    subplan: str
    tree: TreeId


class AskStrategist(Question[ev.StrategizeComplete | Exception]):
    pass


class OpenWorkers(Question[list[ev.Fact]]):
    """Get ready to run jobs on trees that are near this origin, or with None any. The answer describes the set-up."""

    origin: Origin | None


class DriverOrder(NamedTuple):
    """A command that a merge cannot do without. `blank` is its outcome, with no result in it yet."""

    blank: Outcome
    spec: Spec
    tree: TreeId
    prepare: list[PrepareStep]
    seconds: float
    # For `regenerate`, the patterns of the files that it makes.
    makes: list[str] | None = None


class NeedsDriverError(Exception):
    """Any question that merges may raise this. The decider runs the command as a job, and then asks again."""

    def __init__(self, order: DriverOrder) -> None:
        self.order = order


class PauseError(Exception):
    """Any question that talks to a forge may raise this. The decider waits, on a timer, and then asks again."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class ReadOutcome(Question[None]):
    """Take a driver's result from the files that its job left."""

    order: DriverOrder
    ended: Ended


class Commit(Question[None]):
    """It is answered once all that was recorded so far is durable."""


class EndLeftovers(Question[None]):
    """End what a dead runner left running."""


class Salvage(Question[dict[JobKey, TreeId]]):
    """What these attempts had written when their runner died, where that can still be had."""

    keys: list[JobKey]


class MergeRevision(Question[Merge]):
    """With `sides`, collisions at those paths are settled so. If that leaves none, the answer holds the resolution."""

    tree: TreeId
    pending: Pending
    revision: Revision
    resolutions: Mapping[str, Resolution]
    sides: Mapping[str, Side] | None = None


class UnfinishedError(MergeConflictError):
    """An editor left some files settled, and others not."""

    def __init__(self, message: str, hint: str, draft: Revision, finished: list[str]) -> None:
        super().__init__(message, hint)
        self.draft = draft
        self.finished = finished


class EditConflicts(Question[Merge]):
    """Settle a merge as `edited` has it. The answer holds the resolution."""

    tree: TreeId
    pending: Pending
    revision: Revision
    edited: TreeId | None = None
    # Or only the files that differ from the merge with markers.
    files: Changes | None = None
    # Collisions for which a side was chosen before, and what an editor left before.
    sides: Mapping[str, Side] | None = None
    draft: Revision | None = None
    # The exit code of the editor that made `edited`, if one did.
    editor_code: int | None = None


class Marked(NamedTuple):
    """`tree` holds what an editor left before, and `plain` does not."""

    tree: TreeId
    paths: list[str]
    plain: TreeId


class Edited(NamedTuple):
    code: int
    tree: TreeId


class OpenEditor(Question[Edited]):
    tree: TreeId
    paths: list[str]


class MarkConflicts(Question[Marked]):
    """The merge with both sides between markers, where they collide."""

    tree: TreeId
    pending: Pending
    revision: Revision
    sides: Mapping[str, Side] | None = None
    draft: Revision | None = None


class EditRevision(Question[TreeId]):
    """Have the user edit the files that a revision changed."""

    revision: Revision


class Carry(NamedTuple):
    merge: Merge
    tree: TreeId


class CarryAmendment(Question[Carry]):
    """Merge an amendment by lines onto a new result, whatever the plan's strategy. `sides` settle collisions."""

    tree: TreeId
    amendment: Revision
    resolutions: Mapping[str, Resolution]
    sides: Mapping[str, Side] | None = None


class Evaluate(Question[Evaluation]):
    candidate: Candidate


class Start(NamedTuple):
    """`tree` is None if the dependencies conflict. `reused` is an earlier result that can stand in for a run on it."""

    tree: TreeId | None
    reused: Ended | None = None
    # For an approval: a hash of the lines that the tree adds to the base, and removes.
    lines: str = ""
    # The same for each file, if the plan is split.
    parts: tuple[str, ...] = ()


class PrepareStart(Question[Start]):
    subplan: str
    spec: Spec
    candidate: Candidate
    look_up: bool
    kept: tuple[Kept, ...]


class Summary(NamedTuple):
    fact: ev.MergeComplete
    changeset_id: str
    # A change to a protected path.
    violation: Failure | None


class Summarise(Question[Summary]):
    """Write what has merged as a tree, and compare it with the base."""


class Landing(NamedTuple):
    """What a delivery would land. It has a journal unless `tree` must first be checked, in sandboxes near `origin`."""

    tree: TreeId | None
    origin: Origin
    journal: ev.ApplyStarted | None = None


class OvertakenError(MergeConflictError):
    """People have pushed to the plan's own pull request, or ended it, since it was last looked at."""


class PrepareDelivery(Question[Landing | ev.PullRequestEnded | None]):
    """The answer is None if this result has already landed there."""

    request: Deliver


class PreviewDelivery(Question[Any]):
    """What publishing would do."""

    request: Publish


class Divide(Question[list[Piece]]):
    """The result's pieces, with each file left in the piece that has it now. `request` says which forge it is for."""

    request: Publish


class Compose(Question[Piece]):
    """These pieces as one, under the first's name."""

    pieces: list[Piece]


class Narrow(Question[dict[str, ev.SubplanNarrowed]]):
    """What is left of each subplan's work without these pieces, which have merged."""

    names: list[str]


class PrepareUndo(Question[ev.UndoStarted]):
    pass


class Written(NamedTuple):
    """`error` says why it was rolled back, and `refusal` is what the caller is to get."""

    error: str | None = None
    refusal: BaseException | None = None
    url: str | None = None


class Write(Question[Written | None]):
    """Carry out the journal that was just committed, or the rest of one. None if that is another checkout's to do."""

    after_crash: bool = False


Effect = RunJob | Stop | Question[Any]
