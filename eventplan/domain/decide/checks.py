"""Running one job on one tree, while nothing else runs: a check, or an amendment."""

from collections.abc import Callable
from hashlib import sha256

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.candidates import Kept
from eventplan.domain.commands import Began, Ended, Reported
from eventplan.domain.decide.run import Flow, HaltError, Run
from eventplan.domain.effects import RunAmendment, RunBuild, RunCheck, StartOfBuild, Stop
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import CheckKey, TreeId
from eventplan.domain.moves import rebase_command
from eventplan.domain.state import Subplan
from eventplan.domain.work import CallFunction, RunCommand, describe_work

MAX_LOSSES = 4
Launch = Callable[[CheckKey], RunCheck | RunBuild | RunAmendment]


class CancelledError(Exception):
    """The user cancelled the plan."""


def timed_out(seconds: float) -> Failure:
    return Failure.because(FailureKind.TIMEOUT, f"still running at its timeout of {seconds:g} s")


def judge(run: Run, command: str, tree: TreeId) -> Flow[None]:
    """Run a check, and record its verdict."""
    builders = [sub for sub in run.plan.in_merge_order() if sub.kept] if run.plan.keeps else []
    ended = yield from run_check(run, command, tree, builders)
    kind, error = ended.failure or (None, None)
    warnings = list(ended.warnings)
    output = ended.output
    saw = ended.sight
    run.emit(
        ev.CheckComplete(command=command, tree=tree, error=error, kind=kind, output=output, warnings=warnings, saw=saw)
    )


def run_check(run: Run, command: str, tree: TreeId, builders: list[Subplan]) -> Flow[Ended]:
    """With what the builders keep, made for this very tree."""
    kept: tuple[Kept, ...] = ()
    as_it_was = []
    for sub in builders:
        start = yield from run.ask(StartOfBuild(sub.name, tree))
        # An agent costs money, and would not make the same again.
        if start and not isinstance(sub.winning_spec.work, RunCommand | CallFunction):
            if tree != run.plan.tree and run.plan.has_passed:
                failure = Failure.because(FailureKind.CHECK, f'what "{sub.name}" kept was made for other files')
                return Ended(CheckKey(0), failure.with_hint(f"run `{rebase_command(run.plan)}`."))
            start = None
            as_it_was.append(f"what {sub.name} kept from other files")
        built = (yield from _build(run, sub, start, kept)) if start else Ended(CheckKey(0), kept=sub.kept)
        if built.failure:
            return built
        if built.tree not in (None, tree):
            as_it_was.append(f"what {sub.name} built while it changed other files")
        kept += (built.kept,) if built.kept else ()
    started = job_fact(ev.JobKind.CHECK, None, command, tree)
    ended = yield from run_alone(
        run, started, lambda key: RunCheck(key, command, tree, kept), run.plan.settings.timeout_seconds, []
    )
    if ended.sight and as_it_was:
        ended.sight = replace(ended.sight, clean=False, borrowed=[*as_it_was, *ended.sight.borrowed])
    return ended


def _build(run: Run, sub: Subplan, start: TreeId, kept: tuple[Kept, ...]) -> Flow[Ended]:
    inputs = sub.name, sub.version, start, *(one.tree for one in kept)
    if inputs not in run.builds:
        seconds = sub.winning_spec.timeout_seconds or run.plan.settings.timeout_seconds
        started = job_fact(ev.JobKind.BUILD, sub.name, describe_work(sub.winning_spec.work), start)
        ended = yield from run_alone(run, started, lambda key: RunBuild(key, sub.name, start, kept), seconds, [])
        failure = ended.failure
        if failure and failure.is_conclusive:
            why = f'"{sub.name}" must build again for these files, and failed: {failure.message}'
            hint = "if it cannot run twice, move its edits to another subplan, or give it `inputs`."
            ended.failure = Failure.because(FailureKind.CHECK, why).with_hint(hint)
        run.builds[inputs] = ended
    return run.builds[inputs]


def job_fact(kind: ev.JobKind, subplan: str | None, command: str, tree: TreeId) -> ev.JobStarted:
    mark = sha256(ascii((kind.value, subplan, command, tree)).encode()).hexdigest()[:16]
    return ev.JobStarted(kind=kind, subplan=subplan, command=command, mark=mark)


def run_alone(
    run: Run, started: ev.JobStarted, job: Launch, seconds: float | None, reports: list[Reported]
) -> Flow[Ended]:
    """Its start is committed before it runs, so that it is shown, and so that a crash in it is counted."""
    _stop_if_asked(run)
    run.emit(started)
    try:
        if run.plan.job_crashes[started.mark] >= MAX_LOSSES:
            ended = Ended(CheckKey(0), _died("runner"))
        else:
            ended = yield from _run_until_not_lost(run, job, seconds, reports)
    except (HaltError, CancelledError):
        run.emit(ev.JobEnded())
        raise
    run.emit(ev.JobEnded())
    return ended


def _died(victim: str) -> Failure:
    return Failure.because(FailureKind.CRASH, f"the {victim} died {MAX_LOSSES} times while this was running")


def _run_until_not_lost(run: Run, job: Launch, seconds: float | None, reports: list[Reported]) -> Flow[Ended]:
    for _ in range(MAX_LOSSES):
        ended = yield from _run_once(run, job, seconds, reports)
        if not ended.lost:
            return ended
    ended.failure = _died("worker")
    return ended


def _stop_if_asked(run: Run) -> None:
    run.stop_if_interrupted()
    if run.cancelled:
        raise CancelledError


def _run_once(run: Run, job: Launch, seconds: float | None, reports: list[Reported]) -> Flow[Ended]:
    _stop_if_asked(run)
    run.checks_run += 1
    key = CheckKey(run.checks_run)
    ended = None
    stopped = False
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
            stopped = True
            run.wake_at = None
    run.wake_at = None
    _stop_if_asked(run)
    if stopped and seconds:
        ended.failure = timed_out(seconds)
        ended.lost = False
    return ended
