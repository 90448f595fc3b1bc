import pytest

from tests.support import edit

WORK = f"{edit(1, 'one')}; git mv b.txt moved.txt; mkdir -p src/deep; echo x > src/deep/é.py; echo y > src/top.py"


def test_stat_and_names_are_what_git_prints(repo):
    repo.applied({"a": WORK})
    repo.git("add", "-A")
    git = "-c", "core.quotePath=false", "diff", "--cached"
    assert repo.cli("diff", "--stat").stdout.strip() == repo.git(*git, "--stat=100")
    assert repo.cli("diff", "--name-only").stdout.strip() == repo.git(*git, "--name-only", "--no-renames")


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        (["*.py"], ["src/deep/é.py", "src/top.py"]),
        (["./src/*.py", "a.txt"], ["a.txt", "src/top.py"]),
        (["src/deep"], ["src/deep/é.py"]),
        (["."], ["a.txt", "b.txt", "moved.txt", "src/deep/é.py", "src/top.py"]),
        (["nothing"], []),
    ],
)
def test_a_path_narrows_it(repo, patterns, names):
    repo.run({"a": WORK})
    assert repo.project.diff(path=patterns, name_only=True).decode().split() == names
    assert list(repo.json("diff", *(f"--path={pattern}" for pattern in patterns))["files"]) == names


def test_one_attempt(repo):
    repo.run({"a": "touch try$EVENTPLAN_ATTEMPT; test $EVENTPLAN_ATTEMPT = 2"}, max_retries=1)
    assert repo.cli("diff", "--subplan", "a", "--attempt", 1, "--name-only").stdout == "try1\n"
    for refused in (["--attempt", 1], ["--subplan", "a", "--attempt", 3], ["--stat", "--name-only"], ["--path", "!"]):
        assert "Hint" in repo.cli("diff", *refused, code=2).stderr
