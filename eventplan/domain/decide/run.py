"""What the decider works on: the plan's state, and what is in flight for it.

Only the plan's state lasts. The rest is rebuilt from it, so resuming after a crash is only starting a new `Run`.
"""

from collections import deque
from collections.abc import Generator, Sequence
from typing import NoReturn, TypeVar, cast

from eventplan.domain.commands import Answer, Command, Ended, Request
from eventplan.domain.effects import Effect, Question
from eventplan.domain.recorder import Recorder
from eventplan.domain.state import PlanState

T = TypeVar("T")
# A request as it is carried out. At each `yield` it waits for the next commands.
Flow = Generator[None, Sequence[Command], T]


class HaltError(Exception):
    """Ends the run, keeping what it has recorded. Any other exception ends it with nothing more committed."""

    def __init__(self, outcome: BaseException) -> None:
        self.outcome = outcome


class Run:
    def __init__(self, plan_id: str, plan: PlanState, user: str, pid: int) -> None:
        self.plan = plan
        self.user = user
        self.pid = pid
        self.recorder = Recorder(plan_id, plan)
        self.emit = self.recorder.emit
        self.effects: list[Effect] = []
        self.requests: deque[Request] = deque()
        self.flow: Flow[None] | None = None
        # Monotonic seconds: the present, and when to be woken if nothing happens before.
        self.now = 0.0
        self.wake_at: float | None = None
        self.interrupted = self.cancelled = False
        self.checks_run = 0
        # What subplans kept when they built again, by all that went into it.
        self.builds: dict[object, Ended] = {}
        # What the caller is to be given once the run has ended.
        self.outcome: BaseException | None = None

    @property
    def finished(self) -> bool:
        return self.flow is None and not self.requests

    def halt(self, outcome: BaseException) -> NoReturn:
        raise HaltError(outcome)

    def stop_if_interrupted(self) -> None:
        if self.interrupted:
            self.halt(KeyboardInterrupt())

    def ask(self, question: Question[T], to_the_end: bool = False) -> Flow[T]:
        """Start an effect and wait for its answer. With `to_the_end`, an interruption waits for it too."""
        if not to_the_end:
            self.stop_if_interrupted()
        self.effects.append(question)
        while True:
            commands = yield
            if not to_the_end:
                self.stop_if_interrupted()
            for command in commands:
                if isinstance(command, Answer) and command.question is question:
                    if command.error:
                        raise command.error
                    return cast(T, command.value)
