"""Closing a plan's pull requests."""

from eventplan.domain.decide.pulls.following import earlier_pull_requests, follow, give_way, note_ending
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.deliveries import Delivery
from eventplan.domain.forge_questions import ClosePull, Fetch, Look, Say, Sighting
from eventplan.domain.pulls import PullRequestState, needless_key


def close(run: Run, comment: str | None) -> Flow[None]:
    """All that are open. Their branches stay."""
    plan = run.plan
    if plan.pull_request:
        yield from close_these(run, [plan.pull_request, *earlier_pull_requests(run)], comment)


def close_these(run: Run, deliveries: list[Delivery], comment: str | None) -> Flow[None]:
    for delivery in deliveries:
        if (pull := (yield from follow(run, delivery, closing=True))) is None:
            continue
        if (yield from is_another_plans(run, delivery, pull)):
            continue
        if run.dry_run:
            run.notes.append("would close")
            continue
        run.log_goal()
        if comment:
            yield from run.ask(Say(delivery, needless_key(pull.head), comment, []))
        yield from run.ask(ClosePull(delivery))
        yield from note_ending(run, delivery, pull, PullRequestState.CLOSED)


def close_as_landed(run: Run, delivery: Delivery, pull: Sighting) -> Flow[None]:
    """Someone has brought its change into the base by hand, so it counts as merged."""
    if run.dry_run:
        return run.notes.append(f"would close it, as {pull.base} has its change already")
    run.log_goal()
    # The forge may have noticed by now.
    now = yield from run.ask(Look(delivery))
    if now and now.state is PullRequestState.OPEN:
        yield from run.ask(Say(delivery, needless_key(pull.head), "Its base has this change already.", []))
        yield from run.ask(ClosePull(delivery))
        run.notes.append(f"{pull.base} has its change already, so its pull request is closed")
    yield from note_ending(run, delivery, pull, PullRequestState.MERGED)


def is_another_plans(run: Run, delivery: Delivery, pull: Sighting) -> Flow[bool]:
    if pull.head == delivery.head:
        return False
    return give_way(run, delivery, (yield from run.ask(Fetch(delivery, pull.base))))
