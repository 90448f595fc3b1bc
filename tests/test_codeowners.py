"""CODEOWNERS, as each forge reads it."""

import pytest

from eventplan import ValidationError
from eventplan.delivery.codeowners import read_codeowners
from eventplan.domain.work import ForgeKind

GITHUB, GITLAB, GITEA = (ForgeKind(name) for name in ("github", "gitlab", "gitea"))
FILES = {
    GITHUB: r"""
        # The last line that matches counts.
        *            @all
        *.js         @acme/js someone@example.com  # @not-this
        docs/*       @docs
        build/       @build
        /src/**/gen  @gen
        /src/free
        /[id]/       @id
        /my\ files/  @spaces
    """,
    GITLAB: r"""
        *            @all
        README.md    @readme # @also
        !/vendor/
        [Docs][2] @writers
        /docs/
        /docs/*.png  @artists
        ^[Code]
        lib/         @@maintainer @acme/code/lib
        [DOCS]
        /docs/old/   @archive
    """,
    GITEA: r"""
        .*\\.go      @go  # each line that matches counts
        src/.*       src @acme/src
        !src/.*      @outside
        my\ file     @spaces
        lib/?x       @optional
    """,
}
OWNERS = {
    GITHUB: {
        "a.txt": "@all",
        "deep/a.js": "@acme/js someone@example.com",
        "deep/a.JS": "@all",
        "docs/a.js": "@docs",
        "docs/deep/a": "@all",
        "x/docs/a": "@all",
        "x/build/y/a": "@build",
        "src/x/y/gen/a": "@gen",
        "src/free/a": "",
        "[id]/a": "@id",
        "i/a": "@all",
        "my files/a": "@spaces",
    },
    GITLAB: {
        ".hidden/a": "@all",
        "x/README.md": "@also @readme",
        "vendor/README.md": "",
        "docs/x/a.png": "@all @writers",
        "docs/a.png": "@all @artists",
        "docs/old/a": "@all @archive",
        "vendor/lib/x/a": "@@maintainer @acme/code/lib",
    },
    GITEA: {
        "src/a.go": "@acme/src @go @src",
        "ago": "@outside",
        "my file": "@outside @spaces",
        "libx": "@optional @outside",
    },
}


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize("forge", FILES)
def test_who_owns_what(forge, saved):
    owners = read_codeowners(forge, {"docs/CODEOWNERS": saved(FILES[forge]).encode()})
    assert {path: " ".join(owners.of(path)) for path in OWNERS[forge]} == OWNERS[forge]


@pytest.mark.parametrize(("forge", "owner"), [(GITHUB, "@github"), (GITLAB, "@root"), (GITEA, "@root")])
def test_only_the_first_place_counts(forge, owner):
    places = {"CODEOWNERS": "root", "docs/CODEOWNERS": "docs", f".{forge}/CODEOWNERS": forge}
    assert read_codeowners(forge, {place: f"a @{name}".encode() for place, name in places.items()}).of("a") == [owner]


@pytest.mark.parametrize(
    ("forge", "content", "words"),
    [
        (GITHUB, b"\n!a @x", "line 2"),
        (GITHUB, b"a x", "is no @user"),
        (GITLAB, b"[Docs @x", "no closing"),
        (GITLAB, b"a x", "is no @user"),
        (GITEA, b"*.go @x", "regular expressions"),
        (GITEA, b"a # @x", "names no owner"),
        (GITEA, "a @x".encode("utf-16"), "not UTF-8"),
        (GITHUB, b"#" * 3_000_001, "past the limit"),
    ],
    ids=lambda value: value[:12],
)
def test_a_broken_file_is_refused(forge, content, words):
    with pytest.raises(ValidationError, match=words):
        read_codeowners(forge, {"CODEOWNERS": content})
