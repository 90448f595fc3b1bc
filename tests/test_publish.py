"""One suite against three forges: a real Gitea, and stand-ins for GitHub and GitLab."""

import html
import os
import re
import signal

import pytest
from markdown_it import MarkdownIt

from eventplan import ConfigurationError, MergeConflictError, PlanError, ValidationError
from eventplan.delivery.forges.choosing import Site
from eventplan.delivery.remote import Address
from tests.forges.front import answer
from tests.support import Repo, edit, wait_for

TWO = {"a": edit(1, "one"), "b": "echo new > new.txt"}
only_github = pytest.mark.parametrize("forge", ["github"], indirect=True)


@pytest.fixture
def shop(repo, forge):
    forge.host(repo)
    repo.settings = {"name": "Tidy up", "checks": ["true"], "pull_request": {"branch": "b"}}
    return repo


def opening(method, path):
    return method == "POST" and re.search("/(pulls|merge_requests)$", path)


def someone_pushes(shop, forge, *how):
    folder = shop.root.parent / f"other-{os.urandom(3).hex()}"
    shop.git("clone", "-q", "-b", "b", forge.side_door("shop"), folder)
    other = Repo(folder)
    other.write({"theirs": ""})
    other.git("add", "-A")
    other.git("commit", "-q", *how)
    other.git("push", "-qf")
    return other.git("rev-parse", "HEAD")


def test_a_pull_request_is_opened_once_and_then_kept_up_to_date(shop, forge):
    wanted = {"branch": "b", "body": "Please *read* this.", "labels": ["chore"], "reviewers": ["reviewer"]}
    shop.run(TWO, pull_request=wanted, checks=[f"echo ${forge.variable}"])
    shop.sh("git config credential.helper 'store --file=.git/kept'")
    done = shop.cli("publish", "--draft")
    (pull,), (delivery,) = forge.pulls(), shop.json("status")["deliveries"]
    assert (pull.branch, pull.base, pull.draft, pull.labels, pull.reviewers) == (
        "b",
        "main",
        True,
        ["chore"],
        ["reviewer"],
    )
    assert pull.title.endswith("Tidy up") and delivery["url"] in done.stdout
    assert all(
        text in pull.body for text in ("Please *read* this.", "`new.txt`", "✅ Passed", "**`a`** changed 1 file")
    )
    assert shop.project.verify(head=re.search("[0-9a-f]{64}", pull.body)[0]).ok
    assert (delivery["kind"], delivery["state"], delivery["checked"]) == ("pull_request", "complete", True)
    assert forge.tip("b") == shop.git("rev-parse", "b") == delivery["commit"] and shop.line(1) == "line 1"
    assert "Already published" in shop.cli("publish").stdout

    forge.edit(1, body=f"A note of mine.\n\n{pull.body}")
    shop.follow(shop.cli("drop", "--subplan", "b").stdout)
    (pull,) = forge.pulls()
    assert pull.body.startswith("A note of mine.") and "`b`: dropped" in pull.body and pull.draft
    assert shop.git("diff", "--name-only", "main", forge.tip("b")) == "a.txt" and shop.project.verify(commit="b").ok
    kept = b"".join(path.read_bytes() for path in (shop / ".git").rglob("*") if path.is_file())
    assert forge.token.encode() not in kept and forge.token not in shop.logs() + done.stdout + done.stderr


@pytest.mark.parametrize("how", [["-m", "Mine"], ["--amend", "--no-edit"]])
def test_someone_elses_work_on_the_branch_stays(shop, forge, how):
    shop.run(TWO)
    shop.project.publish()
    theirs = someone_pushes(shop, forge, *how)
    shop.project.publish()
    assert forge.tip("b") == theirs
    shop.run(TWO)
    assert "did not make" in shop.cli("publish", code=3).stderr
    assert forge.tip("b") == theirs


def test_so_does_a_push_between_our_look_and_ours(shop, forge):
    shop.run(TWO)
    shop.project.publish()
    shop.project.drop(subplan="a")
    theirs = []

    def before(method, path):
        if "git-receive-pack" in path and not theirs:
            theirs.append(someone_pushes(shop, forge, "-m", "Mine"))

    forge.before = before
    with pytest.raises(MergeConflictError, match="just pushed"):
        shop.project.publish()
    assert forge.tip("b") == theirs[0]


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_runner_that_dies_before_the_forges_answer_leaves_one_pull_request(shop, forge, when):
    shop.run(TWO, pull_request={"branch": "b", "labels": ["chore"]})

    def kill(method, path):
        if opening(method, path) and forge.tip("b"):
            running.send_signal(signal.SIGKILL)
            return answer(500)

    setattr(forge, when, kill)
    running = shop.start("publish")
    assert running.wait() == -signal.SIGKILL
    setattr(forge, when, lambda *_: None)
    shop.follow(shop.cli("status").stdout)
    assert [pull.labels for pull in forge.pulls()] == [["chore"]] and shop.project.status().ok


@only_github
def test_an_answer_that_is_lost_opens_no_second_one(shop, forge):
    shop.run(TWO)
    forge.after = opening
    assert shop.project.publish().deliveries[-1].url and len(forge.pulls()) == 1


def test_one_that_was_closed_is_not_opened_again(shop, forge):
    shop.run(TWO)
    shop.project.publish()
    forge.edit(1, state="closed")
    pushed = forge.tip("b")
    for _ in range(2):
        assert "was closed" in shop.cli("publish").stdout
        assert [(one.state, bool(one.url)) for one in shop.project.status().deliveries] == [("closed", True)]
        shop.run(TWO)
    assert ([pull.state for pull in forge.pulls()], forge.tip("b")) == (["closed"], pushed)


def test_after_a_merge_only_a_new_change_gets_a_new_one(shop, forge):
    shop.run(TWO)
    shop.project.publish()
    forge.merge(1)
    assert shop.project.publish().deliveries[-1].state == "merged"
    shop.git("pull", "-q", forge.side_door("shop"), "main")
    assert shop.project.status().behind == 0 and shop.project.why("a.txt", 1).subplan == "a"
    shop.run({"more": "touch more"})
    shop.project.publish()
    assert [pull.state for pull in forge.pulls()] == ["merged", "open"]


@pytest.mark.parametrize("status", [403, 429])
@only_github
def test_it_waits_when_it_is_told_to(shop, forge, status):
    shop.run(TWO)
    refusals = [answer(status, {"message": "Slow down"}, {"Retry-After": "1"})]
    forge.before = lambda *request: opening(*request) and refusals and refusals.pop()
    assert "pause of 1 s" in shop.cli("publish").stderr and len(forge.pulls()) == 1


def test_what_is_missing_is_said_before_anything_is_pushed(shop, forge, monkeypatch):
    before = shop.run(TWO)
    tokens = {"": "is not set", "wrong": "does not accept", "two words": "character"}
    for token, said in (tokens | {forge.reader_token: "may not push", forge.scopeless_token: "scope"}).items():
        with monkeypatch.context() as patch, pytest.raises(ConfigurationError, match=said):
            patch.setenv(forge.variable, token)
            shop.project.publish()
    with pytest.raises(ConfigurationError, match="no remote named"):
        shop.project.publish(remote="upstream")
    with pytest.raises(ValidationError, match="to merge into"):
        shop.project.publish(branch="main")
    shop.git("remote", "add", "gone", f"{forge.url}/{forge.owner}/gone.git")
    with pytest.raises(ConfigurationError, match="no repository"):
        shop.project.publish(remote="gone")
    forge.archive()
    assert "archived" in shop.cli("publish", code=2).stderr
    assert (forge.tip("b"), shop.git("branch", "--list", "b"), shop.project.status().head) == (None, "", before.head)


@only_github
def test_nothing_is_published_that_failed_or_is_empty_or_is_a_dry_run(shop, forge):
    shop.run({"a": "false"})
    shop.cli("publish", code=1)
    shop.run({"a": "true"})
    assert "nothing to publish" in shop.cli("publish").stdout and forge.requests == []
    before = shop.run(TWO)
    assert "Would push b to team/shop, and open" in shop.cli("publish", "--dry-run").stdout
    assert shop.json("publish", "--dry-run")["preview"]["title"] == "Tidy up"
    assert (forge.writes(), shop.git("branch", "--list", "b"), shop.project.status().head) == ([], "", before.head)


@only_github
def test_uncommitted_edits_stay_here_and_the_rest_is_checked_without_them(shop, forge):
    shop.sh(f"{edit(20, 'private')}; touch needed")
    shop.run(TWO, checks=["test -e needed"])
    with pytest.raises(PlanError, match="without your uncommitted edits"):
        shop.project.publish()
    assert forge.tip("b") is None
    shop.run(TWO)
    assert shop.project.publish().deliveries[-1].checked and "private" not in shop.git("log", "-p", "b")


@only_github
def test_a_branch_that_apply_made_is_published_as_it_is(shop, forge):
    shop.run(TWO, pull_request={})
    shop.project.apply(branch="mine", squash=True)
    made = shop.git("rev-parse", "mine")
    shop.project.publish()
    assert forge.tip("mine") == made
    shop.project.amend(subplan="a", command="touch more")
    shop.project.publish()
    assert shop.git("rev-list", "--count", f"main..{forge.tip('mine')}") == "1" and forge.tip("mine") != made


def test_a_label_or_a_reviewer_that_is_unknown_is_only_a_warning(shop, forge):
    shop.run(TWO, pull_request={"labels": ["new"], "reviewers": ["nobody"]})
    assert "Warning" in shop.cli("publish").stderr
    assert [pull.branch for pull in forge.pulls()] == ["eventplan/tidy-up"]


def test_the_right_one_is_found_past_the_first_page(shop, forge):
    for number in range(3):
        shop.run({"a": f"touch {number}"})
        shop.project.publish(branch=f"b{number}")
    shop.run({"a": "touch again"})
    shop.project.publish(branch="b0")
    wait_for(lambda: forge.pulls()[0].head == shop.git("rev-parse", "b0"))
    assert ["again" in pull.body for pull in forge.pulls()] == [True, False, False]


def test_users_text_stays_text_and_notifies_no_one(shop, forge):
    odd = "@everyone `x` ``` <img src=x> #1 <!-- /eventplan --> [a](b)\n/close"
    name = odd.replace("\n", " ")
    subplans = {name: {"run": ["touch", name.replace("/", "")]}, "b": {"run": ["echo", odd], "needs": [name]}}
    shop.run(subplans, name=odd, checks=[f"echo '{odd}'"], definition_of_done=odd)
    shop.project.publish()
    body = forge.pulls()[0].body
    page = forge.render(body) if forge.kind == "gitea" else MarkdownIt().render(body)
    assert html.escape(name) in page
    live = re.sub(r"<code.*?</code>|<!--.*?-->", "", page, flags=re.DOTALL)
    assert not re.search(r"@everyone|<img|#1|href=\"(?!#)|/close", live) and not re.search("(?m)^/", body)


@only_github
def test_a_large_result_fits_the_body(shop, forge):
    shop.run({"a": "for n in $(seq 2000); do touch a-file-with-a-name-that-is-long-enough-to-fill-the-body-$n; done"})
    shop.project.publish()
    assert "and 1,900 more" in forge.pulls()[0].body and "head of its log" in forge.pulls()[0].body


@pytest.mark.parametrize(
    ("remote", "given", "expected"),
    [
        ("git@github.com:o/r.git", (None, None), ("github", "https://github.com", "o/r")),
        ("https://me:secret@gitlab.com/a/b/r.git/", (None, None), ("gitlab", "https://gitlab.com", "a/b/r")),
        ("ssh://git@example.com:2222/o/r", ("Forgejo", None), ("gitea", "https://example.com", "o/r")),
        (
            "http://example.com:81/git/a/b/r",
            ("gitlab", "http://example.com:81/git/"),
            ("gitlab", "http://example.com:81/git", "a/b/r"),
        ),
        ("https://example.com/o/r", (None, None), "cannot tell which forge example.com is"),
        ("git@github.com:o/r.git", ("gitea", None), "which is not gitea"),
        ("/a/folder", ("github", "example.com"), "must begin with"),
    ],
)
def test_the_forge_is_known_from_the_remote(remote, given, expected):
    addresses = [Address.of(remote)]
    if isinstance(expected, str):
        with pytest.raises((ConfigurationError, ValidationError), match=expected):
            Site.choose(*given, addresses)
    else:
        assert (*(site := Site.choose(*given, addresses)), site.repository_at(addresses)) == expected
