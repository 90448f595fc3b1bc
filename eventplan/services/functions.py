"""Attempts as calls of a Python function in this process. It cannot be killed: it is told, and then ignored."""

import inspect
import queue
import threading
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

from eventplan.actors.job import Job
from eventplan.domain.errors import ValidationError
from eventplan.domain.events import Fact
from eventplan.domain.failure import Failure
from eventplan.domain.ids import Changes, JobKey, TreeId
from eventplan.domain.news import Began, Ended
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan
from eventplan.domain.surroundings import Surroundings
from eventplan.domain.work import Mode, Program
from eventplan.store.store import Store
from eventplan.vcs.trees import FILE, Files, Trees, check_path, mode_of, parents_of
from eventplan.workers.base import Tell, Workers

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

FileMap = Mapping[str, str | bytes | None]


@dataclass(slots=True)
class SubplanOutput:
    """What an executor wrote: a content for each path, or None to delete it.

    The files count from the plan's base with what its dependencies wrote, unless `base` names another tree.
    `error`, written "Type: message", fails the attempt as raising that type would.
    """

    files: FileMap = field(default_factory=dict)
    error: str | None = None
    base: TreeId | None = None


Status = TypeVar("Status")


def store_files(trees: Trees, base: TreeId, files: FileMap) -> Changes:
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


class FunctionWorkers(Workers, Generic[Status]):
    has_sandboxes = False
    program = Program.EXECUTOR

    def __init__(
        self,
        executor: Callable[[Status], SubplanOutput | Awaitable[SubplanOutput]],
        describe: Callable[[Subplan, Files, threading.Event], Status],
    ) -> None:
        self._executor = executor
        self._describe = describe
        self._cancelled: dict[JobKey, threading.Event] = {}
        self._tasks: dict[JobKey, Future[SubplanOutput]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._mutex = threading.Lock()
        self._calls: queue.SimpleQueue[tuple[Job, Status] | None] = queue.SimpleQueue()
        self._idle: list[None] = []

    def open(self, store: Store, plan: PlanState, around: Surroundings, tell: Tell) -> list[Fact]:
        self._trees = store.trees
        self._plan = plan
        self._tell = tell
        return []

    def launch(self, job: Job) -> None:
        cancelled = self._cancelled[job.key] = threading.Event()
        status = self._describe(self._plan.subplans[job.key.subplan], Files(self._trees, job.tree), cancelled)
        self._calls.put((job, status))
        if self._idle:
            self._idle.pop()
        else:
            # Not ThreadPoolExecutor, which Python waits for at exit: a stuck function must not hold the program.
            threading.Thread(target=self._serve, name="eventplan-worker", daemon=True).start()

    def _serve(self) -> None:
        while call := self._calls.get():
            ended = self._call(*call)
            self._idle.append(None)
            self._report(ended)
        self._calls.put(None)

    def _call(self, job: Job, status: Status) -> Ended:
        key = job.key
        if self._plan.settings.timeout_seconds:
            self._tell(Began(key))
        try:
            output = self._executor(status)
            if not isinstance(output, SubplanOutput) and inspect.isawaitable(output):
                output = self._await(key, output)
            return self._read(job, output) if key in self._cancelled else Ended(key)
        except BaseException as error:
            return Ended(key, Failure.of(error))

    def _read(self, job: Job, output: object) -> Ended:
        if not isinstance(output, SubplanOutput):
            raise ValidationError(f"the executor returned {type(output).__name__}, not a SubplanOutput")
        if output.error is not None:
            return Ended(job.key, Failure.parse(str(output.error)))
        base = TreeId(output.base or self._base_for(job, output.files))
        self._trees.entries(base)  # fails the attempt, and not the run, if there is no such tree
        return Ended(job.key, base=base, tree=self._trees.write(base, store_files(self._trees, base, output.files)))

    def _base_for(self, job: Job, files: FileMap) -> TreeId:
        """A sequential subplan also sees those before it, but what it writes over their lines is a collision."""
        plan = self._plan
        sub = self._plan.subplans[job.key.subplan]
        if plan.settings.mode is not Mode.SEQUENTIAL or sub.turn.on_top:
            return job.tree
        differing = [path for path in files if self._trees.file(plan.base, path) != self._trees.file(job.tree, path)]
        if not differing:
            return job.tree
        needed = {path for need in plan.ancestors([sub]) for path in need.changes or ()}
        return self._trees.write(job.tree, {p: self._trees.file(plan.base, p) for p in differing if p not in needed})

    def _await(self, key: JobKey, result: Awaitable[SubplanOutput]) -> SubplanOutput:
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

    def stop(self, key: JobKey) -> None:
        if cancelled := self._cancelled.pop(key, None):
            cancelled.set()
            if task := self._tasks.get(key):
                task.cancel()
            self._tell(Ended(key))

    def close(self) -> None:
        for key in list(self._cancelled):
            self.stop(key)
        self._calls.put(None)
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)
