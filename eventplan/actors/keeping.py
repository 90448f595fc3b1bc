"""`keep`: ignored files on their way from one sandbox, through the store, into others."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from eventplan.domain.candidates import Kept, Revision
from eventplan.domain.errors import ValidationError
from eventplan.domain.ids import EMPTY
from eventplan.sandbox.blueprint import COPIED_FILES
from eventplan.sandbox.environments.ignored import BYTECODE
from eventplan.sandbox.environments.layers import Layer, files_under, mentioning, relocate
from eventplan.sandbox.filling.strategies import Sandbox
from eventplan.sandbox.running.processes import Exit
from eventplan.sandbox.sandboxes import Sandboxes, SandboxSet
from eventplan.toolchains.table import TOOLCHAINS
from eventplan.vcs.disk import store_file, write_tree
from eventplan.vcs.trees import Trees, is_folder, parents_of


def take_kept(
    trees: Trees, held: SandboxSet, patterns: list[str], result: Revision, run: Callable[[list[str]], Exit]
) -> Kept | None:
    folder = held.scratch / "keeping"
    script = Path(__file__).with_name("keep_main.py")
    if run([sys.executable, "-I", "-S", str(script), str(folder), *patterns]).code:
        raise ValidationError(
            "cannot copy what `keep` names", "the output says why. Install large things with [[prepare]]."
        )
    paths, names = json.loads(folder.with_suffix(".json").read_bytes())
    changed = trees.diff(*result)
    for name in names:
        if name in changed and changed[name][0] is None:
            raise ValidationError(f"`keep` names {name}, which git does not ignore", "add it to .gitignore.")
    names = [name for name in names if not trees.file(result.tree, name)]
    tree = trees.write(EMPTY, {name: store_file(trees, f"{folder}/{name}", os.lstat(folder / name)) for name in names})
    paths = list(trees.entries(tree)) if "." in paths else [path for path in paths if trees.entry(tree, path)]
    return Kept(tree=tree, paths=paths, folder=str(held.project.seen_at)) if names else None


def kept_layer(trees: Trees, held: SandboxSet, kept: Sequence[Kept]) -> Layer:
    """Where several kept one file, the last wins."""
    folder = held.scratch / "kept"
    tree = EMPTY
    here = str(held.project.seen_at)
    for one in kept:
        tree = trees.write(tree, dict(trees.files(one.tree))) if tree != EMPTY else one.tree
    write_tree(trees, tree, folder)
    for place in {one.folder for one in kept} - {here}:
        for name in mentioning(folder, [n for n, _ in trees.files(tree) if os.path.lexists(folder / n)], place):
            relocate(folder / name, place, here)
    named = {path for one in kept for path in one.paths}
    paths = sorted(path for path in named if named.isdisjoint(parents_of(path)) and os.path.lexists(folder / path))
    folders = (path for path in paths if is_folder(trees.entry(tree, path)))
    return Layer(folder, paths, [p for p in folders if len(list(trees.files(trees.subtree(tree, p)))) > COPIED_FILES])


def ignored_in(sandbox: Sandbox) -> set[str]:
    return {path for path in sandbox.new_files().outermost_ignored() if os.path.basename(path) != BYTECODE}


def set_aside(sandbox: Sandbox, before: set[str], sandboxes: Sandboxes, holds: ExitStack, clean: bool) -> list[Layer]:
    """The ignored paths that a subplan made from nothing. Its own checks get these, and none that it only changed."""
    blueprint = sandbox.blueprint
    given = {*before, *blueprint.shown(files_too=True)}
    # With `prepare`, dependencies come from that alone.
    installs = tuple(f"/{name}" for toolchain in TOOLCHAINS for name in toolchain.installed if clean)
    made = [path for path in ignored_in(sandbox) if given.isdisjoint([path, *parents_of(path)])]
    if not (paths := sorted(path for path in made if not (f"/{path}".endswith(installs) or sandbox.was_given(path)))):
        return []
    folder = holds.enter_context(sandboxes.spare_folder()) / "outputs"
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        os.rename(sandbox.writable() / path, folder / path)
    files = {path: list(files_under(folder, path)) for path in paths}
    large = [path for path in paths if len(files[path]) > COPIED_FILES]
    made_at = str(sandbox.seen_at)
    mentions = [] if blueprint.namespace else mentioning(folder, chain(*files.values()), made_at)
    return [Layer(folder, paths, large, "" if blueprint.namespace else made_at, mentions)]
