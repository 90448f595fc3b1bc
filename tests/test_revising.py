"""drop, amend and rebase: one more candidate in the same plan, and nothing runs again that can be carried over."""

import shlex
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventplan import MergeConflictError, PlanError, ValidationError
from tests.support import LONG, Repo, after, edit, execute, pid_in, states, subplan
from tests.test_agents import AGENTS, agent

NOTE = 'echo "$EVENTPLAN_SUBPLAN" >> "$OUT/runs"; '
CHECK = 'echo check >> "$OUT/runs"'
THREE = {"a": NOTE + edit(1, "a"), "b": NOTE + edit(10, "b"), "c": {"run": NOTE + edit(2, "c"), "needs": ["a"]}}
CLASH = {"a": NOTE + "echo a >> b.txt", "b": NOTE + "echo second >> b.txt"}


@pytest.fixture
def ran(out):
    """What has run since this was last asked."""

    def since():
        names = sorted((out / "runs").read_text().split()) if (out / "runs").exists() else []
        (out / "runs").unlink(missing_ok=True)
        return names

    return since


@pytest.fixture(autouse=True)
def _each_log_verifies(repo):
    yield
    assert all(repo.project.verify(plan.id).ok for plan in repo.project.list())


def result(repo, name="a.txt"):
    with tempfile.TemporaryDirectory() as folder:
        repo.project.replay(checkout=folder)
        return Path(folder, name).read_text().splitlines()


def changed_lines(repo):
    return [line for line in result(repo) if not line.startswith("line")]


def editor(monkeypatch, script):
    monkeypatch.setenv("EDITOR", f"sh -c {shlex.quote(script)} editor")


@pytest.mark.parametrize("merge", ["git_three_way", "sequential_apply"])
def test_a_drop_takes_its_dependents_along_and_a_restore_brings_them_back(repo, ran, merge):
    first = repo.run(THREE, checks=[CHECK], merge=merge)
    ran()
    dropped = repo.json("drop", "--subplan", "a")
    assert {sub["name"]: sub["state"] for sub in dropped["subplans"]} == {"a": "dropped", "b": "merged", "c": "dropped"}
    assert (dropped["id"], dropped["ok"], changed_lines(repo), ran()) == (first.id, True, ["b"], ["check"])
    assert repo.project.drop(subplan="a").version == dropped["version"]
    assert set(states(repo.project.status(at=first.version)).values()) == {"merged"}
    repo.follow(repo.cli("drop", "--subplan", "c", "--restore", code=1).stderr)
    # This very tree has passed already.
    assert (repo.project.status().changeset_id, ran()) == (first.changeset_id, [])
    with pytest.raises(PlanError, match="not dropped"):
        repo.project.drop(subplan="a", restore=True)


def test_what_was_dropped_by_name_stays_out_when_its_dependency_returns(repo):
    repo.run(THREE)
    repo.project.drop(subplan="a")
    repo.project.drop(subplan="c")
    assert states(repo.project.drop(subplan="a", restore=True))["c"] == "dropped"


@pytest.mark.parametrize("fail_fast", [False, True])
def test_dropping_the_one_that_failed_lets_the_plan_complete(repo, fail_fast):
    subplans = {"bad": "false", "after": {"run": "touch x", "needs": ["bad"]}, "good": edit(1, "good")}
    assert not repo.run(subplans, fail_fast=fail_fast, max_parallel=1).ok
    assert repo.project.drop(subplan="bad").ok
    assert repo.project.apply().changed == ["a.txt"]
    repo.cli("drop", "--subplan", "bad", "--restore", code=1)


def test_dropping_a_culprit_or_one_side_of_a_conflict(repo):
    repo.run({"a": edit(1, "a"), "b": edit(1, "b"), "bad": "touch bad"}, checks=["test ! -e bad"])
    assert repo.json("drop", "--subplan", "a", code=1)["checks"][0]["culprits"] == ["bad"]
    assert repo.project.drop(subplan="bad").ok and changed_lines(repo) == ["b"]


def test_a_result_that_stood_on_the_dropped_one_goes_by_on_conflict(repo, ran):
    repo.run(CLASH, on_conflict="rerun")
    ran()
    assert repo.project.drop(subplan="a").ok
    assert (result(repo, "b.txt"), ran()) == (["b", "second"], ["b"])
    repo.run(CLASH, mode="sequential")
    repo.follow(repo.cli("drop", "--subplan", "a", code=3).stdout)
    assert result(repo, "b.txt") == ["b", "second"]


def test_rerun_runs_only_what_saw_the_change(repo, ran):
    repo.run({name: NOTE + f"ls > {name}" for name in "xyz"}, mode="sequential")
    ran()
    repo.project.drop(subplan="y", rerun=True)
    assert (ran(), "y" in result(repo, "z")) == (["z"], False)
    repo.run(THREE)
    ran()
    repo.project.amend(subplan="a", command="touch more", rerun=True)
    assert ran() == ["c"]


def test_results_merge_again_in_the_order_that_they_did(repo, ran):
    repo.run({**CLASH, "c": NOTE + edit(1, "c"), "d": NOTE + "touch d"} | {"b": CLASH["b"] + "; " + edit(2, "b")})
    repo.project.resolve(rerun=True)
    ran()
    assert repo.project.drop(subplan="d").ok and ran() == []


def test_a_spawned_subplan_stays_dropped_when_it_is_spawned_again(repo):
    spawn = """printf '[subplans.x]\\nrun="touch x"\\n[subplans.y]\\nrun="touch y"' > $EVENTPLAN_SPAWN"""
    repo.run({"p": spawn})
    repo.project.drop(subplan="p/x")
    repo.project.amend(subplan="p/y", command="touch z")
    assert repo.project.rebase(rerun=True).changed == ["y", "z"]
    assert repo.project.drop(subplan="p/x", restore=True).changed == ["x", "y", "z"]


def test_an_amendment_by_a_command_is_named_by_why(repo, ran):
    repo.run(THREE, checks=[CHECK])
    ran()
    assert "amended" in repo.cli("amend", "--subplan", "a", "-c", edit(15, "fixed")).stdout
    assert (changed_lines(repo), ran()) == (["a", "c", "b", "fixed"], ["check"])
    repo.project.apply()
    own, amended = repo.project.why("a.txt", 1), repo.project.why("a.txt", 15)
    assert (own.subplan, own.amendment, amended.subplan) == ("a", None, "a")
    assert (amended.amendment["how"], amended.amendment["text"]) == ("command", edit(15, "fixed"))
    assert "an amendment" in repo.cli("why", "a.txt:15").stdout
    assert [one.same for one in repo.project.rerun()] == [True] * 3


def test_amending_a_failed_subplan_keeps_its_work_and_runs_its_dependents(repo, ran):
    repo.run(THREE | {"a": {"run": NOTE + edit(1, "a"), "checks": ["test -e ok"]}})
    ran()
    assert "`test -e ok` failed" in repo.cli("amend", "--subplan", "a", "-c", "touch nearly", code=1).stdout
    assert repo.project.amend(subplan="a", command="mv nearly ok").changed == ["a.txt", "ok"]
    assert (changed_lines(repo), ran()) == (["a", "c", "b"], ["c"])


def test_an_amendment_that_fails_its_check_costs_no_dependent_its_result(repo, ran):
    repo.run(THREE | {"a": {"run": edit(1, "a"), "checks": ["test ! -e bad"]}})
    ran()
    assert states(repo.project.amend(subplan="a", command="touch bad"))["c"] == "cancelled"
    assert repo.project.amend(subplan="a", command="rm bad").ok and ran() == []


@pytest.mark.parametrize("command", ["echo oops; touch x; exit 4", "no-such-program", "echo x > b.txt", "sleep 30"])
def test_an_amendment_whose_command_fails_changes_nothing(repo, command):
    first = repo.run({"a": edit(1, "a")}, invariants=[{"text": "Keep b", "protect": ["b.txt"]}], timeout_seconds=2)
    printed = repo.cli("amend", "--subplan", "a", "-c", command, code=1).stderr
    assert "cannot amend" in printed and ("  oops" in printed) == ("oops" in repo.follow(printed).stdout)
    now = repo.project.status()
    assert (now.ok, now.changeset_id, bool(subplan(now, "a").amendments[0].error)) == (True, first.changeset_id, True)


def test_an_amendment_in_an_editor(repo, monkeypatch, out):
    repo.run(THREE, invariants=[{"text": "Keep b", "protect": ["b.txt"]}])
    editor(monkeypatch, "exit 1")
    repo.cli("amend", "--subplan", "b", "--edit", code=1)
    editor(monkeypatch, 'echo "$@" > "$OUT/opened"; echo typed >> "$1"; echo x >> b.txt')
    assert "protects" in subplan(repo.project.amend(subplan="b", edit=True), "b").error
    assert (out / "opened").read_text().endswith("/a.txt\n")
    assert repo.project.amend(subplan="b", command="echo b > b.txt").ok
    assert result(repo)[-1] == "typed" and repo.line(20) == "line 20"


def test_an_amendment_by_a_prompt(repo, out):
    repo.run({"a": agent("append"), "b": "true"}, agents=AGENTS)
    assert repo.project.amend(subplan="a", prompt="Do more.").ok
    assert result(repo, "b.txt") == ["b", "attempt 1", "attempt 2"]
    assert all(text in (out / "prompt-a-2").read_text() for text in ("Do more.", "Do the task."))
    with pytest.raises(ValidationError, match="no agent"):
        repo.project.amend(subplan="b", prompt="Do more.")


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["amend", "--subplan", "a"], 2, "one way"),
        (["amend", "--subplan", "a", "--edit", "-c", "true"], 2, "one way"),
        (["amend", "--subplan", "a", "-c", " "], 2, "empty"),
        (["amend", "--subplan", "each", "-c", "true"], 2, "each[1]"),
        (["amend", "--subplan", "blocked", "-c", "true"], 1, "no result"),
        (["drop", "--subplan", "blokked"], 2, 'did you mean "blocked"'),
        (["rebase", "--onto", "nowhere"], 2, "no commit named"),
        (["rebase", "--onto=--all"], 2, "no commit named"),
        (["run", "-c", "true", "--base", "nowhere"], 2, "no commit named"),
    ],
)
def test_refusals_change_nothing(repo, arguments, code, said):
    before = repo.run(
        {"a": "false", "blocked": {"run": "true", "needs": ["a"]}, "each": {"run": "true", "foreach": ["1"]}}
    )
    assert said in repo.cli(*arguments, code=code).stderr
    assert repo.project.status().head == before.head


def test_a_programs_own_work_is_not_revised(repo):
    from eventplan import EventLog, SubplanOutput

    with EventLog(repo.project.store) as log:
        execute(lambda status: SubplanOutput({"x": "x"}), ["a"], log=log, plan_id="p")
    with pytest.raises(PlanError, match="only that program"):
        repo.project.rebase("p")


def test_status_says_when_the_base_is_behind_and_its_hint_catches_up(repo, ran):
    repo.run(THREE, checks=[CHECK])
    for number in (5, 15, 20):
        repo.sh(edit(number, "main"))
        repo.commit()
    ran()
    assert repo.json("status")["behind"] == 3
    repo.follow("Hint: " + repo.cli("status").stdout)
    now = repo.project.status()
    assert (now.behind, now.warnings, now.commit, ran()) == (0, [], repo.git("rev-parse", "HEAD"), ["check"])
    assert repo.project.rebase().version == now.version
    repo.project.amend(subplan="c", command="test $(grep -c main a.txt) = 3")
    repo.project.apply(branch="b")
    repo.git("merge", "--ff-only", "b")
    assert (repo.project.status().behind, ran(), repo.line(2), repo.line(5)) == (0, [], "c", "main")


def test_an_apply_that_collides_points_to_rebase(repo, ran):
    repo.run({"a": NOTE + "sed '1s/$/ a/' a.txt > x; mv x a.txt", "b": NOTE + "touch b"}, on_conflict="rerun")
    repo.sh(edit(1, "mine"))
    ran()
    repo.follow(repo.follow(repo.cli("apply", code=3).stderr).stdout)
    assert (repo.line(1), ran()) == ("mine a", ["a"])


def test_a_rebase_that_breaks_a_check_fails(repo):
    repo.run(THREE, checks=["test ! -e bad"])
    repo.commit({"bad": ""})
    assert repo.json("rebase", code=1)["checks"][0]["failed_on_base"]
    repo.cli("apply", code=1)
    assert repo.project.rebase(onto="HEAD~").ok


def test_a_base_is_that_commit_as_it_would_be_checked_out(repo):
    repo.git("switch", "-qc", "other")
    repo.sh("git mv b.txt moved.txt; mkdir b.txt; echo in > b.txt/in")
    repo.commit({".gitattributes": "a.txt text eol=crlf\n"})
    repo.git("switch", "-q", "main")
    repo.write({"untracked": "", "a.txt": "dirty"})
    plan = repo.plan_file(
        {"a": {"run": 'cp "$EVENTPLAN_ITEM" copy', "foreach": "m*.txt"}, "b": "git log -1 --format=%H >at"}
    )
    status = repo.json("run", plan, "--base", "other")
    assert (status["commit"], status["behind"]) == (repo.git("rev-parse", "other"), 0) and result(repo, "at") == [
        status["commit"]
    ]
    repo.project.replay(checkout=repo / "../then")
    assert (repo / "../then/a.txt").read_bytes().startswith(b"line 1\r\n") and not (repo / "../then/untracked").exists()
    assert (result(repo, "b.txt/in"), result(repo, "copy")) == (["in"], ["b"])
    repo.git("update-ref", "refs/heads/other", repo.git("commit-tree", "-p", "other", "-m", "More", "other^{tree}"))
    assert "--onto other" in repo.project.status().warnings[0]


def test_an_amendment_is_carried_over_a_rerun_and_into_a_fork(repo):
    repo.run(THREE | {"c": {"run": "grep -c fixed a.txt > seen || true", "needs": ["a"]}})
    repo.project.amend(subplan="a", command=edit(15, "fixed"))
    repo.project.drop(subplan="b")
    assert repo.project.rebase(rerun=True).ok
    assert (changed_lines(repo), result(repo, "seen")) == (["a", "fixed"], ["1"])
    assert states(repo.project.fork())["b"] == "dropped" and changed_lines(repo) == ["a", "fixed"]


@pytest.mark.parametrize("merge", ["git_three_way", "last_wins", "fail_on_conflict"])
@pytest.mark.parametrize("way", ["next", "edit"])
def test_an_amendment_that_a_rerun_collides_with_is_a_conflict(repo, monkeypatch, merge, way):
    repo.run({"a": 'echo "try $EVENTPLAN_ATTEMPT" > b.txt'}, on_conflict="rerun", merge=merge)
    repo.project.amend(subplan="a", command="echo mine > b.txt")
    printed = repo.cli("rebase", "--rerun", code=3).stdout
    assert "try 2" in printed and "mine" in printed
    with pytest.raises(MergeConflictError, match="its own amendment"):
        repo.project.resolve(rerun=True)
    editor(monkeypatch, 'echo both > "$1"')
    repo.follow(printed) if way == "next" else repo.project.resolve(edit=True)
    assert result(repo, "b.txt") == ["mine" if way == "next" else "both"]


def test_a_resolution_is_used_again_or_its_loss_is_said(repo, monkeypatch):
    repo.run({"a": edit(1, "a"), "b": edit(1, "b")})
    editor(monkeypatch, "sed '/^[<=>]/d' a.txt > x; mv x a.txt")
    repo.project.resolve(edit=True)
    repo.sh(edit(20, "main"))
    assert repo.project.rebase(rerun=True).ok and changed_lines(repo) == ["a", "b", "main"]
    assert "is not used" in repo.project.drop(subplan="a").warnings[0]
    assert repo.project.drop(subplan="a", restore=True).warnings == []


def test_a_later_candidate_replaces_an_applied_one(repo):
    repo.applied(THREE)
    repo.project.drop(subplan="a")
    assert repo.project.why("a.txt", 1).subplan == "a"
    repo.project.apply()
    assert (repo.line(1), repo.line(10)) == ("line 1", "b")
    repo.project.undo()
    assert repo.line(1) == "a"


@pytest.mark.parametrize("stop", ["kill", "cancel"])
def test_a_candidate_that_is_stopped_loses_no_result(repo, out, ran, stop):
    repo.run(
        CLASH
        | {
            "b": f'test -e "$OUT/slow" && {{ echo $$ > "$OUT/pid"; {after("go")}; }}; {CLASH["b"]}',
            "z": NOTE + "touch z",
        },
        on_conflict="rerun",
    )
    (out / "slow").touch()
    running = repo.start("drop", "--subplan", "a")
    pid_in(out / "pid")
    running.kill() if stop == "kill" else repo.project.cancel()
    running.wait()
    (out / "slow").unlink()
    ran()
    repo.follow(repo.cli("status").stdout)
    assert (repo.project.status().changed, ran()) == (["b.txt", "z"], ["b"])


# Each subplan, and main, appends a mark to some of these lines. Neighbours conflict.
SPOTS = st.sampled_from([1, 2, 5, 8, 11, 14, 17, 20])
graphs = st.lists(st.tuples(SPOTS, st.sets(st.integers(0, 3), max_size=2)), min_size=2, max_size=4)
steps = st.tuples(st.sampled_from(["drop", "drop", "restore", "rebase"]), st.integers(0, 3), SPOTS, st.booleans())


@settings(max_examples=10 * LONG)
@given(graphs, st.lists(steps, min_size=1, max_size=4), st.sampled_from(["dependency_ordered", "sequential"]))
def test_any_sequence_ends_in_the_files_of_a_fresh_run(graph, sequence, mode):
    def mark(line, text):
        return f"sed '{line}s/$/ {text}/' a.txt > x; mv x a.txt"

    subplans = {
        f"s{n}": {"run": mark(line, f"s{n}"), "needs": [f"s{i}" for i in sorted(needs) if i < n]}
        for n, (line, needs) in enumerate(graph)
    }
    with tempfile.TemporaryDirectory() as folder, Repo.create(Path(folder, "project")) as repo:
        repo.settings, named = {"mode": mode, "on_conflict": "rerun"}, set()
        status = repo.run(subplans)
        for kind, number, line, rerun in sequence:
            name = f"s{number % len(graph)}"
            if kind == "rebase":
                repo.sh(mark(line, "main"))
                status = repo.project.rebase(rerun=rerun)
            elif kind == "drop":
                named.add(name)
                status = repo.project.drop(subplan=name, rerun=rerun)
            elif name in named and all(states(status)[need] != "dropped" for need in subplans[name]["needs"]):
                named.remove(name)
                status = repo.project.drop(subplan=name, restore=True, rerun=rerun)
        assert status.ok and repo.project.verify().ok
        revised, left = result(repo), {}
        for name, entry in subplans.items():
            if name not in named and set(entry["needs"]) <= left.keys():
                left[name] = entry
        assert repo.run(left or {"none": "true"}).ok
        assert revised == result(repo)
