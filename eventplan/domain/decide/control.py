"""What a user can do to a plan that is stuck or unwanted: retry, cancel, collect."""

from collections.abc import Iterator

from eventplan.domain import events as ev
from eventplan.domain.decide.run import Run
from eventplan.domain.deliveries import Delivery, DeliveryState
from eventplan.domain.errors import PlanError
from eventplan.domain.moves import command, may_cancel, require
from eventplan.domain.splits import PieceState, having
from eventplan.domain.state import PlanState, Stage
from eventplan.domain.subplans import FAILED, UNFINISHED, Subplan, SubplanState

ON_REQUEST = "cancelled on request"
# Facts about subplans, to be recorded one by one: each may depend on those before it.
Steps = Iterator[tuple[Subplan, ev.Fact]]


def withdraw_spawned(plan: PlanState, parent: Subplan) -> Steps:
    """Its next attempt may spawn something else. The items of a `foreach` stay for as long as they are listed."""
    if parent.spec.each is None:
        yield from _withdraw_under(plan, parent)


def withdraw(plan: PlanState, sub: Subplan) -> Steps:
    yield from _withdraw_under(plan, sub)
    yield sub, ev.SubplanWithdrawn()


def _withdraw_under(plan: PlanState, parent: Subplan) -> Steps:
    """All that a subplan spawned, and they in turn."""
    depth = len(parent.rank)
    for other in reversed(plan.descendants([parent])):
        if other.rank[:depth] == parent.rank:
            yield other, ev.SubplanWithdrawn()


def run_again(plan: PlanState, sub: Subplan, reason: ev.RetryReason) -> Steps:
    """Queue a subplan again, with the dependents that ended on its old result. Else timing would matter."""
    yield from withdraw_spawned(plan, sub)
    if sub.mends:  # it was made for other files; the checks will say whether these need one
        yield sub, ev.SubplanWithdrawn()
        return
    yield sub, ev.SubplanRetried(reason=reason)
    for other in plan.descendants([sub]):
        ended = (
            other.state in (SubplanState.COMPLETE, SubplanState.CONFLICTED, SubplanState.ERRORED)
            or other.trouble.blocked_by
        )
        if ended and not other.carried and plan.subplans[other.name] is other:
            yield from withdraw_spawned(plan, other)
            if not failed_needs(plan, other):
                yield other, ev.SubplanRetried(reason=ev.RetryReason.STALE)


def revive(plan: PlanState, sub: Subplan) -> Steps:
    """Bring back one that was stopped or left out. It runs only if it has no result to carry over."""
    if (sub.carried or sub.shelved) and not sub.spec.is_a_formality:
        yield sub, ev.SubplanCarried()
    else:
        yield from withdraw_spawned(plan, sub)
        yield sub, ev.SubplanRetried(reason=ev.RetryReason.USER)


def leave_out(plan: PlanState, subs: list[Subplan]) -> Steps:
    for sub in subs:
        yield sub, ev.SubplanDropped()
    for other in plan.descendants(subs):
        if other.state is not SubplanState.DROPPED:
            cause = next(need for need in other.needs if plan.subplans[need].state is SubplanState.DROPPED)
            yield other, ev.SubplanDropped(because_of=cause)


def record(run: Run, steps: Steps) -> None:
    for sub, fact in steps:
        run.emit(fact, sub.name)


def failed_needs(plan: PlanState, sub: Subplan) -> list[str]:
    return [need for need in sub.needs if plan.subplans[need].state in FAILED]


def retry(run: Run, group: str | None) -> None:
    plan = run.plan
    only_waits = plan.stage is Stage.WAITING and not plan.having(*FAILED)
    if (plan.has_passed or only_waits) and not plan.collected:
        raise PlanError(f"nothing in plan {plan.id} failed", f"`{command('status', plan)}` says what is next.")
    require(plan, ev.PlanRetried, "retry")
    chosen = _to_retry(plan, group)
    run.emit(ev.PlanRetried())
    for sub in chosen:
        if sub.state is SubplanState.CONFLICTED:
            record(run, run_again(plan, sub, ev.RetryReason.CONFLICT))
        elif sub.state in FAILED and not failed_needs(plan, sub):
            record(run, revive(plan, sub))


def _to_retry(plan: PlanState, group: str | None) -> list[Subplan]:
    stuck = plan.having(*FAILED, SubplanState.CONFLICTED)
    if group is None:
        return stuck
    names = {sub.name for sub in plan.select(group)}
    if not (subs := [sub for sub in stuck if sub.name in names]):
        hint = f"run `{command('fork', plan, '--from', group)}`."
        raise PlanError(f'cannot retry subplan "{group}": it did not fail', hint)
    for need in plan.ancestors(subs):
        if need.state in FAILED and need.name not in names:
            message = f'cannot retry subplan "{group}": its dependency "{need.name}" failed (event {need.turn.ended})'
            raise PlanError(message, f"run `{command('retry', plan, '--subplan', need.name)}`.")
    names |= {sub.name for sub in plan.descendants(subs)}
    return [sub for sub in stuck if sub.name in names]


def require_cancellable(plan: PlanState, group: str | None) -> None:
    if not may_cancel(plan):
        require(plan, ev.PlanCancelled, "cancel")
    if group is not None and not to_cancel(plan, group):
        state = plan.select(group)[0].state
        raise PlanError(f'cannot cancel subplan "{group}": it is already {state}', "there is nothing to stop.")


def to_cancel(plan: PlanState, group: str) -> list[Subplan]:
    return [sub for sub in plan.select(group) if sub.state in UNFINISHED]


def close_lost_races(run: Run) -> None:
    """A runner may have died while the losers of a race were stopping."""
    for sub in run.plan.subplans.values():
        if sub.state is SubplanState.PROCESSING:
            continue
        for attempt in sub.running_attempts():
            run.emit(ev.AttemptEnded(attempt=attempt.number, error=None), sub.name)


def close_cancelled(run: Run) -> None:
    """End a plan of which nothing is running. What has merged stays merged."""
    close_lost_races(run)
    if run.plan.runner.jobs:
        run.emit(ev.JobEnded())
    for sub in run.plan.having(*UNFINISHED, SubplanState.COMPLETE, SubplanState.CONFLICTED):
        run.emit(ev.SubplanCancelled(error=ON_REQUEST, finished=sub.state not in UNFINISHED), sub.name)
    run.emit(ev.PlanCancelled())


def collect(run: Run, version: int) -> None:
    if run.plan.version != version:
        raise PlanError(f"plan {run.plan.id} was taken up meanwhile")
    require(run.plan, ev.PlanCollected, "collect")
    run.emit(ev.PlanCollected(user=run.user))


def _to_hand_over(plan: PlanState) -> list[Delivery]:
    """Of a split, also those that have ended, as the heir is not to open them again."""
    if plan.is_split:
        return list(plan.split.deliveries.values())
    return [plan.pull_request] if plan.pull_request else []


def give_way(run: Run, successor: str) -> None:
    deliveries = _to_hand_over(run.plan)
    for delivery in deliveries:
        if delivery.state is DeliveryState.MERGING:
            run.emit(ev.MergeDeferred(delivery=delivery.id, wait=None))
    if run.plan.goal:
        run.emit(ev.GoalAbandoned(error=f"plan {successor} took its place"))
    if names := [piece.name for piece in having(run.plan.split, PieceState.WAITING)]:
        run.emit(ev.PiecesWithdrawn(names=names, user=run.user, successor=successor))
    for delivery in deliveries:
        if delivery.is_open:
            run.emit(ev.PullRequestReplaced(delivery=delivery.id, by=successor))


def handed_over(plan: PlanState, heirs: list[str] | None) -> list[ev.PullRequestInherited]:
    """The pull requests that this plan has left to one of those; with None, all that it would leave."""
    deliveries = _to_hand_over(plan)
    if heirs is not None:
        deliveries = [one for one in deliveries if one.successor in heirs or (one.piece and not one.successor)]
    return [fact for fact in map(_as_inherited, deliveries) if fact]


def _as_inherited(delivery: Delivery) -> ev.PullRequestInherited | None:
    if not (delivery.url and delivery.journal):
        return None
    return ev.PullRequestInherited(
        journal=delivery.journal,
        url=delivery.url,
        head=delivery.head,
        grows=delivery.grows,
        handled=sorted(delivery.handled),
    )
