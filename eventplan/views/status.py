"""What callers are told about a plan: plain values, taken from its state."""

import shlex
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from eventplan.domain.state import FAILED, SUCCEEDED, Attempt, PlanState, Record, Subplan, split_path

_LIVE_ONLY = {"json": False}


@dataclass(slots=True)
class SubplanStatus:
    """One subplan. An executor also gets `tree` and `files`, which it starts from, and `cancelled`."""

    subplan_id: str = field(metadata=_LIVE_ONLY)
    state: str = "queued"
    attempt: int = 0
    previous_attempts: list[Attempt] = field(default_factory=list)
    error: str | None = None
    cached: bool = False
    index: int = 0
    needs: list[str] = field(default_factory=list)
    work: str = ""
    attempts: list[Attempt] = field(default_factory=list)
    source: Record | None = None
    tool_calls: list[Record] = field(default_factory=list)
    tree: str | None = field(default=None, metadata=_LIVE_ONLY, repr=False)
    files: Mapping[str, bytes] = field(default_factory=dict, metadata=_LIVE_ONLY, repr=False, compare=False)
    cancelled: threading.Event | None = field(default=None, metadata=_LIVE_ONLY, repr=False, compare=False)

    @property
    def name(self) -> str:
        return self.subplan_id

    @property
    def succeeded(self) -> bool:
        return self.state in SUCCEEDED


@dataclass(slots=True)
class Conflict:
    """A collision at one path. Each hunk has a `line` and the text of `ours` (merged so far) and `theirs`."""

    path: str
    subplans: list[str]
    kind: str
    hunks: list[Record]


@dataclass(slots=True)
class Check:
    command: str
    passed: bool
    culprits: list[str]
    failed_on_base: bool
    minimal: bool
    error: str | None
    output: str | None
    warnings: list[str] = field(default_factory=list)


@dataclass(slots=True)
class PlanStatus:
    """A plan at one version. `to_json()` is what `eventplan status --json` prints."""

    id: str
    name: str
    phase: str
    state: str
    head: str
    version: int
    live: bool
    pid: int | None
    next: str | None
    error: str | None
    user: str
    created_at: str
    updated_at: str
    definition_of_done: str
    subplans: list[SubplanStatus]
    conflicts: list[Conflict]
    discarded: list[Conflict]
    checks: list[Check]
    decisions: list[Record]
    decision_root_id: str | None
    invariants: list[Record]
    changeset_id: str | None
    tool_calls_count: int
    sandbox_refs: list[Record]
    branches: list[str]
    warnings: list[str]
    collected: bool
    ok: bool = False
    changed: list[str] = field(default_factory=list)

    def to_json(self) -> Record:
        record: Record = to_json(self)
        return record


def to_json(value: Any) -> Any:
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if not is_dataclass(value):
        return value
    record = {item.name: to_json(getattr(value, item.name)) for item in fields(value) if not item.metadata}
    return {"name": value.name, **record} if isinstance(value, SubplanStatus) else record


def describe_work(spec: Record) -> str:
    """What a subplan does, in one line for people."""
    if "run" in spec:
        return spec["run"] if isinstance(spec["run"], str) else shlex.join(spec["run"])
    if "agent" in spec:
        return f"{spec['agent']}: {spec['prompt']}"
    return str(spec.get("call") or " && ".join(spec.get("checks", [])) or "a Python executor")


def tool_calls(sub: Subplan) -> list[Record]:
    """What the subplan did: its own command or call, then each tool that its agent used."""
    if not sub.attempts and not sub.source:
        return []
    tool = next((kind for kind in ("run", "call", "agent", "checks") if kind in sub.spec), "executor")
    calls: dict[object, Record] = {None: {"subplan": sub.name, "tool": tool, "title": describe_work(sub.spec)}}
    for report in sub.reports or ():
        if report["kind"] == "tool_call":
            start = {"subplan": sub.name, "attempt": report["attempt"], "tool": "other"}
            calls.setdefault((report["attempt"], report["detail"]["id"]), start).update(report["detail"])
    return list(calls.values())


def failed_attempts(sub: Subplan) -> list[Attempt]:
    return [attempt for attempt in sub.attempts if attempt.state == "errored"]


def display_path(path: str) -> str:
    """A path of a plan's tree as users see it: "RESOURCE:PATH" outside the project."""
    resource, inner = split_path(path)
    return f"{resource}:{inner}" if resource else path


def conflicts_of(records: list[Record]) -> list[Conflict]:
    return [
        Conflict(display_path(item["path"]), item.get("subplans", []), item["kind"], item["hunks"]) for item in records
    ]


def places(conflicts: list[Conflict]) -> str:
    return ", ".join(f"{c.path}:{c.hunks[0]['line']}" if c.hunks else f"{c.path} ({c.kind})" for c in conflicts[:10])


def subplan_status(sub: Subplan, index: int) -> SubplanStatus:
    return SubplanStatus(
        subplan_id=sub.name,
        state=sub.state,
        attempt=len(sub.attempts),
        previous_attempts=failed_attempts(sub),
        error=sub.error,
        cached=sub.source is not None,
        index=index,
        needs=sub.needs,
        work=describe_work(sub.spec),
        attempts=sub.attempts,
        source=sub.source,
        tool_calls=tool_calls(sub),
    )


def subplan_statuses(plan: PlanState) -> list[SubplanStatus]:
    """In completion order; those that have not ended follow, in the plan's order."""
    ranked = sorted(enumerate(plan.in_plan_order()), key=lambda pair: pair[1].ended or plan.version + 1)
    return [subplan_status(sub, index) for index, sub in ranked]


def has_passed(plan: PlanState) -> bool:
    """Everything merged and every check passed."""
    return plan.changeset_id is not None


def is_applied(plan: PlanState) -> bool:
    """The user's files were given all that has merged."""
    return bool(plan.applies) and plan.applies[-1].data["tree"] == plan.tree


def needs_runner(phase: str, state: str) -> bool:
    return state in ("queued", "processing") or (phase, state) == ("strategize", "complete")


def command(name: str, plan: PlanState, *options: str) -> str:
    """A command on a plan, as it can be typed."""
    return shlex.join(["eventplan", name, plan.id, *options])


def fork_command(plan: PlanState) -> str:
    return command("fork", plan, "--plan", plan.created["plan_file"])


def next_command(plan: PlanState, live: bool) -> str | None:
    phase, _, state = plan.state.partition(".")
    file = plan.created.get("plan_file")
    if plan.collected:
        return file and shlex.join(["eventplan", "run", file])
    if live:
        return command("events", plan, "--follow")
    if any(not sub.spec for sub in plan.subplans.values()):
        return None  # only the program that has its executor can carry it on
    if needs_runner(phase, state):
        return command("resume", plan)
    if state == "conflicted":
        return command("resolve", plan, "--rerun")
    if (state in FAILED and phase != "apply") or not has_passed(plan):
        # A retry cannot mend a check that fails on what was written; an edited plan can.
        broken_check = any(check["error"] for check in plan.checks.values())
        return fork_command(plan) if file and (broken_check or plan.file_edited) else command("retry", plan)
    last = max([*plan.applies, *plan.branches.values()], key=lambda event: event.version, default=None)
    if last and last.data["branch"] and last.data["tree"] == plan.tree:
        return shlex.join(["git", "push", "-u", last.data.get("remote") or "origin", last.data["branch"]])
    if is_applied(plan):
        return command("undo", plan)
    return command("apply", plan)


def _changed(plan: PlanState) -> list[str]:
    if (changed := plan.merged.get("changed")) is not None:
        return list(changed)
    return sorted({display_path(path) for sub in plan.subplans.values() for path in sub.changes or ()})


def _verdict(plan: PlanState, commands: list[str]) -> str:
    """Only a check that ran can verify anything."""
    results = [plan.checks.get(command) for command in commands]
    if any(result and result["error"] for result in results):
        return "failed"
    return "verified" if results and all(results) else "unverified"


def _invariant(plan: PlanState, record: Record) -> Record:
    verdict = _verdict(plan, [record["check"]] if record.get("check") else [])
    held = record.get("protect") and not record.get("check") and has_passed(plan)
    return {**record, "verdict": "verified" if held else verdict}


def plan_status(plan: PlanState, live: bool = False) -> PlanStatus:
    phase, _, state = plan.state.partition(".")
    subplans = subplan_statuses(plan)
    checks = [
        Check(
            command,
            item["error"] is None,
            item.get("culprits", []),
            item.get("failed_on_base", False),
            item.get("minimal", True),
            item["error"],
            item["output"],
            item.get("warnings") or [],
        )
        for command, item in plan.checks.items()
    ]
    warnings = [plan.merged.get("warning"), *plan.warnings, *(text for check in checks for text in check.warnings)]
    return PlanStatus(
        id=plan.id,
        name=plan.created["name"],
        phase=phase,
        state=state,
        head=plan.head,
        version=plan.version,
        live=live,
        pid=plan.pid if live else None,
        next=next_command(plan, live),
        error=plan.error,
        user=plan.created["user"],
        created_at=plan.created_at,
        updated_at=plan.updated_at,
        definition_of_done=plan.settings["definition_of_done"],
        subplans=subplans,
        conflicts=conflicts_of(plan.conflicts()),
        discarded=conflicts_of(plan.discarded),
        checks=checks,
        decisions=[{**item, "verdict": _verdict(plan, item["checks"])} for item in plan.decisions],
        decision_root_id=plan.decisions[0]["id"] if plan.decisions else None,
        invariants=[_invariant(plan, item) for item in plan.invariants],
        changeset_id=plan.changeset_id,
        tool_calls_count=len(plan.tool_calls) + sum(len(sub.tool_calls) for sub in subplans),
        sandbox_refs=list(plan.sandboxes.values()),
        branches=list(plan.branches),
        warnings=[warning for warning in dict.fromkeys(warnings) if warning],
        ok=has_passed(plan) and state in ("complete", "undone"),
        changed=_changed(plan),
        collected=plan.collected,
    )
