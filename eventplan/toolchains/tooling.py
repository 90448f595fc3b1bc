"""What the table says about one project's commands, whichever of its folders they run in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from eventplan.toolchains.base import Toolchain
from eventplan.toolchains.projects import signed
from eventplan.toolchains.table import TOOLCHAINS

_ENDINGS = tuple({sign.rpartition("*")[2] for toolchain in TOOLCHAINS for sign in toolchain.signs})


@dataclass(frozen=True)
class Tooling:
    """Plain values, as they travel to a cluster's workers."""

    names: Sequence[str] = ()
    has_python_files: bool = False
    # The variables that need a place of the sandbox's own even when they are not set.
    shared: Sequence[str] = ()
    # The files by whose time of change a tool tells whether its cached build is still right.
    dated: Sequence[str] = field(default_factory=list)
    # The outermost folders that hold a Cargo project.
    crates: Sequence[str] = ()

    @classmethod
    def of(cls, root: Path, paths: Sequence[str]) -> "Tooling":
        signs = [path for path in paths if path.endswith(_ENDINGS)]
        found = [one for one in TOOLCHAINS if any(True for path in signs for _ in signed(one, path))]
        dated = tuple(f"/{name}" for one in found for name in one.dated)
        crates = {path.removesuffix("Cargo.toml") for path in signs if f"/{path}".endswith("/Cargo.toml")}
        return cls(
            crates=sorted(one for one in crates if not any(one.startswith(other) for other in crates - {one})),
            names=[one.name for one in found],
            has_python_files=any(path.endswith(".py") for path in paths),
            shared=[name for one in found for name in one.shares(root)],
            dated=[path for path in signs if f"/{path}".endswith(dated)],
        )

    @property
    def toolchains(self) -> list[Toolchain]:
        return [one for one in TOOLCHAINS if one.name in self.names]

    def has(self, family: str) -> bool:
        return any(one.family == family for one in self.toolchains)
