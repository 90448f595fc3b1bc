"""The plan that `init` writes passes on a healthy project, and tests all of it."""

import json
import shutil
import subprocess
import tomllib

import pytest

from eventplan import Plan
from tests.support import Repo
from tests.toolchains import crate, on_path, program


def starter(repo):
    printed = repo.cli("init")
    return printed.stdout + printed.stderr, tomllib.loads(repo.read("eventplan.toml"))


def run_with(repo, change):
    plan = Plan.load(repo / "eventplan.toml")
    return repo.run({"a": change}, checks=plan.checks, prepare=plan.prepare)


@pytest.mark.parametrize(
    ("files", "found", "prepare", "checks"),
    [
        (
            {"uv.lock": 'name = "pytest"', "tests/test_a.py": ""},
            "Found uv",
            ["uv sync --locked"],
            [".venv/bin/python -m pytest -q"],
        ),
        (
            {"package.json": '\ufeff{"scripts": {"test": "x"}}', "package-lock.json": ""},
            "Found npm",
            ["npm ci"],
            ["npm test"],
        ),
        (
            {"package.json": "{", "pnpm-lock.yaml": ""},
            "Cannot read package.json",
            ["pnpm install --frozen-lockfile"],
            ["test -s NOTES.txt"],
        ),
        (
            {"web/package.json": '{"scripts": {"test": "x"}}', "web/yarn.lock": "__metadata:", "api/go.mod": ""},
            "Found Yarn in web",
            ["cd api && go mod download", "cd web && yarn install --immutable"],
            ["cd api && go test ./...", "cd web && yarn test"],
        ),
        (
            {"pnpm-workspace.yaml": "packages:\n  - it's/*\n"},
            "pnpm",
            ["pnpm install --no-lockfile"],
            ["test -s NOTES.txt"],
        ),
        ({"Gemfile": ""}, "no recipe", [], ["test -s NOTES.txt"]),
        ({"notes": ""}, "no toolchain", [], ["test -s NOTES.txt"]),
    ],
)
def test_it_says_what_it_found(tmp_path, files, found, prepare, checks):
    with Repo.create(tmp_path / "p", files) as repo:
        printed, plan = starter(repo)
        assert found in printed
        assert ([step["run"] for step in plan.get("prepare", [])], plan["checks"]) == (prepare, checks)
        assert repo.project.validate("eventplan.toml")


def test_it_reads_what_a_sparse_checkout_leaves_out(repo):
    repo.commit({"in/a": "", "web/package.json": '{"scripts": {"test": "x"}}', "web/package-lock.json": ""})
    repo.git("sparse-checkout", "set", "in")
    assert starter(repo)[1]["checks"] == ["cd web && npm test"]


def test_hooks_run_only_where_pre_commit_is_installed(repo, tmp_path, monkeypatch):
    repo.commit({".pre-commit-config.yaml": ""})
    (tmp_path / "out/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "out"))
    assert "pre-commit" not in tomllib.loads(repo.project.init().read_text())["subplans"]
    (repo / "eventplan.toml").unlink()
    (tmp_path / "out/pre-commit").touch(0o755)
    assert tomllib.loads(repo.project.init().read_text())["subplans"]["pre-commit"]["fixer"]


def rust_workspace():
    member = crate("member", "#[test]\nfn test() { assert_eq!(1, 1); }\n")
    files = crate("shop", "") | {f"member/{name}": text for name, text in member.items()}
    return files | {"Cargo.toml": files["Cargo.toml"] + '[workspace]\nmembers = ["member"]\n', ".gitignore": "target\n"}


def go_modules(**more):
    test = 'package lib\nimport "testing"\nfunc TestA(t *testing.T) { if max(1, 1) != 1 { t.Fail() } }\n'
    test += "func max(a, b int) int { return b }\n"
    files = {"go.mod": "module a.test/shop\ngo 1.19\nreplace a.test/lib => ./lib\n", "a.go": "package shop\n"}
    return files | {"lib/go.mod": "module a.test/lib\ngo 1.19\n", "lib/a_test.go": test} | more


def node_workspace():
    member = json.dumps({"name": "member", "scripts": {"test": "node test.js"}})
    files = {"package.json": '{"workspaces": ["member"]}', ".npmrc": "audit=false\n", ".gitignore": "node_modules\n"}
    return files | {"member/package.json": member, "member/test.js": "require('assert').equal(1, 1);\n"}


UNITTEST = "import unittest\nclass T(unittest.TestCase):\n    def test(self):\n        self.assertEqual(1, 1)\n"


@pytest.mark.parametrize(
    ("files", "lock", "test"),
    [
        (rust_workspace(), "cargo update -qw", "member/src/lib.rs"),
        (go_modules(), "true", "lib/a_test.go"),
        (go_modules(**{"go.work": "go 1.19\nuse .\nuse ./lib\n"}), "true", "lib/a_test.go"),
        (node_workspace(), "npm install --silent", "member/test.js"),
        ({"requirements.txt": "", "tests/unit/test_a.py": UNITTEST}, "true", "tests/unit/test_a.py"),
        pytest.param(
            {"requirements.txt": "", "tests/test_a.py": "def test():\n    assert max(1, 1) == 1\n"},
            "true",
            "tests/test_a.py",
            marks=[pytest.mark.download, pytest.mark.thorough],
        ),
    ],
    ids=["cargo", "go", "go.work", "npm", "unittest", "pytest"],
)
def test_it_tests_all_of_a_project(tmp_path, monkeypatch, files, lock, test):
    on_path(tmp_path / "bin", monkeypatch, "cargo", "go")
    with Repo.create(tmp_path / "p", files) as repo:
        repo.sh(lock)
        starter(repo)
        assert repo.project.run("eventplan.toml").ok, repo.logs()
        status = run_with(repo, f"sed -i 's/(1, 1)/(1, 2)/' {test}")
        assert [check.culprits for check in status.checks if not check.passed] == [["a"]]


@pytest.mark.download
@pytest.mark.thorough
def test_it_passes_on_flask(tmp_path, monkeypatch):
    on_path(tmp_path / "bin", monkeypatch, "uv")
    download = [program("pip"), "download", "-q", "--no-deps", "--no-binary", "flask", "flask==3.1.3", "-d", tmp_path]
    subprocess.run(download, check=True)
    shutil.unpack_archive(tmp_path / "flask-3.1.3.tar.gz", tmp_path)
    with Repo(tmp_path / "flask-3.1.3") as flask:
        assert "Found uv" in starter(flask)[0]
        assert flask.project.run("eventplan.toml").ok, flask.logs()
        assert " passed" in flask.logs()
