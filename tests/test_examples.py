import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest

from eventplan import Plan, Project
from tests.support import ROOT, Repo, code_blocks, listing


@pytest.mark.download
def test_four_codemods_on_click(tmp_path, monkeypatch):
    folder = tmp_path / "example"
    subprocess.run([sys.executable, ROOT / "examples/click/run.py", folder], check=True)
    monkeypatch.setenv("PATH", f"{folder}/tools/bin:{os.environ['PATH']}")
    plan = Plan.load(ROOT / "examples/click/passes.toml").model_copy(update={"checks": []})

    with Project(folder / "click") as project:
        passed, stopped = (project.status(summary.id) for summary in project.list())
        assert (stopped.phase, stopped.state, stopped.checks[0].culprits) == ("execute", "errored", ["format"])
        assert (passed.phase, passed.state) == ("apply", "complete")
        assert project.changes(stopped.id).base == project.changes(passed.id).base
        assert any(event.type == "subplan_conflicted" for event in project.events())
        first = listing(project.root)
        project.undo()
        by_hand = shutil.copytree(project.root, tmp_path / "by-hand")
        assert listing(by_hand) != first

        project.run(plan, apply=True)
        assert listing(project.root) == first
        project.undo()

        project.run(plan.model_copy(update={"mode": "sequential"}), apply=True)
        for entry in plan.subplans.values():
            subprocess.run(entry.run, shell=True, cwd=by_hand, env=os.environ | plan.env, check=True)
        assert listing(project.root) == listing(by_hand)


def test_the_projection_counts_each_event_once(repo, out):
    def counts():
        command = [sys.executable, ROOT / "examples/attempts_projection.py", out / "attempts.db"]
        return subprocess.check_output(command, cwd=repo.root, text=True)

    assert counts() == ""
    repo.run({"a": "test $EVENTPLAN_ATTEMPT = 2"}, max_retries=1)
    assert counts() == counts() == "a: tried 2, failed 1\n"
    repo.run({"a": "true"})
    assert counts() == "a: tried 3, failed 1\n"


@pytest.mark.download
def test_the_tutorial(tmp_path, monkeypatch, gitea):
    fetch = runpy.run_path(ROOT / "examples/click/run.py")["fetch"]
    monkeypatch.setenv("PATH", f"{fetch(tmp_path / 'example')}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    page = ROOT / "docs/tutorial.md"
    subprocess.run(["git", "init", "-q", "-b", "main", tmp_path / "example/click"], check=True)
    with Repo(tmp_path / "example/click") as click:
        click.commit({".gitignore": "__pycache__/\n.pytest_cache/\n", "eventplan.toml": code_blocks(page, "toml")[0]})
        gitea.host(click, "click")
        click.git("config", "credential.helper", "!echo username=writer; echo password=$GITEA_TOKEN; :")
        for line in re.findall(r"^\$ (.*)", "".join(code_blocks(page, "console")), re.M):
            if line.startswith("git pull"):
                for name in ("README.rst", "setup.py", "src/click/core.py"):
                    click.commit({name: click.read(name) + "\n# Written meanwhile.\n"})
                click.git("push", "-q", "origin", "main")
                click.git("reset", "-q", "--hard", "HEAD~3")
            click.type(line, int(line.partition("# exits with ")[2] or 0))
        assert (click.types().count("subplan_started"), click.types().count("check_complete")) == (5, 4)
        (pull,) = gitea.pulls("click")
        assert click.git("rev-list", "--count", f"main..{pull.head}") == "4" and "Amended by" in pull.body
        assert click.git("merge-base", "main", pull.head) == gitea.tip("main", "click")


@pytest.mark.download
def test_the_nightly_job_keeps_one_pull_request_up_to_date(repo, gitea, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    repo.commit({"words.txt": "a\nb\n", "nightly.toml": (ROOT / "examples/nightly/nightly.toml").read_text()})
    gitea.host(repo)
    job = re.findall(r"- run: (eventplan .*)", (ROOT / "examples/nightly/workflow.yml").read_text())

    def night(changes):
        repo.commit(changes) if changes else None
        repo.git("push", "-q", gitea.side_door("shop"), "main")
        folder = tmp_path / f"clone-{os.urandom(3).hex()}"
        repo.git("clone", "-q", "--depth=1", gitea.side_door("shop"), folder)
        clone = Repo(folder)
        clone.git("remote", "set-url", "origin", repo.git("remote", "get-url", "origin"))
        for line in job:
            clone.type(line)
        tip = gitea.tip("nightly")
        return len(gitea.pulls()), tip and clone.git("show", f"{tip}:words.txt"), tip

    assert len(job) == 2 and night({}) == (0, None, None)
    first = night({"words.txt": "b\na\n"})
    assert first[:2] == (1, "a\nb") and night({}) == first
    assert night({"words.txt": "c\nb\na\n"})[:2] == (1, "a\nb\nc")
