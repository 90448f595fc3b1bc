"""A shell or an editor on the user's terminal, in a throwaway sandbox."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from eventplan.actors.attempt import AttemptRun
from eventplan.domain.candidates import Revision
from eventplan.domain.effects import Edited, RunJob
from eventplan.domain.errors import ConfigurationError, PlanError
from eventplan.domain.ids import JobKey, JobKind, TreeId
from eventplan.domain.state import PlanState
from eventplan.domain.surroundings import surroundings_of
from eventplan.domain.work import Spec
from eventplan.engine.performing.building import job_for
from eventplan.sandbox.boundaries import Boundaries
from eventplan.sandbox.running.processes import Command, Stopper
from eventplan.store.secrets import note_typed
from eventplan.store.store import Store
from eventplan.vcs.trees import LINK, mode_of
from eventplan.workers.sandboxed import LocalWorkers

# Past this many files, an editor is given the project's folder instead.
MAX_OPENED = 200


def _show(output: bytes) -> None:
    sys.stderr.write(output.decode(errors="replace"))


def _ignore(_: object) -> None:
    pass


def run_in_terminal(
    store: Store, boundaries: Boundaries, plan: PlanState, tree: TreeId, argv: list[str], paths: Sequence[str] = ()
) -> tuple[int, TreeId]:
    """Run a program on the user's terminal in a throwaway sandbox. Returns its exit code and the files it left."""
    around = surroundings_of(plan, plan.origin)
    order = RunJob(JobKey(JobKind.TERMINAL, "", 0), tree, Spec(), plan.kept_for(None))
    job = job_for(plan, store.trees, around, order)
    with store.using_objects(), closing(LocalWorkers(boundaries, aside=True)) as workers:
        workers.open(store, plan, around, _ignore)
        assert workers.sandboxes is not None
        attempt = AttemptRun(job, workers.sandboxes, _show, _ignore, Stopper())
        with attempt.ready() as (held, env), _leaving_ctrl_c_to_the_child():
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


def run_editor(store: Store, boundaries: Boundaries, plan: PlanState, tree: TreeId, paths: list[str]) -> Edited:
    # The editor's name is the user's own shell text, and may hold options. The paths are arguments.
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    code, edited = run_in_terminal(store, boundaries, plan, tree, ["/bin/sh", "-c", f'{editor} "$@"', "sh"], paths)
    note_typed(store, plan, Revision(tree, edited))
    return Edited(code, edited)


def edit_revision(store: Store, boundaries: Boundaries, plan: PlanState, revision: Revision) -> TreeId:
    trees = store.trees
    paths = [path for path, (_, new) in trees.diff(*revision).items() if new and mode_of(new) != LINK]
    code, edited = run_editor(store, boundaries, plan, revision.tree, paths if 0 < len(paths) <= MAX_OPENED else ["."])
    if code:
        raise PlanError(f"the editor ended with exit code {code}", "nothing was changed.")
    return edited
