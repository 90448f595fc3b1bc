"""One plan as one file: a zip of its events and of every object that they name."""

import json
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from eventplan.domain.chain import Event
from eventplan.domain.errors import StoreError, ValidationError
from eventplan.domain.ids import EMPTY, Record, TreeId, objects_in
from eventplan.domain.machines import IllegalMoveError
from eventplan.domain.upgrades import fact_of
from eventplan.store.campaigns import load_campaign
from eventplan.store.database import FORMAT_VERSION
from eventplan.store.log import Log, Row, to_event
from eventplan.store.store import Store
from eventplan.vcs.disk import private_file
from eventplan.vcs.objects import CHUNK_BYTES
from eventplan.vcs.trees import Trees, is_folder, tree_of

MAX_PIECE_BYTES = 64 << 20
MAX_FILES = 5_000_000
_WITHHELD = "withheld.txt"
# Verifies a store's plan, whose chain must pass through a hash.
FindProblem = Callable[[Store, str, str], str | None]


def write_archive(store: Store, streams: dict[str, int], manifest: Record, withheld: set[str], target: Path) -> None:
    """Each stream up to a version, with its objects but those `withheld`."""
    rows = [row for stream, version in streams.items() for row in store.log.rows(stream) if row[2] <= version]
    freed = set(filter(store.is_collected, streams))
    facts = (fact_of(to_event(row)) for row in rows if row[1] not in freed)
    objects = store.trees.objects
    seen = set[str]()
    left_out = []
    with private_file(target) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format": FORMAT_VERSION, **manifest}))
        archive.writestr("events.jsonl", "".join(f"{json.dumps(row[1:])}\n" for row in rows), zipfile.ZIP_DEFLATED)
        for name in (name for fact in facts for name in store.objects_named(fact, seen)):
            if name in withheld or objects.is_withheld(name):
                left_out.append(f"{name}\n")
                continue
            with archive.open(f"objects/{name}", "w", force_zip64=True) as member:
                member.writelines(objects.packed_chunks(name))
        if left_out:
            archive.writestr(_WITHHELD, "".join(left_out))


@contextmanager
def read_verified(source: Path, find_problem: FindProblem) -> Iterator[tuple[Store, str]]:
    """An export as a temporary store, once it has verified."""
    with tempfile.TemporaryDirectory(prefix="eventplan-import-") as folder, Log(folder) as log:
        store = Store(log)
        yield store, _verified(source, store, find_problem)


def _rows(archive: zipfile.ZipFile) -> Iterator[Row]:
    with archive.open("events.jsonl") as lines:
        while line := lines.readline(MAX_PIECE_BYTES + 1):
            if len(line) > MAX_PIECE_BYTES:
                raise StoreError("an event is past the limit of 64 MiB")
            yield (0, *json.loads(line))


def count_files(trees: Trees, tree: TreeId, known: dict[TreeId, int]) -> int:
    """A few folders that each hold the next one twice make billions of files."""
    if tree not in known:
        if trees.objects.size(tree) > MAX_PIECE_BYTES:
            raise StoreError("a folder's listing is past the limit of 64 MiB")
        entries = trees.entries(tree).values()
        known[tree] = sum(count_files(trees, tree_of(e), known) + 1 if is_folder(e) else 1 for e in entries)
    if known[tree] > MAX_FILES:
        raise StoreError(f"a tree is past the limit of {MAX_FILES:,} files")
    return known[tree]


def _unpack(archive: zipfile.ZipFile, store: Store, streams: set[str]) -> None:
    """Piece by piece, since a small archive can hold any amount."""
    for name in archive.namelist():
        if name.startswith("objects/"):
            with archive.open(name) as member:
                store.trees.objects.put_packed_chunks(
                    name.removeprefix("objects/"), iter(partial(member.read, CHUNK_BYTES), b"")
                )
    store.trees.objects.flush()
    if _WITHHELD in archive.namelist():
        with archive.open(_WITHHELD) as listing:
            store.note_withheld(re.findall("[0-9a-f]{40}", listing.read(MAX_PIECE_BYTES).decode()))
    batch = []
    size = 0
    counts = {EMPTY: 0}
    for row in _rows(archive):
        if row[1] not in streams:
            raise StoreError("its events are not those of its plan")
        batch.append((event := to_event(row), row[7]))
        for name, is_tree in objects_in(fact_of(event)):
            if not re.fullmatch("[0-9a-f]{40}", name):
                raise StoreError(f"event {event.version} names an object wrongly")
            if is_tree and name in store.trees.objects:  # `verify` names one that is missing
                count_files(store.trees, TreeId(name), counts)
        if (size := size + len(row[7]) + 200) > CHUNK_BYTES:
            store.log.append(batch)
            batch = []
            size = 0
    if batch:
        store.log.append(batch)


def _verified(source: Path, store: Store, find_problem: FindProblem) -> str:
    hint = "nothing was imported. Export the plan again."
    try:
        with zipfile.ZipFile(source) as archive, archive.open("manifest.json") as file:
            manifest = json.loads(file.read(1 << 20))
            if manifest["format"] > FORMAT_VERSION:
                raise StoreError(f"its format, {manifest['format']}, is newer than this eventplan's; upgrade eventplan")
            plan_id: str = manifest["plan"]
            _unpack(archive, store, {plan_id, *manifest.get("children", ())})
        problem = find_problem(store, plan_id, str(manifest["head"]))
    except OSError as error:
        raise ValidationError(f"cannot read {source}: {error.strerror}", "check the path.") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        IllegalMoveError,
        StoreError,
    ) as error:
        raise StoreError(f"{source} is not a sound eventplan export: {error}", hint) from None
    if problem:
        raise StoreError(f"{source} does not verify: {problem}", hint)
    # The next command would finish that apply, on this machine's files.
    if store.cut_short():
        raise StoreError(f"{source} ends in the middle of an apply", hint)
    return plan_id


def copy_plan(source: Store, plan_id: str, target: Store) -> None:
    """Add to `target` whatever it lacks of a plan, or of a campaign and its plans."""
    if plan_id not in source.campaigns():
        return _copy(source, plan_id, target, adopt=True)
    for member in load_campaign(source, plan_id).members.values():
        _copy(source, member.plan_id, target, adopt=False)
    _copy(source, plan_id, target, adopt=False)


def _copy(source: Store, plan_id: str, target: Store, adopt: bool) -> None:
    with target.driving(plan_id):
        known = [row[8] for row in target.log.rows(plan_id)]
        rows = list(source.log.rows(plan_id))
        if any(ours != row[8] for ours, row in zip(known, rows, strict=False)):
            raise StoreError(f"this store has another history for plan {plan_id}", "import into another --store.")
        batch: list[tuple[Event, str]] = [(to_event(row), row[7]) for row in rows[len(known) :]]
        seen: set[str] = set()
        withheld: list[str] = []
        facts = () if source.is_collected(plan_id) else (fact_of(event) for event, _ in batch)
        for name in (name for fact in facts for name in source.objects_named(fact, seen)):
            if source.trees.objects.is_withheld(name):
                withheld.append(name)
            else:
                target.trees.objects.put_packed_chunks(name, source.trees.objects.packed_chunks(name))
        target.note_withheld(withheld)
        if batch:
            target.note_foreign(plan_id, batch[-1][0].version)
        if adopt:
            target.adopt(plan_id)
        target.commit(batch)
