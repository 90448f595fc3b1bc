"""A campaign for people: as it happens, and as it stands."""

import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from eventplan.campaign.calls import Campaign, plans_of_campaigns
from eventplan.domain import campaigns as facts
from eventplan.domain.campaigns import RepositoryState
from eventplan.domain.chain import Event
from eventplan.domain.steps import NO_KNOWN_WAIT
from eventplan.domain.wording import some, spending
from eventplan.frontends.cli.app import as_typed
from eventplan.frontends.cli.render import spending_line, waiting_words
from eventplan.frontends.cli.terminal import columns, one_line, say
from eventplan.store.spending import campaigns_purse
from eventplan.store.subscribers import OnEvent
from eventplan.views.campaigns import CampaignStatus, RepositoryStatus

if TYPE_CHECKING:
    from rich.console import RenderableType

_COLOURS = {
    "failed": "red",
    "conflicted": "yellow",
    "waiting": "yellow",
    "running": "cyan",
    "queued": "dim",
    "unchanged": "dim",
    "closed": "dim",
}
_LISTED = 30


def _remark(one: RepositoryStatus) -> str:
    if one.note or one.whose_move is None:
        return one_line(one.note or "")
    return one_line(f"waits for {one.whose_move}: {'; '.join(one.waiting_for) or NO_KNOWN_WAIT}")


def show_campaign(status: CampaignStatus, whole: bool = False) -> None:
    say(f"{one_line(status.name)} ({status.id or 'a dry run'})", "bold")
    say(", ".join(f"{number:,} {state}" for state, number in status.counts.items()))
    say(f"{spent}\n" if (spent := spending_line(status)) else "")
    shown = sorted(status.repositories, key=lambda one: not one.note)[: None if whole or not status.id else _LISTED]
    rows = [
        [
            one_line(one.name, 200),
            one.state,
            one.plan_id or "",
            spending(one.cost, one.tokens),
            ", ".join(f"{number:,} {state}" for state, number in one.pieces.items()) or one.url or "",
            _remark(one),
        ]
        for one in shown
    ]
    for line, one in zip(columns(rows), shown, strict=True):
        say(f"  {line}", "red" if one.error else _COLOURS.get(one.state, "green"))
    if more := len(status.repositories) - len(shown):
        say(as_typed(f"  and {more:,} more; `eventplan campaign status {status.id}` lists them all"))
    for reason in dict.fromkeys(one["reason"] for one in status.skipped):
        say(f"\nSkipped, as {reason}: " + ", ".join(one["name"] for one in status.skipped if one["reason"] == reason))
    by_name = {one.name: one for one in status.repositories}
    for failure in status.failures:
        first = by_name[(names := failure["repositories"])[0]]
        say(f"\nFailed in {len(names):,}: {one_line(failure['cause'], 400)}", "red")
        say(f"  {some(names)}")
        hint = (first.error or "").partition("\nHint: ")[2] or (
            first.plan_id and f"run `eventplan status {first.plan_id}`."
        )
        if hint:
            say(f"  For {first.name}: {as_typed(hint)}")
    for asked in status.waiting[:_LISTED]:
        names = asked["repositories"]
        say(f"\nWaiting in {len(names):,}: {waiting_words(asked['subplan'], asked['kind'], asked['text'])}", "yellow")
        say(f"  {some(names)}")
    if status.next:
        say(f"\nNext: {as_typed(status.next)}", "bold")


@contextmanager
def campaign_progress(campaigns: Campaign, command: str) -> Iterator[OnEvent]:
    """On stderr: a live table in a terminal, plain lines in a pipe."""
    with ExitStack() as stack:
        table = _Table(campaigns, stack)
        try:
            yield table.show
        except KeyboardInterrupt:
            stack.close()
            command = "resume" if command in ("run", "fork", "answer") else command
            again = f"eventplan campaign {command} {table.campaign_id}"
            say(f"Interrupted. Next: {as_typed(again)}" if table.campaign_id else "Interrupted.", err=True)
            raise SystemExit(130) from None


class _Table:
    def __init__(self, campaigns: Campaign, stack: ExitStack) -> None:
        self._campaigns = campaigns
        self._stack = stack
        self._mutex = threading.Lock()
        self._states: dict[str, str] = {}
        self._done = self._due = 0
        self.campaign_id: str | None = None

    def show(self, event: Event) -> None:
        name = event.subplan or ""
        state = event.data.get("state") or event.data.get("reason")
        if event.type == facts.CampaignStarted.type:
            self._begin(event)
        elif name and not sys.stderr.isatty() and state:
            detail = event.data.get("error") or event.data.get("note") or event.data.get("url") or ""
            say(one_line(f"{name}: {state}  {detail.partition(chr(10))[0]}", 400), err=True)
        elif name:
            with self._mutex:
                self._states[name] = state or RepositoryState.RUNNING
                if state:
                    self._done += 1

    def _begin(self, event: Event) -> None:
        self.campaign_id = event.plan_id
        self._due = event.data["repositories"]
        say(f"Campaign {event.plan_id}", err=True)
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            self._states = {one.name: one.state for one in self._campaigns.status(event.plan_id).repositories}
            self._stack.enter_context(Live(console=Console(stderr=True), get_renderable=self._draw, transient=True))

    def _draw(self) -> "RenderableType":
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        with self._mutex:
            counts = Counter(self._states.values())
            running = [n for n, s in self._states.items() if s == "running"]
        spent = campaigns_purse(plans_of_campaigns(self._campaigns).open(), self.campaign_id or "").spent
        table = Table.grid(padding=(0, 2))
        footer = Table.grid(padding=(0, 1))
        for state in filter(counts.get, RepositoryState):
            names = Text(one_line(some(running), 80) if state is RepositoryState.RUNNING else "", "dim", no_wrap=True)
            table.add_row(Text(state, _COLOURS.get(state, "green")), f"{counts[state]:>6,}", names)
        footer.add_row(
            ProgressBar(self._due or 1, self._done, width=30), f"{self._done:,}/{self._due:,}  {spending(*spent)}"
        )
        return Group(table, footer)
