"""The one fold of events into state. Live runs, resume, replay and the web page all use it."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeVar

import msgspec

from eventplan.domain import events as ev
from eventplan.domain.candidates import Amending, Amendment, Origin, Pending, Revision, Side
from eventplan.domain.chain import Envelope, Event
from eventplan.domain.failure import Failure
from eventplan.domain.ids import TreeId
from eventplan.domain.machines import ATTEMPT, DELIVERY, PLAN, SUBPLAN, IllegalMoveError
from eventplan.domain.state import (
    SUCCEEDED,
    Attempt,
    AttemptState,
    Delivery,
    DeliveryState,
    PlanState,
    Stage,
    Subplan,
    SubplanState,
    Verdict,
)
from eventplan.domain.work import Mode

# Once the user has had to step in, they say again where the result is to go.
_ENDS_THE_GOAL = (
    ev.ApplyStarted,
    ev.GoalAbandoned,
    ev.StrategizeErrored,
    ev.ExecuteErrored,
    ev.ExecuteConflicted,
    ev.PlanCancelled,
    ev.CandidateOpened,
    ev.PlanCollected,
)


# One of these, while a job has not ended, shows that its runner died.
_FOLLOWS_NO_JOB = ev.JobStarted, ev.PlanResumed, ev.ExecuteStarted, ev.DeliveryRefused, ev.CandidateOpened


class UnknownFactError(IllegalMoveError):
    """An event that this release cannot read. If its hash is right, a newer release wrote it."""


def fact_of(event: Event) -> ev.Fact:
    """An event's data as its own frozen value, which nothing done to the event can change."""
    try:
        return msgspec.convert(event.data, ev.FACTS[event.type])
    except KeyError:
        raise UnknownFactError(f"there is no such event type as {event.type}") from None
    except msgspec.ValidationError as error:
        raise UnknownFactError(f"its data is not as this release knows it: {error}") from None


def fold(plan: PlanState, event: Envelope, fact: ev.Fact, strict: bool = False) -> None:
    """With `strict`, the machines' conditions must hold too. Without, a log that format 1 got wrong still opens."""
    if event.subplan is None:
        if plan.job and isinstance(fact, _FOLLOWS_NO_JOB):
            plan.job_crashes[plan.job.mark] += 1
            plan.job = None
        plan.stage = PLAN.after(plan.stage, plan, None, fact, strict)
        if isinstance(fact, _ENDS_THE_GOAL):
            plan.goal = None
        if isinstance(fact, ev.PullRequestEnded):
            _end_pull_request(plan, fact)
        elif event.type in DELIVERY.types:
            _fold_delivery(plan, event, fact)
        else:
            _fold_plan(plan, event, fact)
    else:
        if (sub := plan.subplans.get(event.subplan)) is None:
            if not isinstance(fact, ev.SubplanQueued):
                raise IllegalMoveError(f"{event.type} names a subplan that was never queued")
            sub = Subplan(event.subplan, (), [], fact.spec, None, [], [])
        sub.state = SUBPLAN.after(sub.state, plan, sub, fact, True) if strict else SUBPLAN[sub.state, event.type][0][0]
        sub.version = event.version
        _SUBPLAN_FOLDS[event.type](plan, sub, event, fact)
    plan.version = event.version
    plan.head = event.hash
    plan.updated_at = event.at


def _fold_plan(plan: PlanState, event: Envelope, fact: ev.Fact) -> None:
    match fact:
        case ev.PlanCreated():
            plan.id = event.plan_id
            plan.creation = fact
            plan.created_at = event.at
            plan.user = fact.user
            plan.origin = Origin(fact.base, fact.commit, fact.committed)
            plan.tree = fact.base
            plan.resolutions = {resolution.key: resolution for resolution in fact.resolutions}
            plan.ref = fact.ref
            plan.amendments = dict(fact.amendments)
            plan.goal = fact.goal
        case ev.CandidateOpened():
            _open_candidate(plan, event, fact)
        case ev.JobStarted():
            plan.job = fact
        case ev.JobEnded() if plan.job:
            plan.job_crashes.pop(plan.job.mark, None)
            plan.job = None
        case ev.PlanExpanded():
            _expand(plan, fact)
        case ev.StrategizeComplete():
            plan.decisions = fact.decisions
            plan.invariants = fact.invariants
        case ev.ExecuteStarted() | ev.PlanResumed():
            plan.user = fact.user
            plan.pid = fact.pid
        case ev.SandboxChosen():
            plan.sandboxes[fact.boundary] = fact
        case ev.WarningRaised():
            plan.warnings.append(fact.message)
        case ev.PlanFileEdited():
            plan.file_edited = True
            plan.warnings.append(fact.message)
        case ev.MergeComplete():
            plan.tree = fact.tree
            plan.pending = Pending()
            plan.summary = fact
        case ev.DriverRan():
            plan.outcomes = plan.outcomes | {fact.outcome.key: fact.outcome}
            if plan.has_passed:
                plan.driven_to_land.append(fact.outcome.key)
        case ev.ResolverRan():
            plan.resolvers.append(fact)
        case ev.CheckComplete():
            plan.verdicts.setdefault(fact.tree, {})[fact.command] = Verdict(fact, event.version)
        case ev.CulpritsFound():
            plan.checks[fact.command].culprits = fact
        case ev.ExecuteComplete():
            plan.changeset_id = fact.changeset_id
        case ev.StrategizeErrored() | ev.ExecuteErrored():
            plan.error = fact.error
        case ev.CancelRequested():
            plan.cancelling = True
        case ev.PlanRetried() | ev.ConflictResolved():
            plan.job_crashes.clear()
            plan.error = None
            plan.cancelling = False
            plan.verdicts.pop(plan.tree, None)
            plan.retried_at = event.version if isinstance(fact, ev.PlanRetried) else plan.retried_at
        case ev.PullRequestChecking():
            plan.merging = fact
        case ev.PlanCollected():
            plan.collected = True


def _open_candidate(plan: PlanState, event: Envelope, fact: ev.CandidateOpened) -> None:
    for earlier, sub in pairwise(plan.in_merge_order()):
        sub.lap = max(sub.lap, earlier.lap + (sub.rank < earlier.rank))
    for sub in plan.subplans.values():
        if sub.shelved or sub.state in (*SUCCEEDED, SubplanState.CONFLICTED):
            sub.carried = True
            sub.on_top = False
            sub.merged = 0
            sub.changes = None
    if fact.base != plan.base:
        plan.rebased_at = event.version
    # A check that failed is tried again, as under `retry`. One that passed on the very same tree need not be.
    plan.verdicts[plan.tree] = {command: verdict for command, verdict in plan.checks.items() if verdict.passed}
    if plan.keeps:  # the same tree may now come with other kept files
        plan.verdicts.clear()
    plan.origin = Origin(fact.base, fact.commit, fact.committed)
    plan.ref = fact.ref
    plan.driven_to_land = []
    plan.tree = fact.base
    plan.pending = Pending()
    plan.summary = None
    plan.discarded = []
    plan.error = None
    plan.changeset_id = None
    plan.cancelling = False
    plan.retried_at = event.version


def _expand(plan: PlanState, fact: ev.PlanExpanded) -> None:
    # Below every version, so that repairs stay last.
    places = {plan.subplans[name].rank[0]: number - len(fact.order) for number, name in enumerate(fact.order)}
    present = plan.in_plan_order()
    for sub in present:
        sub.rank = (places.get(sub.rank[0], sub.rank[0]), *sub.rank[1:])
    spawned = [sub for sub in present if sub.parent]
    for name, needs in fact.needs.items():
        roots = {plan.subplans[need].rank[0] for need in needs}
        for need in (sub := plan.subplans[name]).needs:
            plan.subplans[need].dependents.remove(name)
        sub.needs = [*needs, *(other.name for other in spawned if other.rank[0] in roots)]
        for need in sub.needs:
            plan.subplans[need].dependents.append(name)


def _end_pull_request(plan: PlanState, fact: ev.PullRequestEnded) -> None:
    if not any(one.url == fact.url for one in plan.deliveries):  # another plan opened it
        plan.deliveries.append(Delivery(ev.DeliveryKind.PULL_REQUEST, fact.branch, plan.base, url=fact.url))
    for one in plan.deliveries:
        if one.url == fact.url and one.state.value != fact.state.value:
            one.state = DELIVERY.after(one.state, plan, None, fact, strict=True)


def _fold_delivery(plan: PlanState, event: Envelope, fact: ev.Fact) -> None:
    delivery = plan.delivery
    if isinstance(fact, ev.UndoStarted):
        applies = plan.landed(ev.DeliveryKind.FILES)
        delivery = next((one for one in reversed(applies) if fact.reverses in (None, one.version)), None)
    elif delivery is None and isinstance(fact, ev.DeliveryChecking | ev.ApplyStarted):
        plan.deliveries.append(delivery := Delivery(fact.kind, fact.branch, plan.base))
    if delivery is None:
        raise IllegalMoveError(f"{event.type} belongs to no delivery")
    delivery.state = DELIVERY.after(delivery.state, plan, None, fact, strict=True)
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


_F = TypeVar("_F", bound=ev.Fact)
_Fold = Callable[[PlanState, Subplan, Envelope, _F], None]
_SUBPLAN_FOLDS: dict[str, _Fold[Any]] = {}


def _folds(*kinds: type[_F]) -> Callable[[_Fold[_F]], _Fold[_F]]:
    def register(function: _Fold[_F]) -> _Fold[_F]:
        _SUBPLAN_FOLDS.update(dict.fromkeys((kind.type for kind in kinds), function))
        return function

    return register


@_folds(ev.SubplanQueued)
def _queued(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanQueued) -> None:
    subplans = plan.subplans
    sub.rank = (event.version,)
    sub.needs = list(fact.needs)
    sub.spec = fact.spec
    sub.parent = fact.parent
    sub.mends = fact.mends
    if fact.spec.secrets:
        plan.secret_names |= frozenset(fact.spec.secrets)
    if fact.parent is not None:
        parent = subplans[fact.parent]
        # Ranked inside its parent, so the plan's order does not depend on who spawned first.
        sub.rank = (*parent.rank, event.version)
        # To need a subplan is to need all that it spawns.
        sub.dependents = [other for other in parent.dependents if subplans[other].parent != sub.parent]
        for other in sub.dependents:
            subplans[other].needs.append(sub.name)
    for need in sub.needs:
        subplans[need].dependents.append(sub.name)
    subplans[sub.name] = sub


@_folds(ev.SubplanWithdrawn)
def _withdrawn(plan: PlanState, sub: Subplan, event: Envelope, _: ev.SubplanWithdrawn) -> None:
    _interrupt_the_rest(plan, sub, event)
    for need in sub.needs:
        plan.subplans[need].dependents.remove(sub.name)
    for other in sub.dependents:
        plan.subplans[other].needs.remove(sub.name)
    # Its attempts stay, so that their numbers are not used again if it is spawned again.
    plan.subplans[sub.name] = Subplan(sub.name, sub.rank, [], sub.spec, None, [], sub.attempts, sub.state, sub.version)


def _start_from(plan: PlanState, sub: Subplan, tree: TreeId) -> None:
    sub.start_tree = tree
    sub.saw_merged = sub.on_top or plan.settings.mode is Mode.SEQUENTIAL
    if sub.saw_merged:
        plan.tree = tree
        plan.pending = Pending()
    if plan.amendments:
        sub.lacks = tuple(plan.amendments.get(sub.name, ()))


@_folds(ev.SubplanStarted)
def _started(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanStarted) -> None:
    _start_from(plan, sub, fact.tree)
    if sub.passed or sub.entered:
        sub.passed = sub.passed_on(fact.tree)
        sub.entered = tuple(sub.attempt(one.attempt).rival for one in sub.passed)
    sub.raced = len(sub.passed)
    _open(plan, sub, event, fact)


@_folds(ev.AttemptRaced)
def _raced(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.AttemptRaced) -> None:
    _open(plan, sub, event, fact)


def _open(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.AttemptRaced | ev.SubplanStarted) -> None:
    sub.raced += 1
    sub.attempts.append(Attempt(fact.attempt, fact.tree, event.at, ATTEMPT[_NEW, event.type][0][0]))
    if fact.rival:
        sub.attempts[-1].rival = fact.rival
        sub.entered = (*sub.entered, fact.rival)


_NEW = AttemptState.NEW
_CUT_SHORT = ev.SubplanInterrupted(reason=ev.InterruptReason.CRASH)


def _close(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.EndingFact, failure: Failure | None = None) -> None:
    if fact.attempt:
        attempt = sub.attempts[fact.attempt - 1]
        attempt.state = ATTEMPT.after(attempt.state, plan, sub, fact, False)
        attempt.ended_at = event.at
        attempt.failure = failure
        attempt.tree = fact.tree
        attempt.output = fact.output
        attempt.worker = fact.worker
        attempt.standing = fact.standing


def _interrupt_the_rest(plan: PlanState, sub: Subplan, event: Envelope) -> None:
    for attempt in sub.running_attempts():
        attempt.state = ATTEMPT.after(attempt.state, plan, sub, _CUT_SHORT, False)
        attempt.ended_at = event.at


@_folds(ev.AttemptPassed)
def _passed(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.AttemptPassed) -> None:
    _close(plan, sub, event, fact)
    sub.passed = (*sub.passed, fact)
    sub.attempt(fact.attempt).kept = fact.kept


@_folds(ev.SubplanCompleted)
def _completed(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanCompleted) -> None:
    if not sub.passed:
        _close(plan, sub, event, fact)
    sub.winner = fact.rival
    sub.passed = ()
    sub.revision = Revision(fact.base, fact.tree or fact.base)
    sub.made_by = fact.attempt
    sub.ended = event.version
    sub.tool_calls = fact.tool_calls
    sub.kept = fact.kept
    plan.keeps = plan.keeps or bool(fact.kept)


@_folds(ev.SubplanReused)
def _reused(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanReused) -> None:
    _start_from(plan, sub, fact.base)
    sub.revision = Revision(fact.base, fact.tree or fact.base)
    sub.made_by = None
    sub.ended = event.version
    sub.winner = fact.rival
    sub.passed = ()
    sub.reused = fact
    sub.kept = fact.kept
    plan.keeps = plan.keeps or bool(fact.kept)


@_folds(ev.SubplanErrored)
def _errored(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanErrored) -> None:
    sub.error = fact.error
    sub.ended = event.version
    sub.carried = False
    sub.failures += 1
    _close(plan, sub, event, fact, ev.failure_of(fact.error, fact.kind))
    _interrupt_the_rest(plan, sub, event)


@_folds(ev.AttemptEnded)
def _attempt_ended(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.AttemptEnded) -> None:
    _close(plan, sub, event, fact, ev.failure_of(fact.error, fact.kind))


@_folds(ev.SubplanInterrupted)
def _interrupted(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanInterrupted) -> None:
    _close(plan, sub, event, fact)
    _interrupt_the_rest(plan, sub, event)
    if fact.reason in (ev.InterruptReason.CRASH, ev.InterruptReason.LOST):
        sub.crashes += 1


@_folds(ev.SubplanCancelled)
def _cancelled(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanCancelled) -> None:
    _close(plan, sub, event, fact)
    _interrupt_the_rest(plan, sub, event)
    sub.error = fact.error
    sub.blocked_by = fact.blocked_by
    sub.conflicts = None
    sub.shelved = fact.finished
    if not (sub.carried or sub.shelved):
        sub.ended = event.version


@_folds(ev.SubplanRetried)
def _retried(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanRetried) -> None:
    sub.error = sub.blocked_by = sub.conflicts = sub.reused = sub.made_by = None
    sub.ended = 0
    sub.cancelling = False
    sub.carried = False
    sub.winner = None
    sub.shelved = False
    sub.passed = sub.passed if fact.reason is ev.RetryReason.USER else ()
    sub.lap = 0 if fact.reason is ev.RetryReason.RERUN else sub.lap
    plan.left_out.discard(sub.name)
    if fact.reason is not ev.RetryReason.FAILURE:
        sub.failures = sub.crashes = 0
        sub.on_top = fact.reason is ev.RetryReason.CONFLICT or (fact.reason is ev.RetryReason.USER and sub.on_top)


@_folds(ev.SubplanMerged)
def _merged(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanMerged) -> None:
    sub.draft = None
    sub.lost_resolution = bool(sub.resolution or sub.lost_resolution) and not fact.settled
    sub.merged = event.version
    sub.conflicts = None
    sub.resolution = fact.settled
    sub.driven = fact.driven
    if fact.changes:
        sub.changes = fact.changes
        plan.summary = None
        plan.pending.add(fact.changes)
    if fact.settled:
        plan.resolutions = plan.resolutions | {fact.settled.key: fact.settled}
    plan.discarded += fact.discarded


@_folds(ev.SubplanConflicted)
def _conflicted(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanConflicted) -> None:
    sub.conflicts = fact.conflicts
    sub.taken = None


@_folds(ev.CollisionsTaken)
def _collisions_taken(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.CollisionsTaken) -> None:
    if fact.marked and fact.edited:
        sub.draft = Revision(fact.marked, fact.edited)
    taken = {path: side for path, side in fact.sides.items() if side is not Side.EDIT}
    sub.chosen += tuple((one, taken[one.path]) for one in sub.conflicts or () if one.path in taken)
    sub.conflicts = fact.conflicts
    sub.taken = fact.sides


@_folds(ev.SubplanDropped)
def _dropped(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanDropped) -> None:
    sub.error = sub.blocked_by = sub.conflicts = None
    if fact.because_of is None:
        plan.left_out.add(sub.name)


@_folds(ev.SubplanCarried)
def _carried(plan: PlanState, sub: Subplan, event: Envelope, _: ev.SubplanCarried) -> None:
    sub.shelved = False
    sub.error = sub.blocked_by = sub.conflicts = None
    plan.left_out.discard(sub.name)


def _set_aside(sub: Subplan, amendment: Amendment) -> None:
    """Keep a rival's corrected result when another is taken."""
    if amendment.how is not Amending.TAKE:
        sub.corrected = True
        return
    aside = dict(sub.set_aside or {})
    if sub.corrected and sub.revision and sub.last_rival:
        aside[sub.last_rival] = sub.revision
    sub.corrected = aside.pop(amendment.text or "", None) is not None
    sub.set_aside = aside


@_folds(ev.AmendmentStarted)
def _amendment_started(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.AmendmentStarted) -> None:
    plan.amending = sub.name, fact


@_folds(ev.SubplanAmended)
def _amended(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanAmended) -> None:
    plan.amending = None
    _set_aside(sub, fact.amendment)
    sub.shelved = False
    plan.amendments[sub.name] = [*plan.amendments.get(sub.name, ()), fact.amendment]
    sub.revision = Revision(fact.base, fact.amendment.tree)
    sub.start_tree = fact.base
    sub.kept = fact.kept
    plan.keeps = plan.keeps or bool(fact.kept)
    sub.winner = fact.amendment.text if fact.amendment.how is Amending.TAKE else sub.winner
    sub.amends = (*sub.amends, fact)
    sub.amended_after = len(sub.attempts)
    sub.error = None
    sub.blocked_by = None
    sub.carried = True
    sub.on_top = False
    sub.cancelling = False


@_folds(ev.AmendmentFailed)
def _amendment_failed(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.AmendmentFailed) -> None:
    plan.amending = None
    sub.amends = (*sub.amends, fact)


@_folds(ev.AmendmentCarried)
def _amendment_carried(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.AmendmentCarried) -> None:
    assert sub.revision is not None
    sub.revision = Revision(sub.revision.base, fact.tree)
    sub.lacks = sub.lacks[1:]
    sub.conflicts = None
    if fact.settled:
        plan.resolutions = plan.resolutions | {fact.settled.key: fact.settled}


@_folds(ev.SubplanDeferred)
def _deferred(plan: PlanState, sub: Subplan, event: Envelope, _: ev.SubplanDeferred) -> None:
    sub.on_top = True


@_folds(ev.SubplanCancelRequested)
def _cancel_requested(plan: PlanState, sub: Subplan, event: Envelope, _: ev.SubplanCancelRequested) -> None:
    sub.cancelling = True


@_folds(ev.AgentReported)
def _reported(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.AgentReported) -> None:
    sub.reports = sub.reports or []
    sub.reports.append(fact)
