"""One change as many pull requests."""

import pytest

from eventplan import Campaign, ValidationError
from eventplan.delivery.forges.github import GitHub
from tests.forges.shop import REPAIR, Shop
from tests.support import Repo, make_plan, wait_for

only_github = pytest.mark.parametrize("forge", ["github"], indirect=True)
FILES = {f"{folder}/{name}": "old\n" for folder in ("api", "web", "lib") for name in ("a", "b")} | {"top": "old\n"}
OWNERS = "/api/ @reviewer\n/web/ @acme/web\n/lib/ @lib\n"
APPEND = {"edit": 'for file in api/* web/* lib/* top; do echo new >> "$file"; done'}


def needs(first, second):
    return f"! grep -q new {first} || grep -q new {second}"


class Pieces(Shop):
    def settle(self):
        def has_caught_up():
            return all(one.head == self.forge.tip(one.branch) for one in self.forge.pulls() if one.state == "open")

        wait_for(has_caught_up)

    def split(self, subplans=APPEND, checks=("true",), repair=None, **keys):
        more = {"repair": repair} if repair else {}
        self.publish(subplans, {"split": "folder"} | keys, checks=list(checks), **more)

    @property
    def pulls(self):
        return {one.branch.removeprefix("eventplan/edit-"): one for one in self.forge.pulls()}

    @property
    def pieces(self):
        return {one.name: one.state for one in self.project.status().pieces}


@pytest.fixture
def shop(forge, repo, tmp_path):
    owners = "api/.* @reviewer\nweb/.* @acme/web\nlib/.* lib\n" if forge.kind == "gitea" else OWNERS
    repo.commit(FILES | {"CODEOWNERS": owners})
    forge.host(repo)
    return Pieces(forge, repo, repo.copy(tmp_path / "colleague"))


def test_each_owner_gets_a_pull_request_and_all_land(shop):
    checks = [needs("web/a", "lib/a")]
    shop.repo.run(APPEND, name="Edit", checks=checks, pull_request={"split": "owner", "auto_merge": True})
    preview = shop.repo.json("publish", "--dry-run")["preview"]["pieces"]
    assert {one["branch"]: (one["paths"], one["owners"]) for one in preview} == {
        "eventplan/edit-acme-web": (["web/a", "web/b"], ["@acme/web"]),
        "eventplan/edit-lib": (["lib/a", "lib/b"], ["@lib"]),
        "eventplan/edit-reviewer": (["api/a", "api/b"], ["@reviewer"]),
        "eventplan/edit-unowned": (["top"], []),
    }
    assert "only after these have merged: lib" in shop.repo.cli("publish").stdout
    pulls = shop.pulls
    assert set(pulls) == {"lib", "reviewer", "unowned"}
    assert (pulls["reviewer"].reviewers, pulls["lib"].title) == (["reviewer"], "Edit (lib)")
    assert all(one.url in pulls["lib"].body for one in shop.project.status().pieces if one.name == "unowned")
    assert "web/b" not in pulls["lib"].body
    assert shop.repo.cli("diff", "--piece", "@acme/web", "--name-only").stdout.split() == ["web/a", "web/b"]
    assert "0 of 7 files landed" in shop.repo.cli("status").stdout
    assert "7 of 7 files landed" in shop.repo.cli("sync", "--watch", "--every", "0.1").stdout
    assert [shop.read(path, "main") for path in FILES] == [["old", "new"]] * 7
    assert shop.repo.cli("diff", "--piece", "lib", "--name-only").stdout.split() == ["lib/a", "lib/b"]
    assert shop.project.verify().ok


@only_github
def test_only_the_pieces_that_change_are_pushed_again(shop):
    shop.split()
    heads = {name: one.head for name, one in shop.pulls.items()}
    version = shop.sync().version
    assert shop.sync().version == shop.project.publish().version == version
    shop.project.amend(subplan="edit", command="echo amended >> api/a")
    shop.push("main", "echo old > lib/c; echo more > other")
    shop.sync()
    assert {name for name, one in shop.pulls.items() if one.head != heads[name]} == {"api", "lib"}
    assert shop.read("lib/c", "eventplan/edit-lib") == ["old", "new"]
    shop.repo.cli("merge", "--piece", "api")
    shop.project.amend(subplan="edit", command="echo late >> web/a")
    shop.sync()
    shop.repo.cli("merge")
    assert [shop.read(path, "main")[2:] for path in ("api/a", "web/a", "top")] == [["amended"], ["late"], []]


@only_github
def test_pieces_that_pass_only_together_are_one_and_a_rename_is_whole(shop):
    shop.repo.commit({"api/moves": "a file that moves\n"})
    shop.repo.git("push", "-q", shop.forge.side_door("shop"), "main")
    work = {"edit": f"{APPEND['edit']}; mkdir new; git mv api/moves new/moves"}
    shop.split(work, [needs("web/a", "lib/a"), needs("lib/a", "web/a")])
    paths = {one.name: one.paths for one in shop.project.status().pieces}
    assert paths["lib"] == ["lib/a", "lib/b", "web/a", "web/b"]
    assert paths["new"] == ["api/moves", "new/moves"]
    shop.repo.cli("merge", "--piece", "new")
    assert "its earlier result stands" in " ".join(shop.sync().warnings)
    shop.repo.cli("merge")
    assert [shop.read(path, "main") for path in FILES] == [["old", "new"]] * 7


@only_github
def test_a_closed_piece_stays_closed_and_what_it_blocks_is_named(shop):
    shop.split(checks=[needs("web/a", "lib/a")], max_open=1, auto_merge=True)
    assert shop.pieces == {"lib": "open", "api": "waiting", "root": "waiting", "web": "waiting"}
    assert "yet to be opened" in shop.repo.cli("merge", "--piece", "api", code=4).stdout
    shop.forge.edit(1, state="closed")
    shop.repo.cli("close", "--piece", "root")
    shop.push("main", "echo old > lib/c")
    shop.repo.cli("sync", "--watch", "--every", "0.1")
    assert shop.pieces == {"lib": "closed", "api": "merged", "root": "closed", "web": "waiting"}
    assert "The piece lib is closed, which blocks web." in shop.project.status().warnings
    assert len(shop.forge.pulls()) == 2
    assert "Did you mean" in shop.repo.cli("close", "--piece", "wbe", code=2).stderr.replace("did", "Did")


@only_github
def test_a_push_and_a_repair_stay_on_their_own_piece(shop):
    shop.split(repair=REPAIR, repair_on=["review"])
    theirs = shop.push("eventplan/edit-web", "echo theirs >> web/a; echo theirs > lib/theirs")
    shop.forge.comment(shop.pulls["api"].number, "say please")
    pieces = {one.name: one.paths for one in shop.sync().pieces}
    assert (pieces["web"], pieces["api"]) == (["lib/theirs", "web/a", "web/b"], ["api/a", "api/b", "said"])
    assert shop.pulls["web"].head == theirs
    assert shop.read("said", "eventplan/edit-api") == ["say please"]
    shop.repo.cli("merge", "--piece", "web")
    shop.push("main", "sed -i s/theirs/later/ web/a")
    assert shop.sync().ok
    shop.repo.cli("merge")
    assert shop.read("web/a", "main") == ["old", "new", "later"]


@only_github
def test_a_fork_takes_the_pieces_over(shop):
    shop.split()
    shop.repo.cli("merge", "--piece", "api")
    old = shop.sync()
    work = {"edit": APPEND["edit"].replace("new", "newer"), "more": "echo more > api/c; sed -i 1d api/b"}
    shop.project.fork(plan=make_plan(work, name="Edit", checks=["true"], pull_request={"split": "folder"}))
    assert shop.project.publish().files_landed == 1, "api/b has a further change"
    assert len(shop.project.sync_all().plans) == 1
    shop.repo.cli("merge")
    assert [shop.read(path, "main")[1:] for path in ("api/a", "web/a")] == [["new"], ["newer"]]
    assert shop.read("api/b", "main") == ["new"]
    assert len(shop.forge.pulls()) == len(old.pieces) + 1


@only_github
def test_by_subplan_and_by_size(shop):
    def paths(subplans, **keys):
        shop.repo.run(subplans, pull_request=keys)
        return {one["name"]: one["paths"] for one in shop.project.publish(dry_run=True).preview["pieces"]}

    shared = {"one": "echo 1 >> top; touch x", "two": {"run": "echo 2 >> top; touch y", "needs": ["one"]}}
    assert paths(shared | {"three": "touch z"}, split="subplan") == {"one": ["top", "x", "y"], "three": ["z"]}
    assert paths(APPEND, max_files=3) == {
        "part-1": ["api/a", "api/b"],
        "part-2": ["lib/a", "lib/b", "top"],
        "part-3": ["web/a", "web/b"],
    }
    deep = paths({"a": "mkdir -p api/x api/y; touch api/x/1 api/y/1 api/z"}, split="folder")
    assert deep == {"api": ["api/z"], "api-x": ["api/x/1"], "api-y": ["api/y/1"]}


@only_github
@pytest.mark.parametrize(("script", "words"), [("rm", "no CODEOWNERS file"), ("echo web/ nobody >>", "line 4")])
def test_a_missing_or_broken_file_of_owners_is_refused(shop, script, words):
    shop.repo.sh(f"{script} CODEOWNERS")
    shop.repo.commit()
    with pytest.raises(ValidationError, match=words):
        shop.split(split="owner")
    assert not shop.forge.pulls()


@only_github
def test_a_campaigns_pieces_share_its_limit(forge, tmp_path, monkeypatch):
    repos = [Repo.create(tmp_path / name, FILES) for name in ("one", "two")]
    for repo in repos:
        forge.host(repo, repo.root.name)
    wanted = {"split": "folder", "max_open": 3, "auto_merge": True}
    (listed := tmp_path / "repos.txt").write_text("\n".join(repo.git("remote", "get-url", "origin") for repo in repos))
    monkeypatch.setattr(GitHub, "write_limits", ())
    with Campaign(tmp_path) as campaign:
        campaign.run(make_plan(APPEND, name="Edit", pull_request=wanted), repos=listed)
        campaign.publish()
        for _ in range(8):
            assert sum(one.state == "open" for name in ("one", "two") for one in forge.pulls(name)) <= 3
            status = campaign.sync()
    assert [(one.state, one.pieces) for one in status.repositories] == [("merged", {"merged": 4})] * 2


@only_github
def test_pushes_to_one_file_join_their_pieces_and_a_closed_one_holds_up_no_other(shop):
    shop.split(checks=["test ! -e bad"])
    shop.push("eventplan/edit-api", "sed -i '1i first' api/a")
    shop.push("eventplan/edit-lib", "echo theirs > api/theirs")
    shop.sync()
    shop.push("eventplan/edit-web", "echo second > web/second; touch bad")
    assert not shop.sync().ok
    shop.forge.edit(shop.pulls["web"].number, state="closed")
    assert shop.sync().ok
    shop.forge.edit(shop.pulls["web"].number, state="open")
    assert not shop.sync().ok
    shop.push("eventplan/edit-web", "git rm -q bad; echo new >> api/a")
    shop.sync()
    assert shop.pieces == {"api": "open", "lib": "open", "root": "open"}
    shop.repo.cli("merge", "--piece", "api")
    assert [shop.read(path, "main")[0] for path in ("api/a", "web/second")] == ["first", "second"]


@only_github
def test_what_was_closed_lands_neither_by_a_push_nor_by_a_fork(shop):
    shop.split(max_open=3)
    shop.repo.cli("close", "--piece", "web")
    shop.forge.edit(shop.pulls["lib"].number, state="closed")
    shop.push("eventplan/edit-api", "sed -i '1i theirs' lib/a")
    assert {one.name: one.blocked_by for one in shop.sync().pieces}["api"] == ["lib"]
    shop.repo.cli("merge", "--piece", "api", code=4)
    shop.project.fork(plan=make_plan(APPEND, name="Edit"))
    assert "is published in pieces" in shop.repo.cli("publish", code=1).stderr
    old = shop.project.list()[1].id
    shop.project.fork(old, plan=make_plan(APPEND, name="Edit", pull_request={"split": "owner"}))
    opened = [path for one in shop.project.publish().pieces if one.state == "open" for path in one.paths]
    assert sorted(opened) == ["api/a", "api/b", "top"]


@only_github
def test_a_fork_splits_a_pull_request_and_a_late_amendment_is_a_piece(shop):
    shop.publish(APPEND)
    shop.project.fork(plan=make_plan(APPEND, name="Edit", pull_request={"max_files": 4, "auto_merge": True}))
    shop.project.publish()
    assert shop.states == ["closed", "open", "open"]
    shop.project.amend(subplan="edit", command="echo late >> top")
    for number in (2, 3):
        shop.forge.merge(number)
    assert shop.project.sync_all(watch=0.1).ok
    assert shop.read("top", "main") == ["old", "new", "late"]


@only_github
def test_an_approval_stands_while_its_pieces_land(shop):
    wanted = {"split": "folder", "max_open": 1, "auto_merge": True}
    shop.repo.run(APPEND | {"gate": {"needs": ["edit"], "approve": "Go?"}}, name="Edit", pull_request=wanted)
    shop.project.answer(approve=True)
    shop.project.publish()
    assert (shop.sync().waiting, shop.sync().files_landed) == ([], 4)
    assert shop.project.amend(subplan="edit", command="echo more >> top").waiting
