"""`publish`, `sync`, `merge` and `close` for a split. Each piece takes the steps of a single pull request."""

from functools import partial

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain import splits
from eventplan.domain.decide.delivering import deliver
from eventplan.domain.decide.finishing import finish_its_work
from eventplan.domain.decide.pieces.dividing import divide, follow_the_closed, landing, way_to_publish
from eventplan.domain.decide.pieces.ordering import is_known_to_fail, passing
from eventplan.domain.decide.pulls import addenda, closing, merging, syncing
from eventplan.domain.decide.pulls.following import NEVER_OPENED, follow, give_way
from eventplan.domain.decide.run import Flow, HaltError, Run
from eventplan.domain.deliveries import Delivery, DeliveryState
from eventplan.domain.effects import OvertakenError
from eventplan.domain.errors import EventplanError
from eventplan.domain.forge_questions import Branches, Fetch, Relate, Sighting
from eventplan.domain.moves import require
from eventplan.domain.pieces import Piece
from eventplan.domain.requests import Pushing
from eventplan.domain.splits import PieceState
from eventplan.domain.state import Stage
from eventplan.domain.steps import wait_of_the_unopened
from eventplan.domain.wording import count

# So many failures in a row show that the fault is the forge's, and no piece's own.
MAX_FAILURES = 3
_ELSEWHERE = "eventplan split its change again, and its files are now in another piece, or need no change."


class _Round:
    """One command's turn at every piece. One that fails keeps no other from its own."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._plan = run.plan
        self._split = run.plan.split
        self._pulls: dict[int, Sighting] = {}
        self._errors: list[EventplanError] = []
        self._failures = 0

    def each(self, name: str | None, flow: Flow[object]) -> Flow[None]:
        name = name or "the earlier pull request"
        notes = self._run.notes
        earlier = len(notes)
        try:
            yield from flow
            self._failures = 0
        except OvertakenError as change:
            notes.append(f"{change}, which the next sync sees to")
        except (EventplanError, HaltError) as raised:
            error = raised.outcome if isinstance(raised, HaltError) else raised
            if not isinstance(error, EventplanError) or self._run.cancelled:
                raise
            error.args = (f"{name}: {error}",)
            self._errors.append(error)
            self._failures += 1
            if self._failures == MAX_FAILURES:
                self.end()
        notes[earlier:] = [f"{name}: {note}" for note in notes[earlier:] if note != NEVER_OPENED]

    def end(self) -> None:
        if self._errors:
            first, *others = self._errors
            first.args = (f"{first} (and {count(len(others), 'other failure')})" if others else str(first),)
            raise first

    @property
    def _open(self) -> list[Delivery]:
        """Those that were just seen to be."""
        return [one for one in self._plan.deliveries if one.id in self._pulls and one.is_open]

    @property
    def _base(self) -> str:
        """One piece that is given another base takes no other along. All are, when the base is renamed."""
        assert self._plan.pull_request is not None
        bases = [self._pulls[one.id].base for one in self._open]
        return bases[0] if len(bases) > 1 and len(set(bases)) == 1 else self._plan.pull_request.target.base

    def look(self, survey: bool) -> Flow[None]:
        for delivery in _pull_requests(self._run):
            if delivery.piece not in self._split.landed or delivery.is_open:
                yield from self.each(delivery.piece, self._look_at(delivery, survey))
        for delivery in self._open:
            if (base := self._pulls[delivery.id].base) != self._base:
                self._run.notes.append(f"{delivery.piece}: it is now for {base}, and is left alone")
                del self._pulls[delivery.id]

    def _look_at(self, delivery: Delivery, survey: bool) -> Flow[None]:
        if pull := (yield from follow(self._run, delivery, survey)):
            self._pulls[delivery.id] = pull
            if pull.head == delivery.head:
                syncing.note_seen(self._run, delivery, pull)

    def catch_up(self, follows_the_base: bool) -> Flow[bool]:
        """Bring the plan onto the base's tip, with what people have pushed. False if it cannot go on from there."""
        run = self._run
        plan = self._plan
        fetched = yield from self._fetch(follows_the_base)
        is_cancelled = plan.stage in (Stage.CANCELLED, Stage.STRATEGIZE_CANCELLED)
        if splits.is_given_away(self._split) or is_cancelled:
            return False
        if not run.dry_run:
            yield from follow_the_closed(run)
        if not fetched:
            return plan.has_passed
        # The last one has the newest tip.
        last, latest = fetched[-1]
        pushed = [(one, found) for one, found in fetched if one.is_open and syncing.is_strange(one, found.head)]
        if splits.unlanded(self._split) or all(syncing.has_moved(run, one, latest.tip) for one, _ in fetched):
            if run.dry_run:
                run.notes.append(f"would run again on {self._base}, and update the pieces that then differ")
                return False
            yield from syncing.follow_the_base(run, last, latest, (yield from landing(run)))
            yield from finish_its_work(run)
        for delivery, branches in pushed:
            yield from self.each(delivery.piece, self._take_in(delivery, branches._replace(tip=latest.tip)))
        return plan.has_passed and not (run.dry_run and pushed)

    def _fetch(self, follows_the_base: bool) -> Flow[list[tuple[Delivery, Branches]]]:
        run = self._run
        fetched: list[tuple[Delivery, Branches]] = []

        def fetch(delivery: Delivery, pull: Sighting) -> Flow[None]:
            branches = yield from run.ask(Fetch(delivery, pull.base))
            if branches.has_landed:
                yield from closing.close_as_landed(run, delivery, pull)
            elif give_way(run, delivery, branches):
                return
            fetched.append((delivery, branches))

        for delivery in self._open:
            pull = self._pulls[delivery.id]
            is_stale = follows_the_base and syncing.has_moved(run, delivery, pull.tip)
            if is_stale or syncing.is_strange(delivery, pull.head):
                yield from self.each(delivery.piece, fetch(delivery, pull))
        if not (self._open or splits.yet_to_open(self._plan) or splits.has_leftovers(self._plan)):
            return []
        is_blind = follows_the_base and not self._open
        last = self._plan.pull_request
        if last and not fetched and (is_blind or splits.unlanded(self._split)):
            branches = yield from run.ask(Fetch(last, self._base))
            fetched.append((last, branches._replace(head=last.head)))
        return fetched

    def _take_in(self, delivery: Delivery, branches: Branches) -> Flow[None]:
        run = self._run
        if run.dry_run:
            return run.notes.append("would take in what was pushed")
        require(self._plan, ev.CandidateOpened, "take what was pushed into")
        yield from addenda.take_in(run, delivery, branches)
        yield from finish_its_work(run)

    def _is_due(self, piece: Piece, asked: ev.Goal | None) -> bool:
        delivery = self._split.deliveries[piece.name]
        pull = self._pulls.get(delivery.id)
        if pull is None or splits.unmet_needs(self._split, piece):
            return False
        holds = not delivery.is_half_pushed and self._plan.is_held_by(delivery) and pull.base == delivery.target.base
        return not holds or delivery.is_behind or bool(asked and asked.ready)

    def _to_push(self, asked: ev.Goal | None) -> list[Piece]:
        split = self._split
        due = [piece for piece in splits.having(split, PieceState.OPEN) if self._is_due(piece, asked)]
        free = [piece for piece in splits.having(split, PieceState.WAITING) if not splits.unmet_needs(split, piece)]
        # Those that others wait for go first.
        needed = {need for piece in split.pieces.values() for need in piece.needs}
        free.sort(key=lambda piece: piece.name not in needed)
        return [*due, *free[: _places(self._run, len(free))]]

    def push(self, asked: ev.Goal | None = None) -> Flow[None]:
        run = self._run
        plan = self._plan
        if run.dry_run:
            return self._foresee()
        yield from divide(run, asked)
        # A piece that passed on an older base may not on this one.
        while not all((yield from passing(run, [piece.tree for piece in self._to_push(asked)]))):
            version = plan.version
            yield from divide(run)
            if plan.version == version:
                break
        for delivery in self._open:
            own = plan.piece_of(delivery)
            if not (own and own.paths and self._split.deliveries[own.name] is delivery):
                yield from self.each(delivery.piece, closing.close_these(run, [delivery], _ELSEWHERE))
        for piece in self._to_push(asked):
            yield from self.each(piece.name, self._push(piece, is_to_be_ready=bool(asked and asked.ready)))
        _places(run, 0)

    def _foresee(self) -> None:
        if not self._plan.is_divided:
            return self._run.notes.append("would split the result again, and update the pieces that then differ")
        for piece in self._to_push(None):
            is_open = splits.state_of(self._split, piece.name) is PieceState.OPEN
            self._run.notes.append(f"{piece.name}: would {'push' if is_open else 'open its pull request'}")

    def _push(self, piece: Piece, is_to_be_ready: bool = False) -> Flow[None]:
        goal, named = way_to_publish(self._plan, None)
        delivery = self._split.deliveries.get(piece.name)
        request = replace(syncing.request_for(goal), branch=splits.branch_of(self._split, piece.name), piece=piece.name)
        request = replace(request, named=named or delivery is not None)
        if delivery and delivery.is_open:
            pushing = Pushing.ALWAYS if delivery.is_behind or delivery.shipped is None else Pushing.IF_NEEDED
            request = replace(request, pushing=pushing, draft=False, ready=is_to_be_ready)
        return deliver(self._run, request)

    def _push_a_repair(self, delivery: Delivery) -> Flow[None]:
        yield from divide(self._run)
        piece = self._plan.piece_of(delivery)
        if piece and piece.paths and self._is_due(piece, None):
            yield from self._push(piece)

    def answer_feedback(self) -> Flow[None]:
        for delivery in self._open:
            if self._plan.is_held_by(delivery):
                push = partial(self._push_a_repair, delivery)
                yield from self.each(delivery.piece, syncing.answer_feedback(self._run, delivery, push))

    def link(self) -> Flow[None]:
        if self._run.dry_run:
            return
        for piece in splits.having(self._split, PieceState.OPEN):
            yield from self.each(piece.name, self._link(piece))

    def _link(self, piece: Piece) -> Flow[None]:
        delivery = self._split.deliveries[piece.name]
        links, more = splits.links_of(self._split, piece)
        asked = delivery.linked.owners if delivery.linked else []
        new = [owner for owner in piece.owners if owner not in asked]
        fact = ev.PullRequestLinked(delivery=delivery.id, mark=splits.mark_of_links(links, more), owners=asked + new)
        if fact != delivery.linked and delivery.state is DeliveryState.OPEN:
            yield from self._run.ask(Relate(delivery, links, more, new))
            self._run.emit(fact)

    def merge(self) -> Flow[bool]:
        """True if that has changed which pieces can be opened."""
        for delivery in self._open:
            # Until the forge shows the head that is known here, what it says of CI is about another commit.
            if (pull := self._pulls[delivery.id]).head == delivery.head:
                syncing.note_seen(self._run, delivery, pull)
                if syncing.may_merge(self._run, delivery):
                    yield from self.each(delivery.piece, merging.merge(self._run, delivery, is_surveyed=True))
        free = [piece for piece in splits.having(self._split, PieceState.OPEN) if not piece.needs]
        has_a_surprise = any(is_known_to_fail(self._plan, piece.tree) for piece in free)
        return has_a_surprise or bool(splits.unlanded(self._split) and splits.yet_to_open(self._plan))


def _pull_requests(run: Run) -> list[Delivery]:
    return [one for one in run.plan.deliveries if one.journal and one.journal.pull_request]


def _places(run: Run, wanted: int) -> int:
    """How many more may be opened."""
    split = run.plan.split
    # One that has come to need another since it was opened would keep that one from ever opening.
    taken = sum(not splits.unmet_needs(split, piece) for piece in splits.having(split, PieceState.OPEN))
    if run.places:
        return run.places(taken, wanted)
    limit = run.plan.settings.pull_request.max_open
    return wanted if limit is None else max(0, min(wanted, limit - taken))


def publish(run: Run, goal: ev.Goal) -> Flow[None]:
    if run.plan.goal == goal:
        yield from finish_its_work(run)
    way_to_publish(run.plan, goal)
    turn = _Round(run)
    yield from turn.look(survey=False)
    if (yield from turn.catch_up(follows_the_base=False)):
        if not _is_over(run):
            yield from turn.push(goal)
        yield from turn.link()
    elif not splits.is_given_away(run.plan.split):
        way_to_publish(run.plan, goal)  # to refuse it, with the reason
    turn.end()


def _is_over(run: Run) -> bool:
    """With nothing left to open or to update, the plan was not brought onto the base that has its merged pieces."""
    return bool(splits.unlanded(run.plan.split))


def sync(run: Run) -> Flow[None]:
    plan = run.plan
    if not plan.is_published:
        return run.notes.append("it has no pull request of its own")
    if not run.dry_run and plan.stage not in (Stage.CANCELLED, Stage.STRATEGIZE_CANCELLED):
        yield from finish_its_work(run)
    turn = _Round(run)
    yield from turn.look(survey=True)
    if (yield from turn.catch_up(follows_the_base=True)) and not _is_over(run):
        yield from turn.push()
        yield from turn.answer_feedback()
        may_open_more = plan.has_passed and (yield from turn.merge()) and not run.dry_run
        if may_open_more and (yield from turn.catch_up(follows_the_base=True)) and not _is_over(run):
            yield from turn.push()
        yield from turn.link()
    _places(run, 0)
    turn.end()


def _meant(run: Run, goal: ev.Goal) -> list[Delivery]:
    return [one for one in _pull_requests(run) if goal.piece in (None, one.piece)]


def merge(run: Run, goal: ev.Goal) -> Flow[None]:
    split = run.plan.split
    turn = _Round(run)
    for delivery in _meant(run, goal):
        yield from turn.each(delivery.piece, merging.merge(run, delivery))
    for piece in splits.having(split, PieceState.WAITING):
        if goal.piece in (None, piece.name):
            run.notes.append(f"{piece.name}: not merged: {wait_of_the_unopened(run.plan, piece).text}")
    turn.end()


def close(run: Run, goal: ev.Goal) -> Flow[None]:
    turn = _Round(run)
    for delivery in _meant(run, goal):
        yield from turn.each(delivery.piece, closing.close_these(run, [delivery], goal.comment))
    names = [one.name for one in splits.having(run.plan.split, PieceState.WAITING) if goal.piece in (None, one.name)]
    if names and run.dry_run:
        run.notes += [f"{name}: would never be opened" for name in names]
    elif names:
        run.emit(ev.PiecesWithdrawn(names=names, user=run.user))
    turn.end()
