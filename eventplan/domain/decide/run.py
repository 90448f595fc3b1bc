"""What the decider works on: the plan's state, and what is in flight for it.

Only the plan's state lasts. The rest is rebuilt from it, so resuming after a crash is only starting a new `Run`.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import NoReturn, TypeVar, cast

from eventplan.domain.candidates import Revision
from eventplan.domain.commands import Answer, Command
from eventplan.domain.decide.jobs import RunningJobs
from eventplan.domain.effects import Effect, Question
from eventplan.domain.events import Fact, Goal, GoalSet, TurnBegan
from eventplan.domain.forge_questions import ForgeQuestion
from eventplan.domain.ids import JobKey, TreeId
from eventplan.domain.news import Ended
from eventplan.domain.recorder import Recorder
from eventplan.domain.requests import Request
from eventplan.domain.spending import Purse
from eventplan.domain.state import PlanState

T = TypeVar("T")
# A request as it is carried out. At each `yield` it waits for the next commands.
Flow = Generator[None, Sequence[Command], T]


class HaltError(Exception):
    """Ends the run, keeping what it has recorded. Any other exception ends it with nothing more committed."""

    def __init__(self, outcome: BaseException) -> None:
        self.outcome = outcome


class CancelledError(Exception):
    """The user cancelled the plan."""


class Run:
    def __init__(self, plan_id: str, plan: PlanState, user: str, pid: int) -> None:
        self.plan = plan
        self.user = user
        self.pid = pid
        self.recorder = Recorder(plan_id, plan)
        is_anothers = plan.creation is not None and plan.runner.actor != user
        self.emit = self._begin_a_turn if is_anothers else self.recorder.emit
        self.effects: list[Effect] = []
        self.requests: deque[Request] = deque()
        self.jobs = RunningJobs(self.effects)
        # How many of them are in the log as `job_started`.
        self.logged_jobs = 0
        self.flow: Flow[None] | None = None
        # Questions that must wait for something else first, and the flow that sees to that.
        self.held_up: deque[Answer] = deque()
        self.errand: Flow[None] | None = None
        # How often a question has waited for a forge's rate limit.
        self.pauses = 0
        # The errand has a job to start, and goes before any attempt.
        self.awaits_a_slot = False
        # Monotonic seconds: the present, and when each flow that sleeps is to be woken.
        self.now = 0.0
        self.alarms: dict[object, float] = {}
        self.interrupted = False
        self.cancelled = False
        # What subplans kept when they built again, by all that went into it.
        self.builds: dict[object, Ended] = {}
        # For a campaign's plan: its caps, and what its other plans have spent. Like the clock, it is the engine's.
        self.elsewhere: Callable[[], Purse | None] = lambda: None
        # Given how many pieces are open and how many more could be, how many of those may. A campaign shares this.
        self.places: Callable[[int, int], int] | None = None
        # The version of the `agent_started` of each job that is running an agent.
        self.agents: dict[JobKey, int] = {}
        # What the present request is for. It is logged before anything is done for it, and not if nothing is.
        self.goal: Goal | None = None
        self.dry_run = False
        # The last event that another machine made, and a base of which only its author has all the files.
        self.foreign_until = 0
        self.incomplete_base: TreeId | None = None
        # Whether a change has a file of which that is true. None if no change can have.
        self.is_incomplete: Callable[[Revision], bool] | None = None
        # What was left undone and why, or what a dry run would do.
        self.notes: list[str] = []
        # What the caller is to be given once the run has ended.
        self.outcome: BaseException | None = None

    def _begin_a_turn(self, fact: Fact, subplan: str | None = None, cause: int | None = None) -> None:
        self.emit = self.recorder.emit
        self.emit(TurnBegan(user=self.user))
        self.emit(fact, subplan, cause)

    @property
    def finished(self) -> bool:
        return self.flow is None and not self.requests

    @property
    def has_a_free_slot(self) -> bool:
        return len(self.jobs) < self.plan.settings.max_parallel

    @property
    def purse(self) -> Purse:
        own = self.plan.purse
        if (others := self.elsewhere()) is None:
            return own
        return Purse(others.caps, others.spent.plus(own.spent), own.silence.plus(others.silence))

    @property
    def wake_at(self) -> float | None:
        if not (self.alarms or self.jobs.deadlines):
            return None
        return min([*self.alarms.values(), *self.jobs.deadlines.values()])

    def halt(self, outcome: BaseException) -> NoReturn:
        raise HaltError(outcome)

    def log_goal(self) -> None:
        if self.goal and self.plan.goal != self.goal:
            self.emit(GoalSet(goal=self.goal, user=self.user))

    def stop_if_interrupted(self) -> None:
        if self.interrupted:
            self.halt(KeyboardInterrupt())

    def stop_if_asked(self) -> None:
        self.stop_if_interrupted()
        if self.cancelled:
            raise CancelledError

    def sleep(self, seconds: float) -> Flow[None]:
        sleeper = object()
        self.alarms[sleeper] = self.now + seconds
        try:
            while self.now < self.alarms[sleeper]:
                self.stop_if_asked()
                yield
        finally:
            del self.alarms[sleeper]

    def ask(self, question: Question[T], to_the_end: bool = False) -> Flow[T]:
        """Start an effect and wait for its answer. With `to_the_end`, an interruption waits for it too."""
        if not to_the_end:
            self.stop_if_interrupted()
        self.effects.append(question)
        while True:
            commands = yield
            # A driver's job is waited for, so that its end is logged.
            if not (to_the_end or self.jobs):
                self.stop_if_interrupted()
                if isinstance(question, ForgeQuestion):
                    self.stop_if_asked()
            for command in commands:
                if isinstance(command, Answer) and command.question is question:
                    if command.error:
                        raise command.error
                    return cast(T, command.value)
