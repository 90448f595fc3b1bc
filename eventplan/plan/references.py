"""Checking each {{name}} and each `from` against what a plan declares."""

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches

from eventplan.domain.errors import ValidationError, did_you_mean
from eventplan.domain.texts import ITEM, placeholders
from eventplan.domain.values import output_variable
from eventplan.domain.work import param_variable
from eventplan.plan.params import own_texts
from eventplan.plan.planfile import Plan, source_of
from eventplan.plan.schema import ItemsEntry, ReviewEntry, SubplanEntry, WorkEntry

_NEAR = 0.8


def _workers(entry: SubplanEntry) -> list[WorkEntry | ReviewEntry]:
    return [entry, *entry.rivals.values(), *filter(None, [entry.review])]


def _texts(entry: SubplanEntry) -> Iterator[str]:
    yield from filter(None, [entry.approve, entry.message, *(one.prompt for one in _workers(entry))])


def _unfilled(entry: SubplanEntry) -> Iterator[str]:
    for one in _workers(entry):
        yield from [one.run] if isinstance(one.run, str) else one.run or ()
        yield from one.env.values()
    yield from entry.checks


def _variable_for(name: str) -> str:
    if "." in name:
        return output_variable(name)
    return "EVENTPLAN_ITEM" if name == ITEM else param_variable(name)


class References:
    """For one plan file. `outer` are the values that it has from the plans around it."""

    def __init__(self, plan: Plan, params: Collection[str], outer: Collection[str], warnings: dict[str, None]) -> None:
        self._plan = plan
        self._label = source_of(plan).label
        self._params = params
        self._outer = outer
        self._warnings = warnings
        self._givers = {f"{name}.{output}": name for name, entry in plan.subplans.items() for output in entry.outputs}
        # Which of those each entry needs, however indirectly.
        self._reached: dict[str, frozenset[str]] = {}
        for name in set(self._givers.values()):
            if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
                hint = "give it a name of letters, digits, - and _."
                raise ValidationError(f"{self._label}: subplans.{name}: no variable can be named after it", hint)
        if len(set(map(output_variable, self._givers))) < len(self._givers):
            raise ValidationError(f"{self._label}: outputs: two would be the same variable", "rename one.")

    def visible_to(self, name: str) -> set[str]:
        return {*self._outer, *(value for value, giver in self._givers.items() if giver in self._reached[name])}

    def check_entry(self, name: str, has_an_item: bool) -> None:
        """After those that it needs."""
        entry = self._plan.subplans[name]
        reached = frozenset[str]()
        if self._givers:
            givers = {need for need in entry.needs if self._plan.subplans[need].outputs}
            reached = reached.union(givers, *map(self._reached.__getitem__, entry.needs))
        self._reached[name] = reached
        where = f"{self._label}: subplans.{name}"
        if isinstance(entry.foreach, ItemsEntry) and not self._sees(name, entry.foreach.source, f"{where}.foreach"):
            hint = did_you_mean(entry.foreach.source, list(self._givers)) or "list it in that subplan's `outputs`."
            raise ValidationError(f'{where}.foreach: no subplan gives "{entry.foreach.source}"', hint)
        early = {*self._params, *([ITEM] if has_an_item or entry.foreach is not None else [])}
        for text in _texts(entry):
            for word in placeholders(text):
                if word not in early and not self._sees(name, word, where):
                    self._unknown(word, early, where)
        for pattern in (*(entry.writes or ()), *(entry.inputs or ())):
            for word in placeholders(pattern):
                if word != ITEM or ITEM not in early:
                    self._unknown_in_a_path(word, early, where)
        for text in _unfilled(entry):
            for word in placeholders(text):
                if word in early or word in self._givers:
                    why = f'{where}: {{{{{word}}}}} is not filled in a command. Write "${_variable_for(word)}".'
                    self._warnings[why] = None

    def check_the_plans_own(self) -> None:
        plan = self._plan
        texts = {
            **own_texts(plan),
            **({"repair": [plan.repair.prompt or "", plan.repair.message or ""]} if plan.repair else {}),
        }
        texts["base"] = plan.pull_request.base or ""
        for key, text in texts.items():
            for word in placeholders(text if isinstance(text, str) else " ".join(text)):
                if word in self._givers and key in ("repair", "base"):
                    raise ValidationError(f"{self._label}: {key}: it cannot use {{{{{word}}}}}", "use a parameter.")
                if word not in self._params and word not in self._givers:
                    self._unknown(word, self._params, f"{self._label}: {key}")

    def _sees(self, name: str, value: str, where: str) -> bool:
        giver = self._givers.get(value)
        if giver and giver not in self._reached[name]:
            raise ValidationError(
                f'{where}: it uses {value}, and does not need "{giver}"', f'add "{giver}" to `needs`.'
            )
        return giver is not None or output_variable(value) in map(output_variable, self._outer)

    def _unknown(self, word: str, early: Collection[str], where: str) -> None:
        if word == ITEM:
            self._warnings[f"{where}: {{{{item}}}} stays as it is, as there is no `foreach`."] = None
            return
        known = [*early, *self._givers, *self._outer]
        close = get_close_matches(word.lower(), known, 1, _NEAR) or [
            one for one in known if sorted(one) == sorted(word)
        ]
        giver, dot, output = word.partition(".")
        if close:
            raise ValidationError(f"{where}: nothing is named {{{{{word}}}}}", f"did you mean {{{{{close[0]}}}}}?")
        if dot and giver in self._plan.subplans:
            raise ValidationError(
                f'{where}: "{giver}" has no output "{output}"', "list it in that subplan's `outputs`."
            )
        self._warnings[f"{where}: {{{{{word}}}}} names no parameter and no value, so it stays as it is."] = None

    def _unknown_in_a_path(self, word: str, early: Collection[str], where: str) -> None:
        if word in early or word in self._givers:
            raise ValidationError(f"{where}: a pattern cannot use {{{{{word}}}}}", "only {{item}} is filled in there.")
        self._unknown(word, early, where)
