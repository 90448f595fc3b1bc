"""Making files durable."""

import os
import sys
from collections.abc import Collection

# Past this many files, one sync of the file system is quicker than a sync of each.
_MANY_FILES = 200


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sync_file_system(path: str) -> bool:
    import ctypes

    descriptor = os.open(path, os.O_RDONLY)
    try:
        return not ctypes.CDLL(None).syncfs(descriptor)
    finally:
        os.close(descriptor)


def sync_all(paths: Collection[str]) -> None:
    if len(paths) > _MANY_FILES and sys.platform == "linux":
        one_on_each = {os.stat(path).st_dev: path for path in paths}
        if all(map(_sync_file_system, one_on_each.values())):
            return
    for path in paths:
        _sync(path)
