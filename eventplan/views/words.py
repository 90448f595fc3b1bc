"""A plan's state as what it means to its user. JSON keeps the phase and the state."""

from eventplan.domain.moves import needs_runner
from eventplan.domain.showing import Landing
from eventplan.domain.state import Stage
from eventplan.domain.wording import count
from eventplan.views.status import PlanStatus

_STAGES: dict[str, str] = {
    Stage.STRATEGIZE_ERRORED: "failed before it ran",
    Stage.STRATEGIZE_CANCELLED: "cancelled",
    Stage.PASSED: "ready to apply",
    Stage.ERRORED: "failed",
    Stage.CONFLICTED: "waiting on a conflict",
    Stage.WAITING: "waiting for you",
    Stage.CANCELLED: "cancelled",
    Landing.APPLIED: "landed",
    Landing.ERRORED: "could not land",
    Landing.UNDONE: "applied, then undone",
}


def plain_stage(phase: str, state: str, live: bool) -> str:
    stage = f"{phase}.{state}"
    if not needs_runner(stage):
        return _STAGES[stage]
    if not live:
        return "not running (its runner stopped)"
    return "landing" if phase == "apply" else "running"


def plain_state(status: PlanStatus, past: bool = False) -> str:
    """At a `past` event, a plan that had not ended was running."""
    stage = f"{status.phase}.{status.state}"
    if status.pieces and (status.ok or stage == Landing.ERRORED):
        merged = sum(one.state == "merged" for one in status.pieces)
        return f"{merged:,} of its {count(len(status.pieces), 'piece')} merged"
    if stage == Stage.PASSED:
        checked = "checked" if status.checks else "finished with no checks"
        return f"{checked}, ready to apply" if status.changed else f"{checked}, and nothing changed"
    landed = [one for one in status.deliveries if one.state in ("complete", "merged", "closed", "replaced")]
    if stage != Landing.APPLIED or not landed:
        return plain_stage(status.phase, status.state, status.live or past)
    if (last := landed[-1]).url:
        words = {"complete": "open", "replaced": "a later plan's now"}
        return f"its pull request is {words.get(last.state, last.state)}"
    return f"on the branch {last.branch}" if last.branch else "applied to your files"
