"""Sandboxes outside a plan's own attempts: for a shell, an editor, or running recorded commands again."""

import os
import queue
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass

from eventplan.actors.attempt import AttemptRun, environment_for
from eventplan.domain.commands import Began, Ended, Key, Stimulus
from eventplan.domain.errors import ConfigurationError
from eventplan.domain.state import PlanState, Subplan
from eventplan.engine.jobs import plain_job
from eventplan.sandbox.boundaries import Boundaries
from eventplan.sandbox.processes import Command, Stopper
from eventplan.sandbox.sandboxes import Sandboxes, SandboxSet
from eventplan.store.store import Store
from eventplan.vcs.disk import remove
from eventplan.views.status import display_path
from eventplan.workers.sandboxed import LocalWorkers


@dataclass(frozen=True)
class Reproduction:
    """`same` is None for a subplan that was not run again; `note` then says why."""

    subplan: str
    same: bool | None
    differences: list[str]
    note: str | None = None


def take_sandboxes(plan: PlanState, sandboxes: Sandboxes, tree: str) -> AbstractContextManager[SandboxSet]:
    job = plain_job(plan, Key("", 0), tree, {})
    run = AttemptRun(job, sandboxes, lambda data: sys.stderr.write(data.decode(errors="replace")), len, Stopper())
    return sandboxes.take(tree, run.set_up)


@contextmanager
def _workers(
    store: Store, boundaries: Boundaries, plan: PlanState
) -> Iterator[tuple[LocalWorkers, "queue.SimpleQueue[Stimulus | BaseException]"]]:
    inbox: queue.SimpleQueue[Stimulus | BaseException] = queue.SimpleQueue()
    with store.using_objects(), closing(LocalWorkers(boundaries, aside=True)) as workers:
        workers.open(store, plan, inbox.put)
        try:
            yield workers, inbox
        finally:
            remove(store.live_folder(workers.run_id) or "")


def run_in_terminal(
    store: Store, boundaries: Boundaries, plan: PlanState, tree: str, argv: list[str], paths: Sequence[str] = ()
) -> tuple[int, str]:
    """Run a program on the user's terminal in a throwaway sandbox. Returns its exit code and the files it left."""
    env = environment_for(plain_job(plan, Key("", 0), tree, {}).env)
    with _workers(store, boundaries, plan) as (workers, _):
        assert workers.sandboxes is not None
        with take_sandboxes(plan, workers.sandboxes, tree) as held, _leaving_ctrl_c_to_the_child():
            code, error = held.run(Command([*argv, *map(held.locate, paths)], env), interactive=True)
            if error:
                raise ConfigurationError(error.partition(": ")[2], "check $SHELL, $VISUAL and $EDITOR.")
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


def reproduce(store: Store, boundaries: Boundaries, plan: PlanState) -> list[Reproduction]:
    """Run each recorded command again on its recorded input, one at a time, and compare. Logs nothing."""
    with _workers(store, boundaries, plan) as (workers, inbox):

        def again(sub: Subplan) -> Reproduction:
            if sub.result is None or sub.state not in ("complete", "merged", "conflicted"):
                return Reproduction(sub.name, None, [], "it has no result")
            if "agent" in sub.spec or not sub.spec:
                return Reproduction(sub.name, None, [], "it is no command")
            key = Key(sub.name, max([1, *(a.number for a in sub.attempts if a.state == "complete")]))
            workers.launch(plain_job(plan, key, sub.result.base, sub.spec))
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
                    timeout = sub.spec.get("timeout_seconds", plan.settings["timeout_seconds"])
                elif isinstance(heard, Ended):
                    paths = list(map(display_path, store.trees.diff(sub.result.tree, heard.tree or sub.result.tree)))
                    return Reproduction(sub.name, not (paths or heard.error), paths, heard.error)

        return [again(sub) for sub in plan.in_plan_order()]


def editor() -> str:
    return os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
