"""The rule for merging, whoever asks."""

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.decide.pulls.closing import close_as_landed
from eventplan.domain.decide.pulls.following import check_merge, earlier_pull_requests, follow, give_way, note_ending
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.deliveries import Delivery
from eventplan.domain.effects import PauseError
from eventplan.domain.errors import PlanError
from eventplan.domain.forge_questions import Fetch, FindHindrance, Look, MergePull, Sighting, Trial, TryMerge
from eventplan.domain.pulls import CI_NOT_BEGUN, FORGE, YOU, PullRequestState, Wait
from eventplan.domain.splits import wait_for_others
from eventplan.domain.steps import waits_of
from eventplan.domain.wording import some

# The base may move while the merge is checked, or the forge asks for a pause. All is then looked at again.
MAX_ROUNDS = 5
# A forge may show a push a moment late.
_PAUSES_SECONDS = 0.5, 1, 2
MERGED = PullRequestState.MERGED


def merge(run: Run, delivery: Delivery | None, is_surveyed: bool = False) -> Flow[None]:
    """`is_surveyed` if the pull request was just seen to wait for nothing."""
    if delivery is None:
        return
    if (wait := (yield from _try(run, delivery))) is None:
        return
    run.notes.append(f"not merged: {wait.text}")
    if not is_surveyed or wait == CI_NOT_BEGUN:
        _remember(run, delivery, wait)
    elif delivery.is_open and wait.whose != FORGE and not _was_just_refused(run, delivery):
        # The next survey would not show it either, and would lead to the same try.
        run.emit(ev.MergeDeferred(delivery=delivery.id, wait=wait))


def _was_just_refused(run: Run, delivery: Delivery) -> bool:
    return delivery.deferred is not None and delivery.deferred_at == run.recorder.at


def _remember(run: Run, delivery: Delivery, wait: Wait) -> None:
    """So that `status` says it too."""
    if delivery.is_open and wait not in waits_of(run.plan, delivery):
        seen = replace(delivery.seen, waits=[wait])
        run.emit(ev.PullRequestSeen(delivery=delivery.id, seen=seen))


def _try(run: Run, delivery: Delivery) -> Flow[Wait | None]:
    plan = run.plan
    for _ in range(MAX_ROUNDS):
        # Each round, as anything may have happened while the checks ran.
        pauses = run.pauses
        if (pull := (yield from follow(run, delivery))) is None:
            return None
        branches = yield from run.ask(Fetch(delivery, pull.base))
        if branches.has_landed:
            yield from close_as_landed(run, delivery, pull)
            return None
        if give_way(run, delivery, branches):
            return None
        if wait := (yield from _hindrance(run, delivery, pull, branches.head)):
            return wait
        trial = yield from run.ask(TryMerge(delivery, delivery.head or "", branches.tip))
        if trial is None:
            return Wait(f"it conflicts with {pull.base}; sync it", YOU)
        if run.dry_run:
            return _prospect(run, pull, trial)
        # Another machine's word is not taken for it.
        if plan.unproven_on(trial.tree, since=run.foreign_until):
            yield from check_merge(run, pull, trial, merged=False)
            if failing := plan.unproven_on(trial.tree):
                return _failing(pull, failing)
        elif run.pauses == pauses:
            try:
                return (yield from _merge_now(run, delivery, pull))
            except PauseError as pause:
                run.emit(ev.MergeDeferred(delivery=delivery.id, wait=None))
                yield from run.sleep(pause.seconds)
    return Wait(f"its base moved, or the forge asked for a pause, in each of {MAX_ROUNDS} rounds", FORGE)


def _failing(pull: Sighting, checks: list[str]) -> Wait:
    return Wait(f"checks fail on its merge with {pull.base} as it is now: {some(checks)}", YOU)


def _prospect(run: Run, pull: Sighting, trial: Trial) -> Wait | None:
    """A dry run runs no check, and says what is known."""
    verdicts = run.plan.verdicts.get(trial.tree, {})
    if failing := [name for name, verdict in verdicts.items() if not verdict.passed]:
        return _failing(pull, failing)
    proviso = f", if the checks pass with {pull.base} as it is now" if run.plan.unproven_on(trial.tree) else ""
    run.notes.append(f"would merge{proviso}")
    return None


def _hindrance(run: Run, delivery: Delivery, pull: Sighting, head: str | None) -> Flow[Wait | None]:
    plan = run.plan
    piece = plan.piece_of(delivery)
    wait = wait_for_others(plan.split, piece) if piece else None
    if wait:
        return wait
    if plan.amending or not plan.is_held_by(delivery):
        return Wait("it does not hold the plan's present result", YOU)
    if head != delivery.head:
        return Wait("it has a commit that eventplan did not check; sync it", YOU)
    if pull.base != delivery.target.base:
        return Wait(f"it was published to {delivery.target.base}, and is now for {pull.base}; sync it", YOU)
    # Or publishing to another branch would get round its reviewers, and strand what was pushed to it.
    for other in earlier_pull_requests(run):
        if (yield from follow(run, other)):
            return Wait(f"its earlier pull request, {other.url}, is still open; close that first", YOU)
    if not (yield from _shows_our_commit(run, delivery, pull)):
        return Wait("the forge does not show its last commit yet", FORGE)
    return (yield from run.ask(FindHindrance(delivery)))


def _shows_our_commit(run: Run, delivery: Delivery, pull: Sighting | None) -> Flow[bool]:
    for seconds in _PAUSES_SECONDS:
        if pull and pull.head == delivery.head:
            break
        yield from run.sleep(seconds)
        pull = yield from run.ask(Look(delivery))
    return pull is not None and pull.head == delivery.head and pull.base == delivery.target.base


def _merge_now(run: Run, delivery: Delivery, pull: Sighting) -> Flow[Wait | None]:
    run.stop_if_asked()
    run.log_goal()
    run.emit(ev.MergeStarted(delivery=delivery.id, head=delivery.head or ""))
    try:
        deferral = yield from run.ask(MergePull(delivery))
    except PlanError:
        # Only the answer may have been lost.
        if (yield from follow(run, delivery)):
            raise
        return None
    now = (yield from run.ask(Look(delivery))) or pull
    if deferral is None or now.state is MERGED:
        yield from note_ending(run, delivery, now._replace(state=MERGED), MERGED)
        return None
    run.emit(ev.MergeDeferred(delivery=delivery.id, **deferral._asdict()))
    return deferral.wait
