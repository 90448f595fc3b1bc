"""The one function that decides. It reads no clock and starts nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from eventplan.domain import commands as cmd
from eventplan.domain.decide import amending, cancelling, control, delivering, phases, resolving, revising
from eventplan.domain.decide.checks import CancelledError
from eventplan.domain.decide.run import Flow, HaltError, Run
from eventplan.domain.effects import Effect
from eventplan.domain.errors import PlanError
from eventplan.domain.events import DriverRan
from eventplan.domain.recorder import Batch


class Decision(NamedTuple):
    events: Batch
    effects: list[Effect]


def decide(run: Run, commands: Sequence[cmd.Command], now: float, at: str) -> Decision:
    """Take in what happened by the monotonic time `now`. `at` is the wall time, which is only ever recorded."""
    run.now = now
    run.recorder.at = at
    for command in commands:
        if isinstance(command, cmd.Interrupt):
            run.interrupted = True
        elif isinstance(command, cmd.Cancel) and run.flow:
            run.cancelled = run.cancelled or command.group is None
        elif isinstance(command, DriverRan):
            run.emit(command)
        elif isinstance(command, cmd.Request):
            run.requests.append(command)
    try:
        if run.flow:
            run.flow.send(commands)
        else:
            run.flow = _carry_out(run)
            next(run.flow)
    except StopIteration:
        run.flow = None
    except CancelledError:  # in a merge's own command, before the request had changed anything
        run.flow = None
        run.outcome = PlanError("it was cancelled", "nothing was changed.")
        run.requests.clear()
    except HaltError as halt:
        run.flow = None
        run.outcome = halt.outcome
        run.requests.clear()
    effects = run.effects
    run.effects = []
    return Decision(run.recorder.take(), effects)


def _carry_out(run: Run) -> Flow[None]:
    while run.requests:
        match request := run.requests.popleft():
            case cmd.Create():
                yield from phases.create(run, request)
            case cmd.Strategize():
                yield from phases.strategize(run)
            case cmd.QueueExecute():
                phases.queue_execute(run)
            case cmd.Execute():
                yield from phases.execute(run, request.lent)
            case cmd.CarryOn():
                yield from phases.carry_on(run, request.lent, request.lands)
            case cmd.Retry():
                control.retry(run, request.group)
            case cmd.Resolve():
                yield from resolving.resolve(run, request)
            case cmd.Drop():
                revising.drop(run, request)
            case cmd.Amend():
                yield from amending.amend(run, request)
            case cmd.Rebase():
                yield from revising.rebase(run, request)
            case cmd.Cancel():
                yield from cancelling.cancel_unattended(run, request.group, request.runner_heard)
            case cmd.Collect():
                control.collect(run, request.version)
            case cmd.Deliver():
                yield from delivering.deliver(run, request)
            case cmd.NoteEnding():
                delivering.note_ending(run, request.ended)
            case cmd.CheckPullRequest():
                yield from delivering.check_pull_request(run, request)
            case cmd.Undo():
                yield from delivering.undo(run)
            case cmd.Recover():
                yield from delivering.recover(run)
