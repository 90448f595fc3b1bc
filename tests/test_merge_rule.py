"""The rule for merging a pull request, on each forge."""

import ssl
import subprocess

import pytest

from eventplan import Campaign
from eventplan.delivery.forges.choosing import Site
from eventplan.delivery.forges.client import Client
from eventplan.delivery.forges.github import GitHub
from eventplan.delivery.forges.records import ForgeError
from eventplan.delivery.remote import Address
from eventplan.domain.errors import ConfigurationError
from tests.forges.front import Front, answer
from tests.support import Repo, make_plan, wait_for

BRANCH = "eventplan/edit"
only_github = pytest.mark.parametrize("forge", ["github"], indirect=True)
only_gitlab = pytest.mark.parametrize("forge", ["gitlab"], indirect=True)


class Shop:
    """One repository with an open pull request of a campaign's, and a colleague's clone of it."""

    def __init__(self, forge, repo, home):
        self.forge, self.repo, self.home, self.campaigns = forge, repo, home, Campaign(home.root)

    def publish(self, run="echo a >> a", check="! (test -e a && test -e b)"):
        plan = make_plan({"a": run}, name="Edit", checks=[check])
        self.campaigns.run(plan, repo=f"{self.forge.owner}/shop")
        (self.member,) = self.campaigns.publish().repositories
        assert self.member.state == "published"

    def push(self, files, branch="main"):
        self.repo.commit(files)
        self.repo.git("push", "-q", self.forge.side_door("shop"), f"HEAD:refs/heads/{branch}")

    def merge(self, **options):
        return self.campaigns.merge(**options).repositories[0]

    def refuses(self, words):
        assert words in self.merge().note
        assert self.forge.pulls()[0].state == "open"

    def merges(self):
        result = self.merge()
        assert (result.state, result.error) == ("merged", None), result.note

    def files(self, branch="main"):
        self.repo.git("fetch", "-q", self.forge.side_door("shop"), branch)
        return self.repo.git("ls-tree", "--name-only", "FETCH_HEAD").split()


@pytest.fixture
def shop(forge, repo, tmp_path, monkeypatch):
    monkeypatch.setattr(GitHub, "write_limits", ())
    forge.host(repo)
    with Repo.create(tmp_path / "home", {}, git=False) as home, (made := Shop(forge, repo, home)).campaigns:
        yield made


def test_a_request_for_changes_stands_until_its_author_approves(shop, forge):
    shop.publish()
    forge.review(1, "reject")
    shop.refuses("changes were requested by reviewer")
    forge.review(1, "comment")
    assert "changes were requested" in shop.merge(dry_run=True).note
    forge.review(1, "approve")
    shop.merges()


def test_another_branch_does_not_get_round_it(shop, forge):
    shop.publish()
    forge.review(1, "reject")
    shop.home.cli("publish", shop.member.plan_id, "--branch", "again")
    shop.refuses("its earlier pull request")


def test_the_checks_must_pass_on_the_merge_with_the_base_as_it_is(shop):
    shop.publish()
    shop.push({"b": ""})
    assert "if the checks pass" in shop.merge(dry_run=True).note
    shop.refuses("checks fail on its merge with main")
    assert "checks fail" in shop.merge(dry_run=True).note
    shop.repo.git("rm", "-q", "b")
    shop.push({"harmless": ""})
    shop.merges()
    assert shop.files() == ["a", "a.txt", "b.txt", "harmless"]
    assert shop.home.project.verify().ok


def test_ci_must_have_begun_and_be_green(shop, forge):
    forge.set_check(forge.tip("main"), "success")
    shop.publish()
    shop.refuses("waiting for CI to begin")
    forge.set_check(forge.tip(BRANCH), "success")
    shop.merges()


def test_green_ci_of_an_earlier_push_does_not_count(shop, forge):
    shop.publish()
    forge.set_check(forge.tip(BRANCH), "success")
    assert shop.merge(dry_run=True).note == "would merge"
    shop.home.project.amend(shop.member.plan_id, subplan="a", command="touch more")
    shop.campaigns.publish()
    shop.refuses("waiting for CI to begin")


def test_an_administrators_bypass_is_not_used(shop, forge):
    shop.publish()
    forge.require_approval()
    shop.refuses("approv")
    forge.review(1, "approve")
    shop.merges()


def test_a_switched_default_branch_brings_none_of_its_commits(shop, forge):
    shop.publish()
    shop.push({"unreleased": ""}, "develop")
    forge.set_default_branch("develop")
    shop.campaigns.sync()
    shop.merges()
    assert shop.files() == ["a", "a.txt", "b.txt"]


def test_one_that_was_given_another_base_is_not_merged_until_it_is_synced(shop, forge):
    shop.repo.git("push", "-q", forge.side_door("shop"), "HEAD:refs/heads/stable")
    shop.push({"unreleased": ""})
    shop.publish()
    forge.edit(1, base="stable")
    shop.refuses("is now for stable")
    shop.campaigns.sync()
    shop.merges()
    assert shop.files("stable") == ["a", "a.txt", "b.txt"]


@pytest.mark.parametrize("how", [["merge", "-q", "--no-edit"], ["cherry-pick"]])
@pytest.mark.parametrize("command", ["sync", "merge"])
def test_a_change_that_is_in_the_base_already_does_not_land_twice(shop, forge, how, command):
    shop.publish()
    shop.repo.commit({"first": ""})
    shop.repo.git("fetch", "-q", forge.side_door("shop"), BRANCH)
    shop.repo.git(*how, "FETCH_HEAD")
    shop.push({})
    assert getattr(shop.campaigns, command)().counts == {"merged": 1}
    shop.campaigns.merge()
    shop.files()
    assert shop.repo.git("show", "FETCH_HEAD:a") == "a"


def test_a_base_that_moves_at_the_last_moment_is_checked_and_said(shop, forge):
    shop.publish()
    pushed = []

    def before(method, path):
        if method != "GET" and path.endswith("/merge") and not pushed:
            pushed.append(shop.push({"b": ""}))

    forge.before = before
    wait_for(lambda: shop.merge().state == "merged")
    assert "Checks fail there" in shop.campaigns.status().repositories[0].error
    assert "other files than had been checked" in shop.home.cli("status", shop.member.plan_id).stdout


def test_a_later_pull_request_from_the_same_branch_is_not_taken_for_ours(shop, forge):
    shop.publish()
    forge.merge(1)
    shop.repo.run({"a": "touch theirs"}, name="Edit")
    assert shop.repo.project.publish().deliveries[-1].branch == BRANCH
    assert shop.campaigns.close().counts == {"merged": 1}
    assert forge.pulls()[1].state == "open"


def test_a_repository_that_was_renamed_is_followed(shop, forge):
    shop.publish()
    forge.rename("shop", "store")
    shop.merges()


def test_a_repository_that_allows_only_squashing(shop, forge):
    shop.publish()
    forge.allow_only_squash()
    shop.merges()
    if forge.kind == "github":
        assert forge.repositories["shop"]["merged_by"] == "squash"


@pytest.mark.download
@pytest.mark.parametrize("forge", ["gitea"], indirect=True)
def test_a_warning_is_a_success(shop, forge):
    shop.publish()
    forge.set_check(forge.tip(BRANCH), "warning")
    shop.merges()


@only_github
@pytest.mark.parametrize("fine_grained", [False, True])
def test_a_run_gives_way_only_to_a_later_one_of_its_own_workflow(shop, forge, fine_grained):
    shop.publish()
    forge.repositories["shop"]["fine_grained"] = fine_grained
    forge.add_run(forge.tip(BRANCH), "cancelled", workflow=1)
    forge.add_run(forge.tip(BRANCH), "success", workflow=2)
    forge.add_run(forge.tip(BRANCH), "skipped", workflow=1)
    forge.add_run(forge.tip(BRANCH), "success", workflow=1, event="push")
    shop.refuses("failed")
    forge.add_run(forge.tip(BRANCH), "success", workflow=1)
    shop.merges()


@only_github
def test_rulesets_are_kept(shop, forge):
    shop.publish()
    forge.repositories["shop"]["rules"] = [{"type": "merge_queue"}]
    shop.refuses("merge queue")
    forge.repositories["shop"]["rules"] = [{"type": "required_linear_history"}]
    shop.merges()
    assert forge.repositories["shop"]["merged_by"] == "squash"


@only_gitlab
def test_a_role_that_may_not_merge_is_no_bad_token(shop, forge):
    shop.publish()
    forge.repositories["shop"]["maintainers_only"] = True
    shop.refuses("Maintainer")


@pytest.mark.parametrize(
    ("remote", "given", "api", "web"),
    [
        ("ssh://git@ssh.github.com:443/o/r", (None, None), "https://api.github.com", "https://github.com"),
        ("git@acme.ghe.com:o/r", (None, None), "https://api.acme.ghe.com", "https://acme.ghe.com"),
        ("https://github.com/o/r", (None, "https://api.github.com"), "https://api.github.com", "https://github.com"),
        ("git@work.alias:o/r", ("github", None), "https://api.github.com", "https://github.com"),
    ],
)
def test_the_token_goes_only_to_the_forges_own_address(tmp_path, monkeypatch, remote, given, api, web):
    (tmp_path / "config").write_text("Host work.alias\nHostName github.com\n")
    (tmp_path / "ssh").write_text(f'#!/bin/sh\nexec /usr/bin/ssh -F {tmp_path}/config "$@"\n')
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    site = Site.choose(*given, [Address.of(remote)])
    assert (GitHub(site.url, "token", paced=False).api_at(site.url), site.web_url) == (api, web)
    with pytest.raises(ConfigurationError, match="may be an alias"):
        Site.choose("github", None, [Address.of("git@unknown-alias:o/r")])


def test_a_companys_own_authority_is_trusted(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    making = "req -x509 -newkey rsa:2048 -nodes -subj /CN=forge -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *making.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    front = Front(context)
    front.serve = lambda *_: answer(200, {})
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(ForgeError, match="no answer"):
        Client(front.url, "a-token", "TOKEN", {}).send("GET", "/")
    # This is how OpenSSL finds the system's store.
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert Client(front.url, "a-token", "TOKEN", {}).send("GET", "/").status == 200
    front.stop()
