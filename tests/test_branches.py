import shutil

import pytest

from eventplan import MergeConflictError, PlanError
from tests.support import Repo, edit, need
from tests.test_agents import AGENTS


def commits(repo, branch="b"):
    return repo.git("log", "--format=%s", f"main..{branch}").splitlines()


def test_a_branch_keeps_what_was_committed_since_the_run(repo):
    repo.run({"a": edit(1, "one")})
    repo.sh(edit(20, "twenty"))
    repo.commit()
    assert "HEAD has moved" in repo.cli("apply", "--branch", "b").stderr
    repo.git("merge", "--no-edit", "b")
    assert (repo.line(1), repo.line(20)) == ("one", "twenty")


@pytest.mark.parametrize("line", [20, 1])
def test_a_plan_whose_commit_is_gone_merges_onto_head(repo, line):
    repo.commit({"c.txt": ""})
    repo.run({"a": edit(1, "one")})
    repo.sh(
        f"git reset -q --hard HEAD~; git reflog expire --expire=now --all; git gc -q --prune=now; {edit(line, 'x')}"
    )
    repo.commit()
    if line == 1:
        with pytest.raises(MergeConflictError, match=r"a\.txt:1"):
            repo.project.apply(branch="b")
        return
    repo.project.apply(branch="b")
    repo.git("merge", "--ff-only", "b")
    assert (repo.line(1), repo.line(20), len(commits(repo, "main"))) == ("one", "x", 0)


@pytest.mark.parametrize("command", ["./strip", "sh strip %f", "./missing"])
def test_a_clean_filter_runs_as_under_git_add(repo, command):
    repo.write({"strip": "#!/bin/sh\nsed /secret/d\n", ".gitattributes": "x.cfg filter=strip\n"})
    (repo / "strip").chmod(0o755)
    repo.commit()
    repo.git("config", "filter.strip.clean", command)
    repo.run({"a": "printf 'public\\nsecret\\n' > x.cfg"})
    if command == "./missing":
        with pytest.raises(PlanError, match="strip"):
            repo.project.apply(branch="b")
    else:
        repo.project.apply(branch="b")
        assert repo.git("show", "b:x.cfg") == "public"


def test_attributes_that_the_plan_adds_count_for_all_its_commits(repo):
    repo.git("config", "filter.strip.clean", "sed /secret/d")
    repo.run({"a": "echo secret > x.cfg", "b": "echo 'x.cfg filter=strip' > .gitattributes"})
    repo.project.apply(branch="b")
    assert "+secret" not in repo.git("log", "-p", "b")


def test_a_mode_that_a_subplan_set_is_kept_where_git_ignores_modes(repo):
    repo.git("config", "core.fileMode", "false")
    (repo / "a.txt").chmod(0o755)
    repo.run({"a": f"chmod +x b.txt; {edit(1, 'one')}; touch new; chmod +x new"})
    repo.project.apply(branch="b")
    assert repo.git("ls-tree", "--format=%(objectmode)", "b").split() == ["100644", "100755", "100755"]


def test_a_submodule_that_is_not_checked_out_is_refused_by_name(repo, tmp_path):
    Repo.create(tmp_path / "library")
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", tmp_path / "library", "deps/module")
    repo.commit()
    repo.git("submodule", "deinit", "--all")
    repo.run({"a": "mkdir -p deps/module; touch deps/module/x"})
    with pytest.raises(PlanError, match='submodule "deps/module"'):
        repo.project.apply(branch="b")


def test_what_changed_nothing_gets_no_commit(repo):
    repo.cli("run", "-c", "true", "-c", "echo x > a")
    repo.cli("apply", "--branch", "b")
    repo.cli("run", "--mode", "sequential", "-c", "touch x", "-c", "rm x")
    assert "no commit of its own" in repo.cli("apply", "--branch", "c").stdout
    assert (len(commits(repo)), commits(repo, "c")) == (1, [])


def test_a_deleted_branch_is_made_again_and_the_next_step_is_the_push(repo, tmp_path):
    repo.sh("git init -q --bare ../remote; git remote add upstream ../remote")
    repo.run({"a": "touch x"})
    repo.cli("apply", "--branch", "b")
    assert "already applied" in repo.cli("apply", "--branch", "b").stdout
    repo.git("branch", "-D", "b")
    outside = Repo(tmp_path / "out")
    outside.follow(outside.cli("-C", repo.root, "apply", "--branch", "b").stdout)
    assert repo.git("rev-parse", "upstream/b") == repo.git("rev-parse", "b")
    assert repo.json("status")["branches"] == ["b"]


def test_a_folder_in_place_of_a_file_that_only_the_user_deleted_is_refused(repo):
    repo.sh("git update-index --assume-unchanged b.txt; rm b.txt")
    repo.run({"a": "mkdir b.txt; touch b.txt/x"})
    assert "b.txt (file/folder)" in repo.cli("apply", "--branch", "b", code=3).stderr


TWO = {"a": edit(1, "one"), "b": "touch new"}


def test_default_messages_say_what_was_done(repo):
    long = f"touch new # {'and more ' * 9}"
    told = {"agent": "append", "prompt": "Add a line to b.txt. Keep it short."}
    repo.run({"touch": "touch x", "long": long, "told": told}, agents=AGENTS)
    repo.project.apply(branch="b")
    cut = "long: run touch new # and more and more and more and more and more and…"
    assert commits(repo) == ["Add a line to b.txt", cut, "touch: run touch x"]
    assert long.strip() in repo.git("log", "-1", "b~") and "Keep it short." in repo.git("log", "-1", "b")
    assert "Changed on the branch c" in repo.cli("run", "-c", "touch x", "--branch", "c").stdout
    assert commits(repo, "c") == ["Run touch x"] and not (repo / "x").exists()
    assert "already exists" in repo.cli("run", "-c", "touch x", "--branch", "c", code=2).stderr
    assert len(repo.project.list()) == 2


def test_the_plans_own_messages_squashed_and_signed_off(repo):
    each = {"run": "touch $EVENTPLAN_ITEM", "foreach": ["x", "y"], "message": "feat: add\n\nRefs: 7\n"}
    repo.run({"a": edit(1, "one"), "each": each}, message="chore: tidy\n\nBecause.")
    repo.git("config", "user.name", "A Name")
    repo.git("config", "user.email", "a@example.com")
    repo.cli("apply", "--branch", "b", "--signoff")
    assert commits(repo) == ["feat: add", "chore: tidy (a)"]
    trailers = repo.git("log", "-1", "--format=%(trailers)", "b")
    assert trailers.startswith("Refs: 7\nSigned-off-by: A Name <a@example.com>\nEventplan-Plan")
    repo.cli("apply", "--branch", "c", "--squash")
    assert commits(repo, "c") == ["chore: tidy"] and repo.git("diff", "b", "c") == ""
    repo.cli("apply", "--squash", code=2)


def test_update_replaces_only_what_eventplan_made(repo):
    repo.run(TWO)
    repo.project.apply(branch="b", squash=True)
    repo.follow(repo.cli("drop", "--subplan", "b").stdout)
    assert repo.git("diff", "--name-only", "main", "b") == "a.txt"
    repo.commit({"c.txt": ""})
    repo.run(TWO)
    assert "--update" in repo.cli("apply", "--branch", "b", code=2).stderr
    repo.git("switch", "-q", "b")
    assert "checked out" in repo.cli("apply", "--branch", "b", "--update", code=1).stderr
    repo.git("switch", "-q", "main")
    repo.cli("apply", "--branch", "b", "--update")
    assert len(commits(repo)) == 2


@pytest.mark.parametrize("touch", [["-m", "Mine"], ["--amend", "--no-edit"], ["--amend", "--only", "-m", "Reworded"]])
def test_update_leaves_a_branch_that_a_person_touched(repo, touch):
    repo.run(TWO)
    repo.project.apply(branch="b")
    repo.sh("git switch -q b; touch mine; git add mine")
    repo.git("commit", *touch)
    theirs = repo.git("rev-parse", "b")
    repo.git("switch", "-qf", "main")
    repo.project.drop(subplan="a")
    repo.cli("apply", "--branch", "b", "--update", code=3)
    assert repo.git("rev-parse", "b") == theirs


def test_commits_are_signed_as_the_config_asks_and_no_hook_runs(repo, out):
    need(shutil.which("ssh-keygen"), "ssh-keygen")
    repo.sh("ssh-keygen -q -t ed25519 -N '' -f ../key; echo \"* $(cat ../key.pub)\" > ../signers")
    repo.sh("printf '#!/bin/sh\\nexit 1' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit")
    settings = {"commit.gpgSign": "yes", "gpg.format": "ssh", "gpg.ssh.allowedSignersFile": repo / "../signers"}
    for key, value in (settings | {"user.signingKey": "../missing"}).items():
        repo.git("config", key, value)
    repo.run(TWO)
    assert "no branch was made" in repo.cli("apply", "--branch", "b", code=1).stderr
    repo.git("config", "user.signingKey", "../key")
    repo.project.apply(branch="b")
    assert repo.git("log", "--format=%G?", "main..b").split() == ["G", "G"]
    repo.run({"a": "touch other"})
    repo.project.apply(branch="b", update=True)


def test_verify_proves_a_commit_and_nothing_else(repo):
    repo.commit({".gitattributes": "new text eol=crlf\n"})
    repo.run(TWO | {"b": r"printf 'x\r\n' > new"}, checks=["test -e new"])
    repo.project.apply(branch="b")
    assert "✓ passed: test -e new" in repo.cli("verify", "--commit", "b").stdout

    def like(message):
        return repo.git("commit-tree", "b^{tree}", "-p", "main", "-m", message)

    assert repo.project.verify(commit=like("Squashed by a forge")).ok
    assert "cut short or rewritten" in repo.project.verify(commit=like(f"X\n\nEventplan-Head: {'0' * 64}")).problem
    for other, why in ("b~", "differs in 1 file"), ("main", "no plan"):
        assert why in repo.cli("verify", "--commit", other, code=1).stderr
    repo.cli("verify", "--commit", "nowhere", code=2)
    repo.cli("--store", "../empty", "verify", "--commit", "b", code=1)
    repo.sh("touch uncommitted")
    repo.run({"a": "touch x"}, checks=["true"])
    repo.project.apply(branch="c", no_check=True)
    repo.run({"a": "touch y", "b": "false"})
    repo.project.apply(branch="d", partial=True)
    assert all("unchecked" in repo.project.verify(commit=name).problem for name in "cd")
