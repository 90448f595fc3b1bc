"""Every known toolchain. `init`, the inferred `prepare`, the merge's hints and sandboxes all read this."""

from dataclasses import replace

from eventplan.toolchains import compiled, node, python
from eventplan.toolchains.base import Toolchain

PYTHON = "python"
NODE = "node"

_PYTHON = Toolchain(
    name="pip",
    family=PYTHON,
    signs=("pyproject.toml", "setup.py", "requirements.txt", "requirements-dev.txt", "requirements/*.txt"),
    manifests=(
        "pyproject.toml",
        "setup.py",
        "setup.cfg",
        "*requirements*.txt",
        "requirements/*.txt",
        "constraints*.txt",
        ".python-version",
    ),
    # Any ignored folder with a pyvenv.cfg counts too.
    installed=(python.VENV,),
    programs=("pip", "pip3"),
    places=("PYTHONPYCACHEPREFIX", "TOX_WORK_DIR", "MYPY_CACHE_DIR", "RUFF_CACHE_DIR"),
    dated=("pyproject.toml", "setup.py"),
    presumes=python.presumed,
    recipe=python.pip,
)
_NODE = Toolchain(
    name="npm",
    family=NODE,
    signs=("package.json",),
    manifests=("package.json", ".npmrc", "patches/*.patch"),
    locks={
        "package-lock.json": "npm install --package-lock-only",
        "npm-shrinkwrap.json": "npm install --package-lock-only",
    },
    installed=("node_modules",),
    programs=("npm", "npx", "node"),
    recipe=node.npm,
)

TOOLCHAINS = (
    replace(
        _PYTHON,
        name="uv",
        signs=("uv.lock",),
        manifests=("pyproject.toml", "uv.toml", "setup.py", "setup.cfg", ".python-version"),
        locks={"uv.lock": "uv lock"},
        programs=("uv", "uvx"),
        places=("UV_PROJECT_ENVIRONMENT",),
        installing={"UV_PROJECT_ENVIRONMENT": None},
        recipe=python.uv,
    ),
    replace(
        _PYTHON,
        name="Poetry",
        signs=("poetry.lock",),
        manifests=("pyproject.toml", "poetry.toml", "setup.py", "setup.cfg", ".python-version"),
        locks={"poetry.lock": "poetry lock"},
        programs=("poetry",),
        places=("POETRY_VIRTUALENVS_PATH",),
        shares=lambda _: ["POETRY_VIRTUALENVS_PATH"],
        installing={"POETRY_VIRTUALENVS_IN_PROJECT": "true", "POETRY_VIRTUALENVS_CREATE": "true", "CONDA_PREFIX": None},
        recipe=python.poetry,
    ),
    replace(
        _PYTHON,
        name="PDM",
        signs=("pdm.lock",),
        locks={"pdm.lock": "pdm lock --update-reuse"},
        programs=("pdm",),
        recipe=None,
        suggestion="pdm sync",
    ),
    replace(
        _PYTHON,
        name="Pipenv",
        signs=("Pipfile",),
        manifests=("Pipfile", "Pipfile.lock"),
        programs=("pipenv",),
        installing={"PIPENV_VENV_IN_PROJECT": "1"},
        recipe=None,
        suggestion="pipenv sync --dev",
    ),
    _PYTHON,
    replace(
        _NODE,
        name="pnpm",
        signs=("pnpm-lock.yaml", "pnpm-workspace.yaml"),
        manifests=(*_NODE.manifests, "pnpm-workspace.yaml", ".pnpmfile.cjs"),
        locks={"pnpm-lock.yaml": "pnpm install --lockfile-only"},
        programs=("pnpm",),
        recipe=node.pnpm,
    ),
    replace(
        _NODE,
        name="Yarn",
        signs=("yarn.lock",),
        manifests=(*_NODE.manifests, ".yarnrc", ".yarnrc.yml"),
        locks={"yarn.lock": "yarn install"},
        installed=("node_modules", ".pnp.cjs", ".pnp.loader.mjs", ".yarn/unplugged", ".yarn/install-state.gz"),
        programs=("yarn",),
        recipe=node.yarn,
    ),
    replace(
        _NODE,
        name="Bun",
        signs=("bun.lock", "bun.lockb"),
        locks={"bun.lock": "bun install --lockfile-only", "bun.lockb": "bun install"},
        programs=("bun", "bunx"),
        recipe=None,
        suggestion="bun install --frozen-lockfile",
    ),
    _NODE,
    Toolchain(
        name="Cargo",
        family="rust",
        signs=("Cargo.toml",),
        manifests=("Cargo.toml",),
        locks={"Cargo.lock": "cargo update --workspace"},
        built=("target",),
        programs=("cargo",),
        places=("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"),
        shares=compiled.cargo_shares,
        recipe=compiled.cargo,
    ),
    Toolchain(
        name="Go",
        family="go",
        signs=("go.work", "go.mod"),
        manifests=("go.mod", "go.work", "go.work.sum"),
        locks={"go.sum": "go mod tidy"},
        programs=("go",),
        recipe=compiled.go,
    ),
    Toolchain(
        name="Bundler",
        family="ruby",
        signs=("Gemfile",),
        manifests=("Gemfile", "*.gemspec"),
        locks={"Gemfile.lock": "bundle lock"},
        installed=("vendor/bundle",),
        programs=("bundle",),
        suggestion="BUNDLE_PATH=vendor/bundle bundle install",
    ),
    Toolchain(
        name="Composer",
        family="php",
        signs=("composer.json",),
        manifests=("composer.json",),
        locks={"composer.lock": "composer update --lock"},
        installed=("vendor",),
        programs=("composer",),
        suggestion="composer install",
    ),
)


def of_family(family: str) -> list[Toolchain]:
    return [toolchain for toolchain in TOOLCHAINS if toolchain.family == family]
