"""Single files, between a tree and the disk. Nothing here follows a link."""

import errno
import os
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha1
from pathlib import Path
from typing import IO

from eventplan.domain.errors import ValidationError
from eventplan.domain.ids import TreeId
from eventplan.vcs.objects import hash_object
from eventplan.vcs.trees import EXECUTABLE, FILE, LINK, Trees, hash_of, mode_of


def lstat(path: str | Path) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def signature(info: os.stat_result) -> int:
    return hash((info.st_mtime_ns, info.st_ctime_ns, info.st_size, info.st_ino, info.st_mode))


def is_racy(stamp_ns: int, since_ns: int | None = None) -> bool:
    """Whether a file with this time could still be written again within the same tick of its file system's clock."""
    tick_ns = 20_000_000 if stamp_ns % 1_000_000_000 else 2_000_000_000
    return stamp_ns > (since_ns or time.time_ns()) - tick_ns


def store_file(trees: Trees, path: str, info: os.stat_result) -> str | None:
    """Store a file or a link and return its entry. None for what a tree cannot hold: folders, sockets, FIFOs."""
    if stat.S_ISLNK(info.st_mode):
        return trees.blob(os.readlink(os.fsencode(path)), LINK)
    if not stat.S_ISREG(info.st_mode):
        return None
    with open(path, "rb", buffering=0) as file:
        return f"{EXECUTABLE if info.st_mode & stat.S_IXUSR else FILE} {trees.objects.put_file(file)}"


def entry_at(path: str | Path) -> str | None:
    """What `store_file` would return, without keeping the file."""
    info = lstat(path)
    if info is None or not (stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)):
        return None
    if stat.S_ISLNK(info.st_mode):
        return f"{LINK} {hash_object('blob', os.readlink(os.fsencode(path)))}"
    digest = sha1(b"blob %d\0" % info.st_size, usedforsecurity=False)
    with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
        while chunk := file.read(1 << 16):
            digest.update(chunk)
    return f"{EXECUTABLE if info.st_mode & stat.S_IXUSR else FILE} {digest.hexdigest()}"


def write_file(trees: Trees, path: str, entry: str, permissions: int | None = None) -> None:
    """Make a file or a link where there is none."""
    if mode_of(entry) == LINK:
        os.symlink(trees.read(entry), os.fsencode(path))
        return
    default = 0o777 if mode_of(entry) == EXECUTABLE else 0o666
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, default if permissions is None else 0o600)
    try:
        write_content(trees, descriptor, entry)
        if permissions is not None:
            os.fchmod(descriptor, permissions)
    finally:
        os.close(descriptor)


def write_content(trees: Trees, descriptor: int, entry: str) -> int:
    """Returns its size. A file object would cost more than writing most files does."""
    size = 0
    for chunk in trees.objects.chunks(hash_of(entry)):
        size += len(chunk)
        while chunk:
            chunk = chunk[os.write(descriptor, chunk) :]
    return size


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ValidationError(f"{folder} is not an empty folder", "name a new one.")


def write_tree(trees: Trees, tree: TreeId, folder: Path) -> None:
    for path, entry in trees.files(tree):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        write_file(trees, str(folder / path), entry)


def open_up(folder: str | Path) -> None:
    """Give the owner full access to a folder and to the folders in it."""
    stack = [folder]
    while stack:
        with suppress(OSError):  # whoever needed it open will say so
            os.chmod(path := stack.pop(), 0o755)
            with os.scandir(path) as children:
                stack += [child.path for child in children if child.is_dir(follow_symlinks=False)]


def remove(path: str | Path) -> None:
    """Remove whatever is at a path, read-only folders too."""
    if (info := lstat(path)) is None:
        return
    if not stat.S_ISDIR(info.st_mode):
        os.unlink(path)
        return
    with suppress(OSError, RecursionError):
        return shutil.rmtree(path)
    open_up(path)
    # Unlike rmtree, it copes with any depth.
    if (done := subprocess.run(["rm", "-rf", "--", path], capture_output=True)).returncode:
        raise OSError(errno.EIO, os.fsdecode(done.stderr).strip()[-200:], str(path))


@contextmanager
def private_file(target: Path) -> Iterator[IO[bytes]]:
    """Write a file that only its owner can read. It takes the target's place once it is whole."""
    if target.exists() and not target.is_file():  # such as /dev/stdout
        with target.open("wb") as device:
            yield device
        return
    target = target.resolve()
    descriptor, draft = tempfile.mkstemp(prefix=".eventplan-", dir=target.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
        os.replace(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)


def replace_file(path: Path, content: bytes) -> None:
    """All at once, and so that only its owner can read it."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
