"""Choosing among the attempts of a race."""

from eventplan.domain import events as ev
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import JobKey
from eventplan.domain.news import Ended
from eventplan.domain.subplans import Attempt, Subplan


def passed_fact(ended: Ended, attempt: int) -> ev.AttemptPassed:
    return ev.AttemptPassed(
        attempt=attempt,
        tree=ended.tree,
        output=ended.output,
        worker=ended.worker,
        standing=ended.standing,
        values=ended.values,
        key=ended.reuse_key,
        spawn=ended.spawn,
        kept=ended.kept,
        rewritten=ended.rewritten,
    )


def best_of(sub: Subplan) -> tuple[JobKey, Ended]:
    """A tie goes to the rival that is listed first, so that timing does not decide."""
    order = {name: number for number, name in enumerate(sub.spec.rival_names)}

    def merit(one: ev.AttemptPassed) -> tuple[float, int, int]:
        attempt = sub.attempt(one.attempt)
        return (one.standing and one.standing.score) or 0, -order.get(attempt.rival or "", 0), -attempt.number

    best = max(sub.race.passed, key=merit)
    ended = Ended(
        key := JobKey.of_attempt(sub.name, best.attempt or 0), None, best.tree, None, best.output, best.worker
    )
    ended.reuse_key = best.key
    ended.kept = best.kept
    ended.values = best.values
    ended.standing = best.standing
    ended.rewritten = best.rewritten
    return key, ended


def is_worth_retrying(sub: Subplan, last: Failure) -> bool:
    """One rival that cannot run, such as an agent that is not installed, does not use up the others' retries."""
    racers = sub.attempts[-sub.spec.racers :] if sub.spec.rivals else sub.attempts[-1:]
    return last.is_retriable or any(_could_do_better(sub, one) for one in racers)


def _could_do_better(sub: Subplan, attempt: Attempt) -> bool:
    """A command would break the same rule again, but an agent can be told."""
    if attempt.failure is None:
        return False
    broke_a_rule = attempt.failure.kind is FailureKind.INVALID
    return attempt.failure.is_retriable or (broke_a_rule and sub.spec.of(attempt.rival).agent is not None)
