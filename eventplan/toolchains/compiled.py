"""Fetching and testing a project of Cargo's or Go's. Both build from the tree itself, so no install is ever a copy."""

import os
import posixpath
from pathlib import Path

from eventplan.toolchains.base import Folder, Recipe, is_aside, parsed, table_in, within


def cargo(folder: Folder) -> Recipe:
    locked = " --locked" if folder.has("Cargo.lock") else ""
    checks = [f"cargo test --workspace{locked}"]
    # With no workspace, a crate that the root depends on by its path is no member, and is tested by itself.
    if "workspace" not in folder.data("Cargo.toml"):
        for crate in folder.holding("Cargo.toml"):
            manifest = posixpath.join(crate, "Cargo.toml")
            if not is_aside(manifest) and table_in(folder.data(manifest), "package"):
                checks.append(within(crate, "cargo test"))
    return Recipe(f"cargo fetch{locked}", checks, [])


def cargo_shares(root: Path) -> list[str]:
    """Cargo reads its config in every folder above a project, and in its home."""
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    found = []
    for folder in (*(folder / ".cargo" for folder in (root, *root.parents)), home):
        for file in filter(Path.is_file, (folder / "config.toml", folder / "config")):
            build = table_in(parsed(file.name, file.read_bytes()), "build")
            for key, name in (("target-dir", "CARGO_TARGET_DIR"), ("build-dir", "CARGO_BUILD_BUILD_DIR")):
                place = str(build.get(key, ""))
                is_own = folder.parent == root and not place.startswith(("/", "..", "{cargo"))
                if place and not is_own:
                    found.append(name)
    return found


def go(folder: Folder) -> Recipe:
    """`./...` stops at the edge of a module, so each module has a check of its own."""
    modules = [one for one in folder.holding("go.mod") if not is_aside(f"{one}/")]
    if folder.has("go.mod"):
        modules.insert(0, "")
    used = {posixpath.normpath(word.strip('"')) for word in folder.text("go.work").split()}
    checks = []
    downloads = []
    for module in modules:
        is_left_out = folder.has("go.work") and (module or ".") not in used
        alone = "GOWORK=off " if is_left_out else ""
        checks.append(within(module, f"{alone}go test ./..."))
        downloads.append(f"({within(module, f'{alone}go mod download')})" if module else f"{alone}go mod download")
    return Recipe(" && ".join(downloads) or "true", checks, [])
