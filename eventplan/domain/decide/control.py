"""What a user can do to a plan that is stuck or unwanted: retry, resolve, cancel, collect."""

from collections.abc import Iterator

from eventplan.domain import events as ev
from eventplan.domain.candidates import Merge, Pending, Revision, Side
from eventplan.domain.commands import Resolve
from eventplan.domain.decide.merge_line import merged_fact
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.effects import Carry, CarryAmendment, EditConflicts, EndLeftovers, MergeRevision
from eventplan.domain.errors import MergeConflictError, PlanError, ValidationError
from eventplan.domain.ids import TreeId
from eventplan.domain.moves import command, may_cancel, require
from eventplan.domain.state import FAILED, UNFINISHED, PlanState, Subplan, SubplanState

ON_REQUEST = "cancelled on request"
# Facts about subplans, to be recorded one by one: each may depend on those before it.
Steps = Iterator[tuple[Subplan, ev.Fact]]


def withdraw_spawned(plan: PlanState, parent: Subplan) -> Steps:
    """All that a subplan spawned, and they in turn. Its next attempt may spawn something else."""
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
            other.state in (SubplanState.COMPLETE, SubplanState.CONFLICTED, SubplanState.ERRORED) or other.blocked_by
        )
        if ended and not other.carried and plan.subplans[other.name] is other:
            yield from withdraw_spawned(plan, other)
            if not failed_needs(plan, other):
                yield other, ev.SubplanRetried(reason=ev.RetryReason.STALE)


def revive(plan: PlanState, sub: Subplan) -> Steps:
    """Bring back one that was stopped or left out. It runs only if it has no result to carry over."""
    if sub.carried:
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
    if plan.has_passed and not plan.collected:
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
            message = f'cannot retry subplan "{group}": its dependency "{need.name}" failed (event {need.ended})'
            raise PlanError(message, f"run `{command('retry', plan, '--subplan', need.name)}`.")
    names |= {sub.name for sub in plan.descendants(subs)}
    return [sub for sub in stuck if sub.name in names]


def resolve(run: Run, request: Resolve) -> Flow[None]:
    """Nothing is recorded unless all of it succeeds."""
    plan, take = run.plan, request.take
    require(plan, ev.ConflictResolved, "resolve")
    conflicted = plan.having(SubplanState.CONFLICTED)
    if take is not None:
        involved = {name for item in plan.conflicts() for name in item.subplans}
        if plan.find(take).name not in involved:
            raise ValidationError(f'subplan "{take}" is in no conflict', f"take one of {', '.join(sorted(involved))}.")
        conflicted = [sub for sub in conflicted if any(take in item.subplans for item in sub.conflicts or ())]
    # The taken subplan goes first, so that the others then lose to its lines.
    conflicted.sort(key=lambda sub: sub.name != take)
    if request.how is ev.Resolving.RERUN:
        conflicted = _worth_rerunning(plan, conflicted)
    settled: list[tuple[Subplan, Merge | Carry]] = []
    pending = Pending(plan.pending)
    for sub in conflicted if request.how is not ev.Resolving.RERUN else ():
        assert sub.revision is not None
        side = Side.THEIRS if sub.name == take else Side.OURS
        if sub.lacks:
            result, amendment = sub.revision.tree, sub.lacks[0].revision
            settled.append((sub, (yield from _settle_amendment(run, result, amendment, take is None))))
            continue
        where = plan.tree, pending, sub.revision
        merge = yield from run.ask(EditConflicts(*where) if take is None else MergeRevision(*where, {}, side))
        settled.append((sub, merge))
        pending.add(merge.changes)
    run.emit(ev.ConflictResolved(how=request.how, take=take, user=run.user))
    for sub, outcome in settled:
        if isinstance(outcome, Carry):
            run.emit(ev.AmendmentCarried(tree=outcome.tree, settled=outcome.merge.resolution), sub.name)
        else:
            run.emit(merged_fact(plan, sub, outcome), sub.name)
    for sub in conflicted:
        if sub.state is SubplanState.CONFLICTED:
            record(run, run_again(plan, sub, ev.RetryReason.CONFLICT))


def _settle_amendment(run: Run, result: TreeId, amendment: Revision, by_hand: bool) -> Flow[Carry]:
    if not by_hand:
        return (yield from run.ask(CarryAmendment(result, amendment, {}, Side.THEIRS)))
    resolution = (yield from run.ask(EditConflicts(result, Pending(), amendment))).resolution
    assert resolution is not None
    return (yield from run.ask(CarryAmendment(result, amendment, {resolution.key: resolution})))


def _worth_rerunning(plan: PlanState, conflicted: list[Subplan]) -> list[Subplan]:
    if subs := [sub for sub in conflicted if not sub.lacks]:
        return subs
    name = conflicted[0].name
    hint = f"run `{command('resolve', plan, '--take', name)}` to keep the amendment's lines, or use --edit."
    raise MergeConflictError(f'subplan "{name}" has run again already, and collides with its own amendment', hint)


def require_cancellable(plan: PlanState, group: str | None) -> None:
    if not may_cancel(plan):
        require(plan, ev.PlanCancelled, "cancel")
    if group is not None and not to_cancel(plan, group):
        state = plan.select(group)[0].state
        raise PlanError(f'cannot cancel subplan "{group}": it is already {state}', "there is nothing to stop.")


def to_cancel(plan: PlanState, group: str) -> list[Subplan]:
    return [sub for sub in plan.select(group) if sub.state in UNFINISHED]


def cancel_unattended(run: Run, group: str | None) -> Flow[None]:
    """With no runner. One that has just ended may have done it already."""
    if not may_cancel(run.plan):
        return
    yield from run.ask(EndLeftovers())
    if group is None:
        return close_cancelled(run)
    for sub in to_cancel(run.plan, group):
        run.emit(ev.SubplanCancelled(error=ON_REQUEST), sub.name)


def close_lost_races(run: Run) -> None:
    """A runner may have died while the losers of a race were stopping."""
    for sub in run.plan.subplans.values():
        for attempt in sub.running_attempts() if sub.state is not SubplanState.PROCESSING else ():
            run.emit(ev.AttemptEnded(attempt=attempt.number, error=None), sub.name)


def close_cancelled(run: Run) -> None:
    """End a plan of which nothing is running. What has merged stays merged."""
    close_lost_races(run)
    for sub in run.plan.having(*UNFINISHED, SubplanState.COMPLETE, SubplanState.CONFLICTED):
        run.emit(ev.SubplanCancelled(error=ON_REQUEST), sub.name)
    run.emit(ev.PlanCancelled())


def collect(run: Run, version: int) -> None:
    if run.plan.version != version:
        raise PlanError(f"plan {run.plan.id} was taken up meanwhile")
    require(run.plan, ev.PlanCollected, "collect")
    run.emit(ev.PlanCollected(user=run.user))
