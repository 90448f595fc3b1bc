"""What the events of a delivery do to it."""

from eventplan.domain import events as ev
from eventplan.domain.chain import Envelope
from eventplan.domain.machines import DELIVERY, IllegalMoveError
from eventplan.domain.state import (
    Delivery,
    DeliveryState,
    PlanState,
    Stage,
)


def end_pull_request(plan: PlanState, fact: ev.PullRequestEnded) -> None:
    if not any(one.url == fact.url for one in plan.deliveries):  # another plan opened it
        plan.deliveries.append(Delivery(ev.DeliveryKind.PULL_REQUEST, fact.branch, plan.base, url=fact.url))
    for one in plan.deliveries:
        if one.url == fact.url and one.state.value != fact.state.value:
            one.state = DELIVERY.fire(one.state, plan, None, fact)


def fold_delivery(plan: PlanState, event: Envelope, fact: ev.Fact) -> None:
    delivery = plan.delivery
    if isinstance(fact, ev.UndoStarted):
        applies = plan.landed(ev.DeliveryKind.FILES)
        delivery = next((one for one in reversed(applies) if fact.reverses in (None, one.version)), None)
    elif delivery is None and isinstance(fact, ev.DeliveryChecking | ev.ApplyStarted):
        plan.deliveries.append(delivery := Delivery(fact.kind, fact.branch, plan.base))
    if delivery is None:
        raise IllegalMoveError(f"{event.type} belongs to no delivery")
    delivery.state = DELIVERY.fire(delivery.state, plan, None, fact)
    delivery.error = fact.error if isinstance(fact, ev.DeliveryRefused | ev.ApplyErrored | ev.UndoErrored) else None
    match fact:
        case ev.DeliveryChecking():
            delivery.landed = fact.tree
        case ev.ApplyStarted():
            delivery.journal = fact
            delivery.version = event.version
            delivery.landed = fact.landed
            delivery.branch = fact.branch
        case ev.ApplyComplete():
            delivery.url = fact.url
        case ev.UndoStarted():
            delivery.undo = fact
    busy = delivery.state in (DeliveryState.CHECKING, DeliveryState.PROCESSING, DeliveryState.UNDOING)
    plan.delivery = delivery if busy else None
    if plan.stage.phase == Stage.APPLIED.phase and delivery.journal:
        plan.error = delivery.error
