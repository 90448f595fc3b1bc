import pytest

from tests.forges.fakes import FakeGitHub, FakeGitLab
from tests.forges.gitea import Gitea, Server, fetch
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
    else:
        yield from _in_use({"github": FakeGitHub, "gitlab": FakeGitLab}[request.param](tmp_path / "forge"), monkeypatch)
