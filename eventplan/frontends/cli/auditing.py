"""Commands that examine, move or trim the record."""

import textwrap
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from eventplan.domain.errors import ValidationError
from eventplan.domain.ids import Record
from eventplan.domain.wording import count, spending
from eventplan.frontends.cli.app import At, Json, PlanId, Private, project
from eventplan.frontends.cli.reading import show_event
from eventplan.frontends.cli.signatures import argument, flag, option
from eventplan.frontends.cli.terminal import columns, complain, one_line, say, say_json
from eventplan.project import plans_of
from eventplan.views.status import PlanStatus
from eventplan.views.words import plain_state

if TYPE_CHECKING:
    from eventplan.views.why import Provenance


def replay(
    plan_id: PlanId = None,
    at: At = None,
    checkout: Annotated[Path | None, option("DIR", "Write that moment's merged files here.")] = None,
    rerun: Annotated[bool, flag("Run the recorded commands again, and compare.")] = False,
    as_json: Json = False,
) -> None:
    """Walk a run as a timeline, checking every transition."""
    here = project()
    quiet = as_json or rerun or checkout
    status = here.replay(plan_id, at=at, checkout=checkout, on_event=None if quiet else lambda e: show_event(e, False))
    if checkout:
        say(f"Wrote the merged files as of event {status.version} to {checkout}", err=True)
    if not rerun:
        return say_json(status) if as_json else say(f"At event {status.version}: {plain_state(status, past=True)}")
    results = here.rerun(status.id, at=at)
    if as_json:
        say_json(results)
    else:
        words = {True: "same", False: "different", None: "not run"}
        say(
            "\n".join(
                columns([[r.subplan, words[r.same], one_line(r.note or ", ".join(r.differences))] for r in results])
            )
        )
    raise SystemExit(int(any(result.same is False for result in results)))


def verify(
    plan_id: PlanId = None,
    head: Annotated[str | None, option("HASH", "A hash, kept elsewhere, that the chain must hold.")] = None,
    commit: Annotated[str | None, option("REV", "Prove that this commit is what a plan checked and delivered.")] = None,
    as_json: Json = False,
) -> None:
    """Check a plan's or a campaign's chain, transitions, files and merges."""
    result = (here := project()).verify(plan_id, head=head, commit=commit)
    if as_json:
        say_json(result)
    elif result.ok and result.commit:
        say(f"Commit {result.commit[:12]} is what plan {result.plan_id} delivered, and its log verifies.", "green")
        lines = []
        for check in result.checks:
            saw = f" ({result.saw[check]})" if check in result.saw else ""
            lines.append(f"  ✓ passed: {check}{saw}")
        say("\n".join(lines) or "  That plan has no checks.")
    elif result.ok:
        noun = "Campaign" if result.plan_id in plans_of(here).open().campaigns() else "Plan"
        say(f"{noun} {result.plan_id} verifies: {result.events} events, head {result.head}", "green")
    for title, paths in (("As checked", result.as_checked), ("Not as checked", result.not_as_checked)):
        if paths and not as_json:
            say("\n".join([f"{title}:", *(f"  {one_line(path, 500)}" for path in paths)]))
    if result.left_out:
        say(f"Its author left out {count(result.left_out, 'file')}, which could not be checked.", err=as_json)
    if result.projections_rebuilt:
        say("The projections were damaged, and have been rebuilt from the log.", err=True)
    if result.problem:
        hint = "restore the store from a copy, or import an export into a new one."
        if commit and result.version is None:
            hint = "name the last commit of the branch. If another machine made it, import that plan's export first."
        if result.not_as_checked:
            hint = "its base had moved, or it was changed afterwards. Run the checks on it to know more."
        complain(result.problem, hint)
        raise SystemExit(1)


def _described(agent: Record) -> str:
    if "command" in agent:
        return str(agent["command"])
    known = {"": " ".join(filter(None, [agent["name"], agent["version"]]))}
    known |= {f"{key} ": agent[key] for key in ("model", "mode", "session")}
    return one_line(f"{agent['agent']} ({', '.join(label + text for label, text in known.items() if text)})", 400)


def _agent_rows(found: "Provenance") -> list[list[str]]:
    rows = [[label, _described(one)] for label, one in (("agent", found.agent), ("reviewer", found.reviewer)) if one]
    if spent := spending(found.cost, found.tokens):
        rows.append(["cost", spent])
    return rows


def why(
    place: Annotated[str, argument("FILE:LINE", "A line of a file as it is now.")],
    as_json: Json = False,
) -> None:
    """Say which plan and subplan wrote a line."""
    path, _, line = place.rpartition(":")
    if not path or not line.isdecimal():
        raise ValidationError(f'"{place}" is not a file and a line', "write it like src/app.py:12.")
    found = project().why(Path(path).absolute(), int(line))
    if as_json:
        return say_json(found)
    if found is None:
        return say(f"No plan wrote {place}.")
    how = f"reused from plan {found.reused_from}" if found.reused_from else f"attempt {found.attempt}"
    how = "as amended" if found.amendment else how
    rows = [
        ["plan", f"{one_line(found.plan_name)} ({found.plan_id})"],
        ["subplan", f"{found.subplan}, {how}" if found.subplan else "none: an execute actor"],
        ["ran", found.work or ""],
        *_agent_rows(found),
        ["by", f"{found.user} at {found.at}"],
        *(["approved", f"by {one['user']} at {one['at']}: {one_line(one['text'])}"] for one in found.approvals),
        [
            "checks",
            "; ".join(f"{one['command']} (on tree {(one['tree'] or '')[:12]})" for one in found.checked)
            or "none passed",
        ],
        *(["warning", warning] for warning in found.warnings),
    ]
    say("\n".join(columns(rows)))
    if found.prompt:
        say(f"\nThe prompt that was sent:\n{textwrap.indent(found.prompt, '  ')}")
    if found.checked and not found.as_checked:
        say("Other lines of the file are not as they were checked.")
    if found.resolved_by_hand:
        say("Its merge was resolved in an editor, so the line may have been typed there.")


def export(
    output: Annotated[Path, option("FILE", "The file to write.", "--output", "-o")],
    plan_id: PlanId = None,
    private: Private = False,
) -> None:
    """Write a plan or a campaign, with its trees and output, as one file."""
    project().export(plan_id, output=output, private=private)
    say(f"Wrote {output}", err=True)


def import_(file: Annotated[Path, argument("FILE", "An export.")], as_json: Json = False) -> None:
    """Verify an export and add it to the store. Runs nothing."""
    status = project().import_(file)
    noun = "Plan" if isinstance(status, PlanStatus) else "Campaign"
    return say_json(status) if as_json else say(f"{noun} {status.id} verifies, and is in the store.")


def share(plan_id: PlanId = None, as_json: Json = False) -> None:
    """Put a plan or a campaign in the team's repository."""
    status = project().share(plan_id)
    noun = "Plan" if isinstance(status, PlanStatus) else "Campaign"
    return say_json(status) if as_json else say(f"{noun} {status.id} is shared.")


def gc(
    older_than_days: Annotated[float, option("N", "Only plans idle for this long.", within=(0, 36500))] = 30,
    unapplied: Annotated[bool, flag("Also plans that were never applied, or have an open pull request.")] = False,
    last_copies: Annotated[bool, flag("Also plans that hold the last copy of a file of yours.")] = False,
    shared: Annotated[bool, flag("Also shared plans that have ended, for everyone.")] = False,
    yes: Annotated[bool, flag("Do it. Without this, only say what would go.", "--yes", "-y")] = False,
    as_json: Json = False,
) -> None:
    """Free the trees and output of old plans, and idle sandboxes."""
    collect = partial(
        project().gc, older_than_days=older_than_days, unapplied=unapplied, last_copies=last_copies, shared=shared
    )
    result = collect(dry_run=True)
    say(f"To go: {result.bytes:,} bytes, the idle sandboxes, and the files and output of these plans:", err=as_json)
    say("\n".join(f"  {plan_id}" for plan_id in result.plans) or "  (none)", err=as_json)
    if result.kept:
        say("Kept:", err=as_json)
        say("\n".join(f"  {plan_id}  {reason}" for plan_id, reason in result.kept.items()), err=as_json)
    outcome = "Nothing was freed. Add --yes to free them; their events stay."
    if yes:
        result = collect()
        outcome = (
            f"Freed {result.bytes:,} bytes." if result.freed else "A plan is running; the next gc frees the space."
        )
    say(outcome, err=as_json)
    if as_json:
        say_json(result)
