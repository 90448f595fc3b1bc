"""A result as a pull request. The forge is asked what it has before each step, so any of them can be repeated."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from eventplan.delivery.branch import on_top_of
from eventplan.delivery.forges.choosing import Site
from eventplan.delivery.forges.records import MAX_TITLE_CHARS, MAY_NOT_PUSH, ForgeError, Opening, PullRequest
from eventplan.delivery.lineage import CHANGE, Maker, committed_mark, mark_of_change, source_of
from eventplan.delivery.messages import comment_mark, whole_message
from eventplan.delivery.ownership import beneath_updates, commits_on, require_no_loss, require_own
from eventplan.delivery.remote import Address, Remote, pushed_meanwhile, token_options
from eventplan.domain import events as ev
from eventplan.domain.campaigns import has_open_pull_request, last_pull_request, published_to
from eventplan.domain.deliveries import Delivery, is_one_pull_request
from eventplan.domain.effects import OvertakenError
from eventplan.domain.errors import ConfigurationError, MergeConflictError, PlanError, ValidationError
from eventplan.domain.ids import EMPTY, Record, TreeId
from eventplan.domain.pulls import PullRequestState, PullRequestTarget, needless_key
from eventplan.domain.requests import Publish, Pushing
from eventplan.domain.state import PlanState
from eventplan.domain.work import ForgeKind
from eventplan.store.shares import ElsewhereError
from eventplan.store.store import Store, short_hash
from eventplan.vcs.commits import (
    checked_out,
    commit_named,
    is_ancestor,
    is_within,
    merge_base,
    submodule_changes,
    tree_of,
    tree_with,
    trial_merge,
)
from eventplan.vcs.git import git, split

if TYPE_CHECKING:
    from eventplan.delivery.forges.base import Forge

# The report of a plan, on the tree that lands, in at most so many characters.
Describe = Callable[[PlanState, TreeId | None, int], str]
# Only what lies between these is ours to rewrite.
_BEGIN = "<!-- eventplan -->"
_END = "<!-- /eventplan -->"
_REPORT_CHARS = 4000
_LINKS_CHARS = 8000
_DIFF = "Eventplan-Diff"
_FORK_PAUSES_SECONDS = 1, 2, 4, 8, 15, 30, 60, 60, 60, 60
_log = logging.getLogger("eventplan")


def connect(plan: PlanState, site: Site) -> "Forge":
    """For a run of the decider's, which has timers."""
    forge = site.connect(paced=bool(plan.created.repository))
    forge.client.has_a_timer = True
    return forge


def remote_of(store: Store, plan: PlanState, name: str | None) -> Remote:
    """A colleague's clone may have the plan's repository under another name, and a fork under this one."""
    targets = [one.target.repository for one in plan.deliveries if one.journal and one.journal.pull_request]
    if not targets or plan.created.repository or not store.shares.get(plan.id) or store.was_started_here(plan.id):
        return Remote.named(store.root, name)
    known = [*targets, *filter(None, (one.seen.repository for one in plan.deliveries))]
    endings = tuple(f"/{repository}".lower() for repository in known)
    for remote in (Remote.named(store.root, one) for one in git(store.root, "remote").decode().split()):
        if any(f"/{Address.of(url).path}".lower().endswith(endings) for url in remote.urls):
            return remote
    raise ElsewhereError(f"plan {plan.id} is for {known[-1]}, which is no remote here", "add it with `git remote add`.")


def equip(plan: PlanState, site: Site, remote: Remote) -> None:
    remote.attended = plan.created.repository is None
    remote.options = token_options(Address.of(site.web_url).site or "", site.kind.token_variable)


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
    pieces: list[Record] = field(default_factory=list)


class Publisher:
    """Making one refuses whatever can be known to fail, before anything is checked or pushed."""

    def __init__(self, store: Store, plan: PlanState, request: Publish, describe: Describe) -> None:
        assert request.branch is not None
        self._store = store
        self._root = store.root
        self._plan = plan
        self._describe = describe
        self._branch = request.branch
        self._piece = request.piece
        self._may_rename = not request.named
        self._only_updates = request.pushing is not Pushing.AS_ASKED
        self._wanted = plan.settings.pull_request
        self._asked_for_a_draft = request.draft
        self.remote = remote_of(store, plan, request.remote)
        addresses = list(map(Address.of, self.remote.urls))
        self._site = Site.choose(request.forge, request.forge_url, addresses)
        self._forge = connect(plan, self._site)
        equip(plan, self._site, self.remote)
        self.close = self._forge.client.close
        self._may_change_workflows = True
        self._name, default_branch = self._writable_repository(self._site.repository_at(addresses))
        self._default_branch = default_branch
        earlier = published_to(plan)
        self._ready = request.ready
        self._draft = not request.ready and (request.draft or self._wanted.draft or bool(earlier and earlier.draft))
        self._fork = self._forge.own_fork(self._name, make=False) if self._wanted.fork else None
        # A pull request keeps its base when the default branch is switched.
        kept = earlier.base if earlier and has_open_pull_request(plan) else None
        self._base = kept or self._wanted.base or default_branch or ""
        if self._branch in (self._base, default_branch):
            raise ValidationError(f'"{self._branch}" is a branch to merge into', "name another with --branch.")
        self._room = self._forge.max_body_chars - len(self._wanted.body or "") - 260
        self._room -= _LINKS_CHARS if request.piece else 0
        if self._room < _REPORT_CHARS:
            limit = self._forge.max_body_chars - _REPORT_CHARS
            raise ValidationError(
                f"pull_request.body is past the limit of {limit:,} characters", "shorten it, and fork."
            )
        self._found: PullRequest | None = None
        self._tips: dict[str, str] = {}
        self._mark: str | None = None
        self._change = ""

    @property
    def _source(self) -> Remote | None:
        """Where the branch is. None while that is a fork which is yet to be made."""
        if not self._wanted.fork:
            return self.remote
        return self.remote.of_fork(self._name, self._fork) if self._fork else None

    @property
    def _own(self) -> Delivery | None:
        """The plan's delivery, if that is the open pull request of this branch."""
        delivery = self._plan.pull_request
        found = self._found
        if not (delivery and found and found.state is PullRequestState.OPEN and delivery.branch == self._branch):
            return None
        return delivery if delivery.is_open and is_one_pull_request(delivery.url, found.url) else None

    @property
    def grows(self) -> bool:
        return self._own is not None and self._own.grows

    @property
    def branch(self) -> str:
        return self._branch

    @property
    def forge(self) -> ForgeKind:
        return self._site.kind

    @property
    def repository(self) -> str:
        return self._name

    @property
    def base(self) -> str:
        return self._base

    def _writable_repository(self, name: str) -> tuple[str, str | None]:
        try:
            found = self._forge.repository(name)
        except ForgeError as error:
            if error.status != 404:
                raise
            hint = f"check the remote's URL, and that {self._site.kind.token_variable} may see it."
            raise ConfigurationError(f'{self._site.url} shows no repository "{name}"', hint) from None
        self._may_change_workflows = found.may_change_workflows
        if found.obstacle and not (found.obstacle == MAY_NOT_PUSH and self._wanted.fork):
            raise ConfigurationError(f"cannot publish to {found.name}: {found.obstacle}", "nothing was pushed.")
        return found.name, found.default_branch

    def look(self, tree: TreeId) -> ev.PullRequestEnded | None:
        """How the pull request has ended, if that leaves nothing to do."""
        self._require_the_scope_for(tree)
        self._change = mark_of_change(self._store.trees, self._plan.base, tree)
        self._read_the_remote()
        if self._only_updates and not self._own:
            raise OvertakenError("its pull request has ended meanwhile", "`eventplan sync` shows how.")
        if ended := self._own_has_ended(tree):
            return ended
        self._mark = committed_mark(self._root, self._plan, self.start())
        if self._may_rename:
            self._may_rename = False
            self._choose_a_branch()
        if (found := self._found) is None:
            return None
        own = [one for one in self._plan.shipments if one.journal and one.journal.tree == tree]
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
            if self._own:
                raise OvertakenError("its base has its change already", "run `eventplan sync`.")
            state = PullRequestState.MERGED
        is_this_result = any(one.url == found.url or one.started.commit == found.head for one in own)
        if not is_this_result:
            return None if found.state is PullRequestState.OPEN else self._silenced()
        return ev.PullRequestEnded(branch=self._branch, url=found.url, state=state)

    def _silenced(self) -> ev.PullRequestEnded | None:
        """A pull request that was closed silences that same change, and no other."""
        for pull in self._forge.pulls_from(self._name, self._branch, self._base, self._fork):
            if pull.state is PullRequestState.CLOSED and self._had_this_change(pull) and not self._was_needless(pull):
                return ev.PullRequestEnded(branch=self._branch, url=pull.url, state=pull.state)
        return None

    def _was_needless(self, pull: PullRequest) -> bool:
        """Then eventplan closed it, and no one has said that the change is unwanted."""
        mark = comment_mark(needless_key(pull.head))
        return any(one.text.startswith(mark) for one in self._forge.comments(self._name, pull))

    def _had_this_change(self, pull: PullRequest) -> bool:
        if marks := re.findall(rf"<!-- {_DIFF}: (\w+) -->", pull.body):
            return bool(marks[-1] == self._change)
        # Its body was rewritten, so only its branch can tell.
        if pull.head is None or pull.head != self._tips.get(self._branch):
            return False
        commits = commits_on(self._root, pull.head, self._base_tip())
        start = commits[-1].parents.partition(" ")[0] if commits else ""
        if not commit_named(self._root, start):
            return False
        trees = self._store.trees
        paths = split(git(self._root, "diff-tree", "-r", "-z", "--name-only", "--no-renames", start, pull.head))
        sides = (trees.write(EMPTY, checked_out(trees, self._root, commit, paths)) for commit in (start, pull.head))
        return mark_of_change(trees, *sides) == self._change

    def _require_the_scope_for(self, tree: TreeId) -> None:
        if self._may_change_workflows or not Address.of(self.remote.urls[0]).site:
            return
        if any(path.startswith(".github/workflows/") for path in self._store.trees.diff(self._plan.base, tree)):
            variable = self._site.kind.token_variable
            hint = f"nothing was pushed. Give {variable} the `workflow` scope."
            raise ConfigurationError("the plan changes .github/workflows/, which the token may not", hint)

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
        source = self._source
        found = self._forge.find(self._name, self._branch, self._base, self._fork) if source else None
        self._found = found
        # Whatever the branch holds beside the plan's change would reach the base that the pull request has now.
        if found and found.state is PullRequestState.OPEN and found.base:
            self._base = found.base
        if source is self.remote:
            self._tips = self.remote.tips(self._branch, self._base)
        else:
            self._tips = self.remote.tips(self._base) | (source.tips(self._branch) if source else {})
        if self._base not in self._tips:
            hint = "push that branch first, or set `base` under [pull_request]."
            raise PlanError(f'the remote "{self.remote.name}" has no branch "{self._base}" to merge into', hint)
        if not self.remote.fetch(self._base, self._base_tip()):
            raise pushed_meanwhile(self.remote.name, self._base)
        tip = self._tips.get(self._branch)
        if source and tip:
            # Another plan's branch is only looked at, so its history is not needed.
            has_it = source.fetch(self._branch, tip) if self._own else source.fetch_top(self._branch, tip, self._base)
            if not has_it:
                raise pushed_meanwhile(source.label, self._branch)

    def _choose_a_branch(self) -> None:
        """A name that was made up from the plan's may be another change's too."""
        plain = self._branch
        base = self._base
        own = f"{plain}-{(self._mark or short_hash((self._store.identity, source_of(self._plan))))[:8]}"
        is_ours = self._found is not None and any(one.url == self._found.url for one in self._plan.shipments)
        if not is_ours and (self._is_another_changes() or (self._source and self._source.tips(own))):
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
        # An older start would take back what someone merged into the branch from its base.
        if self.grows and self._branch in self._tips:
            held = merge_base(self._root, self._tips[self._branch], tip)
            is_new_enough = commit and held and is_ancestor(self._root, held, commit)
            return commit if commit and is_new_enough and is_ancestor(self._root, commit, tip) else tip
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
        if self._own and tip not in (self._own.head, self._own.journal and self._own.journal.commit):
            hint = "their work stays. Publish again, to take it in."
            raise OvertakenError(f'someone has pushed to the branch "{self._branch}"', hint)
        # What has been merged is safe, whoever wrote it.
        if not (self._found and self._found.state is PullRequestState.MERGED and self._found.head == tip):
            known = [commit for commit in (start, self._base_tip()) if commit]
            where = f'the branch "{self._branch}" of "{self.remote.name}"'
            self._require_no_stranger_in(tip, where)
            tip = tip if self._own else beneath_updates(self._root, tip, self._base_tip())
            require_own(self._root, self._plan, tip, known, where, may_be_empty=False)
            require_no_loss(self._store, self._plan, tip, known, where)

    def _require_no_stranger_in(self, tip: str, where: str) -> None:
        """Commits that were taken in for a pull request which has ended are still not ours to replace."""
        if not self._own and any(one.grows and one.head == tip for one in self._plan.deliveries):
            hint = "it was left as it is. Reopen that pull request, or name another --branch."
            raise MergeConflictError(f"{where} has other people's commits, and its pull request has ended", hint)

    def _base_tip(self) -> str:
        return self._tips[self._base]

    def tree_to_hold(self, start: str | None, commit: str) -> str:
        """The commit's, with what people have done to submodules on the branch. A plan's own trees cannot hold that."""
        root = self._root
        tip = self._tips.get(self._branch)
        shared = merge_base(root, start, tip) if self.grows and start and tip else None
        theirs = submodule_changes(root, shared, tip) if shared and tip else {}
        if not (shared and theirs):
            return tree_of(root, commit) or ""
        for path, change in submodule_changes(root, shared, commit).items():
            if theirs.get(path, change) != change:
                hint = "merge the base into the branch, and push that."
                raise MergeConflictError(f'the branch and its base have both changed the submodule "{path}"', hint)
        return tree_with(root, commit, theirs.values())

    def commit_to_push(self, start: str | None, commit: str, pushing: Pushing) -> str:
        """The one that is there already, if it makes the same change: a push would only restart CI and reviews."""
        if start is None:
            return commit
        tip = self._tips.get(self._branch)
        if tip is None:
            return commit
        own = self._own
        if own and pushing is Pushing.AS_ASKED and self._plan.is_held_by(own):
            pushing = Pushing.IF_NEEDED
        may_stay = pushing is Pushing.IF_NEEDED or (self.grows and is_ancestor(self._root, start, tip))
        tree = self.tree_to_hold(start, commit)
        if own and may_stay and tree_of(self._root, trial_merge(self._root, start, tip)) == tree:
            return tip
        if own and own.grows:
            self._require_its_history_in_the_base(own, tip)
            return on_top_of(self._root, self._store.trees, tip, start, commit, tree)
        there = commits_on(self._root, tip, start)
        here = commits_on(self._root, commit, start)
        same = [one.substance for one in there] == [one.substance for one in here] and there[-1].parents == start
        return tip if same else commit

    def _require_its_history_in_the_base(self, own: Delivery, tip: str) -> None:
        """A branch that only grows would keep its old base's commits, and undo them. Merged back, that deletes them."""
        held = own.shipped.started.start if own.shipped else None
        if held is None or self._base == own.target.base:
            return
        self.remote.unshallow(self._base)
        if is_ancestor(self._root, held, tip) and not is_ancestor(self._root, held, self._base_tip()):
            message = (
                f"the pull request has people's commits, on top of commits of {own.target.base} that {self._base} lacks"
            )
            hint = f"it was left as it is. Give it {own.target.base} again, or publish with another --branch."
            raise MergeConflictError(message, hint)

    def is_published(self, commit: str, tree: TreeId) -> bool:
        last = next((one for one in reversed(self._plan.shipments) if one.branch == self._branch), None)
        found = self._found
        pushed = self._tips.get(self._branch) == commit
        is_open = found and found.state is PullRequestState.OPEN and last and last.url == found.url
        if not (pushed and is_open and last and last.is_complete and last.started.pull_request):
            return False
        if self._ready and found and found.draft:
            return False
        held = last.started.commit, last.started.tree, last.base, last.started.pull_request.base
        return held == (commit, tree, self._plan.base, self._base)

    def target(self) -> PullRequestTarget:
        if self._wanted.fork and not self._fork:
            self._fork = self._forge.own_fork(self._name, make=True)
        return PullRequestTarget(
            forge=self._site.kind,
            forge_url=self._site.url,
            repository=self._name,
            base=self._base,
            draft=self._draft,
            replaces=self._tips.get(self._branch),
            fork=self._fork,
        )

    def _words(self, landed: TreeId | None) -> tuple[str, str]:
        plan = self._plan
        subs = [sub for sub in self._plan.in_merge_order() if sub.changes and not sub.spec.addendum]
        title = " ".join((self._wanted.title or whole_message(plan, subs).partition("\n")[0]).split())
        which = f" ({self._piece})" if self._piece else ""
        title = title[: MAX_TITLE_CHARS - len(which)].encode(errors="replace").decode().strip() + which
        marks = (
            _title_mark(title),
            f"<!-- {_DIFF}: {self._change} -->",
            self._mark and f"<!-- {CHANGE}: {self._mark} -->",
        )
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
            self._source_when_ready().push(journal.commit, self._branch, journal.pull_request.replaces)
        title, body = self._words(journal.landed)
        existed = self._found if self._found and self._found.state is PullRequestState.OPEN else None
        if existed:
            found = existed
            self._update(found, title, body)
            if self._ready and found.draft:
                self._forge.mark_ready(self._name, self._forge.numbered(self._name, found.number))
        else:
            found = self._open(title, body)
        # Once only, or a label that someone took off would come back. A crash may have come before it, though.
        earlier = [one for one in self._plan.shipments[:-1] if one.kind is ev.DeliveryKind.PULL_REQUEST]
        if not existed or (earlier and not any(one.url == found.url for one in earlier)):
            self._decorate(found)
        return found.url

    def _source_when_ready(self) -> Remote:
        """A new fork may take minutes to fill."""
        source = self._source
        assert source is not None
        if not self._fork:
            return source
        for seconds in _FORK_PAUSES_SECONDS:
            with suppress(PlanError):
                if source.tips(self._base, self._default_branch or self._base):
                    break
            time.sleep(seconds)
        return source

    def _open(self, title: str, body: str) -> PullRequest:
        try:
            return self._forge.open(self._name, Opening(self._branch, self._base, title, body, self._draft, self._fork))
        except ForgeError:
            # Only the answer may have been lost, or another runner was quicker.
            found = self._forge.find(self._name, self._branch, self._base, self._fork)
            if found and found.state is PullRequestState.OPEN:
                return found
            raise

    def _update(self, found: PullRequest, title: str, body: str) -> None:
        """One that a person opened keeps their words. Whether it is a draft is for people to change."""
        if ours := re.search(f"{_BEGIN}.*{_END}", found.body, re.DOTALL):
            prefix = self._forge.draft_prefix_of(found)
            written = re.findall(_title_mark(None), ours[0])
            if written and written[-1] != _title_mark(found.title[len(prefix) :].strip()):
                title = found.title[len(prefix) :]  # a person has changed it
            body = found.body[: ours.start()] + body + found.body[ours.end() :]
            self._forge.update(self._name, found.number, prefix + title, body[: self._forge.max_body_chars])

    def _decorate(self, found: PullRequest) -> None:
        reviewers = [name.removeprefix("@") for name in self._wanted.reviewers]
        add_extras(self._forge, self._name, found.number, self._wanted.labels, reviewers)


def add_extras(forge: "Forge", repository: str, number: int, labels: list[str], reviewers: list[str]) -> None:
    for noun, add, names in (("label", forge.label, labels), ("reviewer", forge.ask_for_review, reviewers)):
        if not names:
            continue
        try:
            for name in add(repository, number, names):
                _log.warning('Warning: the forge has no %s "%s".', noun, name)
        except ForgeError as error:
            _log.warning("Warning: the pull request is open, but without its %ss: %s", noun, error)
