"""The one place that decides what a job may see of the user's ignored paths and environments.

A subplan's own work sees them all. `prepare` sees no folder. A check borrows only what cannot answer for
its tree.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from eventplan.actors.job import Job
from eventplan.actors.lending import environments_in
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import TreeId
from eventplan.domain.sight import Sight
from eventplan.domain.wording import some
from eventplan.domain.work import PrepareStep
from eventplan.sandbox.blueprint import Blueprint
from eventplan.sandbox.ignored import changed_since
from eventplan.sandbox.installs import Install, outdating, projects_for, redeclared
from eventplan.sandbox.layers import Layer
from eventplan.sandbox.paths import mover
from eventplan.sandbox.pythons import Python
from eventplan.sandbox.sandboxes import Sandboxes
from eventplan.toolchains.projects import prepare_table
from eventplan.toolchains.table import of_family
from eventplan.vcs.trees import parents_of

NEEDS_NONE = "If the checks need no dependencies, set `prepare = []`."
# A check made of these alone starts no Python.
_PLAIN = {"!", "[", "test", "true", "false", "cat", "cmp", "diff", "echo", "exit", "git", "grep", "ls", "wc", "cd"}
_NAMED_FOLDERS = 50
_NAMED_FILES = 5


def _all_but_files(blueprint: Blueprint) -> set[str]:
    inside = (install.name for install in blueprint.installs if not install.is_outside)
    return set(map(blueprint.named, (*blueprint.folders, *inside)))


def for_preparing(sandboxes: Sandboxes, set_up: bool) -> Sandboxes:
    """What it makes must not depend on what the user has installed."""
    project = sandboxes.blueprints[0]
    has_installs = any(path in project.shown() for path in (install.name for install in project.installs))
    return sandboxes.without(_all_but_files(project), not (project.namespace or has_installs), set_up, whole=True)


def _is_plain(line: str) -> bool:
    unquoted = re.sub(r"""'[^']*'|"[^"$`]*\"""", "''", line)
    return all(part.split()[0] in _PLAIN for part in re.split(r"[;&|\n(`!]+", unquoted) if part.split())


@dataclass
class Inference:
    """An install step that the plan lacks. The check goes ahead without one that is not `needed`."""

    step: PrepareStep
    why: str
    needed: bool


@dataclass
class View:
    """What the checks of one job may see, on one tree. `prepared` is what the plan's own steps gave for it."""

    job: Job
    whole: Sandboxes
    tree: TreeId
    prepared: Sequence[Layer]
    hidden: set[str] = field(default_factory=set)
    inferred: list[Inference] = field(default_factory=list)
    # Why the checks cannot be trusted to run at all.
    refusal: Failure | None = None
    sets_up_again: bool = False

    def __post_init__(self) -> None:
        self._lines = [*self.job.spec.checks, *filter(None, [self.job.spec.score])]
        for blueprint in self.whole.blueprints:
            self.hidden |= _all_but_files(blueprint) if self.job.clean else self.whole.disturbed
            for install in blueprint.installs:
                self._consider(blueprint, install)
        project = self.whole.blueprints[0]
        trees = self.whole.trees
        if project.setup and not self.job.clean:
            families = {toolchain.family for toolchain in project.tooling.toolchains}
            self.sets_up_again = any(redeclared(trees, project.base, self._files(project), one) for one in families)

    @property
    def sandboxes(self) -> Sandboxes:
        return self.whole.without(self.hidden, self.job.clean, not self.sets_up_again)

    def _files(self, blueprint: Blueprint) -> TreeId:
        return self.whole.trees.split(self.tree, blueprint.name)

    def _outdating(self, blueprint: Blueprint, install: Install) -> list[str]:
        checkout = blueprint.checkout or blueprint.base
        return outdating(self.whole.trees, blueprint.root, checkout, self._files(blueprint), install)

    def _consider(self, blueprint: Blueprint, install: Install) -> None:
        name = blueprint.named(install.name)
        if install.is_outside and all(map(_is_plain, self._lines)):
            self.hidden.add(name)
        elif self.job.clean:
            if install.is_outside and (environments_in(self.prepared) or self._outdating(blueprint, install)):
                self.hidden.add(name)
            elif install.name in blueprint.included and install.python:
                self.hidden.discard(name)
        elif changed := self._outdating(blueprint, install):
            self.hidden.add(name)
            self._infer(blueprint, install, f"your {name} was not installed for this {some(changed)}", needed=True)
        elif install.is_build:
            return
        elif name in self.whole.disturbed:
            self._infer(blueprint, install, f"your {name} has changed since the plan began", needed=True)
        elif not (install.python or install.name in blueprint.shown(files_too=True)) and self._mentions(install):
            self._infer(blueprint, install, f"your {name} cannot be borrowed here", needed=False)

    def _mentions(self, install: Install) -> bool:
        words = {install.name, *(name for toolchain in of_family(install.family) for name in toolchain.programs)}
        return any(not words.isdisjoint(re.findall(r"[\w-]+", line)) or install.name in line for line in self._lines)

    def _infer(self, blueprint: Blueprint, install: Install, why: str, needed: bool) -> None:
        """`prepare` serves only the project itself, so a check does without another resource's install."""
        for project in () if blueprint.name else projects_for(self.whole.trees, self._files(blueprint), install):
            step = project.step(recipe := project.recipe)
            if recipe and not any(one.step == step for one in self.inferred):
                self.inferred.append(Inference(step, why, needed))
            elif needed and not recipe and not blueprint.setup:
                message = f"{why}, and eventplan has no recipe for {project.toolchain.name}"
                hint = f"add a step like this to the plan. {NEEDS_NONE}\n{prepare_table(step)}"
                self.refusal = Failure.because(FailureKind.CHECK, message).with_hint(hint)

    def _seen(self, layers: Sequence[Layer]) -> Iterator[tuple[Blueprint, str]]:
        """The user's paths that are there, with nothing laid over them."""
        for blueprint in self.sandboxes.blueprints:
            covered = set() if blueprint.name else {path for layer in layers for path in layer.paths}
            paths = blueprint.shown(files_too=True)
            yield from ((blueprint, path) for path in paths if covered.isdisjoint([path, *parents_of(path)]))

    def was_disturbed(self, layers: Sequence[Layer], pythons: list[Python]) -> list[str]:
        """The borrowed paths that the user changed meanwhile. No later check sees them."""
        project = self.whole.blueprints[0]
        changed = []
        for blueprint, path in () if self.job.clean else self._seen(layers):
            # A copy was given an old time instead.
            mounts = [
                one for one in blueprint.mounted if path in (one, *parents_of(one)) and one not in blueprint.included
            ]
            if any(changed_since(blueprint.root / one, blueprint.drawn_ns) for one in mounts):
                changed.append(blueprint.named(path))
        for python in () if self.job.clean else pythons:
            changed += [python.name] * any(site.stat().st_ctime_ns > project.drawn_ns for site in python.sites)
        self.whole.disturbed.update(changed)
        return changed

    def sight(self, layers: Sequence[Layer], pythons: list[Python], inferred: list[str]) -> Sight:
        folders = list[str]()
        files = list[str]()
        unasked = list[str]()
        for blueprint, path in self._seen(layers):
            is_file = path in blueprint.loose and all(install.name != path for install in blueprint.installs)
            (files if is_file else folders).append(blueprint.named(path))
        if not self.job.clean:
            unasked += folders
        project = self.whole.blueprints[0]
        unasked += [python.name for python in pythons if python.name not in project.included or not self.job.clean]
        leads_back = mover({str(project.root): ""})
        if not project.namespace and any(leads_back(line) != line for line in self._lines):
            unasked.append("the checkout's own files, which it names")
        installs = {blueprint.named(one.name) for blueprint in self.whole.blueprints for one in blueprint.installs}
        borrowed = sorted(
            {*folders, *unasked, *(one.name for one in pythons)}, key=lambda one: (one not in installs, one)
        )
        return Sight(
            clean=not unasked,
            borrowed=borrowed[:_NAMED_FOLDERS],
            file_count=len(files),
            files=sorted(files)[:_NAMED_FILES],
            inferred=inferred,
        )

    def hint(self, layers: Sequence[Layer], sight: Sight) -> str | None:
        """For a check that failed: what it lacked of the user's, and how to give it that."""
        given = {path for layer in layers for path in layer.paths}
        unseen = []
        steps = []
        pythons = []
        for blueprint in self.whole.blueprints:
            installs = {install.name: install for install in blueprint.installs}
            lacking = [path for path in blueprint.loose if path not in blueprint.carried and not blueprint.namespace]
            for path in dict.fromkeys([*installs, *blueprint.folders, *lacking]):
                if path in given or blueprint.named(path) in sight.borrowed or re.search(r"cache$|\.egg-info$", path):
                    continue
                if (install := installs.get(path)) is None or blueprint.name:
                    unseen.append(path)
                elif install.python and environments_in(layers):
                    pythons.append(path)
                elif not (install.is_build or (install.is_outside and all(map(_is_plain, self._lines)))):
                    projects = projects_for(self.whole.trees, self._files(blueprint), install)
                    steps += [one.step(one.recipe) for one in projects]
        lines = []
        if sight.inferred:
            lines.append("it had only what eventplan's own step installs. If it needs more, add a [[prepare]] step.")
        elif pythons:
            lines.append(f"it had what `prepare` installs, and not {some(pythons)}. If it lacks a tool, declare that.")
        if unseen:
            example = json.dumps([f"/{path}" for path in unseen[:3]], ensure_ascii=False)
            lines.append(f"it did not see your ignored {some(unseen)}. If it needs that, set `include = {example}`.")
        known = {step.run for step in self.job.prepare} | set(sight.inferred)
        if tables := dict.fromkeys(prepare_table(step) for step in steps if step.run not in known):
            lines.append("it did not see your dependencies. If it needs them, add to the plan:\n" + "\n".join(tables))
        return "\nHint: ".join(lines) or None
