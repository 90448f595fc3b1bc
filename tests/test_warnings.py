"""What weakens a verdict is shown beside it, wherever it is shown."""

import subprocess
import sys

import pytest

from tests.support import edit


def shown_everywhere(repo, words):
    status = repo.json("status")
    assert (status["ok"], [words in text for text in status["warnings"]]) == (True, [True])
    assert status["checks"][0]["warnings"] == status["warnings"]
    for command in (["status"], ["apply"], ["report", "--format", "markdown", "-o", "-"], ["replay"]):
        assert words in repo.cli(*command).stdout.partition("passed")[2], command
    assert words in repo.cli("why", "a.txt:1").stdout


@pytest.mark.parametrize(
    ("install", "manifest", "words"),
    [
        ("mkdir -p node_modules/x; touch node_modules/x/y", "package.json", "old node"),
        (f"{sys.executable} -m venv --without-pip .venv", "requirements.txt", "old virtual environment"),
        (f"{sys.executable} -m venv --without-pip own; echo '*' > own/.gitignore", "uv.lock", "old virtual"),
    ],
)
def test_a_check_that_saw_the_old_dependencies(repo, install, manifest, words):
    repo.commit({".gitignore": "node_modules/\n.venv/\n"})
    repo.sh(install)
    assert repo.run({"a": edit(1, "one")}, checks=["true"]).warnings == []
    repo.run({"a": f"{edit(1, 'one')}; echo new > {manifest}"}, checks=["true"])
    shown_everywhere(repo, words)


def test_a_check_that_may_import_the_users_own_files(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("EVENTPLAN_NAMESPACES", "0")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (next(tmp_path.glob("env/lib/*/site-packages")) / "shop.pth").write_text(f"{repo.root}\n")
    repo.write({"shop.py": ""})
    repo.run(
        {"a": f"{edit(1, 'one')}; echo broken > shop.py"}, checks=[f"{tmp_path}/env/bin/python -I -c 'import shop'"]
    )
    shown_everywhere(repo, "editable install")


def test_a_result_that_deletes_most_of_the_project_says_so_first(repo):
    repo.commit({f"d/{number}": str(number) for number in range(8)})
    assert repo.run({"a": "mv d e"}).warnings == repo.run({"a": "rm d/[0-4]"}).warnings == []
    for command in (["run", "-c", "rm -r d"], ["apply"]):
        first = repo.cli(*command).stdout.splitlines()[0]
        assert first == "Warning: This result deletes most of the project: 8 of its 10 files."


def test_status_says_whether_it_passed_and_what_changed(repo):
    subplans = {"a": "touch new passing; rm b.txt", "b": {"run": "rm passing", "needs": ["a"]}}
    status = repo.json("run", repo.plan_file(subplans))
    assert (status["ok"], status["changed"], status["warnings"]) == (True, ["b.txt", "new"], [])
    assert repo.json("run", "-c", "touch new", "--check", "false", code=1)["ok"] is False
    assert repo.json("apply", "--partial")["ok"] is False
