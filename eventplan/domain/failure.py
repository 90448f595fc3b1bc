"""Why an attempt or a check failed. Users read "Type: message"; decisions go by the kind."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from eventplan.domain.errors import EventplanError


class FailureKind(StrEnum):
    INVALID = "ValidationError"
    CONFIGURATION = "ConfigurationError"
    COMMAND = "CommandError"
    CHECK = "CheckError"
    TIMEOUT = "TimeoutError"
    SANDBOX = "SandboxError"
    WORKER = "WorkerError"
    CRASH = "CrashError"
    OTHER = "Error"
    # No exception has one of these names, so a user's own is never taken for one.
    REFUSED = "refused"
    UNFINISHED = "unfinished"
    RATE_LIMITED = "rate-limited"
    ASKED = "asked-a-question"
    OVER_BUDGET = "over-budget"
    # The plan's cap kept it from starting.
    HELD = "held-back"
    REJECTED = "rejected-by-a-person"


_PERMANENT = (FailureKind.CONFIGURATION, FailureKind.INVALID)
_FINAL = (*_PERMANENT, FailureKind.REFUSED, FailureKind.OVER_BUDGET, FailureKind.REJECTED)
_INCONCLUSIVE = (
    FailureKind.TIMEOUT,
    FailureKind.SANDBOX,
    FailureKind.WORKER,
    FailureKind.CRASH,
    FailureKind.RATE_LIMITED,
    FailureKind.HELD,
    FailureKind.REJECTED,
)
_SHOWN_AS = {
    FailureKind.REFUSED: "AgentError",
    FailureKind.UNFINISHED: "AgentError",
    FailureKind.RATE_LIMITED: "AgentError",
    FailureKind.ASKED: "AgentError",
    FailureKind.OVER_BUDGET: "BudgetError",
    FailureKind.HELD: "BudgetError",
    FailureKind.REJECTED: "RejectedError",
}
_BY_NAME = {kind.value: kind for kind in FailureKind if kind not in _SHOWN_AS}


class Failure(NamedTuple):
    kind: FailureKind
    text: str

    @classmethod
    def because(cls, kind: FailureKind, message: str) -> "Failure":
        return cls(kind, f"{_SHOWN_AS.get(kind, kind)}: {message}")

    @classmethod
    def parse(cls, text: str) -> "Failure":
        """From where only text comes: an executor's `error`, or the supervisor."""
        return cls(_BY_NAME.get(text.partition(":")[0], FailureKind.OTHER), text)

    @classmethod
    def raised(cls, types: Sequence[str], message: object) -> "Failure":
        """`types` name an exception's class, then its bases. By name, so that a user's own ValidationError counts."""
        return cls.parse(f"{next((name for name in types if name in _PERMANENT), types[0])}: {message}")

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        failure = cls.raised([kind.__name__ for kind in type(error).__mro__], error)
        return failure.with_hint(error.hint) if isinstance(error, EventplanError) and error.hint else failure

    def with_hint(self, hint: str) -> "Failure":
        return Failure(self.kind, f"{self.text}\nHint: {hint}")

    @property
    def message(self) -> str:
        return self.text.removeprefix(f"{_SHOWN_AS.get(self.kind, self.kind)}: ")

    @property
    def is_retriable(self) -> bool:
        return self.kind not in _FINAL

    @property
    def is_conclusive(self) -> bool:
        """Whether it says something of the files, and not only of the time or the machine."""
        return self.kind not in _INCONCLUSIVE
