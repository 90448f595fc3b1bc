"""Getting a shared plan's files: what it wrote from its ref, and its bases from the project's own repository."""

import re
from collections.abc import Iterable
from contextlib import suppress

from eventplan.delivery.remote import UNATTENDED, Remote
from eventplan.domain import events as ev
from eventplan.domain.errors import EventplanError
from eventplan.domain.ids import EMPTY, TreeId, objects_in
from eventplan.sharing.mirror import Reader, reading, token_for
from eventplan.sharing.parcels import Parcel, Unpacker
from eventplan.store.archive import MAX_PIECE_BYTES, count_files
from eventplan.store.shares import ElsewhereError
from eventplan.store.store import Store
from eventplan.vcs.commits import checked_out, commit_named, is_shallow
from eventplan.vcs.git import git, run_git
from eventplan.vcs.snapshot import is_checkout
from eventplan.vcs.trees import MAX_TEXT_BYTES, hash_of, is_folder


def _require_commits(store: Store, stream: str, commits: Iterable[str]) -> None:
    root = store.root
    for commit in commits:
        remotes = git(root, "remote").decode().split() if is_checkout(root) else []
        for name in remotes:
            if commit_named(root, commit):
                break
            options = "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-maintenance"
            depth = ["--depth=1"] if is_shallow(root) else []
            token = token_for(Remote.named(root, name).urls[0])
            run_git(root, *token, "fetch", *options, *depth, "--", name, commit, env=UNATTENDED)
        if not commit_named(root, commit):
            why = f"plan {stream} starts from the commit {commit[:12]}, which this checkout cannot get"
            raise ElsewhereError(why, "run this in a clone of the plan's project. If it is one, ask for that commit.")


class _Gatherer:
    def __init__(self, store: Store, project: Reader | None) -> None:
        self._trees = store.trees
        self._objects = store.trees.objects
        self._project = project
        self._seen: set[str] = {EMPTY}
        self.missing: set[str] = set()

    def gather(self, name: str, is_tree: bool) -> None:
        if name in self._seen:
            return
        self._seen.add(name)
        if not re.fullmatch("[0-9a-f]{40}", name):
            raise ValueError("an event names an object wrongly")
        if name not in self._objects and not self._from_the_project(name, "tree" if is_tree else "blob"):
            if is_tree:
                raise ValueError(f"it lacks the folder {name}")
            self.missing.add(name)
        if is_tree:
            for entry in list(self._trees.entries(TreeId(name)).values()):
                self.gather(hash_of(entry), is_folder(entry))

    def _from_the_project(self, name: str, kind: str) -> bool:
        # A larger file is checked out instead, in flat memory.
        with suppress(ValueError):
            limit = MAX_PIECE_BYTES if kind == "tree" else MAX_TEXT_BYTES
            content = self._project.read(name, kind, limit) if self._project else None
            return content is not None and self._objects.put(kind, content) == name
        return False


def fill_in(store: Store, stream: str, unpacker: Unpacker, parcels: list[Parcel], facts: list[ev.Fact]) -> None:
    """A file that is to be had from neither has stayed with its author."""
    objects = store.trees.objects
    commits = list(dict.fromkeys(commit for parcel in parcels for commit in parcel.manifest.commits))
    _require_commits(store, stream, commits)
    objects.put("blob", b"")
    for parcel in parcels:
        for name, kind, content in unpacker.objects(parcel):
            if objects.put(kind, content) != name:
                raise ValueError(f"the object {name} is not what its name says")
    named = [pair for fact in facts for pair in objects_in(fact)]
    with reading(store.root) as project:
        gatherer = _Gatherer(store, project if is_checkout(store.root) else None)
        for name, is_tree in named:
            gatherer.gather(name, is_tree)
    counts = {EMPTY: 0}
    for name in (name for name, is_tree in named if is_tree):
        count_files(store.trees, TreeId(name), counts)
    if gatherer.missing:
        for fact in facts:
            if isinstance(fact, ev.PlanCreated | ev.CandidateOpened) and fact.commit:
                _check_out(store, fact.base, fact.commit, gatherer.missing)
    objects.flush()
    store.note_withheld([name for name in gatherer.missing if name not in objects])


def _check_out(store: Store, base: TreeId, commit: str, missing: set[str]) -> None:
    """Line endings and filters make a checkout's files differ from git's own."""
    paths = [path for path, entry in store.trees.files(base) if hash_of(entry) in missing]
    if paths and commit_named(store.root, commit):
        with suppress(EventplanError):
            checked_out(store.trees, store.root, commit, paths)
