"""Real work through a plan file, beside the best way to do it by hand. Each contestant is a whole process."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

from tools.bench.harness import EVENTPLAN, Samples, measured
from tools.bench.sandboxes import django, generated, git

RUFF = f"{Path(sys.executable).with_name('ruff')} {{}} --isolated --no-cache --quiet ."
# Django has a file with a syntax error on purpose, and findings that cannot be fixed.
CODEMODS = {rule: RUFF.format(f"check --fix --select {rule}") + " || :" for rule in ("I", "UP", "SIM")}
CODEMODS["format"] = RUFF.format("format") + " || :"


def plan_file(bench, subplans, **settings):
    entries = {name: {"run": entry} if isinstance(entry, str) else entry for name, entry in subplans.items()}
    (path := bench.folder() / "plan.json").write_text(json.dumps({"subplans": entries, **settings}))
    return path


def megabytes(folder):
    return int(subprocess.check_output(["du", "-sk", folder]).split()[0]) / 1024


def codemods(bench):
    by_hand = ["sh", "-ec", "\n".join(f"{line}; git commit -qam {name}" for name, line in CODEMODS.items())]
    plans = {"sequential": {"mode": "sequential"}, "parallel": {"on_conflict": "rerun"}}
    commands = {
        name: [*EVENTPLAN, "run", plan_file(bench, CODEMODS, **keys), "--apply"] for name, keys in plans.items()
    }
    commands, trees = {"by hand": by_hand} | commands, {}
    projects = {name: django(bench, "4.2.16") for name in commands}

    def timed(name, afresh=False):
        folder = projects[name]
        if afresh:
            bench.set_aside(folder / ".git/eventplan", bench.scratch / "cache")
        cost = measured(commands[name], folder)
        trees[name] = git(folder, "diff", "base")
        git(folder, "reset", "--hard", "base")
        return cost

    first = bench.take_turns({name: partial(timed, name, True) for name in ("by hand", "sequential")})
    assert trees["by hand"] == trees["sequential"] != ""
    sizes = {"git's pack": ".git/objects/pack", "eventplan": ".git/eventplan"}
    sizes = {name: Samples([megabytes(projects["sequential"] / path)]) for name, path in sizes.items()}
    timed("parallel")
    later = bench.take_turns({name: partial(timed, name) for name in commands})
    for name, title in (("sequential", "in sequence"), ("parallel", "in parallel, with reruns")):
        bench.compare(
            f"Four ruff codemods on Django, {title}", {"by hand": later["by hand"], "eventplan": later[name]}, "s"
        )
    bench.compare(
        "The same in sequence, on a project's first run",
        dict(zip(("by hand", "eventplan"), first.values(), strict=True)),
        "s",
    )
    bench.compare("The store afterwards", sizes, "MB")
    shown = {
        "by hand": later["by hand"],
        "eventplan, in sequence": later["sequential"],
        "eventplan, in parallel": later["parallel"],
    }
    bench.panels.append(("Four ruff codemods on Django: seconds, less is better", "s", shown))


def chain(bench):
    count, folder = 500, generated(bench, 10)
    plan = plan_file(bench, {str(n): {"run": "true", "needs": [str(n - 1)] if n else []} for n in range(count)})
    loop = f"import subprocess\nfor _ in range({count}): subprocess.run('true', shell=True)"
    commands = {"a bare subprocess loop": [sys.executable, "-c", loop], "eventplan": [*EVENTPLAN, "run", plan]}
    samples = bench.take_turns({name: partial(measured, command, folder) for name, command in commands.items()})
    bench.compare(f"A chain of {count} `true` commands", samples, "s")


def _for_each(count, command, folder):
    return measured(command, folder).scaled(1000 / count)


def ladder(bench):
    """Each rung has two subplans, and each needs both of the rung below."""
    contestants = {}
    for count in (150, 600):
        needs = {n: [str(m) for m in (n // 2 * 2 - 2, n // 2 * 2 - 1) if m >= 0] for n in range(count)}
        subplans = {str(n): {"run": f"echo {n} > made{n}", "needs": needs[n]} for n in needs}
        command = [*EVENTPLAN, "run", plan_file(bench, subplans)]
        contestants[f"{count}:"] = partial(_for_each, count, command, generated(bench, 10))
    bench.compare("A ladder of joins: time for each subplan", bench.take_turns(contestants), "ms")


def apply(bench):
    folder = generated(bench, 20_000)
    plan = plan_file(bench, {"a": "git ls-files -z | xargs -0 sed -i s/VALUE/WORTH/"})
    subprocess.run([*EVENTPLAN, "run", plan, "--branch", "changed"], cwd=folder, check=True, capture_output=True)

    def timed(command, back):
        cost = measured(command, folder)
        assert (folder / "p0/d0/f0.py").read_text().startswith("WORTH")
        subprocess.run(back, cwd=folder, check=True, capture_output=True)
        git(folder, "status")
        return cost

    ways = {"git checkout": (["git", "checkout", "changed"], ["git", "checkout", "main"])}
    ways["eventplan"] = [*EVENTPLAN, "apply"], [*EVENTPLAN, "undo"]
    bench.compare(
        "`apply` of 20,000 changed files", bench.take_turns({n: partial(timed, *way) for n, way in ways.items()}), "s"
    )


def foreach(bench):
    plan = plan_file(bench, {"a": {"foreach": "*.py", "run": 'echo "# edited" >> "$EVENTPLAN_ITEM"'}})
    steps = {
        "run": ["run", plan],
        "verify": ["verify"],
        "report": ["report", "-o", bench.folder() / "report.html"],
        "apply --branch": ["apply", "--branch=b"],
    }
    samples = {step: {} for step in steps}
    for count in (200, 2000) * min(bench.repeats, 3):
        folder = generated(bench, count, flat=True)
        for step, arguments in steps.items():
            samples[step].setdefault(f"{count:,}:", Samples()).append(
                _for_each(count, [*EVENTPLAN, *arguments], folder)
            )
    for step, found in samples.items():
        bench.compare(f"`foreach` over files that each change, `{step}`: time for each", found, "ms")


def ignored(bench):
    plan, contestants = plan_file(bench, {str(n): f"echo > made{n}" for n in range(8)}, checks=["true"]), {}
    for count in (30, 300):
        folder = generated(bench, 3000)
        (folder / ".git/info/exclude").write_text("dist/\n")
        for path in (folder / f"p{n // 100}/d{n % 100}/dist/{name}.js" for n in range(count) for name in range(5)):
            path.parent.mkdir(exist_ok=True)
            path.write_text("built\n")
        contestants[f"{count}:"] = partial(measured, [*EVENTPLAN, "run", plan], folder)
    bench.take_turns(contestants, 1)
    bench.compare("Eight subplans in a monorepo, by its small ignored folders", bench.take_turns(contestants), "s")
