"""The data of each event type. A class is named after its type, and its docstring is the reference."""

import re
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict

Record = dict[str, Any]
Changes = dict[str, str | None]

MODELS: dict[str, type["Data"]] = {}


class Data(BaseModel):
    # Most commands write few types, so each validator is built when it is first used.
    model_config = ConfigDict(defer_build=True, extra="forbid")
    type: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not cls.__name__.startswith("_"):
            cls.type = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
            MODELS[cls.type] = cls


class PlanCreated(Data):
    """The plan's settings, the tree it starts from, and who started it, in which checkout and at which commit."""

    name: str
    settings: Record
    base: str
    user: str
    fork: Record | None = None
    proposal: Record | None = None
    checkout: str | None = None
    folder: str | None = None
    commit: str | None = None
    # `base` without the user's uncommitted edits.
    committed: str | None = None
    plan_file: str | None = None
    # The SHA-256 of that file and of those that it includes, and the settings that flags overrode.
    plan_digests: dict[str, str] | None = None
    overrides: Record | None = None


class StrategizeStarted(Data):
    """The strategist began."""


class StrategizeComplete(Data):
    """The decision tree and the invariant records."""

    decisions: list[Record]
    invariants: list[Record]


class StrategizeErrored(Data):
    """The strategist failed."""

    error: str


class ExecuteQueued(Data):
    """The plan may now execute."""


class ExecuteStarted(Data):
    """A runner began to execute the plan."""

    user: str
    pid: int


class PlanResumed(Data):
    """A runner took over from one that had stopped."""

    user: str
    pid: int


class SandboxChosen(Data):
    """The strategy for one boundary, and whether it is mounted at the boundary's own path."""

    boundary: str
    strategy: str
    namespace: bool
    folder: str


class WarningRaised(Data):
    """Something that the user should know, and that fails nothing."""

    message: str


class PlanFileEdited(Data):
    """The plan's file no longer says what the plan does."""

    message: str


class MergeComplete(Data):
    """Everything that can merge has merged, into this tree."""

    tree: str
    tool_calls: list[Record] | None = None
    changed: list[str] | None = None
    warning: str | None = None


class CheckComplete(Data):
    """One check ran on the merged tree. `warnings` weaken its verdict."""

    command: str
    tree: str
    error: str | None
    output: str | None
    warnings: list[str] | None = None


class CulpritsFound(Data):
    """The subplans that break a check. `minimal` is false if the budget of runs ended the search."""

    command: str
    culprits: list[str]
    failed_on_base: bool
    minimal: bool
    runs: int


class ExecuteComplete(Data):
    """Every subplan merged and every check passed."""

    changeset_id: str


class ExecuteErrored(Data):
    """A subplan, a merge or a check failed."""

    error: str


class ExecuteConflicted(Data):
    """The plan waits for its conflicts to be resolved."""


class ConflictResolved(Data):
    """The user chose how to carry on."""

    how: Literal["rerun", "take", "edit"]
    take: str | None
    user: str


class CancelRequested(Data):
    """The user asked to stop the plan."""


class PlanCancelled(Data):
    """The plan stopped, and nothing of it is running."""


class PlanRetried(Data):
    """The user asked to run what failed again."""


class _Journal(Data):
    before: Changes
    after: Changes
    permissions: dict[str, int]
    folders: list[str]
    # The project's folder, from the store's: linked worktrees share one store.
    root: str
    user: str
    checkout: str | None = None


class ApplyStarted(_Journal):
    """The journal of an apply: each file before and after. With `branch`, the commit that it will name."""

    tree: str
    branch: str | None = None
    commit: str | None = None
    remote: str | None = None


class ApplyComplete(Data):
    """The files, or the branch, hold the result."""


class ApplyErrored(Data):
    """The apply was rolled back."""

    error: str


class UndoStarted(_Journal):
    """The journal of an undo. `reverses` is the version of its `apply_started`."""

    reverses: int | None = None


class UndoComplete(Data):
    """The apply is reversed."""


class UndoErrored(Data):
    """The undo was rolled back."""

    error: str


class PlanCollected(Data):
    """`gc` let go of this plan's trees and output."""

    user: str


class SubplanQueued(Data):
    """A subplan's whole definition. `parent` is the subplan that spawned it."""

    needs: list[str]
    spec: Record
    parent: str | None = None


class SubplanDeferred(Data):
    """Its dependencies conflict, so it will start from the merged tree when its turn comes."""


class SubplanStarted(Data):
    """An attempt is about to begin, from this tree."""

    attempt: int
    tree: str


class AttemptRaced(Data):
    """A further attempt is about to begin beside those that are running."""

    attempt: int
    tree: str


class AgentReported(Data):
    """An agent's tool call, permission decision, usage or stop reason."""

    attempt: int
    kind: str
    detail: Record


class _Ending(Data):
    attempt: int | None = None
    tree: str | None = None
    output: str | None = None
    worker: str | None = None


class SubplanCompleted(_Ending):
    """An attempt succeeded: it turned `base` into `tree`. `key` identifies its definition and input."""

    base: str
    key: str | None = None
    spawn: str | None = None


class SubplanReused(_Ending):
    """An earlier result stands in for a run. `source` names its plan, subplan and version."""

    base: str
    key: str
    spawn: str | None = None
    source: Record


class SubplanErrored(_Ending):
    """An attempt failed. `tree` is what it left."""

    error: str


class AttemptEnded(_Ending):
    """One of several racing attempts failed or was stopped, and the subplan goes on."""

    error: str | None


class SubplanInterrupted(_Ending):
    """The running attempts were cut short, which uses up no retry."""

    reason: Literal["crash", "interrupt", "lost", "stale"]


class SubplanCancelRequested(Data):
    """The user asked to stop this subplan."""


class SubplanCancelled(_Ending):
    """It will not run or merge. `blocked_by` is the dependency that failed."""

    error: str
    blocked_by: str | None = None


class SubplanRetried(Data):
    """It is queued again: after a failure, a conflict, a rerun of a dependency (`stale`), or on request."""

    reason: Literal["failure", "conflict", "stale", "user"]


class SubplanMerged(Data):
    """What it changed in the merged tree, and what the strategy or a resolution discarded."""

    changes: Changes
    discarded: list[Record]
    resolution: Literal["ours", "theirs", "edit"] | None = None


class SubplanConflicted(Data):
    """It does not merge: the paths, the lines and the subplans involved."""

    conflicts: list[Record]
