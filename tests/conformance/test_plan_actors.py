import os
from pathlib import Path

import pytest
from pytest_bdd import given, parsers, scenarios, then, when

from eventplan import (
    ChangeSet,
    ExecuteResult,
    Plan,
    PlanError,
    PlanExecutor,
    PlanLifecycleService,
    StrategizeResult,
    StrategyDecision,
    ValidationError,
)

scenarios(str(Path(os.environ["EVENTPLAN_SPEC"], "plan_actors.feature").resolve()))


def create(world, definition="Tests pass", **more):
    # Each of these leaves a sign outside its sandbox, so that a phase which must run nothing is seen to.
    more |= {"setup": 'touch "$OUT/setup"', "checks": ['touch "$OUT/check"']} if definition == "Tests pass" else {}
    plan = Plan(definition_of_done=definition, subplans={"write": {"run": "echo made > made.txt"}}, **more)
    world.id = world.lifecycle.create_plan(plan)


def executor(world):
    return PlanExecutor(world.lifecycle, **world.options)


def status(world):
    return world.lifecycle.get_plan(world.id)


def strategize(world, decisions):
    """The result is what comes back from the log, and not what the step built."""
    create(world)
    world.options["strategize_actor"] = lambda _: StrategizeResult(decisions)
    world.result = executor(world).run_strategize(world.id)


def failing(*_):
    raise RuntimeError("the actor broke")


@given("I have a plan executor service")
def _(world, repo):
    world.lifecycle, world.options, world.calls = PlanLifecycleService(repo.root), {}, []
    world.files_before = repo.files()


@given(parsers.parse('I have a plan in strategize queued state with definition "{definition}"'))
def _(world, definition):
    create(world, definition.replace("\\n", "\n"))
    assert (status(world).phase, status(world).state) == ("strategize", "queued")


@given("I have a plan in strategize queued state with empty definition")
def _(world):
    create(world, "")


@given("I have a plan with invariants in strategize queued state")
def _(world):
    create(world, invariants=["Be kind", {"text": "Leave a.txt", "protect": ["a.txt"]}])


@given("I have a plan that completed strategize")
def _(world):
    create(world)
    executor(world).run_strategize(world.id)


@given("I have a plan executor with sandbox root")
def _(world, tmp_path):
    world.options["sandbox_root"] = tmp_path / "sandbox-root"


@given("I have a plan in execute queued state without decisions")
def _(world):
    create(world)
    PlanExecutor(world.lifecycle, strategize_actor=lambda _: StrategizeResult([])).run_strategize(world.id)
    world.lifecycle.queue_execute(world.id)


@given("I have a plan in execute phase for executor")
def _(world):
    create(world)
    executor(world).run_strategize(world.id)
    world.lifecycle.queue_execute(world.id)


@given(parsers.parse("the {phase} actor is configured to fail"))
def _(world, phase):
    world.options[f"{phase}_actor"] = failing


@given("I have a stream callback registered")
def _(world):
    world.streamed = []


@given("I have a plan executor with a custom strategize actor")
def _(world):
    def actor(plan):
        world.calls.append(("strategize", plan.id))
        return StrategizeResult([StrategyDecision("own", plan.definition_of_done)])

    world.options["strategize_actor"] = actor


@given("I have a plan executor with a custom execute actor")
def _(world):
    def actor(plan, folder):
        world.calls.append(("execute", plan.id))
        (folder / "own.txt").write_text("own\n")
        return [{"tool": "write"}]

    world.options["execute_actor"] = actor


@when(parsers.re(r"I run the (?P<phase>\w+) phase$"))
def _(world, phase):
    world.result = getattr(executor(world), f"run_{phase}")(world.id)


@when(parsers.parse("I run the {phase} phase with streaming"))
def _(world, phase):
    getattr(executor(world), f"run_{phase}")(world.id, on_event=world.streamed.append)


@when(parsers.re(r"I try to run the (?P<phase>\w+) phase(?: on the executor| expecting failure)?$"))
def _(world, phase):
    world.attempt(lambda: getattr(executor(world), f"run_{phase}")(world.id))


@when(parsers.parse("I try to run {phase} with empty plan id"))
def _(world, phase):
    world.attempt(lambda: getattr(executor(world), f"run_{phase}")(""))


@when("I try to create a PlanExecutor with None lifecycle service")
def _(world):
    world.attempt(lambda: PlanExecutor(None))


@when("I transition the plan to execute")
def _(world):
    world.lifecycle.queue_execute(world.id)


@when("I create a strategy decision with valid fields")
def _(world):
    strategize(world, [StrategyDecision("d1", "Ship"), StrategyDecision(id="d2", text="Add tests", parent_id="d1")])


@when(parsers.parse("I create a strategize result with {count:d} decisions"))
def _(world, count):
    strategize(world, [StrategyDecision(f"d{n}", f"Step {n}", "d0" if n else None) for n in range(count)])


@when("I create an execute result with changeset")
def _(world):
    create(world)
    executor(world).run_strategize(world.id)
    world.result = executor(world).run_execute(world.id)


@then(parsers.parse("strategize should produce {count:d} decisions"))
def _(world, count):
    assert len(world.result.decisions) == len(status(world).decisions) == count


@then("the decision root id should be set on the plan")
def _(world):
    roots = [decision["id"] for decision in status(world).decisions if decision["parent_id"] is None]
    assert roots == [status(world).decision_root_id]


@then(parsers.parse("the plan should be in {phase} complete state"))
def _(world, phase):
    assert (status(world).phase, status(world).state) == (phase, "complete")


@then(parsers.parse('the first decision should be "{text}"'))
def _(world, text):
    assert world.result.decisions[0].text == text


@then("the strategize result should include invariant records")
def _(world):
    assert [record["text"] for record in world.result.invariants] == ["Be kind", "Leave a.txt"]


@then("each invariant record should have enforcement status")
def _(world):
    assert [record["enforcement"] for record in world.result.invariants] == ["advisory", "enforced"]


@then("no changeset should be produced during strategize")
def _(world, repo, out):
    assert (status(world).changeset_id, repo.project.changes(world.id).files) == (None, {})
    assert (list(out.iterdir()), status(world).subplans[0].attempts) == ([], [])
    assert repo.files() == world.files_before


@then("the plan sandbox refs should be empty")
def _(world):
    assert status(world).sandbox_refs == []


@then("the plan sandbox refs should not be empty")
def _(world):
    root = world.options["sandbox_root"]
    assert [ref["folder"] for ref in status(world).sandbox_refs] == [str(root)]
    assert list(root.rglob("a.txt"))


@then("the changeset id should be set on the plan")
def _(world):
    assert status(world).changeset_id == world.result.changeset_id
    assert world.result.changeset.files == {"made.txt": "added"}
    assert [call["title"] for call in world.result.changeset.tool_calls] == ["echo made > made.txt"]


@then("the plan should have execution metadata")
def _(world):
    (attempt,) = status(world).subplans[0].attempts
    assert attempt.worker and attempt.started_at <= attempt.ended_at


@then("the tool calls count should be recorded")
def _(world):
    assert status(world).tool_calls_count == 1


@then("a plan error should be raised about phase mismatch")
def _(world):
    world.raised(PlanError, f"in the {status(world).phase} phase")


@then("a plan error should be raised about missing decisions")
def _(world):
    world.raised(PlanError, "no decisions")


@then("the plan should be in errored state")
def _(world):
    assert status(world).state == "errored"
    world.raised(PlanError, "the actor broke")


@then("the plan should have error details")
def _(world):
    assert status(world).error == "RuntimeError: the actor broke"


@then(parsers.parse("the stream callback should have received {phase} events"))
def _(world, phase):
    assert {event.plan_id for event in world.streamed if event.type.startswith(phase)} == {world.id}


@then(parsers.parse("the stream events should include {kind}"))
def _(world, kind):
    assert kind in [event.type for event in world.streamed]


@then("a validation error should be raised for empty plan id")
def _(world):
    world.raised(ValidationError, "plan_id cannot be empty")


@then("a validation error should be raised for None lifecycle service")
def _(world):
    world.raised(ValidationError, "lifecycle service cannot be None")


@then("the strategy decision should have the correct attributes")
def _(world):
    decision = world.result.decisions[1]
    assert (decision.id, decision.text, decision.parent_id) == ("d2", "Add tests", "d1")
    with pytest.raises(ValidationError):
        StrategyDecision(id="d3", text=" ")


@then(parsers.parse("the result should contain {count:d} decisions"))
def _(world, count):
    assert len(world.result.decisions) == count


@then("the result should have a root id")
def _(world):
    assert world.result.root_id == status(world).decision_root_id == "d0"


@then("the result should have a changeset id")
def _(world):
    assert world.result.changeset_id == status(world).changeset_id is not None


@then("the result should have a changeset object")
def _(world):
    assert isinstance(world.result, ExecuteResult) and isinstance(world.result.changeset, ChangeSet)
    assert world.result.changeset.files == {"made.txt": "added"}


@then(parsers.parse("the custom {phase} actor should have been called"))
def _(world, phase):
    assert world.calls == [(phase, world.id)]
    if phase == "execute":
        assert world.result.changeset.files == {"own.txt": "added"}
    else:
        assert status(world).decision_root_id == "own"
