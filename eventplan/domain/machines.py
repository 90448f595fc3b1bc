"""The two lifecycles, each as one table of (event, states it may leave, state it enters).

The tables feed `transitions`, the diagrams in the docs and the property tests. An event type is
its own trigger, so no machine moves without an event. "=" marks an event that is legal in the
listed states and leaves the state as it is. A plan's state is written "phase.state".
"""

from types import SimpleNamespace

from transitions import Machine, MachineError

Table = tuple[tuple[str, str, str], ...]

# The states from which a runner carries on with each phase.
TO_STRATEGIZE = ("strategize.queued", "strategize.processing")
TO_EXECUTE = ("strategize.complete", "execute.queued", "execute.processing")

_UNFINISHED = "execute.queued execute.processing execute.conflicted"
_SETTLED = "execute.complete execute.errored execute.cancelled apply.complete apply.errored apply.undone"
_ABANDONED = "strategize.queued strategize.processing strategize.complete strategize.errored strategize.cancelled"

PLAN_TABLE: Table = (
    ("plan_created", "new", "strategize.queued"),
    ("strategize_started", "strategize.queued", "strategize.processing"),
    ("strategize_complete", "strategize.processing", "strategize.complete"),
    ("strategize_errored", "strategize.processing", "strategize.errored"),
    ("execute_queued", "strategize.complete", "execute.queued"),
    ("execute_started", "execute.queued", "execute.processing"),
    ("execute_complete", "execute.processing", "execute.complete"),
    ("execute_errored", "execute.processing", "execute.errored"),
    ("execute_conflicted", "execute.processing", "execute.conflicted"),
    ("conflict_resolved", "execute.conflicted", "execute.queued"),
    ("plan_cancelled", "strategize.queued strategize.processing strategize.complete", "strategize.cancelled"),
    ("plan_cancelled", _UNFINISHED, "execute.cancelled"),
    ("plan_retried", "strategize.errored strategize.cancelled", "strategize.queued"),
    ("plan_retried", "execute.errored execute.cancelled apply.complete apply.errored apply.undone", "execute.queued"),
    ("apply_started", _SETTLED, "apply.processing"),
    ("apply_complete", "apply.processing", "apply.complete"),
    ("apply_errored", "apply.processing", "apply.errored"),
    ("undo_started", "apply.complete apply.undone apply.errored", "apply.processing"),
    ("undo_complete", "apply.processing", "apply.undone"),
    ("undo_errored", "apply.processing", "apply.complete"),
    ("plan_resumed", "strategize.processing execute.processing", "="),
    ("cancel_requested", "execute.processing", "="),
    ("sandbox_chosen", "execute.processing", "="),
    ("warning_raised", "execute.processing", "="),
    ("plan_file_edited", "execute.processing", "="),
    ("merge_complete", "execute.processing", "="),
    ("check_complete", "execute.processing", "="),
    ("culprits_found", "execute.processing", "="),
    ("plan_collected", f"{_SETTLED} {_UNFINISHED} {_ABANDONED}", "="),
)

SUBPLAN_TABLE: Table = (
    ("subplan_queued", "new", "queued"),
    ("subplan_started", "queued", "processing"),
    ("subplan_reused", "queued", "complete"),
    ("subplan_completed", "processing", "complete"),
    ("subplan_errored", "processing", "errored"),
    ("subplan_interrupted", "processing", "queued"),
    ("subplan_cancelled", "queued processing complete conflicted", "cancelled"),
    ("subplan_retried", "errored cancelled complete conflicted", "queued"),
    ("subplan_merged", "complete conflicted", "merged"),
    ("subplan_conflicted", "complete", "conflicted"),
    ("subplan_deferred", "queued", "="),
    ("subplan_cancel_requested", "processing", "="),
    ("attempt_raced", "processing", "="),
    ("attempt_ended", "processing", "="),
    ("agent_reported", "processing", "="),
)


class IllegalMoveError(Exception):
    """An event that its machine does not allow."""


class Lifecycle(dict[tuple[str, str], str]):
    """One shared machine. `lifecycle[state, event]` is the state that the event leads to.

    The machine has no callbacks and no conditions, so its answer for a pair never changes and is kept.
    """

    def __init__(self, table: Table) -> None:
        rows = [[event, sources.split(), target] for event, sources, target in table]
        states = sorted({state for _, sources, target in table for state in (*sources.split(), target)} - {"="})
        self.machine = Machine(model=None, states=states, transitions=rows, initial="new", auto_transitions=False)

    def __missing__(self, key: tuple[str, str]) -> str:
        state, event = key
        model = SimpleNamespace(state=state)
        try:
            self.machine.events[event].trigger(model)
        except (KeyError, ValueError, MachineError):
            raise IllegalMoveError(f"{event} is not allowed in the state {state}") from None
        self[key] = model.state
        return self[key]

    def allows(self, state: str, event: str) -> bool:
        return event in self.machine.get_triggers(state)


PLAN = Lifecycle(PLAN_TABLE)
SUBPLAN = Lifecycle(SUBPLAN_TABLE)
