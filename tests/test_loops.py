"""Retries that are told what went wrong, and repairs of the merged tree."""

import pytest

from eventplan import ValidationError
from tests.support import edit, states, subplan

# Each passes alone, and they fail together.
CLASH = {"x": "touch x", "y": "touch y", "bystander": edit(1, "z")}
CHECK = "test ! -e x || test ! -e y || test -e peace || { echo they clash; exit 1; }"
MEND = 'cat "$EVENTPLAN_FEEDBACK"; touch peace'


@pytest.mark.parametrize(("keep", "passes"), [(True, True), (None, False)])
def test_a_retry_is_told_why_and_may_keep_the_edits(repo, keep, passes):
    line = 'cat "${EVENTPLAN_FEEDBACK:-/dev/null}" > told; echo >> n'
    check = 'echo "only $(wc -l < n)"; test $(wc -l < n) = 3'
    status = repo.run({"a": {"run": line, "checks": [check], "max_retries": 2, "keep_edits": keep}})
    assert status.ok == passes and repo.project.verify().ok
    told = repo.project.diff(subplan="a", path="told").decode()
    assert f"`{check}` failed" in told and f"only {2 if keep else 1}" in told


def test_a_forbidden_edit_is_not_kept(repo):
    line = 'test -n "$EVENTPLAN_FEEDBACK" || rm b.txt'
    assert not repo.run({"a": {"run": line, "writes": ["a.txt"], "keep_edits": True}}).ok
    assert repo.project.retry().ok


@pytest.mark.parametrize("settings", [{}, {"merge": "last_wins"}, {"mode": "sequential"}], ids=str)
def test_a_repair_mends_what_fails_only_together(repo, settings):
    status = repo.run(CLASH, checks=[CHECK], repair={"run": MEND, "rounds": 2}, **settings)
    assert status.ok and status.changed == ["a.txt", "peace", "x", "y"] and "repair[2]" not in states(status)
    told = repo.logs("repair[1]")
    assert all(text in told for text in (CHECK, "\nthey clash", "Culprit: x (touch x)", "Culprit: y"))
    assert "bystander" not in told
    repo.commit({"c.txt": ""})
    assert subplan(status := repo.project.rebase(), "repair[1]").attempt == 1 and status.ok
    assert not repo.project.drop(subplan="repair[1]").ok and "repair[2]" not in states(repo.project.status())
    assert repo.project.drop(subplan="repair[1]", restore=True).ok
    status = repo.project.drop(subplan="y", rerun=True)
    assert status.changed == ["a.txt", "x"] and "repair[1]" not in states(status)
    assert repo.project.verify().ok


def test_rounds_run_out_and_a_retry_brings_more(repo):
    status = repo.run(
        {"a": "touch n"}, checks=["test ! -e n || test $(wc -l < n) = 3"], repair={"run": "echo >> n", "rounds": 2}
    )
    assert status.error.startswith("checks failed") and list(states(status)) == ["a", "repair[1]", "repair[2]"]
    assert states(status := repo.project.retry())["repair[3]"] == "merged" and status.ok
    assert all(sub.cached for sub in repo.project.fork().subplans)


def test_no_repair_runs_for_a_check_that_the_base_fails(repo):
    assert list(states(repo.run({"a": "touch x"}, checks=["test -e peace"], repair={"run": MEND}))) == ["a"]


def test_a_repair_cannot_pass_by_editing_the_tests(repo):
    repo.commit({"test.sh": CHECK})
    rules = [{"text": "Leave the tests", "protect": ["test.sh"]}]
    status = repo.run(CLASH, checks=["sh test.sh"], invariants=rules, repair={"run": "echo > test.sh"})
    assert not status.ok and "an invariant protects" in subplan(status, "repair[1]").error


def test_a_repair_is_resumed(repo, out):
    line = 'test -e "$OUT/once" || { touch "$OUT/once"; kill -9 $(cat "$OUT/runner"); sleep 60; }; ' + MEND
    runner = repo.start("run", repo.plan_file(CLASH, checks=[CHECK], repair={"run": line}))
    (out / "runner").write_text(str(runner.pid))
    assert runner.wait() == -9
    assert repo.project.resume().ok and "they clash" in repo.logs("repair[1]")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [({"repair": {"run": "x"}}, "no checks"), ({"repair": {"agent": "clade"}, "checks": ["x"]}, "repair.agent")],
)
def test_a_repair_that_cannot_work_is_refused(repo, settings, complaint):
    with pytest.raises(ValidationError, match=complaint):
        repo.run({"a": "true"}, **settings)
