"""eventplan runs the parts of one change in sandboxes, merges and checks them, and logs every step.

Only the names in `__all__` are public. Each is imported on first use, so that a command loads only what it needs.
"""

# Not typing's: until the command line has taken over Ctrl-C, each import is a chance of a traceback.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from eventplan.actors.strategist import StrategizeResult, StrategyDecision
    from eventplan.core.chain import Event
    from eventplan.core.errors import (
        ConfigurationError,
        EventplanError,
        MergeConflictError,
        NoSandboxBoundaryError,
        PlanError,
        StoreError,
        ValidationError,
    )
    from eventplan.core.plan import Plan, SubplanConfig
    from eventplan.core.status import PlanStatus, SubplanStatus
    from eventplan.engine.executor import ExecuteResult, PlanExecutor, PlanLifecycleService
    from eventplan.engine.services import SubplanExecutionService, SubplanMergeService
    from eventplan.log.eventlog import EventLog
    from eventplan.log.projections import Projection
    from eventplan.project import Project
    from eventplan.sandbox.boundary import (
        BoundaryCache,
        Resource,
        compute_sandbox_domains,
        is_sandbox_boundary,
        sandbox_boundary,
    )
    from eventplan.sandbox.manager import SandboxFactory, SandboxManager
    from eventplan.trees.changeset import ChangeSet
    from eventplan.workers.functions import SubplanOutput

_HOMES = {
    "actors.strategist": "StrategizeResult StrategyDecision",
    "core.chain": "Event",
    "core.errors": "ConfigurationError EventplanError MergeConflictError NoSandboxBoundaryError PlanError StoreError "
    "ValidationError",
    "core.plan": "Plan SubplanConfig",
    "core.status": "PlanStatus SubplanStatus",
    "engine.executor": "ExecuteResult PlanExecutor PlanLifecycleService",
    "engine.services": "SubplanExecutionService SubplanMergeService",
    "log.eventlog": "EventLog",
    "log.projections": "Projection",
    "project": "Project",
    "sandbox.boundary": "BoundaryCache Resource compute_sandbox_domains is_sandbox_boundary sandbox_boundary",
    "sandbox.manager": "SandboxFactory SandboxManager",
    "trees.changeset": "ChangeSet",
    "workers.functions": "SubplanOutput",
}

__all__ = [
    "BoundaryCache",
    "ChangeSet",
    "ConfigurationError",
    "Event",
    "EventLog",
    "EventplanError",
    "ExecuteResult",
    "MergeConflictError",
    "NoSandboxBoundaryError",
    "Plan",
    "PlanError",
    "PlanExecutor",
    "PlanLifecycleService",
    "PlanStatus",
    "Project",
    "Projection",
    "Resource",
    "SandboxFactory",
    "SandboxManager",
    "StoreError",
    "StrategizeResult",
    "StrategyDecision",
    "SubplanConfig",
    "SubplanExecutionService",
    "SubplanMergeService",
    "SubplanOutput",
    "SubplanStatus",
    "ValidationError",
    "compute_sandbox_domains",
    "is_sandbox_boundary",
    "sandbox_boundary",
]


def __getattr__(name: str) -> object:
    from importlib import import_module

    for module, names in _HOMES.items():
        if name in names.split():
            return globals().setdefault(name, getattr(import_module(f"eventplan.{module}"), name))
    raise AttributeError(f"module 'eventplan' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
