"""A plan's state. It changes only in fold.py, by events."""

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import StrEnum
from operator import attrgetter

from msgspec import Struct, field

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
)
from eventplan.domain.deliveries import Delivery, Shipment
from eventplan.domain.errors import ValidationError, did_you_mean
from eventplan.domain.ids import EMPTY, TreeId
from eventplan.domain.pieces import Piece
from eventplan.domain.spending import AgentRun, Ledger, Purse, spent_by
from eventplan.domain.subplans import (
    Subplan,
    SubplanState,
    is_within,
)
from eventplan.domain.work import Mode, Program, Settings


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
    WAITING = "execute.waiting"
    CANCELLED = "execute.cancelled"

    @property
    def phase(self) -> str:
        return self.partition(".")[0]

    @property
    def state(self) -> str:
        return self.partition(".")[2]


# State is held in structs, which are far quicker than dataclasses to define at start-up, and to make.
class Verdict(Struct):
    """The outcome of one check on one tree."""

    check: ev.CheckComplete
    version: int
    culprits: ev.CulpritsFound | None = None

    @property
    def passed(self) -> bool:
        return self.check.error is None


class Runner(Struct):
    """The process that last drove a plan."""

    user: str = ""
    pid: int | None = None
    # Who caused the last event.
    actor: str = ""
    # The running jobs that are no attempts, and how often a runner died in each such job.
    jobs: list[ev.JobStarted] = []
    job_crashes: Counter[str] = field(default_factory=Counter)
    cancelling: bool = False


class Milestones(Struct):
    """The version at which each of these last happened."""

    # The user asked for another try.
    retried: int = 0
    # A person dropped, amended or resolved anything.
    revised: int = 0
    # The base changed.
    rebased: int = 0


class Strategy(Struct):
    decisions: list[ev.Decision] = []
    invariants: list[ev.InvariantRecord] = []


class Settling(Struct):
    """How a plan's collisions were settled: by people, by drivers, by agents, or by its merge strategy."""

    resolutions: dict[str, Resolution] = {}
    outcomes: dict[str, Outcome] = {}
    # The keys of the outcomes that were made in landing the present result.
    driven_to_land: list[str] = []
    resolvers: list[ev.ResolverRan] = []
    discarded: list[Collision] = []


class Notices(Struct):
    """What the user is told, and no decision rests on."""

    sandboxes: dict[str, ev.SandboxChosen] = {}
    warnings: list[str] = []
    file_edited: bool = False
    repairs: list[ev.FeedbackHandled] = []


class Dialogue(Struct):
    """What people have told a plan, by the names of its subplans."""

    approvals: dict[tuple[str, str], ev.Approval] = {}
    replies: dict[str, list[ev.Reply]] = {}
    # Why no more agents start, while it waits.
    budget: str | None = None


class Split(Struct):
    """A result that is published as several pull requests."""

    # The last division, with the base and the tree that it was made of.
    made: ev.ResultSplit | None = None
    of: tuple[TreeId, TreeId] | None = None
    pieces: dict[str, Piece] = {}
    landed: dict[str, Piece] = {}
    landed_paths: frozenset[str] = frozenset()
    # The subplans that wrote those, and for each addendum the piece that it came from.
    landed_by: set[str] = set()
    addenda: dict[str, str] = {}
    names: set[str] = set()
    withdrawn: set[str] = set()
    # The plan that opens the rest.
    successor: str | None = None
    deliveries: dict[str, Delivery] = {}
    # What was done on a piece's pull request since the last division. Those files go to that piece.
    pins: list[tuple[str, Revision]] = []


class PlanState(Struct):
    id: str = ""
    stage: Stage = Stage.NEW
    # As users are shown it, with how its last landing went.
    shown: str = Stage.NEW.value
    version: int = 0
    head: str = ""
    creation: ev.PlanCreated | None = None
    created_at: str = ""
    updated_at: str = ""
    error: str | None = None
    collected: bool = False

    subplans: dict[str, Subplan] = {}
    # By a subplan's name, so that they outlast one that is spawned again.
    amendments: dict[str, list[Amendment]] = {}
    # The corrections that are under way, by their subplans, in the order in which they are made.
    amending: dict[str, ev.AmendmentStarted] = {}
    left_out: set[str] = set()
    # Of its subplans, beside the plan's own.
    secret_names: frozenset[str] = frozenset()
    # Whether any subplan has kept files. Most plans need never look for them.
    keeps: bool = False
    has_values: bool = False

    origin: Origin = field(default_factory=lambda: Origin(EMPTY))
    ref: str | None = None
    # The candidate as far as it is evaluated: `tree`, with `pending` on top. A tree for each merge would be quadratic.
    tree: TreeId = EMPTY
    pending: Pending = field(default_factory=Pending)
    # The last `merge_complete`, until more is merged.
    summary: ev.MergeComplete | None = None
    verdicts: dict[TreeId, dict[str, Verdict]] = {}
    changeset_id: str | None = None

    # What a command was asked to do with the result, until that is done or out of reach.
    goal: ev.Goal | None = None
    deliveries: list[Delivery] = []
    shipments: list[Shipment] = []
    # The one that is being checked, written or undone.
    shipment: Shipment | None = None
    # The pull request's merge that was last checked.
    merging: ev.PullRequestChecking | None = None

    split: Split = field(default_factory=Split)
    runner: Runner = field(default_factory=Runner)
    last: Milestones = field(default_factory=Milestones)
    strategy: Strategy = field(default_factory=Strategy)
    settling: Settling = field(default_factory=Settling)
    notices: Notices = field(default_factory=Notices)
    ledger: Ledger = field(default_factory=Ledger)
    dialogue: Dialogue = field(default_factory=Dialogue)

    @property
    def created(self) -> ev.PlanCreated:
        assert self.creation is not None
        return self.creation

    @property
    def settings(self) -> Settings:
        assert self.creation is not None
        return self.creation.settings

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

    @property
    def purse(self) -> Purse:
        """Its own. A campaign's plans share the campaign's."""
        return Purse(self.settings.caps, self.ledger.spent, self.ledger.silence())

    def purse_of(self, sub: Subplan) -> Purse:
        """What it has spawned spends from it too."""
        runs = self.ledger.of(sub.name)
        if sub.spec.max_cost or sub.spec.max_tokens:
            spawned = (name for name in self.ledger.by_subplan if name and name.startswith(f"{sub.name}/"))
            runs = [*runs, *(run for name in spawned for run in self.ledger.of(name))]
        agents = [*(one.agent for one in sub.spec.performers), *(run.started.agent for run in runs)]
        return Purse(sub.spec.caps, spent_by(runs), self.ledger.silence(agents))

    def purses_of(self, sub: Subplan) -> list[Purse]:
        """Its own, and those of the subplans that spawned it."""
        parent = self.subplans[sub.parent] if sub.parent else None
        return [self.purse_of(sub), *(self.purses_of(parent) if parent else ())]

    def runs_behind(self, sub: Subplan, attempt: int | None) -> list[AgentRun]:
        """The agents of an attempt, and of those whose files it went on from."""
        numbers = {one.number for one in sub.lineage(attempt)}
        return [run for run in self.ledger.of(sub.name) if run.started.attempt in numbers]

    def waiting(self) -> list[ev.Waiting]:
        asked = ((sub.name, sub.trouble.asking) for sub in self.having(SubplanState.QUEUED))
        found = [ev.Waiting(subplan=name, kind=one.kind, text=one.text) for name, one in asked if one]
        if self.stage is Stage.WAITING and self.dialogue.budget:
            found.append(ev.Waiting(subplan=None, kind=ev.WaitKind.BUDGET, text=self.dialogue.budget))
        return found

    def unproven_on(self, tree: TreeId, since: int = 0) -> list[str]:
        """The checks that have not passed on exactly this tree, after the event `since`."""
        passed = {check for check, one in self.verdicts.get(tree, {}).items() if one.passed and one.version > since}
        return [check for check in self.settings.checks if check not in passed]

    def verdict_stands(self, command: str) -> bool:
        """A check may read the base, and a failure may have had a cause that the user has mended since."""
        verdict = self.checks.get(command)
        return verdict is not None and verdict.version > (self.last.rebased if verdict.passed else self.last.retried)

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

    @property
    def is_split(self) -> bool:
        return self.creation is not None and self.settings.pull_request.is_split

    @property
    def is_published(self) -> bool:
        """A split may have no pull request yet, as `max_open` holds them all back."""
        return self.pull_request is not None or self.split.made is not None

    @property
    def is_divided(self) -> bool:
        """Its pieces are those of its present result."""
        return self.has_passed and self.split.of == (self.base, self.tree) and not self.split.pins

    def piece_of(self, delivery: Delivery) -> Piece | None:
        return self.split.pieces.get(delivery.piece or "") if self.is_split else None

    def is_held_by(self, delivery: Delivery) -> bool:
        """Whether that has the plan's present result, or its piece of that, and nothing else."""
        last = delivery.shipped
        if last is None or not self.has_passed:
            return False
        if self.is_split:
            piece = self.piece_of(delivery)
            is_the_same = piece is not None and last.held is not None and last.held.change == piece.change
            return is_the_same and self.is_divided and last.started.commit == delivery.head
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
        return sorted((sub for sub in self.subplans.values() if sub.turn.merged), key=attrgetter("turn.merged"))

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
        if sub and not (sub.turn.on_top or self.settings.mode is Mode.SEQUENTIAL):
            return tuple(one.kept for one in self.ancestors([sub]) if one.kept)
        earlier = (one for one in self.in_merge_order() if not (sub and 0 < sub.turn.merged <= one.turn.merged))
        return tuple(one.kept for one in earlier if one.kept)

    def settled_by(self, driver: str) -> list[str]:
        """The paths of the result that this driver settled."""
        if not self.settling.outcomes:
            return []
        keys = [*(key for sub in self.in_merge_order() for key in sub.clash.driven), *self.settling.driven_to_land]
        outcomes = (self.settling.outcomes[key] for key in keys)
        return sorted({path for one in outcomes if one.driver == driver and not one.error for path in one.paths})

    def conflicts(self) -> list[Collision]:
        return [item for sub in self.having(SubplanState.CONFLICTED) for item in sub.clash.conflicts or ()]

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
