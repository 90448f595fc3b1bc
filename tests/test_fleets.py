"""What a campaign's plans share to save time: clones, sandboxes, packs and connections."""

import os
import shutil
import subprocess
import threading
import venv
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from eventplan import Campaign, Project
from eventplan.actors import lending
from eventplan.delivery.forges.client import Client
from eventplan.engine.clones import sweep_clones
from eventplan.project import plans_of
from eventplan.sandbox.pool import Pool
from eventplan.vcs import objects, turns
from tests.support import Repo, make_plan
from tests.test_campaigns import make


@pytest.fixture
def project(tmp_path):
    (tmp_path / "home").mkdir()
    with Project(tmp_path / "home") as opened:
        yield opened


@pytest.fixture
def campaigns(project):
    with Campaign(project.root) as opened:
        yield opened


def clones(tmp_path):
    return [path for path in tmp_path.glob("cache/clones/*") if not path.suffix]


def test_a_repository_costs_three_calls_of_git_on_each_run(campaigns, tmp_path, monkeypatch):
    paths = make(tmp_path, *"abcd")
    asked = []

    class Noting(subprocess.Popen):
        def __init__(self, command, **options):
            asked.append(command)
            super().__init__(command, **options)

    def calls(repositories):
        asked.clear()
        assert campaigns.run(make_plan({"a": "echo more >> a.txt"}), repo=repositories).ok
        # Some questions are asked once for the whole campaign.
        return sum(command[0] == "git" and str(tmp_path / "cache") in " ".join(command) for command in asked)

    monkeypatch.setattr(subprocess, "Popen", Noting)
    for _ in range(2):
        assert calls(paths[1:]) - calls(paths[:1]) == 2 * 3


@pytest.mark.parametrize(
    "mess",
    [
        "sed -i s/one/two/ a.txt",
        "cp -p a.txt .git/old; echo two > a.txt; touch -r .git/old a.txt",
        "rm a.txt",
        "mkdir deep; touch deep/new",
        "touch ignored",
        "chmod +x a.txt",
        "git checkout -qb other; git -c user.name=a -c user.email=a@b commit -qm other --allow-empty",
        "git update-index --skip-worktree a.txt; echo two > a.txt",
        "git sparse-checkout set --no-cone none",
        "mkdir -p .git/info; echo made > .git/info/exclude",
        "git remote set-url origin ../../../repos/other",
        "git config core.autocrlf true; rm a.txt; git checkout a.txt",
    ],
)
def test_what_was_done_in_a_clone_never_reaches_a_plan(campaigns, project, tmp_path, out, mess):
    make(tmp_path, "other")
    paths = make(tmp_path, "a", a={"a.txt": "one\n", ".gitignore": "ignored\n"})
    plan = make_plan({"a": '{ ls -A; cat a.txt; git status -s; git log --format=%H; } > "$OUT/seen"; touch made'})
    before = project.changes(campaigns.run(plan, repo=paths).repositories[0].plan_id)
    seen = (out / "seen").read_text()
    subprocess.run(mess, shell=True, check=True, cwd=clones(tmp_path)[0])
    after = project.changes(campaigns.run(plan, repo=paths).repositories[0].plan_id)
    assert (after.base, after.tree) == (before.base, before.tree)
    assert (out / "seen").read_text() == seen


@pytest.mark.parametrize(
    "mess",
    [
        "git -c protocol.file.allow=always submodule update -q --init",
        "touch sub/stray",
        "git update-index --skip-worktree a.txt; echo private >> a.txt",
        "git update-index --skip-worktree a.txt",
    ],
)
def test_what_a_reset_leaves_in_a_clone_is_not_taken_for_its_commit(campaigns, project, tmp_path, mess):
    path, inner = make(tmp_path, "a", "inner")
    source = Repo(path)
    source.git("-c", "protocol.file.allow=always", "submodule", "add", inner, "sub")
    source.commit()
    plan = make_plan({"a": "test ! -e sub/stray && echo more >> b.txt"})
    campaigns.run(plan, repo=[path])
    (clone,) = clones(tmp_path)
    subprocess.run(mess, shell=True, check=True, cwd=clone)
    source.commit({"later": ""})
    (one,) = campaigns.run(plan, repo=[path]).repositories
    project.apply(one.plan_id, branch="change")
    assert Repo(clone).git("diff", "--name-only", "main", "change") == "b.txt"


def test_a_second_run_starts_where_the_branch_is_now(campaigns, tmp_path, out):
    paths = make(tmp_path, "a")
    plan = make_plan({"a": 'ls > "$OUT/seen"'})
    source = Repo(paths[0])
    campaigns.run(plan, repo=paths)
    source.git("tag", "v1")
    source.commit({"later": ""})
    campaigns.run(plan, repo=paths)
    assert "later" in (out / "seen").read_text()
    source.git("reset", "--hard", "v1")
    campaigns.run(plan, repo=paths)
    assert "later" not in (out / "seen").read_text()


def upstream(*lines):
    return "; ".join([*lines, "git add -A", "git -c user.name=a -c user.email=a@b commit -qm more --allow-empty"])


@pytest.mark.parametrize("scheme", ["", "file://"])
@pytest.mark.parametrize(
    "change",
    [
        upstream("echo '*.sh text eol=crlf' >> .gitattributes"),
        upstream("echo '*.sh text eol=crlf' > deep/.gitattributes"),
        upstream("rm .gitattributes"),
        upstream("git checkout -qb dev", "touch new"),
        upstream("git rm -qr deep", "echo file > deep"),
        "git branch -m trunk",
        "git tag -d old; git tag new; git branch -D side",
        "git config --global core.autocrlf true",
    ],
)
def test_a_second_run_sees_what_a_first_would(campaigns, tmp_path, out, monkeypatch, scheme, change):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    files = {".gitattributes": "*.txt text eol=crlf\n", "a.txt": "one\n", "deep/a.sh": "two\n"}
    (path,) = make(tmp_path, "a", a=files)
    Repo(path).sh("git tag old; git branch side")
    look = "find . -name .git -prune -o -type f -exec cksum {} + | sort; git status -sb; git tag; git branch -r"
    plan = make_plan({"a": f'{{ {look}; }} > "$OUT/seen"'})

    def seen():
        assert campaigns.run(plan, repo=[scheme + path]).ok
        return (out / "seen").read_text()

    seen()
    Repo(path).sh(change)
    second = seen()
    shutil.rmtree(tmp_path / "cache/clones")
    assert second == seen()


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_persons_work_in_a_clone_is_kept(campaigns, project, tmp_path, caplog, scheme):
    (path,) = make(tmp_path, "a")
    plan = make_plan({"a": "touch made"})
    project.apply(campaigns.run(plan, repo=[scheme + path]).repositories[0].plan_id, branch="change")
    clone = Repo(clones(tmp_path)[0])
    clone.git("checkout", "change")
    clone.commit({"mine": ""})
    clone.write({"unfinished": "mine"})
    tip = clone.git("rev-parse", "change")
    Repo(path).commit({"later": ""})
    assert campaigns.run(plan, repo=[scheme + path]).counts == {"ready": 1}
    assert clone.git("rev-parse", "change") == tip
    (aside,) = tmp_path.glob("cache/clones/*.aside-*")
    assert str(aside) in caplog.text
    sweep_clones()
    assert (aside / "unfinished").read_text() == "mine"
    os.utime(aside, (0, 0))
    sweep_clones()
    assert not aside.exists()


def test_a_clone_that_was_only_looked_at_or_pushed_from_is_not_set_aside(campaigns, project, tmp_path):
    paths = make(tmp_path, "a")
    plan = make_plan({"a": "touch made"})
    first = campaigns.run(plan, repo=paths).repositories[0].plan_id
    project.apply(first, branch="change")
    clone = Repo(clones(tmp_path)[0])
    clone.sh("git status; git push -u origin change")
    clone.write({".git/lfs/objects/ab/cd/abcd": "large"})
    assert campaigns.run(plan, repo=paths).ok
    assert "made" in clone.git("ls-tree", "change")
    assert clone.read(".git/lfs/objects/ab/cd/abcd") == "large"
    assert plans_of(project).open().used_from(clone.root).was_started_here(first)
    assert not list(tmp_path.glob("cache/clones/*.aside-*"))


def test_a_clones_files_are_as_git_converts_them_and_its_branch_has_only_the_change(campaigns, project, tmp_path):
    files = {".gitattributes": "*.txt text eol=crlf\n", "a.txt": "one\n", "b.txt": "two\n"}
    line = "test $(wc -c < b.txt) = 5 && git diff --quiet HEAD && sed -i s/one/three/ a.txt"
    status = campaigns.run(make_plan({"a": line}), repo=make(tmp_path, "a", a=files))
    project.apply(status.repositories[0].plan_id, branch="change")
    clone = Repo(clones(tmp_path)[0])
    assert clone.git("diff", "--name-only", "main", "change").split() == ["a.txt"]
    assert clone.git("cat-file", "-s", "change:a.txt").strip() == "6"


def test_a_sandbox_carries_nothing_from_one_repository_to_the_next(campaigns, tmp_path, monkeypatch):
    claims = []
    claim = Pool.claim
    monkeypatch.setattr(Pool, "claim", lambda *given, **options: claims.append(given) or claim(*given, **options))
    names = [f"r{number}" for number in range(8)]
    files = {
        name: {"same": "same\n", "shared/file": "", f"{name}/own": name, ".gitignore": "*.log\n"} for name in names
    }
    look = """name=${EVENTPLAN_REPOSITORY##*/}
        test "$(ls | xargs)" = "$name same set-up-$name shared" || exit
        test "$(cat same)" = same && test ! -e .git/hooks || exit
        test -z "$(git config left.over; git stash list; git tag; ls "${EVENTPLAN_OUTPUT%/*}")" || exit
        git remote get-url origin | grep -q "/$name$" && git diff-index --quiet HEAD || exit
        test "$(stat -c %a . shared | uniq)" = "$(stat -c %a "$name")" || exit
    """
    mess = """touch left.log "${EVENTPLAN_OUTPUT%/*}/left"; mkdir empty .git/hooks; git config left.over 1
        git tag left; chmod 711 . shared
        cp -p same old; echo SAME > same; touch -r old same; git stash -q; git stash apply -q; touch -r old same
    """
    plan = make_plan({"a": look + mess}, max_parallel=1, setup='mkdir -p "set-up-${EVENTPLAN_REPOSITORY##*/}/x"')
    assert campaigns.run(plan, repo=make(tmp_path, *names, **files)).counts == {"ready": 8}
    assert len(claims) <= 2
    left = {path.name for path in tmp_path.glob("cache/sandboxes/*/*/files/*")}
    assert "same" in left and left.isdisjoint({".git", "left.log", "old", "empty"})
    assert not list(tmp_path.glob("cache/sandboxes/*/*/scratch")) + list(tmp_path.glob("cache/ports/*"))


def test_a_stand_in_for_your_python_is_written_again_only_if_it_must_be(campaigns, tmp_path, monkeypatch):
    venv.create(tmp_path / "venv", symlinks=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "venv"))
    written = []
    write = lending.write_shadow
    monkeypatch.setattr(lending, "write_shadow", lambda *given: written.append(given) or write(*given))
    names = [f"r{number}" for number in range(6)]
    paths = make(tmp_path, *names, **{name: {"a.py": ""} for name in names})
    line = 'test ! -e "$VIRTUAL_ENV/left" && touch made'
    assert campaigns.run(make_plan({"a": line}, max_parallel=1), repo=paths).counts == {"ready": 6}
    checkouts = [checkout for python, _, checkout in written if python.prefix == tmp_path / "venv"]
    # With no namespace, it names its repository's clone.
    assert len(checkouts) in ({6} if checkouts[0] else {1, 2})
    spoiling = make_plan({"a": f'{line} "$VIRTUAL_ENV/left"'}, max_parallel=1)
    assert campaigns.run(spoiling, repo=paths).counts == {"ready": 6}


def test_a_write_that_only_the_watcher_saw_is_undone_for_the_next_repository(campaigns, tmp_path, monkeypatch):
    """So it is when a file is written, and its time put back, within one tick of the clock."""
    monkeypatch.setattr("eventplan.sandbox.filling.files.signature", lambda info: info.st_size)
    monkeypatch.setattr("eventplan.sandbox.filling.files.is_racy", lambda _: False)
    plan = make_plan({"a": "grep -qx b b.txt && echo B > b.txt"}, max_parallel=1)
    assert campaigns.run(plan, repo=make(tmp_path, *"abcde")).counts == {"ready": 5}


def test_a_campaign_of_unlike_repositories_keeps_few_files_and_packs(campaigns, project, tmp_path, out, monkeypatch):
    monkeypatch.setattr(objects, "_MANY_LOOSE", 20)
    monkeypatch.setattr(objects, "GRACE_SECONDS", 0)
    names = [f"r{number}" for number in range(40)]
    files = {name: {f"f{number}": f"{name} {number}" for number in range(5)} for name in names}
    folder = project.store / "trees/objects"
    count = f'git cat-file -e HEAD:new && ls "{folder}/pack" | grep -c idx >> "$OUT/packs"; test $? -lt 2'
    plan = make_plan({"a": "cat f0 f1 > new", "b": {"run": count, "needs": ["a"]}}, max_parallel=2)
    status = campaigns.run(plan, repo=make(tmp_path, *names, **files))
    assert status.counts == {"ready": 40} and project.verify(status.id).ok
    assert max(map(int, (out / "packs").read_text().split())) < 45
    assert len(list(folder.glob("??/*"))) < 60 and len(list(folder.glob("pack/*.idx"))) <= 12


def test_one_who_waits_long_for_a_turn_goes_on_without(monkeypatch):
    monkeypatch.setattr(turns, "PATIENCE_SECONDS", 0.01)

    def work():
        with turns.in_turn():
            return "done"

    with turns.in_turn(), ThreadPoolExecutor() as threads:
        assert threads.submit(work).result(timeout=30) == "done"


def test_clients_share_a_connection_while_one_is_open_and_each_sends_its_own_token():
    heard = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            heard.append((self.connection, self.headers["Authorization"]))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        api = f"http://127.0.0.1:{server.server_port}/api"
        first = Client(api, "one", "TOKEN", {})
        second = Client(api, "two", "TOKEN", {})
        for client in (first, second):
            client.send("GET", "/")
            client.close()
        later = Client(api, "three", "TOKEN", {})
        later.send("GET", "/")
        later.close()
        server.shutdown()
    connections, tokens = zip(*heard, strict=True)
    assert connections[0] is connections[1] is not connections[2]
    assert tokens == ("Bearer one", "Bearer two", "Bearer three")
