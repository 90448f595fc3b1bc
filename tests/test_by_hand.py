"""Ordinary commands leave the same files whether they are typed in the checkout or run as a subplan and applied."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import LONG, Repo, has_namespaces, need

FILES = {"a": "a\n", "b": "b\n", "d/c": "c\n", "d/e/f": "f\n", "d/kept.log": "tracked, although it is ignored\n"}
IGNORED = {"old.log": "ignored\n", "build/out": "ignored\n"}
paths = st.sampled_from([*FILES, "d", "d/e", "new", "d/new", "new.log", "made/x.log"])
LINES = [
    "echo {n} >> {a}",
    "mkdir -p made && echo {n} > {a}",
    "mv {a} {b}",
    "git mv {a} {b}",
    "cp -R {a} {b}",
    "rm -rf {a}",
    "git rm -rqf {a}",
    "ln {a} {b}",
    "ln {a} second && echo {n} >> second; rm -f second",
    "ln -s nowhere-{n} {a}",
    "chmod +x {a}",
    "sed -i s/^/{n}/ {a}",
    "echo {n} > new.log; git add -f new.log",
    "git add -f {a}",
    "git add -A",
    "git stash",
    "git stash; git stash pop",
    "git commit -qam {n}",
    "git checkout -- {a}",
    "git reset -q --hard",
    "git clean -fdxq",
    "rm -rf build old.log",
]
scripts = st.lists(
    st.builds(str.format, st.sampled_from(LINES), a=paths, b=paths, n=st.integers(0, 9)), min_size=1, max_size=6
)


def would_track(repo):
    files = repo.files()
    listed = repo.git("ls-files", "--cached", "--others", "--exclude-standard").splitlines()
    return {path: files[path] for path in listed if path in files and files[path][0] != "folder"}


@pytest.mark.parametrize("namespaces", ["1", "0"])
@settings(max_examples=20 * LONG)
@given(script=scripts)
def test_generated_commands(tmp_path_factory, namespaces, script):
    folder, line = tmp_path_factory.mktemp("by-hand"), "\n".join([*script, "true"])
    with pytest.MonkeyPatch.context() as patch, Repo.create(folder / "project", FILES) as repo:
        patch.setenv("EVENTPLAN_NAMESPACES", namespaces)
        need(namespaces == "0" or has_namespaces(repo.project), "mount namespaces")
        repo.sh("git config user.name T; git config user.email t@example.com")
        repo.commit({".gitignore": "*.log\nbuild/\n"} | IGNORED)
        with repo.copy(folder / "twin") as twin:
            twin.git("update-index", "--refresh")
            subprocess.run(line, shell=True, cwd=twin.root, capture_output=True)
            repo.applied({"a": line}, include=["*.log", "build/"])
            by_hand, files = would_track(twin), repo.files()
            # An apply leaves the index alone, so what was added by force is known only by being there.
            assert {path: files.get(path) for path in by_hand} == by_hand
            assert would_track(repo).items() <= twin.files().items()
            assert {path: repo.read(path) for path in IGNORED} == IGNORED
