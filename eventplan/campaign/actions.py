"""What each command does to one repository. Each can be repeated, wherever it was cut short."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from eventplan.campaign.template import Template
from eventplan.delivery.forges.choosing import Site
from eventplan.delivery.forges.records import ForgeError, PullRequest
from eventplan.domain import commands as cmd
from eventplan.domain import events as ev
from eventplan.domain.campaigns import Action, Member, published
from eventplan.domain.errors import PlanError
from eventplan.domain.moves import may_cancel, objection
from eventplan.domain.state import PlanState
from eventplan.domain.wording import some
from eventplan.engine import launch, loop
from eventplan.engine.clones import Clone
from eventplan.engine.performers import Means
from eventplan.sandbox.boundaries import Boundaries
from eventplan.sandbox.processes import Stopper
from eventplan.sandbox.sandboxes import Commons
from eventplan.store.store import Store
from eventplan.views.markdown import markdown
from eventplan.workers.sandboxed import LocalWorkers, SandboxedWorkers

if TYPE_CHECKING:
    from eventplan.delivery.forges.base import Forge

OPEN = ev.PullRequestState.OPEN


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
        self._member, self._shared, self._stopper = member, shared, stopper
        self._clone = Clone(member.repository, stopper)
        self._store = store.used_from(self._clone.root)
        self.plan: PlanState = store.load(member.plan_id)

    def do(self, action: Action) -> str | None:
        if action is Action.CANCEL:
            self.cancel()
        elif action in (Action.MERGE, Action.CLOSE):
            return self._on_the_forge(self._merge if action is Action.MERGE else self._close)
        else:
            with self._clone.held():
                if action in (Action.SYNC, Action.PUBLISH):
                    return self._on_the_forge(self._sync) if action is Action.SYNC else self._publish()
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
            return self._drive(*[cmd.Retry()] * (retry and not objection(self.plan, ev.PlanRetried)), cmd.CarryOn())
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

    def _on_the_forge(self, act: Callable[[Forge, str, PullRequest], str | None]) -> str | None:
        """Read the pull request's state, record it if it has ended, and else act on it."""
        journals = [one.started for one in self.plan.deliveries if one.journal and one.started.pull_request]
        if not journals or (target := journals[-1].pull_request) is None:
            return None
        forge, branch = Site(target.forge, target.forge_url).connect(paced=True), journals[-1].branch or ""
        self._look = partial(forge.find, target.repository, branch, target.base)
        self._branch = branch
        with closing(forge.client):
            if (pull := self._look()) is None:
                return "its pull request was never opened; publish it"
            return act(forge, target.repository, pull) if pull.state is OPEN else self._ended(pull, pull.state)

    def _ended(self, pull: PullRequest, state: ev.PullRequestState) -> str | None:
        if self._shared.dry_run:
            return f"its pull request is {state}"
        # A sync that was cut short leaves a plan in the middle of a run, which no longer matters.
        if objection(self.plan, ev.PullRequestEnded) and may_cancel(self.plan):
            self._drive(cmd.Cancel())
        self._drive(cmd.NoteEnding(ev.PullRequestEnded(branch=self._branch, url=pull.url, state=state)))
        return None

    def _sync(self, forge: Forge, name: str, pull: PullRequest) -> str | None:
        moved = self._clone.update() != self.plan.origin.commit
        if self._shared.dry_run:
            return "would run again on the default branch, and push" if moved else None
        self._clone.ensure(self.plan.origin.commit)
        self._drive(cmd.CarryOn())
        if moved:
            self._drive(cmd.Rebase(rerun=True), cmd.CarryOn())
        if self.plan.has_passed and self.plan.tree == self.plan.base:
            return "there is nothing left to change, so its pull request can be closed"
        return self._publish() if self.plan.has_passed else None

    def _merge(self, forge: Forge, name: str, pull: PullRequest) -> str | None:
        if (delivery := published(self.plan)) is None:
            return "not merged: its pull request does not hold the plan's present result"
        commit = delivery.started.commit or ""
        for pause in (0.5, 1, 2):  # a forge may show a push a moment late
            if pull.head != commit:
                time.sleep(pause)
                pull = self._look() or pull
        if pull.head != commit:
            raise PlanError("not merged: its pull request has a commit that eventplan did not check")
        failing, pending = forge.checks(name, pull)
        if failing or pending or pull.draft:
            why = (
                f"{some(failing)} failed" if failing else f"waiting for {some(pending)}" if pending else "it is a draft"
            )
            return f"not merged: {why}"
        if self._shared.dry_run:
            return "would merge"
        try:
            forge.merge(name, pull.number, commit)
        except ForgeError:
            # Only the answer may have been lost.
            if (now := self._look()) is None or now.state is not ev.PullRequestState.MERGED:
                raise
        return self._ended(pull, ev.PullRequestState.MERGED)

    def _close(self, forge: Forge, name: str, pull: PullRequest) -> str | None:
        if self._shared.dry_run:
            return "would close"
        forge.close(name, pull.number)
        return self._ended(pull, ev.PullRequestState.CLOSED)
