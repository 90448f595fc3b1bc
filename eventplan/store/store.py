"""A store: the log, the trees, and the files by which processes that share them keep out of each other's way."""

import json
import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from hashlib import sha256
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING

from eventplan.domain.chain import Envelope, Event, StoredEvent, link
from eventplan.domain.errors import PlanError, StoreError, ValidationError
from eventplan.domain.events import Fact
from eventplan.domain.fold import fold
from eventplan.domain.ids import JobKey, Record, TreeId, objects_in
from eventplan.domain.machines import IllegalMoveError
from eventplan.domain.recorder import Batch
from eventplan.domain.state import PlanState
from eventplan.domain.upgrades import UnknownFactError, fact_of
from eventplan.store.checkouts import Checkout
from eventplan.store.locks import Lock, is_held
from eventplan.store.log import Log, fact_in, to_event
from eventplan.store.runs import Runs
from eventplan.store.shares import Shares, Team
from eventplan.vcs.disk import replace_file

if TYPE_CHECKING:
    from eventplan.vcs.trees import Trees


@dataclass(slots=True)
class PlanSummary:
    """One row of `list`. `checkout` is the folder that the plan is from, if it recorded one."""

    id: str
    name: str
    phase: str
    state: str
    created_at: str
    live: bool
    checkout: str | None = None
    # Whether it was ever pushed for a pull request.
    published: bool = False
    # For an open pull request: what stands in its way, and who is to act.
    waiting_for: list[str] = field(default_factory=list)
    whose_move: str | None = None
    # What it waits for a person to see to: each with its `subplan`, `kind` and `text`.
    waiting: list[Record] = field(default_factory=list)
    # Who started it, and whether the team has it.
    user: str | None = None
    shared: bool = False


_ORIGINS = "coalesce(i.checkout, p.checkout), coalesce(i.folder, p.folder)"
_WHOSE = "p.user, EXISTS (SELECT 1 FROM shares WHERE stream = p.id)"
_PLANS = "plans p LEFT JOIN imports i ON i.plan_id = p.id"


class BrokenHistoryError(StoreError):
    def __init__(self, event: Envelope, why: object) -> None:
        where = f"event {event.version} ({event.type}, position {event.position}) of plan {event.plan_id}"
        super().__init__(f"{where}: {why}", "the log was changed or damaged there; restore it from a copy.")
        self.event = event


class NewerHistoryError(BrokenHistoryError):
    def __init__(self, event: Envelope, why: object) -> None:
        message = (
            f"plan {event.plan_id} was run by a newer release of eventplan. Event {event.version} ({event.type}): {why}"
        )
        StoreError.__init__(self, message, "upgrade eventplan. The store's other plans work as they are.")
        self.event = event


def no_plans() -> PlanError:
    return PlanError("no plans yet", "start one with `eventplan run`.")


def _no_team(stream: str) -> PlanError:
    hint = "set EVENTPLAN_SHARED, or git's config eventplan.shared, to the team's repository."
    return PlanError(f"{stream} is shared, so this needs the shared repository", hint)


def _require_version(plan_id: str, seen: int, version: int) -> None:
    if seen != version:
        message = f"plan {plan_id} has changed since you saw it: it is at event {version}, not {seen}"
        raise PlanError(message, "nothing was done. Look at it again.")


def short_hash(text: object) -> str:
    return sha256(str(text).encode(errors="replace")).hexdigest()[:16]


@lru_cache(maxsize=256)
def _live_folder(store: Path, plan_id: str) -> Path:
    return store / "live" / short_hash(plan_id)


class Store:
    def __init__(self, log: Log, root: Path | None = None) -> None:
        """`root` is the checkout that the store is used from."""
        self.log = log
        self.folder = log.folder
        self.checkout = Checkout(root, self.folder) if root and self.folder else None
        # The versions at which the caller saw some plans, until each is first driven.
        self.seen: dict[str, int] = {}
        self.shares = Shares(log)
        self.runs = Runs()
        self.team: Team | None = None

    @cached_property
    def trees(self) -> "Trees":
        from eventplan.vcs.objects import Objects
        from eventplan.vcs.trees import Trees

        if self.folder is None:
            return Trees(Objects(None, self.log.memory.setdefault("objects", {})))
        objects = Objects(self.folder / "trees")
        objects.withheld = {name for (name,) in self.log.query("SELECT object FROM withheld")}
        return Trees(objects)

    @property
    def root(self) -> Path:
        assert self.checkout is not None
        return self.checkout.root

    def used_from(self, root: Path) -> "Store":
        other = Store(self.log, root)
        other.trees = self.trees
        other.seen = self.seen
        other.team = self.team
        other.runs = self.runs
        return other

    def act_only_on(self, versions: dict[str, int]) -> None:
        """Refuse if one of these plans is at another version, now or when its lock is taken."""
        for plan_id, version in versions.items():
            _require_version(plan_id, version, self.last_version(plan_id))
        self.seen.update(versions)

    def load_to_drive(self, plan_id: str) -> PlanState:
        plan = self.load(plan_id)
        _require_version(plan_id, self.seen.pop(plan_id, plan.version), plan.version)
        return plan

    def path(self, *parts: str) -> Path:
        """A file in the store. Its folder is made."""
        assert self.folder is not None
        path = self.folder.joinpath(*parts)
        if path.parent.is_dir():
            return path
        if len(parts) > 1:
            (self.folder / parts[0]).mkdir(exist_ok=True, mode=0o700)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    # Finding plans

    def cut_short(self) -> list[str]:
        """The plans whose delivery has no process."""
        rows = self.log.projected("SELECT id FROM plans WHERE delivering = 1")
        return [plan_id for (plan_id,) in rows if not (self.is_live(plan_id) or self._was_left_elsewhere(plan_id))]

    def _was_left_elsewhere(self, plan_id: str) -> bool:
        """Whoever next takes its lease settles that."""
        share = self.shares.get(plan_id)
        return share is not None and share.machine != self.shares.machine

    def plans(self, limit: int | None = None, outside: Path | None = None) -> list[PlanSummary]:
        """The newest first. `outside` leaves out those whose checkout lies in that folder."""
        where = "WHERE instr(p.folder, ?) IS NOT 1 ORDER BY position DESC LIMIT ?"
        sql = f"SELECT id, name, state, created_at, published, {_ORIGINS}, {_WHOSE} FROM {_PLANS} {where}"
        values = [outside and bytes(outside), limit or -1]
        summaries = []
        is_here = cache(self._is_here)
        for plan_id, name, both, created_at, published, token, folder, user, shared in self.log.projected(sql, values):
            phase, _, state = str(both).partition(".")
            live = self.is_live(plan_id) or bool(shared and self.shares.holder(plan_id))
            summaries.append(PlanSummary(plan_id, name, phase, state, created_at, live, published=bool(published)))
            summaries[-1].user = user
            summaries[-1].shared = bool(shared)
            if folder:
                moved = self.checkout and is_here(token, folder) and self.checkout.root
                summaries[-1].checkout = os.fsdecode(moved or folder)
        return summaries

    def campaigns(self) -> list[str]:
        """The newest first."""
        return [name for (name,) in self.log.projected("SELECT id FROM campaigns ORDER BY position DESC")]

    def _is_here(self, token: str | None, folder: bytes | None) -> bool:
        return self.checkout is None or self.checkout.is_(token, os.fsdecode(folder) if folder else None)

    def _latest(self) -> str:
        sql = f"SELECT id, {_ORIGINS}, max(position) FROM {_PLANS} GROUP BY 2, 3 ORDER BY 4 DESC"
        rows = self.log.projected(sql)
        for plan_id, token, folder, _ in rows:
            if self._is_here(token, folder):
                return str(plan_id)
        if self.campaigns():
            raise PlanError("this folder has campaigns, and no plan of its own", "run `eventplan campaign status`.")
        if rows:
            hint = "start one with `eventplan run`, or give another checkout's plan by its id from `eventplan list`."
            raise PlanError("no plans yet in this checkout", hint)
        raise no_plans()

    def adopt(self, plan_id: str) -> None:
        """Make an imported plan this checkout's."""
        if self.checkout:
            row = plan_id, self.checkout.claim(), os.fsencode(self.checkout.root)
            self.log.query("INSERT OR REPLACE INTO imports VALUES (?, ?, ?)", row)

    def note_foreign(self, plan_id: str, version: int) -> None:
        self.log.query("INSERT OR REPLACE INTO foreign_events VALUES (?, ?)", (plan_id, version))

    def foreign_until(self, plan_id: str) -> int:
        """The last of its events that was made elsewhere."""
        return self.log.query("SELECT max(version) FROM foreign_events WHERE plan_id = ?", (plan_id,))[0][0] or 0

    def is_foreign(self, plan_id: str) -> bool:
        """It was imported, and so may go on elsewhere. A shared plan is as much this store's as anyone's."""
        return bool(self.foreign_until(plan_id)) and self.shares.get(plan_id) is None

    def was_started_here(self, plan_id: str) -> bool:
        first = self.first_event(plan_id)
        if first is None or self.checkout is None or self.is_foreign(plan_id):
            return False
        return self.checkout.is_(first.data.get("checkout"), first.data.get("folder"))

    def user_at(self, stream: str, position: int) -> str | None:
        """Who was acting then."""
        named = "CASE WHEN json_valid(data) THEN json_extract(data, '$.user') END"
        sql = f"SELECT {named} FROM events WHERE plan_id = ? AND +position <= ? AND {named} IS NOT NULL"
        rows = self.log.query(f"{sql} ORDER BY version DESC LIMIT 1", (stream, position))
        return rows[0][0] if rows else None

    def fill(self, stream: str) -> None:
        """Have the files of a shared plan, whose events come without them."""
        if not self.shares.lacks_files(stream):
            return
        if self.team is None:
            raise _no_team(stream)
        self.team.fill(self, stream)

    def version_of(self, plan_id: str, head: str) -> int | None:
        rows = self.log.query("SELECT version FROM events WHERE plan_id = ? AND hash = ?", (plan_id, head))
        return rows[0][0] if rows else None

    def note_withheld(self, names: Collection[str]) -> None:
        self.log.query("INSERT OR IGNORE INTO withheld SELECT value FROM json_each(?)", (json.dumps(list(names)),))
        self.trees.objects.withheld.update(names)

    @cached_property
    def identity(self) -> str:
        """Tells this store from others, once it has a plan. The first event that was made here has a random id."""
        sql = "SELECT hash FROM events WHERE plan_id NOT IN (SELECT plan_id FROM foreign_events) ORDER BY position"
        return short_hash(self.log.query(f"{sql} LIMIT 1") or self.folder)

    def has(self, plan_id: str) -> bool:
        return bool(self.log.query("SELECT 1 FROM events WHERE plan_id = ? LIMIT 1", (plan_id,)))

    def is_collected(self, plan_id: str) -> bool:
        """Nothing can follow `gc` in a plan's history, so its last event tells."""
        sql = "SELECT type FROM events WHERE plan_id = ? ORDER BY version DESC LIMIT 1"
        return self.log.query(sql, (plan_id,)) == [("plan_collected",)]

    def resolve(self, prefix: str | None) -> str:
        """The plan that an id or a unique prefix names; this checkout's latest plan for None."""
        if prefix is None:
            return self._latest()
        plan_id = self._named_by(prefix) if prefix and prefix.isprintable() else None
        if plan_id is None:
            raise ValidationError(f'no plan has the id "{prefix}"', "`eventplan list` shows the plans.")
        return plan_id

    def _named_by(self, prefix: str) -> str | None:
        if self.has(prefix):
            return prefix
        sql = "SELECT (SELECT min(plan_id) FROM events WHERE plan_id >= ?1 AND plan_id < ?2), "
        sql += "(SELECT max(plan_id) FROM events WHERE plan_id >= ?1 AND plan_id < ?2)"
        for start in (prefix, prefix.upper()):
            first, last = self.log.query(sql, (start, start + "\U0010ffff"))[0]
            if first != last:
                raise ValidationError(f'"{prefix}" matches several plans: {first}, {last}', "type more of the id.")
            if first:
                return str(first)
        return None

    # Reading plans

    def chained(self, stream: str, version: int, head: str, until: int | None = None) -> Iterator[StoredEvent]:
        """The events that follow the one with this version and hash, each checked against the last."""
        for event in starmap(StoredEvent, self.log.rows(stream, after_version=version)):
            if until is not None and version >= until:
                return
            if event.version != version + 1:
                raise BrokenHistoryError(event, f"event {version + 1} is missing before it")
            if link(head, event, event.text) != event.hash:
                raise BrokenHistoryError(event, "its hash does not match")
            version = event.version
            head = event.hash
            yield event

    def replay(
        self, plan_id: str, state: PlanState, until: int | None = None, strict: bool = False
    ) -> Iterator[tuple[StoredEvent, Fact]]:
        """Fold a plan's further events into `state`, checking the chain and the machines, and yield each."""
        for event in self.chained(plan_id, state.version, state.head, until):
            try:
                fold(state, event, fact := fact_in(event), strict)
            except UnknownFactError as error:
                raise NewerHistoryError(event, error) from None
            except (IllegalMoveError, LookupError, ValueError) as error:
                raise BrokenHistoryError(event, error) from None
            yield event, fact

    def advance(self, plan_id: str, state: PlanState, until: int | None = None) -> None:
        for _ in self.replay(plan_id, state, until):
            pass

    def load(self, plan_id: str, at: int | None = None) -> PlanState:
        state = PlanState()
        self.advance(plan_id, state, at)
        if at is not None and (at < 1 or state.version != at):
            last = self.last_version(plan_id)
            raise ValidationError(f"plan {plan_id} has no event {at}", f"its versions run from 1 to {last}.")
        return state

    def last_version(self, plan_id: str) -> int:
        return self.log.query("SELECT max(version) FROM events WHERE plan_id = ?", (plan_id,))[0][0] or 0

    def event(self, plan_id: str, version: int) -> Event:
        return to_event(self.log.query("SELECT * FROM events WHERE plan_id = ? AND version = ?", (plan_id, version))[0])

    def last_event(self, plan_id: str, kind: str, until: int) -> Event | None:
        sql = "SELECT * FROM events WHERE plan_id = ? AND type = ? AND version <= ? ORDER BY version DESC LIMIT 1"
        return next(map(to_event, self.log.query(sql, (plan_id, kind, until))), None)

    def first_event(self, stream: str) -> Event | None:
        """None if it is missing or damaged, which whoever reads the stream will say."""
        with suppress(LookupError, StoreError):
            return event if isinstance((event := self.event(stream, 1)).data, dict) else None
        return None

    def last_position(self, plan_id: str) -> int:
        return self.log.query("SELECT max(position) FROM events WHERE plan_id = ?", (plan_id,))[0][0] or 0

    def delivered(self) -> list[str]:
        """The plans that were ever applied, the latest first."""
        sql = "SELECT plan_id FROM events WHERE type = 'apply_complete' GROUP BY plan_id ORDER BY max(position) DESC"
        return [plan_id for (plan_id,) in self.log.query(sql)]

    def delivering_tree(self, tree: str) -> list[str]:
        """The plans that set out to land this tree, the latest first."""
        names = "json_extract(data, '$.git_tree'), json_extract(data, '$.landed')"
        sql = f"SELECT plan_id FROM events WHERE type = 'apply_started' AND json_valid(data) AND ? IN ({names})"
        return [plan_id for (plan_id,) in self.log.query(f"{sql} GROUP BY 1 ORDER BY max(position) DESC", (tree,))]

    def result_with(self, key: str) -> Event | None:
        """The latest event that completed this definition on this input, unless it was imported."""
        sql = """SELECT e.* FROM results r JOIN events e USING (plan_id, version) WHERE r.key = ?
            AND NOT EXISTS (SELECT 1 FROM foreign_events f WHERE f.plan_id = e.plan_id AND f.version >= e.version)"""
        return next((e for e in map(to_event, self.log.projected(sql, (key,))) if e.data.get("key") == key), None)

    def projected_plan(self, plan_id: str) -> tuple[object, ...] | None:
        """A plan's name, state, time and version as its projection has them, sound or not."""
        try:
            rows = self.log.query("SELECT name, state, created_at, version FROM plans WHERE id = ?", (plan_id,))
        except StoreError:
            return None
        return next(iter(rows), None)

    def results_are_sound(self, plan_id: str) -> bool:
        """Each of the plan's results is on record, and each record points at an event with its key."""
        key = "json_extract(e.data, '$.key')"
        sql = f"""SELECT 1 FROM events e WHERE plan_id = ?1 AND type = 'subplan_completed' AND {key} IS NOT NULL
            AND NOT EXISTS (SELECT 1 FROM results r JOIN events s USING (plan_id, version)
                            WHERE r.key = {key} AND json_extract(s.data, '$.key') = r.key)"""
        try:
            return not self.log.query(sql, (plan_id,)) and bool(self.log.query("SELECT 1 FROM projection_positions"))
        except StoreError:
            return False

    def load_with_files(self, plan_id: str, at: int | None = None) -> PlanState:
        if self.is_collected(plan_id):
            raise PlanError(f"`gc` has freed the files and output of plan {plan_id}", "its status and events remain.")
        return self.load(plan_id, at)

    def objects_named(self, fact: Fact, seen: set[str]) -> Iterator[str]:
        """The objects that a fact needs, less those in `seen`, to which they are added."""
        for name, is_tree in objects_in(fact):
            if is_tree:
                yield from self.trees.reachable(TreeId(name), seen)
            elif name not in seen:
                seen.add(name)
                yield name

    def objects_kept_by(self, stream: str, seen: set[str]) -> None:
        """Add to `seen` all that a stream needs. In a newer release's event, anything that looks like a name counts."""
        share = self.shares.get(stream)
        for event in self.chained(stream, 0, "", share.filled if share and self.shares.lacks_files(stream) else None):
            try:
                names = list(objects_in(fact_in(event)))
            except UnknownFactError:
                found = (name for name in re.findall(r"\b[0-9a-f]{40}\b", event.text) if name in self.trees.objects)
                names = [(name, self.trees.objects.is_tree(name)) for name in found]
            for name, is_tree in names:
                seen.update(list(self.trees.reachable(TreeId(name), seen)) if is_tree else [name])

    def facts(self, plan_id: str) -> Iterator[Fact]:
        for event in self.log.events(plan_id):
            try:
                yield fact_of(event)
            except IllegalMoveError as error:
                raise BrokenHistoryError(event, error) from None

    def commit(self, batch: Batch) -> None:
        if batch:
            # Trees and output first: an event must never name what a crash could lose.
            self.trees.objects.flush()
            if self.team:
                self.team.commit(self, batch)
            else:
                self.log.append(batch)

    # Who is driving

    def live_folder(self, plan_id: str) -> Path | None:
        """Where a running plan keeps its output so far, and finds requests to cancel."""
        return self.folder and _live_folder(self.folder, plan_id)

    def live_output(self, plan_id: str, key: JobKey) -> Path:
        folder = self.live_folder(plan_id)
        assert folder is not None
        return folder / f"{short_hash(key.subplan)}-{key.kind}-{key.number}.log"

    def is_live(self, plan_id: str) -> bool:
        if self.folder is None:
            return plan_id in self.log.memory.get("driven", ())
        return is_held(self.folder / "locks" / short_hash(plan_id))

    @contextmanager
    def driving(self, plan_id: str, noun: str = "plan", lazily: bool = False, files: bool = True) -> Iterator[None]:
        """Be the plan's only writer. With `lazily`, a shared one's lease is taken only once there is a step to take."""
        if self.team is None and self.shares.get(plan_id):
            raise _no_team(plan_id)
        with self.locking(plan_id, noun), self.team.turn(self, plan_id, lazily, files) if self.team else nullcontext():
            yield

    @contextmanager
    def locking(self, plan_id: str, noun: str = "plan") -> Iterator[None]:
        """Be its only writer in this store."""
        cancel = "cancel" if noun == "plan" else f"{noun} cancel {plan_id}"
        busy = PlanError(f"{noun} {plan_id} is being run by another process", f"wait, or run `eventplan {cancel}`.")
        if self.folder is None:
            driven = self.log.memory.setdefault("driven", {})
            token = object()
            if driven.setdefault(plan_id, token) is not token:
                raise busy
            try:
                yield
            finally:
                del driven[plan_id]
            return
        # A reader that asks whether the plan is live holds the lock for an instant.
        deadline = time.monotonic() + 0.5
        lock = Lock.take_unless(self.path("locks", short_hash(plan_id)), lambda: time.monotonic() > deadline)
        if lock is None:
            raise busy
        with lock, self.using_objects():
            yield

    @contextmanager
    def using_objects(self) -> Iterator[None]:
        """Keep `gc` from freeing objects that no event names yet. The last user to leave joins small packs."""
        with Lock.take(self.path("locks", "objects"), shared=True) if self.folder else nullcontext():
            yield
        if self.trees.objects.has_many_packs:
            # It only saves time, so it can wait for another day.
            with suppress(OSError), Lock.take(self.path("locks", "objects"), wait=False):
                self.trees.objects.join_packs()

    def tidy(self) -> None:
        """For one who is using the objects for long, as a campaign does."""
        with suppress(OSError):  # it only saves time
            self.trees.objects.join_packs_in_use()

    def request_cancel(self, plan_id: str, subplan: str | None) -> None:
        """Leave word for the plan's runner, which stays its only writer."""
        path = self.path("live", short_hash(plan_id), "requests", f"{short_hash(subplan)}.cancel")
        replace_file(path, json.dumps(subplan).encode())

    def take_cancel_requests(self, plan_id: str) -> Iterator[str | None]:
        if folder := self.live_folder(plan_id):
            for path in folder.glob("requests/*.cancel"):
                yield json.loads(path.read_text())
                path.unlink()
