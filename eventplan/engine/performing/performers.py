"""The table from effect to performer."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from msgspec import convert

from eventplan.actors import strategist
from eventplan.actors.strategist import StrategizeResult
from eventplan.domain import effects as fx
from eventplan.domain import events as ev
from eventplan.domain.candidates import Merge, Origin, Pending
from eventplan.domain.commands import Answer, Command
from eventplan.domain.forge_questions import Fetch, ForgeQuestion
from eventplan.domain.requests import Publish
from eventplan.domain.state import PlanState
from eventplan.domain.work import Definition, MergeStrategy
from eventplan.engine.inbox import Inbox
from eventplan.engine.performing.building import start_of_build
from eventplan.engine.performing.interactive import edit_revision, run_editor
from eventplan.engine.performing.jobs import Jobs
from eventplan.engine.performing.markers import edit_conflicts, mark_conflicts
from eventplan.engine.performing.merge_host import MergeHost
from eventplan.engine.performing.summary import edited_plan_file, lines_by_file, lines_changed, summarise
from eventplan.plan.expansion import expanded_again
from eventplan.sandbox.boundaries import Boundaries
from eventplan.sandbox.running.processes import Stopper, end_marked
from eventplan.store.store import Store
from eventplan.vcs.merge.drivers import Drivers
from eventplan.vcs.merge.merger import Merger, NeedsGitError
from eventplan.vcs.trees import Files
from eventplan.workers.base import Workers
from eventplan.workers.sandboxed import LocalWorkers, marker_of

# A run that lands nothing starts sooner without these.
if TYPE_CHECKING:
    from eventplan.delivery.deliverer import Deliverer
    from eventplan.delivery.pull_request import Describe
    from eventplan.engine.clones import Clone
    from eventplan.engine.performing.forge_desk import ForgeDesk
    from eventplan.engine.performing.piece_desk import PieceDesk


@dataclass
class Means:
    """What the caller brings to a run, beside the store."""

    # The project's, if the caller has them already. A plan that is still to be created has none to take them from.
    boundaries: Boundaries | None = None
    workers: Callable[[Callable[[], Boundaries]], Workers] = lambda boundaries: LocalWorkers(boundaries())
    strategist: Callable[[PlanState], StrategizeResult] | None = None
    # A pull request's body is a view, which the engine does not import.
    describe: Describe = lambda *_: ""
    # The clone of the plan's repository, if the caller holds it and has brought it up to date.
    clone: Clone | None = None
    # For a campaign's plan, its share of `max_open`.
    places: Callable[[int, int], int] | None = None
    # The run adds what it left undone and why, or what a dry run would do.
    notes: list[str] = field(default_factory=list)
    # Stands in for Ctrl-C, which reaches only the main thread.
    stopper: Stopper = field(default_factory=Stopper)


class Performers:
    def __init__(self, store: Store, plan: PlanState, means: Means, inbox: Inbox, user: str) -> None:
        self._user = user
        self._store = store
        self._plan = plan
        self._means = means
        self._inbox = inbox
        self._stack = ExitStack()
        self._has_fetched = False
        self._jobs = Jobs(store, plan, inbox, lambda: means.workers(self._boundaries))
        self._stack.callback(self._jobs.close)
        self._host = MergeHost(store, plan)
        self._drivers = Drivers(store.trees, plan, self._host)
        # These only compute. Each is tried at once, and goes to a thread if it needs git.
        self._computing: dict[type, Callable[[Any, Merger], object]] = {
            fx.MergeRevision: self._merge,
            fx.PrepareStart: self._prepare_start,
            fx.CarryAmendment: self._carry,
            fx.Evaluate: lambda question, merger: merger.evaluate(question.candidate),
            fx.StartOfBuild: lambda question, merger: start_of_build(
                store.trees, merger, plan, question.subplan, question.tree
            ),
            fx.Compose: lambda question, _: self._pieces.divider.compose(question.pieces),
            fx.Summarise: lambda *_: summarise(store.trees, plan),
        }
        # These run on the caller's thread. They are asked for only while nothing else is running.
        self._waiting: dict[type, Callable[[Any], object]] = {
            fx.TakeSnapshot: lambda question: self._snapshot(question.ref),
            fx.ExpandAgain: self._expand,
            fx.AskStrategist: lambda _: self._strategize(),
            fx.OpenWorkers: lambda question: [*self._jobs.open(question.origin), *edited_plan_file(plan)],
            fx.Salvage: lambda question: self._jobs.salvage(question.keys),
            fx.Commit: lambda _: None,
            fx.EndLeftovers: lambda _: end_marked(marker_of(store, plan.id)),
            fx.EditConflicts: self._edit,
            fx.MarkConflicts: lambda question: mark_conflicts(store.trees, self._line_merger, question),
            fx.ReadOutcome: self._read_outcome,
            fx.OpenEditor: lambda question: run_editor(store, self._boundaries(), plan, question.tree, question.paths),
            fx.PreviewDelivery: lambda question: (self._pieces if plan.is_split else self._deliverer).preview(
                question.request
            ),
            fx.EditRevision: lambda question: edit_revision(store, self._boundaries(), plan, question.revision),
            fx.PrepareDelivery: self._prepare_delivery,
            fx.Divide: lambda question: self._pieces.divide(question.request),
            fx.Narrow: self._narrow,
            fx.PrepareUndo: lambda _: self._deliverer.prepare_undo(),
            fx.Write: self._write,
        }

    def close(self) -> None:
        self._stack.close()

    def with_outcomes(self, commands: list[Command]) -> list[Command]:
        """What drivers did is recorded before any answer that rests on it."""
        outcomes = self._drivers.take_unrecorded()
        return [*(ev.DriverRan(outcome=outcome) for outcome in outcomes), *commands] if outcomes else commands

    @property
    def _line_merger(self) -> Merger:
        return Merger(self._store.trees, drivers=self._drivers)

    def answer_at_once(self, effects: list[fx.Effect], later: list[fx.Effect]) -> list[Command]:
        """Answer what needs no commit first and can be answered now. The rest goes to `later`."""
        answers: list[Command] = []
        for effect in effects:
            if compute := self._computing.get(type(effect)):
                assert isinstance(effect, fx.Question)
                try:
                    answers.append(Answer(effect, compute(effect, self._quick_merger)))
                    continue
                except NeedsGitError:
                    pass
                except fx.NeedsDriverError as need:
                    answers.append(Answer(effect, error=need))
                    continue
            elif isinstance(effect, fx.OpenWorkers):
                # So that a machine which cannot run the plan refuses it, and leaves the log as it was.
                answers.append(self._waited_for(effect))
                continue
            later.append(effect)
        return answers

    def start(self, effect: fx.Effect) -> None:
        if not isinstance(effect, fx.Question):
            self._jobs.perform(effect)
        elif isinstance(effect, ForgeQuestion):
            self._ask_the_forge(effect)
        elif compute := self._computing.get(type(effect)):
            merger = self._patient_merger
            self._threads.submit(lambda: self._inbox.put(_answer(effect, lambda: compute(effect, merger))))
        else:
            self._inbox.put(self._waited_for(effect))

    def _ask_the_forge(self, question: ForgeQuestion[Any]) -> None:
        """On a thread that nothing waits for at exit, so that `cancel` and Ctrl-C need not wait for a slow forge."""
        desk = self._desk
        self._has_fetched |= isinstance(question, Fetch)

        def perform() -> None:
            self._inbox.put(_answer(question, lambda: desk.perform(question)))

        threading.Thread(target=perform, name="eventplan-forge", daemon=True).start()

    @cached_property
    def _desk(self) -> ForgeDesk:
        from eventplan.delivery.tender import Tender
        from eventplan.engine.performing.forge_desk import ForgeDesk

        update = self._clone.update if self._clone else None
        desk = ForgeDesk(self._plan, partial(Tender, self._store, self._plan, self._boundaries, update))
        self._stack.callback(desk.close)
        return desk

    @cached_property
    def _clone(self) -> Clone | None:
        """For a campaign's plan. It is held from here to the end of the run."""
        repository = self._plan.created.repository
        if self._means.clone or repository is None:
            return self._means.clone
        from eventplan.engine.clones import Clone

        clone = Clone(repository, self._means.stopper)
        self._stack.enter_context(clone.held())
        return clone

    def _waited_for(self, question: fx.Question[Any]) -> Answer:
        with self._inbox.leaving_signals():
            return _answer(question, lambda: self._waiting[type(question)](question))

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        threads = ThreadPoolExecutor(thread_name_prefix="eventplan-merge")
        self._stack.callback(threads.shutdown, cancel_futures=True)
        return threads

    @cached_property
    def _patient_merger(self) -> Merger:
        return Merger(self._store.trees, self._plan.settings.merge, self._drivers)

    @cached_property
    def _quick_merger(self) -> Merger:
        return Merger(self._store.trees, self._plan.settings.merge, self._drivers, at_once=True)

    def _deliverer_of(self, plan: PlanState) -> Deliverer:
        from eventplan.delivery.deliverer import Deliverer

        return Deliverer(self._store, plan, self._boundaries, self._user, self._means.describe, self._line_merger)

    @cached_property
    def _deliverer(self) -> Deliverer:
        return self._stack.enter_context(closing(self._deliverer_of(self._plan)))

    @cached_property
    def _pieces(self) -> PieceDesk:
        from eventplan.engine.performing.piece_desk import PieceDesk

        return self._stack.enter_context(closing(PieceDesk(self._store, self._plan, self._deliverer_of)))

    def _prepare_delivery(self, question: fx.PrepareDelivery) -> object:
        request = question.request
        if isinstance(request, Publish) and request.piece:
            return self._pieces.prepare(request)
        return self._deliverer.prepare(request)

    def _write(self, question: fx.Write) -> object:
        assert self._plan.shipment is not None
        piece = self._plan.shipment.started.piece
        if piece and not question.after_crash:
            return self._pieces.write(piece)
        return self._deliverer.write(question.after_crash)

    def _narrow(self, question: fx.Narrow) -> object:
        from eventplan.delivery.divider import narrowed

        return narrowed(self._store.trees, self._plan, question.names)

    def _boundaries(self) -> Boundaries:
        if self._means.boundaries is None:
            assert self._store.checkout is not None
            self._means.boundaries = Boundaries(self._store.checkout.root, self._plan.settings, self._store.folder)
        return self._means.boundaries

    def _snapshot(self, ref: str | None) -> Origin:
        # For a campaign's plan, the project as it is now is on its forge.
        is_looked_after = self._means.clone or self._has_fetched
        if self._plan.creation and not is_looked_after and self._clone:
            delivery = self._plan.pull_request
            self._clone.update(delivery.target.base if delivery else None)
        return self._boundaries().origin(self._store, ref)

    def _expand(self, question: fx.ExpandAgain) -> list[Definition]:
        trees = self._store.trees
        created = self._plan.created
        return expanded_again(
            created.sources or [], Files(trees, trees.split(question.base, None)), created.settings.params
        )

    def _strategize(self) -> ev.StrategizeComplete | Exception:
        plan = self._plan
        actor = self._means.strategist
        try:
            result = actor(plan) if actor else strategist.strategize(plan.settings)
            decisions = [convert(asdict(one), ev.Decision) for one in result.decisions]
        except Exception as error:
            return error
        # What is enforced follows from the plan, whatever a strategist says.
        return ev.StrategizeComplete(decisions=decisions, invariants=strategist.invariant_records(plan.settings))

    def _merge(self, question: fx.MergeRevision, merger: Merger) -> Merge:
        return merger.taking(question.tree, question.pending, question.revision, question.resolutions, question.sides)

    def _read_outcome(self, question: fx.ReadOutcome) -> None:
        self._drivers.learn(question.order.blank, self._host.read(question.order, question.ended))

    def _edit(self, question: fx.EditConflicts) -> Merge:
        return edit_conflicts(self._store, self._plan, self._line_merger, question)

    def _carry(self, question: fx.CarryAmendment, merger: Merger) -> fx.Carry:
        asked = fx.MergeRevision(question.tree, Pending(), question.amendment, question.resolutions, question.sides)
        merge = self._merge(asked, merger.using(MergeStrategy.GIT_THREE_WAY))
        return fx.Carry(merge, self._store.trees.write(question.tree, merge.changes))

    def _prepare_start(self, question: fx.PrepareStart, merger: Merger) -> fx.Start:
        tree = merger.clean_tree(question.candidate)
        if tree and question.spec.approve is not None:
            change = self._store.trees, self._plan.base, tree
            parts = lines_by_file(*change) if self._plan.is_split else ()
            return fx.Start(tree, lines=lines_changed(*change), parts=parts)
        if tree is None or not question.look_up:
            return fx.Start(tree)
        return fx.Start(tree, self._jobs.reuser.find(question.subplan, question.spec, tree, question.kept))


def _answer(question: fx.Question[Any], perform: Callable[[], object]) -> Answer:
    try:
        return Answer(question, perform())
    except BaseException as error:
        return Answer(question, error=error)
