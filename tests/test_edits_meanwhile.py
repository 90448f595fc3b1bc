"""The user edits a file at each step of an apply, an undo and their recoveries. No edit is ever lost."""

import itertools
import os
import shutil
import sys
from pathlib import Path

import pytest
from ulid import ULID

from eventplan import MergeConflictError, PlanError, Project
from tests.support import LINES, Repo, edit

PLAN = f"{edit(1, 'plan')}; rm gone; mkdir d; echo plan > d/new"
_hook = []
sys.addaudithook(lambda event, arguments: _hook and _hook[0](event, arguments))


class Killed(BaseException):
    """Nothing catches this, as nothing would a kill."""


def append(path):
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        file.write("mine\n")


def save_by_rename(path):
    path.parent.mkdir(exist_ok=True)
    Path(f"{path}~").write_text((path.read_text() if path.exists() else "") + "mine\n")
    os.replace(f"{path}~", path)


def at_step(number, root, act, command):
    """Act just before the Nth time that `command` opens or changes something in the project. False if it never does."""
    steps, reached = itertools.count(), []

    def hook(event, arguments):
        name = str(arguments[0]) if event == "open" or event.startswith("os.") else ""
        if name.startswith(f"{root}/") and "/.git" not in name and not reached and next(steps) == number:
            reached.append(True)
            act()

    _hook.append(hook)
    try:
        command()
    except (MergeConflictError, Killed) as error:
        reached.append(error)
    finally:
        _hook.clear()
    return reached


def copies(repo, tmp_path, command):
    repo.commit({"gone": "gone\n"})
    repo.run({"a": PLAN}, apply=command == "undo")
    repo.project.close()
    for number in itertools.count():
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        with repo.copy(tmp_path / "copy") as copy:
            yield number, copy


def assert_kept(copy, name):
    files = copy.files()
    assert files[name][1].endswith(b"mine\n")
    assert not [path for path in files if "eventplan" in path]


@pytest.mark.parametrize("how", [append, save_by_rename])
@pytest.mark.parametrize("name", ["a.txt", "gone", "d/new"])
@pytest.mark.parametrize("command", ["apply", "undo"])
def test_an_edit_at_every_step(repo, tmp_path, command, name, how):
    for number, copy in copies(repo, tmp_path, command):
        before = copy.files()
        reached = at_step(number, copy.root, lambda copy=copy: how(copy / name), getattr(copy.project, command))
        if not reached:
            break
        assert_kept(copy, name)
        if len(reached) > 1:
            others = [{p: f for p, f in files.items() if p not in (name, "d")} for files in (copy.files(), before)]
            assert others[0] == others[1], "a refusal changes nothing"
    assert number > 10


@pytest.mark.parametrize("command", ["apply", "undo"])
def test_an_edit_at_the_swap_and_then_a_crash(repo, tmp_path, command):
    def edit_and_die():
        append(copy / "a.txt")
        _hook[0] = lambda event, arguments: event == "open" and ".eventplan-" in str(arguments[0]) and die()

    def die():
        _hook.clear()
        raise Killed

    for number, copy in copies(repo, tmp_path, command):
        if not at_step(number, copy.root, edit_and_die, getattr(copy.project, command)):
            break
        copy.project.list()
        assert_kept(copy, "a.txt")


def test_an_edit_at_every_step_of_a_recovery(repo, tmp_path):
    def die():
        if any(copy.root.glob(".eventplan-draft-*")):
            raise Killed

    for number, copy in copies(repo, tmp_path, "apply"):
        _hook.append(lambda event, _: event == "os.rename" and die())
        with pytest.raises(Killed):
            copy.project.apply()
        _hook.clear()
        if not at_step(number, copy.root, lambda copy=copy: append(copy / "a.txt"), copy.project.list):
            break
        assert_kept(copy, "a.txt")
    assert number > 5


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
def test_a_file_that_is_open_for_writing_is_left_alone(repo):
    repo.run({"a": edit(1, "plan")})
    with (repo / "a.txt").open("a") as file:
        assert "open for writing" in repo.cli("apply", code=3).stderr
        file.write("mine\n")
    assert repo.read("a.txt") == LINES + "mine\n"


def test_a_file_system_without_an_exchange(repo, tmp_path, monkeypatch):
    monkeypatch.setattr("eventplan.delivery.swap._renameat2", None)
    for number, copy in copies(repo, tmp_path, "apply"):
        if not at_step(number, copy.root, lambda copy=copy: append(copy / "a.txt"), copy.project.apply):
            break
        assert copy.read("a.txt").endswith("mine\n")
        assert any(b"line 20" in content for path, (_, content) in copy.files().items() if path.startswith("a.txt"))
    assert copy.line(1) == "plan"


def test_gc_and_fork_do_not_both_win(repo, monkeypatch):
    def collect_first(new_id):
        """Between the fork's look at the old plan and its own first event."""
        monkeypatch.setattr(ULID, "__str__", spell)
        with Project(repo.root) as other:
            other.gc(older_than_days=0, unapplied=True)
        return spell(new_id)

    repo.run({"a": edit(1, "one")})
    repo.sh(edit(20, "changed since, so that no snapshot brings the base back"))
    spell = ULID.__str__
    monkeypatch.setattr(ULID, "__str__", collect_first)
    status = repo.project.fork()
    with Repo(repo.root) as fresh:
        assert fresh.project.verify(status.id).ok
        fresh.project.apply(status.id)
        with pytest.raises(PlanError, match="gc"):
            fresh.project.fork(fresh.project.list()[1].id)
    assert repo.line(1) == "one"
