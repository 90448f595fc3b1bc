"""Landing a result, and taking it back. What lands as checked has passed on exactly that tree."""

import shlex
from typing import NoReturn

from eventplan.domain import events as ev
from eventplan.domain.commands import Deliver
from eventplan.domain.decide.checks import CancelledError, judge
from eventplan.domain.decide.run import Flow, HaltError, Run
from eventplan.domain.effects import OpenWorkers, PrepareDelivery, PrepareUndo, Write
from eventplan.domain.errors import EventplanError, MergeConflictError, PlanError
from eventplan.domain.machines import PLAN
from eventplan.domain.moves import command, require, way_on
from eventplan.domain.state import DeliveryState, PlanState, Stage
from eventplan.domain.wording import some

# The user's files may change while they are checked, and are then checked again.
MAX_ROUNDS = 3


def deliver(run: Run, request: Deliver) -> Flow[None]:
    if request.if_passed and not run.plan.has_passed:
        return
    _require_deliverable(run.plan, request)
    try:
        journal = yield from _checked_journal(run, request)
    except (HaltError, CancelledError):
        _give_up(run, "interrupted", KeyboardInterrupt())
    except EventplanError as error:
        _give_up(run, str(error), error)
    if journal:
        run.emit(journal)
        yield from _write(run, after_crash=False)
    elif run.plan.delivery:
        run.emit(ev.DeliveryRefused(error="it had landed meanwhile"))


def _again(plan: PlanState, request: Deliver, flag: str) -> str:
    return command("apply", plan, flag, *(["--branch", request.branch] if request.branch else []))


def _require_deliverable(plan: PlanState, request: Deliver) -> None:
    if plan.stage is Stage.CONFLICTED and not plan.collected:
        raise MergeConflictError(f"cannot apply plan {plan.id}: it has conflicts", f"run `{way_on(plan)}`.")
    if plan.has_passed or plan.collected or plan.delivery or not PLAN.allows(plan.stage, ev.ApplyStarted):
        require(plan, ev.ApplyStarted, "apply")
    elif not request.partial:
        hint = f"run `{way_on(plan)}`, or take what merged, unchecked, with `{_again(plan, request, '--partial')}`."
        raise PlanError(f"cannot apply plan {plan.id}: {plan.error or 'it did not complete'}", hint)


def _checked_journal(run: Run, request: Deliver) -> Flow[ev.ApplyStarted | None]:
    plan, unchecked = run.plan, f"to land it unchecked, run `{_again(run.plan, request, '--no-check')}`."
    for rounds in range(MAX_ROUNDS + 1):
        landing = yield from run.ask(PrepareDelivery(request))
        if landing is None or landing.journal:
            return landing and landing.journal
        if rounds < MAX_ROUNDS:
            assert landing.tree is not None
            yield from run.ask(OpenWorkers(landing.origin))
            run.emit(ev.DeliveryChecking(kind=request.kind, branch=request.branch, tree=landing.tree, user=run.user))
            for check in plan.unproven_on(landing.tree):
                yield from judge(run, check, landing.tree)
            if broken := plan.unproven_on(landing.tree):
                where = "without your uncommitted edits" if request.branch else "on your files as they are now"
                hint = f"nothing was changed. `{command('logs', plan)}` has the output; {unchecked}"
                raise PlanError(f"cannot apply plan {plan.id}: {where}, checks fail: {some(broken)}", hint)
    hint = f"nothing was changed. Have git ignore what is being written, such as a log; or {unchecked}"
    raise PlanError(
        f"cannot apply plan {plan.id}: your files changed during each of {MAX_ROUNDS} rounds of checks", hint
    )


def _give_up(run: Run, why: str, outcome: BaseException) -> NoReturn:
    if run.plan.delivery:
        run.emit(ev.DeliveryRefused(error=why))
    run.halt(outcome)


def undo(run: Run) -> Flow[None]:
    plan = run.plan
    if not plan.landed(ev.DeliveryKind.FILES):
        if branches := plan.landed():
            hint = f"run `git branch -D {shlex.quote(branches[-1].branch or '')}`."
            raise PlanError(f"plan {plan.id} made a branch, and changed no files", hint)
        hint = "`eventplan list` shows the plans."
        raise PlanError(f"plan {plan.id} is not applied, so there is nothing to undo", hint)
    require(plan, ev.UndoStarted, "undo")
    run.emit((yield from run.ask(PrepareUndo())))
    yield from _write(run, after_crash=False)


def recover(run: Run) -> Flow[None]:
    if (delivery := run.plan.delivery) and delivery.state is DeliveryState.CHECKING:
        run.emit(ev.DeliveryRefused(error="interrupted"))
    elif delivery:
        yield from _write(run, after_crash=True)


def _write(run: Run, after_crash: bool) -> Flow[None]:
    assert run.plan.delivery is not None
    undoing = run.plan.delivery.state is DeliveryState.UNDOING
    if (written := (yield from run.ask(Write(after_crash), to_the_end=True))) is None:
        return
    if written.error:
        run.emit((ev.UndoErrored if undoing else ev.ApplyErrored)(error=written.error))
    else:
        run.emit(ev.UndoComplete() if undoing else ev.ApplyComplete())
    if written.refusal:
        run.halt(written.refusal)
