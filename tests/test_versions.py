"""The exact versions that the tests run on, and the oldest and newest that pyproject.toml admits."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.browser import api
from tests.support import ROOT
from tests.test_agents import AGENTS, agent

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
ALL_EXTRAS = list(PROJECT["optional-dependencies"])
USERS_EXTRAS = [extra for extra in ALL_EXTRAS if extra not in ("test", "lint")]
# Each uses a library that the agent, the page and the publish do not, or uses more of it.
TESTS_OF_LIBRARIES = [
    "tests/test_syntax.py",
    "tests/test_agents.py::test_a_model_reads_the_project_and_is_corrected",
    "tests/test_agents.py::test_the_official_mcp_client_drives_a_plan",
    "tests/test_workers.py::test_output_is_live_and_cancel_reaches_the_process",
    "tests/test_workers.py::test_an_unfit_cluster_is_refused_with_a_hint",
    "tests/test_audit.py::test_spans_reach_a_collector_and_traceparent_reaches_subplans",
    "tests/test_docs.py::test_the_generated_parts_are_up_to_date",
]


def wanted(extras):
    lines = PROJECT["dependencies"] + [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    return [one for one in map(Requirement, lines) if one.name != "eventplan"]


def listed():
    lines = (ROOT / "tools/requirements.txt").read_text().splitlines()
    return [Requirement(line) for line in lines if not line.startswith("#")]


def bound(requirement, operator):
    (version,) = [Version(one.version) for one in requirement.specifier if one.operator == operator]
    return version


def test_the_list_holds_exact_versions_and_no_address():
    assert [str(pin) for pin in listed() if pin.url or [one.operator for one in pin.specifier] != ["=="]] == []
    assert "://" not in (ROOT / "tools/requirements.txt").read_text()


def test_the_list_meets_every_requirement():
    def is_met(requirement):
        pins = [pin for pin in listed() if pin.name == canonicalize_name(requirement.name)]
        return pins and all(bound(pin, "==") in requirement.specifier for pin in pins)

    unmet = [str(one) for one in wanted(ALL_EXTRAS) if not is_met(one)]
    assert unmet == [], "run the command at the top of tools/requirements.txt"


class Installed:
    """eventplan in a new environment, with whatever `resolution` picks for the extras."""

    def __init__(self, folder, resolution, extras):
        self.python = folder / "venv/bin/python"
        self._source = folder / "source"
        skipped = shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info")
        shutil.copytree(ROOT, self._source, ignore=skipped)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
        # Only as a file of requirements are the project's dependencies "direct".
        chosen = [f"--extra={extra}" for extra in extras]
        self.pip("install", f"--resolution={resolution}", "--requirements=pyproject.toml", *chosen)
        self.pip("install", "--no-deps", ".")

    def pip(self, *arguments):
        command = [sys.executable, "-m", "uv", "pip", *arguments, "--python", self.python]
        return _output(command, self._source)

    def versions(self):
        return {one["name"]: Version(one["version"]) for one in json.loads(self.pip("list", "--format=json"))}

    def command(self, *arguments):
        return [self.python, "-m", "eventplan", *arguments]

    def cli(self, repo, *arguments):
        return _output(self.command(*arguments), repo.root)

    def pytest(self, *tests):
        """Run tests against the installed copy, with their tools added and nothing else changed."""
        held = self._source / "held.txt"
        held.write_text(self.pip("freeze", "--exclude=eventplan"))
        self.pip("install", f"--constraints={held}", "--requirements=pyproject.toml", "--extra=test")
        shutil.rmtree(self._source / "eventplan")
        temporary = f"--basetemp={self._source.parent / 'tests'}"
        return _output([self.python, "-m", "pytest", "-q", temporary, *tests], self._source)


def _output(command, folder):
    env = dict(os.environ)
    # Without bytecode, each process would compile its imports afresh.
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    # Options for this run of pytest could make the inner one select these tests again.
    env.pop("PYTEST_ADDOPTS", None)
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def look_at_the_page(installed, repo):
    """Returns the page, and the plans that its server lists."""
    with subprocess.Popen(installed.command("serve"), cwd=repo.root, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            with api(url) as client:
                return httpx.get(url, timeout=60).raise_for_status().text, client.get("/plans").raise_for_status().text
        finally:
            server.kill()


@pytest.mark.download
@pytest.mark.thorough
@pytest.mark.timeout(900)
@pytest.mark.parametrize("resolution", ["highest", "lowest-direct"])
def test_a_fresh_install_runs_an_agent_the_page_and_a_publish(repo, gitea, tmp_path, resolution):
    installed = Installed(tmp_path, resolution, USERS_EXTRAS)
    gitea.host(repo)
    plan = repo.plan_file({"a": agent("append")}, agents=AGENTS, checks=["grep attempt b.txt"])
    plan_id = json.loads(installed.cli(repo, "run", plan, "--json"))["id"]
    spent = [event.data["detail"] for event in repo.project.events() if event.data.get("kind") == "usage"]
    assert spent == [{"total_tokens": 3, "input_tokens": 2, "output_tokens": 1}]

    page, plans = look_at_the_page(installed, repo)
    assert "<script" in page
    assert plan_id in plans

    installed.cli(repo, "publish")
    (pull,) = gitea.pulls()
    assert repo.git("show", f"{pull.head}:b.txt") == "b\nattempt 1"


@pytest.mark.download
@pytest.mark.thorough
@pytest.mark.timeout(900)
def test_each_extra_works_with_its_oldest_libraries(tmp_path):
    installed = Installed(tmp_path, "lowest-direct", USERS_EXTRAS)
    assert " passed" in installed.pytest(*TESTS_OF_LIBRARIES)
    versions = installed.versions()
    # The agents' libraries need a later pydantic than eventplan itself does.
    assert [one.name for one in wanted(USERS_EXTRAS) if versions[one.name] != bound(one, ">=")] == ["pydantic"]


@pytest.mark.download
@pytest.mark.thorough
def test_the_demo_runs_with_the_oldest_libraries_and_no_extra(repo, tmp_path):
    installed = Installed(tmp_path, "lowest-direct", [])
    versions = installed.versions()
    assert [one.name for one in wanted([]) if versions[one.name] != bound(one, ">=")] == []
    assert json.loads(installed.cli(repo, "demo", tmp_path / "shop", "--json"))["state"] == "complete"
    assert "A plan's id" in installed.cli(repo, "diff", "--help")
