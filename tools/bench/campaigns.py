"""A campaign on small local repositories, beside a shell loop and all-repos."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tools.bench.harness import EVENTPLAN, measured
from tools.bench.real import plan_file
from tools.bench.sandboxes import generated, git

PARALLEL = 4
EDIT = "sed -i s/VALUE/WORTH/ f1.py"
LOOP = f"""xargs -P {PARALLEL} -L 1 sh -ec '
  git clone -q --template= "$0" "${{0##*/}}"; cd "${{0##*/}}"; {EDIT}; git commit -qam Edit' < "$0"
"""


def _all_repos(bench):
    if not (program := bench.downloads / "all-repos/bin/all-repos-clone").exists():
        subprocess.run([sys.executable, "-m", "venv", program.parents[1]], check=True)
        subprocess.run([program.with_name("pip"), "install", "-q", "all-repos"], check=True)
    return program.parent


def _require_ready(folder, count):
    status = subprocess.check_output([*EVENTPLAN, "campaign", "status", "--json"], cwd=folder)
    assert json.loads(status)["counts"] == {"ready": count}


def _unlike(bench, count, files):
    """Repositories that share no file, so the store must take in every one."""
    template = bench.folder()
    git(template, "init", "-q", "--bare", "--template=", "-b", "main")
    sources = bench.folder()

    def make(number):
        lines = ["commit refs/heads/main", "committer Benchmark <benchmark@localhost> 1 +0000", "data 0"]
        for file in range(files):
            content = f"VALUE = {number}, {file}\n" * 20
            folder = f"d{file // 10}/" if file >= 10 else ""
            lines += [f"M 644 inline {folder}f{file}.py", f"data {len(content)}", content]
        path = shutil.copytree(template, sources / f"r{number}")
        command = ["git", "-c", "fastimport.unpackLimit=1", "fast-import", "--quiet"]
        subprocess.run(command, cwd=path, input="\n".join(lines).encode(), check=True)
        return str(path)

    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(make, range(count)))


def campaign(bench):
    sample = generated(bench, 10, flat=True)
    sources = bench.folder()
    copies = [str(shutil.copytree(sample, sources / f"r{number}")) for number in range(200)]
    _compare(bench, copies, "One edit in each of 200 copies of a repository of 10 files, with their clones")
    _compare(bench, _unlike(bench, 200, 10), "The same in 200 that share no file")
    _compare(bench, _unlike(bench, 50, 300), "The same in 50 of 300 files each")


def _compare(bench, paths, title):
    programs = _all_repos(bench)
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
    bench.compare(title, samples, "s")


def fleet(bench):
    plan = plan_file(bench, {"edit": EDIT}, max_parallel=PARALLEL)
    paths = _unlike(bench, 10_000, 10)

    def timed(count):
        folder = bench.folder()
        bench.set_aside(bench.scratch / "cache")
        (folder / "list").write_text("".join(f"{path}\n" for path in paths[:count]))
        cost = measured([*EVENTPLAN, "campaign", "run", plan, "--repos", "list"], folder)
        _require_ready(folder, count)
        return cost.scaled(1000 / count)

    samples = bench.take_turns({"200:": partial(timed, 200), "10,000:": partial(timed, 10_000)})
    bench.compare("A campaign, by its repositories: time for each", samples, "ms")
