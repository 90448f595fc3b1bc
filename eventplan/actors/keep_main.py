"""Copies what `keep` names out of a sandbox. Run as a script inside it, where mounted folders show whole."""

import glob
import json
import os
import shutil
import sys

MAX_FILES = 200_000
MAX_BYTES = 2 << 30


def main(target: str, *patterns: str) -> str | None:
    found = [glob.glob(os.path.normpath(pattern), recursive=True, include_hidden=True) for pattern in patterns]
    paths = {os.path.normpath(path) for matched in found for path in matched}
    # Neither through a link, nor of git's own.
    paths = {p for p in paths if os.path.realpath(os.path.dirname(p)) == os.path.abspath(os.path.dirname(p))}
    stack = list(paths)
    files = set()
    size = 0
    while stack:
        if ".git" in (path := stack.pop()).lower().split("/"):
            continue
        if os.path.islink(path) or os.path.isfile(path):
            size += 0 if path in files else os.lstat(path).st_size
            files.add(path)
        elif os.path.isdir(path):
            stack += [os.path.normpath(f"{path}/{name}") for name in os.listdir(path)]
        if len(files) > MAX_FILES or size > MAX_BYTES:
            return f"`keep` is past the limit of {MAX_FILES:,} files or {MAX_BYTES >> 30} GiB"
    for path in files:
        os.makedirs(os.path.dirname(f"{target}/{path}"), exist_ok=True)
        shutil.copy2(path, f"{target}/{path}", follow_symlinks=False)
    with open(f"{target}.json", "w") as listing:
        json.dump([sorted(paths), sorted(files)], listing)
    return None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
