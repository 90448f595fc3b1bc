"""What an agent had written when its runner died. Its sandbox is kept until a later runner has read that."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from eventplan.domain.errors import EventplanError
from eventplan.domain.ids import Changes, JobKey, TreeId
from eventplan.sandbox.filling.newfiles import NewFiles
from eventplan.sandbox.filling.strategies import Sandbox
from eventplan.sandbox.pool import UNFINISHED, PoolEntry
from eventplan.vcs.disk import lstat, store_file, write_file
from eventplan.vcs.trees import Trees


@contextmanager
def salvageable(sandbox: Sandbox, marker: str, key: JobKey, tree: TreeId) -> Iterator[None]:
    """The note's own time says which files are the agent's."""
    note = sandbox.path.parent / UNFINISHED
    is_overlay = sandbox.blueprint.strategy == "overlay"
    note.write_text(json.dumps([marker, key, tree, is_overlay, sandbox.blueprint.history.excludes]))
    try:
        yield
    finally:
        note.unlink(missing_ok=True)


def salvage(trees: Trees, home: Path, marker: str) -> dict[JobKey, TreeId]:
    """It only saves money, so whatever cannot be read is passed over."""
    found = {}
    for note in home.glob(f"sandboxes/*/*/{UNFINISHED}"):
        with suppress(OSError, ValueError, EventplanError):
            whose, (_, subplan, number), tree, is_overlay, excludes = json.loads(note.read_text())
            if whose != marker:
                continue
            entry = PoolEntry(note.parent)
            try:
                # Without it, a cleaner of the cache has been at work, and its deletions would pass for the agent's.
                if any(note.parent.glob("canary*")):
                    changes = _changes(trees, note, trees.split(tree, None), is_overlay, excludes)
                    found[JobKey.of_attempt(subplan, number)] = trees.write(tree, changes)
            finally:
                entry.discard()
    return found


def _entries(folder: Path, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    for child in os.scandir(folder / prefix):
        if child.name == ".git":
            continue
        if child.is_dir(follow_symlinks=False):
            yield from _entries(folder, f"{prefix}{child.name}/")
        else:
            yield prefix + child.name, child.stat(follow_symlinks=False)


def _changes(trees: Trees, note: Path, tree: TreeId, is_overlay: bool, excludes: str) -> Changes:
    folder = note.with_name("files")
    present = dict(_entries(folder))
    # An overlay holds only what differs, and marks what was deleted with a device.
    whiteouts = {path for path, info in present.items() if stat.S_ISCHR(info.st_mode)}
    changes: Changes = {}
    for path, entry in trees.files(tree):
        is_whited_out = any(f"{path}/".startswith(f"{whiteout}/") for whiteout in whiteouts)
        if is_whited_out or not (is_overlay or path in present):
            changes[path] = None
        elif is_overlay and os.path.basename(path) == ".gitignore" and not lstat(folder / path):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            write_file(trees, str(folder / path), entry)
    began_ns = note.stat().st_ctime_ns
    written = {path for path, info in present.items() if info.st_ctime_ns >= began_ns} - whiteouts
    known = {path for path in written if trees.file(tree, path)}
    new = NewFiles(folder, note.with_name("rules"), excludes).unignored(written - known) if written - known else []
    for path in known | (written & set(new)):
        changes[path] = store_file(trees, str(folder / path), present[path])
    return changes
