"""Reading a plan's output, also while another process writes it."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from eventplan.domain.errors import PlanError
from eventplan.domain.ids import JobKey
from eventplan.domain.state import PlanState
from eventplan.store.output import KEPT_BYTES, live_tail, read_tail
from eventplan.store.store import Store

_POLL_SECONDS = 0.05
_LONGEST_LINE = 1 << 20


class Piece(NamedTuple):
    """Some output. `key` finds it while it may be on disk, and `stored` once it is an object."""

    title: str
    stored: str | None
    subplan: str | None = None
    key: JobKey | None = None
    # What the page calls it, among its subplan's or its plan's.
    choice: str | None = None


def pieces(plan: PlanState, group: str | None) -> Iterator[Piece]:
    subs = plan.select(group) if group else plan.in_plan_order()
    for sub in subs:
        if sub.reused:
            yield Piece(f"{sub.name} (reused)", sub.reused.output, sub.name, choice="reused")
        for attempt in sub.attempts:
            title = f"{sub.name} (attempt {attempt.number}{f', {attempt.rival}' if attempt.rival else ''})"
            yield Piece(
                title,
                attempt.output,
                sub.name,
                JobKey.of_attempt(sub.name, attempt.number),
                f"attempt {attempt.number}",
            )
        for number, amend in enumerate(sub.corrections.tries, 1):
            yield Piece(f"{sub.name} (amendment {number})", amend.output, sub.name, choice=f"amendment {number}")
        if sub.corrections.refusal:
            yield Piece(f"{sub.name} (refused with its amendments)", sub.corrections.refusal, sub.name)
    if group is not None:
        return
    for number, outcome in enumerate(plan.settling.outcomes.values(), 1):
        yield Piece(f"merge {number}, of {outcome.paths[0]}: {outcome.version}", outcome.output)
    for number, resolver in enumerate(plan.settling.resolvers, 1):
        yield Piece(f"resolver {number}, for {resolver.subplan}: {resolver.agent}", resolver.output)
    for number, repair in enumerate(plan.notices.repairs, 1):
        yield Piece(f"repair {number} for the pull request", repair.output)
    for command, verdict in plan.checks.items():
        yield Piece(f"check: {command}", verdict.check.output, choice=f"check {command}")
        if verdict.culprits and verdict.culprits.output:
            yield Piece(f"check, with its culprit alone: {command}", verdict.culprits.output, choice=f"check {command}")
    if plan.merging and plan.merging.tree != plan.tree:
        for command, verdict in plan.verdicts.get(plan.merging.tree, {}).items():
            yield Piece(f"check of the merged pull request: {command}", verdict.check.output)
    for number, delivery in enumerate(plan.shipments, 1):
        for command, verdict in plan.verdicts.get(delivery.landed or plan.tree, {}).items():
            if verdict.check.tree != plan.tree:
                yield Piece(
                    f"check before delivery {number}: {command}", verdict.check.output, choice=f"landing {command}"
                )


def search(store: Store, plan_id: str, among: list[Piece], words: str) -> Iterator[tuple[Piece, int, str]]:
    """Each line that holds the words, in any case, with its number. Of a long line, only the part around them."""
    wanted = re.compile(re.escape(words), re.IGNORECASE)
    for piece in among:
        number = 1
        unfinished = b""
        for chunk in chain(_read(store, plan_id, piece.key, piece.stored, 0), [b"\n"]):
            *lines, unfinished = (unfinished[-_LONGEST_LINE:] + chunk).split(b"\n")
            for offset, line in enumerate(lines):
                if found := wanted.search(text := line.decode(errors="replace")):
                    yield piece, number + offset, text[max(found.start() - 80, 0) : found.end() + 200]
            number += len(lines)


def logs(store: Store, plan: PlanState, group: str | None, follow: bool) -> Iterator[bytes]:
    """Output in pieces, with a heading wherever its source changes. One subplan's first attempt has none."""
    sent: dict[str, int] = {}
    finished: set[str] = set()
    current = f"{group} (attempt 1)"
    at_line_start = True
    while True:
        live = follow and store.is_live(plan.id)
        store.advance(plan.id, plan)
        for title, stored, _, key, _ in pieces(plan, group):
            if title in finished:
                continue
            for chunk in _read(store, plan.id, key, stored, sent.get(title, 0)):
                if title != current:
                    yield (b"" if at_line_start else b"\n") + f"==> {title} <==\n".encode(errors="replace")
                current = title
                at_line_start = chunk.endswith(b"\n")
                sent[title] = sent.get(title, 0) + len(chunk)
                yield chunk
            finished |= {title} if stored else set()
        if not live or (group and all(sub.turn.ended for sub in plan.select(group))):
            return
        time.sleep(_POLL_SECONDS)


def prompts(plan: PlanState, group: str | None) -> Iterator[bytes]:
    """One alone has no heading, so that it is exactly what was sent."""
    subs = plan.select(group) if group else plan.in_plan_order()
    sent = [(f"{sub.name} (reused", one) for sub in subs if sub.reused for one in sub.reused.agents]
    runs = [run for sub in subs for run in plan.ledger.of(sub.name)] if group else list(plan.ledger.runs.values())
    for one in (run.started for run in runs):
        number = f" {one.attempt}" if one.attempt else ""
        sent.append((f"{one.subplan or 'the pull request'} ({one.job}{number}", one))
    if not sent:
        raise PlanError(
            f"no prompt was sent{f' for {group}' if group else ''}", "only an agent that has begun has one."
        )
    texts = [f"==> {title}{', review' if one.reviews else ''}) <==\n{one.prompt}\n" for title, one in sent]
    return (text.encode(errors="replace") for text in (texts if len(sent) > 1 else [f"{sent[0][1].prompt}\n"]))


def _read(store: Store, plan_id: str, key: JobKey | None, stored: str | None, skip: int) -> Iterator[bytes]:
    if stored:
        for chunk in store.trees.objects.chunks(stored):
            if chunk[skip:]:
                yield chunk[skip:]
            skip = max(skip - len(chunk), 0)
    elif key:
        with suppress(FileNotFoundError), store.live_output(plan_id, key).open("rb") as file:
            file.seek(skip)
            while chunk := file.read(min(1 << 20, KEPT_BYTES - file.tell())):
                yield chunk


def tail(store: Store, plan_id: str, key: JobKey | None, stored: str | None, size: int) -> bytes:
    """The end of one attempt's or check's output."""
    if stored:
        with store.trees.objects.spool(stored) as file:
            return read_tail(file, size)
    return live_tail(store.live_output(plan_id, key), size) if key else b""
