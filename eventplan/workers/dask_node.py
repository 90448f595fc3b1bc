"""What runs on a Dask worker: it fetches the objects that it lacks, runs the attempt, and returns what changed."""

import asyncio
import os
import pickle
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import distributed

from eventplan.actors.attempt import AttemptRun
from eventplan.actors.job import Job
from eventplan.domain.ids import EMPTY, JobKey, TreeId
from eventplan.domain.news import Began, Ended, Reported
from eventplan.sandbox.blueprint import Blueprint
from eventplan.sandbox.resources import Registry
from eventplan.sandbox.running.processes import Stopper, end_marked
from eventplan.sandbox.sandboxes import Sandboxes
from eventplan.store.location import cache_folder
from eventplan.vcs.disk import remove, write_tree
from eventplan.vcs.objects import Objects
from eventplan.vcs.trees import Trees, hash_of, is_folder

BATCH_BYTES = 8 << 20
_ABANDONED_SECONDS = 600


@dataclass
class Run:
    """What a worker needs to know about a plan. `included` holds a tree of each blueprint's ignored files."""

    marker: str
    blueprints: list[Blueprint]
    registry: Registry
    included: list[TreeId]


class _Node:
    """One worker's cache of trees, and its sandboxes for each plan that it is serving."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.trees = Trees(Objects(folder / "trees", durable=False))
        self.mutex = threading.Lock()
        self.runs: dict[str, Sandboxes] = {}
        self.busy: dict[str, str] = {}
        self.used_at: dict[str, float] = {}
        # For each run: the agents that were stopped, with the files that they began from and those that they left.
        self.stopped: dict[str, dict[JobKey, tuple[TreeId, TreeId]]] = {}

    def forget(self, marker: str) -> None:
        self.used_at.pop(marker, None)
        if sandboxes := self.runs.pop(marker, None):
            sandboxes.close()
        remove(self.folder / marker)


_nodes: dict[str, _Node] = {}
_mailboxes: dict[str, "queue.SimpleQueue[list[tuple[str, bytes]]]"] = {}


def deliver(token: str, objects: list[tuple[str, bytes]]) -> None:
    if token in _mailboxes:
        _mailboxes[token].put(objects)


class Salvaged(NamedTuple):
    key: JobKey
    start: TreeId
    tree: TreeId
    objects: list[tuple[str, bytes]]


def _salvaged(trees: Trees, key: JobKey, start: TreeId, tree: TreeId) -> Salvaged:
    return Salvaged(key, start, tree, [(name, trees.objects.packed(name)) for name in trees.added_objects(start, tree)])


async def release(marker: str, end_processes: bool, dask_worker: distributed.Worker) -> list[Salvaged]:
    """After a crash, returns what the dead runner's agents had written."""

    def work() -> list[Salvaged]:
        stopped = {}
        if end_processes:
            end_marked(marker)
        if node := _nodes.get(dask_worker.local_directory):
            deadline = time.monotonic() + 15
            while marker in node.busy.values() and time.monotonic() < deadline:
                time.sleep(0.05)
            with node.mutex:
                node.forget(marker)
            stopped = node.stopped.pop(marker, {})
        return [_salvaged(node.trees, key, *trees) for key, trees in stopped.items()] if node and end_processes else []

    return await asyncio.to_thread(work)


def batches(objects: Objects, names: Iterable[str]) -> Iterator[list[tuple[str, bytes]]]:
    batch = []
    size = 0
    for name in names:
        batch.append((name, objects.packed(name)))
        if (size := size + len(batch[-1][1])) > BATCH_BYTES:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def result_objects(trees: Trees, job: Job, ended: Ended) -> list[str]:
    """What a worker sends back, and so what the runner must have received."""
    kept = trees.added_objects(EMPTY, ended.kept.tree if ended.kept else EMPTY)
    return [*trees.added_objects(job.start, ended.tree or job.start), *kept, *filter(None, [ended.spawn])]


class _AbandonedError(Exception):
    pass


class _Task:
    def __init__(self, channel: str) -> None:
        self._worker = worker = distributed.get_worker()
        self._key = worker.get_current_task()
        self._node = _nodes.setdefault(worker.local_directory, _Node(Path(worker.local_directory, "eventplan")))
        self._up = distributed.Queue(channel, client=distributed.get_client(), maxsize=16)
        self._token = os.urandom(8).hex()
        self._mailbox = _mailboxes[self._token] = queue.SimpleQueue()
        self._stopper = Stopper()
        self._over = threading.Event()
        self._unheard = False

    def _watch(self) -> None:
        """Dask cancels the task when the runner asks, and also when the runner dies."""
        while not self._over.wait(0.05):
            task = self._worker.state.tasks.get(self._key)
            if task is None or task.state == "cancelled":
                self._stopper.stop()
                return

    def _send(self, *message: object) -> None:
        while not self._unheard:
            with suppress(TimeoutError):
                self._up.put((self._token, *message), timeout="2s")
                return
            self._unheard = self._stopper.requested

    def _tell(self, stimulus: Began | Reported) -> None:
        if isinstance(stimulus, Began):
            self._send("began")
        else:
            self._send("reported", pickle.dumps(stimulus))

    def _receive(self) -> list[tuple[str, bytes]]:
        while not self._stopper.requested:
            with suppress(queue.Empty):
                return self._mailbox.get(timeout=0.05)
        raise _AbandonedError

    def _fetch(self, roots: list[TreeId]) -> None:
        """Ask for what is missing, a level at a time. Folders are kept last, so having one means having all of it."""
        objects = self._node.trees.objects
        folders = Trees(Objects(None))
        levels: list[list[str]] = []
        wanted: dict[str, bool] = {name: True for name in roots if name != EMPTY and name not in objects}
        while wanted:
            self._send("want", list(wanted))
            missing = set(wanted)
            while missing:
                for name, packed in self._receive():
                    (folders.objects if wanted[name] else objects).put_packed(name, packed)
                    missing.discard(name)
            levels.append([name for name, folder in wanted.items() if folder])
            entries = [entry for name in levels[-1] for entry in folders.entries(TreeId(name)).values()]
            wanted = {hash_of(entry): is_folder(entry) for entry in entries if hash_of(entry) not in objects}
        for name in (name for level in reversed(levels) for name in level):
            objects.put_packed(name, folders.objects.packed(name))
        objects.flush()

    def _sandboxes(self, run: Run) -> Sandboxes:
        node = self._node
        for marker, used_at in list(node.used_at.items()):
            if marker not in node.busy.values() and used_at < time.monotonic() - _ABANDONED_SECONDS:
                node.forget(marker)
        if run.marker not in node.runs:
            blueprints = []
            for number, (blueprint, tree) in enumerate(zip(run.blueprints, run.included, strict=True)):
                folder = node.folder / run.marker / str(number)
                write_tree(node.trees, tree, folder)
                carried = {path: str(folder / path) for path, _ in node.trees.files(tree)}
                for file in carried.values():
                    # Times do not travel, and a target that may be stale must not pass for up to date.
                    os.utime(file, (1, 1), follow_symlinks=False)
                blueprints.append(replace(blueprint, carried=carried))
            node.runs[run.marker] = Sandboxes(node.trees, run.marker, node.folder / "cache", cache_folder())
            node.runs[run.marker].use(blueprints, run.registry)
        return node.runs[run.marker]

    def perform(self, run: Run, job: Job) -> None:
        node = self._node
        node.busy[self._token] = run.marker
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            self._send("hello", f"{self._worker.name}", self._worker.address)
            self._receive()  # the runner's leave to begin: Dask may be running this task a second time
            with node.mutex:
                self._fetch([*job.trees, *(blueprint.base for blueprint in run.blueprints), *run.included])
                sandboxes = self._sandboxes(run)
            ended = AttemptRun(
                job, sandboxes, lambda data: self._send("output", data), self._tell, self._stopper
            ).perform()
            if job.spec.agent and job.key.is_attempt and ended.lost and ended.tree and not job.reviews:
                node.stopped.setdefault(run.marker, {})[job.key] = job.start, ended.tree
            for batch in batches(node.trees.objects, dict.fromkeys(result_objects(node.trees, job, ended))):
                self._send("objects", batch)
            self._send("ended", pickle.dumps(ended))
        except _AbandonedError:
            self._send("abandoned")
        finally:
            self._over.set()
            node.used_at[run.marker] = time.monotonic()
            del _mailboxes[self._token], node.busy[self._token]
            self._up.close()


def perform(channel: str, run: Run, job: Job) -> None:
    _Task(channel).perform(run, job)
