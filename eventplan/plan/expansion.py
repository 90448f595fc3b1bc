"""Write a plan out as a flat list of subplans: one for each `foreach` item, and each nested plan's own."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec import convert, to_builtins

from eventplan.domain.errors import TooLargeError, ValidationError
from eventplan.domain.ids import Record
from eventplan.domain.texts import filled, printable, written_out
from eventplan.domain.values import PREFIX
from eventplan.domain.work import MAX_SUBPLANS, REPAIR, REPAIR_PROMPT, AgentSettings, Definition, Settings, Spec
from eventplan.plan import planfile
from eventplan.plan.agents import command_and_tools
from eventplan.plan.globs import match_glob
from eventplan.plan.graph import in_plan_order
from eventplan.plan.params import templates_of, with_values
from eventplan.plan.planfile import Plan, source_of
from eventplan.plan.references import References
from eventplan.plan.schema import (
    MAX_DEPENDENCIES,
    MAX_DEPTH,
    Invariant,
    ItemsEntry,
    ReviewEntry,
    SubplanEntry,
    WorkEntry,
)

_PASSED_TO_SPAWNED = ("env", "secrets", "writes", "protect", "network", "review")
_EACH_RIVALS_OWN = ("run", "call", "args", "agent", "command", "allow", "prompt", "model", "fixer", "ok_exit_codes")
_CAPS = ("max_cost", "max_tokens")
_WHOLE_RUN = ("resources", "setup", "include", "assets", "prepare", "regenerate", "repair", "writable", *_CAPS)


def invariants_of(plan: Plan) -> list[Invariant]:
    return [item for item in plan.invariants if isinstance(item, Invariant)]


def checks_of(plan: Plan) -> list[str]:
    return list(dict.fromkeys([*plan.checks, *(item.check for item in invariants_of(plan) if item.check)]))


def check_name(name: str) -> None:
    if not name.strip() or not name.isprintable():
        raise ValidationError(f"{name!r} cannot be a subplan's name", "use printable characters.")


def settings_of(plan: Plan, params: Mapping[str, str] = {}) -> Settings:
    own = with_values(plan, params).model_dump(exclude={"name", "subplans", "assets"})
    if plan.repair:
        spec = _work(plan.repair, convert(own["agents"], dict[str, AgentSettings]), "repair")
        spec = {"prompt": REPAIR_PROMPT} | spec if plan.repair.agent else spec
        own["repair"] = {"rounds": plan.repair.rounds, "spec": _filled_in(spec, params)}
    own["templates"] = templates_of(plan)
    own["needs_none"] = "prepare" in plan.model_fields_set and not plan.prepare
    return convert(own | {"checks": checks_of(plan), "params": dict(params)}, Settings)


def _work(entry: WorkEntry | ReviewEntry, agents: Mapping[str, AgentSettings], where: str) -> Record:
    spec = entry.model_dump(exclude_defaults=True, exclude={"needs", "foreach", "plan", "rounds"})
    if "writes" in spec:
        # One list for each level of nesting: a path must match them all.
        spec["writes"] = [spec["writes"]]
    if entry.agent:
        spec["command"], spec["allow"] = command_and_tools(entry.agent, agents, f"{where}.agent")
    return spec


def _filled_in(spec: Record, params: Mapping[str, str]) -> Record:
    return spec | {key: filled(spec[key], params) for key in ("prompt", "message") if params and key in spec}


class _Member(NamedTuple):
    """A definition whose keys are still being inherited."""

    name: str
    needs: list[str]
    spec: Record


class Expander:
    def __init__(
        self,
        root: Path,
        list_files: Callable[[], Iterable[str]],
        load: Callable[[Path], Plan] = planfile.load,
        agents: dict[str, AgentSettings] | None = None,
        params: Mapping[str, str] = {},
        lenient: bool = False,
    ) -> None:
        """With `lenient`, a `foreach` that matches nothing gives no subplans, and no error."""
        self._lenient = lenient
        self._params = params
        self._declared = set(params)
        self._root = root
        self._load = cache(load)
        files = cache(lambda: list(list_files()))
        self._glob = cache(lambda glob: match_glob(glob, files()))
        self._agents = agents or {}
        self._count = self._edges = 0
        self._has_globs = False
        # Of each plan file that was read, by its absolute path.
        self.digests: dict[str, str] = {}
        self.warnings: dict[str, None] = {}
        # The values that the plan now being written out has from those around it.
        self._values: set[str] = set()

    def expand(self, plan: Plan) -> list[Definition]:
        """The plan's subplans, in the plan's order."""
        self._declared |= plan.params.keys()
        definitions = self._whole(plan, "", {})
        References(plan, self._declared, (), self.warnings).check_the_plans_own()
        label = source_of(plan).label
        if plan.repair and not (checks_of(plan) or plan.pull_request.repair_on):
            raise ValidationError(f"{label}: repair: the plan has no checks, so it would never run", "add `checks`.")
        if plan.repair and any(name.startswith(f"{REPAIR}[") for name, _, _ in definitions):
            raise ValidationError(f'{label}: "{REPAIR}[…]" names the rounds of [repair]', "rename that subplan.")
        return definitions

    def sources(self, plan: Plan) -> list[str] | None:
        """What `expanded_again` needs of a plan that was expanded. None if no other files could change the outcome."""
        if not self._has_globs:
            return None
        plans = [plan]
        numbers = dict[Path, str]()
        texts = []
        for one in plans:  # grows as nested plans are found
            data = one.model_dump(exclude_unset=True)
            for entry in data.get("subplans", {}).values():
                if entry.get("plan") is not None:
                    if (path := self._nested_path(one, entry["plan"])) not in numbers:
                        numbers[path] = str(len(plans))
                        plans.append(self._load(path))
                    entry["plan"] = numbers[path]
            texts.append(json.dumps(data))
        return texts

    def expand_under(self, plan: Plan, name: str, spec: Spec) -> list[Definition]:
        """The same, as subplans that another spawned."""
        if not plan.subplans:
            return []
        # Of its dependencies' values, only the variables are known here.
        self._values = {name.removeprefix(PREFIX) for name in spec.env if name.startswith(PREFIX)}
        self._values |= {f"{spec.group}.{output}" for output in spec.outputs}
        inherited = {key: value for key, value in to_builtins(spec).items() if key in _PASSED_TO_SPAWNED}
        return self._whole(plan, f"{name}/", inherited | {"depth": spec.depth + 1})

    def _whole(self, plan: Plan, prefix: str, inherited: Record) -> list[Definition]:
        if self._size(plan, {}) > MAX_SUBPLANS:
            raise planfile.too_many_subplans(source_of(plan).label)
        members = _ordered(self._plan(plan, prefix, inherited, (), nested=bool(prefix)), source_of(plan).label)
        return [Definition(name, needs, self._finished(spec)) for name, needs, spec in members]

    def _finished(self, spec: Record) -> Spec:
        if rivals := spec.get("rivals"):
            shared = {key: value for key, value in spec.items() if key != "rivals"}
            whole = (_inherit(shared, own) | {"rival": name} for name, own in rivals.items())
            spec = spec | {"rivals": list(whole)}
        return written_out(convert(spec, Spec), self._params)

    def _nested_path(self, plan: Plan, name: str) -> Path:
        return Path(os.path.normpath((file.parent if (file := source_of(plan).path) else self._root) / name))

    def _size(self, plan: Plan, known: dict[Path, int], depth: int = 0) -> int:
        """How many subplans there would be. A few files that include each other twice make millions."""
        total = 0
        for name, entry in plan.subplans.items():
            each = 1
            if entry.plan is not None and depth <= MAX_DEPTH:
                if (file := (path := self._nested_path(plan, entry.plan)).resolve()) not in known:
                    known[file] = 0  # a plan that includes itself is refused later, by name
                    known[file] = self._size(self._load(path), known, depth + 1)
                each = known[file]
            total += each * len(self._items(entry, f"{source_of(plan).label}: subplans.{name}.foreach"))
        return total

    def _plan(self, plan: Plan, prefix: str, inherited: Record, outer: tuple[Path, ...], nested: bool) -> list[_Member]:
        source = source_of(plan).label
        if file := source_of(plan).path:
            outer = (*outer, file.resolve())
            if digest := source_of(plan).digest:
                self.digests[os.path.abspath(file)] = digest
        if inherited.get("depth", 0) > MAX_DEPTH:
            raise TooLargeError(f"{source}: nested past the limit of {MAX_DEPTH} levels", "flatten the plan.")
        for name in plan.params.keys() - self._declared:
            raise ValidationError(f"{source}: params.{name}: the outermost plan lacks it", "declare it there too.")
        if nested:
            inherited = _inherit(inherited, _nested_settings(plan, source))
        groups: dict[str, list[_Member]] = {}
        # What it means to need each entry. One with no subplans hands on its own needs.
        ends: dict[str, list[str]] = {}
        outer_values = self._values
        references = References(plan, self._declared, outer_values, self.warnings)
        for name in _entry_order(plan, source):
            entry = plan.subplans[name]
            references.check_entry(name, "item" in inherited)
            earlier = [*entry.needs, *list(ends)[-1:]] if nested and plan.mode == "sequential" else entry.needs
            needs = list(dict.fromkeys(end for need in earlier for end in ends[need]))
            groups[name] = []
            for item in self._items(entry, f"{source}: subplans.{name}.foreach"):
                label = prefix + name + ("" if item is None else f"[{printable(item)}]")
                spec = _inherit(inherited, self._spec(plan, entry, item, f"{source}: subplans.{name}"))
                if entry.outputs:
                    spec |= {"group": name, "scope": prefix}
                if entry.plan:
                    self._values = references.visible_to(name)
                groups[name] += self._members(plan, entry, _Member(label, needs, spec), outer)
                if nested and plan.mode == "sequential" and groups[name]:
                    needs = [groups[name][-1].name]
            ends[name] = [member.name for member in groups[name]] or needs
        definitions = [member for members in groups.values() for member in members]
        checks = checks_of(plan) if nested else None
        if checks:
            definitions.append(self._checker(f"{prefix}checks", definitions, inherited, checks))
        return definitions

    def _members(self, plan: Plan, entry: SubplanEntry, own: _Member, outer: tuple[Path, ...]) -> list[_Member]:
        source = source_of(plan).label
        if entry.plan is None:
            return [self._counted(own, source)]
        path = self._nested_path(plan, entry.plan)
        if path.resolve() in outer:
            chain = " -> ".join(os.path.relpath(step, self._root) for step in (*outer, path))
            raise ValidationError(f"{source}: a plan includes itself: {chain}", "remove one of these `plan` keys.")
        inherited = {key: value for key, value in own.spec.items() if key != "checks"}
        inherited["depth"] = inherited.get("depth", 0) + 1
        members = self._plan(self._load(path), f"{own.name}/", inherited, outer, nested=True)
        self._edges += len(own.needs) * sum(not member.needs for member in members)
        members = [member if member.needs else member._replace(needs=own.needs) for member in members]
        if entry.checks:
            members.append(self._checker(f"{own.name}/outer-checks", members, inherited, entry.checks))
        return members

    def _checker(self, name: str, members: list[_Member], inherited: Record, checks: list[str]) -> _Member:
        """A nested plan's checks run as a subplan that needs the rest of it and writes nothing."""
        spec = {
            key: value
            for key, value in inherited.items()
            if key not in ("attempts_in_parallel", "cache", "keep", "score")
        }
        return self._counted(_Member(name, [member.name for member in members], {**spec, "checks": checks}), name)

    def _counted(self, definition: _Member, source: str) -> _Member:
        self._count += 1
        self._edges += len(definition.needs)
        if self._count > MAX_SUBPLANS:
            raise planfile.too_many_subplans(source)
        if self._edges > MAX_DEPENDENCIES:
            hint = "put one subplan between two large groups, and let it need the first."
            raise ValidationError(f"{source}: more than the limit of {MAX_DEPENDENCIES:,} dependencies", hint)
        return definition

    def _items(self, entry: SubplanEntry, where: str) -> list[str] | list[None]:
        if entry.foreach is None or isinstance(entry.foreach, ItemsEntry):
            return [None]
        if entry.foreach == [] and not self._lenient:
            raise ValidationError(f"{where}: the list is empty", "give it an item, or remove the subplan.")
        if isinstance(entry.foreach, list):
            return entry.foreach
        self._has_globs = True
        items = self._glob(entry.foreach)
        if items or self._lenient:
            return items
        hint = "the glob is relative to the project's root, and ignored files do not count."
        raise ValidationError(f'{where}: "{entry.foreach}" matches nothing', hint)

    def _spec(self, plan: Plan, entry: SubplanEntry, item: str | None, where: str) -> Record:
        own = {name: AgentSettings(**agent.model_dump()) for name, agent in plan.agents.items()}
        agents = self._agents | own
        spec = _work(entry, agents, where)
        if entry.review:
            spec["review"] = _work(entry.review, agents, f"{where}.review")
        if isinstance(entry.foreach, ItemsEntry):
            spec["each"] = entry.foreach.source
        if entry.rivals:
            spec = {key: value for key, value in spec.items() if key not in _EACH_RIVALS_OWN}
            spec["rivals"] = {name: _work(entry.rival(name), agents, f"{where}.rivals.{name}") for name in entry.rivals}
        self._agents = own | self._agents
        return spec if item is None else spec | {"item": item}


def expanded_again(sources: list[str], files: Iterable[str], params: Mapping[str, str]) -> list[Definition]:
    plans = [Plan.model_validate(json.loads(text)) for text in sources]
    expander = Expander(Path(), lambda: files, lambda path: plans[int(path.name)], params=params, lenient=True)
    return expander.expand(plans[0])


def _entry_order(plan: Plan, source: str) -> list[str]:
    if not plan.subplans:
        raise ValidationError(f"{source}: the plan has no subplans", "add a [subplans.NAME] table with `run`.")
    for name, entry in plan.subplans.items():
        if entry.needs and plan.mode == "parallel":
            hint = 'use mode = "dependency_ordered", or remove `needs`.'
            raise ValidationError(f"{source}: subplans.{name}.needs: parallel mode cannot honour `needs`", hint)
    entries = [_Member(name, entry.needs, {}) for name, entry in plan.subplans.items()]
    return [entry.name for entry in _ordered(entries, source)]


def _ordered(definitions: list[_Member], source: str) -> list[_Member]:
    try:
        for definition in definitions:
            check_name(definition.name)
        return in_plan_order(definitions)
    except ValidationError as error:
        raise ValidationError(f"{source}: {error}", error.hint) from None


def _nested_settings(plan: Plan, source: str) -> Record:
    for key in _WHOLE_RUN:
        if getattr(plan, key) or (key == "writable" and plan.writable is not None):
            raise ValidationError(f"{source}: a nested plan cannot have `{key}`", "move it to the outermost plan.")
    settings = plan.model_dump(
        include={"env", "secrets", "max_retries", "timeout_seconds", "message", "network"}, exclude_unset=True
    )
    settings["protect"] = [item.protect for item in invariants_of(plan) if item.protect]
    settings["rules"] = [item.text for item in invariants_of(plan)]
    return {key: value for key, value in settings.items() if value or value == 0}


def _inherit(outer: Record, inner: Record) -> Record:
    """Inner settings win, but limits add up."""
    merged = {**outer, **inner}
    for key in outer.keys() & inner.keys():
        if key == "env":
            merged[key] = {**outer[key], **inner[key]}
        elif key in ("writes", "protect", "secrets", "rules"):
            merged[key] = [*outer[key], *inner[key]]
    return merged
