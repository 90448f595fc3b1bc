"""One repository on a forge, the people who act on it, and what eventplan can ask of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from eventplan.domain import effects as fx
from eventplan.domain import events as ev
from eventplan.domain import forge_questions as asked
from eventplan.domain.candidates import Origin, Revision
from eventplan.domain.errors import MergeConflictError, PlanError
from eventplan.domain.ids import EMPTY
from eventplan.domain.pulls import CI, YOU, PullRequestState, PullRequestTarget, Remark, Seen, Wait
from eventplan.domain.requests import Pushing
from eventplan.domain.work import ForgeKind
from tests.simulation.files import TREES, appended, onto

OPEN, CLOSED, MERGED = PullRequestState
# The likelier ones are named more often.
ACTS = (
    *["push_to_base", "push_to_branch", "finish_ci"] * 3,
    *["comment", "approve"] * 2,
    "collide_with_base",
    "break_base",
    "mend_base",
    "update_branch",
    "fail_ci",
    "reject",
    "heckle",
    "close_or_reopen",
    "merge_by_hand",
)


class Commit(NamedTuple):
    tree: str
    parents: tuple = ()
    # A person's name, or else the plan that made it.
    person: str | None = None
    plan: str | None = None


@dataclass
class Pull:
    url: str
    head: str
    state: PullRequestState = OPEN
    merged_as: str | None = None
    rejected: bool = False
    remarks: list = field(default_factory=list)
    # The key of each comment of eventplan's.
    said: list = field(default_factory=list)
    links: list = field(default_factory=list)


class Forge:
    def __init__(self, has_ci=False, up_to_date=False):
        self.has_ci = has_ci
        self.up_to_date = up_to_date
        self.commits = {}
        self.main = self.commit(Commit(EMPTY))
        self.branch = None
        self.pulls = []
        self.ci = {}
        # The files that people have added on the branch.
        self.theirs = []
        self.acts = 0
        # How many acts there had been when the base was last fetched.
        self._acts_at_fetch = 0
        # What the next questions meet, in turn: an error, or "lost" for an answer that does not arrive.
        self.troubles = []
        # The pull request that was open when the last push was prepared.
        self._updating = None

    # git

    def commit(self, commit):
        name = f"c{len(self.commits)}"
        self.commits[name] = commit
        return name

    def tree(self, commit):
        return self.commits[commit].tree

    def origin(self, commit):
        return Origin(self.tree(commit), commit, self.tree(commit))

    def history(self, commit):
        found = set()
        waiting = [commit] if commit else []
        while waiting:
            if (one := waiting.pop()) not in found:
                found.add(one)
                waiting += self.commits[one].parents
        return found

    def fork_point(self, one, other):
        return max(self.history(one) & self.history(other), key=lambda name: int(name[1:]))

    def merged(self, one, other):
        """None if they conflict."""
        return onto(self.tree(one), Revision(self.tree(self.fork_point(one, other)), self.tree(other)))

    def peoples_commits(self):
        """Those that only the branch has."""
        return {one for one in self.history(self.branch) - self.history(self.main) if self.commits[one].person}

    def _move_branch(self, commit):
        assert self.peoples_commits() <= self.history(commit), "someone's commit was overwritten"
        self.branch = commit
        if self.open:
            self.open.head = commit

    @property
    def open(self):
        return next((pull for pull in self.pulls if pull.state is OPEN), None)

    # What people do

    def act(self, what):
        self.acts += 1
        if self.open or "base" in what or what == "close_or_reopen":
            getattr(self, f"_{what}")()

    def _commit_to_base(self, tree):
        self.main = self.commit(Commit(tree, (self.main,), "colleague"))

    def _push_to_base(self):
        self._commit_to_base(appended(self.tree(self.main), f"base{self.acts}", "user"))

    def _collide_with_base(self):
        self._commit_to_base(appended(self.tree(self.main), "x", "user"))

    def _break_base(self):
        self._commit_to_base(appended(self.tree(self.main), "bad", "user"))

    def _mend_base(self):
        self._commit_to_base(TREES.write(self.tree(self.main), {"bad": None}))

    def _push_to_branch(self):
        self.theirs.append(f"theirs{len(self.commits)}")
        tree = appended(self.tree(self.branch), self.theirs[-1], "user")
        self._move_branch(self.commit(Commit(tree, (self.branch,), "colleague")))

    def _update_branch(self):
        if self.main not in self.history(self.branch) and (tree := self.merged(self.main, self.branch)):
            self._move_branch(self.commit(Commit(tree, (self.branch, self.main), "colleague")))

    def _finish_ci(self):
        self.ci[self.branch] = "green"

    def _fail_ci(self):
        self.ci[self.branch] = "red"

    def _reject(self):
        self.open.rejected = True

    def _approve(self):
        self.open.rejected = False

    def _comment(self):
        self.open.remarks.append(Remark(id=str(self.acts), author="reviewer", text="please", trusted=True))

    def _heckle(self):
        self.open.remarks.append(Remark(id=str(self.acts), author="outsider", text="evil"))

    def _close_or_reopen(self):
        if self.open:
            self.open.state = CLOSED
        elif self.pulls and self.pulls[-1].state is CLOSED and self.pulls[-1].head == self.branch:
            self.pulls[-1].state = OPEN

    def _merge_by_hand(self):
        if tree := self.merged(self.main, self.branch):
            self.main = self.open.merged_as = self.commit(Commit(tree, (self.main, self.branch)))
            self.open.state = MERGED

    # What eventplan asks

    def despite_trouble(self, perform):
        trouble = self.troubles.pop(0) if self.troubles else None
        if isinstance(trouble, Exception):
            raise trouble
        result = perform()
        if trouble:
            raise PlanError("the forge did not answer")
        return result

    def _is_behind(self, pull):
        return self.up_to_date and self.main not in self.history(pull.head)

    def _waits(self, pull):
        ci = self.ci.get(pull.head, "pending" if self.has_ci else "green")
        waits = [Wait("changes were requested", "reviewer")] if pull.rejected else []
        waits += {"green": [], "red": [Wait("ci failed", YOU)], "pending": [Wait("waiting for ci", CI)]}[ci]
        return waits + [Wait("it is behind", YOU)] * self._is_behind(pull)

    def _pull_of(self, delivery):
        if delivery.url:
            return next(pull for pull in self.pulls if pull.url == delivery.url)
        return next((pull for pull in self.pulls[-1:] if delivery.journal.commit in self.history(pull.head)), None)

    def answer(self, question, plan, passed):
        delivery = question.delivery
        pull = self._pull_of(delivery)
        known = delivery.head or delivery.journal.commit
        match question:
            case asked.Look(survey=survey):
                return pull and self._sighting(pull, survey)
            case asked.Fetch():
                return self._branches(plan, known)
            case asked.ReadPush(head=head, tip=tip):
                return self._pushed(known, head, tip)
            case asked.TryMerge(head=head, tip=tip):
                tree = self.merged(tip, head)
                return tree and asked.Trial("trial", tree, self.origin(tip))
            case asked.ReadMerge(commit=commit):
                return asked.Trial(commit, self.tree(commit), self.origin(commit))
            case asked.FindHindrance():
                return next(iter(self._waits(pull)), None)
            case asked.MergePull():
                return self._merge(pull, plan, delivery.head, passed)
            case asked.ClosePull():
                pull.state = CLOSED if pull.state is OPEN else pull.state
            case asked.ReadFailures():
                return "ci failed"
            case asked.Relate(links=links):
                pull.links = links
            case asked.Say(key=key):
                pull.said += [key] * (key not in pull.said)

    def _sighting(self, pull, survey):
        sighting = asked.Sighting(pull.url, pull.state, pull.head, "main", pull.merged_as)
        if not survey:
            return sighting
        failing = ["ci"] * (self.ci.get(pull.head) == "red")
        seen = Seen(waits=self._waits(pull), failing=failing, remarks=list(pull.remarks), behind=self._is_behind(pull))
        return sighting._replace(tip=self.main, seen=seen)

    def _branches(self, plan, known):
        self._acts_at_fetch = self.acts
        has_landed = {known, self.branch} <= self.history(self.main)
        maker = self.branch and self.commits[self.branch].plan
        successor = maker if maker != plan.id and known not in self.history(self.branch) else None
        return asked.Branches(self.main, self.branch, has_landed, successor, self.main)

    def _pushed(self, known, head, tip):
        before, after = self.merged(tip, known), self.merged(tip, head)
        if not (before and after):
            start = self.fork_point(tip, head)
            before, after = self.merged(start, known), self.tree(head)
        return asked.Pushed(["colleague"], Revision(before, after) if before != after else None)

    def _merge(self, pull, plan, head, passed):
        """As for an administrator, so that only eventplan holds the rule."""
        tree = self.merged(self.main, pull.head)
        if pull.state is not OPEN or pull.head != head or tree is None:
            return asked.Deferral(Wait("it has changed", YOU))
        # What people do in the last moment no rule can see.
        if self.acts == self._acts_at_fetch:
            assert not self._waits(pull), "it was merged against the rule"
            assert tree in passed or not plan.settings.checks, "what was merged had not been checked"
        self._merge_by_hand()
        return None

    # Publishing

    def prepare(self, plan, request, fields):
        pull = self.pulls[-1] if self.pulls else None
        if request.pushing is not Pushing.AS_ASKED and not self.open:
            raise fx.OvertakenError("it has ended")
        self._updating = self.open
        own = [one for one in plan.shipments if one.journal and one.journal.tree == plan.tree]
        if pull and not self.open and any(pull.url == one.url or pull.head == one.started.commit for one in own):
            return ev.PullRequestEnded(branch=request.branch, url=pull.url, state=pull.state)
        delivery = plan.pull_request
        delivery = delivery if delivery and delivery.is_open and self.open and delivery.url == self.open.url else None
        start = self._start(plan, delivery)
        if (landed := onto(self.tree(start), Revision(plan.base, plan.tree))) is None:
            raise MergeConflictError("it collides with the base")
        if landed == self.tree(start):
            return None
        if delivery and self.branch not in (delivery.head, delivery.journal.commit):
            raise fx.OvertakenError("someone has pushed")
        if not delivery and self.peoples_commits():
            raise MergeConflictError("the branch has other people's commits")
        if request.must_check(plan, landed):
            return fx.Landing(landed, self.origin(start))
        grows = bool(delivery and delivery.grows)
        may_stay = delivery and request.pushing is not Pushing.ALWAYS and self.merged(start, self.branch) == landed
        parents = (self.branch, start) if grows else (start,)
        commit = self.branch if may_stay else self.commit(Commit(landed, parents, plan=plan.id))
        if may_stay and plan.is_held_by(delivery) and delivery.shipped.journal is delivery.journal:
            return None
        target = PullRequestTarget(
            forge=ForgeKind.GITEA, forge_url="f", repository="r", base="main", draft=False, replaces=self.branch
        )
        started = ev.ApplyStarted(
            tree=plan.tree,
            landed=landed,
            checked=plan.is_checked(landed),
            branch=request.branch,
            commit=commit,
            start=start,
            pull_request=target,
            **fields,
        )
        return fx.Landing(landed, plan.origin, started)

    def _start(self, plan, delivery):
        commit = plan.origin.commit
        is_too_old = delivery and delivery.grows and self.fork_point(self.branch, self.main) not in self.history(commit)
        return self.main if commit is None or is_too_old else commit

    def write(self, journal):
        def publish():
            if self.branch != journal.pull_request.replaces:
                raise MergeConflictError("someone has pushed meanwhile")
            self._move_branch(journal.commit)
            if not (self._updating or self.open):
                self.pulls.append(Pull(f"f/{journal.branch}/{len(self.pulls) + 1}", journal.commit))
            return self.pulls[-1].url

        try:
            return fx.Written(url=self.despite_trouble(publish))
        except (PlanError, MergeConflictError) as refusal:
            return fx.Written(str(refusal), refusal)
