"""From the order to run a job to all that it can see."""

from eventplan.actors.job import Job
from eventplan.actors.prompt import Past, compose, compose_answer, compose_review
from eventplan.domain.candidates import Candidate, Revision
from eventplan.domain.continuing import worth_going_on_from
from eventplan.domain.effects import RunJob, UnderReview
from eventplan.domain.ids import JobKind, TreeId
from eventplan.domain.patterns import matcher
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import AttemptState
from eventplan.domain.surroundings import Surroundings
from eventplan.domain.work import MergeStrategy, param_variable
from eventplan.engine.performing import feedback
from eventplan.engine.performing.briefing import briefing_for
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.patches import patch
from eventplan.vcs.trees import Trees

_ATTEMPT = "EVENTPLAN_ATTEMPT"


def job_for(plan: PlanState, trees: Trees, around: Surroundings, order: RunJob) -> Job:
    job = plain_job(plan, around, order)
    if job.spec.agent:
        job.briefing = briefing_for(plan, order)
    match order.key.kind:
        case _ if order.reviews:
            _as_a_review(job, plan, trees, order.reviews)
        case JobKind.ATTEMPT:
            _as_an_attempt(job, plan, trees)
        case JobKind.AMENDMENT | JobKind.RESOLVER:
            sub = plan.subplans[order.key.subplan]
            job.labels[_ATTEMPT] = str(len(sub.attempts) + 1)
            job.mends = True
            if job.spec.agent:
                is_an_amendment = order.key.kind is JobKind.AMENDMENT
                task = sub.spec.of(sub.last_rival).prompt if is_an_amendment else None
                job.prompt = compose(plan.settings, job.spec, Past(earlier_task=task))
                job.must_change = job.start if is_an_amendment else None
        case JobKind.BUILD:
            job.labels[_ATTEMPT] = str(plan.subplans[order.key.subplan].made_by or 1)
            job.protect = []
        case JobKind.REPLAY:
            job.labels[_ATTEMPT] = str(plan.subplans[order.key.subplan].made_by or 1)
        case JobKind.REPAIR:
            _as_a_repair(job, plan, order.feedback)
        case JobKind.DRIVER | JobKind.TERMINAL:
            job.protect = []
            job.mends = True
    return job


def plain_job(plan: PlanState, around: Surroundings, order: RunJob) -> Job:
    """What jobs of every kind have."""
    spec = order.spec
    given = {param_variable(name): value for name, value in around.params.items()}
    if repository := plan.created.repository:
        given["EVENTPLAN_REPOSITORY"] = repository.name
    env = around.env | spec.env | given
    if order.key.subplan:
        env["EVENTPLAN_SUBPLAN"] = order.key.subplan
    if spec.item is not None:
        env["EVENTPLAN_ITEM"] = spec.item
    return Job(
        order.key,
        order.tree,
        spec,
        around,
        labels={"EVENTPLAN_PLAN": plan.id},
        env=env,
        secrets=[*around.secrets, *spec.secrets],
        masked=plan.secret_names,
        protect=[*plan.settings.protected, *spec.protect],
        continue_from=order.start,
        prepare=around.prepare if order.prepare is None else order.prepare,
        plan_env=around.env | given,
        kept=order.kept,
        confinement=plan.settings.confinement_of(spec),
    )


def first_try(plan: PlanState, around: Surroundings, order: RunJob) -> Job:
    """An attempt before any has failed. Its result is kept under this job's key, however many tries that took."""
    job = plain_job(plan, around, order)
    sub = plan.subplans.get(order.key.subplan)
    if sub and sub.mends:
        # Without the checks' output, which differs from run to run.
        job.feedback = repr([(one.command, one.culprits) for one in sub.mends])
        job.mends = True
    if job.spec.agent:
        job.prompt = compose(plan.settings, job.spec)
    return job


def _as_an_attempt(job: Job, plan: PlanState, trees: Trees) -> None:
    """Tell it what went wrong before, and let it go on from there if it may."""
    spec = job.spec
    sub = plan.subplans[job.key.subplan]
    job.labels[_ATTEMPT] = str(job.key.number)
    if len(sub.attempts) == 1 and not (spec.agent or sub.mends):
        return
    rival = sub.attempt(job.key.number).rival
    ended = AttemptState.ERRORED, AttemptState.COMPLETE
    earlier = [attempt for attempt in sub.attempts if attempt.state in ended and attempt.rival == rival]
    last = earlier[-1] if earlier else None
    failure = feedback.of_attempt(trees, spec, last) if last else None
    broken = feedback.of_checks(trees, plan, sub)
    job.feedback = "\n".join(filter(None, [failure, broken]))
    job.mends = bool(sub.mends)
    in_place = job.continue_from is not None
    job.mends = job.mends or (in_place and job.continue_from != job.tree)
    if spec.agent is None:
        return
    # The plan's checks judge a repair.
    job.must_change = None if sub.mends else job.tree
    if in_place and not any(one.failure for one in sub.lineage(job.key.number)):
        failure = None
    past = Past(in_place, failure, broken=broken, replies=plan.dialogue.replies.get(sub.name, ()))
    unfinished = None if in_place or failure else worth_going_on_from(sub, rival)
    if unfinished and unfinished.tree:
        past = past._replace(unfinished_diff=_diff(trees, Revision(unfinished.start_tree, unfinished.tree)))
    elif sub.revision and not in_place:
        past = past._replace(earlier_diff=_diff(trees, sub.revision))
    job.prompt = compose(plan.settings, spec, past)


def _diff(trees: Trees, revision: Revision) -> str:
    return patch(trees, *revision).decode(errors="replace")


def _as_a_review(job: Job, plan: PlanState, trees: Trees, reviewed: UnderReview) -> None:
    job.reviews = True
    job.prelude = reviewed.worked.output
    job.protect = []
    job.labels[_ATTEMPT] = str(reviewed.worked.attempt or len(plan.subplans[job.key.subplan].attempts) + 1)
    replies = plan.dialogue.replies.get(job.key.subplan, ())
    diff = _diff(trees, Revision(job.tree, job.start))
    job.prompt = compose_review(plan.settings, job.spec, reviewed.task, diff, replies)


def _as_a_repair(job: Job, plan: PlanState, said: str | None) -> None:
    """What a forge said is data. It is in a file, and in no prompt or command."""
    job.feedback = said
    job.mends = True
    # As under any other repair, so that one script serves for both.
    job.env["EVENTPLAN_SUBPLAN"] = "answer"
    job.labels[_ATTEMPT] = "1"
    if job.spec.agent:
        job.prompt = compose_answer(plan.settings, job.spec)


def start_of_build(trees: Trees, merger: Merger, plan: PlanState, name: str, tree: TreeId) -> TreeId | None:
    sub = plan.subplans[name]
    assert sub.revision is not None
    changed = trees.diff(sub.revision.tree, tree)
    inputs = sub.winning_spec.inputs
    if not (changed if inputs is None else any(map(matcher(inputs), changed))):
        return None
    if name in plan.amendments:  # it would not make an amendment's edits again
        return tree
    # Its own are taken back, as it will make them again.
    undoing = Revision(sub.revision.tree, sub.revision.base)
    return merger.using(MergeStrategy.GIT_THREE_WAY).clean_tree(Candidate(tree, [undoing])) or tree
