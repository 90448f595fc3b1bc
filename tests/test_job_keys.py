"""A result is used again only under the hash of all that its job could see."""

import dataclasses

import msgspec
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from eventplan import Plan
from eventplan.actors.job import Job
from eventplan.domain import events as ev
from eventplan.domain.candidates import Origin
from eventplan.domain.effects import RunJob
from eventplan.domain.ids import EMPTY, JobKey
from eventplan.domain.state import PlanState
from eventplan.domain.surroundings import Surroundings, surroundings_of
from eventplan.domain.work import Settings, Spec
from eventplan.engine.performing.building import first_try
from eventplan.engine.performing.reuse import key_of
from eventplan.plan.expansion import settings_of

# Written from the manual: what only says when a job runs, or what becomes of its result.
UNSEEN = {
    *("mode", "max_parallel", "merge", "on_conflict", "fail_fast", "max_retries", "timeout_seconds"),
    *("checks", "regenerate", "repair", "message", "pull_request", "on_failure"),
    *("max_cost", "max_tokens", "templates"),
    # An agent's command is copied into its subplan.
    "agents",
}


def job_under(**changed):
    plan = PlanState()
    plan.creation = ev.PlanCreated(name="p", settings=replace(settings_of(Plan()), **changed), base=EMPTY, user="u")
    order = RunJob(JobKey.of_attempt("a", 1), EMPTY, Spec(agent="x", prompt="do it"))
    return first_try(plan, surroundings_of(plan, Origin(EMPTY)), order)


def values_of(shape):
    """Any value of a type, as msgspec describes it."""
    kinds = msgspec.inspect
    match shape:
        case kinds.Metadata():
            return values_of(shape.type)
        case kinds.UnionType():
            return st.one_of(map(values_of, shape.types))
        case kinds.ListType():
            return st.lists(values_of(shape.item_type), max_size=2)
        case kinds.VarTupleType():
            return st.lists(values_of(shape.item_type), max_size=2).map(tuple)
        case kinds.DictType():
            return st.dictionaries(values_of(shape.key_type), values_of(shape.value_type), max_size=2)
        case kinds.StructType(cls=cls) if cls is Spec:
            return st.builds(Spec, run=st.text("ab"))
        case kinds.StructType() | kinds.NamedTupleType():
            return st.builds(shape.cls, **{field.name: values_of(field.type) for field in shape.fields})
        case kinds.EnumType():
            return st.sampled_from(shape.cls)
    plain = {kinds.NoneType: st.none(), kinds.BoolType: st.booleans(), kinds.IntType: st.integers(0, 9)}
    plain[kinds.FloatType] = st.sampled_from([0.5, 2.5])
    return plain.get(type(shape), st.text("abc", min_size=1, max_size=3))


def fields_of(cls, but=()):
    fields = msgspec.inspect.type_info(cls).fields
    return [pytest.param(field.name, values_of(field.type), id=field.name) for field in fields if field.name not in but]


def holds_for_any_other_value(values, present, changed):
    key = key_of([job_under()])

    @settings(max_examples=10)
    @given(values)
    def check(value):
        assume(value != present)
        assert key_of([changed(value)]) != key

    check()


@pytest.mark.parametrize(("name", "values"), fields_of(Job, but=("key", "labels", "masked", "prelude", "briefing")))
def test_any_field_of_a_job_changes_its_key(name, values):
    job = job_under()
    holds_for_any_other_value(values, getattr(job, name), lambda value: dataclasses.replace(job, **{name: value}))


@pytest.mark.parametrize(("part", "cls"), [("spec", Spec), ("around", Surroundings)])
def test_any_field_of_its_parts_changes_its_key(part, cls):
    job = job_under()
    whole = getattr(job, part)
    for name, values in (one.values for one in fields_of(cls)):

        def changed(value, name=name):
            return dataclasses.replace(job, **{part: replace(whole, **{name: value})})

        holds_for_any_other_value(values, getattr(whole, name), changed)


@pytest.mark.parametrize(("name", "values"), fields_of(Settings, but=UNSEEN))
def test_any_setting_that_a_job_can_see_changes_its_key(name, values):
    present = getattr(settings_of(Plan()), name)
    holds_for_any_other_value(values, present, lambda value: job_under(**{name: value}))


def test_what_only_names_a_run_does_not():
    job = job_under()
    other = dataclasses.replace(job, key=JobKey.of_attempt("a", 2), labels={"EVENTPLAN_PLAN": "q"}, masked=["X"])
    assert key_of([other]) == key_of([job])
