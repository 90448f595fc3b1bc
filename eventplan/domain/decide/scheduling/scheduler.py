"""Running subplans until nothing more can start, stop or merge."""

from collections.abc import Sequence

from eventplan.domain import events as ev
from eventplan.domain.commands import Answer, Command
from eventplan.domain.decide import budgets
from eventplan.domain.decide.control import (
    ON_REQUEST,
    close_lost_races,
)
from eventplan.domain.decide.jobs import Stopping, StopReason
from eventplan.domain.decide.run import CancelledError, Flow, HaltError, Run
from eventplan.domain.decide.scheduling.board import PROCESSING, Board
from eventplan.domain.decide.scheduling.ending import Endings
from eventplan.domain.decide.scheduling.merging import Merges
from eventplan.domain.decide.scheduling.starting import Starts
from eventplan.domain.decide.scheduling.stopping import Canceller
from eventplan.domain.effects import CarryAmendment, MergeRevision, PrepareStart
from eventplan.domain.ids import JobKey, TreeId
from eventplan.domain.news import Ended, Reported
from eventplan.domain.requests import Cancel
from eventplan.domain.subplans import FAILED, Subplan


def run_subplans(run: Run, salvaged: dict[JobKey, TreeId]) -> Flow[str | None]:
    """Returns why the plan's cap holds some back, if it does."""
    scheduler = _Scheduler(run, salvaged)
    commands: Sequence[Command] = [Cancel()] if run.cancelled else []
    while scheduler.step(commands):
        commands = yield
    run.alarms.pop(scheduler, None)
    run.stop_if_interrupted()
    return scheduler.budget


class _Scheduler:
    def __init__(self, run: Run, salvaged: dict[JobKey, TreeId]) -> None:
        self._run = run
        self._plan = run.plan
        self._running = run.jobs
        self._board = board = Board(run)
        self._canceller = Canceller(run, board)
        self._endings = Endings(run, board, self._canceller)
        self._merges = Merges(run, board)
        self._starts = Starts(run, board, self._endings, self._merges, self._canceller)
        self._recover(salvaged)

    @property
    def budget(self) -> str | None:
        line = self._board.line
        return self._board.budget if any(line.is_waiting(self._plan.subplans[name]) for name in line.held) else None

    def step(self, commands: Sequence[Command]) -> bool:
        """Take in what happened, and start what can start. False once there is nothing to wait for."""
        run = self._run
        for command in commands:
            self._hear(command)
        if run.interrupted:
            run.alarms.pop(self, None)
            return bool(self._running)
        if self._board.backing_off:
            self._board.end_back_offs()
        self._merges.merge()
        while self._starts.start_next():
            self._merges.merge()
        if self._board.backing_off:
            run.alarms[self] = min(self._board.backing_off.values())
        else:
            run.alarms.pop(self, None)
        return bool(self._running or self._board.backing_off or self._starts.preparing or self._merges.current)

    def _hear(self, command: Command) -> None:
        if isinstance(command, (Ended, Reported)):
            key = command.key
            # What is not running is heard late, or twice.
            if key.is_attempt and key in self._running:
                sub = self._plan.subplans[key.subplan]
                if isinstance(command, Ended):
                    if command.is_a_verdict == (key in self._running.reviewing):
                        self._endings.ended(sub, key, command)
                elif budgets.count(self._run, command):
                    self._stop_if_overdrawn(sub)
                elif sub.state is PROCESSING:
                    self._board.emit(
                        sub, ev.AgentReported(attempt=key.number, kind=command.kind, detail=command.detail)
                    )
        elif isinstance(command, Answer):
            # Any other is an errand's.
            if not isinstance(command.question, (PrepareStart, MergeRevision, CarryAmendment)):
                return
            if isinstance(command.error, (CancelledError, HaltError)):
                if isinstance(command.question, PrepareStart):
                    del self._starts.preparing[command.question.subplan]
                return self._merges.give_up(command.question)
            if command.error:
                raise command.error
            if isinstance(command.question, PrepareStart):
                self._starts.prepared(command.question, command.value)
            elif isinstance(command.question, MergeRevision):
                self._merges.merged(command.question, command.value)
            else:
                self._merges.amendment_merged(command.value)
        elif isinstance(command, Cancel):
            self._canceller.cancel_requested(command.group)

    def _stop_if_overdrawn(self, sub: Subplan) -> None:
        is_overdrawn = any(purse.is_overdrawn for purse in self._plan.purses_of(sub))
        failure = budgets.over_its_cap(self._run, sub) if is_overdrawn else None
        if failure:
            keys = [key for key in self._running.attempts_of(sub.name) if self._running[key] is None]
            self._running.stop(keys, Stopping(StopReason.OVERDRAWN, failure.message))

    def _recover(self, salvaged: dict[JobKey, TreeId]) -> None:
        close_lost_races(self._run)
        for sub in self._plan.having(PROCESSING):
            if sub.trouble.cancelling:
                self._board.emit(sub, ev.SubplanCancelled(error=ON_REQUEST))
            elif sub.state is PROCESSING:
                self._endings.crashed(sub, salvaged)
        if self._plan.runner.cancelling:
            self._canceller.halt(ON_REQUEST, None)
        for sub in self._plan.having(*FAILED):
            self._canceller.spread_failure(sub)
