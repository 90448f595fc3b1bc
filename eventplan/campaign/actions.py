"""What each command does to one repository. Each can be repeated, wherever it was cut short."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from eventplan.campaign.landing import Landing
from eventplan.campaign.template import Template
from eventplan.delivery.forges.records import PullRequest
from eventplan.domain import commands as cmd
from eventplan.domain import events as ev
from eventplan.domain.campaigns import Action, Member, published_to
from eventplan.domain.errors import PlanError
from eventplan.domain.moves import may_cancel, objection
from eventplan.domain.state import PlanState
from eventplan.engine import launch, loop
from eventplan.engine.clones import Clone
from eventplan.engine.performers import Means
from eventplan.sandbox.boundaries import Boundaries
from eventplan.sandbox.processes import Stopper
from eventplan.sandbox.sandboxes import Commons
from eventplan.store.store import Store
from eventplan.views.markdown import markdown
from eventplan.workers.sandboxed import LocalWorkers, SandboxedWorkers


class EmptyRepositoryError(Exception):
    pass


@dataclass
class Shared:
    """What all repositories have in common for the length of one command."""

    template: Template
    max_parallel: int
    client: Any = None
    dry_run: bool = False
    publish: cmd.Publish = field(default_factory=cmd.Publish)
    commons: Commons = field(default_factory=Commons)

    def __post_init__(self) -> None:
        self._slots = threading.Semaphore(self.max_parallel)

    def workers(self, boundaries: Callable[[], Boundaries]) -> SandboxedWorkers:
        if self.client:
            from eventplan.workers.dask_cluster import DaskWorkers

        made = (
            DaskWorkers(boundaries(), self.client) if self.client else LocalWorkers(boundaries(), commons=self.commons)
        )
        made.slots = self._slots
        return made


class Child:
    """One repository and its plan. Each action returns a note, if it left something undone or is a dry run."""

    def __init__(self, store: Store, member: Member, shared: Shared, stopper: Stopper) -> None:
        self._member = member
        self._shared = shared
        self._stopper = stopper
        self._clone = Clone(member.repository, stopper)
        self._store = store.used_from(self._clone.root)
        self.plan: PlanState = store.load(member.plan_id)

    def do(self, action: Action) -> str | None:
        if action is Action.CANCEL:
            self.cancel()
            return None
        with self._clone.held():
            if action in (Action.SYNC, Action.MERGE, Action.CLOSE):
                return self._on_the_forge(action)
            if action is Action.PUBLISH:
                return self._publish()
            self._run(retry=action is Action.RETRY)
        return None

    def _drive(self, *requests: cmd.Request, boundaries: Boundaries | None = None) -> None:
        describe = partial(markdown, self._store.trees)
        means = Means(boundaries, self._shared.workers, describe=describe, has_clone=True, stopper=self._stopper)
        try:
            self.plan = loop.drive(self._store, self._member.plan_id, requests, means)
        except BaseException:
            self.plan = self._store.load(self._member.plan_id)
            raise

    def _run(self, retry: bool) -> None:
        if self.plan.creation:
            self._clone.ensure(self.plan.origin.commit)
            if retry and not objection(self.plan, ev.PlanRetried):
                return self._drive(cmd.Retry(), cmd.CarryOn())
            return self._drive(cmd.CarryOn())
        if self._clone.update() is None:
            raise EmptyRepositoryError
        draft = self._shared.template.draft(self._member, self._clone.root, self._shared.max_parallel)
        self._drive(draft.request(self._store), cmd.CarryOn(), boundaries=draft.boundaries)

    def cancel(self) -> None:
        if self.plan.creation is None:
            raise PlanError("cancelled")
        if may_cancel(self.plan):
            loop.cancel(self._store, self.plan.id, None)
            self.plan = self._store.load(self.plan.id)

    def _publish(self) -> str | None:
        self._clone.ensure(self.plan.origin.commit)
        if not self._shared.dry_run:
            self._drive(self._shared.publish)
            return None
        preview = launch.preview(self._store, self.plan.id, self._shared.publish, lambda *_: "")
        return (
            f"would {preview.action} a pull request from {preview.branch} into {preview.base}"
            if preview.title
            else None
        )

    def _on_the_forge(self, action: Action) -> str | None:
        """Read the pull request's state, record it if it has ended, and else act on it."""
        if published_to(self.plan) is None:
            return None
        landing = Landing(self._store, self.plan, self._clone, self._driven, self._shared.dry_run)
        with closing(landing.forge.client), self._store.using_objects():
            if (pull := landing.look()) is None:
                return "its pull request was never opened; publish it"
            if pull.state is not ev.PullRequestState.OPEN:
                return landing.note_ending(pull, pull.state)
            if action is Action.SYNC:
                return self._sync(landing, pull)
            return landing.merge(pull) if action is Action.MERGE else landing.close(pull)

    def _driven(self, request: cmd.Request) -> PlanState:
        self._drive(request)
        return self.plan

    def _sync(self, landing: Landing, pull: PullRequest) -> str | None:
        if landing.has_landed(tip := landing.base_tip(pull)):
            return landing.note_ending(pull, ev.PullRequestState.MERGED)
        moved = tip != self.plan.origin.commit
        if self._shared.dry_run:
            return f"would run again on {pull.base}, and push" if moved else None
        self._drive(cmd.CarryOn())
        if moved:
            self._drive(cmd.Rebase(rerun=True), cmd.CarryOn())
        if self.plan.has_passed and self.plan.tree == self.plan.base:
            return "there is nothing left to change, so its pull request can be closed"
        return self._publish() if self.plan.has_passed else None
