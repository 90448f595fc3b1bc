"""The one owner of the jobs that are running, of every kind: their slots, their deadlines, and why each must stop."""

from enum import Enum, auto
from typing import NamedTuple

from eventplan.domain.effects import Effect, RunJob, Stop
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import JobKey, JobKind
from eventplan.domain.news import Ended

# A job that was running at this many deaths of its runner, or of its worker, fails.
MAX_CRASHES = 4


class StopReason(Enum):
    TIMEOUT = auto()
    INTERRUPT = auto()
    # What it started from is being made again.
    STALE = auto()
    CANCEL = auto()
    # Another attempt won the race.
    BEATEN = auto()
    WITHDRAWN = auto()
    # Its subplan has spent more than its cap.
    OVERDRAWN = auto()


# No later reason turns one of these back into a rerun.
_FINAL = StopReason.CANCEL, StopReason.BEATEN, StopReason.WITHDRAWN


class Stopping(NamedTuple):
    reason: StopReason
    message: str = ""


def crashed_too_often(victim: str, job: str) -> Failure:
    return Failure.because(FailureKind.CRASH, f"the {victim} died {MAX_CRASHES} times while {job} was running")


class RunningJobs(dict[JobKey, Stopping | None]):
    def __init__(self, effects: list[Effect]) -> None:
        self._effects = effects
        self._seconds: dict[JobKey, float] = {}
        self._numbered = 0
        # Those that are running a reviewer.
        self.reviewing: set[JobKey] = set()
        self.deadlines: dict[JobKey, float] = {}

    def new_key(self, kind: JobKind, subplan: str = "") -> JobKey:
        self._numbered += 1
        return JobKey(kind, subplan, self._numbered)

    def attempts_of(self, subplan: str) -> list[JobKey]:
        return [key for key in self if key.subplan == subplan and key.is_attempt]

    def start(self, job: RunJob, seconds: float | None) -> None:
        self[job.key] = None
        if job.reviews:
            self.reviewing.add(job.key)
        if seconds:
            self._seconds[job.key] = seconds
        self._effects.append(job)

    def began(self, key: JobKey, now: float) -> None:
        """Its time counts from here, and not while it waits for a slot or a sandbox."""
        if key in self._seconds and self[key] is None:
            self.deadlines[key] = now + self._seconds[key]

    def stop(self, keys: list[JobKey], stopping: Stopping) -> None:
        for key in keys:
            self.deadlines.pop(key, None)
            earlier = self[key]
            if earlier is None:
                self._effects.append(Stop(key))
            if earlier is None or earlier.reason not in _FINAL or stopping.reason is StopReason.WITHDRAWN:
                self[key] = stopping

    def stop_overdue(self, now: float) -> None:
        overdue = [key for key, deadline in self.deadlines.items() if deadline <= now]
        self.stop(overdue, Stopping(StopReason.TIMEOUT))

    def end(self, ended: Ended) -> Stopping | None:
        """Why it was stopped. A timeout is instead made its failure."""
        self.deadlines.pop(ended.key, None)
        seconds = self._seconds.pop(ended.key, 0)
        stopping = self.pop(ended.key)
        self.reviewing.discard(ended.key)
        if stopping and stopping.reason is StopReason.OVERDRAWN:
            ended.failure = Failure.because(FailureKind.OVER_BUDGET, stopping.message)
            ended.lost = False
            return None
        if stopping is None or stopping.reason is not StopReason.TIMEOUT:
            return stopping
        ended.failure = Failure.because(FailureKind.TIMEOUT, f"still running at its timeout of {seconds:g} s")
        ended.lost = False
        return None
