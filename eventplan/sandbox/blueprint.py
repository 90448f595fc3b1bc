"""A blueprint: one boundary of a plan, with all that is needed to make its sandboxes."""

import os
import stat
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from eventplan.domain.ids import TreeId
from eventplan.domain.patterns import matcher
from eventplan.sandbox.caveats import Environments
from eventplan.sandbox.processes import Command, Mount, Supervisor
from eventplan.sandbox.repository import History
from eventplan.vcs.disk import lstat, remove
from eventplan.vcs.snapshot import Snapshot
from eventplan.vcs.trees import MAX_FOLDER_DEPTH, Trees

# What is ignored is copied within these limits, and so can be removed or renamed. What is larger is mounted.
COPIED_FILES, COPIED_FOLDER_BYTES, COPIED_BYTES = 200, 32 << 20, 256 << 20


@dataclass
class Blueprint:
    # The resource's name; None for the project.
    name: str | None
    root: Path
    strategy: str
    base: TreeId
    history: History
    is_checkout: bool
    namespace: bool = False
    # Ignored files to copy in, each with its source, and ignored paths to mount copy-on-write.
    carried: dict[str, str] = field(default_factory=dict)
    mounted: list[str] = field(default_factory=list)
    empty_folders: list[str] = field(default_factory=list)
    # The modification time of each file of the base, in nanoseconds. Tools such as make go by it.
    times: dict[str, int] = field(default_factory=dict)
    environments: Environments = field(default_factory=dict)
    # What weakens the verdict of any check that runs here.
    caveats: list[str] = field(default_factory=list)
    setup: str | None = None
    # Changes whenever `setup` must run again.
    setup_identity: str = ""
    # The carried files that lie in no ignored folder, such as `.npmrc`.
    loose: list[str] = field(default_factory=list)

    def bare(self) -> "Blueprint":
        """For `prepare`, whose result must not depend on what the user has installed."""
        carried = {path: self.carried[path] for path in self.loose} if self.namespace else self.carried
        identity, strategy = f"{self.setup_identity} bare", "git_worktree"
        return replace(self, strategy=strategy, carried=carried, mounted=[], empty_folders=[], setup_identity=identity)


def file_times(trees: Trees, base: TreeId, now: Snapshot) -> dict[str, int]:
    """The user's own times. A file that the user has changed since counts as new, as their targets are not its."""
    times = dict(zip(now.paths, now.times, strict=True))
    return times | dict.fromkeys(trees.diff(base, now.tree), time.time_ns())


def _walk(root: Path, top: str) -> Iterator[tuple[str, int | None]]:
    """The files and links under a path, with their sizes, and the empty folders, with None."""
    stack = [top]
    while stack:
        # Bytecode is made again when it is needed, and is most of what there would be to copy.
        if os.path.basename(path := stack.pop()) == "__pycache__" or (info := lstat(f"{root}/{path}")) is None:
            continue
        if stat.S_ISLNK(info.st_mode) or (stat.S_ISREG(info.st_mode) and os.access(root / path, os.R_OK)):
            yield path, info.st_size
        elif stat.S_ISDIR(info.st_mode) and os.access(root / path, os.R_OK | os.X_OK):
            names = os.listdir(root / path) if path.count("/") < MAX_FOLDER_DEPTH - 1 else []
            stack += [f"{path}/{name}" for name in names]
            if not names:
                yield path, None


def show_ignored(blueprint: Blueprint, ignored: list[str]) -> None:
    """In a namespace, every ignored file shows through."""
    found = {path: dict(islice(_walk(blueprint.root, path), COPIED_FILES + 1)) for path in ignored}
    sizes, room = {path: sum(filter(None, files.values())) for path, files in found.items()}, COPIED_BYTES
    for path in sorted(found, key=sizes.__getitem__):
        files = found[path]
        if len(files) > COPIED_FILES or sizes[path] > (room if path in files else min(room, COPIED_FOLDER_BYTES)):
            blueprint.mounted.append(path)
        else:
            room -= sizes[path]
            blueprint.carried |= {name: str(blueprint.root / name) for name, size in files.items() if size is not None}
            blueprint.empty_folders += [name for name, size in files.items() if size is None]
            if path in blueprint.carried and f"{os.path.dirname(path)}/.gitignore" not in found:
                blueprint.loose.append(path)


def include_ignored(blueprint: Blueprint, ignored: list[str], patterns: list[str] | None) -> None:
    """Without one, the ignored files that the patterns name are copied."""
    if patterns is None and (listing := blueprint.root / ".worktreeinclude").is_file():
        patterns = listing.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    if patterns:
        wanted = matcher(patterns)
        names = (name for path in ignored for name, size in _walk(blueprint.root, path) if size is not None)
        blueprint.carried |= {name: str(blueprint.root / name) for name in names if wanted(name)}


def why_no_namespace(roots: list[Path], home: Path, supervisor: Supervisor) -> str | None:
    """Try the real mounts, since no setting tells whether they are allowed. None if they work."""
    if os.environ.get("EVENTPLAN_NAMESPACES") == "0":
        return "EVENTPLAN_NAMESPACES=0 turns them off"
    if os.uname().sysname != "Linux":
        return "only Linux has mount namespaces"
    if any(home.is_relative_to(root) for root in roots):
        return f"the sandboxes' folder, {home}, is inside the project; set EVENTPLAN_CACHE to one outside it"
    home.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=home, prefix="probe-"))
    try:
        mounts: list[Mount] = []
        for number, root in enumerate(roots):
            view, work, upper = (scratch / f"{name}{number}" for name in ("view", "work", "upper"))
            work.mkdir()
            upper.mkdir()
            mounts.append(("overlay", str(view), str(work), str(upper), str(root)))
        code, error = supervisor.run(Command(["/bin/sh", "-c", ":"], {}), "/", mounts)
        if code:
            supervisor.close()  # it may be left in a user namespace, where a plain command must not run
        return (error.message if error else f"exit code {code}") if code else None
    finally:
        remove(scratch)
