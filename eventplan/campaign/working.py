"""One command over many repositories: several at a time, each on a thread, with one writer of the campaign's stream."""

import os
import queue
import threading
import time
from collections import deque
from contextlib import closing, suppress

from msgspec.structs import replace

from eventplan.campaign.actions import Child, EmptyRepositoryError, Shared
from eventplan.domain import campaigns as facts
from eventplan.domain.campaigns import (
    Action,
    CampaignRecorder,
    CampaignState,
    Member,
    RepositoryReported,
    RepositoryState,
    report_on,
)
from eventplan.domain.errors import EventplanError, StoreError
from eventplan.domain.events import Fact
from eventplan.domain.state import PlanState
from eventplan.engine.inbox import REQUEST_POLL_SECONDS
from eventplan.engine.loop import current_user, wall_time
from eventplan.sandbox.processes import Stopper
from eventplan.store.store import Store
from eventplan.vcs.disk import remove

# Beyond those whose attempts can run, so that clones are fetched meanwhile.
_FETCHED_AHEAD = 8
_STOP_SECONDS = 20
R = RepositoryState
_PUSHED = R.READY, R.PUBLISHED, R.FAILED, R.CONFLICTED, R.UNCHANGED, R.QUEUED
# The repositories that each command has something to do with.
CONCERNS = {
    Action.RUN: (R.QUEUED,),
    Action.RESUME: (R.QUEUED,),
    Action.RETRY: (R.QUEUED, R.FAILED),
    Action.CANCEL: (R.QUEUED, R.RUNNING, R.CONFLICTED),
    Action.PUBLISH: (R.READY,),
    Action.SYNC: (*_PUSHED, R.CLOSED),
    Action.MERGE: (R.READY, R.PUBLISHED),
    Action.CLOSE: _PUSHED,
}


class Work:
    def __init__(self, store: Store, campaign: CampaignState, action: Action, shared: Shared) -> None:
        self._store = store
        self._campaign = campaign
        self._action = action
        self._shared = shared
        self._waiting: deque[Member] = deque()
        self._running: dict[str, Stopper] = {}
        self._cancelled: set[str] = set()
        self._ended: queue.SimpleQueue[tuple[str, Fact | BaseException]] = queue.SimpleQueue()
        self._recorder = CampaignRecorder(campaign.id, campaign)
        self.reports: dict[str, RepositoryReported] = {}

    def do(self, members: list[Member]) -> None:
        self._waiting += members
        started = facts.CampaignStarted(
            action=self._action, repositories=len(members), user=current_user(), pid=os.getpid()
        )
        self._emit(started)
        with closing(self._shared.commons):
            try:
                while self._waiting or self._running:
                    self._start_more()
                    self._hear()
            except BaseException:
                self._stop()
                raise
        self._emit(facts.CampaignStopped())
        self._commit()
        if not self._shared.dry_run:
            remove(self._store.live_folder(self._campaign.id) or "")

    def _emit(self, fact: Fact, name: str | None = None) -> None:
        if not self._shared.dry_run:
            self._recorder.at = wall_time()
            self._recorder.emit(fact, name)

    def _commit(self) -> None:
        if batch := self._recorder.take():
            self._store.commit(batch)

    def _start_more(self) -> None:
        room = self._shared.max_parallel + min(self._shared.max_parallel, _FETCHED_AHEAD) - len(self._running)
        starting = [self._waiting.popleft() for _ in range(min(room, len(self._waiting)))]
        for member in starting:
            self._emit(facts.RepositoryStarted(), member.repository.name)
        self._commit()
        for member in starting:
            self._running[member.repository.name] = stopper = Stopper()
            threading.Thread(target=self._work, args=(member, stopper), name="eventplan-child", daemon=True).start()

    def _heed_cancel_requests(self) -> None:
        for name in self._store.take_cancel_requests(self._campaign.id):
            self._cancelled |= {name} if name else set(self._campaign.members)
            for cancelled in self._cancelled & self._running.keys():
                self._running[cancelled].stop()
            self._waiting = deque(sorted(self._waiting, key=lambda one: one.repository.name not in self._cancelled))

    def _hear(self) -> None:
        if not self._shared.dry_run:
            self._heed_cancel_requests()
        with suppress(queue.Empty):
            name, outcome = self._ended.get(timeout=REQUEST_POLL_SECONDS)
            del self._running[name]
            if isinstance(outcome, BaseException):
                raise outcome
            self._emit(outcome, name)
            if isinstance(outcome, RepositoryReported):
                self.reports[name] = outcome

    def _stop(self) -> None:
        """What does not stop in time, such as a wait for the forge, is as safe to leave as to kill."""
        for stopper in self._running.values():
            stopper.stop()
        deadline = time.monotonic() + _STOP_SECONDS
        with suppress(queue.Empty):
            while self._running:
                self._running.pop(self._ended.get(timeout=max(deadline - time.monotonic(), 0))[0], None)

    def _work(self, member: Member, stopper: Stopper) -> None:
        try:
            self._ended.put((member.repository.name, self._outcome(member, stopper)))
        except BaseException as error:
            self._ended.put((member.repository.name, error))

    def _outcome(self, member: Member, stopper: Stopper) -> Fact:
        name = member.repository.name
        child = Child(self._store, member, self._shared, stopper)
        note = None
        try:
            try:
                if name not in self._cancelled:
                    note = child.do(self._action)
            except KeyboardInterrupt:
                if name not in self._cancelled:
                    raise
            if name in self._cancelled and report_on(child.plan).state is R.QUEUED:
                Child(self._store, member, self._shared, Stopper()).cancel()
                child.plan = self._store.load(member.plan_id)
        except EmptyRepositoryError:
            return facts.RepositorySkipped(reason="empty")
        except StoreError:
            raise  # it is the one store, so every other repository would meet the same
        except (EventplanError, OSError) as error:
            return _failed(child.plan, error)
        return replace(report_on(child.plan), note=note)


def _failed(plan: PlanState, error: Exception) -> RepositoryReported:
    report = report_on(plan)
    hint = f"\nHint: {error.hint}" if isinstance(error, EventplanError) and error.hint else ""
    return replace(report, state=R.FAILED if report.state is R.QUEUED else report.state, error=f"{error}{hint}")
