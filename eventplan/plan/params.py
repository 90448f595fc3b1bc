"""A plan's parameters: their values, and the text that they are written into."""

import shlex
from collections.abc import Mapping

from eventplan.domain.errors import ValidationError, did_you_mean
from eventplan.domain.texts import filled, names_a_value
from eventplan.domain.work import param_variable
from eventplan.plan.planfile import Plan, source_of
from eventplan.plan.schema import PullRequestEntry

# Linux takes no variable past 128 KiB.
MAX_VALUE_CHARS = 30_000
_FILLED = {"branch", "title", "body", "labels", "reviewers"}


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def values_of(plan: Plan, given: Mapping[str, object], complete: bool = True) -> dict[str, str]:
    """Each parameter's value. Without `complete`, one that is missing is left out."""
    label = source_of(plan).label
    values = {}
    if len(set(map(param_variable, plan.params))) < len(plan.params):
        raise ValidationError(f"{label}: params: two names differ only in case, or in - and _", "rename one.")
    for name in given.keys() - plan.params.keys():
        known = f"its parameters are {', '.join(plan.params)}." if plan.params else "declare it under [params]."
        raise ValidationError(f'{label} has no parameter "{name}"', did_you_mean(name, list(plan.params)) or known)
    for name, entry in plan.params.items():
        value = given.get(name, entry.default)
        about = f'the parameter "{name}"'
        # An unset shell variable gives an empty value, which is no answer to a required parameter.
        if value is None or (value == "" and entry.default is None):
            if complete or value == "":
                why = f"{about} is {'missing' if value is None else 'empty'}"
                if entry.help:
                    why += f" ({entry.help})"
                raise ValidationError(f"{label}: {why}", f"add --param {shlex.quote(name)}=VALUE.")
            continue
        text = _as_text(value)
        if "\0" in text or len(text) > MAX_VALUE_CHARS:
            why = f"{about} holds a NUL character, or is past the limit of {MAX_VALUE_CHARS:,} characters"
            raise ValidationError(f"{label}: {why}", "put it in a file, and name that in `assets`.")
        values[name] = text
    return values


def with_values(plan: Plan, values: Mapping[str, str]) -> Plan:
    """The plan's own text filled in. Its subplans' is filled as they are written out."""
    if not values:
        return plan

    def fill(value: object) -> object:
        if isinstance(value, list):
            return list(map(fill, value))
        return filled(value, values) if isinstance(value, str) else value

    wanted = {key: fill(value) for key, value in plan.pull_request.model_dump().items()}
    update = {"name": fill(plan.name), "message": fill(plan.message)}
    return plan.model_copy(update=update | {"pull_request": PullRequestEntry.model_construct(None, **wanted)})


def own_texts(plan: Plan) -> dict[str, str | list[str]]:
    """Those of the plan's own keys that are filled in."""
    texts = {"name": plan.name, "message": plan.message, **plan.pull_request.model_dump(include=_FILLED)}
    return {key: text for key, text in texts.items() if text}


def templates_of(plan: Plan) -> dict[str, str | list[str]]:
    texts = own_texts(plan).items()
    return {key: text for key, text in texts if names_a_value(text if isinstance(text, str) else " ".join(text))}
