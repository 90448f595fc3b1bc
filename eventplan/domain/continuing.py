"""Which earlier attempt a new one goes on from, so that work which was paid for is not done twice."""

from eventplan.domain.failure import FailureKind
from eventplan.domain.ids import TreeId
from eventplan.domain.subplans import Attempt, AttemptState, Subplan
from eventplan.domain.work import Spec

# After these an agent's edits are worth mending.
_MENDABLE = FailureKind.CHECK, FailureKind.UNFINISHED, FailureKind.RATE_LIMITED, FailureKind.TIMEOUT


def _keeps_edits(spec: Spec, attempt: Attempt) -> bool:
    if attempt.failure is None:  # it was cut short
        return spec.agent is not None
    kind = attempt.failure.kind
    if spec.keep_edits is None:
        return spec.agent is not None and kind in _MENDABLE
    # An edit that was forbidden would fail every later attempt too.
    return spec.keep_edits and kind is not FailureKind.INVALID


def _awaits_its_review(attempt: Attempt) -> bool:
    is_judged = attempt.state is AttemptState.COMPLETE or (
        attempt.failure and attempt.failure.kind is FailureKind.CHECK
    )
    return attempt.worked is not None and not is_judged


def _ended(sub: Subplan, rival: str | None) -> list[Attempt]:
    """Those that left anything, the latest first."""
    own = (one for one in reversed(sub.attempts[sub.bygones :]) if one.rival == rival)
    return [one for one in own if one.state is not AttemptState.PROCESSING and (one.tree or one.failure or one.worked)]


def unreviewed(sub: Subplan, rival: str | None, tree: TreeId) -> Attempt | None:
    """One whose work is done, and lacks only its review."""
    if sub.spec.review is None:
        return None
    taken = {one.continues for one in sub.attempts}
    left = (one for one in _ended(sub, rival) if one.number not in taken and one.start_tree == tree)
    return next(filter(_awaits_its_review, left), None)


def worth_going_on_from(sub: Subplan, rival: str | None) -> Attempt | None:
    """Whatever files it started from."""
    spec = sub.spec.of(rival)
    for last in _ended(sub, rival):
        if last.failure or spec.agent:
            is_kept = last.tree and last.state is not AttemptState.COMPLETE and _keeps_edits(spec, last)
            return last if is_kept else None
    return None


def predecessor(sub: Subplan, rival: str | None, tree: TreeId) -> Attempt | None:
    if not sub.attempts:
        return None
    last = unreviewed(sub, rival, tree) or worth_going_on_from(sub, rival)
    return last if last and last.start_tree == tree else None
