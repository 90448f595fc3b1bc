"""The real scheduler and merger under a fake clock, with failures, timeouts, cancellations and crashes."""

import json
import random
from collections import Counter
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from eventplan import Plan
from eventplan.domain import events as ev
from eventplan.domain.commands import Began, Cancel, Definition, Ended, Interrupt, Launch
from eventplan.domain.decide.scheduler import Scheduler
from eventplan.domain.machines import SUBPLAN_TABLE
from eventplan.domain.recorder import Recorder
from eventplan.domain.state import PlanState
from eventplan.engine.phases import settings_of
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.objects import Objects
from eventplan.vcs.trees import EMPTY, Trees
from tests.support import LONG

LEGAL = {(source, event): target for event, sources, target in SUBPLAN_TABLE for source in sources.split()}
# Subplans that append to one of these collide, unless one started from the other's result.
SHARED = ["x", "y"]

specs = st.fixed_dictionaries(
    {"run": st.sampled_from(["own", "own", "nothing", *SHARED])},
    optional={"attempts_in_parallel": st.integers(2, 3), "spawns": st.just(True)},
)
graphs = st.lists(st.tuples(st.sets(st.integers(0, 6), max_size=3), specs), min_size=1, max_size=7)
configs = st.fixed_dictionaries(
    {
        "mode": st.sampled_from(["dependency_ordered", "dependency_ordered", "sequential", "parallel"]),
        "max_parallel": st.integers(1, 4),
        "merge": st.sampled_from(["git_three_way", "last_wins", "fail_on_conflict"]),
        "on_conflict": st.sampled_from(["stop", "rerun"]),
        "fail_fast": st.booleans(),
        "max_retries": st.integers(0, 2),
        "timeout_seconds": st.sampled_from([None, 5]),
    }
)


def fold(events):
    state = PlanState()
    for event in events:
        state.apply(event)
    return state


class RememberingMerger(Merger):
    """Examples repeat the same few collisions, and each costs a git process."""

    trees = Trees(Objects(None))
    known = {}  # noqa: RUF012

    def merge_revision(self, tree, pending, output, favor=None):
        key = self._strategy, self.write(tree, pending), output
        if key not in self.known:
            self.known[key] = super().merge_revision(tree, pending, output, favor)
        return self.known[key]


class World:
    def __init__(self, graph, config):
        self.config, self.trees = config, RememberingMerger.trees
        self.merger = RememberingMerger(self.trees, config["merge"])
        self.recorder, self.log, self.now, self.running = Recorder("p", PlanState()), [], 0.0, {}
        self.recorder.emit(ev.PlanCreated(name="p", settings=settings_of(Plan(**config)), base=EMPTY, user="u"))
        for number, (needs, spec) in enumerate(graph):
            needs = [f"s{need}" for need in sorted(needs) if need < number and config["mode"] != "parallel"]
            self.recorder.emit(ev.SubplanQueued(needs=needs, spec=spec), f"s{number}")
        for data in (ev.StrategizeStarted(), ev.StrategizeComplete(decisions=[], invariants=[]), ev.ExecuteQueued()):
            self.recorder.emit(data)
        self.recorder.emit(ev.ExecuteStarted(user="u", pid=1))
        self.scheduler = Scheduler(self.recorder, self.merger)
        self.step()

    @property
    def plan(self):
        return self.recorder.state

    def step(self, *stimuli):
        effects = self.scheduler.step(list(stimuli), self.now)
        self.log += [replace(event, data=json.loads(text)) for event, text in self.recorder.take()]
        launched = [effect for effect in effects if isinstance(effect, Launch)]
        self.running |= dict(launched)
        if launched:
            self.step(*(Began(effect.key) for effect in launched))

    def end(self, key, error=None, lost=False):
        tree, spec = self.running.pop(key), self.plan.subplans[key.subplan].spec
        if spec["run"] != "nothing":
            path = key.subplan.replace("/", "-") if spec["run"] == "own" else spec["run"]
            before = self.trees.read(entry) if (entry := self.trees.file(tree, path)) else b""
            tree = self.trees.write(tree, {path: self.trees.blob(before + f"{key.subplan}\n".encode())})
        spawned = (Definition(f"{key.subplan}/child", [], {"run": "own"}),) if spec.get("spawns") else ()
        return Ended(key, error, tree, lost=lost, spawned=spawned)

    def restart(self):
        self.running.clear()
        self.recorder = Recorder("p", fold(self.log))
        self.scheduler = Scheduler(self.recorder, self.merger)
        self.step()

    def finish(self, choose=min):
        for _ in range(500):
            if self.scheduler.interrupted:
                self.restart()
            if self.scheduler.finished:
                return
            if self.running:
                self.step(self.end(choose(sorted(self.running))))
            else:
                self.now = self.scheduler.wake_at
                self.step()
        raise AssertionError("the plan never ends")

    def files(self):
        tree = self.trees.write(self.plan.tree, self.plan.pending)
        return {path: self.trees.read(entry).decode().split() for path, entry in self.trees.files(tree)}


class Simulation(RuleBasedStateMachine):
    world = None

    @initialize(graph=graphs, config=configs)
    def begin(self, graph, config):
        self.world = World(graph, config)

    @precondition(lambda self: self.world.running)
    @rule(
        data=st.data(),
        errors=st.lists(st.sampled_from([None, None, "Odd: x", "ValidationError: x", "lost"]), min_size=1, max_size=3),
    )
    def attempts_end(self, data, errors):
        keys = data.draw(st.permutations(sorted(self.world.running)))
        pairs = zip(keys, errors, strict=False)
        endings = [self.world.end(key, None if e == "lost" else e, e == "lost") for key, e in pairs]
        self.world.step(*endings, endings[0])  # one of them is said twice

    @rule(seconds=st.sampled_from([0.1, 1, 6]))
    def time_passes(self, seconds):
        self.world.now += seconds
        self.world.step()

    @rule(number=st.integers(0, 20))
    def cancel(self, number):
        self.world.step(Cancel(None if number == 20 else f"s{number}"))

    @rule()
    def interrupt(self):
        self.world.step(Interrupt())

    @rule(before_commit=st.booleans())
    def crash(self, before_commit):
        world = self.world
        if before_commit and world.running:
            world.scheduler.step([world.end(min(world.running))], world.now)
        world.restart()

    @invariant()
    def live_state_is_the_fold_of_the_log(self):
        assert self.world.plan == fold(self.world.log)

    @invariant()
    def never_more_than_max_parallel(self):
        assert self.world.running.keys() == self.world.scheduler.running.keys()
        assert len(self.world.running) <= self.world.config["max_parallel"]
        if self.world.config["mode"] == "sequential":
            assert len({key.subplan for key in self.world.running}) <= 1

    @invariant()
    def history_is_legal(self):
        states, needs, open_rounds = {}, {}, Counter()
        for event in (event for event in self.world.log if event.subplan):
            name, before = event.subplan, states.get(event.subplan, "new")
            target = LEGAL[before, event.type]
            states[name] = before if target == "=" else target
            assert event.cause < event.version
            if event.type == "subplan_queued":
                needs[name] = list(event.data["needs"])
            if event.type == "subplan_started":
                wanted = {n for n in states for need in needs[name] if n == need or (n == f"{need}/child" != name)}
                assert {states[need] for need in wanted} <= {"complete", "merged"}
            # Each time that it is queued, it ends once.
            open_rounds[name] += event.type in ("subplan_queued", "subplan_retried")
            open_rounds[name] -= event.type in ("subplan_completed", "subplan_errored", "subplan_cancelled")
            assert open_rounds[name] in (0, 1)

    def teardown(self):
        if (world := self.world) is None:
            return
        world.finish()
        self.history_is_legal()
        self.live_state_is_the_fold_of_the_log()
        plan = world.plan
        if not plan.having("conflicted"):
            assert {sub.state for sub in plan.subplans.values()} <= {"merged", "errored", "cancelled"}
        assert not plan.having("processing")
        written = Counter(name for names in world.files().values() for name in names)
        merged = Counter(sub.name for sub in plan.having("merged") if sub.spec["run"] != "nothing")
        assert written <= merged, "something that did not merge is in the result, or something is in it twice"
        assert written == merged or world.config["merge"] == "last_wins"


TestSimulation = Simulation.TestCase
TestSimulation.settings = settings(max_examples=250 * LONG, stateful_step_count=25)


@settings(max_examples=150 * LONG)
@given(graphs, configs, st.integers(0, 1000))
def test_the_result_does_not_depend_on_timing(graph, config, seed):
    config |= {"merge": "git_three_way", "timeout_seconds": None}
    one, other = World(graph, config | {"max_parallel": 1}), World(graph, config | {"max_parallel": 4})
    one.finish()
    other.finish(random.Random(seed).choice)
    assert one.files() == other.files()
    if config["on_conflict"] == "rerun":
        assert {sub.state for sub in other.plan.subplans.values()} == {"merged"}
