"""What all the jobs of a plan have around them."""

from eventplan.domain.candidates import Origin
from eventplan.domain.ids import TreeId
from eventplan.domain.state import PlanState
from eventplan.domain.work import PrepareStep, ResourceSettings, Value


class Surroundings(Value, frozen=True, kw_only=True):
    """Sandboxes are made from this, and every job holds it, so all of it is in the key of a job's result."""

    # A command sees the base as EVENTPLAN_BASE and EVENTPLAN_CHANGED, and its commit as git's history.
    origin: Origin
    sandbox: str
    resources: dict[str, ResourceSettings]
    include: list[str] | None
    setup: str | None
    prepare: list[PrepareStep]
    needs_none: bool
    env: dict[str, str]
    params: dict[str, str]
    secrets: list[str]
    writable: list[str] | None
    assets: TreeId | None


def surroundings_of(plan: PlanState, origin: Origin) -> Surroundings:
    settings = plan.settings
    return Surroundings(
        origin=origin,
        sandbox=settings.sandbox,
        resources=settings.resources,
        include=settings.include,
        setup=settings.setup,
        prepare=settings.prepare,
        needs_none=settings.needs_none,
        env=settings.env,
        params=settings.params,
        secrets=settings.secrets,
        writable=settings.writable,
        assets=plan.created.assets,
    )
