"""The rules that span machines. Each docstring says what is wrong when its rule does not hold.

A rule is given the plan, the subplan that the event is about, and the fact. With no fact, the question is whether a
user may ask for such an event now.
"""

from collections.abc import Callable

from eventplan.domain import events as ev
from eventplan.domain.deliveries import Delivery, Progress
from eventplan.domain.pulls import PullRequestState
from eventplan.domain.state import PlanState, Stage
from eventplan.domain.subplans import SUCCEEDED, AttemptState, Subplan, SubplanState

Condition = Callable[[PlanState, Subplan | None, ev.Fact | None], bool]
# A delivery's machine gives its rules the delivery, in place of the plan.
DeliveryCondition = Callable[[Delivery, None, ev.Fact], bool]


def not_collected(plan: PlanState, *_: object) -> bool:
    """`gc` has freed its files"""
    return not plan.collected


def not_delivering(plan: PlanState, *_: object) -> bool:
    """it is being applied"""
    return plan.shipment is None


def not_amending(plan: PlanState, _: Subplan | None, fact: ev.Fact | None) -> bool:
    """an amendment of it is not finished"""
    if isinstance(fact, ev.AmendmentStarted) and fact.in_group:
        return all(one.in_group for one in plan.amending.values())
    return not plan.amending or (isinstance(fact, ev.CandidateOpened) and fact.why is ev.Reopening.AMEND)


def amends_a_group(plan: PlanState, *_: object) -> bool:
    """it is queued in the execute phase"""
    return any(one.in_group for one in plan.amending.values())


def needs_a_person(plan: PlanState, _: Subplan | None, fact: ev.Fact | None) -> bool:
    """nothing waits for a person"""
    return bool((isinstance(fact, ev.ExecuteWaiting) and fact.budget) or plan.waiting())


def has_asked(_: PlanState, sub: Subplan | None, __: object) -> bool:
    """it has asked nothing"""
    return sub is not None and sub.is_asking


def has_its_approval(plan: PlanState, sub: Subplan | None, fact: ev.Fact | None) -> bool:
    """no one has approved this change"""
    assert sub is not None
    assert isinstance(fact, ev.SubplanStarted)
    given = fact.approval
    if sub.spec.approve is None or sub.spec.each is not None:
        return True
    return given is not None and plan.dialogue.approvals.get((sub.name, given.change)) == given


def within_its_cap(plan: PlanState, sub: Subplan | None, fact: ev.Fact | None) -> bool:
    """its plan's cap is used up"""
    assert sub is not None
    assert isinstance(fact, ev.SubplanStarted | ev.AttemptRaced)
    starts_an_agent = sub.spec.each is None and sub.spec.of(fact.rival).agent and not fact.continues
    return not starts_an_agent or plan.created.repository is not None or plan.purse.key is None


def was_reviewed(_: PlanState, sub: Subplan | None, fact: ev.Fact | None) -> bool:
    """it was not given to its reviewer"""
    assert sub is not None
    assert isinstance(fact, ev.EndingFact)
    return sub.spec.review is None or sub.spec.each is not None or sub.attempt(fact.attempt).worked is not None


def runs_a_job(plan: PlanState, *_: object) -> bool:
    """no job is running"""
    return bool(plan.runner.jobs)


def has_a_goal(plan: PlanState, *_: object) -> bool:
    """it has no goal"""
    return plan.goal is not None


def executing(plan: PlanState, *_: object) -> bool:
    """the plan is not executing"""
    return plan.stage is Stage.EXECUTING


def checking_a_delivery(plan: PlanState, *_: object) -> bool:
    """no delivery is being checked"""
    return plan.shipment is not None and plan.shipment.state is Progress.CHECKING


def checking_what_lands(plan: PlanState, _: Subplan | None, fact: ev.Fact | None) -> bool:
    """neither a delivery, nor a pull request, nor a piece is being checked"""
    of_a_merge = isinstance(fact, ev.CheckComplete) and plan.merging is not None and plan.merging.tree == fact.tree
    return of_a_merge or checking_a_delivery(plan) or plan.is_split


def not_writing(plan: PlanState, *_: object) -> bool:
    """it is being applied"""
    return plan.shipment is None or checking_a_delivery(plan)


def has_decisions(plan: PlanState, *_: object) -> bool:
    """it has no decisions"""
    return bool(plan.strategy.decisions)


def nothing_running(plan: PlanState, *_: object) -> bool:
    """an attempt is still running"""
    running = AttemptState.PROCESSING
    return not any(attempt.state is running for sub in plan.subplans.values() for attempt in sub.attempts)


def all_merged(plan: PlanState, *_: object) -> bool:
    """a subplan has not merged"""
    if plan.summary and plan.summary.actors_calls is not None:
        return True
    out = SubplanState.DROPPED, SubplanState.WITHDRAWN
    return plan.summary is not None and all(sub.turn.merged or sub.state in out for sub in plan.subplans.values())


def does_its_own_work(plan: PlanState, *_: object) -> bool:
    """a program of yours did its work, and only that program could do it again"""
    by_actor = plan.summary is not None and plan.summary.actors_calls is not None
    return not by_actor and not any(sub.spec.program for sub in plan.subplans.values())


def reopened(plan: PlanState, *_: object) -> bool:
    """no new candidate was opened"""
    return plan.stage is Stage.QUEUED


def has_earlier_result(_: PlanState, sub: Subplan | None, __: object) -> bool:
    """it has no result from an earlier candidate"""
    return sub is not None and (sub.carried or sub.shelved) and not sub.turn.merged


def has_partly_landed(_: PlanState, sub: Subplan | None, __: object) -> bool:
    """none of its result has landed"""
    return sub is not None and sub.has_landed and sub.revision is not None


def just_amended(_: PlanState, sub: Subplan | None, __: object) -> bool:
    """it was not amended"""
    return sub is not None and sub.corrections.after == len(sub.attempts)


def lacks_an_amendment(_: PlanState, sub: Subplan | None, __: object) -> bool:
    """it holds all its amendments"""
    return sub is not None and bool(sub.corrections.lacks)


def owes_a_verdict(_: PlanState, sub: Subplan | None, __: object) -> bool:
    """it has nothing more to pass"""
    return sub is not None and sub.corrections.owes is not None


def owes_no_verdict(plan: PlanState, sub: Subplan | None, fact: object) -> bool:
    """its amendments have not passed its checks and its review"""
    return not owes_a_verdict(plan, sub, fact)


def holds_its_amendments(_: PlanState, sub: Subplan | None, __: object) -> bool:
    """an amendment would be lost"""
    return sub is not None and not sub.corrections.lacks


def checks_passed(plan: PlanState, *_: object) -> bool:
    """a check has not passed on the merged tree"""
    return not plan.unproven_on(plan.tree)


def has_conflicts(plan: PlanState, *_: object) -> bool:
    """nothing conflicts"""
    return bool(plan.having(SubplanState.CONFLICTED))


def has_passed(plan: PlanState, *_: object) -> bool:
    """it has not passed"""
    return plan.has_passed


def lands_what_was_checked(plan: PlanState, _: Subplan | None, fact: ev.Fact | None) -> bool:
    """what would land has not passed the checks"""
    if not isinstance(fact, ev.ApplyStarted):
        return plan.has_passed
    return not fact.checked or plan.is_checked(fact.landed)


def has_applied(plan: PlanState, *_: object) -> bool:
    """it is not applied, so there is nothing to undo"""
    return bool(plan.landed(ev.DeliveryKind.FILES))


def needs_succeeded(plan: PlanState, sub: Subplan | None, _: object) -> bool:
    """a dependency has not succeeded"""
    assert sub is not None
    return all(plan.subplans[need].state in SUCCEEDED for need in sub.needs)


def needs_merged(plan: PlanState, sub: Subplan | None, _: object) -> bool:
    """a dependency has not merged"""
    assert sub is not None
    return all(plan.subplans[need].state is SubplanState.MERGED for need in sub.needs)


def is_next_attempt(_: PlanState, sub: Subplan | None, fact: ev.Fact | None) -> bool:
    """its attempts are not numbered in order"""
    assert sub is not None and isinstance(fact, ev.SubplanStarted | ev.AttemptRaced)
    return fact.attempt == len(sub.attempts) + 1


def may_race(_: PlanState, sub: Subplan | None, __: object) -> bool:
    """it has had all the racing attempts that it asked for"""
    return sub is not None and sub.race.begun < sub.spec.racers


def is_the_best(_: PlanState, sub: Subplan | None, fact: ev.Fact | None) -> bool:
    """it does not have the highest score of a finished race"""
    assert sub is not None and isinstance(fact, ev.SubplanCompleted)
    if sub.spec.score is None or sub.spec.each is not None:
        return True
    scores = {one.attempt: one.standing.score or 0 for one in sub.race.passed if one.standing}
    over = sub.race.begun == sub.spec.racers and not sub.running_attempts()
    return over and fact.attempt in scores and scores[fact.attempt] == max(scores.values())


def ended_in_error(_: PlanState, __: Subplan | None, fact: ev.Fact | None) -> bool:
    """it has no error"""
    return isinstance(fact, ev.AttemptEnded) and fact.error is not None


def was_merged(_: Delivery, __: None, fact: ev.Fact) -> bool:
    """it was not merged"""
    return isinstance(fact, ev.PullRequestEnded) and fact.state is PullRequestState.MERGED


def has_an_address(_: Delivery, __: None, fact: ev.Fact) -> bool:
    """it is no pull request"""
    return isinstance(fact, ev.ApplyComplete) and fact.url is not None


def was_opened(delivery: Delivery, *_: object) -> bool:
    """it was never opened"""
    return delivery.url is not None


def was_shipped(delivery: Delivery, *_: object) -> bool:
    """nothing has landed there"""
    return delivery.shipped is not None


def owes_a_reply(delivery: Delivery, *_: object) -> bool:
    """no repair waits to be answered for"""
    return bool(delivery.unanswered)


def is_its_head(delivery: Delivery, _: None, fact: ev.Fact) -> bool:
    """that commit was neither published nor taken in"""
    return isinstance(fact, ev.MergeStarted) and fact.head == delivery.head
