"""The shape of a plan, as a file or in Python."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    ValidationError,
    model_validator,
)

MAX_FILE_BYTES = 16 * 1024 * 1024
MAX_DEPENDENCIES = 1_000_000
MAX_DEPTH = 32
MAX_RACERS = 64

Mode = Literal["dependency_ordered", "sequential", "parallel"]
MergeStrategy = Literal["git_three_way", "sequential_apply", "fail_on_conflict", "last_wins", "structured"]
Strategy = Literal["auto", "git_worktree", "copy_on_write", "overlay"]
Network = Literal["host", "loopback"]
ToolKind = Literal["read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other"]


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("cannot hold a NUL character")
    return text


def _not_blank(text: str) -> str:
    if not _no_nul(text).strip():
        raise ValueError("cannot be empty")
    return text


def _valid_pattern(pattern: str) -> str:
    import pathspec

    pathspec.GitIgnoreSpec.from_lines([pattern])
    return pattern


def _inside(path: str) -> str:
    if os.path.isabs(path) or os.path.normpath(path).split("/")[0] == "..":
        raise ValueError("must be a path inside the project, relative to its root")
    return path


def absolute(path: str) -> str:
    if not path.startswith(("/", "~")):
        raise ValueError("must begin with / or ~; the project itself can always be written")
    return path


def _as_json(table: dict[str, Any]) -> dict[str, Any]:
    try:
        copy: dict[str, Any] = json.loads(json.dumps(table, allow_nan=False))
    except (TypeError, ValueError):
        raise ValueError("takes only text, finite numbers, booleans, lists and tables; put a date in quotes") from None
    return copy


Text = Annotated[str, AfterValidator(_no_nul)]
Filled = Annotated[str, AfterValidator(_not_blank)]
Pattern = Annotated[Filled, AfterValidator(_valid_pattern)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Arguments = Annotated[list[Text], Field(min_length=1)]
Retries = Annotated[int, Field(strict=True, ge=0)]
Seconds = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]
Dollars = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]
Tokens = Annotated[int, Field(strict=True, gt=0, lt=2**63)]
Flag = Annotated[bool, Field(strict=True)]
Inside = Annotated[Filled, AfterValidator(_inside)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")]
ExitCodes = Annotated[list[Annotated[int, Field(strict=True, ge=0, le=255)]], Field(min_length=1)]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    def __init__(self, /, **keys: Any) -> None:
        from eventplan.plan.complaints import complaint

        try:
            super().__init__(**keys)
        except ValidationError as failure:
            raise complaint(failure, keys, type(self).__name__, type(self)) from None

    # So that pydantic does not call it for an inner table, whose faults the outermost one words.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]


class SubplanConfig(Model):
    """How subplans are scheduled and merged."""

    mode: Mode = "dependency_ordered"
    max_parallel: int = Field(default_factory=lambda: max(os.cpu_count() or 1, 4), strict=True, ge=1)
    merge: MergeStrategy = "git_three_way"
    on_conflict: Literal["stop", "rerun"] = "stop"
    fail_fast: Flag = False
    max_retries: Retries = 0
    timeout_seconds: Seconds | None = None


class Invariant(Model):
    text: Filled
    protect: list[Pattern] = []
    check: Filled | None = None


class AgentEntry(Model):
    command: Arguments | Filled | None = None
    allow: list[ToolKind] | None = None


class ResourceEntry(Model):
    path: Filled
    strategy: Literal[Strategy, "none"] | None = None
    parents: list[str] = []


class PullRequestEntry(Model):
    branch: Filled | None = None
    title: Filled | None = None
    body: Text | None = None
    base: Filled | None = None
    labels: list[Filled] = []
    reviewers: list[Filled] = []
    draft: Flag = False
    auto_merge: Flag = False
    merge_method: Literal["merge", "squash", "rebase"] | None = None
    repair_on: list[Literal["ci", "review"]] = []
    signoff: Flag = False
    fork: Flag = False
    max_open: int | None = Field(default=None, strict=True, ge=1)
    split: Literal["owner", "folder", "subplan"] | None = None
    max_files: int | None = Field(default=None, strict=True, ge=1)

    @property
    def is_split(self) -> bool:
        return bool(self.split or self.max_files)


class ParamEntry(Model):
    help: Text | None = None
    # No float: 1.10 would become "1.1".
    default: Text | StrictBool | StrictInt | None = None


class PrepareEntry(Model):
    run: Filled
    inputs: list[Pattern] | None = None


class RegenerateEntry(Model):
    paths: Annotated[list[Pattern], Field(min_length=1)]
    run: Filled


class WorkEntry(Model):
    """What is done, and how its outcome is read."""

    run: Filled | Arguments | None = None
    call: Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")] | None = None
    args: Annotated[dict[str, Any], AfterValidator(_as_json)] = {}
    agent: Filled | None = None
    prompt: Filled | None = None
    model: Filled | None = None
    env: dict[Variable, Text] = {}
    cwd: Inside | None = None
    fixer: Flag = False
    ok_exit_codes: ExitCodes | None = None
    timeout_seconds: Seconds | None = None
    worker_resources: dict[str, Seconds] = {}
    network: Network | None = None

    def require_consistent(self) -> None:
        if self.model and self.agent is None:
            raise ValueError("`model` is for an `agent`")
        if self.args and self.call is None:
            raise ValueError("`args` are for a `call`")
        if self.fixer and self.ok_exit_codes:
            raise ValueError("takes `fixer` or `ok_exit_codes`, not both")
        if (self.fixer or self.ok_exit_codes) and self.run is None and self.call is None:
            raise ValueError("`fixer` and `ok_exit_codes` are for `run` and `call`")


class RepairEntry(WorkEntry):
    rounds: int = Field(default=1, strict=True, ge=1, le=100)
    writes: list[Pattern] | None = None
    max_retries: Retries | None = None
    message: Filled | None = None

    @model_validator(mode="after")
    def _one_actor(self) -> Self:
        if [self.run, self.call, self.agent].count(None) != 2:
            raise ValueError("needs exactly one of `run`, `call` and `agent`")
        if self.prompt and not self.agent:
            raise ValueError("`prompt` is for an `agent`")
        self.require_consistent()
        return self


class ReviewEntry(Model):
    run: Filled | Arguments | None = None
    agent: Filled | None = None
    prompt: Filled | None = None
    model: Filled | None = None
    env: dict[Variable, Text] = {}
    timeout_seconds: Seconds | None = None
    network: Network | None = None

    @model_validator(mode="after")
    def _one_reviewer(self) -> Self:
        if (self.run is None) == (self.agent is None):
            raise ValueError("needs exactly one of `run` and `agent`")
        if self.model and self.agent is None:
            raise ValueError("`model` is for an `agent`")
        return self


class ItemsEntry(Model):
    model_config = ConfigDict(serialize_by_alias=True)

    source: Annotated[str, Field(alias="from", pattern=r"^[\w-]+\.[\w-]+$")]


# All that goes with `approve`.
_OF_AN_APPROVAL = {"approve", "needs", "foreach"}


class SubplanEntry(WorkEntry):
    plan: Filled | None = None
    approve: Filled | None = None
    needs: list[str] = []
    foreach: Filled | list[Filled] | ItemsEntry | None = None
    outputs: list[Name] = []
    review: ReviewEntry | None = None
    max_cost: Dollars | None = None
    max_tokens: Tokens | None = None
    checks: list[Filled] = []
    writes: list[Pattern] | None = None
    cache: Flag = False
    inputs: list[Pattern] | None = None
    max_retries: Retries | None = None
    attempts_in_parallel: int = Field(default=1, strict=True, ge=1, le=MAX_RACERS)
    keep: list[Inside] = []
    keep_edits: Flag | None = None
    rivals: dict[Name, WorkEntry] = {}
    score: Filled | None = None
    message: Filled | None = None

    @model_validator(mode="after")
    def _one_actor(self) -> Self:
        if self.inputs is not None and not (self.cache or self.keep):
            raise ValueError("`inputs` has no effect without `cache = true` or `keep`")
        if (racers := self.attempts_in_parallel * (len(self.rivals) or 1)) > MAX_RACERS:
            raise ValueError(f"more than the limit of {MAX_RACERS} racing attempts")
        if self.score and racers == 1 and not self.rivals:
            raise ValueError("`score` chooses among `rivals` or `attempts_in_parallel`")
        if self.plan and self.rivals:
            raise ValueError("a nested `plan` cannot have `rivals`")
        for name in self.rivals:
            try:
                _require_one_actor(self.rival(name), "`run`, `call` and `agent`", None)
            except ValueError as error:
                raise ValueError(f"rivals.{name}: {error}") from None
        if self.approve:
            for key in sorted(self.model_dump(exclude_defaults=True).keys() - _OF_AN_APPROVAL):
                raise ValueError(f"`approve` runs nothing, and so takes no `{key}`")
        elif not self.rivals:
            _require_one_actor(self, "`run`, `call`, `agent`, `plan` and `approve`", self.plan)
        self._require_its_keys_to_count()
        return self

    def _require_its_keys_to_count(self) -> None:
        if self.plan and isinstance(self.foreach, ItemsEntry):
            raise ValueError("a nested `plan` cannot take its items from a value")
        if self.plan and (self.outputs or self.review):
            raise ValueError("`outputs` and `review` are for the nested plan's own subplans")
        agents = [self.agent, self.review and self.review.agent, *(one.agent for one in self.rivals.values())]
        if (self.max_cost or self.max_tokens) and not any(agents):
            raise ValueError("`max_cost` and `max_tokens` are for a subplan with an `agent`, or an agent's `review`")
        if self.model and self.rivals and not any(self.rival(name).agent for name in self.rivals):
            raise ValueError("`model` is for an `agent`")

    def rival(self, name: str) -> WorkEntry:
        """With the subplan's keys, where they suit its kind of work."""
        own = self.rivals[name]
        shared = {key: getattr(self, key) for key in WorkEntry.model_fields}
        unsuited = {"run", "call", "agent"} if own.run or own.call or own.agent else set()
        work = own if unsuited else self
        if work.agent or own.fixer or own.ok_exit_codes:
            unsuited |= {"fixer", "ok_exit_codes"}
        unsuited |= {
            key for key, suits in (("prompt", work.agent), ("model", work.agent), ("args", work.call)) if not suits
        }
        values = {key: value for key, value in shared.items() if key not in unsuited} | own.model_dump(
            exclude_unset=True
        )
        return WorkEntry.model_construct(None, **values | {"env": self.env | own.env})


def _require_one_actor(entry: WorkEntry, choices: str, nested: str | None) -> None:
    if [entry.run, entry.call, entry.agent, nested].count(None) != 3:
        raise ValueError(f"needs exactly one of {choices}")
    if (entry.agent is None) != (entry.prompt is None):
        raise ValueError("`agent` and `prompt` go together")
    entry.require_consistent()


@dataclass
class Source:
    """Where a plan came from."""

    path: Path | None = None
    # The SHA-256 of that file, and the settings that flags then overrode.
    digest: str | None = None
    overrides: dict[str, Any] | None = None
    # Set when a model wrote the plan: the goal, the model and its answer.
    proposal: dict[str, Any] | None = None

    @property
    def label(self) -> str:
        return str(self.path or "the plan")
