"""Attempts on a Dask cluster: the runner's side. Each attempt is a task, and talks back through a Dask queue."""

import logging
import os
import pickle
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import distributed

from eventplan.actors.job import Job
from eventplan.domain import events as ev
from eventplan.domain.errors import ConfigurationError, StoreError
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import EMPTY, JobKey, TreeId
from eventplan.domain.news import Began, Ended
from eventplan.domain.state import PlanState
from eventplan.domain.surroundings import Surroundings
from eventplan.sandbox.boundaries import Boundaries
from eventplan.sandbox.drawing import draw_blueprints
from eventplan.sandbox.running.processes import Stopper
from eventplan.vcs.disk import store_file
from eventplan.vcs.objects import Objects
from eventplan.vcs.trees import Trees
from eventplan.workers import dask_node
from eventplan.workers.sandboxed import SandboxedWorkers, chosen

CONNECT_SECONDS = 5
# How long a stopped attempt's worker has to answer, before it counts as lost.
_STOP_SECONDS = 30
_TICK_SECONDS = 0.25


@contextmanager
def connect(workers: object) -> Iterator[distributed.Client]:
    """A client for "dask", "dask://HOST:PORT", "tls://HOST:PORT" or a Client, once its workers prove fit."""
    with ExitStack() as stack:
        if isinstance(workers, distributed.Client):
            client = workers
        elif workers == "dask":
            # Silent, because a worker logs a traceback if its last heartbeat meets the cluster's shutdown.
            options: dict[str, Any] = {"dashboard_address": None, "silence_logs": logging.CRITICAL, "host": "127.0.0.1"}
            cluster = stack.enter_context(distributed.LocalCluster(n_workers=2, threads_per_worker=2, **options))
            client = stack.enter_context(distributed.Client(cluster, set_as_default=False))
        else:
            address = str(workers).replace("dask://", "", 1)
            try:
                client = stack.enter_context(distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False))
            except (OSError, ValueError, TypeError, RuntimeError) as error:
                hint = "check the address, and that `dask scheduler` is running there."
                raise ConfigurationError(f"cannot reach a Dask scheduler at {workers}: {error}", hint) from None
        _check_workers(client)
        yield client


def _check_workers(client: distributed.Client) -> None:
    # Local, so that it is sent by value and runs where eventplan cannot be imported.
    def installed() -> str | None:
        import importlib.metadata
        import importlib.util

        return importlib.metadata.version("eventplan") if importlib.util.find_spec("eventplan") else None

    try:
        client.wait_for_workers(1, timeout=CONNECT_SECONDS)
    except TimeoutError:
        raise ConfigurationError("the Dask cluster has no workers", "start one with `dask worker`.") from None
    ours = version("eventplan")
    for address, theirs in client.run(installed, on_error="return").items():
        if theirs != ours:
            has = f"has eventplan {theirs}" if isinstance(theirs, str) else "does not have eventplan"
            raise ConfigurationError(f"the worker at {address} {has}", f"install eventplan {ours} on every worker.")


def check_resources(client: distributed.Client, name: str, wanted: dict[str, float]) -> None:
    offers = [worker["resources"] for worker in client.scheduler_info(n_workers=-1)["workers"].values()]
    if not any(all(offer.get(key, 0) >= amount for key, amount in wanted.items()) for offer in offers):
        asked = ",".join(f"{key}={amount:g}" for key, amount in wanted.items())
        hint = f"start one with `dask worker --resources {asked}`."
        raise ConfigurationError(f'no worker has the resources that subplan "{name}" asks for', hint)


@contextmanager
def _ticking(messages: Any) -> Iterator[None]:
    """Wake a queue's reader now and then. A read that times out would put a traceback in the scheduler's log."""
    done = threading.Event()

    def tick() -> None:
        with suppress(OSError, RuntimeError, CancelledError):  # the reader meets the same failure
            while not done.wait(_TICK_SECONDS):
                messages.put((None, "tick"))

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(_TICK_SECONDS)
        while thread.is_alive():  # it waits for room in the queue
            messages.get(batch=True)
            thread.join(_TICK_SECONDS)


class DaskWorkers(SandboxedWorkers):
    def __init__(self, boundaries: Boundaries, client: distributed.Client) -> None:
        super().__init__(boundaries)
        self._client = client
        # Ignored files that the plan names travel as trees, but never through the store.
        self._included = Trees(Objects(None))
        self._salvaged: list[dask_node.Salvaged] = []

    def _connect(self, plan: PlanState, around: Surroundings, after_crash: bool) -> list[ev.Fact]:
        if after_crash:
            released = self._client.run(dask_node.release, self._marker, True, on_error="ignore")
            self._salvaged = [one for found in released.values() for one in found]
        blueprints = draw_blueprints(self._boundaries, self._store, around, plan.settings.checks, None)
        included = []
        for blueprint in blueprints:
            files = {
                path: store_file(self._included, source, os.lstat(source)) for path, source in blueprint.carried.items()
            }
            included.append(self._included.write(EMPTY, files))
            blueprint.history = blueprint.history.portable()
            blueprint.carried = {}
            blueprint.times = {}
            blueprint.included = dict.fromkeys(blueprint.included, "")
            blueprint.drawn_ns = 0
            # A worker has the base, and not the user's files.
            blueprint.checkout = blueprint.base
            if blueprint.is_checkout and any(re.search(r"\bgit\b", check) for check in plan.settings.checks):
                blueprint.caveats.append("On a cluster, git sees only the files: none of your history, refs or config.")
            # A worker has no project folder for an overlay to appear at.
            blueprint.strategy = "copy_on_write" if blueprint.strategy == "overlay" else blueprint.strategy
        self._run = dask_node.Run(self._marker, blueprints, self._boundaries.registry, included)
        return [chosen(blueprint, "on each Dask worker") for blueprint in blueprints]

    def salvage(self) -> dict[JobKey, TreeId]:
        trees = self._store.trees
        found = {}
        for key, start, tree, objects in self._salvaged:
            with suppress(StoreError):
                for name, packed in objects:
                    trees.objects.put_packed(name, packed)
                if all(name in trees.objects for name in trees.added_objects(start, tree)):
                    found[key] = tree
        return found

    def _perform(self, job: Job, on_output: Callable[[bytes], None], stopper: Stopper) -> Ended:
        named = {name: os.environ[name] for name in job.secrets if name in os.environ}
        job = replace(job, env=named | job.env)
        channel = f"eventplan-{os.urandom(8).hex()}"
        try:
            messages = distributed.Queue(channel, client=self._client, maxsize=16)
            options = {"key": channel, "resources": job.spec.worker_resources or None}
            task = self._client.submit(dask_node.perform, channel, self._run, job, **options)
            try:
                with _ticking(messages):
                    return self._converse(job, task, messages, on_output, stopper)
            finally:
                task.cancel()
                messages.close()
        except (OSError, distributed.client.ClosedClientError, CancelledError) as error:
            hint = "start the scheduler again, then run `eventplan resume --workers ...`."
            raise StoreError(f"lost the Dask scheduler: {error}", hint) from None

    def _converse(
        self, job: Job, task: Any, messages: Any, on_output: Callable[[bytes], None], stopper: Stopper
    ) -> Ended:
        token = name = address = stopped_at = None
        quiet = False
        # Held apart until every object is accounted for.
        received: list[tuple[str, bytes]] = []
        while True:
            if stopper.requested and stopped_at is None:
                task.cancel()
                stopped_at = time.monotonic()
            if stopped_at and (token is None or time.monotonic() > stopped_at + _STOP_SECONDS):
                return Ended(job.key, worker=name)
            sender, kind, *payload = messages.get()
            if kind == "tick":
                # Only after a whole quiet tick, so that what a dying worker still sent is read first.
                cancelled = task.status == "cancelled" and stopped_at is None  # by another client
                if quiet and (cancelled or (address and address not in self._client.nthreads())):
                    return Ended(job.key, worker=name, lost=True)
                if task.status == "error":
                    error = task.exception()
                    return Ended(
                        job.key, Failure.of(error), worker=name, lost=isinstance(error, distributed.KilledWorker)
                    )
                quiet = True
                continue
            quiet = False
            if kind == "hello" and token is None:
                token = sender
                name, address = payload
                self._deliver(address, token, [])
            elif sender != token or kind == "abandoned":
                # Dask moved the task. A new attempt takes its place, so that the log tells which worker ran what.
                return Ended(job.key, worker=name, lost=True)
            elif kind == "want":
                for objects in (self._included.objects, self._store.trees.objects):
                    own = objects is self._included.objects
                    names = [item for item in payload[0] if (item in self._included.objects) == own]
                    for batch in dask_node.batches(objects, names):
                        self._deliver(address, token, batch)
            elif kind == "output":
                on_output(payload[0])
            elif kind == "objects":
                received += payload[0]
            elif kind == "ended":
                ended: Ended = pickle.loads(payload[0])
                ended.worker = name
                return self._accept(job, ended, received)
            else:
                self._tell(Began(job.key) if kind == "began" else pickle.loads(payload[0]))

    def _deliver(self, address: object, token: object, objects: list[tuple[str, bytes]]) -> None:
        # A worker that has gone is noticed by the next wait for a message.
        self._client.run(dask_node.deliver, token, objects, workers=[str(address)], on_error="ignore")

    def _accept(self, job: Job, ended: Ended, received: list[tuple[str, bytes]]) -> Ended:
        """Take a result only if each of its objects has arrived and matches its hash."""
        trees = self._store.trees
        try:
            for name, packed in received:
                trees.objects.put_packed(name, packed)
            for name in dask_node.result_objects(trees, job, ended):
                if name not in trees.objects:
                    raise StoreError(f"object {name} is missing")
        except StoreError as error:
            return Ended(
                job.key,
                Failure.because(FailureKind.WORKER, f"the result does not match its hash: {error}"),
                worker=ended.worker,
            )
        return ended

    def _disconnect(self) -> None:
        if self._client.status == "running":
            with suppress(OSError):
                self._client.run(dask_node.release, self._marker, False, on_error="ignore")
