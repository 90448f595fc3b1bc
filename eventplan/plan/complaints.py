"""What is wrong with a plan, in words that name the key and the way to mend it."""

from typing import Any

import pydantic

from eventplan.domain.errors import ValidationError, did_you_mean
from eventplan.plan.schema import (
    AgentEntry,
    Invariant,
    ParamEntry,
    PrepareEntry,
    PullRequestEntry,
    RegenerateEntry,
    RepairEntry,
    ResourceEntry,
    ReviewEntry,
    SubplanEntry,
    WorkEntry,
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
_INNER_TABLES: dict[object, list[str]] = {"review": list(ReviewEntry.model_fields), "foreach": ["from"]}
_PATTERN_HELP = {
    "from": 'must look like "subplan.output"',
    "outputs": "an output's name takes letters, digits, - and _",
    "call": 'must look like "package.module:function"',
    "env": "a variable's name takes letters, digits and _",
    "secrets": "must be the name of a variable",
    "resources": "a resource's name takes letters, digits, - and _",
    "rivals": "a rival's name takes letters, digits, - and _",
    "params": "a parameter's name takes letters, digits, - and _",
}
_SCHEMA_HINT = "`eventplan schema` lists every key and its type."


def complaint(
    failure: pydantic.ValidationError, data: Any, source: str, top: type[pydantic.BaseModel]
) -> ValidationError:
    # A misspelt key also makes its table look incomplete; the misspelling is the cause.
    # And of a union's members, the one whose type fits has the most to say.
    error = min(failure.errors(), key=lambda e: (e["type"] != "extra_forbidden", e["type"].endswith("_type")))
    keys = _keys_present(data, error["loc"])
    where = ".".join(map(str, keys))
    if error["type"] == "extra_forbidden":
        known = list((_TABLES.get(keys[0], WorkEntry) if len(keys) > 1 else top).model_fields)
        in_rival = keys[2:3] == ["rivals"] and len(keys) > 3
        known = list(WorkEntry.model_fields) if in_rival else known
        if keys[0] == "subplans" and len(keys) == 4 and keys[2] in _INNER_TABLES:
            known = _INNER_TABLES[keys[2]]
        hint = did_you_mean(str(keys[-1]), known)
        if in_rival and keys[-1] in SubplanEntry.model_fields:
            hint = f"`{keys[-1]}` is the same for all rivals: give it to their subplan."
        elif len(keys) > 1 and keys[-1] in top.model_fields:
            hint = f"`{keys[-1]}` belongs to the whole plan: put it above the first [table]."
        return ValidationError(f'{source}: unknown key "{where}"', hint or f"the keys here are {', '.join(known)}.")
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
    return ValidationError(f"{source}: {where + ': ' if where else ''}{message}", _SCHEMA_HINT)


def _keys_present(data: Any, location: tuple[int | str, ...]) -> list[int | str]:
    """Pydantic's location, less the labels that it adds for the members of a union."""
    keys = []
    for key in location:
        if (isinstance(data, dict) and key in data) or (isinstance(data, list) and isinstance(key, int)):
            keys.append(key)
            data = data[key]  # type: ignore[index]
    return keys
