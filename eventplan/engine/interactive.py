"""Sandboxes outside a plan's own attempts: for a shell, an editor, or running recorded commands again."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from eventplan.actors.attempt import AttemptRun
from eventplan.domain.candidates import Revision, display_path
from eventplan.domain.errors import ConfigurationError, PlanError
from eventplan.domain.ids import AttemptKey, CheckKey, TreeId
from eventplan.domain.state import SUCCEEDED, PlanState, Subplan, SubplanState
from eventplan.domain.work import Lent, PromptAgent, Spec
from eventplan.engine.aside import aside
from eventplan.engine.jobs import plain_job
from eventplan.sandbox.boundaries import Boundaries
from eventplan.sandbox.processes import Command, Stopper
from eventplan.sandbox.sandboxes import Sandboxes, SandboxSet
from eventplan.store.secrets import note_typed
from eventplan.store.store import Store
from eventplan.vcs.trees import LINK, mode_of

# Past this many files, an editor is given the project's folder instead.
MAX_OPENED = 200


@dataclass(frozen=True)
class Reproduction:
    """`same` is None for a subplan that was not run again; `note` then says why."""

    subplan: str
    same: bool | None
    differences: list[str]
    note: str | None = None


def take_sandboxes(
    plan: PlanState, sandboxes: Sandboxes, tree: TreeId
) -> AbstractContextManager[tuple[SandboxSet, dict[str, str]]]:
    job = plain_job(plan, CheckKey(0), tree, Spec())
    job.mends = True
    job.kept = plan.kept_for(None)
    run = AttemptRun(job, sandboxes, lambda data: sys.stderr.write(data.decode(errors="replace")), len, Stopper())
    return run.ready()


def run_in_terminal(
    store: Store, boundaries: Boundaries, plan: PlanState, tree: TreeId, argv: list[str], paths: Sequence[str] = ()
) -> tuple[int, TreeId]:
    """Run a program on the user's terminal in a throwaway sandbox. Returns its exit code and the files it left."""
    with aside(store, boundaries, plan) as jobs:
        assert jobs.workers.sandboxes is not None
        with take_sandboxes(plan, jobs.workers.sandboxes, tree) as (held, env), _leaving_ctrl_c_to_the_child():
            code, error = held.run(Command([*argv, *map(held.locate, paths)], env), interactive=True)
            if error:
                raise ConfigurationError(error.message, "check $SHELL, $VISUAL and $EDITOR.")
            return code, held.capture()


@contextmanager
def _leaving_ctrl_c_to_the_child() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _unamended(sub: Subplan) -> Revision | None:
    if sub.reused:
        return Revision(sub.reused.base, sub.reused.tree or sub.reused.base)
    attempt = sub.attempts[sub.made_by - 1] if sub.made_by else None
    return Revision(attempt.start_tree, attempt.tree or attempt.start_tree) if attempt else None


def reproduce(store: Store, boundaries: Boundaries, plan: PlanState) -> list[Reproduction]:
    """Run each recorded command again on its recorded input, one at a time, and compare. Logs nothing."""
    with aside(store, boundaries, plan) as jobs:

        def again(sub: Subplan) -> Reproduction:
            if sub.revision is None or sub.state not in (*SUCCEEDED, SubplanState.CONFLICTED):
                return Reproduction(sub.name, None, [], "it has no result")
            spec = sub.spec.of(sub.attempt(sub.made_by).rival if sub.made_by else sub.winner)
            if isinstance(spec.work, PromptAgent | Lent):
                return Reproduction(sub.name, None, [], "it is no command")
            if not (own := _unamended(sub)):
                return Reproduction(sub.name, None, [], "it failed, and was amended")
            key = AttemptKey(sub.name, sub.made_by or 1)
            base, tree = own
            ended = jobs.run(plain_job(plan, key, base, spec), spec.timeout_seconds or plan.settings.timeout_seconds)
            paths = list(map(display_path, store.trees.diff(tree, ended.tree or tree)))
            return Reproduction(sub.name, not (paths or ended.failure), paths, ended.failure and ended.failure.text)

        return [again(sub) for sub in plan.in_plan_order()]


def run_editor(
    store: Store, boundaries: Boundaries, plan: PlanState, tree: TreeId, paths: list[str]
) -> tuple[int, TreeId]:
    # The editor's name is the user's own shell text, and may hold options. The paths are arguments.
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    return run_in_terminal(store, boundaries, plan, tree, ["/bin/sh", "-c", f'{editor} "$@"', "sh"], paths)


def edit_revision(store: Store, boundaries: Boundaries, plan: PlanState, revision: Revision) -> TreeId:
    trees = store.trees
    paths = [path for path, (_, new) in trees.diff(*revision).items() if new and mode_of(new) != LINK]
    code, edited = run_editor(store, boundaries, plan, revision.tree, paths if 0 < len(paths) <= MAX_OPENED else ["."])
    if code:
        raise PlanError(f"the editor ended with exit code {code}", "nothing was changed.")
    note_typed(store, plan, Revision(revision.tree, edited))
    return edited
