"""Wherever `git merge` is clean, git_three_way gives the same tree; wherever it conflicts, nothing is dropped."""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from eventplan.domain.candidates import Pending, Revision
from eventplan.domain.work import MergeStrategy
from eventplan.vcs.disk import remove, write_tree
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.objects import Objects
from eventplan.vcs.trees import EMPTY, EXECUTABLE, FILE, LINK, Trees
from tests.support import LONG, Repo, need

PATHS = ["a", "b", "c", "d/a", "d/b", "d", "e/f/g", "a/x"]
# Few distinct lines, so that diff algorithms have room to disagree.
lines = st.lists(st.sampled_from(["x\n", "y\n", "}\n", "\n", "z\r\n", "end"]), max_size=4)
operations = st.lists(
    st.tuples(
        st.sampled_from(["edit"] * 5 + ["add", "delete", "rename", "rename", "chmod", "link", "binary"]),
        st.integers(0, 3),
        st.sampled_from(PATHS),
        st.integers(0, 14),
        st.integers(0, 2),
        lines,
    ),
    min_size=1,
    max_size=3,
)


def edited(files, steps):
    files = dict(files)

    def put(path, value):
        for other in [other for other in files if other.startswith(f"{path}/") or path.startswith(f"{other}/")]:
            del files[other]
        files[path] = value

    for kind, which, target, at, count, new in steps:
        path = sorted(files)[which % len(files)]
        mode, content = files[path]
        if kind == "edit" and mode != LINK:
            files[path] = mode, content[:at] + new + content[at + count :]
        elif kind == "delete" and len(files) > 1:
            del files[path]
        elif kind == "rename":
            put(target, files.pop(path))
        elif kind == "chmod" and mode != LINK:
            files[path] = EXECUTABLE, content
        elif kind in ("add", "link", "binary"):
            put(target, (LINK, [f"to{at}"]) if kind == "link" else (FILE, ["\0"] * (kind == "binary") + new))
    return files


def compare(trees, base, ours, theirs, folder):
    """Returns whether git's merge was clean."""
    repo = Repo.create(folder, {}, commit=False)
    for name, tree in (("base", base), ("theirs", theirs), ("ours", ours)):
        repo.git("checkout", "-q", "-b", name, *(["base"] if name != "base" else []))
        for path in folder.iterdir():
            if path.name != ".git":
                remove(path)
        write_tree(trees, tree, folder)
        repo.commit()
        assert repo.git("rev-parse", "HEAD^{tree}") == tree
    command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.com", "merge", "--no-edit", "theirs"]
    clean = subprocess.run(command, cwd=folder, capture_output=True).returncode == 0
    merge = Merger(trees).merge_revision(ours, Pending(), Revision(base, theirs))
    merged = trees.write(ours, merge.changes)
    if clean:
        assert (list(merge.conflicts), merged) == ([], repo.git("rev-parse", "HEAD^{tree}"))
    elif not merge.conflicts:
        # git also objects to a file added in a folder that the other side renamed. Here it stays where it was put.
        rest = subprocess.run(
            ["git", "-c", "merge.directoryRenames=false", "merge-tree", "ours", "theirs"],
            cwd=folder,
            capture_output=True,
            text=True,
        )
        assert (rest.returncode, rest.stdout.strip()) == (0, merged)
    else:
        favoured = Merger(trees, MergeStrategy.SEQUENTIAL_APPLY).merge_revision(ours, Pending(), Revision(base, theirs))
        assert [item.path for item in favoured.discarded] == [item.path for item in merge.conflicts]
        assert not any(b"<<<<<<< " in trees.read(entry) for entry in favoured.changes.values() if entry)
    return clean


@settings(max_examples=50 * LONG)
@given(lines, operations, operations)
def test_generated_edits(filler, left, right):
    trees = Trees(Objects(None))
    base = {
        path: (FILE, [line for n in range(6) for line in (f"{path} line {n}\n", *filler[: n % 3])])
        for path in ("a", "b", "d/a")
    }
    sides = [base, edited(base, left), edited(base, right)]
    written = [
        trees.write(EMPTY, {p: trees.blob("".join(c).encode(), m) for p, (m, c) in side.items()}) for side in sides
    ]
    with tempfile.TemporaryDirectory() as folder:
        event(f"clean: {compare(trees, *written, Path(folder, 'repo'))}")


@pytest.mark.download
def test_three_releases_of_a_real_project(tmp_path):
    trees, releases = Trees(Objects(None)), []
    for version in ("8.0.0", "8.0.4", "8.1.0"):
        command = [
            sys.executable,
            "-m",
            "pip",
            "download",
            "-q",
            "--no-deps",
            "-d",
            tmp_path / version,
            f"click=={version}",
        ]
        need(subprocess.run(command).returncode == 0, "PyPI")
        with zipfile.ZipFile(next((tmp_path / version).iterdir())) as wheel:
            releases.append({name: trees.blob(wheel.read(name)) for name in wheel.namelist()})
    outcomes = []
    # Whole releases, then one module at a time, so that a conflict in one file does not hide the clean merges.
    modules = [name for name in releases[0] if len({release.get(name) for release in releases}) == 3]
    for order in ((0, 1, 2), (1, 0, 2)):
        for only in (None, *modules):
            sides = [{n: e for n, e in releases[index].items() if only in (None, n)} for index in order]
            if all(sides):
                outcomes.append(compare(trees, *(trees.write(EMPTY, side) for side in sides), tmp_path / "repo"))
                shutil.rmtree(tmp_path / "repo")
    assert outcomes.count(True) >= 3 and outcomes.count(False) >= 3
