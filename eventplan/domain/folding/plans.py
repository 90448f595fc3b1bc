"""What the plan's own events do to it."""

from itertools import pairwise

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.candidates import Origin, Pending
from eventplan.domain.chain import Envelope
from eventplan.domain.folding.deliveries import forget_the_refusal
from eventplan.domain.folding.splits import fold_split, inherit
from eventplan.domain.spending import Spent
from eventplan.domain.state import PlanState, Runner, Verdict
from eventplan.domain.subplans import SUCCEEDED, SubplanState


def fold_plan(plan: PlanState, event: Envelope, fact: ev.Fact) -> None:
    match fact:
        case ev.PlanCreated():
            plan.id = event.plan_id
            plan.creation = fact
            plan.created_at = event.at
            plan.runner.user = fact.user
            plan.runner.actor = fact.user
            plan.origin = Origin(fact.base, fact.commit, fact.committed)
            plan.tree = fact.base
            plan.settling.resolutions = {resolution.key: resolution for resolution in fact.resolutions}
            plan.ref = fact.ref
            plan.amendments = dict(fact.amendments)
            plan.dialogue.approvals = {(one.subplan, one.change): one for one in fact.approvals}
            plan.dialogue.replies = dict(fact.replies)
            plan.left_out = set(fact.left_out)
            if fact.division:
                inherit(plan.split, fact.division)
            if fact.proposal:
                plan.ledger.spent = Spent(fact.proposal.get("cost"), fact.proposal.get("tokens"))
        case ev.TurnBegan():
            plan.runner.actor = fact.user
        case ev.AgentStarted():
            plan.ledger.begin(event.version, fact)
        case ev.AgentSpent():
            plan.ledger.count(fact)
        case ev.CapsChanged():
            settings = replace(plan.settings, max_cost=fact.caps.cost, max_tokens=fact.caps.tokens)
            plan.creation = replace(plan.created, settings=settings)
        case ev.PlanFilled():
            settings = replace(plan.settings, message=fact.message, pull_request=fact.pull_request)
            plan.creation = replace(plan.created, name=fact.name, settings=settings)
        case ev.ExecuteWaiting():
            plan.dialogue.budget = fact.budget
        case ev.GoalSet():
            plan.goal = fact.goal
        case ev.CandidateOpened():
            _open_candidate(plan, event, fact)
        case ev.JobStarted():
            plan.runner.jobs.append(fact)
        case ev.JobEnded():
            _end_jobs(plan.runner, fact.mark)
        case ev.PlanExpanded():
            _expand(plan, fact)
        case ev.StrategizeComplete():
            plan.strategy.decisions = fact.decisions
            plan.strategy.invariants = fact.invariants
        case ev.ExecuteStarted() | ev.PlanResumed():
            plan.runner.user = fact.user
            plan.runner.pid = fact.pid
        case ev.SandboxChosen():
            plan.notices.sandboxes[fact.boundary] = fact
        case ev.WarningRaised():
            plan.notices.warnings.append(fact.message)
        case ev.PlanFileEdited():
            plan.notices.file_edited = True
            plan.notices.warnings.append(fact.message)
        case ev.MergeComplete():
            plan.tree = fact.tree
            plan.pending = Pending()
            plan.summary = fact
        case ev.DriverRan():
            plan.settling.outcomes = plan.settling.outcomes | {fact.outcome.key: fact.outcome}
            if plan.has_passed:
                plan.settling.driven_to_land.append(fact.outcome.key)
        case ev.ResolverRan():
            plan.settling.resolvers.append(fact)
        case ev.CheckComplete():
            verdicts = plan.verdicts.get(fact.tree, {}) | {fact.command: Verdict(fact, event.version)}
            # In the plan's order, whichever ended first.
            plan.verdicts[fact.tree] = {
                one: verdicts[one] for one in plan.settings.checks if one in verdicts
            } | verdicts
        case ev.CulpritsFound():
            plan.checks[fact.command].culprits = fact
        case ev.ExecuteComplete():
            plan.changeset_id = fact.changeset_id
        case ev.StrategizeErrored() | ev.ExecuteErrored():
            plan.error = fact.error
        case ev.CancelRequested():
            plan.runner.cancelling = True
        case ev.PlanRetried() | ev.ConflictResolved():
            plan.runner.job_crashes.clear()
            plan.error = None
            plan.runner.cancelling = False
            plan.verdicts.pop(plan.tree, None)
            if isinstance(fact, ev.PlanRetried):
                plan.last.retried = event.version
            else:
                plan.last.revised = event.version
        case ev.PullRequestChecking():
            plan.merging = fact
        case ev.ResultSplit() | ev.PiecesLanded() | ev.PiecesWithdrawn():
            fold_split(plan, fact)
        case ev.PlanCollected():
            plan.collected = True


def _end_jobs(runner: Runner, mark: str | None) -> None:
    ended = [job for job in runner.jobs if job.mark == mark][:1] if mark else list(runner.jobs)
    for job in ended:
        runner.jobs.remove(job)
        runner.job_crashes.pop(job.mark, None)


def _open_candidate(plan: PlanState, event: Envelope, fact: ev.CandidateOpened) -> None:
    for earlier, sub in pairwise(plan.in_merge_order()):
        sub.turn.lap = max(sub.turn.lap, earlier.turn.lap + (sub.rank < earlier.rank))
    for sub in plan.subplans.values():
        if sub.shelved or sub.state in (*SUCCEEDED, SubplanState.CONFLICTED):
            sub.carried = True
            sub.turn.on_top = False
            sub.turn.merged = 0
            sub.changes = None
        # It is asked again, about the change as it will be then.
        if sub.spec.approve is not None:
            sub.trouble.asking = None
    if fact.why is not ev.Reopening.REBASE:
        plan.last.revised = event.version
    if fact.base != plan.base:
        plan.last.rebased = event.version
        # A piece is not pushed again for a new base, and so nothing else would give its merge another try.
        for delivery in plan.split.deliveries.values():
            forget_the_refusal(delivery)
    # A check that failed is tried again, as under `retry`. One that passed on the very same tree need not be.
    plan.verdicts[plan.tree] = {command: verdict for command, verdict in plan.checks.items() if verdict.passed}
    if plan.keeps:  # the same tree may now come with other kept files
        plan.verdicts.clear()
    plan.origin = Origin(fact.base, fact.commit, fact.committed)
    plan.ref = fact.ref
    plan.settling.driven_to_land = []
    plan.tree = fact.base
    plan.pending = Pending()
    plan.summary = None
    plan.settling.discarded = []
    plan.error = None
    plan.changeset_id = None
    plan.runner.cancelling = False
    plan.last.retried = event.version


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
