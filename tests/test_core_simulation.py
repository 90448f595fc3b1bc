"""The whole decider under a fake clock, with failures, timeouts, users' commands, and crashes between any two steps."""

import random
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine
from msgspec.structs import replace

from eventplan.domain import commands as cmd
from eventplan.domain import requests as req
from eventplan.domain.candidates import Amending
from eventplan.domain.events import Resolving
from eventplan.domain.work import Spec
from tests.simulation import TREES, World, appended, folded
from tests.support import LONG

# Written from the manual, and not from the machines' tables: each event, the states that it may follow, and the next.
SUBPLAN_MOVES = {
    "subplan_queued": ("new withdrawn", "queued"),
    "subplan_deferred": ("queued", "queued"),
    "subplan_started": ("queued", "processing"),
    "attempt_raced": ("processing", "processing"),
    "attempt_passed": ("processing", "processing"),
    "subplan_cancel_requested": ("processing", "processing"),
    "subplan_completed": ("processing", "complete"),
    "subplan_errored": ("processing complete", "errored"),
    "subplan_carried": ("merged conflicted cancelled dropped", "complete"),
    "subplan_amended": ("complete errored cancelled", "complete"),
    "amendment_carried": ("complete conflicted", "complete"),
    "subplan_dropped": ("queued complete errored cancelled dropped", "dropped"),
    "subplan_interrupted": ("processing", "queued"),
    "subplan_cancelled": ("queued processing complete conflicted", "cancelled"),
    "subplan_retried": ("errored cancelled complete conflicted dropped", "queued"),
    "subplan_conflicted": ("complete", "conflicted"),
    "subplan_merged": ("complete conflicted", "merged"),
    "subplan_withdrawn": ("queued processing complete conflicted errored cancelled dropped", "withdrawn"),
}
PLAN_MOVES = {
    "plan_created": ("new", "planning"),
    "execute_queued": ("planning", "queued"),
    "execute_started": ("queued", "running"),
    "execute_complete": ("running", "passed"),
    "execute_errored": ("running", "failed"),
    "execute_conflicted": ("running", "conflicted"),
    "conflict_resolved": ("conflicted", "queued"),
    "plan_cancelled": ("planning queued running conflicted", "failed"),
    "plan_retried": ("failed", "queued"),
    "candidate_opened": ("passed failed conflicted", "queued"),
}
REACHED = Counter()

specs = st.fixed_dictionaries(
    {"run": st.sampled_from(["own", "own", "nothing", "bad", "x", "x", "y"])},
    optional={"attempts_in_parallel": st.integers(2, 3), "item": st.sampled_from(["o", "ox,", "s", "x,o,so"])},
)
_RIVALS = [Spec(rival="a", run="x"), Spec(rival="best", run="own", item="o,"), Spec(rival="c", run="bad")]
specs |= specs | st.sampled_from([{"rivals": _RIVALS, "score": "s"}, {"rivals": _RIVALS}]) | specs
graphs = st.lists(st.tuples(st.sets(st.integers(0, 5), max_size=3), specs), min_size=1, max_size=6)
# Chance seldom makes a subplan whose dependencies collide while another holds up their merges.
_COLLIDING = [(set(), {"run": "own"}), (set(), {"run": "x"}), (set(), {"run": "x"}), ({1, 2}, {"run": "own"})]
graphs |= graphs.map(lambda more: [*_COLLIDING, *more[:2]])
configs = st.fixed_dictionaries(
    {
        "mode": st.sampled_from(["dependency_ordered", "dependency_ordered", "sequential", "parallel"]),
        "max_parallel": st.integers(1, 4),
        "merge": st.sampled_from(["git_three_way"] * 3 + ["last_wins", "fail_on_conflict", "sequential_apply"]),
        "on_conflict": st.sampled_from(["stop", "rerun"]),
        "fail_fast": st.booleans(),
        "max_retries": st.integers(0, 2),
        "timeout_seconds": st.sampled_from([None, 5]),
        "checks": st.sampled_from([["good"], ["good"], []]),
        "repair": st.sampled_from([None, {"run": "mend", "rounds": 2}]),
    }
)
groups = st.sampled_from([None, None, "s0", "s1", "s2"])
names, paths = st.sampled_from(["s0", "s0", "s1", "s2", "s0/o", "repair[1]"]), st.sampled_from(["fix", "x", "s0"])
revisions = st.one_of(
    st.builds(req.Drop, st.tuples(names) | st.tuples(names, names), st.booleans(), st.booleans()),
    st.builds(req.Amend, names, st.just(Amending.COMMAND), paths, st.booleans()),
    st.builds(req.Amend, names, st.just(Amending.EDIT), st.none(), st.booleans()),
    st.builds(req.Amend, names, st.just(Amending.TAKE), st.sampled_from("ac"), st.booleans()),
    st.builds(req.Rebase, paths, st.booleans()),
)


def check_history(log):
    stage, states, needs, attempts, planned = "new", {}, {}, set(), False
    for event in log:
        name, kind = event.subplan, event.type
        assert (event.cause or 0) < event.version
        planned |= kind == "execute_queued"
        if kind in PLAN_MOVES:
            assert stage in PLAN_MOVES[kind][0].split(), (stage, kind)
            stage = "planning" if kind == "plan_retried" and not planned else PLAN_MOVES[kind][1]
            assert "processing" not in states.values()
        if kind == "execute_complete":
            assert set(states.values()) <= {"merged", "withdrawn", "dropped"}
        if kind == "apply_started":
            assert stage == "passed" or (stage == "failed" and not event.data.get("checked"))
        if kind in SUBPLAN_MOVES:
            assert states.get(name, "new") in SUBPLAN_MOVES[kind][0].split(), (states.get(name), kind)
            states[name] = SUBPLAN_MOVES[kind][1]
        if kind == "subplan_queued":
            needs[name] = event.data["needs"]
        if kind in ("subplan_started", "attempt_raced"):
            assert stage == "running" and (name, event.data["attempt"]) not in attempts
            attempts.add((name, event.data["attempt"]))
        if kind in ("subplan_started", "subplan_merged"):
            # To need a subplan is to need all that it spawned, unless one is among those.
            for need in needs[name]:
                spawned = [
                    other for other in states if other.startswith(f"{need}/") and not name.startswith(f"{need}/")
                ]
                allowed = {"merged", "withdrawn"} | ({"complete"} if kind == "subplan_started" else set())
                assert {states[other] for other in (need, *spawned)} <= allowed


class Simulation(RuleBasedStateMachine):
    world = None

    @initialize(graph=graphs, config=configs, steps=st.integers(0, 12) | st.just(200), seed=st.integers(0, 9))
    def begin(self, graph, config, steps, seed):
        self.world = World(graph, config)
        self.go_on(steps, seed)

    def go_on(self, steps, seed):
        choose = random.Random(seed).choice
        for _ in range(steps):
            if self.world.run:
                self.world.advance(choose)

    def ask(self, *requests, steps):
        self.world.request(*requests)
        self.go_on(steps, steps)

    busy = precondition(lambda self: self.world.run)
    idle = precondition(lambda self: not self.world.run)
    some_steps = st.sampled_from([0, 1, 2, 3, 5, 200, 200])

    @busy
    @rule(steps=st.sampled_from([1, 2, 5, 200]), seed=st.integers(0, 9))
    def things_go_well(self, steps, seed):
        self.go_on(steps, seed)

    @precondition(lambda self: self.world.running)
    @rule(
        data=st.data(),
        errors=st.lists(st.sampled_from([None, "Odd: x", "ValidationError: x", "lost"]), min_size=1, max_size=3),
    )
    def jobs_end(self, data, errors):
        keys = data.draw(st.permutations(list(self.world.running)))
        pairs = zip(keys, errors, strict=False)
        endings = [self.world.end(key, None if e == "lost" else e, e == "lost") for key, e in pairs]
        self.world.step(*endings, endings[0])  # one of them is said twice

    @busy
    @rule(what=st.sampled_from([0.1, 6, cmd.Interrupt(), req.Cancel(), req.Cancel("s1"), req.Cancel("s2")]))
    def time_passes_or_the_user_steps_in(self, what):
        if isinstance(what, int | float):
            self.world.now += what
            self.world.step()
        else:
            self.world.step(what)

    @precondition(lambda self: any(key.is_attempt for key in self.world.running))
    @rule()
    def the_user_cancels_what_is_running(self):
        self.world.step(req.Cancel(next(iter(self.world.running)).subplan))

    @busy
    @rule(before_commit=st.booleans())
    def crash(self, before_commit):
        world = self.world
        if before_commit and (world.questions or world.running):
            news = world.answer(world.questions[0]) if world.questions else world.end(next(iter(world.running)))
            world.step(news, commit=False)
        world.crash()

    @idle
    @rule(steps=some_steps, group=groups, how=st.sampled_from([*Resolving]), take=st.integers(0, 9))
    def the_user_carries_on(self, steps, group, how, take):
        plan = self.world.plan
        if plan.stage.state == "conflicted":
            involved = sorted({name for item in plan.conflicts() for name in item.subplans} & plan.subplans.keys())
            first = [req.Resolve(how, involved[take % len(involved)] if how is Resolving.TAKE else None)]
        else:
            first = [req.Retry(group)] if plan.stage.state in ("errored", "cancelled") else []
        self.ask(*first, req.CarryOn(), steps=steps)

    @idle
    @rule(
        steps=some_steps,
        request=st.builds(req.Deliver, st.sampled_from([None, None, "b"]), st.booleans(), st.booleans()),
        edit=st.sampled_from([None, "mine", "bad", "x"]),
    )
    def the_user_edits_and_applies(self, steps, request, edit):
        if edit and not self.world.plan.shipment:
            self.world.user_files = appended(TREES.write(self.world.user_files, {"bad": None}), edit, "user")
        self.ask(request, steps=steps)

    @idle
    @rule(steps=some_steps, request=st.sampled_from([req.Undo(), req.Undo(), req.Cancel(), req.Retry()]))
    def the_user_tries_anything(self, steps, request):
        self.ask(request, steps=steps)

    @idle
    @rule(steps=some_steps, request=revisions, error=st.sampled_from([None, None, "Odd: x", "CheckError: x"]))
    def the_user_revises(self, steps, request, error):
        world = self.world
        world.request(request, req.CarryOn())
        while error and world.questions:
            world.advance()
        if error and world.running:
            world.step(world.end(next(iter(world.running)), error))
        self.go_on(steps, steps)

    @invariant()
    def never_more_than_max_parallel(self):
        world = self.world
        assert len(world.running) <= world.config["max_parallel"]
        if world.config["mode"] == "sequential":
            working = [key for key in world.running if key.is_attempt and key not in world.stopped]
            assert len({key.subplan for key in working}) <= 1

    @invariant()
    def live_state_is_the_fold_of_the_log(self):
        assert not self.world.run or self.world.plan == folded(self.world.log)

    @invariant()
    def what_lands_as_checked_passed_on_that_very_tree(self):
        for checked, tree in self.world.landings:
            assert not checked or (tree in self.world.passed and not TREES.file(tree, "bad"))

    def teardown(self):
        if (world := self.world) is None:
            return
        world.finish()
        check_history(world.log)
        self.what_lands_as_checked_passed_on_that_very_tree()
        plan = world.plan
        REACHED.update({event.type for event in world.log} | {world.config["merge"]})
        REACHED.update({f"checked: {checked}" for checked, _ in world.landings})
        assert plan.stage.state in ("complete", "errored", "cancelled", "conflicted", "undone") and not plan.shipment
        written = Counter(name for names in world.files().values() for name in names)
        merged = Counter(sub.name for sub in plan.having("merged") if sub.spec.run not in ("nothing", "mend"))
        REACHED.update(sub.name for sub in plan.having("merged"))
        del written["user"]
        settled = plan.discarded or plan.resolutions
        # Taking a carried result's lines may bring along those that it was made on top of.
        if not (settled and any(event.type == "candidate_opened" for event in world.log)):
            assert written <= merged, "something that did not merge is in the result, or something is in it twice"
        # An amendment makes a result even of an attempt that wrote nothing.
        assert set(merged - written) <= plan.amendments.keys() or settled or plan.settings.repair
        for sub in plan.having("merged"):
            taken = any(one.how is Amending.TAKE for one in plan.amendments.get(sub.name, ()))
            for amendment in () if taken else plan.amendments.get(sub.name, ()):
                assert settled or all("user" in world.files()[path] for path in TREES.diff(*amendment.revision))
        if plan.stage.state == "errored" and not plan.having("errored", "cancelled", "conflicted"):
            assert plan.error.startswith("checks failed"), "something was left waiting"


def test_the_simulation_holds_and_reaches_everything():
    run_machine(Simulation, settings=settings(max_examples=700 * LONG, stateful_step_count=25))
    wanted = {
        *SUBPLAN_MOVES,
        *PLAN_MOVES,
        "job_started",
        "job_ended",
        "amendment_started",
        "check_complete",
        "culprits_found",
        "attempt_ended",
        "undo_complete",
    }
    wanted |= {"amendment_failed", "delivery_checking", "delivery_refused", "checked: True", "checked: False"}
    wanted |= {"git_three_way", "last_wins", "fail_on_conflict", "sequential_apply", "repair[2]"}
    assert wanted - REACHED.keys() == set()


@settings(max_examples=150 * LONG)
@given(graphs, configs, st.integers(0, 1000))
def test_the_result_does_not_depend_on_timing(graph, config, seed):
    config |= {"merge": "git_three_way", "timeout_seconds": None}
    # What an attempt spawns depends here on its number, which timing decides.
    graph = [(needs, {**spec, "item": spec.get("item", "").partition(",")[0]}) for needs, spec in graph]
    rivals = {"rivals": [replace(one, item=None) for one in _RIVALS], "score": "s"}
    graph = [(needs, rivals if "rivals" in spec else spec) for needs, spec in graph]
    one, other = World(graph, config | {"max_parallel": 1}), World(graph, config | {"max_parallel": 4})
    one.finish()
    other.finish(random.Random(seed).choice)
    assert one.files() == other.files()
    if config["on_conflict"] == "rerun":
        assert {sub.state for sub in other.plan.in_plan_order()} == {"merged"}
