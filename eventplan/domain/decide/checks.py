"""Running one check on one tree, with the builds that it needs."""

from collections.abc import Sequence

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.candidates import Kept
from eventplan.domain.decide.abreast import side_by_side
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.decide.single import run_logged
from eventplan.domain.effects import RunJob, StartOfBuild
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import JobKind, TreeId
from eventplan.domain.moves import rebase_command
from eventplan.domain.news import Ended
from eventplan.domain.subplans import Subplan
from eventplan.domain.work import CallFunction, RunCommand, Spec, describe_work

_PASSED_ALONE = "a check failed beside others and passed alone, so it is flaky, or they share something"


def may_go_abreast(run: Run) -> bool:
    """After a crash, the next one is to show whose fault it is."""
    return not (run.plan.runner.job_crashes or (run.plan.runner.jobs and not run.logged_jobs))


def judge_all(run: Run, cases: list[tuple[str, TreeId]]) -> Flow[None]:
    """Side by side. They may share a port or a database, so one that fails runs again alone before that counts."""
    cases = list(dict.fromkeys(cases))
    is_safe = may_go_abreast(run)
    # Each would build again what the subplans keep.
    if is_safe and run.plan.keeps and cases:
        yield from _judge(run, *cases.pop(0), is_alone=True)
    notes = []
    width = min(len(cases), run.plan.settings.max_parallel)
    if is_safe and width > 1:
        passed = yield from side_by_side([_judge(run, *case, is_alone=False) for case in cases], width)
        cases = [case for case, has_passed in zip(cases, passed, strict=True) if not has_passed]
        notes = [_PASSED_ALONE]
    for case in cases:
        yield from _judge(run, *case, is_alone=True, if_it_passes=notes)


def _judge(run: Run, command: str, tree: TreeId, is_alone: bool, if_it_passes: Sequence[str] = ()) -> Flow[bool]:
    builders = [sub for sub in run.plan.in_merge_order() if sub.kept] if run.plan.keeps else []
    ended = yield from run_check(run, command, tree, builders)
    if ended.failure and not is_alone:
        return False
    kind, error = ended.failure or (None, None)
    verdict = ev.CheckComplete(
        command=command,
        tree=tree,
        error=error,
        kind=kind,
        output=ended.output,
        warnings=[*ended.warnings, *(() if ended.failure else if_it_passes)],
        saw=ended.sight,
    )
    run.emit(verdict)
    return ended.failure is None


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
                return Ended(
                    run.jobs.new_key(JobKind.BUILD, sub.name), failure.with_hint(f"run `{rebase_command(run.plan)}`.")
                )
            start = None
            as_it_was.append(f"what {sub.name} kept from other files")
        if not start:
            kept += (sub.kept,) if sub.kept else ()
            continue
        built = yield from _build(run, sub, start, kept)
        if built.failure:
            return built
        if built.tree not in (None, tree):
            as_it_was.append(f"what {sub.name} built while it changed other files")
        kept += (built.kept,) if built.kept else ()
    job = RunJob(run.jobs.new_key(JobKind.CHECK), tree, Spec(checks=[command]), kept)
    ended = yield from run_logged(run, job, command)
    if ended.sight and as_it_was:
        ended.sight = replace(ended.sight, clean=False, borrowed=[*as_it_was, *ended.sight.borrowed])
    return ended


def _build(run: Run, sub: Subplan, start: TreeId, kept: tuple[Kept, ...]) -> Flow[Ended]:
    inputs = sub.name, sub.version, start, *(one.tree for one in kept)
    if inputs not in run.builds:
        spec = replace(sub.winning_spec, checks=[], score=None, writes=[])
        job = RunJob(run.jobs.new_key(JobKind.BUILD, sub.name), start, spec, kept)
        ended = yield from run_logged(run, job, describe_work(spec.work))
        failure = ended.failure
        if failure and failure.is_conclusive:
            why = f'"{sub.name}" must build again for these files, and failed: {failure.message}'
            hint = "if it cannot run twice, move its edits to another subplan, or give it `inputs`."
            ended.failure = Failure.because(FailureKind.CHECK, why).with_hint(hint)
        run.builds[inputs] = ended
    return run.builds[inputs]
