import sys

import pytest

from eventplan import SubplanMergeService, SubplanOutput
from tests.support import LINES, edit, states

BY_LINES = ["git_three_way", "fail_on_conflict", "sequential_apply"]
CLEAN = {
    "same edit": (edit(1, "same"), edit(1, "same"), "test $(grep -c same a.txt) = 1"),
    "rename and edit": ("mv a.txt moved", edit(1, "one"), "grep -x one moved && test ! -e a.txt"),
    "edit and rename": (edit(1, "one"), "mkdir d; mv a.txt d/moved", "grep -x one d/moved && test ! -e a.txt"),
    "mode and content": ("chmod +x a.txt", edit(1, "one"), "grep -x one a.txt && test -x a.txt"),
    "union": ("echo a >> CHANGES.md", "echo b >> CHANGES.md", "test $(wc -l < CHANGES.md) -eq 3"),
    "marker in the file": (edit(2, "two", "marked"), edit(9, "nine", "marked"), "grep two marked && grep nine marked"),
}
CONFLICTS = {
    "same line": (edit(1, "a"), edit(1, "b"), "a.txt", "content"),
    "delete and edit": ("rm a.txt", edit(1, "b"), "a.txt", "delete/edit"),
    "edit and delete": (edit(1, "a"), "rm a.txt", "a.txt", "delete/edit"),
    "file and folder": ("echo a > x", "mkdir x; echo b > x/y", "x", "file/folder"),
    "folder and file": ("mkdir x; echo a > x/y", "echo b > x", "x", "file/folder"),
    "binary": ("echo a >> data.bin", "(echo b; cat data.bin) > t; mv t data.bin", "data.bin", "binary"),
    "links": ("ln -s a link", "ln -s b link", "link", "link"),
    "file and link": ("echo a > link", "ln -s b link", "link", "link"),
}


@pytest.fixture(autouse=True)
def _files(repo):
    repo.write({"CHANGES.md": "start\n", ".gitattributes": "CHANGES.md merge=union\n"})
    repo.write({"marked": "<<<<<<< ours\n" + LINES.upper(), "data.bin": b"\0\n" + b"x\n" * 20})


@pytest.mark.parametrize("merge", BY_LINES)
@pytest.mark.parametrize("case", CLEAN)
def test_clean_merges(repo, case, merge):
    a, b, check = CLEAN[case]
    assert repo.applied({"a": a, "b": b}, merge=merge, checks=[check]).discarded == []
    assert repo.project.verify().ok


@pytest.mark.parametrize("case", CONFLICTS)
def test_conflicts_under_each_strategy(repo, tmp_path, case):
    a, b, path, kind = CONFLICTS[case]
    before = repo.files()
    # With one at a time, both start from the base and `b` is the later.
    repo.settings["max_parallel"] = 1
    for merge, state in (("git_three_way", "conflicted"), ("fail_on_conflict", "errored")):
        status = repo.run({"a": a, "b": b}, merge=merge, apply=True)
        assert (status.state, states(status)) == (state, {"a": "merged", "b": "conflicted"})
        assert [(item.path, item.kind, item.subplans) for item in status.conflicts] == [(path, kind, ["a", "b"])]
        assert repo.files() == before
    assert status.error.startswith("MergeConflictError")
    alone = repo.copy(tmp_path / "alone")
    alone.sh(b)
    for merge in ("sequential_apply", "last_wins"):
        status = repo.applied({"a": a, "b": b}, merge=merge)
        assert repo.files() == alone.files()
        assert [item.subplans for item in status.discarded] == [["a", "b"]]
        assert repo.project.verify().ok
        repo.project.undo()


def test_sequential_apply_keeps_three_parts_and_last_wins_only_the_last(repo):
    subplans = {str(number): edit(number, "new") for number in (1, 10, 20)}
    repo.applied(subplans, merge="sequential_apply")
    assert repo.read("a.txt").count("new") == 3
    repo.project.undo()
    status = repo.applied(subplans, merge="last_wins", max_parallel=1)
    assert (repo.read("a.txt").count("new"), repo.line(20), len(status.discarded)) == (1, "new", 2)


def test_colliding_renames_with_colliding_edits_leave_no_markers(repo):
    subplans = {"a": f"{edit(1, 'a')}; mv a.txt x", "b": f"{edit(1, 'b')}; mv a.txt y"}
    repo.applied(subplans, merge="sequential_apply", max_parallel=1)
    assert (repo.read("y"), (repo / "x").exists()) == (LINES.replace("line 1\n", "b\n"), False)


def test_bytes_are_merged_as_bytes():
    base = b"caf\xe9\r\n2\r\n3\r\n4\r\nend"
    outputs = {"a": SubplanOutput({"f": base.replace(b"caf", b"CAF")}), "b": SubplanOutput({"f": base + b"\xff"})}
    assert SubplanMergeService("git_three_way").merge({"f": base}, outputs).files == {
        "f": b"CAF\xe9\r\n2\r\n3\r\n4\r\nend\xff"
    }


@pytest.fixture
def conflicted(repo):
    later = {"run": "cp a.txt seen", "needs": ["a", "b"]}
    return repo.run(
        {
            "a": f"{edit(5, 'from a')}; {edit(1, 'a too')}",
            "b": f"{edit(5, 'from b')}; {edit(20, 'b too')}",
            "c": "touch c",
            "d": later,
        }
    )


def test_a_conflict_is_shown_with_its_lines_and_subplans(repo, conflicted):
    assert states(conflicted) == {"a": "merged", "b": "conflicted", "c": "merged", "d": "queued"}
    assert conflicted.conflicts[0].hunks == [{"line": 5, "ours": "from a\n", "theirs": "from b\n"}]
    for shown in (repo.cli("status").stdout, repo.cli("diff").stderr):
        assert all(text in shown for text in ("a.txt", "line 5", "a | from a", "b | from b"))
    repo.cli("apply", code=3)
    repo.cli("resume", code=3)


@pytest.mark.parametrize(
    ("how", "line"),
    [(["--rerun"], "from b"), (["--take", "a"], "from a"), (["--take", "b"], "from b"), (["--edit"], "from a")],
)
def test_each_resolution_carries_the_plan_on(repo, conflicted, how, line):
    repo.cli("resolve", *how, env={"EDITOR": "perl -i -ne 'print unless /^=======/../^>>>>>>>/ or /^<<<<<<</'"})
    repo.project.apply()
    assert [repo.line(number, "seen") for number in (1, 5, 20)] == ["a too", line, "b too"]
    assert repo.read("seen") == repo.read("a.txt")
    assert "conflict_resolved" in repo.types()
    assert repo.project.verify().ok


def test_a_resolution_that_is_not_one_changes_nothing(repo, conflicted):
    assert "still has conflict markers" in repo.cli("resolve", "--edit", env={"EDITOR": "true"}, code=3).stderr
    assert "exit code 1" in repo.cli("resolve", "--edit", env={"EDITOR": "false"}, code=3).stderr
    repo.cli("resolve", "--take", "c", code=2)
    repo.cli("resolve", code=2)
    assert repo.project.status().head == conflicted.head


def test_a_shell_shows_what_a_failed_subplan_left_and_keeps_nothing(repo):
    repo.run({"good": "echo merged > m", "bad": "echo half > h; exit 1"})
    assert repo.cli("shell", stdin="cat m; rm m; test -e h", code=1, env={"SHELL": "/bin/sh"}).stdout == "merged\n"
    assert repo.cli("shell", "--subplan", "bad", "-c", "cat h").stdout == "half\n"
    assert repo.project.changes().files == {"m": "added"}


def test_the_culprits_of_a_clean_merge_that_fails(repo):
    repo.write({"lib.py": "def old(): pass\n"})
    subplans = {f"other{number}": f"touch other{number}" for number in range(6)}
    subplans = {
        "a": "echo 'def new(): pass' > lib.py",
        **subplans,
        "b": "echo 'import lib; lib.old()' > use.py",
        "z": "touch z",
    }
    (check,) = repo.run(subplans, checks=[f"test ! -e use.py || {sys.executable} use.py"]).checks
    assert (check.passed, check.culprits, check.minimal) == (False, ["a", "b"], True)


def test_culprits_are_checked_with_their_dependencies(repo, out):
    check = 'if [ -e b ] && [ ! -e a ]; then touch "$OUT/broken-subset"; fi; test ! -e b'
    status = repo.run(
        {"a": "touch a", "b": {"run": "touch b", "needs": ["a"]}, "c": "touch c"}, checks=[check, "false"]
    )
    assert [(item.culprits, item.failed_on_base) for item in status.checks] == [(["b"], False), ([], True)]
    assert not (out / "broken-subset").exists()


def test_a_rerun_does_not_make_culprits_of_what_it_rests_on(repo):
    subplans = {"fine": "echo fine >> a.txt", "bad": "echo bad >> a.txt", "other": "touch other"}
    (check,) = repo.run(subplans, on_conflict="rerun", checks=["! grep bad a.txt"]).checks
    assert (check.culprits, check.minimal) == (["bad"], True)


def test_the_search_for_culprits_keeps_to_its_budget(repo, out, monkeypatch):
    monkeypatch.setattr("eventplan.domain.decide.culprits.BUDGET_RUNS", 2)
    subplans = {str(n): f"touch f{n}" for n in range(8)}
    (check,) = repo.run(subplans, checks=['echo >> "$OUT/runs"; test ! -e f1'], max_parallel=1).checks
    assert ((out / "runs").read_text().count("\n"), check.minimal) == (3, False)
    assert "1" in check.culprits
