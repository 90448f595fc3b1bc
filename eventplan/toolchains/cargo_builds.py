"""What of a Cargo build may be used again. Cargo itself goes by files' times, which say nothing across trees."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from eventplan.toolchains.base import parsed

# In each profile's folder. Cargo makes all else again from these, such as the programs that people run.
_BY_PACKAGE = ".fingerprint", "build"
_BY_HASH = "deps", "incremental"
_HASH = re.compile(r"-[0-9a-f]{16}(?=\.|$)")
_PROFILES_LOCK = ".cargo-lock"
CONFIG = ".cargo"
VENDORED = ".cargo-checksum.json"
PLACES = "CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"


def fetched_packages(lock: bytes) -> set[str]:
    """Those from a registry or from git, whose files never change."""
    listed = parsed("Cargo.lock", lock).get("package")
    packages = [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
    names = ({str(one.get("name")) for one in packages if ("source" in one) == has} for has in (True, False))
    return set.difference(*names)


def is_source(path: str) -> bool:
    return path.endswith(".rs") or os.path.basename(path) in ("Cargo.toml", "Cargo.lock")


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_profile(path: Path) -> bool:
    return _is_folder(path) and os.path.exists(path / _PROFILES_LOCK)


def to_remove(target: Path, fetched: Collection[str], keeps_own: bool) -> Iterator[Path]:
    """All but what the compiler made for the fetched packages, and perhaps for the project's own."""
    for path in list(target.iterdir()):
        if _is_profile(path):
            yield from _to_remove_in_a_profile(path, fetched, keeps_own)
        elif _is_folder(path) and any(map(_is_profile, path.iterdir())):  # for another machine
            yield from to_remove(path, fetched, keeps_own)
        elif path.name not in (".rustc_info.json", "CACHEDIR.TAG"):
            yield path


def _to_remove_in_a_profile(profile: Path, fetched: Collection[str], keeps_own: bool) -> Iterator[Path]:
    # A build script may ask git or the clock, or write beside the sources. So the project's own always run again.
    scripted = {_HASH.sub("", one.name) for one in profile.glob("build/*")}

    def stays(package: str) -> bool:
        return package in fetched or (keeps_own and package not in scripted)

    for path in list(profile.iterdir()):
        if not _is_folder(path):
            if path.name != _PROFILES_LOCK:
                yield path
        elif path.name in _BY_PACKAGE:
            yield from [one for one in path.iterdir() if not stays(_HASH.sub("", one.name))]
        elif path.name == "examples":
            yield from [one for one in path.iterdir() if not _HASH.search(one.name)]
        elif path.name not in _BY_HASH:
            yield path
