"""What a check that borrows the user's dependencies costs, beside the last release and beside typing it."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from tools.bench.harness import measured

ROOT = Path(__file__).parents[2]
RELEASE = "34a8af1f9b6794196bceb074c95d2775150e621d"
CHECK = ".venv/bin/python -m unittest -q && node -e 'require(\"p7\")'"
TEST = "import unittest, shop\nclass T(unittest.TestCase):\n    def test(self):\n        assert shop.PRICE\n"


def _source(bench, revision):
    folder = bench.folder()
    archive = subprocess.check_output(["git", "archive", revision, "eventplan", "migrations"], cwd=ROOT)
    subprocess.run(["tar", "x"], cwd=folder, input=archive, check=True)
    shutil.move(folder / "migrations", folder / "eventplan")
    return folder


def _project(bench):
    files = {f"node_modules/p{n // 10}/{n % 10 or 'index'}.js": "" for n in range(5000)}
    files |= {f"src/m{n // 20}/{n}.py": "" for n in range(500)}
    files |= {"shop.py": "PRICE = 1\n", "test_shop.py": TEST, "package.json": "{}", "requirements.txt": ""}
    folder = bench.folder()
    for name, text in (files | {".gitignore": ".venv\nnode_modules\n__pycache__\n"}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    line = f"{sys.executable} -m venv .venv && git init -q && git add -A && git commit -qm Start"
    subprocess.run(line, shell=True, cwd=folder, check=True)
    return folder


def borrowing(bench):
    contestants = {"by hand": partial(measured, ["sh", "-c", CHECK], _project(bench))}
    for name, revision in {"the last release": RELEASE, "eventplan": "HEAD"}.items():
        python = ["env", f"PYTHONPATH={_source(bench, revision)}", sys.executable, "-P", "-m", "eventplan"]
        run = [*python, "run", "-c", "echo >> shop.py", "--check", CHECK]
        contestants[name] = partial(measured, run, _project(bench))
    bench.take_turns(contestants, 2)
    samples = bench.take_turns(contestants, 20)
    ratio = samples["eventplan"].median / samples["the last release"].median
    work = "One edit, and a check that borrows a `.venv` and 5,000 files of `node_modules`"
    bench.row(work, samples, "s", f"{ratio:.2f}x the last release")
