"""Agents that cost a dollar for each report, with a tally that is kept apart from the plan's own."""

from collections import Counter

from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import JobKind
from eventplan.domain.news import Reported

# Beside the usual failures.
STOPS = [FailureKind.ASKED, FailureKind.UNFINISHED, FailureKind.RATE_LIMITED, FailureKind.REFUSED]


class Tally:
    def __init__(self):
        self.by_subplan = Counter()
        self._by_job = Counter()
        self.has_met_a_silent_one = False

    @property
    def total(self):
        return self.by_subplan.total()

    def starting(self, plan, job, elsewhere):
        """Its first report, once it has proved to be within every cap."""
        cap = plan.settings.max_cost
        assert cap is None or self.total < cap, "an agent started past the plan's cap"
        assert cap is None or not self.has_met_a_silent_one, "an agent started under a cap that cannot be enforced"
        if (others := elsewhere()) and others.caps.cost:
            assert self.total + others.spent.cost < others.caps.cost, "an agent started past the campaign's cap"
        sub = plan.subplans.get(job.key.subplan)
        if sub and sub.spec.max_cost and job.key.kind is not JobKind.RESOLVER:
            assert self.by_subplan[sub.name] < sub.spec.max_cost, "an agent started past its subplan's cap"
        self._by_job[job.key] = 0
        return Reported(job.key, "session", {"agent": job.spec.agent, "session": "s", "prompt": "p"})

    def spending(self, job, final=False):
        if job.spec.agent == "silent":
            self.has_met_a_silent_one |= final
            return Reported(job.key, "spent", {"final": final})
        self._by_job[job.key] += 1
        self.by_subplan[job.key.subplan] += 1
        return Reported(job.key, "spent", {"cost": float(self._by_job[job.key]), "tokens": 1, "final": final})


def stopped(ended, kind):
    ended.failure = Failure.because(kind, "it stopped")
    ended.question = "Which?" if kind is FailureKind.ASKED else None
    return ended
