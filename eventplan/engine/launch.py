"""From a plan, or an old plan to fork, to a run: check it, find its workers, log it, and drive it."""

import importlib.util
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from eventplan.delivery.apply import apply
from eventplan.domain.commands import Definition
from eventplan.domain.errors import ValidationError, missing_extra
from eventplan.domain.machines import TO_EXECUTE, TO_STRATEGIZE
from eventplan.domain.state import PlanState, Record, is_within
from eventplan.engine.phases import settings_of
from eventplan.engine.session import Session, new_plan_id, open_session
from eventplan.plan.expansion import Expander
from eventplan.plan.loading import with_overrides
from eventplan.plan.schema import Plan
from eventplan.sandbox.boundaries import Boundaries
from eventplan.sandbox.sandboxes import Sandboxes, check_overlays
from eventplan.services.phases import PlanExecutor, PlanLifecycleService, expander
from eventplan.store.eventlog import EventLog
from eventplan.store.store import Store
from eventplan.store.subscribers import OnEvent
from eventplan.vcs.trees import Files
from eventplan.views.status import PlanStatus, has_passed, plan_status


@dataclass
class Draft:
    """A plan that has passed its checks, and is not yet logged."""

    name: str
    settings: Record
    definitions: list[Definition]
    # Whether max_parallel was left to its default, which on a cluster is the cluster's size.
    any_parallelism: bool = False
    created: Record = field(default_factory=dict)


def draft(plan: Plan, root: Path, store_folder: Path) -> Draft:
    return _draft(plan, expander(plan, root, store_folder))


def _file_of(plan: Plan) -> str | None:
    return os.path.abspath(plan._path) if plan._path and plan._digest else None


def _draft(plan: Plan, expander: Expander) -> Draft:
    definitions, unset = expander.expand(plan), "max_parallel" not in plan.model_fields_set
    created: Record = {"proposal": plan._proposal, "plan_file": _file_of(plan), "overrides": plan._overrides}
    return Draft(plan.name, settings_of(plan), definitions, unset, created | {"plan_digests": expander.digests})


def draft_fork(store: Store, old: PlanState, plan: Plan | None, from_subplan: str | None, root: Path) -> Draft:
    """A fork keeps the old base. The edited plan file is itself a change, so a new snapshot would reuse nothing."""
    if plan is None:
        own = [sub for sub in old.in_plan_order() if sub.parent is None]
        names = {sub.name for sub in own}
        definitions = [Definition(sub.name, [need for need in sub.needs if need in names], sub.spec) for sub in own]
        kept = {key: old.created.get(key) for key in ("plan_file", "plan_digests", "overrides")}
        new = Draft(old.created["name"], old.settings, definitions, created=kept)
    else:
        files = Files(store.trees, store.trees.split(old.base, None))
        # Or a check that was given as a flag would silently be gone.
        if old.created.get("overrides") and _file_of(plan) == old.created["plan_file"] is not None:
            plan = with_overrides(plan, old.created["overrides"])
        new = _draft(plan, Expander(root, lambda: files))
        if new.settings["resources"] != old.settings["resources"]:
            raise ValidationError("a fork cannot change [resources]", "start afresh with `eventplan run`.")
    if from_subplan and not any(is_within(name, from_subplan) for name, _, _ in new.definitions):
        old.select(from_subplan)
    new.created |= {key: old.created.get(key) for key in ("base", "commit", "committed")}
    new.created |= {"fork": {"plan": old.id, "from": from_subplan}}
    return new


def start(
    new: Draft, root: Path, open_store: Callable[[], Store], then_apply: bool, on_event: OnEvent | None, workers: object
) -> PlanStatus:
    with cluster(workers) as client:
        preflight(new.definitions, client)
        store = open_store()
        boundaries = Boundaries(root, new.settings, store.folder)
        if client is not None and new.any_parallelism:
            new.settings["max_parallel"] = sum(client.nthreads().values())
        elif client is None and any(boundary.strategy == "overlay" for boundary in boundaries.all):
            with Sandboxes(store.trees, "probe-") as sandboxes:
                check_overlays(boundaries, sandboxes.namespace_obstacle(boundaries))
        with open_session(store, new_plan_id(), on_event) as session:
            _lifecycle(store, root)._create(session, new.name, new.settings, boundaries, new.definitions, **new.created)
            carry_on(session, root, client, boundaries)
            if then_apply and has_passed(session.state):
                apply(session, root, None, partial=False)
    return plan_status(session.state)


def _lifecycle(store: Store, root: Path) -> PlanLifecycleService:
    return PlanLifecycleService(root, EventLog(store.folder))


def carry_on(session: Session, root: Path, client: Any, boundaries: Boundaries | None = None) -> None:
    """Take a plan from wherever it stands to the end of its execute phase."""
    executor = PlanExecutor(_lifecycle(session.store, root))
    if session.state.state in TO_STRATEGIZE:
        executor._strategize(session)
    if session.state.state in TO_EXECUTE:
        executor._execute(session, client, boundaries)


def preflight(definitions: list[Definition], client: Any) -> None:
    """Refuse, before a plan is logged, what this machine or cluster could never run."""
    if client is not None:
        from eventplan.workers.dask_cluster import check_resources

        asks = {
            str(spec["worker_resources"]): (name, spec) for name, _, spec in definitions if "worker_resources" in spec
        }
        for name, spec in asks.values():
            check_resources(client, name, spec["worker_resources"])
    elif any("agent" in spec for _, _, spec in definitions) and not importlib.util.find_spec("acp"):
        raise missing_extra("agents", "A subplan with `agent`")


@contextmanager
def cluster(workers: object) -> Iterator[Any]:
    """A Dask client for `--workers`, or None for this machine."""
    if workers is None or workers == "local":
        yield None
        return
    if isinstance(workers, str) and workers != "dask" and not workers.startswith(("dask://", "tcp://", "tls://")):
        raise ValidationError(f'unknown workers "{workers}"', "use local, dask, dask://HOST:PORT or tls://HOST:PORT.")
    if not importlib.util.find_spec("distributed"):
        raise missing_extra("dask", "Running on a cluster")
    from eventplan.workers.dask_cluster import connect

    with connect(workers) as client:
        yield client
