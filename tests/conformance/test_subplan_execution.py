import builtins
import os
import re
import threading
import time
from pathlib import Path

from pytest_bdd import given, parsers, scenarios, then, when

import eventplan
from eventplan import (
    MergeConflictError,
    SubplanConfig,
    SubplanExecutionService,
    SubplanMergeService,
    SubplanOutput,
    SubplanStatus,
    ValidationError,
)

scenarios(str(Path(os.environ["EVENTPLAN_SPEC"], "subplan_execution.feature").resolve()))

BASE = {"shared.txt": "one\ntwo\nthree\nfour\nfive\n"}
ORDINALS = {"first": "A", "second": "B", "third": "C"}
# What each phrase after "a parent plan with N subplans in M mode" asks for.
PHRASES = {
    r"fail_fast": lambda: {"fail_fast": True},
    r"retry enabled": lambda: {"max_retries": 2},
    r"max_retries (\d+)": lambda n: {"max_retries": int(n)},
    r"max_parallel (\d+)": lambda n: {"max_parallel": int(n)},
    r"a (\d+) second timeout": lambda n: {"timeout_seconds": int(n)},
    r"git merge": lambda: {"merge": "git_three_way"},
    r"(last_wins|fail_on_conflict) merge": lambda name: {"merge": name},
    r"concurrency(?: tracking)?": lambda: {"seconds": 0.2},
    r"staggered completion": lambda: {"staggered": True},
}


def changed(old, new):
    return {"shared.txt": BASE["shared.txt"].replace(old, new)}


class Work:
    """The executor: what each subplan does, and a record of what happened."""

    def __init__(self, names):
        self.names, self.seconds = names, dict.fromkeys(names, 0)
        self.files = {name: {f"{name}.txt": name} for name in names}
        self.failures, self.waits_for = {}, {}
        self.done = {name: threading.Event() for name in names}
        self.history, self.peak, self._running, self._lock = [], 0, 0, threading.Lock()
        # Each waits until this many have run at once, which they never do if they are run one by one.
        self.together, self._gathered = 0, threading.Event()
        self.until_cancelled = set()

    def __call__(self, status):
        name = status.subplan_id
        with self._lock:
            self._running += 1
            self.peak = max(self.peak, self._running)
            self.history.append(("start", name))
            if self.peak >= self.together:
                self._gathered.set()
        try:
            assert self._gathered.wait(10)
            if name in self.until_cancelled:
                status.cancelled.wait(10)
            failure, times = self.failures.get(name, (None, 0))
            if status.attempt <= times:
                if isinstance(failure, Exception):
                    raise failure
                return SubplanOutput(error=failure)
            if name in self.waits_for:
                assert self.done[self.waits_for[name]].wait(10)
            time.sleep(self.seconds[name])
            return SubplanOutput(files=self.files[name])
        finally:
            with self._lock:
                self._running -= 1
                self.history.append(("end", name))

    def on_event(self, event):
        if event.type == "subplan_completed":
            self.done[event.subplan].set()


def execute(world, graph):
    if bystander := getattr(world, "bystander", None):
        world.work.names.append(bystander)
        world.work.seconds[bystander], world.work.files[bystander] = 0, {}
        world.work.done[bystander] = threading.Event()
        world.work.until_cancelled.add(bystander)
    service = SubplanExecutionService(world.config, world.work)
    statuses = [SubplanStatus(subplan_id=name) for name in world.work.names]
    world.result = service.execute_all(statuses, BASE, graph, on_event=world.work.on_event)
    world.by_id = {status.subplan_id: status for status in world.result.statuses}


@given(parsers.re(r"a parent plan with (?P<count>\d+) subplans? in (?P<mode>\w+) mode(?: with (?P<extras>.*))?"))
def _(world, count, mode, extras):
    settings = {}
    for phrase in extras.split(" and ") if extras else ():
        (found,) = [make(*m.groups()) for pattern, make in PHRASES.items() if (m := re.fullmatch(pattern, phrase))]
        settings |= found
    world.work = Work([chr(ord("A") + number) for number in range(int(count))])
    world.work.seconds = dict.fromkeys(world.work.names, settings.pop("seconds", 0))
    if settings.pop("staggered", False):
        world.work.waits_for = {"A": "C", "C": "B"}
    if mode == "parallel" and "max_parallel" in settings:
        world.work.together = min(int(count), settings["max_parallel"])
        world.work.seconds = dict.fromkeys(world.work.names, 0.2)
    if mode == "parallel" and settings.get("fail_fast"):
        world.work.until_cancelled = set(world.work.names[1:])
    if mode == "dependency_ordered" and settings.get("fail_fast"):
        # A dependent of what failed is cancelled in any case. Only fail_fast stops one that does not need it.
        world.bystander = "Z"
    world.config, world.graph = SubplanConfig(mode=mode, **settings), {}


@given(parsers.re(r'the (?:(?P<which>first|second) )?subplan will (?:always )?fail with "(?P<error>[^"]+)"$'))
def _(world, which, error):
    world.work.failures[ORDINALS[which or "first"]] = (error, 99)


@given(parsers.parse('the subplan will fail once with "{error}" then succeed'))
def _(world, error):
    world.work.failures["A"] = (error, 1)


@given(parsers.re(r'the executor will raise "(?P<kind>\w+)" (?P<how>.*)'))
def _(world, kind, how):
    error = (getattr(builtins, kind, None) or getattr(eventplan, kind))("raised")
    world.work.failures["A"] = (error, 1 if how == "once then succeed" else 99)


@given(parsers.re(r"the (?P<first>first )?subplan executor will block for (?P<seconds>\d+) seconds"))
def _(world, first, seconds):
    world.work.seconds |= dict.fromkeys(["A"] if first else world.work.names, int(seconds))


@given("parallel execution concurrency tracking is enabled")
def _(world):
    world.work.seconds = dict.fromkeys(world.work.names, 0.2)


@given("subplan C depends on subplan B which depends on subplan A")
def _(world):
    # Listed backward, so that only the graph can put them in order.
    world.graph, world.work.names = {"C": ["B"], "B": ["A"]}, ["C", "B", "A"]


@given("subplan B depends on subplan A")
def _(world):
    world.graph = {"B": ["A"]}


@given("subplans A and B are independent while C depends on both")
def _(world):
    world.graph = {"C": ["A", "B"]}


@given("the subplans have circular dependencies")
def _(world):
    world.graph = {"A": ["B"], "B": ["A"]}


@given("both subplans produce non-overlapping file changes")
def _(world):
    world.work.files = {"A": changed("one", "ONE"), "B": changed("five", "FIVE")}


@given("both subplans modify the same file differently")
@given("both subplans produce conflicting file changes")
def _(world):
    world.work.files = {"A": changed("two", "from A"), "B": changed("two", "from B")}


@given("subplan outputs with non-overlapping changes to the same file")
def _(world):
    world.outputs = {"A": changed("one", "ONE"), "B": changed("five", "FIVE")}


@given(parsers.re("subplan outputs with (?:overlapping|conflicting) changes to the same file"))
def _(world):
    world.outputs = {"A": {"shared.txt": "from A\ntwo\nthree\nfour\nFIVE\n"}, "B": changed("one", "from B")}


@given("a single subplan output with file changes")
def _(world):
    world.outputs = {"A": changed("three", "THREE")}


@given("no subplan outputs")
def _(world):
    world.outputs = {}


@given(parsers.parse("the merge strategy is {strategy}"))
@given(parsers.parse("a SubplanMergeService with {strategy} strategy"))
def _(world, strategy):
    world.merger = SubplanMergeService(strategy)


@given("a valid SubplanExecutionService")
def _(world):
    world.config = SubplanConfig(mode="parallel", merge="last_wins")
    world.service = SubplanExecutionService(world.config, Work([]))


def merge(world):
    world.merged = world.merger.merge(BASE, {name: SubplanOutput(files) for name, files in world.outputs.items()})


@when("the subplans are executed")
def _(world):
    execute(world, world.graph)


@when("the subplans are executed expecting an error")
def _(world):
    world.attempt(lambda: execute(world, world.graph))


@when("the subplans are executed without a dependency graph")
def _(world):
    world.attempt(lambda: execute(world, None))


@when("the subplan outputs are merged")
def _(world):
    merge(world)


@when(parsers.re("the subplan outputs are merged expecting a (?:conflict|validation) error"))
def _(world):
    world.attempt(lambda: merge(world))


@when("a SubplanExecutionService is created with None config")
def _(world):
    world.attempt(lambda: SubplanExecutionService(None, Work([])))


@when("a SubplanExecutionService is created with None executor")
def _(world):
    world.attempt(lambda: SubplanExecutionService(SubplanConfig(), None))


@when("a SubplanMergeService is created with None strategy")
def _(world):
    world.attempt(lambda: SubplanMergeService(None))


@when("execute_all is called with empty subplan statuses")
def _(world):
    world.attempt(lambda: world.service.execute_all([], {}))


@then(parsers.parse("all {count:d} subplans should complete successfully"))
def _(world, count):
    assert [status.succeeded for status in world.result.statuses] == [True] * count
    assert world.work.together <= world.work.peak <= world.config.max_parallel


@then("the subplans should have been executed in order")
def _(world):
    assert world.work.history == [(step, name) for name in world.work.names for step in ("start", "end")]


@then("the execution result should report all succeeded")
def _(world):
    assert world.result.all_succeeded is True


@then("the execution result should report not all succeeded")
def _(world):
    assert world.result.all_succeeded is False
    assert [conflict.path for conflict in world.result.merge_result.conflicts] == ["shared.txt"]


@then(parsers.re(r"the (?:(?P<which>first) )?subplan should complete successfully"))
def _(world, which):
    assert world.by_id[ORDINALS[which or "first"]].succeeded


@then(parsers.re(r"the (?:(?P<which>first|second|third) )?subplan should be (?P<state>errored|cancelled)"))
def _(world, which, state):
    assert world.by_id[ORDINALS[which or "first"]].state == state


@then(parsers.parse("the subplan should have {count:d} previous attempt recorded"))
def _(world, count):
    assert [attempt.number for attempt in world.by_id["A"].previous_attempts] == list(range(1, count + 1))


@then(parsers.parse("the subplan attempt number should be {number:d}"))
def _(world, number):
    assert world.by_id["A"].attempt == world.work.history.count(("start", "A")) == number


@then(parsers.parse("the peak concurrent execution count should not exceed {count:d}"))
def _(world, count):
    assert 1 < world.work.peak <= count


@then(parsers.parse("the peak concurrent execution count should be at least {count:d}"))
def _(world, count):
    assert world.work.peak >= count


@then("at least one subplan should be errored")
def _(world):
    assert world.by_id["A"].state == "errored"


@then("the execution result should have failed subplan ids")
def _(world):
    assert world.result.failed_subplan_ids == ["A"]
    assert [world.by_id[name].state for name in "BC"] == ["cancelled", "cancelled"]


@then(parsers.parse("subplan {first} should have completed before subplan {second}"))
def _(world, first, second):
    assert world.work.history.index(("end", first)) < world.work.history.index(("start", second))


@then("subplan C should have started after A and B completed")
def _(world):
    assert {("end", "A"), ("end", "B")} <= set(world.work.history[: world.work.history.index(("start", "C"))])


@then("a circular dependency error should be raised")
def _(world):
    world.raised(ValidationError, "A -> B -> A")


@then("a missing dependency graph error should be raised")
def _(world):
    world.raised(ValidationError, "needs a dependency graph")


@then("the merge should succeed")
def _(world):
    assert world.merged.success


@then("the merged file should contain changes from both subplans")
def _(world):
    assert world.merged.files["shared.txt"] == b"ONE\ntwo\nthree\nfour\nFIVE\n"


@then("the final content should reflect sequential application")
def _(world):
    assert world.merged.files["shared.txt"] == b"from B\ntwo\nthree\nfour\nFIVE\n"


@then("the merged content should be from the last subplan")
@then("the merged content should match the single subplan output")
def _(world):
    assert world.merged.files["shared.txt"].decode() == [*world.outputs.values()][-1]["shared.txt"]


@then("a merge conflict error should be raised")
def _(world):
    world.raised(MergeConflictError, "shared.txt")


@then(parsers.re(r"an empty (?P<what>outputs|statuses) error should be raised"))
def _(world, what):
    world.raised(ValidationError, f"{what} cannot be empty")


@then(parsers.re(r"an? (?P<what>config|executor|strategy) validation error should be raised"))
def _(world, what):
    world.raised(ValidationError, f"{what} cannot be None")


@then("the execution result should include a merge result")
def _(world):
    assert world.result.merge_result.files["shared.txt"].decode() != BASE["shared.txt"]


@then("the merge result should have no conflicts")
def _(world):
    assert world.result.merge_result.conflicts == []
    assert world.result.merge_result.files["shared.txt"] == b"ONE\ntwo\nthree\nfour\nFIVE\n"


@then("the merge result should succeed")
def _(world):
    last = world.result.statuses[-1].subplan_id
    assert world.result.merge_result.success
    assert world.result.merge_result.files["shared.txt"].decode() == world.work.files[last]["shared.txt"]


@then("the service config property should return the configured config")
def _(world):
    assert world.service.config is world.config


@then("the service merge_service property should return a merge service")
def _(world):
    assert isinstance(world.service.merge_service, SubplanMergeService)
    assert world.service.merge_service.strategy == "last_wins"


@then(parsers.parse("the merge strategy property should return {strategy}"))
def _(world, strategy):
    assert world.merger.strategy == strategy


@then("the subplan error should mention timeout")
@then("at least one subplan error should mention timeout")
def _(world):
    assert "timeout" in world.by_id["A"].error


@then("the execution result statuses should be in completion order")
def _(world):
    assert [status.subplan_id for status in world.result.statuses] == ["B", "C", "A"]


@then("the remaining subplans should have CANCELLED status")
@then("the second and third subplans should have CANCELLED status")
def _(world):
    assert {status.state for name, status in world.by_id.items() if name != "A"} == {"cancelled"}
    assert set(world.result.merge_result.files) == set(BASE)
