"""What each event of a subplan does to it."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.candidates import Amending, Amendment, Pending, Revision, Side
from eventplan.domain.chain import Envelope
from eventplan.domain.ids import TreeId
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan
from eventplan.domain.values import is_outdated_by
from eventplan.domain.work import Mode

_F = TypeVar("_F", bound=ev.Fact)
_Fold = Callable[[PlanState, Subplan, Envelope, _F], None]
SUBPLAN_FOLDS: dict[str, _Fold[Any]] = {}


def _folds(*kinds: type[_F]) -> Callable[[_Fold[_F]], _Fold[_F]]:
    def register(function: _Fold[_F]) -> _Fold[_F]:
        SUBPLAN_FOLDS.update(dict.fromkeys((kind.type for kind in kinds), function))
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
    sub.turn.on_top = fact.spec.addendum
    if fact.amendment:
        plan.amendments[sub.name] = [fact.amendment]
        sub.corrections.tries = (
            ev.SubplanAmended(amendment=fact.amendment, base=fact.amendment.before, output=None, reports=[]),
        )
        if fact.piece:
            plan.split.addenda[sub.name] = fact.piece
            plan.split.pins.append((fact.piece, fact.amendment.revision))
    plan.has_values = plan.has_values or bool(fact.spec.outputs)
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
    for need in sub.needs:
        plan.subplans[need].dependents.remove(sub.name)
    for other in sub.dependents:
        plan.subplans[other].needs.remove(sub.name)
    # Its attempts stay, so that their numbers are not used again if it is spawned again.
    plan.subplans[sub.name] = Subplan(sub.name, sub.rank, [], sub.spec, None, [], sub.attempts, sub.state, sub.version)
    plan.subplans[sub.name].bygones = len(sub.attempts)


@_folds(ev.SubplanFilled)
def _filled(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanFilled) -> None:
    if is_outdated_by(sub.spec, fact.spec):
        sub.bygones = len(sub.attempts)
        sub.race.passed = ()
    sub.template = sub.template or sub.spec
    sub.spec = fact.spec


@_folds(ev.SubplanAsked)
def _asked(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanAsked) -> None:
    sub.trouble.asking = fact


@_folds(ev.SubplanAnswered)
def _answered(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanAnswered) -> None:
    asked = sub.trouble.asking
    assert asked is not None
    sub.trouble.asking = None
    if fact.rejected:
        sub.trouble.rejection = fact
    elif asked.change:
        plan.dialogue.approvals[sub.name, asked.change] = ev.Approval(
            subplan=sub.name,
            text=asked.text,
            change=asked.change,
            base=plan.base,
            tree=asked.tree,
            parts=asked.parts,
            user=fact.user,
            at=event.at,
        )
    else:
        reply = ev.Reply(question=asked.text, answer=fact.text or "", user=fact.user)
        plan.dialogue.replies[sub.name] = [*plan.dialogue.replies.get(sub.name, ()), reply]


@_folds(ev.AttemptWorked)
def _worked(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.AttemptWorked) -> None:
    sub.attempt(fact.attempt).worked = fact


def _start_from(plan: PlanState, sub: Subplan, tree: TreeId) -> None:
    sub.start_tree = tree
    sub.turn.saw_merged = sub.turn.on_top or plan.settings.mode is Mode.SEQUENTIAL
    if sub.turn.saw_merged:
        plan.tree = tree
        plan.pending = Pending()
    if plan.amendments:
        sub.corrections.lacks = tuple(plan.amendments.get(sub.name, ()))
        sub.corrections.owes = None
        sub.corrections.passed = None


@_folds(ev.SubplanStarted)
def _started(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanStarted) -> None:
    _start_from(plan, sub, fact.tree)
    if sub.race.passed or sub.race.entered:
        sub.race.passed = sub.passed_on(fact.tree)
        sub.race.entered = tuple(sub.attempt(one.attempt).rival for one in sub.race.passed)
    sub.race.begun = len(sub.race.passed)


@_folds(ev.AttemptPassed)
def _passed(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.AttemptPassed) -> None:
    sub.race.passed = (*sub.race.passed, fact)


@_folds(ev.SubplanCompleted)
def _completed(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanCompleted) -> None:
    sub.race.winner = fact.rival
    sub.race.passed = ()
    sub.revision = Revision(fact.base, fact.tree or fact.base)
    sub.made_by = fact.attempt
    sub.turn.ended = event.version
    sub.tool_calls = fact.tool_calls
    sub.values = fact.values
    sub.bygones = len(sub.attempts)
    sub.trouble.asking = None
    sub.kept = fact.kept
    plan.keeps = plan.keeps or bool(fact.kept)


@_folds(ev.SubplanReused)
def _reused(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanReused) -> None:
    _start_from(plan, sub, fact.base)
    sub.revision = Revision(fact.base, fact.tree or fact.base)
    sub.made_by = None
    sub.turn.ended = event.version
    sub.race.winner = fact.rival
    sub.race.passed = ()
    sub.reused = fact
    sub.values = fact.values
    sub.kept = fact.kept
    plan.keeps = plan.keeps or bool(fact.kept)


@_folds(ev.SubplanErrored)
def _errored(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanErrored) -> None:
    sub.trouble.error = fact.error
    sub.turn.ended = event.version
    sub.carried = False
    sub.trouble.failures += 1
    if sub.corrections.owes:
        sub.corrections.refusal = fact.output


@_folds(ev.SubplanInterrupted)
def _interrupted(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanInterrupted) -> None:
    if fact.reason in (ev.InterruptReason.CRASH, ev.InterruptReason.LOST):
        sub.trouble.crashes += 1
    elif fact.reason in (ev.InterruptReason.UNFINISHED, ev.InterruptReason.RATE_LIMIT):
        sub.trouble.stalls += 1


@_folds(ev.SubplanCancelled)
def _cancelled(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanCancelled) -> None:
    sub.trouble.error = fact.error
    sub.trouble.blocked_by = fact.blocked_by
    sub.clash.conflicts = None
    sub.shelved = fact.finished
    if not (sub.carried or sub.shelved):
        sub.turn.ended = event.version


@_folds(ev.SubplanRetried)
def _retried(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanRetried) -> None:
    sub.trouble.error = sub.trouble.blocked_by = sub.clash.conflicts = sub.reused = sub.made_by = None
    sub.turn.ended = 0
    sub.trouble.cancelling = False
    sub.trouble.stalls = 0
    sub.trouble.asking = None
    sub.trouble.rejection = None
    sub.carried = False
    sub.race.winner = None
    sub.shelved = False
    sub.race.passed = sub.race.passed if fact.reason is ev.RetryReason.USER else ()
    sub.turn.lap = 0 if fact.reason is ev.RetryReason.RERUN else sub.turn.lap
    plan.left_out.discard(sub.name)
    if fact.reason is not ev.RetryReason.FAILURE:
        sub.trouble.failures = sub.trouble.crashes = 0
        sub.turn.on_top = fact.reason is ev.RetryReason.CONFLICT or (
            fact.reason is ev.RetryReason.USER and sub.turn.on_top
        )
    sub.turn.on_top = sub.turn.on_top or sub.spec.addendum
    # They are asked again, about the change as it will be then.
    for gate in map(plan.subplans.__getitem__, sub.dependents):
        if gate.spec.approve is not None:
            gate.trouble.asking = None
    sub.trouble.guilt = None


@_folds(ev.SubplanMerged)
def _merged(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanMerged) -> None:
    sub.clash.draft = None
    sub.clash.lost_resolution = bool(sub.clash.resolution or sub.clash.lost_resolution) and not fact.settled
    sub.turn.merged = event.version
    sub.clash.conflicts = None
    sub.clash.resolution = fact.settled
    sub.clash.driven = fact.driven
    if fact.changes:
        sub.changes = fact.changes
        plan.summary = None
        plan.pending.add(fact.changes)
    if fact.settled:
        plan.settling.resolutions = plan.settling.resolutions | {fact.settled.key: fact.settled}
    plan.settling.discarded += fact.discarded


@_folds(ev.SubplanConflicted)
def _conflicted(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanConflicted) -> None:
    sub.clash.conflicts = fact.conflicts
    sub.clash.taken = None


@_folds(ev.CollisionsTaken)
def _collisions_taken(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.CollisionsTaken) -> None:
    if fact.marked and fact.edited:
        sub.clash.draft = Revision(fact.marked, fact.edited)
    taken = {path: side for path, side in fact.sides.items() if side is not Side.EDIT}
    sub.clash.chosen += tuple((one, taken[one.path]) for one in sub.clash.conflicts or () if one.path in taken)
    sub.clash.conflicts = fact.conflicts
    sub.clash.taken = fact.sides


@_folds(ev.SubplanDropped)
def _dropped(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanDropped) -> None:
    sub.trouble.error = sub.trouble.blocked_by = sub.clash.conflicts = None
    sub.trouble.guilt = fact.guilt
    if fact.because_of is None:
        plan.left_out.add(sub.name)


@_folds(ev.SubplanCarried)
def _carried(plan: PlanState, sub: Subplan, event: Envelope, _: ev.SubplanCarried) -> None:
    if sub.has_landed and not (sub.carried or sub.shelved):  # it could not run again
        sub.carried = True
        sub.corrections.lacks = ()
    sub.trouble.guilt = None
    sub.shelved = False
    sub.trouble.error = sub.trouble.blocked_by = sub.clash.conflicts = None
    plan.left_out.discard(sub.name)


def _set_aside(sub: Subplan, amendment: Amendment) -> None:
    """Keep a rival's corrected result when another is taken."""
    if amendment.how is not Amending.TAKE:
        sub.corrections.to_the_winner = True
        return
    aside = dict(sub.corrections.set_aside or {})
    if sub.corrections.to_the_winner and sub.revision and sub.last_rival:
        aside[sub.last_rival] = sub.revision
    sub.corrections.to_the_winner = aside.pop(amendment.text or "", None) is not None
    sub.corrections.set_aside = aside


@_folds(ev.AmendmentStarted)
def _amendment_started(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.AmendmentStarted) -> None:
    plan.amending[sub.name] = fact


@_folds(ev.SubplanAmended)
def _amended(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanAmended) -> None:
    plan.amending.pop(sub.name, None)
    if fact.values is not None:
        sub.values = fact.values
    sub.bygones = len(sub.attempts)
    _set_aside(sub, fact.amendment)
    sub.shelved = False
    plan.amendments[sub.name] = [*plan.amendments.get(sub.name, ()), fact.amendment]
    sub.revision = Revision(fact.base, fact.amendment.tree)
    sub.start_tree = fact.base
    sub.kept = fact.kept
    plan.keeps = plan.keeps or bool(fact.kept)
    sub.race.winner = fact.amendment.text if fact.amendment.how is Amending.TAKE else sub.race.winner
    sub.corrections.tries = (*sub.corrections.tries, fact)
    sub.corrections.after = len(sub.attempts)
    sub.corrections.passed = None
    sub.corrections.owes = fact.owes
    sub.trouble.error = None
    sub.trouble.blocked_by = None
    sub.carried = True
    sub.turn.on_top = False
    sub.trouble.cancelling = False


@_folds(ev.AmendmentPassed)
def _amendment_passed(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.AmendmentPassed) -> None:
    assert sub.revision is not None
    sub.corrections.passed = sub.revision.tree
    sub.corrections.owes = fact.owes


@_folds(ev.AmendmentFailed)
def _amendment_failed(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.AmendmentFailed) -> None:
    plan.amending.pop(sub.name, None)
    sub.corrections.tries = (*sub.corrections.tries, fact)


@_folds(ev.AmendmentCarried)
def _amendment_carried(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.AmendmentCarried) -> None:
    assert sub.revision is not None
    sub.revision = Revision(sub.revision.base, fact.tree)
    if values := sub.corrections.lacks[0].values:
        sub.values = (sub.values or {}) | values
    sub.corrections.lacks = sub.corrections.lacks[1:]
    sub.corrections.owes = fact.owes
    sub.clash.conflicts = None
    if fact.settled:
        plan.settling.resolutions = plan.settling.resolutions | {fact.settled.key: fact.settled}


@_folds(ev.SubplanNarrowed)
def _narrowed(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.SubplanNarrowed) -> None:
    sub.has_landed = True
    plan.split.landed_by.add(sub.name)
    if sub.revision and fact.tree:
        sub.revision = Revision(sub.revision.base, fact.tree)
    if fact.amendments:
        pairs = zip(plan.amendments[sub.name], fact.amendments, strict=True)
        plan.amendments[sub.name] = amendments = [replace(one, tree=tree) for one, tree in pairs]
        sub.corrections.lacks = tuple(amendments[len(amendments) - len(sub.corrections.lacks) :])


@_folds(ev.SubplanDeferred)
def _deferred(plan: PlanState, sub: Subplan, event: Envelope, _: ev.SubplanDeferred) -> None:
    sub.turn.on_top = True


@_folds(ev.SubplanCancelRequested)
def _cancel_requested(plan: PlanState, sub: Subplan, event: Envelope, _: ev.SubplanCancelRequested) -> None:
    sub.trouble.cancelling = True


@_folds(ev.AgentReported)
def _reported(plan: PlanState, sub: Subplan, event: Envelope, fact: ev.AgentReported) -> None:
    sub.reports = sub.reports or []
    sub.reports.append(fact)
