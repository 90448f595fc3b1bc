"""Creating a plan, and its strategize and execute phases."""

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.decide.checks import judge_all
from eventplan.domain.decide.control import close_cancelled, leave_out, record
from eventplan.domain.decide.culprits import find_culprits
from eventplan.domain.decide.dropping import drop_guilty, find_guilty
from eventplan.domain.decide.examining import examine, unexamined
from eventplan.domain.decide.repair import queue_repair
from eventplan.domain.decide.run import CancelledError, Flow, Run
from eventplan.domain.decide.scheduling.scheduler import run_subplans
from eventplan.domain.effects import AskStrategist, OpenWorkers, Salvage, Summarise, Summary, TakeSnapshot
from eventplan.domain.errors import PlanError
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import JobKey, TreeId
from eventplan.domain.moves import require
from eventplan.domain.requests import Create
from eventplan.domain.state import PlanState, Stage
from eventplan.domain.subplans import FAILED, SubplanState
from eventplan.domain.values import filled_plan
from eventplan.domain.wording import some
from eventplan.domain.work import Definition, MergeStrategy


def create(run: Run, request: Create) -> Flow[None]:
    created = request.created
    if request.snapshot:
        created = replace(created, **(yield from run.ask(TakeSnapshot(created.ref)))._asdict())
    run.emit(created)
    for name, needs, spec in request.definitions:
        run.emit(ev.SubplanQueued(needs=needs, spec=spec), name, 1)
    record(run, leave_out(run.plan, [run.plan.subplans[name] for name in request.dropped]))
    for inherited in request.inherited:
        run.emit(inherited)
    if request.goal:
        run.emit(ev.GoalSet(goal=request.goal, user=run.user))


def strategize(run: Run) -> Flow[None]:
    resumed = run.plan.stage is Stage.STRATEGIZING
    opening = ev.PlanResumed(user=run.user, pid=run.pid) if resumed else ev.StrategizeStarted()
    require(run.plan, type(opening), "strategize")
    run.emit(opening)
    answer = yield from run.ask(AskStrategist())
    if isinstance(answer, Exception):
        run.emit(ev.StrategizeErrored(error=Failure.of(answer).text))
        refusal = PlanError(f"the strategize phase failed: {run.plan.error}", "mend the actor, then retry.")
        refusal.__cause__ = answer
        run.halt(refusal)
    run.emit(answer)


def queue_execute(run: Run) -> None:
    require(run.plan, ev.ExecuteQueued, "queue")
    run.emit(ev.ExecuteQueued())


def execute(run: Run, instead: Definition | None = None) -> Flow[None]:
    """From wherever the phase stands."""
    while (yield from _execute_candidate(run, instead)):
        pass


def _execute_candidate(run: Run, instead: Definition | None) -> Flow[bool]:
    """True if it failed, and another has been opened without those that are to blame."""
    plan = run.plan
    if plan.stage is Stage.STRATEGIZED:
        queue_execute(run)
    elif plan.stage is Stage.WAITING:
        require(plan, ev.WaitEnded, "execute")
        run.emit(ev.WaitEnded())
    opening = (ev.PlanResumed if plan.stage is Stage.EXECUTING else ev.ExecuteStarted)(user=run.user, pid=run.pid)
    require(plan, type(opening), "execute")
    if not (plan.subplans or plan.created.repository or instead) and plan.last.retried:
        hint = "call run_execute again with its actor."
        run.halt(PlanError(f"plan {plan.id} has no subplans of its own to run again", hint))
    described = yield from run.ask(OpenWorkers(plan.origin))
    salvaged = yield from _salvaged(run)
    for fact in (opening, *described):
        run.emit(fact)
    if instead and instead.name not in plan.subplans:
        for sub in plan.having(SubplanState.QUEUED):
            run.emit(ev.SubplanDropped(), sub.name)
        run.emit(ev.SubplanQueued(needs=instead.needs, spec=instead.spec), instead.name)
    try:
        while True:
            budget = yield from _run_and_examine(run, salvaged)
            if worded := filled_plan(plan):
                run.emit(worded)
            summary = yield from run.ask(Summarise())
            run.emit(summary.fact)
            if plan.runner.cancelling or run.cancelled:
                raise CancelledError
            failed = _failed_ending(run, summary, budget)
            ending = failed or (yield from _checked_ending(run, summary))
            if failed or not queue_repair(run):
                return (yield from _end(run, ending))
    except CancelledError:
        close_cancelled(run)
        return False


def _run_and_examine(run: Run, salvaged: dict[JobKey, TreeId]) -> Flow[str | None]:
    """The merge line stops at an amended result that has yet to pass. Returns why a cap holds any back."""
    while True:
        budget = yield from run_subplans(run, salvaged)
        if not (owing := unexamined(run.plan)):
            return budget
        held = []
        for sub in owing:
            held.append((yield from examine(run, sub)))
        if all(held):
            return held[0]


def _salvaged(run: Run) -> Flow[dict[JobKey, TreeId]]:
    keys = [
        JobKey.of_attempt(sub.name, attempt.number)
        for sub in run.plan.having(SubplanState.PROCESSING)
        for attempt in sub.running_attempts()
        if sub.spec.of(attempt.rival).agent and not attempt.worked
    ]
    return (yield from run.ask(Salvage(keys))) if keys else {}


def _end(run: Run, ending: ev.Fact) -> Flow[bool]:
    guilty = (yield from find_guilty(run)) if isinstance(ending, ev.ExecuteErrored) else {}
    goal = run.plan.goal
    run.emit(ending)
    if guilty:
        drop_guilty(run, guilty)
        if goal and not run.plan.goal:
            run.emit(ev.GoalSet(goal=goal, user=run.user))
    return bool(guilty)


def _failed_ending(run: Run, summary: Summary, budget: str | None) -> ev.Fact | None:
    plan = run.plan
    if conflicted := plan.having(SubplanState.CONFLICTED):
        # Only a person can settle a collision with an amendment.
        if plan.settings.merge is not MergeStrategy.FAIL_ON_CONFLICT or any(
            sub.corrections.lacks for sub in conflicted
        ):
            return ev.ExecuteConflicted()
        for sub in plan.having(SubplanState.QUEUED):
            run.emit(ev.SubplanCancelled(error="cancelled: its dependencies conflict"), sub.name)
        paths = dict.fromkeys(item.path for item in plan.conflicts())
        return ev.ExecuteErrored(error=f"MergeConflictError: conflicts in {some(list(paths))}")
    if budget or plan.waiting():
        return ev.ExecuteWaiting(budget=budget)
    # Each attempt was checked, but a merge across a rename, or a resolution, can still reach a protected path.
    error = _subplans_error(plan) or (summary.violation and summary.violation.text)
    return ev.ExecuteErrored(error=error) if error else None


def _subplans_error(plan: PlanState) -> str | None:
    errored = plan.having(SubplanState.ERRORED)
    failed = plan.having(*FAILED)
    if errored and errored[0].spec.actor:
        return errored[0].trouble.error
    if errored:
        return f"subplans failed: {some([sub.name for sub in errored])}"
    return f"subplans were cancelled: {some([sub.name for sub in failed])}" if failed else None


def _checked_ending(run: Run, summary: Summary) -> Flow[ev.Fact]:
    plan = run.plan
    yield from judge_all(run, [(check, plan.tree) for check in plan.settings.checks if not plan.verdict_stands(check)])
    for command in plan.settings.checks:
        verdict = plan.checks[command]
        # A search would only run into the same crash.
        if not verdict.passed and verdict.culprits is None and verdict.check.kind is not FailureKind.CRASH:
            run.emit((yield from find_culprits(run, command)))
    if broken := plan.unproven_on(plan.tree):
        return ev.ExecuteErrored(error=f"checks failed: {some(broken)}")
    return ev.ExecuteComplete(changeset_id=summary.changeset_id)
