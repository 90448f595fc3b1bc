"""Find a smallest set of subplans that breaks a check, by bisecting the merge order."""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from eventplan.domain.commands import Merging
from eventplan.domain.decide.merge_line import combine, relatives
from eventplan.domain.state import PlanState, Subplan

BUDGET_RUNS = 24


class Culprits(NamedTuple):
    names: list[str]
    failed_on_base: bool
    minimal: bool
    runs: int


class _OutOfRunsError(Exception):
    pass


def find_culprits(plan: PlanState, merging: Merging, fails_on: Callable[[str], bool]) -> Culprits:
    """Each round finds the shortest prefix that still fails beside the culprits so far; its last member is one."""
    order = plan.in_merge_order()
    known = {plan.tree: True}

    def fails(subset: list[Subplan]) -> bool:
        names = relatives(plan, subset, "needs").keys() | {sub.name for sub in subset}

        def merged(count: int) -> str | None:
            return combine(merging, plan.base, (sub.result for sub in order[:count] if sub.name in names))

        # A result that was made on top of others, as a rerun's is, may merge only with them: they are its needs too.
        while (tree := merged(len(order))) is None:
            stuck = bisect_left(range(len(order)), True, key=lambda index: merged(index + 1) is None)
            if not (absent := {sub.name for sub in order[:stuck]} - names):
                return False  # only a resolution let these merge
            names.update(absent)
        if tree not in known:
            if len(known) > BUDGET_RUNS:
                raise _OutOfRunsError
            known[tree] = fails_on(tree)
        return known[tree]

    if fails([]):
        return Culprits([], True, True, len(known) - 1)
    found: list[Subplan] = []
    suspects = [sub for sub in order if sub.changes]
    try:
        while suspects and not fails(found):
            passing = 0
            while len(suspects) - passing > 1:
                middle = (passing + len(suspects)) // 2
                if fails(suspects[:middle] + found):
                    suspects = suspects[:middle]
                else:
                    passing = middle
            found.insert(0, suspects.pop())
    except _OutOfRunsError:
        return Culprits([sub.name for sub in suspects + found], False, False, len(known) - 1)
    return Culprits([sub.name for sub in found], False, True, len(known) - 1)
