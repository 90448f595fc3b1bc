"""Each `next` and each hint, typed as it was printed, moves the plan on."""

import json

import pytest

from tests.support import Repo, edit, pid_in

MENDED = 'test -e "$OUT/mended"'
CLASH = {"a": edit(1, "a"), "b": edit(1, "b")}
ODD = "it's a name"


@pytest.fixture
def user(repo, tmp_path):
    """Types from another folder, with a store of their own choosing, and has started another plan since."""
    outside = Repo.create(tmp_path / "else where", {}, git=False)
    options = "-C", repo.root, "--store", tmp_path / "the store"

    class User:
        follow = staticmethod(outside.follow)

        def cli(self, *arguments, code=0):
            done = outside.cli(*options, *arguments, code=code)
            return done.stdout + done.stderr

        def status(self, *arguments):
            return outside.json(*options, "status", *arguments)

        def start(self, *arguments):
            return outside.start(*options, *arguments)

        def run(self, subplans, *flags, **settings):
            self.cli("run", repo.plan_file(subplans, **settings), *flags, code=None)
            plan_id = self.status()["id"]
            self.cli("run", "-c", "true")
            return plan_id

    with outside:
        yield User()


@pytest.mark.parametrize(
    ("subplans", "settings"),
    [
        ({"a": f"{MENDED} && {edit(1, 'b')}"}, {}),
        ({"a": edit(1, "b")}, {"checks": [MENDED]}),
        (CLASH, {}),
        (CLASH, {"merge": "fail_on_conflict"}),
        ({"a": MENDED, "b": f"{MENDED} || sleep 30; {edit(1, 'b')}"}, {"fail_fast": True}),
    ],
)
def test_next_leads_to_the_result_and_back(repo, user, out, subplans, settings):
    printed = user.cli("status", user.run(subplans, **settings))
    (out / "mended").touch()
    for expected in ("line 1", "b", "line 1"):
        printed = user.follow(printed).stdout
        assert repo.line(1) == expected


def test_next_for_a_plan_that_has_no_file(repo, user, out):
    printed = user.cli("run", "-c", edit(1, "b"), "--check", MENDED, code=1)
    (out / "mended").touch()
    user.follow(user.follow(printed).stdout)
    assert repo.line(1) == "b"


@pytest.mark.parametrize("stop", ["kill", "cancel"])
def test_next_for_a_plan_that_was_stopped(repo, user, out, stop):
    running = user.start("run", "-c", f'{MENDED} || {{ echo $$ > "$OUT/pid"; sleep 30; }}; {edit(1, "b")}')
    pid_in(out / "pid")
    running.kill() if stop == "kill" else user.cli("cancel")
    running.wait()
    (out / "mended").touch()
    user.follow(user.follow(user.cli("status")).stdout)
    assert repo.line(1) == "b"


@pytest.mark.parametrize(
    "refused",
    [["retry", "--subplan", "after"], ["retry", "--subplan", "fine"], ["apply"], ["resolve", "--rerun"]],
)
def test_the_hint_of_a_refusal_acts_on_the_same_plan(user, out, refused):
    plan_id = user.run({ODD: MENDED, "after": {"run": "touch x", "needs": [ODD]}, "fine": "true"})
    printed = user.cli(refused[0], plan_id, *refused[1:], code=1)
    (out / "mended").touch()
    assert "after: merged 1 file" in user.follow(printed).stderr


def test_the_hints_of_apply_and_undo(repo, user):
    plan_id = user.run({"a": edit(1, "plan"), "b": "false"})
    user.follow("Hint: " + user.cli("apply", plan_id, code=1).partition(", or ")[2])
    repo.sh(edit(1, "mine"))
    printed = user.cli("undo", plan_id, code=3)
    repo.sh(edit(1, "plan"))
    user.follow(printed)
    assert repo.line(1) == "line 1"
    user.cli("apply", plan_id, "--partial", "--branch", "it's")
    user.follow(user.cli("undo", plan_id, code=1))
    assert repo.git("branch", "--list", "it's") == ""


def test_a_new_file_that_git_ignores_comes_with_the_command_to_track_it(repo, user):
    repo.commit({".gitignore": "*.log\n"})
    user.follow(
        "Hint: " + user.cli("run", "--apply", "-c", "touch 'a b.log'; git add -f *.log").partition("track them")[2]
    )
    assert repo.git("ls-files", "*.log") == "a b.log"


def test_a_retry_after_the_plan_file_was_edited(repo, user, out):
    repo.write({"plans/my plan.json": json.dumps({"subplans": {"a": {"run": "false"}}})})
    user.cli("run", "plans/my plan.json", "--check", 'touch "$OUT/checked"', code=1)
    assert "differs" not in user.cli("retry", code=1)
    repo.write({"plans/my plan.json": json.dumps({"subplans": {"a": {"run": "touch new"}}})})
    printed = user.cli("retry", code=1)
    assert f"{repo / 'plans/my plan.json'} differs" in printed
    user.follow(printed)
    assert (user.status()["changed"], (out / "checked").exists()) == (["new"], True)


def test_next_for_a_plan_whose_files_were_freed(repo, user):
    plan_id = user.run({"a": "touch new"})
    user.cli("gc", "--older-than-days", 0, "--unapplied", "--yes")
    user.follow(user.cli("status", plan_id))
    assert user.status()["changed"] == ["new"]


def test_the_hint_for_a_plan_that_is_running(repo, user, out):
    running = user.start("run", "-c", 'echo $$ > "$OUT/pid"; sleep 30')
    pid_in(out / "pid")
    plan_id = user.status()["id"]
    user.cli("run", "-c", "true")
    user.follow(user.cli("resume", plan_id, code=1))
    assert running.wait() == 1


def test_next_drops_a_culprit_or_amends_the_only_subplan(repo, user):
    check = ["ls bad fine 2>&-; test ! -e bad"]
    printed = user.cli("run", repo.plan_file({"fine": "touch fine", ODD: "touch bad"}, checks=check), code=1)
    assert "with its culprit alone\n  bad\n\n" in printed
    user.follow(printed)
    assert user.status()["changed"] == ["fine"]
    assert repo.run({"only": "touch bad"}, checks=check).next.endswith("--subplan only --edit")
