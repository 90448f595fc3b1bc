"""Handing jobs to a run's workers, and their results back."""

import importlib.util
import os
import sys
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

from eventplan.actors.job import Job
from eventplan.domain import events as ev
from eventplan.domain.candidates import Kept, Origin, Revision, Standing
from eventplan.domain.commands import Command
from eventplan.domain.effects import RunJob, Stop
from eventplan.domain.errors import missing_extra
from eventplan.domain.ids import JobKey, TreeId
from eventplan.domain.news import Ended
from eventplan.domain.secrets import Secrets, secrets_of
from eventplan.domain.state import PlanState
from eventplan.domain.surroundings import Surroundings, surroundings_of
from eventplan.domain.work import OnlyChecks, Spec
from eventplan.engine.inbox import Inbox
from eventplan.engine.performing.building import job_for
from eventplan.engine.performing.reuse import Reuser, leave_landed_files
from eventplan.engine.performing.spawning import read_spawn
from eventplan.store.secrets import in_the_environment, note_secrets
from eventplan.store.spending import campaigns_objection
from eventplan.store.store import Store
from eventplan.vcs.patches import size_of
from eventplan.workers.base import Till, Workers

if TYPE_CHECKING:
    from eventplan.engine.tracing import Tracing

_OTEL_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_TRACES_EXPORTER")


def _given(job: Job, ended: Ended) -> tuple[Kept, ...]:
    """A reviewer also has what the work itself kept."""
    return job.kept[:-1] if job.reviews and ended.kept else job.kept


class Jobs:
    """A run's workers, and the jobs that they have."""

    def __init__(self, store: Store, plan: PlanState, inbox: Inbox, make_workers: Callable[[], Workers]) -> None:
        self._store = store
        self._plan = plan
        self._inbox = inbox
        self._make_workers = make_workers
        self._workers: Workers | None = None
        self._around: Surroundings | None = None
        self._set_up: list[ev.Fact] = []
        self._launched: dict[JobKey, tuple[Job, Spec, RunJob]] = {}
        self._tracing: Tracing | None = None
        self._secrets = Secrets()

    @cached_property
    def reuser(self) -> Reuser:
        return Reuser(self._store, self._plan)

    def open(self, origin: Origin | None) -> list[ev.Fact]:
        if self._around and origin in (None, self._around.origin):
            return self._set_up
        if self._workers:
            self._workers.close()
        self._secrets = in_the_environment(self._plan)
        self._workers = self._make_workers()
        self._workers.require_able(self._plan)
        self._workers.till = Till(partial(campaigns_objection, self._store, self._plan), self._inbox.flush)
        self._around = surroundings_of(self._plan, origin or self._plan.origin)
        self._set_up = self._workers.open(self._store, self._plan, self._around, self._heard)
        self._set_up += self._start_tracing()
        return self._set_up

    def _start_tracing(self) -> list[ev.Fact]:
        export = any(map(os.environ.get, _OTEL_VARIABLES)) and os.environ.get("OTEL_TRACES_EXPORTER") != "none"
        if export and not all(map(importlib.util.find_spec, ("opentelemetry", "opentelemetry.sdk"))):
            return [ev.WarningRaised(message=str(missing_extra("otel", "Exporting spans")))]
        if self._tracing is None and (export or "opentelemetry.sdk.trace" in sys.modules):
            from eventplan.engine.tracing import Tracing

            self._tracing = Tracing(self._plan, export)
        return []

    def salvage(self, keys: list[JobKey]) -> dict[JobKey, TreeId]:
        assert self._workers is not None
        left = self._workers.salvage()
        found = {}
        for key in left.keys() & keys:
            ended = Ended(key)
            start = self._plan.subplans[key.subplan].attempt(key.number).start_tree
            note_secrets(self._store, self._secrets, Revision(start, left[key]), ended)
            if ended.failure is None and left[key] != start:
                found[key] = left[key]
        return found

    def perform(self, effect: RunJob | Stop) -> None:
        assert self._workers is not None
        assert self._around is not None
        if isinstance(effect, Stop):
            return self._workers.stop(effect.key)
        if self._workers.has_sandboxes:
            job = job_for(self._plan, self._store.trees, self._around, effect)
        else:
            job = Job(effect.key, effect.tree, effect.spec, self._around)
        if job.spec.secrets:  # one that was spawned may name its own
            self._secrets = Secrets(self._secrets | secrets_of(self._plan.settings, [job.spec], os.environ))
        if self._tracing:
            self._tracing.launched(job)
        whole = self._plan.subplans[effect.key.subplan].spec if effect.key.is_attempt else job.spec
        self._launched[job.key] = job, whole, effect
        self._inbox.jobs_running += 1
        if self._workers.blocks:
            with self._inbox.leaving_signals():
                self._workers.launch(job)
        else:
            self._workers.launch(job)

    def _heard(self, news: Command | BaseException) -> None:
        """On the worker's thread, so that reading what an attempt spawned never holds up the loop."""
        try:
            if isinstance(news, Ended):
                job, whole, order = self._launched.pop(news.key)
                if order.reviews:
                    news.take_on(order.reviews.worked)
                elif (whole.rivals or whole.score) and news.tree:
                    news.standing = Standing(
                        score=news.score, **size_of(self._store.trees, job.tree, news.tree)._asdict()
                    )
                if news.tree and self._secrets and not (order.reviews or isinstance(job.spec.work, OnlyChecks)):
                    note_secrets(self._store, self._secrets, Revision(job.start, news.tree), news)
                if job.key.is_attempt and news.failure is None and self._workers and self._workers.has_sandboxes:
                    news.reuse_key = self.reuser.key(job.key.subplan, whole, job.tree, _given(job, news))
                    task = order.reviews.task if order.reviews else job.spec
                    leave_landed_files(self._store.trees, self._plan, job.tree, news)
                    read_spawn(self._plan.settings, self._store.trees, job.key.subplan, task, news)
                if self._tracing:
                    self._tracing.ended(news)
        except BaseException as error:
            news = error
        self._inbox.put(news)

    def close(self) -> None:
        try:
            if self._workers:
                self._workers.close()
        finally:
            if self._tracing:
                self._tracing.close()
