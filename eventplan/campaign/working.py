"""One command over many repositories: several at a time, each on a thread, with one writer of the campaign's stream."""

import os
import queue
import threading
import time
from collections import deque
from contextlib import closing, suppress

from msgspec.structs import replace

from eventplan.campaign.actions import Child, EmptyRepositoryError, Shared
from eventplan.campaign.places import Places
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
from eventplan.domain.events import Aim, Fact, Goal
from eventplan.domain.state import PlanState
from eventplan.engine.inbox import REQUEST_POLL_SECONDS
from eventplan.engine.loop import current_user, wall_time
from eventplan.sandbox.running.processes import Stopper
from eventplan.store.store import Store
from eventplan.vcs.disk import remove
from eventplan.views.campaigns import report_of

# Beyond those whose attempts can run, so that clones are fetched meanwhile.
_FETCHED_AHEAD = 8
_STOP_SECONDS = 20
R = RepositoryState
_PUSHED = R.READY, R.PUBLISHED, R.FAILED, R.CONFLICTED, R.UNCHANGED, R.QUEUED, R.WAITING
# The repositories that each command has something to do with.
_CONCERNS = {
    Action.RUN: (R.QUEUED,),
    Action.FORK: (R.QUEUED,),
    Action.RESUME: (R.QUEUED, R.WAITING),
    Action.ANSWER: (R.WAITING,),
    Action.RETRY: (R.QUEUED, R.FAILED),
    Action.CANCEL: (R.QUEUED, R.RUNNING, R.CONFLICTED, R.WAITING),
    Action.PUBLISH: (R.READY,),
    Action.SYNC: (*_PUSHED, R.CLOSED),
    Action.MERGE: (R.READY, R.PUBLISHED),
    Action.CLOSE: _PUSHED,
}
# These also see to what an earlier command left undone.
_CARRY_ON = Action.RESUME, Action.SYNC
_HELD_BACK = "waits its turn, as `max_open` pull requests are open; `sync` opens it"
_MAY_BE_HELD_BACK = "would be opened only if fewer than `max_open` pull requests are open by then"


def is_concerned(member: Member, report: RepositoryReported, action: Action, goal: Goal | None) -> bool:
    if action in (*_CARRY_ON, Action.CANCEL) and (member.wanted or report.unfinished):
        return True
    if goal and goal.ready and report.state is R.PUBLISHED:
        return True
    # It would forget a `publish` that `max_open` holds back.
    if action is Action.MERGE and member.wanted and not report.url:
        return False
    return report.state in _CONCERNS[action]


def _is_open(report: RepositoryReported) -> bool:
    return report.url is not None and report.state not in (R.MERGED, R.CLOSED)


class Work:
    """A campaign has no decider of its own. It is members, a goal, and this bounded pool."""

    def __init__(
        self, store: Store, campaign: CampaignState, action: Action, goal: Goal | None, shared: Shared
    ) -> None:
        self._store = store
        self._campaign = campaign
        self._action = action
        self._goal = goal
        self._shared = shared
        self._waiting: deque[Member] = deque()
        self._running: dict[str, Stopper] = {}
        self._cancelled: set[str] = set()
        self._ended: queue.SimpleQueue[tuple[str, Fact | BaseException]] = queue.SimpleQueue()
        self._recorder = CampaignRecorder(campaign.id, campaign)
        self._start: facts.CampaignStarted | None = None
        self._max_open = shared.template.plan.pull_request.max_open
        # The repositories whose pull request is open, or is being opened.
        self._open: set[str] = set()
        self.reports: dict[str, RepositoryReported] = {}

    def do(self, members: list[Member]) -> None:
        if self._max_open and self._shared.template.plan.pull_request.is_split:
            reports = {name: report_of(self._store, one, False) for name, one in self._campaign.members.items()}
            taken = {
                name: one.pieces.get("open", int(_is_open(one) and not one.pieces)) for name, one in reports.items()
            }
            self._shared.places = Places(self._max_open, taken)
            self._max_open = None
        if self._max_open:
            everyone = self._campaign.members.items()
            self._open = {name for name, member in everyone if _is_open(report_of(self._store, member, False))}
        # Those that would open one come last, when it is known how many have ended.
        self._waiting += sorted(members, key=self._would_open)
        is_wanted = self._goal is not None and self._action is not Action.SYNC
        self._start = facts.CampaignStarted(
            action=self._action,
            repositories=len(members),
            user=current_user(),
            pid=os.getpid(),
            names=[member.repository.name for member in members] if is_wanted else [],
            goal=self._goal if is_wanted else None,
        )
        # A sync that finds nothing new leaves no trace.
        if self._action is not Action.SYNC:
            self._emit_the_start()
        with self._store.runs.joined(lambda: self._ended.put(("", KeyboardInterrupt()))), closing(self._shared.commons):
            try:
                while self._waiting or self._running:
                    self._start_more()
                    self._hear()
            except BaseException:
                self._stop()
                raise
        if self._start is None:
            self._emit(facts.CampaignStopped())
        self._commit()
        if not self._shared.dry_run:
            remove(self._store.live_folder(self._campaign.id) or "")

    def _emit_the_start(self) -> None:
        if started := self._start:
            self._start = None
            self._emit(started)

    def _emit(self, fact: Fact, name: str | None = None) -> None:
        if not self._shared.dry_run:
            self._recorder.at = wall_time()
            self._recorder.emit(fact, name)

    def _commit(self) -> None:
        if batch := self._recorder.take():
            self._store.commit(batch)

    def _goals_of(self, member: Member) -> list[Goal]:
        left = member.wanted if self._action in _CARRY_ON and self._shared.is_ours else None
        return [goal for goal in (left, self._goal) if goal]

    def _would_publish(self, member: Member) -> bool:
        return any(goal.aim is Aim.PUBLISH for goal in self._goals_of(member))

    def _is_still_wanted(self, member: Member, failed: RepositoryReported) -> bool:
        """Or an outage would leave it unpublished, or to be merged after all, with no one there to see."""
        if member.repository.name in self._cancelled:
            return False
        closes = any(goal.aim is Aim.CLOSE for goal in self._goals_of(member))
        return closes or (failed.state is R.READY and self._would_publish(member))

    def _would_open(self, member: Member) -> bool:
        return bool(self._max_open) and self._would_publish(member) and member.repository.name not in self._open

    def _room(self) -> int:
        at_once = self._shared.max_parallel
        return at_once + min(at_once, _FETCHED_AHEAD) - len(self._running)

    def _start_more(self) -> None:
        room = self._room()
        starting: list[Member] = []
        while self._waiting and len(starting) < room:
            member = self._waiting[0]
            name = member.repository.name
            if self._would_open(member) and name not in self._cancelled:
                if len(self._open) >= (self._max_open or 0):
                    break
                self._open.add(name)
            starting.append(self._waiting.popleft())
            if self._action is not Action.SYNC:
                self._emit(facts.RepositoryStarted(), name)
        if not (starting or self._running):
            self._hold_back_the_rest()
        self._commit()
        for member in starting:
            self._running[member.repository.name] = stopper = Stopper()
            threading.Thread(target=self._work, args=(member, stopper), name="eventplan-child", daemon=True).start()

    def _hold_back_the_rest(self) -> None:
        while self._waiting:
            member = self._waiting.popleft()
            note = _MAY_BE_HELD_BACK if self._shared.dry_run else _HELD_BACK
            report = report_of(self._store, member, False)
            # An earlier try at opening it may have failed.
            error = None if report.state is R.READY else report.error
            self._report(member, replace(report, note=note, error=error, done=False))

    def _report(self, member: Member, report: RepositoryReported) -> None:
        name = member.repository.name
        self.reports[name] = report
        # A dry run has opened none, and counts the one that it would.
        if not (_is_open(report) or self._shared.dry_run):
            self._open.discard(name)
        is_as_it_was = replace(report, note=None, done=False) == replace(member.report, note=None, done=False)
        if self._action is Action.SYNC and is_as_it_was and not (member.wanted and report.done):
            return
        self._emit_the_start()
        self._emit(report, name)

    def _heed_cancel_requests(self) -> None:
        for name in self._store.take_cancel_requests(self._campaign.id):
            self._cancelled |= {name} if name else set(self._campaign.members)
            for cancelled in self._cancelled & self._running.keys():
                self._running[cancelled].stop()
            self._waiting = deque(sorted(self._waiting, key=lambda one: one.repository.name not in self._cancelled))

    def _hear(self) -> None:
        if not self._shared.dry_run:
            self._heed_cancel_requests()
        if not self._running:
            return
        with suppress(queue.Empty):
            name, outcome = self._ended.get(timeout=REQUEST_POLL_SECONDS)
            self._running.pop(name, None)
            if isinstance(outcome, BaseException):
                raise outcome
            if isinstance(outcome, RepositoryReported):
                self._report(self._campaign.members[name], outcome)
            else:
                self._emit_the_start()
                self._emit(outcome, name)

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
        # Running its plan leaves alone what is wanted of its pull request.
        done = bool(self._goals_of(member)) or self._action is Action.CANCEL or name in self._cancelled
        try:
            try:
                if name not in self._cancelled:
                    child.do(self._action, self._goals_of(member))
            except KeyboardInterrupt:
                if name not in self._cancelled:
                    raise
            if name in self._cancelled and (report_on(child.plan).state is R.QUEUED or child.plan.goal):
                Child(self._store, member, self._shared, Stopper()).cancel()
                child.plan = self._store.load(member.plan_id)
        except EmptyRepositoryError:
            return facts.RepositorySkipped(reason="empty")
        except StoreError:
            raise  # it is the one store, so every other repository would meet the same
        except (EventplanError, OSError) as error:
            failed = _failed(child.plan, error)
            return replace(failed, done=done and not self._is_still_wanted(member, failed))
        return replace(report_on(child.plan), note="; ".join(dict.fromkeys(child.notes)) or None, done=done)


def _failed(plan: PlanState, error: Exception) -> RepositoryReported:
    report = report_on(plan)
    hint = f"\nHint: {error.hint}" if isinstance(error, EventplanError) and error.hint else ""
    return replace(report, state=R.FAILED if report.state is R.QUEUED else report.state, error=f"{error}{hint}")
