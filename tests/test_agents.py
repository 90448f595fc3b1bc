import asyncio
import json
import os
import sys

import mcp
import pytest

from eventplan import EventLog, Plan, SubplanOutput
from tests.fake_model import model_server
from tests.support import EVENTPLAN, ROOT, after, execute, is_running, pid_in, subplan

MODES = ["work", "resolve", "append", "garbage", "exit", "hang", "polite", "refuse", "logged-out", "newer"]
AGENTS = {mode: {"command": [sys.executable, str(ROOT / "tests/fake_agent.py"), mode]} for mode in MODES}
AGENTS["missing"] = {"command": ["no-such-agent"]}


def agent(name, **more):
    return {"agent": name, "prompt": "Do the task.", **more}


def reports(repo, kind):
    return [event.data["detail"] for event in repo.project.events() if event.data.get("kind") == kind]


def test_an_agent_works_under_the_plans_policy(repo, out):
    repo.applied({"a": agent("work")}, agents=AGENTS, definition_of_done="It is made", invariants=["Be brief"])
    assert json.loads(repo.read("made.txt")) == [["allow_once", "reject_once"], "line 2\n", [True] * 3]
    assert not (out / "escaped").exists()
    assert all(text in (out / "prompt-a-1").read_text() for text in ("Do the task.", "It is made", "Be brief"))
    assert [item["allowed"] for item in reports(repo, "permission")] == [True, False, True, False, False, False, True]
    assert (reports(repo, "stop"), reports(repo, "usage")[0]["total_tokens"]) == ([{"reason": "end_turn"}], 3)
    call = repo.project.changes().tool_calls[-1]
    assert (call["tool"], call["title"], call["status"]) == ("edit", "Write made.txt", "completed")
    assert "All done." in repo.logs("a")


def usage_update(**fields):
    return {"sessionUpdate": "usage_update", "used": 5, "size": 9, **fields}


def run_scripted(repo, mode, script):
    command = [*AGENTS[mode]["command"], json.dumps(script)]
    return repo.run({"a": agent("scripted")}, agents={"scripted": {"command": command}})


CONTEXT = {"used": 5, "size": 9}
COST = {"amount": 0.25, "currency": "USD"}
# What an agent sends, and what is recorded.
USAGES = {
    "every-count": (
        {
            "answer": {
                "usage": {
                    "totalTokens": 6,
                    "inputTokens": 5,
                    "outputTokens": 1,
                    "thoughtTokens": 0,
                    "cachedReadTokens": 2,
                    "cachedWriteTokens": 3,
                }
            }
        },
        [
            {
                "total_tokens": 6,
                "input_tokens": 5,
                "output_tokens": 1,
                "thought_tokens": 0,
                "cached_read_tokens": 2,
                "cached_write_tokens": 3,
            }
        ],
    ),
    "none": ({}, []),
    "null": ({"answer": {"usage": None}}, []),
    "not-a-table": ({"answer": {"usage": [3]}}, []),
    "bad-counts": (
        {"answer": {"usage": {"totalTokens": "3", "inputTokens": 2, "outputTokens": -1, "thoughtTokens": True}}},
        [{"input_tokens": 2}],
    ),
    "huge-count": ({"answer": {"usage": {"totalTokens": 10**30}}}, []),
    "cost": ({"updates": [usage_update(cost=COST)]}, [CONTEXT | {"cost": COST}]),
    "bad-updates": (
        {"updates": [usage_update(used="x", size=None), usage_update(cost=COST | {"amount": float("nan")})]},
        [CONTEXT],
    ),
    "running-total": (
        {"updates": [usage_update(cumulativeUsage={"totalTokens": count}) for count in (4, 7)] + [usage_update()]},
        [CONTEXT, CONTEXT, CONTEXT, {"total_tokens": 7}],
    ),
    "total-and-answer": (
        {"updates": [usage_update(cumulativeUsage={"totalTokens": 4})], "answer": {"usage": {"totalTokens": 7}}},
        [CONTEXT, {"total_tokens": 7}],
    ),
    "unknown-update": ({"updates": [{"sessionUpdate": "from_a_later_protocol"}]}, []),
}


@pytest.mark.parametrize("case", USAGES)
def test_sound_usage_is_recorded_and_the_rest_does_no_harm(repo, case):
    script, recorded = USAGES[case]
    status = run_scripted(repo, "append", script)
    assert status.ok, status.subplans
    assert reports(repo, "usage") == recorded
    assert "Traceback" not in repo.logs()


@pytest.mark.parametrize("mode", ["refuse", "exit"])
def test_a_turn_that_fails_still_records_its_tokens(repo, mode):
    status = run_scripted(repo, mode, {"updates": [usage_update(cumulativeUsage={"totalTokens": 4})]})
    assert subplan(status, "a").error.startswith("AgentError")
    assert reports(repo, "usage")[-1] == {"total_tokens": 4}


def test_each_fault_is_a_clear_error_and_loses_no_other_work(repo):
    errors = {
        "garbage": "AgentError: the agent broke the protocol: it wrote b'Welcome",
        "exit": "AgentError: the agent exited in the middle of its turn, with code 7",
        "refuse": "AgentError: the agent stopped before it had finished: refusal",
        "logged-out": "ConfigurationError: the agent is not logged in",
        "newer": "ConfigurationError: the agent speaks version 99",
        "missing": "ConfigurationError: cannot start the agent `no-such-agent`\nHint: install it",
    }
    subplans = {name: agent(name) for name in errors} | {"hang": agent("hang", timeout_seconds=4), "fine": "touch fine"}
    status = repo.run(subplans, agents=AGENTS, max_parallel=2)
    for name, error in (errors | {"hang": "TimeoutError"}).items():
        assert subplan(status, name).error.startswith(error)
    assert repo.project.changes().files == {"fine": "added"}


@pytest.mark.parametrize("mode", ["polite", "hang"])
def test_cancelling_uses_the_protocol_and_then_ends_the_process(repo, out, mode):
    running = repo.start("run", repo.plan_file({"a": agent(mode)}, agents=AGENTS))
    pid = pid_in(out / "pid")
    repo.project.cancel()
    assert (running.wait(), is_running(pid)) == (1, False)
    if mode == "polite":
        assert ((out / "heard").read_text(), reports(repo, "stop")) == ("session/cancel", [{"reason": "cancelled"}])


def test_an_agent_repairs_its_own_work(repo, out):
    check = "grep 'attempt 2' b.txt || { echo missing-$((1 + 1)); exit 1; }"
    repo.applied({"a": agent("append", checks=[check])}, agents=AGENTS, max_retries=1)
    assert repo.read("b.txt") == "b\nattempt 1\nattempt 2\n"
    assert "missing-2" in (out / "prompt-a-2").read_text()
    assert repo.project.verify().ok


def test_an_agent_that_is_rerun_is_given_its_earlier_diff(repo, out):
    repo.applied({"first": "echo first >> b.txt", "a": agent("append")}, agents=AGENTS, on_conflict="rerun")
    assert repo.read("b.txt") == "b\nfirst\nattempt 2\n"
    assert "+attempt 1" in (out / "prompt-a-2").read_text()


GOOD = (
    "final_result",
    {"decisions": ["It is made"], "subplans": [{"name": "make", "run": "touch made"}], "checks": ["test -e made"]},
)
CYCLE = "final_result", {"decisions": [], "subplans": [{"name": "a", "run": "true", "needs": ["a"]}]}


def ask_model(repo, replies, *arguments, **options):
    with model_server(lambda _: replies.pop(0)) as (url, requests):
        goal = "run", "--goal", "Make it", "--model", "openai-chat:scripted"
        return repo.cli(*goal, *arguments, env={"OPENAI_BASE_URL": url}, **options), json.dumps(requests)


def test_a_model_reads_the_project_and_is_corrected(repo, tmp_path):
    repo.write({".gitignore": ".env\n", ".env": "hunter2"})
    (repo / "link").symlink_to(".env")
    reads = [("read_file", {"path": path}) for path in ("a.txt", ".env", "link", "../project/.env")]
    _, sent = ask_model(repo, [*reads, CYCLE, GOOD], "--apply", "--save", tmp_path / "saved.toml", stdin="y\n")
    assert "line 20" in sent and "a -> a" in sent and "hunter2" not in sent
    assert (repo / "made").exists()
    assert Plan.load(tmp_path / "saved.toml").subplans["make"].run == "touch made"
    # The server has gone, so these cannot be asking the model.
    assert next(repo.project.events()).data["proposal"]["answer"]["decisions"] == ["It is made"]
    assert repo.project.replay().decisions[0]["text"] == "It is made"


def test_a_model_without_tools_may_answer_in_text(repo):
    assert "a plan's shape" in ask_model(repo, ["Certainly!"] * 4, "--yes", code=1)[0].stderr
    ask_model(repo, ["Certainly!", json.dumps(GOOD[1])], "--yes", "--apply")
    assert (repo / "made").exists()


def test_nothing_runs_without_a_valid_and_confirmed_plan(repo):
    replies = [CYCLE] * 9
    assert "no valid plan in 4 tries" in ask_model(repo, replies, "--yes", code=1)[0].stderr
    assert len(replies) == 5
    assert "touch made" in ask_model(repo, [GOOD], code=1)[0].stderr
    assert "PROVIDER:NAME" in repo.cli("run", "--goal", "x", "--model", "nonsense", code=2).stderr
    assert repo.project.list() == []


@pytest.mark.parametrize("allow_apply", [False, True])
def test_the_official_mcp_client_drives_a_plan(repo, out, allow_apply):
    arguments = [*EVENTPLAN[1:], "mcp", *["--allow-apply"] * allow_apply]
    server = mcp.StdioServerParameters(command=sys.executable, args=arguments, cwd=repo.root, env=dict(os.environ))
    text = f"[subplans.a]\nrun = '''{after('go')}; echo new > b.txt'''"

    async def drive():
        async with mcp.Client(server) as client:

            async def call(name, **arguments):
                result = await client.call_tool(name, arguments)
                assert not result.is_error, result.content
                return result.structured_content

            tools = {tool.name for tool in (await client.list_tools()).tools}
            assert tools == {
                *("validate", "status", "events", "diff", "logs", "why", "verify"),
                *("run", "resume", "retry", "answer", "resolve", "fork", "drop", "amend", "rebase", "cancel"),
                *(f"campaign_{name}" for name in ("run", "status", "diff", "answer", "control")),
                *["apply", "undo"] * allow_apply,
            }
            assert "did you mean" in (await client.call_tool("validate", {"text": "nme = 1"})).content[0].text
            assert (await call("run", text=text))["live"]
            assert (await call("cancel"))["state"] == "cancelled"
            plan_id = (await call("run", text=text))["id"]
            (out / "go").touch()
            while (await call("status", id=plan_id))["live"]:
                await asyncio.sleep(0.05)
            assert (await call("events", id=plan_id))["events"][-1]["type"] == "execute_complete"
            assert "+new" in (await call("diff", id=plan_id))["patch"]
            assert (await call("drop", subplan="a", wait_seconds=60))["changed"] == []
            await call("drop", subplan="a", restore=True, wait_seconds=60)
            await call("amend", subplan="a", command="touch more", wait_seconds=60)
            assert (await call("rebase", onto="HEAD", wait_seconds=60))["changed"] == ["b.txt", "more"]
            assert list((await call("diff", path=["m*"]))["files"]) == ["more"]
            if allow_apply:
                await call("apply")
            return (await call("why", file="b.txt", line=1))["written_by"]

    assert (asyncio.run(drive()) or {}).get("subplan") == ("a" if allow_apply else None)


def test_mcp_answers_come_as_summaries_and_pages(repo):
    patched = repo.run(
        {"a": "for n in $(seq 200); do seq 300 > f$n; done; head -c 90000 /dev/zero | tr '\\0' x > long"}
    )
    with EventLog(repo.project.store) as log:
        many = execute(
            lambda s: SubplanOutput(error="Odd: x" if s.name == "7" else None), map(str, range(2000)), log=log
        )
    server = mcp.StdioServerParameters(
        command=sys.executable, args=[*EVENTPLAN[1:], "mcp"], cwd=repo.root, env=dict(os.environ)
    )

    async def drive():
        async with mcp.Client(server) as client:

            async def pages(name, **arguments):
                found, offset = [], arguments.pop("offset", None)
                while not found or offset:
                    result = await client.call_tool(name, arguments | {"offset": offset})
                    assert len(result.content[0].text) < 50_000
                    found.append(result.structured_content)
                    offset = found[-1].get("next_offset")
                return found

            assert "summary=true" in client.instructions and "next_offset" in client.instructions
            (summary,) = await pages("status", id=many.plan_id, summary=True)
            assert (summary["states"], summary["subplans"][0]["name"]) == ({"merged": 1999, "errored": 1}, "7")
            listed = await pages("status", id=many.plan_id, offset=0)
            assert [sub["name"] for page in listed for sub in page["subplans"]] == list(map(str, range(2000)))
            assert (await pages("diff", id=patched.id, summary=True))[0]["count"] == 201
            return "".join(page["patch"] for page in await pages("diff", id=patched.id, offset=0))

    assert asyncio.run(drive()) == repo.project.diff(patched.id).decode()
