"""Which objects travel with a stream's events: what its plan wrote, and never its base or anything private."""

from collections.abc import Iterable

from eventplan.domain import events as ev
from eventplan.domain.candidates import display_path
from eventplan.domain.errors import PlanError
from eventplan.domain.ids import EMPTY, TreeId, objects_in
from eventplan.domain.moves import command
from eventplan.domain.secrets import Secrets
from eventplan.domain.state import PlanState
from eventplan.sharing.parcels import Contents
from eventplan.store.secrets import known_secrets
from eventplan.store.store import Store
from eventplan.vcs.git import run_git, split
from eventplan.vcs.trees import MAX_TEXT_BYTES, hash_of, is_folder, tree_of
from eventplan.views.privacy import Privacy

# Their trees are the project's, or the user's files, with the result in them.
_NO_WORK = ev.JournalFact, ev.DeliveryChecking, ev.PullRequestChecking, ev.PullRequestInherited


class Outbox:
    def __init__(self, store: Store, plan: PlanState | None) -> None:
        """With no plan, it is for a campaign's own stream. `plan` may go on to fold further events."""
        self._store = store
        self._trees = store.trees
        self._plan = plan
        self._privacy = Privacy(store, plan, ()) if plan else None
        # What the others have, or are not to have.
        self._folders: set[str] = {EMPTY}
        self._settled: set[str] = {EMPTY}
        self._commits: set[str] = set()
        self._contents = Contents()

    def pass_over(self, facts: Iterable[ev.Fact], sent: set[str]) -> None:
        """These have travelled already. A file that was private then may not be now."""
        for fact in facts:
            self._read(fact, is_new=False)
        self._contents = Contents(files=[name for name in self._contents.files if name not in sent])

    def contents_of(self, facts: Iterable[ev.Fact]) -> Contents:
        if self._privacy:
            self._privacy.quoted = None
        for fact in facts:
            self._read(fact, is_new=True)
        contents = self._contents
        self._contents = Contents()
        path = self._privacy.quoted if self._privacy else None
        if self._plan and path:
            why = f"its conflict in {display_path(path)} quotes lines that only your checkout has"
            hint = f"run `{command('fork', self._plan)}` once it has passed, and share that."
            if self._store.shares.get(self._plan.id):
                hint = f"run `{command('cancel', self._plan)}`, and then rebase it --onto a commit that is pushed."
            raise PlanError(f"cannot share plan {self._plan.id}: {why}", hint)
        secrets = known_secrets(self._store, self._plan) if self._plan and contents.files else Secrets()
        contents.files = [name for name in contents.files if self._is_fit(name, secrets)]
        return contents

    def _is_fit(self, name: str, secrets: Secrets) -> bool:
        objects = self._trees.objects
        if name not in objects or objects.size(name) > MAX_TEXT_BYTES:
            return False
        return not (secrets and secrets.sightings(objects.chunks(name)))

    def _read(self, fact: ev.Fact, is_new: bool) -> None:
        if self._privacy:
            self._privacy.read(fact)
        if isinstance(fact, ev.PlanCreated | ev.CandidateOpened):
            self._start_from(fact, is_new)
        is_work = not isinstance(fact, _NO_WORK)
        for name, is_tree in objects_in(fact):
            if is_tree:
                self._add_folders(TreeId(name))
            # A check's tree is one of those above, or the result.
            if is_work and not (is_tree and isinstance(fact, ev.CheckComplete)):
                self._add_files(name, is_tree)

    def _start_from(self, fact: ev.PlanCreated | ev.CandidateOpened, is_new: bool) -> None:
        commit = self._privacy.public_commit if self._privacy else None
        if is_new and commit and commit not in self._commits:
            self._commits.add(commit)
            self._contents.commits.append(commit)
            listing = run_git(self._store.root, "ls-tree", "-r", "-d", "-z", commit).stdout
            top = run_git(self._store.root, "rev-parse", "-q", "--verify", f"{commit}^{{tree}}").stdout.decode()
            self._folders.update(top.split(), (row.split()[2] for row in split(listing)))
        for tree in filter(None, (fact.base, fact.committed)):
            self._settled.update(list(self._trees.reachable(tree, self._settled)))

    def _add_folders(self, tree: TreeId) -> None:
        if tree not in self._folders:
            self._folders.add(tree)
            self._contents.folders.append(tree)
            for entry in filter(is_folder, list(self._trees.entries(tree).values())):
                self._add_folders(tree_of(entry))

    def _add_files(self, name: str, is_tree: bool) -> None:
        if name in self._settled:
            return
        if is_tree:
            self._settled.add(name)
            for entry in list(self._trees.entries(TreeId(name)).values()):
                self._add_files(hash_of(entry), is_folder(entry))
        elif self._privacy is None or self._privacy.may_travel(name):
            self._settled.add(name)
            self._contents.files.append(name)
