"""No flag, field or argument is accepted and ignored. The commands, routes and tools are found, not listed."""

import asyncio
import inspect
import json
import os
import stat
import sys

import mcp
import pytest

from eventplan import Campaign, Project, ValidationError
from eventplan.frontends.cli.dispatch import app
from tests.browser import api, serve
from tests.support import EVENTPLAN, Repo, edit, make_plan, states, wait_for

THREE = {"a": "touch a", "b": "touch b", "c": "touch c"}
only_github = pytest.mark.parametrize("forge", ["github"], indirect=True)


def commands(command=app, words=()):
    yield pytest.param(list(words), command, id=" ".join(words) or "eventplan")
    for name, inner in getattr(command, "all", dict)().items():
        yield from commands(inner, (*words, name))


def options_with_values(command):
    return [one for one in command.params if one.param_type_name == "option" and not one.is_flag]


def parse(*words):
    """As the command line does, but nothing is run."""
    return app.make_context("eventplan", list(words))


def campaign_of_two(repo, tmp_path):
    paths = [Repo.create(tmp_path / name).root for name in ("one", "two")]
    with Campaign(repo.root) as campaigns:
        return campaigns.run(make_plan({"a": "touch new"}), repo=paths)


# The command line


@pytest.mark.parametrize(("words", "command"), list(commands()))
def test_every_command_refuses_two_values_for_one(words, command):
    for option in options_with_values(command):
        first = option.opts[0]
        last = option.opts[-1]
        if option.multiple:
            parse(*words, first, "1", last, "2", "status")
            continue
        attached = f"{last}=2" if last.startswith("--") else f"{last}2"
        for second in ([last, "2"], [attached]):
            with pytest.raises(ValidationError, match=f'{last} is given twice, as "1" and as "2"'):
                parse(*words, first, "1", *second)
    for option in command.params:
        for negation in option.secondary_opts:
            with pytest.raises(ValidationError, match="do not go together"):
                parse(*words, option.opts[0], negation)


@pytest.mark.parametrize(("words", "command"), list(commands()))
def test_every_command_refuses_an_empty_value(words, command):
    lines = [[name, ""] for option in options_with_values(command) for name in option.opts]
    lines += [[f"{name}="] for name, _ in lines if name.startswith("--")]
    lines += [[""] for one in command.params if one.param_type_name == "argument"]
    for line in lines:
        with pytest.raises(ValidationError, match="is empty"):
            parse(*words, *line)


def test_a_value_may_look_like_a_flag_and_may_be_repeated(repo):
    status = repo.json("run", "--name", "--name", "--name=--name", "-ctouch a", "--fail-fast", "--fail-fast")
    assert status["name"] == "--name"


def test_a_refusal_is_json_when_that_is_asked_for(repo):
    error = repo.json("status", "--at", 1, "--at", 2, code=2)["error"]
    assert (error["type"], error["hint"]) == ("ValidationError", "give it one value.")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run -c true --yes", "--yes is for --goal"),
        ("run -yc ''", "-c is empty"),
        ("run -c true --apply --branch b", "--apply and --branch do not go together"),
        ("-C . -C .. run -c true", "-C is given twice"),
        ("--store ../store demo ../demo", "the demo keeps its store"),
        ("report --format markdown --private -o -", "--private is for an HTML report"),
        ("resolve --rerun --path a.txt", "--path is for --take"),
        ("campaign run ../plan.json --repo . --dry-run --workers many", 'unknown workers "many"'),
        ("campaign run ../plan.json --repo . --forge github", "--forge does nothing for ."),
        ("campaign run ../plan.json --repo acme/shop --forge gitea --dry-run", "--forge does nothing for acme/shop"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(repo, line, message):
    repo.plan_file(THREE)
    printed = repo.type(f"eventplan {line}", code=2).stderr
    assert message in printed
    assert "\nHint: " in printed
    assert repo.project.list() == []


@only_github
def test_repositories_that_are_not_on_the_named_forge_are_pointed_out(repo, forge):
    both = ["--repo", ".", "--repo", "acme/shop"]
    done = repo.cli("campaign", "run", repo.plan_file(THREE), *both, "--forge", "github", "--dry-run")
    assert "--forge does nothing for .: not on that forge" in done.stderr


@only_github
def test_publish_says_that_an_open_pull_request_is_not_made_a_draft(repo, forge):
    forge.host(repo)
    repo.run({"a": edit(1, "x")})
    assert "draft" not in repo.cli("publish", "--draft", "--dry-run").stderr
    repo.project.publish()
    assert "is open already, and is not made a draft" in repo.cli("publish", "--draft").stderr


@only_github
def test_a_campaign_says_that_open_pull_requests_are_not_made_drafts(repo, forge):
    forge.host(repo)
    repo.cli("campaign", "run", repo.plan_file(THREE), "--org", forge.owner)
    assert "draft" not in repo.cli("campaign", "publish", "--draft", "--dry-run").stderr
    repo.cli("campaign", "publish")
    assert "are open already, and are not made drafts" in repo.cli("campaign", "publish", "--draft").stderr


def test_the_json_of_a_diff_keeps_to_its_resource(repo, tmp_path):
    Repo.create(tmp_path / "library")
    write = 'touch here "$EVENTPLAN_RESOURCE_LIB/x" "$EVENTPLAN_RESOURCE_LIB/y"'
    repo.run({"a": write}, resources={"lib": {"path": "../library"}})
    assert list(repo.json("diff", "--resource", "lib")["files"]) == ["lib:x", "lib:y"]
    assert list(repo.json("diff", "--resource", "lib", "--path", "/y")["files"]) == ["lib:y"]


def test_drop_takes_several_subplans(repo):
    repo.run(THREE)
    assert repo.json("drop", "--subplan", "a", "--subplan", "b")["changed"] == ["c"]
    assert repo.json("drop", "--subplan", "a", "--subplan", "b", "--restore")["changed"] == ["a", "b", "c"]


def test_resolve_takes_a_side_in_the_files_that_are_named(repo):
    repo.commit({"x": "old\n", "y": "old\n", "z": "old\n"})
    repo.run({"all": "echo all | tee x y z", **{name: f"echo own > {name}" for name in "xyz"}})
    status = repo.json("resolve", "--take", "all", "--path", "x", "--path", "z", code=3)
    assert [conflict["path"] for conflict in status["conflicts"]] == ["y"]


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_a_report_is_private_and_replaces_only_a_report(repo, out, format):
    repo.run(THREE)
    assert "is no report" in repo.cli("report", "--format", format, "-o", "b.txt", code=2).stderr
    assert repo.read("b.txt") == "b\n"
    repo.cli("report", "--format", format, "-o", out / "report")
    assert stat.S_IMODE((out / "report").stat().st_mode) == 0o600
    later = repo.run({"a": "touch later"})
    repo.cli("report", "-o", out / "report")
    assert later.id in (out / "report").read_text()


def test_an_export_holds_private_files_only_on_request_and_verify_says_so(repo, tmp_path):
    repo.write({"untracked": "mine\n"})
    repo.run(THREE)
    for flags, is_partial in (([], True), (["--private"], False)):
        store = tmp_path / f"store{len(flags)}"
        repo.cli("export", "-o", tmp_path / "export", *flags)
        repo.cli("--store", store, "import", tmp_path / "export")
        printed = repo.cli("--store", store, "verify").stdout
        assert ("Its author left out" in printed) == is_partial


def test_a_report_shows_private_lines_only_on_request(repo):
    repo.write({"untracked": "onlymine\n"})
    repo.run({"a": "echo more >> untracked"})
    assert "onlymine" not in repo.cli("report", "-o", "-").stdout
    assert "onlymine" in repo.cli("report", "-o", "-", "--private").stdout


def test_gc_says_which_plans_it_keeps(repo):
    repo.write({"untracked": "mine\n"})
    plan_id = repo.applied({"a": "rm untracked"}).id
    going, _, kept = repo.cli("gc", "--older-than-days", 0).stdout.partition("Kept:\n")
    assert plan_id not in going
    assert plan_id in kept
    assert repo.json("gc", "--older-than-days", 0, "--last-copies", "--yes")["plans"] == [plan_id]


# The library


def text_parameters(owner):
    for name, method in inspect.getmembers(owner, inspect.isroutine):
        if name.startswith("_"):
            continue
        for parameter in inspect.signature(method).parameters.values():
            is_text = str(parameter.annotation).startswith(("str", "StrPath", "Names", "Plan | StrPath"))
            if is_text or parameter.name == "workers":
                yield pytest.param(owner, name, parameter.name, id=f"{owner.__name__}.{name}-{parameter.name}")


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """A store with a plan and a campaign, for calls that are refused and so leave it as it is."""
    folder = tmp_path_factory.mktemp("used")
    with pytest.MonkeyPatch.context() as patch, Repo.create(folder / "project") as repo:
        patch.setenv("EVENTPLAN_CACHE", str(folder / "cache"))
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        patch.delenv("EVENTPLAN_STORE", raising=False)
        repo.campaign = campaign_of_two(repo, folder)
        repo.plan = repo.run(THREE)
        yield repo


@pytest.mark.parametrize(("owner", "method", "name"), [*text_parameters(Project), *text_parameters(Campaign)])
def test_no_method_takes_empty_text_for_none(used, owner, method, name):
    with owner(used.root) as calls, pytest.raises(ValidationError, match=r'is empty|has the id ""'):
        getattr(calls, method)(**({"repo": "a"} if (owner, method) == (Campaign, "drop") else {}) | {name: ""})


def test_an_empty_list_does_not_mean_all(used):
    with Campaign(used.root) as campaigns, pytest.raises(ValidationError, match="`repo` is empty"):
        campaigns.merge(repo=[])
    with pytest.raises(ValidationError, match="`path` is empty"):
        used.project.resolve(take="a", path=[])


def test_an_empty_store_is_not_the_default_one(used):
    for owner in (Project, Campaign):
        with pytest.raises(ValidationError, match="`store` is empty"):
            owner(used.root, store="")


# The routes


@pytest.fixture(scope="module")
def client(used):
    with api(serve(used)[1]) as made:
        made.base_url = made.base_url.copy_with(path="/")
        yield made


def addresses(used, method):
    """Each route's address, with each `what` that it has, and the names that it takes."""
    from eventplan.frontends.web.actions import _ACTIONS, _CAMPAIGN_ACTIONS, Actions
    from eventplan.frontends.web.queries import QUERIES
    from eventplan.frontends.web.screens import Screens
    from eventplan.frontends.web.server import routes

    for route in routes(used.project, Screens(used.project), Actions(used.project)):
        if method not in route.methods:
            continue
        if method == "GET":
            takes = {path: names for path, names in QUERIES.items() if route.path_regex.match(path)}
        elif "plans" in route.path:
            takes = {route.path.replace("{what}", action): {"version", *names} for action, names in _ACTIONS.items()}
        else:
            takes = {
                route.path.replace("{what}", action): {"repo", "versions", *names}
                for action, names in _CAMPAIGN_ACTIONS.items()
            }
        assert takes, f"{route.path} is not in QUERIES"
        for path, names in takes.items():
            yield path.format(id=used.campaign.id if "campaigns" in path else used.plan.id), names


def refusal(answer):
    assert answer.status_code == 400, f"{answer.request.url}: {answer.text[:200]}"
    return answer.json()["error"]


def test_every_route_refuses_a_query_that_it_would_not_use(used, client):
    reading = dict(addresses(used, "GET"))
    every_name = {"unknown"}.union(*reading.values())
    for path, names in reading.items():
        for name in every_name.difference(names):
            assert f"no query parameter `{name}`" in refusal(client.get(f"{path}?{name}=1"))
        for name in names:
            assert "given twice" in refusal(client.get(f"{path}?{name}=1&{name}=2"))
            assert "is empty" in refusal(client.get(f"{path}?{name}="))
    for path, _ in addresses(used, "POST"):
        assert "no query parameter" in refusal(client.post(f"{path}?dry_run=true"))


def test_every_action_refuses_a_field_that_it_would_not_use(used, client):
    from eventplan.frontends.web.bodies import _Options

    samples = {"version": 1, "versions": {"x": 1}, "files": {"x": ""}, "repo": ["x"], "unknown": 1}
    samples |= {"at": 1, "max_cost": "inf", "max_tokens": "inf"}
    for name, field in _Options.model_fields.items():
        samples.setdefault(name, True if field.annotation is bool else "x")
    for path, names in addresses(used, "POST"):
        for name, value in samples.items():
            if name not in names:
                assert f"takes no `{name}`" in refusal(client.post(path, json={name: value}))
                continue
            pair = f'"{name}": {json.dumps(value)}'
            assert "given twice" in refusal(client.post(path, content=f"{{{pair}, {pair}}}"))
            if isinstance(value, str | list):
                assert "is empty" in refusal(client.post(path, json={name: value[:0]}))
    assert used.project.status().version == used.plan.version


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/api/v1/plans/{plan}/cancel", {"subplan": ["a", "b"]}, "takes one `subplan`"),
        ("/api/v1/plans/{plan}/drop", {"subplan": []}, "is empty"),
        ("/api/v1/plans/{plan}/undo", {"subplan": None}, "takes no `subplan`"),
        ("/api/v1/plans/{plan}/resolve", {"subplan": "a", "files": {"a": ""}, "path": "a"}, "choose one way"),
        ("/api/v1/campaigns/{campaign}/publish", {"repo": []}, "is empty"),
        ("/api/v1/campaigns/{campaign}/publish", {"repo": ["one"], "versions": {"two": 1}}, "`repo` does not"),
        ("/api/v1/plans/{plan}/verify?at=1", None, "no query parameter"),
        ("/page/plans/{plan}/changes?rival=x", None, "needs `subplan`"),
        ("/page/plans/{plan}/changes?subplan=a&since=1", None, "for the whole plan"),
        ("/page/plans/{plan}/output?subplan=a", None, "which output"),
    ],
)
def test_a_field_that_would_do_nothing_is_refused(used, client, path, body, message):
    address = path.format(plan=used.plan.id, campaign=used.campaign.id)
    assert message in refusal(client.request("GET" if body is None else "POST", address, json=body))


def test_the_route_drops_several_subplans(repo):
    plan_id = repo.run(THREE).id
    with api(serve(repo)[1]) as client:
        assert client.post(f"/plans/{plan_id}/drop", json={"subplan": ["a", "b"]}).status_code == 202
        wait_for(lambda: not repo.project.status().live)
    assert states(repo.project.status()) == {"a": "dropped", "b": "dropped", "c": "merged"}


# The MCP tools


def with_mcp(repo, use, flags=("--allow-apply", "--allow-publish")):
    arguments = [*EVENTPLAN[1:], "mcp", *flags]
    server = mcp.StdioServerParameters(command=sys.executable, args=arguments, cwd=repo.root, env=dict(os.environ))

    async def drive():
        async with mcp.Client(server) as client:
            return await use(client)

    return asyncio.run(drive())


async def tool_refusal(client, name, arguments):
    result = await client.call_tool(name, arguments)
    assert result.is_error, (name, arguments)
    return result.content[0].text


def required_arguments(schema):
    samples = {}
    for name in schema.get("required", ()):
        shape = schema["properties"][name]
        samples[name] = 1 if shape.get("type") == "integer" else shape.get("enum", ["x"])[0]
    return samples


def test_every_tool_refuses_an_unknown_or_empty_argument(used):
    async def use(client):
        tools = (await client.list_tools()).tools
        for tool in tools:
            assert tool.input_schema["additionalProperties"] is False
            required = required_arguments(tool.input_schema)
            assert "takes no `unknown`" in await tool_refusal(client, tool.name, required | {"unknown": 1})
            for name, shape in tool.input_schema["properties"].items():
                kinds = {one.get("type") for one in shape.get("anyOf", [shape]) if not {"enum", "const"} & set(one)}
                for kind, empty in (("string", ""), ("array", []), ("array", [""])):
                    if kind in kinds:
                        assert f"`{name}` is empty" in await tool_refusal(client, tool.name, required | {name: empty})
        return [tool.name for tool in tools]

    assert "campaign_land" in with_mcp(used, use)


def test_a_tool_refuses_what_it_would_ignore(used):
    cases = [
        ("campaign_land", {"action": "merge", "repos": ["one"]}, 'did you mean "repo"?'),
        ("campaign_land", {"action": "merge", "repo": "[]"}, "`repo` is empty"),
        ("campaign_land", {"action": "merge", "dry_run": True, "wait_seconds": 5}, "does nothing for a dry run"),
        ("campaign_control", {"action": "cancel", "wait_seconds": 5}, "does nothing for cancel"),
        ("run", {"text": "subplans.a.run = 'true'", "dry_run": True}, "takes no `dry_run`"),
        ("status", {"summary": True, "offset": 0}, "does not go with"),
        ("events", {"limit": -1}, "cannot be negative"),
    ]

    async def use(client):
        for name, arguments, message in cases:
            assert message in await tool_refusal(client, name, arguments)

    before = used.project.list()
    with_mcp(used, use)
    assert used.project.list() == before


def test_the_tool_drops_several_subplans(repo):
    repo.run(THREE)
    result = with_mcp(repo, lambda client: client.call_tool("drop", {"subplan": ["a", "b"], "wait_seconds": 60}))
    assert result.structured_content["changed"] == ["c"]
