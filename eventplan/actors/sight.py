"""The one place that decides what a job may see of the user's ignored paths and environments.

A subplan's own work sees them all. `prepare` sees no folder. A check, or a build that is kept for one,
borrows only what cannot answer for its tree.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eventplan.actors.job import Job
from eventplan.actors.lending import environments_in
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import TreeId
from eventplan.domain.wording import some
from eventplan.domain.work import PrepareStep
from eventplan.plan.globs import match_glob
from eventplan.sandbox.blueprint import Blueprint
from eventplan.sandbox.environments.ignored import changed_since
from eventplan.sandbox.environments.installs import Install, outdating, projects_for, redeclared
from eventplan.sandbox.environments.layers import Layer
from eventplan.sandbox.environments.pythons import Python
from eventplan.sandbox.sandboxes import Sandboxes
from eventplan.toolchains.projects import prepare_table
from eventplan.toolchains.table import of_family
from eventplan.vcs.trees import parents_of

NEEDS_NONE = "If the checks need no dependencies, set `prepare = []`."
# A line made of these alone starts no Python.
_PLAIN = {"[", "test", "true", "false", "cat", "cmp", "diff", "echo", "exit", "git", "grep", "ls", "wc", "cd"}


def _all_but_files(blueprint: Blueprint) -> set[str]:
    inside = (install.name for install in blueprint.installs if not install.is_outside)
    return set(map(blueprint.named, (*blueprint.folders, *inside)))


def for_preparing(sandboxes: Sandboxes, set_up: bool) -> Sandboxes:
    """What it makes must not depend on what the user has installed."""
    project = sandboxes.blueprints[0]
    has_installs = not {install.name for install in project.installs}.isdisjoint(project.shown())
    but_included = not (project.namespace or has_installs)
    return sandboxes.without(_all_but_files(project), but_included, set_up, whole=True)


def _is_plain(line: str) -> bool:
    unquoted = re.sub(r"""'[^']*'|"[^"$`]*\"""", "''", line)
    return all(part.split()[0] in _PLAIN for part in re.split(r"[;&|\n(`!]+", unquoted) if part.split())


class Inference(NamedTuple):
    """An install step that the plan lacks. The job goes ahead without one that is not `needed`."""

    step: PrepareStep
    why: str
    needed: bool


class View:
    """What some command lines may see on one tree. `prepared` is what the plan's own steps gave for it."""

    def __init__(self, job: Job, whole: Sandboxes, tree: TreeId, prepared: Sequence[Layer], lines: list[str]) -> None:
        self.job = job
        self.whole = whole
        self.project = whole.blueprints[0]
        self.tree = tree
        self.prepared = prepared
        self.lines = lines
        self.may_start_python = not all(map(_is_plain, lines))
        self.hidden: set[str] = set()
        self.inferred: list[Inference] = []
        # Why they cannot be trusted to run at all.
        self.refusal: Failure | None = None
        for blueprint in whole.blueprints:
            self.hidden |= _all_but_files(blueprint) if job.clean else whole.disturbed
            for install in blueprint.installs:
                self._consider(blueprint, install)
        self.sets_up_again = self._outdates_setup()

    def hide_outputs(self, globs: list[str]) -> None:
        """A build on top of the user's own would keep what is left of theirs."""
        paths = [*self.project.folders, *self.project.loose]
        named = {path for glob in globs for path in match_glob(glob.rstrip("/"), paths)}
        self.hidden.update(path for path in paths if not named.isdisjoint([path, *parents_of(path)]))
        self.hide_around(globs)

    def hide_around(self, outputs: list[str]) -> None:
        """The user's folders that these lie in, but for those that hold dependencies."""
        needed = {install.name for install in self.project.installs if not install.is_build}
        around = {parent for output in outputs for parent in parents_of(output)}
        self.hidden.update(around.intersection(self.project.folders) - needed)

    @property
    def sandboxes(self) -> Sandboxes:
        return self.whole.without(self.hidden, self.job.clean, not self.sets_up_again)

    def files(self, blueprint: Blueprint) -> TreeId:
        return self.whole.trees.split(self.tree, blueprint.name)

    def _outdates_setup(self) -> bool:
        project = self.project
        if self.job.clean or not project.setup:
            return False
        families = {toolchain.family for toolchain in project.tooling.toolchains}
        return any(redeclared(self.whole.trees, project.base, self.files(project), family) for family in families)

    def _outdating(self, blueprint: Blueprint, install: Install) -> list[str]:
        checkout = blueprint.checkout or blueprint.base
        return outdating(self.whole.trees, blueprint.root, checkout, self.files(blueprint), install)

    def _consider(self, blueprint: Blueprint, install: Install) -> None:
        name = blueprint.named(install.name)
        if install.is_outside and not self.may_start_python:
            self.hidden.add(name)
        elif self.job.clean:
            if install.is_outside and (environments_in(self.prepared) or self._outdating(blueprint, install)):
                self.hidden.add(name)
            elif install.python and install.name in blueprint.included:
                self.hidden.discard(name)
        elif changed := self._outdating(blueprint, install):
            self.hidden.add(name)
            self._infer(blueprint, install, f"{some(changed)} may not fit {install.words}", needed=True)
        elif install.is_build:
            return
        elif name in self.whole.disturbed:
            self._infer(blueprint, install, f"{install.words} has changed since the plan began", needed=True)
        elif not (install.python or install.name in blueprint.shown(files_too=True)) and self._mentions(install):
            self._infer(blueprint, install, f"{install.words} cannot be borrowed here", needed=False)

    def _mentions(self, install: Install) -> bool:
        programs = {name for toolchain in of_family(install.family) for name in toolchain.programs}
        return any(install.name in line or not programs.isdisjoint(re.findall(r"[\w-]+", line)) for line in self.lines)

    def _infer(self, blueprint: Blueprint, install: Install, why: str, needed: bool) -> None:
        if blueprint.name:  # `prepare` serves only the project itself
            return
        for project in projects_for(self.whole.trees, self.files(blueprint), install):
            recipe = project.recipe
            step = project.step(recipe)
            if recipe and not any(one.step == step for one in self.inferred):
                self.inferred.append(Inference(step, why, needed))
            elif needed and not recipe and not blueprint.setup:
                message = f"{why}, and eventplan has no recipe for {project.toolchain.name}"
                hint = f"add a step like this to the plan. {NEEDS_NONE}\n{prepare_table(step)}"
                self.refusal = Failure.because(FailureKind.CHECK, message).with_hint(hint)

    def seen(self, layers: Sequence[Layer]) -> Iterator[tuple[Blueprint, str]]:
        """The user's paths that are there, with nothing laid over them."""
        for blueprint in self.sandboxes.blueprints:
            covered = set() if blueprint.name else {path for layer in layers for path in layer.paths}
            for path in blueprint.shown(files_too=True):
                if covered.isdisjoint([path, *parents_of(path)]):
                    yield blueprint, path

    def was_disturbed(self, layers: Sequence[Layer], pythons: list[Python]) -> list[str]:
        """The borrowed paths that the user changed meanwhile. No later check sees them."""
        if self.job.clean:
            return []
        changed = [blueprint.named(path) for blueprint, path in self.seen(layers) if _has_changed(blueprint, path)]
        for python in pythons:
            if any(site.stat().st_ctime_ns > self.project.drawn_ns for site in python.sites):
                changed.append(python.name)
        changed = [name for name in changed if name not in self.hidden]
        self.whole.disturbed.update(changed)
        return changed


def _has_changed(blueprint: Blueprint, path: str) -> bool:
    """Only what is mounted follows the user's folder. A copy that is newer was given an old time instead."""
    mounts = [one for one in blueprint.mounted if path in (one, *parents_of(one)) and one not in blueprint.included]
    return any(changed_since(blueprint.root / one, blueprint.drawn_ns) for one in mounts)
