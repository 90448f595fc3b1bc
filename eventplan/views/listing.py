"""What `list` says of what a plan, or its pull request, waits for."""

from contextlib import suppress

from msgspec import to_builtins

from eventplan.domain.errors import StoreError
from eventplan.domain.steps import waits_of, whose_move
from eventplan.store.store import PlanSummary, Store


def with_its_waits(store: Store, summary: PlanSummary) -> PlanSummary:
    if not summary.published and summary.state != "waiting":
        return summary
    with suppress(StoreError):  # one damaged plan must not hide the others
        plan = store.load(summary.id)
        summary.waiting = to_builtins(plan.waiting())
        if delivery := plan.pull_request:
            summary.waiting_for = [wait.text for wait in waits_of(plan, delivery)]
            summary.whose_move = whose_move(plan, delivery)
    return summary
