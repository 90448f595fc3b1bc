"""A run as it happens, on stderr: a live table in a terminal, plain lines in a pipe."""

import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from eventplan.domain.chain import Event
from eventplan.domain.fold import fold
from eventplan.domain.ids import JobKey
from eventplan.domain.spending import spent_by
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan
from eventplan.domain.upgrades import fact_of
from eventplan.domain.wording import spending
from eventplan.frontends.cli.app import as_typed
from eventplan.frontends.cli.render import seconds_of
from eventplan.frontends.cli.terminal import LOOKS, one_line, say
from eventplan.project import Project, plans_of
from eventplan.store.output import live_tail
from eventplan.store.subscribers import OnEvent
from eventplan.views.timeline import narrate

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_QUIET = (
    "plan_created",
    "strategize",
    "execute",
    "subplan_queued",
    "sandbox_chosen",
    "merge_complete",
    "agent_",
    "subplan_filled",
    "plan_filled",
    "wait_ended",
    "subplan_carried",
    "job_",
)
_URGENCY = {"processing": 0, "errored": 1, "conflicted": 1, "queued": 2}


@contextmanager
def progress(project: Project) -> Iterator[OnEvent]:
    table = _Table(project) if sys.stderr.isatty() else None
    seen: list[str] = []

    def on_event(event: Event) -> None:
        if not seen:
            seen.append(event.plan_id)
            say(f"Plan {event.plan_id}", err=True)
        if table:
            table.show(event)
        elif event.data.get("warning") or not event.type.startswith(_QUIET):
            say(one_line(as_typed(narrate(event)), 600), err=True)

    try:
        try:
            yield on_event
        finally:
            if table:
                table.close()
    except KeyboardInterrupt:
        say(f"Interrupted. Next: {as_typed(f'eventplan resume {seen[0]}')}" if seen else "Interrupted.", err=True)
        raise SystemExit(130) from None


class _Table:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._plan = PlanState()
        self._mutex = threading.RLock()
        self._live: Live | None = None

    def show(self, event: Event) -> None:
        with self._mutex:
            if self._plan.version == 0:
                self._store = plans_of(self._project).open()
                self._plan = self._store.load(event.plan_id, event.version)
            else:
                fold(self._plan, event, fact_of(event))
        if self._live is None:
            from rich.console import Console
            from rich.live import Live

            console = Console(stderr=True)
            self._live = Live(console=console, get_renderable=self._draw, transient=True, refresh_per_second=8)
            self._live.start()

    def close(self) -> None:
        if self._live:
            with suppress(OSError):
                self._live.stop()

    def _draw(self) -> "RenderableType":
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, expand=True, pad_edge=False, header_style="dim")
        has_spent = bool(self._plan.ledger.runs)
        for title in ("subplan", "state", "attempt", "time", *(["spent"] if has_spent else [])):
            table.add_column(title, no_wrap=True, max_width=40)
        table.add_column("last output", no_wrap=True, ratio=1, style="dim")
        with self._mutex:
            subs = self._plan.in_plan_order()
            room = max(shutil.get_terminal_size().lines - 5, 3)
            shown = sorted(sorted(subs, key=lambda sub: _URGENCY.get(sub.state, 3))[:room], key=lambda sub: sub.rank)
            for sub in shown:
                state = "waiting" if sub.is_asking else sub.state
                mark, colour = LOOKS[state]
                time = (
                    f"{seconds_of(sub.attempts[-1].started_at, sub.attempts[-1].ended_at):.1f} s"
                    if sub.attempts
                    else ""
                )
                spent = [spending(*spent_by(self._plan.ledger.of(sub.name)))] if has_spent else []
                cells = str(len(sub.attempts) or ""), time, *spent, self._last_line(sub)
                table.add_row(Text(one_line(sub.name)), Text(f"{mark} {state}", colour), *map(Text, cells))
            done = sum(bool(sub.turn.ended) for sub in subs)
            waiting = [check for check in self._plan.settings.checks if check not in self._plan.checks]
            failing = any(not (verdict.passed or verdict.culprits) for verdict in self._plan.checks.values())
        doing = ""
        if done == len(subs):
            if failing:
                doing = "finding the culprits"
            elif waiting:
                doing = f"checking: {one_line(waiting[0], 50)}"
        words = f"{done}/{len(subs)}", spending(*self._plan.ledger.spent), doing
        footer = Table.grid(padding=(0, 1))
        footer.add_row(ProgressBar(len(subs) or 1, done, width=30), Text("  ".join(filter(None, words))))
        return Group(table, footer)

    def _last_line(self, sub: Subplan) -> str:
        if sub.trouble.error or not sub.attempts:
            return one_line(sub.trouble.error or "")
        tail = live_tail(self._store.live_output(self._plan.id, JobKey.of_attempt(sub.name, len(sub.attempts))), 500)
        return one_line((tail.decode(errors="replace").strip().splitlines() or [""])[-1])
