"""`on_failure = "drop"`: leave out what is proven guilty, so that the rest can land."""

from eventplan.domain import events as ev
from eventplan.domain.decide.checks import run_check
from eventplan.domain.decide.control import leave_out
from eventplan.domain.decide.revising import downstream, go_on, open_candidate
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan, SubplanState
from eventplan.domain.work import OnFailure

_OUT = SubplanState.DROPPED, SubplanState.WITHDRAWN


def find_guilty(run: Run) -> Flow[dict[str, str]]:
    """Each subplan's name, and what it did. None, unless there is proof and something would be left."""
    plan = run.plan
    if plan.settings.on_failure is not OnFailure.DROP or plan.having(SubplanState.CONFLICTED):
        return {}
    failed = [sub for sub in plan.having(SubplanState.ERRORED) if not sub.is_added]
    guilty = _failed_by_themselves(failed) if failed else _breaking_checks(plan)
    going = [plan.subplans[name] for name in guilty]
    gone = {sub.name for sub in (*going, *plan.descendants(going))}
    if all(sub.name in gone or sub.is_added or sub.state in _OUT for sub in plan.subplans.values()):
        return {}
    if guilty and failed and (yield from _base_fails(run)):
        return {}
    return guilty


def _failed_by_themselves(failed: list[Subplan]) -> dict[str, str]:
    """A timeout or a crash says something of the machine, and a person's amendment is not for us to drop."""
    guilty = {}
    for sub in failed:
        failure = sub.attempts[-1].failure if sub.attempts else None
        if failure and failure.is_conclusive and not sub.corrections.tries:
            guilty[sub.name] = f"it failed: {failure.message.partition(chr(10))[0]}"
    return guilty


def _breaking_checks(plan: PlanState) -> dict[str, str]:
    """Of subplans that break a check only together, the later one."""
    # A repair that failed has merged nothing, so the verdicts are still those that it was to mend.
    found = [one.culprits for one in plan.checks.values() if one.culprits and not one.passed]
    if any(one.failed_on_base for one in found):
        return {}
    guilty = {}
    for one in found:
        for name in one.last:
            if not (plan.subplans[name].is_added or name in plan.amendments):
                guilty[name] = f"it breaks the check `{one.command}`"
    return guilty


def _base_fails(run: Run) -> Flow[bool]:
    for command in run.plan.settings.checks:
        if (yield from run_check(run, command, run.plan.base, [])).failure:
            return True
    return False


def drop_guilty(run: Run, guilty: dict[str, str]) -> None:
    plan = run.plan
    subs = [plan.subplans[name] for name in guilty]
    open_candidate(run, ev.Reopening.DROP, ", ".join(guilty), plan.origin, plan.ref)
    for sub, fact in leave_out(plan, subs):
        run.emit(ev.SubplanDropped(guilt=guilty[sub.name]) if sub.name in guilty else fact, sub.name)
    repairs = [sub for sub in plan.in_plan_order() if sub.mends]
    go_on(run, [*downstream(plan, subs), *repairs], rerun=True, spares_agents=not repairs)
