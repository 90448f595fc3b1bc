"""A plan, and its file in and out."""

import json
import os
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import pydantic
from pydantic import (
    AfterValidator,
    Field,
    PrivateAttr,
    field_validator,
    model_validator,
)

from eventplan.domain.errors import TooLargeError, ValidationError
from eventplan.domain.secrets import TOKEN_VARIABLES
from eventplan.domain.work import MAX_SUBPLANS
from eventplan.plan.complaints import complaint
from eventplan.plan.schema import (
    MAX_FILE_BYTES,
    AgentEntry,
    Dollars,
    Filled,
    Inside,
    Invariant,
    MergeStrategy,
    Mode,
    Name,
    Network,
    ParamEntry,
    Pattern,
    PrepareEntry,
    PullRequestEntry,
    RegenerateEntry,
    RepairEntry,
    ResourceEntry,
    Source,
    Strategy,
    SubplanConfig,
    SubplanEntry,
    Text,
    Tokens,
    Variable,
    absolute,
)

_Table = Mapping[str, object]


class Plan(SubplanConfig):
    """A goal, its subplans and its checks. The fields are the keys of the plan file."""

    name: Text = "Plan"
    definition_of_done: Text = ""
    checks: list[Filled] = []
    on_failure: Literal["stop", "drop"] = "stop"
    max_cost: Dollars | None = None
    max_tokens: Tokens | None = None
    invariants: list[Invariant | Filled] = []
    sandbox: Strategy = "auto"
    env: dict[Variable, Text] = {}
    secrets: list[Variable] = []
    include: list[Pattern] | None = None
    setup: Filled | None = None
    agents: dict[str, AgentEntry] = {}
    resources: dict[Name, ResourceEntry] = {}
    params: dict[Name, ParamEntry] = {}
    assets: list[Inside] = []
    prepare: list[PrepareEntry] = []
    regenerate: list[RegenerateEntry] = []
    repair: RepairEntry | None = None
    network: Network = "host"
    writable: list[Annotated[Filled, AfterValidator(absolute)]] | None = None
    message: Filled | None = None
    pull_request: PullRequestEntry = Field(default_factory=PullRequestEntry)
    subplans: dict[str, SubplanEntry] = {}

    _source: Source = PrivateAttr(default_factory=Source)

    if TYPE_CHECKING:
        # A table may be given as its class, or as a plain mapping.
        def __init__(
            self,
            *,
            mode: Mode = ...,
            max_parallel: int = ...,
            merge: MergeStrategy = ...,
            on_conflict: Literal["stop", "rerun"] = ...,
            fail_fast: bool = ...,
            max_retries: int = ...,
            timeout_seconds: float | None = ...,
            name: str = ...,
            definition_of_done: str = ...,
            checks: Sequence[str] = ...,
            on_failure: Literal["stop", "drop"] = ...,
            max_cost: float | None = ...,
            max_tokens: int | None = ...,
            invariants: Sequence[Invariant | _Table | str] = ...,
            sandbox: Strategy = ...,
            env: Mapping[str, str] = ...,
            secrets: Sequence[str] = ...,
            include: Sequence[str] | None = ...,
            setup: str | None = ...,
            agents: Mapping[str, AgentEntry | _Table] = ...,
            resources: Mapping[str, ResourceEntry | _Table] = ...,
            params: Mapping[str, ParamEntry | _Table] = ...,
            assets: Sequence[str] = ...,
            prepare: Sequence[PrepareEntry | _Table] = ...,
            regenerate: Sequence[RegenerateEntry | _Table] = ...,
            repair: RepairEntry | _Table | None = ...,
            network: Network = ...,
            writable: Sequence[str] | None = ...,
            message: str | None = ...,
            pull_request: PullRequestEntry | _Table = ...,
            subplans: Mapping[str, SubplanEntry | _Table] = ...,
        ) -> None: ...

    @field_validator("invariants")
    @classmethod
    def _as_tables(cls, invariants: list[Invariant | str]) -> list[Invariant | str]:
        return [Invariant(text=item) if isinstance(item, str) else item for item in invariants]

    @model_validator(mode="after")
    def _has_its_repair(self) -> Self:
        if self.pull_request.repair_on and self.repair is None:
            raise ValueError("pull_request.repair_on needs a [repair]")
        # The checks run what a repair has written.
        if tokens := sorted(set(self.secrets) & set(TOKEN_VARIABLES)) if self.pull_request.repair_on else None:
            raise ValueError(f"with repair_on, `secrets` cannot have {tokens[0]}; name it in a nested plan")
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str] = "eventplan.toml") -> "Plan":
        """Read a TOML or JSON plan file. Raises ValidationError, naming the file and the line or key."""
        return load(Path(path))


def source_of(plan: Plan) -> Source:
    return plan._source  # noqa: SLF001


def load(path: Path) -> Plan:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        hint = "check the path, or write a starter plan with `eventplan init`."
        raise ValidationError(f"{path}: cannot read the plan: {error.strerror}", hint) from None
    plan = parse(raw, path)
    # A pipe cannot be read again.
    source_of(plan).digest = sha256(raw).hexdigest() if path.is_file() else None
    return plan


def with_overrides(plan: Plan, overrides: dict[str, Any]) -> Plan:
    """The plan with other settings, and with further `checks`."""
    given = validate(overrides, "the command line")
    update = {key: getattr(given, key) for key in overrides} | {"checks": [*plan.checks, *given.checks]}
    plan = plan.model_copy(update=update)
    plan._source = replace(source_of(plan), overrides=overrides)  # noqa: SLF001
    return plan


def parse(raw: bytes, path: Path) -> Plan:
    if len(raw) > MAX_FILE_BYTES:
        raise ValidationError(f"{path}: larger than the limit of 16 MiB", "use `foreach` or nested plans.")
    try:
        text = raw.decode("utf-8-sig")
        data = json.loads(text, object_pairs_hook=_unique) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ValidationError(f"{path}: line {line} is not UTF-8", "save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ValidationError(f"{path}: {error}", "correct the syntax there.") from None
    plan = validate(data, str(path))
    source_of(plan).path = path
    return plan


def parse_either(raw: bytes, label: Path) -> Plan:
    """A plan that has no suffix to tell its format by. No TOML document begins with a brace."""
    return parse(raw, label.with_suffix(".json") if raw.lstrip().startswith(b"{") else label)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError(f'the key "{Counter(key for key, _ in pairs).most_common(1)[0][0]}" appears twice')
    return found


def validate(data: Any, source: str) -> Plan:
    if isinstance(data, dict) and isinstance(data.get("subplans"), dict) and len(data["subplans"]) > MAX_SUBPLANS:
        raise too_many_subplans(source)
    # Both are needed by themselves too. Built first, they are not built again as a part of the plan.
    for model in (SubplanEntry, PullRequestEntry):
        model.model_rebuild()
    try:
        return Plan.model_validate(data)
    except pydantic.ValidationError as failure:
        raise complaint(failure, data, source, Plan) from None


def too_many_subplans(source: str) -> ValidationError:
    return TooLargeError(f"{source}: more than the limit of {MAX_SUBPLANS:,} subplans", "split the plan.")


def dump(plan: Plan, path: Path) -> str:
    """The text of a plan file, in the format that `path` asks for."""
    data = plan.model_dump(exclude_unset=True, exclude_none=True)
    if path.suffix.lower() == ".json":
        return json.dumps(data, indent=2) + "\n"
    import tomli_w

    return tomli_w.dumps(data, multiline_strings=True)
