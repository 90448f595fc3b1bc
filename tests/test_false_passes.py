"""Ways in which a check could pass on files of which a fresh clone fails. test_fresh_checkout.py has the toolchains."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from eventplan.sandbox.paths import mover
from tests.support import Repo, after, edit, has_namespaces, listing, need, wait_for
from tests.toolchains import SAMPLES, crate, on_path, program


@pytest.fixture(params=["namespace", "none"])
def either(request, repo, monkeypatch):
    need(has_namespaces(repo.project), "namespaces")
    monkeypatch.setenv("EVENTPLAN_NAMESPACES", "1" if request.param == "namespace" else "0")
    return request.param


def make_venv(folder, *editable):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    site = next(folder.glob("lib/*/site-packages"))
    (site / "shop.pth").write_text("".join(f"{path}\n" for path in editable))
    (folder / "bin/pytest").write_text(f"#!{folder}/bin/python\nimport shop\nassert shop.PRICE == 1\n")
    (folder / "bin/pytest").chmod(0o755)
    return site


@pytest.fixture
def shop(repo):
    repo.commit({".gitignore": ".venv/\n__pycache__/\n", "src/shop.py": "PRICE = 1\n"})
    return repo


@pytest.fixture
def node(repo, tmp_path):
    (registry := tmp_path / "registry").mkdir()
    repo.write({"extra.tgz": SAMPLES["npm"](registry).files["archives/extra.tgz"]})
    manifest = {"name": "shop", "dependencies": {"extra": "file:extra.tgz"}}
    repo.write({".gitignore": "node_modules/\n", "package.json": json.dumps(manifest), ".npmrc": "audit=false\n"})
    repo.sh(f"{program('npm')} install --silent")
    repo.commit()
    return repo


USES_EXTRA, REMOVE = """node -e "require('extra')\"""", "npm rm --package-lock-only extra"


def test_a_removed_package_is_not_borrowed(node, either):
    status = node.run({"a": REMOVE}, checks=[USES_EXTRA])
    assert (status.ok, status.checks[0].culprits, status.checks[0].inferred) == (False, ["a"], ["npm ci"])
    assert "this gets what `npm ci` installs" in node.logs()


def test_nor_is_it_when_prepare_leaves_nothing(node, either):
    status = node.run({"a": REMOVE}, checks=[USES_EXTRA], prepare=[{"run": "npm ci", "inputs": ["package*.json"]}])
    assert (status.ok, status.checks[0].culprits, status.checks[0].clean) == (False, ["a"], True)


def test_what_a_check_borrowed_is_said_wherever_its_verdict_is(node):
    need(has_namespaces(node.project), "namespaces")
    node.write({".git/info/exclude": ".env\n", ".env": ""})
    (check,) = node.run({"a": "npm pkg set description=Other"}, checks=[USES_EXTRA]).checks
    assert (check.passed, check.clean, check.borrowed, check.inferred) == (True, False, ["node_modules"], [])
    node.project.apply(branch="b")
    for command in (["status"], ["verify", "--commit", "b"]):
        assert "borrowed node_modules, with 1 ignored file (.env)" in node.cli(*command).stdout
    report = node.cli("report", "--format", "markdown", "-o", "-").stdout
    assert "borrowed node_modules, with 1 ignored file" in report and ".env" not in report
    node.run({"a": "touch a"}, checks=["test ! -e node_modules"], prepare=[])
    assert "(clean, with 1 ignored file (.env))" in node.cli("status").stdout


def test_the_install_must_fit_the_checkout_as_it_is_now(node):
    need(has_namespaces(node.project), "namespaces")
    node.sh(f"{REMOVE} --silent; git stash -q")
    node.git("stash", "branch", "without")
    node.commit()
    node.git("checkout", "-q", "main")
    plan = node.plan_file({"a": "touch a"}, checks=[USES_EXTRA])
    assert node.json("run", plan, "--base", "without", code=1)["checks"][0]["failed_on_base"]


def test_with_no_recipe_the_check_fails_with_the_lines_to_add(repo, either):
    repo.commit({".gitignore": "vendor/\n", "composer.json": "{}"})
    repo.write({"vendor/autoload.php": ""})
    printed = repo.cli("run", "-c", """echo '{"require": {"a": "1"}}' > composer.json""", "--check", "true", code=1)
    assert '[[prepare]]\nrun = "composer install"' in printed.stdout and "prepare = []" in printed.stdout
    assert repo.run({"a": "echo >> composer.json"}, checks=["true"], prepare=[]).ok


def test_setup_runs_again_for_other_dependencies(repo, either):
    repo.commit({".gitignore": "installed\n", "requirements.txt": "old\n"})
    status = repo.run(
        {"a": "echo new > requirements.txt"}, setup="cp requirements.txt installed", checks=["grep old installed"]
    )
    assert (status.ok, status.checks[0].culprits) == (False, ["a"])


@pytest.mark.parametrize("size", [1, 300])
def test_a_clean_check_sees_ignored_files_and_only_the_folders_that_are_included(repo, either, size):
    repo.commit({".gitignore": ".env\ndata/\nother/\n"})
    repo.write({".env": ""} | {f"{folder}/{number}": "" for folder in ("data", "other") for number in range(size)})
    settings = {"prepare": [{"run": "true", "inputs": []}], "checks": ["test -e .env -a -e data/0 -a ! -e other"]}
    assert 'set `include = ["/data", "/other"]`' in repo.run({"a": "touch a"}, **settings).checks[0].error
    for pattern in ("/data", "data/", "data/0"):
        (check,) = repo.run({"a": "touch a"}, include=[pattern], **settings).checks
        assert (check.passed, check.clean, check.borrowed) == (True, True, ["data"])


def test_a_step_runs_again_when_what_an_earlier_one_left_changes(repo, either):
    repo.commit({".gitignore": "first/\nsecond/\n", "lock": "old\n"})
    prepare = [
        {"run": "mkdir first; cp lock first/tool", "inputs": ["lock"]},
        {"run": "mkdir second; cp first/tool second/made", "inputs": []},
    ]
    status = repo.run({"a": "echo new > lock"}, prepare=prepare, checks=["grep old second/made"])
    assert (status.ok, status.checks[0].culprits) == (False, ["a"])


@pytest.mark.parametrize(
    ("change", "runs"),
    [
        ("echo new > lib/a.py", 2),
        ("touch lib/b.py", 2),
        ("touch lib/b.json", 2),
        ("mkdir lib/c; touch lib/c/d", 2),
        ("touch other.py", 1),
    ],
)
def test_a_step_runs_again_when_what_it_read_changes(repo, out, change, runs):
    repo.commit({".gitignore": "site/\n", "lock": "", "lib/a.py": "old\n"})
    prepare = [{"run": 'echo >> "$OUT/runs"; cp -r lib site', "inputs": ["lock"]}]
    assert repo.run({"a": change}, prepare=prepare, checks=["diff -r lib site"]).ok
    assert len((out / "runs").read_text()) == runs


def test_so_it_does_for_an_ignored_file_that_it_read(repo):
    repo.commit({".gitignore": "site\n.npmrc\n"})
    for text in ("one", "two"):
        repo.write({".npmrc": text})
        assert repo.run(
            {"a": "true"}, prepare=[{"run": "cp .npmrc site", "inputs": []}], checks=[f"grep {text} site"]
        ).ok


FINDER = """
import importlib.util, sys
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {file!r}) if name == "shop" else None
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("prepare", [None, [{"run": "true", "inputs": []}]])
@pytest.mark.parametrize(
    "way", ["active", "active outside", "shim", "shim to a finder", "PYTHONPATH", "a link", "named"]
)
def test_no_path_leads_back_to_the_checkout(shop, tmp_path, monkeypatch, way, prepare):
    monkeypatch.setenv("EVENTPLAN_NAMESPACES", "0")
    venv, check, first = shop / ".venv" if way == "active" else tmp_path / "env", "pytest", tmp_path / "shims"
    site = make_venv(venv, *[shop / "src"] * (way in ("active", "active outside", "shim", "named")))
    first.mkdir()
    (first / "pytest").write_text(f'#!/bin/sh\nexec {venv}/bin/pytest "$@"\n')
    (first / "pytest").chmod(0o755)
    if way.startswith("active"):
        first = venv / "bin"
        monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    elif way == "shim to a finder":
        (site / "_shop_editable.py").write_text(FINDER.format(file=str(shop / "src/shop.py")))
        (site / "finder.pth").write_text("import _shop_editable\n")
    elif way in ("PYTHONPATH", "a link"):
        (tmp_path / "link").symlink_to(shop.root)
        monkeypatch.setenv("PYTHONPATH", f"{shop.root if way == 'PYTHONPATH' else tmp_path / 'link'}/src")
    elif way == "named":
        check = f"{venv}/bin/python -I -c 'import shop; assert shop.PRICE == 1'"
    monkeypatch.setenv("PATH", f"{first}:{os.environ['PATH']}")
    settings = {"checks": [check]} | ({"prepare": prepare, "include": [".venv"]} if prepare else {})
    before = listing(venv)
    assert shop.run({"a": "echo >> src/shop.py"}, **settings).ok, shop.logs()
    for change in ("echo PRICE = 2 > src/shop.py", "rm src/shop.py"):
        assert shop.run({"a": change}, **settings).checks[0].culprits == ["a"], shop.logs()
    assert before == {name: content for name, content in listing(venv).items() if "__pycache__" not in name}


def test_a_subplan_installs_nothing_into_the_active_environment(shop, tmp_path, monkeypatch, either):
    make_venv(venv := tmp_path / "env")
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    monkeypatch.setenv("PATH", f"{venv}/bin:{os.environ['PATH']}")
    before = listing(venv)
    install = (
        """touch "$(python -c 'import site; print(site.getsitepackages()[0])')/extra.py"; : > "$(command -v pytest)\""""
    )
    assert not shop.run({"a": install}, checks=["python -c 'import extra' || pytest"]).ok
    assert listing(venv) == before


@pytest.fixture
def rust(tmp_path):
    files = crate("shop", "pub fn one() -> u8 { 1 }\n#[test]\nfn test() { assert_eq!(one(), 1); }\n")
    with Repo.create(tmp_path / "rust", files | {".gitignore": "target/\n"}) as repo:
        repo.sh(f"{program('cargo')} test -q")
        repo.commit()
        yield repo


@pytest.mark.parametrize("size", [0, 300])
def test_a_build_that_the_user_makes_meanwhile_does_not_answer(rust, out, size):
    need(has_namespaces(rust.project), "namespaces")
    rust.write({f"target/filler/{number}": "" for number in range(size)})
    calls = """mkdir tests; echo '#[test] fn calls() { shop::two(); }' > tests/calls.rs; touch "$OUT/began"; """
    running = rust.start("run", rust.plan_file({"a": calls + after("built")}, checks=["cargo test"]))
    wait_for((out / "began").exists)
    rust.sh("echo 'pub fn two() {}' >> src/lib.rs; cargo build -q; cargo test -q")
    (out / "built").touch()
    assert running.wait() == 1
    assert rust.project.status().checks[0].culprits == ["a"]


@pytest.mark.parametrize("how", ["variable", "config"])
def test_a_shared_target_folder_is_left_alone(rust, tmp_path, monkeypatch, how):
    if how == "variable":
        monkeypatch.setenv("CARGO_TARGET_DIR", str(tmp_path / "target"))
    else:
        rust.commit({".cargo/config.toml": f'build.target-dir = "{tmp_path}/target"\n'})
    rust.sh("cargo test -q")
    before = listing(tmp_path / "target")
    assert not rust.run({"a": "sed -i 's/{ 1 }/{ 2 }/' src/lib.rs"}, checks=["cargo test"]).ok
    assert listing(tmp_path / "target") == before


@pytest.mark.parametrize("size", [0, 300])
@pytest.mark.parametrize("source", ["borrowed", "prepared", "set up"])
def test_a_subplan_cannot_tune_its_own_check(shop, either, source, size):
    make = "mkdir -p .venv/bin; echo 'exit 1' > .venv/bin/pytest; chmod +x .venv/bin/pytest"
    make += f"; cd .venv; touch 0 $(seq {size})"
    settings = {"prepared": {"prepare": [{"run": make, "inputs": []}]}, "set up": {"setup": make}}.get(source)
    if not settings:
        shop.sh(make)
    tune = {"run": "echo 'exit 0' > .venv/bin/pytest", "checks": [".venv/bin/pytest"]}
    error = shop.run({"a": tune}, **settings or {"include": [".venv"]}).subplans[0].error
    assert "`.venv/bin/pytest` failed with exit code 1" in error


@pytest.mark.parametrize("sandbox", ["git_worktree", "overlay"])
def test_its_own_check_still_sees_its_edits_and_what_it_built(repo, sandbox):
    need(has_namespaces(repo.project), "namespaces")
    repo.commit({".gitignore": "dist/\n.env\n"})
    repo.write({".env": ""})
    checks = [
        "test -e dist/app -a ! -e b.txt",
        'test "$(git diff --name-only | xargs)" = "a.txt b.txt"',
        'grep -z a.txt "$EVENTPLAN_CHANGED"',
    ]
    subplan = {"run": f"{edit(1, 'one')}; rm b.txt; mkdir dist; touch dist/app", "checks": checks}
    assert repo.run({"a": subplan}, sandbox=sandbox).ok, repo.logs()


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
def test_a_sparse_checkouts_other_files_are_in_the_tree(repo, index):
    repo.commit({"in/i": "", "out/o": "kept\n", "out/p": ""})
    repo.git("sparse-checkout", "set", index, "in")
    assert not repo.run({"a": "true"}, checks=["test ! -e out/p"]).ok
    assert repo.run({"a": {"foreach": "out/o*", "run": 'echo more >> "$EVENTPLAN_ITEM"'}}).changed == ["out/o"]
    repo.project.apply(branch="b")
    assert repo.git("show", "b:out/o").split() == ["kept", "more"]
    repo.follow(repo.cli("apply", code=1).stderr)
    repo.project.apply()
    assert repo.read("out/o").split() == ["kept", "more"]


def test_they_follow_head(repo):
    repo.commit({"in/i": "", "out/o": "one\n"})
    repo.commit({"out/o": "two\n"})
    repo.git("sparse-checkout", "set", "in")
    assert repo.run({"a": "grep two out/o"}).ok
    repo.git("checkout", "-q", "HEAD~")
    assert repo.run({"a": "grep one out/o"}).ok


BUILD = {"run": 'echo >> "$OUT/builds"; mkdir -p dist; cp source dist/app; echo built >> log', "keep": ["dist/"]}


def test_a_kept_build_is_made_again_for_the_files_that_land(repo):
    repo.commit({".gitignore": "dist/\n", "source": "good\n"})
    assert repo.run({"build": BUILD}, checks=["grep good dist/app"]).ok
    repo.write({"source": "bad\n"})
    assert "checks fail" in repo.cli("apply", code=1).stderr
    repo.write({"source": "good, and better\n"})
    repo.project.apply()
    assert repo.read("log") == "built\n"


def test_and_for_what_another_subplan_changed(repo, out):
    repo.commit({".gitignore": "dist/\n", "source": "good\n"})
    status = repo.run({"build": BUILD, "other": "echo bad > source"}, checks=["! grep bad dist/app"])
    assert status.checks[0].culprits == ["build", "other"]
    (out / "builds").unlink()
    assert repo.run({"build": BUILD | {"inputs": ["source"]}, "other": "touch new"}, checks=["grep good dist/app"]).ok
    assert (out / "builds").read_text() == "\n"


@pytest.mark.parametrize("committed", [True, False])
def test_a_branch_is_checked_as_it_would_be_checked_out(repo, committed):
    rule = "echo '*.bat text eol=lf' > .gitattributes; "
    if committed:
        repo.sh(rule)
        repo.commit()
    assert repo.run({"a": rule + r"printf 'a\r\n' > run.bat"}, checks=[r"""grep "$(printf '\r')" run.bat"""]).ok
    assert "checks fail" in repo.cli("apply", "--branch", "b", code=1).stderr


EACH = {
    "each": {"foreach": "packages/*", "run": 'echo done >> "$EVENTPLAN_ITEM/notes"'},
    "index": {"run": "cat packages/*/notes > index", "needs": ["each"]},
}


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("merge", ["git_three_way", "sequential_apply"])
def test_foreach_is_expanded_again_on_a_new_base(repo, tmp_path, nested, merge):
    repo.commit({f"packages/{name}/notes": "" for name in "bc"})
    inner = repo.plan_file(EACH).rename(tmp_path / "inner.json")
    repo.run({"all": {"plan": str(inner)}} if nested else EACH, merge=merge)
    inner.unlink()
    repo.git("rm", "-rq", "packages/b")
    repo.commit({f"packages/{name}/notes": "" for name in "ad"})
    status = repo.project.rebase(rerun=True)
    assert status.changed == ["index", *(f"packages/{name}/notes" for name in "acd")]
    assert "`foreach` added" in repo.cli("replay").stdout
    repo.commit({"packages/b/notes": ""})
    repo.project.rebase(rerun=True)
    assert repo.project.fork().ok and repo.project.verify().ok
    repo.project.apply()
    assert repo.read("index") == "done\n" * 4


def test_a_new_item_runs_although_the_others_are_carried(repo):
    repo.commit({f"packages/{name}/notes": "" for name in "bc"})
    repo.run(EACH)
    repo.commit({"packages/a/notes": ""})
    status = repo.project.rebase()
    assert status.ok and "packages/a/notes" in status.changed
    assert [sub.attempt for sub in status.subplans] == [1] * 4
    repo.project.drop(subplan="each")
    repo.commit({"packages/d/notes": ""})
    assert repo.project.rebase().changed == []
    assert repo.project.verify().ok


def test_every_culprit_is_named(repo):
    subplans = {name: f"touch {name}" for name in "abcdefgh"} | {"after": {"run": "touch i", "needs": ["b"]}}
    (check,) = repo.run(subplans, checks=["test ! -e b -a ! -e g && ! test -e c -a -e e"]).checks
    assert (check.culprits, check.minimal) == (["b", "c", "e", "g"], True)


def test_doctor_names_apparmor(repo):
    printed = repo.cli("doctor", env={"EVENTPLAN_NAMESPACES": "0", "COLUMNS": "500"}).stdout
    assert "sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0" in printed


@pytest.mark.download
@pytest.mark.thorough
def test_poetry_leaves_the_users_environment_alone_with_a_plan_of_the_users_own(tmp_path, monkeypatch):
    (registry := tmp_path / "registry").mkdir()
    on_path(tmp_path / "bin", monkeypatch, "poetry")
    monkeypatch.setenv("POETRY_CACHE_DIR", str(tmp_path / "poetry"))
    with Repo.create(tmp_path / "p", SAMPLES["poetry"](registry).files) as repo:
        venv = repo.sh("poetry -q install && poetry env info --path").strip()
        before = listing(venv)
        check = "poetry run python -m unittest discover -s tests"
        status = repo.run({"a": "poetry remove extra"}, prepare=[{"run": "poetry install"}], checks=[check])
        assert status.checks[0].culprits == ["a"], repo.logs()
        assert listing(venv) == before


@pytest.mark.parametrize("settings", [{}, {"prepare": [{"run": "npm ci", "inputs": ["package*.json"]}]}])
def test_a_kept_build_borrows_no_more_than_a_check(node, either, settings):
    node.write({".git/info/exclude": "dist\n"})
    build = {"run": "cp node_modules/extra/index.js dist", "keep": ["dist"]}
    assert node.run({"build": build}, checks=["test -s dist"], **settings).ok
    assert not node.run({"a": REMOVE, "build": build}, checks=["test -s dist"], **settings).ok


def test_a_build_that_runs_again_does_not_make_its_edits_twice(repo):
    repo.commit({".gitignore": "dist\n"})
    build = {"run": "echo made >> a.txt; cp a.txt dist", "keep": ["dist"]}
    status = repo.run({"build": build, "later": {"run": edit(1, "one"), "needs": ["build"]}}, checks=["cmp a.txt dist"])
    assert (status.ok, status.checks[0].clean) == (True, True)


def activate(venv, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    monkeypatch.setenv("PATH", f"{venv}/bin:{os.environ['PATH']}")


def test_a_compiled_program_of_the_active_environment_is_a_dependency_too(shop, tmp_path, monkeypatch):
    make_venv(venv := tmp_path / "env")
    shutil.copy(shutil.which("true"), venv / "bin/linter")
    activate(venv, monkeypatch)
    prepare = [{"run": "python -m venv --without-pip .venv", "inputs": []}]
    assert "declare that" in shop.run({"a": "touch a"}, prepare=prepare, checks=["linter"]).checks[0].error


@pytest.mark.parametrize("key", ["prepare", "setup"])
def test_an_install_into_the_active_environment_is_refused(shop, tmp_path, monkeypatch, key):
    make_venv(venv := tmp_path / "env")
    activate(venv, monkeypatch)
    line = """touch "$(python -c 'import site; print(site.getsitepackages()[0])')/extra.py\""""
    status = shop.run({"a": "true"}, **{key: line if key == "setup" else [{"run": line}]})
    assert "python3 -m venv .venv" in status.subplans[0].error


def test_an_environment_that_is_only_linked_to_is_not_written_to(shop, tmp_path, either):
    make_venv(venv := tmp_path / "env", shop / "src")
    shop.commit({".gitignore": ".venv\n__pycache__/\n"})
    (shop / ".venv").symlink_to(venv)
    before = listing(venv)
    assert shop.run({"a": "touch .venv/bin/written a"}, checks=[".venv/bin/pytest"]).changed == ["a"]
    assert shop.project.status().ok
    assert listing(venv) == before


def test_a_step_runs_again_when_a_link_that_it_followed_changes(repo):
    (repo / "chosen").symlink_to("a.txt")
    repo.commit({".gitignore": "made\n"})
    prepare = [{"run": "cat chosen > made", "inputs": []}]
    assert repo.run({"a": "ln -sf b.txt chosen"}, prepare=prepare, checks=["cmp made b.txt"]).ok


def test_requirements_that_another_file_includes_count(shop, either):
    shop.commit({"requirements.txt": "-r deps/base.txt\n", "deps/base.txt": "# extra\n"})
    (make_venv(shop / ".venv") / "extra.py").touch()
    assert not shop.run({"a": ": > deps/base.txt"}, checks=[".venv/bin/python -c 'import extra'"]).ok


def test_a_search_that_cannot_go_on_blames_no_one_else(repo):
    check = "test ! -e a && if test -e c; then sleep 60; fi"
    (verdict,) = repo.run({name: f"touch {name}" for name in "abc"}, checks=[check], timeout_seconds=2).checks
    assert verdict.culprits == ["a"]


def test_only_the_urls_of_files_are_led_into_the_sandbox():
    move = mover({"/app": "/box"})
    assert (
        move("postgres:///app file:///app/a -I/app/b /other/app /apple")
        == "postgres:///app file:///box/a -I/box/b /other/app /apple"
    )


@pytest.mark.parametrize("keep", ["dist/", "dist/*", "**/dist"])
@pytest.mark.parametrize("settings", [{}, {"prepare": []}])
def test_a_kept_build_holds_nothing_of_the_users_own(repo, either, keep, settings):
    repo.commit({".gitignore": "dist/\n", "src/util": ""})
    repo.write({"dist/util": ""})
    subplans = {"rename": "git mv src/util src/other", "build": {"run": "mkdir -p dist; cp src/* dist", "keep": [keep]}}
    (check,) = repo.run(subplans, checks=["test -e dist/util"], **settings).checks
    assert (check.passed, check.failed_on_base) == (False, False)
    assert "rename" in check.culprits


@pytest.mark.parametrize("change", ["git mv src/core src/other", "git mv README.md README.rst"])
@pytest.mark.parametrize("settings", [{}, {"prepare": [{"run": "uv sync --locked", "inputs": ["uv.lock"]}]}])
def test_a_project_that_can_no_longer_be_installed_fails(tmp_path, monkeypatch, change, settings):
    on_path(tmp_path / "bin", monkeypatch, "uv")
    with Repo.create(tmp_path / "core", {".gitignore": ".venv\n"}) as repo:
        repo.sh("uv init -q --lib --no-pin-python && uv sync -q")
        assert repo.run({"a": change}, checks=[".venv/bin/python -V"], **settings).checks[0].culprits == ["a"]


def test_a_subplan_that_lacks_the_users_dependencies_says_how_to_get_them(node, monkeypatch):
    monkeypatch.setenv("EVENTPLAN_NAMESPACES", "0")
    assert '[[prepare]]\nrun = "npm ci"' in node.run({"a": USES_EXTRA}).subplans[0].error
