"""What callers are told about the pieces of a split."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from eventplan.domain import splits
from eventplan.domain.candidates import display_path
from eventplan.domain.pieces import Piece
from eventplan.domain.splits import PieceState
from eventplan.domain.state import PlanState
from eventplan.domain.steps import wait_of_the_unopened, waits_of, whose_move
from eventplan.domain.wording import some


@dataclass(slots=True)
class PieceStatus:
    """`state` is "waiting", "open", "merged", "closed" or "replaced". It is `blocked_by` closed ones that it needs."""

    name: str
    state: str
    branch: str
    url: str | None
    paths: list[str]
    owners: list[str]
    needs: list[str]
    blocked_by: list[str] = field(default_factory=list)
    waiting_for: list[str] = field(default_factory=list)
    whose_move: str | None = None


def _piece(plan: PlanState, piece: Piece) -> PieceStatus:
    split = plan.split
    state = splits.state_of(split, piece.name)
    delivery = split.deliveries.get(piece.name)
    branch = splits.branch_of(split, piece.name)
    url = delivery.url if delivery else None
    paths = list(map(display_path, piece.paths))
    status = PieceStatus(piece.name, str(state), branch, url, paths, piece.owners, piece.needs)
    if state in (PieceState.OPEN, PieceState.WAITING):
        status.blocked_by = splits.blockers(split, piece)
    if delivery and state is PieceState.OPEN:
        status.waiting_for = [wait.text for wait in waits_of(plan, delivery)]
        status.whose_move = whose_move(plan, delivery)
    elif state is PieceState.WAITING:
        wait = wait_of_the_unopened(plan, piece)
        status.waiting_for = [wait.text]
        status.whose_move = None if status.blocked_by or splits.is_given_away(split) else wait.whose
    return status


def piece_statuses(plan: PlanState) -> list[PieceStatus]:
    """A fork has the pieces of the plan that it forks, and they are shown once it has published them."""
    if not (plan.is_split and plan.is_published):
        return []
    return [_piece(plan, piece) for piece in splits.every_piece(plan.split) if piece.paths]


def blockages(pieces: list[PieceStatus]) -> Iterator[str]:
    for closed in dict.fromkeys(name for piece in pieces for name in piece.blocked_by):
        blocked = [piece.name for piece in pieces if closed in piece.blocked_by]
        yield f"The piece {closed} is closed, which blocks {some(blocked)}."
