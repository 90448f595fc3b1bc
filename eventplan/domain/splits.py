"""How the pieces of a split stand."""

from copy import copy
from enum import StrEnum
from hashlib import sha256

from msgspec.structs import replace

from eventplan.domain.deliveries import DeliveryState
from eventplan.domain.errors import ValidationError, did_you_mean
from eventplan.domain.ids import EMPTY
from eventplan.domain.pieces import Division, Link, Piece
from eventplan.domain.pulls import YOU, Wait
from eventplan.domain.state import PlanState, Split
from eventplan.domain.wording import some

# A pull request lists so many others.
MAX_LINKS = 30
PIECES = "other pieces"


class PieceState(StrEnum):
    # It has no pull request yet.
    WAITING = "waiting"
    OPEN = "open"
    MERGED = "merged"
    CLOSED = "closed"
    REPLACED = "replaced"


_ENDINGS = {
    DeliveryState.MERGED: PieceState.MERGED,
    DeliveryState.CLOSED: PieceState.CLOSED,
    DeliveryState.REPLACED: PieceState.REPLACED,
}


def state_of(split: Split, name: str) -> PieceState:
    delivery = split.deliveries.get(name)
    if name in split.landed:
        return PieceState.MERGED
    if delivery and delivery.url:
        return _ENDINGS.get(delivery.state, PieceState.OPEN)
    if name in split.withdrawn:
        return PieceState.CLOSED
    return PieceState.REPLACED if split.successor else PieceState.WAITING


def having(split: Split, *states: PieceState) -> list[Piece]:
    """Of those that the base does not hold yet."""
    return [piece for piece in split.pieces.values() if state_of(split, piece.name) in states]


def every_piece(split: Split) -> list[Piece]:
    return [*split.landed.values(), *split.pieces.values()]


def unlanded(split: Split) -> list[str]:
    """Those that have merged since the plan's base."""
    merged = (name for name, one in split.deliveries.items() if one.state is DeliveryState.MERGED)
    return [name for name in merged if name not in split.landed]


def unmet_needs(split: Split, piece: Piece) -> list[str]:
    return [
        need
        for need in (*piece.needs, *piece.touches)
        if need in split.pieces and state_of(split, need) is not PieceState.MERGED
    ]


def blockers(split: Split, piece: Piece) -> list[str]:
    """The closed pieces that it needs, however indirectly."""
    needed = unmet_needs(split, piece)
    seen = set(needed)
    for name in needed:
        further = [need for need in unmet_needs(split, split.pieces[name]) if need not in seen]
        seen.update(further)
        needed += further
    return [name for name in needed if state_of(split, name) is PieceState.CLOSED]


def wait_for_others(split: Split, piece: Piece) -> Wait | None:
    if closed := blockers(split, piece):
        return Wait(f"it is blocked, as it needs what was closed: {some(closed)}", YOU)
    needs = unmet_needs(split, piece)
    return Wait(f"it passes the checks only after these have merged: {some(needs)}", PIECES) if needs else None


def is_given_away(split: Split) -> bool:
    """A later run of the same change has its pull requests."""
    return bool(split.successor) or any(one.state is DeliveryState.REPLACED for one in split.deliveries.values())


def yet_to_open(plan: PlanState) -> list[Piece]:
    """Those that will get a pull request with no one's help."""
    split = plan.split
    if split.made is None or is_given_away(split):
        return []
    return [piece for piece in having(split, PieceState.WAITING) if not blockers(split, piece)]


def has_leftovers(plan: PlanState) -> bool:
    """It was amended after the last push of a piece that has merged, or since it was last divided."""
    split = plan.split
    if split.made is None or is_given_away(split) or not plan.has_passed:
        return False
    merged = ((piece, split.deliveries[piece.name].shipped) for piece in having(split, PieceState.MERGED))
    return not plan.is_divided or any(one and one.held and one.held.change != piece.change for piece, one in merged)


def branch_of(split: Split, name: str, stem: str | None = None) -> str:
    delivery = split.deliveries.get(name)
    stem = stem or (split.made.goal.branch if split.made else None)
    return (delivery and delivery.branch) or f"{stem}-{name}"


def find_piece(plan: PlanState, wanted: str) -> Piece:
    """By its name, its branch, its pull request's address, or the one owner, folder or subplan that it is for."""
    split = plan.split
    pieces = every_piece(split)
    if not plan.is_split:
        raise ValidationError(f"plan {plan.id} is not split", "leave --piece out.")
    if not pieces:
        hint = f"`eventplan publish {plan.id}` makes them, and with --dry-run it lists them."
        raise ValidationError(f"plan {plan.id} has no pieces yet", hint)
    for piece in pieces:
        delivery = split.deliveries.get(piece.name)
        if wanted in (piece.name, branch_of(split, piece.name), delivery and delivery.url):
            return piece
    found = [piece for piece in pieces if wanted.rstrip("/") in (*piece.keys, *piece.owners)]
    if len(found) == 1:
        return found[0]
    if found:
        raise ValidationError(f'"{wanted}" has several pieces', f"name one of {some([one.name for one in found])}.")
    hint = did_you_mean(wanted, [piece.name for piece in pieces]) or "`eventplan status` lists them."
    raise ValidationError(f'plan {plan.id} has no piece "{wanted}"', hint)


def links_of(split: Split, piece: Piece) -> tuple[list[Link], int]:
    """Those that it needs come first. Also returns how many are left out."""
    others = [one.name for one in every_piece(split) if one.name != piece.name and one.paths]
    others.sort(key=lambda name: name not in piece.needs)
    links = []
    for name in others[:MAX_LINKS]:
        delivery = split.deliveries.get(name)
        links.append(Link(name=name, url=delivery.url if delivery else None, is_needed=name in piece.needs))
    return links, len(others) - len(links)


def mark_of_links(links: list[Link], more: int) -> str:
    listed = sorted((one.name, one.url or "", one.is_needed) for one in links)
    return sha256(ascii((listed, more)).encode()).hexdigest()[:16]


def seen_by(plan: PlanState, name: str) -> PlanState:
    """The plan as if that piece were its whole result, and had its only pull request. It is for reading."""
    view = copy(plan)
    view.tree = plan.split.pieces[name].tree
    view.deliveries = [one for one in plan.deliveries if one.piece == name]
    own = {one.id for one in view.deliveries}
    view.shipments = [one for one in plan.shipments if one.delivery in own]
    view.split = Split()
    whole = replace(plan.settings.pull_request, split=None, max_files=None)
    view.creation = replace(plan.created, settings=replace(plan.settings, pull_request=whole))
    return view


def division_of(split: Split, keeps_its_pieces: bool) -> Division | None:
    """Without their trees, which are another plan's."""

    def bare(pieces: dict[str, Piece]) -> list[Piece]:
        return [replace(piece, base=EMPTY, tree=EMPTY, change="") for piece in pieces.values()]

    # With no keys, a piece stays only if it proves to be closed.
    pieces = [piece if keeps_its_pieces else replace(piece, keys=[]) for piece in bare(split.pieces)]
    return (
        Division(
            pieces=pieces,
            landed=bare(split.landed),
            landed_by=sorted(split.landed_by),
            withdrawn=sorted(split.withdrawn),
            addenda=dict(split.addenda),
            names=sorted(split.names),
        )
        if split.names
        else None
    )
