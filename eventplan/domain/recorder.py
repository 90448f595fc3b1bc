"""The only way that a plan's state changes: make an event, chain it, fold it, and hold it for the next commit."""

from msgspec import to_builtins

from eventplan.domain.chain import Event, encode, link
from eventplan.domain.events import Fact
from eventplan.domain.fold import fold
from eventplan.domain.state import PlanState

# Each event, with its data as it is stored.
Batch = list[tuple[Event, str]]


class Recorder:
    def __init__(self, plan_id: str, state: PlanState) -> None:
        self.plan_id = plan_id
        self.state = state
        self.at = ""
        self._uncommitted: Batch = []

    def emit(self, fact: Fact, subplan: str | None = None, cause: int | None = None) -> None:
        """Record an event. Its cause is by default the last event of its subplan, or else of the plan."""
        state = self.state
        if cause is None:
            known = state.subplans.get(subplan) if subplan else None
            cause = known.version if known else state.version or None
        # Subscribers get this copy of the data, so nothing that they do to it reaches the state.
        event = Event(0, self.plan_id, state.version + 1, fact.type, subplan, self.at, cause, to_builtins(fact), "")
        text = encode(event.data)
        event.hash = link(state.head, event, text)
        fold(state, event, fact, strict=True)
        self._uncommitted.append((event, text))

    def take(self) -> Batch:
        taken = self._uncommitted
        self._uncommitted = []
        return taken
