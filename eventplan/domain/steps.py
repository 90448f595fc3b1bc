"""What is due for a plan, from its log alone. `resume`, `sync`, `next` and the page's buttons all ask here."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

from eventplan.domain import splits
from eventplan.domain.deliveries import Delivery
from eventplan.domain.errors import ValidationError
from eventplan.domain.events import Aim, Goal
from eventplan.domain.pieces import Piece
from eventplan.domain.pulls import SYNC, YOU, Wait
from eventplan.domain.state import PlanState, Stage
from eventplan.domain.wording import some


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
_LISTED_WAITS = 10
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
    if plan.is_split:
        return _STUCK.get(plan.stage) or _first_move(plan)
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
    if not plan.is_split and delivery is not plan.pull_request:
        return [Wait("the plan has a later pull request; close this one", YOU)]
    piece = plan.piece_of(delivery)
    waits = []
    others = splits.wait_for_others(plan.split, piece) if piece else None
    if plan.stage in _STUCK:
        waits.append(_STUCK[plan.stage])
    elif others:
        waits.append(others)
    elif not plan.is_held_by(delivery):
        waits.append(Wait("it does not hold the plan's present result", YOU))
    waits += delivery.seen.waits
    if delivery.needs_a_person or _has_comments_past_its_repairs(plan, delivery):
        waits.append(Wait("its repair has not answered a comment; see to that, and merge it yourself", YOU))
    if delivery.deferred and delivery.deferred.wait:
        waits.append(delivery.deferred.wait)
    return list(dict.fromkeys(waits))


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


def wait_of_the_unopened(plan: PlanState, piece: Piece) -> Wait:
    if plan.stage in _STUCK:
        return _STUCK[plan.stage]
    limit = ", once fewer than `max_open` are open" if plan.settings.pull_request.max_open else ""
    return splits.wait_for_others(plan.split, piece) or Wait(f"it is yet to be opened{limit}", SYNC)


def _moves_of_pieces(plan: PlanState) -> Iterator[tuple[str, Wait]]:
    for delivery in plan.deliveries:
        if whose := whose_move(plan, delivery):
            for wait in waits_of(plan, delivery) or [Wait(NO_KNOWN_WAIT, whose)]:
                yield delivery.piece or delivery.branch or "", wait
    for piece in splits.yet_to_open(plan):
        yield piece.name, wait_of_the_unopened(plan, piece)
    if splits.has_leftovers(plan):
        yield "the result", Wait("it has changed since it was split", SYNC)


def _first_move(plan: PlanState) -> Wait | None:
    """The user's, if one is."""
    return min((wait for _, wait in _moves_of_pieces(plan)), key=lambda wait: wait.whose != YOU, default=None)


def standing(plan: PlanState) -> tuple[list[str], str | None]:
    """What the plan's pull request, or its pieces, wait for, and whose move it is."""
    if not plan.is_split:
        delivery = plan.pull_request
        return (
            ([wait.text for wait in waits_of(plan, delivery)], whose_move(plan, delivery)) if delivery else ([], None)
        )
    names: dict[str, list[str]] = {}
    for name, wait in _moves_of_pieces(plan):
        names.setdefault(wait.text, []).append(name)
    first = _first_move(plan)
    return [f"{some(pieces)}: {text}" for text, pieces in names.items()][:_LISTED_WAITS], first.whose if first else None


def publishing(**options: Any) -> Goal:
    goal = Goal(aim=Aim.PUBLISH, **options)
    if goal.draft and goal.ready:
        raise ValidationError("--draft and --ready do not go together", "choose one.")
    return goal
