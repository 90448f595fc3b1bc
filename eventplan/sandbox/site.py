"""A site: one boundary of a plan, with all that is needed to make its sandboxes."""

import os
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from eventplan.core.globs import matcher
from eventplan.sandbox.processes import Command, Mount, Supervisor
from eventplan.sandbox.repository import History
from eventplan.trees.disk import lstat, remove

# An ignored folder within both limits is copied, and so can be removed or renamed. A larger one is mounted.
COPIED_FILES, COPIED_BYTES = 200, 4 << 20


@dataclass
class Site:
    # The resource's name; None for the project.
    name: str | None
    root: Path
    strategy: str
    base: str
    history: History
    is_checkout: bool
    namespace: bool = False
    # Ignored files to copy in, each with its source, and ignored paths to mount copy-on-write.
    carried: dict[str, str] = field(default_factory=dict)
    mounted: list[str] = field(default_factory=list)
    setup: str | None = None
    # Changes whenever `setup` must run again.
    setup_identity: str = ""


def _walk(root: Path, path: str) -> Iterator[tuple[str, int]]:
    """The files and links under a path, with their sizes."""
    info = lstat(root / path)
    # Bytecode is keyed on its source's mtime, which a sandbox's copy does not share.
    if info is None or os.path.basename(path) == "__pycache__":
        return
    if stat.S_ISLNK(info.st_mode) or (stat.S_ISREG(info.st_mode) and os.access(root / path, os.R_OK)):
        yield path, info.st_size
    elif stat.S_ISDIR(info.st_mode) and os.access(root / path, os.R_OK | os.X_OK):
        for name in os.listdir(root / path):
            yield from _walk(root, f"{path}/{name}")


def show_ignored(site: Site, ignored: list[str]) -> None:
    """In a namespace, every ignored file shows through."""
    for path in ignored:
        files = dict(islice(_walk(site.root, path), COPIED_FILES + 1))
        if len(files) > COPIED_FILES or sum(files.values()) > COPIED_BYTES:
            site.mounted.append(path)
        else:
            site.carried |= {name: str(site.root / name) for name in files}


def include_ignored(site: Site, ignored: list[str], patterns: list[str] | None) -> None:
    """Without one, the ignored files that the patterns name are copied."""
    if patterns is None and (listing := site.root / ".worktreeinclude").is_file():
        patterns = listing.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    if patterns:
        wanted = matcher(patterns)
        names = (name for path in ignored for name, _ in _walk(site.root, path))
        site.carried |= {name: str(site.root / name) for name in names if wanted(name)}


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
        return (error or f"exit code {code}").removeprefix("SandboxError: ") if code else None
    finally:
        remove(scratch)


def editable_installs(root: Path, ignored: list[str]) -> list[Path]:
    """Virtual environments that would import the project from its own folder, not from a sandbox."""
    candidates = [root / path for path in ignored] + [Path(os.environ.get("VIRTUAL_ENV") or os.devnull)]
    found = []
    for environment in dict.fromkeys(path for path in candidates if os.path.isfile(path / "pyvenv.cfg")):
        packages = "lib/*/site-packages/"
        pointers = [*environment.glob(f"{packages}*.pth"), *environment.glob(f"{packages}__editable__*.py")]
        if any(os.fsencode(root) in pointer.read_bytes() for pointer in pointers):
            found.append(environment)
    return found
