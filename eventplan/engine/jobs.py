"""From a plan's state to the job that a worker gets, and from a worker's result back."""

import os
from pathlib import Path

from eventplan.actors.job import Job
from eventplan.actors.prompt import MAX_QUOTED_CHARS, compose
from eventplan.domain.commands import Definition, Ended, Key
from eventplan.domain.errors import TooLargeError, ValidationError, describe
from eventplan.domain.state import PlanState, Record, Subplan
from eventplan.plan import loading
from eventplan.plan.expansion import Expander
from eventplan.plan.schema import MAX_SUBPLANS, Plan
from eventplan.store.output import read_tail
from eventplan.vcs.patches import patch
from eventplan.vcs.trees import Files, Trees


def protected(plan: PlanState) -> list[list[str]]:
    return [item["protect"] for item in plan.settings["invariants"] if item["protect"]]


def plain_job(plan: PlanState, key: Key, tree: str, spec: Record) -> Job:
    settings = plan.settings
    env = {**settings["env"], **spec.get("env", {}), "EVENTPLAN_PLAN": plan.id}
    if key.subplan:
        env["EVENTPLAN_SUBPLAN"], env["EVENTPLAN_ATTEMPT"] = key.subplan, str(key.attempt)
    if "item" in spec:
        env["EVENTPLAN_ITEM"] = spec["item"]
    secrets = [*settings["secrets"], *spec.get("secrets", [])]
    return Job(key, tree, spec, env, secrets, [*protected(plan), *spec.get("protect", [])])


def job_for(plan: PlanState, trees: Trees, key: Key, tree: str) -> Job:
    sub = plan.subplans[key.subplan]
    job = plain_job(plan, key, tree, sub.spec)
    if "agent" not in sub.spec:
        return job
    failure = earlier_diff = None
    earlier = [attempt for attempt in sub.attempts if attempt.state in ("errored", "complete")]
    last = earlier[-1] if earlier else None
    if last and last.start_tree == tree and last.error and last.error.startswith("CheckError"):
        job.continue_from, failure = last.tree, last.error
        if last.output:
            with trees.objects.spool(last.output) as file:
                failure += "\n" + read_tail(file, MAX_QUOTED_CHARS).decode(errors="replace")
    elif sub.result:
        earlier_diff = patch(trees, *sub.result).decode(errors="replace")
    job.prompt = compose(plan, sub.spec, failure, earlier_diff)
    return job


def read_spawn(plan: PlanState, trees: Trees, sub: Subplan, ended: Ended) -> None:
    """Turn the plan that an attempt wrote into subplans, or into the attempt's failure."""
    assert ended.spawn and ended.tree
    files, root = Files(trees, trees.split(ended.tree, None)), Path(os.devnull)

    def load(path: Path) -> Plan:
        if (name := os.path.relpath(path, root)) not in files:
            raise ValidationError(f"EVENTPLAN_SPAWN: there is no plan at {name}")
        return loading.parse(files[name], path)

    try:
        if not (raw := trees.objects.get(ended.spawn)).strip():
            return
        spawned = loading.parse_either(raw, Path("EVENTPLAN_SPAWN"))
        spawned._path = root / "EVENTPLAN_SPAWN"
        expander = Expander(root, lambda: files, load, plan.settings["agents"])
        definitions = expander.expand(spawned, Definition(sub.name, sub.needs, sub.spec))
        for name, _, spec in definitions:
            known = plan.subplans.get(name)
            if known and (known.parent, known.spec) != (sub.name, spec):
                raise ValidationError(f'EVENTPLAN_SPAWN: the plan already has another subplan named "{name}"')
        if len(plan.subplans) + len(definitions) > MAX_SUBPLANS:
            raise loading.too_many_subplans("EVENTPLAN_SPAWN")
        ended.spawned = tuple(definitions)
    except ValidationError as error:
        ended.error, ended.runaway = describe(error).replace(f"{root}/", ""), isinstance(error, TooLargeError)
