"""The HTTP API, and the Markdown report."""

import json

import httpx
import pytest
from markdown_it import MarkdownIt

from eventplan import EventLog, PlanError, SubplanOutput
from eventplan.project import plans_of
from tests.browser import MARKUP, api, serve
from tests.support import after, edit, execute, wait_for


def test_requests_need_the_token_the_host_and_the_origin(repo):
    plan_id = repo.run({"a": "touch new"}).id
    url = serve(repo)[1]
    with api(url) as client:
        assert httpx.get(url.partition("?")[0]).status_code == httpx.get(url + "x").status_code == 401
        for headers, code in (
            ({"Authorization": ""}, 401),
            ({"Host": "example.com"}, 403),
            ({"Origin": "http://example.com"}, 403),
        ):
            assert client.post(f"/plans/{plan_id}/apply", headers=headers).status_code == code
        assert not (repo / "new").exists()
        assert client.get(f"/plans/{plan_id}").json() == repo.json("status")
        assert client.get(f"/plans/{plan_id}/diff").content == repo.project.diff()
        answers = [
            client.get("/plans/nothing"),
            client.get(f"/plans/{plan_id}?at=x"),
            client.post(f"/plans/{plan_id}/undo"),
        ]
        answers += [client.post(f"/plans/{plan_id}/apply", content=body) for body in ("{", '{"take": "a"}')]
        assert [(answer.status_code, "error" in answer.json()) for answer in answers] == [
            (code, True) for code in (404, 400, 409, 400, 400)
        ]


def test_the_stream_has_no_gap_or_repeat_across_a_restart(repo, out):
    running = repo.start("run", "-c", after("go"))
    path, seen = f"/plans/{wait_for(repo.project.list)[0].id}/events", []
    for limit in (3, None):
        server, url = serve(repo)
        headers = {"Last-Event-ID": str(seen[-1]["position"])} if seen else {}
        with api(url) as client, client.stream("GET", path, headers=headers) as stream:
            for line in stream.iter_lines():
                seen += [json.loads(line[6:])] if line.startswith("data: ") else []
                if len(seen) == limit:
                    break
        server.kill()
        (out / "go").touch()
    assert running.wait() == 0
    assert seen == [event.to_json() for event in repo.project.events()]


def test_a_client_that_never_reads_does_not_hold_a_run(repo, out):
    log, streams = EventLog(repo.project.store), []
    with api(serve(repo)[1]) as client:

        def executor(status):
            if not streams:
                streams.append(client.send(client.build_request("GET", "/plans/p/events"), stream=True))
            return SubplanOutput()

        assert execute(
            executor, [f"{n:0500}" for n in range(3000)], log=log, plan_id="p", mode="sequential"
        ).all_succeeded
        assert streams[0].status_code == 200


def test_the_markdown_report_has_a_graph_and_no_live_markup(repo):
    repo.run({'a|"]' + MARKUP: "touch new", "b": {"run": "true", "needs": ['a|"]' + MARKUP]}})
    text = repo.project.report(format="markdown")
    assert "```mermaid\nflowchart LR" in text and "s0 --> s1" in text and "added `new`" in text
    assert "<img" not in MarkdownIt().render(text) and "Definition of done" not in text and "&#" not in text


def test_every_action_refuses_a_version_that_has_passed_and_a_bad_body(repo):
    status = repo.run({"a": edit(1, "x")})
    now = repo.project.amend(subplan="a", command=edit(2, "y"))
    bodies = {"apply": {}, "publish": {}, "rebase": {}, "undo": {}, "drop": {"subplan": "a"}}
    bodies["amend"] = {"subplan": "a", "files": {"a.txt": ""}}
    with api(serve(repo)[1]) as client:
        for action, body in bodies.items():
            answer = client.post(f"/plans/{status.id}/{action}", json=body | {"version": status.version})
            assert answer.status_code == 409 and "has changed since you saw it" in answer.json()["error"]
        for action, body in [
            ("drop", {}),
            ("amend", {"subplan": "a"}),
            ("amend", {"subplan": "a", "files": {"../x": ""}}),
            ("amend", {"subplan": "a", "files": {"x": ""}, "command": "true"}),
            ("apply", {"branch": "a\0"}),
        ]:
            assert client.post(f"/plans/{status.id}/{action}", json=body).status_code == 400
    assert repo.project.status().version == now.version


def test_a_change_between_the_look_and_the_lock_is_refused(repo):
    status = repo.run({"a": edit(1, "x")})
    plans_of(repo.project).open().act_only_on({status.id: status.version})
    repo.cli("amend", "--subplan", "a", "-c", edit(1, "unseen"))
    with pytest.raises(PlanError, match="has changed since you saw it"):
        repo.project.apply()
    assert repo.line(1) == "line 1"


def test_an_edit_of_files_from_before_a_rebase_keeps_the_new_base(repo):
    plan_id = repo.run({"a": edit(1, "x")}).id
    old = repo.read("a.txt")
    repo.commit({"a.txt": old + "theirs\n"})
    repo.project.rebase()
    with api(serve(repo)[1]) as client:
        body = {"subplan": "a", "files": {"a.txt": old.replace("line 1\n", "edited\n")}}
        assert client.post(f"/plans/{plan_id}/amend", json=body).status_code == 202
        wait_for(lambda: (status := repo.project.status()).ok and not status.live)
    repo.project.apply()
    assert repo.read("a.txt") == old.replace("line 1\n", "edited\n") + "theirs\n"
