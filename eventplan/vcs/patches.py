"""Differences between trees, as patches and as lines."""

import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from eventplan.domain.ids import EMPTY, Diff, TreeId
from eventplan.vcs.git import git, run_git, split
from eventplan.vcs.objects import Objects
from eventplan.vcs.trees import Trees, mode_of, stand_in


class Hunk(NamedTuple):
    old_start: int
    old_count: int
    new_start: int
    new_count: int


class Size(NamedTuple):
    files: int
    added: int
    removed: int


def in_store(trees: Trees, *arguments: str) -> bytes:
    assert trees.objects.repository is not None
    trees.objects.flush()
    return git(trees.objects.repository, "--git-dir=.", *arguments, hermetic=True)


def _without_huge(trees: Trees, old: TreeId, new: TreeId) -> tuple[TreeId, TreeId, Diff]:
    """Both trees without the changed files that are past the limit for text, and those files."""
    huge = {path: pair for path, pair in trees.diff(old, new).items() if any(map(trees.is_huge, pair))}
    return trees.write(old, dict.fromkeys(huge)), trees.write(new, dict.fromkeys(huge)), huge


def hunks_in(patch: bytes) -> list[Hunk]:
    """Numbered as git prints them."""
    headers = re.findall(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", patch, re.MULTILINE)
    return [Hunk(*(int(number or 1) for number in numbers)) for numbers in headers]


def renames(trees: Trees, old: TreeId, new: TreeId) -> dict[str, str]:
    """Each renamed file's new name, with its old one."""
    fields = split(in_store(trees, "diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status", old, new))
    return dict(zip(fields[2::3], fields[1::3], strict=True))


def patch(trees: Trees, old: TreeId, new: TreeId) -> bytes:
    """A patch that `git apply` takes, binary files included. A huge file is only named, and then git refuses it."""
    old, new, huge = _without_huge(trees, old, new)
    text = b"" if old == new else in_store(trees, "diff-tree", "-r", "-p", "--binary", "-M", old, new)
    if not huge:
        return text
    with tempfile.TemporaryDirectory() as folder:
        small = Trees(Objects(Path(folder), durable=False))
        sides = (
            {p: e and small.blob(stand_in(e), mode_of(e)) for p, e in zip(huge, side, strict=True)}
            for side in zip(*huge.values(), strict=True)
        )
        return text + in_store(small, "diff-tree", "-r", "-p", "-M100%", *(small.write(EMPTY, side) for side in sides))


def names(trees: Trees, old: TreeId, new: TreeId) -> bytes:
    """One a line. As in git, a name with a control character is quoted."""
    return in_store(trees, "-c", "core.quotePath=false", "diff-tree", "-r", "--name-only", old, new)


def stat(trees: Trees, old: TreeId, new: TreeId) -> bytes:
    old, new, huge = _without_huge(trees, old, new)
    table = in_store(trees, "-c", "core.quotePath=false", "diff-tree", "-r", "-M", "--stat=100", old, new)
    return b"".join(os.fsencode(f" {path} | past 100 MiB\n") for path in huge) + table


def size_of(trees: Trees, old: TreeId, new: TreeId) -> Size:
    old, new, huge = _without_huge(trees, old, new)
    rows = [
        row.split(b"\t")[:2] for row in in_store(trees, "diff-tree", "-r", "-M", "--numstat", old, new).splitlines()
    ]
    added, removed = (sum(int(row[side]) for row in rows if row[side].isdigit()) for side in (0, 1))
    return Size(len(rows) + len(huge), added, removed)


def renamed_from(candidates: dict[str, bytes], content: bytes) -> str | None:
    """Which of these vanished files git would take for the earlier name of a file with this content."""
    if not candidates:
        return None
    with tempfile.TemporaryDirectory() as folder:
        trees = Trees(Objects(Path(folder), durable=False))
        old = trees.write(EMPTY, {f"old/{path}": trees.blob(data) for path, data in candidates.items()})
        new = trees.write(EMPTY, {"new": trees.blob(content)})
        source = renames(trees, old, new).get("new")
    return source and source.removeprefix("old/")


def trace_line(old: bytes, new: bytes, line: int) -> int | None:
    """Where a line of `new`, counted from 1, stood in `old`. None if it was written in between."""
    if old == new:
        return line
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "old").write_bytes(old)
        Path(folder, "new").write_bytes(new)
        options = ("--no-index", "--text", "--histogram", "-U0")
        output = run_git(Path(folder), "diff", *options, "old", "new", hermetic=True).stdout
    shift = 0
    for hunk in hunks_in(output):
        if hunk.new_start <= line < hunk.new_start + hunk.new_count:
            return None
        if hunk.new_start < line:
            shift += hunk.old_count - hunk.new_count
    return line + shift


def substance(text: bytes) -> bytes:
    """A patch without its context, and without where in each file its lines are."""
    return re.sub(rb"(?m)^(index |@@ | ).*\n", b"", text)
