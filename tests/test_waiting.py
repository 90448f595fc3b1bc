"""Approvals and questions."""

import json
import os
import pty

import pytest

from eventplan import Campaign, PlanError, ValidationError
from tests.agents import WRITE, agents, heard, prompts, sessions, task, waits
from tests.support import Repo, edit, make_plan, states, subplan

GATED = {
    "change": edit(1, "one"),
    "gate": {"needs": ["change"], "approve": "Go on?"},
    "after": {"needs": ["gate"], "run": "touch after"},
    "other": "touch other",
}
ASKS = [{"sh": WRITE, "ask": "Optional[X] or X | None?"}, {"sh": WRITE}]


def test_a_plan_waits_for_an_approval_once_all_else_is_done(repo):
    done = repo.cli("run", repo.plan_file(GATED), "--apply", code=4)
    status = repo.project.status()
    assert (status.state, status.live, waits(status)) == ("waiting", False, [("gate", "approval")])
    assert states(status) == {"change": "merged", "other": "merged", "gate": "waiting", "after": "queued"}
    assert "use --approve" in repo.cli("answer", "yes", code=2).stderr
    assert "there is no answer" in repo.cli("answer", status.id, code=2).stderr
    with pytest.raises(PlanError):
        repo.project.apply(partial=True)
    repo.follow(done.stdout)
    assert (repo / "after").exists()
    (approval,) = repo.project.why("a.txt", 1).approvals
    assert (approval["subplan"], approval["user"]) == ("gate", status.user)
    assert "waits for no answer" in repo.cli("answer", "--approve", code=1).stderr
    assert repo.project.verify().ok


def test_only_a_different_change_needs_a_new_approval(repo):
    repo.run(GATED)
    assert repo.project.answer(approve=True).ok
    repo.sh(edit(20, "twenty"))
    repo.commit()
    assert repo.project.rebase(rerun=True).ok
    assert repo.project.fork().ok
    assert repo.project.amend(subplan="other", command="touch more").ok
    assert waits(repo.project.amend(subplan="change", command=edit(2, "two"))) == [("gate", "approval")]
    assert repo.project.answer(approve=True).changed == ["a.txt", "after", "more", "other"]


def test_what_was_rejected_does_not_land(repo):
    repo.run(GATED, on_failure="drop", max_retries=2)
    status = repo.project.answer(reject="Too risky")
    assert (status.state, states(status)["after"]) == ("errored", "cancelled")
    assert subplan(status, "gate").error.endswith("rejected it: Too risky")
    assert waits(repo.project.retry()) == [("gate", "approval")]
    assert repo.project.cancel().waiting == []


def test_an_approval_holds_up_a_sequence(repo):
    status = repo.run({"gate": {"approve": "Go?"}, "next": "touch next"}, mode="sequential")
    assert states(status) == {"gate": "waiting", "next": "queued"}
    assert repo.project.answer(approve=True).changed == ["next"]


def test_one_of_several_is_named(repo):
    repo.run({"a": {"approve": "Go?"}, "b": {"approve": "Go?"}})
    with pytest.raises(ValidationError, match="2 different things"):
        repo.project.answer(approve=True)
    assert waits(repo.project.answer(subplan="b", approve=True)) == [("a", "approval")]


@pytest.mark.parametrize("remembers", [True, False])
def test_an_agent_asks_and_goes_on_from_its_files(repo, out, tmp_path, remembers):
    status = repo.run({"a": task()}, agents=agents(worker=ASKS))
    assert [one.text for one in status.waiting] == ["Optional[X] or X | None?"]
    assert heard("initialize")[0]["clientCapabilities"]["elicitation"] == {"form": {}}
    if not remembers:
        next(out.glob("total-*")).unlink()
        repo.project.export(output=tmp_path / "plan.zip")
        repo = Repo.create(tmp_path / "colleague")
        repo.project.import_(tmp_path / "plan.zip")
    repo.cli("answer", "X | None; $(touch pwned)")
    repo.project.apply()
    assert repo.read("a") == "1\n2\n"
    assert len(set(sessions())) == (1 if remembers else 2)
    assert "Question: Optional[X] or X | None?\nAnswer: X | None; $(touch pwned)" in prompts()[1]


def test_a_permission_that_is_a_choice_is_a_question(repo):
    turn = {"choose": ["Postgres", "SQLite"], "then": 'echo "$ANSWER" > chosen'}
    status = repo.run({"a": task()}, agents=agents(worker=turn), apply=True)
    assert [one.text for one in status.waiting] == ["Which database? (Postgres / SQLite)"]
    repo.project.answer(text="sqlite")
    assert json.loads(repo.read("chosen"))["outcome"]["optionId"] == "sqlite"


def test_a_secret_is_no_answer(repo, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2-secret")
    repo.run({"gate": {"approve": "Go?"}}, secrets=["API_KEY"])
    with pytest.raises(ValidationError, match="API_KEY"):
        repo.project.answer(reject="use hunter2-secret")


def test_a_campaigns_equal_questions_are_answered_once(repo, tmp_path):
    others = [Repo.create(tmp_path / f"r{number}").root for number in range(3)]
    script = [ASKS[0] | {"cost": 1.0}, ASKS[1] | {"cost": 0.1}]
    plan = make_plan({"a": task()}, agents=agents(worker=script), max_cost=2.0, max_parallel=1)
    with Campaign(repo.root) as campaigns:
        status = campaigns.run(plan, repo=others)
        assert {one["kind"]: len(one["repositories"]) for one in status.waiting} == {"question": 2, "budget": 1}
        repo.cli("answer", status.id, "X | None", code=4)
        assert campaigns.resume(max_cost=9).counts == {"ready": 3}
    assert sum("Answer: X | None" in one for one in prompts()) == 3


@pytest.mark.parametrize(("typed", "code"), [(b"y\n", 0), (b"\n", 4)])
def test_a_terminal_is_asked_on_the_spot(repo, typed, code):
    ours, theirs = pty.openpty()
    runner = repo.start("run", repo.plan_file({"gate": {"approve": "Go?"}}), stdin=theirs, stdout=theirs, stderr=theirs)
    shown = b""
    while b"Approve?" not in shown:
        shown += os.read(ours, 10_000)
    assert not repo.project.status().live
    os.write(ours, typed)
    assert runner.wait() == code
    os.close(ours)
    os.close(theirs)


def test_the_same_lines_in_another_place_are_a_different_change(repo):
    repo.run({"change": "sed -i '1a new' a.txt", "gate": GATED["gate"]})
    repo.project.answer(approve=True)
    moved = repo.project.amend(subplan="change", command="sed -i '2d; 4a new' a.txt")
    assert waits(moved) == [("gate", "approval")]


def test_no_part_of_a_rejected_plan_is_applied(repo):
    repo.run(GATED)
    repo.project.answer(reject="no")
    with pytest.raises(PlanError, match='"gate" was rejected'):
        repo.project.apply(partial=True)
