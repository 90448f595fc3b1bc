import itertools
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import textwrap

import psutil
import pytest

from eventplan import EventLog, PlanError, StoreError
from eventplan.store.database import FORMAT_VERSION
from tests.stories import STORIES, WRITING
from tests.support import EVENTPLAN, ROOT, Repo, after, edit, is_running, need, pid_in, states, subplan, wait_for
from tests.sweeps import sweep_once

# Of so many steps in a row, the first few are broken, each by a test of its own. tools/soak.py breaks them all.
CRASH_SHARES = 8
FAULT_SHARES = 13
TAKEN = 3


def shares(stories, quick_stories):
    """Each story with each first step. The quick run takes the first share of `quick_stories`."""
    for story, first in itertools.product(stories, range(TAKEN)):
        is_quick = first == 0 and story in quick_stories
        yield pytest.param(story, first, marks=() if is_quick else pytest.mark.thorough)


def sweep(tmp_path, story, kind, first, stride):
    """Break the story at every `stride`th step from `first`. Returns the first of those that it does not have."""
    for number in itertools.count(first, stride):
        in_recovery = [number % 7] if kind == "crash" else []
        if not sweep_once(tmp_path, story, kind, [number, *in_recovery]):
            return number


@pytest.mark.parametrize(("story", "first"), list(shares(STORIES, STORIES)))
def test_a_crash_at_a_step_and_again_in_recovery(tmp_path, story, first):
    # A close has only four steps.
    fewest = 10 if type(STORIES[story]) in WRITING else 4
    assert sweep(tmp_path, story, "crash", first, CRASH_SHARES) >= fewest


@pytest.mark.parametrize(("story", "first"), list(shares([one.__name__ for one in WRITING], ["Run"])))
def test_a_failing_write(tmp_path, story, first):
    assert sweep(tmp_path, story, "fault", first, FAULT_SHARES) > 12


def slow_plan(repo, **settings):
    slow = f'test ! -e half; touch half; echo $$ > "$OUT/pid"; {after("go")}; mv half whole'
    return repo.plan_file(
        {"quick": 'echo ran >> "$OUT/quick"; touch quick', "slow": {"run": slow, "needs": ["quick"]}}, **settings
    )


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, signal.SIGHUP, signal.SIGTERM])
def test_resume_after_a_signal(repo, out, how):
    plan = slow_plan(repo)
    running = repo.start("run", plan, preexec_fn=lambda: [signal.signal(s, signal.SIG_DFL) for s in (1, 2)])
    pid = pid_in(out / "pid")
    assert (repo.project.status().live, repo.project.status().pid) == (True, running.pid)
    with pytest.raises(PlanError, match="another process"):
        repo.project.resume()
    running.send_signal(how)
    assert running.wait() == (-9 if how == signal.SIGKILL else 130)
    wait_for(lambda: not is_running(pid))
    shown = repo.cli("status").stdout
    assert "not running" in shown and "Next: eventplan resume" in shown
    plan.unlink()
    (out / "go").touch()
    status = repo.project.resume()
    assert (subplan(status, "slow").attempt, subplan(status, "slow").previous_attempts) == (2, [])
    assert repo.project.changes().files == {"quick": "added", "whole": "added"}
    assert (out / "quick").read_text() == "ran\n"


def test_resume_ends_what_a_dead_run_left_and_nothing_else(repo, out, tmp_path):
    running = repo.start("run", slow_plan(repo))
    pid = pid_in(out / "pid")
    # The supervisor dies too, and before it can act, so the command is left behind.
    running.send_signal(signal.SIGSTOP)
    psutil.Process(pid).parent().kill()
    running.kill()
    running.wait()
    with repo.copy(tmp_path / "copy") as copy:
        copy.project.cancel()
    assert is_running(pid), "a copy of the store does not own the original's processes"
    (out / "pid").unlink()
    resumed = repo.start("resume")
    assert pid_in(out / "pid") != pid
    assert not is_running(pid)
    (out / "go").touch()
    assert resumed.wait() == 0


def test_a_subplan_that_kills_the_runner_is_parked_and_its_neighbour_is_not(repo, out):
    killer = 'kill -9 "$(cat "$OUT/runner")"; sleep 60'
    arguments = [
        "run",
        repo.plan_file(
            {"innocent": "test $EVENTPLAN_ATTEMPT -gt 2 || sleep 60", "killer": f"{after('runner')}; {killer}"}
        ),
    ]
    codes = []
    while not codes or (codes[-1] == -9 and len(codes) < 8):
        (out / "runner").unlink(missing_ok=True)
        running = repo.start(*arguments)
        (out / "draft").write_text(str(running.pid))
        (out / "draft").rename(out / "runner")
        codes.append(running.wait())
        arguments = ["resume"]
    assert codes == [-9, -9, -9, -9, 1]
    assert states(repo.project.status()) == {"innocent": "merged", "killer": "errored"}


def test_the_library_resumes(tmp_path):
    script = """
        import os, sys
        from eventplan import *

        def executor(status):
            print(status.subplan_id, status.attempt, flush=True)
            if (status.subplan_id, status.attempt) == ("b", 1):
                os.kill(os.getpid(), 9)
            return SubplanOutput({status.subplan_id: "x"})

        service = SubplanExecutionService(SubplanConfig(mode="sequential"), executor, log=EventLog(sys.argv[1]))
        print(*service.execute_all([SubplanStatus(subplan_id=n) for n in "abc"], {}, plan_id="p").merge_result.files)
    """
    command = [sys.executable, "-c", textwrap.dedent(script), tmp_path / "runs"]
    outputs = [subprocess.run(command, capture_output=True, text=True).stdout for _ in range(2)]
    assert outputs == ["a 1\nb 1\n", "b 2\nc 1\na b c\n"]


def test_a_torn_wal_tail_loses_only_the_last_commit(repo, out):
    running = repo.start("run", slow_plan(repo))
    pid_in(out / "pid")
    running.kill()
    running.wait()
    wal = repo.project.store / "log.db-wal"
    os.truncate(wal, wal.stat().st_size - 1000)
    wal.with_name("log.db-shm").unlink()
    assert states(repo.project.status()) == {"quick": "processing", "slow": "queued"}
    (out / "go").touch()
    assert repo.project.resume().state == "complete"
    assert repo.project.verify().ok


def test_a_disk_that_really_fills(repo, tmp_path):
    need(shutil.which("unshare") and not subprocess.run(["unshare", "-Urm", "true"]).returncode, "unshare")
    plan = repo.plan_file({"a": "touch a", "b": {"run": "head -c 3000000 /dev/urandom > big", "needs": ["a"]}})
    (tmp_path / "disk").mkdir()
    script = """mount -t tmpfs -o size=1m none "$DISK"; export EVENTPLAN_STORE="$DISK/store"
        "$@" run "$PLAN"; echo "first: $?"; mount -o remount,size=50m "$DISK"; "$@" resume && "$@" apply"""
    env = os.environ | {"DISK": str(tmp_path / "disk"), "PLAN": str(plan)}
    done = subprocess.run(
        ["unshare", "-Urm", "sh", "-c", script, "sh", *EVENTPLAN],
        cwd=repo.root,
        env=env,
        capture_output=True,
        text=True,
    )
    assert "first: 1" in done.stdout and "free some disk space" in done.stderr and "Traceback" not in done.stderr
    assert (repo / "big").stat().st_size == 3000000


def crash_in_apply(repo, command):
    """Die once the first of the user's files has been written."""
    script = """
        import os
        from eventplan.frontends.cli import main
        from eventplan.delivery.userfiles import UserFiles
        write = UserFiles._swap
        UserFiles._swap = lambda *arguments: (write(*arguments), os.kill(os.getpid(), 9))
        main()
    """
    assert subprocess.run([sys.executable, "-c", textwrap.dedent(script), command], cwd=repo.root).returncode == -9


def test_the_next_command_finishes_an_apply_or_an_undo(repo):
    repo.run({"a": f"{edit(1, 'one')}; echo new > b.txt"})
    crash_in_apply(repo, "apply")
    repo.sh(edit(20, "mine"))
    assert "Finished the interrupted apply" in repo.cli("list").stderr
    assert (repo.line(1), repo.line(20), repo.read("b.txt")) == ("one", "mine", "new\n")
    crash_in_apply(repo, "undo")
    assert "Finished the interrupted undo" in repo.cli("status").stderr
    assert (repo.line(1), repo.line(20), repo.read("b.txt")) == ("line 1", "mine", "b\n")


def test_the_next_command_rolls_back_an_apply_that_now_collides(repo):
    repo.run({"a": f"{edit(1, 'one')}; echo new > b.txt"})
    crash_in_apply(repo, "apply")
    repo.write({"b.txt": "mine\n"})
    assert "Rolled back the interrupted apply" in repo.cli("status").stderr
    assert (repo.line(1), repo.read("b.txt")) == ("line 1", "mine\n")


def test_eight_processes_share_one_store(repo):
    runs = [repo.start("run", "--apply", "-c", edit(2 * n + 1, f"run {n}"), "-c", f"touch {n}.txt") for n in range(8)]
    while any(run.poll() is None for run in runs):
        repo.cli("list")
    assert [(run.returncode, "locked" in run.stderr.read()) for run in runs] == [(0, False)] * 8
    assert [repo.line(2 * n + 1) for n in range(8)] == [f"run {n}" for n in range(8)]
    assert [repo.project.verify(plan.id).ok for plan in repo.project.list()] == [True] * 8
    events = list(EventLog(repo.project.store).events())
    assert [event.position for event in events] == list(range(1, len(events) + 1))
    assert [event.type for event in events if event.type.startswith("apply")] == ["apply_started", "apply_complete"] * 8


@pytest.mark.parametrize("content", [b"", b"not a database, " * 100])
def test_a_bad_log_is_an_error_and_is_never_replaced(repo, content):
    repo.cli("run", "-c", "true")
    (repo.project.store / "log.db").write_bytes(content)
    for command in (["list"], ["status"], ["run", "-c", "true"]):
        assert "log.db" in repo.cli(*command, code=1).stderr
    assert (repo.project.store / "log.db").read_bytes() == content


def test_a_missing_or_unreadable_log_is_an_error(repo):
    repo.cli("run", "-c", "true")
    log = repo.project.store / "log.db"
    log.unlink()
    assert "is missing" in repo.cli("list", code=1).stderr
    log.mkdir()
    assert "unable to open" in repo.cli("list", code=1).stderr


def test_a_locked_log_says_so(repo, monkeypatch):
    repo.cli("run", "-c", "true")
    monkeypatch.setattr("eventplan.store.database.BUSY_SECONDS", 0.1)
    other = sqlite3.connect(repo.project.store / "log.db", isolation_level=None)
    other.execute("BEGIN EXCLUSIVE")
    with pytest.raises(StoreError, match="locked"):
        repo.run({"a": "true"})
    other.close()


def test_a_newer_store_is_refused_untouched(repo):
    repo.cli("run", "-c", "true")
    log = repo.project.store / "log.db"
    other = sqlite3.connect(log)
    other.execute("PRAGMA user_version = 99")
    other.close()
    before = log.read_bytes()
    assert "newer" in repo.cli("run", "-c", "true", code=1).stderr
    assert log.read_bytes() == before


@pytest.mark.parametrize("sample", sorted((ROOT / "tests/stores").glob("format-*.tar.gz")), ids=lambda path: path.name)
def test_a_store_of_each_format_opens_and_replays(tmp_path, sample):
    shutil.unpack_archive(sample, tmp_path / "sample")
    with Repo(tmp_path / "sample") as repo:
        found = {plan.name: repo.project.replay(plan.id) for plan in repo.project.list()}
        assert {name: (status.phase, status.state) for name, status in found.items()} == {
            "applied": ("apply", "complete"),
            "failed": ("execute", "errored"),
            "conflicted": ("execute", "conflicted"),
        }
        assert all(repo.project.verify(status.id).ok for status in found.values())
        assert repo.project.why("a.txt", 1).subplan == "flaky"
        assert repo.project.resolve(found["conflicted"].id, rerun=True).state == "complete"
        repo.project.undo(found["applied"].id)
        assert repo.line(1) == "line 1"


def test_the_current_format_has_a_sample():
    assert (ROOT / f"tests/stores/format-{FORMAT_VERSION}.tar.gz").exists(), "run tools/sample_store.py"
