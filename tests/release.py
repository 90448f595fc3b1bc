"""The releases, taken from this repository's history, to write stores and programs with."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests import preloading
from tests.support import ROOT, need


class Release(NamedTuple):
    commit: str
    # The module of its command line, and the method that commits events.
    cli_module: str
    append: tuple[str, str, str]
    folder: Path | None = None

    def python(self, script, *arguments, cwd=None):
        env = os.environ | {"PYTHONPATH": str(self.folder)}
        modules = f"{self.cli_module}.app", "eventplan.engine.launch", "eventplan.project", "sqlite_utils"
        command = [*preloading.python(script, modules, env), *map(str, arguments)]
        return subprocess.run(command, cwd=cwd or self.folder, env=env, capture_output=True, text=True)

    def cli(self, repo, *arguments, before=""):
        return self.python(f"{before}\nfrom {self.cli_module} import main; main()", *arguments, cwd=repo.root)


RELEASES = {
    "format-1": Release(
        "1733b27cb2396eb1cdf0bf38a508a5254bae3e1f", "eventplan.cli", ("eventplan.log.eventlog", "EventLog", "_append")
    ),
    "format-2": Release(
        "34a8af1f9b6794196bceb074c95d2775150e621d", "eventplan.frontends.cli", ("eventplan.store.log", "Log", "append")
    ),
}


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    made = RELEASES[request.param]._replace(folder=folder)
    archive = subprocess.run(["git", "archive", made.commit], cwd=ROOT, capture_output=True)
    need(archive.returncode == 0, "this repository's history")
    subprocess.run(["tar", "x"], cwd=folder, input=archive.stdout, check=True)
    shutil.move(folder / "migrations", folder / "eventplan")
    assert str(folder) in made.python("import eventplan; print(eventplan.__file__)", cwd=folder.parent).stdout
    return made
