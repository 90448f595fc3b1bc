"""The values that subplans hand to those that need them."""

from collections.abc import Iterable

from msgspec import to_builtins
from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.chain import encode
from eventplan.domain.ids import Values
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan
from eventplan.domain.texts import filled, known_early, placeholders, printable, with_texts, written_out
from eventplan.domain.wording import inert
from eventplan.domain.work import Definition, Spec

# Of one subplan, and of one variable: Linux takes none past 128 KiB.
MAX_VALUE_BYTES = 120_000
MAX_GIVEN_BYTES = 1_000_000
PREFIX = "EVENTPLAN_OUTPUT_"
# A forge acts on what these say.
_PROSE = "name", "message", "title", "body"


def output_variable(name: str) -> str:
    return PREFIX + name.upper().replace("-", "_").replace(".", "_")


def _gathered(givers: Iterable[Subplan], reader: str) -> Values:
    """The items of a `foreach` give one list together. A nested plan's name hides the same one further out."""
    by_scope: dict[str, Values] = {}
    for giver in givers:
        spec = giver.spec
        if spec.outputs and reader.startswith(spec.scope):
            found = by_scope.setdefault(spec.scope, {})
            for output in spec.outputs:
                found.setdefault(f"{spec.group}.{output}", []).extend((giver.values or {}).get(output, ()))
    return {name: items for scope in sorted(by_scope) for name, items in by_scope[scope].items()}


def values_for(plan: PlanState, sub: Subplan) -> Values:
    return _gathered(plan.ancestors([sub]), sub.name) if plan.has_values and sub.needs else {}


def _joined(values: Values, between: str) -> dict[str, str]:
    return {name: between.join(items) for name, items in values.items()}


def _for_a_forge(values: Values) -> dict[str, str]:
    return {name: inert(text) for name, text in _joined(values, ", ").items()}


def _names_variable(spec: Spec, variable: str) -> bool:
    return variable in encode(to_builtins(replace(spec, env={}, rivals=[]))) or any(
        _names_variable(one, variable) for one in spec.rivals
    )


def filled_spec(plan: PlanState, sub: Subplan) -> Spec:
    """What it would run with now."""
    spec = sub.as_queued
    if spec.each is not None:
        return spec
    values = values_for(plan, sub)
    lines = _joined(values, "\n")
    variables = {output_variable(name): text for name, text in lines.items()}
    # Or one more item would make all the others run again.
    if spec.item_of and not _names_variable(spec, output_variable(spec.item_of)):
        variables.pop(output_variable(spec.item_of), None)
    if spec.late:
        early = known_early(spec, plan.settings.params)
        spec = with_texts(spec, {**early, **lines}, {**early, **_for_a_forge(values)})
    if not variables:
        return spec
    return replace(
        spec, env=spec.env | variables, rivals=[replace(one, env=one.env | variables) for one in spec.rivals]
    )


def _what_it_uses(spec: Spec) -> Spec:
    """A command may read any variable. An agent costs money, so only those that its subplan names count."""
    env = spec.env
    if any(one.agent for one in spec.contenders):
        env = {name: value for name, value in env.items() if _names_variable(spec, name)}
    return replace(spec, message=None, env=env, rivals=list(map(_what_it_uses, spec.rivals)))


def is_outdated_by(old: Spec, new: Spec) -> bool:
    return _what_it_uses(old) != _what_it_uses(new)


def too_large(spec: Spec) -> str | None:
    """Why no process could be given its values."""
    sizes = {name: len(text.encode(errors="replace")) for name, text in spec.env.items() if name.startswith(PREFIX)}
    for name, size in sizes.items():
        if size > MAX_VALUE_BYTES:
            return f"{name} is past the limit of {MAX_VALUE_BYTES:,} bytes"
    if sum(sizes.values()) > MAX_GIVEN_BYTES:
        return f"its dependencies' values are past the limit of {MAX_GIVEN_BYTES:,} bytes"
    return None


def items_of(plan: PlanState, fan: Subplan) -> list[Definition]:
    """The subplans that a `foreach` over a value has now."""
    source = fan.spec.each or ""

    def for_item(spec: Spec, item: str) -> Spec:
        return replace(spec, each=None, item_of=source, item=item, rivals=[for_item(one, item) for one in spec.rivals])

    items = {f"{fan.name}[{printable(item)}]": item for item in values_for(plan, fan).get(source, ()) if item.strip()}
    params = plan.settings.params
    return [Definition(name, [], written_out(for_item(fan.spec, item), params)) for name, item in items.items()]


def _of_the_plan(plan: PlanState) -> Values:
    given = _gathered(plan.in_plan_order(), "")
    merged = _gathered((sub for sub in plan.in_plan_order() if sub.turn.merged), "")
    return {name: merged.get(name, []) for name in given}


def filled_plan(plan: PlanState) -> ev.PlanFilled | None:
    """None if its own texts are as they should be."""
    settings = plan.settings
    if not settings.templates:
        return None
    values = _of_the_plan(plan)
    texts = {}
    for key, template in settings.templates.items():
        known = settings.params | (_for_a_forge(values) if key in _PROSE else _joined(values, ", "))
        if isinstance(template, str):
            texts[key] = filled(template, known)
        else:
            texts[key] = [text for one in template if (text := filled(one, known))]  # type: ignore[assignment]
    fact = ev.PlanFilled(
        name=texts.pop("name", plan.created.name),
        message=texts.pop("message", settings.message),
        pull_request=replace(settings.pull_request, **texts),
    )
    is_same = (fact.name, fact.message, fact.pull_request) == (
        plan.created.name,
        settings.message,
        settings.pull_request,
    )
    return None if is_same else fact


def empty_in_the_plans_texts(plan: PlanState) -> list[str]:
    if not (plan.settings.templates and plan.has_passed):
        return []
    named = placeholders(encode(plan.settings.templates))
    return [name for name, items in _of_the_plan(plan).items() if name in named and not any(items)]
