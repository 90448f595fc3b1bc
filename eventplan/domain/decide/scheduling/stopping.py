"""Cancelling subplans: on request, or for another's failure."""

from eventplan.domain import events as ev
from eventplan.domain.decide.control import (
    ON_REQUEST,
    to_cancel,
)
from eventplan.domain.decide.jobs import Stopping, StopReason
from eventplan.domain.decide.scheduling.board import PROCESSING, Part
from eventplan.domain.failure import Failure
from eventplan.domain.subplans import FAILED, UNFINISHED, Subplan, SubplanState, is_within


class Canceller(Part):
    def end_lineage(self, failed: Subplan) -> None:
        """All that one subplan went on to spawn would each run to the same limit, and there may be billions."""
        lineage = [sub for sub in self._plan.having(*UNFINISHED) if sub.rank[0] == failed.rank[0]]
        self._cancel_all(lineage, "cancelled: spawning passed a limit", failed)

    def fail_unstarted(self, sub: Subplan, failure: Failure) -> None:
        self._board.emit(sub, ev.SubplanErrored(error=failure.text, kind=failure.kind))
        self.spread_failure(sub)

    def spread_failure(self, failed: Subplan) -> None:
        stack = [failed]
        errored = failed.state is SubplanState.ERRORED
        why = f'cancelled: it depends on "{failed.name}", which {"failed" if errored else "was cancelled"}'
        while stack:
            cause = stack.pop()
            for sub in map(self._plan.subplans.__getitem__, cause.dependents):
                if sub.state not in (*FAILED, SubplanState.DROPPED):
                    self._cancel(sub, why, cause, failed.name)
                    if sub.state is SubplanState.CANCELLED:
                        stack.append(sub)
        # A failure from before the user's retry has had its effect.
        if errored and self._settings.fail_fast and failed.turn.ended > self._plan.last.retried:
            self.halt(f'cancelled: "{failed.name}" failed, and fail_fast is on', failed)

    def _cancel(self, sub: Subplan, why: str, cause: Subplan | None, blocked_by: str | None = None) -> None:
        self._board.backing_off.pop(sub.name, None)
        keys = self._running.attempts_of(sub.name) if sub.state is PROCESSING else None
        if keys:
            self._running.stop(keys, Stopping(StopReason.CANCEL, why))
        else:
            self._board.emit(
                sub, ev.SubplanCancelled(error=why, blocked_by=blocked_by), cause.version if cause else None
            )

    def _cancel_all(self, subs: list[Subplan], why: str, cause: Subplan | None) -> None:
        for sub in subs:
            self._cancel(sub, why, cause)
        for sub in subs:
            if sub.state is SubplanState.CANCELLED:
                self.spread_failure(sub)

    def halt(self, why: str, cause: Subplan | None) -> None:
        if not self._board.halted:
            self._board.halted = True
            for sub in self._plan.having(*UNFINISHED):
                self._cancel(sub, why, cause)

    def cancel_requested(self, group: str | None) -> None:
        if group is None:
            if not self._plan.runner.cancelling:
                self._run.emit(ev.CancelRequested())
            self.halt(ON_REQUEST, None)
        elif any(is_within(sub.name, group) for sub in self._plan.in_plan_order()):
            subs = to_cancel(self._plan, group)
            for sub in subs:
                if sub.state is PROCESSING:
                    self._board.emit(sub, ev.SubplanCancelRequested())
            self._cancel_all(subs, ON_REQUEST, None)
