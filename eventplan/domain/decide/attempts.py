"""The attempts that are running: their deadlines, and why each was told to stop."""

from enum import Enum, auto
from typing import NamedTuple

from eventplan.domain.decide.run import Run
from eventplan.domain.effects import Stop
from eventplan.domain.ids import AttemptKey


class StopReason(Enum):
    TIMEOUT = auto()
    INTERRUPT = auto()
    # What it started from is being made again.
    STALE = auto()
    CANCEL = auto()
    # Another attempt won the race.
    BEATEN = auto()
    WITHDRAWN = auto()


# No later reason turns one of these back into a rerun.
_FINAL = StopReason.CANCEL, StopReason.BEATEN, StopReason.WITHDRAWN


class Stopping(NamedTuple):
    reason: StopReason
    message: str = ""


class RunningAttempts(dict[AttemptKey, Stopping | None]):
    def __init__(self, run: Run) -> None:
        self._run = run
        self.deadlines: dict[AttemptKey, float] = {}

    def of(self, subplan: str) -> list[AttemptKey]:
        return [key for key in self if key.subplan == subplan]

    def stop(self, keys: list[AttemptKey], stopping: Stopping) -> None:
        for key in keys:
            self.deadlines.pop(key, None)
            if (earlier := self[key]) is None:
                self._run.effects.append(Stop(key))
            if earlier is None or earlier.reason not in _FINAL or stopping.reason is StopReason.WITHDRAWN:
                self[key] = stopping

    def stop_overdue(self) -> None:
        overdue = [key for key, deadline in self.deadlines.items() if deadline <= self._run.now]
        self.stop(overdue, Stopping(StopReason.TIMEOUT))

    def end(self, key: AttemptKey) -> Stopping | None:
        self.deadlines.pop(key, None)
        return self.pop(key)
