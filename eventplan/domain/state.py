"""A plan's state: the fold of its events. Live runs, resume, replay and the web page all use this one fold."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eventplan.domain.chain import Event
from eventplan.domain.errors import ValidationError, did_you_mean
from eventplan.domain.machines import PLAN, SUBPLAN, IllegalMoveError

Record = dict[str, Any]
# A path's new entry, "MODE HASH", or None where the path is deleted.
Changes = dict[str, str | None]

# Further resources lie in the project's tree under this folder, which no snapshot of the project includes.
RESOURCES = ".eventplan"
SUCCEEDED = ("complete", "merged")
FAILED = ("errored", "cancelled")


class Pending(Changes):
    """Changes that are not yet written as a tree, and the folders that they lie in."""

    def __init__(self, changes: Changes | None = None) -> None:
        self.folders: set[str] = set()
        self.add(changes or {})

    def add(self, changes: Changes) -> None:
        self.update(changes)
        for path in changes:
            while (path := path.rpartition("/")[0]) and path not in self.folders:
                self.folders.add(path)


class Revision(NamedTuple):
    """A result, with the tree that it started from."""

    base: str
    tree: str


@dataclass(slots=True)
class Attempt:
    """One try of a subplan. `tree` is what it left, and `output` names what it printed."""

    number: int
    start_tree: str
    started_at: str
    state: str = "processing"
    ended_at: str | None = None
    error: str | None = None
    tree: str | None = None
    output: str | None = None
    worker: str | None = None


@dataclass(slots=True)
class Subplan:
    name: str
    rank: tuple[int, ...]
    needs: list[str]
    spec: Record
    parent: str | None
    dependents: list[str]
    attempts: list[Attempt]
    state: str = "new"
    version: int = 0
    start_tree: str = ""
    result: Revision | None = None
    error: str | None = None
    blocked_by: str | None = None
    source: Record | None = None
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
    conflicts: list[Record] | None = None
    reports: list[Record] | None = None


@dataclass(slots=True)
class PlanState:
    id: str = ""
    state: str = "new"
    version: int = 0
    head: str = ""
    created: Record = field(default_factory=dict)
    created_at: str = ""
    updated_at: str = ""
    user: str = ""
    pid: int | None = None
    error: str | None = None
    subplans: dict[str, Subplan] = field(default_factory=dict)
    decisions: list[Record] = field(default_factory=list)
    invariants: list[Record] = field(default_factory=list)
    # The merged files are `tree` with `pending` on top. Writing a tree for each merge would be quadratic.
    tree: str = ""
    pending: Pending = field(default_factory=Pending)
    discarded: list[Record] = field(default_factory=list)
    checks: dict[str, Record] = field(default_factory=dict)
    sandboxes: dict[str, Record] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    file_edited: bool = False
    # The last `merge_complete`, until more is merged.
    merged: Record = field(default_factory=dict)
    tool_calls: list[Record] = field(default_factory=list)
    changeset_id: str | None = None
    journal: Event | None = None
    applies: list[Event] = field(default_factory=list)
    branches: dict[str, Event] = field(default_factory=dict)
    cancelling: bool = False
    collected: bool = False

    @property
    def settings(self) -> Record:
        settings: Record = self.created["settings"]
        return settings

    @property
    def base(self) -> str:
        base: str = self.created["base"]
        return base

    def in_plan_order(self) -> list[Subplan]:
        return sorted(self.subplans.values(), key=lambda sub: sub.rank)

    def in_merge_order(self) -> list[Subplan]:
        return sorted((sub for sub in self.subplans.values() if sub.merged), key=lambda sub: sub.merged)

    def find(self, name: str) -> Subplan:
        if name not in self.subplans:
            hint = did_you_mean(name, list(self.subplans)) or "`eventplan status` lists the subplans."
            raise ValidationError(f'plan {self.id} has no subplan "{name}"', hint)
        return self.subplans[name]

    def select(self, group: str) -> list[Subplan]:
        """A subplan, or all the subplans of a `foreach` or a nested plan."""
        return [sub for sub in self.in_plan_order() if is_within(sub.name, group)] or [self.find(group)]

    def having(self, *states: str) -> list[Subplan]:
        return [sub for sub in self.in_plan_order() if sub.state in states]

    def conflicts(self) -> list[Record]:
        return [item for sub in self.having("conflicted") for item in sub.conflicts or ()]

    def being_undone(self) -> Event:
        assert self.journal is not None
        version = self.journal.data.get("reverses") or self.applies[-1].version
        return {event.version: event for event in self.applies}[version]

    def apply(self, event: Event) -> None:
        kind = event.type
        if event.subplan is None:
            self.state = PLAN[self.state, kind]
            _fold_plan(self, event)
        else:
            sub = _add_subplan(self, event) if kind == "subplan_queued" else self.subplans.get(event.subplan)
            if sub is None:
                raise IllegalMoveError(f"{kind} names a subplan that was never queued")
            sub.state = SUBPLAN[sub.state, kind]
            sub.version = event.version
            if handler := _SUBPLAN_FOLDS.get(kind):
                handler(self, sub, event)
        self.version = event.version
        self.head = event.hash
        self.updated_at = event.at


def split_path(path: str) -> tuple[str | None, str]:
    """The resource that a path of a plan's tree lies in, or None for the project, and the path within it."""
    if not path.startswith(f"{RESOURCES}/"):
        return None, path
    resource, _, inner = path.removeprefix(f"{RESOURCES}/").partition("/")
    return resource, inner


def is_within(name: str, group: str) -> bool:
    return name == group or name.startswith((f"{group}/", f"{group}["))


def _fold_plan(plan: PlanState, event: Event) -> None:
    data = event.data
    match event.type:
        case "plan_created":
            plan.id, plan.created, plan.created_at = event.plan_id, data, event.at
            plan.tree, plan.user = data["base"], data["user"]
        case "strategize_complete":
            plan.decisions, plan.invariants = data["decisions"], data["invariants"]
        case "execute_started" | "plan_resumed":
            plan.user, plan.pid = data["user"], data["pid"]
        case "sandbox_chosen":
            plan.sandboxes[data["boundary"]] = data
        case "warning_raised":
            plan.warnings.append(data["message"])
        case "plan_file_edited":
            plan.file_edited = True
            plan.warnings.append(data["message"])
        case "merge_complete":
            plan.merged = data
            plan.tree, plan.pending, plan.tool_calls = data["tree"], Pending(), data["tool_calls"] or []
        case "check_complete":
            plan.checks[data["command"]] = dict(data)
        case "culprits_found":
            plan.checks[data["command"]].update(data)
        case "execute_complete":
            plan.changeset_id = data["changeset_id"]
        case "strategize_errored" | "execute_errored" | "apply_errored" | "undo_errored":
            plan.error, plan.journal = data["error"], None
        case "cancel_requested":
            plan.cancelling = True
        case "plan_retried" | "conflict_resolved":
            plan.error, plan.cancelling, plan.checks = None, False, {}
        case "apply_started" | "undo_started":
            plan.error, plan.journal = None, event
        case "apply_complete" if plan.journal:
            if branch := plan.journal.data["branch"]:
                plan.branches.pop(branch, None)
                plan.branches[branch] = plan.journal
            else:
                plan.applies.append(plan.journal)
            plan.journal = None
        case "undo_complete":
            plan.applies.remove(plan.being_undone())
            plan.journal = None
        case "plan_collected":
            plan.collected = True


def _add_subplan(plan: PlanState, event: Event) -> Subplan:
    name, data, subplans = event.subplan or "", event.data, plan.subplans
    if name in subplans:
        return subplans[name]
    sub = Subplan(name, (len(subplans),), list(data["needs"]), data["spec"], data["parent"], [], [])
    if sub.parent is not None:
        parent = subplans[sub.parent]
        # Ranked inside its parent, so the plan's order does not depend on who spawned first.
        sub.rank = (*parent.rank, len(subplans))
        # To need a subplan is to need all that it spawns.
        sub.dependents = [other for other in parent.dependents if subplans[other].parent != sub.parent]
        for other in sub.dependents:
            subplans[other].needs.append(name)
    for need in sub.needs:
        subplans[need].dependents.append(name)
    subplans[name] = sub
    return sub


def _start_from(plan: PlanState, sub: Subplan, tree: str) -> None:
    sub.start_tree = tree
    if sub.on_top or plan.settings["mode"] == "sequential":
        plan.tree, plan.pending = tree, Pending()


def _started(plan: PlanState, sub: Subplan, event: Event) -> None:
    _start_from(plan, sub, event.data["tree"])
    sub.raced = 1
    sub.attempts.append(Attempt(event.data["attempt"], sub.start_tree, event.at))


def _raced(plan: PlanState, sub: Subplan, event: Event) -> None:
    sub.raced += 1
    sub.attempts.append(Attempt(event.data["attempt"], event.data["tree"], event.at))


def _close(sub: Subplan, event: Event, state: str, error: str | None = None) -> None:
    data = event.data
    if data["attempt"]:
        attempt = sub.attempts[data["attempt"] - 1]
        attempt.state, attempt.ended_at, attempt.error = state, event.at, error
        attempt.tree, attempt.output, attempt.worker = data["tree"], data["output"], data["worker"]
    if sub.state != "processing" and (sub.raced > 1 or not data["attempt"]):
        for attempt in sub.attempts:
            if attempt.state == "processing":
                attempt.state, attempt.ended_at = "interrupted", event.at


def _completed(plan: PlanState, sub: Subplan, event: Event) -> None:
    _close(sub, event, "complete")
    sub.result, sub.ended = Revision(event.data["base"], event.data["tree"]), event.version


def _reused(plan: PlanState, sub: Subplan, event: Event) -> None:
    _start_from(plan, sub, event.data["base"])
    _completed(plan, sub, event)
    sub.source = {**event.data["source"], "output": event.data["output"]}


def _errored(plan: PlanState, sub: Subplan, event: Event) -> None:
    sub.error, sub.ended = event.data["error"], event.version
    sub.failures += 1
    _close(sub, event, "errored", sub.error)


def _attempt_ended(plan: PlanState, sub: Subplan, event: Event) -> None:
    _close(sub, event, "errored" if event.data["error"] else "cancelled", event.data["error"])


def _interrupted(plan: PlanState, sub: Subplan, event: Event) -> None:
    _close(sub, event, "interrupted")
    sub.crashes += event.data["reason"] in ("crash", "lost")


def _cancelled(plan: PlanState, sub: Subplan, event: Event) -> None:
    _close(sub, event, "cancelled")
    sub.error, sub.blocked_by, sub.ended = event.data["error"], event.data["blocked_by"], event.version
    sub.conflicts = None


def _retried(plan: PlanState, sub: Subplan, event: Event) -> None:
    reason = event.data["reason"]
    sub.error = sub.blocked_by = sub.conflicts = sub.source = None
    sub.ended, sub.cancelling = 0, False
    if reason != "failure":
        sub.failures = sub.crashes = 0
        sub.on_top = reason == "conflict" or (reason == "user" and sub.on_top)


def _merged(plan: PlanState, sub: Subplan, event: Event) -> None:
    sub.merged, sub.conflicts = event.version, None
    if changes := event.data["changes"]:
        sub.changes, plan.merged = changes, {}
        plan.pending.add(changes)
    plan.discarded += event.data["discarded"]


def _conflicted(plan: PlanState, sub: Subplan, event: Event) -> None:
    sub.conflicts = event.data["conflicts"]


def _deferred(plan: PlanState, sub: Subplan, event: Event) -> None:
    sub.on_top = True


def _cancel_requested(plan: PlanState, sub: Subplan, event: Event) -> None:
    sub.cancelling = True


def _reported(plan: PlanState, sub: Subplan, event: Event) -> None:
    sub.reports = sub.reports or []
    sub.reports.append(event.data)


_SUBPLAN_FOLDS: dict[str, Callable[[PlanState, Subplan, Event], None]] = {
    "subplan_started": _started,
    "attempt_raced": _raced,
    "subplan_completed": _completed,
    "subplan_reused": _reused,
    "subplan_errored": _errored,
    "attempt_ended": _attempt_ended,
    "subplan_interrupted": _interrupted,
    "subplan_cancelled": _cancelled,
    "subplan_retried": _retried,
    "subplan_merged": _merged,
    "subplan_conflicted": _conflicted,
    "subplan_deferred": _deferred,
    "subplan_cancel_requested": _cancel_requested,
    "agent_reported": _reported,
}
