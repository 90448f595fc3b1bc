"""The only way that state changes: make an event, chain it, fold it, and hold it for the next commit."""

from typing import Generic, Protocol, TypeVar

from msgspec import to_builtins

from eventplan.domain.chain import Event, encode, link
from eventplan.domain.events import Fact, data_of
from eventplan.domain.fold import fold
from eventplan.domain.state import PlanState

# Each event, with its data as it is stored.
Batch = list[tuple[Event, str]]


class Stream(Protocol):
    version: int
    head: str


_State = TypeVar("_State", bound=Stream)


class StreamRecorder(Generic[_State]):
    """For a plan or a campaign. Each says how its events fold."""

    def __init__(self, plan_id: str, state: _State) -> None:
        self.plan_id = plan_id
        self.state = state
        self.at = ""
        self._uncommitted: Batch = []

    def _fold(self, event: Event, fact: Fact) -> None:
        raise NotImplementedError

    def _last_about(self, subplan: str | None) -> int:
        return self.state.version

    def emit(self, fact: Fact, subplan: str | None = None, cause: int | None = None) -> None:
        """Record an event. Its cause is by default the last event of its subplan, or else of the plan."""
        state = self.state
        if cause is None:
            cause = self._last_about(subplan) or None
        stored = to_builtins(fact)
        text = encode(stored)
        # Subscribers get this copy of the data, so nothing that they do to it reaches the state.
        data = data_of(fact.type, stored)
        event = Event(0, self.plan_id, state.version + 1, fact.type, subplan, self.at, cause, data, "")
        event.hash = link(state.head, event, text)
        self._fold(event, fact)
        self._uncommitted.append((event, text))

    def take(self) -> Batch:
        taken = self._uncommitted
        self._uncommitted = []
        return taken


class Recorder(StreamRecorder[PlanState]):
    def _fold(self, event: Event, fact: Fact) -> None:
        fold(self.state, event, fact, strict=True)

    def _last_about(self, subplan: str | None) -> int:
        known = self.state.subplans.get(subplan) if subplan else None
        return (known or self.state).version
