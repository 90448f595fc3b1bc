"""Closing a plan's pull requests."""

from eventplan.domain.decide.pulls.following import earlier_pull_requests, follow, give_way, note_ending
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.deliveries import Delivery
from eventplan.domain.forge_questions import ClosePull, Fetch, Say, Sighting
from eventplan.domain.pulls import PullRequestState


def close(run: Run, comment: str | None) -> Flow[None]:
    """All that are open. Their branches stay."""
    plan = run.plan
    if plan.pull_request is None:
        return
    for delivery in [plan.pull_request, *earlier_pull_requests(run)]:
        if (pull := (yield from follow(run, delivery))) is None:
            continue
        if (yield from is_another_plans(run, delivery, pull)):
            continue
        if run.dry_run:
            run.notes.append("would close")
            continue
        run.log_goal()
        if comment:
            yield from run.ask(Say(delivery, f"closing-{plan.id}-{delivery.head}", comment, []))
        yield from run.ask(ClosePull(delivery))
        yield from note_ending(run, delivery, pull, PullRequestState.CLOSED)


def is_another_plans(run: Run, delivery: Delivery, pull: Sighting) -> Flow[bool]:
    if pull.head == delivery.head:
        return False
    return give_way(run, delivery, (yield from run.ask(Fetch(delivery, pull.base))))
