"""The subplans that run nothing: an approval, and a `foreach` over a value."""

from hashlib import sha256

from eventplan.domain import events as ev
from eventplan.domain.chain import encode
from eventplan.domain.decide.control import withdraw
from eventplan.domain.decide.run import Run
from eventplan.domain.decide.scheduling.board import WITHDRAWN, Board, Part
from eventplan.domain.decide.scheduling.ending import Endings
from eventplan.domain.decide.scheduling.stopping import Canceller
from eventplan.domain.effects import Start
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import JobKey, TreeId
from eventplan.domain.news import Ended
from eventplan.domain.subplans import Subplan
from eventplan.domain.values import items_of, values_for
from eventplan.domain.work import MAX_SUBPLANS


def _digest(value: object) -> str:
    return sha256(encode(value).encode()).hexdigest()[:40]


class Formalities(Part):
    def __init__(self, run: Run, board: Board, endings: Endings, canceller: Canceller) -> None:
        super().__init__(run, board)
        self._endings = endings
        self._canceller = canceller

    def _pass(self, sub: Subplan, tree: TreeId, approval: ev.Approval | None = None) -> None:
        number = len(sub.attempts) + 1
        self._board.emit(sub, ev.SubplanStarted(attempt=number, tree=tree, approval=approval))
        self._endings.complete(sub, Ended(JobKey.of_attempt(sub.name, number)), number)

    def pass_or_ask(self, sub: Subplan, tree: TreeId, start: Start) -> None:
        plan = self._plan
        text = sub.spec.approve or ""
        values = values_for(plan, sub)
        change = _digest([text, start.lines, values])
        approval = plan.dialogue.approvals.get((sub.name, change))
        # Only a new base excuses the same lines in another place.
        if approval and approval.base == plan.base and approval.tree != tree:
            approval = None
        parts = []
        if plan.is_split:
            each = (_digest([name, item]) for name, items in values.items() for item in items)
            parts = [_digest(sub.as_queued.approve), *start.parts, *each]
        if approval := approval or self._covering(sub, parts):
            self._pass(sub, tree, approval)
        else:
            asked = ev.SubplanAsked(kind=ev.WaitKind.APPROVAL, text=text, change=change, tree=tree, parts=parts)
            self._board.emit(sub, asked)

    def _covering(self, sub: Subplan, parts: list[str]) -> ev.Approval | None:
        """What is left of a change once some of its pieces have landed was approved with them."""
        plan = self._plan
        given = (one for one in plan.dialogue.approvals.values() if one.subplan == sub.name and one.base != plan.base)
        return next((one for one in given if plan.split.landed and parts and set(parts) <= set(one.parts)), None)

    def fan_out(self, fan: Subplan, tree: TreeId) -> None:
        """An item that it had before keeps its result."""
        plan = self._plan
        wanted = {one.name: one for one in items_of(plan, fan)}
        present = {name for name in fan.dependents if plan.subplans[name].parent == fan.name}
        new = [one for name, one in wanted.items() if name not in present]
        why = (
            f"more than the limit of {MAX_SUBPLANS:,} subplans"
            if len(plan.subplans) + len(new) > MAX_SUBPLANS
            else None
        )
        for name, _, _ in new:
            if name in plan.subplans and plan.subplans[name].state is not WITHDRAWN:
                why = f'the plan already has another subplan named "{name}"'
        if why:
            return self._canceller.fail_unstarted(fan, Failure.because(FailureKind.INVALID, f"foreach: {why}"))
        for name in sorted(present - wanted.keys()):
            self._board.record(withdraw(plan, plan.subplans[name]))
        self._pass(fan, tree)
        self._board.adopt(fan, new)
