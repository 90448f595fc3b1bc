"""What `list` says of what a plan, or its pull request, waits for."""

from contextlib import suppress

from msgspec import to_builtins

from eventplan.domain.errors import StoreError
from eventplan.domain.steps import standing
from eventplan.store.store import PlanSummary, Store


def with_its_waits(store: Store, summary: PlanSummary) -> PlanSummary:
    if not summary.published and summary.state != "waiting":
        return summary
    with suppress(StoreError):  # one damaged plan must not hide the others
        plan = store.load(summary.id)
        summary.waiting = to_builtins(plan.waiting())
        summary.waiting_for, summary.whose_move = standing(plan)
    return summary
