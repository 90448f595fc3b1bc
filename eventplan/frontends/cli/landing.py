"""Commands that land a result, or take it back."""

from typing import Annotated

import typer

from eventplan.domain.errors import PlanError
from eventplan.frontends.cli.app import Json, PlanId, app, option, project
from eventplan.frontends.cli.render import show_checks, show_failures, show_files, show_next, show_warnings
from eventplan.frontends.cli.terminal import say, say_json


@app.command()
def apply(
    plan_id: PlanId = None,
    branch: Annotated[str | None, option("NAME", "Leave the files alone; make a commit for each subplan.")] = None,
    partial: Annotated[bool, typer.Option("--partial", help="Take what merged from a plan that failed.")] = False,
    no_check: Annotated[bool, typer.Option("--no-check", help="Land it even if that tree has no verdict.")] = False,
    as_json: Json = False,
) -> None:
    """Merge a plan's result onto your files, check that, and write it, all or nothing."""
    here = project()
    before = here.status(plan_id)
    show_warnings(before, err=as_json)
    try:
        status = here.apply(before.id, branch=branch, partial=partial, no_check=no_check)
    except PlanError:
        if len((after := here.status(before.id)).deliveries) > len(before.deliveries):
            show_failures(here, after, err=True)
        raise
    if again := status.version == before.version:
        say(f"Plan {status.id} is already applied; nothing changed.", err=as_json)
    if as_json:
        say_json(status)
    elif not again:
        say(f"Made the branch {branch} from plan {status.id}." if branch else f"Applied plan {status.id}.")
        show_checks(status.deliveries[-1].checks)
        show_files("Changed files", here.changes(status.id).files)
        if status.changeset_id is None:
            say("\nThis is the part that merged. It has not passed the plan's checks.", "yellow")
        elif status.checks and not status.deliveries[-1].checked:
            say("\nThis landed unchecked: the checks passed on another tree.", "yellow")
        if branch and not status.changed:
            say("The branch has no commit of its own.")
        show_next(status)


@app.command()
def undo(plan_id: PlanId = None, as_json: Json = False) -> None:
    """Reverse an apply, keeping your later edits."""
    status = project().undo(plan_id)
    if as_json:
        return say_json(status)
    say(f"Undid plan {status.id}.")
