"""A project and its store. Every command is one method here.

The engine is imported inside the methods that drive a plan, so that reading one stays quick.
"""

from __future__ import annotations

import builtins
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from eventplan.domain.errors import EventplanError, ValidationError, missing_extra
from eventplan.domain.state import PlanState, Record
from eventplan.store.location import find_root, find_store
from eventplan.store.log import Log
from eventplan.store.store import PlanSummary, Store, no_plans
from eventplan.views.status import PlanStatus, SubplanStatus, describe_work, plan_status

if TYPE_CHECKING:
    from eventplan.engine.collect import Collection
    from eventplan.engine.doctor import Finding
    from eventplan.engine.interactive import Reproduction
    from eventplan.engine.session import Session
    from eventplan.plan.schema import Plan
    from eventplan.sandbox.boundaries import Boundaries
    from eventplan.store.projections import Projection
    from eventplan.store.subscribers import OnEvent
    from eventplan.views.changeset import ChangeSet
    from eventplan.views.following import EventStream
    from eventplan.views.verify import Verification
    from eventplan.views.why import Provenance

StrPath = str | os.PathLike[str]


class Project:
    """The git checkout around a folder, else that folder. A `plan_id` may be a unique prefix, or None for this
    checkout's latest plan.

    Methods that drive a plan return its status, also when it failed; they raise only when they could not act.
    `workers` is None for this machine, "dask", "dask://HOST:PORT", or a `distributed.Client`.
    """

    def __init__(self, path: StrPath = ".", *, store: StrPath | None = None) -> None:
        self.root = find_root(path)
        self.store = find_store(self.root, store)
        self._opened: Store | None = None

    def close(self) -> None:
        """Close the store. Leaving a `with` block does this too."""
        if self._opened:
            self._opened.log.close()
            self._opened = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _has_store(self) -> bool:
        try:
            return any(name in ("log.db", "trees") for name in os.listdir(self.store))
        except OSError as error:  # opening an unreadable store says what is wrong with it
            return not isinstance(error, FileNotFoundError)

    def _open(self, *, create: bool = False, writing: bool = False) -> Store:
        """The store, once any apply that a crash cut short has been settled."""
        if self._opened is None:
            if not create and not self._has_store():
                raise no_plans()
            self._opened = Store(Log(self.store), self.root)
        for summary in self._opened.plans(state="apply.processing"):
            if not summary.live:
                from eventplan.delivery.apply import recover

                try:
                    outcome = recover(self._opened, summary.id)
                except EventplanError as error:
                    if writing:
                        raise
                    outcome = f"The interrupted apply of plan {summary.id} is not settled yet: {error}"
                if outcome:
                    logging.getLogger("eventplan").warning("%s", outcome)
        return self._opened

    def _find(self, plan_id: str | None, *, writing: bool = False) -> tuple[Store, str]:
        store = self._open(writing=writing)
        return store, store.resolve(plan_id)

    def _with_files(self, plan_id: str | None, at: int | None = None) -> tuple[Store, PlanState]:
        store, plan_id = self._find(plan_id)
        return store, store.load_with_files(plan_id, at)

    def _loaded(self, plan: Plan | StrPath) -> Plan:
        """A relative path counts from the current folder if the file is there, and else from the project's root."""
        from eventplan.plan.schema import Plan

        if isinstance(plan, str | os.PathLike):
            return Plan.load(plan if os.path.exists(plan) else self.root / plan)
        if not isinstance(plan, Plan):
            raise ValidationError(f"a {type(plan).__name__} is not a plan", "pass a Plan, or a plan file's path.")
        return plan

    def _boundaries(self, plan: PlanState) -> Boundaries:
        from eventplan.sandbox.boundaries import Boundaries

        return Boundaries(self.root, plan.settings, self.store)

    @contextmanager
    def _session(self, plan_id: str | None, on_event: OnEvent | None = None) -> Iterator[Session]:
        from eventplan.engine.session import open_session

        with open_session(*self._find(plan_id, writing=True), on_event) as session:
            yield session

    def _drive(
        self, plan_id: str | None, on_event: OnEvent | None, workers: object, begin: Callable[[Session], object]
    ) -> PlanStatus:
        from eventplan.engine.launch import carry_on, cluster

        with cluster(workers) as client, self._session(plan_id, on_event) as session:
            begin(session)
            carry_on(session, self.root, client)
        return plan_status(session.state)

    # Planning

    def init(self, path: StrPath | None = None) -> Path:
        """Write a starter plan, by default as eventplan.toml in the project's root."""
        from eventplan.samples import write_starter

        return write_starter(Path(path) if path else self.root / "eventplan.toml")

    @classmethod
    def demo(cls, folder: StrPath | None = None) -> Self:
        """Make a small sample project, with a plan in its eventplan.toml."""
        from eventplan.samples import write_demo

        root = write_demo(Path(folder) if folder else None)
        return cls(root, store=root / ".git" / "eventplan")

    @staticmethod
    def schema() -> Record:
        """The JSON Schema of a plan file."""
        from eventplan.plan.schema import Plan

        return Plan.model_json_schema()

    def validate(self, plan: Plan | StrPath) -> builtins.list[SubplanStatus]:
        """Check a plan and return its subplans, in the plan's order. Runs nothing."""
        from eventplan.services.phases import expander

        plan = self._loaded(plan)
        definitions = enumerate(expander(plan, self.root, self.store).expand(plan))
        return [
            SubplanStatus(name, index=n, needs=needs, work=describe_work(spec))
            for n, (name, needs, spec) in definitions
        ]

    def propose(self, goal: str, model: str) -> Plan:
        """Have a model read the project and write a plan. Runs nothing; `run` logs the model's answer."""
        if not find_spec("pydantic_ai"):
            raise missing_extra("agents", "A model as strategist")
        from eventplan.actors.model_strategist import propose
        from eventplan.vcs.snapshot import list_files

        return propose(goal, model, self.root, list_files(self.root), self.validate)

    # Driving

    def run(
        self, plan: Plan | StrPath, *, apply: bool = False, on_event: OnEvent | None = None, workers: object = None
    ) -> PlanStatus:
        """Strategize, execute, merge and check a plan or a plan file. With `apply`, one that passes is applied."""
        from eventplan.engine import launch

        draft = launch.draft(self._loaded(plan), self.root, self.store)
        return launch.start(draft, self.root, lambda: self._open(create=True, writing=True), apply, on_event, workers)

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

        with self._open().using_objects():
            store, old = self._with_files(plan_id)
            edited = None if plan is None else self._loaded(plan)
            draft = launch.draft_fork(store, old, edited, from_subplan, self.root)
            return launch.start(draft, self.root, lambda: store, apply, on_event, workers)

    def resume(
        self, plan_id: str | None = None, *, on_event: OnEvent | None = None, workers: object = None
    ) -> PlanStatus:
        """Carry on with a plan whose runner stopped. One that has ended is left as it is."""
        return self._drive(plan_id, on_event, workers, lambda _: None)

    def retry(
        self,
        plan_id: str | None = None,
        *,
        subplan: str | None = None,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> PlanStatus:
        """Run the failed and cancelled subplans again, and keep the rest."""
        from eventplan.engine.control import queue_retry

        return self._drive(plan_id, on_event, workers, lambda session: queue_retry(session, subplan))

    def resolve(
        self,
        plan_id: str | None = None,
        *,
        rerun: bool = False,
        take: str | None = None,
        edit: bool = False,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> PlanStatus:
        """Resolve conflicts in exactly one of the three ways, and carry the plan on."""
        from eventplan.engine.control import resolve

        if [rerun, take is not None, edit].count(True) != 1:
            raise ValidationError("choose one way to resolve", "use --rerun, --take SUBPLAN or --edit.")
        how: Any = "rerun" if rerun else "edit" if edit else "take"
        return self._drive(plan_id, on_event, workers, lambda s: resolve(s, self._boundaries(s.state), how, take))

    def cancel(self, plan_id: str | None = None, *, subplan: str | None = None) -> PlanStatus:
        """Stop a plan or a subplan, whichever process runs it, and wait until it has stopped."""
        from eventplan.engine.control import cancel

        store, plan_id = self._find(plan_id)
        cancel(store, plan_id, subplan)
        return self.status(plan_id)

    def apply(self, plan_id: str | None = None, *, branch: str | None = None, partial: bool = False) -> PlanStatus:
        """Merge the result onto the files as they are now, all or nothing. A second apply changes nothing."""
        from eventplan.delivery.apply import apply

        with self._session(plan_id) as session:
            apply(session, self.root, branch, partial)
        return plan_status(session.state)

    def undo(self, plan_id: str | None = None) -> PlanStatus:
        """Reverse an apply, keeping later edits."""
        from eventplan.delivery.apply import undo

        with self._session(plan_id) as session:
            undo(session, self.root)
        return plan_status(session.state)

    def shell(self, plan_id: str | None = None, *, subplan: str | None = None, command: Sequence[str] = ()) -> int:
        """Run a shell, or `command`, in a throwaway sandbox of the result or a subplan's. Returns its exit code."""
        from eventplan.engine.interactive import run_in_terminal
        from eventplan.views.changeset import work_of

        with self._open().using_objects():
            store, plan = self._with_files(plan_id)
            tree = work_of(store.trees, plan, plan.find(subplan) if subplan else None).tree
            argv = [*command] or [os.environ.get("SHELL") or "/bin/sh"]
            return run_in_terminal(store, self._boundaries(plan), plan, tree, argv)[0]

    # Reading

    def list(self, *, limit: int | None = None) -> builtins.list[PlanSummary]:
        """The store's plans, newest first, each with the `checkout` that it is from."""
        return self._open().plans(limit) if self._has_store() else []

    def status(self, plan_id: str | None = None, *, at: int | None = None) -> PlanStatus:
        """A plan as it is, or as it was just after the event whose version is `at`."""
        store, plan_id = self._find(plan_id)
        live = at is None and store.is_live(plan_id)
        return plan_status(store.load(plan_id, at), live)

    def events(self, plan_id: str | None = None, *, after: int = 0, follow: bool = False) -> EventStream:
        """A plan's events past a position, for `for` or `async for`. With `follow`, until its runner stops."""
        from eventplan.views.following import EventStream

        return EventStream(*self._find(plan_id), after, follow)

    def logs(self, plan_id: str | None = None, *, subplan: str | None = None, follow: bool = False) -> Iterator[bytes]:
        """What the attempts and checks printed, in pieces."""
        from eventplan.views.output import logs

        return logs(*self._with_files(plan_id), subplan, follow)

    def changes(self, plan_id: str | None = None, *, subplan: str | None = None, at: int | None = None) -> ChangeSet:
        """The files that have merged, or that one subplan changed, and the tool calls that changed them."""
        from eventplan.views.changeset import changeset

        store, plan = self._with_files(plan_id, at)
        return changeset(store.trees, plan, plan.find(subplan) if subplan else None)

    def diff(
        self,
        plan_id: str | None = None,
        *,
        subplan: str | None = None,
        at: int | None = None,
        resource: str | None = None,
    ) -> bytes:
        """The same as a patch that `git apply` takes: for the project, or for one of its other resources."""
        from eventplan.vcs.patches import patch
        from eventplan.views.changeset import work_of

        store, plan = self._with_files(plan_id, at)
        if resource is not None and resource not in plan.settings["resources"]:
            raise ValidationError(f'plan {plan.id} has no resource "{resource}"', "name one from its [resources].")
        work = work_of(store.trees, plan, plan.find(subplan) if subplan else None)
        return patch(store.trees, *(store.trees.split(tree, resource) for tree in work))

    def catch_up(self, projection: Projection, database: StrPath) -> int:
        """Feed a projection, kept in its own SQLite file, the events that it has not seen. Returns its position."""
        return self._open().log.catch_up(projection, database) if self._has_store() else 0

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

        return plan_status(replay(*self._find(plan_id), at, Path(checkout) if checkout else None, on_event))

    def rerun(self, plan_id: str | None = None, *, at: int | None = None) -> builtins.list[Reproduction]:
        """Run the recorded commands again on their recorded inputs, and say whether each result is the same."""
        from eventplan.engine.interactive import reproduce

        store, plan = self._with_files(plan_id, at)
        return reproduce(store, self._boundaries(plan), plan)

    def verify(self, plan_id: str | None = None, *, head: str | None = None) -> Verification:
        """Check a plan's whole record. `head` is a hash, kept elsewhere, that its chain must pass through."""
        from eventplan.views.verify import read_head, verify

        return verify(*self._find(plan_id), None if head is None else read_head(head))

    def why(self, path: StrPath, line: int) -> Provenance | None:
        """Which subplan wrote a line of a file as it is now; None if no plan did. `path` counts from the root."""
        from eventplan.views.why import read_line_file, why

        file = (self.root / path).resolve()
        content = read_line_file(file, line)
        return why(self._open(), self.root, file, content, line) if self._has_store() else None

    def export(self, plan_id: str | None = None, *, output: StrPath) -> None:
        """Write a plan, with its trees and output, as one file."""
        from eventplan.store.archive import export

        with self._open().using_objects():
            export(*self._find(plan_id), Path(output))

    def import_(self, path: StrPath) -> PlanStatus:
        """Verify an export, then add it to the store. Runs nothing."""
        from eventplan.store.archive import copy_plan, read_verified
        from eventplan.views.verify import verify

        with read_verified(Path(path), lambda store, plan_id, head: verify(store, plan_id, head).problem) as (
            source,
            plan_id,
        ):
            copy_plan(source, plan_id, self._open(create=True))
        return self.status(plan_id)

    def gc(self, *, older_than_days: float = 30, unapplied: bool = False, dry_run: bool = False) -> Collection:
        """Free the trees and output of old, applied plans, and the idle sandboxes. Live plans are never touched."""
        from eventplan.engine.collect import Collection, collect

        if not self._has_store():
            return Collection([], 0, 0, freed=not dry_run)
        return collect(self._open(writing=True), older_than_days, unapplied, dry_run)

    def doctor(self) -> builtins.list[Finding]:
        """What this machine can do, and why."""
        from eventplan.engine.doctor import examine

        return examine(self.root, self.store, lambda: len(self.list()))

    # Other front ends

    def report(self, plan_id: str | None = None, *, format: str = "html") -> str:
        """A plan as one self-contained HTML page, or as a "markdown" summary."""
        from eventplan.views.report import render

        if format not in ("html", "markdown"):
            raise ValidationError(f'unknown format "{format}"', "use html or markdown.")
        return render(self, self._find(plan_id)[1], format)

    def serve(self, *, port: int = 0, on_ready: Callable[[str], object] = print) -> None:
        """Serve the web page on loopback until interrupted. `on_ready` gets its address, with the token."""
        if not (find_spec("starlette") and find_spec("uvicorn")):
            raise missing_extra("web", "The web page")
        from eventplan.frontends.web.server import serve

        serve(self, port, on_ready)

    def mcp(self, *, allow_apply: bool = False) -> None:
        """Serve the Model Context Protocol on stdin and stdout."""
        if not find_spec("mcp"):
            raise missing_extra("agents", "The MCP server")
        from eventplan.frontends.mcp.server import serve

        serve(self, allow_apply)
