"""The one function that decides. It reads no clock and starts nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from eventplan.domain import commands as cmd
from eventplan.domain import requests as req
from eventplan.domain.decide import (
    amending,
    budgets,
    cancelling,
    control,
    delivering,
    goals,
    phases,
    resolving,
    revising,
    waiting,
)
from eventplan.domain.decide.errands import see_to_errands
from eventplan.domain.decide.jobs import Stopping, StopReason
from eventplan.domain.decide.run import CancelledError, Flow, HaltError, Run
from eventplan.domain.effects import Effect
from eventplan.domain.errors import PlanError
from eventplan.domain.events import DriverRan
from eventplan.domain.news import Began
from eventplan.domain.recorder import Batch


class Decision(NamedTuple):
    events: Batch
    effects: list[Effect]


def decide(run: Run, commands: Sequence[cmd.Command], now: float, at: str) -> Decision:
    """Take in what happened by the monotonic time `now`. `at` is the wall time, which is only ever recorded."""
    run.now = now
    run.recorder.at = at
    for command in commands:
        _note(run, command)
    if run.interrupted:
        run.jobs.stop(list(run.jobs), Stopping(StopReason.INTERRUPT))
    _advance(run, see_to_errands(run, commands))
    if run.awaits_a_slot and run.has_a_free_slot:
        _advance(run, see_to_errands(run, []))
    if run.jobs.deadlines:
        run.jobs.stop_overdue(now)
    effects = run.effects.copy()
    run.effects.clear()
    return Decision(run.recorder.take(), effects)


def _note(run: Run, command: cmd.Command) -> None:
    if isinstance(command, Began):
        run.jobs.began(command.key, run.now)
    elif isinstance(command, cmd.Interrupt):
        run.interrupted = True
    elif isinstance(command, req.Cancel) and run.flow:
        run.cancelled = run.cancelled or command.group is None
    elif isinstance(command, DriverRan):
        run.emit(command)
    elif isinstance(command, req.Request):
        run.requests.append(command)


def _advance(run: Run, commands: Sequence[cmd.Command]) -> None:
    try:
        if run.flow:
            run.flow.send(commands)
        else:
            run.flow = _carry_out(run)
            next(run.flow)
        return
    except StopIteration:
        pass
    except CancelledError:  # in a merge's own command, before the request had changed anything
        run.outcome = PlanError("it was cancelled", "nothing was changed.")
    except HaltError as halt:
        run.outcome = halt.outcome
    run.flow = None
    run.requests.clear()


def _carry_out(run: Run) -> Flow[None]:
    while run.requests:
        match request := run.requests.popleft():
            case req.Create():
                yield from phases.create(run, request)
            case req.Strategize():
                yield from phases.strategize(run)
            case req.QueueExecute():
                phases.queue_execute(run)
            case req.Execute():
                yield from phases.execute(run, request.instead)
            case req.CarryOn():
                yield from goals.carry_on(run, request.lands)
            case req.Retry():
                control.retry(run, request.group)
            case req.Respond():
                waiting.respond(run, request)
            case req.SetCaps():
                budgets.set_caps(run, request)
            case req.Resolve():
                yield from resolving.resolve(run, request)
            case req.Drop():
                revising.drop(run, request)
            case req.Amend():
                yield from amending.amend(run, request)
            case req.Rebase():
                yield from revising.rebase(run, request)
            case req.Cancel():
                yield from cancelling.cancel_unattended(run, request.group, request.runner_heard)
            case req.Collect():
                control.collect(run, request.version)
            case req.Deliver():
                yield from delivering.deliver(run, request)
            case req.Pursue():
                yield from goals.pursue(run, request)
            case req.GiveWay():
                control.give_way(run, request.to)
            case req.Inherit():
                for fact in request.facts:
                    run.emit(fact)
            case req.Undo():
                yield from delivering.undo(run)
            case req.Recover():
                yield from delivering.recover(run)
