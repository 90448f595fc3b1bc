"""A project and its store. Every command is one method here.

The engine is imported inside the methods that drive a plan, so that reading one stays quick.
"""

from __future__ import annotations

import builtins
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial, wraps
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any, Self, TypeVar

from eventplan.domain.candidates import Amending, Revision, changeset_id
from eventplan.domain.errors import ConfigurationError, PlanError, ValidationError, missing_extra
from eventplan.domain.events import Aim, Goal, Resolving
from eventplan.domain.ids import Record, TreeId
from eventplan.domain.moves import command as typed
from eventplan.domain.splits import find_piece
from eventplan.domain.state import PlanState
from eventplan.domain.steps import publishing
from eventplan.domain.work import describe_work
from eventplan.engine.opening import ProjectStore
from eventplan.sharing.settings import TeamFinder
from eventplan.store.location import find_root, find_store
from eventplan.store.store import PlanSummary, Store
from eventplan.views.listing import with_its_waits
from eventplan.views.status import PlanStatus, SubplanStatus, plan_status

if TYPE_CHECKING:
    from eventplan.campaign.rounds import Round
    from eventplan.delivery.pull_request import Describe
    from eventplan.domain.requests import Request
    from eventplan.engine.collect import Collection
    from eventplan.engine.doctor import Finding
    from eventplan.engine.reproducing import Reproduction
    from eventplan.plan.planfile import Plan
    from eventplan.sandbox.boundaries import Boundaries
    from eventplan.store.projections import Projection
    from eventplan.store.subscribers import OnEvent
    from eventplan.views.campaigns import CampaignStatus
    from eventplan.views.changeset import ChangeSet
    from eventplan.views.following import EventStream
    from eventplan.views.verify import Verification
    from eventplan.views.why import Provenance

StrPath = str | os.PathLike[str]
_Class = TypeVar("_Class", bound=type)


def _listed(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _require_filled(name: str, value: object) -> None:
    # A word of a program's command line may be empty.
    items = value if isinstance(value, list | tuple) and name != "command" else [value]
    if "" in items:
        raise ValidationError(f"`{name}` is empty", "give it a value, or leave it out.")


def _checked(method: FunctionType) -> Callable[..., Any]:
    @wraps(method)
    def call(*arguments: object, **options: object) -> Any:
        for name, value in (*zip(method.__code__.co_varnames, arguments, strict=False), *options.items()):
            _require_filled(name, value)
        return method(*arguments, **options)

    return call


def refusing_empty_text(owner: _Class) -> _Class:
    """For every public method. Else `subplan=""` could pass for None, and mean the whole plan."""
    for name, method in list(vars(owner).items()):
        if isinstance(method, FunctionType) and not name.startswith("_"):
            setattr(owner, name, _checked(method))
    return owner


@refusing_empty_text
class Project:
    """The git checkout around a folder, else that folder. A `plan_id` may be a unique prefix, or None for this
    checkout's latest plan.

    Methods that drive a plan return its status, also when it failed; they raise only when they could not act.
    `workers` is None for this machine, "dask", "dask://HOST:PORT", or a `distributed.Client`.
    """

    def __init__(self, path: StrPath = ".", *, store: StrPath | None = None) -> None:
        _require_filled("store", store)
        self.root = find_root(path)
        self.store = find_store(self.root, store)
        self._plans = ProjectStore(self.root, self.store, TeamFinder(self.root))

    def close(self) -> None:
        """Interrupt its runs as Ctrl-C would, wait for them, and close the store. So does leaving a `with` block."""
        self._plans.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _loaded(self, plan: Plan | StrPath) -> Plan:
        """A relative path counts from the current folder if the file is there, and else from the project's root."""
        from eventplan.plan.planfile import Plan

        if isinstance(plan, str | os.PathLike):
            return Plan.load(plan if os.path.exists(plan) else self.root / plan)
        if not isinstance(plan, Plan):
            raise ValidationError(f"a {type(plan).__name__} is not a plan", "pass a Plan, or a plan file's path.")
        return plan

    def _boundaries(self, store: Store, plan: PlanState) -> Boundaries:
        from eventplan.sandbox.boundaries import Boundaries

        return Boundaries(store.root, plan.settings, self.store)

    def _carry_on(
        self, plan_id: str | None, first: Sequence[Request], on_event: OnEvent | None, workers: object
    ) -> PlanStatus:
        from eventplan.engine.launch import carry_on

        store, plan_id = self._plans.find(plan_id, writing=True)
        return self._status(carry_on(store, plan_id, first, on_event, workers, _describer(store)))

    def _status(self, plan: PlanState) -> PlanStatus:
        return plan_status(plan, root=None if plan.created.repository else self.root)

    def _request(self, plan_id: str | None, request: Request, on_event: OnEvent | None = None) -> PlanStatus:
        from eventplan.engine.loop import drive

        return self._status(drive(*self._plans.find(plan_id, writing=True), [request], on_event=on_event))

    # Planning

    def init(self, path: StrPath | None = None) -> Path:
        """Write a starter plan that fits the project's tools, by default as eventplan.toml in the project's root."""
        from eventplan.starter import write_starter

        return write_starter(self.root, Path(path) if path else self.root / "eventplan.toml")

    @classmethod
    def demo(cls, folder: StrPath | None = None, *, campaign: bool = False) -> Self:
        """Make a small sample project, with a plan in its eventplan.toml. A `campaign`'s also has repositories.txt."""
        from eventplan.samples import write_demo

        _require_filled("folder", folder)
        root = write_demo(Path(folder) if folder else None, campaign)
        return cls(root, store=root / ".git" / "eventplan")

    @staticmethod
    def schema() -> Record:
        """The JSON Schema of a plan file."""
        from eventplan.plan.planfile import Plan

        return Plan.model_json_schema()

    def validate(self, plan: Plan | StrPath, *, params: Mapping[str, object] = {}) -> builtins.list[SubplanStatus]:
        """Check a plan and return its subplans, in the plan's order. Runs nothing."""
        subplans, warnings, _ = examined(self, self._loaded(plan), params)
        for warning in warnings:
            logging.getLogger("eventplan").warning("%s", warning)
        return subplans

    def propose(self, goal: str, model: str) -> Plan:
        """Have a model read the project and write a plan. Runs nothing; `run` logs the model's answer."""
        if not find_spec("pydantic_ai"):
            raise missing_extra("agents", "A model as strategist")
        from eventplan.actors.model_strategist import propose
        from eventplan.vcs.snapshot import list_files

        return propose(goal, model, self.root, list_files(self.root), self.validate)

    # Driving

    def run(
        self,
        plan: Plan | StrPath,
        *,
        apply: bool = False,
        params: Mapping[str, object] | None = None,
        base: str | None = None,
        branch: str | None = None,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> PlanStatus:
        """Execute, merge and check a plan, on the project or a `base` revision. Then `apply` it, or make a `branch`."""
        from eventplan.engine import launch

        if apply and branch is not None:
            raise ValidationError("--apply and --branch do not go together", "choose your files, or a branch.")
        # From here on, as the store may not be open yet when another thread closes the project.
        with self._plans.runs.joined():
            draft = launch.draft(self._loaded(plan), self.root, self.store, ref=base, params=params or {})
            if branch is not None:
                from eventplan.delivery.branch import require_free

                require_free(self.root, branch)
            goal = Goal(aim=Aim.LAND, branch=branch) if apply or branch is not None else None
            open_store = partial(self._plans.open, create=True, writing=True)
            return self._status(launch.start(draft, open_store, goal, on_event, workers))

    def fork(
        self,
        plan_id: str | None = None,
        *,
        plan: Plan | StrPath | None = None,
        from_subplan: str | None = None,
        apply: bool = False,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> PlanStatus:
        """Start a new plan from an old one's base, reusing each result whose definition and input are unchanged."""
        from eventplan.engine import launch

        with self._plans.open().using_objects():
            store, old = self._plans.with_files(plan_id, writing=True)
            edited = None if plan is None else self._loaded(plan)
            draft = launch.draft_fork(store, old, edited, from_subplan, store.root)
            goal = Goal(aim=Aim.LAND) if apply else None
            return plan_status(launch.start(draft, lambda: store, goal, on_event, workers))

    def resume(
        self,
        plan_id: str | None = None,
        *,
        max_cost: float | None = None,
        max_tokens: float | None = None,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> PlanStatus:
        """Finish what a stopped runner was asked to do, or go on under a new cap. `math.inf` lifts one."""
        from eventplan.domain.requests import SetCaps

        is_capped = max_cost is not None or max_tokens is not None
        return self._carry_on(plan_id, [SetCaps(max_cost, max_tokens)] if is_capped else [], on_event, workers)

    def answer(
        self,
        plan_id: str | None = None,
        text: str | None = None,
        *,
        subplan: str | None = None,
        approve: bool = False,
        reject: str | None = None,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> PlanStatus:
        """Answer an agent's question with `text`, or `approve`, or `reject` for a reason. Then carry the plan on."""
        from eventplan.domain.decide.waiting import response

        return self._carry_on(plan_id, [response(subplan, text, approve, reject)], on_event, workers)

    def retry(
        self,
        plan_id: str | None = None,
        *,
        subplan: str | None = None,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> PlanStatus:
        """Run the failed and cancelled subplans again, and keep the rest."""
        from eventplan.domain.requests import Retry

        return self._carry_on(plan_id, [Retry(subplan)], on_event, workers)

    def resolve(
        self,
        plan_id: str | None = None,
        *,
        rerun: bool = False,
        take: str | None = None,
        path: str | Sequence[str] = (),
        edit: bool = False,
        agent: str | None = None,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> PlanStatus:
        """Resolve conflicts in exactly one of the four ways, and carry the plan on. `path` keeps `take` to files."""
        from eventplan.domain.requests import Resolve
        from eventplan.engine.launch import resolver

        ways = {
            Resolving.RERUN: rerun,
            Resolving.TAKE: take is not None,
            Resolving.EDIT: edit,
            Resolving.AGENT: agent is not None,
        }
        if len(chosen := [how for how, given in ways.items() if given]) != 1:
            raise ValidationError("choose one way to resolve", "use --rerun, --take SUBPLAN, --edit or --agent NAME.")
        if path == []:
            raise ValidationError("`path` is empty", "name a file, or leave it out to settle them all.")
        if path and take is None:
            raise ValidationError("--path is for --take", "add --take SUBPLAN.")
        spec = None if agent is None else resolver(self._plans.with_files(plan_id)[1], agent)
        return self._carry_on(plan_id, [Resolve(chosen[0], take, spec, paths=_listed(path))], on_event, workers)

    def drop(
        self,
        plan_id: str | None = None,
        *,
        subplan: str | Sequence[str],
        restore: bool = False,
        rerun: bool = False,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> PlanStatus:
        """Leave subplans out, with all that needs them, or `restore` them. Then merge and check again."""
        from eventplan.domain.requests import Drop

        if not subplan:
            raise ValidationError("no subplan is named", "add --subplan NAME.")
        return self._carry_on(plan_id, [Drop(_listed(subplan), restore, rerun)], on_event, workers)

    def amend(
        self,
        plan_id: str | None = None,
        *,
        subplan: str,
        command: str | None = None,
        edit: bool = False,
        prompt: str | None = None,
        take: str | None = None,
        rerun: bool = False,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> PlanStatus:
        """Correct a subplan's result in exactly one of these ways. Then merge and check again."""
        from eventplan.domain.requests import Amend

        ways = {
            Amending.COMMAND: command,
            Amending.EDIT: "" if edit else None,
            Amending.PROMPT: prompt,
            Amending.TAKE: take,
        }
        if len(chosen := [how for how, text in ways.items() if text is not None]) != 1:
            raise ValidationError("choose one way to amend", "use -c CMD, --edit, --prompt TEXT or --take RIVAL.")
        how = chosen[0]
        text = ways[how] or ""
        if not edit and ("\0" in text or not text.strip()):
            raise ValidationError(f"the {how} is empty, or holds a NUL character", "say what is to be done.")
        return self._carry_on(plan_id, [Amend(subplan, how, text or None, rerun)], on_event, workers)

    def rebase(
        self,
        plan_id: str | None = None,
        *,
        onto: str | None = None,
        rerun: bool = False,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> PlanStatus:
        """Carry the result onto the project as it is now, or onto a git revision. Then check it again."""
        from eventplan.domain.requests import Rebase

        return self._carry_on(plan_id, [Rebase(onto, rerun)], on_event, workers)

    def cancel(self, plan_id: str | None = None, *, subplan: str | None = None) -> PlanStatus:
        """Stop a plan, a subplan, an amendment or a landing, whichever process runs it, and wait for that."""
        from eventplan.engine.loop import cancel

        store, plan_id = self._plans.find(plan_id, files=False)
        cancel(store, plan_id, subplan)
        return self.status(plan_id)

    def apply(
        self,
        plan_id: str | None = None,
        *,
        branch: str | None = None,
        partial: bool = False,
        no_check: bool = False,
        squash: bool = False,
        update: bool = False,
        signoff: bool = False,
    ) -> PlanStatus:
        """Merge the result onto the files as they are now, all or nothing, once the checks have passed on that."""
        from eventplan.domain.requests import Deliver

        if branch is None and (squash or update or signoff):
            raise ValidationError("--squash, --update and --signoff are for a branch", "add --branch NAME.")
        request = Deliver(branch, partial, check=not no_check, squash=squash, update=update, signoff=signoff)
        return self._request(plan_id, request)

    def publish(
        self,
        plan_id: str | None = None,
        *,
        branch: str | None = None,
        remote: str | None = None,
        draft: bool = False,
        ready: bool = False,
        dry_run: bool = False,
        forge: str | None = None,
        forge_url: str | None = None,
    ) -> PlanStatus:
        """Push the result as a branch, and open or update its pull request. A `dry_run` only fills in `preview`."""
        from eventplan.engine.launch import preview

        goal = publishing(branch=branch, remote=remote, draft=draft, ready=ready, forge=forge, forge_url=forge_url)
        store, plan_id = self._plans.find(plan_id, writing=True)
        if not dry_run:
            if store.team and store.load(plan_id).has_passed:
                store.team.share(store, plan_id)
            return self._pursue(store, plan_id, goal)
        status = self.status(plan_id)
        status.preview = asdict(preview(store, plan_id, goal, _describer(store)))
        return status

    def _pursue(
        self,
        store: Store,
        plan_id: str,
        goal: Goal,
        dry_run: bool = False,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> PlanStatus:
        from eventplan.domain.requests import Pursue
        from eventplan.engine.launch import look_after

        plan, notes = look_after(store, plan_id, Pursue(goal, dry_run), _describer(store), on_event, workers)
        status = self._status(plan)
        status.note = "; ".join(dict.fromkeys(notes)) or None
        return status

    def _published(self, plan_id: str | None, aim: Aim, piece: str | None) -> tuple[Store, str, Goal]:
        store, plan = self._plans.with_files(plan_id, writing=True)
        if not plan.is_published:
            raise PlanError(f"plan {plan.id} has no pull request", f"run `{typed('publish', plan)}`.")
        return store, plan.id, Goal(aim=aim, piece=None if piece is None else find_piece(plan, piece).name)

    def sync(
        self,
        plan_id: str | None = None,
        *,
        dry_run: bool = False,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> PlanStatus:
        """Look at the plan's pull request, and take every step that is due."""
        store, plan = self._plans.with_files(plan_id, writing=True)
        return self._pursue(store, plan.id, Goal(aim=Aim.SYNC), dry_run, on_event, workers)

    def sync_all(
        self,
        plan_id: str | None = None,
        *,
        watch: float | None = None,
        dry_run: bool = False,
        on_round: Callable[[Round], object] | None = None,
        workers: object = None,
    ) -> Round:
        """Sync every plan and campaign with something open, or one. Repeat each `watch` seconds until nothing is."""
        from eventplan.campaign import rounds
        from eventplan.campaign.calls import Campaign

        if watch is not None and (dry_run or not 0 < watch <= 86400):
            hint = "give --every between 0 and 86,400 seconds, and leave --dry-run out."
            raise ValidationError("cannot watch in that way", hint)
        if plan_id is None and not self._plans.exists():
            return rounds.Round()

        def sync_plan(store: Store, found: str) -> PlanStatus:
            return self._pursue(store, found, Goal(aim=Aim.SYNC), dry_run, workers=workers)

        def sync_campaign(found: str) -> CampaignStatus:
            with Campaign(self.root, store=self.store) as campaigns:
                return campaigns.sync(found, dry_run=dry_run, workers=workers)

        def once() -> Round:
            if plan_id is None:
                return rounds.sync_all(self._plans.take_in(), sync_plan, sync_campaign)
            done = rounds.Round()
            if campaign_id := self._plans.campaign_named(plan_id):
                done.attempt(campaign_id, lambda: done.add_campaign(sync_campaign(campaign_id)))
            else:
                store, plan = self._plans.with_files(plan_id, writing=True)
                done.attempt(plan.id, lambda: done.add_plan(sync_plan(store, plan.id)))
            return done

        return once() if watch is None else rounds.repeat(once, watch, on_round)

    def merge(
        self,
        plan_id: str | None = None,
        *,
        piece: str | None = None,
        dry_run: bool = False,
        on_event: OnEvent | None = None,
    ) -> PlanStatus:
        """Merge the plan's pull request if the rule for merging allows. If not, `note` says what it waits for."""
        return self._pursue(*self._published(plan_id, Aim.MERGE, piece), dry_run, on_event)

    def close_pull_request(
        self,
        plan_id: str | None = None,
        *,
        piece: str | None = None,
        dry_run: bool = False,
        on_event: OnEvent | None = None,
    ) -> PlanStatus:
        """The command `close`. The pull request's branch stays."""
        return self._pursue(*self._published(plan_id, Aim.CLOSE, piece), dry_run, on_event)

    def undo(self, plan_id: str | None = None) -> PlanStatus:
        """Reverse an apply, keeping later edits."""
        from eventplan.domain.requests import Undo

        return self._request(plan_id, Undo())

    def shell(self, plan_id: str | None = None, *, subplan: str | None = None, command: Sequence[str] = ()) -> int:
        """Run a shell, or `command`, in a throwaway sandbox of the result or a subplan's. Returns its exit code."""
        from eventplan.engine.performing.interactive import run_in_terminal
        from eventplan.views.changeset import work_of

        with self._plans.open().using_objects():
            store, plan = self._plans.with_files(plan_id, writing=True)
            tree = work_of(store.trees, plan, plan.find(subplan) if subplan else None).tree
            argv = [*command] or [os.environ.get("SHELL") or "/bin/sh"]
            return run_in_terminal(store, self._boundaries(store, plan), plan, tree, argv)[0]

    # Reading

    def list(self, *, limit: int | None = None, waiting: bool = False) -> builtins.list[PlanSummary]:
        """The store's plans, newest first, each with its `checkout`. With `waiting`, those that wait for a person."""
        if not self._plans.exists():
            return []
        store = self._plans.take_in()
        found = (
            [one for one in store.plans() if one.state == "waiting"][: limit or None] if waiting else store.plans(limit)
        )
        return [with_its_waits(store, one) for one in found]

    def status(self, plan_id: str | None = None, *, at: int | None = None) -> PlanStatus:
        """A plan as it is, or as it was just after the event whose version is `at`."""
        store, plan_id = self._plans.find(plan_id, files=False)
        live = at is None and store.is_live(plan_id)
        status = plan_status(store.load(plan_id, at), live, store.root if at is None else None)
        holder = store.shares.holder(plan_id) if at is None and not live else None
        if holder:
            status = plan_status(store.load(plan_id), live=True)
            status.pid = None
            status.next = None
            status.warnings.append(f"{holder} is at work on it.")
        return status

    def events(
        self, plan_id: str | None = None, *, after: int = 0, follow: bool = False, all: bool = False
    ) -> EventStream:
        """A plan's events past a position, or with `all` the whole store's, for `for` or `async for`.

        With `follow`, until the plan's runner stops; with `all` too, until the project is closed.
        """
        from eventplan.views.following import EventStream

        if not all:
            return EventStream(*self._plans.find(plan_id, files=False), after, follow)
        if plan_id is not None:
            raise ValidationError("--all and an id do not go together", "choose one.")
        return EventStream(self._plans.open(create=follow), None, after, follow)

    def logs(
        self, plan_id: str | None = None, *, subplan: str | None = None, follow: bool = False, prompt: bool = False
    ) -> Iterator[bytes]:
        """What the attempts and checks printed, in pieces. With `prompt`, what the agents were sent instead."""
        from eventplan.views.output import logs, prompts

        if prompt and follow:
            raise ValidationError("--prompt and --follow do not go together", "choose one.")
        if prompt:
            store, plan_id = self._plans.find(plan_id)
            return prompts(store.load(plan_id), subplan)
        return logs(*self._plans.with_files(plan_id), subplan, follow)

    def changes(
        self,
        plan_id: str | None = None,
        *,
        subplan: str | None = None,
        at: int | None = None,
        resource: str | None = None,
        attempt: int | None = None,
        rival: str | None = None,
        path: str | Sequence[str] = (),
        piece: str | None = None,
    ) -> ChangeSet:
        """The files that have merged, or that one subplan changed, and the tool calls that changed them."""
        from eventplan.views.changeset import attempt_meant, changeset, work_of

        store, plan = self._plans.with_files(plan_id, at)
        sub = plan.find(subplan) if subplan else None
        number = attempt_meant(sub, attempt, rival)
        if piece is not None:
            return changeset(store.trees, plan, sub, number, path, piece)
        if resource is None:
            return changeset(store.trees, plan, sub, number, path)
        whole = changeset(store.trees, plan, sub, number)
        base, tree = _work_in(store, plan, resource, work_of(store.trees, plan, sub, number), path)
        names = [f"{resource}:{name}" for name in store.trees.diff(base, tree)]
        files = {name: whole.files[name] for name in names}
        return replace(whole, id=changeset_id(base, tree), base=base, tree=tree, files=files)

    def diff(
        self,
        plan_id: str | None = None,
        *,
        subplan: str | None = None,
        at: int | None = None,
        resource: str | None = None,
        attempt: int | None = None,
        rival: str | None = None,
        path: str | Sequence[str] = (),
        stat: bool = False,
        name_only: bool = False,
        piece: str | None = None,
    ) -> bytes:
        """The same as a patch that `git apply` takes, or its `stat`, or its names. `path` keeps to some patterns."""
        from eventplan.vcs import patches
        from eventplan.views.changeset import attempt_meant, work_of

        if stat and name_only:
            raise ValidationError("--stat and --name-only do not go together", "choose one.")
        store, plan = self._plans.with_files(plan_id, at)
        sub = plan.find(subplan) if subplan else None
        whole = work_of(store.trees, plan, sub, attempt_meant(sub, attempt, rival), piece)
        work = _work_in(store, plan, resource, whole, path)
        if stat:
            return patches.stat(store.trees, *work)
        if name_only:
            return patches.names(store.trees, *work)
        return patches.patch(store.trees, *work)

    def catch_up(self, projection: Projection, database: StrPath) -> int:
        """Feed a projection, kept in its own SQLite file, the events that it has not seen. Returns its position."""
        return self._plans.open().log.catch_up(projection, database) if self._plans.exists() else 0

    # Auditing

    def replay(
        self,
        plan_id: str | None = None,
        *,
        at: int | None = None,
        checkout: StrPath | None = None,
        on_event: OnEvent | None = None,
    ) -> PlanStatus:
        """Walk a plan's events up to `at`, checking each. `checkout` gets the merged files of that moment."""
        from eventplan.views.timeline import replay

        return plan_status(replay(*self._plans.find(plan_id), at, Path(checkout) if checkout else None, on_event))

    def rerun(self, plan_id: str | None = None, *, at: int | None = None) -> builtins.list[Reproduction]:
        """Run the recorded commands again on their recorded inputs, and say whether each result is the same."""
        from eventplan.engine.reproducing import reproduce

        store, plan = self._plans.with_files(plan_id, at, writing=True)
        return reproduce(store, self._boundaries(store, plan), plan)

    def verify(self, plan_id: str | None = None, *, head: str | None = None, commit: str | None = None) -> Verification:
        """Check a plan's or campaign's record: through `head`, a hash kept elsewhere; or the plan of a `commit`."""
        from eventplan.views.commits import verify_commit
        from eventplan.views.verify import read_head, verify, verify_campaign

        if commit is not None and head is not None:
            raise ValidationError("--commit and --head do not go together", "a commit names its own head.")
        if commit is not None:
            if plan_id:
                store, plan_id = self._plans.find(plan_id)
                return verify_commit(store, store.root, commit, plan_id)
            return verify_commit(self._plans.open() if self._plans.exists() else None, self.root, commit, None)
        head = None if head is None else read_head(head)
        if campaign_id := self._plans.campaign_named(plan_id):
            return verify_campaign(self._plans.with_its_plans(campaign_id, files=True), campaign_id, head)
        return verify(*self._plans.find(plan_id), head)

    def why(self, path: StrPath, line: int) -> Provenance | None:
        """Which subplan wrote a line of a file as it is now; None if no plan did. `path` counts from the root."""
        from eventplan.views.why import read_line_file, why

        file = (self.root / path).resolve()
        content = read_line_file(file, line)
        return why(self._plans.open(), self.root, file, content, line) if self._plans.exists() else None

    def export(self, plan_id: str | None = None, *, output: StrPath, private: bool = False) -> None:
        """Write a plan or a campaign as one file. Only with `private` does it hold what only your checkout has."""
        from eventplan.views.exporting import export, export_campaign

        with self._plans.open().using_objects():
            if campaign_id := self._plans.campaign_named(plan_id):
                return export_campaign(
                    self._plans.with_its_plans(campaign_id, files=True), campaign_id, Path(output), private
                )
            export(*self._plans.find(plan_id), Path(output), private)

    def import_(self, path: StrPath) -> PlanStatus | CampaignStatus:
        """Verify an export of a plan or a campaign, then add it to the store. Runs nothing."""
        from eventplan.store.archive import copy_plan, read_verified
        from eventplan.store.campaigns import load_campaign
        from eventplan.views.campaigns import campaign_status
        from eventplan.views.verify import verify, verify_campaign

        def find_problem(store: Store, stream: str, head: str) -> str | None:
            return (verify_campaign if stream in store.campaigns() else verify)(store, stream, head).problem

        with read_verified(Path(path), find_problem) as (source, stream):
            copy_plan(source, stream, store := self._plans.open(create=True))
        if stream in store.campaigns():
            return campaign_status(store, campaign := load_campaign(store, stream), campaign.select([]))
        return self.status(stream)

    def share(self, plan_id: str | None = None) -> PlanStatus | CampaignStatus:
        """Put a plan or a campaign in the team's repository. From then on, every change to it goes there first."""
        from eventplan.campaign.calls import Campaign

        if (team := self._plans.team) is None:
            hint = "set EVENTPLAN_SHARED, or git's config eventplan.shared, to a git repository's address."
            raise ConfigurationError("no shared repository is named", hint)
        if (campaign_id := self._plans.campaign_named(plan_id)) is None:
            store, plan_id = self._plans.find(plan_id, writing=True)
            home = store.load(plan_id).created.repository
            team.share(store, home.campaign if home and store.has(home.campaign) else plan_id)
            return self.status(plan_id)
        team.share(self._plans.open(), campaign_id)
        with Campaign(self.root, store=self.store) as campaigns:
            return campaigns.status(campaign_id)

    def gc(
        self,
        *,
        older_than_days: float = 30,
        unapplied: bool = False,
        last_copies: bool = False,
        shared: bool = False,
        dry_run: bool = False,
    ) -> Collection:
        """Free the trees and output of old, applied plans, and the idle sandboxes. Live plans are never touched."""
        from eventplan.engine.collect import Collection, collect

        if not self._plans.exists():
            return Collection([], 0, 0, freed=not dry_run)
        store = self._plans.open(writing=True)
        if shared:
            self._plans.take_in()
        return collect(store, older_than_days, unapplied, last_copies, shared, dry_run)

    def doctor(self) -> builtins.list[Finding]:
        """What this machine can do, and why."""
        from eventplan.engine.doctor import examine

        return examine(self.root, self.store, lambda: len(self.list()))

    def report(self, plan_id: str | None = None, *, format: str = "html", private: bool = False) -> str:
        """A plan as one HTML page, or a "markdown" summary. `private` shows files that only your checkout has."""
        from eventplan.views.report import render

        if format not in ("html", "markdown"):
            raise ValidationError(f'unknown format "{format}"', "use html or markdown.")
        if private and format == "markdown":
            raise ValidationError("--private is for an HTML report", "leave it out: a summary holds no file's lines.")
        return render(*self._plans.find(plan_id), format, private)


def _describer(store: Store) -> Describe:
    def describe(plan: PlanState, landed: TreeId | None, room: int) -> str:
        from eventplan.views.markdown import markdown

        return markdown(store.trees, plan, landed, room)

    return describe


def _work_in(
    store: Store, plan: PlanState, resource: str | None, whole: Revision, path: str | Sequence[str]
) -> Revision:
    """The part of a change that lies in one resource, or in the project, and matches `path`."""
    from eventplan.views.changeset import narrowed

    if resource is not None and resource not in plan.settings.resources:
        raise ValidationError(f'plan {plan.id} has no resource "{resource}"', "name one from its [resources].")
    base, tree = (store.trees.split(side, resource) for side in whole)
    return narrowed(store.trees, base, tree, path)


def piece_named(project: Project, plan_id: str, wanted: str) -> str:
    return find_piece(plans_of(project).open().load(plan_id), wanted).name


def examined(
    project: Project, plan: Plan, params: Mapping[str, object]
) -> tuple[list[SubplanStatus], list[str], dict[str, bool]]:
    """A plan's subplans, what is doubtful in it, and whether each of its agents is installed."""
    from eventplan.engine import launch

    new = launch.draft(plan, project.root, project.store, params=params, to_run=False)
    subplans = [
        SubplanStatus(name, index=number, needs=needs, work=describe_work(spec.work))
        for number, (name, needs, spec) in enumerate(new.definitions)
    ]
    return subplans, new.warnings, launch.agents_of(new)


def plans_of(project: Project) -> ProjectStore:
    """For the front ends, whose live views read more of the store than a program is offered."""
    return project._plans  # noqa: SLF001
