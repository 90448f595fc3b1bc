"""Leading a command's variables into its sandbox: no path leads back to the checkout, and no build is shared."""

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from enum import Enum, auto

from eventplan.sandbox import redirect
from eventplan.sandbox.environments.layers import Layer
from eventplan.sandbox.environments.pythons import Python, is_environment
from eventplan.sandbox.environments.shadows import write_shadow, write_tools
from eventplan.sandbox.paths import Move, is_under, mover, with_aliases
from eventplan.sandbox.sandboxes import SandboxSet
from eventplan.toolchains.table import TOOLCHAINS

_PLACES = tuple(dict.fromkeys(name for toolchain in TOOLCHAINS for name in toolchain.places))
# pip would install into the user's own environment.
_INSTALLERS = {name for toolchain in TOOLCHAINS for name in toolchain.programs} - {"pip", "pip3"} | {"eventplan"}
_ACTIVE = "VIRTUAL_ENV"


class Purpose(Enum):
    WORK = auto()
    INSTALL = auto()
    CHECK = auto()


def environments_in(layers: Iterable[Layer]) -> list[str]:
    """The virtual environments among them, outermost first."""
    found = {path for layer in layers for path in layer.paths if is_environment(layer.folder / path)}
    return sorted(found, key=lambda path: (path.count("/"), path))


class Lending:
    """What one sandbox's commands get in place of the user's own places."""

    def __init__(self, held: SandboxSet, purpose: Purpose, hidden: Collection[str], layers: Sequence[Layer]) -> None:
        self._held = held
        self._purpose = purpose
        self._hidden = hidden
        self._sandbox = held.project
        self._blueprint = held.project.blueprint
        self._prepared = [self._sandbox.seen_at / path for path in environments_in(layers)]
        self._checkout = {str(one.blueprint.root): str(one.seen_at) for one in held.all if not one.blueprint.namespace}
        # The environments that have a stand-in, and what takes the place of a hidden one on PATH.
        self._shadows: dict[str, str] = {}
        self._tools: dict[str, list[str]] = {}
        self.borrowed: list[Python] = []
        for number, python in enumerate(self._blueprint.pythons):
            if python.inside and self._sandbox.holds(python.inside):
                continue
            if python.name in hidden:
                self._hide(python, f"tools{number}")
            elif not (self._blueprint.namespace and is_under(str(python.prefix), self._blueprint.root)):
                self._shadow(python, f"python{number}")
        if purpose is not Purpose.WORK:
            self._date_manifests()

    def _hide(self, python: Python, name: str) -> None:
        sandbox = self._sandbox
        inside = python.inside
        # A namespace covers the programs of one that lies in the project.
        is_covered = self._blueprint.namespace and is_under(str(python.prefix), self._blueprint.root)
        installers = () if is_covered else _INSTALLERS
        tools = sandbox.keeping(name, (python, installers), lambda folder: write_tools(python, folder, installers))
        own = [f"{sandbox.seen_at}/{inside}/bin"] if inside else []
        self._tools[os.path.realpath(python.prefix)] = [*own, f"{tools}/bin"]
        # So that a check which names it gets the one that was installed in its place.
        if self._prepared and self._purpose is Purpose.CHECK:
            self._shadows[str(python.prefix)] = str(self._prepared[0])
            if inside and (sandbox.path / inside).parent.is_dir():
                (sandbox.writable() / inside).symlink_to(self._prepared[0])

    def _shadow(self, python: Python, name: str) -> None:
        if python.inside:
            write_shadow(python, folder := self._sandbox.writable() / python.inside, self._checkout)
        else:
            source = python, self._checkout
            folder = self._sandbox.keeping(name, source, lambda folder: write_shadow(python, folder, self._checkout))
        self._shadows[str(python.prefix)] = str(folder)
        self.borrowed.append(python)

    def _date_manifests(self) -> None:
        """Sandboxes are used again, and with a namespace all have one path, so uv would take them for one another."""
        for path in self._blueprint.tooling.dated:
            with suppress(FileNotFoundError):
                if not (file := self._sandbox.writable() / path).is_symlink():
                    file.chmod(file.stat().st_mode)

    @property
    def in_commands(self) -> Move:
        """For a command's own text. Where that names the checkout itself, its author meant it."""
        return mover(self._shadows)

    def variables(self, inherited: dict[str, str], own: dict[str, str]) -> dict[str, str]:
        """`own` are the plan's. Those may share a place on purpose."""
        moves = self._moves()
        values = (inherited | own).values() if moves else ()
        move = mover(with_aliases(moves, {entry for value in values for entry in value.split(os.pathsep)}))
        env = {name: move(value) for name, value in inherited.items()} if moves else dict(inherited)
        env["PATH"] = os.pathsep.join(self._programs(inherited.get("PATH", os.defpath), move))
        for name in _PLACES:
            place = inherited.get(name, "")
            is_shared = place.startswith(("/", "..", "~")) and env[name] == place and not self._is_ours(place)
            if is_shared or (not place and name in self._blueprint.tooling.shared):
                env[name] = f"{self._held.outbox}/{name.lower()}"
        self._choose_a_python(env, inherited.get(_ACTIVE))
        env |= {name: value if name.startswith("EVENTPLAN_") else move(value) for name, value in own.items()}
        if self._checkout and self._blueprint.tooling.has_python_files:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [*redirect.__path__, env.get("PYTHONPATH")]))
            env["EVENTPLAN_REDIRECT_FROM"] = str(self._blueprint.root)
            env["EVENTPLAN_REDIRECT_TO"] = str(self._sandbox.path)
        return env

    def _is_ours(self, place: str) -> bool:
        return is_under(os.path.normpath(place), self._sandbox.seen_at)

    def _moves(self) -> dict[str, str]:
        """A project that is the home folder holds much that is no part of it, so only its own top folders move."""
        moves = dict(self._shadows)
        for root, seen_at in self._checkout.items():
            if is_under(os.path.expanduser("~"), root):
                names = (name for name in os.listdir(seen_at) if not name.startswith("."))
                moves |= {f"{root}/{name}": f"{seen_at}/{name}" for name in names}
            else:
                moves[root] = seen_at
        return moves

    def _programs(self, path: str, move: Move) -> list[str]:
        first = [f"{one}/bin" for one in self._prepared[:1] if self._purpose is not Purpose.WORK]
        for entry in path.split(os.pathsep):
            tools = self._tools and self._tools.get(os.path.dirname(os.path.realpath(entry)))
            first += tools or [move(entry)]
        return first

    def _choose_a_python(self, env: dict[str, str], active: str | None) -> None:
        is_hidden = active is not None and os.path.realpath(active) in self._tools
        is_prepared = bool(self._prepared) and self._purpose is Purpose.CHECK
        if self._purpose is Purpose.INSTALL or is_prepared or is_hidden:
            env.pop(_ACTIVE, None)
        # Poetry would use an active one for every project of the tree.
        if is_prepared and len(self._prepared) == 1:
            env[_ACTIVE] = str(self._prepared[0])
        if self._purpose is Purpose.INSTALL or is_prepared:
            for toolchain in self._blueprint.tooling.toolchains:
                env.update({name: value for name, value in toolchain.installing.items() if value})
                for name in (name for name, value in toolchain.installing.items() if value is None):
                    env.pop(name, None)
        elif not self._prepared:
            for python in (one for one in self.borrowed if one.is_poetrys):
                env.setdefault(_ACTIVE, self._shadows[str(python.prefix)])
        if is_hidden:  # or a bare `pip install` would now reach the machine's own Python
            env["PIP_REQUIRE_VIRTUALENV"] = "1"
        if self.borrowed:
            env["PYTHONDONTWRITEBYTECODE"] = "1"
