"""Reading an agent's JSON, whatever its shape, and passing notes to the runner."""

import json
from typing import Any

# The descriptor that the supervisor reads.
NOTES = 3


class AgentError(Exception):
    """`kind` is the value of a FailureKind."""

    def __init__(self, message: str, kind: str = "AgentError") -> None:
        super().__init__(message)
        self.kind = kind


def misconfigured(message: str, hint: str) -> AgentError:
    return AgentError(f"{message}\nHint: {hint}", "ConfigurationError")


def note(kind: str, /, **detail: object) -> None:
    line = json.dumps({"kind": kind, **{key: value for key, value in detail.items() if value is not None}})
    with open(NOTES, "w", closefd=False) as notes:
        notes.write(line + "\n")


def field(value: object, *path: str) -> Any:
    """What lies at `path`, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text(value: object, *path: str) -> str | None:
    found = field(value, *path)
    return found if isinstance(found, str) else None


def tables(value: object, *path: str) -> list[dict[str, Any]]:
    found = field(value, *path)
    return [one for one in found if isinstance(one, dict)] if isinstance(found, list) else []
