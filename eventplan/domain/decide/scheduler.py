"""The scheduler: stimuli go in, events and effects come out.

It reads no clock and starts nothing. All that it holds beside the plan's state is rebuilt from that
state when it is made, so resuming is only making a new one.
"""

import heapq
from typing import Any

from eventplan.domain import events as ev
from eventplan.domain.commands import (
    Began,
    Cancel,
    Effect,
    Ended,
    Key,
    Launch,
    Merging,
    Reported,
    Reuse,
    Stimulus,
    Stop,
)
from eventplan.domain.decide.merge_line import MergeLine, attribute_in, relatives, start_tree
from eventplan.domain.errors import is_retriable
from eventplan.domain.recorder import Recorder
from eventplan.domain.state import FAILED, SUCCEEDED, PlanState, Subplan

FIRST_BACKOFF_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 30.0
# A subplan that was running at this many crashes runs alone, so that the next crash shows whose fault it is.
SUSPECT_CRASHES = 2
MAX_CRASHES = 4


def backoff_seconds(failures: int) -> float:
    return min(FIRST_BACKOFF_SECONDS * 2.0 ** min(failures - 1, 20), MAX_BACKOFF_SECONDS)


def stale_after_rerun(plan: PlanState, sub: Subplan) -> list[Subplan]:
    """The dependents that ended on the output that a rerun replaces. Keeping them would make timing matter."""
    stale: dict[str, Subplan] = {}
    for other in sorted(relatives(plan, [sub], "dependents").values(), key=lambda other: other.rank):
        blocked = any(plan.subplans[need].state in FAILED and need not in stale for need in other.needs)
        if (other.state in ("complete", "errored") or other.blocked_by) and not blocked:
            stale[other.name] = other
    return list(stale.values())


class Scheduler:
    def __init__(self, recorder: Recorder, merging: Merging, reuse: Reuse | None = None) -> None:
        self._recorder, self._merging, self._reuse = recorder, merging, reuse
        self._plan = plan = recorder.state
        self._settings = plan.settings
        self._line = MergeLine(plan)
        self._effects: list[Effect] = []
        self._now = 0.0
        # Each running attempt, with the reason that it was told to stop, if it was.
        self.running: dict[Key, str | None] = {}
        self._deadlines: dict[Key, float] = {}
        self._backing_off: dict[str, float] = {}
        self._winners: dict[str, Ended] = {}
        self._alone = False
        self._halted = False
        self.interrupted = False
        self._unmet = {name: self._count_unmet(sub) for name, sub in plan.subplans.items()}
        self._ready = [(sub.rank, sub.name) for sub in plan.having("queued") if not self._unmet[sub.name]]
        self._recover()

    @property
    def finished(self) -> bool:
        """After a step: nothing is running, and nothing more can start."""
        return not self.running and (self.interrupted or not self._backing_off)

    @property
    def wake_at(self) -> float | None:
        if not self._deadlines and not self._backing_off:
            return None
        return min([*self._deadlines.values(), *self._backing_off.values()])

    def step(self, stimuli: list[Stimulus], now: float) -> list[Effect]:
        """Take in what happened by the monotonic time `now`. Commit the recorder before performing the effects."""
        self._now = now
        for stimulus in stimuli:
            if isinstance(stimulus, Ended):
                self._ended(stimulus)
            elif isinstance(stimulus, Began):
                self._began(stimulus.key)
            elif isinstance(stimulus, Reported):
                self._reported(stimulus)
            elif isinstance(stimulus, Cancel):
                self._cancel_requested(stimulus.subplan)
            else:
                self.interrupted = True
                self._stop(None, "interrupt")
        self._fire_timers()
        self._merge()
        while self._start_next():
            self._merge()
        effects, self._effects = self._effects, []
        return effects

    def _setting(self, sub: Subplan, name: str) -> Any:
        return sub.spec.get(name, self._settings[name])

    def _count_unmet(self, sub: Subplan) -> int:
        return sum(self._plan.subplans[need].state not in SUCCEEDED for need in sub.needs)

    def _emit(self, sub: Subplan, data: ev.Data, cause: int | None = None) -> None:
        """Record a subplan's event, and keep the counts of unmet dependencies in step with it."""
        before = sub.state in SUCCEEDED
        self._recorder.emit(data, sub.name, cause)
        if change := before - (sub.state in SUCCEEDED):
            for name in sub.dependents:
                self._unmet[name] += change
                if not self._unmet[name]:
                    self._offer(self._plan.subplans[name])
        elif sub.state == "queued":
            self._offer(sub)
        if before and sub.state == "queued":
            self._offer(sub)

    def _offer(self, sub: Subplan) -> None:
        # An entry may be stale or repeated; each is checked when it comes up.
        heapq.heappush(self._ready, (sub.rank, sub.name))

    def _recover(self) -> None:
        for sub in self._plan.having("processing"):
            if sub.cancelling:
                self._emit(sub, ev.SubplanCancelled(error="cancelled on request"))
            else:
                self._cut_short(sub, "crash", {})
        if self._plan.cancelling:
            self._halt("cancelled on request", None)
        for sub in self._plan.having(*FAILED):
            self._spread_failure(sub)

    def _cut_short(self, sub: Subplan, reason: Any, ending: dict[str, Any]) -> None:
        if reason in ("crash", "lost") and sub.crashes + 1 >= MAX_CRASHES:
            victim = "runner" if reason == "crash" else "worker"
            error = f"CrashError: the {victim} died {MAX_CRASHES} times while this subplan was running"
            self._emit(sub, ev.SubplanErrored(error=error, **{"attempt": len(sub.attempts), **ending}))
            self._spread_failure(sub)
        else:
            self._emit(sub, ev.SubplanInterrupted(reason=reason, **ending))

    def _began(self, key: Key) -> None:
        seconds = self._setting(self._plan.subplans[key.subplan], "timeout_seconds")
        if seconds and self.running.get(key, "gone") is None:
            self._deadlines[key] = self._now + seconds

    def _reported(self, report: Reported) -> None:
        if report.key in self.running:
            data = ev.AgentReported(attempt=report.key.attempt, kind=report.kind, detail=report.detail)
            self._emit(self._plan.subplans[report.key.subplan], data)

    def _fire_timers(self) -> None:
        if (due := self.wake_at) is None or due > self._now:
            return
        for key in [key for key, deadline in self._deadlines.items() if deadline <= self._now]:
            self._stop_attempt(key, "timeout")
        for name in [name for name, until in self._backing_off.items() if until <= self._now]:
            del self._backing_off[name]
            self._offer(self._plan.subplans[name])

    def _stop(self, sub: Subplan | None, reason: str) -> None:
        for key in self.running:
            if sub is None or key.subplan == sub.name:
                self._stop_attempt(key, reason)

    def _stop_attempt(self, key: Key, reason: str) -> None:
        earlier = self.running[key]
        self._deadlines.pop(key, None)
        if earlier is None:
            self._effects.append(Stop(key))
        # A cancellation is final; no later reason turns it back into a rerun.
        if earlier is None or not earlier.startswith("cancelled"):
            self.running[key] = reason

    def _ended(self, ended: Ended) -> None:
        key = ended.key
        if key not in self.running:
            return  # late, or said twice
        stopped = self.running.pop(key)
        self._deadlines.pop(key, None)
        self._alone = self._alone and bool(self.running)
        sub = self._plan.subplans[key.subplan]
        ending: dict[str, Any] = {"attempt": key.attempt, "tree": ended.tree}
        ending["output"], ending["worker"] = ended.output, ended.worker
        if stopped == "timeout":
            seconds = self._setting(sub, "timeout_seconds")
            stopped, ended.error = None, f"TimeoutError: still running at its timeout of {seconds:g} s"
        if "attempts_in_parallel" in sub.spec and self._race_goes_on(sub, ended, stopped, ending):
            return
        if stopped and stopped.startswith("cancelled"):
            self._emit(sub, ev.SubplanCancelled(error=stopped, **ending))
            self._spread_failure(sub)
        elif stopped or ended.lost:
            self._cut_short(sub, stopped or "lost", ending)
        elif ended.error is not None:
            self._fail(sub, ended.error, ending)
            if ended.runaway:
                self._end_lineage(sub)
        else:
            self._complete(sub, ended)

    def _race_goes_on(self, sub: Subplan, ended: Ended, stopped: str | None, ending: dict[str, Any]) -> bool:
        """Handle one of several racing attempts. False if it is the last, and decides for the subplan."""
        rivals = any(key.subplan == sub.name for key in self.running)
        if stopped is None and ended.error is None and not ended.lost and sub.name not in self._winners:
            if rivals:
                self._winners[sub.name] = ended
                self._stop(sub, "beaten")
            return rivals
        if stopped not in (None, "beaten") and (beaten := self._winners.pop(sub.name, None)):
            self._emit(sub, ev.AttemptEnded(attempt=beaten.key.attempt, output=beaten.output, error=None))
        more = stopped is None and sub.raced < sub.spec["attempts_in_parallel"]
        if more and not rivals and (self._halted or self.interrupted or ended.lost):
            more = False
        if not (rivals or more or sub.name in self._winners):
            return False
        self._emit(sub, ev.AttemptEnded(error=None if stopped else ended.error, **ending))
        if not rivals and sub.name in self._winners:
            self._complete(sub, self._winners.pop(sub.name))
        self._offer(sub)
        return True

    def _fail(self, sub: Subplan, error: str, ending: dict[str, Any]) -> None:
        self._emit(sub, ev.SubplanErrored(error=error, **ending))
        if is_retriable(error) and sub.failures <= self._setting(sub, "max_retries") and not self._halted:
            self._backing_off[sub.name] = self._now + backoff_seconds(sub.failures)
            self._emit(sub, ev.SubplanRetried(reason="failure"))
        else:
            self._spread_failure(sub)

    def _complete(self, sub: Subplan, ended: Ended) -> None:
        base = ended.base or sub.start_tree
        fields: dict[str, Any] = {"base": base, "tree": ended.tree or base, "output": ended.output}
        fields["key"], fields["spawn"] = ended.reuse_key, ended.spawn
        if ended.source:
            self._emit(sub, ev.SubplanReused(source=ended.source, **fields))
        else:
            self._emit(sub, ev.SubplanCompleted(attempt=ended.key.attempt, worker=ended.worker, **fields))
        self._line.completed(sub)
        for warning in ended.warnings:
            if warning not in self._plan.warnings:
                self._recorder.emit(ev.WarningRaised(message=warning))
        for name, needs, spec in ended.spawned:
            if name not in self._plan.subplans:
                queued = ev.SubplanQueued(needs=needs or [sub.name], spec=spec, parent=sub.name)
                self._recorder.emit(queued, name, sub.version)
                child = self._plan.subplans[name]
                self._unmet[name] = self._count_unmet(child)
                for dependent in child.dependents:
                    self._unmet[dependent] += 1
                self._line.queued(child)
                self._offer(child)

    def _end_lineage(self, failed: Subplan) -> None:
        """All that one subplan went on to spawn would each run to the same limit, and there may be billions."""
        for sub in self._plan.having("queued", "processing"):
            if sub.rank[0] == failed.rank[0] and sub.state in ("queued", "processing"):
                self._cancel(sub, "cancelled: spawning passed a limit", failed)
                if sub.state == "cancelled":
                    self._spread_failure(sub)

    def _spread_failure(self, failed: Subplan) -> None:
        stack = [failed]
        while stack:
            cause = stack.pop()
            for name in cause.dependents:
                sub = self._plan.subplans[name]
                if sub.state not in FAILED:
                    what = "failed" if failed.state == "errored" else "was cancelled"
                    self._cancel(sub, f'cancelled: it depends on "{failed.name}", which {what}', cause, failed.name)
                    stack += [sub] if sub.state == "cancelled" else []
        if failed.state == "errored" and self._settings["fail_fast"]:
            self._halt(f'cancelled: "{failed.name}" failed, and fail_fast is on', failed)

    def _cancel(self, sub: Subplan, why: str, cause: Subplan | None, blocked_by: str | None = None) -> None:
        self._backing_off.pop(sub.name, None)
        if any(key.subplan == sub.name for key in self.running):
            self._stop(sub, why)
        else:
            self._emit(sub, ev.SubplanCancelled(error=why, blocked_by=blocked_by), cause.version if cause else None)

    def _halt(self, why: str, cause: Subplan | None) -> None:
        if not self._halted:
            self._halted = True
            for sub in self._plan.having("queued", "processing"):
                self._cancel(sub, why, cause)

    def _cancel_requested(self, name: str | None) -> None:
        if name is None:
            if not self._plan.cancelling:
                self._recorder.emit(ev.CancelRequested())
            self._halt("cancelled on request", None)
        elif (sub := self._plan.subplans.get(name)) and sub.state in ("queued", "processing"):
            if sub.state == "processing":
                self._emit(sub, ev.SubplanCancelRequested())
            self._cancel(sub, "cancelled on request", None)
            if sub.state == "cancelled":
                self._spread_failure(sub)

    def _merge(self) -> None:
        plan = self._plan
        while (sub := self._line.head()) and sub.state == "complete":
            assert sub.result is not None
            merge = self._merging.merge_revision(plan.tree, plan.pending, sub.result)
            if not merge.conflicts:
                discarded = attribute_in(plan, merge.discarded, sub)
                self._emit(sub, ev.SubplanMerged(changes=merge.changes, discarded=discarded))
                continue
            self._emit(sub, ev.SubplanConflicted(conflicts=attribute_in(plan, merge.conflicts, sub)))
            # One that ran on top of the merged tree and still conflicts would do so for ever.
            if self._settings["on_conflict"] == "rerun" and not sub.on_top and not self._halted:
                self._rerun(sub)

    def _rerun(self, sub: Subplan) -> None:
        self._emit(sub, ev.SubplanRetried(reason="conflict"))
        for other in stale_after_rerun(self._plan, sub):
            self._emit(other, ev.SubplanRetried(reason="stale"), sub.version)
        for other in relatives(self._plan, [sub], "dependents").values():
            if other.state == "processing":
                self._stop(other, "stale")
                if not any(key.subplan == other.name for key in self.running):
                    self._emit(other, ev.SubplanInterrupted(reason="stale"))

    def _start_next(self) -> bool:
        if self._halted or self.interrupted or self._alone or len(self.running) >= self._settings["max_parallel"]:
            return False
        sequential = self._settings["mode"] == "sequential"
        head = self._line.head()
        if head and (sequential or head.on_top) and self._can_start(head):
            return self._start(head)
        while self._ready:
            sub = self._plan.subplans[heapq.heappop(self._ready)[1]]
            if not (sequential or sub.on_top) and self._can_start(sub):
                return self._start(sub)
        return False

    def _can_start(self, sub: Subplan) -> bool:
        if sub.state == "processing":
            stopping = any(reason for key, reason in self.running.items() if key.subplan == sub.name)
            return sub.raced < sub.spec.get("attempts_in_parallel", 1) and not stopping
        return sub.state == "queued" and not self._unmet[sub.name] and sub.name not in self._backing_off

    def _start(self, sub: Subplan) -> bool:
        key = Key(sub.name, len(sub.attempts) + 1)
        if sub.crashes >= SUSPECT_CRASHES and self.running:
            self._offer(sub)
            return False
        if sub.state == "processing":
            self._emit(sub, ev.AttemptRaced(attempt=key.attempt, tree=sub.start_tree))
        elif (tree := start_tree(self._plan, self._merging, sub)) is None:
            self._emit(sub, ev.SubplanDeferred())
            return True
        elif self._reuse and (reused := self._reuse(sub, tree)):
            self._complete(sub, reused)
            return True
        else:
            cause = max([sub.version, *(self._plan.subplans[need].ended for need in sub.needs)])
            self._emit(sub, ev.SubplanStarted(attempt=key.attempt, tree=tree), cause)
        self._alone = sub.crashes >= SUSPECT_CRASHES
        self.running[key] = None
        self._effects.append(Launch(key, sub.start_tree))
        if "attempts_in_parallel" in sub.spec:
            self._offer(sub)
        return True
