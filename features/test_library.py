import threading

import pytest
from pytest_bdd import given, parsers, scenarios, then, when

import eventplan as ep
from tests.support import wait_for

scenarios("library.feature")


def execute(names, function, log=None, plan_id=None, **config):
    service = ep.SubplanExecutionService(ep.SubplanConfig(mode="parallel", **config), function, log=log)
    return service.execute_all([ep.SubplanStatus(name) for name in names], plan_id=plan_id)


@when(parsers.parse("{count:d} functions run with max_parallel {limit:d}, each waiting until {together:d} are running"))
def _(world, count, limit, together):
    barrier, running, world.counts = threading.Barrier(together, timeout=30), set(), []

    def function(status):
        running.add(status.name)
        barrier.wait()
        world.counts.append(len(running))
        running.remove(status.name)
        return ep.SubplanOutput({status.name: "written"})

    world.names = [f"f{number}" for number in range(count)]
    world.merged = execute(world.names, function, max_parallel=limit).merge_result


@then(parsers.parse("no more than {limit:d} ran at once"))
def _(world, limit):
    assert max(world.counts) == limit


@then("the merged files hold every function's file")
def _(world):
    assert dict(world.merged.files) == dict.fromkeys(world.names, b"written")


@when("a slow function is listed before a quick one")
def _(world):
    log = ep.EventLog()

    def function(status):
        if status.name == "slow":
            wait_for(lambda: any(event.type == "subplan_completed" for event in log.events()))
        return ep.SubplanOutput()

    world.result = execute(["slow", "quick"], function, log)


@then(parsers.parse('the statuses are in the order "{names}"'))
def _(world, names):
    assert [status.name for status in world.result.statuses] == names.split()


@when("the same plan id is executed twice on one log")
def _(world, out):
    world.calls = []
    for _ in range(2):
        with ep.EventLog(out / "runs") as log:
            assert execute(["a"], lambda s: world.calls.append(s) or ep.SubplanOutput(), log, "nightly").all_succeeded


@then("the function ran once")
def _(world):
    assert len(world.calls) == 1


@when("I merge two outputs that add different files")
def _(world):
    world.names = ["a", "b"]
    outputs = {name: ep.SubplanOutput({name: "written"}) for name in world.names}
    world.merged = ep.SubplanMergeService("fail_on_conflict").merge({}, outputs)


@when(parsers.parse('my strategist decides "{text}" and my actor writes "{word}" to "{name}"'))
def _(repo, world, text, word, name):
    def act(status, folder):
        (folder / name).write_text(f"{word}\n")

    lifecycle, world.heard = ep.PlanLifecycleService(repo.root), []
    executor = ep.PlanExecutor(lifecycle, lambda _: ep.StrategizeResult([ep.StrategyDecision("d1", text)]), act)
    plan_id = lifecycle.create_plan(ep.Plan(definition_of_done="Something is added"))
    executor.run_strategize(plan_id, world.heard.append)
    executor.run_execute(plan_id, world.heard.append)


@then(parsers.parse('the events I heard include "{types}"'))
def _(world, types):
    assert [event.type for event in world.heard if event.type in types.split()] == types.split()


@then(parsers.parse('executing a new plan is refused with "{text}"'))
def _(repo, text):
    lifecycle = ep.PlanLifecycleService(repo.root)
    with pytest.raises(ep.PlanError, match=text):
        ep.PlanExecutor(lifecycle).run_execute(lifecycle.create_plan(ep.Plan()))


@given("the project is a boundary, with a folder in it, a file in that, and a stray resource beside it")
def _(repo, world):
    project = ep.Resource("project", sandboxable=True, strategy="git_worktree", location=str(repo.root))
    resources = [project, ep.Resource("folder", ["project"]), ep.Resource("file", ["folder"]), ep.Resource("stray")]
    world.registry = {resource.id: resource for resource in resources}
    world.manager = ep.SandboxManager(ep.SandboxFactory())


@then(parsers.parse('the folder and the file get one sandbox, which holds a copy of "{name}"'))
def _(repo, world, name):
    first, second = (
        world.manager.get_or_create("p", world.registry[key], world.registry) for key in ("folder", "file")
    )
    assert first is second and first.path != repo.root
    assert (first.path / name).read_text() == repo.read(name)


@then("the stray resource is refused for having no boundary")
def _(world):
    with pytest.raises(ep.NoSandboxBoundaryError):
        world.manager.get_or_create("p", world.registry["stray"], world.registry)
