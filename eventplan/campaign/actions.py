"""What each command does to one repository. Each can be repeated, wherever it was cut short."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from eventplan.campaign.places import Places
from eventplan.campaign.template import Template
from eventplan.domain import events as ev
from eventplan.domain import requests as req
from eventplan.domain.campaigns import Action, Member, RepositoryState, report_on
from eventplan.domain.decide.control import handed_over
from eventplan.domain.errors import PlanError
from eventplan.domain.moves import command, may_cancel, objection
from eventplan.domain.state import PlanState, Stage
from eventplan.domain.wording import count
from eventplan.engine import launch, loop
from eventplan.engine.clones import Clone, conversions
from eventplan.engine.performing.performers import Means
from eventplan.sandbox.boundaries import Boundaries
from eventplan.sandbox.running.processes import Stopper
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
    # An imported campaign's unfinished commands are not ours to finish.
    is_ours: bool = True
    commons: Commons = field(default_factory=Commons)
    # What `answer` was given, and the campaign's standing answers by their questions.
    response: req.Respond | None = None
    answers: dict[str, str] = field(default_factory=dict)
    places: Places | None = None

    def __post_init__(self) -> None:
        self._slots = threading.Semaphore(self.max_parallel)
        self._folder_renames: str | None = None
        self._mutex = threading.Lock()
        self.conversions = cache(conversions)

    def folder_renames(self, root: Path) -> str:
        """A clone has no settings of its own, so one answers for all."""
        with self._mutex:
            self._folder_renames = self._folder_renames or launch.folder_renames(root)
            return self._folder_renames

    def workers(self, boundaries: Callable[[], Boundaries]) -> SandboxedWorkers:
        if self.client:
            from eventplan.workers.dask_cluster import DaskWorkers

        made = (
            DaskWorkers(boundaries(), self.client) if self.client else LocalWorkers(boundaries(), commons=self.commons)
        )
        made.slots = self._slots
        return made


class Child:
    """One repository and its plan. What is done to that is all the plan's own decider's to choose."""

    def __init__(self, store: Store, member: Member, shared: Shared, stopper: Stopper) -> None:
        self._member = member
        self._shared = shared
        self._stopper = stopper
        self._clone = Clone(member.repository, stopper, shared.conversions)
        self._store = store.used_from(self._clone.root)
        self.plan: PlanState = store.load(member.plan_id)
        # What was left undone, or what a dry run would do.
        self.notes: list[str] = []

    def do(self, action: Action, goals: list[ev.Goal]) -> None:
        if action is Action.CANCEL:
            return self.cancel()
        if not self._shared.dry_run:
            self._store.tidy()
        with self._clone.held():
            self._have_the_files(self._member.plan_id)
            if action is Action.ANSWER and self._shared.response:
                self._respond(self._shared.response)
            elif action in (Action.RUN, Action.RESUME, Action.RETRY, Action.FORK):
                self._run(retry=action is Action.RETRY)
            elif self._is_half_forked:
                if self._shared.dry_run or not self._shared.is_ours:
                    return self.notes.append("its fork was cut short, and would be finished first")
                self._run(retry=False)
            self._give_standing_answers()
            for goal in goals:
                self._pursue(goal)
                if self._give_standing_answers():
                    self._pursue(goal)

    def _have_the_files(self, plan_id: str) -> None:
        if self._store.shares.lacks_files(plan_id):
            self._clone.ensure(self._store.load(plan_id).origin.commit)
            self._store.fill(plan_id)

    def _respond(self, response: req.Respond) -> None:
        self._clone.ensure(self.plan.origin.commit)
        self._drive(response, req.CarryOn(lands=self._shared.is_ours))

    def _give_standing_answers(self) -> bool:
        """Each once to a subplan. One that asks again needs a person."""
        gave_any = False
        while self.plan.stage is Stage.WAITING and not self._shared.dry_run:
            due = next(filter(self._has_a_standing_answer, self.plan.waiting()), None)
            if due is None:
                break
            self._respond(req.Respond(due.subplan, self._shared.answers[due.text], question=due.text))
            gave_any = True
        return gave_any

    def _has_a_standing_answer(self, waiting: ev.Waiting) -> bool:
        given = [one.question for one in self.plan.dialogue.replies.get(waiting.subplan or "", ())]
        return (
            waiting.kind is ev.WaitKind.QUESTION and waiting.text in self._shared.answers and waiting.text not in given
        )

    @property
    def _is_half_forked(self) -> bool:
        """With a pull request of its own, a plan is finished by that one's `sync`."""
        is_queued = report_on(self.plan).state is RepositoryState.QUEUED
        return bool(self._member.earlier) and is_queued and self.plan.pull_request is None

    def _means(self, boundaries: Boundaries | None = None) -> Means:
        describe = partial(markdown, self._store.trees)
        places = self._shared.places
        return Means(
            boundaries,
            self._shared.workers,
            describe=describe,
            clone=self._clone,
            places=partial(places.claim, self._member.repository.name) if places else None,
            notes=self.notes,
            stopper=self._stopper,
        )

    @contextmanager
    def _reloading_if_it_fails(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.plan = self._store.load(self._member.plan_id)
            raise

    def _drive(self, *requests: req.Request, boundaries: Boundaries | None = None) -> None:
        with self._reloading_if_it_fails():
            self.plan = loop.drive(self._store, self._member.plan_id, requests, self._means(boundaries))

    def _run(self, retry: bool) -> None:
        if self.plan.creation is None:
            return self._create()
        self._clone.ensure(self.plan.origin.commit)
        if not retry or objection(self.plan, ev.PlanRetried):
            return self._drive(req.CarryOn(lands=self._shared.is_ours))
        # It may have failed on a base that has been mended since.
        has_moved = self._clone.update(_base_of(self.plan)) != self.plan.origin.commit
        if has_moved and not objection(self.plan, ev.CandidateOpened):
            return self._drive(req.Rebase(rerun=True, spares_agents=True), req.CarryOn())
        self._drive(req.Retry(), req.CarryOn())

    def _create(self) -> None:
        member = self._member
        old = next((self._store.load(one) for one in reversed(member.earlier) if self._store.has(one)), None)
        if self._clone.update(_base_of(old) if old else None) is None:
            raise EmptyRepositoryError
        draft = self._shared.template.draft(member, self._clone.root, self._shared.max_parallel)
        inherited = []
        if old and not old.collected:
            self._have_the_files(old.id)
            inherited = self._take_over(old)
            launch.as_a_fork(draft, old, None)
        create = replace(
            draft.request(self._store, self._shared.folder_renames(self._clone.root)),
            snapshot=True,
            inherited=inherited,
        )
        self._drive(create, req.CarryOn(), boundaries=draft.boundaries)

    def _take_over(self, old: PlanState) -> list[ev.PullRequestInherited]:
        if old.amending:
            raise PlanError(f"an amendment of plan {old.id} is not finished", f"run `{command('resume', old)}`.")
        old = loop.drive(self._store, old.id, [req.GiveWay(self._member.plan_id)])
        return handed_over(old, [self._member.plan_id, *self._member.earlier])

    def cancel(self) -> None:
        if self.plan.creation is None:
            raise PlanError("cancelled")
        if may_cancel(self.plan):
            loop.cancel(self._store, self.plan.id, None)
            self.plan = self._store.load(self.plan.id)

    def _pursue(self, goal: ev.Goal) -> None:
        if goal.aim is ev.Aim.PUBLISH:
            self._clone.ensure(self.plan.origin.commit)
        elif not self.plan.is_published or self.plan.collected:
            return
        else:
            with suppress(PlanError):  # the repository may be gone, which the forge will say
                self._clone.ensure(self.plan.origin.commit, _base_of(self.plan))
        if goal.aim is ev.Aim.PUBLISH and self._shared.dry_run:
            return self._preview(goal)
        with self._reloading_if_it_fails():
            self.plan = loop.pursue(self._store, self.plan.id, req.Pursue(goal, self._shared.dry_run), self._means())

    def _preview(self, goal: ev.Goal) -> None:
        preview = launch.preview(self._store, self.plan.id, goal, lambda *_: "")
        if preview.pieces:
            self.notes.append(f"would {preview.action} {count(len(preview.pieces), 'piece')} into {preview.base}")
        elif preview.title:
            self.notes.append(f"would {preview.action} a pull request from {preview.branch} into {preview.base}")


def _base_of(plan: PlanState) -> str | None:
    """A pull request keeps its base, whichever branch is the default by now."""
    return plan.pull_request.target.base if plan.pull_request else None
