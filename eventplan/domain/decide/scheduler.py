"""The scheduler: which subplan starts, stops or merges next, until nothing more can."""

import heapq
from collections.abc import Sequence
from typing import TypedDict

from eventplan.domain import events as ev
from eventplan.domain.candidates import Merge, Standing
from eventplan.domain.commands import Answer, Command
from eventplan.domain.decide.control import (
    ON_REQUEST,
    Steps,
    close_lost_races,
    leave_out,
    run_again,
    to_cancel,
    withdraw_spawned,
)
from eventplan.domain.decide.jobs import MAX_CRASHES, Stopping, StopReason, crashed_too_often
from eventplan.domain.decide.merge_line import (
    MergeLine,
    amendment_conflicts,
    attributed,
    chosen_before,
    merged_fact,
    starting_candidate,
)
from eventplan.domain.decide.races import best_of, is_worth_retrying, passed_fact
from eventplan.domain.decide.run import CancelledError, Flow, HaltError, Run
from eventplan.domain.effects import Carry, CarryAmendment, MergeRevision, PrepareStart, RunJob, Start
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import BlobId, JobKey, TreeId
from eventplan.domain.news import Ended, Reported
from eventplan.domain.requests import Cancel
from eventplan.domain.state import FAILED, UNFINISHED, Subplan, SubplanState, is_within
from eventplan.domain.work import MAX_SUBPLANS, Mode, OnConflict

FIRST_BACKOFF_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 30.0
# A subplan that was running at this many crashes runs alone, so that the next crash shows whose fault it is.
SUSPECT_CRASHES = 2
QUEUED = SubplanState.QUEUED
PROCESSING = SubplanState.PROCESSING
COMPLETE = SubplanState.COMPLETE
WITHDRAWN = SubplanState.WITHDRAWN
_NOTHING_CHANGED = ev.SubplanMerged(changes={}, discarded=[])


class _Ending(TypedDict, total=False):
    attempt: int
    tree: TreeId | None
    output: BlobId | None
    worker: str | None
    standing: Standing | None


def backoff_seconds(failures: int) -> float:
    return min(FIRST_BACKOFF_SECONDS * 2.0 ** min(failures - 1, 20), MAX_BACKOFF_SECONDS)


def run_subplans(run: Run) -> Flow[None]:
    scheduler = _Scheduler(run)
    commands: Sequence[Command] = [Cancel()] if run.cancelled else []
    while scheduler.step(commands):
        commands = yield
    run.alarms.pop(scheduler, None)
    run.stop_if_interrupted()


class _Scheduler:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._plan = (plan := run.plan)
        self._settings = plan.settings
        self._sequential = plan.settings.mode is Mode.SEQUENTIAL
        self._line = MergeLine(plan)
        self._running = run.jobs
        self._backing_off: dict[str, float] = {}
        # Questions that are out: each subplan's start, with the plan's version then, and the one merge.
        self._preparing: dict[str, int] = {}
        self._merging: Subplan | None = None
        # Ready, but for that merge, which may yet send their dependency back.
        self._behind_merge: list[Subplan] = []
        # Scored attempts that spawned subplans, until their race is decided.
        self._spawners: dict[JobKey, Ended] = {}
        self._alone: str | None = None
        self._halted = False
        self._may_merge = True
        self._unmet = {name: self._count_unmet(sub) for name, sub in plan.subplans.items()}
        self._ready = [(sub.rank, sub.name) for sub in plan.having(QUEUED) if not self._unmet[sub.name]]
        self._recover()

    def step(self, commands: Sequence[Command]) -> bool:
        """Take in what happened, and start what can start. False once there is nothing to wait for."""
        run = self._run
        for command in commands:
            self._hear(command)
        if run.interrupted:
            run.alarms.pop(self, None)
            return bool(self._running)
        if self._backing_off:
            self._end_back_offs()
        self._merge()
        while self._start_next():
            self._merge()
        if self._backing_off:
            run.alarms[self] = min(self._backing_off.values())
        else:
            run.alarms.pop(self, None)
        return bool(self._running or self._backing_off or self._preparing or self._merging)

    def _hear(self, command: Command) -> None:
        if isinstance(command, (Ended, Reported)):
            key = command.key
            # What is not running is heard late, or twice.
            if key.is_attempt and key in self._running:
                sub = self._plan.subplans[key.subplan]
                if isinstance(command, Ended):
                    self._ended(sub, key, command)
                elif sub.state is PROCESSING:
                    self._emit(sub, ev.AgentReported(attempt=key.number, kind=command.kind, detail=command.detail))
        elif isinstance(command, Answer):
            # Any other is an errand's.
            if not isinstance(command.question, (PrepareStart, MergeRevision, CarryAmendment)):
                return
            if isinstance(command.error, (CancelledError, HaltError)):
                return self._stop_merging(command.question)
            if command.error:
                raise command.error
            if isinstance(command.question, PrepareStart):
                self._prepared(command.question, command.value)
            elif isinstance(command.question, MergeRevision):
                self._merged(command.question, command.value)
            else:
                self._amendment_merged(command.value)
        elif isinstance(command, Cancel):
            self._cancel_requested(command.group)

    def _count_unmet(self, sub: Subplan) -> int:
        return sum(not self._plan.subplans[need].is_settled for need in sub.needs)

    def _emit(self, sub: Subplan, fact: ev.Fact, cause: int | None = None) -> None:
        """Record a subplan's event, and keep the counts of unmet dependencies in step with it."""
        was_met = bool(sub.dependents) and sub.is_settled
        self._run.emit(fact, sub.name, cause)
        withdrawn = sub.state is WITHDRAWN
        if sub.dependents:
            is_met = withdrawn or sub.is_settled
            if is_met != was_met:
                self._recount_dependents(sub, is_met)
        if sub.state is QUEUED:
            self._offer(sub)
        elif withdrawn:
            self._backing_off.pop(sub.name, None)
            self._running.stop(self._running.attempts_of(sub.name), Stopping(StopReason.WITHDRAWN))

    def _recount_dependents(self, sub: Subplan, is_met: bool) -> None:
        change = -1 if is_met else 1
        for name in sub.dependents:
            self._unmet[name] += change
            if not self._unmet[name]:
                self._offer(self._plan.subplans[name])

    def _record(self, steps: Steps, cause: int | None = None) -> None:
        for sub, fact in steps:
            self._emit(sub, fact, cause)

    def _offer(self, sub: Subplan) -> None:
        # An entry may be stale or repeated; each is checked when it comes up.
        heapq.heappush(self._ready, (sub.rank, sub.name))

    def _recover(self) -> None:
        close_lost_races(self._run)
        for sub in self._plan.having(PROCESSING):
            if sub.cancelling:
                self._emit(sub, ev.SubplanCancelled(error=ON_REQUEST))
            elif sub.state is PROCESSING:
                self._cut_short(sub, ev.InterruptReason.CRASH, {})
        if self._plan.cancelling:
            self._halt(ON_REQUEST, None)
        for sub in self._plan.having(*FAILED):
            self._spread_failure(sub)

    def _end_back_offs(self) -> None:
        for name in [name for name, until in self._backing_off.items() if until <= self._run.now]:
            del self._backing_off[name]
            self._offer(self._plan.subplans[name])

    # Endings

    def _ended(self, sub: Subplan, key: JobKey, ended: Ended) -> None:
        stopping = self._running.end(ended)
        if stopping is None and ended.failure is None and not ended.lost and self._may_spawn(sub, ended):
            if sub.spec.score:
                self._emit(sub, passed_fact(ended, key.number))
                self._spawners |= {key: ended} if ended.spawn else {}
                return self._offer(sub) if self._race_goes_on(sub, ended, None) else self._end_race(sub)
            self._complete(sub, ended, key.number)
            if sub.raced > 1:
                self._running.stop(self._running.attempts_of(sub.name), Stopping(StopReason.BEATEN))
            return
        ending = _Ending(
            attempt=key.number, tree=ended.tree, output=ended.output, worker=ended.worker, standing=ended.standing
        )
        if sub.state is not PROCESSING or self._race_goes_on(sub, ended, stopping):
            if any(attempt.number == key.number for attempt in sub.running_attempts()):
                kind, error = (None if stopping or ended.lost else ended.failure) or (None, None)
                self._emit(sub, ev.AttemptEnded(error=error, kind=kind, **ending))
            self._offer(sub)
        elif stopping and stopping.reason is StopReason.CANCEL:
            self._emit(sub, ev.SubplanCancelled(error=stopping.message, **ending))
            self._spread_failure(sub)
        elif stopping:
            stale = stopping.reason is StopReason.STALE
            self._cut_short(sub, ev.InterruptReason.STALE if stale else ev.InterruptReason.INTERRUPT, ending)
        elif ended.lost:
            self._cut_short(sub, ev.InterruptReason.LOST, ending)
        elif ended.failure and sub.passed:
            self._emit(sub, ev.AttemptEnded(error=ended.failure.text, kind=ended.failure.kind, **ending))
            self._end_race(sub)
        elif ended.failure:
            self._fail(sub, ended.failure, ending)
            if ended.runaway:
                self._end_lineage(sub)

    def _end_race(self, sub: Subplan) -> None:
        if sub.raced < sub.spec.racers:
            return self._cut_short(sub, ev.InterruptReason.INTERRUPT, {})
        key, ended = best_of(sub)
        self._complete(sub, self._spawners.pop(key, ended), key.number)

    def _race_goes_on(self, sub: Subplan, ended: Ended, stopping: Stopping | None) -> bool:
        """False if this attempt is the last, and decides for the subplan."""
        more = stopping is None and sub.raced < sub.spec.racers
        return bool(self._running.attempts_of(sub.name)) or (
            more and not (self._halted or self._run.interrupted or ended.lost)
        )

    def _cut_short(self, sub: Subplan, reason: ev.InterruptReason, ending: _Ending) -> None:
        victim = {ev.InterruptReason.CRASH: "runner", ev.InterruptReason.LOST: "worker"}.get(reason)
        if victim and sub.crashes + 1 >= MAX_CRASHES:
            kind, error = crashed_too_often(victim, "this subplan")
            if not ending:
                blamed = sub.running_attempts()
                if not blamed and not sub.passed:
                    blamed = sub.attempts
                if blamed:
                    ending = _Ending(attempt=blamed[-1].number)
            self._emit(sub, ev.SubplanErrored(error=error, kind=kind, **ending))
            self._spread_failure(sub)
        else:
            self._emit(sub, ev.SubplanInterrupted(reason=reason, **ending))

    def _fail(self, sub: Subplan, failure: Failure, ending: _Ending) -> None:
        self._emit(sub, ev.SubplanErrored(error=failure.text, kind=failure.kind, **ending))
        retries = self._settings.max_retries if sub.spec.max_retries is None else sub.spec.max_retries
        if is_worth_retrying(sub, failure) and sub.failures <= retries and not self._halted:
            self._backing_off[sub.name] = self._run.now + backoff_seconds(sub.failures)
            self._emit(sub, ev.SubplanRetried(reason=ev.RetryReason.FAILURE))
        else:
            self._spread_failure(sub)

    def _may_spawn(self, sub: Subplan, ended: Ended) -> bool:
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

    def _complete(self, sub: Subplan, ended: Ended, attempt: int | None) -> None:
        if sub.revision:  # what an earlier result spawned may still be in the plan
            self._record(withdraw_spawned(self._plan, sub))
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
                kept=ended.kept,
                rewritten=ended.rewritten,
            )
        self._emit(sub, fact)
        self._line.completed(sub)
        for warning in ended.warnings:
            if warning not in self._plan.warnings:
                self._run.emit(ev.WarningRaised(message=warning))
        for name, needs, spec in ended.spawned:
            self._run.emit(ev.SubplanQueued(needs=needs or [sub.name], spec=spec, parent=sub.name), name, sub.version)
            child = self._plan.subplans[name]
            self._unmet[name] = self._count_unmet(child)
            for dependent in child.dependents:
                self._unmet[dependent] += 1
            self._line.queued(child)
            self._offer(child)
        if ended.spawned and self._plan.left_out:
            again = [self._plan.subplans[one.name] for one in ended.spawned if one.name in self._plan.left_out]
            self._record(leave_out(self._plan, again))

    # Cancelling

    def _end_lineage(self, failed: Subplan) -> None:
        """All that one subplan went on to spawn would each run to the same limit, and there may be billions."""
        lineage = [sub for sub in self._plan.having(*UNFINISHED) if sub.rank[0] == failed.rank[0]]
        self._cancel_all(lineage, "cancelled: spawning passed a limit", failed)

    def _spread_failure(self, failed: Subplan) -> None:
        stack = [failed]
        errored = failed.state is SubplanState.ERRORED
        why = f'cancelled: it depends on "{failed.name}", which {"failed" if errored else "was cancelled"}'
        while stack:
            cause = stack.pop()
            for sub in map(self._plan.subplans.__getitem__, cause.dependents):
                if sub.state not in (*FAILED, SubplanState.DROPPED):
                    self._cancel(sub, why, cause, failed.name)
                    if sub.state is SubplanState.CANCELLED:
                        stack.append(sub)
        # A failure from before the user's retry has had its effect.
        if errored and self._settings.fail_fast and failed.ended > self._plan.retried_at:
            self._halt(f'cancelled: "{failed.name}" failed, and fail_fast is on', failed)

    def _cancel(self, sub: Subplan, why: str, cause: Subplan | None, blocked_by: str | None = None) -> None:
        self._backing_off.pop(sub.name, None)
        keys = self._running.attempts_of(sub.name) if sub.state is PROCESSING else None
        if keys:
            self._running.stop(keys, Stopping(StopReason.CANCEL, why))
        else:
            self._emit(sub, ev.SubplanCancelled(error=why, blocked_by=blocked_by), cause.version if cause else None)

    def _cancel_all(self, subs: list[Subplan], why: str, cause: Subplan | None) -> None:
        for sub in subs:
            self._cancel(sub, why, cause)
        for sub in subs:
            if sub.state is SubplanState.CANCELLED:
                self._spread_failure(sub)

    def _halt(self, why: str, cause: Subplan | None) -> None:
        if not self._halted:
            self._halted = True
            for sub in self._plan.having(*UNFINISHED):
                self._cancel(sub, why, cause)

    def _cancel_requested(self, group: str | None) -> None:
        if group is None:
            if not self._plan.cancelling:
                self._run.emit(ev.CancelRequested())
            self._halt(ON_REQUEST, None)
        elif any(is_within(sub.name, group) for sub in self._plan.in_plan_order()):
            subs = to_cancel(self._plan, group)
            for sub in subs:
                if sub.state is PROCESSING:
                    self._emit(sub, ev.SubplanCancelRequested())
            self._cancel_all(subs, ON_REQUEST, None)

    # Merging

    def _stop_merging(self, question: object) -> None:
        """A merge's own command was stopped. What is complete keeps its result."""
        self._may_merge = False
        if isinstance(question, PrepareStart):
            del self._preparing[question.subplan]
        else:
            self._end_merge()

    def _merge(self) -> None:
        plan = self._plan
        if not self._may_merge:
            return
        while not self._merging:
            sub = self._line.head()
            if not sub or sub.state is not COMPLETE or not sub.revision:
                return
            if sub.lacks:
                self._merging = sub
                self._run.effects.append(CarryAmendment(sub.revision.tree, sub.lacks[0].revision, plan.resolutions))
            elif sub.revision.base == sub.revision.tree:
                self._emit(sub, _NOTHING_CHANGED)
            else:
                self._merging = sub
                self._run.effects.append(MergeRevision(plan.tree, plan.pending, sub.revision, plan.resolutions))

    def _end_merge(self) -> Subplan | None:
        """None if it was cancelled or sent back meanwhile."""
        sub = self._merging
        self._merging = None
        while self._behind_merge:
            self._offer(self._behind_merge.pop())
        return sub if sub and sub.state is COMPLETE else None

    def _amendment_merged(self, carry: Carry) -> None:
        if sub := self._end_merge():
            carried = ev.AmendmentCarried(tree=carry.tree, settled=carry.merge.resolution)
            self._emit(sub, amendment_conflicts(sub, carry.merge) if carry.merge.conflicts else carried)

    def _merged(self, question: MergeRevision, merge: Merge) -> None:
        plan = self._plan
        sub = self._end_merge()
        if sub is None:
            return
        if not merge.conflicts:
            return self._emit(sub, merged_fact(plan, sub, merge))
        collisions = attributed(plan, sub, merge.conflicts)
        sides = {} if question.sides else chosen_before(sub, collisions)
        left = [one for one in collisions if one.path not in sides]
        if not left:
            self._merging = sub
            return self._run.effects.append(MergeRevision(plan.tree, plan.pending, question.revision, {}, sides))
        self._emit(sub, ev.SubplanConflicted(conflicts=collisions))
        if sides:
            return self._emit(sub, ev.CollisionsTaken(sides=sides, conflicts=left))
        # One that ran on top of the merged tree and still conflicts would do so for ever. And a rerun would throw
        # away what a person had settled.
        if self._settings.on_conflict is OnConflict.RERUN and not (sub.on_top or sub.resolution or self._halted):
            self._record(run_again(plan, sub, ev.RetryReason.CONFLICT), sub.version)
            for other in plan.descendants([sub]):
                if other.state is not PROCESSING:
                    continue
                if keys := self._running.attempts_of(other.name):
                    self._running.stop(keys, Stopping(StopReason.STALE))
                else:
                    self._emit(other, ev.SubplanInterrupted(reason=ev.InterruptReason.STALE))

    # Starting

    def _start_next(self) -> bool:
        if self._alone and not (self._running or self._preparing):
            self._alone = None
        if self._halted or self._alone or len(self._running) + len(self._preparing) >= self._settings.max_parallel:
            return False
        if self._run.awaits_a_slot:
            return False
        if self._merging and self._merging.on_top:
            return False  # what others start from depends on whether it has merged
        head = self._line.head()
        if head and (self._sequential or head.on_top) and self._can_start(head):
            return self._start(head)
        while self._ready:
            sub = self._plan.subplans[heapq.heappop(self._ready)[1]]
            if not (self._sequential or sub.on_top) and self._can_start(sub):
                if not (self._merging and self._merging.name in sub.needs):
                    return self._start(sub)
                self._behind_merge.append(sub)
        return False

    def _can_start(self, sub: Subplan) -> bool:
        if sub.state is PROCESSING:
            more = sub.raced < sub.spec.racers
            return more and not any(map(self._running.get, self._running.attempts_of(sub.name)))
        if sub.state is not QUEUED or self._unmet[sub.name] or sub.name in self._backing_off:
            return False
        return sub.name not in self._preparing and not (sub.attempts and self._running.attempts_of(sub.name))

    def _start(self, sub: Subplan) -> bool:
        if sub.crashes >= SUSPECT_CRASHES:
            if self._running or self._preparing:
                self._offer(sub)
                return False
            self._alone = sub.name
        if sub.state is PROCESSING:
            rival = sub.next_rival(sub.start_tree)
            self._launch(sub, ev.AttemptRaced(attempt=len(sub.attempts) + 1, tree=sub.start_tree, rival=rival), None)
            return True
        candidate = starting_candidate(self._plan, sub)
        look_up = bool(sub.spec.cache or self._plan.created.fork)
        if candidate.revisions or candidate.pending or look_up:
            self._preparing[sub.name] = self._plan.version
            self._run.effects.append(PrepareStart(sub.name, sub.spec, candidate, look_up, self._plan.kept_for(sub)))
        else:
            self._begin(sub, candidate.base)
        return True

    def _prepared(self, question: PrepareStart, start: Start) -> None:
        plan = self._plan
        sub = self._plan.subplans[question.subplan]
        asked_at = self._preparing.pop(sub.name)
        if self._run.interrupted or not self._can_start(sub):
            return
        if asked_at != plan.version and (starting_candidate(plan, sub), sub.spec) != (
            question.candidate,
            question.spec,
        ):
            self._offer(sub)
        elif start.tree is None:
            self._emit(sub, ev.SubplanDeferred())
        elif start.reused and self._may_spawn(sub, start.reused):
            self._complete(sub, start.reused, None)
        else:
            self._begin(sub, start.tree)

    def _begin(self, sub: Subplan, tree: TreeId) -> None:
        cause = max([sub.version, *(self._plan.subplans[need].ended for need in sub.needs)])
        started = ev.SubplanStarted(attempt=len(sub.attempts) + 1, tree=tree, rival=sub.next_rival(tree))
        if sub.spec.addendum:
            self._emit(sub, started, cause)
            self._complete(sub, Ended(JobKey.of_attempt(sub.name, started.attempt)), started.attempt)
        else:
            self._launch(sub, started, cause)

    def _launch(self, sub: Subplan, fact: ev.SubplanStarted | ev.AttemptRaced, cause: int | None) -> None:
        self._emit(sub, fact, cause)
        spec = sub.spec.of(fact.rival)
        job = RunJob(JobKey.of_attempt(sub.name, fact.attempt), fact.tree, spec, self._plan.kept_for(sub))
        self._running.start(job, self._settings.timeout_of(spec))
        if sub.spec.rivals or sub.spec.attempts_in_parallel > 1:
            self._offer(sub)
