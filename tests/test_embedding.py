"""The library as a service uses it, and MCP as an agent does."""

import inspect
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from eventplan import Campaign, EventplanError, Plan, Project, SubplanEntry, ValidationError
from tests.agents import WRITE, agents, task
from tests.support import ROOT, Repo, after, edit, is_running, make_plan, pid_in
from tests.test_arguments import tool_refusal, with_mcp

SLOW = {"a": f'echo $$ > "$OUT/pid"; {after("go")}; touch new'}
TYPED = """
from eventplan import Plan, Project, PullRequestEntry, SubplanEntry

plain = Plan(subplans={"a": {"run": "true"}})
typed = Plan(subplans={"a": SubplanEntry(run="true")}, pull_request=PullRequestEntry(draft=True))
started: str = Project().start(typed)
Plan(max_retries="many")
"""


def test_start_returns_at_once_and_leaving_the_block_interrupts_the_run(repo, out):
    with Project(repo.root) as project:
        with pytest.raises(ValidationError, match="no commit"):
            project.start(make_plan(SLOW), base="nowhere")
        plan_id = project.start(make_plan(SLOW))
        assert project.status(plan_id).live
        pid = pid_in(out / "pid")
    assert not is_running(pid)
    assert repo.types()[-1] == "subplan_interrupted"
    (out / "go").touch()
    assert repo.project.resume(plan_id).changed == ["new"]


def test_leaving_the_block_interrupts_a_campaign_on_another_thread(repo, out, tmp_path):
    with ThreadPoolExecutor() as threads, Campaign(repo.root) as campaigns:
        running = threads.submit(campaigns.run, make_plan(SLOW), repo=Repo.create(tmp_path / "one").root)
        pid = pid_in(out / "pid")
    assert isinstance(running.exception(), KeyboardInterrupt)
    assert not is_running(pid)


def test_the_whole_store_is_followed_until_the_project_is_closed(repo):
    with ThreadPoolExecutor() as threads, Project(repo.root) as project:
        stream = project.events(all=True, follow=True)
        ids = [repo.run({"a": "true"}).id for _ in range(2)]
        logged = [event for plan_id in ids for event in repo.project.events(plan_id)]
        assert [next(stream).to_json() for _ in logged] == [event.to_json() for event in logged]
        rest = threads.submit(list, stream)
    assert rest.result() == []
    assert len(repo.cli("events", "--all").stdout.splitlines()) == len(logged)


def test_a_follower_hears_how_the_runs_ended_at_the_close(repo, out):
    with Project(repo.root) as project:
        plan_id = project.start(make_plan(SLOW))
        streams = project.events(all=True, follow=True), project.events(plan_id, follow=True)
        assert [next(stream).type for stream in streams] == ["plan_created"] * 2
        pid_in(out / "pid")
    assert [list(stream)[-1].type for stream in streams] == ["subplan_interrupted"] * 2


def test_a_run_that_has_not_opened_the_store_yet_does_not_outlive_the_close(repo, tmp_path):
    os.mkfifo(slow := tmp_path / "slow.toml")
    with ThreadPoolExecutor() as threads:
        project = Project(repo.root)
        running = threads.submit(project.run, slow)
        with slow.open("w") as plan:
            closing = threads.submit(project.close)
            assert not wait([closing], timeout=0.2).done
            plan.write("subplans.a.run = 'true'")
    assert isinstance(running.exception(), KeyboardInterrupt)


def test_a_plan_is_built_from_typed_names(tmp_path):
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "-c", TYPED]
    found = subprocess.run([*command, "--config-file="], cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r"<string>:(\d+): error", found) == ["7"], found
    assert re.findall(r"(?m)^ {12}(\w+): .* = \.\.\.,", inspect.getsource(Plan)) == list(Plan.model_fields)


def test_a_bad_value_is_one_of_our_errors():
    with pytest.raises(EventplanError, match="Plan: max_retries"):
        Plan(max_retries=-1)
    with pytest.raises(ValidationError, match='unknown key "rn"'):
        SubplanEntry(rn="true")


def test_an_agent_reads_a_failure_and_follows_next(repo):
    async def use(client):
        status = (await client.call_tool("status", {"summary": True})).structured_content
        outputs = [one["output"] for one in status["failures"]]
        while not status["ok"]:
            tool = status["next_tool"]
            status = (await client.call_tool(tool["name"], tool["arguments"] | {"wait_seconds": 60})).structured_content
            outputs += [one["output"] for one in status["failures"]]
        return outputs, status, (await client.call_tool("logs", {"subplan": "flaky"})).structured_content["text"]

    flaky = "echo tried; test $EVENTPLAN_ATTEMPT = 2"
    repo.run({"flaky": flaky, "fine": "touch fine", "guilty": "touch bad"}, checks=["ls bad fine 2>&-; test ! -e bad"])
    outputs, status, logs = with_mcp(repo, use, flags=())
    assert outputs == ["tried\n", "bad\n"]
    assert status["changed"] == ["fine"]
    assert logs.count("tried") == 2


def test_an_agent_approves_raises_a_cap_or_lands_only_if_it_may(repo):
    gated = {"change": edit(1, "one"), "gate": {"needs": ["change"], "approve": "Go on?"}}
    repo.run(gated, max_cost=1.0, apply=True)
    cases = [
        ("answer", {"approve": True}),
        ("campaign_answer", {"approve": True}),
        ("resume", {"max_cost": "inf"}),
        ("campaign_control", {"action": "resume", "max_tokens": 9}),
        ("fork", {"text": "subplans.a.run = 'true'"}),
        ("fork", {"text": "max_cost = 1.0\nsubplans.change.run = 'true'"}),
        ("drop", {"subplan": "gate"}),
    ]

    async def refused(client):
        return [await tool_refusal(client, *case) for case in cases]

    assert all("only a person may" in why for why in with_mcp(repo, refused, flags=()))
    approving = "answer", {"approve": True, "wait_seconds": 60}
    assert "--allow-apply" in with_mcp(repo, lambda client: tool_refusal(client, *approving), ["--allow-approve"])
    with_mcp(repo, lambda client: client.call_tool(*approving), ["--allow-approve", "--allow-apply"])
    assert repo.line(1) == "one"


def test_an_agent_gets_past_no_cap_by_a_fork(repo):
    paid = agents(worker={"sh": WRITE, "cost": 1.0})
    waiting = repo.run({"x": task(), "y": task()}, agents=paid, max_parallel=1, max_cost=1.0)
    repo.project.cancel()
    capped = repo.run({"x": task(max_cost=2.0)}, agents=paid)
    raised = "subplans.x = { agent = 'claude', prompt = 'Do it.', max_cost = 3.0 }"

    async def refused(client):
        cases = {"id": waiting.id}, {"id": capped.id, "text": raised}
        return [await tool_refusal(client, "fork", case) for case in cases]

    first, second = with_mcp(repo, refused, flags=())
    assert ("past a cap" in first, "raise a cap" in second) == (True, True)


def test_next_tool_says_what_to_add_and_names_only_what_is_offered(repo):
    async def use(client):
        tool = (await client.call_tool("status", {})).structured_content["next_tool"]
        assert (tool["name"], tool["fill_in"]) == ("amend", ["command"])
        mended = await client.call_tool("amend", tool["arguments"] | {"command": "mv bad good", "wait_seconds": 60})
        return mended.structured_content

    repo.run({"a": "touch bad"}, checks=["test ! -e bad"])
    status = with_mcp(repo, use, flags=())
    assert (status["next"].split()[1], status["next_tool"]) == ("apply", None)
