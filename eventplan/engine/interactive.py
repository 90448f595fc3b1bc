"""Sandboxes outside a plan's own attempts: for a shell, an editor, or running recorded commands again."""

import os
import queue
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass

from eventplan.actors.attempt import AttemptRun
from eventplan.domain.candidates import Pending, Revision, Side, display_path
from eventplan.domain.commands import Began, Ended
from eventplan.domain.commands import Command as News
from eventplan.domain.errors import ConfigurationError, MergeConflictError, PlanError
from eventplan.domain.ids import AttemptKey, Changes, CheckKey, TreeId
from eventplan.domain.moves import command
from eventplan.domain.state import SUCCEEDED, PlanState, Subplan, SubplanState
from eventplan.domain.work import Lent, PromptAgent, Spec
from eventplan.engine.jobs import plain_job
from eventplan.sandbox.boundaries import Boundaries
from eventplan.sandbox.processes import Command, Stopper
from eventplan.sandbox.sandboxes import Sandboxes, SandboxSet
from eventplan.store.store import Store
from eventplan.vcs.disk import remove
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.trees import LINK, mode_of
from eventplan.workers.sandboxed import LocalWorkers

# Past this many files, an editor is given the project's folder instead.
MAX_OPENED = 200
_MARKER = re.compile(rb"^(?:<{7} ours|>{7} theirs)\r?$", re.MULTILINE)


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
    run = AttemptRun(job, sandboxes, lambda data: sys.stderr.write(data.decode(errors="replace")), len, Stopper())
    return run.ready()


@contextmanager
def _workers(
    store: Store, boundaries: Boundaries, plan: PlanState
) -> Iterator[tuple[LocalWorkers, "queue.SimpleQueue[News | BaseException]"]]:
    inbox: queue.SimpleQueue[News | BaseException] = queue.SimpleQueue()
    with store.using_objects(), closing(LocalWorkers(boundaries, aside=True)) as workers:
        workers.open(store, plan, plan.origin, inbox.put)
        try:
            yield workers, inbox
        finally:
            remove(store.live_folder(workers.run_id) or "")


def run_in_terminal(
    store: Store, boundaries: Boundaries, plan: PlanState, tree: TreeId, argv: list[str], paths: Sequence[str] = ()
) -> tuple[int, TreeId]:
    """Run a program on the user's terminal in a throwaway sandbox. Returns its exit code and the files it left."""
    with _workers(store, boundaries, plan) as (workers, _):
        assert workers.sandboxes is not None
        with take_sandboxes(plan, workers.sandboxes, tree) as (held, env), _leaving_ctrl_c_to_the_child():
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
    with _workers(store, boundaries, plan) as (workers, inbox):

        def again(sub: Subplan) -> Reproduction:
            if sub.revision is None or sub.state not in (*SUCCEEDED, SubplanState.CONFLICTED):
                return Reproduction(sub.name, None, [], "it has no result")
            spec = sub.spec.of(sub.attempt(sub.made_by).rival if sub.made_by else sub.winner)
            if isinstance(spec.work, PromptAgent | Lent):
                return Reproduction(sub.name, None, [], "it is no command")
            if not (own := _unamended(sub)):
                return Reproduction(sub.name, None, [], "it failed, and was amended")
            key, (base, tree) = AttemptKey(sub.name, sub.made_by or 1), own
            workers.launch(plain_job(plan, key, base, spec))
            timeout = None
            while True:
                try:
                    heard = inbox.get(timeout=timeout)
                except queue.Empty:
                    workers.stop(key)
                    continue
                if isinstance(heard, BaseException):
                    raise heard
                if isinstance(heard, Began):
                    timeout = sub.spec.timeout_seconds or plan.settings.timeout_seconds
                elif isinstance(heard, Ended):
                    paths = list(map(display_path, store.trees.diff(tree, heard.tree or tree)))
                    return Reproduction(
                        sub.name, not (paths or heard.failure), paths, heard.failure and heard.failure.text
                    )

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
    return edited


def edit_conflicts(
    store: Store, boundaries: Boundaries, plan: PlanState, tree: TreeId, pending: Pending, revision: Revision
) -> Changes:
    trees = store.trees
    merged, merge = trees.write(tree, pending), Merger(trees).merge_revision(tree, pending, revision, favor=Side.EDIT)
    marked, paths = trees.write(merged, merge.changes), [item.path for item in merge.discarded]
    code, edited = run_editor(store, boundaries, plan, marked, paths) if paths else (0, marked)
    again = f"nothing was changed. Run `{command('resolve', plan, '--edit')}` again."
    if code:
        raise MergeConflictError(f"the editor ended with exit code {code}", again)
    changes = {path: new for path, (_, new) in trees.diff(merged, edited).items()}
    for path in changes:
        entries = (trees.file(side, path) for side in (edited, merged, revision.tree))
        counts = [len(_MARKER.findall(trees.read(e))) if e and not trees.is_huge(e) else 0 for e in entries]
        if counts[0] > max(counts[1:]):
            raise MergeConflictError(f"{display_path(path)} still has conflict markers", again)
    return changes
