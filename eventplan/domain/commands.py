"""What the decider is told: a user's requests, and news from the effects that it started."""

from typing import Any, NamedTuple

from eventplan.domain import events as ev
from eventplan.domain.effects import Question
from eventplan.domain.news import Began, Ended, Reported
from eventplan.domain.requests import Request


class Interrupt:
    """Stop now, and leave the plan ready to resume."""


class Answer(NamedTuple):
    """What came of a question: its value, or the exception that its performer raised."""

    question: Question[Any]
    value: Any = None
    error: BaseException | None = None


Command = Request | Interrupt | Began | Reported | Ended | Answer | ev.DriverRan
