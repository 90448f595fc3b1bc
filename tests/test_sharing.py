"""A team's plans in a git repository."""

import json
import logging
import random
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from eventplan import Campaign, PlanError
from eventplan.delivery.forges.github import GitHub
from eventplan.sharing import parcels, team
from tests.forges.front import answer
from tests.forges.shop import REPAIR, Shop
from tests.support import LONG, ROOT, Repo, edit, make_plan, wait_for

only_github = pytest.mark.parametrize("forge", ["github"], indirect=True)
GATED = {"a": edit(1, "one"), "gate": {"needs": ["a"], "approve": "Go?"}}


class Shared(Repo):
    def tip(self, stream):
        return self.git("rev-parse", f"refs/eventplan/plans/{stream}")

    def everything(self):
        return subprocess.check_output(["git", "-C", self.root, "cat-file", "--batch-all-objects", "--batch"])

    def rewrite(self, stream, path, change):
        """Change a file of its last commit that has one."""
        ref = f"refs/eventplan/plans/{stream}"
        commit = self.git("log", "-1", "--format=%H", "--diff-filter=AM", ref, "--", path)
        with clone_of(self.root, self.root.with_name("scratch"), "--shared") as scratch:
            scratch.git("checkout", "-q", commit)
            scratch.write({path: change(scratch.read(path))})
            scratch.git("commit", "-qa", "--amend", "--no-edit")
            scratch.git("push", "-qf", "origin", f"HEAD:{ref}")


@pytest.fixture
def shared(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "team.git"], check=True)
    monkeypatch.setenv("EVENTPLAN_SHARED", str(tmp_path / "team.git"))
    monkeypatch.setenv("EVENTPLAN_USER", "first")
    return Shared(tmp_path / "team.git")


def clone_of(source, folder, *options):
    subprocess.run(["git", "clone", "-q", *options, source, folder], check=True)
    return Repo(folder)


def colleague_at(forge, folder, *options):
    made = clone_of(forge.side_door("shop"), folder, *options)
    made.git("remote", "set-url", made.git("remote"), f"{forge.url}/{forge.owner}/shop.git")
    return made


def history(repo, plan_id):
    return [event.hash for event in repo.project.events(plan_id)]


def test_a_colleague_reads_amends_and_answers_a_plan(shared, repo, tmp_path, monkeypatch):
    other = clone_of(repo.root, tmp_path / "other")
    repo.write({"notes": "pr1vate"})
    plan = repo.run(GATED | {"loud": {"run": "echo heard", "cache": True}}, checks=["true"]).id
    assert other.project.list() == []
    assert "is shared" in repo.cli("share").stdout
    monkeypatch.setenv("EVENTPLAN_USER", "second")
    assert "first" in other.cli("list", "--waiting").stdout
    assert "+one" in other.cli("diff", plan[:20].lower()).stdout
    assert "heard" in other.cli("logs", plan).stdout
    other.project.answer(plan, approve=True)
    other.project.amend(plan, subplan="a", command=edit(2, "two"))
    monkeypatch.setenv("EVENTPLAN_USER", "first")
    assert repo.project.answer(approve=True).ok
    repo.project.apply()
    assert (repo.line(1), repo.line(2)) == ("one", "two")
    assert history(repo, plan) == history(other, plan)
    users = [event.user for event in other.project.events(plan) if event.type == "check_complete"]
    assert users == ["second", "first", "first"]
    assert other.project.verify(plan).ok
    assert b"pr1vate" not in shared.everything()
    assert repo.git("rev-parse", "HEAD:b.txt") not in shared.git("rev-list", "--all", "--objects")
    assert not other.run({"loud": {"run": "echo heard", "cache": True}}).subplans[0].cached


@only_github
def test_a_job_with_no_state_takes_a_pull_request_to_its_merge(shared, forge, repo, tmp_path, out):
    forge.host(repo)
    shop = Shop(forge, repo, repo.copy(tmp_path / "colleague"))
    repo.write({"untracked": "mine"})
    wanted = {"auto_merge": True, "repair_on": ["review"], "merge_method": "squash"}
    shop.publish(pull_request=wanted, repair=REPAIR, checks=['echo ran >> "$OUT/checks"'])
    forge.comment(1, "say please")
    for number in range(2):
        checks = (out / "checks").read_text()
        job = colleague_at(forge, tmp_path / f"job{number}", "--origin", "upstream", "--depth=1", "--no-local")
        job.cli(*re.search(r"run: eventplan (.*)", (ROOT / "examples/team/workflow.yml").read_text())[1].split())
        assert (out / "checks").read_text() != checks
    assert shop.states == ["merged"]
    assert repo.project.status().deliveries[-1].state == "merged"
    auditor = colleague_at(forge, tmp_path / "auditor")
    found = auditor.project.why("a.txt", 1)
    assert (found.subplan, found.user, found.as_checked) == ("a", "first", True)
    assert colleague_at(forge, tmp_path / "another").project.verify(commit="HEAD").ok
    (tmp_path / "empty").mkdir()
    assert Repo(tmp_path / "empty").project.list()[0].shared


@only_github
def test_after_a_merge_onto_a_moved_base_verify_says_which_files_are_as_checked(shared, forge, repo, tmp_path):
    forge.host(repo)
    shop = Shop(forge, repo, repo.copy(tmp_path / "colleague"))
    shop.publish({"a": f"{edit(1, 'one')}; touch new"})
    shop.push("main", f"{edit(20, 'twenty')}; touch theirs")
    forge.merge(1)
    auditor = colleague_at(forge, tmp_path / "auditor")
    result = auditor.project.verify(commit="HEAD")
    assert (result.ok, result.as_checked, result.not_as_checked) == (False, ["new"], ["a.txt", "theirs"])
    assert "Not as checked:\n  a.txt" in auditor.cli("verify", "--commit", "HEAD", code=1).stdout
    assert "not as they were checked" in auditor.cli("why", "a.txt:1").stdout


@only_github
def test_a_campaign_is_looked_after_from_an_empty_folder(shared, forge, tmp_path, monkeypatch):
    monkeypatch.setattr(GitHub, "write_limits", ())
    for name in ("one", "two"):
        forge.host(Repo.create(tmp_path / name), name)
    homes = [Repo.create(tmp_path / name, {}, git=False) for name in ("home", "empty", "third")]
    with Campaign(homes[0].root) as mine:
        mine.run(make_plan({"a": edit(1, "one")}), repo=[f"{forge.owner}/one", f"{forge.owner}/two"])
        mine.publish()
    monkeypatch.setenv("EVENTPLAN_CACHE", str(tmp_path / "another cache"))
    with Campaign(homes[1].root) as theirs:
        assert theirs.status().counts == {"published": 2}
        assert len(theirs.diff()) == 1
        theirs.fork(plan=make_plan({"a": edit(1, "uno")}, pull_request={"auto_merge": True}))
    homes[2].cli("sync", "--all", "--watch", "--every", "0.1")
    assert [one.state for name in ("one", "two") for one in forge.pulls(name)] == ["merged"] * 2
    assert homes[0].json("campaign", "status")["counts"] == {"merged": 2}
    assert homes[0].project.verify().ok


@pytest.mark.parametrize("clock", [0, 10**6, -(10**6)])
def test_a_lease_holds_while_its_runner_lives_whatever_the_clock(shared, repo, tmp_path, out, monkeypatch, clock):
    monkeypatch.setenv("EVENTPLAN_LEASE_SECONDS", "3")
    monkeypatch.setattr(team, "PATIENCE_SECONDS", 0)
    other = clone_of(repo.root, tmp_path / "other")
    plan = repo.run({"a": edit(1, "one")}).id
    repo.project.share()
    slow = 'echo >> "$OUT/begun"; until test -e "$OUT/go"; do sleep 0.05; done; echo late >> b.txt'
    runner = repo.start("amend", "--subplan", "a", "-c", slow)
    wait_for((out / "begun").exists)
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + clock)
    assert "first is at work on it." in other.project.status(plan).warnings
    with pytest.raises(PlanError, match="first is at work"):
        other.project.resume(plan)
    runner.send_signal(signal.SIGSTOP)
    (out / "go").touch()
    assert other.project.resume(plan).ok
    runner.send_signal(signal.SIGCONT)
    assert "taken" in runner.communicate()[1]
    assert history(repo, plan) == history(other, plan)
    assert repo.project.diff().count(b"+late") == 1


def test_an_edit_that_outlasts_its_lease_is_made_on_top(shared, repo, tmp_path, out, monkeypatch):
    monkeypatch.setenv("EVENTPLAN_LEASE_SECONDS", "1")
    other = clone_of(repo.root, tmp_path / "other")
    plan = repo.run({"a": edit(1, "one")}).id
    repo.project.share()
    editor = f'touch "$OUT/begun"; until test -e "$OUT/go"; do sleep 0.05; done; {edit(9, "typed")}; :'
    runner = repo.start("amend", "--subplan", "a", "--edit", env={"VISUAL": editor})
    wait_for((out / "begun").exists)
    runner.send_signal(signal.SIGSTOP)
    other.project.amend(plan, subplan="a", command=edit(20, "theirs"))
    (out / "go").touch()
    runner.send_signal(signal.SIGCONT)
    errors = runner.communicate()[1]
    assert runner.returncode == 0, errors
    assert all(line in other.project.diff(plan) for line in (b"+one", b"+typed", b"+theirs"))


@pytest.mark.parametrize(
    ("path", "change", "words"),
    [
        ("events/000000.jsonl", lambda text: text.replace("one", "uno"), "is damaged"),
        ("events/000000.jsonl", lambda text: "[1]", "is damaged"),
        ("events/000000.jsonl", lambda text: text + " " * 20_000, "is too large"),
        ("manifest.json", lambda text: "[]", "is damaged"),
        ("manifest.json", lambda text: json.dumps(json.loads(text) | {"format": 99}), "newer release"),
    ],
)
def test_a_bad_ref_is_refused_by_name_and_spoils_no_other(
    shared, repo, tmp_path, caplog, monkeypatch, path, change, words
):
    monkeypatch.setattr(parcels, "MAX_PIECE_BYTES", 20_000)
    bad, good = (repo.project.share(repo.run({"a": edit(1, "one")}).id).id for _ in range(2))
    shared.rewrite(bad, path, change)
    other = clone_of(repo.root, tmp_path / "other")
    with caplog.at_level(logging.WARNING):
        assert [one.id for one in other.project.list()] == [good]
    assert bad in caplog.text
    with pytest.raises(PlanError, match=words):
        other.project.status(bad)


def test_a_rewritten_history_is_reported_and_can_be_put_back(shared, repo, tmp_path):
    plan = repo.project.share(repo.run({"a": edit(1, "one")}).id).id
    ref = f"refs/eventplan/plans/{plan}"
    earlier = shared.tip(plan)
    repo.project.export(output=tmp_path / "early.zip")
    repo.project.amend(subplan="a", command="touch mine")
    for undoing in (["update-ref", ref, earlier], ["update-ref", "-d", ref]):
        shared.git(*undoing)
        assert "was rewritten" in repo.cli("verify", code=1).stderr
        assert "was rewritten" in repo.cli("rebase", "--rerun", code=1).stderr
        repo.cli("share")
        assert repo.project.verify().ok
    shared.git("update-ref", ref, earlier)
    clone_of(repo.root, tmp_path / "other").project.amend(plan, subplan="a", command="touch theirs")
    assert "differs from this store's" in repo.cli("share", code=1).stderr
    assert repo.project.fork().changed == ["a.txt", "mine"]


def test_without_the_repository_a_plan_can_only_be_read(shared, repo, monkeypatch):
    repo.project.share(repo.run({"a": edit(1, "one")}).id)
    version = repo.project.status().version
    shared.root.rename(shared.root.with_name("gone"))
    assert "may be out of date" in repo.cli("diff").stderr
    assert "cannot reach" in repo.cli("amend", "--subplan", "a", "-c", "true", code=1).stderr
    assert "cannot reach" in repo.cli("sync", "--all", code=1).stderr
    assert repo.run({"a": "touch unshared"}).ok
    monkeypatch.delenv("EVENTPLAN_SHARED")
    first = repo.project.list()[-1].id
    assert "is shared" in repo.cli("apply", first, code=1).stderr
    assert repo.project.status(first).version == version
    assert "no shared repository" in repo.cli("share", code=2).stderr


def test_gc_takes_the_files_out_and_keeps_the_events(shared, repo, tmp_path):
    plan = repo.run({"a": "printf 'wr%sen' itt > new"}).id
    repo.project.share()
    other = clone_of(repo.root, tmp_path / "other")
    assert other.project.list()
    assert "has not ended" in other.project.gc(older_than_days=0, unapplied=True, shared=True).kept[plan]
    repo.project.apply()
    assert "--shared" in repo.project.gc(older_than_days=0).kept[plan]
    assert b"written" in shared.everything()
    assert other.project.gc(older_than_days=0, shared=True).plans == [plan]
    shared.git("gc", "-q", "--prune=now")
    assert b"written" not in shared.everything()
    assert repo.project.status().collected
    assert history(clone_of(repo.root, tmp_path / "third"), plan) == history(repo, plan)


def test_a_file_with_private_lines_or_a_secret_stays_at_home(shared, repo, tmp_path, monkeypatch):
    other = clone_of(repo.root, tmp_path / "other")
    monkeypatch.setenv("KEY", "pr1vate-key")
    repo.write({"b.txt": "pr1vate\n"})
    repo.run({"a": f"{edit(1, 'one')}; echo more >> b.txt", "b": 'echo "$KEY" > key'}, secrets=["KEY"])
    plan = repo.project.share().id
    assert b"pr1vate" not in shared.everything()
    assert other.project.verify(plan).left_out == 3
    monkeypatch.delenv("KEY")
    assert other.project.amend(plan, subplan="a", command="touch theirs").ok
    monkeypatch.setenv("KEY", "pr1vate-key")
    assert repo.project.verify().ok
    repo.project.amend(subplan="b", command='echo "$KEY" > key.again')
    with pytest.raises(PlanError, match="has stayed with its author"):
        other.project.rebase(plan, rerun=True)


def test_an_import_carries_on_a_history(repo, tmp_path):
    other = repo.copy(tmp_path / "other")
    plan = repo.run({"a": edit(1, "one")}).id
    for source, target, word in ((repo, other, "two"), (other, repo, "three"), (repo, other, "four")):
        source.project.amend(plan, subplan="a", command=f"touch {word}")
        source.project.export(plan, output=tmp_path / "plan.zip")
        assert word in target.project.import_(tmp_path / "plan.zip").changed
    assert history(repo, plan) == history(other, plan)


@pytest.mark.download
@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", range(LONG))
def test_three_stores_race(gitea, repo, tmp_path, monkeypatch, seed):
    gitea.host(repo)
    gitea.create("team")
    monkeypatch.setenv("EVENTPLAN_SHARED", f"{gitea.url}/{gitea.owner}/team.git")
    monkeypatch.setenv("EVENTPLAN_LEASE_SECONDS", "3")
    shop = Shop(gitea, repo, repo.copy(tmp_path / "colleague"))
    shop.publish(pull_request={"repair_on": ["review"]}, repair=REPAIR)
    plan = repo.project.status().id
    members = [repo, *(colleague_at(gitea, tmp_path / name) for name in ("second", "third"))]
    gitea.comment(1, "say please")
    serve = gitea.serve
    luck = random.Random(seed)
    done = []

    def dropping_answers(method, path, headers, body):
        given = serve(method, path, headers, body)
        is_a_push = path.endswith("shop.git/git-receive-pack") and len(body) > 4
        if given[0] < 300 and (path.endswith("/merge") or (is_a_push and b"ok refs/" in given[2])):
            done.append(body[4:85] if is_a_push else b"merge")
        return answer(502) if method != "GET" and luck.random() < 0.1 else given

    def act(number):
        chance = random.Random(f"{seed} {number}")
        amended = []
        for step in range(3):
            name = f"by{number}-{step}"
            amend = ["amend", plan, "--subplan", "a", "-c", f"echo once >> {name}"]
            command = chance.choice([amend, amend, ["sync", plan], ["sync", "--all"], ["publish", plan]])
            process = members[number].start(*command, env={"EVENTPLAN_USER": f"member{number}"})
            if chance.random() < 0.3:
                time.sleep(chance.uniform(0.3, 2))
                process.kill()
            assert "Traceback" not in process.communicate()[1]
            amended += [name] * (command is amend and process.returncode == 0)
        return amended

    monkeypatch.setattr(gitea, "serve", dropping_answers)
    with ThreadPoolExecutor(3) as pool:
        amended = [name for names in pool.map(act, range(3)) for name in names]
        for _ in range(6):
            for command in ("sync", "merge") if shop.states == ["open"] else ():
                racers = [member.start(command, plan) for member in members]
                assert not any("Traceback" in racer.communicate()[1] for racer in racers)
    monkeypatch.setattr(gitea, "serve", serve)
    repo.project.sync()
    assert shop.states == ["merged"]
    assert history(members[0], plan) == history(members[1], plan) == history(members[2], plan)
    assert all(member.project.verify(plan).ok for member in members)
    recorded = [one.text.split()[-1] for one in repo.project.status().subplans[0].amendments if not one.error]
    assert set(amended) <= set(recorded)
    assert [shop.read(name, "main") for name in recorded] == [["once"]] * len(recorded)
    assert shop.read("said", "main") == ["say please"]
    assert len(gitea.said_by_us(1)) == 1
    assert len(done) == len(set(done)) > 1


def test_private_lines_of_an_earlier_base_leave_neither_in_a_conflict_nor_in_a_fork(shared, repo):
    repo.write({"b.txt": "pr1vate\n", "a.txt": repo.read("a.txt") + "pr1vate\n"})
    amended = repo.run({"a": edit(1, "one")}).id
    repo.project.amend(subplan="a", command=edit(5, "five"))
    conflicted = repo.project.share(repo.run({"a": "echo more >> b.txt"}).id).id
    repo.git("checkout", ".")
    assert "eventplan cancel" in repo.cli("rebase", conflicted, code=1).stderr
    repo.project.cancel(conflicted)
    assert repo.project.gc(older_than_days=0, unapplied=True, shared=True, dry_run=True).kept == {}
    repo.project.rebase(amended)
    repo.project.share(repo.project.fork(amended).id)
    assert b"pr1vate" not in shared.everything()


def test_a_file_travels_once_its_lines_are_pushed(shared, repo, tmp_path):
    repo.git("init", "-q", "--bare", "-b", "main", origin := tmp_path / "origin.git")
    repo.git("remote", "add", "origin", origin)
    repo.git("push", "-q", "origin", "main")
    repo.commit({"b.txt": "unpushed\n"})
    plan = repo.project.share(repo.run({"a": "echo more >> b.txt"}).id).id
    assert b"unpushed" not in shared.everything()
    repo.git("push", "-q", "origin", "main")
    repo.project.amend(subplan="a", command="touch new")
    assert b"+more" in clone_of(origin, tmp_path / "other").project.diff(plan)


def test_an_edit_that_cannot_be_pushed_is_kept(shared, repo):
    repo.project.share(repo.run({"a": edit(1, "one")}).id)
    editor = f"mv {shared.root} {shared.root}.gone; {edit(9, 'typed')}; :"
    assert "is kept in" in repo.cli("amend", "--subplan", "a", "--edit", env={"VISUAL": editor}, code=1).stderr
    assert ["+typed" in patch.read_text() for patch in repo.project.store.glob("edits/*")] == [True]
