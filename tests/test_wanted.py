"""The log knows what is running and what is wanted, so a crash loses neither, and `cancel` reaches both."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from eventplan.domain import campaigns  # noqa: F401
from eventplan.domain.chain import Event, StoredEvent, encode, link
from eventplan.domain.events import FACTS
from eventplan.domain.failure import FailureKind
from eventplan.domain.machines import ATTEMPT, PLAN, SUBPLAN
from eventplan.domain.upgrades import STEPS, UnknownFactError, fact_of
from eventplan.store.log import Log
from tests.support import LINES, after, edit, wait_for

# Waits, once a file named "slow" is in the tree.
SLOW = f'test ! -e slow || {{ touch "$OUT/checking"; {after("go")}; }}'
BY_HAND = {"EDITOR": "echo typed > slow; :"}


def running(repo):
    return [(job.kind, job.subplan) for job in repo.project.status().running]


def start_amending(repo, out):
    repo.run({"a": {"run": "touch a", "checks": [SLOW]}})
    runner = repo.start("amend", "--subplan", "a", "--edit", env=os.environ | BY_HAND)
    wait_for((out / "checking").exists)
    return runner


def kill(runner):
    runner.kill()
    runner.wait()


def test_an_edit_outlasts_a_crash_in_its_check(repo, out):
    runner = start_amending(repo, out)
    assert running(repo) == [("amendment", "a")]
    assert "Running the amendment of a" in repo.cli("status").stdout
    kill(runner)
    (out / "go").touch()
    repo.follow(repo.cli("apply", code=1).stderr)
    repo.project.apply()
    assert repo.read("slow") == "typed\n"
    assert repo.project.verify().ok


@pytest.mark.parametrize("crashed", [False, True])
def test_cancel_stops_an_amendment_and_keeps_the_edit(repo, out, crashed):
    runner = start_amending(repo, out)
    if crashed:
        kill(runner)
    assert repo.project.cancel().state == "cancelled"
    assert running(repo) == []
    assert b"+typed" in repo.project.diff(subplan="a")
    assert repo.project.verify().ok


def test_a_cancelled_command_leaves_the_result_as_it_was(repo, out):
    repo.run({"a": "touch a"})
    runner = repo.start("amend", "--subplan", "a", "-c", f"touch slow; {SLOW}")
    wait_for((out / "checking").exists)
    status = repo.project.cancel()
    assert (runner.wait(), status.ok, status.changed) == (1, True, ["a"])


@pytest.mark.parametrize("leaves", ["true", "false"])
@pytest.mark.parametrize("rest", ["edit", "take"])
def test_a_file_that_was_finished_in_the_editor_is_kept(repo, leaves, rest):
    repo.commit(dict.fromkeys("xy", LINES))
    repo.run({name: f"{edit(1, name, 'x')}; {edit(1, name, 'y')}" for name in "ab"})
    repo.cli("resolve", "--edit", env={"EDITOR": f"echo mine > x; {leaves}"}, code=3)
    assert [one.path for one in repo.project.status().conflicts] == ["y"]
    repo.cli("resolve", "--rerun", code=3)
    if rest == "edit":
        repo.cli("resolve", "--edit", env={"EDITOR": """sh -c 'test $# = 1 && echo b > "$1"' sh"""})
    else:
        repo.cli("resolve", "--take", "b")
    repo.project.apply()
    assert (repo.read("x"), repo.line(1, "y")) == ("mine\n", "b")
    assert repo.project.verify().ok


def test_so_is_a_subplan_that_was_finished(repo):
    repo.commit(dict.fromkeys("xy", LINES))
    repo.run({name: edit(1, name, file) for name, file in zip("abcd", "xxyy", strict=True)})
    repo.cli("resolve", "--edit", env={"EDITOR": """sh -c 'echo mine > x; test "${1##*/}" = x' sh"""}, code=3)
    status = repo.project.status()
    assert (status.state, [one.path for one in status.conflicts]) == ("conflicted", ["y"])


def test_cancel_stops_an_apply_that_is_checking(repo, out):
    repo.run({"a": "touch a"}, checks=[SLOW])
    repo.write({"slow": ""})
    runner = repo.start("apply")
    wait_for((out / "checking").exists)
    assert running(repo) == [("check", None)]
    assert repo.project.cancel().ok
    assert runner.wait() == 1
    assert not (repo / "a").exists()


@pytest.mark.parametrize("when", ["run", "apply"])
def test_cancel_stops_regenerate(repo, out, when):
    repo.commit({"lock": "old\n"})
    settings = {"regenerate": [{"paths": ["lock"], "run": f"touch slow; {SLOW}; ls [ab] > lock"}]}
    subplans = {name: f"touch {name}; echo {name} > lock" for name in "ab"}
    if when == "run":
        runner = repo.start("run", repo.plan_file(subplans, **settings))
    else:
        repo.run({"a": subplans["a"]}, **settings)
        repo.sh(subplans["b"])
        runner = repo.start("apply")
    wait_for((out / "checking").exists)
    assert running(repo) == [("driver", None)]
    repo.project.cancel()
    assert runner.wait() == 1
    (out / "go").touch()
    assert (repo.project.retry if when == "run" else repo.project.apply)().ok
    assert [sub.attempt for sub in repo.project.status().subplans] == [1] * len(repo.project.status().subplans)


@pytest.mark.parametrize("flags", [["--branch", "b"], ["--apply"]])
def test_resume_lands_the_result_where_run_was_asked_to(repo, out, flags):
    runner = repo.start("run", "-c", "touch slow", "--check", SLOW, *flags)
    wait_for((out / "checking").exists)
    kill(runner)
    (out / "go").touch()
    repo.follow(repo.cli("status").stdout)
    assert (repo / "slow").exists() == (flags == ["--apply"])
    assert repo.project.status().branches == flags[1:]


def crash_in_the_landing(repo, out):
    runner = repo.start("run", "-c", f'touch made "$OUT/began"; {after("edited")}', "--check", SLOW, "--apply")
    wait_for((out / "began").exists)
    repo.write({"slow": ""})
    (out / "edited").touch()
    wait_for((out / "checking").exists)
    kill(runner)
    (repo / "slow").unlink()


def test_no_other_command_does(repo, out):
    crash_in_the_landing(repo, out)
    assert "`resume` will apply the result" in repo.cli("status").stdout
    assert repo.project.rebase().ok
    assert not (repo / "made").exists()


def test_nor_does_resume_in_another_checkout(repo, out, tmp_path):
    other = repo.copy(tmp_path / "other")
    crash_in_the_landing(repo, out)
    repo.project.export(output=tmp_path / "plan.zip")
    other.cli("import", tmp_path / "plan.zip")
    other.cli("resume")
    assert not (other / "made").exists()


def test_a_landing_that_was_refused_is_not_tried_again(repo, out):
    crash_in_the_landing(repo, out)
    repo.write({"made": "mine"})
    repo.cli("resume", code=3)
    (repo / "made").unlink()
    repo.cli("resume")
    assert not (repo / "made").exists()


def test_but_a_retry_does_not(repo, out):
    repo.cli("run", "-c", 'touch a; test -e "$OUT/go"', "--apply", code=1)
    (out / "go").touch()
    assert repo.project.retry().ok
    repo.project.resume()
    assert not (repo / "a").exists()


def test_a_check_that_kills_the_runner_each_time_is_parked(repo, out):
    check = (
        'until test -s "$OUT/pid"; do sleep 0.02; done; pid=$(cat "$OUT/pid"); rm "$OUT/pid"; kill -9 $pid; sleep 60'
    )
    codes = []
    for command in (["run", "-c", "touch a", "--check", check], *[["resume"]] * 4):
        runner = repo.start(*command)
        (out / "pid").write_text(str(runner.pid))
        codes.append(runner.wait())
    assert codes == [-9, -9, -9, -9, 1]
    assert "the runner died 4 times" in repo.project.status().checks[0].error


def test_an_edit_and_a_side_together_settle_what_is_regenerated(repo):
    repo.commit(dict.fromkeys(["x", "y", "lock"], LINES))
    subplans = {name: "; ".join(edit(1, name, file) for file in ("x", "y", "lock")) for name in "ab"}
    repo.run(subplans, regenerate=[{"paths": ["lock"], "run": "! grep -e '<<<<' -e bad x && head -qn1 x y > lock"}])
    repo.cli("resolve", "--edit", env={"EDITOR": "echo bad > x; echo typed > y; :"}, code=3)
    repo.cli("resolve", "--edit", env={"EDITOR": "grep typed y && echo mine > x; echo ======= >> y; :"}, code=3)
    repo.cli("resolve", "--take", "b")
    repo.project.apply()
    assert repo.read("lock") == "mine\nb\n"


def test_a_secret_that_was_typed_is_known_to_a_later_process(repo, monkeypatch, tmp_path):
    monkeypatch.setenv("API_KEY", "hunter2hunter2")
    repo.run({"a": "touch a"}, secrets=["API_KEY"])
    repo.cli("amend", "--subplan", "a", "--edit", env={"EDITOR": 'echo "$API_KEY" > a; :'})
    monkeypatch.delenv("API_KEY")
    assert "API_KEY" in repo.cli("apply", "--branch", "b", code=1).stderr
    repo.cli("export", "-o", tmp_path / "plan.zip", code=1)


def as_a_later_release_would(repo, plan_id, change):
    """Rewrite a plan's events, and chain them again."""
    with closing(sqlite3.connect(repo.project.store / "log.db")) as db, db:
        for (trigger,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            db.execute(f"DROP TRIGGER {trigger}")
        head = ""
        for row in db.execute("SELECT * FROM events WHERE plan_id = ? ORDER BY version", (plan_id,)).fetchall():
            event = StoredEvent(*row)
            change(event, data := json.loads(event.text))
            head = link(head, event, encode(data))
            values = event.type, encode(data), head, event.position
            db.execute("UPDATE events SET type = ?, data = ?, hash = ? WHERE position = ?", values)


def add_keys(event, data):
    if event.type in ("subplan_queued", "subplan_completed", "subplan_merged", "merge_complete", "apply_started"):
        data.get("spec", data)["novelty"] = 1


def add_a_type(event, data):
    event.type = event.type.replace("subplan_completed", "subplan_excelled")


@pytest.mark.parametrize("change", [add_keys, add_a_type])
def test_a_later_releases_plan_spoils_no_other(repo, change):
    cached = {"a": {"run": "echo new > new", "cache": True}}
    later = repo.run(cached).id
    blob = repo.git("hash-object", "--stdin", stdin=b"new\n")
    as_a_later_release_would(repo, later, change)
    refusal = repo.cli("status", code=1).stderr
    assert "upgrade eventplan" in refusal
    assert "damaged" not in refusal
    other = repo.applied({"b": "touch b"}).id
    freed = repo.project.gc(older_than_days=0, unapplied=True)
    assert (freed.plans, list(freed.kept)) == ([other], [later])
    repo.project.close()
    assert blob in repo.project._plans.open().trees.objects
    (repo / "b").unlink()
    assert repo.run(cached).ok


def test_the_events_are_as_they_were_released():
    """A store outlives the code that wrote it. A field may be added with a default, and none may go."""
    pinned = json.loads(Path(__file__).with_name("events.json").read_text())
    now = {
        name: [field.encode_name + ("" if field.required else "?") for field in msgspec.structs.fields(fact)]
        for name, fact in sorted(FACTS.items())
    }
    assert now == pinned


def test_each_version_of_an_event_has_its_step():
    versions = {name: fact.__struct_config__.tag for name, fact in FACTS.items() if fact.__struct_config__.tag}
    assert versions == {name: len(steps) + 1 for name, steps in STEPS.items()}


def test_an_old_event_is_upgraded_as_it_is_read_and_stays_as_it_was():
    old = {"error": "TimeoutError: too slow", "attempt": 1}
    event = Event(1, "p", 1, "subplan_errored", "a", "", None, dict(old), "")
    assert fact_of(event).kind is FailureKind.TIMEOUT
    assert event.data == old
    event.data |= {"_v": 3, "kind": "TimeoutError"}
    with pytest.raises(UnknownFactError):
        fact_of(event)


def test_a_default_is_not_written_and_can_still_be_looked_up(repo):
    repo.run({"a": "true"})
    created = next(iter(repo.project.events())).data
    assert "fork" not in created
    assert "regenerate" not in created["settings"]
    assert (created["fork"], created["given"]) == (None, {})
    with pytest.raises(KeyError):
        created["novelty"]


def test_recording_fires_the_machines_and_loading_does_not(repo, monkeypatch):
    fired = []
    kind = PLAN.machine.event_cls
    real = kind.trigger
    monkeypatch.setattr(kind, "trigger", lambda event, *given: fired.append(event) or real(event, *given))
    plan_id = repo.run({"a": "touch a"}).id
    assert {event.name for event in fired} == {event.type for event in repo.project.events()}
    assert {event.machine for event in fired} == {PLAN.machine, SUBPLAN.machine, ATTEMPT.machine}
    fired.clear()
    repo.project.status(plan_id)
    assert fired == []


def test_what_an_event_names_is_on_the_disk_before_the_event(repo, monkeypatch):
    synced = []
    real = os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.readlink(f"/proc/self/fd/{file}")) or real(file))
    seen = {}
    append = Log.append

    def noting(log, *arguments, **named):
        before = len(synced)
        answer = append(log, *arguments, **named)
        for (kind,) in log.query("SELECT type FROM events"):
            seen.setdefault(kind, before)
        return answer

    monkeypatch.setattr(Log, "append", noting)
    repo.run({"a": "echo new > new"}, apply=True)
    assert any("/trees/" in path for path in synced[seen["subplan_started"] : seen["subplan_completed"]])
    written = synced[seen["apply_started"] : seen["apply_complete"]]
    assert str(repo.root) in written
    assert any(".eventplan-draft" in path for path in written)
    assert repo.project._plans.open().log.query("PRAGMA synchronous") == [(2,)]
