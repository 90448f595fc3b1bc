"""Settling conflicts: by running again, by taking a side, in an editor, or by an agent."""

from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.candidates import REGENERATE, Collision, Merge, Pending, Revision, Side, display_path
from eventplan.domain.decide.budgets import require_budget
from eventplan.domain.decide.control import record, run_again
from eventplan.domain.decide.examining import owed_by
from eventplan.domain.decide.run import CancelledError, Flow, Run
from eventplan.domain.decide.scheduling.merge_line import amendment_conflicts, attributed, merged_fact
from eventplan.domain.decide.single import run_logged
from eventplan.domain.effects import (
    Carry,
    CarryAmendment,
    Commit,
    EditConflicts,
    Edited,
    MarkConflicts,
    Marked,
    MergeRevision,
    OpenEditor,
    OpenWorkers,
    RunJob,
    UnfinishedError,
)
from eventplan.domain.errors import MergeConflictError, PlanError, ValidationError
from eventplan.domain.ids import JobKind, TreeId
from eventplan.domain.moves import command, require
from eventplan.domain.news import Reported
from eventplan.domain.requests import Resolve
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan, SubplanState
from eventplan.domain.wording import some
from eventplan.domain.work import Spec, describe_work

YOURS = "@yours"
_Sides = Mapping[str, Side] | None
_PROMPT = """\
Two changes to this project collide in the files below. In a text file, "ours" and "theirs" stand between conflict \
markers; any other is in place as one side has it, or beside it as NAME~conflict. Edit them so that the project does \
what both changes were for. Leave no marker, and change nothing else.

The files:
{paths}

"ours" came from:
{ours}

"theirs" came from:
{theirs}"""


def resolve(run: Run, request: Resolve) -> Flow[None]:
    """No side is taken unless all of them succeed. What an editor or an agent has settled is kept in any case."""
    plan = run.plan
    require(plan, ev.ConflictResolved, "resolve")
    conflicted = _concerned(plan, request)
    if request.how is ev.Resolving.RERUN:
        _rerun_conflicted(run, request, conflicted)
        return
    if request.agent:
        require_budget(run, None)
    settled: list[tuple[Subplan, Merge | Carry | ev.CollisionsTaken]] = []
    pending = Pending(plan.pending)
    # The paths that the taken subplan has only just merged into.
    taken_paths: set[str] = set()
    for sub in conflicted:
        if request.take is not None:
            outcome = yield from _by_taking(run, request, sub, pending, taken_paths)
        else:
            try:
                outcome = yield from _by_editing(run, request, sub, pending, sub.clash.taken)
            except MergeConflictError as refusal:
                _keep_what_was_typed(run, sub, refusal, carries_on=bool(settled))
                break
        merge = outcome.merge if isinstance(outcome, Carry) else outcome
        if isinstance(merge, Merge) and merge.conflicts:
            why = f"cannot resolve {display_path(merge.conflicts[0].path)}: {merge.conflicts[0].note}"
            run.halt(MergeConflictError(why, f"`{command('logs', plan)}` has the output. Mend that, or use --rerun."))
        settled.append((sub, outcome))
        if isinstance(outcome, Merge):
            pending.add(outcome.changes)
            if sub.name == request.take:
                taken_paths.update(outcome.changes)
    run.emit(ev.ConflictResolved(how=request.how, take=request.take, user=run.user))
    for sub, outcome in settled:
        if isinstance(outcome, Carry):
            carried = ev.AmendmentCarried(tree=outcome.tree, settled=outcome.merge.resolution, owes=owed_by(sub))
            run.emit(carried, sub.name)
        else:
            run.emit(merged_fact(plan, sub, outcome) if isinstance(outcome, Merge) else outcome, sub.name)
    yield from _restate(run, {path for _, one in settled if isinstance(one, Merge) for path in one.changes})


def _restate(run: Run, changed: set[str]) -> Flow[None]:
    """Those that still wait now collide with other lines in these files, and so with other authors."""
    plan = run.plan
    for sub in plan.having(SubplanState.CONFLICTED):
        is_stale = any(one.path in changed and one.hunks for one in sub.clash.conflicts or ())
        if is_stale and sub.revision and not (sub.corrections.lacks or sub.clash.draft):
            sides = dict(sub.clash.taken or {})
            merge = yield from run.ask(MergeRevision(plan.tree, Pending(plan.pending), sub.revision, {}, sides))
            if merge.conflicts:
                run.emit(ev.CollisionsTaken(sides=sides, conflicts=attributed(plan, sub, merge.conflicts)), sub.name)


def _keep_what_was_typed(run: Run, sub: Subplan, refusal: MergeConflictError, carries_on: bool) -> None:
    """With `carries_on`, earlier subplans were settled, and the refusal is given once those have merged."""
    if isinstance(refusal, UnfinishedError):
        sides = dict(sub.clash.taken or {}) | dict.fromkeys(refusal.finished, Side.EDIT)
        left = [one for one in sub.clash.conflicts or () if one.path not in sides]
        marked, edited = refusal.draft
        run.emit(ev.CollisionsTaken(sides=sides, conflicts=left, marked=marked, edited=edited), sub.name)
    if not carries_on:
        run.halt(refusal)
    refusal.hint = f"what you settled is kept. For the rest, run `{command('resolve', run.plan, '--edit')}`."
    run.outcome = refusal


def _rerun_conflicted(run: Run, request: Resolve, conflicted: list[Subplan]) -> None:
    plan = run.plan
    run.emit(ev.ConflictResolved(how=request.how, take=request.take, user=run.user))
    for sub in conflicted:
        if sub.state is SubplanState.CONFLICTED:
            record(run, run_again(plan, sub, ev.RetryReason.CONFLICT))


def _concerned(plan: PlanState, request: Resolve) -> list[Subplan]:
    conflicted = plan.having(SubplanState.CONFLICTED)
    if request.how is ev.Resolving.RERUN:
        return _worth_rerunning(plan, conflicted)
    if request.edit:
        if not (edited := [sub for sub in conflicted if sub.name == request.edit[0]]):
            raise ValidationError(f'subplan "{request.edit[0]}" has no conflict', f"run `{command('status', plan)}`.")
        return edited
    if request.take is None:
        return conflicted
    _require_takeable(plan, request.take, request.paths)
    concerned = [sub for sub in conflicted if any(_is_taken(request, item) for item in sub.clash.conflicts or ())]
    # The taken subplan goes first, so that the others then lose to its lines.
    return sorted(concerned, key=lambda sub: sub.name != request.take)


def _sides_of(collision: Collision) -> list[str]:
    """After a rebase, a subplan alone collides with what the new base has."""
    return collision.subplans if collision.subplans[1:] else [YOURS, *collision.subplans]


def _require_takeable(plan: PlanState, take: str, paths: tuple[str, ...]) -> None:
    involved = {name for item in plan.conflicts() for name in _sides_of(item)}
    if take not in involved and (take == YOURS or plan.find(take)):
        raise ValidationError(f'subplan "{take}" is in no conflict', f"take one of {', '.join(sorted(involved))}.")
    own = sorted({display_path(item.path) for item in plan.conflicts() if take in _sides_of(item)})
    for path in paths:
        if path.removeprefix("./") not in own:
            raise ValidationError(f'subplan "{take}" has no conflict in {path}', f"it has in {some(own)}.")


def _is_named(request: Resolve, collision: Collision) -> bool:
    return not request.paths or display_path(collision.path) in (path.removeprefix("./") for path in request.paths)


def _is_taken(request: Resolve, collision: Collision) -> bool:
    return request.take in _sides_of(collision) and _is_named(request, collision)


def _by_taking(
    run: Run, request: Resolve, sub: Subplan, pending: Pending, taken_paths: set[str]
) -> Flow[Merge | Carry | ev.CollisionsTaken]:
    """Only the collisions that the taken subplan has a part in are settled. The others wait."""
    assert sub.revision is not None
    revision = sub.revision
    sides = dict(sub.clash.taken or {})
    side = Side.THEIRS if sub.name == request.take else Side.OURS
    # Asked twice, since it may collide in more files by now than when it first tried to merge.
    while True:
        if sub.corrections.lacks:
            outcome: Merge | Carry = yield from run.ask(
                CarryAmendment(revision.tree, sub.corrections.lacks[0].revision, {}, sides)
            )
        else:
            outcome = yield from run.ask(MergeRevision(run.plan.tree, pending, revision, {}, sides))
        merge = outcome.merge if isinstance(outcome, Carry) else outcome
        # What is regenerated must wait for the files that were edited, which have their markers here.
        is_settled = all(one.kind == REGENERATE for one in merge.conflicts)
        if is_settled and Side.EDIT in sides.values():
            return (yield from _by_editing(run, replace(request, edit=(sub.name, {})), sub, pending, sides))
        if not merge.conflicts or merge.conflicts[0].kind == REGENERATE:
            return outcome
        left = (
            amendment_conflicts(sub, merge).conflicts
            if sub.corrections.lacks
            else attributed(run.plan, sub, merge.conflicts)
        )
        won = [one for one in left if _is_taken(request, one) or (one.path in taken_paths and _is_named(request, one))]
        if not (more := {one.path: side for one in won if one.path not in sides}):
            return ev.CollisionsTaken(sides=sides, conflicts=left)
        sides = sides | more


def _by_editing(run: Run, request: Resolve, sub: Subplan, pending: Pending, sides: _Sides) -> Flow[Merge | Carry]:
    assert sub.revision is not None
    if not sub.corrections.lacks:
        return (yield from _edited(run, request, sub, run.plan.tree, pending, sub.revision, sides))
    result = sub.revision.tree
    amendment = sub.corrections.lacks[0].revision
    resolution = (yield from _edited(run, request, sub, result, Pending(), amendment, sides)).resolution
    return (yield from run.ask(CarryAmendment(result, amendment, {resolution.key: resolution} if resolution else {})))


def _edited(
    run: Run, request: Resolve, sub: Subplan, tree: TreeId, pending: Pending, revision: Revision, sides: _Sides
) -> Flow[Merge]:
    editing = partial(EditConflicts, tree, pending, revision, sides=sides, draft=sub.clash.draft)
    if request.edit:
        return (yield from run.ask(editing(files=request.edit[1])))
    marked = yield from run.ask(MarkConflicts(tree, pending, revision, sides, sub.clash.draft))
    if request.agent and marked.paths:
        return (yield from _by_an_agent(run, request.agent, sub, marked, editing))
    if request.agent:
        return (yield from run.ask(editing(marked.tree)))
    code, edited = yield from _typed(run, sub, marked)
    return (yield from run.ask(editing(edited, editor_code=code)))


def _typed(run: Run, sub: Subplan, marked: Marked) -> Flow[Edited]:
    """It is committed as the editor closes, since settling it may yet run `regenerate`, or die."""
    if not marked.paths:
        return Edited(0, marked.tree)
    edited = yield from run.ask(OpenEditor(marked.tree, marked.paths), to_the_end=True)
    if edited.code == 0 and edited.tree != marked.tree:
        sides = dict(sub.clash.taken or {})
        draft = ev.CollisionsTaken(
            sides=sides, conflicts=sub.clash.conflicts or [], marked=marked.plain, edited=edited.tree
        )
        run.emit(draft, sub.name)
        yield from run.ask(Commit(), to_the_end=True)
    return edited


def _by_an_agent(run: Run, agent: Spec, sub: Subplan, marked: Marked, editing: partial[EditConflicts]) -> Flow[Merge]:
    yield from run.ask(OpenWorkers(run.plan.origin))
    spec = _briefed(run.plan, agent, sub, marked.paths)
    job = RunJob(run.jobs.new_key(JobKind.RESOLVER, sub.name), marked.tree, spec, run.plan.kept_for(sub), marked.tree)
    heard = list[Reported]()
    try:
        ended = yield from run_logged(run, job, agent.agent or "", heard)
    except CancelledError:
        run.halt(PlanError("the agent was cancelled", "nothing was changed."))
    merge = None
    error = ended.failure.text if ended.failure else None
    try:
        merge = None if error else (yield from run.ask(editing(ended.tree)))
    except MergeConflictError as refusal:
        error = str(refusal)
    reports = [ev.AgentReported(attempt=0, kind=one.kind, detail=one.detail) for one in heard]
    run.emit(
        ev.ResolverRan(agent=agent.agent or "", subplan=sub.name, error=error, output=ended.output, reports=reports)
    )
    if merge is None:
        hint = f"nothing was changed. `{command('logs', run.plan)}` has its output."
        raise MergeConflictError(f"the agent did not resolve the conflict: {error}", hint)
    return merge


def _briefed(plan: PlanState, agent: Spec, sub: Subplan, paths: list[str]) -> Spec:
    def purpose(name: str) -> str:
        spec = plan.subplans[name].winning_spec
        line = f"- the subplan {name}: {describe_work(spec.work)}"
        return f"{line} ({spec.message})" if spec.message else line

    others = dict.fromkeys(name for item in sub.clash.conflicts or () for name in item.subplans if name != sub.name)
    ours = "\n".join(purpose(name) for name in others if name in plan.subplans) or "- the project's own later commits"
    theirs = purpose(sub.name)
    if sub.corrections.lacks:
        ours = theirs
        theirs = f"- a reviewer's correction of an earlier result of it, {sub.corrections.lacks[0].describe()}"
    listed = "\n".join(f"- {display_path(path)}" for path in paths)
    return replace(agent, prompt=_PROMPT.format(paths=listed, ours=ours, theirs=theirs))


def _worth_rerunning(plan: PlanState, conflicted: list[Subplan]) -> list[Subplan]:
    if subs := [sub for sub in conflicted if sub.can_run_again]:
        return subs
    name = conflicted[0].name
    if not conflicted[0].corrections.lacks:
        hint = f"settle the rest with `{command('resolve', plan, '--take', name)}`, another --take, or --edit."
        raise MergeConflictError(f'running subplan "{name}" again would undo what you have settled', hint)
    hint = f"run `{command('resolve', plan, '--take', name)}` to keep the amendment's lines, or use --edit."
    raise MergeConflictError(f'subplan "{name}" has run again already, and collides with its own amendment', hint)
