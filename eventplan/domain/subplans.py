"""A subplan's state, and its attempts'."""

from collections import Counter
from collections.abc import Mapping, Sequence
from enum import StrEnum

from msgspec import Struct, field

from eventplan.domain import events as ev
from eventplan.domain.candidates import (
    Amendment,
    Collision,
    Kept,
    Owed,
    Resolution,
    Revision,
    Side,
    Standing,
)
from eventplan.domain.errors import ValidationError
from eventplan.domain.failure import Failure
from eventplan.domain.ids import EMPTY, BlobId, Changes, Record, TreeId, Values
from eventplan.domain.work import Spec


class SubplanState(StrEnum):
    NEW = "new"
    QUEUED = "queued"
    PROCESSING = "processing"
    COMPLETE = "complete"
    MERGED = "merged"
    CONFLICTED = "conflicted"
    ERRORED = "errored"
    CANCELLED = "cancelled"
    DROPPED = "dropped"
    WITHDRAWN = "withdrawn"


class AttemptState(StrEnum):
    NEW = "new"
    PROCESSING = "processing"
    COMPLETE = "complete"
    ERRORED = "errored"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"


SUCCEEDED = (SubplanState.COMPLETE, SubplanState.MERGED)


FAILED = (SubplanState.ERRORED, SubplanState.CANCELLED)


UNFINISHED = (SubplanState.QUEUED, SubplanState.PROCESSING)


class Attempt(Struct, gc=False):
    """One try of a subplan. `tree` is what it left, and `output` names what it printed."""

    number: int
    start_tree: TreeId
    started_at: str
    state: AttemptState = AttemptState.NEW
    ended_at: str | None = None
    failure: Failure | None = None
    tree: TreeId | None = None
    output: BlobId | None = None
    worker: str | None = None
    rival: str | None = None
    standing: Standing | None = None
    kept: Kept | None = None
    values: Values | None = None
    # The attempt whose files it went on from, and why it was itself cut short.
    continues: int | None = None
    cut: ev.InterruptReason | None = None
    # What it gave to its reviewer.
    worked: ev.AttemptWorked | None = None
    approval: ev.Approval | None = None


class Race(Struct, gc=False):
    """A subplan's attempts that run side by side."""

    # How many have begun in its present race, their rivals, and those that have passed.
    begun: int = 0
    entered: tuple[str | None, ...] = ()
    passed: tuple[ev.AttemptPassed, ...] = ()
    # The rival whose result stands.
    winner: str | None = None


class Turn(Struct, gc=False):
    """A subplan's place in the merge line."""

    # Versions of the events that ended and merged it: they give the two orders.
    ended: int = 0
    merged: int = 0
    # How often the merge line had started over when it merged. Later candidates keep that order.
    lap: int = 0
    # It starts from the merged tree when its turn comes, not from its dependencies alone.
    on_top: bool = False
    # It ran on top of the merged tree, and so saw more than it needs.
    saw_merged: bool = False


class Trouble(Struct, gc=False):
    """Why a subplan has no result."""

    error: str | None = None
    blocked_by: str | None = None
    failures: int = 0
    crashes: int = 0
    # How often its agent has stopped short, or met a rate limit, in this try.
    stalls: int = 0
    # What it waits for a person to answer, and their refusal.
    asking: ev.SubplanAsked | None = None
    rejection: ev.SubplanAnswered | None = None
    cancelling: bool = False
    # Why `on_failure` dropped it.
    guilt: str | None = None


class Clash(Struct, gc=False):
    """A subplan's collisions with what merged before it, and how they were settled."""

    conflicts: list[Collision] | None = None
    # The side that was chosen for some files of its present conflict.
    taken: Mapping[str, Side] | None = None
    # Those collisions, so that the choice stands when they come up again in a later candidate.
    chosen: tuple[tuple[Collision, Side], ...] = ()
    # The files of its conflict with their markers, and as an editor left them unfinished.
    draft: Revision | None = None
    resolution: Resolution | None = None
    lost_resolution: bool = False
    # The keys of the drivers' outcomes that its merge used.
    driven: Sequence[str] = ()


class Corrections(Struct, gc=False):
    """What people have done to a subplan's result."""

    # Each try at amending it, and how many attempts it had had at the last that stood.
    tries: tuple[ev.SubplanAmended | ev.AmendmentFailed, ...] = ()
    after: int = -1
    # Its amendments that its revision does not hold, as it has run again since.
    lacks: tuple[Amendment, ...] = ()
    # What its amended result has yet to pass, and what was printed when it last did not.
    owes: Owed | None = None
    refusal: BlobId | None = None
    # The tree on which it passed, once they had been merged onto a new run.
    passed: TreeId | None = None
    # Whether its present rival's result is corrected, and the corrected results of rivals not taken now.
    to_the_winner: bool = False
    set_aside: Mapping[str, Revision] | None = None


class Subplan(Struct):
    name: str
    rank: tuple[int, ...]
    needs: list[str]
    spec: Spec
    parent: str | None
    dependents: list[str]
    attempts: list[Attempt]
    state: SubplanState = SubplanState.NEW
    version: int = 0
    # For a repair, the checks that it is to mend.
    mends: list[ev.BrokenCheck] | None = None

    # Its latest result, and the attempt that made it, or else the event that reused it.
    start_tree: TreeId = EMPTY
    revision: Revision | None = None
    made_by: int | None = None
    reused: ev.SubplanReused | None = None
    kept: Kept | None = None
    changes: Changes | None = None
    reports: list[ev.AgentReported] | None = None
    tool_calls: list[Record] | None = None
    values: Values | None = None
    # Its definition as it was queued, once `spec` has been filled with values.
    template: Spec | None = None
    # How many of its attempts were for an earlier result, or other values. No later one goes on from their files.
    bygones: int = 0
    # Its revision was made for an earlier candidate, so it may count from files that are no longer there.
    carried: bool = False
    # It had finished when the plan was cancelled, so its revision stands if the plan goes on.
    shelved: bool = False
    # Some or all of what it wrote is in the base now, by a piece that was merged.
    has_landed: bool = False

    race: Race = field(default_factory=Race)
    turn: Turn = field(default_factory=Turn)
    trouble: Trouble = field(default_factory=Trouble)
    clash: Clash = field(default_factory=Clash)
    corrections: Corrections = field(default_factory=Corrections)

    @property
    def is_added(self) -> bool:
        """A repair or an addendum: it lies on top of the plan's own subplans."""
        return bool(self.mends) or self.spec.addendum

    @property
    def winning_spec(self) -> Spec:
        return self.spec.of(self.race.winner)

    @property
    def last_rival(self) -> str | None:
        """The winner, or else the last that left any files."""
        return self.race.winner or next((one.rival for one in reversed(self.attempts) if one.tree), None)

    def passed_on(self, tree: TreeId) -> tuple[ev.AttemptPassed, ...]:
        """Those that need not run again after an interruption. What one spawned was only read into memory."""
        return tuple(one for one in self.race.passed if not one.spawn and self.attempt(one.attempt).start_tree == tree)

    def attempt(self, number: int | None) -> Attempt:
        assert number is not None
        return self.attempts[number - 1]

    def next_rival(self, tree: TreeId) -> str | None:
        if not self.spec.rivals:
            return None
        racing = self.state is SubplanState.PROCESSING
        entered = Counter(
            self.race.entered if racing else [self.attempt(one.attempt).rival for one in self.passed_on(tree)]
        )
        return min(self.spec.rival_names, key=entered.__getitem__)

    def attempt_of(self, rival: str) -> Attempt | None:
        """The one that stands for it: its best in the last race, or else its last."""
        if rival not in self.spec.rival_names:
            hint = f"its rivals are {', '.join(self.spec.rival_names)}." if self.spec.rivals else "it has no `rivals`."
            raise ValidationError(f'subplan "{self.name}" has no rival "{rival}"', hint)
        own = [attempt for attempt in self.attempts if attempt.rival == rival][-self.spec.attempts_in_parallel :]
        passed = [attempt for attempt in own if attempt.state is AttemptState.COMPLETE]
        return max(passed, key=lambda one: (one.standing and one.standing.score) or 0, default=own[-1] if own else None)

    @property
    def latest(self) -> Revision | None:
        """What it last wrote, even if it then failed."""
        stands = self.state in (*SUCCEEDED, SubplanState.CONFLICTED) or self.carried or self.corrections.owes
        if self.revision and (stands or self.corrections.after == len(self.attempts)):
            return self.revision
        return next((Revision(one.start_tree, one.tree) for one in reversed(self.attempts) if one.tree), None)

    @property
    def can_run_again(self) -> bool:
        """To settle its conflict. That cannot help against its amendment, and would undo what a person chose."""
        return not self.corrections.lacks and all(side is Side.THEIRS for side in (self.clash.taken or {}).values())

    @property
    def is_settled(self) -> bool:
        """Whether dependents can start from its result. One that the merge line may yet change is not."""
        return self.state is SubplanState.MERGED or (
            self.state is SubplanState.COMPLETE
            and not (self.carried or self.corrections.lacks or self.corrections.owes)
        )

    @property
    def as_queued(self) -> Spec:
        return self.template or self.spec

    @property
    def is_asking(self) -> bool:
        return self.trouble.asking is not None and self.state is SubplanState.QUEUED

    def lineage(self, number: int | None) -> list[Attempt]:
        """An attempt, then each one whose files it went on from."""
        found = []
        while number:
            found.append(self.attempt(number))
            number = found[-1].continues
        return found

    def running_attempts(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.state is AttemptState.PROCESSING]


def is_within(name: str, group: str) -> bool:
    return name == group or name.startswith((f"{group}/", f"{group}["))
