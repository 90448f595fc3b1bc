"""What makes an agent's work a success, how it goes on when it was not, and what is recorded of it."""

import sys

import pytest

from eventplan import Plan
from eventplan.domain.decide.scheduling import ending
from eventplan.domain.work import Spec
from eventplan.plan.expansion import settings_of
from tests.agents import APPROVES, WRITE, agents, heard, prompts, sessions, task, waits
from tests.support import ROOT, Repo, code_blocks, states, subplan


def test_the_record_answers_an_auditor(repo, tmp_path):
    rejects = {"sh": "touch by-the-judge", "say": "Add a second line.\nREJECT", "cost": 0.25}
    scripts = agents(worker={"sh": WRITE, "cost": 1.0}, judge=[rejects, rejects | APPROVES])
    review = {"agent": "judge", "prompt": "Be strict."}
    fix = task(needs=["gate"], model="large", review=review, checks=["test -s a"], max_retries=1)
    repo.run({"gate": {"approve": "Go?"}, "a": fix}, agents=scripts, checks=["true"], apply=True)
    status = repo.project.answer(approve=True)
    assert status.changed == ["a"]
    assert all(words in prompts("judge")[0] for words in ("Be strict.", "Do it.", "+1"))
    assert "Add a second line." in prompts("worker")[1]
    assert [one["modeId"] for one in heard("session/set_mode")] == ["default"] * 4
    assert prompts("worker")[1] in repo.cli("logs", "--subplan", "a", "--prompt").stdout
    repo.commit()
    repo.project.export(output=tmp_path / "plan.zip")
    repo.git("clone", "-q", ".", tmp_path / "auditor")
    with Repo(tmp_path / "auditor") as auditor:
        auditor.project.import_(tmp_path / "plan.zip")
        first, second = (auditor.json("why", f"a:{line}") for line in (1, 2))
        assert "agent     worker (worker 1.2, model large, mode default, session" in auditor.cli("why", "a:1").stdout
    assert (first["attempt"], second["attempt"]) == (1, 2)
    assert [first["prompt"], second["prompt"]] == prompts("worker")
    assert {first["agent"]["session"], second["agent"]["session"]} == set(sessions("worker"))
    assert (first["agent"]["resumed"], second["agent"]["resumed"]) == (False, True)
    assert (first["reviewer"]["agent"], first["cost"], first["approvals"][0]["text"]) == ("judge", 2.5, "Go?")
    tree = repo.project.changes().tree
    assert first["checked"] == [{"command": "test -s a", "tree": tree}, {"command": "true", "tree": tree}]


def test_a_reused_result_keeps_its_record_and_costs_nothing(repo):
    repo.run({"a": task(review={"agent": "judge"})}, agents=agents(worker={"sh": WRITE, "cost": 1.0}, judge=APPROVES))
    assert repo.project.fork(apply=True).cost is None
    found = repo.project.why("a", 1)
    assert (found.prompt, found.reviewer["agent"]) == (*prompts("worker"), "judge")


def test_only_a_last_line_of_approve_approves(repo):
    answers = {"unsure": "I would APPROVE", "first": "APPROVE\nBut it is wrong.", "silent": "", "plain": "APPROVE\n"}
    subplans = {name: {"run": WRITE, "review": {"agent": name}} for name in answers}
    status = repo.run(subplans, agents=agents(**{name: {"say": words} for name, words in answers.items()}))
    assert status.changed == ["plain"]
    assert "did not end with a line of APPROVE or REJECT: I would APPROVE" in subplan(status, "unsure").error


def test_a_command_reviews(repo):
    review = {"run": 'touch mine; grep -q "^+2" "$EVENTPLAN_DIFF" || { grep Strict "$EVENTPLAN_REVIEW"; exit 1; }'}
    work = f'{WRITE}; cat "${{EVENTPLAN_FEEDBACK:-/dev/null}}" > told'
    status = repo.applied({"a": {"run": work, "review": review | {"prompt": "Strictly."}, "max_retries": 1}})
    assert status.changed == ["a", "told"]
    assert "Strictly." in repo.read("told")
    repo.project.undo()
    assert states(repo.project.amend(subplan="a", command="echo 3 > a")) == {"a": "errored"}


def test_a_reviewer_that_breaks_down_is_tried_again_alone(repo):
    scripts = agents(worker={"sh": WRITE}, judge=[{"error": "it broke"}, APPROVES])
    assert repo.run({"a": task(review={"agent": "judge"}, max_retries=1)}, agents=scripts).changed == ["a"]
    assert len(prompts("worker")) == 1


def test_changing_nothing_needs_evidence(repo):
    subplans = {"bare": task(), "checked": task(checks=["printf path.py"]), "reads": task(writes=[])}
    status = repo.run(subplans, agents=agents(worker={"say": "Optional[X] or X | None?"}))
    assert states(status) == {"bare": "errored", "checked": "merged", "reads": "merged"}
    assert "changed nothing, and said: Optional[X] or X | None?" in subplan(status, "bare").error
    assert repo.logs("checked").splitlines()[-2:] == ["Optional[X] or X | None?", "path.py"]


def test_each_way_of_stopping_has_its_own_sequel(repo, monkeypatch):
    monkeypatch.setattr(ending, "STALL_SECONDS", (0.5,))
    fine = {"sh": WRITE}
    scripts = agents(
        long=[fine | {"stop": "max_tokens"}, fine],
        refuses={"stop": "refusal"},
        limited=[fine | {"error": "API Error: 429 Too Many Requests"}, fine],
        unruly=[{"sh": f"{WRITE}; echo x > b.txt"}, fine],
    )
    subplans = {name: task(name, max_retries=int(name in ("refuses", "unruly"))) for name in scripts}
    status = repo.run(subplans, agents=scripts, invariants=[{"text": "Leave b", "protect": ["b.txt"]}])
    repo.project.apply(partial=True)
    assert [repo.read(name) for name in ("long", "limited", "unruly")] == ["1\n2\n", "1\n2\n", "2\n"]
    assert len(subplan(status, "refuses").attempts) == 1
    assert [event.data["reason"] for event in repo.project.events() if event.type == "subplan_interrupted"].count(
        "rate_limit"
    ) == 1
    assert "thrown away" in prompts("unruly")[1]
    assert "changed b.txt, which an invariant protects" in prompts("unruly")[1]


def test_a_prompt_amends_each_item_in_its_own_session(repo):
    repo.run({"fix": task(foreach=["x", "y"])}, agents=agents(worker={"sh": WRITE}), checks=["true"])
    status = repo.project.amend(subplan="fix", prompt="Add more.")
    repo.project.apply()
    assert (repo.read("x"), repo.read("y")) == ("1\n2\n", "1\n2\n")
    assert (len(sessions()), len(set(sessions()))) == (4, 2)
    assert repo.types().count("check_complete") == 2
    assert repo.project.why("y", 2).prompt == prompts()[-1]
    assert repo.project.verify(status.id).ok


def test_a_repair_goes_on_in_its_culprits_session(repo):
    scripts = agents(worker={"sh": "if [ -e bad ]; then rm bad; else touch bad good; fi", "cost": 1.0})
    status = repo.run({"a": task()}, agents=scripts, checks=["test ! -e bad"], repair={"agent": "worker"})
    assert (status.changed, len(set(sessions())), status.cost) == (["good"], 1, 2.0)


def test_a_model_that_the_agent_lacks_is_refused(repo):
    status = repo.run({"a": task(model="huge", max_retries=3)}, agents=agents(worker={"sh": WRITE}))
    assert subplan(status, "a").error.endswith("Hint: it offers small, large, sonnet.")
    assert prompts() == []


def test_only_an_agent_has_a_timeout_by_default():
    settings = settings_of(Plan())
    assert (settings.timeout_of(Spec(agent="a")), settings.timeout_of(Spec(run="a"))) == (3600, None)


@pytest.mark.parametrize(
    ("line", "passes"),
    [
        ("echo 'collect_ignore_glob = [\"*\"]' > conftest.py", False),
        ("echo > tests/test_old.py", False),
        ("rm tests/test_old.py", False),
        ("echo 'def test_new(): pass' > tests/test_new.py", True),
    ],
)
def test_the_manuals_invariant_guards_the_tests(repo, line, passes):
    repo.commit({"tests/test_old.py": "def test_old(): pass\n"})
    (example,) = [one for one in code_blocks(ROOT / "docs/trying-again.md", "toml") if "Leave the tests alone" in one]
    (repo.root.parent / "example.toml").write_text(example)
    invariants = Plan.load(repo.root.parent / "example.toml").invariants
    assert repo.run({"a": line}, invariants=invariants).ok is passes


def test_doctor_and_validate_say_which_agents_are_installed(repo, monkeypatch, out):
    (out / "codex-acp").symlink_to(sys.executable)
    monkeypatch.setenv("PATH", f"{out}:/usr/bin:/bin")
    assert "claude is not installed (no claude-agent-acp); codex is installed" in repo.cli("doctor").stdout
    plan = repo.plan_file({"a": task("claude", review={"agent": "codex"})})
    assert repo.json("validate", plan)["agents"] == {"claude": False, "codex": True}


JUDGES = [{"review": {"run": "test ! -e bad"}}, {"checks": ["test ! -e bad"]}]


@pytest.mark.parametrize("judge", JUDGES, ids=["review", "checks"])
def test_a_refused_amendment_is_refused_again_on_each_new_run(repo, judge):
    repo.run({"a": {"run": "echo 1 > a", **judge}, "b": {"run": "touch b", "needs": ["a"]}})
    project = repo.project
    assert states(project.amend(subplan="a", command="touch bad"))["a"] == "errored"
    for again in (project.retry, project.fork, lambda: project.rebase(rerun=True)):
        assert states(status := again()) == {"a": "errored", "b": "cancelled"}
    assert "with its amendments" in subplan(status, "a").error
    project.drop(subplan="a")
    assert states(project.drop(subplan="a", restore=True))["a"] == "errored"
    assert project.amend(subplan="a", command="rm bad").changed == ["a", "b"]
    assert project.fork().changed == ["a", "b"]
    project.verify()


def test_an_amendments_review_waits_at_the_cap_and_no_work_is_done_twice(repo):
    scripts = agents(worker={"sh": WRITE, "cost": 1}, judge=APPROVES | {"cost": 0.25})
    repo.run({"a": task(review={"agent": "judge"})}, agents=scripts, max_cost=1.2)
    assert waits(repo.project.amend(subplan="a", command="echo more >> a")) == [(None, "budget")]
    assert repo.project.resume(max_cost=5).changed == ["a"]
    assert len(prompts("worker")) == 1
    assert "+more" in prompts("judge")[1]


def test_a_reviewer_that_asks_fails(repo):
    scripts = agents(judge={"choose": ["Strict", "Lax"]})
    status = repo.run({"a": {"run": WRITE, "review": {"agent": "judge"}}}, agents=scripts)
    assert (states(status), waits(status)) == ({"a": "errored"}, [])


def test_what_a_subplan_spawns_has_its_reviewer(repo):
    spawn = """printf '[subplans.child]\\nrun = "touch bad"' > "$EVENTPLAN_SPAWN\""""
    assert states(repo.run({"a": {"run": spawn, **JUDGES[0]}})) == {"a": "merged", "a/child": "errored"}
