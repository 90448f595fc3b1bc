"""The user's virtual environments that a command could come to use."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from urllib.parse import unquote

from eventplan.sandbox.paths import is_under
from eventplan.toolchains.base import dig, parsed

CONFIG = "pyvenv.cfg"


@dataclass(frozen=True)
class Python:
    prefix: Path
    # Its path in the project, if it lies there.
    inside: str | None
    # Poetry finds it by the project's path, with nothing activated.
    is_poetrys: bool = False

    @property
    def name(self) -> str:
        """With no path of this machine, as it goes into a pull request."""
        return self.inside or f"the Python environment {self.prefix.name}"

    @property
    def sites(self) -> list[Path]:
        return sorted(self.prefix.glob("lib/*/site-packages"))

    def sources(self, root: Path) -> dict[str, bool]:
        """The project's folders that are installed here, each with whether it is editable, and so no copy."""
        found = {}
        for record in (file for site in self.sites for file in site.glob("*.dist-info/direct_url.json")):
            with suppress(OSError, ValueError):
                about = json.loads(record.read_bytes())
                url = unquote(str(dig(about, "url")))
                path = os.path.realpath(url.removeprefix("file://"))
                if url.startswith("file:///") and is_under(path, root):
                    found[os.path.relpath(path, root)] = bool(dig(about, "dir_info", "editable"))
        return found


def _poetrys(root: Path) -> Iterator[Path]:
    """Poetry names an environment by a hash of the project's path."""
    import platformdirs

    home = Path(os.environ.get("POETRY_CONFIG_DIR") or platformdirs.user_config_path("pypoetry"))
    config: dict[str, object] = {}
    for file in filter(Path.is_file, (home / "config.toml", root / "poetry.toml")):
        config |= parsed(file.name, file.read_bytes())
    cache = os.environ.get("POETRY_CACHE_DIR") or config.get("cache-dir") or platformdirs.user_cache_dir("pypoetry")
    folder = (
        os.environ.get("POETRY_VIRTUALENVS_PATH") or dig(config, "virtualenvs", "path") or "{cache-dir}/virtualenvs"
    )
    mark = base64.urlsafe_b64encode(sha256(os.fsencode(root)).digest()).decode()[:8]
    found = Path(str(folder).replace("{cache-dir}", str(cache))).expanduser().glob(f"*-{mark}-py*")
    yield from sorted(found, key=os.path.getmtime)[-1:]


def is_environment(folder: Path) -> bool:
    return os.path.isfile(folder / CONFIG)


def find_pythons(root: Path, folders: Iterable[str], checks: Iterable[str], is_python: bool) -> list[Python]:
    """Those among its ignored folders. For a Python project, also Poetry's, and any on PATH or in a check."""
    found = [Python((root / path).resolve(), path) for path in folders if is_environment(root / path)]
    if not is_python:
        return found
    programs = [*os.get_exec_path(), *(path for line in checks for path in re.findall(r"/[^\s'\"=]*/bin(?=/)", line))]
    named = [os.environ.get(name, "") for name in ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT")]
    outside = dict.fromkeys([*map(Path, named), *(Path(path).parent for path in programs)], False)
    if (root / "poetry.lock").exists() and not found:
        outside |= dict.fromkeys(_poetrys(root), True)
    known = {one.prefix.resolve() for one in found}
    for prefix, is_poetrys in outside.items():
        if not (prefix.is_absolute() and is_environment(prefix)):
            continue
        real = prefix.resolve()
        if real not in known and not real.is_relative_to(root):
            known.add(real)
            found.append(Python(prefix, None, is_poetrys))
    return found
