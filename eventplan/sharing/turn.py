"""One runner's turn at a shared stream. Each commit is pushed before it is logged, so no store runs ahead."""

import logging
import os
import threading
import time
from contextlib import suppress

from eventplan.domain import events as ev
from eventplan.domain.chain import Event
from eventplan.domain.errors import ConfigurationError, EventplanError
from eventplan.domain.fold import fold
from eventplan.domain.recorder import Batch
from eventplan.domain.state import PlanState
from eventplan.domain.upgrades import fact_of
from eventplan.engine.loop import current_user
from eventplan.sharing.mirror import Mirror, Move, reading
from eventplan.sharing.outbox import Outbox
from eventplan.sharing.parcels import MAX_LEASE_SECONDS, Contents, Lease, Manifest, Unpacker, pack, ref_of
from eventplan.store.log import Row, to_event
from eventplan.store.shares import OvertakenRunnerError, Share, UnsharedError
from eventplan.store.store import Store

LEASE_SECONDS = 60
RENEWALS_PER_LEASE = 6


def lease_seconds() -> float:
    text = os.environ.get("EVENTPLAN_LEASE_SECONDS") or str(LEASE_SECONDS)
    with suppress(ValueError):
        if 0 < float(text) <= MAX_LEASE_SECONDS:
            return float(text)
    raise ConfigurationError(f"EVENTPLAN_LEASE_SECONDS is {text!r}", f"give up to {MAX_LEASE_SECONDS:,} seconds.")


def _as_row(event: Event, text: str) -> Row:
    return 0, event.plan_id, event.version, event.type, event.subplan, event.at, event.cause, text, event.hash


class Turn:
    def __init__(self, store: Store, mirror: Mirror, stream: str, is_a_campaign: bool) -> None:
        self._store = store
        self._mirror = mirror
        self._stream = stream
        self._ref = ref_of(stream, is_a_campaign)
        self._lease = Lease(current_user(), store.shares.machine, lease_seconds())
        self.share = store.shares.get(stream) or Share(stream, "", 0)
        self._plan = None if is_a_campaign else PlanState()
        self._outbox: Outbox | None = None
        self._has_folded = False
        self._has_recorded = False
        self._mutex = threading.RLock()
        self._over = threading.Event()
        self._heart: threading.Thread | None = None

    def start_afresh(self, tip: str | None) -> None:
        """The next parcel holds the whole stream, in place of whatever the ref has at `tip`."""
        self.share = Share(self._stream, tip or "", 0)

    def _facts(self, rows: list[Row]) -> list[ev.Fact]:
        facts = []
        for event in map(to_event, rows):
            facts.append(fact_of(event))
            if self._plan:
                fold(self._plan, event, facts[-1])
        return facts

    def _contents(self, rows: list[Row]) -> Contents:
        earlier = [] if self._has_folded else self._facts([row for row in self._rows() if row[2] <= self.share.version])
        self._has_folded = True
        facts = self._facts(rows)
        if self._plan and self._plan.collected:
            return Contents()
        if self.share.filled < self.share.version:  # it is only being cancelled
            return Contents()
        if self._outbox is None:
            self._outbox = Outbox(self._store, self._plan)
            self._outbox.pass_over(earlier, self._files_sent() if earlier else set())
        return self._outbox.contents_of(facts)

    def _files_sent(self) -> set[str]:
        with reading(self._mirror.folder) as reader:
            return Unpacker(reader).files_under(self.share.tip)

    def _rows(self, after: int = 0) -> list[Row]:
        return list(self._store.log.rows(self._stream, after_version=after))

    def packed(self, batch: Batch, holds: bool) -> tuple[Move, Share]:
        """With whatever else this store has that the ref lacks."""
        share = self.share
        rows = [*self._rows(share.version), *(_as_row(*pair) for pair in batch)]
        contents = self._contents(rows) if rows else Contents()
        version = rows[-1][2] if rows else share.version
        head = rows[-1][8] if rows else self._store.event(self._stream, version).hash
        lease = self._lease if holds else None
        manifest = Manifest(version=version, head=head, user=self._lease.holder, lease=lease, commits=contents.commits)
        parent = share.tip if share.version else None
        # Its files leave the repository, as no commit leads to them any more.
        if rows and self._plan and self._plan.collected:
            rows = [*self._rows(), *(_as_row(*pair) for pair in batch)]
            parent = None
        commit = pack(self._mirror, self._store.trees.objects, parent, manifest, rows, contents)
        after = Share(self._stream, commit, version, version if share.filled >= share.version else share.filled)
        if lease:
            after = after._replace(holder=lease.holder, machine=lease.machine, seconds=lease.seconds, seen=time.time())
        return Move(self._ref, share.tip or None, commit), after

    def _push(self, batch: Batch, holds: bool = True) -> None:
        with self._mutex:
            move, after = self.packed(batch, holds)
            if self._mirror.push([move]):
                hint = (
                    "nothing more was done here. Whoever has it goes on from what was recorded; see `eventplan status`."
                )
                lost = OvertakenRunnerError(f"someone else has taken {self._stream} over", hint)
                lost.is_the_first = not self._has_recorded
                raise lost
            self.share = after
            if batch:
                self._has_recorded = True
                self._store.log.append(batch)
            self._store.shares.put(after)
        if holds and self._heart is None:
            self._heart = threading.Thread(target=self._keep_renewing, name="eventplan-lease", daemon=True)
            self._heart.start()

    def commit(self, batch: Batch) -> None:
        try:
            self._push(batch)
        except UnsharedError as error:
            error.batch = batch
            raise

    def renew(self) -> None:
        self._push([])

    def _keep_renewing(self) -> None:
        pause = self._lease.seconds / RENEWALS_PER_LEASE
        while not self._over.wait(pause / 2):
            # The runner finds out for itself, before its next step.
            with suppress(EventplanError, OSError):
                if not 0 <= time.time() - self.share.seen < pause:
                    self.renew()

    def end(self) -> None:
        if self._heart is None:
            return
        self._over.set()
        self._heart.join()
        try:
            self._push([], holds=False)
        except OvertakenRunnerError:
            pass
        except EventplanError as error:
            logging.getLogger("eventplan").warning("Warning: others must wait for the lease to end: %s", error)
