"""What the end of an attempt means for its subplan: a result, another try, or a failure."""

from typing import TypedDict

from eventplan.domain import events as ev
from eventplan.domain.candidates import Standing
from eventplan.domain.decide import budgets
from eventplan.domain.decide.control import (
    withdraw_spawned,
)
from eventplan.domain.decide.jobs import MAX_CRASHES, Stopping, StopReason, crashed_too_often
from eventplan.domain.decide.reviews import review_job
from eventplan.domain.decide.run import Run
from eventplan.domain.decide.scheduling.board import PROCESSING, Board, Part
from eventplan.domain.decide.scheduling.races import best_of, is_worth_retrying, passed_fact
from eventplan.domain.decide.scheduling.stopping import Canceller
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import BlobId, JobKey, TreeId, Values
from eventplan.domain.news import Ended
from eventplan.domain.subplans import Subplan, SubplanState
from eventplan.domain.work import MAX_SUBPLANS

FIRST_BACKOFF_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 30.0
# An agent that stops short, or meets a rate limit, goes on so often without using a retry. The second waits so long.
STALL_SECONDS = 5.0, 30.0, 180.0
_WAITS = {FailureKind.ASKED: ev.InterruptReason.QUESTION, FailureKind.HELD: ev.InterruptReason.BUDGET}
_STALLS = {
    FailureKind.UNFINISHED: ev.InterruptReason.UNFINISHED,
    FailureKind.RATE_LIMITED: ev.InterruptReason.RATE_LIMIT,
}


class _Ending(TypedDict, total=False):
    attempt: int
    tree: TreeId | None
    output: BlobId | None
    worker: str | None
    standing: Standing | None
    values: Values | None


def backoff_seconds(failures: int) -> float:
    return min(FIRST_BACKOFF_SECONDS * 2.0 ** min(failures - 1, 20), MAX_BACKOFF_SECONDS)


class Endings(Part):
    def __init__(self, run: Run, board: Board, canceller: Canceller) -> None:
        super().__init__(run, board)
        self._canceller = canceller
        # Scored attempts that spawned subplans, until their race is decided.
        self._spawners: dict[JobKey, Ended] = {}
        # Those with an attempt that stopped to wait. The failure of another in its race does not fail them.
        self._paused: dict[str, ev.InterruptReason] = {}

    def review(self, sub: Subplan, worked: ev.AttemptWorked) -> None:
        attempt = sub.attempt(worked.attempt)
        key = JobKey.of_attempt(sub.name, attempt.number)
        job = review_job(key, attempt.start_tree, sub.spec.of(attempt.rival), worked, self._plan.kept_for(sub))
        if job.spec.agent:
            job = job._replace(budget=budgets.allowance(self._run, sub))
        self._running.start(job, self._settings.timeout_of(job.spec))

    def _goes_to_review(self, sub: Subplan, ended: Ended) -> bool:
        """False if it needs none, has had it, or cannot have it now, which is then its failure."""
        if sub.spec.review is None or sub.attempt(ended.key.number).worked:
            return False
        self._board.emit(sub, worked := ended.as_worked(ended.key.number))
        self._warn(ended)
        if sub.spec.review.agent:
            ended.failure = budgets.bar(self._run, sub)
        if ended.failure is None:
            self.review(sub, worked)
        return ended.failure is None

    def _pause(self, sub: Subplan, ended: Ended) -> None:
        """One that stops to wait has not failed."""
        assert ended.failure is not None
        kind = ended.failure.kind
        # It was told what is left of the plan's cap, and has kept to that.
        if kind is FailureKind.UNFINISHED and self._run.purse.key:
            kind = FailureKind.HELD
        if kind is FailureKind.ASKED and (ended.is_a_verdict or not ended.question):
            return
        if kind in _WAITS:
            if ended.question and not sub.trouble.asking:
                self._board.emit(sub, ev.SubplanAsked(kind=ev.WaitKind.QUESTION, text=ended.question))
            self._paused[sub.name] = _WAITS[kind]
            ended.failure = None

    def ended(self, sub: Subplan, key: JobKey, ended: Ended) -> None:
        stopping = self._running.end(ended)
        counts = stopping is None and not ended.lost
        has_passed = counts and ended.failure is None and self.may_spawn(sub, ended)
        if has_passed and self._goes_to_review(sub, ended):
            return
        if has_passed and ended.failure is None:
            if sub.spec.score:
                self._board.emit(sub, passed_fact(ended, key.number))
                self._spawners |= {key: ended} if ended.spawn else {}
                return self._board.offer(sub) if self._race_goes_on(sub, ended, None) else self._end_race(sub)
            self.complete(sub, ended, key.number)
            if sub.race.begun > 1:
                self._running.stop(self._running.attempts_of(sub.name), Stopping(StopReason.BEATEN))
            return
        if counts and sub.state is PROCESSING:
            self._pause(sub, ended)
        ending = _Ending(
            attempt=key.number,
            tree=ended.tree,
            output=ended.output,
            worker=ended.worker,
            standing=ended.standing,
            values=ended.values,
        )
        if sub.state is not PROCESSING or self._race_goes_on(sub, ended, stopping):
            if any(attempt.number == key.number for attempt in sub.running_attempts()):
                kind, error = (None if stopping or ended.lost else ended.failure) or (None, None)
                self._board.emit(sub, ev.AttemptEnded(error=error, kind=kind, **ending))
            self._board.offer(sub)
        elif stopping and stopping.reason is StopReason.CANCEL:
            self._board.emit(sub, ev.SubplanCancelled(error=stopping.message, **ending))
            self._canceller.spread_failure(sub)
        elif stopping:
            stale = stopping.reason is StopReason.STALE
            self.cut_short(sub, ev.InterruptReason.STALE if stale else ev.InterruptReason.INTERRUPT, ending)
        elif ended.lost:
            self.cut_short(sub, ev.InterruptReason.LOST, ending)
        elif ended.failure is None:
            self.cut_short(sub, self._paused.pop(sub.name), ending)
        elif sub.race.passed or sub.name in self._paused:
            self._board.emit(sub, ev.AttemptEnded(error=ended.failure.text, kind=ended.failure.kind, **ending))
            self._end_race(sub)
        elif ended.failure.kind in _STALLS and sub.trouble.stalls < len(STALL_SECONDS):
            if ended.failure.kind is FailureKind.RATE_LIMITED:
                self._board.backing_off[sub.name] = self._run.now + STALL_SECONDS[sub.trouble.stalls]
            self.cut_short(sub, _STALLS[ended.failure.kind], ending)
        else:
            self._fail(sub, ended.failure, ending)
            if ended.runaway:
                self._canceller.end_lineage(sub)

    def _end_race(self, sub: Subplan) -> None:
        if sub.name in self._paused:
            return self.cut_short(sub, self._paused.pop(sub.name), {})
        if sub.race.begun < sub.spec.racers:
            return self.cut_short(sub, ev.InterruptReason.INTERRUPT, {})
        key, ended = best_of(sub)
        self.complete(sub, self._spawners.pop(key, ended), key.number)

    def _race_goes_on(self, sub: Subplan, ended: Ended, stopping: Stopping | None) -> bool:
        """False if this attempt is the last, and decides for the subplan."""
        more = stopping is None and sub.race.begun < sub.spec.racers
        return bool(self._running.attempts_of(sub.name)) or (
            more and not (self._board.halted or self._run.interrupted or ended.lost)
        )

    def crashed(self, sub: Subplan, salvaged: dict[JobKey, TreeId]) -> None:
        ending = _Ending()
        for attempt in sub.running_attempts():
            if tree := salvaged.get(JobKey.of_attempt(sub.name, attempt.number)):
                if ending:
                    self._board.emit(sub, ev.AttemptEnded(error=None, **ending))
                ending = _Ending(attempt=attempt.number, tree=tree)
        self.cut_short(sub, ev.InterruptReason.CRASH, ending)

    def cut_short(self, sub: Subplan, reason: ev.InterruptReason, ending: _Ending) -> None:
        self._paused.pop(sub.name, None)
        victim = {ev.InterruptReason.CRASH: "runner", ev.InterruptReason.LOST: "worker"}.get(reason)
        if victim and sub.trouble.crashes + 1 >= MAX_CRASHES:
            kind, error = crashed_too_often(victim, "this subplan")
            if not ending:
                blamed = sub.running_attempts()
                if not blamed and not sub.race.passed:
                    blamed = sub.attempts
                if blamed:
                    ending = _Ending(attempt=blamed[-1].number)
            self._board.emit(sub, ev.SubplanErrored(error=error, kind=kind, **ending))
            self._canceller.spread_failure(sub)
        else:
            self._board.emit(sub, ev.SubplanInterrupted(reason=reason, **ending))

    def _fail(self, sub: Subplan, failure: Failure, ending: _Ending) -> None:
        self._board.emit(sub, ev.SubplanErrored(error=failure.text, kind=failure.kind, **ending))
        retries = self._settings.max_retries if sub.spec.max_retries is None else sub.spec.max_retries
        if is_worth_retrying(sub, failure) and sub.trouble.failures <= retries and not self._board.halted:
            is_limited = failure.kind is FailureKind.RATE_LIMITED
            seconds = STALL_SECONDS[-1] if is_limited else backoff_seconds(sub.trouble.failures)
            self._board.backing_off[sub.name] = self._run.now + seconds
            self._board.emit(sub, ev.SubplanRetried(reason=ev.RetryReason.FAILURE))
        elif sub.has_landed and sub.revision and not sub.kept and not self._board.halted:
            self._fall_back(sub)
        else:
            self._canceller.spread_failure(sub)

    def _fall_back(self, sub: Subplan) -> None:
        """A command such as `git mv` cannot run on a base that has some of its work already."""
        self._board.emit(sub, ev.SubplanCarried())
        self._board.line.completed(sub)
        warning = f'"{sub.name}" failed to run again after some of its files had landed, so its earlier result stands.'
        if warning not in self._plan.notices.warnings:
            self._run.emit(ev.WarningRaised(message=warning))

    def may_spawn(self, sub: Subplan, ended: Ended) -> bool:
        """If not, that becomes the attempt's failure."""
        subplans = self._plan.subplans
        for name, _, _ in ended.spawned:
            known = subplans.get(name)
            if known and known.state is not SubplanState.WITHDRAWN and known.parent != sub.name:
                why = f'EVENTPLAN_SPAWN: the plan already has another subplan named "{name}"'
                ended.failure = Failure.because(FailureKind.INVALID, why)
        if ended.spawned and len(subplans) + len(ended.spawned) > MAX_SUBPLANS:
            why = f"EVENTPLAN_SPAWN: more than the limit of {MAX_SUBPLANS:,} subplans"
            ended.failure = Failure.because(FailureKind.INVALID, why)
            ended.runaway = True
        return ended.failure is None

    def complete(self, sub: Subplan, ended: Ended, attempt: int | None) -> None:
        self._paused.pop(sub.name, None)
        if sub.revision:  # what an earlier result spawned may still be in the plan
            self._board.record(withdraw_spawned(self._plan, sub))
        base = ended.base or sub.start_tree
        key = ended.reuse_key
        spawn = ended.spawn
        output = ended.output
        fact: ev.Fact
        if ended.source and key:
            fact = ev.SubplanReused(
                base=base,
                tree=ended.tree,
                output=output,
                key=key,
                spawn=spawn,
                source=ended.source,
                kept=ended.kept,
                rival=ended.rival,
                values=ended.values,
                agents=list(ended.agents),
                rewritten=ended.rewritten,
            )
        else:
            fact = ev.SubplanCompleted(
                attempt=attempt,
                base=base,
                tree=ended.tree or base,
                output=output,
                worker=ended.worker,
                key=key,
                spawn=spawn,
                tool_calls=ended.tool_calls,
                rival=sub.attempt(attempt).rival,
                standing=ended.standing,
                values=ended.values,
                kept=ended.kept,
                rewritten=ended.rewritten,
            )
        self._board.emit(sub, fact)
        self._board.line.completed(sub)
        self._warn(ended)
        if ended.spawned:
            self._board.adopt(sub, ended.spawned)

    def _warn(self, ended: Ended) -> None:
        for warning in ended.warnings:
            if warning not in self._plan.notices.warnings:
                self._run.emit(ev.WarningRaised(message=warning))
