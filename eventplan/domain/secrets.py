"""Which variables are secret, and finding their values where they must not be."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec import to_builtins

from eventplan.domain.errors import ValidationError
from eventplan.domain.work import ForgeKind, Settings, Spec

# They can write to a forge, or act through the page. No command gets one unless `secrets` names it.
TOKEN_VARIABLES = (
    *(kind.token_variable for kind in ForgeKind),
    "EVENTPLAN_TOKEN",
    "GH_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
    "GITLAB_ACCESS_TOKEN",
    "GL_TOKEN",
    "CI_JOB_TOKEN",
    # GitLab's runners put the job's token in these too.
    "CI_REPOSITORY_URL",
    "CI_REGISTRY_PASSWORD",
    "CI_DEPENDENCY_PROXY_PASSWORD",
    "GITEA_SERVER_TOKEN",
    "FORGEJO_TOKEN",
)
# A shorter value, such as "true", would be found everywhere.
MIN_SECRET_BYTES = 6


class Sighting(NamedTuple):
    name: str
    start: int
    size: int


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for item in value.values():
            yield from _texts(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)


AN_ANSWER = "the answer"


class Secrets(dict[bytes, str]):
    """Each secret value, with the name of its variable."""

    def add(self, name: str, value: str) -> None:
        raw = value.strip().encode(errors="surrogateescape")
        if len(raw) >= MIN_SECRET_BYTES:
            self[raw] = name

    def sightings(self, chunks: Iterable[bytes]) -> list[Sighting]:
        """The first place of each value in a stream."""
        overlap = max(map(len, self), default=0)
        found: dict[bytes, Sighting] = {}
        window = b""
        offset = 0
        for chunk in chunks:
            kept = window[-overlap:]
            offset += len(window) - len(kept)
            window = kept + chunk
            for value in self.keys() - found.keys():
                if value in window:
                    found[value] = Sighting(self[value], offset + window.index(value), len(value))
        return sorted(found.values())

    def named_in(self, thing: object) -> str | None:
        """The variable whose value some text of a struct, a list or a table holds."""
        if not self:
            return None
        text = "\0".join(_texts(to_builtins(thing)))
        for value, name in self.items():
            if value.decode(errors="surrogateescape") in text:
                return name
        return None

    def masked(self, text: str) -> str:
        for value in sorted(self, key=len, reverse=True):
            text = text.replace(value.decode(errors="surrogateescape"), "***")
        return text

    def keep_out_of_the_log(self, thing: object, what: str) -> None:
        if name := self.named_in(thing):
            if what == AN_ANSWER:
                hint = "name its variable instead. An agent has those that are in its subplan's `secrets`."
                raise ValidationError(f"{what} holds the value of {name}, which would be logged", hint)
            hint = f"let the command read it from its environment: write '${name}' in single quotes."
            if name in TOKEN_VARIABLES:
                hint += f' Name it in the plan too: secrets = ["{name}"].'
            raise ValidationError(f"{what} holds the value of {name}, which would be logged", hint)


def secret_names(settings: Settings, specs: Iterable[Spec]) -> set[str]:
    return {*TOKEN_VARIABLES, *settings.secrets, *(name for spec in specs for name in spec.secrets)}


def secrets_of(settings: Settings, specs: Iterable[Spec], environment: Mapping[str, str]) -> Secrets:
    secrets = Secrets()
    for name in (*TOKEN_VARIABLES, *settings.secrets):
        secrets.add(name, environment.get(name, ""))
        secrets.add(name, settings.env.get(name, ""))
    for spec in specs:
        for name in spec.secrets:
            secrets.add(name, environment.get(name, ""))
        if spec.env:
            for name in spec.env.keys() & {*settings.secrets, *spec.secrets}:
                secrets.add(name, spec.env[name])
    return secrets
