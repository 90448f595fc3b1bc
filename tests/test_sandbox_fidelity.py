"""A command gets in a sandbox the answer that it would get by hand, and all that it does is captured."""

import os
import shutil
import sys
import threading
import time
from contextlib import suppress

import pytest

from tests.support import Repo, edit, need, wait_for
from tests.test_repositories import variant  # noqa: F401

pytestmark = pytest.mark.usefixtures("variant")


@pytest.mark.parametrize(
    "line",
    [
        "mkdir src; git mv pkg/* src",
        "mv pkg src",
        "mv pkg src; echo more >> src/jq.min.js",
        "mkdir src; echo new > src/jq.min.js; git add -f src/jq.min.js",
    ],
)
def test_a_file_that_is_tracked_although_it_is_ignored(repo, line):
    repo.commit({"pkg/jq.min.js": "jq\n", "pkg/m.js": "m\n"})
    repo.commit({".gitignore": "*.min.js\n"})
    repo.applied({"a": f"{line}; touch junk.min.js"})
    assert ((repo / "src/jq.min.js").exists(), (repo / "junk.min.js").exists()) == (True, False)


def test_a_file_that_is_added_by_force_in_a_large_ignored_folder(repo):
    repo.commit({".gitignore": "dist/\n"})
    repo.write({f"dist/{number}": "" for number in range(250)})
    repo.applied({"a": "mkdir -p dist; echo new > dist/new; git add -f dist/new"})
    assert repo.read("dist/new") == "new\n"


def test_an_edit_to_what_setup_made_is_in_the_result(repo):
    subplans = {"a": "echo edited >> deps.lock", "b": {"run": "grep edited deps.lock", "needs": ["a"]}}
    repo.applied(subplans | {"c": "test $(cat deps.lock) = made"}, setup="echo made > deps.lock", max_parallel=1)
    assert repo.read("deps.lock") == "made\nedited\n"


@pytest.mark.parametrize("name", ["second", "d/second", "$OUT/second"])
def test_a_write_through_a_name_that_is_gone_again(repo, name):
    status = repo.run(
        {"warm": "true", "a": f"mkdir d; ln b.txt {name} && echo x >> {name} && rm {name}"}, max_parallel=1
    )
    assert repo.project.changes().files == {"b.txt": "modified"} or "cross-device" in repo.logs(), status


@pytest.mark.parametrize("cleaner", ["rmtree", "bottom up"])
def test_a_cache_that_is_cleaned_as_an_attempt_ends(repo, tmp_path, out, cleaner):
    repo.commit({f"d{number % 20}/{number}": "" for number in range(400)})

    def clean():
        wait_for((out / "started").exists)
        walk = list(os.walk(tmp_path / "cache", topdown=False))
        files = [f"{folder}/{name}" for folder, _, names in walk for name in names]
        for path in files if cleaner == "bottom up" else in_listed_order(tmp_path / "cache"):
            with suppress(FileNotFoundError, PermissionError):
                os.unlink(path)
            if "/files/d" in path:
                (out / "go").touch()
                time.sleep(0.001)
        (out / "go").touch()

    def in_listed_order(folder):
        # Only root can list an overlay's work folder.
        children = list(os.scandir(folder)) if os.access(folder, os.R_OK) else []
        return [path for c in children for path in (in_listed_order(c.path) if c.is_dir() else [c.path])]

    (thread := threading.Thread(target=clean)).start()
    status = repo.run({"a": 'touch "$OUT/started"; until [ -e "$OUT/go" ]; do :; done'})
    thread.join()
    assert repo.project.changes().files == {}
    assert status.state == "complete" or status.subplans[0].error.startswith("SandboxError")
    repo.applied({"a": "test -e d0/0"})


@pytest.mark.parametrize("line_ends", ["lf", "crlf"])
def test_a_diff_against_the_users_branch_is_the_plans_change(repo, line_ends):
    repo.commit({".gitattributes": f"*.txt text eol={line_ends}\n"})
    repo.sh("rm *.txt; git checkout -q .")
    same = f"test $(git rev-parse main) = {repo.git('rev-parse', 'main')}"
    first = f'{same} && test $(git branch --show-current) = main && test -z "$(git status --short)" && {edit(1, "x")}'
    repo.applied({"a": first}, checks=[f'{same} && test "$(git diff --name-only main)" = a.txt'])


def test_remotes_refs_and_config_are_the_users_and_a_push_goes_nowhere(repo, tmp_path):
    repo.sh("git clone -q . ../clone; git -C ../clone notes list; git config receive.denyCurrentBranch ignore")
    with Repo(tmp_path / "clone") as clone:
        clone.settings = repo.settings
        clone.git("config", "tool.a.b.key", 'two\nlines "quoted" \\')
        clone.git("notes", "add", "-m", "A note")
        asks = "git remote get-url origin; git config tool.a.b.key; git symbolic-ref refs/remotes/origin/HEAD; "
        asks += "git rev-parse --abbrev-ref @{u}; git notes show main"
        clone.applied({"a": asks, "b": "touch b", "c": {"run": asks, "needs": ["b"]}})
        assert clone.logs("a") == clone.logs("c") == clone.sh(asks)
        assert clone.run({"a": "git push origin HEAD:refs/heads/pushed"}).state == "errored"
    assert repo.git("branch", "--list", "pushed") == ""


def test_plumbing_finds_the_index_fresh(repo, out):
    (out / "patch").write_text(repo.sh(f"{edit(5, 'patched')}; git diff; git checkout -q ."))
    fresh = "git diff-index --quiet HEAD && git diff-files --quiet"
    use = f'{fresh} && git apply --3way "$OUT/patch"'
    for _ in range(2):
        then = {"run": f"{fresh} && git fsck --no-dangling", "needs": ["a", "c"]}
        status = repo.run({"a": use, "b": use, "c": "touch 0; rm b.txt", "d": then}, max_parallel=1, checks=[fresh])
        assert status.state == "complete", repo.logs()
        (repo / "a.txt").touch()


def test_make_rebuilds_only_what_is_out_of_date(repo):
    need(shutil.which("make"), "make")
    rules = "all: a.out b.out\n%.out: %.txt\n\t@cp $< $@; echo built $@\n"
    repo.commit({".gitignore": "*.out\n", "Makefile": rules})
    repo.sh("make")
    repo.settings["include"] = ["*.out"]
    repo.run({"a": "make -s", "b": edit(1, "one"), "c": {"run": "make -s", "needs": ["b"]}}, max_parallel=1)
    assert (repo.logs("a"), repo.logs("c")) == ("", "built a.out\n")
    os.utime(repo / "b.txt", (time.time() + 5,) * 2)
    repo.run({"a": "make -s 2>/dev/null"})
    assert repo.logs("a") == "built b.out\n", "what is stale by hand is stale here"


def test_ignored_files_can_be_removed_or_the_hint_says_how(repo):
    repo.commit({".gitignore": "app\nnode_modules/\ntmp/\n"})
    repo.write({"app": b"x" * (5 << 20)} | {f"node_modules/{number}": "" for number in range(250)})
    if os.environ.get("EVENTPLAN_NAMESPACES") == "0":
        repo.applied({"a": "rm app && rm -r node_modules"}, include=["app", "node_modules"])
        return
    (repo / "tmp/cache").mkdir(parents=True)
    repo.applied({"a": "rm app && rmdir tmp/cache", "b": "test -e app && test -d tmp/cache"}, max_parallel=1)
    error = repo.run({"a": "rm -rf node_modules"}).subplans[0].error
    assert "node_modules is ignored and large" in error
    repo.applied({"a": f'{error.split("`")[1]} && test -z "$(ls node_modules)"'})


@pytest.mark.parametrize(("depth", "ignored"), [(200, False), (1100, False), (2500, False), (1100, True)])
def test_deep_folders_work_or_fail_by_the_limit(repo, tmp_path, depth, ignored):
    repo.commit({".gitignore": "d/\n" * ignored})
    dig = f"import os\nfor _ in range({depth}): os.mkdir('d'); os.chdir('d')\nopen('f', 'w')"
    status = repo.run({"a": {"run": [sys.executable, "-c", dig]}})
    if depth < 256 or ignored:
        assert (status.state, len(repo.project.changes().files), repo.project.verify().ok) == (
            "complete",
            1 - ignored,
            True,
        )
    else:
        assert "limit of 256 folders" in status.subplans[0].error
    repo.applied({"a": "test ! -e d"})
    assert not list((tmp_path / "cache").glob("sandboxes/*/*/files/d"))


LOOK = """find . -name .git -prune -o -printf '%p %y %m %l\\n' -type f -printf '%p %n\\n' -exec cksum {} + | sort
git status --porcelain; git diff-files; git config --local -l; git branch --list 'other*'; git stash list
ls -A .git .git/info; ls -A "$(dirname "$EVENTPLAN_SPAWN")"; cat .git/info/exclude"""


@pytest.mark.parametrize(
    "mischief",
    [
        "echo x > a.txt; chmod 600 a.txt; echo longer > b.txt; chmod +x b.txt; rm d/e/only link; echo x > link",
        "ln -f a.txt b.txt; rm -r d; ln -s nowhere d",
        """git config a.b c; git branch other; echo x > a.txt; git stash -q
        rm -r .git/refs/heads; echo x > .git/refs/heads; sed -i 's/#/-/' .git/info/exclude; chmod 500 .git/info
        touch "$(dirname "$EVENTPLAN_SPAWN")/left" """,
        'mv .git "$OUT/moved"; ln -s "$OUT/moved" .git',
    ],
    ids=["files", "links", "git", "git elsewhere"],
)
def test_a_recycled_sandbox_is_like_a_new_one(repo, tmp_path, monkeypatch, out, mischief):
    os.symlink("a.txt", repo / "link")
    repo.commit({"d/e/only": "only\n", "d/e2/gone": "gone\n"})
    plan = {"a": mischief, "b": "rm -rf d/e2", "c": f'({LOOK}) > "$OUT/recycled"'}
    repo.applied(plan, mode="sequential")
    monkeypatch.setenv("EVENTPLAN_CACHE", str(tmp_path / "another"))
    repo.applied({"c": f'({LOOK}) > "$OUT/new"'})
    assert (out / "recycled").read_text() == (out / "new").read_text() != ""
