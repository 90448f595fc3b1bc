"""Write a sample store of the current format into tests/stores. Run it once for each format, and never again."""

import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))

from eventplan.store.database import FORMAT_VERSION
from tests.support import ROOT, Repo, edit

target = ROOT / f"tests/stores/format-{FORMAT_VERSION}.tar.gz"
target.parent.mkdir(exist_ok=True)
# The log records who ran a plan, and where; a sample should name no real machine.
machine = os.uname_result((os.uname().sysname, "sample", "", "", ""))
with (
    tempfile.TemporaryDirectory(dir="/tmp", prefix="sample-") as folder,
    mock.patch("os.uname", return_value=machine),
    mock.patch("pwd.getpwuid", return_value=mock.MagicMock(pw_name="sample")),
    mock.patch.dict(os.environ, EVENTPLAN_CACHE=f"{folder}/cache"),
):
    with Repo.create(Path(folder, "project"), git=False) as repo:
        flaky = f"test $EVENTPLAN_ATTEMPT = 2 && {edit(1, 'one')}"
        # Enough files for a pack, beside the loose objects.
        other = f"{edit(9, 'nine')}; for n in $(seq 20); do echo $n > made$n; done"
        repo.applied({"flaky": flaky, "other": other}, name="applied", max_retries=1, checks=["true"])
        repo.run({"a": "echo no; exit 1", "b": {"run": "true", "needs": ["a"]}}, name="failed")
        repo.run({"a": "echo a >> b.txt", "b": "echo b >> b.txt"}, name="conflicted")
    shutil.rmtree(repo.project.store / "snapshots")
    with tarfile.open(target, "x:gz") as archive:
        archive.add(repo.root, ".", filter=lambda item: item.replace(uid=0, gid=0, uname="", gname="", deep=False))
print(f"Wrote {target}")
