"""Dropping, amending and rebasing. Each opens another candidate, which the execute phase then merges and checks."""

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.candidates import Amending, Amendment, Candidate, Kept, Origin, Revision
from eventplan.domain.commands import Amend, Drop, Ended, Rebase, Reported
from eventplan.domain.decide.checks import CancelledError, run_alone
from eventplan.domain.decide.control import (
    ON_REQUEST,
    failed_needs,
    leave_out,
    record,
    revive,
    run_again,
    withdraw_spawned,
)
from eventplan.domain.decide.expanding import follow_expansion
from eventplan.domain.decide.merge_line import MergeLine
from eventplan.domain.decide.run import Flow, HaltError, Run
from eventplan.domain.effects import EditRevision, Evaluate, ExpandAgain, OpenWorkers, RunAmendment, TakeSnapshot
from eventplan.domain.errors import PlanError, ValidationError
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import CheckKey
from eventplan.domain.moves import command, require, way_on
from eventplan.domain.state import FAILED, AttemptState, PlanState, Subplan, SubplanState
from eventplan.domain.work import Mode, OnConflict, Spec

DROPPED = SubplanState.DROPPED


def _open(run: Run, why: ev.Reopening, subplan: str | None, origin: Origin, ref: str | None) -> None:
    run.emit(ev.CandidateOpened(why=why, subplan=subplan, user=run.user, ref=ref, **origin._asdict()))
    for sub in run.plan.having(SubplanState.MERGED, SubplanState.CONFLICTED):
        run.emit(ev.SubplanCarried(), sub.name)


def _go_on(run: Run, affected: list[Subplan], rerun: bool) -> None:
    """With `rerun`, queue these again with their dependents. Bring back all that was stopped for another's sake."""
    plan = run.plan
    # What was built cannot be merged onto other sources, and a check must not pass on a stale build.
    names = {sub.name for sub in (*affected, *plan.descendants(affected)) if rerun or (sub.kept and sub.carried)}
    for sub in plan.in_plan_order():
        if sub.state in (DROPPED, SubplanState.WITHDRAWN, SubplanState.QUEUED) or failed_needs(plan, sub):
            continue
        if sub.name in names and sub.mends:
            record(run, run_again(plan, sub, ev.RetryReason.RERUN))
        elif sub.name in names:
            # Whoever settled a conflict by a rerun does not want to be asked again.
            on_top = sub.saw_merged and plan.settings.on_conflict is OnConflict.STOP
            on_top = on_top and plan.settings.mode is not Mode.SEQUENTIAL
            record(run, withdraw_spawned(plan, sub))
            run.emit(ev.SubplanRetried(reason=ev.RetryReason.CONFLICT if on_top else ev.RetryReason.RERUN), sub.name)
        elif sub.state is SubplanState.CANCELLED and (sub.carried or sub.error != ON_REQUEST):
            record(run, revive(plan, sub))


def _downstream(plan: PlanState, changed: list[Subplan]) -> list[Subplan]:
    """Those that started from files which these had written."""
    place = MergeLine(plan).place
    first = min(map(place, changed), default=(0, ()))
    later = [sub for sub in plan.in_plan_order() if sub.saw_merged and sub.carried and place(sub) > first]
    return [sub for sub in (*later, *plan.descendants(changed)) if sub.state is not DROPPED]


def drop(run: Run, request: Drop) -> None:
    plan = run.plan
    subs = list({sub.name: sub for group in request.groups for sub in plan.select(group)}.values())
    if request.restore:
        return _restore(run, request, subs)
    if all(sub.name in plan.left_out for sub in subs):
        return
    require(plan, ev.CandidateOpened, "drop a subplan of")
    _open(run, ev.Reopening.DROP, ", ".join(request.groups), plan.origin, plan.ref)
    record(run, leave_out(plan, subs))
    _go_on(run, _downstream(plan, subs), request.rerun)


def _restore(run: Run, request: Drop, subs: list[Subplan]) -> None:
    plan = run.plan
    named = ", ".join(request.groups)
    require(plan, ev.CandidateOpened, "restore a subplan of")
    for group in request.groups:
        if not any(sub.state is DROPPED for sub in plan.select(group)):
            hint = f"`{command('status', plan)}` shows which are."
            raise PlanError(f'cannot restore subplan "{group}": it is not dropped', hint)
    subs = [sub for sub in subs if sub.state is DROPPED]
    names = {sub.name for sub in subs}
    for need in plan.ancestors(subs):
        if need.state is DROPPED and need.name not in names:
            hint = f"run `{command('drop', plan, '--subplan', need.name, '--restore')}` first."
            raise PlanError(f'cannot restore subplan "{named}": it needs "{need.name}", which is dropped', hint)
    _open(run, ev.Reopening.RESTORE, named, plan.origin, plan.ref)
    followers = {sub.name for sub in plan.descendants(subs)} - plan.left_out
    for sub in plan.having(DROPPED):
        wanted = sub.state is DROPPED and (sub.name in names or sub.name in followers)
        if wanted and all(plan.subplans[need].state is not DROPPED for need in sub.needs):
            record(run, revive(plan, sub))
    present = [sub for sub in subs if sub.state is not SubplanState.WITHDRAWN]
    _go_on(run, [*present, *_downstream(plan, present)], request.rerun)


def rebase(run: Run, request: Rebase) -> Flow[None]:
    plan = run.plan
    require(plan, ev.CandidateOpened, "rebase")
    origin = yield from run.ask(TakeSnapshot(request.onto))
    if request.rerun or (origin, request.onto) != (plan.origin, plan.ref):
        definitions = (yield from run.ask(ExpandAgain(origin.base))) if plan.created.sources else None
        _open(run, ev.Reopening.REBASE, None, origin, request.onto)
        if definitions is not None:
            follow_expansion(run, definitions)
        _go_on(run, [sub for sub in plan.in_plan_order() if sub.state is not DROPPED], request.rerun)


def amend(run: Run, request: Amend) -> Flow[None]:
    """The plan is left as it is until there is a new revision, so a mistyped command costs nothing."""
    plan = run.plan
    sub = _amendable(plan, request)
    assert sub.latest is not None
    base, before = yield from _as_it_stands(run, sub, sub.latest)
    start = before
    kept = sub.kept
    if request.edit:
        # Merged, since the files that were edited may be from before a rebase.
        if (edited := (yield from run.ask(Evaluate(Candidate(before, [request.edit])))).clean_tree) is None:
            hint = f"run `{command('amend', plan, '--subplan', sub.name, '--edit')}`, which opens today's files."
            raise PlanError(f'cannot amend subplan "{sub.name}": the edit collides with the new base', hint)
        start = edited
    elif request.how is Amending.EDIT:
        start = yield from run.ask(EditRevision(Revision(base, before)))
    elif request.how is Amending.TAKE:
        taken, kept = _result_of(plan, sub, request.text or "")
        other_base, start = yield from _as_it_stands(run, sub, taken)
        if other_base != base:
            base = other_base
            before = other_base
    yield from run.ask(OpenWorkers(plan.origin))
    heard: list[Reported] = []
    spec = _spec_for(sub, request)
    seconds = spec.timeout_seconds or plan.settings.timeout_seconds
    try:
        ended = yield from run_alone(
            run, lambda key: RunAmendment(key, sub.name, spec, Revision(base, start), kept), seconds, heard
        )
    except (HaltError, CancelledError):
        if start == before:
            run.halt(KeyboardInterrupt())
        ended = Ended(CheckKey(0), Failure.because(FailureKind.OTHER, "interrupted before its checks had passed"))
    reports = [ev.AgentReported(attempt=len(sub.attempts) + 1, kind=one.kind, detail=one.detail) for one in heard]
    failure = ended.failure
    # What was typed by hand is never thrown away, nor is work that only a check refused.
    if failure and start == before and failure.kind is not FailureKind.CHECK:
        how = request.how
        text = request.text
        error = failure.text
        failed = ev.AmendmentFailed(
            how=how, text=text, user=run.user, error=error, output=ended.output, reports=reports
        )
        run.emit(failed, sub.name)
        hint = f"the result is as it was. `{command('logs', plan, '--subplan', sub.name)}` has the output."
        run.halt(PlanError(f'cannot amend subplan "{sub.name}": {error}', hint))
    tree = start if request.how is Amending.EDIT else ended.tree or start
    made = Amendment(how=request.how, text=request.text, before=before, tree=tree, user=run.user, at=run.recorder.at)
    _open(run, ev.Reopening.AMEND, sub.name, plan.origin, plan.ref)
    run.emit(
        ev.SubplanAmended(amendment=made, base=base, output=ended.output, reports=reports, kept=ended.kept or kept),
        sub.name,
    )
    if failure:
        run.emit(ev.SubplanErrored(error=failure.text, kind=failure.kind), sub.name)
    _go_on(run, _downstream(plan, [sub]), request.rerun)


def _amendable(plan: PlanState, request: Amend) -> Subplan:
    group = plan.select(request.subplan)
    refused = f'cannot amend subplan "{request.subplan}"'
    if (sub := group[0]).name != request.subplan:
        raise ValidationError(f"{refused}: it is a group", f'name one of its subplans, such as "{sub.name}".')
    require(plan, ev.CandidateOpened, "amend")
    if sub.state is DROPPED:
        hint = f"run `{command('drop', plan, '--subplan', sub.name, '--restore')}` first."
        raise PlanError(f"{refused}: it is dropped", hint)
    if sub.latest is None or sub.state is SubplanState.QUEUED or (failed_needs(plan, sub) and not sub.carried):
        raise PlanError(f"{refused}: it has no result", f"run `{way_on(plan)}`.")
    if request.how is Amending.PROMPT and _last_spec(sub).agent is None:
        raise ValidationError(f"{refused} by a prompt: it has no agent", "use -c CMD or --edit.")
    return sub


def _result_of(plan: PlanState, sub: Subplan, rival: str) -> tuple[Revision, Kept | None]:
    attempt = sub.attempt_of(rival)
    if not (attempt and attempt.tree and attempt.state in (AttemptState.COMPLETE, AttemptState.ERRORED)):
        hint = f"with a `score`, every rival runs to its end. `{command('status', plan)}` shows which did."
        raise PlanError(f'cannot take the rival "{rival}": it did not finish', hint)
    corrected = sub.latest if sub.corrected and rival == sub.last_rival else (sub.set_aside or {}).get(rival)
    return corrected or Revision(attempt.start_tree, attempt.tree), attempt.kept


def _as_it_stands(run: Run, sub: Subplan, latest: Revision) -> Flow[Revision]:
    """A revision on today's base, if it can be carried there, so that whoever amends it sees today's files."""
    plan = run.plan
    if not (sub.carried or (plan.retried_at and sub.state in FAILED)):
        return latest
    earlier = [other for other in plan.in_merge_order() if not sub.merged or other.merged < sub.merged]
    seen = earlier if sub.saw_merged else plan.ancestors([sub])
    revisions = [other.revision for other in seen if other.revision]
    start = (yield from run.ask(Evaluate(Candidate(plan.base, revisions, plan.resolutions)))).clean_tree
    tree = start and (yield from run.ask(Evaluate(Candidate(start, [latest], plan.resolutions)))).clean_tree
    return Revision(start, tree) if start and tree else latest


def _last_spec(sub: Subplan) -> Spec:
    return sub.spec.of(sub.last_rival)


def _spec_for(sub: Subplan, request: Amend) -> Spec:
    """An amendment is held to the subplan's own checks and limits."""
    spec = replace(sub.spec.of(request.text) if request.how is Amending.TAKE else _last_spec(sub), score=None)
    if request.how is Amending.PROMPT:
        return replace(spec, prompt=request.text)
    line = request.text if request.how is Amending.COMMAND else ":"
    return replace(spec, run=line, call=None, agent=None, fixer=False, ok_exit_codes=None)
