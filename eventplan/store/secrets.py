"""Secrets that commands wrote into files. The store notes where, so that a later process without the variable knows."""

import os
from collections.abc import Iterator

from eventplan.domain.candidates import Revision
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import Diff
from eventplan.domain.news import Ended
from eventplan.domain.secrets import Secrets, Sighting, secret_names, secrets_of
from eventplan.domain.state import PlanState
from eventplan.store.store import Store
from eventplan.vcs.trees import Trees, hash_of


def in_the_environment(plan: PlanState) -> Secrets:
    return secrets_of(plan.settings, (sub.spec for sub in plan.subplans.values()), os.environ)


def known_secrets(store: Store, plan: PlanState) -> Secrets:
    """With the values of its variables that were ever written into a file which the store still has."""
    names = secret_names(plan.settings, (sub.spec for sub in plan.subplans.values()))
    secrets = in_the_environment(plan)
    objects = store.trees.objects
    for blob, name, start, size in store.log.query("SELECT object, name, start, size FROM secrets"):
        if name in names and blob in objects:
            with objects.spool(blob) as file:
                file.seek(start)
                secrets[file.read(size)] = name
    return secrets


def _sightings(trees: Trees, secrets: Secrets, entry: str | None) -> list[Sighting]:
    if entry is None or trees.objects.is_withheld(hash_of(entry)):
        return []
    return secrets.sightings(trees.objects.chunks(hash_of(entry)))


def added_secrets(trees: Trees, secrets: Secrets, diff: Diff) -> Iterator[tuple[str, Sighting]]:
    """Each path whose new content holds a secret that its old content did not."""
    if not secrets:
        return
    for path, (old, new) in diff.items():
        if found := _sightings(trees, secrets, new):
            before = {one.name for one in _sightings(trees, secrets, old)}
            yield from ((path, one) for one in found if one.name not in before)


def note_secrets(store: Store, secrets: Secrets, job: Revision, ended: Ended) -> None:
    """A secret in a file's name fails the job, since the log holds the names of what changed."""
    diff = store.trees.diff(*job)
    if name := secrets.named_in([path for path, (old, _) in diff.items() if old is None]):
        ended.failure = Failure.because(FailureKind.INVALID, f"it made a file whose name holds the value of {name}")
        ended.tree = job.base
        ended.kept = None
        ended.values = None
        return
    _note(store, secrets, diff)
    if name := secrets.named_in(ended.values):
        ended.failure = Failure.because(
            FailureKind.INVALID, f"an output holds the value of {name}, and would be logged"
        )
        ended.values = None


def note_typed(store: Store, plan: PlanState, edit: Revision) -> None:
    """The same for what a person wrote in an editor or on the page."""
    if not (secrets := in_the_environment(plan)):
        return
    diff = store.trees.diff(*edit)
    secrets.keep_out_of_the_log([path for path, (old, _) in diff.items() if old is None], "a new file's name")
    _note(store, secrets, diff)


def _note(store: Store, secrets: Secrets, diff: Diff) -> None:
    for path, sighting in added_secrets(store.trees, secrets, diff):
        store.log.query("INSERT OR IGNORE INTO secrets VALUES (?, ?, ?, ?)", (hash_of(diff[path][1] or ""), *sighting))
