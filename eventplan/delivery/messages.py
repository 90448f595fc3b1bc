"""Commit messages: the user's own if the plan gives them, and otherwise what a person would write."""

import re
import textwrap
from collections.abc import Sequence
from itertools import groupby

from eventplan.domain.pieces import Link
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan
from eventplan.domain.wording import count, inert
from eventplan.domain.work import CallFunction, PromptAgent, describe_work
from eventplan.store.store import short_hash

OUR_COMMENT = "<!-- eventplan: "

SUBJECT_CHARS = 72
_LINKS = "<!-- eventplan pieces -->"
_END_OF_LINKS = "<!-- /eventplan pieces -->"
_TRAILER = re.compile(r"[\w-]+: .*")


def _short(text: str) -> str:
    words = " ".join(text.split())
    if len(words) <= SUBJECT_CHARS:
        return words
    cut = words[: SUBJECT_CHARS - 1]
    return (cut.rpartition(" ")[0] if " " in cut[SUBJECT_CHARS // 2 :] else cut) + "…"


def _tidy(message: str) -> str:
    return "\n".join(line.rstrip() for line in message.strip().splitlines())


def _headline(sub: Subplan) -> str:
    work = sub.winning_spec.work
    if isinstance(work, PromptAgent):
        sentence = re.split(r"(?<=[.!?])\s|\n", work.prompt.strip())[0].rstrip(".")
        return f"{sentence} ({sub.spec.item})" if sub.spec.item else sentence
    verb = "call" if isinstance(work, CallFunction) else "run"
    # Subplans that were given by -c have only numbers for names.
    return f"{verb.title() if sub.name.isdecimal() else f'{sub.name}: {verb}'} {describe_work(work)}"


def _described(plan: PlanState, sub: Subplan) -> str:
    subject = _short(_headline(sub))
    text = describe_work(sub.winning_spec.work)
    paragraphs = [subject]
    if isinstance(work := sub.winning_spec.work, PromptAgent):
        paragraphs += [f"Written by the agent {work.name}, from this prompt:", textwrap.indent(work.prompt, "    ")]
    elif text not in subject:
        paragraphs += ["Made by:", textwrap.indent(text, "    ")]
    paragraphs += [f"Amended {' '.join(one.describe().split())}" for one in plan.amendments.get(sub.name, ())]
    return inert("\n\n".join(paragraphs))


def _own_name(plan: PlanState) -> str | None:
    """A plan that was not named is called "Plan", or after its commands."""
    commands = "; ".join(describe_work(sub.spec.work) for sub in plan.in_plan_order()[:30] if sub.parent is None)
    return None if plan.created.name in ("Plan", commands[:60]) else plan.created.name.strip() or None


def whole_message(plan: PlanState, subs: Sequence[Subplan]) -> str:
    """For one commit of all these subplans."""
    if plan.settings.message:
        return _tidy(plan.settings.message)
    messages = list(dict.fromkeys(_tidy(sub.spec.message or _described(plan, sub)) for sub in subs))
    if len(messages) == 1 and (subs[0].spec.message or not _own_name(plan)):
        return messages[0]
    subjects = [message.partition("\n")[0] for message in messages]
    title = _own_name(plan) or (f"{subjects[0][:50]}, and {count(len(subjects) - 1, 'other change')}" if subs else "")
    return f"{inert(_short(title or plan.created.name))}\n\n" + "\n".join(f"- {subject}" for subject in subjects)


def commits_of(plan: PlanState, squash: bool) -> list[tuple[str, list[Subplan]]]:
    """Each commit's message and subplans. Those of one `foreach` or nested plan share one if they share a `message`."""
    subs = [sub for sub in plan.in_merge_order() if sub.changes]
    if squash:
        return [(whole_message(plan, subs), subs)]
    runs = groupby(subs, lambda sub: (re.split(r"[/\[]", sub.name)[0], sub.spec.message or sub.version))
    groups = [list(run) for _, run in runs]
    return [(_tidy(_message(plan, group[0], alone=len(groups) == 1)), group) for group in groups]


def _message(plan: PlanState, sub: Subplan, alone: bool) -> str:
    if sub.spec.message or not plan.settings.message:
        return sub.spec.message or _described(plan, sub)
    subject, newline, body = plan.settings.message.strip().partition("\n")
    which = "" if alone else f" ({inert(sub.name)})"
    return f"{subject.rstrip()}{which}{newline}{body}"


def with_trailers(message: str, trailers: Sequence[str]) -> str:
    """git reads only the last paragraph as trailers, so these join any that the message has."""
    _, gap, last = (message := message.rstrip()).rpartition("\n\n")
    joined = gap and all(map(_TRAILER.fullmatch, last.splitlines()))
    return message + ("\n" if joined else "\n\n") + "".join(f"{trailer}\n" for trailer in trailers)


def comment_mark(key: str) -> str:
    """What a comment of eventplan's begins with, so that none is posted twice."""
    return f"{OUR_COMMENT}{short_hash(key)} -->"


def with_links(body: str, links: list[Link], more: int) -> str:
    """A piece's description, with the list of the others in place of any earlier one."""
    lines = [_LINKS, "### Other pieces of this change", ""]
    for link in links:
        needed = " (this one needs it)" if link.is_needed else ""
        lines.append(f"- `{link.name}`{needed}: {link.url or 'not open yet'}")
    if more:
        lines.append(f"- and {more:,} more")
    section = "\n".join([*lines, "", _END_OF_LINKS]) if links else ""
    if earlier := re.search(f"{_LINKS}.*{_END_OF_LINKS}", body, re.DOTALL):
        return body[: earlier.start()] + section + body[earlier.end() :]
    return f"{body}\n\n{section}" if section else body
