"""What is due for a plan, from its log alone. `resume`, `sync`, `next` and the page's buttons all ask here."""

from enum import Enum, auto
from typing import Any

from eventplan.domain.deliveries import Delivery
from eventplan.domain.errors import ValidationError
from eventplan.domain.events import Aim, Goal
from eventplan.domain.pulls import SYNC, YOU, Wait
from eventplan.domain.state import PlanState, Stage


class Step(Enum):
    """What any process can do now, with no one to ask."""

    RECOVER = auto()
    FINISH_AMENDING = auto()
    STRATEGIZE = auto()
    EXECUTE = auto()
    PURSUE = auto()


STEP_FROM = {
    Stage.STRATEGIZE_QUEUED: Step.STRATEGIZE,
    Stage.STRATEGIZING: Step.STRATEGIZE,
    Stage.STRATEGIZED: Step.EXECUTE,
    Stage.QUEUED: Step.EXECUTE,
    Stage.EXECUTING: Step.EXECUTE,
}
# Since it was last looked at, CI may have begun or a reviewer may have come.
NO_KNOWN_WAIT = "nothing is known to be in the way of merging"
READY_TO_MERGE = Wait(NO_KNOWN_WAIT, YOU)
_STUCK = {
    Stage.CONFLICTED: Wait("its plan has conflicts", YOU),
    Stage.WAITING: Wait("its plan waits for an answer, or for a higher cap", YOU),
    Stage.ERRORED: Wait("its plan has failed", YOU),
    Stage.CANCELLED: Wait("its plan was cancelled", YOU),
    Stage.STRATEGIZE_ERRORED: Wait("its plan has failed", YOU),
    Stage.STRATEGIZE_CANCELLED: Wait("its plan was cancelled", YOU),
}


def next_step(plan: PlanState) -> Step | Wait | None:
    """Something to do, someone to wait for, or nothing."""
    if plan.collected:
        return None
    if plan.shipment:
        return Step.RECOVER
    if plan.amending:
        return Step.FINISH_AMENDING
    if plan.stage in STEP_FROM:
        return STEP_FROM[plan.stage]
    if plan.stage is Stage.WAITING:
        return _STUCK[plan.stage] if plan.waiting() else Step.EXECUTE
    if plan.goal:
        return Step.PURSUE
    delivery = plan.pull_request
    if delivery is None or not delivery.is_open:
        return _STUCK.get(plan.stage)
    if waits := waits_of(plan, delivery):
        return waits[0]
    return Wait(NO_KNOWN_WAIT, SYNC if plan.settings.pull_request.auto_merge else YOU)


def waits_of(plan: PlanState, delivery: Delivery) -> list[Wait]:
    """All that stands between an open pull request and its merge, as it was last seen."""
    if not delivery.is_open:
        return []
    if delivery is not plan.pull_request:
        return [Wait("the plan has a later pull request; close this one", YOU)]
    waits = []
    if plan.stage in _STUCK:
        waits.append(_STUCK[plan.stage])
    elif not plan.is_held_by(delivery):
        waits.append(Wait("it does not hold the plan's present result", YOU))
    waits += delivery.seen.waits
    if delivery.needs_a_person or _has_comments_past_its_repairs(plan, delivery):
        waits.append(Wait("its repair has not answered a comment; see to that, and merge it yourself", YOU))
    if delivery.deferred and delivery.deferred.wait:
        waits.append(delivery.deferred.wait)
    return waits


def _has_comments_past_its_repairs(plan: PlanState, delivery: Delivery) -> bool:
    repair = plan.settings.repair
    is_used_up = repair is not None and delivery.repairs >= repair.rounds
    return is_used_up and "review" in plan.settings.pull_request.repair_on and bool(delivery.unhandled_remarks())


def whose_move(plan: PlanState, delivery: Delivery) -> str | None:
    """None once the pull request has ended."""
    if waits := waits_of(plan, delivery):
        return waits[0].whose
    if not delivery.is_open:
        return None
    return SYNC if plan.settings.pull_request.auto_merge else YOU


def publishing(**options: Any) -> Goal:
    goal = Goal(aim=Aim.PUBLISH, **options)
    if goal.draft and goal.ready:
        raise ValidationError("--draft and --ready do not go together", "choose one.")
    return goal
