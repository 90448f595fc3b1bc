"""`prepare` and `keep`: ignored files that go with a tree."""

import sys

import pytest

from tests.support import after, edit, has_namespaces, need, pid_in, subplan

# It leaves a folder that is large enough to mount, a small one, and a file.
INSTALL = 'echo >> "$OUT/installs"; mkdir big small; tee one small/1 $(seq -f big/%g 210) < lock > /dev/null'
PREPARE = [{"run": INSTALL, "inputs": ["lock"]}]
IN_LINE = "cmp lock big/7 && cmp lock small/1 && cmp lock one && test ! -e big/mine && test ! -e small/mine"


@pytest.fixture(params=["namespace", "overlay", "plain"])
def app(request, repo, monkeypatch):
    if request.param == "plain":
        monkeypatch.setenv("EVENTPLAN_NAMESPACES", "0")
    else:
        need(has_namespaces(repo.project), "mount namespaces")
    repo.settings = {"sandbox": "overlay"} if request.param == "overlay" else {}
    repo.commit({".gitignore": "big/\nsmall/\none\ndist/\n.venv\n", "lock": "1\n"})
    repo.write({f"big/{name}": "old" for name in [*range(250), "mine"]} | {"one": "old"})
    return repo


def installs(out):
    return len((out / "installs").read_text())


def test_each_content_of_the_inputs_is_prepared_once(app, out):
    before, spoil = app.files(), f"{IN_LINE} && echo x > big/7 && rm -r small one"
    subplans = {
        "same": {"run": spoil, "foreach": list("abcde")},
        "bump": {"run": "echo 2 > lock", "checks": [IN_LINE]},
        "then": {"run": f"{spoil} && touch made", "needs": ["bump"]},
    }
    for _ in range(2):
        status = app.run(subplans, prepare=PREPARE, checks=[IN_LINE])
        assert status.ok, app.logs()
        assert (installs(out), status.changed, status.warnings) == (2, ["lock", "made"], [])
    assert app.files() == before
    assert app.project.shell(command=["sh", "-c", IN_LINE]) == 0
    assert app.run({"a": "test ! -e small"}).ok
    app.project.gc()
    assert app.run({"a": IN_LINE}, prepare=PREPARE).ok and installs(out) == 3


def test_an_environment_imports_its_own_sandbox(app):
    app.commit({"src/m.py": "v = 1\n"})
    site = "$(echo .venv/lib/*/site-packages)"
    prepare = [
        {"run": f"{sys.executable} -m venv --without-pip .venv", "inputs": []},
        {"run": f'echo "$PWD/src" > {site}/m.pth', "inputs": []},
    ]
    check = ".venv/bin/python -B -c 'import m; assert m.v == {}'".format
    subplans = {str(n): {"run": f"echo 'v = {n}' > src/m.py", "checks": [check(n)]} for n in (2, 3, 4)}
    assert app.run(subplans, prepare=prepare, merge="last_wins").ok, app.logs()


def test_kept_files_reach_dependents_and_checks_and_are_never_applied(app):
    build = {"run": "mkdir -p dist big; cp a.txt dist/a; cp a.txt big/built", "keep": ["dist/", "big/bui*"]}
    fresh = "cmp a.txt dist/a && cmp a.txt big/built && test ! -e dist/spoilt"
    subplans = {
        "edit": edit(1, "x"),
        "build": build | {"needs": ["edit"], "cache": True},
        "use": {"run": f"{fresh} && touch dist/spoilt used", "needs": ["build"]},
        "apart": "test ! -e dist",
    }
    assert app.run(subplans, checks=[fresh]).changed == ["a.txt", "used"], app.logs()
    assert subplan(status := app.run(subplans, checks=[fresh]), "build").cached and status.ok
    app.commit({"a.txt": app.read("a.txt") + "more\n"})
    status = app.project.rebase()
    assert status.ok and [len(subplan(status, name).attempts) for name in ("build", "use")] == [1, 1]
    assert app.project.amend(subplan="edit", command=edit(2, "y")).ok
    app.project.gc()
    assert app.project.apply().ok and not (app / "dist").exists() and app.project.verify().ok


def test_keep_says_what_it_cannot_keep(repo):
    status = repo.run({"a": {"run": "touch dist", "keep": ["dist"]}, "b": {"run": "true", "keep": ["typo/"]}})
    assert "does not ignore" in subplan(status, "a").error and "typo/" in status.warnings[0]


def test_a_failed_or_killed_step_caches_nothing(repo, out):
    repo.commit({".gitignore": "env/\n"})
    line = (
        f'mkdir env; touch env/half; test -e "$OUT/works" || exit 7; echo $$ > "$OUT/pid"; {after("go")}; touch env/all'
    )
    plan = repo.plan_file({"a": "test -e env/all"}, prepare=[{"run": line, "inputs": []}])
    assert "`prepare` failed" in repo.json("run", plan, code=1)["subplans"][0]["error"]
    (out / "works").touch()
    runner = repo.start("retry")
    pid_in(out / "pid")
    runner.kill()
    runner.wait()
    (out / "go").touch()
    assert repo.project.resume().ok


def test_a_result_that_cannot_be_prepared_is_the_culprit_and_can_be_amended(repo):
    prepare = [{"run": "! grep -q bad b.txt", "inputs": ["b.txt"]}]
    status = repo.run({"a": edit(1, "x"), "b": "echo bad > b.txt"}, prepare=prepare, checks=["true"])
    assert status.checks[0].culprits == ["b"] and "`prepare` failed" in status.checks[0].error
    assert repo.project.amend(subplan="b", command="echo good > b.txt").ok


def test_steps_that_share_nothing_are_cached_apart(repo, out):
    repo.commit({".gitignore": "env-*\n"})
    prepare = [{"run": f'echo {n} >> "$OUT/ran"; cp {n}.txt env-{n}', "inputs": [f"{n}.txt"]} for n in "ab"]
    assert repo.run({"a": edit(1, "x")}, prepare=prepare, checks=["cmp a.txt env-a && cmp b.txt env-b"]).ok
    assert (out / "ran").read_text().split() == ["a", "b", "a"]


def test_mistakes_in_a_step_are_warned_of(repo):
    status = repo.run({"a": "true"}, prepare=[{"run": "mkdir tools; touch tools/x", "inputs": ["typo.lock"]}])
    assert ["No file matches" in status.warnings[0], "left tools/" in status.warnings[1]] == [True, True]
    assert status.changed == []


def test_the_cache_keeps_to_its_limit(repo, out, tmp_path, monkeypatch):
    monkeypatch.setenv("EVENTPLAN_PREPARE_CACHE_MB", "1")
    prepare = [{"run": 'echo >> "$OUT/installs"; head -c 400000 /dev/zero > env', "inputs": ["lock"]}]
    for lock in "121312":
        repo.write({".gitignore": "env\n", "lock": lock})
        assert repo.run({"a": "test -s env"}, prepare=prepare).ok
    assert installs(out) == 4 and len(list(tmp_path.glob("cache/prepared/*/files/env"))) == 2
