"""The parts into which a result is split, as the log keeps them."""

from eventplan.domain.ids import EMPTY, TreeId
from eventplan.domain.work import Value

MAX_PIECES = 1000


class Piece(Value, frozen=True, kw_only=True):
    """Some files of a result. `tree` is `base` with only those changed, and `change` hashes what happens to them."""

    name: str
    # The owners, folders or subplans whose further files it would get.
    keys: list[str]
    paths: list[str]
    owners: list[str] = []
    base: TreeId = EMPTY
    tree: TreeId = EMPTY
    change: str = ""
    # The pieces without which the checks fail on it.
    needs: list[str] = []
    # The closed pieces whose files someone has changed on this one's branch.
    touches: list[str] = []


class Division(Value, frozen=True, kw_only=True):
    """What a fork takes over from a split."""

    pieces: list[Piece]
    landed: list[Piece]
    landed_by: list[str]
    withdrawn: list[str]
    addenda: dict[str, str]
    # Every name that has been used, as each has had a branch.
    names: list[str]


class Link(Value, frozen=True, kw_only=True):
    """Another piece, as a pull request lists it."""

    name: str
    url: str | None
    is_needed: bool
