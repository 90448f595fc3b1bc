"""What only the user's checkout has, among the files that a plan's record names. It stays out of what is passed on."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec import to_builtins

from eventplan.domain import events as ev
from eventplan.domain.candidates import Origin
from eventplan.domain.chain import encode
from eventplan.domain.errors import EventplanError
from eventplan.domain.ids import EMPTY, Diff, TreeId, objects_in
from eventplan.domain.pulls import PullRequestTarget
from eventplan.domain.state import PlanState
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.secrets import added_secrets, known_secrets
from eventplan.store.store import Store
from eventplan.vcs.commits import commit_named, head_of, last_pushed, moved_to, unknown_to_git
from eventplan.vcs.moves import heirs
from eventplan.vcs.snapshot import is_checkout
from eventplan.vcs.trees import Trees, hash_of, is_folder, tree_of

_ONLY_YOURS = "lines that only your checkout has"


class Privacy:
    """A file may be passed on only if it is known to be the project's, or the plan's own work."""

    def __init__(self, store: Store, plan: PlanState, facts: Iterable[ev.Fact] | None = None) -> None:
        self._store = store
        self._trees = store.trees
        self._plan = plan
        self.secrets = known_secrets(store, plan)
        # The paths at which the plan's work is mixed with something private, and what that is.
        self.mixed: dict[str, str] = {}
        self._shared: set[str] = set()
        self._private: set[str] = set()
        # At each private path: the versions that are not the plan's work.
        self._versions: dict[str, set[str | None]] = {}
        # Their public and private versions, and those of them that the last tree lacks.
        self._pairs: Diff = {}
        self._gone: set[str] = set()
        self._last = EMPTY
        self._named: set[str] = set()
        self._seen: set[str] = set()
        # The paths that are private in the present base, and the plan's files that hold lines of theirs.
        self._at_home: set[str] = set()
        self._heirs: set[str] = set()
        # Of every base so far, until a public one has them.
        self._private_lines: dict[str, set[bytes]] = {}
        self._tainted: set[str] = set()
        # Commits that the project's repository has. The last is that of the latest base.
        self._published = [one.started.commit or "" for one in plan.landed(ev.DeliveryKind.PULL_REQUEST)]
        self.public_commit: str | None = None
        # A path at which an event itself quotes private lines.
        self.quoted: str | None = None
        if facts is None:
            facts = store.facts(plan.id)
        for fact in facts:
            self.read(fact)

    def read(self, fact: ev.Fact) -> None:
        self._read(fact)
        for name, is_tree in objects_in(fact):
            self._named.update(_blobs(self._trees, TreeId(name), self._seen) if is_tree else [name])

    def may_travel(self, blob: str) -> bool:
        return blob in self._shared and blob not in self._tainted

    @cached_property
    def withheld(self) -> set[str]:
        return self._named - self._shared

    def _read(self, fact: ev.Fact) -> None:
        match fact:
            case ev.PlanCreated():
                self._start_from(Origin(fact.base, fact.commit, fact.committed))
                self._inherit(fact)
            case ev.CandidateOpened():
                self._published += [fact.commit] if fact.public and fact.commit else []
                self._start_from(Origin(fact.base, fact.commit, fact.committed))
            case ev.CheckComplete():
                self._shared.update(filter(None, [fact.output]))
            case ev.DriverRan():
                self._shared.update(filter(None, [fact.outcome.output]))
            case ev.ApplyStarted(pull_request=PullRequestTarget()):
                self._share(fact.landed or EMPTY)
            case ev.DeliveryChecking(kind=ev.DeliveryKind.PULL_REQUEST) | ev.PullRequestChecking():
                self._share(fact.tree)
            case ev.DeliveryChecking() | ev.JournalFact():
                pass  # the user's files as they were by then
            case _:
                self._work(fact)

    def _share(self, tree: TreeId) -> None:
        self._shared.update(list(_blobs(self._trees, tree, self._shared)))

    def _start_from(self, origin: Origin) -> None:
        self.public_commit = origin.commit
        self._at_home = set()
        self._share(public := self._public_part(origin))
        for path, (old, new) in self._trees.diff(public, origin.base).items():
            if new and hash_of(new) not in self._shared and not self._is_empty(new):
                self._private.add(hash_of(new))
                self._versions.setdefault(path, {None}).update((old, new))
                self._pairs[path] = old, new
                self._at_home.add(path)
                self._private_lines.setdefault(path, set()).update(self._lines_of(new))
            elif new:
                self._shared.add(hash_of(new))
        for path, lines in self._private_lines.items():
            lines -= self._lines_of(self._trees.file(public, path))
        self._last = origin.base
        self._gone = set()

    def _lines_of(self, entry: str | None) -> set[bytes]:
        if entry is None or self._trees.is_huge(entry):
            return set()
        return set(map(bytes.strip, self._trees.read(entry).splitlines())) - {b""}

    def _has_private_lines(self, path: str, entry: str) -> bool:
        if path in self._at_home or path in self._heirs:
            return True
        lines = self._private_lines.get(path)
        return bool(lines and not self._lines_of(entry).isdisjoint(lines))

    def _is_empty(self, entry: str) -> bool:
        return not self._trees.is_huge(entry) and not self._trees.objects.size(hash_of(entry))

    def _public_part(self, origin: Origin) -> TreeId:
        """A base without untracked files, uncommitted edits and unpushed commits."""
        if self._plan.created.repository or self._store.checkout is None:
            return origin.base
        root = self._store.root
        tree = origin.committed or origin.base
        if origin.committed and origin.commit and commit_named(root, origin.commit):
            self.public_commit = pushed = last_pushed(root, origin.commit, self._published)
            if pushed != origin.commit:
                tree = moved_to(self._trees, root, origin.commit, tree, pushed, strict=False) if pushed else EMPTY
        elif not origin.committed and (origin.commit or self._plan.created.checkout is None) and head_of(root):
            tree = self._trees.write(tree, dict.fromkeys(unknown_to_git(self._trees, root, tree)))
        return self._trees.write(tree, dict.fromkeys(self._in_other_checkouts(tree)))

    def _in_other_checkouts(self, tree: TreeId) -> Iterator[str]:
        """The log has no commit for a submodule or a resource, so their own git is asked for each file."""
        root = self._store.root
        folders: dict[str, Path] = {}
        if self._trees.file(tree, ".gitmodules"):
            inner = (path for path in _folders(self._trees, tree) if is_checkout(root / path))
            folders |= {path: root / path for path in inner}
        with suppress(EventplanError):  # an imported plan's resources are not here
            boundaries = Boundaries(root, self._plan.settings, self._store.folder)
            folders |= {(boundaries.tree_path(one.root) or "")[:-2]: one.root for one in boundaries.all if one.name}
        for path, folder in folders.items():
            if head_of(folder):
                inside = unknown_to_git(self._trees, folder, self._trees.subtree(tree, path))
                yield from (f"{path}/{name}" for name in inside)

    def _inherit(self, created: ev.PlanCreated) -> None:
        """A fork's amendments were made on other bases, of which only the changed files count."""
        self._share(created.assets or EMPTY)
        if created.fork and (created.amendments or created.resolutions):
            self._learn_from(created.fork.plan)
        for amendment in (one for amendments in created.amendments.values() for one in amendments):
            self._changed(self._trees.diff(amendment.tree, amendment.before))
            self._changed(self._trees.diff(amendment.before, amendment.tree))
        for resolution in created.resolutions:
            self._changed({path: (None, entry) for path, entry in resolution.before.items()})
            self._changed({path: (None, entry) for path, entry in resolution.after.items()})

    def _learn_from(self, forebear: str) -> None:
        """What was private in the bases that it was amended on."""
        store = self._store
        if store.has(forebear) and not (store.is_collected(forebear) or store.shares.lacks_files(forebear)):
            earlier = Privacy(store, store.load(forebear))
            self._private |= earlier._private - self._shared
            self._tainted |= earlier._tainted - self._shared
            for path, versions in earlier._versions.items():
                self._versions.setdefault(path, {None}).update(versions)

    def _work(self, fact: ev.Fact) -> None:
        if isinstance(fact, ev.SubplanMerged):
            self._changed({path: (self._trees.file(self._last, path), new) for path, new in fact.changes.items()})
        for name, is_tree in objects_in(fact):
            if is_tree:
                # Against the last tree, which has been looked at, so that each step costs only what it changed.
                diff = self._trees.diff(self._last, TreeId(name))
                self._gone -= diff.keys()
                self._gone |= {path for path in diff.keys() & self._pairs.keys() if diff[path][1] is None}
                self._changed(diff)
                self._last = TreeId(name)
            elif name not in self._private:
                self._shared.add(name)
        if isinstance(fact, ev.SubplanConflicted | ev.CollisionsTaken | ev.SubplanMerged):
            collisions = fact.discarded if isinstance(fact, ev.SubplanMerged) else fact.conflicts
            for collision in collisions:
                if collision.hunks and collision.path in self._versions:
                    self.mixed[collision.path] = _ONLY_YOURS
                quoted = encode(to_builtins(collision.hunks))
                lines = (
                    encode(line.decode(errors="replace"))[1:-1] for line in self._private_lines.get(collision.path, ())
                )
                if collision.hunks and any(line in quoted for line in lines):
                    self.quoted = collision.path

    def _changed(self, diff: Diff) -> None:
        for path, (_, new) in diff.items():
            if new is None or new in self._versions.get(path, ()):
                continue
            if path in self._versions or hash_of(new) in self._private:
                self.mixed[path] = _ONLY_YOURS
        fresh = {path: pair for path, pair in diff.items() if pair[1] and not self._is_known(hash_of(pair[1]))}
        self._heirs.update(heirs(self._trees, map(self._pairs.__getitem__, self._gone), fresh))
        self.mixed |= dict.fromkeys(self._heirs, _ONLY_YOURS)
        self._tainted.update(
            hash_of(new) for path, (_, new) in fresh.items() if new and self._has_private_lines(path, new)
        )
        for path, sighting in added_secrets(self._trees, self.secrets, fresh):
            self.mixed[path] = f"the value of {sighting.name}"
        self._shared.update(hash_of(new) for _, new in fresh.values() if new)

    def _is_known(self, blob: str) -> bool:
        return blob in self._shared or blob in self._private


def _blobs(trees: Trees, tree: TreeId, seen: set[str]) -> Iterator[str]:
    """Those under a tree, but for the folders in `seen`, to which the others are added."""
    if tree not in seen:
        seen.add(tree)
        for entry in list(trees.entries(tree).values()):
            if is_folder(entry):
                yield from _blobs(trees, tree_of(entry), seen)
            else:
                yield hash_of(entry)


def _folders(trees: Trees, tree: TreeId, prefix: str = "") -> Iterator[str]:
    for name, entry in list(trees.entries(tree).items()):
        if is_folder(entry):
            yield prefix + name
            yield from _folders(trees, tree_of(entry), f"{prefix}{name}/")
