"""Merging results one at a time, in the merge line's order."""

from eventplan.domain import events as ev
from eventplan.domain.candidates import Merge
from eventplan.domain.decide.control import (
    run_again,
)
from eventplan.domain.decide.examining import owed_by
from eventplan.domain.decide.jobs import Stopping, StopReason
from eventplan.domain.decide.run import Run
from eventplan.domain.decide.scheduling.board import COMPLETE, PROCESSING, Board, Part
from eventplan.domain.decide.scheduling.merge_line import (
    amendment_conflicts,
    attributed,
    chosen_before,
    merged_fact,
)
from eventplan.domain.effects import Carry, CarryAmendment, MergeRevision, PrepareStart
from eventplan.domain.subplans import Subplan
from eventplan.domain.values import filled_spec, is_outdated_by
from eventplan.domain.work import OnConflict

_NOTHING_CHANGED = ev.SubplanMerged(changes={}, discarded=[])


class Merges(Part):
    def __init__(self, run: Run, board: Board) -> None:
        super().__init__(run, board)
        self._may_merge = True
        # The one whose merge has been asked for.
        self.current: Subplan | None = None
        # Ready, but for that merge, which may yet send their dependency back.
        self.behind: list[Subplan] = []

    def give_up(self, question: object) -> None:
        """A merge's own command was stopped. What is complete keeps its result."""
        self._may_merge = False
        if not isinstance(question, PrepareStart):
            self._end_merge()

    def merge(self) -> None:
        plan = self._plan
        if not self._may_merge:
            return
        while not self.current:
            sub = self._board.line.head()
            if not sub or sub.state is not COMPLETE or not sub.revision:
                return
            if sub.carried and plan.has_values and self._refilled(sub):
                continue
            if sub.corrections.lacks:
                self.current = sub
                self._run.effects.append(
                    CarryAmendment(sub.revision.tree, sub.corrections.lacks[0].revision, plan.settling.resolutions)
                )
            elif sub.corrections.owes:
                return
            elif sub.revision.base == sub.revision.tree:
                self._board.emit(sub, _NOTHING_CHANGED)
            else:
                self.current = sub
                self._run.effects.append(
                    MergeRevision(plan.tree, plan.pending, sub.revision, plan.settling.resolutions)
                )

    def _refilled(self, sub: Subplan) -> bool:
        """Whether a value has changed since it ran. If it used that value, it is queued again."""
        spec = filled_spec(self._plan, sub)
        if spec == sub.spec:
            return False
        if is_outdated_by(sub.spec, spec):
            self._board.record(run_again(self._plan, sub, ev.RetryReason.STALE))
        else:
            self._board.emit(sub, ev.SubplanFilled(spec=spec))
        return True

    def _end_merge(self) -> Subplan | None:
        """None if it was cancelled or sent back meanwhile."""
        sub = self.current
        self.current = None
        while self.behind:
            self._board.offer(self.behind.pop())
        return sub if sub and sub.state is COMPLETE else None

    def amendment_merged(self, carry: Carry) -> None:
        if sub := self._end_merge():
            carried = ev.AmendmentCarried(tree=carry.tree, settled=carry.merge.resolution, owes=owed_by(sub))
            self._board.emit(sub, amendment_conflicts(sub, carry.merge) if carry.merge.conflicts else carried)

    def merged(self, question: MergeRevision, merge: Merge) -> None:
        plan = self._plan
        sub = self._end_merge()
        if sub is None:
            return
        if not merge.conflicts:
            return self._board.emit(sub, merged_fact(plan, sub, merge))
        collisions = attributed(plan, sub, merge.conflicts)
        sides = {} if question.sides else chosen_before(sub, collisions)
        left = [one for one in collisions if one.path not in sides]
        if not left:
            self.current = sub
            return self._run.effects.append(MergeRevision(plan.tree, plan.pending, question.revision, {}, sides))
        self._board.emit(sub, ev.SubplanConflicted(conflicts=collisions))
        if sides:
            return self._board.emit(sub, ev.CollisionsTaken(sides=sides, conflicts=left))
        # One that ran on top of the merged tree and still conflicts would do so for ever. And a rerun would throw
        # away what a person had settled.
        if self._settings.on_conflict is OnConflict.RERUN and not (
            sub.turn.on_top or sub.clash.resolution or self._board.halted
        ):
            self._board.record(run_again(plan, sub, ev.RetryReason.CONFLICT), sub.version)
            for other in plan.descendants([sub]):
                if other.state is not PROCESSING:
                    continue
                if keys := self._running.attempts_of(other.name):
                    self._running.stop(keys, Stopping(StopReason.STALE))
                else:
                    self._board.emit(other, ev.SubplanInterrupted(reason=ev.InterruptReason.STALE))
