"""A store's dealings with the shared repository."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from eventplan.domain import events as ev
from eventplan.domain.campaigns import CampaignCreated
from eventplan.domain.errors import PlanError
from eventplan.domain.recorder import Batch
from eventplan.domain.upgrades import fact_of
from eventplan.engine.clones import Clone
from eventplan.sharing.filling import fill_in
from eventplan.sharing.intake import DAMAGE, RefusedRefError, RewoundError, refusal, rewound, take_in_stream
from eventplan.sharing.mirror import Mirror, UnreachableError, reading
from eventplan.sharing.parcels import REFS, Unpacker, ref_of
from eventplan.sharing.turn import Turn
from eventplan.store.campaigns import load_campaign
from eventplan.store.log import to_event
from eventplan.store.shares import HeldError, OvertakenRunnerError, Share
from eventplan.store.store import Store
from eventplan.views.verify import verify_record

# How long a command waits for a colleague who is alive. A `sync` leaves the plan to them at once.
PATIENCE_SECONDS = 20
_POLL_SECONDS = 0.5
_JUST_NOW_SECONDS = 30
_REF = re.compile(rf"{REFS}(plans|campaigns)/([\w-]{{1,64}})", re.ASCII)
_log = logging.getLogger("eventplan")


def _is_a_campaign(store: Store, stream: str) -> bool:
    first = store.first_event(stream)
    return first is not None and first.type == CampaignCreated.type


class GitTeam:
    def __init__(self, url: str, root: Path, fresh_seconds: float) -> None:
        self._url = url
        self._root = root
        self._fresh_seconds = fresh_seconds
        # When the streams with each prefix were last looked at, and whether the repository answered.
        self._looked: dict[str, tuple[float, bool]] = {}
        self._turns: dict[str, Turn] = {}
        # The plans that are being created. One of a shared campaign's is shared from its first event.
        self._unborn: set[str] = set()
        self._said: set[str] = set()
        self.problems: dict[str, PlanError] = {}
        self.outage: PlanError | None = None

    def _mirror(self, store: Store) -> Mirror:
        return Mirror(self._url, self._root, store.path("shared"))

    def _warn(self, text: str) -> None:
        if text not in self._said or not self._fresh_seconds:
            self._said.add(text)
            _log.warning("Warning: %s", text)

    # Reading

    def _was_looked_at(self, prefix: str, seconds: float, with_success: bool = False) -> bool:
        looks = (self._looked.get(one) for one in ("", prefix))
        return any(look and time.monotonic() - look[0] < seconds and look[1] >= with_success for look in looks)

    def take_in(self, store: Store, prefix: str = "", campaigns_only: bool = False) -> None:
        """What is new of the streams whose ids begin so. Nothing that goes wrong there keeps anyone from reading."""
        if not re.fullmatch(r"[\w-]*", prefix, re.ASCII):
            return
        key = f"{prefix}/" if campaigns_only else prefix
        if not self._was_looked_at(key, self._fresh_seconds):
            try:
                self._take_in(store, prefix, "campaigns" if campaigns_only else "*")
                self._looked[key] = time.monotonic(), True
                self.outage = None
            except UnreachableError as error:
                self._looked[key] = time.monotonic(), False
                self.outage = error
                self._warn(f"{error} This is what the store has, and may be out of date.")
        for stream, problem in list(self.problems.items()):
            if stream.startswith(prefix):
                self._warn(f"{problem}. Hint: {problem.hint}")

    def _take_in(self, store: Store, prefix: str, kinds: str, is_locked: bool = False) -> None:
        mirror = self._mirror(store)
        # Before the refs, or a push of this store's own might pass for a rewriting.
        known = store.shares.starting_with(prefix)
        refs = {}
        for ref, tip in mirror.tips([f"{REFS}{kinds}/{prefix}*"]).items():
            if named := _REF.fullmatch(ref):
                refs[named[2]] = ref, tip
        if kinds == "*":
            for stream in known.keys() - refs.keys():
                self.problems[stream] = rewound(stream, "its ref is gone")
        due = {}
        for stream, (ref, tip) in sorted(refs.items()):
            self.problems.pop(stream, None)
            if stream not in known or known[stream].tip != tip:
                due[stream] = ref, tip
        if not due:
            return
        with reading(mirror.folder) as reader:
            have = [known[one].tip for one in due if one in known and _has(Unpacker(reader), known[one].tip)]
        failure = mirror.fetch([ref for ref, _ in due.values()], have)
        with reading(mirror.folder) as reader:
            for stream, (ref, tip) in due.items():
                # One that cannot be fetched spoils no other.
                why = mirror.fetch([ref], have) if failure else None
                if why:
                    mirror.tips([ref])
                    self.problems[stream] = PlanError(f"cannot fetch the shared ref of {stream}: {why}", "try again.")
                    continue
                with ExitStack() as stack:
                    if not is_locked and not _lock(stack, store, stream):
                        continue
                    if store.shares.get(stream) == known.get(stream):
                        self._take_in_one(store, Unpacker(reader), stream, ref, tip)

    def _take_in_one(self, store: Store, unpacker: Unpacker, stream: str, ref: str, tip: str) -> None:
        try:
            take_in_stream(store, unpacker, stream, ref == ref_of(stream, is_a_campaign=True), tip)
        except RefusedRefError as problem:
            problem.tip = tip
            self.problems[stream] = problem

    def _have_the_tip(self, store: Store, share: Share) -> None:
        """`gc` empties the copy."""
        mirror = self._mirror(store)
        mirror.make()
        with reading(mirror.folder) as reader:
            has_it = _has(Unpacker(reader), share.tip)
        if has_it:
            return
        if why := mirror.fetch([ref_of(share.stream, _is_a_campaign(store, share.stream))], []):
            raise UnreachableError(f"cannot get the files of {share.stream} from {mirror.label}: {why}", "try again.")

    def fill(self, store: Store, stream: str) -> None:
        share = store.shares.get(stream)
        assert share is not None
        if not store.is_collected(stream):
            self._have_the_tip(store, share)
            rows = (row for row in store.log.rows(stream, after_version=share.filled) if row[2] <= share.version)
            facts = [fact_of(to_event(row)) for row in rows]
            with store.using_objects(), reading(self._mirror(store).folder) as reader:
                try:
                    unpacker = Unpacker(reader)
                    fill_in(store, stream, unpacker, unpacker.parcels(share.tip, share.filled), facts)
                    problem = None if _is_a_campaign(store, stream) else verify_record(store, stream).problem
                    if problem:
                        raise ValueError(problem)
                except DAMAGE as error:
                    raise refusal(stream, error) from None
        store.shares.note_filled(stream, share.version)

    # Writing

    def share(self, store: Store, stream: str) -> None:
        streams = {stream: store}
        if _is_a_campaign(store, stream):
            members = load_campaign(store, stream).members.values()
            plans = {one: Clone(member.repository) for member in members for one in (*member.earlier, member.plan_id)}
            streams = {one: store.used_from(clone.root) for one, clone in plans.items() if store.has(one)} | streams
        mirror = self._mirror(store)
        with ExitStack() as locks:
            self._take_in(store, "" if len(streams) > 1 else stream, "*")
            due = [one for one in streams if self._lacks_events(store, one, may_skip=one != stream)]
            # A campaign's lock keeps out all but a runner of one of its plans alone.
            if due:
                for one in [stream, *(one for one in due if one != stream and store.is_live(one))]:
                    locks.enter_context(store.locking(one))
            parcels = [self._whole(streams[one], mirror, one).packed([], holds=False) for one in due]
            lost = mirror.push([move for move, _ in parcels])
            for move, share in parcels:
                if move not in lost:
                    store.shares.put(share)
                    self.problems.pop(share.stream, None)
        if lost:
            raise PlanError(f"someone else has just shared {stream}", "run the command again.")

    def _lacks_events(self, store: Store, stream: str, may_skip: bool) -> bool:
        problem = self.problems.get(stream)
        if problem and not isinstance(problem, RewoundError):
            if may_skip:
                return False
            raise problem
        share = store.shares.get(stream)
        return bool(problem) or share is None or share.version < store.last_version(stream)

    def _whole(self, store: Store, mirror: Mirror, stream: str) -> Turn:
        is_a_campaign = _is_a_campaign(store, stream)
        turn = Turn(store, mirror, stream, is_a_campaign)
        if isinstance(problem := self.problems.get(stream), RewoundError):
            store.fill(stream)
            turn.start_afresh(problem.tip)
        elif turn.share.tip:
            self._have_the_tip(store, turn.share)
        return turn

    @contextmanager
    def turn(self, store: Store, stream: str, lazily: bool, files: bool) -> Iterator[None]:
        try:
            if store.shares.get(stream):
                self._begin(store, stream, lazily, files)
            elif problem := self.problems.get(stream):
                raise problem
            elif not store.has(stream):
                self._unborn.add(stream)
            yield
        except OvertakenRunnerError:
            self._looked.clear()
            raise
        finally:
            self._unborn.discard(stream)
            if turn := self._turns.pop(stream, None):
                turn.end()

    def _begin(self, store: Store, stream: str, lazily: bool, files: bool) -> None:
        # An old look does no harm, as the first push would find it out.
        if not (lazily and self._was_looked_at(stream, _JUST_NOW_SECONDS, with_success=True)):
            self._take_in(store, stream, "*", is_locked=True)
        share = self._once_it_is_free(store, stream, 0 if lazily else PATIENCE_SECONDS)
        self._have_the_tip(store, share)
        if files:
            store.fill(stream)
        self._turns[stream] = turn = Turn(store, self._mirror(store), stream, _is_a_campaign(store, stream))
        # A dead runner's lease is cleared, even if there is nothing else to do.
        if share.holder or not lazily:
            turn.renew()

    def _once_it_is_free(self, store: Store, stream: str, patience: float) -> Share:
        """A lease that stands still is waited out. One that is renewed shows that its holder is alive."""
        deadline = time.monotonic() + patience
        first = store.shares.get(stream)
        while True:
            if problem := self.problems.get(stream):
                raise problem
            share = store.shares.get(stream)
            assert share is not None
            assert first is not None
            if not store.shares.holder(stream):
                return share
            if share.tip != first.tip and time.monotonic() >= deadline:
                raise HeldError(f"{share.holder} is at work on {stream}", "try again when they have finished.")
            if share.tip == first.tip:
                self._warn_once(
                    f"{share.holder} has {stream}. Waiting up to {first.seconds:g} s for their lease to end."
                )
            time.sleep(min(_POLL_SECONDS, max(share.seconds_left, 0)))
            self._take_in(store, stream, "*", is_locked=True)

    def _warn_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            _log.warning("%s", text)

    def commit(self, store: Store, batch: Batch) -> None:
        first = batch[0][0]
        stream = first.plan_id
        if stream in self._unborn and first.type == ev.PlanCreated.type:
            home = first.data.get("repository")
            if home and store.shares.get(home["campaign"]):
                self._turns[stream] = Turn(store, self._mirror(store), stream, is_a_campaign=False)
        if turn := self._turns.get(stream):
            turn.commit(batch)
        else:
            store.log.append(batch)

    def fence(self, stream: str) -> None:
        if turn := self._turns.get(stream):
            turn.renew()


def _has(unpacker: Unpacker, commit: str) -> bool:
    return bool(commit) and unpacker.has(commit)


def _lock(stack: ExitStack, store: Store, stream: str) -> bool:
    """False if this store's own runner has it, and so is its only writer."""
    if store.is_live(stream):
        return False
    try:
        stack.enter_context(store.locking(stream))
    except PlanError:
        return False
    return True
