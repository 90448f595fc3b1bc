"""What the events of a split do to it."""

from eventplan.domain import events as ev
from eventplan.domain.pieces import Division, Piece
from eventplan.domain.state import PlanState, Split


def fold_split(plan: PlanState, fact: ev.ResultSplit | ev.PiecesLanded | ev.PiecesWithdrawn) -> None:
    split = plan.split
    match fact:
        case ev.ResultSplit():
            split.made = fact
            split.of = plan.base, plan.tree
            split.pieces = {piece.name: piece for piece in fact.pieces}
            split.names.update(split.pieces)
            split.pins = []
        case ev.PiecesLanded():
            _land(split, [as_merged(split, name) for name in fact.names])
        case ev.PiecesWithdrawn(successor=str()):
            split.successor = fact.successor
        case ev.PiecesWithdrawn():
            split.withdrawn.update(fact.names)


def as_merged(split: Split, name: str) -> Piece:
    """It may have gained files since its last push, and those have not landed."""
    shipped = split.deliveries[name].shipped
    return (shipped and shipped.held) or split.pieces.get(name) or Piece(name=name, keys=[], paths=[])


def _land(split: Split, pieces: list[Piece]) -> None:
    for piece in pieces:
        split.pieces.pop(piece.name, None)
        split.landed[piece.name] = piece
    split.landed_paths = split.landed_paths.union(*(piece.paths for piece in pieces))


def inherit(split: Split, division: Division) -> None:
    split.pieces = {piece.name: piece for piece in division.pieces}
    split.names = set(division.names)
    split.withdrawn = set(division.withdrawn)
    split.landed_by = set(division.landed_by)
    split.addenda = dict(division.addenda)
    _land(split, division.landed)
