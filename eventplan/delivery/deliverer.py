"""Working out what a delivery would land, and landing it. The event that starts each is its journal."""

import shlex
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from os.path import relpath
from pathlib import Path
from typing import TypedDict

from msgspec.structs import replace

from eventplan.delivery import branch, files
from eventplan.delivery.ownership import require_no_loss
from eventplan.delivery.pull_request import Describe, Preview, Publisher
from eventplan.delivery.remote import default_remote
from eventplan.delivery.userfiles import Journal, UserFiles
from eventplan.domain import events as ev
from eventplan.domain.candidates import Origin
from eventplan.domain.deliveries import Shipment
from eventplan.domain.effects import Landing, Written
from eventplan.domain.errors import EventplanError, MergeConflictError, PlanError
from eventplan.domain.ids import Changes, TreeId
from eventplan.domain.requests import Deliver, Publish, Pushing
from eventplan.domain.state import PlanState
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.checkouts import Checkout
from eventplan.store.location import default_store
from eventplan.store.locks import Lock
from eventplan.store.store import Store, short_hash
from eventplan.vcs.commits import object_named
from eventplan.vcs.merge.merger import Merger


class _Fields(TypedDict):
    before: Changes
    after: Changes
    permissions: dict[str, int]
    folders: list[str]
    root: str
    checkout: str
    user: str


class Deliverer:
    def __init__(
        self,
        store: Store,
        plan: PlanState,
        boundaries: Callable[[], Boundaries],
        user: str,
        describe: Describe,
        merger: Merger,
    ) -> None:
        self._merger = merger
        assert store.checkout is not None and store.folder is not None
        self._store = store
        self._plan = plan
        self._boundaries = boundaries
        self._user = user
        self._here = store.checkout
        self._store_folder = store.folder
        self._turn: Lock | None = None
        self._locks = ExitStack()
        self._describe = describe
        self._publisher: Publisher | None = None

    def close(self) -> None:
        if self._publisher:
            self._publisher.close()
        self._locks.close()
        if self._turn:
            self._turn.release()

    def _lock_files(self, boundaries: Boundaries) -> UserFiles:
        """Two applies to one folder never interleave, whatever their plans or stores."""
        self._locks.close()
        for folder in sorted(boundary.root for boundary in boundaries.all):
            self._locks.enter_context(Lock.take(folder))
        return UserFiles(self._store, boundaries)

    def _fields(self, journal: Journal) -> _Fields:
        return _Fields(
            before=journal.before,
            after=journal.after,
            permissions=journal.permissions,
            folders=journal.folders,
            root=relpath(self._here.root, self._store_folder),
            checkout=self._here.claim(),
            user=self._user,
        )

    def _checkout_of(self, journal: ev.JournalFact) -> Checkout | None:
        """Where a journal was written. None if that checkout is gone, or is on another machine."""
        place = journal.checkout, (self._store_folder / journal.root).resolve()
        return self._here if self._here.is_(*place) else self._here.other(*place)

    def _applies_here(self) -> list[Shipment]:
        return [one for one in self._plan.landed(ev.DeliveryKind.FILES) if self._checkout_of(one.started) is self._here]

    def prepare(self, request: Deliver) -> Landing | ev.PullRequestEnded | None:
        tree = self._store.trees.write(self._plan.tree, self._plan.pending)
        if request.branch is None:
            return self._prepare_files(request, tree)
        branch.check_name(self._here.root, request.branch)
        if isinstance(request, Publish):
            return self._prepare_pull_request(request, tree)
        return self._prepare_branch(request, request.branch, tree)

    def _prepare_files(self, request: Deliver, tree: TreeId) -> Landing | None:
        plan = self._plan
        trees = self._store.trees
        boundaries = self._boundaries()
        # What an earlier candidate put there is replaced, unless a rebase has made it part of the base.
        last = next(reversed(self._applies_here()), None)
        if last and last.started.tree == tree:
            return None
        base = last.started.tree if last and last.base == plan.base else None
        # Held through the checks, so that another apply does not spoil their verdict. Runs are not held up by it.
        self._turn = self._turn or Lock.take(self._store.path("locks", f"landing-{short_hash(self._here.root)}"))
        user_files = self._lock_files(boundaries)
        wanted = trees.diff(base or plan.base, tree)
        journal = files.work_out(user_files, base or plan.base, wanted, "apply", plan, self._merger)
        landed = user_files.tree_after(journal, wanted) if plan.can_be_checked else None
        if request.must_check(plan, landed):
            self._locks.close()
            return Landing(landed, boundaries.origin(self._store))
        started = ev.ApplyStarted(tree=tree, landed=landed, checked=plan.is_checked(landed), **self._fields(journal))
        return Landing(landed, plan.origin, started)

    def _prepare_branch(self, request: Deliver, name: str, tree: TreeId) -> Landing | None:
        root = self._here.root
        plan = self._plan
        if branch.made_already(root, plan, request, tree):
            return None
        if not request.update:
            branch.require_free(root, name, "choose another name, or add --update if eventplan made it.")
        outline = branch.outline(self._store, self._boundaries(), plan, request, self._merger)
        replaces = branch.replaceable(root, plan, name, outline.start.commit)
        if replaces:
            known = [outline.start.commit] if outline.start.commit else []
            require_no_loss(self._store, plan, replaces, known, f'the branch "{name}"')
        if request.must_check(plan, outline.tree):
            return _to_check(outline)
        commit = branch.make_commits(root, self._store.trees, plan, outline, request.signoff)
        return self._branch_landing(request, tree, outline, commit, replaces)

    def _look(self, request: Publish, tree: TreeId) -> tuple[Publisher, branch.Outline] | ev.PullRequestEnded | None:
        """All that publishing can learn without writing. None if there is nothing to publish."""
        if tree == self._plan.base:
            return None
        self._publisher = self._publisher or Publisher(self._store, self._plan, request, self._describe)
        if ended := self._publisher.look(tree):
            return ended
        onto = self._publisher.start()
        outline = branch.outline(self._store, self._boundaries(), self._plan, request, self._merger, onto)
        if outline.tree == outline.start.files:
            return None
        self._publisher.require_own_branch(outline.start.commit)
        return self._publisher, outline

    def preview(self, request: Publish) -> Preview:
        branch.check_name(self._here.root, request.branch or "")
        if not isinstance(found := self._look(request, self._plan.tree), tuple):
            return Preview("nothing", branch=request.branch, url=found.url if found else None)
        publisher, outline = found
        self._local_branch(request, publisher, outline)
        return publisher.preview(outline.tree if self._plan.is_checked(outline.tree) else None)

    def _prepare_pull_request(self, request: Publish, tree: TreeId) -> Landing | ev.PullRequestEnded | None:
        if not isinstance(found := self._look(request, tree), tuple):
            return found
        root = self._here.root
        plan = self._plan
        publisher, outline = found
        request = replace(request, branch=publisher.branch)
        replaces, leaves_branch = self._local_branch(request, publisher, outline)
        if request.must_check(plan, outline.tree):
            return _to_check(outline)
        made = branch.made_already(root, plan, request, tree)
        commit = made.commit if made and made.landed == outline.tree else None
        # Unpushed commits that undo each other leave the same files.
        if not (commit and branch.starts_at(root, commit, outline.start.commit)):
            commit = branch.make_commits(root, self._store.trees, plan, outline, request.signoff)
        if commit == outline.start.commit:
            return None
        pushed = publisher.commit_to_push(outline.start.commit, commit, request.pushing)
        if publisher.is_published(pushed, tree):
            return None
        landing = self._branch_landing(request, tree, outline, pushed, None if leaves_branch else replaces)
        assert landing.journal is not None
        # With no push, the files that were checked are those of its merge with the base.
        git_tree = publisher.tree_to_hold(outline.start.commit, commit)
        journal = replace(landing.journal, git_tree=git_tree, leaves_branch=leaves_branch)
        return landing._replace(journal=journal)

    def _local_branch(self, request: Publish, publisher: Publisher, outline: branch.Outline) -> tuple[str | None, bool]:
        """Its commit, and whether it must be left alone. Work on it stops only a `publish` that would replace it."""
        root = self._here.root
        may_leave = publisher.grows or request.pushing is not Pushing.AS_ASKED
        try:
            replaces = branch.replaceable(root, self._plan, publisher.branch, outline.start.commit)
            if may_leave:
                branch.require_not_checked_out(root, publisher.branch)
        except (MergeConflictError, PlanError):
            if not may_leave:
                raise
            return None, True
        return replaces, False

    def _branch_landing(
        self, request: Deliver, tree: TreeId, outline: branch.Outline, commit: str, replaces: str | None
    ) -> Landing:
        root = self._here.root
        publisher = self._publisher
        if replaces not in (None, commit):
            branch.require_not_checked_out(root, request.branch or "")
        started = ev.ApplyStarted(
            tree=tree,
            landed=outline.tree,
            checked=self._plan.is_checked(outline.tree),
            branch=request.branch,
            commit=commit,
            git_tree=object_named(root, f"{commit}^{{tree}}"),
            replaces=replaces,
            start=outline.start.commit,
            squash=request.squash,
            signoff=request.signoff,
            remote=publisher.remote.name if publisher else default_remote(root),
            pull_request=publisher.target() if publisher else None,
            **self._fields(Journal()),
        )
        return Landing(outline.tree, self._plan.origin, started)

    def prepare_undo(self) -> ev.UndoStarted:
        plan = self._plan
        last = (self._applies_here() or plan.landed(ev.DeliveryKind.FILES))[-1]
        there = self._checkout_of(last.started)
        if there and there is not self._here:
            options = ["-C", str(there.root)]
            if default_store(there.root) != self._store_folder:
                options += ["--store", str(self._store_folder)]
            hint = f"run `{shlex.join(['eventplan', *options, 'undo', plan.id])}`."
            raise PlanError(f"plan {plan.id} was applied in another checkout", hint)
        base = self._store.trees.write(last.started.tree, last.started.after)
        journal = files.work_out(self._lock_files(self._boundaries()), base, files.reversal(last.started), "undo", plan)
        return ev.UndoStarted(reverses=last.version, **self._fields(journal))

    def write(self, after_crash: bool) -> Written | None:
        plan = self._plan
        assert plan.shipment is not None
        # No command but `publish` talks to a forge, and repeating that is safe.
        if after_crash and plan.shipment.started.pull_request:
            return Written("interrupted; publish it again")
        # A checkout that has moved settles its own, when it is next used.
        if (checkout := self._checkout_of(plan.shipment.open_journal)) is None:
            return None
        if (started := plan.shipment.started).branch:
            return self._write_branch(checkout.root, started, after_crash)
        if after_crash:
            user_files = self._lock_files(Boundaries(checkout.root, plan.settings, self._store_folder))
            return files.Writing(user_files, self._store.trees, plan).finish()
        return files.Writing(UserFiles(self._store, self._boundaries()), self._store.trees, plan).carry_out()

    def _write_branch(self, root: Path, started: ev.ApplyStarted, after_crash: bool) -> Written:
        point = partial(branch.point, root, started.branch or "", started.commit or "", started.replaces)
        if error := None if started.leaves_branch else point():
            return Written(error, None if after_crash else PlanError(error, "choose another name."))
        try:
            return Written(url=self._publisher.publish(started) if self._publisher else None)
        except (EventplanError, KeyboardInterrupt) as refusal:
            return Written(str(refusal) or "interrupted; publish it again", refusal)


def _to_check(outline: branch.Outline) -> Landing:
    return Landing(outline.tree, Origin(outline.start.files, outline.start.commit, outline.start.files))
