"""The page, in a real browser 1,024 pixels wide."""

import re

import pytest
from playwright.sync_api import expect

from eventplan import Campaign
from eventplan.delivery.forges.github import GitHub
from tests.browser import MARKUP, file_box, inspect, open_page, open_plan, press, serve, state_is
from tests.support import Repo, after, edit, make_plan, wait_for
from tests.test_agents import AGENTS, agent

HOSTILE_NAME = "<img src=x onerror=alert(1)>\u202e'\".py"
CODE = "".join(f'def f{n}():\n    return "{n}"  # note\n\n' for n in range(30))
SOURCES = pytest.mark.parametrize("source", ["server", "report"])


def test_follow_a_run_take_a_side_go_back_in_time_apply_and_undo(repo, out, page):
    plan = {"a": f"echo working; {after('go')}; {edit(1, 'from a')}", "b": edit(1, "from b")}
    running = repo.start("run", repo.plan_file(plan, checks=["true"]))
    wait_for(repo.project.list)
    open_page(page, repo)
    page.locator(".node.processing[data-subplan=a]").press("Enter")
    expect(page.locator("#output")).to_contain_text("working")
    (out / "go").touch()
    state_is(page, "waiting on a conflict")
    assert running.wait() == 3
    press(page, "Take b")
    state_is(page, "checked, ready to apply")
    page.keyboard.press("Escape")
    expect(page.locator("#details")).to_contain_text("Checks")
    expect(page.locator("#details")).not_to_contain_text("Definition of done")
    expect(page.locator("#chain")).to_contain_text("log verifies")
    inspect(page, "run")

    merged = next(event.version for event in repo.project.events() if event.type == "subplan_merged")
    press(page, "Changes")
    page.locator("#slider").fill(str(merged - 1))
    expect(page.locator("#diff")).to_have_text("No changes.")
    page.keyboard.press("]")
    expect(page.locator("ins")).to_contain_text("from a")
    page.reload()
    expect(page.locator("#version")).to_contain_text(f"event {merged} of")

    press(page, "Latest")
    press(page, "Apply")
    state_is(page, "applied to your files")
    assert repo.line(1) == "from b"
    press(page, "Undo…", "Undo it")
    state_is(page, "undone")
    assert repo.line(1) == "line 1"


def test_resume_and_rerun_conflicts(repo, out, page):
    running = repo.start("run", repo.plan_file({"a": f"{after('go')}; {edit(1, 'a')}", "b": edit(1, "b")}))
    wait_for(repo.project.list)
    wait_for(lambda: "subplan_completed" in repo.types("b"))
    running.kill()
    running.wait()
    (out / "go").touch()
    open_page(page, repo)
    state_is(page, "its runner stopped")
    press(page, "Resume")
    press(page, "Rerun conflicts…", "Rerun")
    state_is(page, "ready to apply")
    assert b"+b" in repo.project.diff()


def test_cancel_retry_and_a_server_that_goes_away(repo, out, page):
    running = repo.start("run", "-c", after("go"))
    wait_for(repo.project.list)
    server, url = serve(repo)
    page.goto(url + "x")
    expect(page.get_by_role("heading")).to_have_text("The token is missing or wrong")
    inspect(page, "token")
    page.goto(url)
    press(page, "Cancel…", "Cancel it")
    assert running.wait() == 1
    server.kill()
    expect(page.locator("#offline")).to_contain_text("does not answer")
    url = serve(repo)[1]
    expect(page.locator("#offline")).to_contain_text("new token")
    inspect(page, "offline")
    page.context.new_page().goto(url)
    expect(page.locator("#offline")).to_be_hidden()
    (out / "go").touch()
    press(page, "Retry")
    state_is(page, "nothing changed")


def test_an_answer_that_is_cut_short_counts_as_no_answer(repo, page):
    repo.run({"a": "true"})
    url = serve(repo)[1]
    page.route("**/page/list*", lambda route: route.fulfill(status=200, body='[{"plan": '))
    page.goto(url)
    expect(page.locator("#offline")).to_contain_text("does not answer")
    page.unroute("**/page/list*")
    state_is(page, "nothing changed")


@SOURCES
def test_review_every_kind_of_change(repo, page, source):
    repo.commit({"src/code.py": CODE, "src/old.py": CODE.upper(), "tool": "", "list.py": "import a\nimport z\n"})
    plan = {
        "top": edit(2, "    return None", "src/code.py") + "; sed -i '1a import b' list.py",
        "bottom": "sed -i '80d' src/code.py; sed -i '1a import c' list.py",
        "chores": "mv src/old.py src/new.py; chmod +x tool; printf '\\0' > logo.png; rm b.txt",
    }
    repo.run(plan, name="Tidy up", merge="structured", checks=["true"])
    repo.project.amend(subplan="chores", command="printf amended > notes.txt")
    open_page(page, repo, source)
    expect(page.locator("#totals")).to_contain_text("7 files")
    for name, badge in {
        "new.py": "renamed from src/old.py",
        "tool": "now executable",
        "logo.png": "binary",
        "b.txt": "deleted",
        "list.py": "merged by syntax",
    }.items():
        expect(file_box(page, name).locator(".heading")).to_contain_text(badge)
    code = file_box(page, "code.py")
    expect(code.locator(".author")).to_have_text(["top", "bottom"])
    expect(code.locator("ins .tk").first).to_have_text("return")
    expect(code.locator(".number.removed[data-n='80']")).to_be_visible()
    inspect(page, f"review-{source}")
    expect(code).not_to_contain_text("f5()")
    press(page, "↓ 20 more")
    expect(code).to_contain_text("f5()")
    press(page, "Side by side")
    expect(file_box(page, "code.py").locator(".line:has(del):has(ins)")).to_have_count(1)
    inspect(page, f"split-{source}")

    page.keyboard.press("v")
    page.reload()
    expect(page.locator("#totals")).to_contain_text("1 seen")
    page.keyboard.press("/")
    page.keyboard.type("bottom")
    expect(page.locator("#tree button")).to_have_count(2)
    page.locator("#file-filter").fill("")
    press(page, "Since the amendment of chores")
    expect(page.locator(".file h2")).to_have_text(["notes.txt"])
    expect(page.locator("ins")).to_contain_text("amendedno line end")
    assert page.get_by_role("button", name="Apply").count() == (source == "server")


def test_nothing_is_cut_off(repo, page):
    repo.run({"many": "mkdir d; for n in $(seq 300); do seq 20 > d/$n; done; seq 1000 > long"})
    open_page(page, repo)
    expect(page.locator("#totals")).to_contain_text("301 files, +7,000")
    assert page.locator(".line").count() < 500
    long = file_box(page, "long")

    def reached_the_end():
        long.evaluate("box => box.scrollIntoView({block: 'end'})")
        return long.locator(".number[data-n='1000']").count()

    wait_for(reached_the_end)


@SOURCES
def test_hostile_text_stays_text_and_the_slider_works(repo, page, source, monkeypatch):
    monkeypatch.setenv("NAME", HOSTILE_NAME)
    plan = {MARKUP: 'echo "$EVENTPLAN_SUBPLAN" | tee "$NAME"'}
    repo.run(plan, name=MARKUP, definition_of_done=MARKUP, checks=["echo checked"])
    open_page(page, repo, source)
    for part in ("#tree", ".file h2"):
        expect(page.locator(part)).to_contain_text(HOSTILE_NAME.replace("\u202e", "\u2039U+202E\u203a"))
    expect(page.locator("ins")).to_contain_text(MARKUP * 2)
    for event in repo.project.events():
        page.locator("#slider").fill(str(event.version))
        expect(page.locator("#version")).to_contain_text(f"event {event.version} of")
        expect(page.locator("ins")).to_have_count(1 if repo.project.diff(at=event.version) else 0)
    assert page.locator("img, b").count() == 0
    press(page, "Run")
    page.get_by_role("button", name="echo checked").press("Enter")
    expect(page.locator("#output")).to_have_text("checked\n")
    page.keyboard.press("j")
    page.locator("#words").fill("ONERROR")
    page.keyboard.press("Enter")
    for part in ("#name", "h2.subplan", "#output", "#timeline", ".match"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    inspect(page, f"hostile-{source}")


def test_drop_restore_amend_edit_rebase_and_branch(repo, page):
    repo.commit({"dos.txt": "one\r\n"})
    repo.run({"a": edit(1, "from a"), "b": "printf 'two\\r\\n' >> dos.txt"}, checks=["true"])
    open_page(page, repo)
    expect(page.locator(".file")).to_have_count(2)
    page.keyboard.press("j")
    press(page, "Drop…")
    press(page, "Drop")
    expect(page.get_by_role("button", name="Since the drop of a")).to_be_visible()
    press(page, "Restore")
    press(page, "Amend…")
    page.get_by_label("A command").fill("exit 7")
    press(page, "Amend")
    expect(page.locator("dialog")).to_contain_text("exit code 7")
    inspect(page, "amend")
    expect(page.locator("#version")).to_contain_text(f"event {repo.project.status().version} of")
    page.get_by_label("A command").fill(edit(2, "amended"))
    press(page, "Amend")
    expect(page.locator("#diff")).to_contain_text("amended")

    press(page, "Whole plan")
    press(page, "Edit dos.txt")
    page.locator("textarea").fill("one\nthree\n")
    inspect(page, "edit")
    press(page, "Save")
    expect(page.locator("#diff")).to_contain_text("three")

    expect(page.get_by_role("button", name="Apply")).to_be_enabled()
    repo.commit({"later": "x"})
    press(page, "Rebase…")
    press(page, "Rebase")
    expect(page.get_by_role("button", name="Since the rebase")).to_be_visible()
    press(page, "Branch…")
    page.get_by_label("Branch", exact=True).fill("tidy")
    press(page, "Make the branch")
    state_is(page, "on the branch tidy")
    repo.git("checkout", "-q", "tidy")
    assert (repo.line(1), repo.line(2), (repo / "dos.txt").read_bytes()) == ("from a", "amended", b"one\r\nthree\r\n")
    assert (repo / "later").exists()


def test_a_result_that_was_not_seen_cannot_be_landed(repo, page):
    repo.run({"a": edit(1, "seen")})
    open_page(page, repo)
    press(page, "Branch…")
    page.get_by_label("Branch", exact=True).fill("tidy")
    repo.project.amend(subplan="a", command=edit(1, "unseen"))
    press(page, "Make the branch")
    expect(page.locator("dialog")).to_contain_text("has changed since you saw it")
    press(page, "Not now")
    expect(page.get_by_role("button", name="Apply")).to_be_disabled()
    press(page, "See what changed")
    expect(page.locator("del")).to_have_text("aseen")
    press(page, "Apply")
    state_is(page, "applied")
    assert repo.project.status().branches == []


def test_amend_by_a_prompt(repo, out, page):
    repo.run({"a": agent("append")}, agents=AGENTS)
    open_page(page, repo)
    page.locator(".writers a").press("Enter")
    press(page, "Amend…")
    page.get_by_label("Or a prompt").fill("Do more.")
    press(page, "Amend")
    expect(page.locator("#diff")).to_contain_text("attempt 2")
    assert "Do more." in (out / "prompt-a-2").read_text()


def test_edit_a_conflict(repo, page):
    repo.run({"a": edit(3, "from a"), "b": edit(3, MARKUP.replace("/", "").replace("'", "").replace('"', ""))})
    open_plan(page, repo)
    expect(page.locator(".sides .base")).to_have_text("line 3\n")
    expect(page.locator("pre.around").first).to_have_text("line 1\nline 2\n")
    inspect(page, "conflict")
    press(page, "Edit the conflicts of b")
    press(page, "Resolve")
    expect(page.locator("dialog")).to_contain_text("still has conflict markers")
    page.locator("textarea").fill(re.sub("(?s)<{7}.*theirs", "both", page.locator("textarea").input_value()))
    press(page, "Resolve")
    press(page, "Apply")
    state_is(page, "applied")
    assert (repo.line(2), repo.line(3), repo.line(4)) == ("line 2", "both", "line 4")


def test_take_settles_only_the_file_of_its_card(repo, page):
    repo.commit({"x": "old\n", "y": "old\n", "z": "old\n"})
    repo.run({"format": "echo formatted | tee x y z", **{name: f"echo own > {name}" for name in "xyz"}})
    open_plan(page, repo)
    expect(page.get_by_role("button", name="Take format")).to_have_count(3)
    card = page.locator(".conflict", has=page.locator("code", has_text="y"))
    card.get_by_role("button", name="Take format").press("Enter")
    expect(page.get_by_role("button", name="Take format")).to_have_count(2)
    wait_for(lambda: not repo.project.status().live)
    assert [conflict["path"] for conflict in repo.project.status().to_json()["conflicts"]] == ["x", "z"]


def test_compare_rivals_and_take_one(repo, page):
    rivals = {"short": {"run": edit(1, "1")}, "long": {"run": edit(1, "22")}}
    repo.run({"race": {"rivals": rivals, "score": "head -1 a.txt"}})
    open_page(page, repo)
    press(page, "Run")
    page.locator(".node").press("Enter")
    expect(page.locator("#rivals tr", has_text="long")).to_contain_text("chosen")
    inspect(page, "rivals")
    page.locator("#rivals tr", has_text="short").get_by_role("link").press("Enter")
    expect(page.locator("ins")).to_have_text("1")
    press(page, "Take short…")
    expect(page.locator("dialog li")).to_have_text(["short: passed, score 1", "long: passed, score 22"])
    press(page, "Take it")
    expect(page.get_by_role("button", name="Take short")).to_be_hidden()
    press(page, "Apply")
    state_is(page, "applied")
    assert repo.line(1) == "1"


def test_one_failure_among_many_comes_first(repo, page):
    repo.commit({f"d/{n}": "" for n in range(100)})
    each = {"foreach": "d/*", "run": 'test "$EVENTPLAN_ITEM" != d/77 || { echo needle; exit 1; }'}
    repo.run(
        {
            "loud": "yes some output | head -c 3000000; echo the end",
            "each": each,
            "last": {"run": "true", "needs": ["each"]},
        }
    )
    open_page(page, repo)
    expect(page.locator(".node")).to_have_count(3)
    expect(page.locator("a.row").first).to_contain_text("each[d/77]")
    page.locator("#trouble .item").first.get_by_role("link", name="each[d/77]").press("Enter")
    expect(page.locator("#output")).to_contain_text("needle")
    inspect(page, "failure")
    page.locator("#words").fill("needle")
    page.keyboard.press("Enter")
    expect(page.locator("#matches a")).to_have_text(["each[d/77] (attempt 1)"])
    page.locator("#counts .errored").press("Enter")
    expect(page.locator("a.row")).to_have_count(1)
    page.locator("#counts .errored").press("Enter")
    page.locator("#name-filter").fill("loud")
    page.locator("a.row").press("Enter")
    expect(page.locator("#output")).to_contain_text("the end")
    assert len(page.locator("#output").inner_text()) < 250_000


@pytest.mark.parametrize("forge", ["github"], indirect=True)
def test_publish_a_plan_and_part_of_a_campaign(repo, page, forge, tmp_path, monkeypatch):
    monkeypatch.setattr(GitHub, "write_limits", ())
    for name, files in {"one": None, "two": None, "odd": {"a.txt": "other\n"}, "bad": {"b": ""}}.items():
        forge.host(Repo.create(tmp_path / name, files), name, "main")
    with Campaign(repo.root) as campaigns:
        campaigns.run(make_plan({"a": edit(1, "x")}, name="Everywhere"), org=forge.owner)
    open_page(page, repo)
    expect(page.locator(".repository").first).to_contain_text("bad")
    expect(page.locator(".group h3")).to_have_text(["Change 1, in 2 repositories", "Change 2, in 1 repository"])
    expect(page.locator(".group ins").first).to_contain_text("x")
    expect(page.locator("#plans a")).to_have_count(1)
    press(page, "Select these, of change 1")
    inspect(page, "campaign")
    press(page, "Publish 2 selected…")
    press(page, "Publish")
    expect(page.locator("#repositories").get_by_role("link", name="pull request")).to_have_count(2)
    assert [len(forge.pulls(name)) for name in ("one", "two", "odd")] == [1, 1, 0]

    page.locator("#repositories").get_by_role("link", name="odd").press("Enter")
    press(page, "Publish…")
    press(page, "Publish")
    state_is(page, "pull request is open")
    assert len(forge.pulls("odd")) == 1
    expect(page.locator("#name")).to_have_text("team/odd: Everywhere")

    page.get_by_role("link", name="its campaign").press("Enter")
    expect(page.locator("#progress")).to_contain_text("2 published")
    page.get_by_label("Select team/one").press("Space")
    press(page, "Close 1 selected…", "Close")
    expect(page.locator("#progress")).to_contain_text("1 closed")
    inspect(page, "campaign-published")
    assert [forge.pulls(name)[0].state for name in ("one", "two")] == ["closed", "open"]
