"""No push, resolution, `cancel` or `gc` throws away what someone did or paid for."""

import os
import shutil
import subprocess

import pytest

from eventplan import MergeConflictError
from tests.support import LINES, Repo, after, edit, need, states, wait_for

only_github = pytest.mark.parametrize("forge", ["github"], indirect=True)
STARTER = 'name = "My first plan"\n[params]\nfile = {{ default = "" }}\n[subplans.a]\nrun = "{}"\n'


def clone(forge, repo, name):
    repo.git("clone", "-q", forge.side_door("shop"), repo.root.parent / name)
    other = Repo(repo.root.parent / name)
    other.git("remote", "set-url", "origin", repo.git("remote", "get-url", "origin"))
    return other


def published(repo, *arguments):
    repo.cli("run", *arguments)
    return repo.project.publish().deliveries[-1]


@pytest.mark.parametrize("committed", [False, True])
def test_unrelated_plans_of_one_name_get_a_pull_request_each(repo, forge, committed):
    forge.host(repo)
    people = {"mine": repo, "theirs": clone(forge, repo, "other")}
    for name, person in people.items():
        person.write({"eventplan.toml": STARTER.format(f"touch {name}")})
        if committed:  # and not pushed
            person.commit()
    first = [published(person) for person in people.values()]
    assert [pull.branch for pull in forge.pulls()] == [one.branch for one in first]
    assert [forge.tip(one.branch) for one in first] == [one.commit for one in first]
    people["theirs"].write({"eventplan.toml": STARTER.format("touch theirs again")})
    assert published(people["theirs"]).url == first[1].url
    assert len(forge.pulls()) == 2


@only_github
def test_a_committed_plan_keeps_one_pull_request_for_each_set_of_parameters(repo, forge):
    repo.commit({"eventplan.toml": STARTER.format("date +%N > stamp$EVENTPLAN_PARAM_FILE")})
    forge.host(repo)
    nights = [([], 1), ([], 1), (["--param", "file=x"], 2), (["--param", "file=x"], 2)]
    for number, (flags, pulls) in enumerate(nights):
        delivery = published(clone(forge, repo, f"night{number}"), *flags)
        assert (len(forge.pulls()), forge.pulls()[-1].head) == (pulls, delivery.commit)


def test_a_branch_that_has_gone_to_another_change_since_the_merge_is_left_alone(repo, forge):
    forge.host(repo)
    published(repo, "-c", "touch one", "--name", "Tidy")
    forge.merge(1)
    theirs = published(clone(forge, repo, "other"), "-c", "touch two", "--name", "Tidy")
    assert repo.project.publish().deliveries[-1].state == "merged"
    repo.project.amend(subplan="1", command="touch more")
    repo.project.publish()
    assert (len(forge.pulls()), forge.tip(theirs.branch)) == (3, theirs.commit)


@only_github
def test_a_closed_pull_request_silences_no_unrelated_plan(repo, forge):
    forge.host(repo)
    published(repo, "-c", "touch one", "--name", "Tidy")
    forge.edit(1, state="closed")
    assert published(clone(forge, repo, "other"), "-c", "touch two", "--name", "Tidy").state == "complete"


@pytest.mark.parametrize("theirs", [["amend", "--subplan", "a", "-c", "touch theirs"], ["drop", "--subplan", "b"]])
def test_a_colleagues_correction_of_my_plan_stays(repo, forge, tmp_path, theirs):
    forge.host(repo)
    repo.write({"scratch": "mine alone"})
    repo.run({"a": edit(1, "one"), "b": "touch b"}, name="Edit")
    repo.project.publish()
    repo.project.export(output=tmp_path / "plan.zip")
    other = clone(forge, repo, "other")
    other.project.import_(tmp_path / "plan.zip")
    other.cli(*theirs)
    pushed = other.project.publish().deliveries[-1].commit
    repo.project.amend(subplan="a", command="touch mine")
    wait_for(lambda: forge.pulls()[0].head == pushed)
    repo.cli("publish")
    other.git("fetch", "-q", forge.side_door("shop"), "eventplan/edit")
    assert pushed in other.git("rev-list", "FETCH_HEAD").split()
    added = other.git("diff", "--name-only", "--diff-filter=A", "HEAD", "FETCH_HEAD").split()
    assert added == (["b", "mine", "theirs"] if theirs[0] == "amend" else ["mine"])


@only_github
def test_a_new_run_does_not_overwrite_an_amendment(repo, forge):
    repo.commit({"eventplan.toml": STARTER.format("touch a")})
    forge.host(repo)
    repo.cli("run")
    repo.project.amend(subplan="a", command="touch by-hand")
    pushed = repo.project.publish().deliveries[-1]
    for person in (repo, clone(forge, repo, "night")):
        person.cli("run")
        assert "an amendment" in person.cli("publish", code=3).stderr
    repo.cli("apply", "--branch", pushed.branch, "--update", code=3)
    assert forge.tip(pushed.branch) == pushed.commit


def test_a_title_that_a_person_changed_stays(repo, forge):
    forge.host(repo)
    repo.run({"a": "touch a", "b": "touch b"})
    repo.project.publish()
    repo.project.drop(subplan="b")
    repo.project.publish()
    assert forge.pulls()[0].title == "a: run touch a"
    forge.edit(1, title="My own words")
    for command in ("touch c", "touch d"):
        repo.project.amend(subplan="a", command=command)
        repo.project.publish()
    assert forge.pulls()[0].title == "My own words"


@only_github
def test_gc_keeps_a_plan_whose_pull_request_is_open(repo, forge):
    forge.host(repo)
    repo.run({"a": "touch a"})
    repo.project.publish()
    assert "pull request was open" in repo.cli("gc", "--older-than-days", "0", "--yes").stdout
    assert repo.project.amend(subplan="a", command="touch more").ok
    repo.project.publish()
    forge.merge(1)
    repo.project.publish()
    assert repo.project.gc(older_than_days=0).plans == [repo.project.status().id]


@pytest.mark.parametrize(
    ("mine", "command", "is_last"),
    [
        ({"notes": "only here\n"}, "rm notes", True),
        ({"notes": "only\n\nhere\n"}, "(echo other; echo) > notes", True),
        ({"b.txt": "b\nonly here\n"}, "echo b > b.txt", True),
        ({"notes": "only here\n"}, "mv notes moved; rm b.txt", False),
        ({"b.txt": "b\nonly here\n"}, "echo more >> b.txt", False),
    ],
)
def test_gc_keeps_the_last_copy_of_a_users_file(repo, mine, command, is_last):
    repo.write(mine)
    before, status = repo.files(), repo.applied({"a": command})
    assert repo.project.gc(older_than_days=0, unapplied=True).plans == [status.id] * (not is_last)
    if is_last:
        assert repo.project.gc(older_than_days=0, last_copies=True, dry_run=True).plans == [status.id]
        repo.project.undo()
        assert repo.files() == before


@pytest.fixture
def blind_to_case(tmp_path):
    tools = all(map(shutil.which, ("mkfs.exfat", "mount.exfat-fuse")))
    need(tools and os.geteuid() == 0 and os.path.exists("/dev/fuse"), "root, exfatprogs and exfat-fuse")
    image, folder = tmp_path / "disk.img", tmp_path / "disk"
    folder.mkdir()
    with image.open("wb") as file:
        file.truncate(32 << 20)
    subprocess.run(["mkfs.exfat", image], check=True, capture_output=True)
    subprocess.run(["mount", "-o", "loop", "-t", "exfat-fuse", image, folder], check=True, capture_output=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("mv ui/button.js ui/Button.js", {"ui/Button.js": "press\n"}),
        ("mv ui/button.js ui/Button.js; echo more >> ui/Button.js", {"ui/Button.js": "press\nmore\n"}),
        ("mv ui UI", {"UI/button.js": "press\n"}),
    ],
)
def test_a_rename_of_case_on_a_disk_that_ignores_it(blind_to_case, tmp_path, monkeypatch, command, expected):
    monkeypatch.setenv("EVENTPLAN_STORE", str(tmp_path / "store"))
    with Repo.create(blind_to_case / "project", {"ui/button.js": "press\n"}) as repo:
        assert (repo / ".GIT").exists()
        before = repo.files()
        repo.run({"a": command})
        repo.project.apply(branch="b")
        assert repo.git("ls-tree", "-r", "--name-only", "b").split() == list(expected)
        repo.project.apply()
        assert {name: content.decode() for name, (_, content) in repo.files().items()} == expected
        repo.project.undo()
        assert repo.files() == before


LOCKED = {"lock": "a 1\nb 1\n", "wanted": "a\nb\n"}
# As real tools do, it keeps what is pinned, and adds what is wanted.
LOCKING = 'for name in $(cat wanted); do grep "^$name " lock || echo "$name 1"; done > new; mv new lock'


@pytest.mark.parametrize("other", ["touch other", f"echo c >> wanted; {LOCKING}"])
@pytest.mark.parametrize("run", [LOCKING, "sed 's/$/ 1/' wanted > lock"])
def test_regenerating_loses_no_pin(repo, other, run):
    repo.commit(LOCKED)
    repo.run({"a": f"{edit(1, 'a 2', 'lock')}; {other}"}, regenerate=[{"paths": ["lock"], "run": run}])
    repo.sh(edit(2, "b 3", "lock"))
    with pytest.raises(MergeConflictError, match="would lose a change"):
        repo.project.apply()
    assert repo.project.verify().ok


def test_a_time_in_a_generated_file_is_no_pin(repo):
    repo.commit(LOCKED)
    run = f"{LOCKING}; date +%N >> lock"
    subplans = {"c": f"echo c >> wanted; {run}", "d": f"sed -i '1i d' wanted; {run}"}
    repo.applied(subplans, regenerate=[{"paths": ["lock"], "run": run}])
    assert repo.read("lock").startswith("d 1\na 1\nb 1\nc 1\n")
    assert repo.project.verify().ok


def collide(repo, formatter_first):
    repo.commit(dict.fromkeys("xyz", LINES))
    formatter = {"format": "; ".join(edit(1, "formatted", name) for name in "xyz")}
    others = {name: edit(1, name, name) for name in "xyz"}
    repo.run(formatter | others if formatter_first else others | formatter)


def conflicts(status):
    return sorted(one.path for one in status.conflicts)


@pytest.mark.parametrize("formatter_first", [False, True])
def test_a_side_is_taken_for_one_file_alone(repo, formatter_first):
    collide(repo, formatter_first)
    assert "has in x, y, z" in repo.cli("resolve", "--take", "format", "--path", "w", code=2).stderr
    repo.cli("resolve", "--take", "format", "--path", "y", code=3)
    assert conflicts(repo.project.status()) == ["x", "z"]
    assert conflicts(repo.project.resolve(take="x")) == ["z"]
    repo.cli("resolve", "--edit", env={"EDITOR": """sh -c 'echo edited > "$1"; test $# = 1' sh"""})
    repo.project.apply()
    assert [repo.line(1, name) for name in "xyz"] == ["x", "formatted", "edited"]
    assert repo.project.verify().ok
    assert repo.project.fork().ok


@pytest.mark.parametrize("left", ["=======", "<<<<<<<", ">>>>>>> theirs"])
def test_no_part_of_a_conflicts_markers_is_taken(repo, left):
    repo.commit({"a.txt": f"{LINES}Heading\n=======\n"})
    repo.run({"a": edit(1, "one"), "b": edit(1, "uno")})
    kept = f"sed -i -e '1d;5d' -e '3c {left}'"
    assert "still has conflict markers" in repo.cli("resolve", "--edit", env={"EDITOR": kept}, code=3).stderr
    repo.cli("resolve", "--edit", env={"EDITOR": "sed -i 2d"})  # it opens as it was left


def test_what_had_finished_before_a_crash_and_a_cancel_does_not_run_again(repo, out):
    subplans = {"slow": after("go")} | {name: f'echo {name} >> "$OUT/runs"; touch {name}' for name in "ab"}
    runner = repo.start("run", repo.plan_file(subplans))
    wait_for(lambda: repo.project.list() and list(states(repo.project.status()).values()).count("complete") == 2)
    runner.kill()
    runner.wait()
    repo.project.cancel()
    (out / "go").touch()
    assert repo.project.retry().changed == ["a", "b"]
    assert sorted((out / "runs").read_text().split()) == ["a", "b"]
    assert repo.project.verify().ok


def test_an_amended_rival_comes_back_as_it_was_amended(repo):
    rivals = {"first": {"run": "echo 2 > score"}, "second": {"run": "echo 1 > score"}}
    repo.run({"a": {"rivals": rivals, "score": "cat score"}})
    repo.cli("amend", "--subplan", "a", "--edit", env={"EDITOR": "touch by-hand; true"})
    said = repo.cli("amend", "--subplan", "a", "--take", "second").stdout
    assert 'amendment of the rival "first" of "a" is set aside' in said
    assert repo.project.status().changed == ["score"]
    status = repo.project.amend(subplan="a", take="first")
    assert (status.changed, status.warnings) == (["by-hand", "score"], [])


def test_several_subplans_are_dropped_and_restored_at_once(repo):
    repo.run({name: f"touch {name}" for name in "abc"})
    assert repo.json("drop", "--subplan", "a", "--subplan", "b")["changed"] == ["c"]
    assert repo.project.drop(subplan=["a", "b"], restore=True).changed == ["a", "b", "c"]


def two_collisions(repo):
    repo.run({name: f"{edit(4, name)}; echo {name} > b.txt" for name in "xy"} | {"other": "touch other"})


def test_a_rerun_does_not_undo_a_side_that_was_taken(repo):
    two_collisions(repo)
    assert "--rerun" not in repo.project.resolve(take="x", path=["b.txt"]).next
    repo.follow(repo.cli("resolve", "--rerun", code=3).stderr)
    repo.project.apply()
    assert (repo.read("b.txt"), repo.line(4)) == ("x\n", "y")


def test_a_side_that_was_taken_for_one_file_outlasts_a_drop(repo):
    two_collisions(repo)
    repo.project.resolve(take="y", path=["b.txt"])
    assert conflicts(repo.project.drop(subplan="other")) == ["a.txt"]
    repo.project.resolve(take="x")
    repo.project.apply()
    assert (repo.read("b.txt"), repo.line(4)) == ("y\n", "x")
    assert repo.project.verify().ok
