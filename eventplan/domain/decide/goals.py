"""Doing what the log says is wanted. A goal is logged before its first step, so any later process can finish it."""

from eventplan.domain import events as ev
from eventplan.domain.decide import delivering
from eventplan.domain.decide.control import ON_REQUEST
from eventplan.domain.decide.finishing import finish_its_work
from eventplan.domain.decide.pieces import tending
from eventplan.domain.decide.pulls import closing, merging, syncing
from eventplan.domain.decide.run import CancelledError, Flow, HaltError, Run
from eventplan.domain.errors import EventplanError, PlanError
from eventplan.domain.requests import Deliver, Pursue
from eventplan.domain.steps import Step, next_step


def carry_on(run: Run, pursues: bool) -> Flow[None]:
    """Take each step that is due. Without `pursues`, an earlier command's goal is given up."""
    plan = run.plan
    if plan.goal and not pursues:
        run.emit(ev.GoalAbandoned(error="another command, or another checkout, took the plan on"))
    yield from finish_its_work(run)
    if plan.goal and next_step(plan) is Step.PURSUE:
        yield from _towards(run, plan.goal)


def pursue(run: Run, request: Pursue) -> Flow[None]:
    run.dry_run = request.dry_run
    earlier = run.plan.goal
    # `sync` takes every step that is due, and so also those of a command that died.
    if request.goal.aim is ev.Aim.SYNC and earlier and earlier.aim not in (ev.Aim.LAND, ev.Aim.SYNC):
        if request.dry_run:
            return run.notes.append(f"would finish an interrupted {earlier.aim}")
        yield from _towards(run, earlier)
    yield from _towards(run, request.goal)


def _towards(run: Run, goal: ev.Goal) -> Flow[None]:
    run.goal = goal
    try:
        yield from _steps_towards(run, goal)
    except CancelledError:
        _give_up(run, ON_REQUEST)
        run.halt(PlanError(f"the {goal.aim} of plan {run.plan.id} was cancelled", "`eventplan status` shows it."))
    except HaltError as halt:
        if not isinstance(halt.outcome, KeyboardInterrupt):
            _give_up(run, str(halt.outcome))
        raise
    except EventplanError as error:
        # Or, after an outage, the next sync might merge what was to be closed.
        if goal.aim is not ev.Aim.CLOSE:
            _give_up(run, str(error))
        run.halt(error)
    finally:
        run.goal = None
    if run.plan.goal == goal:
        run.emit(ev.GoalReached())
    elif run.plan.goal and goal.aim in (ev.Aim.SYNC, ev.Aim.CLOSE) and run.plan.goal.aim is not ev.Aim.LAND:
        run.emit(ev.GoalAbandoned(error=f"a later {goal.aim} found nothing to do"))


def _give_up(run: Run, why: str) -> None:
    if run.plan.goal == run.goal:
        run.emit(ev.GoalAbandoned(error=why))


def _steps_towards(run: Run, goal: ev.Goal) -> Flow[None]:
    is_split = run.plan.is_split
    match goal.aim:
        case ev.Aim.LAND:
            return delivering.deliver(run, Deliver(goal.branch))
        case ev.Aim.PUBLISH:
            return tending.publish(run, goal) if is_split else syncing.publish(run, goal)
        case ev.Aim.SYNC:
            return tending.sync(run) if is_split else syncing.sync(run)
        case ev.Aim.MERGE:
            return tending.merge(run, goal) if is_split else merging.merge(run, run.plan.pull_request)
        case ev.Aim.CLOSE:
            return tending.close(run, goal) if is_split else closing.close(run, goal.comment)
