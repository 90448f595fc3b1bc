"""Counting what agents spend, and keeping them within the caps."""

import math

from msgspec import convert
from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.decide.run import Run
from eventplan.domain.errors import PlanError, ValidationError
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.moves import fork_command, raising_command, require
from eventplan.domain.news import Reported
from eventplan.domain.requests import SetCaps
from eventplan.domain.spending import Purse
from eventplan.domain.subplans import Subplan
from eventplan.domain.work import Caps

# The two kinds of report that are the ledger's, whatever job they come from.
STARTED = "session"
SPENT = "spent"


def count(run: Run, heard: Reported) -> bool:
    """False if it is another kind of report."""
    kind, subplan, number = key = heard.key
    if heard.kind == STARTED:
        job = {"job": kind, "subplan": subplan or None, "reviews": key in run.jobs.reviewing}
        run.emit(convert(heard.detail | job | {"attempt": number if key.is_attempt else None}, ev.AgentStarted))
        run.agents[key] = run.plan.version
    elif heard.kind == SPENT and key in run.agents:
        home = run.plan.created.repository
        agent = run.plan.ledger.runs[run.agents[key]].started.agent
        whose = {"run": run.agents[key], "agent": agent, "campaign": home and home.campaign}
        report = convert(heard.detail | whose, ev.AgentSpent)
        run.emit(replace(report, final=True) if run.plan.ledger.is_mute_again(report) else report)
    return heard.kind in (STARTED, SPENT)


def allowance(run: Run, sub: Subplan | None) -> float | None:
    """The dollars that an agent which starts now is told that it has."""
    purses = [run.purse, *run.plan.purses_of(sub)] if sub else [run.purse]
    return min((purse.left for purse in purses if purse.left is not None), default=None)


def over_its_cap(run: Run, sub: Subplan) -> Failure | None:
    """Why no agent may start for a subplan, by that subplan's own caps."""
    if (why := next(filter(None, map(Purse.objection, run.plan.purses_of(sub))), None)) is None:
        return None
    hint = f"change the subplan's cap in the plan, then run `{fork_command(run.plan)}`."
    return Failure.because(FailureKind.OVER_BUDGET, why).with_hint(hint)


def bar(run: Run, sub: Subplan | None) -> Failure | None:
    """Why no agent may start now, by any cap."""
    failure = over_its_cap(run, sub) if sub else None
    if failure:
        return failure
    if why := (purse := run.purse).objection():
        return Failure.because(FailureKind.HELD, why).with_hint(f"run `{raising_command(run.plan, purse)}` first.")
    return None


def require_budget(run: Run, sub: Subplan | None) -> None:
    if failure := bar(run, sub):
        why, _, hint = failure.message.partition("\nHint: ")
        raise PlanError(f"cannot start an agent: {why}", hint)


def changed(caps: Caps, request: SetCaps) -> Caps:
    for name, value in (("max_cost", request.cost), ("max_tokens", request.tokens)):
        if value is not None and not (isinstance(value, int | float) and value > 0):
            raise ValidationError(f"{name} must be a number above 0, and is {value}", "inf lifts the cap.")
    cost = caps.cost if request.cost is None else request.cost
    tokens = caps.tokens if request.tokens is None else request.tokens
    return Caps(
        cost=None if cost is None or math.isinf(cost) else float(cost),
        tokens=None if tokens is None or math.isinf(tokens) else math.ceil(tokens),
    )


def set_caps(run: Run, request: SetCaps) -> None:
    plan = run.plan
    if home := plan.created.repository:
        hint = f"give it to `eventplan campaign resume {home.campaign}`."
        raise ValidationError(f"plan {plan.id} shares its campaign's cap", hint)
    if (caps := changed(plan.settings.caps, request)) != plan.settings.caps:
        require(plan, ev.CapsChanged, "change the cap of")
        run.emit(ev.CapsChanged(caps=caps, user=run.user))
