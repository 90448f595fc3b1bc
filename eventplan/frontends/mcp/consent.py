"""What only a person may do, unless the server was started with --allow-approve."""

import math
from typing import Literal

from eventplan.domain.errors import ValidationError

Cap = float | Literal["inf"] | None


class Consent:
    def __init__(self, is_given: bool) -> None:
        self._is_given = is_given

    def require(self, is_needed: object, doing: str) -> None:
        if is_needed and not self._is_given:
            hint = "ask the user to do that, or to start this server with --allow-approve."
            raise ValidationError(f"only a person may {doing}", hint)

    def caps(self, max_cost: Cap, max_tokens: Cap) -> dict[str, float]:
        given = {name: cap for name, cap in (("max_cost", max_cost), ("max_tokens", max_tokens)) if cap is not None}
        self.require(given, "change a cap")
        return {name: math.inf if cap == "inf" else cap for name, cap in given.items()}
