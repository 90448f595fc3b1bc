"""What merges beside git's lines: folder renames, the user's drivers, syntax, `regenerate` and an agent."""

import json
import os
import shutil
import sys

import pytest

from eventplan import MergeConflictError
from eventplan.vcs.merge.syntax import bounded
from tests.support import edit, need, subplan
from tests.test_agents import AGENTS

MOVE, ADD = "git mv old new", "echo c > old/c.py"
IMPORTS = {name: f"perl -pi -e 's/^import os$/import os\\nimport {name}/' m.py" for name in ("re", "sys")}


@pytest.mark.parametrize("order", [(MOVE, ADD), (ADD, MOVE)])
def test_a_file_that_is_added_to_a_renamed_folder(repo, order):
    repo.commit({"old/a.py": "a\n" * 9, "old/b.py": "b\n" * 9})
    subplans = dict(zip("ab", order, strict=True))
    conflict = repo.run(subplans).conflicts[0]
    assert (conflict.path, conflict.kind, conflict.subplans) == ("new/c.py", "folder rename", ["a", "b"])
    moved = ["new/a.py", "new/b.py", "new/c.py", "old/a.py", "old/b.py"]
    assert repo.project.resolve(take="a").changed == moved and repo.project.verify().ok
    assert repo.run({"a": "mkdir new; git mv old/a.py new", "b": ADD}).ok
    repo.git("config", "merge.directoryRenames", "true")
    assert repo.run(subplans).changed == moved
    repo.git("config", "--unset", "merge.directoryRenames")
    assert repo.project.verify().ok and repo.run({"b": ADD}).ok
    repo.sh(MOVE)
    with pytest.raises(MergeConflictError, match="folder rename"):
        repo.project.apply()


def test_the_users_driver_runs_as_under_git(repo, out):
    name = "it's a *file*"
    repo.commit({".gitattributes": "it* merge=mine conflict-marker-size=9\n", name: repo.read("a.txt")})
    repo.commit(
        {"mine.sh": 'git merge-file --union "$2" "$1" "$3"; echo "$4 $5" >> "$2"; echo >> "$OUT/ran"; touch stray'}
    )
    repo.git("config", "merge.mine.driver", "sh ./mine.sh %O %A %B %L %P")
    edits = {text: edit(line, text, "it*").replace("> it*", '> "$(echo it*)"') for text, line in (("x", 1), ("y", 15))}
    status = repo.run(edits | {"then": {"run": "tail -1 it* > seen", "needs": ["x", "y"]}})
    assert status.changed == [name, "seen"] and (out / "ran").read_text() == "\n" and not (repo / "stray").exists()
    repo.write({name: repo.read(name).replace("line 8", "mine")})
    repo.project.apply()
    assert repo.read("seen") == f"9 {name}\n" and [repo.line(n, name) for n in (1, 8, 15)] == ["x", "mine", "y"]
    repo.git("config", "--unset", "merge.mine.driver")
    assert repo.project.verify().ok and (out / "ran").read_text() == "\n\n"


@pytest.mark.parametrize(("command", "why"), [("echo sorry; exit 1", "exit code 1"), ("sleep 300", "timeout")])
def test_a_driver_that_fails_or_hangs_is_a_conflict(repo, command, why):
    repo.write({".git/info/attributes": "a.txt merge=mine\n"})
    repo.git("config", "merge.mine.driver", command)
    note = repo.run({"a": edit(1, "x"), "b": edit(1, "y")}, timeout_seconds=2).conflicts[0].note
    assert 'driver "mine" failed' in note and why in note and repo.project.verify().ok
    repo.git("config", "merge.mine.driver", "false")
    repo.project.resolve(take="b")
    assert repo.project.apply().ok and repo.line(1) == "y" and repo.project.verify().ok


def test_a_structured_merge_serves_every_merge_and_is_shown(repo, monkeypatch):
    repo.commit({"m.py": "import os\n\nos.getcwd()\n"})
    assert repo.run(IMPORTS).conflicts
    status = repo.run(IMPORTS | {"then": {"run": "cp m.py seen", "needs": list(IMPORTS)}}, merge="structured")
    assert status.ok and status.auto_resolved == ["m.py"]
    assert "by syntax\n  m.py" in repo.cli("status").stdout
    assert "by syntax\n\n- `m.py`" in repo.project.report(format="markdown")
    repo.commit({"m.py": repo.read("m.py").replace("os\n", "os\nimport pathlib\n", 1)})
    assert repo.project.rebase().ok
    repo.write({"m.py": repo.read("m.py").replace("pathlib\n", "pathlib\nimport queue\n")})
    repo.project.apply()
    assert repo.read("m.py").split()[1:10:2] == ["os", "pathlib", "queue", "re", "sys"] and "sys" in repo.read("seen")
    monkeypatch.setattr(bounded, "merge_in_time", lambda *_: b"what a later version would make")
    assert repo.project.verify().ok


def test_a_merge_by_syntax_that_runs_out_of_time_is_a_conflict(repo, monkeypatch):
    # A fence that never closes keeps one pattern busy for hours.
    repo.commit({"news.md": "- a\n\n" + "`" * 500_000 + "\n"})
    monkeypatch.setattr(bounded, "MAX_SECONDS", 0.2)
    status = repo.run({name: f"perl -pi -e 's/^- a$/- a\\n- {name}/' news.md" for name in "bc"}, merge="structured")
    assert status.conflicts and "past the limit of 0.2 s" in repo.cli("status", code=None).stdout
    assert repo.project.resolve(take="b").ok and repo.project.verify().ok


def test_generated_files_are_made_again_for_every_tree(repo, out):
    repo.commit({"list": ""})
    make = "ls *.dep > list"
    subplans = {name: f"touch {name}.dep; {make}" for name in "abc"} | {
        "then": {"run": "cp list seen", "needs": ["a", "c"]}
    }
    rule = {"paths": ["list"], "run": f'test ! -e "$OUT/broken" && {make}; made=$?; touch stray; echo why; exit $made'}
    status = repo.run(subplans, regenerate=[rule], checks=["ls *.dep | cmp - list || test ! -s list"])
    assert status.ok and status.regenerated == ["list"] and "stray" not in status.changed
    repo.sh(f"touch mine.dep; {make}")
    repo.project.apply()
    assert (
        repo.read("list").split() == ["a.dep", "b.dep", "c.dep", "mine.dep"] and repo.read("seen") == "a.dep\nc.dep\n"
    )
    assert repo.project.verify().ok and repo.project.undo().ok
    (out / "broken").touch()
    assert "failed: exit code 1" in repo.run(subplans, regenerate=[rule]).conflicts[0].note and "why" in repo.logs()
    with pytest.raises(MergeConflictError, match="cannot resolve list"):
        repo.project.resolve(take="b")
    (out / "broken").unlink()
    assert repo.project.resolve(take="b").state == "conflicted" and repo.project.resolve(take="c").ok
    assert repo.project.verify().ok
    assert repo.run({name: f"echo {name} > list" for name in "ab"}, regenerate=[rule]).conflicts[0].kind == "content"


@pytest.mark.download
@pytest.mark.parametrize("tool", ["uv", "npm"])
def test_two_dependencies_give_one_lock_file(repo, tool, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    monkeypatch.setenv("UV_PYTHON", sys.executable)
    need(shutil.which(tool), tool)
    if tool == "uv":
        repo.write({"pyproject.toml": '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.11"\n'})
        add, names, lock, check = "uv add -q --no-sync", ["idna", "iniconfig", "six"], "uv.lock", "uv lock --check"
    else:
        repo.write({"package.json": json.dumps({"name": "p"}), ".npmrc": "audit=false\n", ".gitignore": "node_modules"})
        add, names, lock, check = "npm i --package-lock-only", ["depd", "ms", "vary"], "package-lock.json", "npm ci"
    repo.sh(f"{add} {names[0]}")
    repo.commit()
    plan = f'merge = "structured"\nchecks = ["{check}"]\n' + "".join(
        f'[subplans.{n}]\nrun = "{add} {n}"\n' for n in names[1:]
    )
    (file := repo / "../plan.toml").write_text(plan)
    table = repo.project.run(file).warnings[0].partition(":\n")[2]
    assert table in repo.project.init(repo / "../starter.toml").read_text()
    file.write_text(plan + table)
    status = repo.project.fork(plan=file, apply=True)
    assert status.ok and status.regenerated == [lock] and subplan(status, names[2]).cached, repo.logs()
    assert all(f'"{name}"' in repo.read(lock) for name in names)


def test_an_agent_resolves_what_is_left(repo, out):
    subplans = {"a": {"run": edit(1, "x"), "message": "Say x"}, "b": edit(1, "y")}
    repo.run(subplans, agents=AGENTS, checks=["! grep -q '^[<=>]' a.txt"])
    assert "still has conflict markers" in repo.cli("resolve", "--agent", "work", code=3).stderr
    assert 'did you mean "resolve"' in repo.cli("resolve", "--agent", "resolv", code=2).stderr
    status = repo.project.resolve(agent="resolve")
    assert status.ok and status.checks[0].passed and status.changed == ["a.txt"]
    told = (out / "prompt-b-2").read_text()
    assert "- a.txt" in told and told.index("(Say x)") < told.index('"theirs" came') < told.index("subplan b: sed")
    assert "resolved by the agent `resolve`" in repo.project.report(format="markdown")
    repo.commit({"c.txt": ""})
    assert repo.project.rebase().ok and repo.project.apply().ok and (repo.line(1), repo.line(2)) == ("x", "y")
    assert repo.types().count("resolver_ran") == 2 and repo.project.verify().ok
