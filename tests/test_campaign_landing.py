"""Campaigns on each forge, through to merged pull requests."""

import itertools
import os
import pty
import time

import pytest

from eventplan import Campaign, EventLog
from eventplan.delivery.forges.github import GitHub
from eventplan.delivery.forges.pace import Pace
from tests.forges.front import answer
from tests.forges.shop import BRANCH, Shop
from tests.support import Repo, edit, make_plan
from tests.test_arguments import tool_refusal, with_mcp

PLAN = {"a": f'env > "$OUT/env$$"; test ! -e a.txt || {{ {edit(1, "x")}; }}'}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(GitHub, "write_limits", ())
    with Repo.create(tmp_path / "home", {}, git=False) as made, Campaign(made.root) as made.campaigns:
        yield made


def host(forge, tmp_path, name, files=None, branch="main"):
    repo = Repo.create(tmp_path / "repos" / name, files)
    forge.host(repo, name, branch)
    return repo


def told(status, field="state"):
    return {one.name.rpartition("/")[2]: getattr(one, field) for one in status.repositories}


def content(forge, repo, name, branch="main"):
    repo.git("fetch", "-q", forge.side_door(name), branch)
    return repo.git("show", "FETCH_HEAD:a.txt").splitlines()


def test_an_organisation_from_run_to_merge(home, forge, tmp_path):
    repos = {name: host(forge, tmp_path, name) for name in ("moved", "red", "old", "locked")}
    repos["trunk"], _ = host(forge, tmp_path, "trunk", branch="trunk"), host(forge, tmp_path, "same", {"b": ""})
    forge.create("empty")
    forge.archive("old")
    forge.set_topics("red", ["web"])
    limited = iter([answer(403, {}, {"Retry-After": "0"}), None, answer(429, {}, {"Retry-After": "0"})])
    forge.before = lambda _, path: answer(401) if "locked.git" in path else next(limited, None)
    campaigns, plan = home.campaigns, make_plan(PLAN, name="Edit", checks=["true"])
    assert list(told(campaigns.run(plan, org=forge.owner, topic="web", match="[lr]*", dry_run=True))) == ["red"]
    status = campaigns.run(plan, org=forge.owner)
    assert told(status) == {"locked": "failed", "moved": "ready", "red": "ready", "same": "unchanged", "trunk": "ready"}
    assert sorted(one["reason"] for one in status.skipped) == ["archived", "empty"] and forge.writes() == []
    assert told(campaigns.publish(dry_run=True), "note")["trunk"].endswith("into trunk") and not forge.pulls("red")

    assert home.project.amend(told(status, "plan_id")["moved"], subplan="a", command=edit(5, "amended")).ok
    assert told(campaigns.publish(repo="red")) == {"red": "published"} and not forge.pulls("moved")
    assert campaigns.publish().counts == {"failed": 1, "unchanged": 1, "published": 3}
    repos["moved"].commit({"a.txt": repos["moved"].read("a.txt") + "theirs\n"})
    repos["moved"].git("push", "-q", forge.side_door("moved"), "main")
    before = forge.tip("eventplan/edit", "red")
    assert campaigns.sync().counts["published"] == 3 and forge.tip("eventplan/edit", "red") == before
    assert content(forge, repos["moved"], "moved", "eventplan/edit")[:5:4] == ["x", "amended"]

    forge.set_check(before, "failure", "red")
    forge.set_check(tip := forge.tip("eventplan/edit", "trunk"), "pending", "trunk")
    notes = told(campaigns.merge(), "note")
    assert notes["red"].endswith("failed") and "waiting for" in notes["trunk"]
    forge.set_check(tip, "success", "trunk")
    assert campaigns.merge().counts["merged"] == 2 and content(forge, repos["trunk"], "trunk", "trunk")[0] == "x"
    assert (
        told(campaigns.close())["red"] == told(campaigns.publish())["red"] == told(campaigns.sync())["red"] == "closed"
    )
    assert [[pull.state for pull in forge.pulls(name)] for name in ("moved", "red", "same")] == [
        ["merged"],
        ["closed"],
        [],
    ]
    assert home.project.verify().ok
    for file in (path for top in ("home", "cache", "out") for path in (tmp_path / top).rglob("*") if path.is_file()):
        assert forge.token.encode() not in file.read_bytes(), file


@pytest.mark.parametrize("forge", ["gitlab"], indirect=True)
def test_merge_asks_first_and_takes_only_what_was_checked(home, forge, tmp_path, monkeypatch):
    repos = {name: host(forge, tmp_path, name) for name in ("fine", "pushed", "amended")}
    status = home.campaigns.run(make_plan(PLAN, name="Edit"), repo=[f"{forge.owner}/{name}" for name in repos])
    assert forge.variable in home.cli("campaign", "publish", env={forge.variable: ""}, code=2).stderr
    home.campaigns.publish()
    for reply, state in (("n", "open"), ("y", "merged")):
        ours, theirs = pty.openpty()
        os.write(ours, f"{reply}\n".encode())
        assert "Merge 1 pull request" in home.start("campaign", "merge", "--repo=fine", stdin=theirs).communicate()[1]
        assert forge.pulls("fine")[0].state == state
        os.close(ours), os.close(theirs)
    repos["pushed"].commit({"unchecked": ""})
    repos["pushed"].git("push", "-qf", forge.side_door("pushed"), "HEAD:eventplan/edit")
    home.project.amend(told(status, "plan_id")["amended"], subplan="a", command="touch more")
    status = home.campaigns.merge()
    assert "did not check" in told(status, "note")["pushed"] and "present result" in told(status, "note")["amended"]
    assert [forge.pulls(name)[0].state for name in repos] == ["merged", "open", "open"]


@pytest.mark.download
def test_killed_at_each_step_it_ends_with_one_pull_request_each(home, gitea, tmp_path):
    repos = {name: host(gitea, tmp_path, name) for name in ("a", "b")}

    def killed_at_each_step(*arguments, then=None):
        """The runner dies when the forge has done what it asked, before it hears so: once for each kind of request."""
        survived, printed = set(), ""
        for kills in itertools.count():

            def kill(method, path):
                step = method, path.replace("/b", "/a", 1).partition("?")[0]
                if step in survived or (method == "GET" and survived):
                    return False
                survived.add(step)
                runner.kill()  # noqa: B023
                return True

            gitea.after = kill
            runner = home.start("campaign", *(then if then and kills else arguments))
            printed += "".join(runner.communicate())
            if runner.returncode != -9:
                assert runner.returncode == 0 and kills and gitea.token not in printed, printed
                return

    urls = [f"--repo={gitea.url}/{gitea.owner}/{name}" for name in repos]
    killed_at_each_step("run", home.plan_file(PLAN, name="Edit", checks=["true"]), *urls, then=["resume"])
    killed_at_each_step("publish")
    repos["a"].commit({"a.txt": repos["a"].read("a.txt") + "theirs\n"})
    repos["a"].git("push", "-q", gitea.side_door("a"), "main")
    killed_at_each_step("sync")
    killed_at_each_step("merge")
    assert home.campaigns.status().counts == {"merged": 2} and home.project.verify().ok
    assert [[pull.state for pull in gitea.pulls(name)] for name in repos] == [["merged"]] * 2
    assert content(gitea, repos["a"], "a")[::20] == ["x", "theirs"]


def test_the_pace_keeps_to_each_limit(monkeypatch):
    clock, sent = [1.0], []
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    pace = Pace(GitHub.write_limits)
    for _ in range(502):
        while seconds := pace.take_turn():
            clock[0] += seconds
        sent.append(clock[0])
    assert sent == [*range(1, 501), 3601, 3602]


only_github = pytest.mark.parametrize("forge", ["github"], indirect=True)


def published(home, forge, tmp_path, names, subplans=PLAN, **settings):
    shops = {name: Shop(forge, home, host(forge, tmp_path, name), name) for name in names}
    home.campaigns.run(make_plan(subplans, name="Edit", **settings), repo=[f"{forge.owner}/{name}" for name in names])
    home.campaigns.publish()
    return shops


def test_a_corrected_plan_reaches_the_pull_requests_and_keeps_what_people_did(home, forge, tmp_path):
    shops = published(home, forge, tmp_path, ["plain", "pushed", "merged"])
    theirs = shops["pushed"].push(BRANCH, edit(5, "suggested"))
    forge.merge(1, "merged")
    home.campaigns.sync()
    home.cli("campaign", "fork", "--plan", home.plan_file({"a": edit(1, "corrected")}, name="Edit"))
    assert shops["plain"].read("a.txt")[0] == "x"
    home.cli("sync", "--all")
    assert [shop.read("a.txt")[0] for shop in shops.values()] == ["corrected", "corrected", "x"]
    assert (shops["pushed"].holds(theirs), shops["pushed"].read("a.txt")[4]) == (True, "suggested")
    assert [shop.states for shop in shops.values()] == [["open"], ["open"], ["merged"]]
    for shop in shops.values():
        shop.settle()
    assert home.campaigns.merge().counts == {"merged": 3}
    assert home.project.verify().ok


@only_github
def test_an_agent_that_may_not_publish_cannot_resume_what_would(home, forge, tmp_path):
    shops = published(home, forge, tmp_path, "ab", pull_request={"max_open": 1})
    home.campaigns.close(repo="a")
    why = with_mcp(home, lambda client: tool_refusal(client, "campaign_control", {"action": "resume"}), flags=())
    assert ("--allow-publish" in why, shops["b"].states) == (True, [])


def test_max_open_holds_some_back_and_an_outage_forgets_none(home, forge, tmp_path):
    shops = published(home, forge, tmp_path, "abc", pull_request={"max_open": 1, "draft": True})
    assert [shop.states for shop in shops.values()] == [["open"], [], []]
    home.cli("sync", "--all")
    events = len(list(EventLog(home.project.store).events()))
    home.cli("sync", "--all")
    assert len(list(EventLog(home.project.store).events())) == events
    home.cli("campaign", "publish", "--ready", "--repo=a")
    assert told(home.campaigns.merge())["a"] == "merged"
    forge.before = lambda *_: answer(401)
    home.cli("sync", "--all", code=1)
    forge.before = lambda *_: None
    home.cli("sync", "--all")
    assert [shop.states for shop in shops.values()] == [["merged"], ["open"], []]
    assert "still open" in home.cli("campaign", "drop", "--repo=b").stderr
    home.cli("sync", "--all")
    assert told(home.campaigns.status()) == {"a": "merged", "c": "published"}


@only_github
def test_retry_takes_up_a_mended_base(home, forge, tmp_path):
    shop = Shop(forge, home, host(forge, tmp_path, "shop", {"a.txt": "line\n", "bad": ""}))
    plan = make_plan(PLAN, name="Edit", checks=["test ! -e bad"])
    assert home.campaigns.run(plan, repo=f"{forge.owner}/shop").counts == {"failed": 1}
    shop.push("main", "rm bad")
    assert home.campaigns.retry().counts == {"ready": 1}


@only_github
def test_a_close_outlasts_a_kill_and_an_outage(home, forge, tmp_path):
    shops = published(home, forge, tmp_path, "ab")
    forge.before = lambda *_: runner.kill() or answer(500)
    runner = home.start("campaign", "close", "--yes")
    assert runner.wait() == -9
    forge.before = lambda *_: answer(500)
    home.cli("sync", "--all", code=1)
    forge.before = lambda *_: None
    home.cli("campaign", "resume")
    assert [shop.states for shop in shops.values()] == [["closed"]] * 2


@only_github
def test_ones_own_private_repositories_are_found_and_forks_are_named(home, forge, tmp_path):
    for name in ("private", "forked"):
        host(forge, tmp_path, name)
    forge.repositories["forked"]["is_a_fork"] = True
    status = home.campaigns.run(make_plan(PLAN), org="writer", dry_run=True)
    assert (list(told(status)), status.skipped) == (["private"], [{"name": "team/forked", "reason": "a fork"}])
