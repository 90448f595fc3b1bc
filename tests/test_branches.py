import pytest

from eventplan import MergeConflictError, PlanError
from tests.support import Repo, edit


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


def test_an_uncommitted_edit_that_git_was_told_to_overlook_is_not_put_down_to_a_subplan(repo):
    repo.sh(f"git update-index --assume-unchanged a.txt; {edit(20, 'mine')}; rm b.txt")
    repo.run({"a": f"{edit(1, 'one')}; mkdir b.txt; touch b.txt/x"})
    repo.project.apply(branch="b")
    assert "mine" not in repo.git("show", "b")
    assert repo.git("diff", "--name-status", "main", "b~").split() == ["M", "a.txt", "D", "b.txt"]
