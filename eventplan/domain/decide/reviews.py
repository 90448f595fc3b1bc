"""`review`: a subplan's last check, which is a job of its own so that a cap can hold it back."""

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.candidates import Kept
from eventplan.domain.effects import RunJob, UnderReview
from eventplan.domain.ids import JobKey, TreeId
from eventplan.domain.work import Spec, describe_work


def review_job(key: JobKey, base: TreeId, task: Spec, worked: ev.AttemptWorked, kept: tuple[Kept, ...]) -> RunJob:
    """The reviewer works where the subplan did, with its variables."""
    own = task.review
    assert own is not None
    spec = replace(
        own,
        item=task.item,
        cwd=task.cwd,
        env=task.env | own.env,
        secrets=task.secrets,
        network=own.network or task.network,
        timeout_seconds=own.timeout_seconds or task.timeout_seconds,
        worker_resources=task.worker_resources,
    )
    if own.agent is None:  # so that it sees no more than any other check
        spec = replace(spec, run=None, checks=[describe_work(own.work)])
    kept += (worked.kept,) if worked.kept else ()
    return RunJob(key, base, spec, kept, worked.tree, reviews=UnderReview(task, worked))
