"""The long form of the crash, fault and property tests, as docs/guarantees.md describes them.

python tools/soak.py [--recovery-steps N] [--scale N] [--story NAME]
"""

import argparse
import itertools
import logging
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from tests.stories import STORIES, WRITING  # noqa: E402
from tests.sweeps import sweep_once  # noqa: E402


def once(story, kind, steps, parallel):
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"EVENTPLAN_CACHE": f"{folder}/cache", "GIT_CONFIG_GLOBAL": os.devnull}
        return sweep_once(folder, story, kind, steps, parallel)


def every_step(story, kind, first=(), parallel=1, limit=None):
    """Break at each step in turn, after the breaks in `first`, until the run has no more. Returns how many."""
    steps = itertools.islice(itertools.count(), limit)
    reached = itertools.takewhile(lambda step: once(story, kind, [*first, step], parallel) > len(first), steps)
    return len(list(reached))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--recovery-steps", type=int, help="kill each recovery at its first N steps; default: all")
    parser.add_argument("--scale", type=int, default=20, help="how many times CI's number of Hypothesis examples")
    parser.add_argument("--story", action="append", choices=list(STORIES), help="only this one of tests/stories.py")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    logging.disable()  # each settled apply would say so
    started = time.monotonic()
    with ProcessPoolExecutor() as pool:
        for story in options.story or STORIES:
            faults = pool.submit(every_step, story, "fault", limit=None if type(STORIES[story]) in WRITING else 0)
            crashes = pool.submit(every_step, story, "crash", parallel=2).result()
            limit = options.recovery_steps
            pairs = [pool.submit(every_step, story, "crash", [step], limit=limit) for step in range(crashes)]
            again = sum(pair.result() for pair in pairs)
            print(f"{story}: {crashes} kills, {again} more in recovery, {faults.result()} failed writes", flush=True)
    tests = [
        "tests/test_core_simulation.py",
        "tests/test_against_git.py",
        "--timeout=0",
        "--hypothesis-show-statistics",
    ]
    env = os.environ | {"EVENTPLAN_TEST_SCALE": str(options.scale)}
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-n", "auto", *tests], cwd=ROOT, env=env, check=True)
    print(f"No failure, in {(time.monotonic() - started) / 60:.0f} minutes")


if __name__ == "__main__":
    main()
