"""Show that the specification's scenarios can fail: break each behaviour in a copy of the source, and run it.

EVENTPLAN_SPEC=FOLDER python tools/break_scenarios.py
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
STARTING, STOPPING = "domain/decide/scheduling/starting.py", "domain/decide/scheduling/stopping.py"
PHASES = "domain/decide/phases.py"
LIMIT, FAIL_FAST = ">= self._settings.max_parallel", "errored and self._settings.fail_fast"
# The scenario, a file, its text, and what breaks it.
BREAKS = [
    ("parallel_execution_runs_subplans_concurrently", STARTING, LIMIT, ">= 1"),
    ("parallel_execution_respects_max_parallel_limit", STARTING, LIMIT, ">= 99"),
    ("parallel_execution_with_fail_fast_cancels_remaining", STOPPING, FAIL_FAST, "False"),
    ("dependencyordered_fail_fast_cancels_subsequent_waves", STOPPING, FAIL_FAST, "False"),
    ("boundary_walk_skips_alreadyvisited", "sandbox/resources.py", "parent not in seen and ", ""),
    (
        "strategize_is_readonly",
        "engine/performing/performers.py",
        "result = actor(plan) if",
        "[__import__('os').system(check) for check in plan.settings.checks]; result = actor(plan) if",
    ),
    ("strategydecision_model", "services/phases.py", "to_builtins(one))", "to_builtins(one) | {'parent_id': None})"),
    (
        "strategizeresult_model",
        "services/phases.py",
        "for one in plan.strategy.decisions]",
        "for one in plan.strategy.decisions[1:]]",
    ),
    ("executeresult_model", PHASES, "changeset_id=summary.changeset_id", "changeset_id='other'"),
]


def fails(scenario, file, text, broken):
    with tempfile.TemporaryDirectory() as folder:
        for name in ("eventplan", "tests"):
            shutil.copytree(ROOT / name, Path(folder, name))
        for name in ("conftest.py", "pyproject.toml"):
            shutil.copy(ROOT / name, folder)
        source = (path := Path(folder, "eventplan", file)).read_text()
        assert source.count(text) == 1, f"{file} no longer holds {text}"
        path.write_text(source.replace(text, broken))
        command = [sys.executable, "-m", "pytest", "-q", "tests/conformance", "-k", scenario]
        env = os.environ | {"PYTHONPATH": folder}
        return subprocess.run(command, cwd=folder, env=env, capture_output=True).returncode == 1


if __name__ == "__main__":
    caught = [fails(*row) for row in BREAKS]
    for (scenario, *_), failed in zip(BREAKS, caught, strict=True):
        print("fails, as it should:" if failed else "STILL PASSES:", scenario)
    sys.exit(not all(caught))
