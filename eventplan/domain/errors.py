"""Errors that users can act on. Each says what was refused, and its hint says what to do next."""

import re
import shlex
from collections.abc import Sequence
from typing import Any, Self


class EventplanError(Exception):
    """The base of every error that eventplan raises on purpose."""

    exit_code = 1

    def __init__(self, message: str = "", hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint

    def about(self, plan_id: str) -> Self:
        """Give the hint's commands the plan's id. Without it they would act on whichever plan is the latest."""
        if self.hint:
            commands = "`eventplan (resume|verify|status|cancel)(?=`| --)"
            self.hint = re.sub(commands, lambda match: f"{match[0]} {shlex.quote(plan_id)}", self.hint)
        return self


class ValidationError(EventplanError, ValueError):
    """The input is wrong. An attempt that fails this way is not retried."""

    exit_code = 2


class TooLargeError(ValidationError):
    """A plan has too many subplans, or too many levels of them."""


class ConfigurationError(EventplanError):
    """The machine lacks something that the plan needs. An attempt that fails this way is not retried."""

    exit_code = 2


class PlanError(EventplanError):
    """The plan is in no state for what was asked of it, or one of its phases failed."""


class StoreError(EventplanError):
    """The store cannot be read or written."""


class SandboxError(EventplanError):
    """A sandbox could not be filled, entered or read back."""


class NoSandboxBoundaryError(ValidationError):
    """A resource has no sandboxable ancestor."""


class MergeConflictError(EventplanError):
    """Two changes collide. `conflicts` holds one record for each path."""

    exit_code = 3

    def __init__(self, message: str, hint: str | None = None, conflicts: Sequence[Any] = ()) -> None:
        super().__init__(message, hint)
        self.conflicts = list(conflicts)


def public_name(error: EventplanError) -> str:
    """The name of the nearest class that programs can import."""
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == __name__ and kind != TooLargeError)


def did_you_mean(word: str, known: Sequence[str]) -> str | None:
    import difflib

    close = difflib.get_close_matches(word, known[:2000], n=1)
    return f'did you mean "{close[0]}"?' if close else None


def missing_extra(extra: str, purpose: str) -> ConfigurationError:
    return ConfigurationError(
        f"{purpose} needs the [{extra}] extra, which is not installed",
        f'in a clone of eventplan, run `pip install ".[{extra}]"`.',
    )
