"""A plan belongs to the checkout that it was made in."""

import shutil

import pytest

from tests.support import Repo, edit


@pytest.fixture(params=["worktrees", "repositories", "a copy", "plain folders"])
def pair(request, repo, tmp_path, monkeypatch):
    """Two checkouts that share a store."""
    if request.param == "worktrees":
        repo.git("worktree", "add", "-q", tmp_path / "other")
        return repo, Repo(tmp_path / "other")
    monkeypatch.setenv("EVENTPLAN_STORE", str(tmp_path / "store"))
    if request.param == "a copy":
        repo.cli("run", "-c", "true")
        return Repo(repo.root), repo.copy(tmp_path / "other")
    return [Repo.create(tmp_path / name, git=request.param == "repositories") for name in ("one", "other")]


def test_each_checkout_gets_its_own_plan(pair):
    for checkout, name in zip(pair, "xy", strict=True):
        checkout.cli("run", "-c", f"touch {name}")
    for checkout in pair:
        checkout.cli("apply")
    assert [sorted(one.files()) for one in pair] == [["a.txt", "b.txt", "x"], ["a.txt", "b.txt", "y"]]
    assert [row["checkout"] for row in pair[0].json("list")[:2]] == [str(pair[1].root), str(pair[0].root)]
    assert str(pair[1].root) in pair[0].cli("list").stdout.splitlines()[0]


def test_another_checkouts_plan_is_applied_by_its_id_and_undone_apart(pair):
    one, other = pair
    plan_id = one.applied({"a": edit(1, "one")}).id
    assert "no plans yet in this checkout" in other.cli("apply", code=1).stderr
    other.follow(other.cli("undo", plan_id, code=1).stderr)
    assert one.line(1) == "line 1"
    one.cli("apply")
    other.cli("apply", plan_id)
    one.cli("undo")
    assert (one.line(1), other.line(1)) == ("line 1", "one")
    other.cli("undo", plan_id)
    assert other.line(1) == "line 1"


def test_a_checkout_that_is_moved_keeps_its_plans(pair, tmp_path):
    one, other = pair
    other.cli("run", "--apply", "-c", "touch y")
    one.cli("run", "-c", "touch x")
    moved = Repo(other.root.rename(tmp_path / "moved"))
    assert moved.json("list")[1]["checkout"] == str(moved.root)
    moved.cli("undo")
    assert sorted(moved.files()) == ["a.txt", "b.txt"]


def test_an_imported_plan_belongs_to_the_checkout_that_imported_it(repo, tmp_path):
    clone = Repo(shutil.copytree(repo.root, tmp_path / "clone"))
    repo.applied({"a": edit(1, "one")})
    repo.cli("export", "-o", tmp_path / "plan.zip")
    clone.git("worktree", "add", "-q", tmp_path / "linked")
    clone.cli("import", tmp_path / "plan.zip")
    Repo(tmp_path / "linked").cli("apply", code=1)
    clone.cli("apply")
    assert clone.line(1) == "one"


def test_a_worktree_inside_the_project_is_no_part_of_it(repo):
    repo.git("worktree", "add", "-q", ".worktrees/x")
    repo.run({"a": "find . -name b.txt -exec sed -i s/b/new/ {} +"})
    assert repo.project.changes().files == {"b.txt": "modified"}
    repo.project.apply(branch="result")
