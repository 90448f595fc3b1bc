"""When the merged tree fails a check, add a subplan on top that is to mend it."""

from itertools import count

from eventplan.domain import events as ev
from eventplan.domain.decide.run import Run
from eventplan.domain.subplans import SubplanState
from eventplan.domain.work import REPAIR


def queue_repair(run: Run) -> bool:
    """False if there is to be no further round."""
    plan = run.plan
    made = [sub for sub in plan.in_plan_order() if sub.mends]
    # Each retry and each new candidate has rounds of its own. Whoever dropped a repair wants no other.
    used = sum(sub.rank[0] > plan.last.retried for sub in made)
    repair = plan.settings.repair
    if not repair or used >= repair.rounds:
        return False
    if any(sub.state is SubplanState.DROPPED for sub in made):
        return False
    broken = []
    for verdict in plan.checks.values():
        found = verdict.culprits
        error = verdict.check.error
        if found and error:
            if found.failed_on_base:
                return False
            output = verdict.check.output
            broken.append(ev.BrokenCheck(command=found.command, error=error, output=output, culprits=found.culprits))
    if broken:
        taken = {sub.name for sub in made}
        name = next(name for number in count(1) if (name := f"{REPAIR}[{number}]") not in taken)
        run.emit(ev.SubplanQueued(needs=[], spec=repair.spec, mends=broken), name)
        run.emit(ev.SubplanDeferred(), name)
    return bool(broken)
