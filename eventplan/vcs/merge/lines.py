"""Merging the paths that both sides changed, with git's own merge, in a scratch repository of those paths alone."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from eventplan.domain.candidates import Collision, Hunk, Merge, Outcome, Side
from eventplan.domain.errors import ConfigurationError, EventplanError
from eventplan.domain.ids import EMPTY, Changes, TreeId
from eventplan.vcs.git import make_repository, run_git, split
from eventplan.vcs.merge.drivers import Driver, Drivers, Versions
from eventplan.vcs.objects import Objects, hash_object
from eventplan.vcs.trees import LINK, Trees, hash_of, mode_of, stand_in

_BASE = "1"
_OURS = "2"
_THEIRS = "3"
# Long enough that no real file holds it.
_MARKER_SIZE = 47
_HUNK = re.compile(rb"^<{47} ours\r?\n(.*?)^={47}\r?\n(.*?)^>{47} theirs\r?\n", re.DOTALL | re.MULTILINE)
_FOLDER_RENAME = "folder rename"
_MAX_HUNKS = 50
_MAX_HUNK_BYTES = 4000


class Sides(NamedTuple):
    base: Changes
    ours: Changes
    theirs: Changes


# Who wins a collision at a path; None if no one does.
Favor = Callable[[str], Side | None]


class Setting(NamedTuple):
    """All that one merge goes by, beside its sides. `around` makes the tree that a user's driver runs in."""

    attributes: dict[str, bytes]
    favor: Favor
    limited: bool
    folder_renames: str
    drivers: Drivers | None
    around: Callable[[], TreeId]


def commit_object(tree: TreeId, parent: str | None, message: str) -> bytes:
    who = "eventplan <eventplan@localhost> 946684800 +0000"
    parents = f"parent {parent}\n" if parent else ""
    return f"tree {tree}\n{parents}author {who}\ncommitter {who}\n\n{message}\n".encode()


def with_markers(sides: list[bytes], *options: str) -> bytes:
    """Merge the lines of ours, the base and theirs."""
    with tempfile.TemporaryDirectory(prefix="eventplan-merge-") as folder:
        for name, content in zip(names := ("ours", "base", "theirs"), sides, strict=True):
            Path(folder, name).write_bytes(content)
        done = run_git(Path(folder), "merge-file", "-p", *options, *names, hermetic=True)
    if not 0 <= done.returncode < 128:
        raise EventplanError(f"git could not merge: {os.fsdecode(done.stderr).strip()}")
    return done.stdout


def merge_with_git(trees: Trees, sides: Sides, setting: Setting) -> Merge:
    attributes, favor, limited, folder_renames, drivers, _ = setting
    claimed = drivers.claimed(set(sides.base), attributes) if drivers else {}
    huge = {e: stand_in(e) for side in sides for e in side.values() if e and limited and trees.is_huge(e)}
    small = {entry: f"{mode_of(entry)} {hash_object('blob', content)}" for entry, content in huge.items()}
    originals = {hash_of(small[entry]): hash_of(entry) for entry in huge}
    sides = Sides(*({path: entry and small.get(entry, entry) for path, entry in side.items()} for side in sides))
    with tempfile.TemporaryDirectory(prefix="eventplan-merge-") as folder:
        scratch = _Scratch(Path(folder), trees, sides, attributes, huge.values())
        merged, conflicted = scratch.merge(folder_renames, claimed)
        moved = [path for path, old in sides.base.items() if old and None in (sides.ours[path], sides.theirs[path])]
        related = [path for path in moved if sides.base[path] not in (sides.ours[path], sides.theirs[path])]
        records = []
        driven = []
        key = sha256()
        for path, stages in sorted(conflicted.items()):
            # Where renames collide, git merges the contents first, and may leave markers in a side's own entry.
            for stage, side in ((_OURS, sides.ours), (_THEIRS, sides.theirs)):
                if stage in stages and scratch.has_markers(stages[stage]):
                    stages[stage] = side.get(path) or stages[stage]
            kind: str | None = _kind(path, stages, merged, sides)
            outcome = None
            if kind in ("content", "binary") and drivers and all(hash_of(e) in trees.objects for e in stages.values()):
                kind, outcome = _driven(scratch, path, stages, kind, claimed, drivers, setting.around)
            if kind is None or (outcome and outcome.changes):
                made = outcome.changes[path] if outcome and outcome.changes else scratch.by_lines(stages)
                merged[path] = f"{mode_of(merged.get(path) or stages[_OURS])} {hash_of(made or '')}"
                if outcome:
                    driven.append(outcome.key)
                continue
            hunks = scratch.hunks(stages) if kind == "content" else []
            note = outcome and outcome.error
            renamed = None in (sides.base.get(path), sides.ours.get(path), sides.theirs.get(path))
            if kind == _FOLDER_RENAME:
                others = _added_as(path, stages, sides)
            elif renamed:
                others = related
            else:
                others = []
            records.append(Collision(path=path, kind=kind, hunks=hunks, related=others, note=note or None))
            three_sides = scratch.colliding_lines(stages) if kind == "content" else sorted(stages.items())
            key.update(ascii((path, kind, three_sides)).encode())
            if side_taken := favor(path):
                scratch.settle(merged, path, stages, kind, side_taken)
        if unsettled := [record for record in records if not favor(record.path)]:
            return Merge(conflicts=unsettled, key=key.hexdigest())
        changes = {path: merged.get(path) for path in sorted(merged.keys() | sides.ours.keys())}
        changes = {path: entry for path, entry in changes.items() if entry != sides.ours.get(path)}
        for path, entry in changes.items():
            if entry and hash_of(entry) in originals:
                changes[path] = f"{mode_of(entry)} {originals[hash_of(entry)]}"
            elif entry and hash_of(entry) not in trees.objects:
                trees.blob(scratch.trees.read(entry))
        return Merge(changes, discarded=records, key=key.hexdigest() if records else None, driven=driven)


def _driven(
    scratch: "_Scratch",
    path: str,
    stages: dict[str, str],
    kind: str,
    claimed: dict[str, Driver | None],
    drivers: Drivers,
    around: Callable[[], TreeId],
) -> tuple[str | None, Outcome | None]:
    """The kind of conflict, if git would have one, and what a driver made of it."""
    versions = Versions(stages.get(_BASE), stages[_OURS], stages[_THEIRS])
    if path in claimed:
        outcome = drivers.by_users(claimed[path], path, versions, around)
        kind = "content" if scratch.is_text(stages) else "binary"
        if outcome or kind == "binary":
            return kind, outcome
        if not scratch.colliding_lines(stages):  # its driver is no longer configured
            return None, None
    return kind, drivers.by_syntax(path, versions) if kind == "content" else None


def _added_as(path: str, stages: dict[str, str], sides: Sides) -> list[str]:
    """Where a file was added that git moved with its folder, and some files that the other side moved."""
    adder, mover = (sides.ours, sides.theirs) if _OURS in stages else (sides.theirs, sides.ours)
    name = os.path.basename(path)
    folder = os.path.dirname(path)
    added = [p for p, entry in adder.items() if entry in stages.values() and os.path.basename(p) == name]
    return [*added, *[p for p, entry in mover.items() if entry and not sides.base[p] and p.startswith(folder)][:3]]


def _kind(path: str, stages: dict[str, str], merged: Changes, sides: Sides) -> str:
    if any(other.startswith(f"{path}/") for other in merged):
        return "file/folder"
    if _OURS not in stages or _THEIRS not in stages:
        if not any(side.get(path) for side in sides):
            return _FOLDER_RENAME
        return "delete/edit" if sides.base.get(path) else "rename"
    if LINK in (mode_of(stages[_OURS]), mode_of(stages[_THEIRS])):
        return "link"
    if hash_of(stages[_OURS]) == hash_of(stages[_THEIRS]):
        return "mode"
    # For a file that it will not merge by lines, git leaves our version as it is.
    return "binary" if hash_of(merged.get(path) or "") == hash_of(stages[_OURS]) else "content"


class _Scratch:
    def __init__(
        self, folder: Path, trees: Trees, sides: Sides, attributes: dict[str, bytes], stand_ins: Iterable[bytes]
    ) -> None:
        self._folder = folder
        make_repository(folder / ".git")
        self.trees = Trees(objects := Objects(folder / ".git", durable=False))
        made = {objects.put("blob", content) for content in stand_ins}
        for name in {hash_of(entry) for side in sides for entry in side.values() if entry} - made:
            objects.put_packed(name, trees.objects.packed(name))
        for path, content in attributes.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        base = objects.put("commit", commit_object(self.trees.write(EMPTY, sides.base), None, "base"))
        self._commits = [
            objects.put("commit", commit_object(self.trees.write(EMPTY, side), base, name))
            for name, side in (("ours", sides.ours), ("theirs", sides.theirs))
        ]
        objects.flush()

    def merge(self, folder_renames: str, claimed: Iterable[str]) -> tuple[Changes, dict[str, dict[str, str]]]:
        """The merged files, and for each conflicted path its entry at each stage. A `claimed` one always conflicts."""
        quoted = (
            "".join(f"\\{byte:03o}" for byte in re.sub(rb"([][*?\\])", rb"\\\1", os.fsencode(p))) for p in claimed
        )
        lines = (f'"/{pattern}" merge=binary\n'.encode() for pattern in quoted)
        (self._folder / ".git/info/attributes").write_bytes(b"".join(lines))
        command = [
            "-c",
            f"merge.directoryRenames={folder_renames}",
            "merge-tree",
            "--write-tree",
            "--no-messages",
            "-z",
        ]
        done = run_git(self._folder, *command, *self._commits, hermetic=True)
        if done.returncode == 129:
            raise ConfigurationError("this git is too old to merge trees", "install git 2.38 or later.")
        if done.returncode > 1 or not done.stdout:
            raise EventplanError(f"git could not merge: {os.fsdecode(done.stderr).strip()}")
        tree, *rows = split(done.stdout)
        # git moves one side of a clash of kinds to "PATH~COMMIT".
        aside = re.compile(f"~({'|'.join(self._commits)})$")
        conflicted: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for row in filter(None, rows):
            about, _, path = row.partition("\t")
            conflicted[aside.sub("", path)][about[-1]] = about[:-2]
        return {path: entry for path, entry in self.trees.files(TreeId(tree)) if not aside.search(path)}, conflicted

    def is_text(self, stages: dict[str, str]) -> bool:
        return not any(b"\0" in self.trees.read(entry)[:8000] for entry in stages.values())

    def by_lines(self, stages: dict[str, str]) -> str:
        return self.trees.blob(self._merge_file(stages))

    def has_markers(self, entry: str) -> bool:
        return b"<<<<<<< " + self._commits[0].encode() in self.trees.read(entry)

    def _merge_file(self, stages: dict[str, str], *options: str) -> bytes:
        sides = [self.trees.read(stages[stage]) if stage in stages else b"" for stage in (_OURS, _BASE, _THEIRS)]
        return with_markers(sides, *options)

    def colliding_lines(self, stages: dict[str, str]) -> list[tuple[bytes, bytes]]:
        """With the base's lines, and without their place in the file."""
        return _HUNK.findall(self._merge_file(stages, "--diff3", f"--marker-size={_MARKER_SIZE}"))

    def hunks(self, stages: dict[str, str]) -> list[Hunk]:
        text = self._merge_file(stages, f"--marker-size={_MARKER_SIZE}")
        hunks = []
        line = 1
        done = 0
        for match in _HUNK.finditer(text):
            line += text.count(b"\n", done, match.start())
            ours, theirs = (side[:_MAX_HUNK_BYTES].decode(errors="replace") for side in match.groups())
            hunks.append(Hunk(line=line, ours=ours, theirs=theirs))
            line = line + match[1].count(b"\n")
            done = match.end()
        return hunks[:_MAX_HUNKS]

    def settle(self, merged: Changes, path: str, stages: dict[str, str], kind: str, favor: Side) -> None:
        if kind == "content":
            content = self._merge_file(stages, *([] if favor is Side.EDIT else [f"--{favor}"]))
            merged[path] = self.trees.blob(content, mode_of(merged.get(path) or stages[_OURS]))
        elif kind == _FOLDER_RENAME:
            pass  # whoever wins, the file goes with its folder: neither side meant to lose it
        elif favor is Side.EDIT:
            merged[f"{path}~conflict" if kind == "file/folder" else path] = stages.get(_THEIRS) or stages.get(_OURS)
        else:
            merged[path] = stages.get(_OURS if favor is Side.OURS else _THEIRS)
            if merged[path]:
                merged.update(dict.fromkeys(other for other in merged if other.startswith(f"{path}/")))
