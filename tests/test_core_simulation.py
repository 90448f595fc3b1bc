"""The whole decider under a fake clock, with failures, timeouts, users' commands, and crashes between any two steps."""

import math
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import seed as seeded
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine
from msgspec.structs import replace

from eventplan.domain import commands as cmd
from eventplan.domain import requests as req
from eventplan.domain.candidates import Amending
from eventplan.domain.effects import PauseError
from eventplan.domain.errors import PlanError
from eventplan.domain.events import FACTS, Aim, Goal, Resolving
from eventplan.domain.failure import FailureKind
from eventplan.domain.work import Spec
from tests.simulation.agents import STOPS, stopped
from tests.simulation.files import TREES, appended, words_in
from tests.simulation.forge import ACTS, Forge
from tests.simulation.history import check_history
from tests.simulation.splits import SplitWorld
from tests.simulation.weeks import Weeks
from tests.simulation.world import STRATEGY, World, folded, path_of
from tests.support import LONG

REACHED = Counter()

specs = st.fixed_dictionaries(
    {"run": st.sampled_from(["own", "own", "nothing", "bad", "x", "x", "y"])},
    optional={"attempts_in_parallel": st.integers(2, 3), "item": st.sampled_from(["o", "ox,", "s", "x,o,so"])},
)
_RIVALS = [Spec(rival="a", run="x"), Spec(rival="best", run="own", item="o,"), Spec(rival="c", run="bad")]
_SPECIAL = [{"rivals": _RIVALS, "score": "s"}, {"rivals": _RIVALS}, {"run": "own", "cache": True}]
specs |= specs | st.sampled_from(_SPECIAL) | specs
graphs = st.lists(st.tuples(st.sets(st.integers(0, 5), max_size=3), specs), min_size=1, max_size=6)
# Chance seldom makes a subplan whose dependencies collide while another holds up their merges.
_COLLIDING = [(set(), {"run": "own"}), (set(), {"run": "x"}), (set(), {"run": "x"}), ({1, 2}, {"run": "own"})]
graphs |= graphs.map(lambda more: [*_COLLIDING, *more[:2]])
_JUDGE = Spec(agent="judge")
_AGENT = {"agent": "paid", "prompt": "own"}
_PAID_RIVALS = [Spec(rival="a", review=_JUDGE, run="x"), Spec(rival="c", review=_JUDGE, **_AGENT)]
attended = st.sampled_from(
    [
        _AGENT,
        _AGENT | {"prompt": "x"},
        _AGENT | {"agent": "silent"},
        _AGENT | {"max_cost": 2.0},
        _AGENT | {"review": _JUDGE},
        _AGENT | {"review": _JUDGE, "attempts_in_parallel": 2, "max_cost": 5.0},
        {"run": "own", "review": _JUDGE},
        {"rivals": _PAID_RIVALS, "review": _JUDGE, "score": "s"},
        {"approve": "Go?"},
        {"approve": "Go?"},
    ]
)
_FIND = set(), {"run": "own", "outputs": ["items"], "group": "s0"}
_FAN = {0}, _AGENT | {"each": "s0.items"}
attended_graphs = st.lists(st.tuples(st.sets(st.integers(0, 4), max_size=2), attended | specs), min_size=1, max_size=4)
attended_graphs |= attended_graphs.map(lambda more: [_FIND, _FAN, *more[:3]])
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
        "on_failure": st.sampled_from(["stop", "stop", "drop"]),
        "max_cost": st.sampled_from([None, 1.0, 3.0]),
        "message": st.sampled_from([None, "For {{s0.items}}"]),
        "pull_request": st.sampled_from([{}, {"auto_merge": True}]),
    }
)
groups = st.sampled_from([None, None, "s0", "s1", "s2"])
names, paths = st.sampled_from(["s0", "s0", "s1", "s2", "s0/o", "repair[1]"]), st.sampled_from(["fix", "x", "s0"])
revisions = st.one_of(
    st.builds(req.Drop, st.tuples(names) | st.tuples(names, names), st.booleans(), st.booleans()),
    st.builds(req.Amend, names, st.just(Amending.COMMAND), paths, st.booleans()),
    st.builds(req.Amend, names, st.just(Amending.EDIT), st.none(), st.booleans()),
    st.builds(req.Amend, names, st.just(Amending.TAKE), st.sampled_from("ac"), st.booleans()),
    st.builds(req.Amend, st.sampled_from(["s0", "s1"]), st.just(Amending.PROMPT), paths, st.booleans()),
    st.builds(req.Rebase, paths, st.booleans()),
)


class Simulation(RuleBasedStateMachine):
    world = None

    @initialize(
        graph=graphs | attended_graphs, config=configs, steps=st.integers(0, 12) | st.just(200), seed=st.integers(0, 9)
    )
    def begin(self, graph, config, steps, seed):
        self.world = world = World(graph, config, Forge(has_ci=seed > 6, up_to_date=seed % 3 == 1))
        world.request(world.creation(), req.CarryOn())
        if seed == 9:
            world.strategy = ValueError("no strategy")
            world.advance()
            world.strategy = STRATEGY
        self.go_on(steps, seed)
        if seed in (4, 7, 8) and not world.run:
            self.ask(req.Pursue(Goal(aim=Aim.PUBLISH)), steps=steps)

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
            taken = involved[take % len(involved)] if how is Resolving.TAKE and involved else None
            first = [req.Resolve(how, taken, Spec(agent="agent") if how is Resolving.AGENT else None)]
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

    @precondition(lambda self: not self.world.run and self.world.plan.has_passed)
    @rule(first_fails=st.booleans())
    def the_disk_fills(self, first_fails):
        world = self.world
        for request, fails in ((req.Deliver(), first_fails), (req.Undo(), not first_fails)):
            before = world.user_files
            world.is_full = fails
            self.ask(request, steps=200)
            assert not fails or world.user_files == before
        world.is_full = False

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

    @precondition(lambda self: self.world.running)
    @rule(stop=st.sampled_from([None, FailureKind.ASKED, *STOPS]))
    def an_agent_reports(self, stop):
        world = self.world
        key = next((key for key, job in world.running.items() if job.spec.agent), next(iter(world.running)))
        world.report(key)
        world.spend(key)
        if stop and world.running[key].spec.agent:
            world.step(stopped(world.end(key), stop))

    @precondition(lambda self: not self.world.run and self.world.plan.waiting())
    @rule(steps=some_steps, rejects=st.sampled_from([False, False, True]), more=st.sampled_from([1, 2, math.inf]))
    def the_user_answers(self, steps, rejects, more):
        self.ask(self._answer(rejects, more), req.CarryOn(), steps=steps)

    def _answer(self, rejects, more):
        first = self.world.plan.waiting()[0]
        if first.subplan is None:
            return req.SetCaps(self.world.tally.total + more)
        return req.Respond(first.subplan, "so" if rejects or first.kind == "question" else None, rejects)

    @invariant()
    def no_spending_is_lost(self):
        assert (self.world.plan.ledger.spent.cost or 0) == self.world.tally.total

    @precondition(lambda self: not self.world.run and (self.world.plan.has_passed or self.world.forge.pulls))
    @rule(steps=some_steps, aim=st.sampled_from([Aim.PUBLISH, Aim.SYNC, Aim.SYNC, Aim.MERGE, Aim.CLOSE]))
    def the_user_sees_to_the_pull_request(self, steps, aim):
        self.ask(req.Pursue(Goal(aim=aim if self.world.plan.pull_request else Aim.PUBLISH)), steps=steps)

    @precondition(lambda self: self.world.forge.pulls)
    @rule(
        acts=st.lists(st.sampled_from(ACTS), min_size=1, max_size=3),
        trouble=st.sampled_from([None, None, None, "lost", PlanError("it is down"), PauseError(60)]),
    )
    def other_people_act(self, acts, trouble):
        for act in acts:
            self.world.forge.act(act)
        self.world.forge.troubles += [trouble] * bool(trouble)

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
        for _ in range(20):
            if world.plan.stage.state == "waiting":
                self.ask(self._answer(False, math.inf), req.CarryOn(), steps=2000)
        self.no_spending_is_lost()
        check_history(world.log)
        self.what_lands_as_checked_passed_on_that_very_tree()
        plan = world.plan
        REACHED.update({event.type for event in world.log} | {world.config["merge"]})
        REACHED.update({f"checked: {checked}" for checked, _ in world.landings})
        assert plan.stage.state in ("complete", "errored", "cancelled", "conflicted", "undone") and not plan.shipment
        self._no_result_is_lost_or_doubled()
        self._values_are_current()
        REACHED.update(sub.name for sub in plan.having("merged"))
        if plan.stage.state == "errored" and not plan.having("errored", "cancelled", "conflicted"):
            assert plan.error.startswith(("checks failed", "ValueError: no strategy")), "something was left waiting"
        # Chance seldom asks an agent.
        if plan.stage.state == "conflicted":
            world.request(req.Resolve(Resolving.AGENT, agent=Spec(agent="agent")), req.CarryOn())
            world.settle()
            check_history(world.log)
        world.request(req.Collect(world.plan.version))
        REACHED.update({event.type for event in world.log})

    def _values_are_current(self):
        plan = self.world.plan
        for fan in (sub for sub in plan.having("merged") if sub.spec.each and sub.needs):
            items = [sub.spec.item for sub in plan.in_plan_order() if sub.parent == fan.name]
            assert sorted(items) == (plan.subplans["s0"].values or {}).get("items", [])

    def _no_result_is_lost_or_doubled(self):
        world = self.world
        plan = world.plan
        files = world.files()
        # Only in these files has anyone chosen between two sides. A repair removes "bad".
        chosen = (
            world.settled | {one.path for one in plan.settling.discarded} | ({"bad"} if plan.settings.repair else set())
        )
        theirs = Counter(name for names in words_in(plan.base).values() for name in names)
        written = Counter(name for path, names in files.items() if path not in chosen for name in names) - theirs
        del written["user"]
        merged = Counter(sub.name for sub in plan.having("merged"))
        assert written <= merged, "something that did not merge is in the result, or something is in it twice"
        for sub in plan.having("merged"):
            amendments = plan.amendments.get(sub.name, ())
            # An amendment makes a result even of an attempt that wrote nothing.
            has_run = sub.reused or any(one.tree for one in sub.attempts)
            is_taken = any(one.how is Amending.TAKE for one in amendments)
            specs = sub.spec.rivals if is_taken else [sub.spec.of(sub.last_rival)]
            paths = {path_of(sub.name, spec) for spec in specs}
            if has_run and not sub.is_added and paths.isdisjoint({"nothing", *chosen}):
                assert any(sub.name in files.get(path, ()) for path in paths), "a result is lost"
            if not is_taken:
                paths = {path for one in amendments for path in TREES.diff(*one.revision)}
                assert all("user" in files.get(path, ()) for path in paths - chosen), "an amendment is lost"


def a_reviewed_amendment():
    """Chance seldom gets that far."""
    world = World([(set(), {"run": "own", "review": _JUDGE})], {"mode": "dependency_ordered"})
    for requests in (world.creation(),), (req.Amend("s0", Amending.COMMAND, "fix", False),):
        world.request(*requests, req.CarryOn())
        world.settle()
    return world.log


@pytest.mark.timeout(900)
def test_the_simulation_holds_and_reaches_everything():
    wanted = {*FACTS, "checked: True", "checked: False"}
    wanted |= {"git_three_way", "last_wins", "fail_on_conflict", "sequential_apply", "repair[2]"}
    run_machine(Simulation, settings=settings(max_examples=700 * LONG, stateful_step_count=25))
    REACHED.update(event.type for event in a_reviewed_amendment())
    for seed in range(100):
        if FACTS.keys() - REACHED.keys():
            REACHED.update(event.type for event in (*Weeks(seed).live(), *SplitWorld(seed).live()))
    # Hypothesis draws on the constants of whatever is imported, so a rare event may take more worlds in one run.
    for seed in range(10):
        if wanted - REACHED.keys():
            more = seeded(seed)(type("More", (Simulation,), {}))
            run_machine(more, settings=settings(max_examples=400, stateful_step_count=25))
    assert wanted - REACHED.keys() == set()


@pytest.mark.parametrize("first", [100, 101])
def test_weeks_of_a_campaign(first):
    for seed in range(first, first + 40 * LONG, 2):
        print(f"seed {seed}")
        assert Weeks(seed).live()


@settings(max_examples=150 * LONG)
@given(graphs, configs, st.integers(0, 1000))
def test_the_result_does_not_depend_on_timing(graph, config, seed):
    config |= {"merge": "git_three_way", "timeout_seconds": None, "on_failure": "stop"}
    # What an attempt spawns depends here on its number, which timing decides.
    graph = [(needs, {**spec, "item": spec.get("item", "").partition(",")[0]}) for needs, spec in graph]
    rivals = {"rivals": [replace(one, item=None) for one in _RIVALS], "score": "s"}
    graph = [(needs, rivals if "rivals" in spec else spec) for needs, spec in graph]
    one, other = World(graph, config | {"max_parallel": 1}), World(graph, config | {"max_parallel": 4})
    for world in (one, other):
        world.request(world.creation(), req.CarryOn())
    one.finish()
    other.finish(random.Random(seed).choice)
    assert one.files() == other.files()
    if config["on_conflict"] == "rerun":
        assert {sub.state for sub in other.plan.in_plan_order()} == {"merged"}


@pytest.mark.parametrize("first", [100, 101])
def test_pieces_add_up_and_the_base_passes_after_every_merge(first):
    for seed in range(first, first + 100 * LONG, 2):
        SplitWorld(seed).live()
