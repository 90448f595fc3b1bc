"""What callers are told about a plan: plain values, taken from its state."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from eventplan.domain import events as ev
from eventplan.domain import subplans
from eventplan.domain.campaigns import merged_otherwise
from eventplan.domain.candidates import REGENERATE, STRUCTURED, display_path
from eventplan.domain.conflicts import Conflict, conflicts_of
from eventplan.domain.deliveries import Progress, Shipment
from eventplan.domain.ids import JobKind, Record, TreeId
from eventplan.domain.moves import command, is_applied, next_command, objection, rebase_command
from eventplan.domain.patterns import matcher
from eventplan.domain.showing import Landing
from eventplan.domain.spending import AgentRun, spent_by
from eventplan.domain.state import PlanState, Stage, Verdict
from eventplan.domain.steps import waits_of, whose_move
from eventplan.domain.subplans import SUCCEEDED, Subplan, SubplanState
from eventplan.domain.values import empty_in_the_plans_texts
from eventplan.domain.wording import count
from eventplan.domain.work import (
    AskApproval,
    CallFunction,
    FanOut,
    OnlyChecks,
    Program,
    PromptAgent,
    Rivals,
    RunCommand,
    describe_work,
)
from eventplan.views.pieces import PieceStatus, blockages, piece_statuses

_LIVE_ONLY = {"json": False}
_TOOLS = {
    RunCommand: "run",
    CallFunction: "call",
    PromptAgent: "agent",
    AskApproval: "approve",
    FanOut: "foreach",
    OnlyChecks: "checks",
    Rivals: "rivals",
    Program: "executor",
}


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
    rival: str | None = None
    score: float | None = None
    cost: float | None = None
    tokens: int | None = None


@dataclass(slots=True)
class Rival:
    """`state` is that of its `attempt`. `files`, `added` and `removed` are the size of its change."""

    name: str
    work: str
    state: str = "queued"
    attempt: int | None = None
    error: str | None = None
    score: float | None = None
    files: int | None = None
    added: int | None = None
    removed: int | None = None
    cost: float | None = None
    tokens: int | None = None


@dataclass(slots=True)
class Amendment:
    """`how` is "command", "edit", "prompt" or "take". One with an `error` changed nothing."""

    how: str
    text: str | None
    user: str
    error: str | None
    output: str | None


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
    winner: str | int | None = None
    amendments: list[Amendment] = field(default_factory=list)
    rivals: list[Rival] = field(default_factory=list)
    cost: float | None = None
    tokens: int | None = None
    outputs: dict[str, list[str]] = field(default_factory=dict)
    # Each run of an agent for it.
    agents: list[Record] = field(default_factory=list)
    approval: Record | None = None

    @property
    def name(self) -> str:
        return self.subplan_id

    @property
    def succeeded(self) -> bool:
        return self.state in SUCCEEDED


@dataclass(slots=True)
class Check:
    """`saw` says in words whether it was `clean`, what it `borrowed`, and which install steps were `inferred`."""

    command: str
    passed: bool
    culprits: list[str]
    failed_on_base: bool
    minimal: bool
    error: str | None
    output: str | None
    warnings: list[str] = field(default_factory=list)
    # None if it did not get to run, or an older release ran it.
    clean: bool | None = None
    borrowed: list[str] = field(default_factory=list)
    inferred: list[str] = field(default_factory=list)
    saw: str | None = None
    # What it printed with only its first culprits.
    culprit_output: str | None = None


@dataclass(slots=True)
class Comment:
    """On a pull request. It is `trusted` if its author may push, and `answered` once a repair was given it."""

    author: str
    text: str
    path: str | None
    line: int | None
    trusted: bool
    answered: bool
    approves: bool = False


@dataclass(slots=True)
class Delivery:
    """`checked` is true only if the plan has checks, and they passed on exactly the tree that landed."""

    kind: str
    state: str
    checked: bool
    branch: str | None
    url: str | None
    commit: str | None
    error: str | None
    checks: list[Check]
    # Each update of one branch or pull request is listed, under one id. Only the last has what follows `paths`.
    id: int = 0
    paths: list[str] = field(default_factory=list)
    waiting_for: list[str] = field(default_factory=list)
    whose_move: str | None = None
    comments: list[Comment] = field(default_factory=list)
    piece: str | None = None
    ci_failing: list[str] = field(default_factory=list)
    ci_passed: int = 0


@dataclass(slots=True)
class Running:
    """One job. `kind` is "attempt", "check", "build", "amendment", "review", "resolver", "driver" or "repair"."""

    kind: str
    subplan: str | None
    command: str


@dataclass(slots=True)
class Waiting:
    """`kind` is "approval", "question" or "budget". A budget is the whole plan's, and has no `subplan`."""

    subplan: str | None
    kind: str
    text: str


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
    deliveries: list[Delivery] = field(default_factory=list)
    commit: str | None = None
    behind: int = 0
    preview: Record | None = None
    params: dict[str, str] = field(default_factory=dict)
    auto_resolved: list[str] = field(default_factory=list)
    regenerated: list[str] = field(default_factory=list)
    running: list[Running] = field(default_factory=list)
    # From `sync`, `merge` or `close`: what was left undone and why, or what a dry run would do.
    note: str | None = None
    cost: float | None = None
    tokens: int | None = None
    max_cost: float | None = None
    max_tokens: int | None = None
    waiting: list[Waiting] = field(default_factory=list)
    pieces: list[PieceStatus] = field(default_factory=list)
    # Of a split: how many files its merged pieces have, and all its pieces.
    files_landed: int = 0
    files_in_pieces: int = 0

    def to_json(self) -> Record:
        record: Record = to_json(self)
        return record


def _last_output(sub: SubplanStatus) -> str | None:
    blamed = [one.output for one in sub.attempts if one.error == sub.error]
    return (blamed or [one.output for one in sub.amendments or sub.attempts] or [None])[-1]


def failures_of(status: PlanStatus) -> list[tuple[str, str | None, str | None]]:
    """Each subplan and check that failed, with its error and the name of its output."""
    checks = status.deliveries[-1].checks if status.ok and status.deliveries else status.checks
    failed = [(sub.name, sub.error, _last_output(sub)) for sub in status.subplans if sub.state == "errored"]
    for check in (check for check in checks if not check.passed):
        name = f"{check.command}, with its culprit alone" if check.culprit_output else check.command
        failed.append((name, None, check.culprit_output or check.output))
    return failed


def to_json(value: Any) -> Any:
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if not is_dataclass(value):
        return value
    record = {item.name: to_json(getattr(value, item.name)) for item in fields(value) if not item.metadata}
    return {"name": value.name, **record} if isinstance(value, SubplanStatus) else record


def tool_calls(sub: Subplan, title: str | None = None) -> list[Record]:
    """What the subplan did: its own command or call, then each tool that its agent used."""
    if sub.spec.actor or not (sub.attempts or sub.reused):
        return list(sub.tool_calls or ())
    work = sub.winning_spec.work
    own: Record = {"subplan": sub.name, "tool": _TOOLS[type(work)], "title": title or describe_work(work)}
    if not (sub.reports or sub.corrections.tries):
        return [own]
    calls: dict[object, Record] = {None: own}
    amended = [report for one in sub.corrections.tries if isinstance(one, ev.SubplanAmended) for report in one.reports]
    for report in (*(sub.reports or ()), *amended):
        if report.kind == "tool_call":
            start = {"subplan": sub.name, "attempt": report.attempt, "tool": "other"}
            calls.setdefault((report.attempt, report.detail["id"]), start).update(report.detail)
    return list(calls.values())


def plans_own_tool_calls(plan: PlanState) -> list[Record]:
    """Those of an actor that worked in place of the subplans."""
    return list(plan.summary.actors_calls or ()) if plan.summary else []


def _attempt(one: subplans.Attempt) -> Attempt:
    error = one.failure.text if one.failure else None
    return Attempt(
        one.number,
        one.start_tree,
        one.started_at,
        str(one.state),
        one.ended_at,
        error,
        one.tree,
        one.output,
        one.worker,
        one.rival,
        one.standing.score if one.standing else None,
    )


def _rival(sub: Subplan, name: str) -> Rival:
    work = describe_work(sub.spec.of(name).work)
    if (attempt := sub.attempt_of(name)) is None:
        return Rival(name, work, "queued" if sub.state in subplans.UNFINISHED else "cancelled")
    error = attempt.failure.text if attempt.failure else None
    return Rival(name, work, str(attempt.state), attempt.number, error, **to_builtins(attempt.standing) or {})


def _rivals(sub: Subplan) -> list[Rival]:
    return [_rival(sub, name) for name in sub.spec.rival_names if sub.attempts or not sub.reused]


def _amendment(fact: ev.SubplanAmended | ev.AmendmentFailed) -> Amendment:
    made, error = (fact.amendment, None) if isinstance(fact, ev.SubplanAmended) else (fact, fact.error)
    return Amendment(str(made.how), made.text, made.user, error, fact.output)


def _failed_attempts(sub: Subplan) -> list[Attempt]:
    return [_attempt(attempt) for attempt in sub.attempts if attempt.failure]


def executor_status(sub: Subplan, files: Mapping[str, bytes], cancelled: threading.Event) -> SubplanStatus:
    """What an executor is given for the attempt that has just started."""
    status = SubplanStatus(sub.name, str(sub.state), len(sub.attempts), _failed_attempts(sub), needs=list(sub.needs))
    status.tree = sub.start_tree
    status.files = files
    status.cancelled = cancelled
    return status


def subplan_status(sub: Subplan, index: int) -> SubplanStatus:
    work = describe_work(sub.spec.work)
    return SubplanStatus(
        subplan_id=sub.name,
        state="waiting" if sub.is_asking else str(sub.state),
        attempt=sub.made_by or len(sub.attempts),
        previous_attempts=_failed_attempts(sub),
        error=sub.trouble.error,
        cached=sub.reused is not None,
        index=index,
        needs=list(sub.needs),
        work=work,
        attempts=list(map(_attempt, sub.attempts)),
        source=to_builtins(sub.reused.source) | {"output": sub.reused.output} if sub.reused else None,
        tool_calls=tool_calls(sub, None if sub.race.winner else work),
        winner=sub.race.winner or (sub.made_by if sub.spec.attempts_in_parallel > 1 else None),
        rivals=_rivals(sub) if sub.spec.rivals else [],
        amendments=list(map(_amendment, sub.corrections.tries)) if sub.corrections.tries else [],
    )


def agent_record(started: ev.AgentStarted) -> Record:
    keys = "agent", "name", "version", "model", "mode", "session", "resumed", "attempt", "reviews"
    return {"job": str(started.job), **{key: getattr(started, key) for key in keys}}


def _add_spending(status: SubplanStatus, sub: Subplan, runs: list[AgentRun]) -> None:
    status.cost, status.tokens = spent_by(runs)
    for run in runs:
        estimated = bool(run.report and run.report.estimated)
        status.agents.append(agent_record(run.record) | run.spent._asdict() | {"estimated": estimated})
    for attempt in (*status.attempts, *status.previous_attempts):
        attempt.cost, attempt.tokens = spent_by([run for run in runs if run.started.attempt == attempt.number])
    for rival in status.rivals:
        numbers = {one.number for one in sub.attempts if one.rival == rival.name}
        rival.cost, rival.tokens = spent_by([run for run in runs if run.started.attempt in numbers])


def whole_status(plan: PlanState, sub: Subplan, index: int) -> SubplanStatus:
    status = subplan_status(sub, index)
    if runs := plan.ledger.of(sub.name):
        _add_spending(status, sub, runs)
    if sub.spec.outputs and sub.revision:
        status.outputs = {name: list((sub.values or {}).get(name, ())) for name in sub.spec.outputs}
    if sub.spec.approve is not None and sub.state in SUCCEEDED and sub.attempts:
        status.approval = to_builtins(sub.attempts[-1].approval)
    return status


def _without_expanded(plan: PlanState, statuses: list[SubplanStatus]) -> list[SubplanStatus]:
    """A `foreach` over a value is shown as any other is, by its items alone, once it has some."""
    parents = {sub.parent for sub in plan.subplans.values() if sub.spec.item_of}
    fans = {name: plan.subplans[name].needs for name in parents if name and plan.subplans[name].state in SUCCEEDED}
    for status in statuses:
        while not fans.keys().isdisjoint(status.needs):
            status.needs = list(dict.fromkeys(one for need in status.needs for one in fans.get(need, [need])))
    return [status for status in statuses if status.name not in fans]


def subplan_statuses(plan: PlanState) -> list[SubplanStatus]:
    """In completion order; those that have not ended follow, in the plan's order."""
    ranked = sorted(enumerate(plan.in_plan_order()), key=lambda pair: pair[1].turn.ended or plan.version + 1)
    statuses = [whole_status(plan, sub, index) for index, sub in ranked]
    return _without_expanded(plan, statuses) if plan.has_values else statuses


def _changed(plan: PlanState) -> list[str]:
    if plan.summary and plan.summary.changed is not None:
        return list(plan.summary.changed)
    return sorted({display_path(path) for sub in plan.having(SubplanState.MERGED) for path in sub.changes or ()})


def _judged(plan: PlanState, commands: list[str]) -> str:
    """Only a check that ran can verify anything."""
    verdicts = [plan.checks.get(command) for command in commands]
    if any(verdict and not verdict.passed for verdict in verdicts):
        return "failed"
    return "verified" if verdicts and all(verdicts) else "unverified"


def _invariant(plan: PlanState, record: ev.InvariantRecord) -> Record:
    held = record.protect and not record.check and plan.has_passed
    verdict = "verified" if held else _judged(plan, [record.check] if record.check else [])
    return {**to_builtins(record), "verdict": verdict}


def _check(verdict: Verdict) -> Check:
    check = verdict.check
    found = verdict.culprits
    blame = (list(found.culprits), found.failed_on_base, found.minimal) if found else ([], False, True)
    shown = Check(check.command, verdict.passed, *blame, check.error, check.output, list(check.warnings))
    shown.culprit_output = found.output if found else None
    if saw := check.saw:
        shown.clean = saw.clean
        shown.borrowed = list(saw.borrowed)
        shown.inferred = list(saw.inferred)
        shown.saw = saw.describe()
    return shown


def checks_on(plan: PlanState, tree: TreeId) -> list[Check]:
    return list(map(_check, plan.verdicts.get(tree, {}).values()))


def _delivery(plan: PlanState, one: Shipment) -> Delivery:
    checks = checks_on(plan, one.landed) if one.landed else []
    checked, commit = (one.journal.checked, one.journal.commit) if one.journal else (False, None)
    return Delivery(
        str(one.kind), str(one.state), checked, one.branch, one.url, commit, one.error, checks, one.delivery
    )


def _deliveries(plan: PlanState, changed: list[str]) -> list[Delivery]:
    shown = [_delivery(plan, one) for one in plan.shipments]
    for shipment, one in zip(plan.shipments, shown, strict=True):
        if shipment.journal and shipment.journal.tree == plan.tree:
            one.paths = changed
        one.piece = plan.delivery_numbered(one.id).piece
        if shipment.held:
            one.paths = list(map(display_path, shipment.held.paths))
    for one in {one.id: one for one in shown}.values():
        delivery = plan.delivery_numbered(one.id)
        one.waiting_for = [wait.text for wait in waits_of(plan, delivery)]
        one.whose_move = whose_move(plan, delivery)
        one.ci_failing = list(delivery.seen.failing)
        one.ci_passed = delivery.seen.passed
        for said in delivery.seen.remarks:
            answered = said.id in delivery.handled
            one.comments.append(
                Comment(said.author, said.text, said.path, said.line, said.trusted, answered, not said.asks)
            )
    return shown


def _paths_of(pieces: list[PieceStatus]) -> set[str]:
    return {path for piece in pieces for path in piece.paths}


def _unopened(plan: PlanState, pieces: list[PieceStatus]) -> Iterator[Delivery]:
    for piece in pieces:
        if piece.state == "waiting" and piece.name not in plan.split.deliveries:
            one = Delivery("pull_request", "wanted", False, piece.branch, None, None, None, [], 0, piece.paths)
            one.waiting_for = piece.waiting_for
            one.whose_move = piece.whose_move
            one.piece = piece.name
            yield one


def _unfinished(goal: ev.Goal) -> str:
    if goal.aim is not ev.Aim.LAND:
        return f"Its `{goal.aim}` was cut short. `resume` or `sync` will finish it, and `cancel` gives it up."
    where = f"make the branch {goal.branch}" if goal.branch else "apply the result"
    return f"As its `run` asked, `resume` will {where}, in the checkout that it was started in."


def _unused_corrections(plan: PlanState) -> Iterator[str]:
    for sub in plan.subplans.values():
        if sub.clash.lost_resolution and sub.turn.merged:
            yield f'"{sub.name}" now merges with no conflict, so the way that you resolved its conflict is not used.'
        if sub.trouble.guilt:
            yield f'"{sub.name}" is left out, as {sub.trouble.guilt}.'
        for rival in sub.corrections.set_aside or ():
            again = command("amend", plan, "--subplan", sub.name, "--take", rival)
            yield f'Your amendment of the rival "{rival}" of "{sub.name}" is set aside. `{again}` brings it back.'
    if not plan.summary:
        return
    for name in plan.amendments:
        if name not in plan.subplans or plan.subplans[name].state is SubplanState.WITHDRAWN:
            yield f'The plan no longer has a subplan "{name}", so your amendment of it is not used.'


def _lock_file_hints(plan: PlanState) -> Iterator[str]:
    for item in plan.conflicts():
        from eventplan.toolchains.projects import regenerate_table

        has_rule = any(matcher(rule.paths)(item.path) for rule in plan.settings.regenerate)
        if has_rule:
            continue
        if table := regenerate_table(item.path):
            yield f"{item.path} is better made again than merged. Add this to the plan, then fork it:\n{table}"


def _gaps_in_the_spending(plan: PlanState, live: bool) -> Iterator[str]:
    runs = plan.ledger.runs.values()
    # A campaign's cap is its own, and its status says this.
    purses = [] if plan.created.repository else [plan.purse]
    purses += [plan.purse_of(sub) for sub in plan.subplans.values() if sub.spec.max_cost or sub.spec.max_tokens]
    for purse in purses:
        if purse.is_blind and purse.objection() != plan.dialogue.budget:
            yield f"No further agent starts under that cap: {purse.objection()}."
    unknown = sum(run.spent.cost is None for run in runs)
    if unknown and plan.ledger.spent.cost is not None and not live:
        yield f"The cost leaves out {count(unknown, 'run')} of an agent that reported none."


def _running(plan: PlanState) -> list[Running]:
    jobs = [
        Running(str(JobKind.ATTEMPT), sub.name, describe_work(sub.spec.of(attempt.rival).work))
        for sub in plan.having(SubplanState.PROCESSING)
        for attempt in sub.running_attempts()
    ]
    return jobs + [Running(str(job.kind), job.subplan, job.command) for job in plan.runner.jobs]


def _behind(plan: PlanState, root: Path | None) -> int:
    """A result that has landed for good is not behind, although its own commits may have moved HEAD."""
    done = (
        is_applied(plan)
        or bool(plan.split.deliveries)
        or any(one.state is Progress.MERGED for one in plan.shipments[-1:])
    )
    if root is None or plan.origin.commit is None or done or objection(plan, ev.CandidateOpened):
        return 0
    from eventplan.vcs.git import commits_between

    own = [one.started.commit for one in plan.landed() if one.started.commit and one.started.tree == plan.tree]
    behind = commits_between(root, plan.origin.commit, tip := plan.ref or "HEAD")
    return 0 if behind and own and not commits_between(root, tip, own[-1]) else behind


def plan_status(
    plan: PlanState, live: bool = False, root: Path | None = None, with_subplans: bool = True
) -> PlanStatus:
    """With `root`, it also says whether that checkout has moved on."""
    subplans = subplan_statuses(plan) if with_subplans else []
    checks = list(map(_check, plan.checks.values()))
    changed = _changed(plan)
    pieces = piece_statuses(plan)
    deliveries = [*_unopened(plan, pieces), *_deliveries(plan, changed)]
    weakened = [
        text for check in (*checks, *(c for one in deliveries[-1:] for c in one.checks)) for text in check.warnings
    ]
    warnings = [plan.summary.warning if plan.summary else None, *plan.notices.warnings, *weakened]
    warnings += _unused_corrections(plan)
    warnings.append(merged_otherwise(plan))
    warnings += blockages(pieces)
    warnings += _lock_file_hints(plan)
    if plan.ledger.runs:
        warnings += _gaps_in_the_spending(plan, live)
    warnings += [f"{{{{{name}}}}} has no value, and is left empty." for name in empty_in_the_plans_texts(plan)]
    if plan.goal and plan.stage is not Stage.WAITING and not (live or plan.shipment):
        warnings.append(_unfinished(plan.goal))
    if plan.amending and not live:
        warnings.append(
            f'Your amendment of "{next(iter(plan.amending))}" is not finished, and is not in the result yet.'
        )
    if behind := _behind(plan, root):
        lag = f"The plan's base is {count(behind, 'commit')} behind {plan.ref or 'HEAD'}."
        warnings.append(f"{lag} To catch up, run `{rebase_command(plan)}`.")
    phase, _, state = plan.shown.partition(".")
    return PlanStatus(
        id=plan.id,
        name=plan.created.name,
        phase=phase,
        state=state,
        head=plan.head,
        version=plan.version,
        live=live,
        pid=plan.runner.pid if live else None,
        next=next_command(plan, live),
        error=plan.error,
        user=plan.created.user,
        created_at=plan.created_at,
        updated_at=plan.updated_at,
        definition_of_done=plan.settings.definition_of_done,
        subplans=subplans,
        conflicts=conflicts_of(plan.conflicts()),
        discarded=conflicts_of(plan.settling.discarded),
        checks=checks,
        decisions=[{**to_builtins(item), "verdict": _judged(plan, item.checks)} for item in plan.strategy.decisions],
        decision_root_id=plan.strategy.decisions[0].id if plan.strategy.decisions else None,
        invariants=[_invariant(plan, item) for item in plan.strategy.invariants],
        changeset_id=plan.changeset_id,
        tool_calls_count=len(plans_own_tool_calls(plan)) + sum(len(sub.tool_calls) for sub in subplans),
        sandbox_refs=to_builtins(list(plan.notices.sandboxes.values())),
        branches=list(dict.fromkeys(one.branch for one in plan.landed() if one.branch)),
        warnings=[warning for warning in dict.fromkeys(warnings) if warning],
        collected=plan.collected,
        ok=plan.shown in (Stage.PASSED, Landing.APPLIED, Landing.UNDONE),
        changed=changed,
        deliveries=deliveries,
        commit=plan.origin.commit,
        behind=behind,
        auto_resolved=list(map(display_path, plan.settled_by(STRUCTURED))),
        regenerated=list(map(display_path, plan.settled_by(REGENERATE))),
        params=dict(plan.settings.params),
        running=_running(plan) if live else [],
        cost=plan.ledger.spent.cost,
        tokens=plan.ledger.spent.tokens,
        max_cost=None if plan.created.repository else plan.settings.max_cost,
        max_tokens=None if plan.created.repository else plan.settings.max_tokens,
        waiting=[Waiting(one.subplan, str(one.kind), one.text) for one in plan.waiting()],
        pieces=pieces,
        files_landed=len(_paths_of(pieces) - _paths_of([one for one in pieces if one.state != "merged"])),
        files_in_pieces=len(_paths_of(pieces)),
    )
