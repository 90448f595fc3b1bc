"""The real decider and merger in a world of our own: a fake clock, fake workers, and the user's files as a tree."""

import json
from contextlib import suppress
from dataclasses import replace

from eventplan import EventplanError, Plan
from eventplan.domain import commands as cmd
from eventplan.domain import effects as fx
from eventplan.domain import events as ev
from eventplan.domain import requests as req
from eventplan.domain.candidates import Origin, Outcome, Patch, Pending, Revision, Side, Standing
from eventplan.domain.decide.decider import decide
from eventplan.domain.decide.run import Run
from eventplan.domain.errors import MergeConflictError, PlanError
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.fold import fold
from eventplan.domain.forge_questions import ForgeQuestion
from eventplan.domain.ids import EMPTY, JobKey, JobKind
from eventplan.domain.news import Began, Ended, Reported
from eventplan.domain.state import PlanState
from eventplan.domain.upgrades import fact_of
from eventplan.domain.work import Definition, Spec
from eventplan.engine.performing.summary import summarise
from eventplan.plan.expansion import settings_of
from tests.simulation.agents import Tally, stopped
from tests.simulation.files import TREES, RememberingMerger, appended, onto, words_in
from tests.simulation.forge import Forge

STRATEGY = ev.StrategizeComplete(decisions=[ev.Decision(id="d", text="d", parent_id=None, checks=[])], invariants=[])


def folded(events):
    plan = PlanState()
    for event in events:
        fold(plan, event, fact_of(event), strict=True)
    return plan


def path_of(name, spec):
    path = spec.run or spec.prompt or "nothing"
    if spec.each:
        return "nothing"
    return name.replace("/", "-") if path == "own" else path


class World:
    """A subplan's `run` names the file that it appends its name to. The one check fails while "bad" exists."""

    def __init__(self, graph, config, forge=None, plan_id="p"):
        self.config, self.log, self.now, self.run = config, [], 0.0, None
        self.running, self.questions, self.stopped = {}, [], set()
        self.user_files, self.passed, self.landings = EMPTY, set(), []
        self.forge = forge or Forge()
        self.id = plan_id
        self._folded = PlanState()
        self._left_behind = {}
        self.definitions = [
            Definition(
                f"s{n}", [f"s{i}" for i in sorted(needs) if i < n and config["mode"] != "parallel"], Spec(**spec)
            )
            for n, (needs, spec) in enumerate(graph)
        ]
        self.settings = settings_of(Plan(**config))
        self.merger = RememberingMerger(TREES, self.settings.merge)
        # The paths in which a person has chosen between two sides.
        self.settled = set()
        self.strategy = STRATEGY
        self.is_full = False
        self.tally = Tally()
        self.elsewhere = lambda: None
        # Why the last request was refused, or did not get through.
        self.outcome = None

    def creation(self):
        origin = self.forge.origin(self.forge.main)._asdict()
        created = ev.PlanCreated(name="p", settings=self.settings, user="u", sources=["plan"], **origin)
        return req.Create(created, self.definitions, snapshot=False)

    @property
    def plan(self):
        if self.run:
            return self.run.plan
        if self._folded.version != len(self.log):
            self._folded = folded(self.log)
        return self._folded

    def request(self, *requests):
        """A new process. Like every command, it first settles a delivery that was cut short."""
        assert self.run is None
        # Colleagues take turns.
        self.run = Run(self.id, folded(self.log), "v" if len(self.log) % 5 == 1 else "u", 1)
        self.run.elsewhere = self.elsewhere
        self.outcome = None
        self.step(*[req.Recover()] * bool(self.run.plan.shipment), *requests)

    def crash(self):
        for key in [key for key, job in self.running.items() if key.is_attempt and job.spec.agent and not job.reviews]:
            with suppress(LookupError):  # its start was never committed
                self._left_behind[key] = self.end(key).tree
        self.run = None
        self.running.clear()
        self.questions.clear()
        self.stopped.clear()

    def step(self, *commands, commit=True):
        try:
            events, effects = decide(self.run, commands, self.now, "")
        except EventplanError as refusal:
            self.outcome = refusal
            return self.crash()
        if not commit:
            return self.crash()
        self.log += [replace(event, data=json.loads(text)) for event, text in events]
        if self.run.finished:
            assert not self.running, "it ended while a job was running"
            self._folded = folded(self.log)
            assert self.run.plan == self._folded
            self.outcome = self.run.outcome
            return self.crash()
        self.questions += [effect for effect in effects if isinstance(effect, fx.Question)]
        self.stopped |= {effect.key for effect in effects if isinstance(effect, fx.Stop)}
        if launched := {effect.key: effect for effect in effects if isinstance(effect, fx.RunJob)}:
            self.running |= launched
            sessions = [
                self.tally.starting(self.plan, job, self.elsewhere) for job in launched.values() if job.spec.agent
            ]
            self.step(*map(Began, launched), *sessions)

    def spend(self, key, final=False):
        if key in self.running and self.running[key].spec.agent:
            self.step(self.tally.spending(self.running[key], final))

    def end(self, key, error=None, lost=False):
        job, failure = self.running.pop(key), error and Failure.parse(error)
        if job.reviews:
            ended = Ended(key, failure, lost=lost)
            ended.take_on(job.reviews.worked)
            return ended
        if key.kind is JobKind.CHECK:
            failure = failure or (Failure.parse("CheckError: bad") if self.is_broken(job.tree) else None)
            if not (failure or lost or key in self.stopped):
                self.passed.add(job.tree)
            return Ended(key, failure, lost=lost)
        if key.kind is JobKind.REPAIR:
            assert "evil" not in job.feedback, "an outsider's words reached a repair"
            return Ended(key, failure, appended(job.tree, "answers", "user"), lost=lost)
        if key.kind in (JobKind.DRIVER, JobKind.RESOLVER):
            return Ended(key, failure, job.tree, lost=lost)
        if key.kind is JobKind.AMENDMENT:
            path = job.spec.run or job.spec.prompt
            tree = job.start if path == ":" else appended(job.start, path, "user")
            return Ended(key, failure, tree, lost=lost)
        sub, name = self.plan.subplans[key.subplan], key.subplan
        spec = sub.spec.of(sub.attempt(key.number).rival)
        if spec.run == "mend":
            return Ended(
                key, failure, TREES.write(job.tree, {"bad": None} if key.number > 1 or "2" in name else {}), lost=lost
            )
        path = path_of(name, spec)
        tree = job.start or (job.tree if path == "nothing" else appended(job.tree, path, name))
        ended = Ended(key, failure, tree, lost=lost, spawned=() if spec.item_of else self._children(key, spec))
        if spec.outputs:
            ended.values = {"items": ["i", "j"] if TREES.file(job.tree, "fix") else ["j", "k"]}
        if spec.agent == "curious" and not self.plan.dialogue.replies.get(name):
            return stopped(ended, FailureKind.ASKED)
        ended.spawn = TREES.objects.put("blob", b"spawned") if ended.spawned else None
        ended.warnings = ("it is weak",) * (path == "y")
        ended.standing = Standing(score=len(spec.rival), files=1, added=1, removed=0)
        return ended

    def is_broken(self, tree):
        return TREES.file(tree, "bad")

    def _children(self, key, spec):
        """`item` lists, for each attempt in turn, what it spawns: one letter for each child."""
        kinds = (spec.item or "").split(",")
        letters = kinds[(key.number - 1) % len(kinds)]
        names = [f"{key.subplan}/{letter}" for letter in letters]
        specs = {"o": Spec(run="own"), "x": Spec(run="x"), "s": Spec(run="own", item="o")}
        return tuple(Definition(names[n], names[:n][:1], specs[letter]) for n, letter in enumerate(letters))

    def report(self, key):
        self.step(Reported(key, "message", {"text": "at work"}))

    def answer(self, question):
        self.questions.remove(question)
        try:
            return cmd.Answer(question, self._perform(question))
        except (EventplanError, fx.NeedsDriverError, fx.PauseError) as error:
            return cmd.Answer(question, error=error)

    def _perform(self, question):
        plan, merger = self.plan, self.merger
        match question:
            case fx.AskStrategist():
                return self.strategy
            case ForgeQuestion():
                return self.forge.despite_trouble(lambda: self.forge.answer(question, plan, self.passed))
            case fx.OpenWorkers():
                return self._set_up()
            case fx.ExpandAgain(base):
                return self._expanded(base)
            case fx.ReadOutcome(order):
                self.step(ev.DriverRan(outcome=order.blank))
                return None
            case fx.Commit():
                return None
            case fx.Salvage(keys):
                return {key: self._left_behind[key] for key in keys if key in self._left_behind}
            case fx.MergeRevision(tree, pending, revision, resolutions, sides):
                self._require_a_driver(revision)
                self.settled.update(sides or ())
                return merger.taking(tree, pending, revision, resolutions, sides)
            case fx.MarkConflicts(tree):
                return fx.Marked(tree, ["x"], tree)
            case fx.OpenEditor(tree):
                return fx.Edited(0, appended(tree, "x", "user"))
            case fx.EditConflicts(tree, pending, revision):
                merger = RememberingMerger(TREES)
                self.settled.update(one.path for one in merger.merge_revision(tree, pending, revision).conflicts)
                merge = merger.merge_revision(tree, pending, revision, favor=Side.THEIRS)
                return merger.remember(tree, pending, revision, merge, Side.EDIT)
            case fx.CarryAmendment(tree, amendment, resolutions, sides):
                self.settled.update(sides or ())
                merge = RememberingMerger(TREES).taking(tree, Pending(), amendment, resolutions, sides)
                return fx.Carry(merge, TREES.write(tree, merge.changes))
            case fx.EditRevision(revision):
                return appended(revision.tree, "y", "user")
            case fx.TakeSnapshot(ref) if ref in (None, *self.forge.commits):
                return self.forge.origin(ref or self.forge.main)
            case fx.TakeSnapshot(ref):
                return Origin(appended(plan.base, ref, "user"))
            case fx.Evaluate(candidate):
                return merger.evaluate(candidate)
            case fx.PrepareStart():
                tree = merger.evaluate(question.candidate).clean_tree
                return fx.Start(tree, self._earlier_result(question, tree), str(tree and TREES.diff(plan.base, tree)))
            case fx.Summarise():
                return summarise(TREES, plan)
            case fx.PrepareDelivery(req.Publish() as request):
                fields = self._journal(self.user_files)
                return self.forge.despite_trouble(lambda: self.forge.prepare(plan, request, fields))
            case fx.PrepareDelivery(request):
                return self._landing(request)
            case fx.PrepareUndo():
                last = plan.landed(ev.DeliveryKind.FILES)[-1]
                wanted = {path: (new, last.started.before[path]) for path, new in last.started.after.items()}
                undone = self._onto(self.user_files, Patch(TREES.write(plan.base, last.started.after), wanted))
                return ev.UndoStarted(reverses=last.version, **self._journal(undone))
            case fx.Write(after_crash) if plan.shipment.started.pull_request:
                return fx.Written("interrupted") if after_crash else self.forge.write(plan.shipment.started)
            case fx.Write() if self.is_full:
                return fx.Written("the disk is full", PlanError("the disk is full"))
            case fx.Write():
                journal = plan.shipment.open_journal
                self.user_files = TREES.write(self.user_files, journal.after)
                if isinstance(journal, ev.ApplyStarted):
                    self.landings.append((journal.checked, journal.landed))
                return fx.Written()
        assert isinstance(question, fx.EndLeftovers)

    def _set_up(self):
        plan = self.plan
        chosen = ev.SandboxChosen(boundary=".", strategy="copy", namespace=False, folder=".")
        is_edited = plan.last.retried and not plan.notices.file_edited
        return [chosen] * (not plan.notices.sandboxes) + [ev.PlanFileEdited(message="it was edited")] * bool(is_edited)

    def _expanded(self, base):
        """A base that has the file "fix" has one more subplan."""
        return self.definitions + [Definition("extra", [], Spec(run="own"))] * bool(TREES.file(base, "fix"))

    def _require_a_driver(self, revision):
        if "y" in TREES.diff(*revision) and not self.plan.settling.outcomes:
            blank = Outcome(key="k", driver="command", version="drive", paths=["y"])
            raise fx.NeedsDriverError(fx.DriverOrder(blank, Spec(run="drive"), revision.tree, [], 60))

    def _earlier_result(self, question, tree):
        if not (question.spec.cache and tree):
            return None
        key = JobKey.of_attempt(question.subplan, 0)
        source = ev.Source(plan="earlier", subplan=question.subplan, version=1)
        made = appended(tree, question.subplan, question.subplan)
        return Ended(key, tree=made, base=tree, reuse_key="k", source=source)

    def _onto(self, files, change):
        if (tree := onto(files, change)) is None:
            raise MergeConflictError("the user's edits collide")
        return tree

    def _journal(self, tree):
        diff = TREES.diff(self.user_files, tree)
        before, after = ({path: pair[side] for path, pair in diff.items()} for side in (0, 1))
        return {"before": before, "after": after, "permissions": {}, "folders": [], "root": ".", "user": "u"}

    def _landing(self, request):
        plan = self.plan
        tree = TREES.write(plan.tree, plan.pending)
        landed = tree if request.branch else self._onto(self.user_files, Revision(plan.base, tree))
        if request.must_check(plan, landed):
            return fx.Landing(landed, Origin(self.user_files))
        journal = self._journal(self.user_files if request.branch else landed)
        checked = plan.is_checked(landed)
        started = ev.ApplyStarted(tree=tree, landed=landed, checked=checked, branch=request.branch, **journal)
        return fx.Landing(landed, plan.origin, started)

    def advance(self, choose=lambda options: options[0], before_commit=bool):
        """One thing that was started ends well, or time passes until the next timer."""
        if options := [*self.questions, *self.running]:
            chosen = choose(options)
            if chosen not in self.questions:
                self.spend(chosen, final=chosen not in self.stopped)
            news = self.answer(chosen) if isinstance(chosen, fx.Question) else self.end(chosen)
            before_commit()
            self.step(news)
        else:
            assert self.run.wake_at is not None, "it waits for nothing"
            self.now = self.run.wake_at
            self.step()

    def settle(self, choose=lambda options: options[0]):
        for _ in range(2000):
            if self.run is None:
                return
            self.advance(choose)
        raise AssertionError("it never ends")

    def finish(self, choose=lambda options: options[0]):
        self.settle(choose)
        self.request(req.CarryOn(lands=True))
        self.settle(choose)

    def files(self):
        return words_in(TREES.write(self.plan.tree, self.plan.pending))
