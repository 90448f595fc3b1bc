"""Sandboxes and snapshots on large trees."""

import json
import shutil
import subprocess
import time
from functools import partial

from eventplan import Plan, Project
from examples.sdist import download
from tools.bench.harness import EVENTPLAN, Samples, seconds

PARALLEL = 4
# What people do by hand. Merges take turns, as they share the main checkout.
SCRIPT = f"""set -e
xargs -P {PARALLEL} -L 1 sh -ec '
  flock "$WORK/lock" git worktree add -q --no-checkout -b "w$0" "$WORK/$0" main
  (cd "$WORK/$0" && git reset -q --hard && echo "# edited" >> "$1" && git commit -qam "$0")
  flock "$WORK/merging" git merge -q --no-edit "w$0"
  rm -rf "$WORK/$0"
  flock "$WORK/lock" sh -c "git worktree prune && git branch -qD w$0"' < "$WORK/list"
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


def django(bench):
    source = bench.downloads / "django-6.1"
    if not source.exists():
        download("django", "6.1", source)
    return committed(shutil.copytree(source, bench.folder() / "django", symlinks=True))


def generated(bench, count):
    folder = bench.folder()
    for number in range(count):
        path = folder / f"p{number // 1000}/d{number // 10 % 100}/f{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"VALUE = {number}\n" * 20)
    return committed(folder)


def worktrees(bench):
    projects = {name: django(bench) for name in ("git worktree script", "eventplan, auto", "eventplan, overlay")}
    files = git(projects["eventplan, auto"], "ls-files").splitlines()
    edited = [path for path in files if path.endswith(".py") and " " not in path][::50][:50]
    work = bench.folder()
    (work / "list").write_text("".join(f"{number} {path}\n" for number, path in enumerate(edited)))
    each = {"foreach": edited, "run": 'echo "# edited" >> "$EVENTPLAN_ITEM"'}
    (work / "plan.json").write_text(json.dumps({"max_parallel": PARALLEL, "subplans": {"edit": each}}))

    def timed(name):
        folder = projects[name]
        command = [*EVENTPLAN, "run", work / "plan.json", "--apply", "--sandbox", name.split()[-1]]
        elapsed = seconds(command if "eventplan" in name else ["env", f"WORK={work}", "sh", "-c", SCRIPT], folder)
        assert git(folder, "diff", "--name-only", "base").splitlines() == edited
        git(folder, "reset", "--hard", "base")
        return elapsed

    first = {name: Samples([timed(name)]) for name in projects if "eventplan" in name}
    samples = bench.take_turns({name: partial(timed, name) for name in projects}, min(bench.repeats, 3))
    script, auto, over = (values.median for values in samples.values())
    title = f"50 one-file edits on Django ({len(files):,} files), {PARALLEL} at a time, merged and applied"
    result = f"auto {script / auto:.1f}x; overlay {script / over:.1f}x"
    bench.row(title, samples, "s", result, "8x; 15x", script / auto >= 8 and script / over >= 15)
    bench.row(
        "The same, the first time in a project", first, "s", "; ".join(f"{script / s[0]:.1f}x" for s in first.values())
    )
    bench.panels.append(("50 one-file edits on Django: seconds, less is better", "s", samples))


def overlay(bench):
    plan = bench.folder() / "plan.json"
    subplans = {str(number): {"run": "true"} for number in range(200)}
    plan.write_text(json.dumps({"sandbox": "overlay", "max_parallel": PARALLEL, "subplans": subplans}))
    timed = {f"{n:,} files": partial(seconds, [*EVENTPLAN, "run", plan], generated(bench, n)) for n in (70, 7000)}
    bench.take_turns(timed, 1)
    bench.within("200 subplans that run `true` in overlays", bench.take_turns(timed), "s", 2)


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
    bench.within("A second run on 70,000 unchanged files: time to `subplan_started`", samples, "ms", 3)
    ratios = "; ".join(f"{values.median / samples['git status'].median:.2f}x" for values in began.values())
    bench.row("The same, until its command is running in its sandbox", began, "ms", ratios)
