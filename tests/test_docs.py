"""The docs are complete, and their examples run, in the demo's project."""

import inspect
import json
import os
import re
import subprocess
import sys

import pytest

import eventplan
from eventplan import Plan, Project
from tests.support import ROOT, Repo, code_blocks, console_lines

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
# These also need a download: tests/test_examples.py runs them.
WITH_A_FORGE = "tutorial", "leaving-agents", "splitting"


def pages_with(language):
    return pytest.mark.parametrize(
        "page",
        [page for page in PAGES if code_blocks(page, language) and page.stem not in WITH_A_FORGE],
        ids=lambda p: p.name,
    )


def missing(names, page):
    return [name for name in names if not re.search(rf"\b{name}\b", (ROOT / "docs" / page).read_text())]


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    with Project.demo(tmp_path / "shop") as project, Repo(project.root) as repo:
        repo.write({"codemods.py": repo.read("codemods.py").replace("time.sleep(1)", "pass")})
        repo.commit()
        yield repo


def test_the_generated_parts_are_up_to_date():
    check = "from docs import *; print([p.name for p in DOCS.glob('*.md') if refreshed(t := p.read_text()) != t])"
    stale = subprocess.check_output([sys.executable, "-c", check], cwd=ROOT / "tools")
    assert stale == b"[]\n", "run `python tools/docs.py`"


def test_every_name_is_documented(repo):
    assert missing(eventplan.__all__, "library.md") == []
    status = repo.applied({"a": "true"}, checks=["true"]).to_json()
    assert (
        missing([*status, *status["subplans"][0], *status["checks"][0], *status["deliveries"][0]], "commands.md") == []
    )
    assert all(inspect.getdoc(getattr(Project, name)) for name in dir(Project) if not name.startswith("_"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            assert anchor in [
                head.lower().replace(" ", "-") for head in re.findall(r"^#+ (.*)", target.read_text(), re.M)
            ]


@pages_with("console")
def test_the_commands_run(page, shop):
    for line, code in console_lines(page):
        shop.type(line, code)


@pages_with("toml")
def test_the_plans_are_valid(page, shop):
    (shop / "../client").mkdir()
    shop.write({"bump.sh": ""})
    for block in code_blocks(page, "toml"):
        shop.write({"plan.toml": block})
        assert shop.project.validate(Plan.load(shop / "plan.toml"))


@pytest.mark.parametrize("page", ["README.md", "docs/library.md"])
def test_the_python_runs(page, shop):
    blocks = code_blocks(ROOT / page, "python")
    assert blocks
    for block in blocks:
        subprocess.run([sys.executable, "-c", block], cwd=shop.root, check=True)


def test_the_script_checks_a_chain(repo):
    def check(lines):
        command = [sys.executable, "-I", "-S", "-c", *code_blocks(ROOT / "docs/events.md", "python")]
        return subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)

    status = repo.run({"naïve 🙂": "echo x > é.txt"}, name="Ünicode", timeout_seconds=12.5)
    lines = repo.cli("events", "--json").stdout.splitlines()
    assert check(lines).stdout == f"{status.head}\n"
    lines[2] = json.dumps(json.loads(lines[2]) | {"at": "2020-01-01T00:00:00.000000Z"})
    assert check(lines).stderr == "The chain breaks at event 3\n"
