"""The facts that events hold. A class's docstring is the reference for its `type`.

A field may be added with a default. Any other change raises the class's `tag`, which is its version, and comes with a
step in upgrades.py.
"""

from copy import deepcopy
from enum import StrEnum
from functools import cache
from typing import Any, ClassVar

from msgspec import NODEFAULT, field, to_builtins
from msgspec.structs import fields

from eventplan.domain.candidates import Amending, Amendment, Collision, Kept, Outcome, Owed, Resolution, Side, Standing
from eventplan.domain.failure import FailureKind
from eventplan.domain.ids import BlobId, Changes, JobKind, Record, TreeId, Values
from eventplan.domain.pieces import Division, Piece
from eventplan.domain.pulls import PullRequestState, PullRequestTarget, Seen, Wait
from eventplan.domain.sight import Sight
from eventplan.domain.work import Caps, ForgeKind, Invariant, PullRequestSettings, Settings, Spec, Value

FACTS: dict[str, type["Fact"]] = {}
# The key that holds a version. It sorts before every field, and version 1 has none.
VERSION = "_v"


class Fact(Value, frozen=True, kw_only=True):
    type: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "type" in vars(cls):
            FACTS[cls.type] = cls


class Decision(Value, frozen=True, kw_only=True):
    id: str
    text: str
    parent_id: str | None
    checks: list[str]


class InvariantRecord(Invariant, frozen=True, kw_only=True):
    enforcement: str


class Source(Value, frozen=True, kw_only=True):
    plan: str
    subplan: str | None
    version: int


class Fork(Value, frozen=True, kw_only=True):
    plan: str
    # The subplan that is to run again even if it could be reused.
    forced: str | None = field(name="from")


class Repository(Value, frozen=True, kw_only=True):
    """One of a campaign's, with all that is needed to clone it again. `branch` is None for its default one."""

    campaign: str
    name: str
    url: str
    branch: str | None = None
    # How many commits of history; 0 for all.
    depth: int = 1
    forge: ForgeKind | None = None
    forge_url: str | None = None


class Aim(StrEnum):
    # On a branch, or in the user's files.
    LAND = "land"
    PUBLISH = "publish"
    SYNC = "sync"
    MERGE = "merge"
    CLOSE = "close"


class Goal(Value, frozen=True, kw_only=True):
    """What a command is to bring about, with all that another process needs in order to finish it."""

    aim: Aim
    branch: str | None = None
    remote: str | None = None
    draft: bool = False
    ready: bool = False
    forge: str | None = None
    forge_url: str | None = None
    # What is said on closing.
    comment: str | None = None
    # The one piece that is to be merged or closed.
    piece: str | None = None


class Resolving(StrEnum):
    RERUN = "rerun"
    TAKE = "take"
    EDIT = "edit"
    AGENT = "agent"


class InterruptReason(StrEnum):
    CRASH = "crash"
    INTERRUPT = "interrupt"
    LOST = "lost"
    STALE = "stale"
    QUESTION = "question"
    BUDGET = "budget"
    # Its agent ran out of room for one turn, or met a rate limit.
    UNFINISHED = "unfinished"
    RATE_LIMIT = "rate_limit"


class WaitKind(StrEnum):
    APPROVAL = "approval"
    QUESTION = "question"
    BUDGET = "budget"


class Waiting(Value, frozen=True, kw_only=True):
    """What a person must see to. A budget is the whole plan's, and has no `subplan`."""

    subplan: str | None
    kind: WaitKind
    text: str


class Approval(Value, frozen=True, kw_only=True):
    """`change` hashes the question, the values, and the lines that had been added to `base` and removed, for `tree`."""

    subplan: str
    text: str
    change: str
    base: TreeId | None = None
    tree: TreeId | None = None
    # For a split: a hash of each file's lines, and of each value.
    parts: list[str] = []
    user: str
    at: str


class Reply(Value, frozen=True, kw_only=True):
    question: str
    answer: str
    user: str


class RetryReason(StrEnum):
    FAILURE = "failure"
    CONFLICT = "conflict"
    STALE = "stale"
    USER = "user"
    RERUN = "rerun"


class Reopening(StrEnum):
    DROP = "drop"
    RESTORE = "restore"
    AMEND = "amend"
    REBASE = "rebase"


class DeliveryKind(StrEnum):
    FILES = "files"
    BRANCH = "branch"
    PULL_REQUEST = "pull_request"


class PlanCreated(Fact, frozen=True, kw_only=True, tag_field=VERSION, tag=2):
    """The plan's settings, the tree it starts from, and who started it, in which checkout and at which commit."""

    type = "plan_created"
    name: str
    settings: Settings
    base: TreeId
    user: str
    fork: Fork | None = None
    proposal: Record | None = None
    checkout: str | None = None
    folder: str | None = None
    commit: str | None = None
    # `base` without the user's uncommitted edits.
    committed: TreeId | None = None
    plan_file: str | None = None
    # The SHA-256 of that file and of those that it includes, and the settings that flags overrode.
    plan_digests: dict[str, str] | None = None
    overrides: Record | None = None
    # Those of the plan that it forks.
    resolutions: list[Resolution] = []
    amendments: dict[str, list[Amendment]] = {}
    # What was named as the base, in place of the project as it was.
    ref: str | None = None
    assets: TreeId | None = None
    # The parameters that were not left to their defaults.
    given: dict[str, str] = {}
    repository: Repository | None = None
    # git's merge.directoryRenames, as the user had it.
    folder_renames: str = "false"
    # If a `foreach` has a glob: the plan and those that it includes, as JSON text, to be expanded again on a new base.
    sources: list[str] | None = None
    merges_any_size: bool = False
    # Those of the plan that it forks.
    approvals: list[Approval] = []
    replies: dict[str, list[Reply]] = {}
    # Those that were dropped there, and are only queued as it runs.
    left_out: list[str] = []
    division: Division | None = None


class TurnBegan(Fact, frozen=True, kw_only=True):
    """Another person has taken the plan up. The events from here on are this `user`'s."""

    type = "turn_began"
    user: str


class StrategizeStarted(Fact, frozen=True):
    """The strategist began."""

    type = "strategize_started"


class StrategizeComplete(Fact, frozen=True, kw_only=True):
    """The decision tree and the invariant records."""

    type = "strategize_complete"
    decisions: list[Decision]
    invariants: list[InvariantRecord]


class StrategizeErrored(Fact, frozen=True, kw_only=True):
    """The strategist failed."""

    type = "strategize_errored"
    error: str


class ExecuteQueued(Fact, frozen=True):
    """The plan may now execute."""

    type = "execute_queued"


class ExecuteStarted(Fact, frozen=True, kw_only=True):
    """A runner began to execute the plan."""

    type = "execute_started"
    user: str
    pid: int


class PlanResumed(Fact, frozen=True, kw_only=True):
    """A runner took over from one that had stopped."""

    type = "plan_resumed"
    user: str
    pid: int


class SandboxChosen(Fact, frozen=True, kw_only=True):
    """The strategy for one boundary, and whether it is mounted at the boundary's own path."""

    type = "sandbox_chosen"
    boundary: str
    strategy: str
    namespace: bool
    folder: str


class WarningRaised(Fact, frozen=True, kw_only=True):
    """Something that the user should know, and that fails nothing."""

    type = "warning_raised"
    message: str


class PlanFileEdited(Fact, frozen=True, kw_only=True):
    """The plan's file no longer says what the plan does."""

    type = "plan_file_edited"
    message: str


class MergeComplete(Fact, frozen=True, kw_only=True, tag_field=VERSION, tag=2):
    """Everything that can merge has merged, into this tree."""

    type = "merge_complete"
    tree: TreeId
    changed: list[str] | None = None
    warning: str | None = None
    # The tool calls of an actor that made the tree in place of the subplans.
    actors_calls: list[Record] | None = None


class DriverRan(Fact, frozen=True, kw_only=True):
    """A merge driver other than git's own settled some paths, or failed to. Later merges use this outcome."""

    type = "driver_ran"
    outcome: Outcome


class JobStarted(Fact, frozen=True, kw_only=True):
    """A job that is no attempt is about to begin. `mark` is the same whenever it is run on the same files."""

    type = "job_started"
    kind: JobKind
    subplan: str | None
    command: str
    mark: str
    # Others are running.
    beside: bool = False


class JobEnded(Fact, frozen=True, kw_only=True):
    """The job with this `mark`, or every job, is over or was stopped. A `job_started` with none tells of a crash."""

    type = "job_ended"
    mark: str | None = None


class AgentStarted(Fact, frozen=True, kw_only=True):
    """An agent is about to be sent this `prompt`. `agent` is the plan's name for it, and `name` its own."""

    type = "agent_started"
    job: JobKind
    subplan: str | None = None
    attempt: int | None = None
    reviews: bool = False
    agent: str
    name: str | None = None
    version: str | None = None
    model: str | None = None
    mode: str | None = None
    session: str
    resumed: bool = False
    # A hash of the machine and the folder. Only there can the session be carried on.
    place: str = ""
    prompt: str


class AgentSpent(Fact, frozen=True, kw_only=True):
    """All that an agent has spent since its `agent_started`, whose version is `run`. A cost may be `estimated`."""

    type = "agent_spent"
    run: int
    agent: str
    cost: float | None = None
    tokens: int | None = None
    estimated: bool = False
    model: str | None = None
    # As the agent counts it, with the session's earlier turns.
    session_cost: float | None = None
    # Its turn ran to the end, so what is missing now will never be reported.
    final: bool = False
    campaign: str | None = None


class CapsChanged(Fact, frozen=True, kw_only=True):
    """The plan's `max_cost` and `max_tokens` are now these."""

    type = "caps_changed"
    caps: Caps
    user: str


class PlanFilled(Fact, frozen=True, kw_only=True):
    """The plan's own texts, with its subplans' values in them."""

    type = "plan_filled"
    name: str
    message: str | None
    pull_request: PullRequestSettings


class CheckComplete(Fact, frozen=True, kw_only=True):
    """The verdict of one check on one tree: the merged one, or one that is about to land, and what else it `saw`."""

    type = "check_complete"
    command: str
    tree: TreeId
    error: str | None
    output: BlobId | None
    kind: FailureKind | None = None
    warnings: list[str] = []
    saw: Sight | None = None


class CulpritsFound(Fact, frozen=True, kw_only=True):
    """The subplans that break a check. `minimal` is false if the search could not be finished."""

    type = "culprits_found"
    command: str
    culprits: list[str]
    failed_on_base: bool
    minimal: bool
    runs: int
    # Of each smallest set that was found, the one that merged last.
    last: list[str] = []
    # What the check printed for the first set alone, unless that is all there is.
    output: BlobId | None = None


class ExecuteComplete(Fact, frozen=True, kw_only=True):
    """Every subplan merged and every check passed."""

    type = "execute_complete"
    changeset_id: str


class ExecuteErrored(Fact, frozen=True, kw_only=True):
    """A subplan, a merge or a check failed."""

    type = "execute_errored"
    error: str


class ExecuteConflicted(Fact, frozen=True):
    """The plan waits for its conflicts to be resolved."""

    type = "execute_conflicted"


class ExecuteWaiting(Fact, frozen=True, kw_only=True):
    """All that can be done without a person is done. `budget` says why no more agents start."""

    type = "execute_waiting"
    budget: str | None = None


class WaitEnded(Fact, frozen=True):
    """Something was answered, or a cap was raised, so the plan goes on."""

    type = "wait_ended"


class ConflictResolved(Fact, frozen=True, kw_only=True):
    """The user chose how to carry on."""

    type = "conflict_resolved"
    how: Resolving
    take: str | None
    user: str


class ResolverRan(Fact, frozen=True, kw_only=True):
    """An agent was given a subplan's conflicts. With an `error`, its answer was refused."""

    type = "resolver_ran"
    agent: str
    subplan: str
    error: str | None
    output: BlobId | None
    reports: list["AgentReported"]


class CancelRequested(Fact, frozen=True):
    """The user asked to stop the plan."""

    type = "cancel_requested"


class PlanCancelled(Fact, frozen=True):
    """The plan stopped, and nothing of it is running."""

    type = "plan_cancelled"


class PlanRetried(Fact, frozen=True):
    """The user asked to run what failed again."""

    type = "plan_retried"


class CandidateOpened(Fact, frozen=True, kw_only=True):
    """A drop, an amendment or a rebase: the result is to be merged and checked again, on this base."""

    type = "candidate_opened"
    why: Reopening
    subplan: str | None
    user: str
    base: TreeId
    commit: str | None
    committed: TreeId | None
    ref: str | None
    # The commit came from the forge, so it is no one's unpushed work.
    public: bool = False


class PlanExpanded(Fact, frozen=True, kw_only=True):
    """On the new base a `foreach` has other items. This is the plan's `order` now, and the `needs` that differ."""

    type = "plan_expanded"
    added: list[str]
    removed: list[str]
    order: list[str]
    needs: dict[str, list[str]]


class JournalFact(Fact, frozen=True, kw_only=True):
    before: Changes
    after: Changes
    permissions: dict[str, int]
    folders: list[str]
    # The project's folder, from the store's: linked worktrees share one store.
    root: str
    user: str
    checkout: str | None = None


class DeliveryChecking(Fact, frozen=True, kw_only=True):
    """What would land has no verdict yet, so the checks run on it first."""

    type = "delivery_checking"
    kind: DeliveryKind
    branch: str | None
    tree: TreeId
    user: str
    piece: str | None = None


class DeliveryRefused(Fact, frozen=True, kw_only=True):
    """Those checks failed or were cut short, and nothing was written."""

    type = "delivery_refused"
    error: str


class GoalSet(Fact, frozen=True, kw_only=True):
    """This is wanted. If the process dies, `resume` brings it about."""

    type = "goal_set"
    goal: Goal
    user: str


class GoalReached(Fact, frozen=True):
    """All that could be done for it is done."""

    type = "goal_reached"


class GoalAbandoned(Fact, frozen=True, kw_only=True):
    """It was refused or cancelled, and `resume` will not try again."""

    type = "goal_abandoned"
    error: str


class ApplyStarted(JournalFact, frozen=True, kw_only=True):
    """The journal of an apply: each file before and after. With `branch`, the commit that it will name."""

    type = "apply_started"
    tree: TreeId
    branch: str | None = None
    commit: str | None = None
    remote: str | None = None
    # The tree that lands, with what the user has around the result, and whether the checks passed on it.
    landed: TreeId | None = None
    checked: bool = False
    # The commit's own tree, in the user's repository, and the commit that the branch named before.
    git_tree: str | None = None
    replaces: str | None = None
    squash: bool = False
    signoff: bool = False
    pull_request: PullRequestTarget | None = None
    # The base's commit that the result counts from.
    start: str | None = None
    # The user is at work on the local branch, so only the forge's is written.
    leaves_branch: bool = False
    piece: str | None = None

    @property
    def kind(self) -> DeliveryKind:
        if self.pull_request:
            return DeliveryKind.PULL_REQUEST
        return DeliveryKind.BRANCH if self.branch else DeliveryKind.FILES


class ApplyComplete(Fact, frozen=True, kw_only=True):
    """The files, the branch or the pull request at `url` hold the result."""

    type = "apply_complete"
    url: str | None = None


class PullRequestEnded(Fact, frozen=True, kw_only=True):
    """The forge shows the branch's pull request as closed or merged."""

    type = "pull_request_ended"
    branch: str
    url: str
    state: PullRequestState
    piece: str | None = None


class PullRequestFact(Fact, frozen=True, kw_only=True):
    delivery: int


class PullRequestFound(PullRequestFact, frozen=True, kw_only=True):
    """The forge shows it as open: it was reopened, or a crash hid that it had been opened."""

    type = "pull_request_found"
    url: str


class PullRequestSeen(PullRequestFact, frozen=True, kw_only=True):
    """What it waits for, or what people have said, is no longer as it was."""

    type = "pull_request_seen"
    seen: Seen


class PullRequestPushed(PullRequestFact, frozen=True, kw_only=True):
    """Someone else moved its branch to `head`. From now on the branch only grows."""

    type = "pull_request_pushed"
    head: str
    authors: list[str]


class PullRequestLinked(PullRequestFact, frozen=True, kw_only=True):
    """A piece's description lists the others, as `mark` hashes them, and these `owners` were asked for a review."""

    type = "pull_request_linked"
    mark: str
    owners: list[str]


class PullRequestReplaced(PullRequestFact, frozen=True, kw_only=True):
    """A later run of the same change has it now."""

    type = "pull_request_replaced"
    by: str


class PullRequestInherited(Fact, frozen=True, kw_only=True):
    """A campaign's corrected plan takes over the pull request of the plan that it forks."""

    type = "pull_request_inherited"
    journal: ApplyStarted
    url: str
    head: str | None
    grows: bool
    handled: list[str]


class FeedbackHandled(PullRequestFact, frozen=True, kw_only=True):
    """A repair was given these `remarks`, and red CI on `head`. Its change is `subplan`'s, unless it made none."""

    type = "feedback_handled"
    remarks: list[str]
    head: str | None
    subplan: str | None
    error: str | None
    output: BlobId | None
    reports: list["AgentReported"]


class FeedbackAnswered(PullRequestFact, frozen=True, kw_only=True):
    """The pull request has the reply to the earliest `feedback_handled` that lacked one."""

    type = "feedback_answered"


class MergeStarted(PullRequestFact, frozen=True, kw_only=True):
    """The rule for merging holds, and the forge is about to be asked to merge `head`."""

    type = "merge_started"
    head: str


class MergeDeferred(PullRequestFact, frozen=True, kw_only=True):
    """It is not merged yet: something is in the way, or it is `queued`. With no `wait`, the request was cut short."""

    type = "merge_deferred"
    wait: Wait | None
    queued: bool = False
    behind: bool = False


class PullRequestChecking(Fact, frozen=True, kw_only=True):
    """The checks are to run on a pull request as it would be merged now, or, if it is `merged`, as it was."""

    type = "pull_request_checking"
    url: str
    tree: TreeId
    commit: str
    merged: bool


class ResultSplit(Fact, frozen=True, kw_only=True):
    """The result is these `pieces`, each after those that it needs. Their branches' names begin with the goal's."""

    type = "result_split"
    pieces: list[Piece]
    goal: Goal
    # Someone chose that name. It was not made up from the plan's.
    named: bool


class PiecesLanded(Fact, frozen=True, kw_only=True):
    """The new base holds these merged pieces, so their files are no longer the plan's to change."""

    type = "pieces_landed"
    names: list[str]


class PiecesWithdrawn(Fact, frozen=True, kw_only=True):
    """These were closed before they had a pull request, and get none; or are left to a `successor`."""

    type = "pieces_withdrawn"
    names: list[str]
    user: str
    successor: str | None = None


class ApplyErrored(Fact, frozen=True, kw_only=True):
    """The apply was rolled back."""

    type = "apply_errored"
    error: str


class UndoStarted(JournalFact, frozen=True, kw_only=True):
    """The journal of an undo. `reverses` is the version of its `apply_started`."""

    type = "undo_started"
    reverses: int | None = None


class UndoComplete(Fact, frozen=True):
    """The apply is reversed."""

    type = "undo_complete"


class UndoErrored(Fact, frozen=True, kw_only=True):
    """The undo was rolled back."""

    type = "undo_errored"
    error: str


class PlanCollected(Fact, frozen=True, kw_only=True):
    """`gc` let go of this plan's trees and output."""

    type = "plan_collected"
    user: str


class BrokenCheck(Value, frozen=True, kw_only=True):
    command: str
    error: str
    output: BlobId | None
    culprits: list[str]


class SubplanQueued(Fact, frozen=True, kw_only=True):
    """A subplan's whole definition. `parent` is the subplan that spawned it, and a repair `mends` checks."""

    type = "subplan_queued"
    needs: list[str]
    spec: Spec
    parent: str | None = None
    mends: list[BrokenCheck] | None = None
    # For an addendum: the whole of its work.
    amendment: Amendment | None = None
    # The piece on whose pull request that was made.
    piece: str | None = None


class SubplanDeferred(Fact, frozen=True):
    """It is a repair, or its dependencies conflict, so it will start from the merged tree when its turn comes."""

    type = "subplan_deferred"


class SubplanFilled(Fact, frozen=True, kw_only=True):
    """Its definition, with its dependencies' values in its texts and its variables."""

    type = "subplan_filled"
    spec: Spec


class SubplanAsked(Fact, frozen=True, kw_only=True):
    """It waits for a person: to approve a `change`, or to answer its agent."""

    type = "subplan_asked"
    kind: WaitKind
    text: str
    change: str | None = None
    tree: TreeId | None = None
    parts: list[str] = []


class SubplanAnswered(Fact, frozen=True, kw_only=True):
    """A person approved it, answered it with `text`, or `rejected` it for that reason."""

    type = "subplan_answered"
    user: str
    text: str | None = None
    rejected: bool = False


class SubplanStarted(Fact, frozen=True, kw_only=True):
    """An attempt is about to begin, from this tree. It `continues` from the files that an earlier one left."""

    type = "subplan_started"
    attempt: int
    tree: TreeId
    rival: str | None = None
    continues: int | None = None
    approval: Approval | None = None


class AttemptRaced(Fact, frozen=True, kw_only=True):
    """A further attempt is about to begin beside those that are running."""

    type = "attempt_raced"
    attempt: int
    tree: TreeId
    rival: str | None = None
    continues: int | None = None


class AgentReported(Fact, frozen=True, kw_only=True):
    """An agent's tool call, permission decision, usage or stop reason."""

    type = "agent_reported"
    attempt: int
    kind: str
    detail: Record


class EndingFact(Fact, frozen=True, kw_only=True):
    attempt: int | None = None
    tree: TreeId | None = None
    output: BlobId | None = None
    worker: str | None = None
    standing: Standing | None = None
    values: Values | None = None


class AttemptWorked(EndingFact, frozen=True, kw_only=True):
    """An attempt has passed all but its review. If that is cut short, only the review is done again."""

    type = "attempt_worked"
    spawn: BlobId | None = None
    kept: Kept | None = None
    rewritten: list[str] | None = None


class AttemptPassed(EndingFact, frozen=True, kw_only=True):
    """One of several racing attempts passed and was scored. The best is chosen once all have ended."""

    type = "attempt_passed"
    key: str | None
    spawn: BlobId | None
    kept: Kept | None
    rewritten: list[str] | None = None


class SubplanCompleted(EndingFact, frozen=True, kw_only=True):
    """An attempt succeeded: it turned `base` into `tree`. `key` identifies its definition and input."""

    type = "subplan_completed"
    base: TreeId
    key: str | None = None
    spawn: BlobId | None = None
    tool_calls: list[Record] | None = None
    kept: Kept | None = None
    rival: str | None = None
    # With `inputs`: the files that it wrote and left as they were.
    rewritten: list[str] | None = None


class SubplanReused(EndingFact, frozen=True, kw_only=True):
    """An earlier result stands in for a run. `source` names its plan, subplan and version."""

    type = "subplan_reused"
    base: TreeId
    key: str
    spawn: BlobId | None = None
    source: Source
    kept: Kept | None = None
    rival: str | None = None
    rewritten: list[str] | None = None
    # Those that wrote and reviewed it there, so that this plan's record is whole by itself.
    agents: list[AgentStarted] = []


class SubplanErrored(EndingFact, frozen=True, kw_only=True, tag_field=VERSION, tag=2):
    """An attempt failed. `tree` is what it left."""

    type = "subplan_errored"
    error: str
    kind: FailureKind


class AttemptEnded(EndingFact, frozen=True, kw_only=True, tag_field=VERSION, tag=2):
    """One of several racing attempts failed or was stopped, which does not decide for the subplan."""

    type = "attempt_ended"
    error: str | None
    kind: FailureKind | None = None


class SubplanInterrupted(EndingFact, frozen=True, kw_only=True):
    """The running attempts were cut short, which uses up no retry."""

    type = "subplan_interrupted"
    reason: InterruptReason


class SubplanCancelRequested(Fact, frozen=True):
    """The user asked to stop this subplan."""

    type = "subplan_cancel_requested"


class SubplanCancelled(EndingFact, frozen=True, kw_only=True):
    """It will not run or merge. `blocked_by` is the dependency that failed. A `finished` one keeps its result."""

    type = "subplan_cancelled"
    error: str
    blocked_by: str | None = None
    finished: bool = False


class SubplanRetried(Fact, frozen=True, kw_only=True):
    """It is queued again: after a failure, a conflict, a rerun of a dependency (`stale`), `retry` or `--rerun`."""

    type = "subplan_retried"
    reason: RetryReason


class SubplanDropped(Fact, frozen=True, kw_only=True):
    """It is left out of the result: on request, or because of a subplan that it needs."""

    type = "subplan_dropped"
    because_of: str | None = None
    # What it was proven guilty of, under `on_failure = "drop"`.
    guilt: str | None = None


class SubplanCarried(Fact, frozen=True):
    """Its result from an earlier candidate stands, and is yet to merge into this one."""

    type = "subplan_carried"


class AmendmentStarted(Fact, frozen=True, kw_only=True):
    """A correction was asked for. `start` holds what was typed by hand, and its command and checks are yet to run."""

    type = "amendment_started"
    how: Amending
    text: str | None
    user: str
    base: TreeId
    before: TreeId
    start: TreeId
    kept: Kept | None
    rerun: bool
    # It is one of several that were asked for together.
    in_group: bool = False


class SubplanAmended(Fact, frozen=True, kw_only=True):
    """Its result is now the amendment's tree, counted from `base`. `reports` are an agent's."""

    type = "subplan_amended"
    amendment: Amendment
    base: TreeId
    output: BlobId | None
    reports: list[AgentReported]
    kept: Kept | None = None
    values: Values | None = None
    owes: Owed | None = None


class AmendmentPassed(Fact, frozen=True, kw_only=True):
    """Its result, with its amendments, has passed its own checks or its review. The review may be owed yet."""

    type = "amendment_passed"
    owes: Owed | None = None


class AmendmentFailed(Fact, frozen=True, kw_only=True):
    """An amendment's command or agent failed, and the result stays as it was."""

    type = "amendment_failed"
    how: Amending
    text: str | None
    user: str
    error: str
    output: BlobId | None
    reports: list[AgentReported]


class AmendmentCarried(Fact, frozen=True, kw_only=True):
    """It has run again, and its next amendment is merged onto the new result, which gives this tree."""

    type = "amendment_carried"
    tree: TreeId
    settled: Resolution | None
    owes: Owed | None = None


class SubplanNarrowed(Fact, frozen=True, kw_only=True):
    """Some of its files have landed. This is its result without them, and these are its amendments' trees."""

    type = "subplan_narrowed"
    tree: TreeId | None
    amendments: list[TreeId]


class SubplanWithdrawn(Fact, frozen=True):
    """The attempt that spawned it, or the result that it repaired, no longer counts, so it is no part of the plan."""

    type = "subplan_withdrawn"


class SubplanMerged(Fact, frozen=True, kw_only=True):
    """What it changed in the merged tree, and what the strategy or the resolution in `settled` discarded."""

    type = "subplan_merged"
    changes: Changes
    discarded: list[Collision]
    resolution: Side | None = None
    settled: Resolution | None = None
    driven: list[str] = []


class CollisionsTaken(Fact, frozen=True, kw_only=True):
    """A side was chosen for some of the files in which it collides. It waits for the others."""

    type = "collisions_taken"
    sides: dict[str, Side]
    conflicts: list[Collision]
    # For those that were settled in an editor: the files with their markers, and as the editor left them.
    marked: TreeId | None = None
    edited: TreeId | None = None


class SubplanConflicted(Fact, frozen=True, kw_only=True):
    """It does not merge: the paths, the lines and the subplans involved."""

    type = "subplan_conflicted"
    conflicts: list[Collision]


@cache
def _defaults(kind: str) -> Record:
    optional = [one for one in fields(FACTS[kind]) if not one.required]
    made = {one.encode_name: one.default_factory() if one.default is NODEFAULT else one.default for one in optional}
    return {name: to_builtins(value) for name, value in made.items()}


class Data(dict[str, Any]):
    """An event's data as it is stored. A field that was left at its default is not listed, but can be looked up."""

    __slots__ = ("kind",)
    kind: str

    def __missing__(self, key: str) -> Any:
        if self.kind not in FACTS:
            raise KeyError(key)
        default = _defaults(self.kind)[key]
        return None if default is None else deepcopy(default)

    def get(self, key: str, default: Any = None, /) -> Any:
        try:
            return self[key]
        except KeyError:
            return default


def data_of(kind: str, stored: Record) -> Data:
    data = Data(stored)
    data.kind = kind
    return data
