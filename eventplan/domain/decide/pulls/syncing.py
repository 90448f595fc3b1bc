"""`sync`: look at the forge, and take every step that is due. `publish` shares its way with other people's commits."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.decide.delivering import deliver
from eventplan.domain.decide.finishing import finish_its_work
from eventplan.domain.decide.pulls import addenda, closing, merging
from eventplan.domain.decide.pulls.following import earlier_pull_requests, follow, give_way
from eventplan.domain.decide.revising import rebase
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.deliveries import Delivery, DeliveryState
from eventplan.domain.effects import OvertakenError
from eventplan.domain.errors import EventplanError
from eventplan.domain.forge_questions import Branches, Fetch, Look, Sighting
from eventplan.domain.moves import require
from eventplan.domain.pulls import FORGE, YOU, PullRequestState, Wait
from eventplan.domain.requests import Publish, Pushing, Rebase
from eventplan.domain.state import Stage
from eventplan.domain.steps import Step, next_step, waits_of

# People may push while their last push is checked.
MAX_ROUNDS = 3
_HOUR = len("2000-01-01T00")
NOTHING_LEFT = "eventplan ran its plan again on the base as it is now, and nothing is left to change."


def request_for(goal: ev.Goal) -> Publish:
    where = {"remote": goal.remote, "forge": goal.forge, "forge_url": goal.forge_url}
    return replace(Publish(goal.branch, draft=goal.draft, ready=goal.ready), **where)


def publish(run: Run, goal: ev.Goal) -> Flow[None]:
    request = request_for(goal)
    if run.plan.goal == goal:
        yield from finish_its_work(run)
    delivery = run.plan.pull_request
    if delivery and delivery.url is None:
        yield from look_for(run, delivery)
    try:
        return (yield from deliver(run, request))
    except OvertakenError:
        delivery = run.plan.pull_request
        assert delivery is not None
    pull = yield from follow(run, delivery)
    if pull and (yield from _catch_up(run, delivery, pull)):
        yield from deliver(run, replace(request, pushing=Pushing.IF_NEEDED))
    elif delivery.is_open or (run.notes and delivery.state is not DeliveryState.MERGED):
        yield from deliver(run, request)  # to refuse it, with the reason


def look_for(run: Run, delivery: Delivery) -> Flow[None]:
    """An earlier `publish` may have opened it and not heard so, and people may have pushed to it since."""
    # This one may name another forge, as that was the wrong one.
    with suppress(EventplanError):
        pull = yield from run.ask(Look(delivery))
        if pull and pull.state is PullRequestState.OPEN:
            run.emit(ev.PullRequestFound(delivery=delivery.id, url=pull.url))


def sync(run: Run) -> Flow[None]:
    plan = run.plan
    if (delivery := plan.pull_request) is None:
        return run.notes.append("it has no pull request of its own")
    for other in earlier_pull_requests(run):
        yield from follow(run, other)
    for _ in range(MAX_ROUNDS):
        try:
            return (yield from _sync_once(run, delivery))
        except OvertakenError:
            continue
    run.notes.append("people keep pushing to it")


def _sync_once(run: Run, delivery: Delivery) -> Flow[None]:
    plan = run.plan
    if (pull := (yield from follow(run, delivery, survey=True))) is None:
        return
    # Until the forge shows the head that is known here, what it says of CI is about another commit.
    is_current = pull.head == delivery.head
    if is_current:
        note_seen(run, delivery, pull)
    if not (yield from _catch_up(run, delivery, pull)):
        return
    if plan.tree == plan.base:
        return (yield from _close_as_needless(run))
    head = delivery.head
    if not (yield from _push_if_due(run, delivery, pull)):
        return
    if delivery.head == head == pull.head:
        note_seen(run, delivery, pull)
        is_current = True
    yield from answer_feedback(run, delivery, lambda: deliver(run, Publish(pushing=Pushing.IF_NEEDED)))
    if is_current and delivery.head == head and may_merge(run, delivery):
        yield from merging.merge(run, delivery, is_surveyed=True)


def note_seen(run: Run, delivery: Delivery, pull: Sighting) -> None:
    if pull.seen and pull.seen != delivery.seen:
        run.emit(ev.PullRequestSeen(delivery=delivery.id, seen=pull.seen))


def has_moved(run: Run, delivery: Delivery, tip: str | None) -> bool:
    start = delivery.shipped.started.start if delivery.shipped else None
    return tip is None or tip not in (run.plan.origin.commit, start) or run.plan.base == run.incomplete_base


def is_strange(delivery: Delivery, head: str | None) -> bool:
    """A crash may have come between our own push and its record."""
    pushing = delivery.journal.commit if delivery.journal else None
    return head not in (None, delivery.head) and not (delivery.is_half_pushed and head == pushing)


def _catch_up(run: Run, delivery: Delivery, pull: Sighting) -> Flow[bool]:
    """Bring the plan onto the base's tip, with what people have pushed. False if it cannot go on from there."""
    plan = run.plan
    branches = None
    if has_moved(run, delivery, pull.tip) or is_strange(delivery, pull.head):
        branches = yield from run.ask(Fetch(delivery, pull.base))
        if branches.has_landed:
            yield from closing.close_as_landed(run, delivery, pull)
        if branches.has_landed or give_way(run, delivery, branches):
            return False
    # Whoever cancelled it does not want it run again.
    if plan.stage in (Stage.CANCELLED, Stage.STRATEGIZE_CANCELLED):
        return False
    if run.dry_run:
        return _foresee(run, delivery, pull, branches)
    yield from finish_its_work(run)
    if branches and has_moved(run, delivery, branches.tip) and not run.cancelled:
        yield from follow_the_base(run, delivery, branches)
        yield from finish_its_work(run)
    if branches and is_strange(delivery, branches.head) and not run.cancelled:
        require(plan, ev.CandidateOpened, "take what was pushed into")
        yield from addenda.take_in(run, delivery, branches)
        yield from finish_its_work(run)
    return plan.has_passed


def follow_the_base(
    run: Run, delivery: Delivery, branches: Branches, landed: Sequence[tuple[ev.Fact, str | None]] = ()
) -> Flow[None]:
    try:
        yield from rebase(run, Rebase(branches.onto, rerun=True, spares_agents=True, public=True), landed)
    except EventplanError as error:
        # Or `status` would say that the next sync is all that it needs.
        wait = Wait(str(error), YOU)
        if wait not in waits_of(run.plan, delivery) and delivery.is_open:
            run.emit(ev.MergeDeferred(delivery=delivery.id, wait=wait))
        raise


def _foresee(run: Run, delivery: Delivery, pull: Sighting, branches: Branches | None) -> bool:
    steps = []
    if next_step(run.plan) in (Step.FINISH_AMENDING, Step.STRATEGIZE, Step.EXECUTE):
        steps.append("finish the plan's run")
    if branches and has_moved(run, delivery, branches.tip):
        steps.append(f"run again on {pull.base}")
    if branches and is_strange(delivery, branches.head):
        steps.append("take in what was pushed")
    if steps:
        merges = ", then merge if the rule allows" if run.plan.settings.pull_request.auto_merge else ""
        run.notes.append(f"would {', '.join(steps)}, check, and push if the result differs{merges}")
    return run.plan.has_passed and not steps


def _close_as_needless(run: Run) -> Flow[None]:
    if not run.dry_run:
        run.notes.append("nothing is left to change, so its pull request is closed")
    yield from closing.close(run, NOTHING_LEFT)


def _push_if_due(run: Run, delivery: Delivery, pull: Sighting) -> Flow[bool]:
    """False if the pull request still lacks the result."""
    holds = not delivery.is_half_pushed and run.plan.is_held_by(delivery) and pull.base == delivery.target.base
    if holds and not delivery.is_behind:
        return True
    if run.dry_run:
        run.notes.append("would push, to bring it up to date" if holds else "would push, if the result differs")
        return False
    # A first push that was cut short is made again whole.
    pushing = Pushing.ALWAYS if delivery.is_behind or delivery.shipped is None else Pushing.IF_NEEDED
    yield from deliver(run, Publish(pushing=pushing))
    return delivery.is_open and run.plan.is_held_by(delivery)


def answer_feedback(run: Run, delivery: Delivery, push: Callable[[], Flow[None]]) -> Flow[None]:
    remarks, is_red = addenda.due_feedback(run.plan, delivery)
    if run.dry_run:
        if remarks or is_red:
            run.notes.append(f"would run the repair for {addenda.describe_feedback(remarks, is_red)}")
        elif delivery.unanswered:
            run.notes.append("would reply to the comments")
        return
    yield from addenda.answer(run, delivery)
    if not (remarks or is_red):
        return
    yield from addenda.repair(run, delivery, remarks, is_red)
    yield from finish_its_work(run)
    if run.plan.has_passed and not run.plan.is_held_by(delivery):
        yield from push()
    if run.plan.is_held_by(delivery) and delivery.is_open:
        yield from addenda.answer(run, delivery)


def may_merge(run: Run, delivery: Delivery) -> bool:
    plan = run.plan
    if not (plan.settings.pull_request.auto_merge and delivery.is_open) or delivery.is_queued:
        return False
    waits = waits_of(plan, delivery)
    refusal = delivery.deferred.wait if delivery.deferred else None
    # Its cause may be one that no survey shows, such as a setting of the repository's.
    is_another_hour = run.recorder.at[:_HOUR] != delivery.deferred_at[:_HOUR]
    if refusal in waits and (refusal.whose == FORGE or is_another_hour):
        waits.remove(refusal)
    return not (waits or any(addenda.due_feedback(plan, delivery)))
