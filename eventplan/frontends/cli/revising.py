"""Commands that correct a result without starting again."""

from typing import Annotated

from eventplan.domain.errors import PlanError
from eventplan.frontends.cli.app import Json, PlanId, Workers, project
from eventplan.frontends.cli.driving import drive
from eventplan.frontends.cli.render import show_output
from eventplan.frontends.cli.signatures import flag, option
from eventplan.frontends.project import Project

Rerun = Annotated[bool, flag("Run the affected subplans again, and do not carry them over.")]


def drop(
    subplan: Annotated[list[str], option("NAME", "A subplan, a foreach or a nested plan. Repeat it.")],
    plan_id: PlanId = None,
    restore: Annotated[bool, flag("Bring them back.")] = False,
    rerun: Rerun = False,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Leave subplans out, with all that needs them, and check the rest."""
    drive(Project.drop, as_json, plan_id, subplan=subplan, restore=restore, rerun=rerun, workers=workers)


def amend(
    subplan: Annotated[str, option("NAME", "The subplan whose result is to be corrected.")],
    plan_id: PlanId = None,
    command: Annotated[str | None, option("CMD", "Run this on it.", "--command", "-c")] = None,
    edit: Annotated[bool, flag("Open its files in $VISUAL or $EDITOR, in a sandbox.")] = False,
    prompt: Annotated[str | None, option("TEXT", "Give its agent this further prompt.")] = None,
    take: Annotated[str | None, option("RIVAL", "Take this rival's result instead.")] = None,
    rerun: Rerun = False,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Correct one subplan's result, even a failed one, and check the whole again."""
    here = project()
    before = here.status(plan_id)
    try:
        ways = {"command": command, "edit": edit, "prompt": prompt, "take": take}
        drive(Project.amend, as_json, before.id, subplan=subplan, rerun=rerun, workers=workers, **ways)
    except PlanError:
        if (after := here.status(before.id)).version > before.version:
            for tried in (one for sub in after.subplans if sub.name == subplan for one in sub.amendments[-1:]):
                show_output(here, after.id, "the amendment", None, tried.output, err=True)
        raise


def rebase(
    plan_id: PlanId = None,
    onto: Annotated[str | None, option("REF", "A git revision. Default: the project as it is now.")] = None,
    rerun: Rerun = False,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Carry a result onto newer files, and check it again."""
    drive(Project.rebase, as_json, plan_id, onto=onto, rerun=rerun, workers=workers)
