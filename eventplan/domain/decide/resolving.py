"""Settling conflicts: by running again, by taking a side, in an editor, or by an agent."""

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.candidates import Merge, Pending, Revision, Side, display_path
from eventplan.domain.commands import Reported, Resolve
from eventplan.domain.decide.checks import CancelledError, run_alone
from eventplan.domain.decide.control import record, run_again
from eventplan.domain.decide.merge_line import merged_fact
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.effects import (
    Carry,
    CarryAmendment,
    EditConflicts,
    MarkConflicts,
    MergeRevision,
    OpenWorkers,
    RunAmendment,
)
from eventplan.domain.errors import MergeConflictError, ValidationError
from eventplan.domain.ids import TreeId
from eventplan.domain.moves import command, require
from eventplan.domain.state import PlanState, Subplan, SubplanState
from eventplan.domain.work import Spec, describe_work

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
    """No resolution is recorded unless all of them succeed."""
    plan, take = run.plan, request.take
    require(plan, ev.ConflictResolved, "resolve")
    conflicted = plan.having(SubplanState.CONFLICTED)
    if take is not None:
        involved = {name for item in plan.conflicts() for name in item.subplans}
        if plan.find(take).name not in involved:
            raise ValidationError(f'subplan "{take}" is in no conflict', f"take one of {', '.join(sorted(involved))}.")
        conflicted = [sub for sub in conflicted if any(take in item.subplans for item in sub.conflicts or ())]
    if request.edit and not (conflicted := [sub for sub in conflicted if sub.name == request.edit[0]]):
        raise ValidationError(f'subplan "{request.edit[0]}" has no conflict', f"run `{command('status', plan)}`.")
    # The taken subplan goes first, so that the others then lose to its lines.
    conflicted.sort(key=lambda sub: sub.name != take)
    if request.how is ev.Resolving.RERUN:
        conflicted = _worth_rerunning(plan, conflicted)
    settled: list[tuple[Subplan, Merge | Carry]] = []
    pending = Pending(plan.pending)
    for sub in conflicted if request.how is not ev.Resolving.RERUN else ():
        assert sub.revision is not None
        where, side = (plan.tree, pending, sub.revision), Side.THEIRS if sub.name == take else Side.OURS
        carry = (yield from _settle_amendment(run, request, sub, sub.revision.tree)) if sub.lacks else None
        if carry:
            merge = carry.merge
        else:
            merge = yield from (
                run.ask(MergeRevision(*where, {}, side)) if take else _edited(run, request, sub, *where)
            )
        if merge.conflicts:
            why = f"cannot resolve {display_path(merge.conflicts[0].path)}: {merge.conflicts[0].note}"
            run.halt(MergeConflictError(why, f"`{command('logs', plan)}` has the output. Mend that, or use --rerun."))
        settled.append((sub, carry or merge))
        pending.add({} if carry else merge.changes)
    run.emit(ev.ConflictResolved(how=request.how, take=take, user=run.user))
    for sub, outcome in settled:
        if isinstance(outcome, Carry):
            run.emit(ev.AmendmentCarried(tree=outcome.tree, settled=outcome.merge.resolution), sub.name)
        else:
            run.emit(merged_fact(plan, sub, outcome), sub.name)
    for sub in conflicted:
        if sub.state is SubplanState.CONFLICTED:
            record(run, run_again(plan, sub, ev.RetryReason.CONFLICT))


def _edited(
    run: Run, request: Resolve, sub: Subplan, tree: TreeId, pending: Pending, revision: Revision
) -> Flow[Merge]:
    if (agent := request.agent) is None:
        files = request.edit[1] if request.edit else None
        return (yield from run.ask(EditConflicts(tree, pending, revision, files=files)))
    marked, paths = yield from run.ask(MarkConflicts(tree, pending, revision))
    if not paths:
        return (yield from run.ask(EditConflicts(tree, pending, revision, marked)))
    yield from run.ask(OpenWorkers(run.plan.origin))
    spec, heard = _briefed(run.plan, agent, sub, paths), list[Reported]()
    try:
        ended = yield from run_alone(
            run,
            lambda key: RunAmendment(key, sub.name, spec, Revision(marked, marked), None, resolves=True),
            run.plan.settings.timeout_seconds,
            heard,
        )
    except CancelledError:
        run.halt(KeyboardInterrupt())
    merge, error = None, ended.failure.text if ended.failure else None
    try:
        merge = None if error else (yield from run.ask(EditConflicts(tree, pending, revision, ended.tree)))
    except MergeConflictError as refusal:
        error = str(refusal)
    reports = [ev.AgentReported(attempt=0, kind=one.kind, detail=one.detail) for one in heard]
    run.emit(
        ev.ResolverRan(agent=agent.agent or "", subplan=sub.name, error=error, output=ended.output, reports=reports)
    )
    if merge is None:
        hint = f"nothing was changed. `{command('logs', run.plan)}` has its output."
        run.halt(MergeConflictError(f"the agent did not resolve the conflict: {error}", hint))
    return merge


def _briefed(plan: PlanState, agent: Spec, sub: Subplan, paths: list[str]) -> Spec:
    def purpose(name: str) -> str:
        spec = plan.subplans[name].winning_spec
        return f"- the subplan {name}: {describe_work(spec.work)}" + f" ({spec.message})" * bool(spec.message)

    others = dict.fromkeys(name for item in sub.conflicts or () for name in item.subplans if name != sub.name)
    ours = "\n".join(purpose(name) for name in others if name in plan.subplans) or "- the project's own later commits"
    theirs = purpose(sub.name)
    if sub.lacks:
        ours, theirs = theirs, f"- a reviewer's correction of an earlier result of it, {sub.lacks[0].describe()}"
    listed = "\n".join(f"- {display_path(path)}" for path in paths)
    return replace(agent, prompt=_PROMPT.format(paths=listed, ours=ours, theirs=theirs))


def _settle_amendment(run: Run, request: Resolve, sub: Subplan, result: TreeId) -> Flow[Carry]:
    amendment = sub.lacks[0].revision
    if request.take is not None:
        return (yield from run.ask(CarryAmendment(result, amendment, {}, Side.THEIRS)))
    resolution = (yield from _edited(run, request, sub, result, Pending(), amendment)).resolution
    return (yield from run.ask(CarryAmendment(result, amendment, {resolution.key: resolution} if resolution else {})))


def _worth_rerunning(plan: PlanState, conflicted: list[Subplan]) -> list[Subplan]:
    if subs := [sub for sub in conflicted if not sub.lacks]:
        return subs
    name = conflicted[0].name
    hint = f"run `{command('resolve', plan, '--take', name)}` to keep the amendment's lines, or use --edit."
    raise MergeConflictError(f'subplan "{name}" has run again already, and collides with its own amendment', hint)
