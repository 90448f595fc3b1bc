"""A campaign on small local repositories, beside a shell loop and all-repos."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial

from tools.bench.harness import EVENTPLAN, measured
from tools.bench.real import plan_file
from tools.bench.sandboxes import generated

PARALLEL = 4
EDIT = "sed -i s/VALUE/WORTH/ f1.py"
LOOP = f"""xargs -P {PARALLEL} -L 1 sh -ec '
  git clone -q "$0" "${{0##*/}}"; cd "${{0##*/}}"; {EDIT}; git commit -qam Edit' < "$0"
"""


def _all_repos(bench):
    if not (program := bench.downloads / "all-repos/bin/all-repos-clone").exists():
        subprocess.run([sys.executable, "-m", "venv", program.parents[1]], check=True)
        subprocess.run([program.with_name("pip"), "install", "-q", "all-repos"], check=True)
    return program.parent


def _require_ready(folder, count):
    status = subprocess.check_output([*EVENTPLAN, "campaign", "status", "--json"], cwd=folder)
    assert json.loads(status)["counts"] == {"ready": count}


def campaign(bench):
    sample, sources, programs = generated(bench, 10, flat=True), bench.folder(), _all_repos(bench)
    paths = [str(shutil.copytree(sample, sources / f"r{number}")) for number in range(200)]
    plan = plan_file(bench, {"edit": EDIT}, max_parallel=PARALLEL)

    def timed(name):
        folder = bench.folder()
        bench.set_aside(bench.scratch / "cache")
        (folder / "list").write_text("".join(f"{path}\n" for path in paths))
        (folder / "repos.json").write_text(json.dumps({path.rpartition("/")[2]: path for path in paths}))
        config = {
            "output_dir": "out",
            "source": "all_repos.source.json_file",
            "source_settings": {"filename": "repos.json"},
        }
        (folder / "all-repos.json").write_text(
            json.dumps(config | {"push": "all_repos.push.readonly", "push_settings": {}})
        )
        (folder / "all-repos.json").chmod(0o600)
        theirs = (
            f"{programs}/all-repos-clone -j{PARALLEL} && {programs}/all-repos-sed -j{PARALLEL} s/VALUE/WORTH/ f1.py"
        )
        command = {
            "a shell loop": ["sh", "-c", LOOP, "list"],
            "all-repos": ["sh", "-c", theirs],
            "eventplan": [*EVENTPLAN, "campaign", "run", plan, "--repos", "list"],
        }[name]
        cost = measured(["sh", "-c", 'ulimit -n 1024; exec "$@"', "sh", *command], folder)
        if name == "eventplan":
            _require_ready(folder, len(paths))
        return cost

    samples = bench.take_turns({name: partial(timed, name) for name in ("a shell loop", "all-repos", "eventplan")})
    bench.compare("One edit in each of 200 small repositories, with their clones", samples, "s")


def fleet(bench):
    sample, sources = generated(bench, 10, flat=True), bench.folder()
    shutil.rmtree(sample / ".git/hooks")
    plan = plan_file(bench, {"edit": EDIT}, max_parallel=PARALLEL)
    paths = [shutil.copytree(sample / ".git", sources / f"r{n}", copy_function=os.link) for n in range(10_000)]

    def timed(count):
        folder = bench.folder()
        bench.set_aside(bench.scratch / "cache")
        (folder / "list").write_text("".join(f"{path}\n" for path in paths[:count]))
        cost = measured([*EVENTPLAN, "campaign", "run", plan, "--repos", "list"], folder)
        _require_ready(folder, count)
        return cost.scaled(1000 / count)

    samples = bench.take_turns({"200:": partial(timed, 200)}) | bench.take_turns({"10,000:": partial(timed, 10_000)}, 1)
    bench.compare("A campaign, by its repositories: time for each", samples, "ms")
