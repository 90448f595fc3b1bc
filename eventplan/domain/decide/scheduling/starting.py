"""Starting attempts, as far as there are slots."""

import heapq

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.continuing import predecessor, unreviewed
from eventplan.domain.decide import budgets
from eventplan.domain.decide.run import Run
from eventplan.domain.decide.scheduling.board import PROCESSING, QUEUED, Board, Part
from eventplan.domain.decide.scheduling.ending import Endings
from eventplan.domain.decide.scheduling.formalities import Formalities
from eventplan.domain.decide.scheduling.merge_line import (
    starting_candidate,
)
from eventplan.domain.decide.scheduling.merging import Merges
from eventplan.domain.decide.scheduling.stopping import Canceller
from eventplan.domain.effects import PrepareStart, RunJob, Start
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import JobKey, TreeId
from eventplan.domain.news import Ended
from eventplan.domain.subplans import Subplan
from eventplan.domain.values import filled_spec, too_large
from eventplan.domain.work import Mode

# A subplan that was running at this many crashes runs alone, so that the next crash shows whose fault it is.
SUSPECT_CRASHES = 2


class Starts(Part):
    def __init__(self, run: Run, board: Board, endings: Endings, merges: Merges, canceller: Canceller) -> None:
        super().__init__(run, board)
        self._endings = endings
        self._merges = merges
        self._canceller = canceller
        self._formalities = Formalities(run, board, endings, canceller)
        self._sequential = run.plan.settings.mode is Mode.SEQUENTIAL
        self._alone: str | None = None
        # Each subplan whose start has been asked for, with the plan's version then.
        self.preparing: dict[str, int] = {}

    def start_next(self) -> bool:
        if self._alone and not (self._running or self.preparing):
            self._alone = None
        if self._board.halted or self._alone or len(self._running) + len(self.preparing) >= self._settings.max_parallel:
            return False
        if self._run.awaits_a_slot:
            return False
        if self._merges.current and self._merges.current.turn.on_top:
            return False  # what others start from depends on whether it has merged
        head = self._board.line.head()
        if head and (self._sequential or head.turn.on_top) and self._can_start(head):
            return self._start(head)
        while self._board.ready:
            sub = self._plan.subplans[heapq.heappop(self._board.ready)[1]]
            if not (self._sequential or sub.turn.on_top) and self._can_start(sub):
                if not (self._merges.current and self._merges.current.name in sub.needs):
                    return self._start(sub)
                self._merges.behind.append(sub)
        return False

    def _can_start(self, sub: Subplan) -> bool:
        if sub.state is PROCESSING:
            more = sub.race.begun < sub.spec.racers
            return more and not any(map(self._running.get, self._running.attempts_of(sub.name)))
        if sub.state is not QUEUED or self._board.unmet[sub.name] or sub.name in self._board.backing_off:
            return False
        line = self._board.line
        # A repair or an addendum lies on top of all the others.
        if line.is_waiting(sub) or (sub.is_added and (line.held or self._plan.waiting())):
            return False
        return sub.name not in self.preparing and not (sub.attempts and self._running.attempts_of(sub.name))

    def _start(self, sub: Subplan) -> bool:
        if sub.trouble.crashes >= SUSPECT_CRASHES:
            if self._running or self.preparing:
                self._board.offer(sub)
                return False
            self._alone = sub.name
        if sub.state is PROCESSING:
            self._race(sub)
            return True
        if failure := self._refusal(sub):
            self._canceller.fail_unstarted(sub, failure)
            return True
        candidate = starting_candidate(self._plan, sub)
        look_up = bool(sub.spec.cache or self._plan.created.fork) and not sub.spec.is_a_formality
        if candidate.revisions or candidate.pending or look_up or sub.spec.approve is not None:
            self.preparing[sub.name] = self._plan.version
            self._run.effects.append(PrepareStart(sub.name, sub.spec, candidate, look_up, self._plan.kept_for(sub)))
        else:
            self._begin(sub, candidate.base)
        return True

    def _refusal(self, sub: Subplan) -> Failure | None:
        """It gets its values on the way."""
        if rejection := sub.trouble.rejection:
            return Failure.because(FailureKind.REJECTED, f"{rejection.user} rejected it: {rejection.text}")
        if self._plan.has_values or sub.spec.late:
            spec = filled_spec(self._plan, sub)
            if why := too_large(spec):
                return Failure.because(FailureKind.INVALID, why).with_hint("pass it in a file instead.")
            if spec != sub.spec:
                self._board.emit(sub, ev.SubplanFilled(spec=spec))
        return None

    def _bar(self, sub: Subplan, tree: TreeId, rivals: list[str | None]) -> Failure | None:
        """What keeps these from starting, if any would start an agent."""
        review = sub.spec.review
        for rival in rivals:
            performer = review if review and unreviewed(sub, rival, tree) else sub.spec.of(rival)
            if performer.agent:
                return budgets.bar(self._run, sub)
        return None

    def _race(self, sub: Subplan) -> None:
        rival = sub.next_rival(sub.start_tree)
        if not self._bar(sub, sub.start_tree, [rival]):
            self._launch(sub, ev.AttemptRaced(attempt=len(sub.attempts) + 1, tree=sub.start_tree, rival=rival), None)
        elif not self._running.attempts_of(sub.name):
            self._endings.cut_short(sub, ev.InterruptReason.BUDGET, {})

    def prepared(self, question: PrepareStart, start: Start) -> None:
        plan = self._plan
        sub = self._plan.subplans[question.subplan]
        asked_at = self.preparing.pop(sub.name)
        if self._run.interrupted or not self._can_start(sub):
            return
        if asked_at != plan.version and (starting_candidate(plan, sub), sub.spec) != (
            question.candidate,
            question.spec,
        ):
            self._board.offer(sub)
        elif start.tree is None:
            self._board.emit(sub, ev.SubplanDeferred())
        elif sub.spec.approve is not None and sub.spec.each is None:
            self._formalities.pass_or_ask(sub, start.tree, start)
        elif start.reused and self._endings.may_spawn(sub, start.reused):
            self._endings.complete(sub, start.reused, None)
        else:
            self._begin(sub, start.tree)

    def _begin(self, sub: Subplan, tree: TreeId) -> None:
        if sub.spec.each is not None:
            return self._formalities.fan_out(sub, tree)
        failure = self._bar(sub, tree, [*sub.spec.rival_names] or [None]) if sub.spec.uses_an_agent else None
        if failure:
            return self._stop_at_a_cap(sub, failure)
        cause = max([sub.version, *(self._plan.subplans[need].turn.ended for need in sub.needs)])
        started = ev.SubplanStarted(attempt=len(sub.attempts) + 1, tree=tree, rival=sub.next_rival(tree))
        if sub.spec.addendum:
            self._board.emit(sub, started, cause)
            self._endings.complete(sub, Ended(JobKey.of_attempt(sub.name, started.attempt)), started.attempt)
        else:
            self._launch(sub, started, cause)

    def _stop_at_a_cap(self, sub: Subplan, failure: Failure) -> None:
        if failure.kind is FailureKind.HELD:
            return self._board.hold(sub, failure.message.partition("\n")[0])
        if last := sub.attempts and sub.attempts[-1].failure:
            why, _, hint = failure.message.partition("\nHint: ")
            failure = Failure.because(failure.kind, f"{why}, and its last attempt failed: {last.text}").with_hint(hint)
        self._canceller.fail_unstarted(sub, failure)

    def _launch(self, sub: Subplan, fact: ev.SubplanStarted | ev.AttemptRaced, cause: int | None) -> None:
        earlier = predecessor(sub, fact.rival, fact.tree)
        worked = earlier.worked if earlier and earlier is unreviewed(sub, fact.rival, fact.tree) else None
        self._board.emit(sub, replace(fact, continues=earlier.number) if earlier else fact, cause)
        if worked:
            self._board.emit(sub, worked := replace(worked, attempt=fact.attempt))
            self._endings.review(sub, worked)
        else:
            spec = sub.spec.of(fact.rival)
            budget = budgets.allowance(self._run, sub) if spec.agent else None
            key = JobKey.of_attempt(sub.name, fact.attempt)
            start = earlier.tree if earlier else None
            job = RunJob(key, fact.tree, spec, self._plan.kept_for(sub), start, budget=budget)
            self._running.start(job, self._settings.timeout_of(spec))
        if sub.spec.rivals or sub.spec.attempts_in_parallel > 1:
            self._board.offer(sub)
