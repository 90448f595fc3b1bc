"""What an agent gets beside its prompt: its old session, its budget, and the answers to its questions."""

from eventplan.actors.job import Briefing, Earlier
from eventplan.domain.effects import RunJob
from eventplan.domain.ids import JobKind
from eventplan.domain.spending import AgentRun, spent_by
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan


def briefing_for(plan: PlanState, order: RunJob) -> Briefing:
    if order.reviews or order.key.kind is JobKind.RESOLVER:
        return Briefing(budget=order.budget)
    replies = tuple((one.question, one.answer) for one in plan.dialogue.replies.get(order.key.subplan, ()))
    own = [run for run in _earlier_runs(plan, order) if run.started.agent == order.spec.agent]
    return Briefing(_to_carry_on(plan, own[-1]) if own else None, order.budget, replies, order.key.is_attempt)


def _work_on(plan: PlanState, sub: Subplan, rival: str | None) -> list[AgentRun]:
    def is_its_own(run: AgentRun) -> bool:
        started = run.started
        if started.job is JobKind.ATTEMPT:
            return not started.reviews and sub.attempt(started.attempt).rival == rival
        return started.job is JobKind.AMENDMENT and not sub.spec.rivals

    return list(filter(is_its_own, plan.ledger.of(sub.name)))


def _earlier_runs(plan: PlanState, order: RunJob) -> list[AgentRun]:
    # What answers a pull request's comments shares no session with what had the plan's secrets.
    if order.key.kind is JobKind.REPAIR:
        return plan.ledger.by_subplan.get(None, [])
    sub = plan.subplans[order.key.subplan]
    if not order.key.is_attempt:
        own = _work_on(plan, sub, sub.last_rival)
        return [run for run in own if run.started.attempt in (None, sub.made_by or run.started.attempt)]
    # Two that run at once cannot share one.
    if sub.spec.attempts_in_parallel > 1:
        return []
    if not sub.mends:
        return _work_on(plan, sub, sub.attempt(order.key.number).rival)
    repairs = [run for other in plan.in_plan_order() if other.mends for run in _work_on(plan, other, None)]
    culprits = {name for broken in sub.mends for name in broken.culprits}
    if repairs or len(culprits) != 1:
        return repairs
    culprit = plan.subplans[culprits.pop()]
    return _work_on(plan, culprit, culprit.last_rival) if culprit.winning_spec.model == order.spec.model else []


def _to_carry_on(plan: PlanState, last: AgentRun) -> Earlier:
    session = last.started.session
    turns = [last]
    for run in reversed(plan.ledger.runs.values()):
        if not turns[-1].started.resumed:
            break
        if run.version < turns[-1].version and run.started.session == session:
            turns.append(run)
    totals = (run.report.session_cost for run in turns if run.report and run.report.session_cost is not None)
    return Earlier(session, last.started.place, next(totals, 0.0), spent_by(turns).tokens or 0)
