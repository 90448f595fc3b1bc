"""Writing parameters, items and values into a plan's texts. None ever reaches a shell's text."""

import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from eventplan.domain.work import Spec

_PLACEHOLDER = re.compile(r"\{\{ *([\w.-]+) *\}\}")
ITEM = "item"


def placeholders(text: str) -> list[str]:
    return _PLACEHOLDER.findall(text)


def names_a_value(text: str) -> bool:
    return any("." in name for name in placeholders(text))


def filled(text: str, values: Mapping[str, str]) -> str:
    """In one pass, so that a value which looks like a placeholder stays as it is."""
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)


def texts_of(spec: Spec) -> Iterator[str]:
    yield from filter(None, [spec.prompt, spec.message, spec.approve])
    for inner in (*spec.rivals, *filter(None, [spec.review])):
        yield from texts_of(inner)


def with_texts(spec: Spec, values: Mapping[str, str], for_messages: Mapping[str, str]) -> Spec:
    return replace(
        spec,
        prompt=spec.prompt and filled(spec.prompt, values),
        approve=spec.approve and filled(spec.approve, values),
        message=spec.message and filled(spec.message, for_messages),
        review=spec.review and with_texts(spec.review, values, for_messages),
        rivals=[with_texts(one, values, for_messages) for one in spec.rivals],
    )


def known_early(spec: Spec, params: Mapping[str, str]) -> Mapping[str, str]:
    return params if spec.item is None else {ITEM: spec.item, **params}


def _as_a_path(pattern: str, item: str) -> str:
    """An item matches only itself, and from the project's root."""
    if ITEM not in placeholders(pattern):
        return pattern
    path = "/".join(part for part in item.split("/") if part not in ("", "."))
    literal = re.sub(r"[][\\*?!# ]", r"\\\g<0>", path).replace("\n", "\x01")
    negation = "!" if pattern.startswith("!") else ""
    anchored = "/" + filled(pattern.removeprefix("!"), {ITEM: literal}).lstrip("/")
    return negation + ("/**" if anchored == "/" else anchored)


def _with_paths(spec: Spec, item: str) -> Spec:
    return replace(
        spec,
        writes=[[_as_a_path(pattern, item) for pattern in patterns] for patterns in spec.writes],
        inputs=spec.inputs and [_as_a_path(pattern, item) for pattern in spec.inputs],
        rivals=[_with_paths(one, item) for one in spec.rivals],
    )


def written_out(spec: Spec, params: Mapping[str, str]) -> Spec:
    """With all that is known before it starts."""
    if spec.each is not None:
        return spec
    if spec.item is not None and (spec.writes or spec.inputs):
        spec = _with_paths(spec, spec.item)
    if not (texts := [text for text in texts_of(spec) if "{{" in text]):
        return spec
    if any(map(names_a_value, texts)):
        return replace(spec, late=True)
    known = known_early(spec, params)
    return with_texts(spec, known, known)


def printable(item: str) -> str:
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in item)
