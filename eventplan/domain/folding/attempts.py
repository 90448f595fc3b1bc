"""What a subplan's events do to its attempts."""

from eventplan.domain import events as ev
from eventplan.domain.chain import Envelope
from eventplan.domain.failure import Failure
from eventplan.domain.machines import ATTEMPT
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Attempt, AttemptState, Subplan

ABOUT_ATTEMPTS = ATTEMPT.types | {ev.SubplanWithdrawn.type}
_ENDS_THEM_ALL = {
    one.type for one in (ev.SubplanErrored, ev.SubplanInterrupted, ev.SubplanCancelled, ev.SubplanWithdrawn)
}
_CUT_SHORT = ev.SubplanInterrupted(reason=ev.InterruptReason.CRASH)


def fold_attempts(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.Fact, strict: bool) -> None:
    if isinstance(fact, (ev.SubplanStarted, ev.AttemptRaced)):
        state = ATTEMPT.after(AttemptState.NEW, plan, sub, fact, strict)
        sub.attempts.append(
            Attempt(fact.attempt, fact.tree, event.at, state, rival=fact.rival, continues=fact.continues)
        )
        if isinstance(fact, ev.SubplanStarted):
            sub.attempts[-1].approval = fact.approval
        sub.race.begun += 1
        if fact.rival:
            sub.race.entered = (*sub.race.entered, fact.rival)
        return
    if isinstance(fact, ev.EndingFact) and fact.attempt:
        _close(plan, sub, event, fact, strict)
    if event.type in _ENDS_THEM_ALL:
        for attempt in sub.running_attempts():
            attempt.state = ATTEMPT.after(attempt.state, plan, sub, _CUT_SHORT, strict)
            attempt.ended_at = event.at


def _close(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.EndingFact, strict: bool) -> None:
    attempt = sub.attempt(fact.attempt)
    # The winner of a scored race ended when it passed.
    if attempt.state is AttemptState.COMPLETE and sub.spec.score and isinstance(fact, ev.SubplanCompleted):
        return
    attempt.state = ATTEMPT.after(attempt.state, plan, sub, fact, strict)
    attempt.ended_at = event.at
    attempt.tree = fact.tree
    attempt.output = fact.output
    attempt.worker = fact.worker
    attempt.standing = fact.standing
    attempt.values = fact.values
    if isinstance(fact, ev.SubplanInterrupted):
        attempt.cut = fact.reason
    if isinstance(fact, ev.AttemptPassed):
        attempt.kept = fact.kept
    elif isinstance(fact, (ev.SubplanErrored, ev.AttemptEnded)) and fact.kind:
        attempt.failure = Failure(fact.kind, fact.error or "")
