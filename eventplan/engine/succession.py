"""Passing a pull request on to a fork of its plan, once people have pushed to it and it can no longer be replaced."""

from eventplan.delivery.lineage import work_known_to
from eventplan.domain import events as ev
from eventplan.domain.campaigns import has_open_pull_request
from eventplan.domain.decide.control import handed_over
from eventplan.domain.errors import PlanError
from eventplan.domain.moves import command
from eventplan.domain.requests import GiveWay, Inherit
from eventplan.domain.state import PlanState
from eventplan.engine.loop import drive
from eventplan.store.store import Store


def _forebear(store: Store, plan: PlanState, goal: ev.Goal) -> PlanState | None:
    """The plan whose pull request this `publish` is meant for."""
    if plan.pull_request or plan.created.repository or plan.amending or not plan.has_passed:
        return None
    old = plan
    while old.pull_request is None:
        if old.created.fork is None or not store.has(old.created.fork.plan):
            return None
        old = store.load(old.created.fork.plan)
    if old.is_split:
        return _if_it_can_yield_its_pieces(old, plan)
    delivery = old.pull_request
    is_to_be_had = (delivery.grows or plan.is_split) and (delivery.is_open or delivery.successor == plan.id)
    is_meant = (goal.branch or plan.settings.pull_request.branch or delivery.branch) == delivery.branch
    # What it took in after the fork was made, the fork would undo.
    lacks_nothing = work_known_to(old) <= work_known_to(plan)
    return old if is_to_be_had and (is_meant or plan.is_split) and lacks_nothing and not old.collected else None


def _if_it_can_yield_its_pieces(old: PlanState, plan: PlanState) -> PlanState | None:
    heirs = {one.successor for one in old.deliveries} - {None, plan.id}
    if heirs or old.collected:
        return None
    if not plan.is_split:
        if has_open_pull_request(old):
            hint = f"keep the split, or run `{command('close', old)}` first."
            raise PlanError(f"plan {old.id}, which this forks, is published in pieces", hint)
        return None
    has_ended_more = old.split.landed.keys() - plan.split.landed.keys() or old.split.withdrawn - plan.split.withdrawn
    if has_ended_more or not work_known_to(old) <= work_known_to(plan):
        hint = f"run `{command('fork', old)}` again, with your --plan, and publish that."
        raise PlanError(f"the pieces of plan {old.id} have moved on since it was forked", hint)
    return old


def prospect(store: Store, plan: PlanState, goal: ev.Goal) -> list[ev.PullRequestInherited]:
    old = _forebear(store, plan, goal)
    return handed_over(old, None) if old else []


def take_over(store: Store, plan_id: str, goal: ev.Goal) -> None:
    # Most plans are no forks, and need not be folded twice.
    created = store.first_event(plan_id)
    if created is None or not created.data.get("fork"):
        return
    if old := _forebear(store, store.load(plan_id), goal):
        old = drive(store, old.id, [GiveWay(plan_id)])
        if facts := handed_over(old, [plan_id]):
            drive(store, plan_id, [Inherit(facts)])
