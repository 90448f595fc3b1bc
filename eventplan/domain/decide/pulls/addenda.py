"""Changes that come from the pull request: people's commits, and repairs that answer a review or red CI.

Each becomes an addendum, a subplan on top of all others that holds one amendment. So it is carried over every rebase.
"""

from itertools import count

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.candidates import Amending, Amendment, Revision
from eventplan.domain.decide.budgets import bar
from eventplan.domain.decide.revising import go_on, open_candidate
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.decide.single import run_logged
from eventplan.domain.deliveries import Delivery
from eventplan.domain.effects import OpenWorkers, RunJob
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.forge_questions import Branches, ReadFailures, ReadPush, Say
from eventplan.domain.ids import JobKind
from eventplan.domain.news import Reported
from eventplan.domain.pulls import YOU, Remark, Wait
from eventplan.domain.state import PlanState
from eventplan.domain.steps import waits_of
from eventplan.domain.subplans import SubplanState
from eventplan.domain.wording import count as counted
from eventplan.domain.work import Spec, describe_work

MAX_FEEDBACK_CHARS = 60_000
# One repair is given at most so many, and the next one the rest.
MAX_REMARKS = 10


def _add(
    run: Run, delivery: Delivery, group: str, message: str, how: Amending, text: str, user: str, change: Revision
) -> str:
    plan = run.plan
    names = (f"{group}[{number}]" for number in count(1))
    name = next(one for one in names if one not in plan.subplans)
    amendment = Amendment(how=how, text=text, before=change.base, tree=change.tree, user=user, at=run.recorder.at)
    open_candidate(run, ev.Reopening.AMEND, name, plan.origin, plan.ref)
    spec = Spec(run=":", addendum=True, message=message)
    run.emit(ev.SubplanQueued(needs=[], spec=spec, amendment=amendment, piece=delivery.piece), name)
    go_on(run, [], rerun=False)
    return name


def take_in(run: Run, delivery: Delivery, branches: Branches) -> Flow[None]:
    head = branches.head or ""
    pushed = yield from run.ask(ReadPush(delivery, head, branches.tip))
    run.log_goal()
    run.emit(ev.PullRequestPushed(delivery=delivery.id, head=head, authors=pushed.authors))
    if pushed.change:
        message = "Keep what was pushed to the pull request"
        _add(run, delivery, "pushed", message, Amending.PUSH, head[:12], ", ".join(pushed.authors), pushed.change)


def due_feedback(plan: PlanState, delivery: Delivery) -> tuple[list[Remark], bool]:
    """The remarks that a repair is to be given now, and whether red CI is."""
    repair = plan.settings.repair
    wanted = plan.settings.pull_request.repair_on
    if repair is None or delivery.repairs >= repair.rounds or not plan.is_held_by(delivery):
        return [], False
    remarks = delivery.unhandled_remarks()[:MAX_REMARKS] if "review" in wanted else []
    is_red = bool(delivery.seen.failing) and delivery.head not in delivery.handled
    return remarks, is_red and "ci" in wanted


def describe_feedback(remarks: list[Remark], is_red: bool) -> str:
    parts = [counted(len(remarks), "comment")] if remarks else []
    if is_red:
        parts.append("red CI")
    return " and ".join(parts)


def _quoted(remark: Remark) -> str:
    lines = [f"Comment by {remark.author}"]
    if remark.path:
        lines.append(f"File: {remark.path}")
    if remark.line:
        lines.append(f"Line: {remark.line}")
    return "\n".join([*lines, remark.text, ""])


def repair(run: Run, delivery: Delivery, remarks: list[Remark], is_red: bool) -> Flow[None]:
    """It must pass the plan's checks, or it comes to nothing, and the pull request stays as it is."""
    plan = run.plan
    assert plan.settings.repair is not None
    failure = bar(run, None) if plan.settings.repair.spec.agent else None
    if failure:
        return _hold_back(run, delivery, failure)
    parts = list(map(_quoted, remarks))
    if is_red:
        parts.append((yield from run.ask(ReadFailures(delivery))))
    feedback = "\n".join(parts)[:MAX_FEEDBACK_CHARS]
    spec = plan.settings.repair.spec
    spec = replace(spec, checks=list(dict.fromkeys([*spec.checks, *plan.settings.checks])))
    tree = piece.tree if (piece := plan.piece_of(delivery)) else plan.tree
    job = RunJob(run.jobs.new_key(JobKind.REPAIR), tree, spec, plan.kept_for(None), feedback=feedback)
    heard: list[Reported] = []
    yield from run.ask(OpenWorkers(plan.origin))
    run.log_goal()
    ended = yield from run_logged(run, job, describe_work(spec.work), heard)
    if ended.failure and ended.failure.kind is FailureKind.HELD:
        return _hold_back(run, delivery, ended.failure)
    name = None
    if ended.failure is None and ended.tree and ended.tree != tree:
        message = spec.message or ("Answer the review" if remarks else "Mend what CI found")
        what = describe_feedback(remarks, is_red)
        name = _add(run, delivery, "answer", message, Amending.REPAIR, what, run.user, Revision(tree, ended.tree))
    handled = ev.FeedbackHandled(
        delivery=delivery.id,
        remarks=[one.id for one in remarks],
        head=delivery.head if is_red else None,
        subplan=name,
        error=ended.failure.text if ended.failure else None,
        output=ended.output,
        reports=[ev.AgentReported(attempt=0, kind=one.kind, detail=one.detail) for one in heard],
    )
    run.emit(handled)


def _hold_back(run: Run, delivery: Delivery, failure: Failure) -> None:
    """The feedback stays due, so the first sync after the cap is raised sees to it."""
    why, _, hint = failure.message.partition("\nHint: ")
    run.notes.append(f"its repair did not run, as {why}; {hint}".removesuffix("; "))
    if (wait := Wait(f"its repair waits, as {why}", YOU)) not in waits_of(run.plan, delivery):
        run.emit(ev.MergeDeferred(delivery=delivery.id, wait=wait))


def answer(run: Run, delivery: Delivery) -> Flow[None]:
    """Once for each repair, after its change has been pushed. The reply quotes nothing that anyone else wrote."""
    while delivery.unanswered:
        version, handled = delivery.unanswered[0]
        remarks = [one for one in delivery.seen.remarks if one.id in handled.remarks]
        what = describe_feedback(remarks, handled.head is not None) or "the comments"
        sub = run.plan.subplans.get(handled.subplan or "")
        reviewers = []
        if sub and sub.state is SubplanState.MERGED:
            text = f"eventplan has run its repair for {what}, and pushed {delivery.head}. The plan's checks pass."
            text = text if run.plan.can_be_checked else text.removesuffix(" The plan's checks pass.")
            reviewers = list(dict.fromkeys(one.author for one in remarks))
        else:
            outcome = "It failed" if handled.error else "It made no change"
            text = f"eventplan has run its repair for {what}. {outcome}, so this needs a person."
        run.log_goal()
        yield from run.ask(Say(delivery, f"reply-{run.plan.id}-{version}", text, reviewers))
        run.emit(ev.FeedbackAnswered(delivery=delivery.id))
