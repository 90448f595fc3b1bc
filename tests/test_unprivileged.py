"""Root may mount and read what others may not, so under root the sandboxes' suite runs again as another user."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.support import ROOT, need

NOBODY = 65534
# Root's own Python is often in a folder that no one else can enter.
PYTHON = f"/usr/bin/python{sys.version_info.major}.{sys.version_info.minor}"


@pytest.mark.skipif(os.geteuid() != 0, reason="the whole suite is running without root")
@pytest.mark.parametrize("variants", ["git_worktree", "copy_on_write", "overlay"])
@pytest.mark.parametrize("suite", ["repositories", "sandbox_fidelity"])
def test_the_sandboxes_without_root(suite, variants):
    need(os.path.exists(PYTHON), PYTHON)
    # One variant is on a real disk, and the others are spared its syncs.
    place = "/dev/shm" if variants != "overlay" and os.path.isdir("/dev/shm") else "/tmp"
    with tempfile.TemporaryDirectory(dir=place) as name:
        home = Path(name)
        subprocess.run([PYTHON, "-m", "venv", "--without-pip", home / "venv"], check=True)
        packages = next(home.glob("venv/lib/*/site-packages"))
        subprocess.run(["cp", "-a", *_needed(Path(sysconfig.get_path("purelib"))), packages], check=True)
        shutil.copytree(ROOT / "eventplan", packages / "eventplan")
        shutil.copytree(ROOT / "migrations", packages / "eventplan/migrations")
        shutil.copytree(ROOT / "tests", home / "tests")
        for file in ("conftest.py", "pyproject.toml"):
            shutil.copy(ROOT / file, home)
        subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", home], check=True)
        done = subprocess.run(
            [home / "venv/bin/python", "-m", "pytest", "-q", "--thorough", f"tests/test_{suite}.py", "-k", variants],
            cwd=home,
            env={"PATH": "/usr/bin:/bin", "HOME": name, "TMPDIR": name, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
            | {key: os.environ[key] for key in ("EVENTPLAN_TESTS",) if key in os.environ},
            user=NOBODY,
            group=NOBODY,
            extra_groups=[],
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr


def _needed(packages):
    """All but the editable install, which points into a folder of root's, and the largest packages."""
    unneeded = ("__editable__", "eventplan", "playwright", "mypy", "openai", "anthropic", "dask", "distributed", "pip")
    return [path for path in packages.iterdir() if not path.name.startswith(unneeded)]
