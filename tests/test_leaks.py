"""No token, secret or thing that only the user's checkout has reaches a command, a commit, a forge or an export."""

import os
import stat
import subprocess
import zipfile
import zlib

import pytest

from eventplan import MergeConflictError, PlanError, ValidationError
from tests.support import Repo, edit, wait_for

KEY = "k3y-0f-the-api"
only_github = pytest.mark.parametrize("forge", ["github"], indirect=True)


def unpacked(export):
    with zipfile.ZipFile(export) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return b"".join(zlib.decompress(data) if name.startswith("objects/") else data for name, data in members.items())


def everything_on(forge, tmp_path):
    """Every object that the forge has, and the words of its pull requests."""
    subprocess.run(["git", "clone", "-q", "--mirror", forge.side_door("shop"), tmp_path / "mirror"], check=True)
    objects = subprocess.check_output(["git", "-C", tmp_path / "mirror", "cat-file", "--batch-all-objects", "--batch"])
    return objects + repr(forge.pulls()).encode()


@pytest.mark.parametrize("name", ["GITHUB_TOKEN", "GITLAB_TOKEN", "GITEA_TOKEN", "EVENTPLAN_TOKEN", "GH_TOKEN"])
def test_a_token_reaches_no_command_unless_secrets_names_it(repo, monkeypatch, name):
    monkeypatch.setenv(name, KEY)
    unset = f'test -z "${name}"'
    plan = {"checks": [unset], "setup": unset, "prepare": [{"run": unset}]}
    assert repo.run({"a": {"run": unset, "checks": [unset]}}, **plan).ok
    repo.cli("shell", "-c", unset)
    assert not repo.run({"a": unset}, secrets=[name]).ok


@pytest.mark.parametrize("later", ["true", "rm config"])
def test_a_secret_in_a_file_is_never_committed(repo, monkeypatch, tmp_path, later):
    monkeypatch.setenv("API_KEY", KEY)
    subplans = {"a": 'echo "key = $API_KEY" > config; touch fine', "b": {"run": later, "needs": ["a"]}}
    repo.run(subplans, secrets=["API_KEY"])
    # As in CI, where the step that lands has other variables than the one that ran.
    monkeypatch.delenv("API_KEY")
    assert "config holds the value of API_KEY" in repo.cli("apply", "--branch", "b", code=1).stderr
    assert repo.git("branch", "--list", "b") == ""
    assert "config, which holds the value of API_KEY" in repo.cli("export", "-o", tmp_path / "x", code=1).stderr
    assert KEY not in repo.project.report()


@only_github
def test_a_secret_is_published_only_once_it_is_taken_out(repo, forge, monkeypatch, tmp_path):
    forge.host(repo)
    monkeypatch.setenv("API_KEY", KEY)
    repo.run({"a": 'echo "$API_KEY" > config; touch fine'}, secrets=["API_KEY"])
    with pytest.raises(PlanError, match="config holds the value of API_KEY"):
        repo.project.publish()
    repo.project.amend(subplan="a", command="rm config")
    repo.project.publish()
    assert KEY.encode() not in everything_on(forge, tmp_path)


def test_a_secret_in_a_files_name_fails_the_attempt(repo, monkeypatch, tmp_path):
    monkeypatch.setenv("API_KEY", KEY)
    assert "whose name holds" in repo.run({"a": 'touch "$API_KEY.txt"'}, secrets=["API_KEY"]).subplans[0].error
    repo.project.export(output=tmp_path / "plan.zip")
    assert KEY.encode() not in unpacked(tmp_path / "plan.zip")


def test_a_secret_that_regenerate_wrote_is_never_committed(repo, monkeypatch):
    monkeypatch.setenv("API_KEY", KEY)
    rule = {"paths": ["b.txt"], "run": 'cat x* > b.txt; test $(ls x* | wc -l) = 1 || echo "$API_KEY" >> b.txt'}
    repo.run({name: f"echo {name} > x{name}; cat x* > b.txt" for name in "12"}, secrets=["API_KEY"], regenerate=[rule])
    monkeypatch.delenv("API_KEY")
    assert "b.txt holds the value" in repo.cli("apply", "--branch", "b", code=1).stderr


def test_a_nested_plans_secret_is_masked_in_every_job(repo, monkeypatch):
    monkeypatch.setenv("API_KEY", KEY)
    repo.commit({"inner.toml": 'secrets = ["API_KEY"]\n[subplans.a]\nrun = "true"\n'})
    repo.run({"inner": {"plan": "inner.toml"}}, checks=["env | grep API_KEY"])
    assert "API_KEY=***" in repo.logs()


def test_a_common_word_is_a_secret_only_for_the_plans_that_name_it(repo, monkeypatch):
    monkeypatch.setenv("PASSWORD", "secret")
    assert repo.run({"a": "echo $PASSWORD > a"}, secrets=["PASSWORD"]).ok
    repo.run({"a": "echo no secret > a"})
    assert repo.project.apply(branch="b").ok


@pytest.mark.parametrize(
    "plan",
    [
        {"subplans": {"a": f"echo {KEY}"}},
        {"subplans": {"a": {"agent": "claude", "prompt": f"Use {KEY}"}}},
        {"subplans": {"a": "true"}, "checks": [f"curl -u {KEY}"]},
        {"subplans": {"a": "true"}, "env": {"OTHER": KEY}},
        {"subplans": {"a": "true"}, "name": KEY},
    ],
)
def test_a_secret_in_a_plan_is_refused_before_it_is_logged(repo, monkeypatch, plan):
    monkeypatch.setenv("API_KEY", KEY)
    with pytest.raises(ValidationError, match="holds the value of API_KEY") as refusal:
        repo.run(**plan, secrets=["API_KEY"])
    assert KEY not in f"{refusal.value} {refusal.value.hint}"
    assert repo.project.list() == []


def test_so_is_one_in_any_later_command_line(repo, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", KEY)
    repo.cli("run", "-c", f"echo {KEY}", code=2)
    repo.cli("run", "-c", "touch a", "--branch", KEY, code=2)
    repo.run({"a": "touch a"})
    repo.cli("amend", "--subplan", "a", "-c", f"echo {KEY}", code=2)
    repo.cli("apply", "--branch", KEY, code=2)
    spawn = """printf '[subplans.b]\\nrun = "echo %s"' "$GITHUB_TOKEN" > "$EVENTPLAN_SPAWN\""""
    assert "holds the value" in repo.run({"a": spawn}, secrets=["GITHUB_TOKEN"]).subplans[0].error
    assert KEY not in "".join(repo.cli("events", plan.id, "--json").stdout for plan in repo.project.list())


def test_unpushed_commits_are_not_published(repo, forge, tmp_path):
    forge.host(repo)
    repo.commit({"private": KEY})
    repo.run({"a": edit(1, "one")}, checks=['ls > "$OUT/seen"'])
    (delivery,) = repo.project.publish().deliveries
    assert delivery.checked
    assert "private" not in (tmp_path / "out/seen").read_text()
    assert repo.git("rev-parse", f"{delivery.commit}^") == forge.tip("main")
    assert KEY.encode() not in everything_on(forge, tmp_path)
    assert "Already published" in repo.cli("publish").stdout


@only_github
def test_nor_are_those_that_undo_each_other_under_a_branch_made_before(repo, forge, tmp_path):
    forge.host(repo)
    repo.commit({"private": KEY})
    repo.git("revert", "--no-edit", "HEAD")
    repo.run({"a": edit(1, "one")})
    repo.project.apply(branch="mine")
    repo.project.publish()
    assert KEY.encode() not in everything_on(forge, tmp_path)


@only_github
def test_a_change_that_builds_on_an_unpushed_commit_is_refused_with_a_way_on(repo, forge):
    forge.host(repo)
    repo.sh(edit(1, "private"))
    repo.commit()
    repo.run({"a": "sed -i '1s/$/!/' a.txt"})
    refused = repo.cli("publish", code=3)
    assert forge.pulls() == []
    repo.follow(refused.stderr)
    assert repo.git("show", f"{repo.project.publish().deliveries[-1].commit}:a.txt").startswith("line 1!")


@pytest.mark.parametrize("hide", [[], ["--skip-worktree"], ["--assume-unchanged"]])
def test_an_uncommitted_edit_stays_out_of_a_branch(repo, hide):
    repo.sh(edit(20, KEY))
    if hide:
        repo.git("update-index", *hide, "a.txt")
    repo.run({"a": edit(1, "one")})
    repo.project.apply(branch="b")
    assert KEY not in repo.git("log", "-p", "b")
    assert repo.git("show", "b:a.txt").startswith("one")
    repo.run({"a": "sed -i '20s/$/!/' a.txt"})
    with pytest.raises(MergeConflictError, match="only your checkout has"):
        repo.project.apply(branch="c")


def test_an_export_leaves_out_what_only_the_checkout_has(repo, tmp_path):
    other = repo.copy(tmp_path / "other")
    repo.write({"notes": KEY})
    repo.run({"a": edit(1, "one")}, checks=["true"])
    repo.write({"later": f"{KEY} too"})
    repo.project.apply()
    assert "Left out 2 files" in repo.cli("export", "-o", tmp_path / "plan.zip").stderr
    assert KEY.encode() not in unpacked(tmp_path / "plan.zip")
    repo.cli("export", "-o", tmp_path / "all.zip", "--private")
    assert KEY.encode() in unpacked(tmp_path / "all.zip")

    other.project.import_(tmp_path / "plan.zip")
    assert other.project.verify().left_out == 2
    assert "eventplan rebase" in other.cli("shell", "-c", "true", code=1).stderr
    assert "one" in other.project.report()
    assert other.project.amend(subplan="a", command=edit(2, "two")).ok
    other.project.apply()
    assert (other.line(1), other.line(2)) == ("one", "two")
    assert other.project.verify().ok
    other.project.export(output=tmp_path / "again.zip")
    with Repo.create(tmp_path / "third", {}) as third:
        assert third.project.import_(tmp_path / "again.zip").id == other.project.status().id


@pytest.mark.parametrize("command", [edit(1, "one"), "cp a.txt copy"])
def test_work_that_is_mixed_with_private_lines_is_passed_on_only_if_asked(repo, tmp_path, command):
    repo.sh(edit(3, KEY))
    repo.run({"a": command})
    assert "--private" in repo.cli("export", "-o", tmp_path / "plan.zip", code=1).stderr
    assert not (tmp_path / "plan.zip").exists()
    assert KEY not in repo.project.report()
    assert KEY in repo.project.report(private=True)


def test_a_conflict_with_private_lines_is_not_quoted_in_a_report(repo, tmp_path):
    repo.run({"a": edit(1, "one")})
    repo.sh(edit(1, KEY))
    assert repo.project.rebase().conflicts
    assert KEY not in repo.project.report()
    repo.cli("export", "-o", tmp_path / "plan.zip", code=1)


def test_another_resources_untracked_file_is_not_exported(repo, tmp_path):
    with Repo.create(tmp_path / "client") as client:
        client.write({"notes": KEY})
    repo.run({"a": "touch a"}, resources={"client": {"path": "../client"}})
    repo.project.export(output=tmp_path / "plan.zip")
    assert KEY.encode() not in unpacked(tmp_path / "plan.zip")


def is_closed(path):
    return not stat.S_IMODE(path.stat().st_mode) & 0o077


def test_no_other_user_can_read_the_store_an_export_or_a_report(repo, tmp_path):
    repo.run({"a": "touch a"})
    (tmp_path / "plan.zip").touch(0o644)
    repo.cli("export", "-o", tmp_path / "plan.zip")
    repo.cli("report", "-o", tmp_path / "report.html")
    repo.cli("replay", "--checkout", tmp_path / "moment")
    assert all(is_closed(tmp_path / name) for name in ("plan.zip", "report.html", "moment", "cache/sandboxes"))
    assert is_closed(repo.project.store)
    repo.project.store.chmod(0o755)  # as earlier releases left it
    repo.cli("status")
    assert is_closed(repo.project.store)


def test_a_store_among_other_things_closes_only_its_own_parts(repo, tmp_path):
    (tmp_path / "out/theirs").touch()
    repo.cli("--store", tmp_path / "out", "run", "-c", "echo a > a; echo said")
    assert not is_closed(tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir() if not is_closed(path)] == ["theirs"]


def test_a_file_that_only_moves_stays_closed(repo):
    repo.write({"notes": KEY})
    (repo / "notes").chmod(0o600)
    repo.applied({"a": "mv notes moved"})
    assert is_closed(repo / "moved")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("http.https://github.com/.extraheader", f"AUTHORIZATION: basic {KEY}"),
        ("remote.origin.url", f"https://ci:{KEY}@example.com/o/r"),
        ("remote.origin.url", f"https://{KEY}@example.com/o/r"),
        (f"url.https://x:{KEY}@example.com/.insteadOf", "https://example.com/"),
        ("credential.helper", f"!echo password={KEY}"),
        ("github.token", KEY),
        ("sendemail.smtpPass", KEY),
    ],
)
@pytest.mark.parametrize("place", ["config", "include", "variables", "parameters"])
def test_gits_config_in_a_sandbox_holds_no_credential(repo, out, monkeypatch, key, value, place):
    repo.git("config", "project.flavour", "mint")
    if place == "variables":
        for name, text in {"COUNT": "1", "KEY_0": key, "VALUE_0": value}.items():
            monkeypatch.setenv(f"GIT_CONFIG_{name}", text)
    elif place == "parameters":
        monkeypatch.setenv("GIT_CONFIG_PARAMETERS", f"'a.b'='c d' '{key}'='{value}'")
    elif place == "include":
        repo.git("config", "--file", out / "included", key, value)
        repo.git("config", "include.path", out / "included")
    else:
        repo.git("config", key, value)
    assert repo.run({"a": "git config --list && cat .git/config && env | grep ^GIT_"}).ok
    assert "project.flavour=mint" in repo.logs()
    assert KEY not in repo.logs()


LIVE = "@reviewer", "#1", "!1", "GH-1", "/issues/1", "[skip ci]"


@pytest.mark.parametrize("squash", [False, True])
def test_a_default_message_mentions_and_closes_nothing(repo, squash):
    text = "Fixes #1, !1, GH-1 and https://example.com/o/r/issues/1 for @reviewer [skip ci] with cookie@latest"
    repo.run({"closes #1": f"touch a; : '{text}'", "b": "touch b"}, name=text)
    repo.project.apply(branch="b", squash=squash)
    messages = repo.git("log", "--format=%B", "main..b")
    assert [word for word in LIVE if word in messages] == []
    assert squash or "cookie@latest" in messages


@pytest.mark.download
def test_a_real_forge_closes_no_issue_for_it(repo, gitea):
    gitea.host(repo)
    path = f"/repos/{gitea.owner}/shop/issues"
    for title in ("Stays", "Is closed on purpose"):
        gitea.api("POST", path, title=title)
    repo.run({"a": "touch a # Fixes #1", "b": {"run": "touch b", "message": "Fixes #2"}})
    repo.project.publish()
    gitea.merge(3)
    wait_for(lambda: gitea.api("GET", f"{path}/2")["state"] == "closed")
    assert gitea.api("GET", f"{path}/1")["state"] == "open"


def test_a_mark_in_each_private_place_is_found_nowhere_outside_the_store(repo, forge, tmp_path, monkeypatch):
    forge.host(repo)
    repo.git("fetch", "-q", forge.side_door("shop"), "main:refs/remotes/origin/main")
    mark = "pr1vate"
    repo.commit({"unpushed": f"{mark}-commit"})
    repo.write({"untracked": f"{mark}-file", "b.txt": f"b\n{mark}-edit\n"})
    repo.git("config", "http.https://example.com/.extraheader", f"Authorization: {mark}-config")
    monkeypatch.setenv("API_KEY", f"{mark}-variable")
    monkeypatch.setenv("EVENTPLAN_TOKEN", f"{mark}-page")
    repo.git("init", "-q", "--bare", team := tmp_path / "team.git")
    repo.git("config", "eventplan.shared", team)
    nosy = 'env; git config --list; echo "$API_KEY"'
    subplans = {"a": f"{nosy}; {edit(1, 'one')}", "b": "touch new", "c": "touch dropped"}
    plan = repo.plan_file(subplans, name="Nosy", secrets=["API_KEY"], checks=[nosy])
    sent = tmp_path / "sent"
    sent.mkdir()
    commands = [
        ["run", plan],
        ["share"],
        ["amend", "--subplan", "a", "-c", f"{nosy}; {edit(2, 'two')}"],
        ["drop", "--subplan", "c"],
        ["rebase", "--rerun"],
        ["fork", "--from", "b"],
        ["apply", "--branch", "local"],
        ["publish", "--dry-run"],
        ["publish"],
        ["apply"],
        ["undo"],
        ["export", "-o", sent / "plan.zip"],
        ["report", "-o", sent / "report.html"],
        ["report", "-o", sent / "report.md", "--format", "markdown"],
        *(["logs"], ["events", "--json"], ["status", "--json"], ["diff"]),
        [
            "campaign",
            "run",
            repo.plan_file(subplans, name="Nosy", secrets=["API_KEY"], checks=[nosy]),
            "--repo",
            f"{forge.owner}/shop",
        ],
        *(["campaign", verb] for verb in ("publish", "sync", "merge", "diff")),
    ]
    printed = "".join(done.stdout + done.stderr for done in (repo.cli(*command) for command in commands))
    repo.cli("export", repo.json("campaign", "status")["id"], "-o", sent / "campaign.zip")
    outside = {
        "the terminal": printed.encode(),
        "the forge": everything_on(forge, tmp_path),
        "the shared repository": repo.git("-C", team, "cat-file", "--batch-all-objects", "--batch").encode(
            errors="replace"
        ),
        "the branch's own commits": repo.git("log", "-p", "main..local").encode(),
        **{path.name: unpacked(path) if path.suffix == ".zip" else path.read_bytes() for path in sent.iterdir()},
    }
    assert [pull.state for pull in forge.pulls()] == ["open", "merged"]
    assert len(repo.git("-C", team, "for-each-ref").splitlines()) == 4
    for secret in (mark, forge.token):
        assert [place for place, content in outside.items() if os.fsencode(secret) in content] == []


@pytest.mark.parametrize(
    "command",
    [
        "git mv scripts tools && sed -i -e 's/=/ = /' -e \"s/'/\\\"/g\" tools/*",
        "mv scripts/mine.py NOTES.md; sed -i 's/^/- /' NOTES.md",
        "cat scripts/mine.py >> b.txt; rm scripts/mine.py",
        "git mv a.txt z.txt; seq 100 200 >> z.txt",
    ],
)
def test_a_private_file_that_is_moved_and_edited_at_once_is_still_private(repo, tmp_path, command):
    repo.commit({"scripts/build.py": "print('build')\n"})
    repo.write({"scripts/mine.py": f"password='{KEY}'\n"})
    repo.sh(edit(20, KEY))
    assert repo.run({"a": command}).ok
    repo.cli("apply", "--branch", "b", code=3)
    repo.cli("export", "-o", tmp_path / "plan.zip", code=1)
    assert KEY not in repo.project.report()


def test_one_that_is_only_deleted_stops_nothing(repo):
    repo.write({"notes": KEY})
    repo.run({"a": "rm notes; echo other words > new"})
    repo.project.apply(branch="b")
    assert repo.git("diff", "--name-only", "main", "b") == "new"
