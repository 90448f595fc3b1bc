"""The last release, taken from this repository's history, to write stores and programs with."""

import os
import shutil
import subprocess

import pytest

from tests import preloading
from tests.support import ROOT, need

RELEASE = "1733b27cb2396eb1cdf0bf38a508a5254bae3e1f"
MODULES = "eventplan.cli.app", "eventplan.engine.launch", "eventplan.project", "sqlite_utils"


class Release:
    def __init__(self, folder):
        self.folder = folder

    def python(self, script, *arguments, cwd=None):
        env = os.environ | {"PYTHONPATH": str(self.folder)}
        command = [*preloading.python(script, MODULES, env), *map(str, arguments)]
        return subprocess.run(command, cwd=cwd or self.folder, env=env, capture_output=True, text=True)

    def cli(self, repo, *arguments, before=""):
        return self.python(f"{before}\nfrom eventplan.cli import main; main()", *arguments, cwd=repo.root)


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    need(archive.returncode == 0, "this repository's history")
    subprocess.run(["tar", "x"], cwd=folder, input=archive.stdout, check=True)
    shutil.move(folder / "migrations", folder / "eventplan")
    made = Release(folder)
    assert str(folder) in made.python("import eventplan; print(eventplan.__file__)", cwd=folder.parent).stdout
    return made
