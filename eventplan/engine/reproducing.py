"""Running recorded commands again, to see whether they give the same files."""

from dataclasses import dataclass

from eventplan.domain.candidates import Revision, display_path
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.decide.single import run_job
from eventplan.domain.effects import OpenWorkers, RunJob
from eventplan.domain.ids import JobKind
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import SUCCEEDED, Subplan, SubplanState
from eventplan.domain.work import CallFunction, OnlyChecks, RunCommand
from eventplan.engine.loop import try_out
from eventplan.engine.performing.performers import Means
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.store import Store
from eventplan.vcs.trees import Trees


@dataclass(frozen=True)
class Reproduction:
    """`same` is None for a subplan that was not run again; `note` then says why."""

    subplan: str
    same: bool | None
    differences: list[str]
    note: str | None = None


def _unamended(sub: Subplan) -> Revision | None:
    if sub.reused:
        return Revision(sub.reused.base, sub.reused.tree or sub.reused.base)
    attempt = sub.attempts[sub.made_by - 1] if sub.made_by else None
    return Revision(attempt.start_tree, attempt.tree or attempt.start_tree) if attempt else None


def reproduce(store: Store, boundaries: Boundaries, plan: PlanState) -> list[Reproduction]:
    """Run each recorded command again on its recorded input, one at a time, and compare. Logs nothing."""

    def flow(run: Run) -> Flow[list[Reproduction]]:
        yield from run.ask(OpenWorkers(run.plan.origin))
        found = []
        for sub in run.plan.in_plan_order():
            found.append((yield from _again(run, store.trees, sub)))
        return found

    return try_out(store, plan.id, flow, Means(boundaries))


def _again(run: Run, trees: Trees, sub: Subplan) -> Flow[Reproduction]:
    if sub.revision is None or sub.state not in (*SUCCEEDED, SubplanState.CONFLICTED):
        return Reproduction(sub.name, None, [], "it has no result")
    spec = sub.spec.of(sub.attempt(sub.made_by).rival if sub.made_by else sub.race.winner)
    if not isinstance(spec.work, RunCommand | CallFunction | OnlyChecks):
        return Reproduction(sub.name, None, [], "it is no command")
    if not (own := _unamended(sub)):
        return Reproduction(sub.name, None, [], "it failed, and was amended")
    job = RunJob(run.jobs.new_key(JobKind.REPLAY, sub.name), own.base, spec, run.plan.kept_for(sub))
    ended = yield from run_job(run, job)
    paths = list(map(display_path, trees.diff(own.tree, ended.tree or own.tree)))
    return Reproduction(sub.name, not (paths or ended.failure), paths, ended.failure and ended.failure.text)
