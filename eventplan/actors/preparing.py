"""`prepare`: for a tree, the ignored files that go with it, from the cache or else by running the steps."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from eventplan.actors.job import Job
from eventplan.actors.running import Commands
from eventplan.actors.sight import for_preparing
from eventplan.domain.failure import Failure
from eventplan.domain.ids import TreeId
from eventplan.domain.patterns import matcher
from eventplan.domain.wording import some
from eventplan.domain.work import PrepareStep
from eventplan.sandbox.environments.ignored import BYTECODE
from eventplan.sandbox.environments.installs import presumed
from eventplan.sandbox.environments.layers import Layer, files_under
from eventplan.sandbox.environments.prepared import PreparedCache
from eventplan.sandbox.environments.reads import Reads, mark_of, reads_of, watching
from eventplan.sandbox.filling.strategies import Sandbox
from eventplan.sandbox.sandboxes import Sandboxes
from eventplan.vcs.disk import entry_at, remove, signature
from eventplan.vcs.trees import Trees


@lru_cache(maxsize=16)
def _matching(trees: Trees, base: TreeId, patterns: tuple[str, ...]) -> dict[str, str | None]:
    wanted = matcher(patterns)
    return {path: entry for path, entry in trees.files(base) if wanted(path)}


def _digest(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:32]


def _ignored(sandbox: Sandbox, installed: list[str]) -> dict[str, int]:
    """Each outermost ignored path, with a mark that changes when anything in it does."""
    paths = [path for path in sandbox.new_files(installed).outermost_ignored() if os.path.basename(path) != BYTECODE]
    names = {path: [n for n in files_under(sandbox.path, path) if f"/{BYTECODE}/" not in n] for path in paths}
    return {path: hash(frozenset((n, signature(os.lstat(sandbox.path / n))) for n in names[path])) for path in paths}


class Prepared(NamedTuple):
    """The layers of the steps, up to one that failed."""

    layers: list[Layer]
    failure: Failure | None = None


class Preparer:
    def __init__(self, job: Job, sandboxes: Sandboxes, holds: ExitStack, commands: Commands) -> None:
        self._job = job
        self._sandboxes = sandboxes
        self._commands = commands
        self._trees = sandboxes.trees
        self._blueprint = sandboxes.blueprints[0]
        self._cache = PreparedCache(sandboxes.shared, self._blueprint.root, holds)
        self.warnings = self._cache.warnings

    def _inputs(self, step: PrepareStep, tree: TreeId) -> object:
        if step.inputs is None:
            return tree
        wanted = matcher(step.inputs)
        base = self._blueprint.base
        changes = {path: new for path, (_, new) in self._trees.diff(base, tree).items() if wanted(path)}
        files = sorted(pair for pair in (_matching(self._trees, base, tuple(step.inputs)) | changes).items() if pair[1])
        if step.inputs and not files:
            self.warnings.append(f"No file matches the `inputs` of `{step.run}`.")
        return files

    def _presumed(self, files: TreeId) -> list[str]:
        """Which of the files that an install only looks for are there. That cannot be watched."""
        families = sorted({toolchain.family for toolchain in self._blueprint.tooling.toolchains})
        wanted = (path for family in families for path in presumed(self._trees, self._blueprint.base, family))
        return sorted(path for path in wanted if self._trees.file(files, path))

    def layers(self, steps: Sequence[PrepareStep], tree: TreeId, set_up: bool = True) -> Prepared:
        job = self._job
        blueprint = self._blueprint
        layers = list[Layer]()
        files = self._trees.split(tree, None)
        for step in steps:
            place = blueprint.root, blueprint.namespace, blueprint.setup if set_up else None, os.uname().machine
            allowed = job.around.secrets, job.confinement.writable
            own = _digest(
                place,
                job.plan_env,
                job.around.assets,
                allowed,
                step.run,
                self._inputs(step, files),
                self._presumed(files),
            )
            if not (found := self._find(own, files, layers)):
                with self._cache.turn(own, self._commands.stopper):
                    made = self._find(own, files, layers) or self._make(step, tree, layers, own, set_up)
                if not isinstance(made, Layer):
                    return Prepared(layers, made)
                found = made
            layers.append(found)
        return Prepared(layers)

    def _key(self, own: str, reads: Reads, files: TreeId, earlier: list[Layer]) -> str:
        carried = self._blueprint.carried
        mark = mark_of(reads, self._trees, files, lambda path: path in carried and entry_at(carried[path]))
        # A step may ask whether a file is there without opening anything.
        return f"{own}-{_digest(reads, mark, [one.making if reads.earlier else one.names for one in earlier])}"

    def _find(self, own: str, files: TreeId, earlier: list[Layer]) -> Layer | None:
        keys = (self._key(own, reads, files, earlier) for reads in self._cache.ways(own))
        return next(filter(None, map(self._cache.find, keys)), None)

    def _make(self, step: PrepareStep, tree: TreeId, earlier: list[Layer], own: str, set_up: bool) -> Layer | Failure:
        trees = self._trees
        files = self._trees.split(tree, None)
        blueprint = self._blueprint
        installed = [name for toolchain in blueprint.tooling.toolchains for name in toolchain.installed]
        with for_preparing(self._sandboxes, set_up).take(tree, self._commands.set_up) as held:
            (sandbox := held.project).show(earlier, files, copied=True)
            before = _ignored(sandbox, installed)
            listed = sandbox.new_files(installed).unignored_at_the_top()
            command = self._commands.preparing(held, step.run, earlier)
            with watching(sandbox.path) as opened:
                failure = self._commands.prepare(held, command, step.run)
            if failure:
                return failure
            sandbox.require_intact()
            after = _ignored(sandbox, installed)
            left = [path for path, mark in after.items() if before.get(path) != mark and not trees.file(files, path)]
            lost = sorted(sandbox.new_files(installed).unignored_at_the_top() - listed)
            warning = f"`{step.run}` left {some(lost)}, which git does not ignore, so no sandbox gets it. Ignore it."
            for tracked, _ in (pair for path in left for pair in trees.files(trees.subtree(files, path), f"{path}/")):
                remove(sandbox.path / tracked)
            # One that adds to what an earlier step made, as to its virtual environment, has used that.
            opened.update(left)
            reads = reads_of(opened, trees, files, set(sandbox.blueprint.carried), earlier)
            made_at = None if sandbox.blueprint.namespace else str(sandbox.path)
            key = self._key(own, reads, files, earlier)
            warnings = [warning] if lost else []
            return self._cache.put(key, sandbox.path, left, made_at, warnings, reads)
