"""The lifecycles, each as one table of (event, states it may leave, state it enters, conditions).

The tables feed `transitions` and the diagrams in the docs. An event type is its own trigger, so no machine moves
without an event. SAME marks an event that is legal in the listed states and leaves the state as it is.
"""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any, Generic, NamedTuple, TypeVar, cast

import transitions
from msgspec import Struct

from eventplan.domain import conditions as c
from eventplan.domain import events as ev
from eventplan.domain.conditions import Condition
from eventplan.domain.deliveries import DeliveryState
from eventplan.domain.state import Stage
from eventplan.domain.subplans import AttemptState, Subplan, SubplanState

State = TypeVar("State", bound=StrEnum)
SAME = None


class Row(NamedTuple, Generic[State]):
    fact: type[ev.Fact]
    sources: Sequence[State]
    target: State | None
    conditions: Sequence[Condition | c.DeliveryCondition] = ()


P = Stage
S = SubplanState
A = AttemptState
D = DeliveryState

_PLANNING = P.STRATEGIZE_QUEUED, P.STRATEGIZING, P.STRATEGIZED
_STUCK = P.CONFLICTED, P.WAITING
_UNFINISHED = P.QUEUED, P.EXECUTING, *_STUCK
_PASSED = (P.PASSED,)
# A part of such a plan can be applied and undone, and it stays what it is.
_FAILED = P.ERRORED, P.CANCELLED
_ABANDONED = P.STRATEGIZE_ERRORED, P.STRATEGIZE_CANCELLED
_IDLE = c.not_collected, c.not_delivering, c.not_amending
# Whatever becomes of a plan, a pull request of it may be open.
_CREATED: list[Stage] = [stage for stage in P if stage is not P.NEW]
_MAY_LAND = c.not_collected, c.not_writing, c.not_amending
_NEWS = (
    ev.PullRequestFound,
    ev.PullRequestSeen,
    ev.PullRequestPushed,
    ev.PullRequestLinked,
    ev.PullRequestReplaced,
    ev.FeedbackHandled,
    ev.FeedbackAnswered,
    ev.MergeDeferred,
)

PLAN_TABLE: list[Row[Stage]] = [
    Row(ev.PlanCreated, [P.NEW], P.STRATEGIZE_QUEUED),
    Row(ev.TurnBegan, _CREATED, SAME, [c.not_collected]),
    Row(ev.StrategizeStarted, [P.STRATEGIZE_QUEUED], P.STRATEGIZING, _IDLE),
    Row(ev.StrategizeComplete, [P.STRATEGIZING], P.STRATEGIZED),
    Row(ev.StrategizeErrored, [P.STRATEGIZING], P.STRATEGIZE_ERRORED),
    Row(ev.ExecuteQueued, [P.STRATEGIZED], P.QUEUED, _IDLE),
    Row(ev.ExecuteStarted, [P.QUEUED], P.EXECUTING, [*_IDLE, c.has_decisions]),
    Row(ev.ExecuteComplete, [P.EXECUTING], P.PASSED, [c.nothing_running, c.all_merged, c.checks_passed]),
    Row(ev.ExecuteErrored, [P.EXECUTING], P.ERRORED, [c.nothing_running]),
    Row(ev.ExecuteConflicted, [P.EXECUTING], P.CONFLICTED, [c.nothing_running, c.has_conflicts]),
    Row(ev.ConflictResolved, [P.CONFLICTED], P.QUEUED, _IDLE),
    Row(ev.ExecuteWaiting, [P.EXECUTING], P.WAITING, [c.nothing_running, c.needs_a_person]),
    Row(ev.WaitEnded, [P.WAITING], P.QUEUED, _IDLE),
    Row(ev.PlanCancelled, _PLANNING, P.STRATEGIZE_CANCELLED, _IDLE),
    Row(ev.PlanCancelled, _UNFINISHED, P.CANCELLED, [*_IDLE, c.nothing_running]),
    Row(ev.PlanRetried, _ABANDONED, P.STRATEGIZE_QUEUED, _IDLE),
    Row(ev.PlanRetried, [*_FAILED, P.WAITING], P.QUEUED, _IDLE),
    Row(ev.CandidateOpened, [*_PASSED, *_FAILED, *_STUCK], P.QUEUED, [*_IDLE, c.does_its_own_work]),
    Row(ev.CandidateOpened, [P.QUEUED], P.QUEUED, [*_IDLE, c.amends_a_group]),
    Row(ev.PlanExpanded, [P.QUEUED], SAME),
    Row(ev.DeliveryChecking, _PASSED, SAME, [*_MAY_LAND, c.has_passed]),
    Row(ev.DeliveryRefused, _PASSED, SAME),
    Row(ev.PullRequestChecking, _PASSED, SAME, _IDLE),
    Row(ev.PullRequestEnded, [*_ABANDONED, *_PASSED, *_FAILED, *_STUCK], SAME, _IDLE),
    Row(ev.PullRequestInherited, [P.STRATEGIZE_QUEUED, P.PASSED], SAME, _IDLE),
    *(Row(fact, _CREATED, SAME, [c.not_collected]) for fact in _NEWS),
    Row(ev.ResultSplit, _PASSED, SAME, [*_IDLE, c.has_passed]),
    Row(ev.PiecesLanded, [P.QUEUED], SAME),
    Row(ev.PiecesWithdrawn, _CREATED, SAME, [c.not_collected]),
    Row(ev.MergeStarted, _PASSED, SAME, _IDLE),
    Row(ev.ApplyStarted, _PASSED, SAME, [*_MAY_LAND, c.lands_what_was_checked]),
    Row(ev.ApplyStarted, _FAILED, SAME, [*_IDLE, c.lands_what_was_checked]),
    Row(ev.UndoStarted, [*_PASSED, *_FAILED, *_STUCK], SAME, [*_IDLE, c.has_applied]),
    *(Row(fact, [*_PASSED, *_FAILED], SAME) for fact in (ev.ApplyComplete, ev.ApplyErrored)),
    *(Row(fact, [*_PASSED, *_FAILED, *_STUCK], SAME) for fact in (ev.UndoComplete, ev.UndoErrored)),
    Row(ev.PlanResumed, [P.STRATEGIZING, P.EXECUTING], SAME, _IDLE),
    Row(ev.CancelRequested, [P.EXECUTING], SAME),
    Row(ev.SandboxChosen, [P.EXECUTING], SAME),
    Row(ev.WarningRaised, [P.EXECUTING], SAME),
    Row(ev.PlanFileEdited, [P.EXECUTING], SAME),
    Row(ev.MergeComplete, [P.EXECUTING], SAME, [c.nothing_running]),
    Row(ev.CheckComplete, [P.EXECUTING], SAME, [c.all_merged]),
    Row(ev.CheckComplete, _PASSED, SAME, [c.checking_what_lands]),
    Row(ev.JobStarted, [*_UNFINISHED, *_FAILED, *_PASSED], SAME),
    Row(ev.JobEnded, [*_UNFINISHED, *_FAILED, *_PASSED], SAME, [c.runs_a_job]),
    *(Row(fact, [*_UNFINISHED, *_FAILED, *_PASSED], SAME) for fact in (ev.AgentStarted, ev.AgentSpent)),
    Row(ev.CapsChanged, _CREATED, SAME, [c.not_collected]),
    Row(ev.PlanFilled, [P.EXECUTING], SAME),
    Row(ev.GoalSet, _CREATED, SAME, [c.not_collected]),
    Row(ev.GoalReached, _CREATED, SAME, [c.has_a_goal]),
    Row(ev.GoalAbandoned, _CREATED, SAME, [c.has_a_goal]),
    Row(ev.DriverRan, [*_UNFINISHED, *_FAILED, *_PASSED], SAME),
    Row(ev.ResolverRan, [P.CONFLICTED], SAME, _IDLE),
    Row(ev.CulpritsFound, [P.EXECUTING], SAME),
    Row(ev.PlanCollected, [*_PLANNING, *_ABANDONED, *_UNFINISHED, *_FAILED, *_PASSED], SAME, _IDLE),
]

_STOPPED = S.QUEUED, S.COMPLETE, S.CONFLICTED, S.ERRORED, S.CANCELLED

_MAY_START = c.is_next_attempt, c.has_its_approval, c.within_its_cap
_MAY_MERGE = c.needs_merged, c.holds_its_amendments, c.owes_no_verdict
SUBPLAN_TABLE: list[Row[SubplanState]] = [
    Row(ev.SubplanQueued, [S.NEW, S.WITHDRAWN], S.QUEUED),
    Row(ev.SubplanFilled, [S.QUEUED, S.COMPLETE], SAME, [c.executing, c.needs_succeeded]),
    Row(ev.SubplanAsked, [S.QUEUED, S.PROCESSING], SAME, [c.executing]),
    Row(ev.SubplanAnswered, [S.QUEUED], SAME, [c.has_asked]),
    Row(ev.SubplanStarted, [S.QUEUED], S.PROCESSING, [c.executing, c.needs_succeeded, *_MAY_START]),
    Row(ev.SubplanReused, [S.QUEUED], S.COMPLETE, [c.executing, c.needs_succeeded]),
    Row(ev.SubplanCompleted, [S.PROCESSING], S.COMPLETE, [c.executing, c.is_the_best, c.was_reviewed]),
    Row(ev.AttemptWorked, [S.PROCESSING], SAME, [c.executing]),
    Row(ev.AttemptPassed, [S.PROCESSING], SAME, [c.executing]),
    Row(ev.SubplanErrored, [S.QUEUED, S.PROCESSING], S.ERRORED),
    Row(ev.SubplanInterrupted, [S.PROCESSING], S.QUEUED),
    Row(ev.SubplanCancelled, [S.QUEUED, S.PROCESSING, S.COMPLETE, S.CONFLICTED], S.CANCELLED),
    Row(ev.SubplanRetried, [S.ERRORED, S.CANCELLED, S.COMPLETE, S.CONFLICTED, S.DROPPED], S.QUEUED),
    Row(ev.SubplanMerged, [S.COMPLETE, S.CONFLICTED], S.MERGED, _MAY_MERGE),
    Row(ev.SubplanCarried, [S.MERGED, S.CONFLICTED, S.CANCELLED, S.DROPPED], S.COMPLETE, [c.has_earlier_result]),
    Row(ev.SubplanCarried, [S.ERRORED], S.COMPLETE, [c.executing, c.has_partly_landed]),
    Row(ev.SubplanNarrowed, [*_STOPPED, S.DROPPED], SAME, [c.reopened]),
    Row(ev.SubplanAmended, [S.COMPLETE, S.ERRORED, S.CANCELLED], S.COMPLETE, [c.reopened]),
    Row(ev.SubplanErrored, [S.COMPLETE], S.ERRORED, [c.reopened, c.just_amended]),
    Row(ev.SubplanErrored, [S.COMPLETE], S.ERRORED, [c.executing, c.owes_a_verdict]),
    Row(ev.AmendmentPassed, [S.COMPLETE], SAME, [c.executing, c.owes_a_verdict]),
    Row(ev.AmendmentCarried, [S.COMPLETE, S.CONFLICTED], S.COMPLETE, [c.lacks_an_amendment]),
    Row(ev.SubplanConflicted, [S.COMPLETE], S.CONFLICTED, [c.executing, c.needs_merged]),
    Row(ev.CollisionsTaken, [S.CONFLICTED], SAME),
    Row(ev.SubplanDropped, [*_STOPPED, S.DROPPED], S.DROPPED),
    Row(ev.SubplanWithdrawn, [*_STOPPED, S.PROCESSING, S.DROPPED], S.WITHDRAWN),
    Row(ev.SubplanDeferred, [S.QUEUED], SAME, [c.executing, c.needs_succeeded]),
    Row(ev.SubplanCancelRequested, [S.PROCESSING], SAME),
    Row(ev.AttemptRaced, [S.PROCESSING], SAME, [c.executing, c.may_race, c.is_next_attempt, c.within_its_cap]),
    # The losers of a race may still be stopping when its winner has moved on.
    Row(ev.AttemptEnded, [*_STOPPED, S.PROCESSING, S.MERGED], SAME),
    Row(ev.AgentReported, [S.PROCESSING], SAME),
    Row(ev.AmendmentStarted, [*_STOPPED, S.MERGED], SAME, _IDLE),
    Row(ev.AmendmentFailed, [*_STOPPED, S.MERGED], SAME),
]

ATTEMPT_TABLE: list[Row[AttemptState]] = [
    Row(ev.SubplanStarted, [A.NEW], A.PROCESSING),
    Row(ev.AttemptRaced, [A.NEW], A.PROCESSING),
    Row(ev.SubplanCompleted, [A.PROCESSING], A.COMPLETE),
    Row(ev.AttemptPassed, [A.PROCESSING], A.COMPLETE),
    Row(ev.SubplanErrored, [A.PROCESSING], A.ERRORED),
    Row(ev.AttemptEnded, [A.PROCESSING], A.ERRORED, [c.ended_in_error]),
    Row(ev.AttemptEnded, [A.PROCESSING], A.CANCELLED),
    Row(ev.SubplanCancelled, [A.PROCESSING], A.CANCELLED),
    Row(ev.SubplanInterrupted, [A.PROCESSING], A.INTERRUPTED),
    # A race that crashed too often may be put down to an attempt that had ended.
    Row(ev.SubplanErrored, [A.ERRORED, A.CANCELLED], A.ERRORED),
]

_AT_REST = D.WANTED, D.LANDED, D.OPEN, D.MERGING

DELIVERY_TABLE: list[Row[DeliveryState]] = [
    Row(ev.DeliveryChecking, [*_AT_REST, D.CHECKING], D.CHECKING),
    Row(ev.ApplyStarted, [*_AT_REST, D.CHECKING], D.LANDING),
    Row(ev.ApplyComplete, [D.LANDING], D.OPEN, [c.has_an_address]),
    Row(ev.ApplyComplete, [D.LANDING], D.LANDED),
    # An update that fails leaves it as it was.
    Row(ev.DeliveryRefused, [D.CHECKING], D.OPEN, [c.was_opened]),
    Row(ev.DeliveryRefused, [D.CHECKING], D.LANDED, [c.was_shipped]),
    Row(ev.DeliveryRefused, [D.CHECKING], D.WANTED),
    Row(ev.ApplyErrored, [D.LANDING], D.OPEN, [c.was_opened]),
    Row(ev.ApplyErrored, [D.LANDING], D.LANDED, [c.was_shipped]),
    Row(ev.ApplyErrored, [D.LANDING], D.WANTED),
    Row(ev.UndoStarted, [D.LANDED], D.UNDOING),
    Row(ev.UndoComplete, [D.UNDOING], D.UNDONE),
    Row(ev.UndoErrored, [D.UNDOING], D.LANDED),
    Row(ev.PullRequestInherited, [D.WANTED], D.OPEN),
    Row(ev.PullRequestFound, [D.WANTED, D.CLOSED], D.OPEN),
    Row(ev.PullRequestSeen, [D.OPEN], SAME),
    Row(ev.PullRequestPushed, [D.OPEN], SAME),
    Row(ev.PullRequestLinked, [D.OPEN], SAME),
    Row(ev.FeedbackHandled, [D.OPEN], SAME),
    Row(ev.FeedbackAnswered, [D.OPEN], SAME, [c.owes_a_reply]),
    Row(ev.PullRequestReplaced, [D.OPEN], D.REPLACED),
    Row(ev.MergeStarted, [D.OPEN], D.MERGING, [c.is_its_head]),
    Row(ev.MergeDeferred, [D.MERGING, D.OPEN], D.OPEN),
    Row(ev.PullRequestEnded, [D.WANTED, D.OPEN, D.MERGING, D.CLOSED, D.REPLACED], D.MERGED, [c.was_merged]),
    Row(ev.PullRequestEnded, [D.WANTED, D.OPEN, D.MERGING, D.REPLACED], D.CLOSED),
]


class IllegalMoveError(Exception):
    """An event that its machine does not allow."""


class _Event(transitions.Event):
    """Nothing here has a callback or a queue. Looking for them is most of a move's cost, and fills a user's log."""

    def trigger(self, model: Any, *given: object, **_: object) -> bool:
        for move in self.transitions.get(model.state, ()):
            for condition in move.conditions:
                if not condition.func(*given):  # type: ignore[operator]
                    break
            else:
                model.state = move.dest or model.state
                return True
        return False


class _Machine(transitions.Machine):
    event_cls = _Event


class _Cursor(Struct, gc=False):
    """The model that a machine moves. One lasts for one event, so 100,000 subplans can share a machine."""

    state: str


class Lifecycle(dict[tuple[State, str], list[State]]):
    """One `transitions` machine. `lifecycle[state, event type]` lists where that may lead, without firing it."""

    def __init__(self, states: type[State], table: list[Row[State]]) -> None:
        self._states = {state.value: state for state in states}
        self.types = frozenset(row.fact.type for row in table)
        self.machine = _Machine(
            model=None,
            states=list(self._states),
            initial=next(iter(self._states)),
            auto_transitions=False,
        )
        for fact, sources, target, conditions in table:
            for source in sources:
                self.machine.add_transition(fact.type, source.value, target and target.value, list(conditions))

    def _moves(self, state: State, event: str) -> list[transitions.Transition]:
        return self.machine.get_transitions(event, state.value) if event in self.types else []

    def __missing__(self, key: tuple[State, str]) -> list[State]:
        state, event = key
        if not (moves := self._moves(state, event)):
            raise IllegalMoveError(f"{event} is not allowed in the state {state}")
        self[key] = [self._states[str(move.dest or state)] for move in moves]
        return self[key]

    def fire(self, state: State, owner: object, sub: Subplan | None, fact: ev.Fact) -> State:
        """The state that a fact leads to. The machine hands its conditions the plan or campaign that owns it."""
        cursor = _Cursor(state)
        event = self.machine.events.get(fact.type)
        if event and event.trigger(cursor, owner, sub, fact):
            return self._states[cursor.state]
        self[state, fact.type]  # refuses an event that has no move from here
        why = self.unmet(state, fact.type, owner, sub, fact)
        raise IllegalMoveError(f"{fact.type} is not allowed, as {why}")

    def after(self, state: State, owner: object, sub: Subplan | None, fact: ev.Fact, strict: bool) -> State:
        """Without `strict`, the machine is fired only to choose among several moves."""
        if strict or len(self[state, fact.type]) > 1:
            return self.fire(state, owner, sub, fact)
        return self[state, fact.type][0]

    def unmet(self, state: State, event: str, *arguments: object) -> str | None:
        """What stands against the last of an event's moves, in the words of its condition."""
        for condition in self._moves(state, event)[-1].conditions:
            rule = cast(Callable[..., bool], condition.func)
            if not rule(*arguments):
                return rule.__doc__
        return None

    def allows(self, state: State, kind: type[ev.Fact]) -> bool:
        return kind.type in self.types and state.value in self.machine.events[kind.type].transitions


PLAN = Lifecycle(Stage, PLAN_TABLE)
SUBPLAN = Lifecycle(SubplanState, SUBPLAN_TABLE)
ATTEMPT = Lifecycle(AttemptState, ATTEMPT_TABLE)
DELIVERY = Lifecycle(DeliveryState, DELIVERY_TABLE)
