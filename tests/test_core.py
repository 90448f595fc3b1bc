"""What lands is what was checked; and what holds because merges, checks and retries are inside the one loop."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from eventplan import Plan, PlanError, PlanExecutor, PlanLifecycleService, SubplanOutput
from eventplan.domain.chain import encode, link
from tests.support import after, edit, execute, states, subplan, wait_for


@pytest.mark.parametrize("committed", [True, False])
def test_files_that_changed_since_the_checks_are_checked_again(repo, committed):
    repo.run({"a": "touch new"}, checks=["test ! -e bad"])
    (repo.commit if committed else repo.write)({"bad": ""})
    refusal = repo.cli("apply", code=1)
    assert not (repo / "new").exists()
    assert "--no-check" in refusal.stderr
    assert "unchecked" in repo.cli("apply", "--no-check").stdout
    shown = [(one["kind"], one["state"], one["checked"]) for one in repo.json("status")["deliveries"]]
    assert shown == [("files", "refused", False), ("files", "complete", False)]
    assert (repo / "new").exists() and repo.project.verify().ok


def test_a_tree_that_has_a_verdict_is_not_checked_twice(repo, out):
    repo.run({"a": "touch new"}, checks=['echo ran >> "$OUT/checks"'])
    assert repo.project.apply().deliveries[-1].checked
    repo.project.undo()
    assert (out / "checks").read_text() == "ran\n"
    repo.commit({"other": ""})
    assert repo.project.apply().deliveries[-1].checked
    assert (out / "checks").read_text() == "ran\nran\n"


def test_a_branch_is_checked_without_the_uncommitted_files_that_it_lacks(repo):
    repo.write({"helper": ""})
    repo.run({"a": "touch new"}, checks=["test -e helper"])
    assert "without your uncommitted edits" in repo.cli("apply", "--branch", "b", code=1).stderr
    assert repo.git("branch", "--list", "b") == ""


def test_an_edit_made_during_the_checks_is_checked_too(repo, out):
    repo.run({"a": "touch new"}, checks=[f'test ! -e bad && if [ -e other ]; then touch "$OUT/in"; {after("go")}; fi'])
    repo.write({"other": ""})
    applying = repo.start("apply")
    wait_for((out / "in").exists)
    repo.write({"bad": ""})
    (out / "go").touch()
    assert applying.wait() == 1 and not (repo / "new").exists()


@pytest.fixture
def slow_merges(tmp_path, monkeypatch):
    """A git whose merges wait for a sign."""
    (tmp_path / "bin").mkdir()
    wait = f'case "$*" in *merge-tree*) touch "$OUT/merging"; {after("merge")};; esac'
    (tmp_path / "bin/git").write_text(f'#!/bin/sh\n{wait}\nexec {shutil.which("git")} "$@"\n')
    (tmp_path / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")


def test_a_timeout_fires_during_a_merge(repo, out, slow_merges):
    late = {"run": f'{after("merging")}; sleep 4; touch late "$OUT/merge"', "timeout_seconds": 2}

    def release(event):
        if event.type == "subplan_errored":
            (out / "merge").touch()

    status = repo.run({"a": edit(1, "one"), "b": edit(9, "nine"), "c": late}, apply=True, on_event=release)
    assert states(status) == {"a": "merged", "b": "merged", "c": "errored"}
    assert subplan(status, "c").error.startswith("TimeoutError") and repo.line(1) == "line 1"


def interruptible(repo, *arguments):
    return repo.start(*arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))


def test_ctrl_c_during_a_merge_applies_nothing(repo, out, slow_merges):
    running = interruptible(repo, "run", "--apply", "-c", edit(1, "one"), "-c", edit(9, "nine"))
    wait_for((out / "merging").exists)
    running.send_signal(signal.SIGINT)
    (out / "merge").touch()
    assert (running.wait(), repo.line(1)) == (130, "line 1")
    assert repo.project.resume().state == "complete"


def spawning(toml):
    return f"printf '{toml}' > $EVENTPLAN_SPAWN"


def test_a_rerun_takes_back_what_its_first_attempt_spawned(repo):
    child = spawning('[subplans.child]\\nrun = "touch child"')
    second = f"echo two >> b.txt; [ $EVENTPLAN_ATTEMPT = 2 ] || {child}"
    status = repo.applied({"one": "echo one >> b.txt", "two": second}, on_conflict="rerun")
    assert (set(repo.files()), set(states(status))) == ({"a.txt", "b.txt"}, {"one", "two"})


def test_a_spawned_plans_checks_are_not_lost_to_a_subplan_of_that_name(repo):
    status = repo.run({"a": spawning('checks = ["false"]\\n[subplans.checks]\\nrun = "true"')})
    assert status.state == "errored"


def test_culprits_are_tried_with_their_resolutions(repo):
    subplans = {"a": edit(1, "one"), "b": f"{edit(1, 'uno')}; touch bad", "c": "touch fine"}
    repo.run(subplans, checks=["test ! -e bad"])
    (check,) = repo.project.resolve(take="b").checks
    assert (check.culprits, check.minimal) == (["b"], True)
    repo.run({"b": edit(1, "uno"), "a": f"{edit(1, 'one')}; touch bad", "c": "touch fine"}, checks=["test ! -e bad"])
    assert repo.project.resolve(take="b").checks[0].culprits == ["a"]
    both = {"a": f"{edit(1, 'one')}; touch x", "b": f"{edit(1, 'uno')}; touch y", "c": "touch fine"}
    repo.run(both, checks=["test ! -e x || test ! -e y"])
    (check,) = repo.project.resolve(take="b").checks
    assert (check.culprits, check.minimal) == (["a", "b"], True)


def test_a_subset_whose_check_times_out_is_unknown(repo):
    check = "test -e b || test ! -e a || sleep 60; test ! -e b"
    (found,) = repo.run({"a": "touch a", "b": "touch b"}, checks=[check], timeout_seconds=2).checks
    assert "b" in found.culprits and not found.minimal


def test_a_callback_cannot_alter_the_run(repo):
    def meddle(event):
        if event.type == "plan_created":
            event.data["settings"]["checks"].clear()

    assert repo.run({"a": "true"}, checks=["false"], on_event=meddle).state == "errored"


@pytest.mark.parametrize("mode", ["dependency_ordered", "sequential"])
def test_a_dependent_function_may_edit_or_delete_what_its_dependency_wrote(mode):
    files = {"a": {"gone": "a", "edited": "a"}, "b": {"gone": None, "edited": "b"}}
    result = execute(lambda status: SubplanOutput(files[status.subplan_id]), "ab", {"b": ["a"]}, mode=mode)
    assert (result.all_succeeded, dict(result.merge_result.files)) == (True, {"edited": b"b"})


def test_a_retry_runs_a_failed_execute_actor_again(repo):
    calls = []

    def actor(_, folder):
        calls.append(1)
        (folder / "made").touch()
        if len(calls) == 1:
            raise RuntimeError("not yet")

    plans = PlanLifecycleService(repo.root)
    executor, plan_id = PlanExecutor(plans, execute_actor=actor), plans.create_plan(Plan())
    executor.run_strategize(plan_id)
    with pytest.raises(PlanError, match="not yet"):
        executor.run_execute(plan_id)
    assert "execute actor" in repo.cli("retry", code=1).stderr, "another process does not have the actor"
    assert executor.run_execute(plan_id).changeset.files == {"made": "added"}
    assert len(calls) == 2


def test_a_partial_apply_leaves_the_plan_failed(repo):
    repo.run({"a": "touch new", "b": "false"}, checks=["true"])
    repo.cli("apply", "--partial")
    status = repo.json("status")
    assert (status["state"], status["ok"], status["deliveries"][0]["checked"]) == ("errored", False, False)


def test_the_winner_of_a_race_outlasts_ctrl_c(repo, out):
    lose = 'trap \'touch "$OUT/stopping"\' TERM; touch "$OUT/$EVENTPLAN_ATTEMPT"; while :; do sleep 0.02; done'
    race = f"if [ $EVENTPLAN_ATTEMPT = 2 ]; then {after('1')}; {after('3')}; touch won; else {lose}; fi"
    running = interruptible(repo, "run", repo.plan_file({"a": {"run": race, "attempts_in_parallel": 3}}))
    wait_for((out / "stopping").exists)
    running.send_signal(signal.SIGINT)
    assert running.wait() == 130
    assert subplan(repo.project.status(), "a").succeeded
    (won,) = repo.project.resume().subplans
    assert (won.state, won.attempt, won.winner, len(won.attempts)) == ("merged", 2, 2, 3)


def test_a_subplan_that_fail_fast_cancelled_can_be_retried_alone(repo):
    repo.run({"a": "false", "b": "touch b"}, fail_fast=True, max_parallel=1)
    assert states(repo.project.retry(subplan="b")) == {"a": "errored", "b": "merged"}


def test_a_fork_uses_a_resolution_again(repo, monkeypatch):
    repo.run({"a": edit(1, "one"), "b": edit(1, "uno")})
    monkeypatch.setenv("EDITOR", "sed -i -e '/^[<=>]/d' -e 's/uno/typed/'")
    repo.project.resolve(edit=True)
    assert repo.project.fork(apply=True).state == "complete"
    assert (repo.line(1), repo.line(2)) == ("one", "typed") and repo.project.verify().ok


def rewrite(repo, change):
    """Change a plan's events, and give them a sound chain again."""
    events, previous = list(repo.project.events()), ""
    change(events)
    with closing(sqlite3.connect(repo.project.store / "log.db")) as db, db:
        db.executescript("DROP TRIGGER events_no_delete; DELETE FROM events; DROP TABLE plans")
        for version, event in enumerate(events, 1):
            event.version, event.cause = version, None
            previous = link(previous, event, text := encode(event.data))
            row = version, event.plan_id, version, event.type, event.subplan, event.at, None, text, previous
            db.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)


def place(events, kind, name=None):
    return next(index for index, event in enumerate(events) if (event.type, event.subplan) == (kind, name))


def start_early(events):
    events.insert(place(events, "subplan_completed", "a"), events.pop(place(events, "subplan_started", "b")))


def complete_early(events):
    events.insert(place(events, "subplan_completed", "b"), events.pop(place(events, "execute_complete")))


def skip_the_check(events):
    del events[place(events, "check_complete")]


def land_another_tree(events):
    events[place(events, "apply_started")].data["landed"] = events[0].data["base"]


@pytest.mark.parametrize(
    ("forge", "reason"),
    [
        (start_early, "a dependency has not succeeded"),
        (complete_early, "still running"),
        (skip_the_check, "a check has not passed"),
        (land_another_tree, "has not passed the checks"),
    ],
)
def test_verify_refuses_a_log_that_breaks_a_rule(repo, forge, reason):
    repo.applied({"a": "true", "b": {"run": "touch b", "needs": ["a"]}}, checks=["true"])
    rewrite(repo, forge)
    assert reason in repo.cli("verify", code=1).stderr
