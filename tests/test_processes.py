import os
import subprocess
import sys

import pytest

from eventplan import PlanError
from eventplan.store import output
from tests.support import EVENTPLAN, after, has_namespaces, is_running, need, pid_in, states, subplan, wait_for

SLEEP = "sh -c 'echo $$ >> \"$OUT/pids\"; exec sleep 100'"
DETACH = f"{sys.executable} -c \"import os; os.setsid(); os.execve('/bin/sleep', ['sleep', '100'], {{}})\""


def pids(out):
    return [int(pid) for pid in (out / "pids").read_text().split()]


def test_a_timeout_ends_the_whole_tree(repo, out):
    stubborn = f'(trap "" TERM; {SLEEP}) & ({DETACH} & echo $! >> "$OUT/pids"); {SLEEP} & {SLEEP}'
    (status,) = repo.run({"a": stubborn}, timeout_seconds=1).subplans
    assert status.error.startswith("TimeoutError")
    assert [is_running(pid) for pid in pids(out)] == [False] * 4


def test_a_child_that_keeps_stdout_open_does_not_hold_the_attempt(repo, out):
    repo.applied({"a": '(sleep 100 & echo $! > "$OUT/pids"); echo done'}, timeout_seconds=50)
    assert repo.logs("a") == "done\n"
    assert not is_running(*pids(out))


def test_a_prompt_fails_and_does_not_hang(repo):
    status = repo.run({"stdin": "read answer", "tty": "read answer < /dev/tty"}, timeout_seconds=50)
    assert [sub.error.partition(":")[0] for sub in status.subplans] == ["CommandError"] * 2


def test_huge_output_keeps_memory_flat(repo):
    plan = repo.plan_file({"a": r"echo first; head -c 2000000000 /dev/zero; printf '\377\376 last\n'"})
    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    measure += (
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // (1024 if sys.platform == 'darwin' else 1))"
    )
    assert (
        int(subprocess.check_output([sys.executable, "-c", measure, *EVENTPLAN, "run", plan], cwd=repo.root)) < 150_000
    )
    kept = subprocess.check_output([*EVENTPLAN, "logs", "--subplan", "a"], cwd=repo.root)
    assert (kept[:6], kept[-8:]) == (b"first\n", b"\xff\xfe last\n")
    assert 0 < len(kept) - (64 << 20) < 100 and b"bytes left out" in kept


@pytest.mark.parametrize("size", [0, 9, 10, 11, 20, 21, 30, 35, 40, 57])
def test_the_first_and_last_output_is_kept(tmp_path, monkeypatch, size):
    monkeypatch.setattr(output, "KEPT_BYTES", 10)
    data, file = bytes(range(size)), output.OutputFile(tmp_path / "x.log")
    for start in range(0, size, 7):
        file.write(data[start : start + 7])
    path = file.finish()
    expected = data if size <= 20 else data[:10] + b"\n[eventplan: %d bytes left out]\n" % (size - 20) + data[-10:]
    assert (path.read_bytes() if path else b"") == expected


def test_a_reader_that_leaves_is_a_quiet_exit(repo):
    repo.applied({"a": "true"})
    reader, writer = os.pipe()
    os.close(reader)
    follower = repo.start("events", "--follow", stdout=writer)
    os.close(writer)
    assert (follower.wait(), follower.stderr.read()) == (0, "")


def test_cancel_from_another_process(repo, out):
    wait = f'echo $$ > "$OUT/$EVENTPLAN_SUBPLAN"; touch "$EVENTPLAN_SUBPLAN"; {after("go")}'
    running = repo.start(
        "run", repo.plan_file({"done": "touch done", "a": wait, "b": wait, "c": {"run": "true", "needs": ["a"]}})
    )
    a, b = pid_in(out / "a"), pid_in(out / "b")
    wait_for(lambda: states(repo.project.status())["done"] == "merged")
    assert states(repo.project.cancel(subplan="a")) == {
        "done": "merged",
        "a": "cancelled",
        "b": "processing",
        "c": "cancelled",
    }
    assert (is_running(a), is_running(b)) == (False, True)
    assert repo.json("cancel")["state"] == "cancelled"
    assert (running.wait(), is_running(b), repo.project.changes().files) == (1, False, {"done": "added"})
    with pytest.raises(PlanError, match="it is cancelled"):
        repo.project.cancel()
    (out / "go").touch()
    status = repo.project.retry()
    assert (status.state, subplan(status, "done").attempt) == ("complete", 1)


def test_cancel_during_a_check_and_of_a_dead_run(repo, out):
    for dead in (False, True):
        (out / "pid").unlink(missing_ok=True)
        running = repo.start("run", "-c", "true", "--check", 'echo $$ > "$OUT/pid"; sleep 100')
        pid = pid_in(out / "pid")
        if dead:
            running.kill()
            running.wait()
        assert repo.project.cancel().state == "cancelled"
        assert not is_running(pid)


def test_a_check_has_the_plans_timeout(repo):
    (check,) = repo.run({"a": "true"}, checks=["sleep 100"], timeout_seconds=1).checks
    assert check.error.startswith("TimeoutError") and check.failed_on_base


def test_retry_runs_only_what_failed(repo, out):
    flaky = 'test -e "$OUT/mended"'
    status = repo.run({"a": flaky, "b": {"run": "touch b", "needs": ["a"]}, "c": "touch c", "d": flaky})
    assert status.next == f"eventplan retry {status.id}"
    (out / "mended").touch()
    assert f"retry {status.id} --subplan a" in repo.cli("retry", "--subplan", "b", code=1).stderr
    assert states(repo.project.retry(subplan="a")) == {"a": "merged", "b": "merged", "c": "merged", "d": "errored"}
    assert {sub.name: sub.attempt for sub in repo.project.retry().subplans} == {"a": 2, "b": 1, "c": 1, "d": 2}


def test_a_call_runs_in_its_own_process_with_its_environment(repo):
    module = """import os
def write():
    open("seen", "w").write(f"{os.environ['A']} {os.environ['B']} {os.environ['EVENTPLAN_SUBPLAN']}")
class ValidationError(Exception): pass
def refuse():
    raise ValidationError("no")
async def leave():
    return 4
"""
    repo.write({"mods.py": module, "sub/keep": ""})
    subplans = {
        name: {"call": f"mods:{name}", "cwd": "sub", "env": {"B": "own"}} for name in ("write", "refuse", "leave")
    }
    status = repo.run(subplans, env={"A": "$plan", "B": "plan"}, max_retries=1)
    assert (subplan(status, "refuse").error, subplan(status, "refuse").attempt) == ("ValidationError: no", 1)
    assert subplan(status, "leave").error == "CommandError: exit code 4"
    repo.project.apply(partial=True)
    assert repo.read("sub/seen") == "$plan own write"


def test_racing_attempts_keep_the_first_that_passes_its_checks(repo, out):
    run = f"""echo $EVENTPLAN_ATTEMPT > n; case $EVENTPLAN_ATTEMPT in
        2) echo $$ > "$OUT/loser"; sleep 100;; 3) {after("loser")}; {after("checked")};; esac"""
    check = 'touch "$OUT/checked"; ! grep -x 1 n'
    (status,) = repo.applied({"a": {"run": run, "checks": [check], "attempts_in_parallel": 3}}).subplans
    assert (repo.read("n"), status.attempts[1].state) == ("3\n", "cancelled")
    assert not is_running(pid_in(out / "loser"))
    repo.applied(
        {"a": {"run": "echo $EVENTPLAN_ATTEMPT > n", "checks": [check], "attempts_in_parallel": 3}}, max_parallel=1
    )
    assert repo.read("n") == "2\n"


def test_commands_run_for_a_caller_with_many_open_files(repo):
    script = """if True:
        import os, resource
        from eventplan import Plan, Project
        resource.setrlimit(resource.RLIMIT_NOFILE, (2000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        held = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
        Project(".").run(Plan(subplans={"a": {"run": "touch made"}}), apply=True)
    """
    subprocess.run([sys.executable, "-c", script], cwd=repo.root, check=True)
    assert (repo / "made").exists()


@pytest.mark.parametrize("run", ["mount -t tmpfs none d; touch d/x", "exit 1", ["/no/such/program"]])
def test_a_supervisor_keeps_nothing_of_one_command_for_the_next(repo, run):
    repo.commit({"d/kept": "", "ignored/big": b"\0" * (33 << 20), ".gitignore": "ignored/\n"})
    look = "ls d; wc -l < /proc/self/mounts; ls /proc/self/fd; ls /proc/$PPID/fd | wc -l"
    need(has_namespaces(repo.project), "mount namespaces")
    repo.run({"before": look, "a": {"run": run}, "after": look}, max_parallel=1)
    assert repo.logs("before") == repo.logs("after") and repo.logs("after").startswith("kept\n")
