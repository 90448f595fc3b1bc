"""What agents cost, and the caps on that."""

import math

import pytest

from eventplan import Campaign, PlanError, ValidationError
from eventplan.actors.prices import price
from eventplan.domain.machines import PLAN
from tests.agents import APPROVES, WRITE, agents, heard, prompts, task, waits
from tests.cluster import Cluster
from tests.support import Repo, after, make_plan, subplan, wait_for

PAID = {"sh": WRITE, "cost": 1.0, "tokens": 100}


def test_a_plan_waits_at_its_cap_and_goes_on_when_that_is_raised(repo):
    subplans = {"fix": task(foreach=["x", "y", "z"]), "free": "touch free"}
    plan = repo.plan_file(subplans, agents=agents(worker=PAID), max_parallel=1)
    done = repo.cli("run", plan, "--max-cost", "2", "--apply", code=4)
    assert "Spent $2.00, 200 tokens (the cap is $2.00)" in done.stdout
    status = repo.json("status")
    assert status["waiting"] == [{"subplan": None, "kind": "budget", "text": "the max_cost of $2.00 is used up"}]
    assert {sub["name"]: (sub["state"], sub["cost"]) for sub in status["subplans"]} == {
        "fix[x]": ("merged", 1.0),
        "fix[y]": ("merged", 1.0),
        "fix[z]": ("queued", None),
        "free": ("merged", None),
    }
    assert [one["id"] for one in repo.json("list", "--waiting")] == [status["id"]]
    assert repo.json("resume", code=4)["version"] == status["version"]
    repo.follow(done.stdout)
    assert repo.read("z") == "1\n"
    budgets = [one["_meta"]["claudeCode"]["options"]["maxBudgetUsd"] for one in heard("session/new")]
    assert budgets == [2.0, 1.0, 2.0]
    assert repo.json("list", "--waiting") == []
    assert "Cost: $3.00, 300 tokens." in repo.project.report(format="markdown")
    assert repo.project.verify().ok


def test_a_subplan_fails_at_its_own_cap(repo):
    subplans = {
        "tries": task(checks=["false"], max_cost=2.0, max_retries=9),
        "runs-on": task("endless", max_cost=0.5, max_retries=9),
    }
    status = repo.run(subplans, agents=agents(worker=PAID, endless={"cost": 0.75, "then": "sleep 100"}))
    tries = subplan(status, "tries")
    assert [one.cost for one in tries.attempts] == [1.0, 1.0]
    assert tries.error.startswith("BudgetError: the max_cost of $2.00 is used up, and its last attempt failed")
    assert subplan(status, "runs-on").error.startswith("BudgetError: the max_cost of $0.50")
    assert repo.project.retry().cost == 2.75


def test_an_agent_that_reports_nothing_is_not_left_to_run_under_a_cap(repo):
    scripts = agents(worker={"sh": WRITE, "tokens": 100})
    status = repo.run({"fix": task(foreach=["x", "y", "z"])}, agents=scripts, max_parallel=1, max_cost=50.0)
    assert (status.cost, status.tokens, len(prompts())) == (None, 100, 1)
    assert status.waiting[0].text == 'the agent "worker" reports no cost, so max_cost cannot be enforced'
    assert repo.project.resume(max_cost=100).state == "waiting"
    repo.type(status.next, code=4)
    assert repo.project.status().waiting[0].text == "the max_tokens of 200 are used up"
    assert repo.project.resume(max_tokens=math.inf).ok


def test_every_job_counts(repo):
    scripts = agents(
        slow={"cost": 1.0, "then": 'touch "$OUT/paid"; sleep 100'},
        quick={"sh": f"{after('paid')}; echo quick >> b.txt; touch bad", "cost": 2.0},
        judge=APPROVES | {"cost": 4.0},
        settler={"sh": "sed -i '/^[<=>|]/d' b.txt", "cost": 8.0},
        mender={"sh": "rm bad", "cost": 16.0},
    )
    rivals = {"slow": {"agent": "slow"}, "quick": {"agent": "quick"}}
    subplans = {
        "first": "echo first >> b.txt",
        "race": {"prompt": "Go.", "rivals": rivals, "review": {"agent": "judge"}},
    }
    status = repo.run(subplans, agents=scripts, checks=["test ! -e bad"], repair={"agent": "mender"})
    assert [rival.cost for rival in subplan(status, "race").rivals] == [1.0, 6.0]
    assert repo.project.resolve(agent="settler").cost == 31.0
    repo.project.resume(max_cost=31)
    with pytest.raises(PlanError, match=r"max_cost of \$31\.00 is used up"):
        repo.project.amend(subplan="race", prompt="More.")
    repo.project.resume(max_cost=math.inf)
    repo.project.amend(subplan="race", prompt="More.")
    assert subplan(repo.project.status(), "race").cost == 21.0


def test_no_reviewer_starts_past_the_cap_and_the_work_is_not_paid_for_twice(repo):
    scripts = agents(worker=PAID, judge=APPROVES | {"cost": 0.5})
    status = repo.run({"a": task(review={"agent": "judge"})}, agents=scripts, max_cost=1.0)
    assert (waits(status), prompts("judge")) == ([(None, "budget")], [])
    status = repo.project.resume(max_cost=5)
    assert (status.ok, status.cost, status.changed, len(prompts("worker"))) == (True, 1.5, ["a"], 1)


@pytest.mark.parametrize("sandbox", ["git_worktree", "overlay"])
def test_a_crash_loses_neither_the_spending_nor_the_edits(repo, out, sandbox):
    repo.commit({".gitignore": "*.log\n"})
    first = {"sh": "echo begun > new; touch x.log; rm b.txt; echo more >> a.txt", "cost": 1.5, "then": "sleep 100"}
    scripts = agents(worker=[first, {"sh": "echo ended >> new", "cost": 1.0}])
    runner = repo.start("run", repo.plan_file({"a": task()}, agents=scripts, sandbox=sandbox))
    wait_for(lambda: repo.project.list() and repo.project.status().cost)
    runner.kill()
    runner.wait()
    repo.run({"other": "true"})
    status = repo.project.resume(repo.project.list()[1].id)
    assert (status.cost, status.changed) == (2.5, ["a.txt", "b.txt", "new"])
    assert "Your edits so far are in place" in prompts()[1]
    repo.project.apply(status.id)
    assert repo.read("new") == "begun\nended\n"


def test_a_campaign_has_one_cap(tmp_path, repo):
    others = [Repo.create(tmp_path / f"r{number}").root for number in range(4)]
    plan = make_plan({"a": task()}, agents=agents(worker=PAID), max_cost=2.0, max_parallel=1)
    with Campaign(repo.root) as campaigns:
        status = campaigns.run(plan, repo=others)
        assert (status.counts, status.cost, status.tokens) == ({"waiting": 2, "ready": 2}, 2.0, 200)
        (held,) = status.waiting
        assert (held["kind"], len(held["repositories"])) == ("budget", 2)
        member = next(one.plan_id for one in status.repositories if one.state == "waiting")
        with pytest.raises(ValidationError, match="shares its campaign's cap"):
            repo.project.resume(member, max_cost=9)
        assert "Spent $3.00" in repo.cli("campaign", "resume", "--max-cost", "3", code=4).stdout
        repo.project.export(status.id, output=tmp_path / "all.zip")
    with Repo.create(tmp_path / "auditor") as auditor:
        imported = auditor.project.import_(tmp_path / "all.zip")
        assert (imported.cost, imported.max_cost) == (3.0, 3.0)


def test_tokens_are_priced_however_an_agent_counts_its_cache():
    apart = {"input_tokens": 100, "cached_read_tokens": 900, "output_tokens": 50, "total_tokens": 1050}
    assert price(apart, "gpt-5") == price(apart | {"input_tokens": 1000}, "openai/gpt-5[high]")
    assert 0 < price(apart, "gpt-5") < price({"input_tokens": 1000, "output_tokens": 50}, "gpt-5")
    assert price(apart, "scripted") is None


@pytest.mark.parametrize("value", ["0", "-1", "nan"])
def test_a_cap_that_is_no_amount_is_refused(repo, value):
    assert "max_cost" in repo.cli("run", "-c", "true", "--max-cost", value, code=2).stderr
    repo.run({"a": "true"})
    assert "max_cost must be a number above 0" in repo.cli("resume", "--max-cost", value, code=2).stderr


def test_an_agent_that_keeps_to_the_plans_cap_goes_on_later_from_its_work(repo):
    script = [PAID | {"error": "Internal error: Reached maximum budget ($1)"}, PAID]
    assert waits(repo.run({"a": task()}, agents=agents(worker=script), max_cost=1.0, apply=True)) == [(None, "budget")]
    repo.project.resume(max_cost=5)
    assert repo.read("a") == "1\n2\n"


def test_on_a_cluster(repo, out, tmp_path):
    script = [PAID | {"then": 'touch "$OUT/begun"; sleep 100'}, PAID | {"ask": "Which?"}, PAID]
    work = task(review={"agent": "judge"}, needs=["find"], prompt="Do {{find.it}}.")
    find = {"run": 'echo it=this > "$EVENTPLAN_OUTPUT"', "outputs": ["it"]}
    plan = repo.plan_file({"find": find, "a": work}, agents=agents(worker=script, judge=APPROVES), max_tokens=200)
    with Cluster(tmp_path / "cluster") as cluster:
        cluster.add_workers("one")
        client = cluster.client
        runner = repo.start("run", plan, "--workers", cluster.url)
        wait_for(lambda: (out / "begun").exists() and repo.project.status().cost)
        runner.kill()
        runner.wait()
        assert waits(repo.project.resume(workers=client)) == [("a", "question")]
        assert waits(repo.project.answer(text="That.", workers=client)) == [(None, "budget")]
        assert repo.project.resume(max_tokens=math.inf, workers=client).cost == 3.0
    repo.project.apply()
    assert repo.read("a") == "1\n2\n3\n"
    assert prompts()[0].startswith("Do this.")


@pytest.mark.parametrize(("error", "turns"), [("Reached maximum budget", 1), ("it broke", 2)])
def test_a_cap_stops_an_agent_that_fails_and_never_reports(repo, error, turns):
    scripts = agents(worker={"sh": WRITE, "say": "I am at work.", "error": error})
    status = repo.run({"fix": task(foreach=["x", "y", "z"])}, agents=scripts, max_cost=1, max_parallel=1)
    assert (len(prompts()), waits(status)) == (turns, [(None, "budget")])


def test_a_turn_that_cost_nothing_is_not_charged_the_sessions_total(repo):
    repo.run({"a": task()}, agents=agents(worker=[{"sh": WRITE, "cost": 1}, {"sh": WRITE, "cost": 0}]))
    assert repo.project.amend(subplan="a", prompt="More.").cost == 1


def test_what_an_agent_spawns_spends_from_its_cap(repo):
    spawn = """printf '[subplans.child]\\nagent = "claude"\\nprompt = "Go."' > "$EVENTPLAN_SPAWN\""""
    status = repo.run({"a": task(max_cost=1)}, agents=agents(worker={"sh": f"{WRITE}; {spawn}", "cost": 1}))
    assert "max_cost of $1.00 is used up" in subplan(status, "a/child").error


def test_the_plans_row_keeps_up_with_each_event_that_it_takes(repo):
    log = repo.project._plans.open(create=True).log
    behind = []

    def compare(plan_id, events):
        taken = [event.version for event in events if event.type in PLAN.types]
        if taken:
            behind.append((events[-1].type, taken[-1] - log.query("SELECT version FROM plans")[0][0]))

    with log.committed.connected_to(compare):
        assert repo.run({"a": task()}, agents=agents(worker=PAID | {"then": "sleep 0.2"})).ok
    assert ("agent_spent", 0) in behind
    assert {versions for _, versions in behind} == {0}
