"""Running one job that is no attempt, and waiting for it."""

from hashlib import sha256

from eventplan.domain import events as ev
from eventplan.domain.decide import budgets
from eventplan.domain.decide.jobs import MAX_CRASHES, Stopping, StopReason, crashed_too_often
from eventplan.domain.decide.run import CancelledError, Flow, HaltError, Run
from eventplan.domain.effects import RunJob
from eventplan.domain.ids import JobKind
from eventplan.domain.news import Ended, Reported


def run_logged(
    run: Run, job: RunJob, command: str, reports: list[Reported] | None = None, seconds: float | None = None
) -> Flow[Ended]:
    """Its start is committed before it runs, so that it is shown, and so that a crash in it is counted."""
    run.stop_if_asked()
    kind, subplan, _ = job.key
    identity = kind.value, subplan, command, job.start or job.tree
    mark = sha256(ascii(identity).encode()).hexdigest()[:16]
    beside = bool(run.logged_jobs)
    run.emit(ev.JobStarted(kind=kind, subplan=subplan or None, command=command, mark=mark, beside=beside))
    run.logged_jobs += 1
    try:
        if run.plan.runner.job_crashes[mark] >= MAX_CRASHES:
            ended = Ended(job.key, crashed_too_often("runner", "this"))
        else:
            ended = yield from run_job(run, job, reports, seconds)
    except (HaltError, CancelledError):
        _note_the_end(run, mark)
        raise
    _note_the_end(run, mark)
    return ended


def _note_the_end(run: Run, mark: str) -> None:
    run.logged_jobs -= 1
    run.emit(ev.JobEnded(mark=mark if run.logged_jobs else None))


def run_job(run: Run, job: RunJob, reports: list[Reported] | None = None, seconds: float | None = None) -> Flow[Ended]:
    """It runs again if its worker is lost. `seconds` is its timeout where the plan has none."""
    seconds = run.plan.settings.timeout_of(job.spec) or seconds
    for _ in range(MAX_CRASHES):
        run.stop_if_asked()
        if job.spec.agent:
            sub = None if job.key.kind is JobKind.RESOLVER else run.plan.subplans.get(job.key.subplan)
            if failure := budgets.bar(run, sub):
                return Ended(job.key, failure)
            job = job._replace(budget=budgets.allowance(run, sub))
        run.jobs.start(job, seconds)
        ended = yield from _wait_for(run, job, reports)
        run.stop_if_asked()
        if not ended.lost:
            return ended
        job = job._replace(key=run.jobs.new_key(job.key.kind, job.key.subplan))
    ended.failure = crashed_too_often("worker", "this")
    return ended


def _wait_for(run: Run, job: RunJob, reports: list[Reported] | None) -> Flow[Ended]:
    while True:
        for heard in (yield):
            if isinstance(heard, Reported) and heard.key == job.key:
                if not budgets.count(run, heard) and reports is not None:
                    reports.append(heard)
            elif isinstance(heard, Ended) and heard.key == job.key:
                run.jobs.end(heard)
                return heard
        if run.cancelled:
            run.jobs.stop([job.key], Stopping(StopReason.CANCEL))
