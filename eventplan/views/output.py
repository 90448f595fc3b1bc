"""Reading a plan's output, also while another process writes it."""

import time
from collections.abc import Iterator
from contextlib import suppress

from eventplan.domain.ids import AttemptKey
from eventplan.domain.state import PlanState
from eventplan.store.output import KEPT_BYTES, live_tail, read_tail
from eventplan.store.store import Store

_POLL_SECONDS = 0.05


# A piece of output: its title, its subplan and attempt while it may be on disk, and its object once it is stored.
Piece = tuple[str, AttemptKey | None, str | None]


def _pieces(plan: PlanState, group: str | None) -> Iterator[Piece]:
    for sub in plan.select(group) if group else plan.in_plan_order():
        if sub.reused:
            yield f"{sub.name} (reused)", None, sub.reused.output
        for attempt in sub.attempts:
            rival = f", {attempt.rival}" if attempt.rival else ""
            yield f"{sub.name} (attempt {attempt.number}{rival})", AttemptKey(sub.name, attempt.number), attempt.output
        for number, amend in enumerate(sub.amends, 1):
            yield f"{sub.name} (amendment {number})", None, amend.output
    for number, outcome in enumerate(plan.outcomes.values() if group is None else (), 1):
        yield f"merge {number}, of {outcome.paths[0]}: {outcome.version}", None, outcome.output
    for number, resolver in enumerate(plan.resolvers if group is None else (), 1):
        yield f"resolver {number}, for {resolver.subplan}: {resolver.agent}", None, resolver.output
    for command, verdict in plan.checks.items() if group is None else ():
        yield f"check: {command}", None, verdict.check.output
    for number, delivery in enumerate(plan.deliveries if group is None else (), 1):
        for command, verdict in plan.verdicts.get(delivery.landed or plan.tree, {}).items():
            if verdict.check.tree != plan.tree:
                yield f"check before delivery {number}: {command}", None, verdict.check.output


def logs(store: Store, plan: PlanState, group: str | None, follow: bool) -> Iterator[bytes]:
    """Output in pieces, with a heading wherever its source changes. One subplan's first attempt has none."""
    sent: dict[str, int] = {}
    finished: set[str] = set()
    current, at_line_start = f"{group} (attempt 1)", True
    while True:
        live = follow and store.is_live(plan.id)
        store.advance(plan.id, plan)
        for title, key, stored in _pieces(plan, group):
            if title in finished:
                continue
            for chunk in _read(store, plan.id, key, stored, sent.get(title, 0)):
                if title != current:
                    yield (b"" if at_line_start else b"\n") + f"==> {title} <==\n".encode(errors="replace")
                current, at_line_start, sent[title] = title, chunk.endswith(b"\n"), sent.get(title, 0) + len(chunk)
                yield chunk
            finished |= {title} if stored else set()
        if not live or (group and all(sub.ended for sub in plan.select(group))):
            return
        time.sleep(_POLL_SECONDS)


def _read(store: Store, plan_id: str, key: AttemptKey | None, stored: str | None, skip: int) -> Iterator[bytes]:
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


def tail(store: Store, plan_id: str, key: AttemptKey | None, stored: str | None, size: int) -> bytes:
    """The end of one attempt's or check's output."""
    if stored:
        with store.trees.objects.spool(stored) as file:
            return read_tail(file, size)
    return live_tail(store.live_output(plan_id, key), size) if key else b""
