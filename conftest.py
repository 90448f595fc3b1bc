import os

import pytest
from hypothesis import HealthCheck, settings

from tests.forges.fixtures import _gitea, forge, gitea  # noqa: F401
from tests.support import Repo

# Seeded and quick. tools/soak.py asks for the long form.
settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """No test reads the user's git settings, or writes to their cache."""
    for name in [name for name in os.environ if name.startswith(("GIT_DIR", "GIT_INDEX", "OTEL_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    for name in ("EVENTPLAN_STORE", "EVENTPLAN_NAMESPACES", "EVENTPLAN_TOKEN", "VIRTUAL_ENV", "VISUAL"):
        monkeypatch.delenv(name, raising=False)
    for name in ("EVENTPLAN_FORGE", "EVENTPLAN_FORGE_URL", "GITHUB_TOKEN", "GITLAB_TOKEN", "GITEA_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("EVENTPLAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    # A folder outside every sandbox, where commands leave signs for the test and for each other.
    (tmp_path / "out").mkdir()
    monkeypatch.setenv("OUT", str(tmp_path / "out"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def repo(tmp_path):
    with Repo.create(tmp_path / "project") as made:
        yield made
