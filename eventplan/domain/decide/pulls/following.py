"""Looking at a pull request, and bringing the log in line with what has become of it."""

from eventplan.domain import events as ev
from eventplan.domain.campaigns import merged_otherwise
from eventplan.domain.decide.cancelling import cancel_unattended
from eventplan.domain.decide.checks import judge_all
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.deliveries import Delivery, DeliveryState
from eventplan.domain.effects import OpenWorkers
from eventplan.domain.errors import PlanError
from eventplan.domain.forge_questions import Branches, Look, ReadMerge, Sighting, Trial
from eventplan.domain.moves import may_cancel, objection
from eventplan.domain.pulls import PullRequestState

NEVER_OPENED = "its pull request was never opened; publish it"


def follow(run: Run, delivery: Delivery, survey: bool = False, closing: bool = False) -> Flow[Sighting | None]:
    """How it stands, if it is open and is still this plan's."""
    if delivery.state in (DeliveryState.MERGED, DeliveryState.REPLACED):
        return None
    pull = yield from run.ask(Look(delivery, survey))
    if pull is None:
        run.notes.append(NEVER_OPENED)
        return None
    if closing and pull.gone and delivery.is_open:
        # It may still be open, and a later sync would then merge it.
        hint = "check that the token may see it. If it was deleted, `sync` notes that."
        raise PlanError(f"cannot close {delivery.url}: its repository is gone, or the token can no longer see it", hint)
    if pull.state is not PullRequestState.OPEN:
        yield from note_ending(run, delivery, pull, pull.state)
        return None
    if delivery.state is DeliveryState.MERGING:
        run.emit(ev.MergeDeferred(delivery=delivery.id, wait=None))
    elif not delivery.is_open:
        run.emit(ev.PullRequestFound(delivery=delivery.id, url=pull.url))
    return pull


def note_ending(run: Run, delivery: Delivery, pull: Sighting, state: PullRequestState) -> Flow[None]:
    plan = run.plan
    if delivery.state.value == state.value:
        return
    if run.dry_run:
        return run.notes.append(f"its pull request is {state}")
    # A sync that was cut short leaves a plan in the middle of a run, which no longer matters.
    if objection(plan, ev.PullRequestEnded) and may_cancel(plan):
        if delivery is not plan.pull_request or plan.is_split:
            return
        yield from cancel_unattended(run, None, runner_heard=False)
    # First, so that a crash cannot leave a merge unexamined.
    if pull.merged_as and plan.can_be_checked:
        merge = yield from run.ask(ReadMerge(delivery, pull.merged_as, pull.base))
        if merge and plan.unproven_on(merge.tree):
            yield from check_merge(run, pull, merge, merged=True)
    run.emit(
        ev.PullRequestEnded(
            branch=delivery.branch or "", url=delivery.url or pull.url, state=state, piece=delivery.piece
        )
    )
    if pull.gone:
        run.notes.append("its repository is gone, or the token can no longer see it")
    elif plan.merging and plan.merging.url == pull.url:
        otherwise = merged_otherwise(plan)
        if otherwise:
            run.notes.append(otherwise.removesuffix("."))


def check_merge(run: Run, pull: Sighting, merge: Trial, merged: bool) -> Flow[None]:
    """Run the checks that have not passed on a merge's files."""
    yield from run.ask(OpenWorkers(merge.origin))
    run.log_goal()
    run.emit(ev.PullRequestChecking(url=pull.url, tree=merge.tree, commit=merge.commit, merged=merged))
    due = run.plan.unproven_on(merge.tree, since=run.foreign_until)
    yield from judge_all(run, [(check, merge.tree) for check in due])


def earlier_pull_requests(run: Run) -> list[Delivery]:
    """Those that were open when the plan was published to another branch."""
    plan = run.plan
    if plan.is_split:
        return []
    return [one for one in plan.deliveries if one.is_open and one.journal and one is not plan.pull_request]


def give_way(run: Run, delivery: Delivery, branches: Branches) -> bool:
    """True if a later run of the same change has the pull request now, and so looks after it."""
    if branches.successor:
        run.emit(ev.PullRequestReplaced(delivery=delivery.id, by=branches.successor))
        run.notes.append(f"its pull request belongs to plan {branches.successor} now")
    return branches.successor is not None
