"""`prepare`: for a tree, the ignored files that go with it, from the cache or else by running the steps."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache
from hashlib import sha256

from eventplan.actors.job import Job
from eventplan.domain.failure import Failure
from eventplan.domain.ids import TreeId
from eventplan.domain.patterns import matcher
from eventplan.domain.wording import some
from eventplan.domain.work import PrepareStep
from eventplan.sandbox.layers import Layer, files_under
from eventplan.sandbox.prepared import PreparedCache
from eventplan.sandbox.processes import Stopper
from eventplan.sandbox.sandboxes import Sandboxes, SandboxSet
from eventplan.sandbox.strategies import Sandbox
from eventplan.vcs.disk import remove, signature
from eventplan.vcs.trees import Trees


@lru_cache(maxsize=16)
def _matching(trees: Trees, base: TreeId, patterns: tuple[str, ...]) -> dict[str, str | None]:
    wanted = matcher(patterns)
    return {path: entry for path, entry in trees.files(base) if wanted(path)}


def _digest(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:32]


def _ignored(sandbox: Sandbox) -> dict[str, int]:
    """Each outermost ignored path, with a mark that changes when anything in it does."""
    paths = [path for path in sandbox.new_files().outermost_ignored() if os.path.basename(path) != "__pycache__"]
    names = {path: [n for n in files_under(sandbox.path, path) if "/__pycache__/" not in n] for path in paths}
    return {path: hash(frozenset((n, signature(os.lstat(sandbox.path / n))) for n in names[path])) for path in paths}


class Preparer:
    def __init__(
        self,
        job: Job,
        sandboxes: Sandboxes,
        holds: ExitStack,
        stopper: Stopper,
        set_up: Callable[[SandboxSet, str], None],
        run: Callable[[SandboxSet, str], Failure | None],
    ) -> None:
        self._job, self._sandboxes, self._stopper, self._set_up, self._run = job, sandboxes, stopper, set_up, run
        self._trees, self._blueprint = sandboxes.trees, sandboxes.blueprints[0]
        self._cache = PreparedCache(sandboxes.shared, self._blueprint.root, holds)
        self.warnings = self._cache.warnings

    def covers(self, path: str) -> bool:
        return any(step.inputs is None or matcher(step.inputs)(path) for step in self._job.prepare)

    def _inputs(self, step: PrepareStep, tree: TreeId) -> object:
        if step.inputs is None:
            return tree
        wanted, base = matcher(step.inputs), self._blueprint.base
        changes = {path: new for path, (_, new) in self._trees.diff(base, tree).items() if wanted(path)}
        files = sorted(pair for pair in (_matching(self._trees, base, tuple(step.inputs)) | changes).items() if pair[1])
        if step.inputs and not files:
            self.warnings.append(
                f"No file matches the `inputs` of `{step.run}`, so it will not run again for a change."
            )
        return files

    def layers(self, tree: TreeId) -> tuple[list[Layer], Failure | None]:
        """Those of the steps, up to one that fails."""
        job, blueprint, layers, chain = self._job, self._blueprint, list[Layer](), ""
        for step in job.prepare:
            place = blueprint.root, blueprint.namespace, blueprint.setup, os.uname().machine
            allowed = job.plan_secrets, job.confinement.writable
            own = _digest(
                place, job.plan_env, job.assets, allowed, step.run, self._inputs(step, self._trees.split(tree, None))
            )
            # A step that adds to what an earlier one made, as to its virtual environment, holds only for that.
            chain = _digest(chain, own)
            if not (found := self._cache.find(chain) or self._cache.find(own)):
                with self._cache.turn(own, self._stopper):
                    made = (
                        self._cache.find(chain) or self._cache.find(own) or self._make(step, tree, layers, own, chain)
                    )
                if not isinstance(made, Layer):
                    return layers, made
                found = made
            layers.append(found)
        return layers, None

    def _make(self, step: PrepareStep, tree: TreeId, earlier: list[Layer], own: str, chain: str) -> Layer | Failure:
        trees, files = self._trees, self._trees.split(tree, None)
        with self._sandboxes.bare().take(tree, self._set_up) as held:
            (sandbox := held.project).show(earlier, files, copied=True)
            before, listed = _ignored(sandbox), sandbox.new_files().unignored_at_the_top()
            if failure := self._run(held, step.run):
                return failure
            sandbox.require_intact()
            left = [p for p, mark in _ignored(sandbox).items() if before.get(p) != mark and not trees.file(files, p)]
            lost = sorted(sandbox.new_files().unignored_at_the_top() - listed)
            warning = f"`{step.run}` left {some(lost)}, which git does not ignore, so no sandbox gets it. Ignore it."
            for tracked, _ in (pair for path in left for pair in trees.files(trees.subtree(files, path), f"{path}/")):
                remove(sandbox.path / tracked)
            key = own if all(set(left).isdisjoint(layer.paths) for layer in earlier) else chain
            made_at = None if sandbox.blueprint.namespace else str(sandbox.path)
            return self._cache.put(key, sandbox.path, left, made_at, [warning] * bool(lost))
