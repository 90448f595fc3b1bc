"""The only way that a plan's state changes: make an event, chain it, fold it, and hold it for the next commit."""

from eventplan.domain.chain import Event, encode, link
from eventplan.domain.events import Data
from eventplan.domain.state import PlanState


class Recorder:
    def __init__(self, plan_id: str, state: PlanState) -> None:
        self.plan_id = plan_id
        self.state = state
        self.at = ""
        self.uncommitted: list[tuple[Event, str]] = []

    def emit(self, data: Data, subplan: str | None = None, cause: int | None = None) -> None:
        """Record an event. Its cause is by default the last event of its subplan, or else of the plan."""
        state = self.state
        if cause is None:
            known = state.subplans.get(subplan) if subplan else None
            cause = known.version if known else state.version or None
        event = Event(0, self.plan_id, state.version + 1, data.type, subplan, self.at, cause, data.__dict__, "")
        text = encode(event.data)
        event.hash = link(state.head, event, text)
        state.apply(event)
        self.uncommitted.append((event, text))

    def take(self) -> list[tuple[Event, str]]:
        taken, self.uncommitted = self.uncommitted, []
        return taken
