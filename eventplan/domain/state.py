"""A plan's state. It changes only in fold.py, by events."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from operator import attrgetter

from eventplan.domain import events as ev
from eventplan.domain.candidates import (
    Amendment,
    Candidate,
    Collision,
    Kept,
    Origin,
    Outcome,
    Pending,
    Resolution,
    Revision,
    Side,
    Standing,
)
from eventplan.domain.deliveries import Delivery, Shipment
from eventplan.domain.errors import ValidationError, did_you_mean
from eventplan.domain.failure import Failure
from eventplan.domain.ids import EMPTY, BlobId, Changes, Record, TreeId
from eventplan.domain.work import Mode, Program, Settings, Spec


class Stage(StrEnum):
    """A plan's phase, and its state in that phase."""

    NEW = "new"
    STRATEGIZE_QUEUED = "strategize.queued"
    STRATEGIZING = "strategize.processing"
    STRATEGIZED = "strategize.complete"
    STRATEGIZE_ERRORED = "strategize.errored"
    STRATEGIZE_CANCELLED = "strategize.cancelled"
    QUEUED = "execute.queued"
    EXECUTING = "execute.processing"
    PASSED = "execute.complete"
    ERRORED = "execute.errored"
    CONFLICTED = "execute.conflicted"
    CANCELLED = "execute.cancelled"

    @property
    def phase(self) -> str:
        return self.partition(".")[0]

    @property
    def state(self) -> str:
        return self.partition(".")[2]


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


@dataclass(slots=True)
class Attempt:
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


@dataclass(slots=True)
class Subplan:
    name: str
    rank: tuple[int, ...]
    needs: list[str]
    spec: Spec
    parent: str | None
    dependents: list[str]
    attempts: list[Attempt]
    state: SubplanState = SubplanState.NEW
    version: int = 0
    start_tree: TreeId = EMPTY
    # Its latest result, and the attempt that made it, or else the event that reused it.
    revision: Revision | None = None
    made_by: int | None = None
    reused: ev.SubplanReused | None = None
    error: str | None = None
    blocked_by: str | None = None
    # Versions of the events that ended and merged it: they give the two orders.
    ended: int = 0
    merged: int = 0
    failures: int = 0
    crashes: int = 0
    raced: int = 0
    # It starts from the merged tree when its turn comes, not from its dependencies alone.
    on_top: bool = False
    cancelling: bool = False
    changes: Changes | None = None
    resolution: Resolution | None = None
    conflicts: list[Collision] | None = None
    reports: list[ev.AgentReported] | None = None
    tool_calls: list[Record] | None = None
    # Its revision was made for an earlier candidate, so it may count from files that are no longer there.
    carried: bool = False
    # It ran on top of the merged tree, and so saw more than it needs.
    saw_merged: bool = False
    # How often the merge line had started over when it merged. Later candidates keep that order.
    lap: int = 0
    # Its amendments that its revision does not hold, as it has run again since.
    lacks: tuple[Amendment, ...] = ()
    # Each try at amending it, and how many attempts it had had at the last that stood.
    amends: tuple[ev.SubplanAmended | ev.AmendmentFailed, ...] = ()
    amended_after: int = -1
    lost_resolution: bool = False
    driven: Sequence[str] = ()
    kept: Kept | None = None
    mends: list[ev.BrokenCheck] | None = None
    # Why `on_failure` dropped it.
    guilt: str | None = None
    # The rival whose result stands, and the attempts of its present race that have passed.
    winner: str | None = None
    passed: tuple[ev.AttemptPassed, ...] = ()
    # Its present race's rivals so far.
    entered: tuple[str | None, ...] = ()
    # It had finished when the plan was cancelled, so its revision stands if the plan goes on.
    shelved: bool = False
    # The side that was chosen for some files of its present conflict.
    taken: Mapping[str, Side] | None = None
    # Those collisions, so that the choice stands when they come up again in a later candidate.
    chosen: tuple[tuple[Collision, Side], ...] = ()
    # The files of its conflict with their markers, and as an editor left them unfinished.
    draft: Revision | None = None
    # Whether a person has corrected its present rival's result, and the corrected results of rivals not taken now.
    corrected: bool = False
    set_aside: Mapping[str, Revision] | None = None

    @property
    def is_added(self) -> bool:
        """A repair or an addendum: it lies on top of the plan's own subplans."""
        return bool(self.mends) or self.spec.addendum

    @property
    def winning_spec(self) -> Spec:
        return self.spec.of(self.winner)

    @property
    def last_rival(self) -> str | None:
        """The winner, or else the last that left any files."""
        return self.winner or next((one.rival for one in reversed(self.attempts) if one.tree), None)

    def passed_on(self, tree: TreeId) -> tuple[ev.AttemptPassed, ...]:
        """Those that need not run again after an interruption. What one spawned was only read into memory."""
        return tuple(one for one in self.passed if not one.spawn and self.attempt(one.attempt).start_tree == tree)

    def attempt(self, number: int | None) -> Attempt:
        assert number is not None
        return self.attempts[number - 1]

    def next_rival(self, tree: TreeId) -> str | None:
        if not self.spec.rivals:
            return None
        racing = self.state is SubplanState.PROCESSING
        entered = Counter(self.entered if racing else [self.attempt(one.attempt).rival for one in self.passed_on(tree)])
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
        stands = self.state in (*SUCCEEDED, SubplanState.CONFLICTED) or self.carried
        if self.revision and (stands or self.amended_after == len(self.attempts)):
            return self.revision
        return next((Revision(one.start_tree, one.tree) for one in reversed(self.attempts) if one.tree), None)

    @property
    def can_run_again(self) -> bool:
        """To settle its conflict. That cannot help against its amendment, and would undo what a person chose."""
        return not self.lacks and all(side is Side.THEIRS for side in (self.taken or {}).values())

    @property
    def is_settled(self) -> bool:
        """Whether dependents can start from its result. One that the merge line may yet change is not."""
        return self.state is SubplanState.MERGED or (
            self.state is SubplanState.COMPLETE and not (self.carried or self.lacks)
        )

    def running_attempts(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.state is AttemptState.PROCESSING]


@dataclass(slots=True)
class Verdict:
    """The outcome of one check on one tree."""

    check: ev.CheckComplete
    version: int
    culprits: ev.CulpritsFound | None = None

    @property
    def passed(self) -> bool:
        return self.check.error is None


@dataclass(slots=True)
class PlanState:
    id: str = ""
    stage: Stage = Stage.NEW
    # As users are shown it, with how its last landing went.
    shown: str = Stage.NEW.value
    version: int = 0
    head: str = ""
    creation: ev.PlanCreated | None = None
    created_at: str = ""
    updated_at: str = ""
    user: str = ""
    pid: int | None = None
    error: str | None = None
    origin: Origin = field(default_factory=lambda: Origin(EMPTY))
    ref: str | None = None
    subplans: dict[str, Subplan] = field(default_factory=dict)
    # By a subplan's name, so that they outlast one that is spawned again.
    amendments: dict[str, list[Amendment]] = field(default_factory=dict)
    # Of its subplans, beside the plan's own.
    secret_names: frozenset[str] = frozenset()
    left_out: set[str] = field(default_factory=set)
    # Whether any subplan has kept files. Most plans need never look for them.
    keeps: bool = False
    decisions: list[ev.Decision] = field(default_factory=list)
    invariants: list[ev.InvariantRecord] = field(default_factory=list)
    resolutions: dict[str, Resolution] = field(default_factory=dict)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    # The keys of those that were made in landing the present result.
    driven_to_land: list[str] = field(default_factory=list)
    resolvers: list[ev.ResolverRan] = field(default_factory=list)
    repairs: list[ev.FeedbackHandled] = field(default_factory=list)
    # The candidate as far as it is evaluated: `tree`, with `pending` on top. A tree for each merge would be quadratic.
    tree: TreeId = EMPTY
    pending: Pending = field(default_factory=Pending)
    # The last `merge_complete`, until more is merged.
    summary: ev.MergeComplete | None = None
    discarded: list[Collision] = field(default_factory=list)
    verdicts: dict[TreeId, dict[str, Verdict]] = field(default_factory=dict)
    deliveries: list[Delivery] = field(default_factory=list)
    shipments: list[Shipment] = field(default_factory=list)
    # The one that is being checked, written or undone.
    shipment: Shipment | None = None
    sandboxes: dict[str, ev.SandboxChosen] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    changeset_id: str | None = None
    # The version at which the user last asked for another try.
    retried_at: int = 0
    # The version at which a person last dropped, amended or resolved anything.
    revised_at: int = 0
    # The version at which the base last changed.
    rebased_at: int = 0
    # The pull request's merge that was last checked.
    merging: ev.PullRequestChecking | None = None
    # What a command was asked to do with the result, until that is done or out of reach.
    goal: ev.Goal | None = None
    # The job that is running beside no attempt, and how often the runner died in each such job.
    job: ev.JobStarted | None = None
    job_crashes: Counter[str] = field(default_factory=Counter)
    # The correction that is under way, and its subplan.
    amending: tuple[str, ev.AmendmentStarted] | None = None
    file_edited: bool = False
    cancelling: bool = False
    collected: bool = False

    @property
    def created(self) -> ev.PlanCreated:
        assert self.creation is not None
        return self.creation

    @property
    def settings(self) -> Settings:
        return self.created.settings

    @property
    def base(self) -> TreeId:
        return self.origin.base

    @property
    def has_passed(self) -> bool:
        """Everything merged and every check passed."""
        return self.changeset_id is not None

    @property
    def checks(self) -> dict[str, Verdict]:
        """The verdicts on the merged tree."""
        return {} if self.pending else self.verdicts.get(self.tree, {})

    @property
    def merged_so_far(self) -> Candidate:
        return Candidate(self.tree, pending=self.pending)

    def unproven_on(self, tree: TreeId) -> list[str]:
        """The checks that have not passed on exactly this tree."""
        verdicts = self.verdicts.get(tree, {})
        return [check for check in self.settings.checks if check not in verdicts or not verdicts[check].passed]

    def verdict_stands(self, command: str) -> bool:
        """A check may read the base, and a failure may have had a cause that the user has mended since."""
        verdict = self.checks.get(command)
        return verdict is not None and verdict.version > (self.rebased_at if verdict.passed else self.retried_at)

    @property
    def can_be_checked(self) -> bool:
        """A part of a failed plan lands unchecked, and so does a plan with no checks."""
        return self.has_passed and bool(self.settings.checks)

    def delivery_numbered(self, number: int) -> Delivery:
        return next(one for one in self.deliveries if one.id == number)

    @property
    def pull_request(self) -> Delivery | None:
        """The one that it last published to."""
        pushed = (one for one in reversed(self.shipments) if one.journal and one.journal.pull_request)
        last = next(pushed, None)
        return self.delivery_numbered(last.delivery) if last else None

    def is_held_by(self, delivery: Delivery) -> bool:
        """Whether that has the plan's present result, and nothing else."""
        last = delivery.shipped
        if last is None or not self.has_passed:
            return False
        return (last.started.tree, last.base, last.started.commit) == (self.tree, self.base, delivery.head)

    def awaited_program(self) -> Program | None:
        """Whose work is still to do. Only the process that brought that work can."""
        unmerged = (sub.spec.program for sub in self.subplans.values() if sub.state is not SubplanState.MERGED)
        return next(filter(None, unmerged), None)

    def is_checked(self, tree: TreeId | None) -> bool:
        return self.can_be_checked and tree is not None and not self.unproven_on(tree)

    def landed(self, *kinds: ev.DeliveryKind) -> list[Shipment]:
        return [one for one in self.shipments if one.is_complete and one.kind in (kinds or ev.DeliveryKind)]

    def in_plan_order(self) -> list[Subplan]:
        present = (sub for sub in self.subplans.values() if sub.state is not SubplanState.WITHDRAWN)
        return sorted(present, key=attrgetter("rank"))

    def in_merge_order(self) -> list[Subplan]:
        return sorted((sub for sub in self.subplans.values() if sub.merged), key=attrgetter("merged"))

    def having(self, *states: SubplanState) -> list[Subplan]:
        return sorted((sub for sub in self.subplans.values() if sub.state in states), key=attrgetter("rank"))

    def find(self, name: str) -> Subplan:
        if name not in self.subplans or self.subplans[name].state is SubplanState.WITHDRAWN:
            hint = did_you_mean(name, [sub.name for sub in self.in_plan_order()])
            missing = ValidationError(
                f'plan {self.id} has no subplan "{name}"', hint or "`eventplan status` lists them."
            )
            raise missing.about(self.id)
        return self.subplans[name]

    def select(self, group: str) -> list[Subplan]:
        """A subplan, or all the subplans of a `foreach` or a nested plan."""
        return [sub for sub in self.in_plan_order() if is_within(sub.name, group)] or [self.find(group)]

    def kept_for(self, sub: Subplan | None) -> tuple[Kept, ...]:
        """From those whose work a subplan starts from; with None, from all that have merged."""
        if not self.keeps:
            return ()
        if sub and not (sub.on_top or self.settings.mode is Mode.SEQUENTIAL):
            return tuple(one.kept for one in self.ancestors([sub]) if one.kept)
        earlier = (one for one in self.in_merge_order() if not (sub and 0 < sub.merged <= one.merged))
        return tuple(one.kept for one in earlier if one.kept)

    def settled_by(self, driver: str) -> list[str]:
        """The paths of the result that this driver settled."""
        if not self.outcomes:
            return []
        keys = [*(key for sub in self.in_merge_order() for key in sub.driven), *self.driven_to_land]
        outcomes = (self.outcomes[key] for key in keys)
        return sorted({path for one in outcomes if one.driver == driver and not one.error for path in one.paths})

    def conflicts(self) -> list[Collision]:
        return [item for sub in self.having(SubplanState.CONFLICTED) for item in sub.conflicts or ()]

    def ancestors(self, subs: Iterable[Subplan]) -> list[Subplan]:
        """All that these need, however indirectly, in the plan's order."""
        return sorted(self._reach(subs, attrgetter("needs")), key=attrgetter("rank"))

    def descendants(self, subs: Iterable[Subplan]) -> list[Subplan]:
        return sorted(self._reach(subs, attrgetter("dependents")), key=attrgetter("rank"))

    def _reach(self, subs: Iterable[Subplan], edges: "attrgetter[list[str]]") -> Iterator[Subplan]:
        seen = set()
        stack = list(subs)
        while stack:
            for name in edges(stack.pop()):
                if name not in seen:
                    seen.add(name)
                    stack.append(self.subplans[name])
                    yield stack[-1]


def is_within(name: str, group: str) -> bool:
    return name == group or name.startswith((f"{group}/", f"{group}["))
