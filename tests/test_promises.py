"""What a release wrote still opens, and what was written against it still runs."""

import json
import os
import subprocess
import sys

import pytest

from eventplan import EventLog, Project
from tests.forges.shop import BRANCH, Shop
from tests.release import release  # noqa: F401
from tests.support import Repo, code_blocks, console_lines, edit


@pytest.mark.parametrize("page", ["README.md", "docs/library.md", "docs/audit.md", "docs/merging.md"])
def test_the_examples_of_the_released_docs_run(release, tmp_path, monkeypatch, page):  # noqa: F811
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    with Project.demo(tmp_path / "shop") as project, Repo(project.root) as shop:
        shop.commit({"codemods.py": shop.read("codemods.py").replace("time.sleep(1)", "pass")})
        for line, code in console_lines(release.folder / page):
            shop.type(line, code)
        for block in code_blocks(release.folder / page, "python"):
            subprocess.run([sys.executable, "-c", block], cwd=shop.root, check=True)


# Kills the release just after it has committed an event of this type.
STOP = """
import os
from {1} import {2} as Log
append = Log.{3}
def stopping(log, batch):
    append(log, batch)
    if any(event.type == {0!r} for event, _ in batch):
        os._exit(9)
Log.{3} = stopping
"""
FLAKY = f'test -e "$OUT/mended" && {edit(1, "one")}'
CHILD = """printf '[subplans.child]\\nrun = "touch child"' > "$EVENTPLAN_SPAWN\""""
SUBPLANS = {
    "flaky": FLAKY,
    "race": {"run": "echo race >> b.txt", "attempts_in_parallel": 2},
    "clash": f"echo clash >> b.txt; {CHILD}",
    "last": {"run": "touch last", "needs": ["flaky", "clash"]},
}
LIFE = [["run", "../plan.json"], ["resolve", "--rerun"], ["apply", "--partial"], ["retry"], ["apply"], ["undo"]]
STOPS = [
    *((0, kind) for kind in ("strategize_started", "subplan_started", "subplan_conflicted", "execute_conflicted")),
    *((1, kind) for kind in ("conflict_resolved", "execute_errored")),
    *((2, kind) for kind in ("apply_started", "apply_complete")),
    *((3, kind) for kind in ("plan_retried", "merge_complete", "check_complete", "execute_complete")),
    *((4, kind) for kind in ("apply_started", "apply_complete")),
    *((5, kind) for kind in ("undo_started", "undo_complete")),
    (0, "cancel"),
    (4, "branch"),
]


def within(old, new):
    """Whether `new` says all that `old` did. It may have more keys."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


@pytest.mark.parametrize(("step", "kind"), STOPS)
def test_a_store_that_the_release_left_in_any_state(release, repo, out, step, kind):  # noqa: F811
    repo.plan_file(SUBPLANS, checks=["test -e last"])
    for number, command in enumerate(LIFE[: step + 1]):
        if number == 3:
            (out / "mended").touch()
        command = [*command, "--branch", "old"] if (number, kind) == (4, "branch") else command
        done = release.cli(repo, *command, before=STOP.format(kind, *release.append) if number == step else "")
    assert done.returncode == 9 or kind in ("cancel", "branch"), done.stderr
    if kind == "cancel":
        release.cli(repo, "cancel")
    (out / "mended").touch()
    if not kind.endswith(("apply_started", "undo_started")):  # which any command would settle
        old = release.cli(repo, "status", "--json").stdout
        status, corrected = json.loads(old), ("next", "phase", "state", "error") if step == 2 else ("next",)
        new = repo.json("status")
        for sub in status["subplans"]:
            del sub["attempt"]  # for a race, it named the last and not the winner
        assert within({key: value for key, value in status.items() if key not in corrected}, new)
        assert repo.project.verify(head=status["head"]).ok
    for _ in range(4):
        if (following := repo.project.status().next).startswith(("eventplan undo", "git push")):
            break
        repo.type(following, code=None)
    repo.project.apply(branch="new")
    repo.project.apply()
    assert (repo.line(1), repo.read("b.txt"), sorted(repo.files())) == ("one", "b\nrace\nclash\n", FILES)
    assert repo.git("ls-tree", "--name-only", "new").split() == FILES
    assert repo.project.replay().head == repo.project.verify().head
    assert repo.project.verify().ok
    repo.project.undo()
    assert repo.line(1) == "line 1"


FILES = ["a.txt", "b.txt", "child", "last"]


def test_an_export_of_the_release_is_imported_and_keeps_later_commits(release, repo, tmp_path):  # noqa: F811
    other = repo.copy(tmp_path / "other")
    release.cli(repo, "run", "-c", edit(1, "one"))
    release.cli(repo, "export", "-o", tmp_path / "old.zip")
    other.sh(edit(20, "twenty"))
    other.commit()
    other.cli("import", tmp_path / "old.zip")
    other.cli("apply", "--branch", "b")
    other.git("merge", "--no-edit", "b")
    assert (other.line(1), other.line(20)) == ("one", "twenty")


@pytest.mark.parametrize("stop", ["apply_started", "apply_complete"])
@pytest.mark.parametrize("kind", ["plan", "campaign"])
@pytest.mark.parametrize("forge", ["github"], indirect=True)
@pytest.mark.parametrize("release", ["format-2"], indirect=True)
def test_a_pull_request_of_the_release_is_looked_after(release, forge, repo, tmp_path, kind, stop):  # noqa: F811
    forge.host(repo)
    shop = Shop(forge, repo, repo.copy(tmp_path / "colleague"))
    plan = repo.plan_file({"a": "sed -i s/line/row/ *.txt"}, name="Edit", checks=["true"])
    command = ["campaign"] * (kind == "campaign")
    release.cli(repo, *command, "run", plan, *[f"--repo={forge.owner}/shop"] * len(command))
    assert release.cli(repo, *command, "publish", before=STOP.format(stop, *release.append)).returncode == 9
    heads = {event.plan_id: event.hash for event in EventLog(repo.project.store).events()}
    if stop == "apply_started":
        repo.cli(*command, "publish")
    theirs = shop.push(BRANCH, edit(5, "suggested"))
    shop.push("main", "echo line > new.txt")
    repo.cli("sync", "--all")
    repo.cli(*command, "merge", *["--yes"] * len(command))
    assert (shop.states, shop.holds(theirs), shop.read("new.txt", "main")) == (["merged"], True, ["row"])
    assert all(repo.project.verify(stream, head=head).ok for stream, head in heads.items())
