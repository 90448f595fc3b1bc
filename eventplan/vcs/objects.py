"""Loose git objects, in a folder or in memory. Nothing is durable until `flush`, and everything is after it."""

import os
import sys
import tempfile
import threading
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from hashlib import sha1
from itertools import chain
from pathlib import Path
from typing import IO

from eventplan.domain.errors import StoreError
from eventplan.vcs.git import make_repository

CHUNK_BYTES = 1 << 20
_HELD_BYTES = 64 << 20
# Past this many files, one sync of the file system is quicker than a sync of each.
_MANY_FILES = 200


def hash_object(kind: str, data: bytes) -> str:
    return sha1(b"%s %d\0%s" % (kind.encode(), len(data), data), usedforsecurity=False).hexdigest()


def sync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_all(paths: list[str]) -> None:
    if len(paths) > _MANY_FILES and sys.platform == "linux":
        import ctypes

        with open(paths[0], "rb") as file:
            if ctypes.CDLL(None).syncfs(file.fileno()) == 0:
                return
    for path in paths:
        sync(path)


class Objects:
    def __init__(self, repository: Path | None, memory: dict[str, bytes] | None = None, durable: bool = True) -> None:
        self.repository = repository
        self._folder = f"{repository}/objects"
        self._durable = durable
        # Compressed objects that are not on disk yet; all of them, where there is no folder.
        self._held = {} if memory is None else memory
        self._held_bytes = 0
        self._flushing = threading.Lock()

    def path(self, name: str) -> str:
        return f"{self._folder}/{name[:2]}/{name[2:]}"

    def __contains__(self, name: str) -> bool:
        return name in self._held or (self.repository is not None and os.path.exists(self.path(name)))

    def names(self) -> Iterator[str]:
        for path in Path(self._folder).glob("??/*"):
            yield path.parent.name + path.name

    def put(self, kind: str, data: bytes) -> str:
        name = hash_object(kind, data)
        if name not in self:
            self._hold(name, zlib.compress(b"%s %d\0%s" % (kind.encode(), len(data), data), 1))
        return name

    def put_packed(self, name: str, packed: bytes) -> None:
        """Take an object from elsewhere, as it is stored, once it proves to be what its name says."""
        for _ in _inflate(name, [packed]):
            pass
        if name not in self:
            self._hold(name, packed)

    def put_packed_file(self, name: str, file: IO[bytes]) -> None:
        """The same from an open file, in flat memory."""
        if len(start := file.read(CHUNK_BYTES)) < CHUNK_BYTES:
            return self.put_packed(name, start)

        def copied() -> Iterator[bytes]:
            for piece in chain([start], iter(partial(file.read, CHUNK_BYTES), b"")):
                draft.write(piece)
                yield piece

        try:
            with self._draft() as draft:
                for _ in _inflate(name, copied()):
                    pass
            self._install({name: draft.name})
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
        digest, packer = sha1(header, usedforsecurity=False), zlib.compressobj(1)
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
        self._install({digest.hexdigest(): draft.name})
        return digest.hexdigest()

    def flush(self) -> None:
        if not self._held or self.repository is None:
            return
        with self._flushing:
            held, self._held_bytes = dict(self._held), 0
            drafts = {}
            try:
                for name, packed in held.items():
                    with self._draft() as draft:
                        drafts[name] = draft.name
                        draft.write(packed)
                self._install(drafts)
            except OSError as error:
                for path in drafts.values():
                    Path(path).unlink(missing_ok=True)
                hint = "free some disk space or mend the permissions, then run `eventplan resume`."
                raise StoreError(f"cannot write to {self.repository}: {error}", hint) from error
            for name in held:
                self._held.pop(name, None)

    def _draft(self) -> IO[bytes]:
        assert self.repository is not None
        if not os.path.exists(f"{self.repository}/HEAD"):
            make_repository(self.repository)
        return open(f"{self._folder}/tmp_{os.urandom(8).hex()}", "xb")

    def _install(self, drafts: dict[str, str]) -> None:
        # Content first: a name that survives a power cut without its content would be trusted for ever.
        if self._durable:
            sync_all(list(drafts.values()))
        folders = {f"{self._folder}/{name[:2]}" for name in drafts}
        for folder in list(folders):
            if not os.path.isdir(folder):
                os.makedirs(folder, exist_ok=True)
                folders |= {self._folder, str(self.repository), os.path.dirname(str(self.repository))}
        for name, draft in drafts.items():
            os.replace(draft, self.path(name))
        if self._durable:
            for folder in folders:
                sync(folder)

    def packed(self, name: str) -> bytes:
        return b"".join(self.packed_chunks(name))

    def packed_chunks(self, name: str) -> Iterator[bytes]:
        if (held := self._held.get(name)) is not None:
            yield held
            return
        try:
            with open(self.path(name), "rb", buffering=0) as file:
                yield from iter(partial(file.read, 1 << 16), b"")
        except OSError as error:
            hint = "`eventplan verify` names what is lost. `eventplan gc` frees the files of old plans."
            raise StoreError(f"the store has lost object {name}: {error.strerror}", hint) from None

    def chunks(self, name: str) -> Iterator[bytes]:
        """An object's content. Raises StoreError at the end if it does not match its name."""
        return _inflate(name, self.packed_chunks(name))

    def size(self, name: str) -> int:
        """From the object's header alone."""
        try:
            header = zlib.decompressobj().decompress(next(self.packed_chunks(name), b""), 32)
            return int(header.partition(b" ")[2].partition(b"\0")[0])
        except (zlib.error, ValueError):
            raise _damaged(name) from None

    def get(self, name: str) -> bytes:
        return b"".join(self.chunks(name))

    def spool(self, name: str) -> IO[bytes]:
        """An object's content as a temporary file, to seek in."""
        file = tempfile.TemporaryFile()  # noqa: SIM115
        file.writelines(self.chunks(name))
        return file


def _inflate(name: str, packed: Iterable[bytes]) -> Iterator[bytes]:
    digest, unpacker, in_header = sha1(usedforsecurity=False), zlib.decompressobj(), True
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
