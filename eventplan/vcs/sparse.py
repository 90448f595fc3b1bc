"""The files that a sparse checkout leaves out. They are the project's all the same."""

import marshal
import os
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from eventplan.domain.ids import EMPTY, Changes, TreeId
from eventplan.vcs.disk import lstat, replace_file, store_file
from eventplan.vcs.git import git, split
from eventplan.vcs.trees import Trees

_SUBMODULE = "160000"


def left_out(root: Path, absent: Collection[str]) -> dict[str, str]:
    """Those of the absent paths that git was told not to check out, each with its row of the index."""
    if not (absent and (root / ".git").exists()):
        return {}
    rows = (row.split("\t", 1) for row in split(git(root, "ls-files", "-z", "--stage", "-t")) if row[0] == "S")
    return {path: row for row, path in rows if path in absent and row.split()[1] != _SUBMODULE}


def with_left_out(trees: Trees, root: Path, tree: TreeId, rows: dict[str, str], memo: Path) -> TreeId:
    """`memo` spares checking out what was checked out before."""
    known = dict[str, str]()
    before = EMPTY
    with suppress(OSError, ValueError, EOFError, TypeError):
        remembered, last = marshal.loads(memo.read_bytes())
        if last in trees.objects:
            known = remembered
            before = last
    files: Changes = {path: trees.file(before, path) for path, row in rows.items() if known.get(path) == row}
    if wanted := [path for path in rows if not files.get(path)]:
        with tempfile.TemporaryDirectory(prefix="eventplan-sparse-") as scratch:
            options = "--ignore-skip-worktree-bits", f"--prefix={scratch}/", "-z", "--stdin"
            git(root, "checkout-index", *options, stdin=os.fsencode("".join(f"{path}\0" for path in wanted)))
            for path in wanted:
                info = lstat(f"{scratch}/{path}")
                files[path] = store_file(trees, f"{scratch}/{path}", info) if info else None
    whole = trees.write(tree, files)
    trees.objects.flush()
    if whole != before:
        replace_file(memo, marshal.dumps((rows, whole)))
    return whole
