"""Holding an amended result to its subplan's own checks and review, whichever run the amendments now lie on."""

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.candidates import Amending, Owed
from eventplan.domain.decide.reviews import review_job
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.decide.single import run_logged
from eventplan.domain.effects import RunJob
from eventplan.domain.failure import FailureKind
from eventplan.domain.ids import JobKind
from eventplan.domain.moves import command
from eventplan.domain.news import Ended
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan, SubplanState
from eventplan.domain.work import Spec, describe_work


def owed_by(sub: Subplan) -> Owed | None:
    """Once an amendment has been merged onto a new run of it."""
    spec = sub.spec.of(sub.last_rival)
    if (spec.checks or spec.writes or spec.protect) and not spec.addendum:
        return Owed.CHECKS
    return Owed.REVIEW if spec.review else None


def with_a_command(spec: Spec, line: str | None) -> Spec:
    """In place of its own work, and with its checks and limits."""
    return replace(spec, run=line, call=None, agent=None, fixer=False, ok_exit_codes=None, score=None)


def unexamined(plan: PlanState) -> list[Subplan]:
    if not plan.amendments:
        return []
    amended = (sub for sub in plan.having(SubplanState.COMPLETE) if sub.corrections.owes)
    merged = SubplanState.MERGED
    whole = (sub for sub in amended if not sub.corrections.lacks)
    return [sub for sub in whole if all(plan.subplans[need].state is merged for need in sub.needs)]


def examine(run: Run, sub: Subplan) -> Flow[str | None]:
    """Returns why the plan's cap keeps its reviewer from starting, if it does."""
    while owed := sub.corrections.owes:
        ended = yield from (_checked if owed is Owed.CHECKS else _reviewed)(run, sub)
        if (failure := ended.failure) is None:
            is_half_way = owed is Owed.CHECKS and sub.spec.of(sub.last_rival).review
            run.emit(ev.AmendmentPassed(owes=Owed.REVIEW if is_half_way else None), sub.name)
        elif failure.kind is FailureKind.HELD or (failure.kind is FailureKind.UNFINISHED and run.purse.key):
            return run.purse.objection() or failure.message.partition("\n")[0]
        else:
            if failure.is_conclusive and "\nHint: " not in failure.message:
                again = command("amend", run.plan, "--subplan", sub.name)
                failure = failure.with_hint(f"that is with its amendments, which a retry keeps. Use `{again}`.")
            run.emit(ev.SubplanErrored(error=failure.text, kind=failure.kind, output=ended.output), sub.name)
            break
    return None


def _checked(run: Run, sub: Subplan) -> Flow[Ended]:
    assert sub.revision is not None
    spec = with_a_command(sub.spec.of(sub.last_rival), ":")
    kept = run.plan.kept_for(sub) + ((sub.kept,) if sub.kept else ())
    job = RunJob(run.jobs.new_key(JobKind.AMENDMENT, sub.name), sub.revision.base, spec, kept, sub.revision.tree)
    return (yield from run_logged(run, job, " && ".join(spec.checks)))


def _reviewed(run: Run, sub: Subplan) -> Flow[Ended]:
    plan = run.plan
    task = sub.spec.of(sub.last_rival)
    assert sub.revision is not None
    assert task.review is not None
    review = describe_work(task.review.work)
    for amendment in plan.amendments[sub.name]:
        if task.prompt and amendment.how is Amending.PROMPT:
            task = replace(task, prompt=f"{task.prompt}\n\nA person then asked for this: {amendment.text}")
    worked = ev.AttemptWorked(attempt=0, tree=sub.revision.tree, values=sub.values, kept=sub.kept)
    job = review_job(run.jobs.new_key(JobKind.REVIEW, sub.name), sub.revision.base, task, worked, plan.kept_for(sub))
    return (yield from run_logged(run, job, review))
