"""Reading the plan that an attempt wrote to EVENTPLAN_SPAWN."""

import os
from pathlib import Path

from eventplan.domain.errors import TooLargeError, ValidationError
from eventplan.domain.failure import Failure
from eventplan.domain.news import Ended
from eventplan.domain.secrets import secrets_of
from eventplan.domain.work import Network, Settings, Spec
from eventplan.plan import planfile
from eventplan.plan.expansion import Expander
from eventplan.plan.planfile import Plan, source_of
from eventplan.vcs.trees import Files, Trees


def read_spawn(settings: Settings, trees: Trees, name: str, spec: Spec, ended: Ended) -> None:
    """Turn it into subplans, or into the attempt's failure."""
    if not (ended.spawn and ended.tree):
        return
    raw = trees.objects.get(ended.spawn)
    if not raw.strip():
        return
    files = Files(trees, trees.split(ended.tree, None))
    root = Path(os.devnull)

    def load(path: Path) -> Plan:
        if (inner := os.path.relpath(path, root)) not in files:
            raise ValidationError(f"EVENTPLAN_SPAWN: there is no plan at {inner}")
        return planfile.parse(files[inner], path)

    try:
        spawned = planfile.parse_either(raw, Path("EVENTPLAN_SPAWN"))
        source_of(spawned).path = root / "EVENTPLAN_SPAWN"
        expander = Expander(root, lambda: files, load, settings.agents, settings.params, lenient=True)
        ended.spawned = tuple(expander.expand_under(spawned, name, spec))
        secrets = secrets_of(settings, [spec, *(child.spec for child in ended.spawned)], os.environ)
        secrets.keep_out_of_the_log(ended.spawned, "EVENTPLAN_SPAWN")
        networks = {one.network for child in ended.spawned for one in child.spec.performers}
        if settings.network_of(spec) is Network.LOOPBACK and Network.HOST in networks:
            raise ValidationError(
                "EVENTPLAN_SPAWN: a subplan that has no network cannot give it to those that it spawns"
            )
    except ValidationError as error:
        kind, text = Failure.of(error)
        text = secrets_of(settings, [spec], os.environ).masked(text)
        ended.spawned = ()
        ended.failure = Failure(kind, text.replace(f"{root}/", ""))
        ended.runaway = isinstance(error, TooLargeError)
