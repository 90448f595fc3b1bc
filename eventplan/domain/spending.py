"""What agents have spent, and whether another may start."""

from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.wording import dollars
from eventplan.domain.work import Caps

# Or ten runs of $0.10 would stay just under a cap of $1.
COST_DIGITS = 9


class Spent(NamedTuple):
    """None where nothing was reported."""

    cost: float | None = None
    tokens: int | None = None

    def plus(self, other: "Spent") -> "Spent":
        cost = self.cost if other.cost is None else round((self.cost or 0) + other.cost, COST_DIGITS)
        tokens = self.tokens if other.tokens is None else (self.tokens or 0) + other.tokens
        return Spent(cost, tokens)

    def __neg__(self) -> "Spent":
        return Spent(self.cost and -self.cost, self.tokens and -self.tokens)


class Silence(NamedTuple):
    """An agent that finished a turn without reporting its cost, and one that did so without its tokens."""

    cost: str | None = None
    tokens: str | None = None

    def plus(self, other: "Silence") -> "Silence":
        return Silence(self.cost or other.cost, self.tokens or other.tokens)


class Purse(NamedTuple):
    """Some caps, and what counts toward them."""

    caps: Caps
    spent: Spent
    silence: Silence = Silence()

    @property
    def left(self) -> float | None:
        """In dollars."""
        return None if self.caps.cost is None else round(self.caps.cost - (self.spent.cost or 0), COST_DIGITS)

    @property
    def is_overdrawn(self) -> bool:
        too_many = self.caps.tokens is not None and (self.spent.tokens or 0) > self.caps.tokens
        return too_many or (self.left or 0) < 0

    @property
    def is_blind(self) -> bool:
        """An agent has reported nothing to count toward one of the caps."""
        return bool((self.caps.cost and self.silence.cost) or (self.caps.tokens and self.silence.tokens))

    @property
    def key(self) -> str | None:
        """The cap that keeps any further agent from starting, if one does."""
        caps = self.caps
        if caps.cost is not None and (self.silence.cost or (self.spent.cost or 0) >= caps.cost):
            return "max_cost"
        if caps.tokens is not None and (self.silence.tokens or (self.spent.tokens or 0) >= caps.tokens):
            return "max_tokens"
        return None

    def objection(self) -> str | None:
        match self.key:
            case "max_cost" if self.silence.cost:
                return f'the agent "{self.silence.cost}" reports no cost, so max_cost cannot be enforced'
            case "max_cost":
                return f"the max_cost of {dollars(self.caps.cost or 0)} is used up"
            case "max_tokens" if self.silence.tokens:
                return f'the agent "{self.silence.tokens}" reports no tokens, so max_tokens cannot be enforced'
            case "max_tokens":
                return f"the max_tokens of {self.caps.tokens:,} are used up"
        return None

    def way_past(self) -> list[str]:
        """The flags of a `resume` that lets agents go on."""
        if self.key == "max_cost" and not self.silence.cost:
            return ["--max-cost", f"{max(2 * (self.spent.cost or 0), 0.01):.2f}"]
        if self.key == "max_tokens" and not self.silence.tokens:
            return ["--max-tokens", str(2 * (self.spent.tokens or 1))]
        if self.key == "max_tokens":
            return ["--max-tokens", "inf"]
        # Never without any cap, where one can still be had.
        may_count = self.spent.tokens and self.caps.tokens is None and not self.silence.tokens
        return ["--max-cost", "inf", *(["--max-tokens", str(2 * (self.spent.tokens or 0))] if may_count else [])]


class AgentRun(Struct):
    """One turn of an agent. `version` is that of its `agent_started`."""

    version: int
    started: ev.AgentStarted
    report: ev.AgentSpent | None = None

    @property
    def spent(self) -> Spent:
        return Spent(self.report.cost, self.report.tokens) if self.report else Spent()

    @property
    def record(self) -> ev.AgentStarted:
        """With the model that did the work, where it had been chosen by an alias."""
        return replace(self.started, model=self.report.model) if self.report and self.report.model else self.started


def spent_by(runs: list[AgentRun]) -> Spent:
    spent = Spent()
    for run in runs:
        spent = spent.plus(run.spent)
    return spent


class Ledger(Struct):
    """Every agent that a plan has run, whatever became of its work."""

    runs: dict[int, AgentRun] = {}
    by_subplan: dict[str | None, list[AgentRun]] = {}
    spent: Spent = field(default_factory=Spent)
    # By the plan's name for each agent.
    silences: dict[str, Silence] = {}

    def begin(self, version: int, started: ev.AgentStarted) -> None:
        self.runs[version] = run = AgentRun(version, started)
        self.by_subplan.setdefault(started.subplan, []).append(run)

    def count(self, report: ev.AgentSpent) -> None:
        run = self.runs[report.run]
        self.spent = self.spent.plus(-run.spent)
        run.report = report
        self.spent = self.spent.plus(run.spent)
        if report.final:
            agent = report.agent
            silence = Silence(agent if report.cost is None else None, agent if report.tokens is None else None)
            self.silences[agent] = silence.plus(self.silences.get(agent, Silence()))

    def is_mute_again(self, report: ev.AgentSpent) -> bool:
        """Many agents report only at the end of a turn, so one turn that breaks off says nothing about them."""
        if report.cost is not None or report.tokens is not None:
            return False
        earlier = [run for run in self.runs.values() if run.report and run.started.agent == report.agent]
        return bool(earlier) and spent_by(earlier) == Spent()

    def silence(self, agents: list[str | None] | None = None) -> Silence:
        """Of these agents, or of all."""
        found = Silence()
        for agent, silence in self.silences.items():
            if agents is None or agent in agents:
                found = found.plus(silence)
        return found

    def of(self, subplan: str) -> list[AgentRun]:
        return self.by_subplan.get(subplan, [])
