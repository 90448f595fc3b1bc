"""Git objects, in a folder or in memory. Nothing is durable until `flush`, and everything is after it.

A few at a time are written loose, each to a file of its own. Many at a time go into a pack.
"""

import math
import os
import re
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import sha1
from itertools import chain, islice
from pathlib import Path
from typing import IO

from eventplan.domain.errors import StoreError
from eventplan.vcs.git import make_repository
from eventplan.vcs.packs import Entry, Pack, worth_joining, write_pack
from eventplan.vcs.syncing import sync_all

CHUNK_BYTES = 1 << 20
_HELD_BYTES = 64 << 20
_FEW_OBJECTS = 16
# A process that has written so many files will write more. From then on it packs whatever takes fewer syncs that way.
_MANY_LOOSE = 256
_MANY_PACKS = 12
# How long a pack outlasts its copy in a joined one. A git that has just listed the packs may yet want to open it.
GRACE_SECONDS = 5.0
_NAME = re.compile("[0-9a-f]{40}")


def hash_object(kind: str, data: bytes) -> str:
    return sha1(b"%s %d\0%s" % (kind.encode(), len(data), data), usedforsecurity=False).hexdigest()


class Objects:
    def __init__(self, repository: Path | None, memory: dict[str, bytes] | None = None, durable: bool = True) -> None:
        self.repository = repository
        self._folder = f"{repository}/objects"
        self._durable = durable
        # Compressed objects that are not on disk yet; all of them, where there is no folder.
        self._held = {} if memory is None else memory
        self._held_bytes = 0
        # Whether the folders above objects/ are known to be durable.
        self._is_anchored = False
        self._flushing = threading.Lock()
        # As last listed. Another process may have added or removed some since.
        self._packs: dict[str, Pack] | None = None
        self._listing = threading.Lock()
        # Those that were joined and are still there, each with the time of that.
        self._superseded: dict[str, tuple[Pack, float]] = {}
        self._joining = threading.Lock()
        self._loose_written = 0
        # Files that imported trees name, and that their exports left out.
        self.withheld: set[str] = set()

    def _path(self, name: str) -> str:
        return f"{self._folder}/{name[:2]}/{name[2:]}"

    def _list_packs(self) -> dict[str, Pack]:
        with self._listing:
            known = self._packs or {}
            packs = {}
            with suppress(FileNotFoundError):
                names = os.listdir(f"{self._folder}/pack")
                for stem in [f"{self._folder}/pack/{name[:-4]}" for name in names if name.endswith(".idx")]:
                    if stem not in self._superseded:
                        with suppress(FileNotFoundError):
                            packs[stem] = known.get(stem) or Pack(stem)
            self._packs = packs
            return packs

    def _places(self, name: str, afresh: bool = False) -> Iterator[tuple[Pack, int]]:
        if not _NAME.fullmatch(name):  # a damaged log may name anything
            return
        raw = bytes.fromhex(name)
        packs = self._list_packs() if afresh or self._packs is None else self._packs
        for pack in packs.values():
            if (number := pack.find(raw)) is not None:
                yield pack, number

    def _is_written(self, name: str, afresh: bool = False) -> bool:
        if self.repository is None:
            return False
        in_a_pack = any(os.access(pack.index_path, os.F_OK) for pack, _ in self._places(name, afresh))
        return in_a_pack or os.access(self._path(name), os.F_OK)

    def __contains__(self, name: str) -> bool:
        return name in self._held or self._is_written(name) or self._is_written(name, afresh=True)

    def is_withheld(self, name: str) -> bool:
        return name in self.withheld and name not in self

    def sizes(self) -> dict[str, int]:
        """Each object on disk, and the room that it takes."""
        found = {path.parent.name + path.name: path.stat().st_size for path in Path(self._folder).glob("??/*")}
        for pack in self._list_packs().values():
            for number, raw in enumerate(pack.names()):
                found[raw.hex()] = found.get(raw.hex(), 0) + len(pack.span(number))
        return found

    def put(self, kind: str, data: bytes) -> str:
        name = hash_object(kind, data)
        if not (name in self._held or self._is_written(name)):
            self._hold(name, Entry.of(kind, data))
        return name

    def put_packed(self, name: str, packed: bytes) -> None:
        """Take an object from elsewhere, as it is stored, once it proves to be what its name says."""
        for _ in _inflate(name, [packed]):
            pass
        if name not in self:
            self._hold(name, packed)

    def put_packed_chunks(self, name: str, pieces: Iterator[bytes]) -> None:
        """The same, in flat memory."""
        if len(start := list(islice(pieces, 2))) < 2:
            return self.put_packed(name, b"".join(start))

        def copied() -> Iterator[bytes]:
            for piece in chain(start, pieces):
                draft.write(piece)
                yield piece

        try:
            with self._draft() as draft:
                for _ in _inflate(name, copied()):
                    pass
            self._install({self._path(name): draft.name})
        finally:
            Path(draft.name).unlink(missing_ok=True)

    def _hold(self, name: str, packed: bytes) -> None:
        self._held[name] = packed
        self._held_bytes += len(packed)
        if self._held_bytes > _HELD_BYTES:
            self.flush()

    def put_file(self, file: IO[bytes]) -> str:
        """Store an open file as a blob, in flat memory however large it is."""
        size = os.fstat(file.fileno()).st_size
        if size <= 8 * CHUNK_BYTES or self.repository is None:
            return self.put("blob", file.read())
        header = b"blob %d\0" % size
        digest = sha1(header, usedforsecurity=False)
        packer = zlib.compressobj(1)
        with self._draft() as draft:
            draft.write(packer.compress(header))
            while chunk := file.read(CHUNK_BYTES):
                size -= len(chunk)
                digest.update(chunk)
                draft.write(packer.compress(chunk))
            draft.write(packer.flush())
        if size:
            os.unlink(draft.name)
            raise StoreError(f"{file.name} changed while it was being read", "try again once it is written.")
        self._install({self._path(digest.hexdigest()): draft.name})
        return digest.hexdigest()

    def flush(self) -> None:
        if not self._held or self.repository is None:
            return
        with self._flushing:
            held = dict(self._held)
            self._held_bytes = 0
            entries = {bytes.fromhex(name): one for name, one in held.items() if isinstance(one, Entry)}
            try:
                if self._is_worth_a_pack(len(entries)):
                    self._write_pack(list(entries), entries.__getitem__)
                    self._write_loose({name: one for name, one in held.items() if not isinstance(one, Entry)})
                else:
                    self._write_loose(held)
            except OSError as error:
                hint = "free some disk space or mend the permissions, then run `eventplan resume`."
                raise StoreError(f"cannot write to {self.repository}: {error}", hint) from error
            for name in held:
                self._held.pop(name, None)

    def _is_worth_a_pack(self, count: int) -> bool:
        """Each pack slows every look-up until they are joined, so each past so many must be more worth it."""
        few = _FEW_OBJECTS if self._loose_written < _MANY_LOOSE else 1
        return count > max(few, 4 * (len(self._packs or ()) - 2 * _MANY_PACKS))

    def _write_loose(self, held: dict[str, bytes]) -> None:
        self._loose_written += len(held)
        drafts: dict[str, str] = {}
        with _removed_on_failure(drafts.values()):
            for name, one in held.items():
                with self._draft() as draft:
                    drafts[self._path(name)] = draft.name
                    draft.write(_as_loose(one))
            self._install(drafts)

    def _write_pack(self, names: list[bytes], entry_of: Callable[[bytes], Entry]) -> None:
        stem = f"{self._folder}/pack/pack-{os.urandom(20).hex()}"
        drafts = dict[str, str]()
        with _removed_on_failure(drafts.values()):
            with self._draft() as pack, self._draft() as index:
                drafts |= {f"{stem}.pack": pack.name, f"{stem}.idx": index.name}
                write_pack(pack, index, names, entry_of)
            self._install(drafts)
        self._list_packs()

    def _copy(self, packs: Collection[Pack], without: Collection[str] = ()) -> None:
        places = {raw: (pack, number) for pack in packs for number, raw in enumerate(pack.names())}
        if names := [raw for raw in places if raw.hex() not in without]:
            self._write_pack(names, lambda raw: Pack.read(*places[raw]))

    def _repack(self, packs: Collection[Pack], without: Collection[str] = ()) -> None:
        """Replace packs by one. The old go only once the new is durable."""
        self._copy(packs, without)
        for pack in packs:
            pack.remove()
        self._list_packs()

    @property
    def has_many_packs(self) -> bool:
        return len(self._packs or ()) > _MANY_PACKS or bool(self._superseded)

    def join_packs(self) -> None:
        """Only while no one else writes, and no sandbox's git reads."""
        self._remove_superseded(math.inf)
        self._repack(worth_joining(list(self._list_packs().values())))

    def join_packs_in_use(self) -> None:
        """The same, while others write and read, as they do all through a campaign. No `gc` may be running."""
        if len(self._packs or ()) <= _MANY_PACKS or not self._joining.acquire(blocking=False):
            return
        try:
            self._remove_superseded(time.monotonic() - GRACE_SECONDS)
            packs = worth_joining(list(self._list_packs().values()))
            self._copy(packs)
            self._superseded |= {pack.stem: (pack, time.monotonic()) for pack in packs}
            self._list_packs()
        finally:
            self._joining.release()

    def _remove_superseded(self, before: float) -> None:
        for stem, (pack, when) in list(self._superseded.items()):
            if when < before:
                with suppress(FileNotFoundError):  # another process has joined it too
                    pack.remove()
                del self._superseded[stem]

    def remove(self, names: Collection[str]) -> None:
        """Only while no one else writes or reads. What crashes left half made goes too."""
        self._remove_superseded(math.inf)
        folder = Path(self._folder)
        unindexed = [path for path in folder.glob("pack/*.pack") if not path.with_suffix(".idx").exists()]
        for path in (*folder.glob("tmp_*"), *unindexed, *map(Path, map(self._path, names))):
            path.unlink(missing_ok=True)
        # The smallest first, as each needs room for its copy.
        for pack in sorted(self._list_packs().values(), key=lambda pack: pack.size):
            if any(raw.hex() in names for raw in pack.names()):
                self._repack([pack], without=names)

    def _draft(self) -> IO[bytes]:
        assert self.repository is not None
        if not os.path.exists(f"{self.repository}/HEAD"):
            make_repository(self.repository)
        return open(f"{self._folder}/tmp_{os.urandom(8).hex()}", "xb")

    def _install(self, drafts: dict[str, str]) -> None:
        """`drafts` are by the paths that they are to have."""
        # Content first: a name that survives a power cut without its content would be trusted for ever.
        if self._durable:
            sync_all(drafts.values())
        folders = set(map(os.path.dirname, drafts))
        for folder in list(folders):
            if not os.path.isdir(folder):
                os.makedirs(folder, exist_ok=True)
                folders.add(self._folder)
        if self._folder in folders and not self._is_anchored:
            folders |= {str(self.repository), os.path.dirname(str(self.repository))}
        for path, draft in drafts.items():
            os.replace(draft, path)
        if self._durable:
            sync_all(folders)
        self._is_anchored |= str(self.repository) in folders

    def packed(self, name: str) -> bytes:
        return b"".join(self.packed_chunks(name))

    def packed_chunks(self, name: str) -> Iterator[bytes]:
        """An object in the form of a loose file, however it is stored."""
        if (held := self._held.get(name)) is not None:
            yield _as_loose(held)
            return
        try:
            entry = self._from_a_pack(name)
            if entry is None and not os.access(self._path(name), os.F_OK):
                entry = self._from_a_pack(name, afresh=True)
            if entry is not None:
                yield entry.loose()
                return
            with open(self._path(name), "rb", buffering=0) as file:
                yield from iter(partial(file.read, 1 << 16), b"")
        except OSError as error:
            if name in self.withheld:
                hint = "run `eventplan rebase` to carry the plan onto your own files, or ask for `export --private`."
                raise StoreError("this needs a file that only the plan's author has", hint) from None
            hint = "`eventplan verify` names what is lost. `eventplan gc` frees the files of old plans."
            raise StoreError(f"the store has lost object {name}: {error.strerror}", hint) from None

    def _from_a_pack(self, name: str, afresh: bool = False) -> Entry | None:
        for pack, number in self._places(name, afresh):
            with suppress(FileNotFoundError):
                return pack.read(number)
        return None

    def chunks(self, name: str) -> Iterator[bytes]:
        """An object's content. Raises StoreError at the end if it does not match its name."""
        return _inflate(name, self.packed_chunks(name))

    def _header(self, name: str) -> bytes:
        try:
            return zlib.decompressobj().decompress(next(self.packed_chunks(name), b""), 32).partition(b"\0")[0]
        except zlib.error:
            raise _damaged(name) from None

    def size(self, name: str) -> int:
        """From the object's header alone."""
        try:
            return int(self._header(name).partition(b" ")[2])
        except ValueError:
            raise _damaged(name) from None

    def is_tree(self, name: str) -> bool:
        return self._header(name).startswith(b"tree ")

    def get(self, name: str) -> bytes:
        return b"".join(self.chunks(name))

    def spool(self, name: str) -> IO[bytes]:
        """An object's content as a temporary file, to seek in."""
        file = tempfile.TemporaryFile()  # noqa: SIM115
        file.writelines(self.chunks(name))
        return file


def _as_loose(held: bytes) -> bytes:
    return held.loose() if isinstance(held, Entry) else held


@contextmanager
def _removed_on_failure(drafts: Iterable[str]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        for path in drafts:
            Path(path).unlink(missing_ok=True)
        raise


def _inflate(name: str, packed: Iterable[bytes]) -> Iterator[bytes]:
    digest = sha1(usedforsecurity=False)
    unpacker = zlib.decompressobj()
    in_header = True
    try:
        for piece in packed:
            if unpacker.eof:
                raise _damaged(name)
            while chunk := unpacker.decompress(piece, CHUNK_BYTES):
                piece = unpacker.unconsumed_tail
                digest.update(chunk)
                yield chunk[chunk.find(b"\0") + 1 :] if in_header else chunk
                in_header = False
        sound = unpacker.eof and not unpacker.unused_data and digest.hexdigest() == name
    except zlib.error:
        sound = False
    if not sound:
        raise _damaged(name)


def _damaged(name: str) -> StoreError:
    return StoreError(f"object {name} is damaged", "`eventplan verify` names the event that needs it.")
