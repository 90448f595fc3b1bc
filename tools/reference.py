"""The rows of the tables of keys, variables and failures. The code gives the names, and meanings.toml the words."""

import json
import re
import tomllib
import typing
from pathlib import Path

import eventplan
from eventplan.domain.failure import Failure, FailureKind
from eventplan.plan import schema

ROOT = Path(__file__).parents[1]
MEANINGS = tomllib.loads((ROOT / "tools/meanings.toml").read_text())
# The smaller tables of a plan file, as they are typed.
TABLES = {
    "pull_request": schema.PullRequestEntry,
    "agents.NAME": schema.AgentEntry,
    "params.NAME": schema.ParamEntry,
    "resources.NAME": schema.ResourceEntry,
    "prepare": schema.PrepareEntry,
    "regenerate": schema.RegenerateEntry,
    "invariants": schema.Invariant,
    "repair": schema.RepairEntry,
}
# These take some of a subplan's keys, with the same meanings.
LIKE_A_SUBPLAN = {"repair": schema.RepairEntry, "review": schema.ReviewEntry, "rivals.NAME": schema.WorkEntry}


def _choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for part in typing.get_args(annotation) for choice in _choices(part)]


def _values(field):
    """The choices, if there are few, and the default, if it says something."""
    if field.is_required():
        return "required"
    default = None if field.default_factory else field.default
    others = [f"`{json.dumps(choice)}`" for choice in _choices(field.annotation) if choice != default]
    has_default = default not in (None, "", [], {})
    return ", ".join([f"**`{json.dumps(default)}`**"] * has_default + others)


def keys(model, prefix="", but=()):
    words = MEANINGS[model.__name__]
    names = [name for name in model.model_fields if name not in but]
    if unmatched := set(names) ^ words.keys():
        raise SystemExit(f"tools/meanings.toml and {model.__name__} differ in {sorted(unmatched)}")
    return [[f"`{prefix}{name}`", _values(model.model_fields[name]), meaning] for name, meaning in words.items()]


def inner_keys():
    return [
        row
        for name, model in TABLES.items()
        for row in keys(model, f"{name}.", but=schema.SubplanEntry.model_fields if name in LIKE_A_SUBPLAN else ())
    ]


def borrowed_keys():
    return [
        [f"`{name}`", ", ".join(f"`{key}`" for key in model.model_fields if key in schema.SubplanEntry.model_fields)]
        for name, model in LIKE_A_SUBPLAN.items()
    ]


def variables(kind):
    source = "".join(path.read_text() for path in Path(eventplan.__file__).parent.rglob("*.py"))
    # One that ends in _ begins a family, such as EVENTPLAN_PARAM_NAME.
    used = set(re.findall(r"EVENTPLAN_[A-Z_]+", source))
    listed = {name for table in ("given", "read", "internal") for name in MEANINGS[table]}
    families = {re.sub("(SUBPLAN_)?NAME$", "", name) for name in listed}
    if unmatched := (used - families) | {name for name in families if name not in source}:
        raise SystemExit(f"tools/meanings.toml and the source differ in {sorted(unmatched)}")
    return [[f"`{name}`", meaning] for name, meaning in MEANINGS[kind].items()]


def failures():
    shown = dict.fromkeys(Failure.because(kind, "").text.partition(":")[0] for kind in FailureKind)
    return [[f"`{name}`", MEANINGS["failures"][name]] for name in shown]
