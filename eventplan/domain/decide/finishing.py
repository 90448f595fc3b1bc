"""Taking a plan from wherever it stands to the end of its execute phase."""

from eventplan.domain.decide import amending, phases, waiting
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.steps import Step, next_step


def finish_its_work(run: Run) -> Flow[None]:
    if next_step(run.plan) is Step.FINISH_AMENDING:
        yield from amending.finish_amending(run)
    waiting.go_on_within_the_cap(run)
    if next_step(run.plan) is Step.STRATEGIZE:
        yield from phases.strategize(run)
    if next_step(run.plan) is Step.EXECUTE:
        run.log_goal()
        yield from phases.execute(run)
