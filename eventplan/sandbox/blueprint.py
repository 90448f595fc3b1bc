"""A blueprint: one boundary of a plan, with all that is needed to make its sandboxes."""

import os
import tempfile
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from eventplan.domain.ids import TreeId
from eventplan.sandbox.environments.installs import Install
from eventplan.sandbox.environments.pythons import Python
from eventplan.sandbox.filling.repository import History
from eventplan.sandbox.running.processes import Command, Mount, Supervisor
from eventplan.store.store import short_hash
from eventplan.toolchains.tooling import Tooling
from eventplan.vcs.disk import remove
from eventplan.vcs.snapshot import Snapshot
from eventplan.vcs.trees import Trees, parents_of

# What is ignored is copied within these limits, and so can be removed or renamed. What is larger is mounted.
COPIED_FILES = 200
COPIED_FOLDER_BYTES = 32 << 20
COPIED_BYTES = 256 << 20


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
    # The user's files when this was drawn, which is what their ignored ones answer for, and when that was.
    checkout: TreeId | None = None
    drawn_ns: int = 0
    # The user's ignored folders, seen or not, and the ignored files that lie in none of them, such as `.env`.
    folders: list[str] = field(default_factory=list)
    loose: list[str] = field(default_factory=list)
    # What `include` names: each file with its source, and with "" each folder that is not copied.
    included: dict[str, str] = field(default_factory=dict)
    installs: list[Install] = field(default_factory=list)
    pythons: list[Python] = field(default_factory=list)
    tooling: Tooling = field(default_factory=Tooling)
    # What weakens the verdict of any check that runs here.
    caveats: list[str] = field(default_factory=list)
    setup: str | None = None
    # Changes whenever `setup` must run again.
    setup_identity: str = ""

    def named(self, path: str) -> str:
        """As users see it."""
        return f"{self.name}:{path}" if self.name else path

    def shown(self, files_too: bool = False) -> list[str]:
        """The user's ignored folders of which a sandbox gets anything."""
        paths = {*self.carried, *self.mounted}
        paths |= {
            parent for folder in {path.rpartition("/")[0] for path in paths} for parent in parents_of(f"{folder}/")
        }
        return [path for path in (*self.folders, *(self.loose if files_too else ())) if path in paths]

    def without(self, hidden: Collection[str], but_included: bool, set_up: bool = True) -> "Blueprint":
        """The same, less some of the user's ignored paths. Itself, if that changes nothing."""
        gone = {path for path in (*self.folders, *self.loose) if self.named(path) in hidden}

        def stays(path: str) -> bool:
            return (but_included and path in self.included) or gone.isdisjoint([path, *parents_of(path)])

        mounted = list(filter(stays, self.mounted))
        empty = list(filter(stays, self.empty_folders))
        unmounted = set(self.mounted) - set(mounted)
        carried = {path: source for path, source in self.carried.items() if stays(path)}
        if but_included:
            # What is included from a folder that is no longer mounted must be copied.
            inside = (path for path in self.included if not unmounted.isdisjoint(parents_of(path)))
            carried |= {path: self.included[path] for path in inside if self.included[path]}
        setup = self.setup if set_up else None
        if (carried, mounted, empty, setup) == (self.carried, self.mounted, self.empty_folders, self.setup):
            return self
        identity = f"{self.setup_identity} {short_hash((sorted(gone), but_included))}"
        return replace(
            self, carried=carried, mounted=mounted, empty_folders=empty, setup=setup, setup_identity=identity
        )


def file_times(trees: Trees, base: TreeId, now: Snapshot) -> dict[str, int]:
    """The user's own times. A file that the user has changed since counts as new, as their targets are not its."""
    times = dict(zip(now.paths, now.times, strict=True))
    for path in now.outside:
        del times[path]
    return times | dict.fromkeys(trees.diff(base, now.tree), time.time_ns())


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
        if not code:
            return None
        supervisor.close()  # it may be left in a user namespace, where a plain command must not run
        return error.message if error else f"exit code {code}"
    finally:
        remove(scratch)
