"""A plan's state as what it means to its user. JSON keeps the phase and the state."""

from eventplan.domain.moves import needs_runner
from eventplan.domain.state import Stage
from eventplan.views.status import PlanStatus

_STAGES = {
    Stage.STRATEGIZE_ERRORED: "failed before it ran",
    Stage.STRATEGIZE_CANCELLED: "cancelled",
    Stage.PASSED: "ready to apply",
    Stage.ERRORED: "failed",
    Stage.CONFLICTED: "waiting on a conflict",
    Stage.CANCELLED: "cancelled",
    Stage.APPLIED: "landed",
    Stage.APPLY_ERRORED: "could not land",
    Stage.UNDONE: "applied, then undone",
}


def plain_stage(phase: str, state: str, live: bool) -> str:
    stage = f"{phase}.{state}"
    if not needs_runner(stage):
        return _STAGES[Stage(stage)]
    if not live:
        return "not running (its runner stopped)"
    return "landing" if phase == "apply" else "running"


def plain_state(status: PlanStatus, past: bool = False) -> str:
    """At a `past` event, a plan that had not ended was running."""
    stage = f"{status.phase}.{status.state}"
    if stage == Stage.PASSED:
        checked = "checked" if status.checks else "finished with no checks"
        return f"{checked}, ready to apply" if status.changed else f"{checked}, and nothing changed"
    landed = [one for one in status.deliveries if one.state in ("complete", "merged", "closed")]
    if stage != Stage.APPLIED or not landed:
        return plain_stage(status.phase, status.state, status.live or past)
    if (last := landed[-1]).url:
        return f"its pull request is {'open' if last.state == 'complete' else last.state}"
    return f"on the branch {last.branch}" if last.branch else "applied to your files"
