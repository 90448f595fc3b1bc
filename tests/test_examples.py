import os
import shutil
import subprocess
import sys

import pytest

from eventplan import Plan, Project
from tests.support import ROOT, listing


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
