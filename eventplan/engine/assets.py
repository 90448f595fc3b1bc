"""A plan's assets: files beside its plan file, which are stored with it."""

import os
from dataclasses import dataclass, field
from hashlib import file_digest
from pathlib import Path

from eventplan.domain.errors import ValidationError
from eventplan.domain.ids import EMPTY, TreeId
from eventplan.plan.planfile import Plan, source_of
from eventplan.vcs.disk import store_file
from eventplan.vcs.trees import Trees

# Each attempt gets a copy of its own.
MAX_FILES = 10_000
MAX_BYTES = 256 << 20


@dataclass
class Assets:
    files: dict[str, Path] = field(default_factory=dict)

    def digests(self) -> dict[str, str]:
        found = {}
        for path in self.files.values():
            with path.open("rb") as file:
                found[os.path.abspath(path)] = file_digest(file, "sha256").hexdigest()
        return found

    def store(self, trees: Trees) -> TreeId:
        """A link is stored as the file that it leads to, as the plan may run where that is not."""
        return trees.write(EMPTY, {name: store_file(trees, str(p), p.stat()) for name, p in self.files.items()})


def find_assets(plan: Plan, root: Path) -> Assets:
    source = source_of(plan)
    assets = Assets()
    size = 0
    folder = source.path.parent if source.path else root
    for pattern in plan.assets:
        from wcmatch import glob

        flags = glob.GLOBSTAR | glob.DOTGLOB | glob.NODIR
        exclude = ["**/.git", "**/.git/**", "**/__pycache__/**"]
        wanted = os.path.normpath(pattern)
        matched = False
        for name in glob.iglob([wanted, f"{wanted}/**"], root_dir=folder, flags=flags, exclude=exclude):
            path = folder / name
            if not (path.is_file() and os.access(path, os.R_OK)):
                raise ValidationError(f"{source.label}: assets: cannot read {path}", "mend it, or leave it out.")
            size += path.stat().st_size
            assets.files[os.path.normpath(name)] = path
            matched = True
            if len(assets.files) > MAX_FILES or size > MAX_BYTES:
                why = f"past the limit of {MAX_FILES:,} files or {MAX_BYTES >> 20} MiB"
                raise ValidationError(f"{source.label}: assets: {why}", "install large tools with [[prepare]].")
        if not matched:
            hint = f"it counts from the plan's own folder, {folder.resolve()}."
            raise ValidationError(f'{source.label}: assets: "{pattern}" matches nothing', hint)
    return assets
