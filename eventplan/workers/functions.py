"""Attempts as calls of a Python function in this process. It cannot be killed: it is told, and then ignored."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from eventplan.actors.job import Job
from eventplan.domain.commands import Began, Ended, Key
from eventplan.domain.errors import ValidationError, describe
from eventplan.domain.events import Data
from eventplan.domain.state import Changes, PlanState
from eventplan.store.store import Store
from eventplan.vcs.trees import FILE, Files, Trees, check_path, mode_of, parents_of
from eventplan.views.status import SubplanStatus, failed_attempts
from eventplan.workers.base import Tell, Threads, Workers

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

FileMap = Mapping[str, str | bytes | None]


@dataclass(slots=True)
class SubplanOutput:
    """What an executor wrote: a content for each path, or None to delete it.

    The files count from the plan's base, unless `base` names another tree, such as `status.tree`.
    `error`, written "Type: message", fails the attempt as raising that type would.
    """

    files: FileMap = field(default_factory=dict)
    error: str | None = None
    base: str | None = None


Executor = Callable[[SubplanStatus], SubplanOutput | Awaitable[SubplanOutput]]


def store_files(trees: Trees, base: str, files: FileMap) -> Changes:
    """Store the contents, and return the changes to `base`. A file keeps its mode."""
    changes: Changes = {}
    for path, content in files.items():
        old = trees.file(base, check_path(path))
        if not isinstance(content, str | bytes | None):
            raise ValidationError(f"the content of {path} is a {type(content).__name__}", "use str, bytes or None.")
        data = content.encode() if isinstance(content, str) else content
        changes[path] = None if data is None else trees.blob(data, mode_of(old) if old else FILE)
    for path in [path for path, entry in changes.items() if entry]:
        if clash := next((parent for parent in parents_of(path) if changes.get(parent)), None):
            raise ValidationError(f"{clash} cannot be both a file and a folder")
        # A file takes the place of a folder of its name, and a folder that of a file.
        changes |= {inner: None for inner, _ in trees.files(trees.subtree(base, path), f"{path}/")}
        changes |= {parent: None for parent in parents_of(path) if trees.file(base, parent)}
    return changes


class FunctionWorkers(Workers):
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._threads = Threads()
        self._cancelled: dict[Key, threading.Event] = {}
        self._tasks: dict[Key, Future[SubplanOutput]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._mutex = threading.Lock()

    def open(self, store: Store, plan: PlanState, tell: Tell) -> list[Data]:
        self._trees, self._plan, self._tell = store.trees, plan, tell
        return []

    def launch(self, job: Job) -> None:
        name, attempt = job.key
        sub = self._plan.subplans[name]
        status = SubplanStatus(name, "processing", attempt, failed_attempts(sub), needs=list(sub.needs), tree=job.tree)
        status.files = Files(self._trees, job.tree)
        status.cancelled = self._cancelled[job.key] = threading.Event()
        self._threads.submit(partial(self._call, job.key, status))

    def _call(self, key: Key, status: SubplanStatus) -> Callable[[], object]:
        if self._plan.settings["timeout_seconds"]:
            self._tell(Began(key))
        try:
            output = self._executor(status)
            if not isinstance(output, SubplanOutput) and inspect.isawaitable(output):
                output = self._await(key, output)
            ended = self._read(key, output) if key in self._cancelled else Ended(key)
        except BaseException as error:
            ended = Ended(key, error=describe(error))
        return partial(self._report, ended)

    def _read(self, key: Key, output: object) -> Ended:
        if not isinstance(output, SubplanOutput):
            raise ValidationError(f"the executor returned {type(output).__name__}, not a SubplanOutput")
        if output.error is not None:
            return Ended(key, error=str(output.error))
        base = output.base or self._plan.base
        self._trees.entries(base)  # fails the attempt, and not the run, if there is no such tree
        return Ended(key, base=base, tree=self._trees.write(base, store_files(self._trees, base, output.files)))

    def _await(self, key: Key, result: Awaitable[SubplanOutput]) -> SubplanOutput:
        import asyncio

        async def wait() -> SubplanOutput:
            return await result

        # One loop for the whole run, so that executors can share clients and locks.
        with self._mutex:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._run_loop, args=[self._loop], daemon=True).start()
        task = self._tasks[key] = asyncio.run_coroutine_threadsafe(wait(), self._loop)
        try:
            if key not in self._cancelled:
                task.cancel()
            return task.result()
        finally:
            del self._tasks[key]

    @staticmethod
    def _run_loop(loop: "asyncio.AbstractEventLoop") -> None:
        import asyncio

        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.get_loop().run_forever()

    def _report(self, ended: Ended) -> None:
        if self._cancelled.pop(ended.key, None):
            self._tell(ended)

    def stop(self, key: Key) -> None:
        if cancelled := self._cancelled.pop(key, None):
            cancelled.set()
            if task := self._tasks.get(key):
                task.cancel()
            self._tell(Ended(key))

    def close(self) -> None:
        for key in list(self._cancelled):
            self.stop(key)
        self._threads.close(wait=False)
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)
