"""A plan's status, for people."""

import textwrap
from datetime import UTC, datetime
from itertools import zip_longest
from typing import TYPE_CHECKING

from eventplan.domain.conflicts import Conflict
from eventplan.domain.steps import NO_KNOWN_WAIT
from eventplan.domain.wording import count, some, spending
from eventplan.frontends.cli.app import as_typed
from eventplan.frontends.cli.terminal import LOOKS, columns, one_line, say, say_json
from eventplan.project import Project, plans_of
from eventplan.views.status import Check, Delivery, PlanStatus, Rival, SubplanStatus, failures_of
from eventplan.views.words import plain_state

if TYPE_CHECKING:
    from eventplan.views.campaigns import CampaignStatus

WAITING = 4
_LISTED_COMMENTS = 10
_LISTED_FILES = 40
_LISTED_FAILURES = 5
_TAIL_LINES = 15
_RIVAL_STATES = {"complete": "passed", "errored": "failed", "cancelled": "stopped", "processing": "running"}
_VERDICTS = {"verified": "[verified]", "unverified": "[not verified]", "failed": "[failed]"}


def seconds_of(started_at: str, ended_at: str | None) -> float:
    end = datetime.fromisoformat(ended_at) if ended_at else datetime.now(UTC)
    return max((end - datetime.fromisoformat(started_at)).total_seconds(), 0)


def _subplan_cells(sub: SubplanStatus, live: bool) -> list[str]:
    last = sub.attempts[sub.attempt - 1] if sub.attempts else None
    time = f"{seconds_of(last.started_at, last.ended_at):.1f} s" if last and (last.ended_at or live) else ""
    tries = ""
    if sub.cached:
        tries = "reused"
    elif sub.attempt:
        tries = f"attempt {sub.attempt}"
    if any(not one.error for one in sub.amendments):
        tries += ", amended"
    return [
        f"{LOOKS[sub.state][0]} {sub.state}",
        tries,
        time,
        spending(sub.cost, sub.tokens),
        one_line((sub.error or "").split("\n")[0], 140),
    ]


def _rival_cells(rival: Rival, won: bool) -> list[str]:
    verdict = "★ chosen" if won else f"  {_RIVAL_STATES.get(rival.state, rival.state)}"
    size = f"{count(rival.files, 'file')}, +{rival.added} -{rival.removed}" if rival.files is not None else ""
    score = "" if rival.score is None else f"score {rival.score:g}"
    return [
        verdict,
        score,
        "",
        spending(rival.cost, rival.tokens),
        "  ".join(filter(None, [size, one_line((rival.error or "").split("\n")[0], 100)])),
    ]


def show_subplans(status: PlanStatus) -> None:
    """As a tree: the subplans of a nested or spawned plan stand under it."""
    rows = []
    styles = []
    opened = set()
    for sub in sorted(status.subplans, key=lambda sub: sub.index):
        *groups, leaf = _levels(sub.name)
        for depth in range(len(groups)):
            if (group := "/".join(groups[: depth + 1])) not in opened:
                opened.add(group)
                rows.append(["  " * depth + f"{groups[depth]}/", "", "", "", "", ""])
                styles.append("dim")
        opened.add(sub.name)
        rows.append(["  " * len(groups) + leaf, *_subplan_cells(sub, status.live)])
        styles.append(LOOKS[sub.state][1])
        for rival in sub.rivals:
            rows.append(["  " * (len(groups) + 1) + rival.name, *_rival_cells(rival, rival.name == sub.winner)])
            styles.append("dim")
    for line, style in zip(columns(rows), styles, strict=True):
        say(f"  {line}", style)


def _levels(name: str) -> list[str]:
    """Split at the slashes that are not inside a `foreach` item."""
    levels = [""]
    depth = 0
    for char in name:
        if char == "[":
            depth += 1
        elif char == "]":
            depth -= 1
        if char == "/" and depth <= 0:
            levels.append("")
        else:
            levels[-1] += char
    return levels


def show_conflicts(title: str, conflicts: list[Conflict], err: bool = False) -> None:
    if conflicts:
        say(f"\n{title}", "bold", err=err)
    for conflict in conflicts[:_LISTED_FILES]:
        *earlier, later = conflict.subplans or ["the plan"]
        ours = ", ".join(earlier) or "merged so far"
        say(f"  {one_line(conflict.path, 500)} ({conflict.kind}): {ours} against {later}", "yellow", err=err)
        if conflict.note:
            say(f"    {one_line(conflict.note, 300)}", err=err)
        for hunk in conflict.hunks[:3]:
            say(f"    line {hunk['line']}", "dim", err=err)
            for who, side in ((ours, "ours"), (later, "theirs")):
                for line in hunk[side].splitlines()[:6] or ["(no lines)"]:
                    say(f"      {who} | {line[:160]}", err=err)
    if len(conflicts) > _LISTED_FILES:
        say(f"  and {len(conflicts) - _LISTED_FILES} more; `status --json` lists them all", err=err)


def show_settled(status: PlanStatus) -> None:
    for title, paths in (
        ("Merged by syntax", status.auto_resolved),
        ("Regenerated", status.regenerated),
    ):
        if paths:
            say(f"\n{title}", "bold")
            say("\n".join(f"  {one_line(path, 500)}" for path in paths))


def _check_line(check: Check) -> str:
    if check.passed:
        saw = f" ({check.saw})" if check.saw else ""
        return f"✓ passed: {check.command}{saw}"
    if not (check.culprits or check.failed_on_base):
        return f"✗ failed: {check.command}"
    blame = "it already fails on the base" if check.failed_on_base else f"culprits: {', '.join(check.culprits)}"
    if not check.minimal:
        blame += "; perhaps fewer"
    return f"✗ failed: {check.command} ({blame})"


def _check_colour(check: Check) -> str:
    if not check.passed:
        return "red"
    return "yellow" if check.warnings else "green"


def show_warnings(status: PlanStatus, err: bool = False) -> None:
    """Those that belong to no check."""
    for warning in status.warnings:
        if not any(warning in check.warnings for check in status.checks):
            say(f"Warning: {as_typed(warning)}\n", "yellow", err=err)


def show_checks(checks: list[Check]) -> None:
    if checks:
        say("\nChecks", "bold")
    for check in checks:
        say(f"  {_check_line(check)}", _check_colour(check))
        for warning in check.warnings:
            say(f"    Warning: {warning}", "yellow")
        if check.error and "\nHint: " in check.error:
            say(as_typed(check.error.partition(": ")[2]), "yellow")


def show_running(status: PlanStatus) -> None:
    """The table of subplans shows their attempts."""
    for job in status.running:
        if job.kind != "attempt":
            subject = f"the {job.kind} of {job.subplan}" if job.subplan else f"a {job.kind}"
            say(f"\nRunning {one_line(subject)}: {one_line(job.command, 300)}", "bold")


def show_pieces(status: PlanStatus) -> None:
    say(f"\nPieces: {status.files_landed:,} of {count(status.files_in_pieces, 'file')} landed", "bold")
    latest = {one.piece: one for one in status.deliveries}
    for piece in status.pieces:
        owners = f", of {one_line(some(piece.owners), 200)}" if piece.owners else ""
        say(f"  {piece.name}: {piece.state}, {count(len(piece.paths), 'file')}{owners}  {piece.url or ''}".rstrip())
        delivery = latest.get(piece.name)
        if delivery and delivery.error:
            say(f"    {one_line(delivery.error, 300)}", "red")
        if delivery and piece.state == "open":
            show_waits(delivery)
        elif piece.waiting_for:
            say(f"    {one_line(piece.waiting_for[0], 300)}")


def show_deliveries(status: PlanStatus) -> None:
    if status.pieces:
        show_pieces(status)
    deliveries = [one for one in status.deliveries if not (status.pieces and one.piece)]
    if deliveries:
        say("\nDeliveries", "bold")
    for one, later in zip_longest(deliveries, deliveries[1:]):
        if later and one.url and later.url == one.url:  # an earlier push to the same pull request
            continue
        where = one.url or (f"the branch {one.branch}" if one.branch else "your files")
        unchecked = "unchecked" if status.checks or not status.ok else "the plan has no checks"
        sights = "; ".join(dict.fromkeys(check.saw for check in one.checks if check.saw))
        if one.error:
            how = one.error
            colour = "red"
        elif one.checked:
            how = f"checked ({sights})" if sights else "checked"
            colour = None
        else:
            how = unchecked
            colour = "yellow"
        how = f", {one_line(how, 300)}" if one.commit or not one.url else ""
        say(f"  {where}: {one.state}{how}", colour)
        show_waits(one)


def show_waits(delivery: Delivery) -> None:
    if delivery.whose_move is None:
        return
    say(f"    Waits for {one_line(delivery.whose_move)}:", "bold")
    for text in delivery.waiting_for or [NO_KNOWN_WAIT]:
        say(f"      {one_line(text, 300)}")
    for said in delivery.comments[-_LISTED_COMMENTS:]:
        line = f":{said.line}" if said.line else ""
        place = f" on {said.path}{line}" if said.path else ""
        marks = " (answered)" if said.answered else ""
        marks += "" if said.trusted else " (may not push)"
        say(f"    {one_line(f'{said.author}{marks}{place}', 200)}: {one_line(said.text, 300)}")
    if (more := len(delivery.comments) - _LISTED_COMMENTS) > 0:
        say(f"    and {more} earlier comments, which --json has")


def spending_line(status: "PlanStatus | CampaignStatus") -> str:
    spent = spending(status.cost, status.tokens)
    cap = spending(status.max_cost, status.max_tokens)
    return f"Spent {spent}" + (f" (the cap is {cap})" if cap else "") if spent else ""


def show_waiting(status: PlanStatus) -> None:
    if status.waiting:
        say("\nWaiting for you", "bold")
    for one in status.waiting[:_LISTED_FILES]:
        say(textwrap.indent(waiting_words(one.subplan, one.kind, one.text), "  "), "yellow")
    if len(status.waiting) > _LISTED_FILES:
        say(f"  and {len(status.waiting) - _LISTED_FILES} more; `status --json` lists them all")


def waiting_words(subplan: str | None, kind: str, text: str) -> str:
    if kind == "budget":
        return f"No more agents start: {text}."
    verb = "needs an approval" if kind == "approval" else "asks"
    return f"{one_line(subplan or '')} {verb}: " + text.replace("\n", "\n  | ")


def show_status(status: PlanStatus, past: bool = False) -> None:
    show_warnings(status)
    say(f"{one_line(status.name)} ({status.id})", "bold")
    say(
        plain_state(status, past) + (f": {status.error}" if status.error else ""),
        LOOKS[status.state][1],
    )
    if spent := spending_line(status):
        say(spent)
    say()
    show_subplans(status)
    show_waiting(status)
    show_conflicts("Conflicts", status.conflicts)
    show_conflicts("Discarded by the merge", status.discarded)
    show_settled(status)
    show_running(status)
    show_checks(status.checks)
    if status.definition_of_done.strip() and status.decisions:
        say("\nDefinition of done", "bold")
        for decision in status.decisions:
            say(f"  {_VERDICTS[decision['verdict']]} {decision['text']}")
    if status.invariants:
        say("\nInvariants", "bold")
    for item in status.invariants:
        say(f"  {'[advisory]' if item['enforcement'] == 'advisory' else _VERDICTS[item['verdict']]} {item['text']}")
    show_deliveries(status)


def show_next(status: PlanStatus) -> None:
    if status.next:
        done = status.next.startswith("eventplan undo")
        say(f"\n{'To take it back' if done else 'Next'}: {as_typed(status.next)}", "bold")


def show_files(title: str, files: dict[str, str]) -> None:
    say(f"\n{title}" if files else "\nNo files changed", "bold")
    for path, kind in list(files.items())[:_LISTED_FILES]:
        say(f"  {kind:8}  {one_line(path, 500)}")
    if len(files) > _LISTED_FILES:
        say(f"  and {len(files) - _LISTED_FILES} more")


def show_output(project: Project, plan_id: str, name: str, error: str | None, output: str | None, err: bool) -> None:
    from eventplan.views.output import tail

    lines = tail(plans_of(project).open(), plan_id, None, output, 4000).decode(errors="replace").splitlines()
    if lines or "\n" in (error or "") or len(error or "") > 140:
        say(f"\nLast output of {one_line(name)}", "bold", err=err)
        for line in [*lines[-_TAIL_LINES:], *(error or "").splitlines()]:
            say(f"  {line}", err=err)


def show_failures(project: Project, status: PlanStatus, err: bool = False) -> None:
    for name, error, output in failures_of(status)[:_LISTED_FAILURES]:
        show_output(project, status.id, name, error, output, err)


def exit_code(status: PlanStatus) -> int:
    if status.conflicts:
        return 3
    if status.state == "waiting":
        return WAITING
    return 0 if status.state in ("complete", "undone") else 1


def conclude(project: Project, status: PlanStatus, as_json: bool) -> None:
    """Print how a run ended, and exit with its code."""
    code = exit_code(status)
    try:
        if as_json:
            say_json(status)
        else:
            show_status(status)
            title = "Changed files (not applied)"
            if (status.phase, status.state) == ("apply", "complete"):
                title = f"Changed on the branch {branch}" if (branch := status.deliveries[-1].branch) else "Applied"
            if not status.collected:
                show_files(title, project.changes(status.id).files)
                show_failures(project, status)
            show_next(status)
    except SystemExit:
        pass  # a reader that leaves early does not change how the plan ended
    raise SystemExit(code)
