"""Correcting one subplan's result. What is asked for is logged first, so that no crash can lose it."""

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.candidates import Amending, Amendment, Candidate, Kept, Owed, Revision
from eventplan.domain.decide.budgets import require_budget
from eventplan.domain.decide.control import (
    failed_needs,
)
from eventplan.domain.decide.examining import with_a_command
from eventplan.domain.decide.revising import DROPPED, downstream, go_on, incomplete_results, open_candidate
from eventplan.domain.decide.run import CancelledError, Flow, Run
from eventplan.domain.decide.single import run_logged
from eventplan.domain.effects import (
    Commit,
    EditRevision,
    Evaluate,
    OpenWorkers,
    RunJob,
)
from eventplan.domain.errors import PlanError, ValidationError
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import JobKind, Values
from eventplan.domain.moves import command, rebase_command, require, way_on
from eventplan.domain.news import Ended, Reported
from eventplan.domain.requests import Amend
from eventplan.domain.state import PlanState, Stage
from eventplan.domain.subplans import FAILED, AttemptState, Subplan, SubplanState
from eventplan.domain.wording import some
from eventplan.domain.work import Spec


def amend(run: Run, request: Amend) -> Flow[None]:
    """The result is left as it is until there is a new revision, so a mistyped command costs nothing."""
    plan = run.plan
    subs = _amendable(plan, request)
    if names := incomplete_results(run):
        raise PlanError(
            f"only the plan's author has all that {some(names)} wrote", f"run `{rebase_command(plan)}` first."
        )
    if request.how is Amending.PROMPT:
        require_budget(run, subs[0] if len(subs) == 1 else None)
    wanted = []
    for sub in subs:
        wanted.append(replace((yield from _wanted(run, sub, request)), in_group=len(subs) > 1))
    if request.how is not Amending.EDIT:
        # A machine that cannot run it refuses it, and leaves the log as it was.
        yield from run.ask(OpenWorkers(plan.origin))
    for sub, fact in zip(subs, wanted, strict=True):
        run.emit(fact, sub.name)
    yield from run.ask(Commit(), to_the_end=True)
    yield from finish_amending(run)


def _wanted(run: Run, sub: Subplan, request: Amend) -> Flow[ev.AmendmentStarted]:
    plan = run.plan
    assert sub.latest is not None
    base, before = yield from _as_it_stands(run, sub, sub.latest)
    start = before
    kept = sub.kept
    if request.edit:
        # Merged, since the files that were edited may be from before a rebase.
        if (edited := (yield from run.ask(Evaluate(Candidate(before, [request.edit])))).clean_tree) is None:
            hint = f"run `{command('amend', plan, '--subplan', sub.name, '--edit')}`, which opens today's files."
            raise PlanError(f'cannot amend subplan "{sub.name}": the same lines have changed since you read them', hint)
        start = edited
    elif request.how is Amending.EDIT:
        start = yield from run.ask(EditRevision(Revision(base, before)), to_the_end=True)
    elif request.how is Amending.TAKE:
        taken, kept = _result_of(plan, sub, request.text or "")
        other_base, start = yield from _as_it_stands(run, sub, taken)
        if other_base != base:
            base = other_base
            before = other_base
    return ev.AmendmentStarted(
        how=request.how,
        text=request.text,
        user=run.user,
        base=base,
        before=before,
        start=start,
        kept=kept,
        rerun=request.rerun,
    )


def finish_amending(run: Run) -> Flow[None]:
    """One item's that fails keeps no other from its turn."""
    plan = run.plan
    failures = {}
    for name, wanted in list(plan.amending.items()):
        heard: list[Reported] = []
        try:
            ended = yield from _carried_out(run, plan.subplans[name], wanted, heard)
        except CancelledError:
            abandon_amending(run)
            if wanted.start == wanted.before and plan.stage is not Stage.QUEUED:
                run.halt(PlanError(f'the amendment of subplan "{name}" was cancelled', "the result is as it was."))
            return
        if not _record(run, name, ended, heard):
            failures[name] = ended.failure and ended.failure.text
    if failures:
        name, why = next(iter(failures.items()))
        others = f", nor {some(list(failures)[1:])}" if len(failures) > 1 else ""
        hint = f"its result is as it was. `{command('logs', plan, '--subplan', name)}` has the output."
        run.outcome = PlanError(f'cannot amend subplan "{name}"{others}: {why}', hint)
        # The other items' amendments are still to be merged and checked.
        if plan.stage is not Stage.QUEUED:
            run.halt(run.outcome)


def _carried_out(run: Run, sub: Subplan, wanted: ev.AmendmentStarted, heard: list[Reported]) -> Flow[Ended]:
    plan = run.plan
    spec = _spec_for(sub, wanted)
    kept = plan.kept_for(sub)
    if wanted.kept:
        kept += (wanted.kept,)
    job = RunJob(run.jobs.new_key(JobKind.AMENDMENT, sub.name), wanted.base, spec, kept, wanted.start)
    yield from run.ask(OpenWorkers(plan.origin))
    return (yield from run_logged(run, job, wanted.text or " && ".join(spec.checks), heard))


def abandon_amending(run: Run) -> None:
    failure = Failure.because(FailureKind.OTHER, "cancelled before its checks had passed")
    for name in list(run.plan.amending):
        _record(run, name, Ended(run.jobs.new_key(JobKind.AMENDMENT), failure), [])


def _record(run: Run, name: str, ended: Ended, heard: list[Reported]) -> bool:
    """False if it came to nothing."""
    plan = run.plan
    wanted = plan.amending[name]
    sub = plan.subplans[name]
    reports = [ev.AgentReported(attempt=len(sub.attempts) + 1, kind=one.kind, detail=one.detail) for one in heard]
    failure = ended.failure
    # What was typed by hand is never thrown away, nor is work that only a check refused.
    if failure and wanted.start == wanted.before and failure.kind is not FailureKind.CHECK:
        failed = ev.AmendmentFailed(
            how=wanted.how, text=wanted.text, user=wanted.user, error=failure.text, output=ended.output, reports=reports
        )
        run.emit(failed, name)
        return False
    tree = wanted.start if wanted.how is Amending.EDIT else ended.tree or wanted.start
    values = _values_after(sub, wanted, ended)
    made = Amendment(
        how=wanted.how,
        text=wanted.text,
        before=wanted.before,
        tree=tree,
        user=wanted.user,
        at=run.recorder.at,
        values=values if wanted.how is Amending.TAKE else ended.values or None,
    )
    owes = Owed.REVIEW if _spec_for(sub, wanted).review else None
    open_candidate(run, ev.Reopening.AMEND, name, plan.origin, plan.ref)
    kept = ended.kept or wanted.kept
    amended = ev.SubplanAmended(
        amendment=made, base=wanted.base, output=ended.output, reports=reports, kept=kept, values=values, owes=owes
    )
    run.emit(amended, name)
    if failure:
        run.emit(ev.SubplanErrored(error=failure.text, kind=failure.kind), name)
    go_on(run, downstream(plan, [sub]), wanted.rerun)
    return True


def _values_after(sub: Subplan, wanted: ev.AmendmentStarted, ended: Ended) -> Values | None:
    """Those of the result that was amended, but for any that the amendment gave anew."""
    if not sub.spec.outputs:
        return None
    if wanted.how is Amending.TAKE:
        source = sub.attempt_of(wanted.text or "")
    else:
        source = next((one for one in reversed(sub.attempts[sub.bygones :]) if one.tree), None)
    return ((source.values if source else sub.values) or {}) | (ended.values or {})


def _amendable(plan: PlanState, request: Amend) -> list[Subplan]:
    group = [sub for sub in plan.select(request.subplan) if sub.spec.each is None]
    refused = f'cannot amend subplan "{request.subplan}"'
    if not group:
        raise ValidationError(f"{refused}: it has no items", f"`{command('status', plan)}` lists the subplans.")
    if group[0].name != request.subplan and request.how is not Amending.PROMPT:
        hint = f'name one of its subplans, such as "{group[0].name}". Only --prompt amends them all.'
        raise ValidationError(f"{refused}: it is a group", hint)
    require(plan, ev.CandidateOpened, "amend")
    if group[0].name != request.subplan:
        fit = [sub for sub in group if _last_spec(sub).agent and sub.state is not DROPPED and _has_a_result(plan, sub)]
        if not fit:
            raise PlanError(f"{refused}: none of its agents has a result", f"run `{way_on(plan)}`.")
        return fit
    sub = group[0]
    if sub.state is DROPPED:
        hint = f"run `{command('drop', plan, '--subplan', sub.name, '--restore')}` first."
        raise PlanError(f"{refused}: it is dropped", hint)
    if sub.spec.approve is not None:
        raise ValidationError(f"{refused}: it is an approval, and has no files", "amend a subplan that it needs.")
    if not _has_a_result(plan, sub):
        raise PlanError(f"{refused}: it has no result", f"run `{way_on(plan)}`.")
    if request.how is Amending.PROMPT and _last_spec(sub).agent is None:
        raise ValidationError(f"{refused} by a prompt: it has no agent", "use -c CMD or --edit.")
    return [sub]


def _has_a_result(plan: PlanState, sub: Subplan) -> bool:
    is_blocked = bool(failed_needs(plan, sub)) and not sub.carried
    return sub.latest is not None and sub.state is not SubplanState.QUEUED and not is_blocked


def _result_of(plan: PlanState, sub: Subplan, rival: str) -> tuple[Revision, Kept | None]:
    attempt = sub.attempt_of(rival)
    if not (attempt and attempt.tree and attempt.state in (AttemptState.COMPLETE, AttemptState.ERRORED)):
        hint = f"with a `score`, every rival runs to its end. `{command('status', plan)}` shows which did."
        raise PlanError(f'cannot take the rival "{rival}": it did not finish', hint)
    corrected = (
        sub.latest
        if sub.corrections.to_the_winner and rival == sub.last_rival
        else (sub.corrections.set_aside or {}).get(rival)
    )
    return corrected or Revision(attempt.start_tree, attempt.tree), attempt.kept


def _as_it_stands(run: Run, sub: Subplan, latest: Revision) -> Flow[Revision]:
    """A revision on today's base, if it can be carried there, so that whoever amends it sees today's files."""
    plan = run.plan
    if not (sub.carried or (plan.last.retried and sub.state in FAILED)):
        return latest
    earlier = [other for other in plan.in_merge_order() if not sub.turn.merged or other.turn.merged < sub.turn.merged]
    seen = earlier if sub.turn.saw_merged else plan.ancestors([sub])
    revisions = [other.revision for other in seen if other.revision]
    start = (yield from run.ask(Evaluate(Candidate(plan.base, revisions, plan.settling.resolutions)))).clean_tree
    tree = start and (yield from run.ask(Evaluate(Candidate(start, [latest], plan.settling.resolutions)))).clean_tree
    return Revision(start, tree) if start and tree else latest


def _last_spec(sub: Subplan) -> Spec:
    return sub.spec.of(sub.last_rival)


def _spec_for(sub: Subplan, request: ev.AmendmentStarted) -> Spec:
    """An amendment is held to the subplan's own checks and limits."""
    spec = replace(sub.spec.of(request.text) if request.how is Amending.TAKE else _last_spec(sub), score=None)
    if request.how is Amending.PROMPT:
        return replace(spec, prompt=request.text)
    return with_a_command(spec, request.text if request.how is Amending.COMMAND else ":")
