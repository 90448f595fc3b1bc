"""The built-in strategist: it turns a definition of done into decisions, by rule."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import structs

from eventplan.domain.errors import ValidationError
from eventplan.domain.events import InvariantRecord
from eventplan.domain.ids import Record
from eventplan.domain.work import Settings

_BULLET = re.compile(r"^\s*(?:[-*+•]|\d+[.)])(?:\s+|$)(?:\[[ xX]\]\s+)?")


@dataclass(frozen=True)
class StrategyDecision:
    """One node of the decision tree. `checks` are the commands that verify it, if any do."""

    id: str
    text: str
    parent_id: str | None = None
    checks: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.id or not self.text.strip():
            raise ValidationError("a decision needs an id and a text")


@dataclass(frozen=True)
class StrategizeResult:
    """The decisions, root first, and a record for each invariant."""

    decisions: list[StrategyDecision]
    invariants: list[Record] = field(default_factory=list)

    @property
    def root_id(self) -> str | None:
        return self.decisions[0].id if self.decisions else None


def invariant_records(settings: Settings) -> list[InvariantRecord]:
    return [
        InvariantRecord(**structs.asdict(item), enforcement="enforced" if item.protect or item.check else "advisory")
        for item in settings.invariants
    ]


def strategize(settings: Settings) -> StrategizeResult:
    """One decision for each line. A check covers a line only if the line names it: whole, or in backticks."""
    lines = [_BULLET.sub("", line).strip() for line in settings.definition_of_done.splitlines()]
    decisions = [
        StrategyDecision(
            f"d{number}",
            text,
            "d1" if number > 1 else None,
            [check for check in settings.checks if text == check or f"`{check}`" in text],
        )
        for number, text in enumerate([line for line in lines if line] or ["Complete the plan objectives"], 1)
    ]
    return StrategizeResult(decisions)
