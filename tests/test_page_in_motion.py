"""The page under a person's hands, while things change."""

import re
import signal

from playwright.sync_api import expect

from tests.browser import file_box, inspect, open_page, open_plan, press, serve, state_is
from tests.support import after, edit, is_running, pid_in, wait_for

PREFIX = "a/very/long/prefix/that/all/of/them/share/"
# At the very moment of the key, as files still fill and fold around it.
NOTE_WHAT_SHOWS = """addEventListener("keydown", () => {
  const shows = ({ top, bottom }) => bottom > 0 && top < innerHeight;
  const files = [...document.querySelectorAll("#diff .file")].filter((file) => shows(file.getBoundingClientRect()));
  window.showing = files.map((file) => file.dataset.path);
}, true)"""


def hold_and_release(page, target):
    box = target.bounding_box()
    page.mouse.move(box["x"] + 30, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.wait_for_timeout(350)
    page.mouse.up()


def test_clicks_the_wheel_typing_and_ten_tabs_while_500_subplans_run(repo, out, page):
    names = [f"{PREFIX}{number}" for number in range(500)]
    each = {"foreach": names, "run": 'test -e "$OUT/go" || sleep 1'}
    running = repo.start("run", repo.plan_file({"each": each}))
    wait_for(repo.project.list)
    url = serve(repo)[1]
    page.goto(url)
    rows = page.locator("#timeline")
    rows.hover()

    def has_scrolled_far():
        page.mouse.wheel(0, 900)
        return rows.evaluate("list => list.scrollTop") > 3000

    wait_for(has_scrolled_far)
    page.wait_for_timeout(300)
    top = rows.evaluate("list => list.scrollTop")
    for row in (page.locator("a.row").nth(int(top / 24) + down) for down in (2, 4, 6)):
        name = row.locator(".name").get_attribute("title")
        hold_and_release(page, row)
        expect(page.locator("h2.subplan")).to_have_text(name)
    end = row.locator(".name > :last-child")
    assert end.bounding_box()["x"] + end.bounding_box()["width"] <= row.locator(".track").bounding_box()["x"]
    assert rows.evaluate("list => list.scrollTop") == top

    page.locator("#words").press_sequentially("typed while it runs", delay=40)
    expect(page.locator("#words")).to_have_value("typed while it runs")
    expect(page.locator("#words")).to_be_focused()
    page.locator("#counts .processing").press("Enter")
    inspect(page, "running")

    tabs = [page.context.new_page() for _ in range(9)]
    for tab in tabs:
        tab.goto(url)
        state_is(tab, "running")
    (out / "go").touch()
    running.communicate()
    state_is(tabs[-1], "nothing changed")
    expect(page.locator("#counts [aria-pressed=true]")).to_contain_text("0 running")


def test_a_double_click_acts_once_and_no_button_takes_anothers_place(repo, page):
    repo.run({"a": edit(1, "one")})
    open_page(page, repo)
    apply = page.get_by_role("button", name="Apply")
    place = apply.bounding_box()
    apply.dblclick(delay=150)
    state_is(page, "applied to your files")
    expect(apply).to_be_disabled()
    assert apply.bounding_box() == place
    page.mouse.move(0, 0)
    expect(apply).to_be_hidden()
    page.get_by_role("button", name="Undo…").dblclick()
    expect(page.locator("dialog")).to_contain_text("out of your files")
    assert repo.types().count("apply_started") == 1
    assert repo.line(1) == "one"


def test_a_held_apply_does_not_land_what_came_meanwhile(repo, page):
    repo.run({"a": edit(1, "one")})
    open_page(page, repo)
    page.get_by_role("button", name="Apply").hover()
    page.mouse.down()
    version = repo.project.amend(subplan="a", command=edit(2, "unseen")).version
    wait_for(lambda: page.evaluate("import('page/state').then((it) => it.state.view.status.version)") == version)
    page.mouse.up()
    expect(page.locator("#problem")).to_contain_text("has changed since you saw it")
    assert "apply_started" not in repo.types()


def test_each_subplans_editor_has_its_own_draft(repo, page):
    repo.run({"top": edit(1, "top"), "bottom": edit(20, "bottom")})
    open_page(page, repo)
    for name in ("top", "bottom"):
        expect(page.locator("ins")).to_have_count(2)
        page.locator("#diff").get_by_role("link", name=name).first.click()
        expect(page.locator("ins")).to_have_count(1)
        press(page, "Edit a.txt")
        expect(page.locator("textarea")).to_have_value(re.compile(name))
        page.locator("textarea").fill("typed")
        page.keyboard.press("Escape")
        press(page, "Whole plan")


def test_an_edit_outlasts_escape_and_other_amendments_and_goes_to_its_own_subplan(repo, page):
    repo.run({"top": edit(1, "top"), "bottom": edit(20, "bottom")})
    repo.commit({"a.txt": repo.read("a.txt").replace("line 10", "upstream")})
    repo.project.rebase()
    open_page(page, repo)
    press(page, "Since the rebase")
    expect(page.locator("#diff")).to_have_text("No changes.")
    press(page, "Whole plan", "Edit a.txt")
    box = page.locator("textarea")
    text = box.input_value()
    assert [text.splitlines()[n] for n in (0, 9, 19)] == ["top", "upstream", "bottom"]
    box.fill(text.replace("top", "typed"))
    page.keyboard.press("Escape")
    repo.project.amend(subplan="bottom", command=edit(15, "first"))
    repo.project.amend(subplan="bottom", command="echo second > b.txt")
    press(page, "See what changed")
    expect(page.locator("ins")).to_contain_text(["first", "second"])
    press(page, "Edit a.txt")
    expect(page.locator("dialog")).to_contain_text("what you typed before")
    press(page, "Save")
    expect(page.locator("dialog")).to_be_hidden()
    press(page, "Apply")
    state_is(page, "applied")
    assert [repo.line(n) for n in (1, 10, 15, 20)] == ["typed", "upstream", "first", "bottom"]
    assert b"+typed" in repo.project.diff(subplan="top")


def test_the_place_among_150_files_is_kept_and_so_is_what_another_tab_has_seen(repo, page):
    repo.run({"many": "for n in $(seq 100 249); do seq 9 > f$n; done", "one": "touch z"})
    open_page(page, repo)
    page.locator("#file-filter").wait_for()
    wait_for(
        lambda: page.locator("#tree").evaluate("tree => tree.scrollTop = 9999") and page.get_by_title("f200").count()
    )
    box = file_box(page, "f200")
    press(page, "Edit f200")
    page.locator("textarea").fill("edited\n")
    press(page, "Save")
    expect(box).to_contain_text("edited")
    expect(box).to_be_in_viewport()
    box.locator(".writers a").press("Enter")
    expect(page.locator("#totals")).to_contain_text("150 files")
    expect(box).to_be_in_viewport()
    page.go_back()
    expect(page.locator("#totals")).to_contain_text("151 files")
    expect(box).to_be_in_viewport()

    other = page.context.new_page()
    other.goto(page.url)
    other.get_by_label("Seen f100").check()
    page.locator("#diff").evaluate("list => list.scrollTop -= 3000")
    expect(box).not_to_be_in_viewport()
    page.evaluate(NOTE_WHAT_SHOWS)
    page.keyboard.press("v")
    for tab in (page, other):
        expect(tab.locator("#totals")).to_contain_text("2 seen")
    marked = page.locator("#diff .file:has(:checked)").last.get_attribute("data-path")
    assert marked in page.evaluate("window.showing")


def test_one_digit_in_a_long_line_is_marked(repo, page):
    repo.commit({"long": "7" * 25_000 + "1" + "7" * 25_000 + "\n"})
    repo.run({"a": "sed -i s/1/2/ long"})
    open_page(page, repo)
    expect(page.locator("mark")).to_have_text(["1", "2"])
    expect(page.locator("ins mark")).to_be_in_viewport()
    inspect(page, "long-line")


def test_a_conflict_says_what_happened_and_whose_lines_they_are(repo, page):
    repo.commit({f"f{number}": "old\n" for number in range(7)} | {"moved": "some\nlines\nthat stay\n"})
    first = f"{edit(1, 'a')}; rm b.txt; mv moved here; for f in f?; do echo first > $f; done"
    plan = {"a": first, "b": edit(1, "b"), "c": edit(1, "c"), "d": "echo more >> b.txt", "e": "mv moved there"}
    repo.run(plan | {f"s{number}": f"echo own > f{number}" for number in range(7)})
    open_plan(page, repo)
    expect(page.locator("#conflicts")).to_contain_text("a deleted it, and d edited it.")
    expect(page.locator("#conflicts")).to_contain_text("a renamed moved to here, and e renamed moved to there.")
    expect(page.get_by_role("button", name="Edit the conflicts of s6")).to_be_enabled()
    press(page, "Take b")
    cards = page.locator(".conflict", has=page.get_by_role("button", name="Take c"))
    expect(cards.locator(".who > span")).to_have_text(["b", "c"])
    expect(cards).to_contain_text("Discards the side of b.")


def test_the_users_own_side_of_a_conflict_can_be_taken(repo, page):
    repo.run({"a": f"{edit(1, 'plan')}; touch new"})
    repo.sh(edit(1, "mine"))
    repo.project.rebase()
    open_page(page, repo)
    expect(page.locator(".need")).to_contain_text("You edited it, and a edited it.")
    press(page, "Take your own")
    wait_for(lambda: repo.project.status().ok)
    assert repo.project.status().changed == ["new"]


def test_a_check_is_named_as_it_runs_times_out_and_fails_in_apply(repo, out, page):
    check = f"echo looking; {after('go')}; test ! -e mine"
    running = repo.start("run", repo.plan_file({"a": "touch new"}, checks=[check]))
    wait_for(repo.project.list)
    open_page(page, repo)
    expect(page.locator("#moment")).to_contain_text("Running the check echo looking")
    (out / "go").touch()
    assert running.wait() == 0
    repo.write({"mine": ""})
    press(page, "Apply")
    expect(page.locator("#notices")).to_contain_text("It did not land")
    expect(page.locator("#details")).to_contain_text("Checks on what was to land")
    expect(page.locator("#output")).to_contain_text("looking")
    inspect(page, "not-landed")
    repo.run({"a": "touch a", "b": "touch b"}, checks=["test ! -e b || sleep 30"], timeout_seconds=1)
    page.locator("#plans a").nth(1).wait_for()
    page.locator("#plans a").first.press("Enter")
    expect(page.locator("#trouble")).to_contain_text("its timeout of 1 s")
    expect(page.locator("#trouble")).to_contain_text("could not tell which")


def test_the_past_a_report_and_a_dead_runner_are_told_apart(repo, out, page):
    loud = "echo needle $EVENTPLAN_ATTEMPT; yes | head -n 200000; test $EVENTPLAN_ATTEMPT = 2"
    slow = {"run": f'echo $$ > "$OUT/pid"; {after("go")}', "needs": ["loud"]}
    running = repo.start("run", repo.plan_file({"loud": loud, "slow": slow}, max_retries=1))
    pid_in(out / "pid")
    started = next(event.version for event in repo.project.events() if event.type == "subplan_started")
    assert "\nrunning\n" in repo.cli("status", "--at", started).stdout
    open_page(page, repo, "report")
    state_is(page, "▶ running")
    page.locator("#words").fill("needle")
    page.keyboard.press("Enter")
    expect(page.locator("#matches")).to_contain_text("loud (attempt 1), line 1")
    page.locator("#matches a").first.press("Enter")
    expect(page.locator("aside")).to_contain_text("Output of attempt 1")

    running.kill()
    running.wait()
    server, url = serve(repo)
    page.goto(url)
    expect(page.locator("#counts")).to_contain_text("1 interrupted")
    page.locator("a.row", has_text="loud").press("Enter")
    page.locator("#slider").fill(str(started))
    expect(page.locator("#version")).to_contain_text(f"event {started} of")
    expect(page.locator("#output")).to_contain_text("y\ny\n")

    (out / "pid").unlink()
    press(page, "Latest", "Resume")
    pid = pid_in(out / "pid")
    server.send_signal(signal.SIGINT)
    assert "resume" in server.communicate(timeout=30)[1]
    assert not is_running(pid)
    assert repo.types()[-1] == "subplan_interrupted"
