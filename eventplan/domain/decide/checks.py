"""Running one job on one tree, while nothing else runs: a check, or an amendment."""

from collections.abc import Callable

from eventplan.domain import events as ev
from eventplan.domain.candidates import Kept
from eventplan.domain.commands import Began, Ended, Reported
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.effects import RunAmendment, RunCheck, Stop
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import CheckKey, TreeId

MAX_LOSSES = 4
Launch = Callable[[CheckKey], RunCheck | RunAmendment]


class CancelledError(Exception):
    """The user cancelled the plan."""


def timed_out(seconds: float) -> Failure:
    return Failure.because(FailureKind.TIMEOUT, f"still running at its timeout of {seconds:g} s")


def judge(run: Run, command: str, tree: TreeId) -> Flow[None]:
    """Run a check, and record its verdict."""
    ended = yield from run_check(run, command, tree, run.plan.kept_for(None))
    kind, error = ended.failure or (None, None)
    warnings = list(ended.warnings)
    run.emit(
        ev.CheckComplete(command=command, tree=tree, error=error, kind=kind, output=ended.output, warnings=warnings)
    )


def run_check(run: Run, command: str, tree: TreeId, kept: tuple[Kept, ...]) -> Flow[Ended]:
    return run_alone(run, lambda key: RunCheck(key, command, tree, kept), run.plan.settings.timeout_seconds, [])


def run_alone(run: Run, job: Launch, seconds: float | None, reports: list[Reported]) -> Flow[Ended]:
    for _ in range(MAX_LOSSES):
        if not (ended := (yield from _run_once(run, job, seconds, reports))).lost:
            return ended
    ended.failure = Failure.because(FailureKind.CRASH, f"the worker died {MAX_LOSSES} times while this was running")
    return ended


def _stop_if_asked(run: Run) -> None:
    run.stop_if_interrupted()
    if run.cancelled:
        raise CancelledError


def _run_once(run: Run, job: Launch, seconds: float | None, reports: list[Reported]) -> Flow[Ended]:
    _stop_if_asked(run)
    run.checks_run += 1
    key, ended, stopped = CheckKey(run.checks_run), None, False
    run.effects.append(job(key))
    while ended is None:
        for heard in (yield):
            if isinstance(heard, Began) and heard.key == key and seconds and not stopped:
                run.wake_at = run.now + seconds
            elif isinstance(heard, Ended) and heard.key == key:
                ended = heard
            elif isinstance(heard, Reported) and heard.key == key:
                reports.append(heard)
        late = run.wake_at is not None and run.wake_at <= run.now
        if not (ended or stopped) and (late or run.interrupted or run.cancelled):
            run.effects.append(Stop(key))
            stopped, run.wake_at = True, None
    run.wake_at = None
    _stop_if_asked(run)
    if stopped and seconds:
        ended.failure, ended.lost = timed_out(seconds), False
    return ended
