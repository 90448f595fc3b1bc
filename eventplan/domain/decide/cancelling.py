"""Cancelling a plan that has no runner. With one, each flow hears of it where it waits."""

from eventplan.domain import events as ev
from eventplan.domain.decide.amending import abandon_amending
from eventplan.domain.decide.control import ON_REQUEST, close_cancelled, to_cancel
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.effects import EndLeftovers
from eventplan.domain.machines import PLAN
from eventplan.domain.moves import may_cancel
from eventplan.domain.state import Stage

_STUCK = Stage.CONFLICTED, Stage.WAITING


def cancel_unattended(run: Run, group: str | None, runner_heard: bool) -> Flow[None]:
    """A runner that has just ended may have done it already."""
    plan = run.plan
    if not may_cancel(plan):
        return
    yield from run.ask(EndLeftovers())
    if group is not None:
        for sub in to_cancel(plan, group):
            run.emit(ev.SubplanCancelled(error=ON_REQUEST), sub.name)
        return
    # Whoever stops an amendment or a resolver does not give up a plan that waits for them.
    only_a_job = plan.stage in _STUCK and (runner_heard or bool(plan.amending))
    if plan.runner.jobs:
        run.emit(ev.JobEnded())
    if plan.amending:
        abandon_amending(run)
    if plan.goal:
        run.emit(ev.GoalAbandoned(error=ON_REQUEST))
    if PLAN.allows(plan.stage, ev.PlanCancelled) and not (only_a_job and plan.stage in _STUCK):
        close_cancelled(run)
