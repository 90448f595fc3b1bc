"""Answering what the decider asks about a pull request that is published: of its forge, and of git."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from eventplan.delivery.forges.base import Forge
from eventplan.delivery.forges.choosing import Site
from eventplan.delivery.forges.records import Comment, ForgeError, PullRequest
from eventplan.delivery.lineage import Maker
from eventplan.delivery.messages import OUR_COMMENT, comment_mark, with_links
from eventplan.delivery.ownership import commits_on
from eventplan.delivery.pull_request import add_extras, equip, remote_of
from eventplan.delivery.remote import Remote, pushed_meanwhile
from eventplan.domain.candidates import Origin, Revision
from eventplan.domain.deliveries import Delivery
from eventplan.domain.errors import MergeConflictError, PlanError
from eventplan.domain.forge_questions import Branches, Deferral, Pushed, Sighting, Trial
from eventplan.domain.pieces import Link
from eventplan.domain.pulls import CI_NOT_BEGUN, FORGE, YOU, PullRequestState, Remark, Seen, Wait
from eventplan.domain.state import PlanState
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.secrets import in_the_environment
from eventplan.store.store import Store
from eventplan.vcs.commits import commit_named, is_ancestor, is_within, merge_base, merge_with_markers, trial_merge
from eventplan.vcs.git import git

# What is kept of what people say. Those who may push come first, so that no one else can crowd them out.
MAX_REMARKS = 100
MAX_REMARK_CHARS = 4000
MAX_FAILURES = 5
_QUEUED = Wait("it is in the merge queue; if it has left that, merge again", FORGE)
_log = logging.getLogger("eventplan")


class Tender:
    def __init__(
        self,
        store: Store,
        plan: PlanState,
        boundaries: Callable[[], Boundaries],
        update_clone: Callable[[str], object] | None,
        delivery: Delivery,
        forge: Forge,
    ) -> None:
        """`update_clone` brings a campaign's clone to a branch's tip. A user's own checkout is never moved."""
        self._store = store
        self._root = store.root
        self._plan = plan
        self._delivery = delivery
        self._boundaries = boundaries
        self._update_clone = update_clone
        self._site = Site(delivery.target.forge, delivery.target.forge_url)
        self._forge = forge
        self._name = delivery.seen.repository or delivery.target.repository
        self._seen: PullRequest | None = None
        self._secrets = in_the_environment(plan)

    @property
    def _pull(self) -> PullRequest:
        assert self._seen is not None
        return self._seen

    @property
    def _method(self) -> str | None:
        return self._plan.settings.pull_request.merge_method

    @property
    def _earlier_heads(self) -> list[str]:
        journals = (one.started for one in self._plan.shipments if one.journal)
        own = (one.commit for one in journals if one.pull_request and one.piece == self._delivery.piece)
        return [commit for commit in dict.fromkeys(own) if commit and commit != self._pull.head]

    # The forge

    def look(self, survey: bool) -> Sighting | None:
        with self._forge.client.one_look(thrifty=survey):
            try:
                self._seen = pull = self._find()
            except ForgeError as error:
                if error.status != 404 or self._delivery.url is None:
                    raise
                return Sighting(self._delivery.url, PullRequestState.CLOSED, gone=True)
            if pull is None:
                return None
            sighting = Sighting(pull.url, pull.state, pull.head, pull.base or "", pull.merged_as)
            if not (survey and pull.state is PullRequestState.OPEN):
                return sighting
            return sighting._replace(tip=self._forge.tip_of_base(self._name, pull), seen=self._survey(pull))

    def _find(self) -> PullRequest | None:
        delivery = self._delivery
        if delivery.url:
            pull = self._forge.at_address(self._name, delivery.url)
            if f"/{self._name}/".lower() not in pull.url.lower():
                self._name = self._forge.present_name(self._name)
            return pull
        # A crash came between opening it and recording that.
        self._name = self._forge.present_name(self._name)
        found = self._forge.find(self._name, delivery.branch or "", delivery.target.base, delivery.target.fork)
        ours = [one.started.commit for one in self._plan.shipments if one.journal]
        is_ours = found and (found.head in ours or Maker.of(found.body).plan == self._plan.id)
        return found if is_ours else None

    def _survey(self, pull: PullRequest) -> Seen:
        forge = self._forge
        name = self._name
        waits = forge.waits(name, pull)
        # It takes many requests to find out, so that is left to the first try at merging.
        if not waits and CI_NOT_BEGUN in self._delivery.seen.waits and forge.awaits_ci(name, pull, self._earlier_heads):
            waits = [CI_NOT_BEGUN]
        checks = forge.checks(name, pull)
        return Seen(
            waits=waits,
            failing=checks.failing,
            passed=len(checks.passed),
            remarks=self._remarks(forge.comments(name, pull)),
            behind=forge.is_behind(name, pull),
            repository=None if name == self._delivery.target.repository else name,
        )

    def _remarks(self, comments: list[Comment]) -> list[Remark]:
        """Whether an author may push is asked anew with each new thing that they say."""
        comments = [one for one in comments if one.text.strip() and not one.text.startswith(OUR_COMMENT)]
        known = {one.id: one.trusted for one in self._delivery.seen.remarks}
        trusted: dict[str, bool] = {}
        remarks = []
        for one in comments:
            if one.id not in known and one.author not in trusted:
                trusted[one.author] = self._forge.may_push(self._name, one)
            remark = Remark(
                id=one.id,
                author=one.author,
                text=self._secrets.masked(one.text)[:MAX_REMARK_CHARS],
                path=one.path and one.path[:500],
                line=one.line or None,
                trusted=known[one.id] if one.id in known else trusted[one.author],
                asks=one.asks,
            )
            remarks.append(remark)
        kept = {one.id for one in sorted(remarks, key=lambda one: one.trusted)[-MAX_REMARKS:]}
        return [one for one in remarks if one.id in kept]

    def hindrance(self) -> Wait | None:
        with self._forge.client.one_look(thrifty=False):
            return self._forge.hindrance(self._name, self._pull, self._earlier_heads, self._method)

    def merge(self) -> Deferral | None:
        try:
            is_merged = self._forge.merge(self._name, self._pull, self._method)
        except ForgeError as error:
            if error.status not in (400, 405, 409, 422):
                raise
            return Deferral(Wait(str(error), FORGE if error.is_passing else YOU), behind=error.is_behind)
        return None if is_merged else Deferral(_QUEUED, queued=True)

    def close_it(self) -> None:
        self._forge.close(self._name, self._pull.number)

    def failures(self) -> str:
        found = self._forge.failures(self._name, self._pull)
        parts = [
            f"CI failed: {name}\n{text.strip()}\n" for _, (name, text) in zip(range(MAX_FAILURES), found, strict=False)
        ]
        parts = parts or [f"CI failed: {name}\n" for name in self._delivery.seen.failing]
        return self._secrets.masked("\n".join(parts))

    def say(self, key: str, text: str, reviewers: list[str]) -> None:
        mark = comment_mark(key)
        with self._forge.client.one_look(thrifty=False):
            is_said = any(one.text.startswith(mark) for one in self._forge.comments(self._name, self._pull))
        if not is_said:
            self._forge.comment(self._name, self._pull.number, f"{mark}\n{text}")
        if reviewers:
            try:
                self._forge.ask_again(self._name, self._pull.number, reviewers)
            except ForgeError as error:
                _log.warning("Warning: the reply is posted, but no review was asked for: %s", error)

    def relate(self, links: list[Link], more: int, owners: list[str]) -> None:
        with self._forge.client.one_look(thrifty=False):
            pull = self._find()
        assert pull is not None
        if (body := with_links(pull.body, links, more)[: self._forge.max_body_chars]) != pull.body:
            self._forge.update(self._name, pull.number, pull.title, body)
        # No forge's API takes an email address or a role.
        names = [owner[1:] for owner in owners if owner.startswith("@") and not owner.startswith("@@")]
        add_extras(self._forge, self._name, pull.number, [], names)

    # git

    @cached_property
    def _remote(self) -> Remote:
        journal = self._delivery.journal
        remote = remote_of(self._store, self._plan, journal.remote if journal else None)
        equip(self._plan, self._site, remote)
        return remote

    @property
    def _source(self) -> Remote:
        target = self._delivery.target
        return self._remote.of_fork(target.repository, target.fork) if target.fork else self._remote

    def _tip_of(self, base: str) -> str:
        if self._update_clone:
            self._update_clone(base)
            return commit_named(self._root, "HEAD") or ""
        if (tip := self._remote.tips(base).get(base)) is None:
            raise PlanError(
                f'the remote "{self._remote.label}" has no branch "{base}"', "give the pull request a base."
            )
        if not self._remote.fetch(base, tip):
            raise pushed_meanwhile(self._remote.label, base)
        return tip

    def fetch(self, base: str) -> Branches:
        delivery = self._delivery
        branch = delivery.branch or ""
        tip = self._tip_of(base)
        head = self._source.tips(branch).get(branch)
        if head and not self._source.fetch(branch, head):
            raise pushed_meanwhile(self._source.label, branch)
        if head and not merge_base(self._root, head, tip):
            self._remote.unshallow(base)
        known = self._last_known(head)
        # If people have pushed more, it has landed only once that has too.
        has_landed = is_within(self._root, known, tip) and (
            head in (None, known) or is_within(self._root, head or "", tip)
        )
        successor = self._successor(known, head, tip) if head else None
        return Branches(tip, head, has_landed, successor, None if self._update_clone else tip)

    def _last_known(self, head: str | None) -> str:
        """Our last push counts if the branch shows it, though a crash or an outage kept it from the log."""
        delivery = self._delivery
        pushing = (delivery.journal.commit if delivery.journal else None) or ""
        if not (delivery.head and head and delivery.is_half_pushed):
            return delivery.head or pushing
        is_news = not is_ancestor(self._root, pushing, delivery.head) or not delivery.grows
        return pushing if is_news and is_ancestor(self._root, pushing, head) else delivery.head

    def _successor(self, known: str, head: str, tip: str) -> str | None:
        if head == known or is_ancestor(self._root, known, head):
            return None
        makers = (Maker.of(one.message).plan for one in commits_on(self._root, head, tip) if one.is_sealed)
        ours = {self._plan.id, *(one.plan for one in self._inherited_makers(known))}
        return next((plan for plan in makers if plan and plan not in ours), None)

    def _inherited_makers(self, known: str) -> list[Maker]:
        if not commit_named(self._root, known):
            return []
        return [Maker.of(one.message) for one in commits_on(self._root, known, f"{known}^@")]

    def _origin(self, commit: str) -> Origin:
        return self._boundaries().origin(self._store, commit)

    def read_push(self, head: str, tip: str) -> Pushed:
        """Their change is what the branch has now, beyond what it had, with both on one and the same base."""
        root = self._root
        plan = self._plan
        known = self._last_known(head)
        after = trial_merge(root, tip, head)
        onto = tip if after else merge_base(root, head, tip)
        merge = merge_with_markers(root, onto, known) if onto and self._source.fetch_commit(known) else None
        if merge is None:
            hint = "it was left as it is. Name another branch with `eventplan publish --branch`."
            raise MergeConflictError("its branch was rewritten, and what it held before is no longer to be had", hint)
        before = self._origin(merge[0]).base
        shipped = self._delivery.shipped
        # They have settled a conflict with the base. Their files stand, unless a person has changed ours since.
        if after and plan.has_passed and shipped and plan.last.revised < shipped.version:
            trees = self._store.trees
            before = trees.write(before, {path: trees.file(plan.tree, path) for path in merge[1] if path})
        change = Revision(before, self._origin(after or head).base)
        return Pushed(self._authors(head, known, tip), None if change.base == change.tree else change)

    def _authors(self, head: str, known: str, tip: str) -> list[str]:
        """Who amends or rebases one of our commits is its committer."""
        fields = "--format=%an%x00%cn%x00%(trailers:key=Eventplan-Plan)%x01"
        log = os.fsdecode(git(self._root, "log", "--no-show-signature", fields, head, "--not", known, tip, "--"))
        rows = [row.strip().split("\0") for row in log.split("\x01")[:-1]]
        names = [committer if is_ours else author for author, committer, is_ours in reversed(rows)]
        return list(dict.fromkeys(names))[:10] or ["someone"]

    def try_merge(self, head: str, tip: str) -> Trial | None:
        commit = trial_merge(self._root, tip, head)
        return self._trial(commit, tip) if commit else None

    def read_merge(self, commit: str, base: str) -> Trial | None:
        with suppress(PlanError):  # its base may be gone by now
            self._tip_of(base)
        if not commit_named(self._root, commit):
            return None
        return self._trial(commit, commit_named(self._root, f"{commit}^") or commit)

    def _trial(self, commit: str, base: str) -> Trial:
        return Trial(commit, self._origin(commit).base, self._origin(base))
