"""A result as a pull request. The forge is asked what it has before each step, so any of them can be repeated."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass

from eventplan.delivery.forges.choosing import Site
from eventplan.delivery.forges.records import MAX_TITLE_CHARS, ForgeError, PullRequest
from eventplan.delivery.lineage import CHANGE, Maker, committed_mark, source_of
from eventplan.delivery.messages import whole_message
from eventplan.delivery.ownership import commits_on, require_no_loss, require_own
from eventplan.delivery.remote import Address, Remote, pushed_meanwhile, token_options
from eventplan.domain import events as ev
from eventplan.domain.campaigns import has_open_pull_request, last_pull_request, published_to
from eventplan.domain.commands import Publish
from eventplan.domain.errors import ConfigurationError, PlanError, ValidationError
from eventplan.domain.events import PullRequestState
from eventplan.domain.ids import TreeId
from eventplan.domain.state import PlanState
from eventplan.store.store import Store, short_hash
from eventplan.vcs.commits import is_ancestor, is_within, merge_base

# The report of a plan, on the tree that lands, in at most so many characters.
Describe = Callable[[PlanState, TreeId | None, int], str]
# Only what lies between these is ours to rewrite.
_BEGIN = "<!-- eventplan -->"
_END = "<!-- /eventplan -->"
_REPORT_CHARS = 4000
_log = logging.getLogger("eventplan")


def _title_mark(title: str | None) -> str:
    """Says which title eventplan gave. With None, a pattern for any."""
    return f"<!-- Eventplan-Title: {'[0-9a-f]+' if title is None else short_hash(title)} -->"


@dataclass(frozen=True)
class Preview:
    """What `publish` would do. `action` is "open", "update" or "nothing"."""

    action: str
    repository: str | None = None
    branch: str | None = None
    base: str | None = None
    url: str | None = None
    title: str | None = None
    body: str | None = None


class Publisher:
    """Making one refuses whatever can be known to fail, before anything is checked or pushed."""

    def __init__(self, store: Store, plan: PlanState, request: Publish, describe: Describe) -> None:
        assert request.branch is not None
        self._store = store
        self._root = store.root
        self._plan = plan
        self._describe = describe
        self._branch = request.branch
        self._may_rename = not request.named
        self._wanted = plan.settings.pull_request
        self._asked_for_a_draft = request.draft
        self.remote = Remote.named(self._root, request.remote)
        addresses = list(map(Address.of, self.remote.urls))
        self._site = Site.choose(request.forge, request.forge_url, addresses)
        self._forge = self._site.connect(paced=bool(plan.created.repository))
        self.remote.attended = plan.created.repository is None
        self.close = self._forge.client.close
        self.remote.options = token_options(Address.of(self._site.web_url).site or "", self._site.kind.token_variable)
        self._name, default_branch = self._writable_repository(self._site.repository_at(addresses))
        self._default_branch = default_branch
        earlier = published_to(plan)
        self._draft = request.draft or self._wanted.draft or bool(earlier and earlier.draft)
        # A pull request keeps its base when the default branch is switched.
        kept = earlier.base if earlier and has_open_pull_request(plan) else None
        self._base = kept or self._wanted.base or default_branch or ""
        if self._branch in (self._base, default_branch):
            raise ValidationError(f'"{self._branch}" is a branch to merge into', "name another with --branch.")
        self._room = self._forge.max_body_chars - len(self._wanted.body or "") - 200
        if self._room < _REPORT_CHARS:
            limit = self._forge.max_body_chars - _REPORT_CHARS
            raise ValidationError(
                f"pull_request.body is past the limit of {limit:,} characters", "shorten it, and fork."
            )
        self._found: PullRequest | None = None
        self._tips: dict[str, str] = {}
        self._mark: str | None = None

    @property
    def branch(self) -> str:
        return self._branch

    def _writable_repository(self, name: str) -> tuple[str, str | None]:
        try:
            found = self._forge.repository(name)
        except ForgeError as error:
            if error.status != 404:
                raise
            hint = f"check the remote's URL, and that {self._site.kind.token_variable} may see it."
            raise ConfigurationError(f'{self._site.url} shows no repository "{name}"', hint) from None
        if found.obstacle:
            raise ConfigurationError(f"cannot publish to {found.name}: {found.obstacle}", "nothing was pushed.")
        return found.name, found.default_branch

    def look(self, tree: TreeId) -> ev.PullRequestEnded | None:
        """How the pull request has ended, if that leaves nothing to do."""
        self._read_the_remote()
        if ended := self._own_has_ended(tree):
            return ended
        self._mark = committed_mark(self._root, self._plan, self.start())
        if self._may_rename:
            self._may_rename = False
            self._choose_a_branch()
        if (found := self._found) is None:
            return None
        own = [one for one in self._plan.deliveries if one.journal and one.journal.tree == tree]
        state = found.state
        if state is PullRequestState.OPEN and self._asked_for_a_draft and not found.draft:
            self._asked_for_a_draft = False
            _log.warning(
                "--draft is only for a new pull request. %s is open already, and is not made a draft.", found.url
            )
        if state is PullRequestState.OPEN:
            commits = [one.started.commit or "" for one in own if one.url == found.url]
            if not any(is_within(self._root, commit, self._base_tip()) for commit in commits[-1:]):
                return None
            state = PullRequestState.MERGED
        if state is PullRequestState.MERGED and not any(
            one.url == found.url or one.started.commit == found.head for one in own
        ):
            return None
        return ev.PullRequestEnded(branch=self._branch, url=found.url, state=state)

    def _own_has_ended(self, tree: TreeId) -> ev.PullRequestEnded | None:
        """The branch of this result's own pull request may have gone to a later one since."""
        last = last_pull_request(self._plan)
        target = published_to(self._plan)
        if not (last and last.url and last.journal and target and self._found):
            return None
        if (last.branch, last.started.tree, target.repository) != (self._branch, tree, self._name):
            return None
        if last.url == self._found.url:
            return None
        own = self._forge.at_address(self._name, last.url)
        if own.state is PullRequestState.OPEN:
            return None
        return ev.PullRequestEnded(branch=self._branch, url=last.url, state=own.state)

    def _read_the_remote(self) -> None:
        self._found = found = self._forge.find(self._name, self._branch, self._base)
        # Whatever the branch holds beside the plan's change would reach the base that the pull request has now.
        if found and found.state is PullRequestState.OPEN and found.base:
            self._base = found.base
        self._tips = self.remote.tips(self._branch, self._base)
        if self._base not in self._tips:
            hint = "push that branch first, or set `base` under [pull_request]."
            raise PlanError(f'the remote "{self.remote.name}" has no branch "{self._base}" to merge into', hint)
        for branch, tip in self._tips.items():
            if not self.remote.fetch(branch, tip):
                raise pushed_meanwhile(self.remote.name, branch)

    def _choose_a_branch(self) -> None:
        """A name that was made up from the plan's may be another change's too."""
        plain = self._branch
        base = self._base
        own = f"{plain}-{(self._mark or short_hash((self._store.identity, source_of(self._plan))))[:8]}"
        is_ours = self._found is not None and any(one.url == self._found.url for one in self._plan.deliveries)
        if not is_ours and (self._is_another_changes() or self.remote.tips(own)):
            self._base = self._wanted.base or self._default_branch or base
            self._branch = own
            self._read_the_remote()

    def _is_another_changes(self) -> bool:
        found = self._found
        tip = self._tips.get(self._branch)
        if found and found.state is PullRequestState.MERGED and tip in (None, found.head):
            return False
        texts = [found.body] if found else []
        if tip:
            texts += [one.message for one in commits_on(self._root, tip, self._base_tip())]
        elif found is None:
            return False
        return not any(Maker.of(text).is_the_same_change(self._store, self._plan, self._mark) for text in texts)

    def start(self) -> str:
        """The commit that the branch starts at. Any that the base lacks would be published with it."""
        tip = self._base_tip()
        commit = self._plan.origin.commit
        if commit and is_ancestor(self._root, commit, tip):
            return commit
        # Where it started last time, so that publishing again does not restart CI whenever the base has moved.
        for one in self._plan.landed(ev.DeliveryKind.PULL_REQUEST)[-1:]:
            if one.base == self._plan.base:
                return merge_base(self._root, one.started.commit or "", tip) or tip
        return tip

    def require_own_branch(self, start: str | None) -> None:
        if (tip := self._tips.get(self._branch)) is None:
            return
        # What has been merged is safe, whoever wrote it.
        if not (self._found and self._found.state is PullRequestState.MERGED and self._found.head == tip):
            known = [commit for commit in (start, self._base_tip()) if commit]
            where = f'the branch "{self._branch}" of "{self.remote.name}"'
            require_own(self._root, self._plan, tip, known, where, may_be_empty=False)
            require_no_loss(self._store, self._plan, tip, known, where)

    def _base_tip(self) -> str:
        return self._tips[self._base]

    def commit_to_push(self, start: str | None, commit: str) -> str:
        """The one that is there already, if it makes the same change: a push would only restart CI and reviews."""
        if start is None:
            return commit
        tip = self._tips.get(self._branch)
        if tip is None:
            return commit
        there = commits_on(self._root, tip, start)
        here = commits_on(self._root, commit, start)
        same = [one.substance for one in there] == [one.substance for one in here] and there[-1].parents == start
        return tip if same else commit

    def is_published(self, commit: str) -> bool:
        last = next((one for one in reversed(self._plan.deliveries) if one.branch == self._branch), None)
        found = self._found
        pushed = self._tips.get(self._branch) == commit
        is_open = found and found.state is PullRequestState.OPEN and last and last.url == found.url
        if not (pushed and is_open and last and last.is_complete and last.started.pull_request):
            return False
        return last.started.commit == commit and last.started.pull_request.base == self._base

    def target(self) -> ev.PullRequestTarget:
        return ev.PullRequestTarget(
            forge=self._site.kind,
            forge_url=self._site.url,
            repository=self._name,
            base=self._base,
            draft=self._draft,
            replaces=self._tips.get(self._branch),
        )

    def _words(self, landed: TreeId | None) -> tuple[str, str]:
        plan = self._plan
        subs = [sub for sub in self._plan.in_merge_order() if sub.changes]
        title = " ".join((self._wanted.title or whole_message(plan, subs).partition("\n")[0]).split())
        title = title[:MAX_TITLE_CHARS].encode(errors="replace").decode().strip()
        marks = _title_mark(title), self._mark and f"<!-- {CHANGE}: {self._mark} -->"
        parts = _BEGIN, self._wanted.body, self._describe(plan, landed, self._room), *marks, _END
        body = "\n\n".join(part.strip() for part in parts if part)
        return title, body.encode(errors="replace").decode()

    def preview(self, landed: TreeId | None) -> Preview:
        url = self._found.url if self._found and self._found.state is PullRequestState.OPEN else None
        return Preview("update" if url else "open", self._name, self._branch, self._base, url, *self._words(landed))

    def publish(self, journal: ev.ApplyStarted) -> str:
        """Push, then open or update the pull request. Returns its address."""
        assert journal.commit and journal.pull_request
        if journal.commit != journal.pull_request.replaces:
            self.remote.push(journal.commit, self._branch, journal.pull_request.replaces)
        title, body = self._words(journal.landed)
        if existed := self._found and self._found.state is PullRequestState.OPEN and self._found:
            self._update(found := existed, title, body)
        else:
            found = self._open(title, body)
        # Once only, or a label that someone took off would come back. A crash may have come before it, though.
        earlier = [one for one in self._plan.deliveries[:-1] if one.kind is ev.DeliveryKind.PULL_REQUEST]
        if not existed or (earlier and not any(one.url == found.url for one in earlier)):
            self._decorate(found)
        return found.url

    def _open(self, title: str, body: str) -> PullRequest:
        try:
            return self._forge.open(self._name, self._branch, self._base, title, body, self._draft)
        except ForgeError:
            # Only the answer may have been lost, or another runner was quicker.
            found = self._forge.find(self._name, self._branch, self._base)
            if found and found.state is PullRequestState.OPEN:
                return found
            raise

    def _update(self, found: PullRequest, title: str, body: str) -> None:
        """One that a person opened keeps their words. Whether it is a draft is for people to change."""
        if ours := re.search(f"{_BEGIN}.*{_END}", found.body, re.DOTALL):
            prefix = next(
                (one for one in self._forge.draft_prefixes if found.title.lower().startswith(one.lower())), ""
            )
            written = re.findall(_title_mark(None), ours[0])
            if written and written[-1] != _title_mark(found.title[len(prefix) :].strip()):
                title = found.title[len(prefix) :]  # a person has changed it
            body = found.body[: ours.start()] + body + found.body[ours.end() :]
            self._forge.update(self._name, found.number, prefix + title, body[: self._forge.max_body_chars])

    def _decorate(self, found: PullRequest) -> None:
        reviewers = [name.removeprefix("@") for name in self._wanted.reviewers]
        extras = ("label", self._forge.label, self._wanted.labels), ("reviewer", self._forge.ask_for_review, reviewers)
        for noun, add, names in extras:
            if not names:
                continue
            try:
                for name in add(self._name, found.number, names):
                    _log.warning('Warning: the forge has no %s "%s".', noun, name)
            except ForgeError as error:
                _log.warning("Warning: the pull request is open, but without its %ss: %s", noun, error)
