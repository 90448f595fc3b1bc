"""Saying what a check saw, and for one that failed, what it did not."""

import json
import re
from collections.abc import Iterator, Sequence

from eventplan.actors.lending import environments_in
from eventplan.actors.sight import View
from eventplan.domain.sight import Sight
from eventplan.domain.wording import some
from eventplan.sandbox.blueprint import Blueprint
from eventplan.sandbox.environments.installs import Install, projects_for
from eventplan.sandbox.environments.layers import Layer
from eventplan.sandbox.environments.pythons import Python
from eventplan.sandbox.paths import mover
from eventplan.toolchains.projects import prepare_table

_NAMED_FOLDERS = 50
_NAMED_FILES = 5
# No check fails for the lack of these.
_MADE_AS_NEEDED = re.compile(r"cache$|\.egg-info$")


def sight_of(view: View, layers: Sequence[Layer], pythons: list[Python], inferred: list[str]) -> Sight:
    installs = {blueprint.named(one.name) for blueprint in view.whole.blueprints for one in blueprint.installs}
    borrowed = {python.name for python in pythons}
    files = []
    for blueprint, path in view.seen(layers):
        name = blueprint.named(path)
        if path in blueprint.loose and name not in installs:
            files.append(name)
        else:
            borrowed.add(name)
    is_clean = not any(python.inside is None for python in pythons) if view.job.clean else not borrowed
    if _names_the_checkout(view):
        borrowed.add("the checkout's own files, which it names")
        is_clean = False
    return Sight(
        clean=is_clean,
        borrowed=sorted(borrowed, key=lambda name: (name not in installs, name))[:_NAMED_FOLDERS],
        file_count=len(files),
        files=sorted(files)[:_NAMED_FILES],
        inferred=inferred,
    )


def _names_the_checkout(view: View) -> bool:
    without_it = mover({str(view.project.root): ""})
    return not view.project.namespace and any(without_it(line) != line for line in view.lines)


def _unseen(view: View, layers: Sequence[Layer], sight: Sight) -> Iterator[tuple[Blueprint, str, Install | None]]:
    given = {path for layer in layers for path in layer.paths}
    for blueprint in view.whole.blueprints:
        installs = {install.name: install for install in blueprint.installs}
        files = [] if blueprint.namespace else [path for path in blueprint.loose if path not in blueprint.carried]
        for path in dict.fromkeys([*installs, *blueprint.folders, *files]):
            if not (path in given or blueprint.named(path) in sight.borrowed or _MADE_AS_NEEDED.search(path)):
                yield blueprint, path, None if blueprint.name else installs.get(path)


def hints_for(view: View, layers: Sequence[Layer], sight: Sight) -> Iterator[str]:
    """What a job lacked of the user's, and how to give it that."""
    paths = []
    pythons = []
    steps = []
    for blueprint, path, install in _unseen(view, layers, sight):
        if install is None:
            paths.append(path)
        elif install.is_build or (install.is_outside and not view.may_start_python):
            continue
        elif install.python and environments_in(layers):
            pythons.append(install.words)
        else:
            steps += [one.step(one.recipe) for one in projects_for(view.whole.trees, view.files(blueprint), install)]
    if sight.inferred:
        yield "it had only what eventplan's own step installs. If it needs more, add a [[prepare]] step."
    elif pythons:
        yield f"it had what `prepare` installs, and not {some(pythons)}. If it lacks a tool, declare that."
    if paths:
        example = json.dumps([f"/{path}" for path in paths[:3]], ensure_ascii=False)
        yield f"it did not see your ignored {some(paths)}. If it needs that, set `include = {example}`."
    known = {step.run for step in view.job.prepare} | set(sight.inferred)
    if tables := dict.fromkeys(prepare_table(step) for step in steps if step.run not in known):
        yield "it did not see your dependencies. If it needs them, add to the plan:\n" + "\n".join(tables)
