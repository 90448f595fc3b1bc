"""Plan files in and out, with errors that name the file and the line or key."""

import json
import tomllib
from collections import Counter
from hashlib import sha256
from pathlib import Path
from typing import Any

import pydantic

from eventplan.domain.errors import TooLargeError, ValidationError, did_you_mean
from eventplan.domain.work import MAX_SUBPLANS
from eventplan.plan.schema import (
    MAX_FILE_BYTES,
    AgentEntry,
    Invariant,
    ParamEntry,
    Plan,
    PrepareEntry,
    PullRequestEntry,
    RegenerateEntry,
    RepairEntry,
    ResourceEntry,
    SubplanEntry,
    WorkEntry,
    source_of,
)

_TABLES: dict[object, type[pydantic.BaseModel]] = {
    "subplans": SubplanEntry,
    "invariants": Invariant,
    "agents": AgentEntry,
    "resources": ResourceEntry,
    "pull_request": PullRequestEntry,
    "params": ParamEntry,
    "regenerate": RegenerateEntry,
    "repair": RepairEntry,
    "prepare": PrepareEntry,
}
_PATTERN_HELP = {
    "call": 'must look like "package.module:function"',
    "env": "a variable's name takes letters, digits and _",
    "secrets": "must be the name of a variable",
    "resources": "a resource's name takes letters, digits, - and _",
    "rivals": "a rival's name takes letters, digits, - and _",
    "params": "a parameter's name takes letters, digits, - and _",
}
_SCHEMA_HINT = "`eventplan schema` lists every key and its type."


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
    plan = plan.model_copy(update=update, deep=True)
    source_of(plan).overrides = overrides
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
    try:
        return Plan.model_validate(data)
    except pydantic.ValidationError as failure:
        # A misspelt key also makes its table look incomplete; the misspelling is the cause.
        # And of a union's members, the one whose type fits has the most to say.
        error = min(failure.errors(), key=lambda e: (e["type"] != "extra_forbidden", e["type"].endswith("_type")))
    keys = _keys_present(data, error["loc"])
    where = ".".join(map(str, keys))
    if error["type"] == "extra_forbidden":
        known = list((_TABLES[keys[0]] if len(keys) > 1 else Plan).model_fields)
        in_rival = keys[2:3] == ["rivals"] and len(keys) > 3
        known = list(WorkEntry.model_fields) if in_rival else known
        hint = did_you_mean(str(keys[-1]), known)
        if in_rival and keys[-1] in SubplanEntry.model_fields:
            hint = f"`{keys[-1]}` is the same for all rivals: give it to their subplan."
        elif len(keys) > 1 and keys[-1] in Plan.model_fields:
            hint = f"`{keys[-1]}` belongs to the whole plan: put it above the first [table]."
        raise ValidationError(f'{source}: unknown key "{where}"', hint or f"the keys here are {', '.join(known)}.")
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "string_pattern_mismatch":
        message = next(_PATTERN_HELP[key] for key in reversed(keys) if isinstance(key, str) and key in _PATTERN_HELP)
    elif error["type"] == "model_type":
        message = "must be a table"
        if keys[:1] == ["params"]:
            message += ', such as { default = "x" }, or {}'
    elif error["type"] == "list_type" and keys in (["prepare"], ["regenerate"]):
        message = f"must be a list of tables: write [[{keys[0]}]], with two brackets"
    elif error["type"] == "missing":
        message = f"`{error['loc'][-1]}` is missing"
    raise ValidationError(f"{source}: {where + ': ' if where else ''}{message}", _SCHEMA_HINT)


def too_many_subplans(source: str) -> ValidationError:
    return TooLargeError(f"{source}: more than the limit of {MAX_SUBPLANS:,} subplans", "split the plan.")


def _keys_present(data: Any, location: tuple[int | str, ...]) -> list[int | str]:
    """Pydantic's location, less the labels that it adds for the members of a union."""
    keys = []
    for key in location:
        if (isinstance(data, dict) and key in data) or (isinstance(data, list) and isinstance(key, int)):
            keys.append(key)
            data = data[key]  # type: ignore[index]
    return keys


def dump(plan: Plan, path: Path) -> str:
    """The text of a plan file, in the format that `path` asks for."""
    data = plan.model_dump(exclude_unset=True, exclude_none=True)
    if path.suffix.lower() == ".json":
        return json.dumps(data, indent=2) + "\n"
    import tomli_w

    return tomli_w.dumps(data, multiline_strings=True)
