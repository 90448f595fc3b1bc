"""The format of a shared ref. Each commit is a parcel, which holds only what is new. docs/sharing.md describes it."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from eventplan.domain.ids import EMPTY, Changes
from eventplan.sharing.mirror import Mirror, OversizedError, Reader
from eventplan.store.archive import MAX_PIECE_BYTES
from eventplan.store.log import Row
from eventplan.vcs.objects import Objects
from eventplan.vcs.trees import FILE, MAX_TEXT_BYTES, Trees

FORMAT = 1
REFS = "refs/eventplan/"
MAX_LEASE_SECONDS = 3600
MAX_PARCELS = 1_000_000
# Of the events, and of the files, that one stream brings at a time.
MAX_STREAM_BYTES = 1 << 30
_SMALL_BYTES = 1 << 20
_ROW = re.compile(rb"[0-7]+ ([^\0]*)\0(.{20})", re.DOTALL)
_Name = Annotated[str, Meta(pattern="^[0-9a-f]{40}([0-9a-f]{24})?$")]


class NewerParcelError(ValueError):
    pass


class Lease(msgspec.Struct, frozen=True):
    holder: str
    machine: str
    seconds: Annotated[float, Meta(gt=0, le=MAX_LEASE_SECONDS)]


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """`version` and `head` are those of the stream's last event. Its bases are in the project's `commits`."""

    format: int = FORMAT
    version: int
    head: str
    user: str
    lease: Lease | None = None
    commits: list[_Name] = []


@dataclass
class Contents:
    """What travels with some events."""

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    commits: list[str] = field(default_factory=list)


def ref_of(stream: str, is_a_campaign: bool) -> str:
    return f"{REFS}{'campaigns' if is_a_campaign else 'plans'}/{stream}"


def pack(
    mirror: Mirror, source: Objects, parent: str | None, manifest: Manifest, rows: Iterable[Row], contents: Contents
) -> str:
    """A folder's listing goes as a file, since git would want all that it lists."""
    mirror.make()
    trees = Trees(objects := Objects(mirror.folder, durable=False))
    files: Changes = {"manifest.json": trees.blob(msgspec.json.encode(manifest))}
    for number, text in enumerate(_in_files(f"{json.dumps(row[1:])}\n" for row in rows)):
        files[f"events/{number:06}.jsonl"] = trees.blob(text.encode())
    for name in contents.files:
        objects.put_packed_chunks(name, source.packed_chunks(name))
        files[f"files/{name}"] = f"{FILE} {name}"
    files |= {f"folders/{name}": trees.blob(source.get(name)) for name in contents.folders}
    who = f"eventplan <eventplan@localhost> {int(time.time())} +0000"
    lines = [f"tree {trees.write(EMPTY, files)}", *([f"parent {parent}"] if parent else [])]
    # No two runners may make the same commit, or both would think that they had won.
    lines += [
        f"author {who}",
        f"committer {who}",
        "",
        f"Up to event {manifest.version}",
        "",
        f"Parcel: {time.time_ns()}\n",
    ]
    commit = objects.put("commit", "\n".join(lines).encode())
    objects.flush()
    return commit


def _in_files(lines: Iterable[str]) -> Iterator[str]:
    held: list[str] = []
    size = 0
    for line in lines:
        if held and size + len(line) > 8 * _SMALL_BYTES:
            yield "".join(held)
            held = []
            size = 0
        held.append(line)
        size += len(line)
    if held:
        yield "".join(held)


class Parcel(NamedTuple):
    commit: str
    manifest: Manifest


class Unpacker:
    """It raises ValueError for whatever is not as `pack` makes it."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._bytes = 0

    def _read(self, name: str, kind: str, limit: int) -> bytes:
        if (content := self._reader.read(name, kind, limit)) is None:
            raise ValueError(f"it lacks the {kind} {name}")
        self._bytes += len(content)
        if self._bytes > MAX_STREAM_BYTES:
            raise OversizedError(f"it is past the limit of {MAX_STREAM_BYTES:,} bytes")
        return content

    def has(self, commit: str) -> bool:
        return self._reader.read(commit, "commit", _SMALL_BYTES) is not None

    def parcels(self, tip: str, after: int) -> list[Parcel]:
        """The oldest first, from the last one that has nothing past the event `after`."""
        found: list[Parcel] = []
        commit: str | None = tip
        while commit:
            header = self._read(commit, "commit", _SMALL_BYTES).partition(b"\n\n")[0]
            text = self._read(f"{commit}:manifest.json", "blob", _SMALL_BYTES)
            if (written_in := json.loads(text)["format"]) > FORMAT:
                raise NewerParcelError(f"its format is {written_in}")
            found.append(Parcel(commit, msgspec.json.decode(text, type=Manifest)))
            if len(found) > MAX_PARCELS:
                raise OversizedError(f"it is past the limit of {MAX_PARCELS:,} commits")
            parent = re.search(rb"(?m)^parent (\w+)", header)
            commit = parent[1].decode() if parent and found[-1].manifest.version > after else None
        return found[::-1]

    def _listed(self, parcel: Parcel, folder: str, limit: int) -> Iterator[tuple[str, bytes]]:
        listing = self._reader.read(f"{parcel.commit}:{folder}", "tree", MAX_PIECE_BYTES) or b""
        for name, blob in _ROW.findall(listing):
            yield name.decode(), self._read(blob.hex(), "blob", limit)

    def files_under(self, tip: str) -> set[str]:
        listings = (self._reader.read(f"{one.commit}:files", "tree", MAX_PIECE_BYTES) for one in self.parcels(tip, 0))
        return {name.decode() for listing in listings for name, _ in _ROW.findall(listing or b"")}

    def rows(self, parcel: Parcel) -> Iterator[Row]:
        for _, text in self._listed(parcel, "events", MAX_PIECE_BYTES):
            yield from ((0, *json.loads(line)) for line in text.splitlines())

    def objects(self, parcel: Parcel) -> Iterator[tuple[str, str, bytes]]:
        """Each with its name and its kind."""
        yield from ((name, "blob", content) for name, content in self._listed(parcel, "files", MAX_TEXT_BYTES))
        yield from ((name, "tree", content) for name, content in self._listed(parcel, "folders", MAX_PIECE_BYTES))
