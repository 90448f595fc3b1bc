"""What an agent has spent in this turn, read off the wire."""

import math

from eventplan.actors.agents.wire import field, note, tables, text
from eventplan.actors.prices import price

_CONTEXT_COUNTS = {"used": "used", "size": "size"}
_TOKEN_COUNTS = {
    "totalTokens": "total_tokens",
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "thoughtTokens": "thought_tokens",
    "cachedReadTokens": "cached_read_tokens",
    "cachedWriteTokens": "cached_write_tokens",
}
# Larger figures are faults, and their sum would not fit the store.
_MOST = 10**13


def _counts(source: object, names: dict[str, str]) -> dict[str, int]:
    """The sound counts in `source`, under the names that the log gives them."""
    found = {ours: field(source, theirs) for theirs, ours in names.items()}
    return {name: count for name, count in found.items() if type(count) is int and 0 <= count < _MOST}


def _total(counts: dict[str, int]) -> int | None:
    return counts.get("total_tokens", sum(counts.values())) if counts else None


class Meter:
    def __init__(self) -> None:
        self.model: str | None = None
        # What the session had spent before this turn, as its agent counts.
        self.earlier_cost = 0.0
        self.earlier_tokens = 0
        self._session_cost: float | None = None
        self._counts: dict[str, int] = {}
        self._is_cumulative = False
        self._told: dict[str, object] = {}

    def read_update(self, update: object) -> None:
        context = _counts(update, _CONTEXT_COUNTS)
        amount = field(update, "cost", "amount")
        currency = text(update, "cost", "currency")
        is_sound = currency and type(amount) in (int, float) and math.isfinite(amount) and 0 <= amount < _MOST
        if context or is_sound:
            note("usage", **context, cost={"amount": amount, "currency": currency} if is_sound else None)
        if is_sound and (currency or "").upper() == "USD":
            self._session_cost = amount
        if counts := _counts(field(update, "cumulativeUsage"), _TOKEN_COUNTS):
            self._counts = counts
            self._is_cumulative = True
        self.model = text(update, "_meta", "_claude/model") or self.model
        self._tell(final=False)

    def read_answer(self, answer: object) -> None:
        if counts := _counts(field(answer, "usage"), _TOKEN_COUNTS):
            self._counts = counts
            self._is_cumulative = False
        # Claude lists its helpers' models too.
        if len(used := tables(answer, "_meta", "quota", "model_usage")) == 1:
            self.model = text(used[0], "model") or self.model
        self._tell(final=text(answer, "stopReason") != "cancelled")

    def broke_off(self, at_its_budget: bool) -> None:
        """It had worked, and then its turn ended in an error."""
        if not self._told:
            note("spent", final=at_its_budget)

    def finish(self) -> None:
        if self._counts:
            note("usage", **self._counts)

    def _tell(self, final: bool) -> None:
        """At once, so that a crash loses none of it."""
        tokens = whole = _total(self._counts)
        # A total that has not grown was begun afresh.
        if whole and self._is_cumulative and whole > self.earlier_tokens:
            tokens = whole - self.earlier_tokens
        cost = self._session_cost
        if cost is not None and (cost > self.earlier_cost or (cost == self.earlier_cost and not (final and tokens))):
            cost -= self.earlier_cost
        estimate = price(self._counts, self.model) if whole and not self._session_cost else None
        if estimate and tokens and whole:
            cost = estimate * tokens / whole
        spent: dict[str, object] = {
            "cost": None if cost is None else round(cost, 9),
            "tokens": tokens,
            "estimated": bool(estimate),
            "model": self.model,
            "session_cost": self._session_cost,
            "final": final,
        }
        if spent != self._told and (final or cost is not None or tokens is not None):
            self._told = spent
            note("spent", **spent)
