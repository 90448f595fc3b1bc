"""A stand-in for one of the user's virtual environments.

It imports their packages from where they lie, but its editable installs name the sandbox, and what is installed into
it stays in it. It costs a file for each program, where a copy would cost one for each module.
"""

import os
import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from eventplan.sandbox.environments.pythons import CONFIG, Python
from eventplan.sandbox.paths import mover, with_aliases

_INTERPRETER = re.compile(r"(python|pypy)[\d.]*t?")
_POINTERS = re.compile(r".*\.(pth|egg-link)|_.*editable.*\.py")
# Read first of all .pth files, since others import what it makes importable.
_BORROWED = "!borrowed.pth"


def _text(file: Path) -> str:
    return os.fsdecode(file.read_bytes())


def _write_program(file: Path, *argv: object) -> None:
    """Never a link, through which a command could write to the user's own."""
    file.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(map(str, argv))} "$@"\n'))
    file.chmod(0o755)


def _programs(python: Python) -> Iterator[tuple[Path, bool]]:
    """Each, with whether it is a script of that environment's Python."""
    for file in (python.prefix / "bin").glob("*"):
        if not _INTERPRETER.fullmatch(file.name):
            with suppress(OSError), file.open("rb") as reader:
                yield file, bool(re.match(rb"#!(.*/python|/bin/sh\n'''exec')", reader.read(4200)))


def _interpreters(python: Python) -> Iterator[tuple[str, Path]]:
    """By each of its names, the Python that the environment was made from."""
    home = re.search(r"(?m)^home *= *(.*)", _text(python.prefix / CONFIG))
    for file in (python.prefix / "bin").glob("py*"):
        if _INTERPRETER.fullmatch(file.name):
            yield file.name, file.resolve() if file.is_symlink() or not home else Path(home[1], "python3")


def write_shadow(python: Python, folder: Path, checkout: dict[str, str]) -> None:
    """`checkout` maps the user's folders to the sandbox's."""
    (folder / "bin").mkdir(parents=True)
    (folder / CONFIG).write_bytes((python.prefix / CONFIG).read_bytes())
    (folder / ".gitignore").write_text("*\n")
    for name, interpreter in _interpreters(python):
        (folder / "bin" / name).symlink_to(interpreter)
    own = mover({str(python.prefix): str(folder)})
    for file, is_script in _programs(python):
        if file.stem.lower() == "activate":
            (folder / "bin" / file.name).write_bytes(os.fsencode(own(_text(file))))
        elif is_script:
            _write_program(folder / "bin" / file.name, folder / "bin/python", file)
        else:
            _write_program(folder / "bin" / file.name, file)
    for site in python.sites:
        (here := folder / site.relative_to(python.prefix)).mkdir(parents=True)
        (here / _BORROWED).write_bytes(os.fsencode(f"{site}\n"))
        for name in filter(_POINTERS.fullmatch, os.listdir(site)):
            (here / name).write_bytes(os.fsencode(_pointed(site, name, checkout | {str(site): str(site)})))


def _pointed(site: Path, name: str, moves: dict[str, str]) -> str:
    lines = _text(site / name).splitlines()
    for number, line in enumerate(lines):
        if name.endswith(".pth") and line.strip() and not line.startswith(("#", "import ", "import\t")):
            lines[number] = os.path.normpath(site / line.rstrip())
    text = "\n".join(lines) + "\n"
    return mover(with_aliases(moves, [*lines, *re.findall(r"['\"](/[^'\"]+)", text)]))(text)


def write_tools(python: Python, folder: Path, installers: Collection[str]) -> None:
    """What cannot answer for a dependency: a bare Python, and the `installers` that it has."""
    (folder / "bin").mkdir(parents=True)
    for name, interpreter in _interpreters(python):
        _write_program(folder / "bin" / name, interpreter)
    for name in installers:
        if (python.prefix / "bin" / name).exists():
            _write_program(folder / "bin" / name, python.prefix / "bin" / name)
