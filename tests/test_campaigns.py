"""One plan on many repositories, with no forge."""

import os
import shutil
import signal
import socket

import pytest

from eventplan import Campaign, Project, ValidationError
from tests.support import Repo, after, edit, make_plan, wait_for


@pytest.fixture
def home(tmp_path):
    """A plain folder to run campaigns in."""
    with Repo.create(tmp_path / "home", {}, git=False) as made, Campaign(made.root) as made.campaigns:
        yield made


def make(tmp_path, *names, **files):
    return [str(Repo.create(tmp_path / "repos" / name, files.get(name)).root) for name in names]


def states(status):
    return {os.path.basename(one.name): one.state for one in status.repositories}


def test_the_demo_groups_changes_and_failures(home):
    done = home.cli("demo", "--campaign", "d", code=1)
    assert "1 failed, 1 unchanged, 4 ready" in done.stdout and "Failed in 1: checks failed" in done.stdout
    shown = home.follow(done.stdout).stdout
    assert "# Change 1 of 2, in 3:\n#   shops/tea\n" in shown and shown.count("diff --git") == 2
    tea = home.json("-C", "d", "campaign", "status", "--repo", "tea")["repositories"][0]["plan_id"]
    made = home.follow(home.cli("-C", "d", "status", tea).stdout)
    home.follow(made.stdout)
    assert 'f"{name}' in home.git("-C", "d/shops/tea", "show", "change:shop.py")
    assert "has no files of yours" in home.cli("-C", "d", "apply", tea, code=2).stderr


def test_children_fail_alone_and_are_ordinary_plans(home, tmp_path, out, monkeypatch):
    monkeypatch.setenv("GITEA_TOKEN", "a-token")
    paths = make(tmp_path, "a", "b", "c", "none", none={"other": ""}, c={"a.txt": "line 1\nother\n"})
    Repo(paths[0]).write({"a.txt": "uncommitted"})
    empty, missing = Repo.create(tmp_path / "empty", {}, commit=False).root, tmp_path / "repos/missing"
    line = f'test -z "$GITEA_TOKEN" && test ! -e "$OUT/${{EVENTPLAN_REPOSITORY##*/}}" && {edit(1, "x")}'
    (out / "b").touch()
    home.write({"inner.toml": f"[subplans.each]\nforeach = 'a.*'\nrun = '''{line} '''"})
    plan = make_plan({"z": {"plan": "inner.toml"}, "a": {"run": "true", "needs": ["z"]}})
    status = home.campaigns.run(plan, repo=[*paths, empty, missing, f"{missing}2", f"{paths[0]}/"])
    assert list(states(status).values()) == ["ready", "failed", "ready", "unchanged", "failed", "failed"]
    assert status.skipped == [{"name": str(empty), "reason": "empty"}] and not status.ok
    assert [len(one["repositories"]) for one in status.failures] == [2, 1]
    assert [len(change.repositories) for change in home.campaigns.diff()] == [2]

    (out / "b").unlink()
    (home / "inner.toml").unlink()
    make(tmp_path, "missing", "missing2")
    shutil.rmtree(tmp_path / "cache")
    assert home.campaigns.retry().counts == {"unchanged": 1, "ready": 5}
    child = status.repositories[0].plan_id
    Repo(paths[0]).commit({"a.txt": Repo(paths[1]).read("a.txt") + "more\n"})
    assert home.project.rebase(child).ok and not home.project.amend(child, subplan="a", command="touch y").error
    assert [len(change.repositories) for change in home.campaigns.diff()] == [4, 1]
    assert home.project.shell(child, command=["grep", "-q", "more", "a.txt"]) == 0
    assert home.project.drop(child, subplan="z").ok and states(home.campaigns.status())["a"] == "unchanged"


def test_max_parallel_bounds_all_attempts_together(home, tmp_path, out):
    line = 'mkdir "$OUT/$$"; ls "$OUT" | wc -l > count$EVENTPLAN_ITEM; sleep 0.15; rmdir "$OUT/$$"'
    plan = make_plan({"a": {"run": line, "foreach": ["1", "2"]}}, max_parallel=2)
    assert home.campaigns.run(plan, repo=make(tmp_path, *"abcd")).ok
    counts = {row for one in home.campaigns.diff() for row in one.patch.splitlines() if row[1:].strip().isdigit()}
    assert max(map(int, counts)) == 2


@pytest.mark.parametrize(
    "text",
    [
        "Repository,Owner\nrepos/a,the first team\n,\nrepos/b b,\n",
        '"name";"notes"\r\n"repos/a";"x"\r\n"repos/b b";"y"\r\n',
        "repos/a\tIts description, at length\tpublic\t2024-01-01\nrepos/b b\t\tprivate\nrepos/a/.git\n",
    ],
)
def test_only_the_first_column_of_a_list_counts(home, tmp_path, text):
    make(tmp_path, "a", "b b")
    (listed := tmp_path / "list").write_text(text)
    plan = make_plan({"a": "true"})
    found = home.campaigns.run(plan, repos=listed, dry_run=True).repositories
    assert [one.name for one in found] == ["repos/a", "repos/b b"]
    listed.write_text("repos/a\nsee the wiki\n")
    with pytest.raises(ValidationError, match="line 2"):
        home.campaigns.run(plan, repos=listed, dry_run=True)
    with pytest.raises(ValidationError, match="path of a file"):
        home.campaigns.run(plan, repos=["repos/a"])


def test_a_list_as_people_save_it(home, tmp_path):
    make(tmp_path, "a", "b")
    (tmp_path / "list").write_bytes(b"\xef\xbb\xbf# ours\r\nrepos/a  # the first\r\n\r\n  repos/b \r\n./repos/a/\r\n")
    home.write({"eventplan.toml": "[subplans.a]\nrun = 'true'"})
    listed = home.json("campaign", "run", "--repos", "../list", "--dry-run")
    assert [one["name"] for one in listed["repositories"]] == ["repos/a", "repos/b"] and not (
        home / ".eventplan"
    ).exists()
    for content, complaint in (("a".encode("utf-16"), "UTF-8"), (b"https://me:secret@example.com/a/b", "credential")):
        (tmp_path / "list").write_bytes(content)
        said = home.cli("campaign", "run", "--repos", "../list", code=2).stderr
        assert complaint in said and "secret" not in said
    with pytest.raises(ValidationError, match="limit of 10,000"):
        home.campaigns.run(repo=[f"file:///{number}" for number in range(10_001)])
    named = home.campaigns.run(
        repo=["https://github.com/a/x.git", "git@github.com:b/x", "git@github.com:A/x.git"], dry_run=True
    )
    assert [one.name for one in named.repositories] == ["a/x", "b/x"]


def test_a_clone_that_hangs_fails_alone(home, tmp_path, monkeypatch):
    monkeypatch.setenv("EVENTPLAN_CLONE_SECONDS", "2")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = [f"git://127.0.0.1:{silent.getsockname()[1]}/x", f"file://{make(tmp_path, 'a')[0]}"]
        Repo(tmp_path / "repos/a").commit()
        status = home.campaigns.run(make_plan({"a": "test $(git rev-list --count HEAD) = 1"}), repo=urls)
    assert states(status) == {"x": "failed", "a": "unchanged"} and "no answer" in status.failures[0]["cause"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL, "cancel"], ids=str)
def test_a_run_is_stopped_and_carried_on(home, tmp_path, out, how):
    line = f'name=${{EVENTPLAN_REPOSITORY##*/}}; echo >> "$OUT/$name"; test $name = a || {after("go")}; touch made'
    repos = [f"--repo={path}" for path in make(tmp_path, *"abcde")]
    runner = home.start("campaign", "run", home.plan_file({"a": line}), *repos, "--max-parallel=5")
    wait_for(lambda: len(list(out.iterdir())) == 5 and home.campaigns.status().counts == {"running": 4, "ready": 1})
    if how == "cancel":
        assert states(home.campaigns.cancel(repo="b")) == {"b": "failed"} and runner.poll() is None
        assert home.campaigns.cancel().counts == {"failed": 4, "ready": 1}
    else:
        runner.send_signal(how)
    assert runner.wait() == {"cancel": 1, signal.SIGINT: 130}.get(how, -9)
    (out / "go").touch()
    assert (home.campaigns.retry() if how == "cancel" else home.campaigns.resume()).counts == {"ready": 5}
    assert (out / "a").read_text() == "\n" and len(home.project.list()) == 5 and home.project.verify().ok


def test_verify_export_and_gc_cover_a_campaign(home, tmp_path):
    home.write({"tool": "sed -i.old 1d a.txt; rm a.txt.old"})
    plan = make_plan({"a": 'sh "$EVENTPLAN_ASSETS/tool"'}, assets=["tool"])
    later = tmp_path / "repos/later"
    status = home.campaigns.run(plan, repo=[*make(tmp_path, "a", "same", same={"a.txt": ""}), later])
    assert home.project.gc(older_than_days=0).plans == [status.repositories[1].plan_id]
    assert not list(tmp_path.glob("cache/clones/*")) and "Campaign" in home.cli("verify", status.id).stdout
    home.project.export(status.id, output=tmp_path / "all.zip")
    make(tmp_path, "later")
    with Project(tmp_path / "out") as other, Campaign(tmp_path / "out") as theirs:
        assert other.import_(tmp_path / "all.zip").to_json() == status.to_json()
        assert theirs.retry().counts == {"unchanged": 1, "ready": 2} and other.verify(head=status.head).ok
    for file in (home / ".eventplan/trees/objects").glob(
        f"{home.project.changes(status.repositories[0].plan_id).tree[:2]}/*"
    ):
        file.unlink()
    assert "repos/a: " in home.project.verify(status.id).problem
