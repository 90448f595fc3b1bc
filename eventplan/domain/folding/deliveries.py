"""What the events of a delivery do to it, and to its shipments."""

from eventplan.domain import events as ev
from eventplan.domain.chain import Envelope
from eventplan.domain.deliveries import Delivery, DeliveryState, Progress, Shipment, is_one_pull_request
from eventplan.domain.ids import EMPTY
from eventplan.domain.machines import DELIVERY, IllegalMoveError
from eventplan.domain.pulls import CI, FORGE, YOU, Seen
from eventplan.domain.state import PlanState

_PROGRESS = {
    ev.DeliveryChecking.type: Progress.CHECKING,
    ev.DeliveryRefused.type: Progress.REFUSED,
    ev.ApplyStarted.type: Progress.PROCESSING,
    ev.ApplyComplete.type: Progress.COMPLETE,
    ev.ApplyErrored.type: Progress.ERRORED,
    ev.UndoStarted.type: Progress.UNDOING,
    ev.UndoComplete.type: Progress.UNDONE,
    ev.UndoErrored.type: Progress.COMPLETE,
}
# The events after which a shipment is under way, and all that are about one.
OPENS_A_SHIPMENT = ev.DeliveryChecking.type, ev.ApplyStarted.type, ev.UndoStarted.type
ABOUT_A_SHIPMENT = frozenset(_PROGRESS)


def fold_delivery(plan: PlanState, event: Envelope, fact: ev.Fact) -> None:
    if isinstance(fact, ev.PullRequestFact):
        _fold_news(plan, event, fact)
    elif isinstance(fact, ev.PullRequestEnded):
        _end(plan, fact)
    elif isinstance(fact, ev.PullRequestInherited):
        _inherit(plan, event, fact)
    else:
        _fold_shipment(plan, event, fact)


def _move(delivery: Delivery, fact: ev.Fact) -> None:
    delivery.state = DELIVERY.fire(delivery.state, delivery, None, fact)


def _new(plan: PlanState, kind: ev.DeliveryKind, branch: str | None, piece: str | None) -> Delivery:
    number = plan.deliveries[-1].id + 1 if plan.deliveries else 1
    plan.deliveries.append(Delivery(number, kind, branch, piece))
    return plan.deliveries[-1]


def _ship(plan: PlanState, delivery: Delivery) -> Shipment:
    plan.shipments.append(Shipment(delivery.id, delivery.kind, delivery.branch, plan.base))
    return plan.shipments[-1]


def _addressed(plan: PlanState, fact: ev.DeliveryChecking | ev.ApplyStarted) -> Delivery:
    """A branch or an open pull request is updated. Each apply is a delivery of its own, as each can be undone."""
    for one in reversed(plan.deliveries):
        if (one.kind, one.branch) == (fact.kind, fact.branch):
            is_a_branch = one.kind is ev.DeliveryKind.BRANCH
            if one.state is DeliveryState.WANTED or one.is_open or is_a_branch:
                return one
    return _new(plan, fact.kind, fact.branch, fact.piece)


def _shipment_of(plan: PlanState, fact: ev.Fact) -> Shipment | None:
    if isinstance(fact, ev.UndoStarted):
        applies = plan.landed(ev.DeliveryKind.FILES)
        return next((one for one in reversed(applies) if fact.reverses in (None, one.version)), None)
    if plan.shipment is None and isinstance(fact, ev.DeliveryChecking | ev.ApplyStarted):
        return _ship(plan, _addressed(plan, fact))
    return plan.shipment


def _fold_shipment(plan: PlanState, event: Envelope, fact: ev.Fact) -> None:
    if (shipment := _shipment_of(plan, fact)) is None:
        raise IllegalMoveError(f"{event.type} belongs to no delivery")
    delivery = plan.delivery_numbered(shipment.delivery)
    if isinstance(fact, ev.ApplyComplete) and fact.url:
        delivery = _by_its_address(plan, delivery, shipment, fact.url)
    _move(delivery, fact)
    shipment.state = _PROGRESS[event.type]
    shipment.error = fact.error if isinstance(fact, ev.DeliveryRefused | ev.ApplyErrored | ev.UndoErrored) else None
    match fact:
        case ev.DeliveryChecking():
            shipment.landed = fact.tree
        case ev.ApplyStarted():
            _begin(plan, delivery, shipment, fact, event.version)
        case ev.ApplyComplete():
            _complete(delivery, shipment, fact.url)
        case ev.UndoStarted():
            shipment.undo = fact
    plan.shipment = shipment if event.type in OPENS_A_SHIPMENT else None
    if plan.has_passed and shipment.journal:
        plan.error = shipment.error


def _begin(plan: PlanState, delivery: Delivery, shipment: Shipment, fact: ev.ApplyStarted, version: int) -> None:
    shipment.journal = fact
    shipment.version = version
    shipment.landed = fact.landed
    shipment.branch = fact.branch
    delivery.journal = fact
    if fact.piece:
        plan.split.deliveries[fact.piece] = delivery
        shipment.held = plan.split.pieces.get(fact.piece)
        shipment.amendments = {name: len(made) for name, made in plan.amendments.items()}
    if delivery.url is None:
        delivery.branch = fact.branch
    # The journal sees to the rest.
    if plan.goal and plan.goal.aim is ev.Aim.LAND:
        plan.goal = None


def _complete(delivery: Delivery, shipment: Shipment, url: str | None) -> None:
    shipment.url = url
    delivery.url = url
    delivery.branch = shipment.branch
    delivery.shipped = shipment
    delivery.journal = shipment.journal
    if delivery.head != shipment.started.commit:
        # CI and the forge's verdicts were about another commit.
        seen = delivery.seen
        objections = [wait for wait in seen.waits if wait.whose not in (YOU, CI, FORGE)]
        delivery.seen = Seen(waits=objections, remarks=seen.remarks, repository=seen.repository)
        delivery.deferred = None
    forget_the_refusal(delivery)
    delivery.head = shipment.started.commit


def forget_the_refusal(delivery: Delivery) -> None:
    """Something has changed, so a merge is worth another try."""
    if not (delivery.is_queued or (delivery.deferred and delivery.deferred.behind)):
        delivery.deferred = None


def _by_its_address(plan: PlanState, meant: Delivery, shipment: Shipment, url: str) -> Delivery:
    """Publishing may reach another pull request than the one last seen: that one had ended, or this was reopened."""
    place = shipment.branch, shipment.started.pull_request and shipment.started.pull_request.forge_url
    known = (one for one in plan.deliveries if one.url and one.journal and (one.branch, one.target.forge_url) == place)
    pulls = [one for one in known if is_one_pull_request(one.url, url)]
    if meant in pulls or not (pulls or meant.url):
        return meant
    actual = pulls[-1] if pulls else _new(plan, meant.kind, shipment.branch, meant.piece)
    _move(meant, ev.ApplyErrored(error="it went to another pull request"))
    meant.journal = meant.shipped.journal if meant.shipped else None
    actual.state = DeliveryState.LANDING
    shipment.delivery = actual.id
    if actual.piece:
        plan.split.deliveries[actual.piece] = actual
    return actual


def _show_as(plan: PlanState, delivery: Delivery, progress: Progress) -> None:
    for one in plan.shipments:
        if one.delivery == delivery.id and one.url:
            one.state = progress


def _end(plan: PlanState, fact: ev.PullRequestEnded) -> None:
    pulls = [one for one in plan.deliveries if one.kind is ev.DeliveryKind.PULL_REQUEST]
    own = {one.delivery for one in plan.shipments if one.url == fact.url}
    found = [one for one in pulls if one.id in own or one.url == fact.url]
    # A crash hid that it was opened, or another plan opened it.
    found = found or [one for one in pulls if one.url is None and one.branch == fact.branch]
    delivery = found[-1] if found else _new(plan, ev.DeliveryKind.PULL_REQUEST, fact.branch, fact.piece)
    if not own:
        _ship(plan, delivery).url = fact.url
    delivery.url = fact.url
    if fact.piece:
        plan.split.deliveries[fact.piece] = delivery
    if delivery.state.value != fact.state.value:
        _move(delivery, fact)
    _show_as(plan, delivery, Progress(fact.state.value))


def _inherit(plan: PlanState, event: Envelope, fact: ev.PullRequestInherited) -> None:
    delivery = _new(plan, ev.DeliveryKind.PULL_REQUEST, fact.journal.branch, fact.journal.piece)
    _move(delivery, fact)
    shipment = _ship(plan, delivery)
    shipment.state = Progress.COMPLETE
    # No base of this plan's, so that it never passes for the present result.
    shipment.base = EMPTY
    _begin(plan, delivery, shipment, fact.journal, event.version)
    _complete(delivery, shipment, fact.url)
    delivery.head = fact.head
    delivery.grows = fact.grows
    delivery.handled = set(fact.handled)


def _fold_news(plan: PlanState, event: Envelope, fact: ev.PullRequestFact) -> None:
    if not any(one.id == fact.delivery for one in plan.deliveries):
        raise IllegalMoveError(f"{event.type} belongs to no delivery")
    delivery = plan.delivery_numbered(fact.delivery)
    _move(delivery, fact)
    match fact:
        case ev.PullRequestFound():
            delivery.url = delivery.url or fact.url
            _show_as(plan, delivery, Progress.COMPLETE)
        case ev.PullRequestSeen():
            delivery.seen = fact.seen
            forget_the_refusal(delivery)
        case ev.PullRequestPushed():
            delivery.head = fact.head
            delivery.grows = True
            delivery.needs_a_person = False
            delivery.deferred = None
        case ev.PullRequestLinked():
            delivery.linked = fact
        case ev.PullRequestReplaced():
            delivery.successor = fact.by
            _show_as(plan, delivery, Progress.REPLACED)
        case ev.FeedbackHandled():
            delivery.handled.update(fact.remarks)
            if fact.head:
                delivery.handled.add(fact.head)
            delivery.repairs += 1
            delivery.needs_a_person |= bool(fact.remarks) and fact.subplan is None
            plan.notices.repairs.append(fact)
            delivery.unanswered.append((event.version, fact))
        case ev.FeedbackAnswered():
            delivery.unanswered.pop(0)
        case ev.MergeStarted():
            delivery.deferred = None
        case ev.MergeDeferred():
            delivery.deferred = fact
            delivery.deferred_at = event.at
