"""Finding the order in which pieces can land, with few runs of the checks.

Pieces that pass alone are settled. One that passes with all the settled ones is settled next, and bisection finds which
of them it needs. What is left when none does needs each other, and is joined.
"""

from itertools import combinations

from msgspec.structs import replace

from eventplan.domain.decide.checks import judge_all
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.effects import Compose, OpenWorkers
from eventplan.domain.errors import PlanError
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import TreeId
from eventplan.domain.moves import command
from eventplan.domain.pieces import Piece
from eventplan.domain.state import PlanState

# A search checks at most so many trees for each piece, and so many more.
TREES_PER_PIECE = 5
SPARE_TREES = 40
# Among so few pieces, each pair is tried.
MAX_PAIRED = 8


class _SpentError(Exception):
    pass


def _is_telling(plan: PlanState, check: str, tree: TreeId) -> bool:
    """Half a change may well make a test hang."""
    if (verdict := plan.verdicts.get(tree, {}).get(check)) is None:
        return False
    kind = verdict.check.kind
    return kind in (None, FailureKind.TIMEOUT) or Failure(kind or FailureKind.OTHER, "").is_conclusive


def is_known_to_fail(plan: PlanState, tree: TreeId) -> bool:
    return any(_is_telling(plan, check, tree) for check in plan.unproven_on(tree))


def passing(run: Run, trees: list[TreeId]) -> Flow[list[bool]]:
    plan = run.plan
    for check in plan.settings.checks:
        unknown = (tree for tree in dict.fromkeys(trees) if not _is_telling(plan, check, tree))
        if not (due := [tree for tree in unknown if not is_known_to_fail(plan, tree)]):
            continue
        yield from run.ask(OpenWorkers(plan.origin))
        run.log_goal()
        yield from judge_all(run, [(check, tree) for tree in due])
        for tree in due:
            if not _is_telling(plan, check, tree):
                why = (plan.verdicts[tree][check].check.error or "").partition("\n")[0]
                raise PlanError(f"a check could not run on a piece: {why}", f"run `{command('publish', plan)}` again.")
    return [not plan.unproven_on(tree) for tree in trees]


class _Search:
    def __init__(self, run: Run, pieces: list[Piece], closed: set[str]) -> None:
        self._run = run
        self._closed = closed
        self._allowed = TREES_PER_PIECE * len(pieces) + SPARE_TREES
        self._tried: set[TreeId] = set()
        self._left = [replace(piece, needs=[]) for piece in pieces]
        # Each after all that it needs.
        self._settled: dict[str, Piece] = {}
        self._last_needs: list[str] = []

    def order(self) -> Flow[list[Piece]]:
        try:
            yield from self._settle_all()
        except _SpentError:
            # They pass with all the others, as that is the whole result.
            self._settle((yield from self._joined(self._left)), list(self._settled))
        return list(self._settled.values())

    def _settle_all(self) -> Flow[None]:
        verdicts = yield from self._pass([[piece] for piece in self._left])
        for piece in [piece for piece, passes in zip(self._left, verdicts, strict=True) if passes]:
            self._settle(piece, [])
        if not (self._settled or (yield from self._pass([[]]))[0]):
            raise _SpentError  # checks that fail on the base too, as a linter's do, pass only on the whole
        while self._left:
            known = list(self._settled.values())
            verdicts = yield from self._pass([[*known, piece] for piece in self._left])
            ready = [piece for piece, passes in zip(self._left, verdicts, strict=True) if passes]
            for piece in ready or [(yield from self._joined((yield from self._knot())))]:
                self._settle(piece, (yield from self._needs_of(piece, known)))

    def _settle(self, piece: Piece, needs: list[str]) -> None:
        self._settled[piece.name] = replace(piece, needs=[*piece.needs, *needs])
        self._left = [one for one in self._left if one.name != piece.name]

    def _pass(self, groups: list[list[Piece]]) -> Flow[list[bool]]:
        trees = []
        for group in groups:
            trees.append((yield from self._run.ask(Compose(group))).tree)
        if len(self._tried.union(trees)) > self._allowed:
            raise _SpentError
        self._tried.update(trees)
        return (yield from passing(self._run, trees))

    def _knot(self) -> Flow[list[Piece]]:
        """As few as can be found that pass together."""
        known = list(self._settled.values())
        knot = list(self._left)
        if len(knot) > MAX_PAIRED:
            knot = yield from self._peeled(known, knot)
        if len(knot) > MAX_PAIRED:
            return knot
        for pair in combinations(knot, 2):
            if (yield from self._pass([[*known, *pair]]))[0]:
                return list(pair)
        return (yield from self._peeled(known, knot))

    def _peeled(self, known: list[Piece], knot: list[Piece]) -> Flow[list[Piece]]:
        """Without those that the others do not need."""
        size = 0
        while size != (size := len(knot)):
            for piece in list(knot):
                rest = [one for one in knot if one is not piece]
                if len(rest) > 1 and (yield from self._pass([[*known, *rest]]))[0]:
                    knot = rest
        return knot

    def _joined(self, knot: list[Piece]) -> Flow[Piece]:
        """A piece that was closed stays so, and the others need it. The branch that has people's commits is kept."""
        deliveries = self._run.plan.split.deliveries
        living = [piece for piece in knot if piece.name not in self._closed] or knot[-1:]
        closed = [piece for piece in knot if piece not in living]
        for piece in closed:
            self._settle(piece, [])
        living.sort(key=lambda one: 2 if (own := deliveries.get(one.name)) is None else 1 - own.grows)
        joined = replace((yield from self._run.ask(Compose(living))), needs=[piece.name for piece in closed])
        self._left = [joined, *(piece for piece in self._left if piece not in living)]
        return joined

    def _with_their_needs(self, names: list[str]) -> list[Piece]:
        wanted = set(names)
        for piece in reversed(self._settled.values()):
            if piece.name in wanted:
                wanted.update(piece.needs)
        return [piece for piece in self._settled.values() if piece.name in wanted]

    def _needs_of(self, piece: Piece, known: list[Piece]) -> Flow[list[str]]:
        """It passes with all of `known`. Many pieces often need the same one, so the last answer is tried first."""

        def passes_with(names: list[str]) -> Flow[bool]:
            return (yield from self._pass([[*self._with_their_needs([*piece.needs, *names]), piece]]))[0]

        names = [one.name for one in known]
        found: list[str] = []
        try:
            if self._last_needs and (yield from passes_with(self._last_needs)):
                names = [one.name for one in self._with_their_needs(self._last_needs)]
            while names and not (yield from passes_with(found)):
                low = 1
                while low < len(names):
                    middle = (low + len(names)) // 2
                    if (yield from passes_with([*names[:middle], *found])):
                        del names[middle:]
                    else:
                        low = middle + 1
                found.append(names.pop())
        except _SpentError:
            return [*names, *found]
        self._last_needs = found
        return found


def in_order(run: Run, pieces: list[Piece], closed: set[str]) -> Flow[list[Piece]]:
    return _Search(run, pieces, closed).order()
