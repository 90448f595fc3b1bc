import json
import shutil
from urllib.parse import urlsplit

import httpx
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect, sync_playwright

from eventplan import EventLog, SubplanOutput
from tests.support import after, edit, execute, need, wait_for

MARKUP = "<img src=x onerror=\"document.title='broken'\"></script><b>bold</b>"
expect.set_options(timeout=30_000)


@pytest.fixture
def page():
    need(chromium := shutil.which("chromium"), "chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        opened, errors = browser.new_page(viewport={"width": 1400, "height": 900}), []
        opened.on("console", lambda message: message.type == "error" and errors.append(message.text))
        opened.on("pageerror", lambda error: errors.append(str(error)))
        yield opened
        assert errors == []
        browser.close()


def serve(repo):
    server = repo.start("serve")
    return server, server.stdout.readline().strip()


def api(url):
    parts = urlsplit(url)
    headers = {"Authorization": f"Bearer {parts.query.removeprefix('token=')}"}
    return httpx.Client(base_url=f"http://{parts.netloc}/api/v1", headers=headers, timeout=60)


def drag_slider(page, share):
    box = page.locator("#slider").bounding_box()
    page.mouse.move(box["x"] + box["width"] - 5, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * share, box["y"] + box["height"] / 2, steps=8)
    page.mouse.up()


def test_follow_a_run_drag_the_slider_resolve_apply_and_undo(repo, out, page):
    running = repo.start(
        "run", repo.plan_file({"a": f"echo working; {after('go')}; {edit(1, 'from a')}", "b": edit(1, "from b")})
    )
    wait_for(repo.project.list)
    page.goto(serve(repo)[1])
    page.locator(".node.processing[data-subplan=a]").click()
    expect(page.locator("#output")).to_contain_text("working")
    (out / "go").touch()
    expect(page.locator("#state")).to_contain_text("execute conflicted")
    assert running.wait() == 3
    expect(page.locator(".sides pre")).to_have_text(["from a\n", "from b\n"])
    page.get_by_role("button", name="Take b").click()
    expect(page.locator("#state")).to_contain_text("execute complete")
    page.keyboard.press("Escape")
    expect(page.locator("#diff")).to_contain_text("+from b")
    expect(page.locator("#chain")).to_contain_text("chain verifies")

    drag_slider(page, 0.1)
    expect(page.locator(".node.queued")).to_have_count(2)
    expect(page.locator("#diff")).to_have_text("No changes.")
    merged = next(event.version for event in repo.project.events() if event.type == "subplan_merged")
    page.locator("#slider").fill(str(merged - 1))
    page.keyboard.press("]")
    expect(page.locator("#diff")).to_contain_text("+from a")
    page.keyboard.press("j")
    assert f"subplan=a&at={merged}" in page.url
    page.reload()
    expect(page.locator("#version")).to_contain_text(f"event {merged} of")
    expect(page.locator("aside h3")).to_have_text("a")

    page.get_by_role("button", name="Latest").click()
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("#state")).to_contain_text("apply complete")
    assert repo.line(1) == "from b"
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#state")).to_contain_text("apply undone")
    assert repo.line(1) == "line 1"


def test_cancel_and_retry_from_the_page(repo, out, page):
    running = repo.start("run", "-c", after("go"))
    wait_for(repo.project.list)
    page.goto(serve(repo)[1])
    page.get_by_role("button", name="Cancel").click()
    assert running.wait() == 1
    (out / "go").touch()
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#state")).to_contain_text("execute complete")


@pytest.mark.parametrize("source", ["server", "report"])
def test_markup_stays_text_and_the_slider_works(repo, page, tmp_path, source):
    repo.run(
        {MARKUP: 'echo "$EVENTPLAN_SUBPLAN" | tee b.txt'},
        name=MARKUP,
        definition_of_done=MARKUP,
        checks=["echo checked"],
    )
    repo.cli("report", "-o", tmp_path / "report.html")
    page.goto(serve(repo)[1] if source == "server" else (tmp_path / "report.html").as_uri())
    page.locator(".node").click()
    for part in ("#name", "aside h3", "#output", "#diff", "#timeline"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    assert page.locator("img, b").count() == 0
    page.keyboard.press("Escape")
    page.get_by_role("button", name="echo checked").click()
    expect(page.locator("#output")).to_have_text("checked\n")
    for event in repo.project.events():
        page.locator("#slider").fill(str(event.version))
        then = repo.project.status(at=event.version)
        expect(page.locator("#version")).to_contain_text(f"event {event.version} of")
        expect(page.locator("#state")).to_contain_text(f"{then.phase} {then.state}")
        assert page.locator(".node").evaluate_all("all => all.map(node => node.classList[1])") == [
            s.state for s in then.subplans
        ]
        expect(page.locator("#diff .added")).to_have_count(1 if repo.project.diff(at=event.version) else 0)


def test_a_large_plan_stays_usable(repo, page):
    subplans = {f"s{n}": {"run": "true", "needs": [f"s{n - 500}"] if n >= 500 else []} for n in range(1999)}
    repo.run({"loud": "yes some output | head -c 10000000; echo the end", **subplans})
    page.goto(serve(repo)[1])
    expect(page.locator(".node.merged")).to_have_count(2000)
    page.keyboard.press("j")
    expect(page.locator("#output")).to_contain_text("the end")
    assert len(page.locator("#output").inner_text()) < 250_000
    drag_slider(page, 0.5)
    expect(page.locator(".node.queued").first).to_be_attached()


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
