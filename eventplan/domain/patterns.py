"""Patterns in gitignore's syntax, as in `protect`, `writes`, `inputs` and `include`."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial

from eventplan.domain.failure import Failure, FailureKind

_refusal = partial(Failure.because, FailureKind.INVALID)


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    return _compile(tuple(patterns))


@lru_cache(maxsize=256)
def _compile(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    import pathspec

    spec = pathspec.GitIgnoreSpec.from_lines(patterns)
    # To a regular expression's ".", a newline ends the name; to git it is one more character.
    return lambda path: spec.match_file(path.replace("\n", "\x01"))


def forbidden(paths: Iterable[str], protect: list[list[str]], writes: list[list[str]]) -> Failure | None:
    """Name the first changed path that a `protect` list covers, or that a `writes` list does not."""
    for path in paths:
        for patterns in protect:
            if matcher(patterns)(path):
                return _refusal(f"changed {path}, which an invariant protects ({', '.join(patterns)})")
        for patterns in writes:
            if not matcher(patterns)(path):
                return _refusal(f"changed {path}, which is outside `writes` ({', '.join(patterns)})")
    return None
