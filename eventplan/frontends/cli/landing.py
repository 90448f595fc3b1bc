"""Commands that land a result, or take it back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from eventplan.domain.errors import PlanError
from eventplan.domain.ids import Record
from eventplan.domain.wording import count, some
from eventplan.frontends.cli.app import Forge, ForgeUrl, Json, PlanId, project
from eventplan.frontends.cli.render import (
    show_checks,
    show_failures,
    show_files,
    show_next,
    show_pieces,
    show_settled,
    show_warnings,
)
from eventplan.frontends.cli.signatures import flag, option
from eventplan.frontends.cli.terminal import one_line, say, say_json
from eventplan.frontends.project import Project
from eventplan.views.status import PlanStatus


@contextmanager
def _showing_failed_checks(here: Project, before: PlanStatus) -> Iterator[None]:
    try:
        yield
    except PlanError:
        if len((after := here.status(before.id)).deliveries) > len(before.deliveries):
            show_failures(here, after, err=True)
        raise


def apply(
    plan_id: PlanId = None,
    branch: Annotated[str | None, option("NAME", "Leave the files alone; make a commit for each subplan.")] = None,
    partial: Annotated[bool, flag("Take what merged from a plan that failed.")] = False,
    no_check: Annotated[bool, flag("Land it even if that tree has no verdict.")] = False,
    squash: Annotated[bool, flag("Give the branch one commit for the whole plan.")] = False,
    update: Annotated[bool, flag("Replace the branch, if it is eventplan's own.")] = False,
    signoff: Annotated[bool, flag("Add Signed-off-by to each commit.")] = False,
    as_json: Json = False,
) -> None:
    """Merge a plan's result onto your files, check that, and write it, all or nothing."""
    here = project()
    before = here.status(plan_id)
    show_warnings(before, err=as_json)
    with _showing_failed_checks(here, before):
        style = {"squash": squash, "update": update, "signoff": signoff}
        status = here.apply(before.id, branch=branch, partial=partial, no_check=no_check, **style)
    if again := status.version == before.version:
        say(f"Plan {status.id} is already applied; nothing changed.", err=as_json)
    if as_json:
        say_json(status)
    elif not again:
        say(f"Made the branch {branch} from plan {status.id}." if branch else f"Applied plan {status.id}.")
        show_settled(status)
        show_checks(status.deliveries[-1].checks)
        show_files("Changed files", here.changes(status.id).files)
        if status.changeset_id is None:
            say("\nThis is the part that merged. It has not passed the plan's checks.", "yellow")
        elif status.checks and not status.deliveries[-1].checked:
            say("\nThis landed unchecked: the checks passed on another tree.", "yellow")
        if branch and not status.changed:
            say("The branch has no commit of its own.")
        show_next(status)


def publish(
    plan_id: PlanId = None,
    branch: Annotated[str | None, option("NAME", "Default: the plan's own, or one named after it.")] = None,
    remote: Annotated[str | None, option("NAME", "Default: where git would push.")] = None,
    draft: Annotated[bool, flag("Open it as a draft.")] = False,
    ready: Annotated[bool, flag("Mark a draft as ready for review.")] = False,
    dry_run: Annotated[bool, flag("Show what would be published; write nothing.")] = False,
    forge: Forge = None,
    forge_url: ForgeUrl = None,
    as_json: Json = False,
) -> None:
    """Push a plan's result as a branch, and open or update its pull request."""
    here = project()
    before = here.status(plan_id)
    show_warnings(before, err=as_json)
    with _showing_failed_checks(here, before):
        where = {"branch": branch, "remote": remote, "forge": forge, "forge_url": forge_url}
        status = here.publish(before.id, draft=draft, ready=ready, dry_run=dry_run, **where)
    say(_published(before, status), err=as_json)
    if as_json:
        say_json(status)
    elif status.pieces and not dry_run:
        show_pieces(status)
        show_next(status)
    elif status.version > before.version and status.deliveries:
        show_checks(status.deliveries[-1].checks)


def _pieces_foreseen(preview: Record) -> str:
    lines = [
        f"Would publish {count(len(preview['pieces']), 'piece')} to {preview['repository']}, into {preview['base']}:"
    ]
    for piece in preview["pieces"]:
        owners = f", of {one_line(some(piece['owners']), 200)}" if piece["owners"] else ""
        lines.append(f"  {piece['branch']}: {count(len(piece['paths']), 'file')}{owners}")
    return "\n".join(
        [*lines, "A dry run checks none. One that fails alone will wait for others, or be joined with them."]
    )


def _published(before: PlanStatus, status: PlanStatus) -> str:
    preview = status.preview
    if preview and preview["pieces"]:
        return _pieces_foreseen(preview)
    if status.pieces and not preview:
        done = "Already published" if status.version == before.version else "Published"
        return f"{done} as {count(len(status.pieces), 'piece')}." + (
            f" {one_line(status.note, 600)}" if status.note else ""
        )
    if preview and preview["title"]:
        return (
            "Would push {branch} to {repository}, and {action} a pull request into {base}:\n\n{title}\n\n{body}".format(
                **preview
            )
        )
    if preview and preview["url"]:
        return f"{preview['url']} is no longer open, so nothing would be pushed."
    last = next((one for one in reversed(status.deliveries) if one.url), None)
    if last is None or preview or not status.changed:
        return f"Plan {status.id} changed nothing, so there is nothing to publish."
    if last.state == "closed":
        return f"{last.url} was closed, and is not opened again. Reopen it there, or name another --branch."
    if last.state == "replaced":
        return f"{last.url} belongs to a later plan now."
    if last.state == "merged":
        return f"{last.url} is merged."
    return f"{'Already published' if status.version == before.version else 'Published'}: {last.url}"


def undo(plan_id: PlanId = None, as_json: Json = False) -> None:
    """Reverse an apply, keeping your later edits."""
    status = project().undo(plan_id)
    if as_json:
        return say_json(status)
    say(f"Undid plan {status.id}.")
