import pytest

from eventplan import MergeConflictError, PlanError, ValidationError
from tests.support import edit


def test_apply_and_undo_keep_the_users_edits(repo):
    repo.run({"a": edit(1, "plan")})
    repo.sh(edit(10, "before"))
    repo.project.apply()
    assert (repo.line(1), repo.line(10)) == ("plan", "before")
    repo.sh(edit(20, "after"))
    assert repo.project.undo().state == "undone"
    assert (repo.line(1), repo.line(10), repo.line(20)) == ("line 1", "before", "after")
    repo.project.apply()
    assert repo.line(1) == "plan"


def test_apply_follows_the_users_rename(repo):
    repo.run({"a": edit(1, "plan")})
    repo.git("mv", "a.txt", "moved.txt")
    repo.project.apply()
    assert (repo.line(1, "moved.txt"), (repo / "a.txt").exists()) == ("plan", False)


COLLISIONS = [
    (edit(1, "plan"), edit(1, "mine")),
    (edit(1, "plan"), "rm a.txt"),
    ("rm a.txt", edit(1, "mine")),
    ("echo plan > new", "echo mine > new"),
    ("echo plan > new", "echo new >> .git/info/exclude; echo mine > new"),
    ("echo plan > new", "mkdir new; touch new/mine"),
    ("mkdir d; echo plan > d/x", "echo mine > d"),
    ("mkdir d; echo plan > d/x", "ln -s $OUT d"),
]


@pytest.mark.parametrize(("plan", "user"), COLLISIONS)
def test_a_collision_changes_nothing(repo, out, plan, user):
    repo.run({"a": plan, "b": "echo also > b.txt"})
    repo.sh(user)
    before = repo.files()
    with pytest.raises(MergeConflictError):
        repo.project.apply()
    assert (repo.files(), list(out.iterdir())) == (before, [])


def test_a_refusal_does_not_advise_an_undo(repo):
    repo.applied({"a": "touch new"})
    for command in (["cancel"], ["resolve", "--rerun"]):
        assert "Hint: run `eventplan status" in repo.cli(*command, code=1).stderr


def test_a_second_apply_says_so(repo):
    version = repo.applied({"a": "echo more >> b.txt"}).version
    assert "already applied" in repo.cli("apply").stdout
    assert (repo.read("b.txt"), repo.project.status().version) == ("b\nmore\n", version)


def test_undo_brings_back_files_modes_and_folders(repo):
    (repo / "b.txt").chmod(0o700)
    (repo / "empty").mkdir()
    before = repo.files()
    repo.applied({"a": "rm b.txt; mkdir -p new/deep empty; touch new/deep/x empty/y"})
    repo.project.undo()
    assert (repo.files(), (repo / "b.txt").stat().st_mode & 0o777) == (before, 0o700)
    with pytest.raises(PlanError, match="nothing to undo"):
        repo.project.undo()


def test_an_undo_that_collides_changes_nothing(repo):
    repo.applied({"a": f"{edit(1, 'plan')}; touch new"})
    repo.sh(edit(1, "mine"))
    repo.cli("undo", code=3)
    assert (repo.line(1), (repo / "new").exists()) == ("mine", True)


def test_a_branch_has_one_commit_for_each_subplan(repo):
    repo.write({"untracked": ""})
    status, before = repo.run({"one": edit(1, "one"), "two": "mkdir d; mv b.txt d/"}), repo.files()
    repo.project.apply(branch="result")
    assert (repo.files(), repo.git("branch", "--show-current")) == (before, "main")
    trailers = repo.git("log", "--reverse", "--format=%(trailers:valueonly,separator=%x20)", "main..result")
    assert [line.split()[:3] for line in trailers.splitlines()] == [[status.id, n, status.head] for n in ("one", "two")]
    assert repo.git("ls-tree", "-r", "--name-only", "result").split() == ["a.txt", "d/b.txt"]
    assert repo.project.verify(head=status.head).ok
    for bad in ("main", "-x", "a..b"):
        with pytest.raises(ValidationError):
            repo.project.apply(branch=bad)


def test_a_branch_does_not_credit_a_subplan_with_the_users_edits(repo):
    repo.sh(edit(20, "mine"))
    repo.run({"one": edit(1, "one")})
    repo.project.apply(branch="result")
    assert "mine" not in repo.git("show", "result")
    assert repo.git("rev-parse", "result~") == repo.git("rev-parse", "main")


def test_a_partial_apply_and_then_the_rest(repo, out):
    repo.run({"good": "echo good >> b.txt", "bad": 'touch bad; test -e "$OUT/mended"'})
    assert "--partial" in repo.cli("apply", code=1).stderr
    repo.project.apply(partial=True)
    assert (repo.read("b.txt"), (repo / "bad").exists()) == ("b\ngood\n", False)
    (out / "mended").touch()
    repo.project.retry()
    repo.project.apply()
    assert (repo.read("b.txt"), (repo / "bad").exists()) == ("b\ngood\n", True)


def test_a_store_survives_a_move_a_rebase_and_git_gc(repo, tmp_path):
    repo.commit({"c.txt": "c\n"})
    repo.run({"a": edit(1, "one")})
    repo.project.close()
    repo.git("reset", "--hard", "HEAD~")
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "-q", "--prune=now")
    with type(repo)(repo.root.rename(tmp_path / "moved")) as moved:
        assert moved.project.verify().ok
        moved.project.apply()
        assert moved.line(1) == "one"
