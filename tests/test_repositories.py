"""One suite for every strategy, with and without namespaces. test_unprivileged.py runs it again without root."""

import os
import shutil
import subprocess
import sys

import pytest

from eventplan import PlanError
from tests.support import LINES, Repo, after, edit, has_namespaces, listing, need, states, wait_for

WHO = "-c user.name=T -c user.email=t@example.com"
VARIANTS = ["git_worktree", "git_worktree-bare", "copy_on_write", "copy_on_write-bare", "overlay"]


@pytest.fixture(params=VARIANTS)
def variant(request, monkeypatch, repo):
    """A strategy; "-bare" is without a namespace."""
    if request.param.endswith("-bare"):
        monkeypatch.setenv("EVENTPLAN_NAMESPACES", "0")
    else:
        need(has_namespaces(repo.project), "mount namespaces")
    repo.settings["sandbox"] = request.param.removesuffix("-bare")
    return request.param


pytestmark = pytest.mark.usefixtures("variant")


def at(root, like):
    other = Repo(root)
    other.settings = like.settings
    return other


def git_state(repo):
    """All of .git but the store and the objects."""
    return {
        path: value for path, value in listing(repo / ".git").items() if not path.startswith(("eventplan", "objects"))
    }


def test_the_log_says_what_was_used(repo, variant):
    status = repo.run({"a": "pwd"})
    (used,) = status.sandbox_refs
    assert (used["strategy"], used["namespace"]) == (repo.settings["sandbox"], not variant.endswith("-bare"))
    assert (repo.logs("a").strip() == str(repo.root)) == used["namespace"]


def test_uncommitted_work_is_seen_and_the_index_is_left_alone(repo):
    repo.sh("echo staged > staged.txt; git add staged.txt; echo unstaged >> b.txt; echo untracked > new.txt")
    (repo / ".git/index.lock").touch()
    before = git_state(repo)
    repo.applied({"a": "cat staged.txt b.txt new.txt > seen"})
    assert repo.read("seen").split() == ["staged", "b", "unstaged", "untracked"]
    assert git_state(repo) == before


def test_unusual_checkouts(repo, tmp_path):
    repo.commit({"far/away.txt": "far\n"})
    repo.git("worktree", "add", "-q", "--detach", tmp_path / "linked")
    repo.git("clone", "-q", "--depth=1", f"file://{repo.root}", tmp_path / "shallow")
    repo.git("clone", "-q", "--sparse", repo.root, tmp_path / "sparse")
    Repo.create(tmp_path / "unborn", commit=False)
    for name in ("linked", "shallow", "sparse", "unborn"):
        with at(tmp_path / name, repo) as other:
            other.run({"a": f"git log --oneline && {edit(1, 'changed')}"})
            assert other.project.changes().files == {"a.txt": "modified"}, other.logs()
            if name == "unborn":
                assert "Commit your files" in other.cli("apply", "--branch", "result", code=3).stderr
                other.commit()
                other.project.rebase()
            other.project.apply(branch="result")
            other.project.apply()
            assert other.line(1) == other.git("show", "result:a.txt").splitlines()[0] == "changed"
            assert name == "unborn" or other.git("show", "result:far/away.txt") == "far"
    assert len(repo.project.list()) == 1, "a linked worktree shares the store"


def test_a_plain_folder(repo, tmp_path):
    Repo.create(tmp_path / "plain", {"a.txt": LINES, ".gitignore": "*.log\n"}, git=False)
    with at(tmp_path / "plain", repo) as plain:
        plain.applied({"a": f"{edit(1, 'one')}; touch x.log; test ! -e .eventplan", "b": edit(9, "nine")})
        assert (plain.line(1), plain.line(9)) == ("one", "nine")
        assert sorted(os.listdir(plain.root)) == [".eventplan", ".gitignore", "a.txt"]


def test_git_works_inside_and_reaches_nothing_outside(repo, monkeypatch):
    repo.write({".git/hooks/pre-commit": '#!/bin/sh\ntouch "$OUT/hook"\nexit 1\n', "b.txt": "uncommitted\n"})
    (repo / ".git/hooks/pre-commit").chmod(0o755)
    before = git_state(repo)
    # As in a hook.
    monkeypatch.setenv("GIT_DIR", str(repo / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo / ".git/index"))
    repo.applied(
        {
            "commit": f'set -e; test -z "$(git status --porcelain)"; {edit(1, "one")}; git diff | grep +one; '
            "git stash; git stash pop; git checkout -b x; git commit -am mine; git tag t; git log | grep 'A commit'",
            "destroy": "echo new > new.txt; rm -rf .git",
            "nested": f"git init -q inner; cd inner; echo x > x; git add x; git {WHO} commit -qm x",
        }
    )
    assert (repo.line(1), repo.read("new.txt"), repo.read("inner/x"), repo.read("b.txt")) == (
        "one",
        "new\n",
        "x\n",
        "uncommitted\n",
    )
    assert git_state(repo) == before


def test_ignored_files_stay_out_and_tracked_ones_do_not(repo):
    repo.commit({"kept.log": "1\n", "src/m.py": ""})
    repo.write(
        {
            ".gitignore": "__pycache__/\ndist/\n*.log\n",
            "src/.gitignore": "*.tmp\n!keep.tmp\n",
            ".git/info/exclude": "mine\n",
        }
    )
    repo.run(
        {
            "a": "mkdir dist src/__pycache__; touch dist/x src/__pycache__/m.pyc new.log mine src/a.tmp src/keep.tmp; "
            "echo 2 >> kept.log"
        }
    )
    assert repo.project.changes().files == {"kept.log": "modified", "src/keep.tmp": "added"}


def test_ignored_files_show_through_or_are_included(repo, variant):
    repo.commit(
        {".gitignore": ".env\nnode_modules/\nbig.bin\nprivate\n", ".worktreeinclude": ".env\nnode_modules\nbig.bin\n"}
    )
    repo.write({".env": "s3cret-value\n", "private": "p\n", "big.bin": b"x" * (5 << 20)})
    repo.write({f"node_modules/m/{number}.js": "module\n" for number in range(250)})
    before = repo.files()
    look = 'test "$(cat .env node_modules/m/7.js | wc -l)" -eq 2 && test "$(wc -c < big.bin)" -eq 5242880'
    look += " && test ! -e private" if variant.endswith("-bare") else " && test -e private"
    spoil = f"{look} && for f in .env node_modules/m/7.js big.bin; do echo spoilt >> $f; done && rm node_modules/m/8.js"
    status = repo.applied({"a": spoil, "b": f"{spoil} && test -e node_modules/m/9.js"}, max_parallel=1, checks=[look])
    assert repo.files() == before
    trees = repo.project._plans.open().trees
    assert not any(b"s3cret" in trees.objects.get(name) for name in trees.objects.sizes())
    assert not list((repo.root.parent / "cache").rglob(".env")), status.sandbox_refs


def test_an_ignored_file_in_the_way_is_a_conflict(repo):
    repo.commit({".gitignore": "local.cfg\n"})
    repo.write({"local.cfg": "the user's own\n"})
    repo.cli("run", repo.plan_file({"a": ": > .gitignore; echo plan > local.cfg"}), "--apply", code=3)
    assert (repo.read("local.cfg"), repo.read(".gitignore")) == ("the user's own\n", "local.cfg\n")


def test_setup_runs_once_for_each_sandbox(repo, out):
    repo.commit({".gitignore": "tools/\n"})
    setup = 'echo ran >> "$OUT/setups"; mkdir -p tools; echo v1 > tools/t; echo dirt >> b.txt'
    for _ in range(2):
        repo.run({name: f"cp tools/t {name}.txt; touch tools/junk" for name in "xyz"}, setup=setup, max_parallel=1)
        assert repo.project.changes().files == {f"{name}.txt": "added" for name in "xyz"}
    assert (out / "setups").read_text() == "ran\n"
    repo.applied(
        {"spoil": "echo bad > tools/t", "use": "test ! -e tools/junk && cp tools/t got"}, setup=setup, max_parallel=1
    )
    assert repo.read("got") == "v1\n"


def test_an_editable_install_tests_the_merged_code(repo):
    repo.commit({".gitignore": ".venv/\n__pycache__/\n", "src/shop.py": "PRICE = 1\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo / ".venv"], check=True)
    (next((repo / ".venv").glob("lib/*/site-packages")) / "shop.pth").write_text(f"{repo / 'src'}\n")
    check = ".venv/bin/python -c 'import shop; assert shop.PRICE == 2'"
    status = repo.run({"a": "echo 'PRICE = 2' > src/shop.py"}, checks=[check], include=[".venv"])
    assert (status.state, status.warnings) == ("complete", [])


def test_a_write_by_absolute_path_stays_in_a_namespace(repo, variant):
    repo.run({"a": f"echo new > {repo.root}/b.txt"})
    inside = not variant.endswith("-bare")
    assert (repo.read("b.txt") == "b\n", bool(repo.project.diff())) == (inside, inside)


def test_the_base_is_pinned(repo, out):
    running = repo.start(
        "run", repo.plan_file({"a": f'touch "$OUT/started"; {after("edited")}; cat b.txt; test ! -e new'})
    )
    wait_for((out / "started").exists)
    repo.write({"b.txt": "edited meanwhile\n", "new": ""})
    (out / "edited").touch()
    assert running.wait() == 0
    assert repo.logs("a") == "b\n"


@pytest.mark.parametrize("how", ["autocrlf", "attribute"])
def test_line_endings_stay(repo, how):
    repo.git("config", "core.autocrlf", str(how == "autocrlf").lower())
    repo.commit({"w.txt": "one\r\ntwo\r\nthree\r\n", ".gitattributes": "w.txt text eol=crlf\n" * (how == "attribute")})
    repo.run({"a": r"printf 'one\r\nTWO\r\nthree\r\n' > w.txt"})
    patch = repo.project.diff()
    assert [line for line in patch.split(b"\n")[4:] if line[:1] in (b"+", b"-")] == [b"-two\r", b"+TWO\r"]
    repo.git("apply", "--check", stdin=patch)
    repo.project.apply(branch="result")
    repo.project.apply()
    assert (repo / "w.txt").read_bytes() == b"one\r\nTWO\r\nthree\r\n"
    assert repo.git("diff", "--numstat", "main", "result") == repo.git("diff", "--numstat") == "1\t1\tw.txt"


@pytest.mark.parametrize("name", ["rot13", "lfs"])
def test_filters(repo, name):
    if name == "lfs":
        need(shutil.which("git-lfs"), "git-lfs")
        repo.git("lfs", "install", "--local")
    for verb in ("clean", "smudge"):
        repo.git("config", f"filter.rot13.{verb}", "tr a-z n-za-m")
    repo.commit({".gitattributes": f"*.dat filter={name}\n", "d/x.dat": "content\n"})
    repo.run({"a": "grep -x content d/x.dat && echo more >> d/x.dat"})
    repo.project.apply(branch="result")
    repo.project.apply()
    assert repo.read("d/x.dat") == "content\nmore\n"
    repo.git("add", "-A")
    assert repo.git("write-tree") == repo.git("rev-parse", "result^{tree}")
    assert "more" not in repo.git("show", "result:d/x.dat")


def test_submodules_and_nested_repositories(repo, tmp_path):
    Repo.create(tmp_path / "library")
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", tmp_path / "library", "module")
    repo.commit()
    Repo.create(repo / "nested")
    repo.run({"a": "cat module/b.txt nested/b.txt > seen; echo m >> module/b.txt; echo n > nested/new.txt"})
    with pytest.raises(PlanError, match=r"module/b\.txt"):
        repo.project.apply(branch="result")
    repo.project.apply()
    assert (repo.read("seen"), repo.read("module/b.txt"), repo.read("nested/new.txt")) == ("b\nb\n", "b\nm\n", "n\n")


def test_odd_names_survive(repo, tmp_path):
    names = [
        "a b",
        "new\nline",
        "-dash",
        "*",
        ":(top)x",
        *([os.fsdecode(b"caf\xe9")] if sys.platform == "linux" else []),
    ]
    repo.write({f"d/{name}": "old\n" for name in names})
    twin = repo.copy(tmp_path / "twin")
    plan = repo.plan_file(
        {"each": {"foreach": "d/*", "run": 'echo new | tee -a "$EVENTPLAN_ITEM" > "./${EVENTPLAN_ITEM#d/}"'}}
    )
    assert len(repo.json("run", plan)["subplans"]) == len(names)
    assert repo.json("diff")["files"] == {f"d/{n}": "modified" for n in names} | dict.fromkeys(names, "added")
    twin.git("apply", stdin=repo.project.diff())
    repo.cli("apply")
    assert repo.files() == twin.files()
    assert {repo.read(f"d/{name}") for name in names} == {"old\nnew\n"}


OPERATIONS = [
    "chmod +x b.txt",
    "ln -s nowhere dangling",
    "rm b.txt && mkdir b.txt && echo inner > b.txt/inner",
    "rm -r d && echo file > d",
    "rm -r d && mkdir d && echo fresh > d/fresh",
    "mv d renamed",
    "mv d/e/deep.txt . && rmdir d/e",
    "rm -r d && ln -s $OUT d",
    "ln b.txt hard && echo through >> hard",
    "echo B > b.txt && touch -r a.txt b.txt",
    "echo hidden > d/e/new && chmod 500 d/e d",
]


def test_file_operations_are_captured_applied_and_undone_exactly(repo, tmp_path, out):
    repo.commit({"d/one.txt": "1\n", "d/e/deep.txt": "deep\n"})
    before = repo.files()
    (out / "precious").write_text("outside\n")
    for number, operation in enumerate(OPERATIONS):
        twin = repo.copy(tmp_path / f"twin{number}")
        twin.sh(f"{operation}; chmod -R u+w .")
        # `clean` reuses the sandbox that `a` spoilt, and `next` starts from what `a` left.
        clean = 'test -z "$(git status --porcelain)"'
        repo.applied(
            {
                "a": operation,
                "clean": f"{clean} && grep -x b b.txt && ls d/e/deep.txt",
                "next": {"run": clean, "needs": ["a"]},
            },
            max_parallel=1,
        )
        assert repo.files() == twin.files(), operation
        repo.project.undo()
        assert repo.files() == before, operation
    assert listing(out) == {"precious": ("file", b"outside\n")}


def test_git_mv_of_a_folder(repo, variant):
    repo.commit({"d/one.txt": "1\n"})
    status = repo.run({"a": "git mv d e"})
    if variant == "overlay":  # its stated limit: a failure, and never a wrong result
        assert states(status) == {"a": "errored"}
    else:
        assert repo.project.changes().files == {"d/one.txt": "deleted", "e/one.txt": "added"}


def test_permissions_are_kept(repo):
    (repo / "a.txt").chmod(0o600)
    (repo / "b.txt").chmod(0o640)
    repo.applied({"a": edit(1, "one"), "b": "chmod +x b.txt"})
    assert [(repo / name).stat().st_mode & 0o777 for name in ("a.txt", "b.txt")] == [0o600, 0o750]


def test_a_link_out_of_the_project_is_never_followed(repo, out):
    (out / "precious").write_text("outside\n")
    (repo / "link").symlink_to(out)
    repo.applied({"a": "rm link; mkdir link; echo inside > link/precious; ln -s $OUT other"})
    assert (repo.read("link/precious"), os.readlink(repo / "other")) == ("inside\n", str(out))
    repo.project.gc()
    assert listing(out) == {"precious": ("file", b"outside\n")}


def test_awkward_leftovers_are_removed(repo, tmp_path):
    bind = f"{sys.executable} -c \"import socket; socket.socket(socket.AF_UNIX).bind('sock')\""
    repo.applied(
        {"a": f"mkfifo pipe; {bind}; mkdir -p shut/in; echo x > shut/in/x; chmod 0 shut/in/x shut/in; chmod 500 shut"}
    )
    assert repo.project.changes().files == {"shut/in/x": "added"}
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.name in ("pipe", "sock", "shut")]


def test_a_sandbox_that_vanishes_or_cannot_be_filled_fails_the_attempt(repo):
    vanish = 'cd /; rm -rf "$EVENTPLAN_CACHE"/sandboxes/*/*/files; true'
    for status in (repo.run({"a": vanish}), repo.run({"a": "true"}, setup="exit 3")):
        assert status.subplans[0].error.startswith("SandboxError")
        assert repo.project.diff(status.id) == b""
    repo.applied({"a": "test -e a.txt"})


def test_a_tampered_pool_is_mended(repo, tmp_path):
    repo.applied({"a": "true"})
    pooled = list((tmp_path / "cache").rglob("a.txt"))
    assert pooled
    for path in pooled:
        path.unlink()
        path.with_name("b.txt").write_text("x\n")
        path.with_name("stray").touch()
    repo.applied({"a": "test -e a.txt && test ! -e stray && grep -x b b.txt"})
    assert repo.project.diff() == b""


def test_clean_up_takes_dead_sandboxes_and_leaves_live_ones(repo, tmp_path, out):
    def plan(name):
        return repo.plan_file({"a": f'touch {name}.mark "$OUT/{name}"; {after("go")}'})

    live = repo.start("run", plan("live"), "--apply")
    wait_for((out / "live").exists)
    dead = repo.start("run", plan("dead"))
    wait_for((out / "dead").exists)
    dead.kill()
    dead.wait()
    with Repo.create(tmp_path / "other") as other:
        other.applied({"a": "true"})
        other.project.gc()
    assert [path.name for path in (tmp_path / "cache").rglob("*.mark")] == ["live.mark"]
    (out / "go").touch()
    assert live.wait() == 0
    assert (repo / "live.mark").exists()


def test_several_resources_apply_together_or_not_at_all(repo, tmp_path):
    library, notes = Repo.create(tmp_path / "library"), Repo.create(tmp_path / "notes", git=False)
    library.commit({"docs/index.txt": "index\n"})
    resources = {"lib": {"path": "../library"}, "lib-docs": {"path": "../library/docs"}, "notes": {"path": "../notes"}}
    write = 'for d in . "$EVENTPLAN_RESOURCE_LIB" "$EVENTPLAN_RESOURCE_NOTES"; do echo new > "$d/b.txt"; done'
    same = 'echo x > "$EVENTPLAN_RESOURCE_LIB_DOCS/x" && test -e "$EVENTPLAN_RESOURCE_LIB/docs/x"'
    status = repo.run({"a": write, "b": same}, resources=resources)
    assert [ref["boundary"] for ref in status.sandbox_refs] == ["project", "lib", "notes"]
    assert set(repo.project.changes().files) == {"b.txt", "lib:b.txt", "lib:docs/x", "notes:b.txt"}
    library.git("apply", "--check", stdin=repo.project.diff(resource="lib"))
    notes.write({"b.txt": "collides\n"})
    assert "notes:b.txt" in repo.cli("apply", code=3).stderr
    assert (repo.read("b.txt"), library.read("b.txt")) == ("b\n", "b\n")
    notes.write({"b.txt": "b\n"})
    repo.project.apply()
    assert {one.read("b.txt") for one in (repo, library, notes)} == {"new\n"}
    assert repo.project.why(library / "docs/x", 1).subplan == "b"
