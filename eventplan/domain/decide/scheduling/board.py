"""What the scheduler's parts share: who is ready to start, kept in step with each event."""

import heapq
from collections.abc import Iterable

from eventplan.domain import events as ev
from eventplan.domain.decide.control import (
    Steps,
    leave_out,
)
from eventplan.domain.decide.jobs import Stopping, StopReason
from eventplan.domain.decide.run import Run
from eventplan.domain.decide.scheduling.merge_line import (
    MergeLine,
)
from eventplan.domain.subplans import Subplan, SubplanState
from eventplan.domain.work import Definition

QUEUED = SubplanState.QUEUED
PROCESSING = SubplanState.PROCESSING
COMPLETE = SubplanState.COMPLETE
WITHDRAWN = SubplanState.WITHDRAWN


class Board:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._plan = plan = run.plan
        self._running = run.jobs
        self.line = MergeLine(plan)
        # Nothing more may start.
        self.halted = False
        # Why the plan's cap holds some back.
        self.budget: str | None = None
        # When each that failed may try again.
        self.backing_off: dict[str, float] = {}
        self.unmet = {name: self.count_unmet(sub) for name, sub in plan.subplans.items()}
        self.ready = [(sub.rank, sub.name) for sub in plan.having(QUEUED) if not self.unmet[sub.name]]

    def count_unmet(self, sub: Subplan) -> int:
        return sum(not self._plan.subplans[need].is_settled for need in sub.needs)

    def emit(self, sub: Subplan, fact: ev.Fact, cause: int | None = None) -> None:
        """Record a subplan's event, and keep the counts of unmet dependencies in step with it."""
        was_met = bool(sub.dependents) and sub.is_settled
        self._run.emit(fact, sub.name, cause)
        withdrawn = sub.state is WITHDRAWN
        if sub.dependents:
            is_met = withdrawn or sub.is_settled
            if is_met != was_met:
                self._recount_dependents(sub, is_met)
        if sub.state is QUEUED:
            self.offer(sub)
        elif withdrawn:
            self.backing_off.pop(sub.name, None)
            self._running.stop(self._running.attempts_of(sub.name), Stopping(StopReason.WITHDRAWN))

    def _recount_dependents(self, sub: Subplan, is_met: bool) -> None:
        change = -1 if is_met else 1
        for name in sub.dependents:
            self.unmet[name] += change
            if not self.unmet[name]:
                self.offer(self._plan.subplans[name])

    def record(self, steps: Steps, cause: int | None = None) -> None:
        for sub, fact in steps:
            self.emit(sub, fact, cause)

    def offer(self, sub: Subplan) -> None:
        # An entry may be stale or repeated; each is checked when it comes up.
        heapq.heappush(self.ready, (sub.rank, sub.name))

    def hold(self, sub: Subplan, why: str) -> None:
        self.line.held.add(sub.name)
        self.budget = why

    def adopt(self, parent: Subplan, definitions: Iterable[Definition]) -> None:
        """Queue what a subplan has spawned, or the items of a `foreach`."""
        plan = self._plan
        children = []
        for name, needs, spec in definitions:
            queued = ev.SubplanQueued(needs=needs or [parent.name], spec=spec, parent=parent.name)
            self._run.emit(queued, name, parent.version)
            children.append(child := plan.subplans[name])
            self.unmet[name] = self.count_unmet(child)
            for dependent in child.dependents:
                self.unmet[dependent] += 1
            self.line.queued(child)
            self.offer(child)
        if again := [child for child in children if child.name in plan.left_out]:
            self.record(leave_out(plan, again))

    def end_back_offs(self) -> None:
        for name in [name for name, until in self.backing_off.items() if until <= self._run.now]:
            del self.backing_off[name]
            self.offer(self._plan.subplans[name])


class Part:
    """One of the scheduler's jobs."""

    def __init__(self, run: Run, board: Board) -> None:
        self._run = run
        self._plan = run.plan
        self._settings = run.plan.settings
        self._running = run.jobs
        self._board = board
