"""A team's repository: a command's cost by the number of plans in it, and what one plan adds to it."""

import os
import subprocess
from functools import partial

from eventplan import Plan, Project
from tools.bench.harness import EVENTPLAN, Samples, measured
from tools.bench.sandboxes import django, generated


def _team(bench):
    subprocess.run(["git", "init", "-q", "--bare", folder := bench.folder()], check=True)
    os.environ["EVENTPLAN_SHARED"] = str(folder)
    return folder


def _shared_plans(bench, count):
    root = generated(bench, 10, flat=True)
    os.environ.pop("EVENTPLAN_SHARED", None)
    with Project(root) as project:
        ids = [project.run(Plan(subplans={"a": {"run": f"echo {n} > new"}})).id for n in range(count)]
        team = _team(bench)
        for plan_id in ids:
            project.share(plan_id)
    # As a forge keeps it.
    subprocess.run(["git", "-C", team, "gc", "-q"], check=True)
    return root, team, ids[count // 2]


def sharing(bench):
    teams = {f"{count:,}:": _shared_plans(bench, count) for count in (20, 2000)}

    def timed(root, team, plan_id, command):
        os.environ["EVENTPLAN_SHARED"] = str(team)
        return measured([*EVENTPLAN, command[0], plan_id, *command[1:]], root).scaled(1000)

    for command in (["status"], ["amend", "--subplan", "a", "-c", "echo >> new"]):
        samples = bench.take_turns({name: partial(timed, *one, command) for name, one in teams.items()})
        bench.compare(f"`{command[0]}` of one shared plan, by their number", samples, "ms")

    team = _team(bench)
    with Project(django(bench)) as project:
        project.run(Plan(subplans={"a": {"run": "echo '# One line.' >> django/db/models/query.py"}}))
        project.share()
    del os.environ["EVENTPLAN_SHARED"]
    pack = subprocess.check_output(
        ["git", "-C", team, "pack-objects", "-q", "--all", "--stdout"], stdin=subprocess.DEVNULL
    )
    size = Samples([len(pack) / 1000])
    bench.row("Sharing a one-line change to Django", {"sent": size}, "kB", "")
