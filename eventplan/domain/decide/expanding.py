"""Bringing a plan's subplans in line with what its `foreach` globs match on a new base."""

import re
from collections import defaultdict

from eventplan.domain import events as ev
from eventplan.domain.decide.control import leave_out, record, withdraw
from eventplan.domain.decide.run import Run
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan, SubplanState
from eventplan.domain.work import Definition


def follow_expansion(run: Run, definitions: list[Definition]) -> None:
    plan = run.plan
    present = {sub.name: sub for sub in plan.in_plan_order() if sub.parent is None and not sub.is_added}
    wanted = {one.name for one in definitions}
    added = [one for one in definitions if one.name not in present]
    removed = [sub for sub in present.values() if sub.name not in wanted]
    if not (added or removed):
        return
    unwanted = _dropped_whole(plan, list(present.values()))
    for sub in reversed(removed):
        record(run, withdraw(plan, sub))
    for name, needs, spec in added:
        run.emit(ev.SubplanQueued(needs=needs, spec=spec), name)
    changed = {name: needs for name, needs, _ in definitions if name not in present or needs != _own_needs(plan, name)}
    names = [one.name for one in added]
    gone = [sub.name for sub in removed]
    run.emit(ev.PlanExpanded(added=names, removed=gone, order=[one.name for one in definitions], needs=changed))
    dropped = [plan.subplans[name] for name in names if name in plan.left_out or _group(name) in unwanted]
    record(run, leave_out(plan, dropped))
    for sub in (sub for sub in plan.in_plan_order() if sub.state is not SubplanState.DROPPED):
        if cause := next((need for need in sub.needs if plan.subplans[need].state is SubplanState.DROPPED), None):
            run.emit(ev.SubplanDropped(because_of=cause), sub.name)


def _own_needs(plan: PlanState, name: str) -> list[str]:
    return [need for need in plan.subplans[name].needs if plan.subplans[need].parent is None]


def _group(name: str) -> str:
    return re.sub(r"\[.*?\](?=/|$)", "[]", name)


def _dropped_whole(plan: PlanState, subs: list[Subplan]) -> set[str]:
    """Whoever dropped every item of a `foreach` wants no new one. To drop its only item says less."""
    groups = defaultdict(list)
    for sub in subs:
        groups[_group(sub.name)].append(sub.name in plan.left_out)
    return {group for group, dropped in groups.items() if len(dropped) > 1 and all(dropped)}
