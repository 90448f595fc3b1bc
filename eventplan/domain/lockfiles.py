"""Well-known lock files, and what makes each again."""

import json
import shlex

LOCK_FILES = {
    "package-lock.json": "npm install --package-lock-only",
    "pnpm-lock.yaml": "pnpm install --lockfile-only",
    "yarn.lock": "yarn install",
    "uv.lock": "uv lock",
    "poetry.lock": "poetry lock",
    "Cargo.lock": "cargo update --workspace",
    "go.sum": "go mod tidy",
    "Gemfile.lock": "bundle lock",
    "composer.lock": "composer update --lock",
}


def regenerate_table(path: str) -> str | None:
    """The lines for a plan file."""
    folder, _, name = path.rpartition("/")
    if name not in LOCK_FILES:
        return None
    run = f"cd {shlex.quote(folder)} && " * bool(folder) + LOCK_FILES[name]
    return f"[[regenerate]]\npaths = [{json.dumps(f'/{path}')}]\nrun = {json.dumps(run)}\n"
