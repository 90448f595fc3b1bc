"""Where a plan's result goes. A delivery lives until its pull request ends, and each landing on it is a shipment."""

from enum import StrEnum

from msgspec import Struct, field

from eventplan.domain import events as ev
from eventplan.domain.ids import TreeId
from eventplan.domain.pieces import Piece
from eventplan.domain.pulls import PullRequestTarget, Remark, Seen


class DeliveryState(StrEnum):
    WANTED = "wanted"
    CHECKING = "checking"
    LANDING = "landing"
    LANDED = "landed"
    UNDOING = "undoing"
    UNDONE = "undone"
    OPEN = "open"
    MERGING = "merging"
    MERGED = "merged"
    CLOSED = "closed"
    REPLACED = "replaced"


class Progress(StrEnum):
    """How far a shipment got, as `status` says it."""

    NEW = "new"
    CHECKING = "checking"
    REFUSED = "refused"
    PROCESSING = "processing"
    COMPLETE = "complete"
    ERRORED = "errored"
    UNDOING = "undoing"
    UNDONE = "undone"
    CLOSED = "closed"
    MERGED = "merged"
    REPLACED = "replaced"


class Shipment(Struct):
    """One landing of the result. `version` is that of its `apply_started`, once it has one."""

    delivery: int
    kind: ev.DeliveryKind
    branch: str | None
    base: TreeId
    state: Progress = Progress.NEW
    version: int = 0
    landed: TreeId | None = None
    journal: ev.ApplyStarted | None = None
    undo: ev.UndoStarted | None = None
    error: str | None = None
    url: str | None = None
    # For a piece: its change and its files then, and how many amendments each subplan had.
    held: Piece | None = None
    amendments: dict[str, int] = {}

    @property
    def is_complete(self) -> bool:
        done = self.state in (Progress.COMPLETE, Progress.CLOSED, Progress.MERGED, Progress.REPLACED)
        return done and self.journal is not None

    @property
    def started(self) -> ev.ApplyStarted:
        assert self.journal is not None
        return self.journal

    @property
    def open_journal(self) -> ev.JournalFact:
        return self.undo if self.undo and self.state is Progress.UNDOING else self.started


class Delivery(Struct):
    """The user's files, a branch, or a pull request. Its `id` counts from 1 within its plan."""

    id: int
    kind: ev.DeliveryKind
    branch: str | None
    piece: str | None = None
    state: DeliveryState = DeliveryState.WANTED
    url: str | None = None
    # The last shipment that it was given, and the last that began, which a crash may have left half done.
    shipped: Shipment | None = None
    journal: ev.ApplyStarted | None = None
    # Its branch's commit, as eventplan pushed it or took it in.
    head: str | None = None
    # Someone else has pushed to it, so no commit of it is ever replaced.
    grows: bool = False
    seen: Seen = field(default_factory=Seen)
    # Why the forge did not merge this head when it was last asked.
    deferred: ev.MergeDeferred | None = None
    deferred_at: str = ""
    # A repair has left a comment to a person, and no one has pushed since.
    needs_a_person: bool = False
    # The remarks, and the heads with red CI, that a repair has been given.
    handled: set[str] = set()
    repairs: int = 0
    # The plan that has it now.
    successor: str | None = None
    linked: ev.PullRequestLinked | None = None
    # With the versions of their events.
    unanswered: list[tuple[int, ev.FeedbackHandled]] = []

    @property
    def target(self) -> PullRequestTarget:
        assert self.journal is not None
        assert self.journal.pull_request is not None
        return self.journal.pull_request

    @property
    def is_open(self) -> bool:
        """As it was last seen."""
        ended = DeliveryState.MERGED, DeliveryState.CLOSED, DeliveryState.REPLACED
        return self.url is not None and self.state not in ended

    @property
    def is_half_pushed(self) -> bool:
        """Its last push began, and is not known to have ended."""
        return self.shipped is None or self.shipped.journal is not self.journal

    @property
    def is_behind(self) -> bool:
        return self.seen.behind or bool(self.deferred and self.deferred.behind)

    @property
    def is_queued(self) -> bool:
        return bool(self.deferred and self.deferred.queued)

    def unhandled_remarks(self) -> list[Remark]:
        """Those that a repair may be given: only words from people who may push."""
        return [one for one in self.seen.remarks if one.trusted and one.asks and one.id not in self.handled]


def is_one_pull_request(url: str | None, other: str | None) -> bool:
    """Of one repository, whose name may have changed between the two."""
    return bool(url and other and url.rpartition("/")[2] == other.rpartition("/")[2])
