"""The one fold of events into state. Live runs, resume, replay and the web page all use it."""

from eventplan.domain import events as ev
from eventplan.domain.chain import Envelope
from eventplan.domain.folding.attempts import ABOUT_ATTEMPTS, fold_attempts
from eventplan.domain.folding.deliveries import fold_delivery
from eventplan.domain.folding.plans import fold_plan
from eventplan.domain.folding.subplans import SUBPLAN_FOLDS
from eventplan.domain.machines import DELIVERY, PLAN, SUBPLAN, IllegalMoveError
from eventplan.domain.showing import shown_after
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan

# Once the user has had to step in, they say again where the result is to go.
_ENDS_THE_GOAL = (
    ev.GoalReached,
    ev.GoalAbandoned,
    ev.StrategizeErrored,
    ev.ExecuteErrored,
    ev.ExecuteConflicted,
    ev.PlanCancelled,
    ev.CandidateOpened,
    ev.PlanCollected,
)


def _follows_no_job(fact: ev.Fact) -> bool:
    """One of these, while a job has not ended, shows that its runner died."""
    if isinstance(fact, ev.JobStarted):
        return not fact.beside
    return isinstance(fact, ev.PlanResumed | ev.ExecuteStarted | ev.DeliveryRefused | ev.CandidateOpened)


def fold(plan: PlanState, event: Envelope, fact: ev.Fact, strict: bool = False) -> None:
    """With `strict`, the machines are fired, and their conditions must hold. Without, their tables are looked up."""
    if event.subplan is None:
        if plan.runner.jobs and _follows_no_job(fact):
            plan.runner.job_crashes.update(job.mark for job in plan.runner.jobs)
            plan.runner.jobs = []
        plan.stage = PLAN.after(plan.stage, plan, None, fact, strict)
        plan.shown = shown_after(plan.shown, plan.stage, event.type)
        if isinstance(fact, _ENDS_THE_GOAL):
            plan.goal = None
        if event.type in DELIVERY.types:
            fold_delivery(plan, event, fact)
        else:
            fold_plan(plan, event, fact)
    else:
        if (sub := plan.subplans.get(event.subplan)) is None:
            if not isinstance(fact, ev.SubplanQueued):
                raise IllegalMoveError(f"{event.type} names a subplan that was never queued")
            sub = Subplan(event.subplan, (), [], fact.spec, None, [], [])
        if strict:
            sub.state = SUBPLAN.fire(sub.state, plan, sub, fact)
        else:
            sub.state = SUBPLAN[sub.state, event.type][0]
        sub.version = event.version
        if fold_subplan := SUBPLAN_FOLDS.get(event.type):
            fold_subplan(plan, sub, event, fact)
        if event.type in ABOUT_ATTEMPTS:
            fold_attempts(plan, sub, event, fact, strict)
    plan.version = event.version
    plan.head = event.hash
    plan.updated_at = event.at
