"""Running the git program."""

import os
import re
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from eventplan.domain.errors import ConfigurationError, EventplanError

# What `git rev-parse --local-env-vars` lists, and a few more. A hook sets these to point at the user's repository.
_REPOSITORY_VARIABLES = frozenset(
    f"GIT_{name}"
    for name in (
        *("DIR", "WORK_TREE", "IMPLICIT_WORK_TREE", "COMMON_DIR", "INDEX_FILE", "PREFIX", "INTERNAL_SUPER_PREFIX"),
        *("OBJECT_DIRECTORY", "ALTERNATE_OBJECT_DIRECTORIES", "QUARANTINE_PATH", "SHALLOW_FILE", "GRAFT_FILE"),
        *("CONFIG", "NAMESPACE", "NO_REPLACE_OBJECTS", "REPLACE_REF_BASE"),
    )
)
# These change the form of what git prints or takes, which is eventplan's to choose.
_FORM_VARIABLES = re.compile(r"GIT_(EXTERNAL_DIFF.*|DIFF_OPTS|.*_PATHSPECS|TRACE.*|REDIRECT_.*|ATTR_SOURCE)")
_NO_CONFIG = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "XDG_CONFIG_HOME": os.devnull,
}


def clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


@cache
def _is_passed_on(name: str) -> bool:
    return name not in _REPOSITORY_VARIABLES and not _FORM_VARIABLES.fullmatch(name)


def git_environment(cwd: Path, hermetic: bool) -> dict[str, str]:
    if not hermetic:
        return {name: value for name, value in os.environ.items() if _is_passed_on(name)}
    kept = {name: value for name, value in os.environ.items() if name == "GIT_EXEC_PATH" or name[:4] != "GIT_"}
    # A scratch folder may lie inside some repository, whose config must not count either.
    return kept | _NO_CONFIG | {"GIT_CEILING_DIRECTORIES": os.path.dirname(os.path.realpath(cwd))}


def run_git(
    cwd: Path,
    *arguments: str,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    hermetic: bool = False,
    attended: bool = False,
) -> subprocess.CompletedProcess[bytes]:
    """`hermetic` is for work on the store, whose results must be the same whatever the user has set.

    With `attended` it keeps the terminal, so that ssh and gpg can ask for a passphrase.
    """
    environment = {**git_environment(cwd, hermetic), "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C", **(env or {})}
    command = ["git", "-C", str(cwd), *arguments]
    try:
        # In its own session, so that Ctrl-C reaches the runner alone and is not taken for a failure of git's.
        return subprocess.run(
            command, input=stdin, capture_output=True, env=environment, start_new_session=not attended
        )
    except FileNotFoundError:
        raise ConfigurationError("git is not installed", "install git 2.38 or later.") from None


def git(
    cwd: Path, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, hermetic: bool = False
) -> bytes:
    done = run_git(cwd, *arguments, stdin=stdin, env=env, hermetic=hermetic)
    if done.returncode:
        raise EventplanError(f"git failed in {cwd}: {os.fsdecode(done.stderr).strip()}")
    return done.stdout


def split(output: bytes) -> list[str]:
    """The records of `-z` output."""
    return os.fsdecode(output).split("\0")[:-1]


def commits_between(root: Path, old: str, new: str) -> int:
    """How many commits `new` has that `old` lacks; 0 if either is unknown here."""
    return int(run_git(root, "rev-list", "--count", "--end-of-options", f"{old}..{new}", "--").stdout or 0)


def make_repository(folder: Path) -> None:
    """The least that git accepts as a repository, without the cost of starting it."""
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    for name in ("objects/info", "refs", "info"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "HEAD").write_text("ref: refs/heads/main\n")
