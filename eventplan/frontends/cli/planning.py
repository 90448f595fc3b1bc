"""Commands that make or check a plan."""

from pathlib import Path
from typing import Annotated

from eventplan.domain.errors import ValidationError
from eventplan.frontends.cli.app import (
    Json,
    Params,
    PlanFile,
    as_typed,
    has_chosen_store,
    load_plan,
    project,
    read_params,
    work_in,
)
from eventplan.frontends.cli.render import conclude
from eventplan.frontends.cli.signatures import argument, flag
from eventplan.frontends.cli.terminal import columns, one_line, say, say_json
from eventplan.frontends.project import Project
from eventplan.project import examined
from eventplan.views.status import SubplanStatus


def demo(
    folder: Annotated[Path | None, argument("DIR", "A new folder. Default: a temporary one.")] = None,
    campaign: Annotated[bool, flag("Make several repositories, and run a campaign.")] = False,
    as_json: Json = False,
) -> None:
    """Make a small sample project and run its plan."""
    from eventplan.frontends.cli.progress import progress

    if has_chosen_store():
        raise ValidationError("the demo keeps its store in its own folder", "leave out --store.")
    sample = Project.demo(folder, campaign=campaign)
    say(f"Made a sample project in {sample.root}", err=True)
    work_in(str(sample.root), None if Project(sample.root).store == sample.store else str(sample.store))
    if campaign:
        from eventplan.frontends.cli.campaigns import work

        return work("run", as_json, load_plan(None), repos="repositories.txt")
    here = project()
    with progress(here) as on_event:
        status = here.run(load_plan(None), on_event=on_event)
    conclude(here, status, as_json)


def init() -> None:
    """Write a starter plan."""
    say(f"Wrote {project().init()}\nNext: {as_typed('eventplan run')}")


def show_graph(subplans: list[SubplanStatus]) -> list[str]:
    rows = [
        [sub.name, one_line(f"after {', '.join(sub.needs)}", 60) if sub.needs else "", one_line(sub.work)]
        for sub in subplans
    ]
    return [f"  {line}" for line in columns(rows)]


def validate(plan: PlanFile = None, param: Params = None, as_json: Json = False) -> None:
    """Check a plan and show its graph. Runs nothing."""
    loaded = load_plan(plan)
    subplans, warnings, agents = examined(project(), loaded, read_params(param))
    for warning in warnings:
        say(f"Warning: {warning}", "yellow", err=True)
    if as_json:
        rows = [{"name": sub.name, "needs": sub.needs, "work": sub.work} for sub in subplans]
        found = {"agents": agents, "warnings": warnings}
        return say_json({"name": loaded.name, "subplans": rows, "checks": loaded.checks, **found})
    say(f"{one_line(loaded.name)}: a valid plan, in {loaded.mode} mode", "bold")
    say("\n".join([*show_graph(subplans), *(f"  check: {check}" for check in loaded.checks)]))
    for name, is_installed in agents.items():
        say(
            f"  agent: {name} is {'installed' if is_installed else 'not installed'}", None if is_installed else "yellow"
        )


def schema() -> None:
    """Print the JSON Schema of a plan file."""
    say_json(Project.schema(), indent=2)


def doctor(as_json: Json = False) -> None:
    """Say what this machine can do, and why."""
    findings = project().doctor()
    if as_json:
        say_json(findings)
    else:
        say("\n".join(columns([["✓" if item.ok else "✗", item.topic, item.detail] for item in findings])))
    raise SystemExit(0 if all(item.ok for item in findings) else 1)
