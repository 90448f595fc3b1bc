"""Creating a plan, and its strategize and execute phases. The library's services and the commands all come here."""

import os
from collections.abc import Callable
from dataclasses import asdict

from eventplan.actors.strategist import StrategizeResult, invariant_records
from eventplan.domain import events as ev
from eventplan.domain.commands import Definition, Merging
from eventplan.domain.decide.culprits import find_culprits
from eventplan.domain.errors import PlanError, describe
from eventplan.domain.patterns import forbidden
from eventplan.domain.state import FAILED, Record
from eventplan.engine.jobs import protected
from eventplan.engine.notices import edited_plan_file
from eventplan.engine.runner import PlanCancelledError, Runner
from eventplan.engine.session import Session, current_user
from eventplan.plan.expansion import checks_of
from eventplan.plan.schema import Plan
from eventplan.views.changeset import changeset_id


def settings_of(plan: Plan) -> Record:
    """All of a plan but its name and subplans, with every default written out, as the log keeps it."""
    return plan.model_dump(exclude={"name", "subplans"}) | {"checks": checks_of(plan)}


def create(session: Session, created: ev.PlanCreated, definitions: list[Definition]) -> None:
    session.emit(created)
    for name, needs, spec in definitions:
        session.recorder.emit(ev.SubplanQueued(needs=needs, spec=spec), name, cause=1)


def strategize(session: Session, actor: Callable[[], StrategizeResult]) -> StrategizeResult:
    if session.state.state == "strategize.processing":
        session.commit(ev.PlanResumed(user=current_user(), pid=os.getpid()))
    else:
        session.require("strategize_started", "strategize")
        session.commit(ev.StrategizeStarted())
    try:
        result = actor()
        decisions = [asdict(decision) | {"checks": list(decision.checks)} for decision in result.decisions]
        # What is enforced follows from the plan, whatever a strategist says.
        invariants = invariant_records(session.state.settings)
        complete = ev.StrategizeComplete(decisions=decisions, invariants=invariants)
    except Exception as error:
        session.commit(ev.StrategizeErrored(error=describe(error)))
        raise PlanError(f"the strategize phase failed: {describe(error)}", "mend the actor, then retry.") from error
    session.emit(complete)
    return StrategizeResult(result.decisions, invariants)


def execute(runner: Runner, merging: Merging, act: Callable[[], None]) -> None:
    """Run the execute phase from wherever it stands. `act` does the work."""
    session = runner.session
    plan = session.state
    if plan.state == "strategize.complete":
        session.emit(ev.ExecuteQueued())
    resumed = plan.state == "execute.processing"
    session.require("plan_resumed" if resumed else "execute_started", "execute")
    if not plan.decisions:
        raise PlanError(f"cannot execute plan {plan.id}: it has no decisions", "the strategist must make at least one.")
    with runner.opened() as described:
        for data in [
            (ev.PlanResumed if resumed else ev.ExecuteStarted)(user=current_user(), pid=os.getpid()),
            *described,
            *edited_plan_file(plan),
        ]:
            session.emit(data)
        act()
        try:
            _conclude(runner, merging)
        except PlanCancelledError:
            cancel(session)
        session.commit()


def cancel(session: Session) -> None:
    """End a plan of which nothing is running. What has merged stays merged."""
    for sub in session.state.having("queued", "processing", "complete", "conflicted"):
        session.emit(ev.SubplanCancelled(error="cancelled on request"), sub.name)
    session.emit(ev.PlanCancelled())


def _conclude(runner: Runner, merging: Merging) -> None:
    session = runner.session
    plan, trees = session.state, session.store.trees
    if plan.state != "execute.processing":
        return
    conflicted, failed = plan.having("conflicted"), plan.having(*FAILED)
    if plan.cancelling:
        cancel(session)
    elif conflicted and plan.settings["merge"] != "fail_on_conflict":
        session.emit(ev.ExecuteConflicted())
    elif conflicted:
        for sub in plan.having("queued"):
            session.emit(ev.SubplanCancelled(error="cancelled: its dependencies conflict"), sub.name)
        paths = dict.fromkeys(item["path"] for item in plan.conflicts())
        session.emit(ev.ExecuteErrored(error=f"MergeConflictError: conflicts in {_some(list(paths))}"))
    elif errored := [sub.name for sub in failed if sub.state == "errored"]:
        session.emit(ev.ExecuteErrored(error=f"subplans failed: {_some(errored)}"))
    elif failed:
        session.emit(ev.ExecuteErrored(error=f"subplans were cancelled: {_some([sub.name for sub in failed])}"))
    # Each attempt was checked, but a merge across a rename, or a resolution, can still reach a protected path.
    elif protected(plan) and (error := forbidden(trees.diff(plan.base, plan.tree), protected(plan), [])):
        session.emit(ev.ExecuteErrored(error=error))
    elif broken := [command for command in plan.settings["checks"] if not _check(runner, merging, command)]:
        session.emit(ev.ExecuteErrored(error=f"checks failed: {_some(broken)}"))
    else:
        session.emit(ev.ExecuteComplete(changeset_id=changeset_id(plan.base, plan.tree)))


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _check(runner: Runner, merging: Merging, command: str) -> bool:
    session = runner.session
    plan = session.state
    session.commit()
    if plan.checks.get(command, {}).get("tree") != plan.tree:
        ended = runner.run_check(command, plan.tree)
        session.commit(
            ev.CheckComplete(
                command=command, tree=plan.tree, error=ended.error, output=ended.output, warnings=list(ended.warnings)
            )
        )
    record = plan.checks[command]
    if record["error"] and "culprits" not in record:
        names, on_base, minimal, runs = find_culprits(plan, merging, lambda t: bool(runner.run_check(command, t).error))
        found = ev.CulpritsFound(command=command, culprits=names, failed_on_base=on_base, minimal=minimal, runs=runs)
        session.commit(found)
    return not record["error"]
