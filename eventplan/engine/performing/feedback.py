"""What a retry or a repair is told about the failure that it follows."""

from eventplan.actors.prompt import MAX_QUOTED_CHARS
from eventplan.domain.ids import BlobId
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Attempt, Subplan
from eventplan.domain.work import Spec, describe_work
from eventplan.store.output import read_tail
from eventplan.vcs.trees import Trees


def _report(trees: Trees, command: str, error: str, output: BlobId | None, culprits: list[str]) -> str:
    lines = [f"Command: {command}", f"Error: {error}", *(f"Culprit: {culprit}" for culprit in culprits)]
    if output:
        with trees.objects.spool(output) as file:
            lines += ["Output:", read_tail(file, MAX_QUOTED_CHARS).decode(errors="replace").rstrip("\n")]
    return "\n".join(lines) + "\n"


def of_attempt(trees: Trees, spec: Spec, attempt: Attempt) -> str | None:
    return attempt.failure and _report(trees, describe_work(spec.work), attempt.failure.text, attempt.output, [])


def of_checks(trees: Trees, plan: PlanState, repair: Subplan) -> str:
    def described(name: str) -> str:
        return f"{name} ({describe_work(plan.subplans[name].spec.work)[:300]})"

    return "\n".join(
        _report(trees, one.command, one.error, one.output, list(map(described, one.culprits[:50])))
        for one in repair.mends or ()
    )
