"""What the engine asks of any place where attempts run."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from eventplan.actors.job import Job
from eventplan.domain.candidates import Origin
from eventplan.domain.commands import Command
from eventplan.domain.events import Fact
from eventplan.domain.ids import JobKey
from eventplan.domain.state import PlanState
from eventplan.store.store import Store

# An exception means that the store failed: the run stops, and can be resumed.
Tell = Callable[[Command | BaseException], object]


class Workers(ABC):
    @abstractmethod
    def open(self, store: Store, plan: PlanState, origin: Origin, tell: Tell) -> list[Fact]:
        """Get ready, after ending whatever a dead run of this plan left. Returns events about the set-up."""

    @abstractmethod
    def launch(self, job: Job) -> None:
        """Start an attempt without waiting for it. Exactly one `Ended` follows."""

    @abstractmethod
    def stop(self, key: JobKey) -> None:
        """End an attempt early. Its `Ended` follows once it is gone."""

    @abstractmethod
    def close(self) -> None:
        """Stop what still runs, and clean up."""
