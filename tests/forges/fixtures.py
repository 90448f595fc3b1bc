import os
import subprocess

import pytest

from tests.forges import contracts
from tests.forges.gitea import Gitea, Server, fetch
from tests.forges.github import FakeGitHub
from tests.forges.gitlab import FakeGitLab
from tests.support import need


@pytest.fixture(scope="session")
def _gitea(tmp_path_factory):
    try:
        program = fetch()
    except Exception as error:
        need(False, f"Gitea from conda-forge: {error}")
    server = Server(program, tmp_path_factory.mktemp("gitea"))
    yield server
    server.stop()


@pytest.fixture(scope="session")
def github_contract():
    """None where it cannot be had, unless every test must run."""
    try:
        return contracts.github()
    except (OSError, subprocess.CalledProcessError):
        if os.environ.get("EVENTPLAN_TESTS") == "all":
            raise
        return None


def _in_use(made, monkeypatch):
    for name, value in made.env.items():
        monkeypatch.setenv(name, value)
    yield made
    made.stop()


@pytest.fixture
def gitea(_gitea, monkeypatch):
    yield from _in_use(Gitea(_gitea), monkeypatch)


@pytest.fixture(params=["github", "gitlab", pytest.param("gitea", marks=pytest.mark.download)])
def forge(request, tmp_path, monkeypatch):
    if request.param == "gitea":
        yield request.getfixturevalue("gitea")
    elif request.param == "gitlab":
        yield from _in_use(FakeGitLab(tmp_path / "forge"), monkeypatch)
    else:
        contract = request.getfixturevalue("github_contract")
        made = FakeGitHub(tmp_path / "forge")
        exchanges = []
        made.witness = lambda *exchange: exchanges.append(exchange)
        yield from _in_use(made, monkeypatch)
        # GraphQL has a description of its own.
        described = [one for one in exchanges if contract and one[1] != "/api/graphql"]
        assert {fault for one in described for fault in contract.faults(*one)} == set()
