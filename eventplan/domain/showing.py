"""The `phase` and `state` that users see. A plan's machine ends when it has passed, and these go on from there."""

from enum import StrEnum

from eventplan.domain.state import Stage


class Landing(StrEnum):
    APPLYING = "apply.processing"
    APPLIED = "apply.complete"
    ERRORED = "apply.errored"
    UNDONE = "apply.undone"


_STAGES = {stage.value: stage for stage in Stage} | {one.value: Stage.PASSED for one in Landing}
_AFTER = {
    "apply_started": Landing.APPLYING,
    "apply_complete": Landing.APPLIED,
    "apply_errored": Landing.ERRORED,
    "undo_started": Landing.APPLYING,
    "undo_complete": Landing.UNDONE,
    "undo_errored": Landing.APPLIED,
}


def shown_after(shown: str, stage: Stage, event_type: str) -> str:
    """From an event's type alone, as the list of plans is kept. `stage` is the plan's after it."""
    if stage is not Stage.PASSED:
        return stage.value
    if event_type in _AFTER:
        return _AFTER[event_type].value
    return shown if stage_of(shown) is Stage.PASSED else stage.value


def stage_of(shown: str) -> Stage:
    return _STAGES.get(shown, Stage.NEW)
