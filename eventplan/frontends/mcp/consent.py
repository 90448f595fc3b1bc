"""What only a person may do, unless the server was started with a flag that allows it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from eventplan.domain.errors import ValidationError
from eventplan.domain.events import Aim, Goal
from eventplan.domain.state import PlanState
from eventplan.domain.work import Caps, Spec

Cap = float | Literal["inf"] | None


def _is_raised(old: Caps, new: Caps) -> bool:
    pairs = (old.cost, new.cost), (old.tokens, new.tokens)
    return any(before and (after is None or after > before) for before, after in pairs)


def _hint(flag: str) -> str:
    return f"ask the user to do that, or to start this server with --allow-{flag}."


@dataclass
class Consent:
    apply: bool
    publish: bool
    approve: bool

    def require(self, is_needed: object, doing: str) -> None:
        if is_needed and not self.approve:
            raise ValidationError(f"only a person may {doing}", _hint("approve"))

    def caps(self, max_cost: Cap, max_tokens: Cap) -> dict[str, float]:
        given = {name: cap for name, cap in (("max_cost", max_cost), ("max_tokens", max_tokens)) if cap is not None}
        self.require(given, "change a cap")
        return {name: math.inf if cap == "inf" else cap for name, cap in given.items()}

    def to_carry_on(self, what: str, goals: Iterable[Goal | None]) -> None:
        """That also finishes what an earlier command was to land."""
        for goal in filter(None, goals):
            flag, is_allowed = ("apply", self.apply) if goal.aim is Aim.LAND else ("publish", self.publish)
            if not is_allowed:
                raise ValidationError(f"carrying {what} on would also {flag} it", _hint(flag))

    def to_start_afresh(self, old: PlanState) -> None:
        """A fork has spent nothing yet."""
        unfinished = (sub for sub in old.subplans.values() if sub.revision is None)
        purses = [old.purse, *(purse for sub in unfinished for purse in old.purses_of(sub))]
        self.require(any(purse.key for purse in purses), "go on past a cap")

    def to_replace(self, old: PlanState, caps: Caps, specs: Mapping[str, Spec]) -> None:
        self.require(_is_raised(old.settings.caps, caps), "raise a cap")
        for sub in old.subplans.values():
            if sub.parent is None:
                new = specs.get(sub.name)
                self.require(_is_raised(sub.spec.caps, new.caps if new else Caps()), "raise a cap")
                self.require(sub.spec.approve and not (new and new.approve), "do away with an approval")

    def to_drop(self, plan: PlanState, names: list[str]) -> None:
        gates = (sub.name for sub in plan.subplans.values() if sub.spec.approve)
        self.require(any(gate in names or gate.partition("[")[0] in names for gate in gates), "drop an approval")
