"""The long form of the crash, fault and property tests. Prints the figures of docs/guarantees.md.

python tools/soak.py [--recovery-steps N] [--scale N]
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

from tests.sweeps import sweep_once  # noqa: E402


def once(kind, steps, parallel):
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"EVENTPLAN_CACHE": f"{folder}/cache", "GIT_CONFIG_GLOBAL": os.devnull}
        return sweep_once(folder, kind, steps, parallel)


def every_step(kind, first=(), parallel=1, limit=None):
    """Break at each step in turn, after the breaks in `first`, until the run has no more. Returns how many."""
    steps = itertools.islice(itertools.count(), limit)
    return len(list(itertools.takewhile(lambda step: once(kind, [*first, step], parallel) > len(first), steps)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--recovery-steps", type=int, help="kill each recovery at its first N steps; default: all")
    parser.add_argument("--scale", type=int, default=20, help="how many times CI's number of Hypothesis examples")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    logging.disable()  # each settled apply would say so
    started = time.monotonic()
    with ProcessPoolExecutor() as pool:
        faults = pool.submit(every_step, "fault")
        side_by_side = pool.submit(every_step, "crash", parallel=2)
        crashes = pool.submit(every_step, "crash").result()
        print(
            f"Killed at each of {crashes} steps, and of {side_by_side.result()} with two subplans at a time", flush=True
        )
        print(f"Failed each of {faults.result()} writes", flush=True)
        pairs = [pool.submit(every_step, "crash", [step], limit=options.recovery_steps) for step in range(crashes)]
        print(f"Killed again during recovery: {sum(pair.result() for pair in pairs)} pairs of steps", flush=True)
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
