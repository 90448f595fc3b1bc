"""Sandboxes and snapshots on large trees."""

import json
import shutil
import subprocess
import time
from functools import partial

from eventplan import Plan, Project
from examples.sdist import download
from tools.bench.harness import EVENTPLAN, Samples, measured, seconds

PARALLEL = 4
# The best that a script can do: a worktree for each worker, kept from run to run.
REUSING = f"""set -e
seq 0 {PARALLEL - 1} | xargs -P {PARALLEL} -L 1 sh -ec '
  [ -d "$WORK/kept$0" ] || flock "$WORK/lock" git worktree add -q --detach "$WORK/kept$0" base
  awk "NR % {PARALLEL} == $0" "$WORK/list" | while read -r number path; do
    (cd "$WORK/kept$0" && git reset -q --hard base && echo "# edited" >> "$path" && git commit -qam "$number")
    flock "$WORK/merging" git merge -q --no-edit "$(git -C "$WORK/kept$0" rev-parse HEAD)"
  done'
"""


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def committed(folder):
    for command in (
        ("init", "-b", "main"),
        ("config", "gc.auto", "0"),
        ("add", "-A"),
        ("commit", "-m", "Base"),
        ("tag", "base"),
        ("repack", "-adq"),
    ):
        git(folder, *command)
    return folder


def django(bench, version="6.1"):
    source = bench.downloads / f"django-{version}"
    if not source.exists():
        download("django", version, source)
    return committed(shutil.copytree(source, bench.folder() / "django", symlinks=True))


def generated(bench, count, flat=False):
    folder = bench.folder()
    for number in range(count):
        path = folder / ("" if flat else f"p{number // 1000}/d{number // 10 % 100}") / f"f{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"VALUE = {number}\n" * 20)
    return committed(folder)


def worktrees(bench):
    projects = {name: django(bench) for name in ("four reused worktrees", "eventplan, auto", "eventplan, overlay")}
    files = git(projects["eventplan, auto"], "ls-files").splitlines()
    edited = [path for path in files if path.endswith(".py") and " " not in path][::50][:50]
    work = bench.folder()
    (work / "list").write_text("".join(f"{number} {path}\n" for number, path in enumerate(edited)))
    each = {"foreach": edited, "run": 'echo "# edited" >> "$EVENTPLAN_ITEM"'}
    (work / "plan.json").write_text(json.dumps({"max_parallel": PARALLEL, "subplans": {"edit": each}}))

    def timed(name):
        folder = projects[name]
        command = [*EVENTPLAN, "run", work / "plan.json", "--apply", "--sandbox", name.split()[-1]]
        elapsed = measured(command if "eventplan" in name else ["env", f"WORK={work}", "sh", "-c", REUSING], folder)
        assert git(folder, "diff", "--name-only", "base").splitlines() == edited
        git(folder, "reset", "--hard", "base")
        return elapsed

    bench.take_turns({name: partial(timed, name) for name in projects}, 1)
    samples = bench.take_turns({name: partial(timed, name) for name in projects})
    reusing, auto, over = (values.median for values in samples.values())
    title = f"50 one-file edits on Django ({len(files):,} files), {PARALLEL} at a time, merged and applied"
    result = f"{reusing / auto:.1f}x faster; {reusing / over:.1f}x with overlays"
    bench.row(title, samples, "s", result)
    bench.panels.append(("50 one-file edits on Django: seconds, less is better", "s", samples))


def overlay(bench):
    plan = bench.folder() / "plan.json"
    subplans = {str(number): {"run": "true"} for number in range(200)}
    plan.write_text(json.dumps({"sandbox": "overlay", "max_parallel": PARALLEL, "subplans": subplans}))
    timed = {f"{n:,} files": partial(seconds, [*EVENTPLAN, "run", plan], generated(bench, n)) for n in (70, 7000)}
    bench.take_turns(timed, 1)
    bench.compare("200 subplans that run `true` in overlays", bench.take_turns(timed), "s")


def snapshot(bench):
    folder, sign = generated(bench, 70_000), bench.folder() / "started"
    time.sleep(1)
    git(folder, "status")
    began = {}

    def logged(sandbox):
        with Project(folder) as project:
            plan, seen = Plan(sandbox=sandbox, subplans={"a": {"run": f"touch {sign}"}}), {}
            started = time.time()
            project.run(plan, on_event=lambda event: seen.setdefault(event.type, time.time()))
        began.setdefault(sandbox, Samples()).append(1000 * (sign.stat().st_mtime - started))
        return 1000 * (seen["subplan_started"] - started)

    contestants = {"git status": lambda: 1000 * seconds(["git", "status"], folder)}
    contestants |= {name: partial(logged, name) for name in ("overlay", "auto")}
    bench.take_turns(contestants, 2)
    began.clear()
    samples = bench.take_turns(contestants)
    bench.compare("A second run on 70,000 unchanged files: time to `subplan_started`", samples, "ms")
    ratios = "; ".join(f"{values.median / samples['git status'].median:.2f}x" for values in began.values())
    bench.row("The same, until its command is running in its sandbox", began, "ms", ratios)
