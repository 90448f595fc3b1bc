"""Break a real command at its Nth step, for each N, then see that it recovers. tools/soak.py does so too."""

import errno
import logging
import multiprocessing
import os
import shutil
import signal
import sqlite3
import sys
from functools import partial
from pathlib import Path

from eventplan import EventplanError, Project
from eventplan.vcs.disk import remove
from eventplan.vcs.merge.merger import Merger
from eventplan.workers.sandboxed import SandboxedWorkers
from tests.stories import FILES, STORIES
from tests.support import PRELOADED, Repo

_WRITES = ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.symlink")
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, *PRELOADED])


def _install(story, kind, number, root, sign):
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
            inserts = sql.startswith("INSERT INTO events")
            commits = sql == "COMMIT" or (inserts and not self.in_transaction)
            if commits or (kind == "fault" and inserts):
                step(sqlite3.OperationalError("database or disk is full"))
            cursor = super().execute(sql, *rest)
            if commits:  # it succeeded, and is reported as failed
                step(sqlite3.OperationalError("disk I/O error"))
            return cursor

    def on_audit(event, arguments):
        if event in story.also_at and kind == "crash":
            step()
        if event in _WRITES and str(arguments[0]).startswith(str(root)):
            in_store = "/.git/" in str(arguments[0])
            writing = event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if writing and (kind == "fault" or not in_store or event in ("os.rename", "os.remove")):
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


def _child(environment, name, kind, number, root, sign, parallel):
    os.environ.clear()
    os.environ.update(environment)
    logging.disable()
    _install(STORIES[name], kind, number, root, sign)
    try:
        with Project(root) as project:
            STORIES[name].finish(project, parallel)
    except (EventplanError, OSError):  # the command line turns both into a message
        sys.exit(3)


def _prepared(folder, story):
    """Most stories are prepared once, and put back for each later sweep in that folder."""
    root, kept = folder / "project", folder / "prepared"
    for path in (root, folder / "forge", folder / "runs", *folder.glob("broke-*")):
        remove(path)
    if kept.exists():
        return Repo(shutil.copytree(kept, root, symlinks=True))
    repo = Repo.create(root, FILES)
    story.prepare(repo)
    repo.project.close()
    if not hasattr(story, "forge"):
        shutil.copytree(root, kept, symlinks=True)
    return repo


def sweep_once(folder, name, kind, steps, parallel=1):
    """Break a story at steps[0], its recovery at steps[1], and so on. Returns how many of the breaks were reached."""
    folder, reached, story = Path(folder), 0, STORIES[name]
    os.environ["RUNS"] = str(runs := folder / "runs")
    with _prepared(folder, story) as repo:
        before = repo.files()
        for number in steps:
            sign = folder / f"broke-{reached}"
            arguments = dict(os.environ), name, kind, number, repo.root, sign, parallel
            child = _context.Process(target=_child, args=arguments)
            child.start()
            child.join()
            assert child.exitcode in ({0} if not sign.exists() else {-9} if kind == "crash" else {0, 3}), steps
            if not sign.exists():
                break
            reached += 1
        repo.project.list()  # any command settles an apply that was cut short
        assert repo.files() in (before, story.expected), f"half changed at {steps}"
        story.finish(repo.project, parallel)
        assert repo.files() == story.expected, steps
        assert all(repo.project.verify(plan.id).ok for plan in repo.project.list())
        story.check(repo, runs.read_text().splitlines() if runs.exists() else [])
    return reached
