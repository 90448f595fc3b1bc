"""A plan's settings and each subplan's work, as the log keeps them."""

import shlex
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct, field

from eventplan.domain.ids import Record

MAX_SUBPLANS = 100_000
AGENT_SECONDS = 3600
REPAIR = "repair"
REPAIR_PROMPT = "The checks fail on these files. Find the cause and mend it. Keep what the changes so far were for."


class Value(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """What an event is made of. Defaults are not written, so a field that a plan does not use changes nothing."""


class Mode(StrEnum):
    DEPENDENCY_ORDERED = "dependency_ordered"
    SEQUENTIAL = "sequential"
    PARALLEL = "parallel"


class MergeStrategy(StrEnum):
    GIT_THREE_WAY = "git_three_way"
    SEQUENTIAL_APPLY = "sequential_apply"
    FAIL_ON_CONFLICT = "fail_on_conflict"
    LAST_WINS = "last_wins"
    STRUCTURED = "structured"


class OnConflict(StrEnum):
    STOP = "stop"
    RERUN = "rerun"


class OnFailure(StrEnum):
    STOP = "stop"
    DROP = "drop"


class Network(StrEnum):
    HOST = "host"
    LOOPBACK = "loopback"


class Confinement(NamedTuple):
    """With `writable` None, a command may write wherever its user may."""

    loopback: bool = False
    writable: tuple[str, ...] | None = None


class Invariant(Value, frozen=True, kw_only=True):
    text: str
    protect: list[str]
    check: str | None


class AgentSettings(Value, frozen=True, kw_only=True):
    command: list[str] | str | None
    allow: list[str] | None


class ResourceSettings(Value, frozen=True, kw_only=True):
    path: str
    strategy: str | None
    parents: list[str]


class ForgeKind(StrEnum):
    GITHUB = "github"
    GITLAB = "gitlab"
    GITEA = "gitea"

    @property
    def token_variable(self) -> str:
        return f"{self.upper()}_TOKEN"


class PullRequestSettings(Value, frozen=True, kw_only=True):
    branch: str | None = None
    title: str | None = None
    body: str | None = None
    base: str | None = None
    labels: list[str] = []
    reviewers: list[str] = []
    draft: bool = False
    auto_merge: bool = False
    merge_method: str | None = None
    repair_on: list[str] = []
    signoff: bool = False
    fork: bool = False
    max_open: int | None = None
    split: str | None = None
    max_files: int | None = None

    @property
    def is_split(self) -> bool:
        return bool(self.split or self.max_files)


class Caps(Value, frozen=True, kw_only=True):
    """The most that agents may spend: US dollars, and tokens."""

    cost: float | None = None
    tokens: int | None = None


class PrepareStep(Value, frozen=True, kw_only=True):
    run: str
    # None stands for every file.
    inputs: list[str] | None


class Regeneration(Value, frozen=True, kw_only=True):
    paths: list[str]
    run: str


class Repair(Value, frozen=True, kw_only=True):
    rounds: int
    spec: "Spec"


class Settings(Value, frozen=True, kw_only=True):
    """All of a plan but its name and subplans."""

    mode: Mode
    max_parallel: int
    merge: MergeStrategy
    on_conflict: OnConflict
    fail_fast: bool
    max_retries: int
    timeout_seconds: float | None
    definition_of_done: str
    checks: list[str]
    invariants: list[Invariant]
    sandbox: str
    env: dict[str, str]
    secrets: list[str]
    include: list[str] | None
    setup: str | None
    agents: dict[str, AgentSettings]
    resources: dict[str, ResourceSettings]
    message: str | None = None
    pull_request: PullRequestSettings = field(default_factory=PullRequestSettings)
    params: dict[str, str] = {}
    prepare: list[PrepareStep] = []
    # It says `prepare = []`: its checks need no dependencies, and borrow none.
    needs_none: bool = False
    regenerate: list[Regeneration] = []
    repair: Repair | None = None
    network: Network = Network.HOST
    writable: list[str] | None = None
    on_failure: OnFailure = OnFailure.STOP
    max_cost: float | None = None
    max_tokens: int | None = None
    # The plan's own texts that name a subplan's value, as they were written, by their keys.
    templates: dict[str, str | list[str]] = {}

    @property
    def caps(self) -> Caps:
        return Caps(cost=self.max_cost, tokens=self.max_tokens)

    def network_of(self, spec: "Spec") -> Network:
        return spec.network or self.network

    def timeout_of(self, spec: "Spec") -> float | None:
        return spec.timeout_seconds or self.timeout_seconds or (AGENT_SECONDS if spec.agent else None)

    def confinement_of(self, spec: "Spec") -> Confinement:
        writable = None if self.writable is None else tuple(self.writable)
        return Confinement(self.network_of(spec) is Network.LOOPBACK, writable)

    @property
    def protected(self) -> list[list[str]]:
        return [item.protect for item in self.invariants if item.protect]

    @property
    def merges_as_completed(self) -> bool:
        return self.merge in (MergeStrategy.SEQUENTIAL_APPLY, MergeStrategy.LAST_WINS)


def param_variable(name: str) -> str:
    return f"EVENTPLAN_PARAM_{name.upper().replace('-', '_')}"


class RunCommand(NamedTuple):
    """A shell line, or a program and its arguments."""

    line: str | list[str]


class CallFunction(NamedTuple):
    target: str


class PromptAgent(NamedTuple):
    name: str
    command: list[str]
    allow: list[str]
    prompt: str
    model: str | None = None


class AskApproval(NamedTuple):
    text: str


class FanOut(NamedTuple):
    """A `foreach` whose items are another subplan's value. It stands for them until they are known."""

    source: str


class OnlyChecks(NamedTuple):
    checks: list[str]


class Rivals(NamedTuple):
    names: list[str]


class Program(StrEnum):
    """Work that a Python program does itself, through `eventplan.services`. The log cannot hold it."""

    EXECUTOR = "a Python executor"
    ACTOR = "an execute actor"


Work = RunCommand | CallFunction | PromptAgent | AskApproval | FanOut | OnlyChecks | Rivals | Program


class Spec(Value, frozen=True, kw_only=True):
    """One subplan, with what it inherits from the plans around it."""

    run: str | list[str] | None = None
    call: str | None = None
    agent: str | None = None
    command: list[str] = []
    allow: list[str] | None = None
    prompt: str | None = None
    actor: bool = False
    item: str | None = None
    env: dict[str, str] = {}
    cwd: str | None = None
    checks: list[str] = []
    # One list for each level of nesting.
    writes: list[list[str]] = []
    protect: list[list[str]] = []
    rules: list[str] = []
    secrets: list[str] = []
    cache: bool = False
    inputs: list[str] | None = None
    max_retries: int | None = None
    timeout_seconds: float | None = None
    attempts_in_parallel: int = 1
    worker_resources: dict[str, float] = {}
    depth: int = 0
    message: str | None = None
    args: Record = {}
    fixer: bool = False
    ok_exit_codes: list[int] | None = None
    keep: list[str] = []
    keep_edits: bool | None = None
    # Each is whole, with what it inherits, and is named by its `rival`. A list, as the log sorts a table's keys.
    rivals: list["Spec"] = []
    rival: str = ""
    score: str | None = None
    network: Network | None = None
    # It runs nothing, and holds an amendment of the whole result. So it always starts from the merged tree.
    addendum: bool = False
    approve: str | None = None
    model: str | None = None
    max_cost: float | None = None
    max_tokens: int | None = None
    review: "Spec | None" = None
    # Its values are known as GROUP.OUTPUT to the subplans whose names begin with `scope`.
    outputs: list[str] = []
    group: str = ""
    scope: str = ""
    # The value whose items it stands for; and, for one of those items, that value.
    each: str | None = None
    item_of: str | None = None
    # Its texts name a value, and so are filled in only when it starts.
    late: bool = False

    def of(self, rival: str | None) -> "Spec":
        return self.rivals[self.rival_names.index(rival)] if rival else self

    @property
    def rival_names(self) -> list[str]:
        return [one.rival for one in self.rivals]

    @property
    def racers(self) -> int:
        return self.attempts_in_parallel * (len(self.rivals) or 1)

    @property
    def contenders(self) -> list["Spec"]:
        return self.rivals or [self]

    @property
    def performers(self) -> list["Spec"]:
        """Its contenders, and its reviewer."""
        return [*self.contenders, self.review] if self.review else self.contenders

    @property
    def uses_an_agent(self) -> bool:
        return any(one.agent for one in self.performers)

    @property
    def is_a_formality(self) -> bool:
        """It runs nothing, so every candidate does it afresh."""
        return self.approve is not None or self.each is not None

    @property
    def caps(self) -> Caps:
        return Caps(cost=self.max_cost, tokens=self.max_tokens)

    @property
    def program(self) -> Program | None:
        work = self.work
        return work if isinstance(work, Program) else None

    @property
    def work(self) -> Work:
        if self.each is not None:
            return FanOut(self.each)
        if self.run is not None:
            return RunCommand(self.run)
        if self.call is not None:
            return CallFunction(self.call)
        if self.agent is not None:
            return PromptAgent(self.agent, self.command, self.allow or [], self.prompt or "", self.model)
        if self.approve is not None:
            return AskApproval(self.approve)
        if self.rivals:
            return Rivals(self.rival_names)
        if self.checks:
            return OnlyChecks(self.checks)
        return Program.ACTOR if self.actor else Program.EXECUTOR


class Definition(NamedTuple):
    """A subplan once `foreach` and nesting are written out."""

    name: str
    needs: list[str]
    spec: Spec


def describe_work(work: Work) -> str:
    """In one line, for people."""
    if isinstance(work, Program):
        return str(work)
    match work:
        case RunCommand(line):
            return line if isinstance(line, str) else shlex.join(line)
        case CallFunction(target):
            return target
        case PromptAgent():
            return f"{work.name}: {work.prompt}"
        case AskApproval(text):
            return f"approve: {text}"
        case FanOut(source):
            return f"for each of {source}"
        case Rivals(names):
            return f"the best of {', '.join(names)}"
        case OnlyChecks(checks):
            return " && ".join(checks)
