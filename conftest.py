import gc
import os
import re
import signal
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

from tests import preloading
from tests.forges.fixtures import _gitea, forge, gitea, github_contract  # noqa: F401
from tests.support import Repo

# The sandboxes' tests also run without root, in an environment that leaves this large package out.
if find_spec("playwright"):
    from tests.browser import browser, page  # noqa: F401

# Seeded and quick. tools/soak.py asks for the long form.
settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# A shell ignores Ctrl-C in what it starts in the background, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Left to `--thorough`, like the tests marked so: large downloads, and further variants of tests that always run.
THOROUGH = re.compile(
    r"""without_root\[(?!sandbox_fidelity-overlay)
    | confined_and_not
    | breaks_express | four_codemods_on_click | installed_copy_runs_the_demo
    | (test_repositories|test_sandbox_fidelity)\.py.*copy_on_write
    | (first_page|forges_answer|that_is_lost|told_to|is_missing)\w*\[gitea
    | (nothing_is_published|edits_stay_here|fits_the_body)\w*\[gitea
    | (that_apply_made|after_a_merge)\w*\[gitea | branch_stays\[(gitea|gitlab)-how1
    | release_left_in_any_state\[format-(1|2-[12])
    | released_docs_run\[(format-1|.*docs/(audit|merging))""",
    re.VERBOSE,
)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the slowest tests")
    parser.addoption("--no-preload", action="store_true", help="start every command in a new interpreter")


def pytest_configure(config):
    preloading.enabled = not config.getoption("no_preload")


def pytest_collection_finish():
    # Or each full collection would walk all that the tests have imported.
    gc.freeze()
    gc.set_threshold(20_000)


def _is_thorough(item):
    return item.get_closest_marker("thorough") or THOROUGH.search(item.nodeid)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("thorough"):
        config.hook.pytest_deselected(items=[item for item in items if _is_thorough(item)])
        items[:] = [item for item in items if not _is_thorough(item)]


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """No test reads the user's git settings, or writes to their cache."""
    for name in [name for name in os.environ if name.startswith(("GIT_DIR", "GIT_INDEX", "OTEL_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    for name in ("EVENTPLAN_STORE", "EVENTPLAN_NAMESPACES", "EVENTPLAN_TOKEN", "VIRTUAL_ENV", "VISUAL"):
        monkeypatch.delenv(name, raising=False)
    for name in ("EVENTPLAN_SHARED", "EVENTPLAN_USER", "EVENTPLAN_LEASE_SECONDS"):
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
