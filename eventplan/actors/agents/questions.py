"""An agent's questions as text for a person, and a person's text as an agent's answer."""

from typing import Any

from eventplan.actors.agents.wire import field, tables, text

MAX_QUESTION_CHARS = 10_000
_TRUTHS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


def _options(shape: object) -> dict[str, str]:
    """Each value that a field of a form offers, with its title."""
    shape = field(shape, "items") or shape
    listed = field(shape, "enum")
    options = {one: one for one in listed if isinstance(one, str)} if isinstance(listed, list) else {}
    for one in (*tables(shape, "oneOf"), *tables(shape, "anyOf")):
        if (value := text(one, "const")) is not None:
            options[value] = text(one, "title") or value
    return options


def _fields(request: object) -> dict[str, Any]:
    found = field(request, "requestedSchema", "properties")
    return found if isinstance(found, dict) else {}


def _with_choices(question: str, choices: list[str]) -> str:
    return f"{question} ({' / '.join(choices)})" if choices else question


def of_a_form(request: object) -> str:
    message = (text(request, "message") or "").strip()
    shapes = _fields(request)
    # Claude and Codex add a field for free text to each choice.
    asked = [shape for name, shape in shapes.items() if name.rpartition("_")[0] not in shapes]
    if len(asked) == 1 and message.endswith("?"):
        return _with_choices(message, list(_options(asked[0]).values()))[:MAX_QUESTION_CHARS]
    lines = [message]
    for shape in asked:
        labels = dict.fromkeys(filter(None, [text(shape, "title"), text(shape, "description")]))
        label = ": ".join(sorted(labels, key=len))
        if choices := list(_options(shape).values()):
            lines.append(_with_choices(f"- {label}".strip(), choices))
        elif label:
            lines.append(f"- {label}")
    return "\n".join(lines).strip()[:MAX_QUESTION_CHARS] or "It asks for an answer, and does not say to what."


def _chosen(options: dict[str, str], answer: str) -> str | None:
    said = answer.strip().casefold()
    return next((value for value, title in options.items() if said in (value.casefold(), title.casefold())), None)


def form_filled(request: object, answer: str) -> dict[str, object] | None:
    """None if the words fit no field."""
    shapes = _fields(request)
    for name, shape in shapes.items():
        if (value := _chosen(_options(shape), answer)) is not None:
            return {name: [value] if text(shape, "type") == "array" else value}
        if text(shape, "type") == "boolean" and answer.strip().lower() in _TRUTHS:
            return {name: _TRUTHS[answer.strip().lower()]}
        if text(shape, "type") in ("integer", "number") and answer.strip().isdecimal():
            return {name: int(answer)}
    free = [name for name, shape in shapes.items() if text(shape, "type") == "string" and not _options(shape)]
    return dict.fromkeys(free, answer) or None


def choices_in(request: object) -> dict[str, str]:
    """The ways to allow something, if there are several: that is no permission, but a choice."""
    for kind in ("allow_once", "allow_always"):
        offered = [one for one in tables(request, "options") if one.get("kind") == kind]
        if offered:
            options = {str(one.get("optionId")): str(one.get("name")) for one in offered}
            return options if len(options) > 1 else {}
    return {}


def of_a_choice(title: str | None, choices: dict[str, str]) -> str:
    return _with_choices(title or "Which one?", list(choices.values()))[:MAX_QUESTION_CHARS]


def choice_made(choices: dict[str, str], answer: str) -> str | None:
    return _chosen(choices, answer)
