"""A run as a timeline: walking it, and each event in words."""

from pathlib import Path

from eventplan.domain import events as ev
from eventplan.domain.candidates import Collision, display_path
from eventplan.domain.chain import Event
from eventplan.domain.state import PlanState
from eventplan.domain.upgrades import fact_of
from eventplan.domain.wording import count, some, spending
from eventplan.store.log import decoded
from eventplan.store.store import Store
from eventplan.store.subscribers import OnEvent

_RETRY_REASONS = {
    ev.RetryReason.FAILURE: "will be retried",
    ev.RetryReason.CONFLICT: "will run again on top of what has merged",
    ev.RetryReason.STALE: "will run again, as a dependency does",
    ev.RetryReason.USER: "queued again on request",
    ev.RetryReason.RERUN: "will run again, for the new candidate",
}


def replay(store: Store, plan_id: str, at: int | None, checkout: Path | None, on_event: OnEvent | None) -> PlanState:
    if checkout:
        from eventplan.vcs.disk import require_empty, write_tree

        require_empty(checkout)
    if checkout or at is not None:  # refuse before anything is shown
        (store.load_with_files if checkout else store.load)(plan_id, at)
    plan = PlanState()
    for event, _ in store.replay(plan_id, plan, at):
        if on_event:
            on_event(decoded(event))
    if checkout:
        checkout.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_tree(store.trees, store.trees.write(plan.tree, plan.pending), checkout)
    return plan


def _paths(collisions: list[Collision]) -> str:
    more = f" and {len(collisions) - 3} more" if len(collisions) > 3 else ""
    return ", ".join(display_path(collision.path) for collision in collisions[:3]) + more


def narrate(event: Event) -> str:
    words = _words(fact_of(event))
    return f"{event.subplan}: {words}" if event.subplan else words


def _words(fact: ev.Fact) -> str:
    match fact:
        case ev.PlanCreated():
            return f'plan "{fact.name}" created by {fact.user}'
        case ev.StrategizeComplete():
            return f"strategized: {count(len(fact.decisions), 'decision')}"
        case ev.SandboxChosen():
            return f"{fact.boundary} uses {fact.strategy}, {'in a' if fact.namespace else 'with no'} namespace"
        case ev.WarningRaised() | ev.PlanFileEdited():
            return f"warning: {fact.message}"
        case ev.MergeComplete() if fact.warning:
            return f"warning: {fact.warning}"
        case ev.SubplanStarted() | ev.AttemptRaced():
            rival = f", of the rival {fact.rival}" if fact.rival else ""
            return f"attempt {fact.attempt} started{rival}"
        case ev.AttemptPassed() if fact.standing:
            return f"attempt {fact.attempt} passed, and scored {fact.standing.score:g}"
        case ev.SubplanCompleted():
            return f"attempt {fact.attempt} completed"
        case ev.SubplanErrored(attempt=None):
            return f"failed: {fact.error}"
        case ev.AgentStarted():
            doing = "reviews" if fact.reviews else "works on"
            known_as = " ".join(filter(None, [fact.name, fact.version, fact.model]))
            return f"{fact.agent}{known_as and f' ({known_as})'} {doing} {fact.subplan or 'the pull request'}"
        case ev.AgentSpent():
            return f"{fact.agent} has spent {spending(fact.cost, fact.tokens) or 'it does not say what'}"
        case ev.CapsChanged():
            return f"{fact.user} set the cap to {spending(fact.caps.cost, fact.caps.tokens) or 'none'}"
        case ev.ExecuteWaiting():
            return f"it waits, as {fact.budget}" if fact.budget else "it waits for an answer"
        case ev.SubplanAsked():
            return f"asks: {fact.text}"
        case ev.SubplanAnswered() if fact.rejected:
            return f"{fact.user} rejected it: {fact.text}"
        case ev.SubplanAnswered():
            return f"{fact.user} answered: {fact.text}" if fact.text else f"{fact.user} approved it"
        case ev.SubplanFilled():
            return "gets its dependencies' values"
        case ev.AttemptWorked():
            return f"attempt {fact.attempt} is ready for its review"
        case ev.CandidateOpened():
            onto = f"onto {fact.ref or 'the project as it is'}" + (f", at {fact.commit[:12]}" if fact.commit else "")
            return f"{fact.user} opened a new candidate: {fact.why} {fact.subplan or onto}"
        case ev.PlanExpanded():
            changes = {"added": fact.added, "removed": fact.removed}
            return "`foreach` " + "; ".join(f"{verb} {some(names)}" for verb, names in changes.items() if names)
        case ev.SubplanDropped() if fact.guilt:
            return f"dropped, as {fact.guilt}"
        case ev.SubplanDropped():
            return f'dropped, as it needs "{fact.because_of}"' if fact.because_of else "dropped"
        case ev.SubplanCarried():
            return "its result is carried over"
        case ev.SubplanAmended():
            return f"amended {fact.amendment.describe()}"
        case ev.AmendmentPassed():
            return "passed with its amendments"
        case ev.AmendmentCarried():
            how = " by a resolution" if fact.settled else ""
            return f"its amendment is carried over{how}"
        case ev.SubplanErrored(attempt=None):
            return f"failed: {fact.error}"
        case ev.SubplanErrored() | ev.AttemptEnded():
            return f"attempt {fact.attempt} " + (f"failed: {fact.error}" if fact.error else "stopped")
        case ev.SubplanInterrupted():
            return f"cut short ({fact.reason})"
        case ev.SubplanCancelled():
            return fact.error
        case ev.SubplanRetried():
            return _RETRY_REASONS[fact.reason]
        case ev.SubplanReused():
            return f"reused the result from plan {fact.source.plan}"
        case ev.SubplanMerged():
            discarded = f", discarding edits in {_paths(fact.discarded)}" if fact.discarded else ""
            how = " by a resolution" if fact.settled else ""
            return f"merged {count(len(fact.changes), 'file')}{how}{discarded}"
        case ev.SubplanConflicted():
            return f"conflicts in {_paths(fact.conflicts)}"
        case ev.CollisionsTaken() if fact.edited:
            return "what was typed is kept"
        case ev.CollisionsTaken():
            return f"a side is chosen for {count(len(fact.sides), 'file')}, but not for {_paths(fact.conflicts)}"
        case ev.PullRequestChecking():
            return f"checking the pull request as it {'was' if fact.merged else 'would be'} merged"
        case ev.GoalSet():
            return f"{fact.user} asked to {fact.goal.aim} it"
        case ev.PullRequestSeen():
            waits = "; ".join(wait.text for wait in fact.seen.waits) or "nothing stands in its way"
            return f"the pull request has {count(len(fact.seen.remarks), 'comment')}, and {waits}"
        case ev.PullRequestPushed():
            return f"{some(fact.authors)} pushed {fact.head[:12]} to the pull request"
        case ev.TurnBegan():
            return f"{fact.user} takes it up"
        case ev.ResultSplit():
            return f"the result is split into {some([piece.name for piece in fact.pieces]) or 'nothing'}"
        case ev.PiecesLanded():
            return f"the base has the pieces {some(fact.names)}"
        case ev.PiecesWithdrawn(successor=None):
            return f"{fact.user} closed the unopened pieces {some(fact.names)}"
        case ev.PullRequestEnded(piece=str()):
            return f"the piece {fact.piece} is {fact.state}"
        case ev.PullRequestEnded():
            return f"the pull request is {fact.state}"
        case ev.PullRequestReplaced():
            return f"the pull request belongs to plan {fact.by} now"
        case ev.FeedbackHandled():
            return f"the repair {f'failed: {fact.error}' if fact.error else 'ran'}"
        case ev.MergeDeferred():
            return f"not merged yet: {fact.wait.text if fact.wait else 'the request was cut short'}"
        case ev.AgentReported():
            return f"{fact.kind} " + " ".join(f"{key}={value}" for key, value in fact.detail.items())
        case ev.DriverRan(outcome=outcome):
            return f"{outcome.driver}, for {', '.join(outcome.paths[:3])}: {outcome.error or 'settled'}"
        case ev.ResolverRan():
            return f"{fact.agent} {'did not resolve' if fact.error else 'resolved'} the conflicts of {fact.subplan}"
        case ev.JobStarted():
            return f"{fact.kind} started: {fact.command}"
        case ev.CheckComplete():
            warnings = "".join(f" (warning: {text})" for text in fact.warnings)
            return f"check {'failed' if fact.error else 'passed'}: {fact.command}{warnings}"
        case ev.CulpritsFound():
            return "it fails on the base too" if fact.failed_on_base else f"culprits: {', '.join(fact.culprits)}"
        case ev.ConflictResolved():
            return f"{fact.user} resolved the conflicts: {fact.how} {fact.take or ''}".strip()
        case ev.DeliveryChecking():
            return "what would land is not the tree that was checked, so it is checked first"
        case ev.ApplyStarted():
            return f"apply started, {'checked' if fact.checked else 'unchecked'}"
    words = fact.type.removeprefix("subplan_").replace("_", " ")
    error = getattr(fact, "error", None)
    return f"{words}: {error}" if error else words
