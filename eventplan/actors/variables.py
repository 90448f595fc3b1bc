"""The environment of a job's commands, and the files that its variables name."""

from eventplan.actors.job import Job
from eventplan.actors.prompt import with_files_named
from eventplan.domain.secrets import TOKEN_VARIABLES
from eventplan.sandbox.filling.strategies import CHANGED
from eventplan.sandbox.sandboxes import Sandboxes, SandboxSet
from eventplan.vcs.credentials import without_credentials
from eventplan.vcs.disk import write_tree
from eventplan.vcs.patches import patch
from eventplan.vcs.trees import Trees

# A plan that runs inside another's subplan must not take that one's for its own.
_FILES = "SPAWN", "ASSETS", "CHANGED", "FEEDBACK", "OUTPUT", "REVIEW", "DIFF"
_OF_THE_JOB = "STORE", "ITEM", "BASE", "PORT", "REPOSITORY", *_FILES
_NOT_INHERITED = tuple(f"EVENTPLAN_{name}" for name in (*_OF_THE_JOB, "REDIRECT_FROM", "REDIRECT_TO"))
_GIVEN = "EVENTPLAN_PARAM_", "EVENTPLAN_OUTPUT_"


def inherited_by(sandboxes: Sandboxes, secrets: tuple[str, ...]) -> dict[str, str]:
    """Worked out once for all the jobs of a run that have those secrets."""
    if secrets not in sandboxes.inherited:
        sandboxes.inherited[secrets] = _inherited(sandboxes.environment, list(secrets))
    return sandboxes.inherited[secrets]


def _inherited(environment: dict[str, str], secrets: list[str]) -> dict[str, str]:
    inherited = without_credentials(environment, secrets)
    for name in TOKEN_VARIABLES:
        if name not in secrets:
            inherited.pop(name, None)
    for name in [name for name in inherited if name in _NOT_INHERITED or name.startswith(_GIVEN)]:
        del inherited[name]
    return inherited


def lay_out(job: Job, trees: Trees, held: SandboxSet) -> dict[str, str]:
    """Write the job's files beside its sandbox. Returns the variables that name them."""
    variables = lay_out_assets(job, trees, held) | {"EVENTPLAN_CHANGED": f"{held.scratch}/{CHANGED}"}
    if job.feedback:
        (held.scratch / "feedback").write_text(job.feedback, encoding="utf-8", errors="replace")
        variables["EVENTPLAN_FEEDBACK"] = str(held.scratch / "feedback")
    if job.reviews:
        (held.scratch / "diff").write_bytes(patch(trees, job.tree, job.start))
        variables["EVENTPLAN_DIFF"] = str(held.scratch / "diff")
        brief = with_files_named(job.prompt or "", variables)
        (held.scratch / "review").write_text(brief, encoding="utf-8", errors="replace")
        variables["EVENTPLAN_REVIEW"] = str(held.scratch / "review")
    if commit := held.project.base_commit:
        variables["EVENTPLAN_BASE"] = commit
    return variables


def lay_out_assets(job: Job, trees: Trees, held: SandboxSet) -> dict[str, str]:
    if not job.around.assets:
        return {}
    write_tree(trees, job.around.assets, held.scratch / "assets")
    return {"EVENTPLAN_ASSETS": str(held.scratch / "assets")}
