"""Which repositories a campaign is for: paths, URLs, a list in a file, or an organisation on a forge."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import wcmatch.fnmatch

from eventplan.delivery.forges.choosing import Site
from eventplan.delivery.forges.records import ForgeError, Listed
from eventplan.delivery.remote import Address
from eventplan.domain.campaigns import MAX_REPOSITORIES
from eventplan.domain.errors import ConfigurationError, ValidationError
from eventplan.domain.wording import some

_MAX_LIST_BYTES = 16 << 20
_MAX_COLUMNS = 20
_HEADER = re.compile(
    r"(?i)(full|clone|ssh|web|html|git)?[_-]?(repo|repos|repository|repositories|project|path|url|name)[a-z_]*"
)


class Place(NamedTuple):
    name: str
    url: str
    site: Site | None


@dataclass
class Found:
    # By where each is, so that two spellings of one repository count once.
    places: dict[object, Place] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    _names: set[str] = field(default_factory=set)

    def add(self, place: Place) -> None:
        address = Address.of(place.url)
        key = (
            (address.host, address.path.lower())
            if address.host
            else os.path.realpath(place.url.removeprefix("file://")).removesuffix("/.git")
        )
        if key not in self.places:
            self.places[key] = place = place._replace(name=place.url) if place.name in self._names else place
            self._names.add(place.name)
        if len(self.places) > MAX_REPOSITORIES:
            raise ValidationError(f"more than the limit of {MAX_REPOSITORIES:,} repositories", "split the campaign.")


def _web_url(site: Site) -> str:
    return re.sub(r"/api/v\d$", "", site.url).replace("https://api.github.com", "https://github.com")


def read_list(file: Path) -> Iterator[tuple[str, str]]:
    """The first column of each row, with where that is."""
    try:
        with file.open(encoding="utf-8-sig") as reader:
            text = reader.read(_MAX_LIST_BYTES + 1)
    except OSError as error:
        raise ValidationError(f"cannot read {file}: {error.strerror}", "check the path.") from None
    except UnicodeDecodeError:
        raise ValidationError(f"{file} is not UTF-8", "save the file as UTF-8.") from None
    if len(text) > _MAX_LIST_BYTES:
        raise ValidationError(f"{file} is past the limit of 16 MiB", "list one repository a line.")
    rows = [(number, re.sub(r"(^|\s)#.*", "", line).strip()) for number, line in enumerate(text.splitlines(), 1)]
    cells = [(number, _first_column(row, file.parent)) for number, row in rows if row.strip(",;")]
    if cells and _HEADER.fullmatch(cells[0][1]) and not os.path.exists(file.parent / cells[0][1]):
        del cells[0]
    return ((cell, f"{file}, line {number}") for number, cell in cells)


def _first_column(row: str, folder: Path) -> str:
    """A folder's name may hold a space or a comma, so the longest start that is a folder counts."""
    if quoted := re.match(r'"([^"]*)"', row):
        return quoted[1]
    starts = [row[: end.start()] for end in islice(re.finditer(r"\s*[,;]|\s+|$", row), _MAX_COLUMNS)]
    return next((one for one in reversed(starts) if os.path.exists(folder / os.path.expanduser(one))), starts[0])


def _place(given: str, folder: Path, forge: str | None, forge_url: str | None) -> Place:
    if not given or not given.isprintable():
        raise ValidationError(f"{given[:80]!r} is no path or URL", "give one repository a line, as UTF-8 text.")
    address = Address.of(given)
    path = folder / os.path.expanduser(given)
    if address.site and "@" in given.split("/")[2]:
        hint = "leave it out, and put the token in GITHUB_TOKEN, GITLAB_TOKEN or GITEA_TOKEN."
        raise ValidationError(
            f"the URL of {address.site}/{address.path} holds a credential, which would be logged", hint
        )
    if os.path.exists(path):
        return Place(given, str(path.resolve()), None)
    site = None
    with suppress(ConfigurationError):  # it can be run all the same, and `publish` will say what is missing
        site = Site.choose(forge, forge_url, [address] if address.host else [])
    if address.host or "://" in given:
        on_it = site and Address.of(_web_url(site)).host == address.host
        return Place(site.repository_at([address]), given, site) if site and on_it else Place(given, given, None)
    if site and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)+", given):
        return Place(address.path, f"{_web_url(site)}/{address.path}.git", site)
    return Place(given, os.path.abspath(path), None)


def named(given: Iterable[tuple[str, str | None]], folder: Path, forge: str | None, forge_url: str | None) -> Found:
    """Each comes with its place in a list, if it is from one. Relative paths count from `folder`."""
    found = Found()
    for one, line in given:
        try:
            place = _place(one, folder, forge, forge_url)
        except ValidationError as error:
            raise ValidationError(f"{line}: {error}" if line else str(error), error.hint) from None
        if line and place.url.startswith("/") and not os.path.exists(place.url):
            hint = "give a folder or a URL. For OWNER/NAME, add --forge KIND, and --forge-url for one of your own."
            raise ValidationError(f'{line}: "{one[:80]}" is no folder and no URL', hint)
        found.add(place)
    if forge or forge_url:
        _require_forge_used(found, "--forge" if forge else "--forge-url")
    return found


def _require_forge_used(found: Found, flag: str) -> None:
    """A list may mix repositories of that forge with others, so those are only pointed out."""
    elsewhere = [place.name for place in found.places.values() if place.site is None]
    if not elsewhere:
        return
    message = f"{flag} does nothing for {some(elsewhere)}: not on that forge"
    if len(elsewhere) == len(found.places):
        hint = "leave it out; or give --forge KIND --forge-url URL, with each repository's URL or OWNER/NAME there."
        raise ValidationError(message, hint)
    logging.getLogger("eventplan").warning("%s.", message)


def _listing(site: Site, owner: str) -> list[Listed]:
    forge = site.connect(paced=True)
    with closing(forge.client):
        for is_user in (False, True):
            try:
                return list(forge.repositories(owner, is_user))
            except ForgeError as error:
                if error.status != 404:
                    raise
    hint = f"check the name, and that {site.kind.token_variable} may see it."
    raise ValidationError(f'{site.url} shows no organisation or user "{owner}"', hint)


def of_organisation(
    owner: str, topic: str | None, match: str | None, forge: str | None, forge_url: str | None
) -> Found:
    site = Site.choose(forge, forge_url, [])
    found = Found()
    for one in sorted(_listing(site, owner), key=lambda one: one.name.lower()):
        names = one.name.lower(), one.name.lower().rpartition("/")[2]
        if topic and topic.lower() not in map(str.lower, one.topics):
            continue
        if match and not wcmatch.fnmatch.filter(names, match.lower(), flags=wcmatch.fnmatch.DOTMATCH):
            continue
        # Behind a proxy a forge may give another address than the one that has the token.
        url = f"{_web_url(site)}/{one.name}.git"
        if one.archived:
            found.skipped[one.name] = "archived"
        elif one.is_a_fork:
            found.skipped[one.name] = "a fork"
        else:
            found.add(
                Place(one.name, one.clone_url if one.clone_url and not Address.of(one.clone_url).site else url, site)
            )
    return found
