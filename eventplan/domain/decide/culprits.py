"""Find each smallest set of subplans that breaks a check, by bisecting the merge order."""

from contextlib import suppress
from operator import attrgetter

from eventplan.domain import events as ev
from eventplan.domain.candidates import Candidate
from eventplan.domain.decide.abreast import side_by_side
from eventplan.domain.decide.checks import may_go_abreast, run_check
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.effects import Evaluate
from eventplan.domain.ids import BlobId, TreeId
from eventplan.domain.subplans import Subplan

# The most runs of the check, for one set of culprits and for all.
BUDGET_RUNS = 24
TOTAL_RUNS = 240
_MAX_ABREAST = 17
_WORTH_A_SHORT_CUT = 4


class _UnknownError(Exception):
    """A subset has no answer: it does not merge, its check did not finish, or the budget is spent."""


class _Search:
    def __init__(self, run: Run, command: str) -> None:
        self._run = run
        self._command = command
        self._plan = run.plan
        self._order = run.plan.in_merge_order()
        self._fails = {(run.plan.tree, *(sub.name for sub in self._order if sub.kept)): True}
        self.runs = 0
        self.outputs: dict[frozenset[str], BlobId | None] = {}
        self._budget = BUDGET_RUNS
        self.suspects = [sub for sub in self._order if sub.changes or sub.kept]
        # The present round's, and the earlier rounds' with all that cannot do without those.
        self.found: list[Subplan] = []
        self._set_aside: set[str] = set()
        self._needs_builds = False

    def _tree_of(self, subset: list[Subplan]) -> Flow[TreeId]:
        plan = self._plan
        names = {sub.name for sub in (*subset, *plan.ancestors(subset))}
        while True:
            chosen = [sub for sub in self._order if sub.name in names and sub.name not in self._set_aside]
            revisions = [sub.revision for sub in chosen if sub.revision]
            tree, _, stuck = yield from self._run.ask(
                Evaluate(Candidate(plan.base, revisions, plan.settling.resolutions))
            )
            if stuck is None:
                return tree
            # A result that was made on top of others, as a rerun's is, may merge only with them: it needs them too.
            earlier = {sub.name for sub in self._order if sub.turn.merged < chosen[stuck].turn.merged}
            if absent := earlier - names - self._set_aside:
                names |= absent
            elif earlier & self._set_aside:
                self._leave_out([chosen[stuck]])
            else:
                raise _UnknownError

    def _leave_out(self, subs: list[Subplan]) -> None:
        self._set_aside |= {sub.name for sub in (*subs, *self._plan.descendants(subs))}

    def fails(self, subset: list[Subplan]) -> Flow[bool]:
        tree = yield from self._tree_of(subset)
        names = {sub.name for sub in (*subset, *self._plan.ancestors(subset))} - self._set_aside
        builders = [sub for sub in self._order if sub.kept and (self._needs_builds or sub.name in names)]
        if (files := (tree, *(sub.name for sub in builders))) not in self._fails:
            if self.runs >= self._budget:
                raise _UnknownError
            self.runs += 1
            ended = yield from run_check(self._run, self._command, tree, builders)
            failure = ended.failure
            if failure and not failure.is_conclusive:
                raise _UnknownError
            self._fails[files] = failure is not None
            self.outputs[frozenset(sub.name for sub in subset)] = ended.output
        return self._fails[files]

    def _passing(self, trees: list[TreeId]) -> Flow[list[bool]]:
        """Side by side. Each outcome is only a hint, as they may share a port."""
        unknown = [tree for tree in dict.fromkeys(trees) if (tree,) not in self._fails]
        self.runs += len(unknown)
        checks = [run_check(self._run, self._command, tree, []) for tree in unknown]
        for tree, ended in zip(unknown, (yield from side_by_side(checks, len(checks))), strict=True):
            if ended.failure is None:
                self._fails[tree,] = False
        return [self._fails.get((tree,)) is False for tree in trees]

    def _tree_without(self, sub: Subplan) -> Flow[TreeId]:
        try:
            self._leave_out([sub])
            return (yield from self._tree_of([one for one in self.suspects if one.name not in self._set_aside]))
        finally:
            self._set_aside = set()

    def _likeliest(self, width: int) -> Flow[Subplan | None]:
        """One without which the check passes. Each round tries `width` prefixes, and the last leaves each one out."""
        window = self.suspects
        base = [self._plan.base]
        while len(window) + len(base) > width:
            parts = width + 1 - len(base)
            cuts = [len(window) * number // parts for number in range(1, parts)]
            prefixes = []
            for cut in cuts:
                prefixes.append((yield from self._tree_of(self.suspects[: self.suspects.index(window[cut])])))
            passes = yield from self._passing([*prefixes, *base])
            if base and not passes.pop():
                return None
            base = []
            start = max((cut for cut, has_passed in zip(cuts, passes, strict=True) if has_passed), default=0)
            window = window[start : next((cut for cut in cuts if cut > start), len(window))]
        rests = []
        for sub in window:
            rests.append((yield from self._tree_without(sub)))
        passes = yield from self._passing([*rests, *base])
        if base and not passes.pop():
            return None
        return next((sub for sub in reversed(window) if passes[window.index(sub)]), None)

    def take_a_short_cut(self) -> Flow[None]:
        """Most often one subplan is guilty, and a few rounds of checks side by side show that."""
        width = min(self._plan.settings.max_parallel, _MAX_ABREAST)
        if len(self.suspects) < _WORTH_A_SHORT_CUT or width < 2 or self._plan.keeps or not may_go_abreast(self._run):
            return
        known = dict(self._fails)
        is_borne_out = False
        with suppress(_UnknownError):
            suspect = yield from self._likeliest(width)
            self._budget = self.runs + BUDGET_RUNS
            if suspect and (yield from self.fails([suspect])):
                self.suspects = [suspect]
                is_borne_out = True
        if not is_borne_out:
            # A tree may have passed against the server that another had started.
            self._fails = known
        self._budget = self.runs + BUDGET_RUNS

    def fails_on_base(self) -> Flow[bool]:
        """A check may need what a subplan builds. Every subset then gets that, built from its own files."""
        if not (yield from self.fails([])):
            return False
        self._needs_builds = any(sub.kept for sub in self._order)
        return (yield from self.fails([]))

    def narrow(self) -> Flow[None]:
        """Each turn finds the shortest prefix that still fails beside the culprits so far; its last member is one."""
        while self.suspects and not (yield from self.fails(self.found)):
            passing = 0
            while len(self.suspects) - passing > 1:
                middle = (passing + len(self.suspects)) // 2
                if (yield from self.fails(self.suspects[:middle] + self.found)):
                    self.suspects = self.suspects[:middle]
                else:
                    passing = middle
            self.found.insert(0, self.suspects.pop())

    def has_more(self) -> Flow[bool]:
        """Whether the check still fails without those that were found. If so, the next round looks among the rest."""
        self._leave_out(self.found)
        self._budget = min(self.runs + BUDGET_RUNS, TOTAL_RUNS)
        self.found = []
        self.suspects = [sub for sub in self._order if (sub.changes or sub.kept) and sub.name not in self._set_aside]
        try:
            return bool(self.suspects) and (yield from self.fails(self.suspects))
        except _UnknownError:  # nothing is known against the rest
            return False


def find_culprits(run: Run, command: str) -> Flow[ev.CulpritsFound]:
    search = _Search(run, command)
    on_base = False
    minimal = True
    culprits: list[Subplan] = []
    last: list[str] = []
    output = None
    try:
        yield from search.take_a_short_cut()
        on_base = yield from search.fails_on_base()
        while not on_base:
            yield from search.narrow()
            if not culprits:
                output = search.outputs.get(frozenset(sub.name for sub in search.found))
            culprits += search.found
            last += [sub.name for sub in search.found[-1:]]
            if not (search.found and (yield from search.has_more())):
                break
    except _UnknownError:
        culprits = culprits + search.suspects + search.found
        minimal = False
    names = [sub.name for sub in sorted(culprits, key=attrgetter("turn.merged"))]
    return ev.CulpritsFound(
        command=command,
        culprits=names,
        failed_on_base=on_base,
        minimal=minimal,
        runs=search.runs,
        last=last,
        output=output,
    )
