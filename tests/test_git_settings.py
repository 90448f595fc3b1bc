"""No variable or config of the user's changes what eventplan reads from git."""

import pytest

from tests.support import edit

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
