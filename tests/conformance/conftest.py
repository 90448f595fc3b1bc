"""Steps for the specification's scenarios. EVENTPLAN_SPEC names the folder that holds them."""

import os
from types import SimpleNamespace

import pytest

collect_ignore_glob = [] if os.environ.get("EVENTPLAN_SPEC") else ["test_*.py"]


def pytest_bdd_apply_tag(tag, function):
    """The tags only group the scenarios; they are no pytest markers."""
    return True


@pytest.fixture
def world():
    class World(SimpleNamespace):
        def attempt(self, action):
            """Run a step that is expected to raise, and keep the error for the Then step."""
            try:
                action()
            except Exception as error:
                self.error = error

        def raised(self, kind, text):
            assert isinstance(self.error, kind), repr(self.error)
            assert text in str(self.error)

    return World(error=None)
