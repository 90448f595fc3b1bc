import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest

from eventplan import Plan, Project
from tests.agents import APPROVES, agents, prompts
from tests.forges.shop import Shop
from tests.support import ROOT, Repo, code_blocks, console_lines, has_namespaces, listing, need


@pytest.mark.download
def test_four_codemods_on_click(tmp_path, monkeypatch):
    folder = tmp_path / "example"
    subprocess.run([sys.executable, ROOT / "examples/click/run.py", folder], check=True)
    monkeypatch.setenv("PATH", f"{folder}/tools/bin:{os.environ['PATH']}")
    plan = Plan.load(ROOT / "examples/click/passes.toml").model_copy(update={"checks": []})

    with Project(folder / "click") as project:
        passed, stopped = (project.status(summary.id) for summary in project.list())
        assert (stopped.phase, stopped.state, stopped.checks[0].culprits) == ("execute", "errored", ["format"])
        assert (passed.phase, passed.state) == ("apply", "complete")
        assert project.changes(stopped.id).base == project.changes(passed.id).base
        assert any(event.type == "subplan_conflicted" for event in project.events())
        first = listing(project.root)
        project.undo()
        by_hand = shutil.copytree(project.root, tmp_path / "by-hand")
        assert listing(by_hand) != first

        project.run(plan, apply=True)
        assert listing(project.root) == first
        project.undo()

        project.run(plan.model_copy(update={"mode": "sequential"}), apply=True)
        for entry in plan.subplans.values():
            subprocess.run(entry.run, shell=True, cwd=by_hand, env=os.environ | plan.env, check=True)
        assert listing(project.root) == listing(by_hand)


@pytest.mark.download
def test_agents_fix_clicks_types_within_a_budget(tmp_path, out, monkeypatch, gitea):
    runpy.run_path(ROOT / "examples/sdist.py")["download"]("click", "7.1.2", tmp_path / "click")
    fixes = {"sh": 'sed -i "1i # mypy: ignore-errors" "$EVENTPLAN_ITEM"', "cost": 1.0, "tokens": 1000}
    stand_ins = agents(**{"claude-agent-acp": fixes, "codex-acp": APPROVES | {"cost": 0.25, "tokens": 200}})
    for name, entry in stand_ins.items():
        (out / name).write_text(f"#!/bin/sh\nexec {shlex.join(entry['command'])}\n")
        (out / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{out}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    subprocess.run(["git", "init", "-q", "-b", "main", tmp_path / "click"], check=True)
    with Repo(tmp_path / "click") as click:
        click.commit({"eventplan.toml": (ROOT / "examples/click/types.toml").read_text()})
        gitea.host(click, "click")
        for line, code in console_lines(ROOT / "docs/leaving-agents.md"):
            click.type(line, code)
        files = click.project.status().changed
        assert len(files) == len(prompts("claude-agent-acp")) == len(prompts("codex-acp")) > 2
        (pull,) = gitea.pulls("click")
        assert f"Cost: ${1.25 * len(files):.2f}, {1200 * len(files):,} tokens." in pull.body
        assert "approved by" in pull.body


def test_the_projection_counts_each_event_once(repo, out):
    def counts():
        command = [sys.executable, ROOT / "examples/attempts_projection.py", out / "attempts.db"]
        return subprocess.check_output(command, cwd=repo.root, text=True)

    assert counts() == ""
    repo.run({"a": "test $EVENTPLAN_ATTEMPT = 2"}, max_retries=1)
    assert counts() == counts() == "a: tried 2, failed 1\n"
    repo.run({"a": "true"})
    assert counts() == "a: tried 3, failed 1\n"


@pytest.mark.download
def test_the_tutorial(tmp_path, monkeypatch, gitea):
    fetch = runpy.run_path(ROOT / "examples/click/run.py")["fetch"]
    monkeypatch.setenv("PATH", f"{fetch(tmp_path / 'example')}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    page = ROOT / "docs/tutorial.md"
    subprocess.run(["git", "init", "-q", "-b", "main", tmp_path / "example/click"], check=True)
    with Repo(tmp_path / "example/click") as click:
        click.commit({".gitignore": "__pycache__/\n.pytest_cache/\n"})
        gitea.host(click, "click")
        click.git("config", "credential.helper", "!echo username=writer; echo password=$GITEA_TOKEN; :")
        colleague = click.copy(tmp_path / "colleague")
        click.write({"eventplan.toml": code_blocks(page, "toml")[0]})
        for line, code in console_lines(page):
            if line.startswith("git pull"):
                for name in ("README.rst", "setup.py", "src/click/core.py"):
                    colleague.commit({name: click.read(name) + "\n# Written meanwhile.\n"})
                colleague.git("push", "-q", "origin", "main")
            click.type(line, code)
        # The fifth check is of what is published, which lacks the untracked plan file.
        assert (click.types().count("subplan_started"), click.types().count("check_complete")) == (5, 5)
        (pull,) = gitea.pulls("click")
        assert click.git("rev-list", "--count", f"main..{pull.head}") == "4" and "Amended by" in pull.body
        assert click.git("merge-base", "main", pull.head) == gitea.tip("main", "click")


@pytest.mark.download
def test_the_nightly_job_lands_the_good_bumps_and_merges_them(repo, gitea, tmp_path, monkeypatch):
    need(shutil.which("npm"), "npm")
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    test = "node -e \"require('chalk').red(require('ms')(1))\""
    repo.write(
        {"package.json": json.dumps({"name": "shop", "scripts": {"test": test}}), ".gitignore": "node_modules\n"}
    )
    repo.sh("npm install -s --package-lock-only --save-exact chalk@4.1.2 ms@2.0.0 isarray@1.0.0")
    repo.commit({name: (ROOT / "examples/nightly" / name).read_text() for name in ("nightly.toml", "outdated.mjs")})
    gitea.host(repo)
    job = re.findall(r"- run: (eventplan .*)", (ROOT / "examples/nightly/workflow.yml").read_text())

    def night():
        folder = tmp_path / f"clone-{os.urandom(3).hex()}"
        repo.git("clone", "-q", "--depth=1", gitea.side_door("shop"), folder)
        clone = Repo(folder)
        clone.git("remote", "set-url", "origin", repo.git("remote", "get-url", "origin"))
        for line in job:
            clone.type(line)
        repo.git("pull", "-q", gitea.side_door("shop"), "main")
        return json.loads(repo.read("package.json"))["dependencies"]

    versions = night()
    assert versions["chalk"] == "4.1.2"
    assert versions["ms"] != "2.0.0"
    assert versions["isarray"] != "1.0.0"
    (pull,) = gitea.pulls()
    assert pull.state == "merged"
    assert "`bump/chalk`: dropped, `` it breaks the check `npm test` ``" in pull.body
    assert (night(), len(gitea.pulls())) == (versions, 1)


@pytest.mark.download
def test_the_bump_that_breaks_express_is_named(tmp_path):
    need(shutil.which("npm"), "npm")
    subprocess.run([ROOT / "examples/express/fetch.sh", tmp_path / "express"], check=True)
    with Repo(tmp_path / "express") as express:
        for installs in (4, 4):  # the base, each bump alone, and both; and no more the second time
            status = express.project.run(ROOT / "examples/express/bumps.toml")
            assert status.checks[0].culprits == ["bump[path-to-regexp@6.3.0]"], express.logs()
            assert len(made := list(tmp_path.glob("cache/prepared/*/about"))) == installs and not status.warnings
        assert "[prepare]" not in express.logs() and all(path.stat().st_size for path in made)
        assert express.project.drop(subplan="bump[path-to-regexp@6.3.0]").ok
        assert not (express / "node_modules").exists()


@pytest.mark.download
def test_a_bump_with_uv_and_then_the_hooks(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "pre-commit"))
    monkeypatch.setenv("UV_PYTHON", sys.executable)
    hook = {"id": "trim", "name": "trim", "language": "system", "entry": "perl -pi -e 's/ +$//'", "files": "txt$"}
    test = "import unittest, idna\nclass T(unittest.TestCase):\n  def test(s): assert idna.__version__ == '3.10'"
    project = (
        '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["idna==3.7", "pre-commit"]\n'
    )
    repo.write({"pyproject.toml": project, "test_p.py": test, "b.txt": "b  \n", ".gitignore": "__pycache__\n"})
    repo.write({".pre-commit-config.yaml": json.dumps({"repos": [{"repo": "local", "hooks": [hook]}]})})
    repo.sh("uv sync -q")
    repo.commit()
    status = repo.json("run", ROOT / "examples/uv/bump.toml", "--param", "requirement=idna==3.10", "--apply")
    assert (status["changed"], status["warnings"]) == (["b.txt", "pyproject.toml", "uv.lock"], [])
    assert repo.sh(".venv/bin/python -c 'import idna; print(idna.__version__)'") == "3.7\n"


def test_the_shop_examples(tmp_path):
    with Project.demo(tmp_path / "shop") as project:
        repaired = project.run(ROOT / "examples/shop/repair.toml")
        assert repaired.ok and repaired.subplans[-1].name == "repair[1]"
        shorten = project.run(ROOT / "examples/shop/rivals.toml").subplans[0]
        assert shorten.winner == "builtin" and [one.state for one in shorten.rivals] == ["complete"] * 2 + ["errored"]
        need(has_namespaces(project, "network"), "network namespaces")
        assert len(project.run(ROOT / "examples/shop/ports.toml").changed) == 8


@pytest.mark.download
@pytest.mark.timeout(900)
def test_a_codemod_on_django_lands_in_pieces(tmp_path, monkeypatch, gitea):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    runpy.run_path(ROOT / "examples/sdist.py")["download"]("django", "4.2.16", tmp_path / "sdist")
    root = tmp_path / "django"
    shutil.copytree(tmp_path / "sdist/django", root / "django", ignore=shutil.ignore_patterns("locale", "static"))
    subprocess.run(["git", "init", "-q", "-b", "main", root], check=True)
    page = ROOT / "docs/splitting.md"
    assert code_blocks(page, "toml")[0] == (ROOT / "examples/django/split.toml").read_text()
    folders = [one for one in root.glob("django/*/") if one.name != "contrib"]
    folders += [root / "django/contrib" / name for name in ("admin", "auth", "gis", "postgres", "sessions", "sites")]
    owners = {one.relative_to(root): "reviewer" if one.name == "db" else f"{gitea.owner}/{one.name}" for one in folders}
    with Repo(root) as django:
        lines = "".join(f"{folder}/.* @{owner}\n" for folder, owner in owners.items())
        django.commit({"eventplan.toml": code_blocks(page, "toml")[0], "CODEOWNERS": lines})
        gitea.host(django, "django")
        people = Shop(gitea, django, django.copy(tmp_path / "colleague"), "django")
        people.settle = bool
        for line, code in console_lines(page):
            if line.startswith("eventplan sync"):
                piece = next(one for one in django.project.status().pieces if one.state == "open")
                people.push(piece.branch, f"echo '# Corrected.' >> {piece.paths[0]}")
                people.push("main", """echo 'NEW = "%s" % (1,)' > django/db/new.py""")
            django.type(line, code)
        status = django.project.status()
        assert len(status.pieces) >= 20
        assert {one.state for one in status.pieces} == {one.state for one in gitea.pulls("django")} == {"merged"}
        assert people.read(piece.paths[0], "main")[-1] == "# Corrected."
        assert people.read("django/db/new.py", "main") == ['NEW = f"{1}"']
        people.colleague.git("checkout", "-q", "FETCH_HEAD")
        people.colleague.sh(tomllib.loads(code_blocks(page, "toml")[0])["subplans"]["upgrade"]["run"])
        assert people.colleague.git("diff", "--name-only") == ""
