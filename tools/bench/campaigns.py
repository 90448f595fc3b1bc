"""A campaign on small local repositories, beside a shell loop and all-repos."""

import json
import shutil
import subprocess
import sys
from functools import partial

from tools.bench.harness import EVENTPLAN, Samples, measured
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


def campaign(bench):
    sample, sources, programs = generated(bench, 10, flat=True), bench.folder(), _all_repos(bench)
    paths = [str(shutil.copytree(sample, sources / f"r{number}")) for number in range(2000)]
    plan = plan_file(bench, {"edit": EDIT}, max_parallel=PARALLEL)

    def timed(name, count):
        folder = bench.folder()
        bench.set_aside(bench.scratch / "cache")
        (folder / "list").write_text("".join(f"{path}\n" for path in paths[:count]))
        (folder / "repos.json").write_text(json.dumps({path.rpartition("/")[2]: path for path in paths[:count]}))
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
            status = subprocess.check_output([*EVENTPLAN, "campaign", "status", "--json"], cwd=folder)
            assert json.loads(status)["counts"] == {"ready": count}
        return cost

    samples = bench.take_turns(
        {name: partial(timed, name, 200) for name in ("a shell loop", "all-repos", "eventplan")}, min(bench.repeats, 3)
    )
    bench.within("One edit in each of 200 small repositories, with their clones", samples, "s", 1.5)
    each = {
        "200:": Samples(cost.scaled(5) for cost in samples["eventplan"]),
        "2,000:": Samples([timed("eventplan", 2000).scaled(0.5)]),
    }
    bench.within("The same, by their number: time for each", each, "ms", 1.5)
