"""A plan for a reviewer, in Markdown. Users' text is put in code, which a forge neither renders nor links."""

import re
import sys
from collections.abc import Iterator

from eventplan.domain.candidates import Amending, display_path
from eventplan.domain.ids import TreeId
from eventplan.domain.sight import Sight
from eventplan.domain.spending import spent_by
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan, SubplanState
from eventplan.domain.wording import count, spending
from eventplan.domain.work import PromptAgent, describe_work
from eventplan.vcs.trees import Trees
from eventplan.views.changeset import changeset
from eventplan.views.status import Check, checks_on, plan_status
from eventplan.views.words import plain_stage

MAX_GRAPH_SUBPLANS = 60
_QUOTED_CHARS = 300
# How many items a list keeps, tried in turn until the whole fits.
_LENGTHS = 1000, 100, 20, 5, 1


def code(text: str) -> str:
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in " ".join(text.split())) or " "
    text = text if len(text) <= _QUOTED_CHARS else f"{text[:_QUOTED_CHARS]}…"
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _prose(text: str) -> str:
    """As it is, if no forge could take any of it for markup, a link or a reference."""
    harmless = re.fullmatch(r"[^\W\d_](?:[^\W_]|[ ,;'\"()?]|[.:](?= |$)|(?<=\d)\.(?=\d)|-(?=[a-z]))*", text)
    return text if harmless and len(text) <= _QUOTED_CHARS else code(text)


def _listed(items: list[str], limit: int) -> list[str]:
    lines = [f"- {item}" for item in items[:limit]]
    if len(items) > limit:
        lines.append(f"- and {len(items) - limit:,} more")
    return lines


def _change(plan: PlanState, sub: Subplan, limit: int) -> str:
    paths = [code(display_path(path)) for path in sub.changes or ()]
    if sub.spec.addendum:
        how = "; ".join(one.describe() for one in plan.amendments.get(sub.name, ()))
        return f"**{code(sub.name)}** changed {count(len(paths), 'file')}, {code(how)}"
    work = sub.winning_spec.work
    shown = min(limit, 5)
    by = f"the agent {code(work.name)}, told {code(work.prompt)}" if isinstance(work, PromptAgent) else None
    lines = [f"**{code(sub.name)}** changed {count(len(paths), 'file')}, by {by or code(describe_work(work))}"]
    more = f" and {len(paths) - shown:,} more" if len(paths) > shown else ""
    lines.append(", ".join(paths[:shown]) + more)
    agents = [one.agent for one in plan.settling.resolvers if one.subplan == sub.name and not one.error]
    resolver = f"the agent {code(agents[-1])}" if agents else "hand"
    runs = plan.ledger.of(sub.name)
    models = dict.fromkeys(run.record.model for run in runs if run.record.model and not run.started.reviews)
    if spent := spending(*spent_by(runs)):
        lines.append(f"It cost {spent}" + (f", with {', '.join(map(code, models))}" if models else ""))
    if review := sub.spec.review:
        lines.append(
            f"Reviewed by {f'the agent {code(review.agent)}' if review.agent else code(describe_work(review.work))}"
        )
    if sub.race.winner:
        lines.append(f"The rival {code(sub.race.winner)}, of {len(sub.spec.rivals)}")
    for one in plan.amendments.get(sub.name, [])[-limit:]:
        how = "choice of the rival" if one.how is Amending.TAKE else one.how
        lines.append(f"Amended by the {how} {code(one.text)}" if one.text else "Amended by hand")
    if sub.clash.resolution:
        lines.append(f"A conflict was resolved by {resolver}")
    return "\n  - ".join(lines)


def _approvals(plan: PlanState) -> Iterator[str]:
    for sub in plan.in_merge_order():
        if approval := sub.attempts and sub.attempts[-1].approval:
            yield f"{code(approval.text)}: approved by {code(approval.user.partition('@')[0])}"


def _cost(plan: PlanState) -> str:
    if not (spent := spending(*plan.ledger.spent)):
        return " Its agents reported no cost." if plan.ledger.runs else ""
    runs = plan.ledger.runs.values()
    if plan.ledger.spent.cost is not None and any(run.spent.cost is None for run in runs):
        return f" Cost: at least {spent}."
    return f" Cost: {'about ' if any(run.report and run.report.estimated for run in runs) else ''}{spent}."


def _absence(sub: Subplan) -> str:
    why = sub.trouble.guilt or sub.trouble.error
    return f"{code(sub.name)}: {sub.state}" + (f", {code(why)}" if why else "")


def _verdict(check: Check, saw: Sight | None) -> str:
    line = f"{'✅ Passed' if check.passed else '❌ Failed'}: {code(check.command)}"
    line += f", because of {', '.join(map(code, check.culprits[:10]))}" if check.culprits else ""
    if saw:  # the names of the author's ignored files are no one else's business
        line += f" ({_prose(saw.describe(names_files=False))})"
    return line + "".join(f"\n  - Warning: {code(warning)}" for warning in check.warnings[:3])


def _graph(subs: list[Subplan]) -> Iterator[str]:
    index = {sub.name: number for number, sub in enumerate(subs)}
    yield from ("", "```mermaid", "flowchart LR")
    for sub in subs:
        label = re.sub(r"[^\w ./-]", lambda match: f"#{ord(match[0])};", sub.name)
        yield f'  s{index[sub.name]}["{label}<br>{sub.state}"]'
        yield from (f"  s{index[need]} --> s{index[sub.name]}" for need in sub.needs)
    yield "```"


def markdown(
    trees: Trees, plan: PlanState, landed: TreeId | None = None, room: int = sys.maxsize, verifies: bool | None = None
) -> str:
    """`landed` is the tree whose verdicts count, if that is not the merged one."""
    status = plan_status(plan)
    subs = plan.in_plan_order()
    files = {} if plan.collected else changeset(trees, plan).files
    checks = checks_on(plan, landed or plan.tree)
    outcome = f"This plan has not passed: **{plain_stage(status.phase, status.state, False)}**"
    if plan.has_passed:
        outcome = (
            "Every check passed on this result" if plan.is_checked(landed or plan.tree) else "**No check has run**"
        )
    proof = {None: "", True: " It verifies.", False: " It **does not verify**."}[verifies]
    left_out = [sub for sub in subs if sub.state is not SubplanState.MERGED]
    collisions = {"Conflicts": status.conflicts, "Discarded by the merge": status.discarded}
    decisions = status.decisions if status.definition_of_done.strip() else []
    for limit in _LENGTHS:
        sections = {
            "Warnings": [code(text) for text in status.warnings if not any(text in c.warnings for c in status.checks)],
            "What changed": [_change(plan, sub, limit) for sub in plan.in_merge_order() if sub.changes],
            "Merged by syntax": list(map(code, status.auto_resolved)),
            "Regenerated": list(map(code, status.regenerated)),
            "Changed nothing": [
                code(sub.name) for sub in subs if sub.turn.merged and not (sub.changes or sub.spec.is_a_formality)
            ],
            "Approvals": list(_approvals(plan)),
            "Waiting": [code(one.text) for one in status.waiting],
            "Not in the result": list(map(_absence, left_out)),
            **{
                title: [f"{code(one.path)}, between {' and '.join(map(code, one.subplans[-5:]))}" for one in items]
                for title, items in collisions.items()
            },
            "Checks": [_verdict(one, plan.verdicts[landed or plan.tree][one.command].check.saw) for one in checks],
            "Definition of done": [f"{item['verdict']}: {_prose(item['text'])}" for item in decisions],
            "Changed files": [f"{kind} {code(path)}" for path, kind in files.items()],
        }
        lines = [f"## {_prose(status.name)}", "", f"{count(len(files), 'file')} changed. {outcome}.{_cost(plan)}"]
        for title, items in sections.items():
            if items:
                lines += ["", f"### {title}", "", *_listed(items, limit)]
        if 1 < len(subs) <= min(limit, MAX_GRAPH_SUBPLANS):
            lines += _graph(subs)
        footer = f"\n\nMade by eventplan, as plan {code(plan.id)}. The head of its log is `{plan.head}`.{proof}\n"
        if len(text := "\n".join(lines)) + len(footer) <= room:
            break
    return text[: text.rfind("\n", 0, room - len(footer))] + footer if len(text) + len(footer) > room else text + footer
