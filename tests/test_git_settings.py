"""No variable or config of the user's changes what eventplan reads from git."""

import re
import subprocess

import pytest

from eventplan.vcs.commits import head_of
from tests.support import Repo, edit

VARIABLES = {
    "GIT_EXTERNAL_DIFF": "/bin/true",
    "GIT_DIFF_OPTS": "--unified=9",
    "GIT_GLOB_PATHSPECS": "1",
    "GIT_ICASE_PATHSPECS": "1",
    "GIT_TRACE": "/dev/stdout",
    "GIT_CONFIG_PARAMETERS": "'diff.external'='/bin/true' 'color.ui'='always' 'diff.noprefix'='true'",
}


@pytest.mark.parametrize("name", VARIABLES)
def test_a_variable_changes_no_answer(repo, name):
    def answers(env):
        repo.cli("run", "--apply", "-c", edit(5, "five"), "-c", f"{edit(9, 'nine')}; touch new", env=env)
        found = repo.cli("diff", env=env).stdout, repo.cli("why", "a.txt:5", env=env).stdout.splitlines()[1:3]
        repo.cli("undo", env=env)
        return found

    assert answers({name: VARIABLES[name]}) == answers({})


def test_a_repository_around_the_temporary_folder_changes_no_answer(repo, tmp_path):
    repo.applied({"a": edit(5, "five")})
    repo.sh("git init -q ../around; git -C ../around config diff.external /bin/true")
    assert "a, attempt 1" in repo.cli("why", "a.txt:5", env={"TMPDIR": str(tmp_path / "around")}).stdout


@pytest.mark.parametrize("conditional", [False, True])
def test_a_sandbox_sees_each_setting_once(repo, tmp_path, conditional):
    (tmp_path / "work").write_text("[tool]\nkey = at work\n")
    included = f'[includeIf "gitdir:{repo.root}/"]\npath = work\n' * conditional
    (tmp_path / "global").write_text(f"[tool]\nkey = everywhere\n{included}")
    repo.git("config", "tool.key", "here")
    env = {"GIT_CONFIG_GLOBAL": str(tmp_path / "global"), "EVENTPLAN_NAMESPACES": "0"}
    repo.cli("run", "--apply", "-c", "git config --get-all tool.key > seen", env=env)
    assert repo.read("seen").splitlines() == ["everywhere", *["at work"] * conditional, "here"]


@pytest.mark.parametrize(
    "line",
    [
        "true",
        "git pack-refs --all",
        "git checkout -q --detach HEAD~1",
        "git checkout -q -b é/ü HEAD~1",
        "git branch old HEAD~1; git symbolic-ref refs/heads/alias refs/heads/old; git checkout -q alias",
    ],
)
def test_head_is_what_git_says_however_it_is_kept(repo, line):
    repo.commit({"b.txt": "later\n"})
    repo.sh(line)
    assert head_of(repo.root) == repo.git("rev-parse", "HEAD")


def test_a_sandbox_has_the_history_of_a_sha256_repository(tmp_path):
    subprocess.run(["git", "init", "-q", "-b", "main", "--object-format=sha256", tmp_path / "project"], check=True)
    with Repo(tmp_path / "project") as repo:
        repo.commit({"a": "1\n"})
        repo.git("tag", "-am", "First", "v1")
        for number in (1, 2):
            repo.commit({"a": f"{number}{number}\n"})
            repo.applied({"a": 'git describe > "$OUT/said"; git status -s >> "$OUT/said"; git show v1:a main:a > b'})
            assert re.fullmatch(rf"v1-{number}-g\w+\n", (tmp_path / "out/said").read_text())
            assert repo.read("b") == f"1\n{number}{number}\n"
