"""One small project for each toolchain, to be really installed.

Each has its own source, a local dependency, and a dependency from outside that lies on disk in place of a registry.
"""

import fcntl
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import need

FETCHED = {"poetry": "poetry==2.5.3", "pnpm": "pnpm@10.20.0", "yarn": "yarn@1.22.22"}

# Needs nothing from a registry, and so builds in a moment.
BACKEND = """
import os, pathlib, tomllib, zipfile

def _wheel(folder, files):
    project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
    stem = f"{project['name']}-1.0"
    needs = "".join(f"Requires-Dist: {one}\\n" for one in project.get("dependencies", []))
    files[f"{stem}.dist-info/METADATA"] = f"Metadata-Version: 2.1\\nName: {project['name']}\\nVersion: 1.0\\n{needs}"
    files[f"{stem}.dist-info/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{stem}.dist-info/RECORD"] = "".join(f"{name},,\\n" for name in [*files, f"{stem}.dist-info/RECORD"])
    with zipfile.ZipFile(f"{folder}/{stem}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return f"{stem}-py3-none-any.whl"

def build_wheel(folder, config_settings=None, metadata_directory=None):
    return _wheel(folder, {str(one.relative_to("src")): one.read_text() for one in pathlib.Path("src").rglob("*.py")})

def build_editable(folder, config_settings=None, metadata_directory=None):
    return _wheel(folder, {"editable.pth": os.path.abspath("src") + "\\n"})
"""
BUILD = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
UNITTEST = "python -m unittest discover -s tests"


def program(name):
    """The folder that holds it. What Debian lacks is downloaded once into the tests' environment."""
    if name not in FETCHED:
        need(found := shutil.which(name, path=f"{sys.prefix}/bin:{os.environ['PATH']}"), name)
        return Path(found)
    prefix, uv = Path(sys.prefix, FETCHED[name]), Path(sys.prefix, "bin/uv")
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if name == "poetry" and not (prefix / "bin/poetry").exists():
            subprocess.run([uv, "venv", "-q", "--clear", "--python", sys.executable, prefix], check=True)
            subprocess.run(
                [uv, "pip", "install", "-q", "--compile-bytecode", "--python", prefix, FETCHED[name]], check=True
            )
        elif not (prefix / "bin" / name).exists():
            subprocess.run([program("npm"), "install", "--silent", "-g", "--prefix", prefix, FETCHED[name]], check=True)
    return prefix / "bin" / name


def on_path(folder, monkeypatch, *names):
    """Only these, and Python itself: not the tests' own environment."""
    folder.mkdir(exist_ok=True)
    python = os.path.realpath(sys.executable)
    for name, target in {"python": python, "python3": python, **{name: program(name) for name in names}}.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {target} "$@"\n')
        (folder / name).chmod(0o755)
    others = [entry for entry in os.get_exec_path() if not entry.startswith(sys.prefix)]
    monkeypatch.setenv("PATH", os.pathsep.join([str(folder), *others]))


@dataclass
class Sample:
    """`install` and `test` are what a person would type in a fresh clone. `{root}` and `{home}` are filled in."""

    programs: list[str]
    files: dict[str, str]
    lock: str
    install: str
    test: str
    # Shell lines that make each change.
    changes: dict[str, str]
    # The variables of a user who has made their environment active, and their check then.
    active: dict[str, str]
    active_test: str = ""
    env: dict[str, str] = field(default_factory=dict)


def _python_files(registry, manifest):
    for name in ("extra", "other"):
        with zipfile.ZipFile(registry / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "VALUE = 1\n")
            wheel.writestr(f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
            wheel.writestr(
                f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            )
            wheel.writestr(f"{name}-1.0.dist-info/RECORD", f"{name}.py,,\n{name}-1.0.dist-info/RECORD,,\n")
    test = "import unittest, shop\n\nclass T(unittest.TestCase):\n    def test(self):\n        assert shop.TOTAL == 3\n"
    return {
        ".gitignore": "__pycache__/\nvenv/\n",
        "pyproject.toml": f'{BUILD}[project]\nname = "shop"\nversion = "1.0"\nrequires-python = ">=3.11"\n{manifest}',
        "backend.py": BACKEND,
        "src/shop/__init__.py": "import extra, local\nVALUE = 1\nTOTAL = VALUE + extra.VALUE + local.VALUE\n",
        "tests/test_shop.py": test,
        "lib/pyproject.toml": f'{BUILD}[project]\nname = "local"\nversion = "1.0"\n',
        "lib/backend.py": BACKEND,
        "lib/src/local/__init__.py": "VALUE = 1\n",
    }


def _changes(source, local, remove, stale, comment="#"):
    return {
        "harmless": f"echo '{comment} A comment.' >> {source}",
        "broken source": f"sed -i 's/= 1/= 2/' {source}",
        "broken local dependency": f"sed -i 's/= 1/= 2/' {local}",
        "removed dependency": remove,
        "stale lock file": stale,
    }


def _python_changes(remove, stale):
    return _changes("src/shop/__init__.py", "lib/src/local/__init__.py", remove, stale)


def _archives(registry):
    """For tools whose lock files give a path from the project, so that it must travel with it."""
    return {f"archives/{file.name}": file.read_bytes() for file in registry.iterdir()}


def _activated(prefix):
    return {"VIRTUAL_ENV": prefix, "PATH": f"{prefix}/bin:{{path}}"}


def uv(registry):
    manifest = 'dependencies = [\n"extra",\n"local",\n]\n'
    manifest += f'[tool.uv]\nno-index = true\nfind-links = ["{registry}"]\nsources.local.path = "lib"\n'
    changes = _python_changes(
        "sed -i '/^\"extra/d' pyproject.toml && uv lock", 'sed -i \'s/^"extra",/&"other",/\' pyproject.toml'
    )
    files, test = _python_files(registry, manifest), f"uv run --locked {UNITTEST}"
    return Sample(["uv"], files, "uv lock", "uv sync --locked", test, changes, _activated("{root}/.venv"), UNITTEST)


def poetry(registry):
    manifest = 'dynamic = ["dependencies"]\n[tool.poetry.dependencies]\nlocal = { path = "lib" }\n'
    manifest += 'extra = { path = "archives/extra-1.0-py3-none-any.whl" }\n'
    changes = _python_changes(
        "sed -i '/^extra/d' pyproject.toml && poetry lock", "sed -i '/^extra/{p;s/extra/other/g}' pyproject.toml"
    )
    env = {"POETRY_CACHE_DIR": "{home}/poetry", "POETRY_KEYRING_ENABLED": "false"}
    files, test = _python_files(registry, manifest) | _archives(registry), f"poetry run {UNITTEST}"
    return Sample(
        ["poetry"], files, "poetry lock", "poetry install", test, changes, _activated("{venv}"), UNITTEST, env
    )


def pip(registry):
    requirements = f"# No pytest\n--no-index\n-f {registry}\nextra==1.0\n./lib\n"
    files = _python_files(registry, "") | {"requirements.txt": requirements}
    changes = _python_changes("sed -i '/^extra/d' requirements.txt", "sed -i 's/==1.0/==9.0/' requirements.txt")
    install = "python3 -m venv venv && venv/bin/pip install -r requirements.txt -e ."
    return Sample([], files, "true", install, f"venv/bin/{UNITTEST}", changes, _activated("{root}/venv"), UNITTEST)


def _node(registry, name, local, lock, install, **root):
    for package in ("extra", "other"):
        with tarfile.open(registry / f"{package}.tgz", "w:gz") as archive:
            about = json.dumps({"name": package, "version": "1.0.0"})
            for path, text in {"package.json": about, "index.js": "module.exports = 1;"}.items():
                (info := tarfile.TarInfo(f"package/{path}")).size = len(text)
                archive.addfile(info, io.BytesIO(text.encode()))
    needs = {"extra": "file:archives/extra.tgz", "local": local}
    manifest = {"name": "shop", "private": True, "scripts": {"test": "node test.js"}, "dependencies": needs} | root
    built = {"main": "built.js", "scripts": {"prepare": "cp index.js built.js"}} if name != "yarn" else {}
    files = {
        ".gitignore": "node_modules/\nbuilt.js\n",
        "package.json": json.dumps(manifest, indent=2),
        "index.js": "const own = 1;\nmodule.exports = own + require('extra') + require('local');\n",
        "test.js": "require('assert').equal(require('./index.js'), 3);\n",
        "lib/package.json": json.dumps({"name": "local", "version": "1.0.0"} | built),
        "lib/index.js": "module.exports = 1;\n",
    } | _archives(registry)
    remove, stale = f"sed -i '/\"extra/d' package.json && {lock}", "sed -i '/\"extra/{p;s/extra/other/g}' package.json"
    active = {"NODE_PATH": "{root}/node_modules", "PATH": "{root}/node_modules/.bin:{path}"}
    env = {f"npm_config_{name}": "false" for name in ("audit", "fund", "update_notifier")}
    env["YARN_CACHE_FOLDER"] = "{home}/yarn"
    changes = _changes("index.js", "lib/index.js", remove, stale, "//")
    return Sample([name, "node"], files, lock, install, f"{name} test", changes, active, env=env)


def npm(registry):
    return _node(registry, "npm", "*", "npm install --package-lock-only", "npm ci", workspaces=["lib"])


def pnpm(registry):
    sample = _node(
        registry,
        "pnpm",
        "workspace:*",
        "pnpm install --lockfile-only --no-frozen-lockfile",
        "pnpm install --frozen-lockfile",
    )
    sample.files["pnpm-workspace.yaml"] = "packages:\n  - lib\n"
    return sample


def yarn(registry):
    return _node(registry, "yarn", "file:./lib", "yarn install", "yarn install --frozen-lockfile")


def _write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def crate(name, source):
    manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n[lib]\ndoctest = false\n'
    return {"Cargo.toml": manifest, "src/lib.rs": source}


def cargo(registry):
    value = "pub const VALUE: u8 = 1;\n"
    for name in ("extra", "other"):
        _write(registry / name, crate(name, value))
    files = crate("shop", value + "#[test]\nfn total() { assert_eq!(VALUE + extra::VALUE + local::VALUE, 3); }\n")
    files["Cargo.toml"] += f'[workspace]\n[dependencies]\nlocal.path = "lib"\nextra.path = "{registry}/extra"\n'
    files |= {f"lib/{name}": text for name, text in crate("local", value).items()} | {".gitignore": "target/\n"}
    remove, stale = (
        "sed -i '/^extra/d' Cargo.toml && cargo update -w",
        "sed -i '/^extra/{p;s/extra/other/g}' Cargo.toml",
    )
    changes, test = _changes("src/lib.rs", "lib/src/lib.rs", remove, stale, "//"), "cargo test --locked"
    return Sample(["cargo"], files, "cargo update -w", test, test, changes, {"CARGO_TARGET_DIR": "{home}/target"})


def go(registry):
    _write(registry / "extra", {"go.mod": "module a.test/extra\ngo 1.19\n", "a.go": "package extra\nconst Value = 1\n"})
    needs = f"require a.test/extra v1.0.0\nreplace a.test/extra => {registry}/extra\n"
    files = {
        "go.work": "go 1.19\nuse .\nuse ./lib\n",
        "go.mod": f"module a.test/shop\ngo 1.19\n{needs}",
        "a.go": 'package shop\nimport ("a.test/extra"; "a.test/local")\nconst Value = 1\n'
        "const Total = Value + extra.Value + local.Value\n",
        "a_test.go": 'package shop\nimport "testing"\nfunc TestTotal(t *testing.T) { if Total != 3 { t.Fail() } }\n',
        "lib/go.mod": "module a.test/local\ngo 1.19\n",
        "lib/a.go": "package local\nconst Value = 1\n",
    }
    stale = "echo 'require a.test/other v1.0.0' >> go.mod; sed -i 's,^import (,&_ \"a.test/other\"; ,' a.go"
    changes = _changes("a.go", "lib/a.go", "sed -i '/extra/d' go.mod", stale, "//")
    env = {"GOPROXY": "off", "GOFLAGS": "-buildvcs=false"}
    return Sample(
        ["go"], files, "true", "go build ./...", "go test ./...", changes, {"GOWORK": "{root}/go.work"}, env=env
    )


SAMPLES = {make.__name__: make for make in (uv, poetry, pip, npm, pnpm, yarn, cargo, go)}
