"""Find a smallest set of subplans that breaks a check, by bisecting the merge order."""

from eventplan.domain import events as ev
from eventplan.domain.candidates import Candidate
from eventplan.domain.decide.checks import run_check
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.effects import Evaluate
from eventplan.domain.ids import TreeId
from eventplan.domain.state import Subplan

BUDGET_RUNS = 24


class _UnknownError(Exception):
    """A subset has no answer: it does not merge, its check did not finish, or the budget is spent."""


class _Search:
    def __init__(self, run: Run, command: str) -> None:
        self._run, self._command, self._plan = run, command, run.plan
        self.order = run.plan.in_merge_order()
        self._fails = {(run.plan.tree, *(one.tree for one in run.plan.kept_for(None))): True}
        self.runs = 0

    def _tree_of(self, subset: list[Subplan]) -> Flow[TreeId]:
        plan = self._plan
        names = {sub.name for sub in (*subset, *plan.ancestors(subset))}
        while True:
            chosen = [sub for sub in self.order if sub.name in names]
            revisions = [sub.revision for sub in chosen if sub.revision]
            tree, _, stuck = yield from self._run.ask(Evaluate(Candidate(plan.base, revisions, plan.resolutions)))
            if stuck is None:
                return tree
            # A result that was made on top of others, as a rerun's is, may merge only with them: it needs them too.
            if not (absent := {sub.name for sub in self.order if sub.merged < chosen[stuck].merged} - names):
                raise _UnknownError
            names |= absent

    def fails(self, subset: list[Subplan]) -> Flow[bool]:
        tree, names = (yield from self._tree_of(subset)), {sub.name for sub in (*subset, *self._plan.ancestors(subset))}
        kept = tuple(sub.kept for sub in self.order if sub.kept and sub.name in names)
        if (files := (tree, *(one.tree for one in kept))) not in self._fails:
            if self.runs >= BUDGET_RUNS:
                raise _UnknownError
            self.runs += 1
            failure = (yield from run_check(self._run, self._command, tree, kept)).failure
            if failure and not failure.is_conclusive:
                raise _UnknownError
            self._fails[files] = failure is not None
        return self._fails[files]


def find_culprits(run: Run, command: str) -> Flow[ev.CulpritsFound]:
    """Each round finds the shortest prefix that still fails beside the culprits so far; its last member is one."""
    search, on_base, minimal = _Search(run, command), False, True
    found: list[Subplan] = []
    suspects = [sub for sub in search.order if sub.changes or sub.kept]
    try:
        on_base = yield from search.fails([])
        while suspects and not (yield from search.fails(found)):
            passing = 0
            while len(suspects) - passing > 1:
                middle = (passing + len(suspects)) // 2
                if (yield from search.fails(suspects[:middle] + found)):
                    suspects = suspects[:middle]
                else:
                    passing = middle
            found.insert(0, suspects.pop())
    except _UnknownError:
        found, minimal = suspects + found, False
    names = [sub.name for sub in found]
    return ev.CulpritsFound(command=command, culprits=names, failed_on_base=on_base, minimal=minimal, runs=search.runs)
