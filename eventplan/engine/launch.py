"""From a plan, or an old plan to fork, to a run: check it, find its workers, and drive it."""

from __future__ import annotations

import importlib.util
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.decide.delivering import publishable
from eventplan.domain.decide.pieces.dividing import way_to_publish
from eventplan.domain.decide.pulls.syncing import request_for
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.effects import PreviewDelivery
from eventplan.domain.errors import ValidationError, missing_extra
from eventplan.domain.ids import EMPTY
from eventplan.domain.moves import objection
from eventplan.domain.requests import Amend, CarryOn, Create, Drop, Pursue, Rebase, Request, Respond, Retry, SetCaps
from eventplan.domain.secrets import secrets_of
from eventplan.domain.splits import division_of
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import is_within
from eventplan.domain.texts import filled
from eventplan.domain.work import REPAIR, Definition, MergeStrategy, Network, Spec
from eventplan.engine.assets import Assets, find_assets
from eventplan.engine.loop import current_user, drive, lacks_its_base, new_plan_id, pursue, try_out
from eventplan.engine.performing.performers import Means
from eventplan.plan.agents import command_and_tools, is_installed
from eventplan.plan.expansion import Expander, settings_of
from eventplan.plan.params import values_of
from eventplan.plan.planfile import Plan, source_of, with_overrides
from eventplan.sandbox.boundaries import Boundaries
from eventplan.sandbox.running.confinement import require_confined, strictest, why_unconfined
from eventplan.sandbox.sandboxes import Sandboxes, check_overlays
from eventplan.store.store import Store
from eventplan.store.subscribers import OnEvent
from eventplan.vcs.commits import commit_named, files_of, require_commit
from eventplan.vcs.git import run_git
from eventplan.vcs.merge.drivers import require_syntax
from eventplan.vcs.snapshot import list_files
from eventplan.vcs.trees import Files

if TYPE_CHECKING:
    from eventplan.delivery.pull_request import Describe, Preview


@dataclass
class Draft:
    """A plan that is valid, and is not yet logged."""

    created: ev.PlanCreated
    definitions: list[Definition]
    boundaries: Boundaries
    # Whether max_parallel was left to its default, which on a cluster is the cluster's size.
    any_parallelism: bool = False
    dropped: tuple[str, ...] = ()
    assets: Assets = field(default_factory=Assets)
    warnings: list[str] = field(default_factory=list)

    def request(self, store: Store, renames: str | None = None) -> Create:
        assert store.checkout is not None
        created = replace(self.created, checkout=store.checkout.claim(), folder=str(store.checkout.root))
        created = replace(created, folder_renames=renames or folder_renames(store.root))
        if self.assets.files:
            created = replace(created, assets=self.assets.store(store.trees))
        return Create(created, self.definitions, snapshot=created.fork is None, dropped=self.dropped)


def folder_renames(root: Path) -> str:
    value = run_git(root, "config", "--type=bool-or-str", "merge.directoryRenames").stdout.decode().strip()
    return value if value in ("true", "false") else "conflict"


def draft(
    plan: Plan,
    root: Path,
    store_folder: Path | None,
    may_be_empty: bool = False,
    ref: str | None = None,
    params: Mapping[str, object] = {},
    to_run: bool = True,
) -> Draft:
    """Check a plan against a project, and write out its subplans. Changes nothing."""
    try:
        boundaries = Boundaries(root, settings_of(plan), store_folder)
    except ValidationError as error:
        raise type(error)(f"{source_of(plan).label}: {error}", error.hint) from None
    commit = None if ref is None else require_commit(root, ref)
    excluded = boundaries.all[0].excluded
    files = partial(files_of, root, commit) if commit else partial(list_files, root, excluded)
    new = _draft(plan, files, boundaries, params, may_be_empty, to_run)
    new.created = replace(new.created, ref=ref)
    return new


def draft_child(
    plan: Plan,
    root: Path,
    files: Callable[[], Iterable[str]],
    given: Mapping[str, object],
    load: Callable[[Path], Plan],
) -> Draft:
    """For one repository of a campaign, which has read the plan's files already."""
    return _draft(
        plan.model_copy(update={"assets": []}), files, Boundaries(root, settings_of(plan), None), given, load=load
    )


def _file_of(plan: Plan) -> str | None:
    source = source_of(plan)
    return os.path.abspath(source.path) if source.path and source.digest else None


def _draft(
    plan: Plan,
    files: Callable[[], Iterable[str]],
    boundaries: Boundaries,
    given: Mapping[str, object],
    may_be_empty: bool = False,
    to_run: bool = True,
    load: Callable[[Path], Plan] | None = None,
) -> Draft:
    params = values_of(plan, given, complete=to_run)
    assets = find_assets(plan, boundaries.root)
    expander = Expander(boundaries.root, files, load or Plan.load, params=params, lenient=load is not None)
    definitions = [] if may_be_empty and not plan.subplans else expander.expand(plan)
    created = ev.PlanCreated(
        name=filled(plan.name, params),
        settings=settings_of(plan, params),
        given={name: params[name] for name in given if name in params},
        base=EMPTY,
        user=current_user(),
        proposal=source_of(plan).proposal,
        plan_file=_file_of(plan),
        plan_digests=expander.digests | (assets.digests() if _file_of(plan) else {}),
        overrides=source_of(plan).overrides,
        sources=expander.sources(plan),
    )
    secrets = secrets_of(created.settings, (one.spec for one in definitions), os.environ)
    secrets.keep_out_of_the_log([created, definitions], source_of(plan).label)
    is_sized = "max_parallel" in plan.model_fields_set
    return Draft(created, definitions, boundaries, not is_sized, assets=assets, warnings=list(expander.warnings))


def agents_of(new: Draft) -> dict[str, bool]:
    """Each agent that it names, and whether this machine has its program."""
    agents = {spec.agent: spec for _, spec in _performers(new) if spec.agent}
    env = new.created.settings.env
    return {name: is_installed(spec.command, (env | spec.env).get("PATH")) for name, spec in agents.items()}


def _performers(new: Draft) -> list[tuple[str, Spec]]:
    repair = [Definition(REPAIR, [], repair.spec) for repair in [new.created.settings.repair] if repair]
    return [(name, one) for name, _, spec in (*new.definitions, *repair) for one in spec.performers]


def draft_fork(store: Store, old: PlanState, plan: Plan | None, from_subplan: str | None, root: Path) -> Draft:
    """A fork keeps the old base. The edited plan file is itself a change, so a new snapshot would reuse nothing."""
    if plan is None:
        own = [sub for sub in old.in_plan_order() if sub.parent is None and not sub.is_added]
        names = {sub.name for sub in own}
        definitions = [
            Definition(sub.name, [need for need in sub.needs if need in names], sub.as_queued) for sub in own
        ]
        if any(spec.actor for _, _, spec in definitions):
            raise ValidationError(f"an execute actor did the work of plan {old.id}", "create a new plan for it.")
        created = replace(old.created, user=current_user(), proposal=None)
        new = Draft(created, definitions, Boundaries(root, old.settings, store.folder))
    else:
        # Or a check that was given as a flag would silently be gone.
        if old.created.overrides and _file_of(plan) == old.created.plan_file is not None:
            plan = with_overrides(plan, old.created.overrides)
        if (settings := settings_of(plan)).resources != old.settings.resources:
            raise ValidationError("a fork cannot change [resources]", "start afresh with `eventplan run`.")
        files = partial(Files, store.trees, store.trees.split(old.base, None))
        given = {name: value for name, value in old.created.given.items() if name in plan.params}
        try:
            values_of(plan, given)
        except ValidationError as error:
            raise ValidationError(str(error), "a fork keeps the old parameters: give it a default.") from None
        new = _draft(plan, files, Boundaries(root, settings, store.folder), given)
    if from_subplan and not any(is_within(name, from_subplan) for name, _, _ in new.definitions):
        old.select(from_subplan)
    new.created = replace(new.created, ref=old.ref, repository=old.created.repository, **old.origin._asdict())
    return as_a_fork(new, old, from_subplan)


def as_a_fork(new: Draft, old: PlanState, from_subplan: str | None) -> Draft:
    """Give a draft all that people have done to an older plan."""
    fork = ev.Fork(plan=old.id, forced=from_subplan)
    resolutions = list(old.settling.resolutions.values())
    new.created = replace(new.created, fork=fork, resolutions=resolutions, amendments=old.amendments)
    new.created = replace(new.created, approvals=list(old.dialogue.approvals.values()), replies=old.dialogue.replies)
    ways = {(one.split, one.max_files) for one in (old.settings.pull_request, new.created.settings.pull_request)}
    new.created = replace(new.created, division=division_of(old.split, keeps_its_pieces=len(ways) == 1))
    new.definitions += [Definition(sub.name, [], sub.spec) for sub in old.in_plan_order() if sub.spec.addendum]
    # One that was edited since, or is named now, is wanted again.
    new.dropped = tuple(
        name
        for name, _, spec in new.definitions
        if _stays_dropped(old, name, spec) and not is_within(name, from_subplan or "\0")
    )
    late = [name for name in sorted(old.left_out) if name not in old.subplans or old.subplans[name].parent]
    unproven = [name for name in late if name not in old.subplans or not old.subplans[name].trouble.guilt]
    new.created = replace(new.created, left_out=[one for one in unproven if not is_within(one, from_subplan or "\0")])
    return new


def _stays_dropped(old: PlanState, name: str, spec: Spec) -> bool:
    """What `on_failure` dropped gets another chance."""
    if name not in old.left_out or spec != old.subplans[name].as_queued:
        return False
    return spec.addendum or not old.subplans[name].trouble.guilt


def start(
    new: Draft, open_store: Callable[[], Store], goal: ev.Goal | None, on_event: OnEvent | None, workers: object
) -> PlanState:
    if goal and new.created.repository:
        hint = "leave --apply out, and publish the fork."
        raise ValidationError(f"the plan is for a clone of {new.created.repository.name}, with no files of yours", hint)
    if goal:
        secrets = secrets_of(new.created.settings, (one.spec for one in new.definitions), os.environ)
        secrets.keep_out_of_the_log([goal], "the command line")
    with cluster(workers) as client:
        preflight(new, client)
        store = open_store()
        if client is not None and new.any_parallelism:
            settings = replace(new.created.settings, max_parallel=sum(client.nthreads().values()))
            new.created = replace(new.created, settings=settings)
        elif client is None and any(boundary.strategy == "overlay" for boundary in new.boundaries.all):
            with Sandboxes(store.trees, "probe-") as sandboxes:
                check_overlays(new.boundaries, sandboxes.namespace_obstacle(new.boundaries))
        with store.using_objects():
            requests = [replace(new.request(store), goal=goal), CarryOn(lands=True)]
            return drive(store, new_plan_id(), requests, _means(client, new.boundaries), on_event)


def carry_on(
    store: Store,
    plan_id: str,
    first: Sequence[Request],
    on_event: OnEvent | None,
    workers: object,
    describe: Describe = Means.describe,
) -> PlanState:
    """Carry out some requests, then finish the execute phase. If those only end a wait, also see to its goal."""
    with cluster(workers) as client:
        means = _means(client, None)
        means.describe = describe
        catching_up = _onto_files_that_are_here(store, plan_id) if any(map(_needs_the_base, first)) else []
        is_the_same_run = all(isinstance(request, Respond | SetCaps) for request in first)
        # `run --apply` meant the files of the checkout that it was typed in.
        going_on = CarryOn(lands=is_the_same_run and _may_finish_its_goal(store, plan_id))
        return drive(store, plan_id, [*catching_up, *first, going_on], means, on_event)


def look_after(
    store: Store, plan_id: str, request: Pursue, describe: Describe, on_event: OnEvent | None, workers: object
) -> tuple[PlanState, list[str]]:
    """Publish, sync, merge or close. Also returns what was left undone."""
    from eventplan.engine import succession

    if request.goal.aim is ev.Aim.PUBLISH:
        succession.take_over(store, plan_id, request.goal)
    with cluster(workers) as client:
        means = _means(client, None)
        means.describe = describe
        return pursue(store, plan_id, request, means, on_event), means.notes


def _may_finish_its_goal(store: Store, plan_id: str) -> bool:
    if store.was_started_here(plan_id):
        return True
    goal = store.load(plan_id).goal if store.shares.get(plan_id) else None
    return goal is not None and goal.aim is not ev.Aim.LAND


def _needs_the_base(request: Request) -> bool:
    return isinstance(request, Amend | Drop | Respond | Retry)


def _onto_files_that_are_here(store: Store, plan_id: str) -> list[Request]:
    """No sandbox can hold an imported plan's base if its export left some of that out."""
    if not store.trees.objects.withheld:
        return []
    plan = store.load_with_files(plan_id)
    if not lacks_its_base(store, plan) or objection(plan, ev.CandidateOpened):
        return []
    logging.getLogger("eventplan").warning("Only its author has some of the plan's files, so it is rebased first.")
    # A colleague's own edits are no part of the team's plan.
    commit = plan.origin.commit if store.shares.get(plan_id) else None
    return [Rebase(commit and (commit_named(store.root, commit) or "HEAD")), CarryOn()]


def resolver(plan: PlanState, name: str) -> Spec:
    """It has the network that the plan gives it elsewhere. One that the plan does not use needs to reach its model."""
    command, allow = command_and_tools(name, plan.settings.agents, "--agent")
    if not importlib.util.find_spec("acp"):
        raise missing_extra("agents", "resolve --agent")
    uses = [one for sub in plan.subplans.values() for one in sub.spec.contenders if one.agent == name]
    return Spec(agent=name, command=command, allow=allow, network=uses[0].network if uses else Network.HOST)


def preview(store: Store, plan_id: str, goal: ev.Goal, describe: Describe) -> Preview:
    from eventplan.engine import succession

    def flow(run: Run) -> Flow[Preview]:
        for inherited in succession.prospect(store, run.plan, goal):
            run.emit(inherited)
        if run.plan.is_split:
            way, named = way_to_publish(run.plan, goal)
            return run.ask(PreviewDelivery(replace(request_for(way), named=named)))
        return run.ask(PreviewDelivery(publishable(run.plan, request_for(goal))))

    return try_out(store, plan_id, flow, Means(describe=describe))


def _means(client: Any, boundaries: Boundaries | None) -> Means:
    if client is None:
        return Means(boundaries)
    from eventplan.workers.dask_cluster import DaskWorkers

    return Means(boundaries, lambda get_boundaries: DaskWorkers(get_boundaries(), client))


def preflight(new: Draft, client: Any) -> None:
    """Refuse, before a plan is logged, what this machine or cluster could never run."""
    for warning in new.warnings:
        logging.getLogger("eventplan").warning("Warning: %s", warning)
    specs = _performers(new)
    if new.created.settings.merge is MergeStrategy.STRUCTURED:
        require_syntax()
    if wanted := strictest(new.created.settings, (spec for _, spec in specs)):
        require_confined(client.run(why_unconfined, wanted).values() if client else [why_unconfined(wanted)])
    if client is not None:
        from eventplan.workers.dask_cluster import check_resources

        asks = {str(spec.worker_resources): (name, spec) for name, spec in specs if spec.worker_resources}
        for name, spec in asks.values():
            check_resources(client, name, spec.worker_resources)
    elif any(spec.agent for _, spec in specs) and not importlib.util.find_spec("acp"):
        raise missing_extra("agents", "A subplan with `agent`")


@contextmanager
def cluster(workers: object) -> Iterator[Any]:
    """A Dask client for `--workers`, or None for this machine."""
    if workers is None:
        yield None
        return
    if isinstance(workers, str) and workers != "dask" and not workers.startswith(("dask://", "tls://")):
        raise ValidationError(
            f'unknown workers "{workers}"', "use dask, dask://HOST:PORT or tls://HOST:PORT, or leave it out."
        )
    if not importlib.util.find_spec("distributed"):
        raise missing_extra("dask", "Running on a cluster")
    from eventplan.workers.dask_cluster import connect

    with connect(workers) as client:
        yield client
