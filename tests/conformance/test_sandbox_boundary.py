import os
from pathlib import Path
from unittest import mock

from pytest_bdd import given, parsers, scenarios, then, when

from eventplan import (
    BoundaryCache,
    NoSandboxBoundaryError,
    Resource,
    SandboxFactory,
    SandboxManager,
    compute_sandbox_domains,
    is_sandbox_boundary,
    sandbox_boundary,
)

scenarios(str(Path(os.environ["EVENTPLAN_SPEC"], "sandbox_boundary.feature").resolve()))


@given("a resource registry for boundary algebra tests")
def _(world):
    world.registry, world.sandboxes, world.looked_up = {}, [], []


@given(parsers.parse('a sandboxable resource "{name}" with strategy "{strategy}"'))
@given(parsers.parse('a resource "{name}" with sandboxable true and strategy "{strategy}"'))
def _(world, name, strategy):
    world.registry[name] = Resource(name, sandboxable=True, strategy=strategy)


@given(parsers.parse('a located sandboxable resource "{name}" strategy "{strategy}" location "{location}"'))
def _(world, name, strategy, location):
    world.registry[name] = Resource(name, sandboxable=True, strategy=strategy, location=location)


@given(parsers.re(r'a non-sandboxable resource "(?P<name>[^"]+)" with (?P<parents>.*)'))
def _(world, name, parents):
    world.registry[name] = Resource(name, parents.split('"')[1::2])


@given("a fresh boundary cache")
def _(world):
    world.cache = BoundaryCache()


@given("a sandbox factory instance")
def _(world):
    world.factory = SandboxFactory()


@given("a mock sandbox factory")
def _(world):
    world.factory = mock.create_autospec(SandboxFactory, instance=True)
    world.factory.create.side_effect = lambda resource: object()


@given(parsers.re("a sandbox manager with the (?:mock )?factory"))
def _(world):
    world.manager = SandboxManager(world.factory)


@when(parsers.parse('I compute the sandbox boundary for "{name}"'))
def _(world, name):
    visited = []

    class Watched(dict):
        def __getitem__(self, key):
            visited.append(key)
            return super().__getitem__(key)

    world.boundary = sandbox_boundary(world.registry[name], Watched(world.registry))
    assert len(visited) == len(set(visited)), "a parent was visited twice"


@when(parsers.parse('I check if "{name}" is a sandbox boundary'))
def _(world, name):
    world.answer = is_sandbox_boundary(world.registry[name])


@when(parsers.parse('I compute sandbox domains for "{first}" and "{second}"'))
def _(world, first, second):
    world.asked = [world.registry[first], world.registry[second]]
    world.domains = compute_sandbox_domains(world.asked, world.registry)


@when(parsers.re(r'I look up the boundary for "(?P<name>[^"]+)" via the cache(?: again)?'))
def _(world, name):
    world.looked_up.append(world.cache.get_boundary(world.registry[name], world.registry))


@when("I clear the boundary cache")
def _(world):
    world.cache.clear()


@when(parsers.parse('I resolve the sandbox key for plan "{plan}" resource "{name}"'))
def _(world, plan, name):
    world.key = world.manager.resolve_sandbox_key(plan, world.registry[name], world.registry)


@when(parsers.parse('I try to resolve the sandbox key for plan "{plan}" resource "{name}"'))
def _(world, plan, name):
    world.attempt(lambda: world.manager.resolve_sandbox_key(plan, world.registry[name], world.registry))


@when(parsers.parse('I get or create a boundary sandbox for plan "{plan}" resource "{name}"'))
def _(world, plan, name):
    world.sandboxes.append(world.manager.get_or_create(plan, world.registry[name], world.registry))


@when("I clear the manager boundary cache")
def _(world):
    world.manager.boundary_cache.clear()


@when("I check is_sandbox_boundary with None resource")
def _(world):
    world.attempt(lambda: is_sandbox_boundary(None))


@when("I call sandbox_boundary with None resource")
def _(world):
    world.attempt(lambda: sandbox_boundary(None, world.registry))


@when(parsers.parse('I call sandbox_boundary with None registry for "{name}"'))
def _(world, name):
    world.attempt(lambda: sandbox_boundary(world.registry[name], None))


@when("I call compute_sandbox_domains with None resources")
def _(world):
    world.attempt(lambda: compute_sandbox_domains(None, world.registry))


@when("I call compute_sandbox_domains with None registry")
def _(world):
    world.attempt(lambda: compute_sandbox_domains(list(world.registry.values()), None))


@when("I call boundary cache get_boundary with None resource")
def _(world):
    world.attempt(lambda: world.cache.get_boundary(None, world.registry))


@when(parsers.parse('I call boundary cache get_boundary with None registry for "{name}"'))
def _(world, name):
    world.attempt(lambda: world.cache.get_boundary(world.registry[name], None))


@then(parsers.parse('the boundary should be "{name}"'))
def _(world, name):
    assert world.boundary is world.registry[name]


@then("the boundary should be None")
def _(world):
    assert world.boundary is None


@then("it should be a sandbox boundary")
def _(world):
    assert world.answer is True


@then("it should not be a sandbox boundary")
def _(world):
    assert world.answer is False


@then(parsers.parse('the error should be a ValueError with text "{text}"'))
def _(world, text):
    world.raised(ValueError, text)


@then(parsers.parse('both resources should be in the domain of "{name}"'))
def _(world, name):
    assert world.domains == {name: world.asked}


@then(parsers.parse('"{member}" should be in the domain of "{name}"'))
def _(world, member, name):
    assert world.domains[name] == [world.registry[member]]


@then("both resources should be in the unsandboxable domain")
def _(world):
    assert world.domains == {None: world.asked}


@then(parsers.re(r"the cache should contain (?P<count>\d+) entr(?:y|ies)"))
def _(world, count):
    assert len(world.cache) == int(count)


@then(parsers.parse('the cached boundary for "{member}" should be "{name}"'))
def _(world, member, name):
    # With an empty registry, only the cache can know.
    assert world.cache.get_boundary(world.registry[member], {}) is world.registry[name]


@then("the cached boundary result should be None")
def _(world):
    assert world.looked_up == [None]


@then(parsers.parse('the sandbox key should be "{name}"'))
def _(world, name):
    assert world.key == name


@then("both resources should share the same sandbox instance")
def _(world):
    assert world.sandboxes[0] is world.sandboxes[1]
    world.factory.create.assert_called_once_with(world.registry["checkout-01"])


@then("a NoSandboxBoundaryError should be raised")
def _(world):
    world.raised(NoSandboxBoundaryError, "orphan-mgr")


@then(parsers.re(r"the manager boundary cache should have (?P<count>\d+) entr(?:y|ies)"))
def _(world, count):
    assert len(world.manager.boundary_cache) == int(count)
