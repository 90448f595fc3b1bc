"""Things that a user does, for tests/sweeps.py to break at each step.

`finish` is what the user would type, from wherever things stand. `check` must hold after it, however it was broken.
"""

import os
import re
from collections import Counter

from tests.forges.github import FakeGitHub
from tests.support import LINES, edit, make_plan

FILES = {"a.txt": LINES, "old/gone.txt": "gone\n", "swap": "a file\n"}
NOTE = 'echo "$EVENTPLAN_SUBPLAN $EVENTPLAN_ATTEMPT" >> "$RUNS"; '
RESHAPE = "rm -r old swap; mkdir swap; echo new > swap/new"
TWO = {"edit": edit(1, "one"), "files": RESHAPE}
BEFORE = {path: ("file", text.encode()) for path, text in FILES.items()}


def reshaped(first_line, more=""):
    return {"a.txt": ("file", (LINES.replace("line 1", first_line, 1) + more).encode()), "swap/new": ("file", b"new\n")}


class Story:
    expected = BEFORE
    # The audit events that are steps too, beside commits and writes.
    also_at = ()

    def prepare(self, repo):
        pass

    def check(self, repo, runs):
        pass


class Run(Story):
    subplans = {  # noqa: RUF012
        "flaky": NOTE + f"test $EVENTPLAN_ATTEMPT -gt 1 && {edit(1, 'flaky')} && echo first >> a.txt",
        "clash": NOTE + "echo second >> a.txt; echo printed",
        "files": {"run": NOTE + RESHAPE, "needs": ["flaky"]},
    }
    expected = reshaped("flaky", "first\nsecond\n")
    completing = "flaky", "clash", "files"

    def finish(self, project, parallel):
        if not project.list():
            settings = {"max_retries": 1, "on_conflict": "rerun", "max_parallel": parallel, "checks": ["test -d swap"]}
            project.run(make_plan(self.subplans, **settings), apply=True)
        else:
            project.resume()
            project.apply()

    def check(self, repo, runs):
        started, completed = set(), Counter()
        for event in repo.project.events():
            if event.type in ("subplan_started", "attempt_raced"):
                assert not completed[event.subplan], f"{event.subplan} ran again after it was logged as completed"
                started.add(f"{event.subplan} {event.data['attempt']}")
            completed[event.subplan] += event.type == "subplan_completed"
            completed[event.subplan] -= event.type == "subplan_retried" and event.data["reason"] == "conflict"
        assert len(runs) == len(set(runs)) and set(runs) <= started
        assert +completed == dict.fromkeys(self.completing, 1)


class SpawnAndRace(Run):
    subplans = {  # noqa: RUF012
        "parent": NOTE + f"printf '[subplans.child]\\nrun = \"{RESHAPE}\"' > $EVENTPLAN_SPAWN",
        "race": {"run": NOTE + edit(1, "won"), "attempts_in_parallel": 2},
    }
    expected = reshaped("won")
    completing = "parent", "parent/child", "race"

    def finish(self, project, parallel):
        super().finish(project, 3)


class Resolve(Story):
    expected = reshaped("uno")

    def prepare(self, repo):
        repo.run({"a": edit(1, "one"), "b": edit(1, "uno"), "c": {"run": RESHAPE, "needs": ["b"]}}, checks=["true"])

    def finish(self, project, parallel):
        project.resolve(take="b") if project.status().state == "conflicted" else project.resume()
        project.apply()


class CheckedApply(Story):
    expected = reshaped("one") | {"mine": ("file", b"")}

    def prepare(self, repo):
        repo.run(TWO, checks=["test -d swap"])
        repo.write({"mine": ""})

    def finish(self, project, parallel):
        project.apply()

    def check(self, repo, runs):
        assert [one.checked for one in repo.project.status().deliveries if one.state == "complete"] == [True]


class Undo(Story):
    def prepare(self, repo):
        repo.applied(TWO)

    def finish(self, project, parallel):
        if project.status().state != "undone":
            project.undo()


class Branch(Story):
    also_at = "subprocess.Popen", "http.client.send"

    def prepare(self, repo):
        repo.run(TWO, checks=["true"])

    def finish(self, project, parallel):
        project.apply(branch="b")

    def check(self, repo, runs):
        assert repo.git("rev-list", "--count", "main..b") == "2"
        assert repo.git("ls-tree", "-r", "--name-only", "b").split() == ["a.txt", "swap/new"]


def open_a_forge(repo):
    forge = FakeGitHub(repo / "../forge")
    os.environ.update(forge.env)
    forge.host(repo)
    return forge


def close_the_forge(forge):
    forge.stop()
    for name in forge.env:
        del os.environ[name]


class Publish(Story):
    also_at = "subprocess.Popen", "http.client.send"

    def prepare(self, repo):
        self.forge = open_a_forge(repo)
        repo.run(TWO, checks=["true"], pull_request={"labels": ["chore"], "branch": "b"})

    def finish(self, project, parallel):
        project.publish()

    def check(self, repo, runs):
        (pull,) = self.forge.pulls()
        assert (pull.head, pull.labels) == (repo.git("rev-parse", "b"), ["chore"])
        assert repo.project.status().deliveries[-1].url and repo.project.verify(commit="b").ok
        close_the_forge(self.forge)


class Collect(Story):
    expected = reshaped("one") | {"kept": ("file", b"kept\n")}

    def prepare(self, repo):
        repo.applied(TWO)
        repo.run({"a": "echo kept > kept"})

    def finish(self, project, parallel):
        if project.status().phase != "apply":
            assert project.gc(older_than_days=0).freed
        project.apply()

    def check(self, repo, runs):
        assert [repo.project.status(plan.id).collected for plan in repo.project.list()] == [False, True]


class Resumed(Story):
    """Once the command has logged anything, only `resume` is typed. `result` is what the plan then adds."""

    subplans = {"a": "echo a > a", "b": "echo b > b"}  # noqa: RUF012

    def prepare(self, repo):
        repo.run(self.subplans, checks=["true"])
        self.change_the_world(repo)
        self._log_length(repo.project).write_text(str(self._events(repo.project)))

    def change_the_world(self, repo):
        pass

    def _log_length(self, project):
        return project.root.parent / "events"

    def _events(self, project):
        return sum(project.status(plan.id).version for plan in project.list())

    def finish(self, project, parallel):
        is_logged = self._events(project) > int(self._log_length(project).read_text())
        project.resume() if is_logged else self.command(project)

    def check(self, repo, runs):
        added = [line for line in repo.project.diff().decode().splitlines() if re.match(r"\+\w", line)]
        assert (repo.project.status().ok, added) == (True, self.result)


class Amend(Resumed):
    result = ["+a", "+amended", "+b"]  # noqa: RUF012

    def command(self, project):
        project.amend(subplan="a", command="echo amended >> a")


class Drop(Resumed):
    result = ["+b"]  # noqa: RUF012

    def command(self, project):
        project.drop(subplan="a")


class Rebase(Resumed):
    subplans = {"a": "ls new* > a || true", "b": "echo b > b"}  # noqa: RUF012
    expected = BEFORE | {"new": ("file", b"")}
    result = ["+new", "+b"]  # noqa: RUF012

    def change_the_world(self, repo):
        repo.commit({"new": ""})

    def command(self, project):
        project.rebase(rerun=True)


class Fork(Resumed):
    result = ["+again", "+b", "+amended"]  # noqa: RUF012

    def change_the_world(self, repo):
        repo.project.amend(subplan="b", command="echo amended >> b")

    def command(self, project):
        project.fork(plan=make_plan(self.subplans | {"a": "echo again > a"}, checks=["true"]))

    def check(self, repo, runs):
        super().check(repo, runs)
        assert len(repo.project.list()) == 2


class Drivers(Resumed):
    result = ["+a", "+b", "+a", "+b"]  # noqa: RUF012

    def command(self, project):
        subplans = {name: f"echo {name} | tee {name} > swap" for name in "ab"}
        project.run(make_plan(subplans, regenerate=[{"paths": ["swap"], "run": "cat a b > swap"}]))


class Merge(Resumed):
    result = ["+a", "+b"]  # noqa: RUF012
    ending = "merged"

    def change_the_world(self, repo):
        self.forge = open_a_forge(repo)
        repo.project.publish()
        # So that the merge must be checked.
        tree = repo.git("mktree", stdin=repo.git("ls-tree", "HEAD").replace("swap", "moved").encode())
        commit = repo.git("commit-tree", tree, "-p", "HEAD", "-m", "Theirs")
        repo.git("push", "-q", self.forge.side_door("shop"), f"{commit}:refs/heads/main")

    def command(self, project):
        project.merge()

    def check(self, repo, runs):
        super().check(repo, runs)
        assert [pull.state for pull in self.forge.pulls()] == [self.ending]
        assert repo.project.status().deliveries[-1].state == self.ending
        assert sum("/pulls/1" in path for _, path in self.forge.writes()) == 1
        close_the_forge(self.forge)


class Close(Merge):
    ending = "closed"

    def command(self, project):
        project.close_pull_request()


# These meet a failing write at each step too.
WRITING = Run, SpawnAndRace, Resolve, CheckedApply, Undo, Branch, Publish, Collect
STORIES = {kind.__name__: kind() for kind in (*WRITING, Amend, Drop, Rebase, Fork, Drivers, Merge, Close)}
