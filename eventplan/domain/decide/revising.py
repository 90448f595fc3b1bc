"""Dropping and rebasing. Each opens another candidate, which the execute phase then merges and checks."""

from collections.abc import Sequence

from eventplan.domain import events as ev
from eventplan.domain.candidates import Origin
from eventplan.domain.decide.control import (
    ON_REQUEST,
    failed_needs,
    leave_out,
    record,
    revive,
    run_again,
    withdraw_spawned,
)
from eventplan.domain.decide.expanding import follow_expansion
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.decide.scheduling.merge_line import MergeLine
from eventplan.domain.effects import ExpandAgain, TakeSnapshot
from eventplan.domain.errors import PlanError
from eventplan.domain.moves import command, require
from eventplan.domain.requests import Drop, Rebase
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan, SubplanState
from eventplan.domain.work import Mode, OnConflict

DROPPED = SubplanState.DROPPED


def incomplete_results(run: Run) -> list[str]:
    """Those of which only the plan's author has some files. A command can make its own again, and nothing else can."""
    if run.is_incomplete is None:
        return []
    names = []
    for sub in (sub for sub in run.plan.in_plan_order() if sub.state is not DROPPED):
        is_amended = any(run.is_incomplete(one.revision) for one in run.plan.amendments.get(sub.name, ()))
        if sub.revision and run.is_incomplete(sub.revision):
            names.append(sub.name)
        if is_amended or (sub.name in names and sub.spec.uses_an_agent):
            why = f'"{sub.name}" wrote a file that holds a secret or private lines, and has stayed with its author'
            raise PlanError(f"plan {run.plan.id} cannot be merged again here: {why}", "ask them to run this.")
    return names


def open_candidate(
    run: Run, why: ev.Reopening, subplan: str | None, origin: Origin, ref: str | None, public: bool = False
) -> None:
    incomplete_results(run)
    run.emit(ev.CandidateOpened(why=why, subplan=subplan, user=run.user, ref=ref, public=public, **origin._asdict()))
    # That ends the goal of any earlier command, but not this one's own.
    run.log_goal()
    for sub in run.plan.having(SubplanState.MERGED, SubplanState.CONFLICTED):
        run.emit(ev.SubplanCarried(), sub.name)


def go_on(run: Run, affected: list[Subplan], rerun: bool, spares_agents: bool = False) -> None:
    """With `rerun`, queue these again with their dependents. Bring back all that was stopped for another's sake."""
    plan = run.plan
    # What was built cannot be merged onto other sources, and a check must not pass on a stale build.
    names = {sub.name for sub in (*affected, *plan.descendants(affected)) if rerun or (sub.kept and sub.carried)}
    if spares_agents:
        names -= {sub.name for sub in plan.in_plan_order() if _is_an_agents(sub)}
    names |= {sub.name for sub in plan.subplans.values() if sub.spec.is_a_formality and sub.carried}
    names |= set(incomplete_results(run))
    names -= plan.amending.keys()
    names -= {sub.name for sub in plan.subplans.values() if _is_done_with(sub)}
    for sub in plan.in_plan_order():
        if sub.state in (DROPPED, SubplanState.WITHDRAWN, SubplanState.QUEUED) or failed_needs(plan, sub):
            continue
        if sub.name in names and sub.mends:
            record(run, run_again(plan, sub, ev.RetryReason.RERUN))
        elif sub.name in names:
            # Whoever settled a conflict by a rerun does not want to be asked again.
            on_top = sub.turn.saw_merged and plan.settings.on_conflict is OnConflict.STOP
            on_top = on_top and plan.settings.mode is not Mode.SEQUENTIAL
            record(run, withdraw_spawned(plan, sub))
            run.emit(ev.SubplanRetried(reason=ev.RetryReason.CONFLICT if on_top else ev.RetryReason.RERUN), sub.name)
        elif sub.state is SubplanState.CANCELLED and (sub.carried or sub.trouble.error != ON_REQUEST):
            record(run, revive(plan, sub))


def _is_done_with(sub: Subplan) -> bool:
    """All that it wrote has landed."""
    return (
        sub.has_landed
        and sub.carried
        and sub.revision is not None
        and sub.revision.base == sub.revision.tree
        and not sub.kept
    )


def _is_an_agents(sub: Subplan) -> bool:
    return any(one.agent for one in sub.spec.contenders) and sub.carried


def downstream(plan: PlanState, changed: list[Subplan]) -> list[Subplan]:
    """Those that started from files which these had written."""
    place = MergeLine(plan).place
    first = min(map(place, changed), default=(0, ()))
    later = [sub for sub in plan.in_plan_order() if sub.turn.saw_merged and sub.carried and place(sub) > first]
    return [sub for sub in (*later, *plan.descendants(changed)) if sub.state is not DROPPED]


def drop(run: Run, request: Drop) -> None:
    plan = run.plan
    subs = list({sub.name: sub for group in request.groups for sub in plan.select(group)}.values())
    if request.restore:
        return _restore(run, request, subs)
    if all(sub.name in plan.left_out for sub in subs):
        return
    require(plan, ev.CandidateOpened, "drop a subplan of")
    open_candidate(run, ev.Reopening.DROP, ", ".join(request.groups), plan.origin, plan.ref)
    record(run, leave_out(plan, subs))
    go_on(run, downstream(plan, subs), request.rerun)


def _restore(run: Run, request: Drop, subs: list[Subplan]) -> None:
    plan = run.plan
    named = ", ".join(request.groups)
    require(plan, ev.CandidateOpened, "restore a subplan of")
    for group in request.groups:
        if not any(sub.state is DROPPED for sub in plan.select(group)):
            hint = f"`{command('status', plan)}` shows which are."
            raise PlanError(f'cannot restore subplan "{group}": it is not dropped', hint)
    subs = [sub for sub in subs if sub.state is DROPPED]
    names = {sub.name for sub in subs}
    for need in plan.ancestors(subs):
        if need.state is DROPPED and need.name not in names:
            hint = f"run `{command('drop', plan, '--subplan', need.name, '--restore')}` first."
            raise PlanError(f'cannot restore subplan "{named}": it needs "{need.name}", which is dropped', hint)
    open_candidate(run, ev.Reopening.RESTORE, named, plan.origin, plan.ref)
    followers = {sub.name for sub in plan.descendants(subs)} - plan.left_out
    for sub in plan.having(DROPPED):
        wanted = sub.state is DROPPED and (sub.name in names or sub.name in followers)
        if wanted and all(plan.subplans[need].state is not DROPPED for need in sub.needs):
            record(run, revive(plan, sub))
    present = [sub for sub in subs if sub.state is not SubplanState.WITHDRAWN]
    go_on(run, [*present, *downstream(plan, present)], request.rerun)


def rebase(run: Run, request: Rebase, landed: Sequence[tuple[ev.Fact, str | None]] = ()) -> Flow[None]:
    """`landed` says what the new base holds of the result already."""
    plan = run.plan
    require(plan, ev.CandidateOpened, "rebase")
    origin = yield from run.ask(TakeSnapshot(request.onto))
    if request.rerun or (origin, request.onto) != (plan.origin, plan.ref) or incomplete_results(run):
        definitions = (yield from run.ask(ExpandAgain(origin.base))) if plan.created.sources else None
        open_candidate(run, ev.Reopening.REBASE, None, origin, request.onto, request.public)
        for fact, name in landed:
            run.emit(fact, name)
        if definitions is not None:
            follow_expansion(run, definitions)
        go_on(
            run, [sub for sub in plan.in_plan_order() if sub.state is not DROPPED], request.rerun, request.spares_agents
        )
