"""Who owns a file, by a CODEOWNERS file as each forge reads it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern
from wcmatch import glob

from eventplan.domain.errors import ValidationError
from eventplan.domain.work import ForgeKind

# In the order in which each forge looks. Only the first that exists counts.
PLACES = {
    ForgeKind.GITHUB: (".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS"),
    ForgeKind.GITLAB: ("CODEOWNERS", "docs/CODEOWNERS", ".gitlab/CODEOWNERS"),
    ForgeKind.GITEA: ("CODEOWNERS", "docs/CODEOWNERS", ".gitea/CODEOWNERS"),
}
MAX_BYTES = 3_000_000
_OWNER = re.compile(r"@@?[\w.-]+(/[\w.-]+)*|[^@\s#]+@[^@\s]+\.\w+")
_PATTERN = re.compile(r"((?:\\.|\S)+)(.*)")
_SECTION = re.compile(r"\^?\[([^\]]+)\](?:\[\s*\d*\s*\])?(?:\s+(.*))?")
_GLOB = glob.GLOBSTAR | glob.DOTGLOB | glob.CASE | glob.FORCEUNIX


class _BrokenLineError(Exception):
    pass


class _Rule(NamedTuple):
    matches: Callable[[str], object]
    # All that it matches lies under this, or is this.
    folder: str
    owners: list[str]
    # Within one, the last rule that matches wins.
    section: object = None
    excludes: bool = False


def _fixed_part(pattern: str, special: str) -> str:
    """Of a pattern that begins at the root."""
    literal = re.split(f"[{re.escape(special)}]", pattern, maxsplit=1)[0]
    return pattern.strip("/") if literal == pattern else literal.rpartition("/")[0].strip("/")


def _split(line: str) -> tuple[str, str]:
    found = _PATTERN.match(line)
    assert found is not None
    return found[1], found[2]


def _github(line: str) -> _Rule:
    pattern, rest = _split(line)
    owners = rest.partition("#")[0].split()
    if pattern.startswith(("!", "\\#")):
        raise _BrokenLineError("GitHub's patterns have no `!` or `\\#`")
    if strange := next((word for word in owners if not _OWNER.fullmatch(word)), None):
        raise _BrokenLineError(f'"{strange}" is no @user, @organisation/team or email address')
    folder = _fixed_part(pattern, "*?\\") if "/" in pattern.rstrip("/") else ""
    # Brackets stand for themselves.
    pattern = re.sub(r"(?<!\\)[][]", r"\\\g<0>", pattern)
    # Unlike git's, `docs/*` does not reach into folders.
    if pattern.endswith("/*"):
        return _Rule(glob.compile(pattern.lstrip("/"), flags=_GLOB).match, folder, owners)
    return _Rule(GitIgnoreBasicPattern(pattern).match_file, folder, owners)


class _GitLab:
    def __init__(self) -> None:
        self._section = "codeowners"
        self._defaults: list[str] = []

    def __call__(self, line: str) -> _Rule | None:
        if heading := _SECTION.fullmatch(line):
            self._section = heading[1].strip().lower()
            self._defaults = list(filter(_OWNER.fullmatch, (heading[2] or "").split()))
            return None
        if line.startswith(("[", "^[")) and "]" not in line:
            raise _BrokenLineError("a section's name has no closing `]`")
        pattern, rest = _split(line)
        excludes = pattern.startswith("!")
        pattern = pattern.removeprefix("!")
        # GitLab also takes those that stand in a comment.
        owners = list(filter(_OWNER.fullmatch, re.split(r"[\s,#]+", rest)))
        if rest.partition("#")[0].strip() and not (owners or excludes):
            raise _BrokenLineError(f'"{rest.split()[0]}" is no @user, @group or email address')
        folder = _fixed_part(pattern, "*?[\\") if pattern.startswith("/") else ""
        whole = pattern[1:] if pattern.startswith("/") else f"**/{pattern}"
        whole += "**/*" if pattern.endswith("/") else ""
        return _Rule(glob.compile(whole, flags=_GLOB).match, folder, owners or self._defaults, self._section, excludes)


def _gitea(line: str) -> _Rule | None:
    """A backslash only keeps the next character from being special here, so an expression needs two."""
    uncommented = re.sub(r"(\\.)|#.*", r"\1", line)
    words = [re.sub(r"\\(.)", r"\1", word) for word in re.findall(r"(?:\\.|\S)+", uncommented)]
    if len(words) < 2:
        raise _BrokenLineError("it names no owner")
    pattern, *owners = words
    owners = [f"@{owner.removeprefix('@')}" for owner in owners]
    if strange := next((word for word in owners if not _OWNER.fullmatch(word)), None):
        raise _BrokenLineError(f'"{strange[1:]}" is no user or organisation/team')
    try:
        expression = re.compile(f"^{pattern.removeprefix('!')}$")
    except re.error as error:
        raise _BrokenLineError(
            f"Gitea's patterns are regular expressions, such as `src/.*`, and: {error.msg}"
        ) from None
    # Every line that matches counts.
    section = object()
    if pattern.startswith("!"):
        return _Rule(lambda path: not expression.search(path), "", owners, section)
    is_plain = not re.search(r"\||/[*?{]", pattern)
    return _Rule(expression.search, _fixed_part(pattern, ".*?+[({^$\\") if is_plain else "", owners, section)


class CodeOwners:
    def __init__(self, forge: ForgeKind, place: str, text: str) -> None:
        read = {ForgeKind.GITHUB: _github, ForgeKind.GITLAB: _GitLab(), ForgeKind.GITEA: _gitea}[forge]
        # By folder, or thousands of lines would each be tried on thousands of files.
        self._rules: defaultdict[str, list[tuple[int, _Rule]]] = defaultdict(list)
        for number, line in enumerate(map(str.strip, text.split("\n")), 1):
            try:
                rule = read(line) if line and not line.startswith("#") else None  # type: ignore[operator]
            except (_BrokenLineError, ValueError) as error:
                hint = "nothing was pushed. The forge would skip that line, so mend it on the base, then rebase."
                raise ValidationError(f"{place}, line {number}: {error}", hint) from None
            if rule:
                self._rules[rule.folder].append((number, rule))

    def _matching(self, path: str) -> Iterator[_Rule]:
        parts = path.split("/")
        folders = ("/".join(parts[:depth]) for depth in range(len(parts) + 1))
        rules = sorted(numbered for folder in folders for numbered in self._rules.get(folder, ()))
        return (rule for _, rule in rules if rule.matches(path))

    def of(self, path: str) -> list[str]:
        rules = list(self._matching(path))
        excluded = {rule.section for rule in rules if rule.excludes}
        last = {rule.section: rule for rule in rules if rule.section not in excluded}
        return sorted({owner for rule in last.values() for owner in rule.owners})


def read_codeowners(forge: ForgeKind, files: Mapping[str, bytes]) -> CodeOwners:
    place = next((place for place in PLACES[forge] if place in files), None)
    if place is None:
        hint = f'nothing was pushed. Add {" or ".join(PLACES[forge])} to the base and rebase, or split by "folder".'
        raise ValidationError(f"cannot split by owner: there is no CODEOWNERS file that {forge} reads", hint)
    if len(content := files[place]) > MAX_BYTES:
        raise ValidationError(f"{place} is past the limit of {MAX_BYTES:,} bytes", "join its lines by patterns.")
    try:
        return CodeOwners(forge, place, content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValidationError(f"{place} is not UTF-8", "save it so on the base, then rebase.") from None
