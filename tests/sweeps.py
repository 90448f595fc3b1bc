"""Break a real run at its Nth step, for each N, then see that it recovers. The tests and tools/soak.py share this."""

import errno
import logging
import multiprocessing
import os
import signal
import sqlite3
import sys
from collections import Counter
from functools import partial
from pathlib import Path

from eventplan import EventplanError, Project
from eventplan.engine import launch  # noqa: F401 - loaded once, before the forks
from eventplan.vcs.merge.merger import Merger
from eventplan.workers.sandboxed import SandboxedWorkers
from tests.support import LINES, Repo, edit, make_plan

FILES = {"a.txt": LINES, "old/gone.txt": "gone\n", "swap": "a file\n"}
NOTE = 'echo "$EVENTPLAN_SUBPLAN $EVENTPLAN_ATTEMPT" >> "$RUNS"; '
PLAN = {
    "flaky": NOTE + f"test $EVENTPLAN_ATTEMPT -gt 1 && {edit(1, 'flaky')} && echo first >> a.txt",
    "clash": NOTE + "echo second >> a.txt; echo printed",
    "files": {"run": NOTE + "rm -r old swap; mkdir swap; echo new > swap/new", "needs": ["flaky"]},
}
EXPECTED = {
    "a.txt": ("file", (LINES.replace("line 1\n", "flaky\n") + "first\nsecond\n").encode()),
    "swap/new": ("file", b"new\n"),
}
_WRITES = ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.symlink")
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, "sqlite_utils", "ulid"])


def _install(kind, number, root, sign):
    """In the child: kill the process, or fail the write, at step `number`."""
    steps = iter(range(10**9))

    def step(error=None):
        if next(steps) == number:
            os.close(os.open(sign, os.O_CREAT))
            if kind == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            raise error

    class Connection(sqlite3.Connection):
        def execute(self, sql, *rest):
            if sql == "COMMIT" or (kind == "fault" and sql.startswith("INSERT INTO events")):
                step(sqlite3.OperationalError("database or disk is full"))
            cursor = super().execute(sql, *rest)
            if sql == "COMMIT":  # it succeeded, and is reported as failed
                step(sqlite3.OperationalError("disk I/O error"))
            return cursor

    def on_audit(event, arguments):
        if event in _WRITES and str(arguments[0]).startswith(str(root)):
            in_store = "/.git/" in str(arguments[0])
            writing = event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if writing and (kind == "fault" or not in_store or event == "os.rename"):
                step(OSError(errno.ENOSPC, "No space left on device", str(arguments[0])))

    def around(effect):
        def stepped(*arguments):
            step()
            result = effect(*arguments)
            step()
            return result

        return stepped

    sqlite3.connect = partial(sqlite3.connect, factory=Connection)
    sys.addaudithook(on_audit)
    if kind == "crash":
        SandboxedWorkers.launch, Merger.merge = around(SandboxedWorkers.launch), around(Merger.merge)


def finish(root, parallel):
    """What a user would type: run the plan, or take it from wherever it stands to being applied."""
    with Project(root) as project:
        if not project.list():
            plan = make_plan(PLAN, max_retries=1, on_conflict="rerun", max_parallel=parallel, checks=["test -d swap"])
            project.run(plan, apply=True)
        else:
            project.resume()
            project.apply()


def _child(environment, kind, number, root, sign, parallel):
    os.environ.clear()
    os.environ.update(environment)
    logging.disable()
    _install(kind, number, root, sign)
    try:
        finish(root, parallel)
    except (EventplanError, OSError):  # the command line turns both into a message
        sys.exit(3)


def sweep_once(folder, kind, steps, parallel=1):
    """Break a run at steps[0], its recovery at steps[1], and so on. Returns how many of the breaks were reached."""
    folder, reached = Path(folder), 0
    os.environ["RUNS"] = str(folder / "runs")
    with Repo.create(folder / "project", FILES) as repo:
        before = repo.files()
        for number in steps:
            sign = folder / f"broke-{reached}"
            child = _context.Process(target=_child, args=(dict(os.environ), kind, number, repo.root, sign, parallel))
            child.start()
            child.join()
            assert child.exitcode in ({0} if not sign.exists() else {-9} if kind == "crash" else {0, 3}), steps
            if not sign.exists():
                break
            reached += 1
        repo.project.list()  # any command settles an apply that was cut short
        assert repo.files() in (before, EXPECTED), f"half changed at {steps}"
        finish(repo.root, parallel)
        assert repo.files() == EXPECTED, steps
        assert repo.project.verify().ok
        _check_runs(repo, (folder / "runs").read_text().splitlines())
    return reached


def _check_runs(repo, runs):
    started, completed = set(), Counter()
    for event in repo.project.events():
        if event.type == "subplan_started":
            assert not completed[event.subplan], f"{event.subplan} ran again after it was logged as completed"
            started.add(f"{event.subplan} {event.data['attempt']}")
        completed[event.subplan] += event.type == "subplan_completed"
        completed[event.subplan] -= event.type == "subplan_retried" and event.data["reason"] == "conflict"
    assert len(runs) == len(set(runs)) and set(runs) <= started
    assert [completed[name] for name in PLAN] == [1, 1, 1]
