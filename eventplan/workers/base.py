"""What the engine asks of any place where jobs run."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from eventplan.actors.job import Job
from eventplan.domain.commands import Command
from eventplan.domain.errors import PlanError
from eventplan.domain.events import Fact
from eventplan.domain.ids import JobKey, TreeId
from eventplan.domain.state import PlanState
from eventplan.domain.surroundings import Surroundings
from eventplan.domain.work import Program
from eventplan.store.store import Store

# An exception means that the store failed: the run stops, and can be resumed.
Tell = Callable[[Command | BaseException], object]


class Till(NamedTuple):
    """For an agent that waits for a slot which other plans share, as they may use up the cap meanwhile."""

    objection: Callable[[], str | None] = lambda: None
    # Waits until what was spent is on record.
    settle: Callable[[], None] = lambda: None


class Workers(ABC):
    # Without them, a job has no environment, spawns nothing, and has no result to use again.
    has_sandboxes = True
    # Whether `launch` may do the work itself, on the caller's thread.
    blocks = False
    # The program's own work that they can do.
    program: Program | None = None
    till = Till()

    def require_able(self, plan: PlanState) -> None:
        awaited = plan.awaited_program()
        if awaited not in (None, self.program):
            hint = "call execute_all with this log and plan_id, or run_execute with that actor, again."
            raise PlanError(f"plan {plan.id} runs {awaited}, which only its own program has", hint)

    @abstractmethod
    def open(self, store: Store, plan: PlanState, around: Surroundings, tell: Tell) -> list[Fact]:
        """Get ready, after ending whatever a dead run of this plan left. Returns events about the set-up."""

    @abstractmethod
    def launch(self, job: Job) -> None:
        """Start a job without waiting for it. Exactly one `Ended` follows."""

    def salvage(self) -> dict[JobKey, TreeId]:
        """What a dead runner's agents had written."""
        return {}

    @abstractmethod
    def stop(self, key: JobKey) -> None:
        """End a job early. Its `Ended` follows once it is gone."""

    @abstractmethod
    def close(self) -> None:
        """Stop what still runs, and clean up."""
