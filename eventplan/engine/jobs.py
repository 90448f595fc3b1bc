"""From an effect to the job that a worker gets, and from a worker's result back."""

import importlib.util
import os
import sys
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from eventplan.actors.job import Job
from eventplan.actors.prompt import compose
from eventplan.domain import events as ev
from eventplan.domain.candidates import Candidate, Origin, Revision, Standing
from eventplan.domain.commands import Command, Ended
from eventplan.domain.effects import RunAmendment, RunAttempt, RunBuild, RunCheck, Stop
from eventplan.domain.errors import missing_extra
from eventplan.domain.failure import FailureKind
from eventplan.domain.ids import AttemptKey, JobKey, TreeId
from eventplan.domain.patterns import matcher
from eventplan.domain.secrets import Secrets, secrets_of
from eventplan.domain.state import AttemptState, PlanState
from eventplan.domain.work import Lent, MergeStrategy, OnlyChecks, Spec, param_variable
from eventplan.engine import feedback
from eventplan.engine.inbox import Inbox
from eventplan.engine.reuse import Reuser
from eventplan.engine.spawning import read_spawn
from eventplan.store.secrets import in_the_environment, note_secrets
from eventplan.store.store import Store
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.patches import patch, size_of
from eventplan.vcs.trees import Trees
from eventplan.workers.base import Workers

if TYPE_CHECKING:
    from eventplan.engine.tracing import Tracing

_OTEL_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_TRACES_EXPORTER")


def plain_job(plan: PlanState, key: JobKey, tree: TreeId, spec: Spec) -> Job:
    settings = plan.settings
    params = {param_variable(name): value for name, value in settings.params.items()}
    env = {**settings.env, **spec.env, **params, "EVENTPLAN_PLAN": plan.id}
    if isinstance(key, AttemptKey):
        env["EVENTPLAN_SUBPLAN"] = key.subplan
        env["EVENTPLAN_ATTEMPT"] = str(key.attempt)
    if spec.item is not None:
        env["EVENTPLAN_ITEM"] = spec.item
    if repository := plan.created.repository:
        env["EVENTPLAN_REPOSITORY"] = params["EVENTPLAN_REPOSITORY"] = repository.name
    job = Job(key, tree, spec, env, [*settings.secrets, *spec.secrets])
    job.protect = [*settings.protected, *spec.protect]
    job.assets = plan.created.assets
    job.prepare = settings.prepare
    job.plan_env = settings.env | params
    job.clean = bool(settings.prepare or settings.needs_none)
    job.masked = plan.secret_names
    job.plan_secrets = settings.secrets
    job.confinement = settings.confinement_of(spec)
    job.kept = plan.kept_for(plan.subplans[key.subplan]) if isinstance(key, AttemptKey) else ()
    return job


def _attempt_job(plan: PlanState, trees: Trees, key: AttemptKey, tree: TreeId) -> Job:
    sub = plan.subplans[key.subplan]
    if sub.spec.work is Lent.EXECUTOR:  # a function has no environment and no sandbox
        return Job(key, tree, sub.spec)
    job = plain_job(plan, key, tree, spec := sub.spec.of(rival := sub.attempt(key.attempt).rival))
    if len(sub.attempts) == 1 and not (spec.agent or sub.mends):
        return job
    ended = AttemptState.ERRORED, AttemptState.COMPLETE
    earlier = [attempt for attempt in sub.attempts if attempt.state in ended and attempt.rival == rival]
    last = earlier[-1] if earlier else None
    failure = feedback.of_attempt(trees, spec, last) if last else None
    broken = feedback.of_checks(trees, plan, sub)
    job.feedback = "\n".join(filter(None, [failure, broken]))
    job.mends = bool(sub.mends)
    if last and last.failure and last.start_tree == tree and _keeps_edits(spec, last.failure.kind):
        job.continue_from = last.tree
        job.mends = job.mends or last.tree != tree
    if spec.agent and job.continue_from:
        job.prompt = compose(plan.settings, spec, failure, broken=broken)
    elif spec.agent:
        earlier_diff = patch(trees, *sub.revision).decode(errors="replace") if sub.revision else None
        job.prompt = compose(plan.settings, spec, None, earlier_diff, broken=broken)
    return job


def _keeps_edits(spec: Spec, kind: FailureKind) -> bool:
    if spec.keep_edits is None:
        return spec.agent is not None and kind is FailureKind.CHECK
    # An edit that was forbidden would fail every later attempt too.
    return spec.keep_edits and kind is not FailureKind.INVALID


def _amendment_job(plan: PlanState, effect: RunAmendment) -> Job:
    job = plain_job(plan, effect.key, effect.revision.base, effect.spec)
    job.continue_from = effect.revision.tree
    job.env["EVENTPLAN_SUBPLAN"] = effect.subplan
    job.env["EVENTPLAN_ATTEMPT"] = str(len((sub := plan.subplans[effect.subplan]).attempts) + 1)
    job.kept = (*plan.kept_for(sub), *filter(None, [effect.kept]))
    job.mends = True
    if effect.spec.agent:
        job.prompt = compose(
            plan.settings, effect.spec, earlier_task=None if effect.resolves else sub.winning_spec.prompt
        )
    return job


def start_of_build(trees: Trees, merger: Merger, plan: PlanState, name: str, tree: TreeId) -> TreeId | None:
    sub = plan.subplans[name]
    assert sub.revision is not None
    changed = trees.diff(sub.revision.tree, tree)
    inputs = sub.winning_spec.inputs
    if not (changed if inputs is None else any(map(matcher(inputs), changed))):
        return None
    if name in plan.amendments:  # it would not make an amendment's edits again
        return tree
    # Its own are taken back, as it will make them again.
    undoing = Revision(sub.revision.tree, sub.revision.base)
    return merger.using(MergeStrategy.GIT_THREE_WAY).clean_tree(Candidate(tree, [undoing])) or tree


def _build_job(plan: PlanState, effect: RunBuild) -> Job:
    sub = plan.subplans[effect.subplan]
    job = plain_job(plan, effect.key, effect.tree, replace(sub.winning_spec, checks=[], score=None, writes=[]))
    job.env["EVENTPLAN_SUBPLAN"] = sub.name
    job.env["EVENTPLAN_ATTEMPT"] = str(sub.made_by or 1)
    job.kept = effect.kept
    job.protect = []
    return job


class Jobs:
    """A run's workers, and the jobs that they have."""

    def __init__(self, store: Store, plan: PlanState, inbox: Inbox, make_workers: Callable[[], Workers]) -> None:
        self._store = store
        self._plan = plan
        self._inbox = inbox
        self._make_workers = make_workers
        self._workers: Workers | None = None
        self._origin: Origin | None = None
        self._set_up: list[ev.Fact] = []
        self._launched: dict[JobKey, tuple[Job, Spec]] = {}
        self._tracing: Tracing | None = None
        self._secrets = Secrets()

    @cached_property
    def reuser(self) -> Reuser:
        return Reuser(self._store, self._plan)

    def open(self, origin: Origin) -> list[ev.Fact]:
        if origin != self._origin:
            if self._workers:
                self._workers.close()
            self._secrets = in_the_environment(self._plan)
            self._workers = self._make_workers()
            self._origin = origin
            self._set_up = [*self._workers.open(self._store, self._plan, origin, self._heard), *self._start_tracing()]
        return self._set_up

    def _start_tracing(self) -> list[ev.Fact]:
        export = any(map(os.environ.get, _OTEL_VARIABLES)) and os.environ.get("OTEL_TRACES_EXPORTER") != "none"
        if export and not all(map(importlib.util.find_spec, ("opentelemetry", "opentelemetry.sdk"))):
            return [ev.WarningRaised(message=str(missing_extra("otel", "Exporting spans")))]
        if self._tracing is None and (export or "opentelemetry.sdk.trace" in sys.modules):
            from eventplan.engine.tracing import Tracing

            self._tracing = Tracing(self._plan, export)
        return []

    def perform(self, effect: RunAttempt | RunCheck | RunBuild | RunAmendment | Stop) -> None:
        assert self._workers is not None
        if isinstance(effect, Stop):
            return self._workers.stop(effect.key)
        if isinstance(effect, RunAttempt):
            job = _attempt_job(self._plan, self._store.trees, *effect)
        elif isinstance(effect, RunAmendment):
            job = _amendment_job(self._plan, effect)
        elif isinstance(effect, RunBuild):
            job = _build_job(self._plan, effect)
        else:
            job = plain_job(self._plan, effect.key, effect.tree, Spec(checks=[effect.command]))
            job.kept = effect.kept
        if job.spec.secrets:  # one that was spawned may name its own
            self._secrets = Secrets(self._secrets | secrets_of(self._plan.settings, [job.spec], os.environ))
        if self._tracing:
            self._tracing.launched(job)
        whole = self._plan.subplans[effect.key.subplan].spec if isinstance(effect, RunAttempt) else job.spec
        self._launched[job.key] = job, whole
        self._inbox.jobs_running += 1
        if not job.spec.actor:
            return self._workers.launch(job)
        with self._inbox.leaving_signals():
            self._workers.launch(job)

    def _heard(self, news: Command | BaseException) -> None:
        """On the worker's thread, so that reading what an attempt spawned never holds up the loop."""
        try:
            if isinstance(news, Ended):
                job, whole = self._launched.pop(news.key)
                if (whole.rivals or whole.score) and news.tree:
                    news.standing = Standing(
                        score=news.score, **size_of(self._store.trees, job.tree, news.tree)._asdict()
                    )
                if news.tree and self._secrets and not isinstance(job.spec.work, OnlyChecks):
                    note_secrets(self._store, self._secrets, Revision(job.start, news.tree), news)
                if isinstance(job.key, AttemptKey) and news.failure is None and not isinstance(job.spec.work, Lent):
                    news.reuse_key = self.reuser.key(job.key.subplan, whole, job.tree, job.kept)
                    read_spawn(self._plan.settings, self._store.trees, job.key.subplan, job.spec, news)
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
