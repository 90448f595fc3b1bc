"""One repository's pull request on its forge: how it stands, and the rule for merging it."""

import time
from collections.abc import Callable
from contextlib import suppress

from eventplan.delivery.forges.choosing import Site
from eventplan.delivery.forges.records import ForgeError, PullRequest
from eventplan.domain import commands as cmd
from eventplan.domain import events as ev
from eventplan.domain.campaigns import last_pull_request, merged_otherwise, published, recorded_url
from eventplan.domain.errors import PlanError
from eventplan.domain.moves import may_cancel, objection
from eventplan.domain.state import DeliveryState, PlanState
from eventplan.domain.wording import some
from eventplan.engine.clones import Clone
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.store import Store
from eventplan.vcs.commits import commit_named, is_within, trial_merge

OPEN = ev.PullRequestState.OPEN
MERGED = ev.PullRequestState.MERGED
# The base may move while the merge is checked, and it is then checked again.
MAX_ROUNDS = 3
# A forge may show a push a moment late.
_PAUSES_SECONDS = 0.5, 1, 2


def _failing(pull: PullRequest, checks: list[str]) -> str:
    return f"not merged: checks fail on its merge with {pull.base} as it is now: {some(checks)}"


class Landing:
    """Each action returns a note, if it left something undone or is a dry run. The caller holds the clone."""

    def __init__(
        self, store: Store, plan: PlanState, clone: Clone, drive: Callable[[cmd.Request], PlanState], dry_run: bool
    ) -> None:
        self._store = store
        self._plan = plan
        self._clone = clone
        self._drive = drive
        self._dry_run = dry_run
        self._journals = [one.started for one in plan.deliveries if one.journal and one.started.pull_request]
        target = self._journals[-1].pull_request
        assert target is not None
        self._target = target
        self._branch = self._journals[-1].branch or ""
        self.forge = Site(target.forge, target.forge_url).connect(paced=True)
        self._name = target.repository

    def look(self) -> PullRequest | None:
        self._name = self.forge.present_name(self._name)
        last = last_pull_request(self._plan)
        if last and last.url and last.branch == self._branch and last.state is not DeliveryState.MERGED:
            return self.forge.at_address(self._name, last.url)
        # A crash came between opening it and recording that.
        found = self.forge.find(self._name, self._branch, self._target.base)
        return found if found and found.head in [one.commit for one in self._journals] else None

    def base_tip(self, pull: PullRequest) -> str:
        """Bring the clone to the pull request's own base, whichever branch is the default by now."""
        base = pull.base or self._target.base
        tip = self._clone.update(base) or ""
        self._clone.ensure(self._plan.origin.commit, base)
        self._clone.fetch(self._branch, self._journals[-1].commit or "")
        return tip

    def has_landed(self, tip: str) -> bool:
        """Someone may have brought its commits into the base by hand, which leaves it open."""
        commit = self._journals[-1].commit or ""
        return is_within(self._clone.root, commit, tip)

    def note_ending(self, pull: PullRequest, state: ev.PullRequestState) -> str | None:
        if self._dry_run:
            return f"its pull request is {state}"
        # A sync that was cut short leaves a plan in the middle of a run, which no longer matters.
        if objection(self._plan, ev.PullRequestEnded) and may_cancel(self._plan):
            self._plan = self._drive(cmd.Cancel())
        # First, so that a crash cannot leave a merge unexamined.
        if pull.merged_as and self._plan.can_be_checked:
            with suppress(PlanError):  # its base may be gone by now
                self._clone.update(pull.base)
            if commit_named(self._clone.root, pull.merged_as):
                self._check(pull, pull.merged_as, f"{pull.merged_as}^", merged=True)
        ended = ev.PullRequestEnded(branch=self._branch, url=recorded_url(self._plan, pull.url), state=state)
        self._plan = self._drive(cmd.NoteEnding(ended))
        if pull.state is OPEN and state is MERGED:
            return f"{pull.base} has its change already, so its pull request can be closed"
        return merged_otherwise(self._plan)

    def _check(self, pull: PullRequest, commit: str, base: str, merged: bool) -> bool:
        """Run the checks that have not passed on a commit's files. False if there were none to run."""
        boundaries = Boundaries(self._clone.root, self._plan.settings, self._store.folder)
        tree = boundaries.origin(self._store, commit).base
        if not self._plan.unproven_on(tree):
            return False
        origin = boundaries.origin(self._store, base if commit_named(self._clone.root, base) else commit)
        checking = ev.PullRequestChecking(url=pull.url, tree=tree, commit=commit, merged=merged)
        self._plan = self._drive(cmd.CheckPullRequest(checking, origin))
        return True

    def merge(self, pull: PullRequest) -> str | None:
        for _ in range(MAX_ROUNDS):
            if self.has_landed(tip := self.base_tip(pull)):
                return self.note_ending(pull, MERGED)
            pull = self._at_our_commit(pull)
            if why := self._hindrance(pull):
                return f"not merged: {why}"
            if (trial := trial_merge(self._clone.root, tip, pull.head or "")) is None:
                return f"not merged: it conflicts with {pull.base}; sync it"
            if self._dry_run:
                return self._prospect(pull, trial)
            if not (self._plan.can_be_checked and self._check(pull, trial, tip, merged=False)):
                return self._merge_now(pull)
            assert self._plan.merging is not None
            if failing := self._plan.unproven_on(self._plan.merging.tree):
                return _failing(pull, failing)
            # Anything may have happened while the checks ran.
            if (pull := self.look() or pull).state is not OPEN:
                return self.note_ending(pull, pull.state)
        return f"not merged: {pull.base} moved during each of {MAX_ROUNDS} rounds of checks"

    def _prospect(self, pull: PullRequest, trial: str) -> str:
        """A dry run runs no check, and says what is known."""
        tree = Boundaries(self._clone.root, self._plan.settings, self._store.folder).origin(self._store, trial).base
        if failing := [name for name, verdict in self._plan.verdicts.get(tree, {}).items() if not verdict.passed]:
            return _failing(pull, failing)
        if self._plan.unproven_on(tree):
            return f"would merge, if the checks pass with {pull.base} as it is now"
        return "would merge"

    def _at_our_commit(self, pull: PullRequest) -> PullRequest:
        commit = self._journals[-1].commit
        if not published(self._plan):
            return pull
        for pause in _PAUSES_SECONDS:
            if pull.head == commit:
                break
            time.sleep(pause)
            pull = self.look() or pull
        return pull

    def _hindrance(self, pull: PullRequest) -> str | None:
        if (delivery := published(self._plan)) is None:
            return "its pull request does not hold the plan's present result"
        if pull.head != delivery.started.commit:
            raise PlanError("not merged: its pull request has a commit that eventplan did not check")
        if pull.base != self._target.base:
            return f"it was published to {self._target.base}, and is now for {pull.base}; sync it"
        # Or publishing to another branch would get round its reviewers, and strand what was pushed to it.
        others = {one.url for one in self._plan.deliveries if one.url and one.branch != self._branch}
        for url in sorted(others):
            if self.forge.at_address(self._name, url).state is OPEN:
                return f"its earlier pull request, {url}, is still open; close that first"
        earlier = [one.commit for one in self._journals if one.commit and one.commit != pull.head]
        return self.forge.hindrance(self._name, pull, earlier)

    def _merge_now(self, pull: PullRequest) -> str | None:
        try:
            self.forge.merge(self._name, pull)
        except ForgeError as error:
            # Only the answer may have been lost.
            now = self.look()
            if now is not None and now.state is MERGED:
                return self.note_ending(now, MERGED)
            if error.status not in (405, 409):
                raise
            return f"not merged: {error}"
        now = self.look()
        return self.note_ending(now if now and now.state is MERGED else pull._replace(state=MERGED), MERGED)

    def close(self, pull: PullRequest) -> str | None:
        if self._dry_run:
            return "would close"
        self.forge.close(self._name, pull.number)
        return self.note_ending(pull, ev.PullRequestState.CLOSED)
