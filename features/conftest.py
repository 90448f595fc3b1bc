"""Steps for a person at a shell."""

from types import SimpleNamespace

import pytest
from pytest_bdd import given, parsers, then, when

from tests.support import pid_in, states, subplan


@pytest.fixture
def world():
    return SimpleNamespace()


@given(parsers.parse('a project whose file "{name}" has the lines "{words}"'))
def _(repo, world, name, words):
    repo.commit({name: "".join(f"{word}\n" for word in words.split())})
    world.before = repo.files()


@given("the plan")
def _(repo, world, docstring):
    repo.commit({"eventplan.toml": docstring})
    world.before = repo.files()


@given("a run that was killed during the second of two subplans")
def _(repo, out):
    slow = 'test $EVENTPLAN_ATTEMPT = 2 || { echo $$ > "$OUT/pid"; sleep 60; }'
    running = repo.start("run", "--mode", "sequential", "-c", "touch done", "-c", slow)
    pid_in(out / "pid")
    running.kill()
    running.wait()


@when(parsers.parse("I type: {line}"))
def _(repo, world, line):
    done = repo.type(line, code=None)
    world.code, world.printed = done.returncode, done.stdout + done.stderr
    assert "Traceback" not in world.printed


@then(parsers.parse("the exit code is {code:d}"))
def _(world, code):
    assert world.code == code, world.printed


@then(parsers.parse('it prints "{text}"'))
def _(world, text):
    assert text in world.printed


@then("my files are as they were")
def _(repo, world):
    assert repo.files() == world.before


@then(parsers.parse('"{name}" has the lines "{words}"'))
def _(repo, name, words):
    assert repo.read(name).splitlines() == words.split()


@then(parsers.parse('the subplans are "{pairs}"'))
def _(repo, pairs):
    assert states(repo.project.status()) == dict(pair.split() for pair in pairs.split(", "))


@then(parsers.parse('subplan "{name}" is {state} after {attempts:d} attempts'))
def _(repo, name, state, attempts):
    found = subplan(repo.project.status(), name)
    assert (found.state, found.attempt) == (state, attempts)
