"""`sync`, `merge` and `close` for one plan, on each forge: every row of the manual's table."""

import json
import random
import threading

import pytest

from eventplan.delivery.forges import client
from tests.forges.front import Front, answer
from tests.forges.shop import BRANCH, REPAIR, Shop
from tests.support import LINES, LONG, Repo, edit, need, wait_for

only_github = pytest.mark.parametrize("forge", ["github"], indirect=True)
stand_ins = pytest.mark.parametrize("forge", ["github", "gitlab"], indirect=True)


@pytest.fixture
def shop(forge, repo, tmp_path):
    forge.host(repo)
    colleague = repo.copy(tmp_path / "colleague")
    colleague.git("config", "user.name", "A Colleague")
    colleague.git("config", "author.name", "A Colleague")
    return Shop(forge, repo, colleague)


def test_a_sync_that_finds_nothing_new_writes_nothing_and_asks_little(shop, forge):
    shop.publish()
    version = shop.project.status().version
    assert shop.sync().version == version
    forge.comment(1, "Why?", path="a.txt", line=1)
    forge.set_check(shop.head, "pending")
    version = shop.sync().version
    forge.asked()
    assert shop.project.sync().version == version
    requests, fetches = forge.asked()
    assert (requests <= 4, fetches) == (True, 0), requests
    assert forge.kind != "github" or forge.unchanged >= requests


def test_status_and_list_say_what_it_waits_for(shop, forge):
    shop.publish()
    assert shop.waits == ("you", [])
    assert shop.project.status().next.startswith("eventplan merge")
    forge.set_check(shop.head, "pending")
    assert "waiting for" in shop.repo.cli("merge", code=4).stdout
    assert shop.waits[0] == "CI"
    forge.set_check(shop.head, "success")
    forge.review(1, "reject")
    forge.comment(1, "\x1b[2JNot here", path="a.txt", line=1)
    shop.sync()
    assert shop.waits == ("reviewer", ["changes were requested by reviewer"])
    comment = shop.repo.json("status")["deliveries"][-1]["comments"][-1]
    assert (comment["author"], comment["path"], comment["line"], comment["trusted"]) == ("reviewer", "a.txt", 1, True)
    shown = shop.repo.cli("status").stdout
    assert "Not here" in shown
    assert "\x1b[2J" not in shown
    assert "waits for reviewer" in shop.repo.cli("list").stdout
    forge.review(1, "approve")
    assert "Would merge" in shop.repo.cli("merge", "--dry-run").stdout
    assert shop.states == ["open"]
    shop.merges()


def test_a_base_that_moves_harmlessly_brings_no_push(shop, forge):
    shop.publish()
    head = shop.head
    shop.push("main", edit(20, "twenty"))
    version = shop.project.status().version
    assert "run again on main" in shop.sync(dry_run=True).note
    assert shop.project.status().version == version
    assert shop.sync().version > version
    assert (shop.head, shop.waits) == (head, ("you", []))
    assert shop.project.publish().ok
    assert shop.head == head
    shop.merges()
    assert shop.read("a.txt", "main")[::19] == ["one", "twenty"]
    shop.repo.git("fetch", "-q", forge.side_door("shop"), "main")
    assert shop.project.verify(commit="FETCH_HEAD").ok
    assert shop.repo.read("a.txt") == LINES


def test_where_the_result_differs_it_is_pushed_with_its_amendment(shop):
    shop.publish({"a": "sed -i s/line/row/ *.txt"})
    shop.project.amend(subplan="a", command=edit(5, "amended"))
    shop.push("main", "echo line > new.txt")
    shop.sync()
    assert (shop.read("new.txt"), shop.read("a.txt")[4]) == (["row"], "amended")
    shop.merges()


def test_a_branch_that_must_be_up_to_date_is_brought_there(shop, forge):
    shop.publish(pull_request={"auto_merge": True})
    forge.require_up_to_date()
    tip = shop.push("main", edit(20, "twenty"))
    wait_for(lambda: shop.sync() and shop.states == ["merged"])
    assert shop.holds(tip)


def test_a_base_that_breaks_the_check_waits_for_its_user(shop):
    shop.publish(pull_request={"auto_merge": True})
    head = shop.head
    shop.push("main", "touch bad")
    shop.repo.cli("sync", code=1)
    assert (shop.head, shop.waits) == (head, ("you", ["its plan has failed"]))
    version = shop.project.status().version
    assert shop.sync().version == version
    shop.push("main", "rm bad")
    shop.repo.cli("sync")
    assert shop.states == ["merged"]


@pytest.mark.parametrize("command", ["sync", "publish"])
def test_what_a_colleague_pushes_is_taken_in_and_the_branch_only_grows(shop, command):
    shop.publish({"a": "sed -i s/line/row/ *.txt"})
    theirs = shop.push(BRANCH, edit(5, "suggested"))
    assert "did not check" in shop.repo.cli("merge", code=4).stdout
    shop.repo.cli(command)
    assert shop.head == theirs
    amendment = shop.project.status().subplans[-1].amendments[0]
    assert amendment.user == shop.colleague.git("log", "-1", "--format=%an")
    shop.push("main", "echo line > new.txt")
    shop.sync()
    shop.project.amend(subplan="a", command=edit(9, "amended"))
    shop.project.publish()
    assert shop.holds(theirs)
    assert (shop.read("new.txt"), shop.read("a.txt")[4:9:4]) == (["row"], ["suggested", "amended"])
    shop.settle()
    shop.merges()


def test_a_push_that_breaks_the_check_is_not_merged_and_not_lost(shop):
    shop.publish(pull_request={"auto_merge": True}, on_failure="drop")
    theirs = shop.push(BRANCH, "touch bad")
    assert not shop.sync().ok
    assert (shop.head, shop.states) == (theirs, ["open"])
    shop.push(BRANCH, "rm bad; touch good")
    assert shop.sync().ok
    assert (shop.states, shop.read("good", "main")) == (["merged"], [])


def test_update_branch(shop, forge):
    shop.publish()
    shop.push("main", edit(20, "twenty"))
    forge.update_branch(1)
    shop.settle()
    theirs = shop.head
    assert [sub.subplan_id for sub in shop.sync().subplans] == ["a"]
    assert shop.head == theirs
    shop.merges()


@only_github
def test_a_commit_of_ours_that_someone_amended(shop):
    shop.publish()
    theirs = shop.push(BRANCH, edit(5, "five"), ("commit", "-q", "--amend", "--no-edit"))
    shop.sync()
    shop.project.amend(subplan="a", command=edit(9, "nine"))
    shop.sync()
    assert shop.holds(theirs)
    assert shop.read("a.txt")[:9:4] == ["one", "five", "nine"]


@only_github
def test_a_conflict_with_the_base_that_someone_settled_on_the_branch(shop, forge):
    shop.publish()
    tip = shop.push("main", edit(1, "uno"))
    theirs = shop.push(
        BRANCH, f"git -c user.email=c@example.com merge -q {tip}; git checkout -q {tip} a.txt; {edit(1, 'both')}"
    )
    assert shop.sync().ok
    assert shop.head == theirs
    shop.merges()
    assert shop.read("a.txt", "main")[0] == "both"


@only_github
def test_a_push_that_the_new_result_collides_with_waits_for_its_user(shop):
    shop.publish({"a": "head -1 b.txt > made"})
    theirs = shop.push(BRANCH, "echo theirs > made")
    shop.sync()
    shop.push("main", "echo other > b.txt")
    shop.repo.cli("sync", code=3)
    assert (shop.head, shop.waits) == (theirs, ("you", ["its plan has conflicts"]))
    shop.project.resolve(take="pushed[1]")
    shop.sync()
    assert shop.read("made") == ["theirs"]
    shop.merges()


@only_github
def test_work_on_the_local_branch_is_left_alone(shop):
    shop.publish({"a": "sed -i s/line/row/ *.txt"})
    shop.repo.git("switch", "-q", BRANCH)
    shop.repo.commit({"mine": ""})
    mine = shop.repo.git("rev-parse", "HEAD")
    shop.push("main", "echo line > new.txt")
    shop.sync()
    assert (shop.read("new.txt"), shop.repo.git("rev-parse", BRANCH)) == (["row"], mine)


def test_nothing_left_to_change_closes_it_and_says_why(shop, forge):
    shop.publish({"a": "sed -i '/^line 1$/d' a.txt"})
    shop.push("main", edit(1, "otherwise"))
    shop.sync()
    shop.sync()
    assert shop.states == ["closed"]
    (said,) = forge.said_by_us(1)
    assert "nothing is left to change" in said


def test_closed_and_reopened(shop, forge):
    shop.publish()
    assert "Would close" in shop.repo.cli("close", "--dry-run").stdout
    shop.repo.cli("close")
    assert (shop.states, shop.waits) == (["closed"], (None, []))
    shop.repo.cli("merge", code=1)
    forge.edit(1, state="open")
    shop.repo.cli("sync", "--all")
    assert shop.waits == ("you", [])
    shop.merges()


def test_a_closed_one_silences_that_same_change_and_no_other(shop, forge):
    def night(version):
        plan = shop.repo.plan_file({"a": f"echo {version} > version"}, name="Edit")
        shop.repo.cli("run", plan)
        shop.repo.cli("publish")
        return shop.states

    night(1)
    forge.edit(1, state="closed")
    shop.push("main", edit(20, "twenty"))
    assert night(1) == ["closed"]
    assert night(2) == ["closed", "open"]
    forge.edit(2, state="closed")
    assert night(1) == night(2) == ["closed", "closed"]


@only_github
def test_a_later_run_takes_over_and_the_earlier_leaves_it_alone(shop):
    for version in "12":
        shop.repo.cli("run", shop.repo.plan_file({"a": f"echo {version} > version"}, name="Edit"))
        shop.repo.cli("publish")
    earlier = shop.project.list()[1].id
    assert "belongs to plan" in shop.repo.cli("close", earlier).stdout
    shop.push("main", "touch new")
    shop.repo.cli("sync", "--all")
    assert (shop.states, shop.read("version")) == (["open"], ["2"])
    assert [one.whose_move for one in shop.project.list()] == ["you", None]


def test_merged_by_hand(shop, forge):
    shop.publish()
    forge.merge(1)
    assert shop.sync().deliveries[-1].state == "merged"
    forge.asked()
    assert "Nothing is open" in shop.repo.cli("sync", "--all").stdout
    assert forge.asked() == (0, 0)


@only_github
@pytest.mark.parametrize("state", ["merged", "closed"])
def test_one_that_ends_while_a_sync_is_at_work_gets_no_successor(shop, forge, state):
    shop.publish(pull_request={"repair_on": ["review"]}, repair=REPAIR)
    forge.comment(1, "say hello")

    def end_it(event):
        if event.type == "feedback_handled":
            forge.merge(1) if state == "merged" else forge.edit(1, state="closed")

    assert shop.project.sync(on_event=end_it).deliveries[-1].state == state
    assert shop.states == [state]


@only_github
@pytest.mark.parametrize("command", ["sync", "publish"])
def test_one_that_was_opened_unheard_and_then_pushed_to(shop, forge, command):
    shop.repo.run({"a": edit(1, "one")}, name="Edit")
    forge.after = lambda method, path: method == "POST" and path.endswith("/pulls") and not runner.kill()
    runner = shop.repo.start("publish")
    assert runner.wait() == -9
    theirs = shop.push(BRANCH, edit(5, "suggested"))
    shop.repo.cli(command)
    assert (shop.states, shop.holds(theirs)) == (["open"], True)
    shop.merges()


def test_a_repository_that_is_gone(shop, forge):
    shop.publish()
    forge.delete("shop")
    status = shop.project.sync()
    assert (status.deliveries[-1].state, "is gone" in status.note) == ("closed", True)


def test_a_review_is_answered_once_and_an_outsider_reaches_no_repair(shop, forge, out):
    shop.publish(pull_request={"repair_on": ["review"]}, repair=REPAIR, secrets=[forge.variable])
    forge.comment(1, "say evil", who="reader", path="a.txt", line=1)
    forge.comment(1, "say worse", who="reader")
    shop.sync()
    assert not (out / "told").exists()
    forge.comment(1, "say $(touch pwned) hello", path="a.txt", line=1)
    assert "repair for 1 comment" in shop.sync(dry_run=True).note
    shop.sync()
    shop.sync()
    assert shop.read("said") == ["say $(touch pwned) hello"]
    assert (out / "told").read_text() == "Comment by reviewer\nFile: a.txt\nLine: 1\nsay $(touch pwned) hello\n"
    assert forge.token not in (out / "env").read_text()
    assert (len(forge.said_by_us(1)), forge.pulls()[0].reviewers) == (1, ["reviewer"])
    shop.push("main", edit(1, "uno"))
    shop.sync()
    assert shop.read("said") == ["say $(touch pwned) hello"]
    assert shop.project.verify().ok


def test_red_ci_is_repaired_within_its_rounds(shop, forge, out):
    shop.publish(pull_request={"repair_on": ["ci"], "auto_merge": True}, repair=REPAIR)
    forge.comment(1, "say unasked", path="a.txt", line=1)
    for word in ("first", "second", "third"):
        forge.set_check(shop.head, "failure", says=f"say {word}")
        shop.sync()
    assert shop.read("said") == ["say first", "say second"]
    assert (shop.waits[0], shop.states, len(forge.said_by_us(1))) == ("you", ["open"], 2)
    forge.set_check(shop.head, "success")
    shop.sync()
    assert shop.states == ["merged"]


@only_github
def test_a_repair_that_breaks_the_check_is_not_pushed(shop, forge):
    shop.publish(pull_request={"repair_on": ["review"]}, repair={"run": "touch bad"})
    head = shop.head
    forge.comment(1, "Please")
    assert shop.sync().ok
    (said,) = forge.said_by_us(1)
    assert (shop.head, "needs a person" in said) == (head, True)


@only_github
def test_a_log_is_bounded_and_the_token_stays_with_the_forge(shop, forge, out):
    elsewhere = Front()
    heard = []
    elsewhere.serve = lambda method, path, headers, body: (
        heard.append(dict(headers)) or (200, {}, b"x" * 10**6 + b"say end")
    )
    forge.repositories["shop"]["logs_at"] = elsewhere.url
    shop.publish(pull_request={"repair_on": ["ci", "review"]}, repair=REPAIR)
    forge.set_check(shop.head, "failure")
    forge.comment(1, "y" * 10**6)
    shop.sync()
    elsewhere.stop()
    assert (shop.read("said"), (out / "told").stat().st_size < 15_000) == (["say end"], True)
    assert len(heard) == 1
    assert forge.token not in json.dumps(heard)


def test_auto_merge_waits_for_ci_to_begin(shop, forge):
    forge.set_check(forge.tip("main"), "success")
    shop.publish(pull_request={"auto_merge": True, "merge_method": "squash", "signoff": True})
    assert "Signed-off-by" in shop.repo.git("log", "-1", BRANCH)
    version = shop.sync().version
    assert shop.waits == ("CI", ["waiting for CI to begin"])
    assert shop.sync().version == version
    forge.set_check(shop.head, "success")
    shop.repo.cli("sync", "--watch", "--every", "0.1")
    assert shop.states == ["merged"]
    if forge.kind == "gitea":
        shop.read("a.txt", "main")
        assert shop.colleague.git("rev-list", "--merges", "FETCH_HEAD") == ""
    else:
        assert forge.repositories["shop"]["merged_by"] == "squash"


def test_a_method_that_the_repository_does_not_allow(shop, forge):
    forge.allow_only_squash()
    shop.publish(pull_request={"merge_method": "merge"})
    assert "does not allow" in shop.repo.cli("merge", code=4).stdout


@stand_ins
def test_a_merge_queue(shop, forge):
    forge.use_a_queue()
    shop.publish(pull_request={"auto_merge": True})
    assert "merge queue" in shop.repo.cli("merge", code=4).stdout
    assert (shop.states, forge.pulls()[0].queued, shop.waits[0]) == (["open"], True, "the forge")
    version = shop.project.status().version
    assert shop.sync().version == version
    forge.merge(1)
    assert shop.sync().deliveries[-1].state == "merged"


def test_a_draft_is_marked_ready(shop, forge):
    shop.publish(pull_request={"draft": True})
    assert "draft" in shop.repo.cli("merge", code=4).stdout
    shop.repo.cli("publish", "--draft", "--ready", code=2)
    shop.repo.cli("publish", "--ready")
    assert (forge.pulls()[0].draft, forge.pulls()[0].title) == (False, "Edit")
    shop.merges()


def test_through_a_fork(shop, forge, monkeypatch):
    monkeypatch.setenv(forge.variable, forge.reader_token)
    shop.repo.run({"a": "sed -i s/line/row/ *.txt"}, name="Edit", pull_request={"fork": True})
    assert shop.project.publish(dry_run=True).preview["action"] == "open"
    assert not [path for _, path in forge.writes() if "fork" in path]
    shop.project.publish()
    first = forge.pulls()[0].head
    assert shop.head is None
    shop.settle = bool
    shop.push("main", "echo line > new.txt")
    shop.project.sync()
    wait_for(lambda: forge.pulls()[0].head != first)
    forge.merge(1)
    assert shop.project.sync().deliveries[-1].state == "merged"
    assert shop.read("new.txt", "main") == ["row"]
    if forge.kind == "gitea":
        forge.api("DELETE", "/repos/reader/shop")


@only_github
def test_a_limit_that_names_no_time_is_waited_out_on_a_timer(shop, forge, monkeypatch):
    shop.publish()
    monkeypatch.setattr(client, "FIRST_PAUSE_SECONDS", 0.2)
    monkeypatch.setattr(client, "TIMER_SECONDS", 0.1)
    limited = iter([answer(403, {"message": "You have exceeded a secondary rate limit."}), answer(429, {})])
    forge.before = lambda *_: next(limited, None)
    assert shop.project.merge().deliveries[-1].state == "merged"


@only_github
@pytest.mark.parametrize("held", ["by a limit", "by a slow answer"])
def test_cancel_reaches_a_sync_that_waits_for_the_forge(shop, forge, held):
    shop.publish()
    asked, done = threading.Event(), threading.Event()

    def hold(*_):
        asked.set()
        return answer(429, {}, {"Retry-After": "3000"}) if held == "by a limit" else done.wait(60) and answer(500)

    forge.before = hold
    runner = shop.repo.start("sync")
    assert asked.wait(60)
    shop.project.cancel()
    assert runner.wait(20) == 1
    done.set()


@only_github
def test_an_imported_plan_is_not_synced_unasked(shop, tmp_path):
    shop.publish()
    shop.project.export(output=tmp_path / "plan.zip")
    shop.colleague.project.import_(tmp_path / "plan.zip")
    done = shop.colleague.project.sync_all()
    assert (done.plans, len(done.skipped)) == ([], 1)


@only_github
def test_what_a_token_cannot_do_is_refused_or_worked_round(shop, forge, caplog):
    shop.publish(pull_request={"reviewers": ["stranger", "reviewer"]})
    assert (forge.pulls()[0].reviewers, 'no reviewer "stranger"' in caplog.text) == (["reviewer"], True)
    forge.scopes = "repo"
    shop.repo.run({"a": "mkdir -p .github/workflows; touch .github/workflows/ci.yml"}, name="CI")
    assert "`workflow` scope" in shop.repo.cli("publish", code=2).stderr


@only_github
def test_a_shallow_clone_stays_shallow_on_the_second_night(shop, forge, tmp_path):
    for number in range(5):
        shop.push("main", f"touch old{number}")
    for night in range(2):
        shop.push("main", f"touch new{night}")
        shop.repo.git("clone", "-q", "--depth=1", f"file://{forge.side_door('shop')}", tmp_path / str(night))
        with Repo(tmp_path / str(night)) as clone:
            clone.git("remote", "set-url", "origin", shop.repo.git("remote", "get-url", "origin"))
            clone.run({"a": f"echo {night} > version"}, pull_request={"branch": BRANCH})
            clone.project.publish()
            kinds = clone.git("cat-file", "--batch-all-objects", "--batch-check=%(objecttype)").split()
    assert (shop.read("version"), shop.states, kinds.count("commit")) == (["1"], ["open"], 4)


def test_the_contract_can_fail(github_contract):
    need(github_contract, "GitHub's OpenAPI description")
    merge = "PUT", "/repos/a/b/pulls/1/merge"
    assert github_contract.faults(*merge, {}, '{"merge_method": "squash"}', answer(200, {"merged": True})) == []
    faults = github_contract.faults(
        *merge, {"odd": ""}, '{"merge_method": "odd"}', answer(200, {"merged": 1, "odd": 1})
    )
    assert len(faults) == 4


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(2 * LONG))
@only_github
def test_weeks_with_real_git(shop, forge, seed):
    """tests/simulation runs far more of these, with a forge in memory."""
    chance = random.Random(seed)
    settings = {"auto_merge": True, "repair_on": ["ci", "review"]}
    forge.set_check(forge.tip("main"), "success")
    if seed % 2:
        forge.require_up_to_date()
    shop.publish({"a": "sed -i s/line/row/ *.txt"}, pull_request=settings, repair=REPAIR)
    theirs = {}
    acts = [
        lambda day: shop.push("main", f"echo line > base{day}.txt"),
        lambda day: shop.push("main", f"touch base{day}"),
        lambda day: theirs.update({day: shop.push(BRANCH, f"echo {day} > theirs{day}")}),
        lambda day: forge.update_branch(1),
        lambda day: forge.comment(1, f"say {day}"),
        lambda day: forge.comment(1, "say evil", who="reader"),
        lambda day: forge.set_check(shop.head, "failure", says=f"say {day}"),
    ]
    troubles = [answer(502), answer(429, {}, {"Retry-After": "0"}), answer(401)]
    for day in range(14):
        for number in range(chance.randint(1, 2)):
            chance.choice(acts)(f"{day}-{number}")
        forge.before = lambda *_: chance.choice(troubles) if chance.random() < 0.04 else None
        shop.repo.cli("sync", "--all", code=None)
        forge.before = lambda *_: None
        assert shop.states == ["open"], "it was merged with CI not green"
        assert all(map(shop.holds, list(theirs.values())[-1:]))
    for _ in range(4):
        forge.set_check(shop.head, "success")
        shop.repo.cli("sync", "--all")
    assert shop.states == ["merged"]
    assert all(shop.holds(commit) and shop.read(f"theirs{day}", "main") == [day] for day, commit in theirs.items())
    shop.read("a.txt", "main")
    assert shop.colleague.sh("git grep -e line -e evil FETCH_HEAD || true") == ""
    assert len(forge.said_by_us(1)) <= REPAIR["rounds"]
    assert shop.project.verify().ok
