"""Whether an agent's turn counts as a success. That it ended is not enough."""

from eventplan.actors.job import Job
from eventplan.actors.prompt import APPROVE, REJECT
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.news import Ended

_QUOTED_CHARS = 4000


def _quoted(words: str) -> str:
    words = words.strip()
    return words if len(words) <= _QUOTED_CHARS else f"…{words[-_QUOTED_CHARS:]}"


def verdict_in(words: str) -> Failure | None:
    reasons, _, last = words.strip().rpartition("\n")
    if last.strip() == APPROVE:
        return None
    if last.strip() == REJECT:
        return Failure.because(
            FailureKind.CHECK, f"the reviewer rejected it: {_quoted(reasons) or 'it gave no reason'}"
        )
    why = f"the reviewer did not end with a line of {APPROVE} or {REJECT}"
    return Failure.because(FailureKind.CHECK, f"{why}: {_quoted(words) or 'it said nothing'}")


def lack_of_evidence(job: Job, ended: Ended, words: str) -> Failure | None:
    spec = job.spec
    has_made_something = ended.tree != job.must_change or ended.spawn or ended.kept
    if has_made_something or spec.checks or spec.review or [] in spec.writes:
        return None
    failure = Failure.parse(f"AgentError: the agent changed nothing, and said: {_quoted(words) or '(nothing)'}")
    return failure.with_hint("if it may change nothing, give it `checks` that show so, or `writes = []`.")
