"""Which forge a repository is on, and under what name."""

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from eventplan.delivery.remote import Address
from eventplan.domain.errors import ConfigurationError, ValidationError, missing_extra
from eventplan.domain.work import ForgeKind

if TYPE_CHECKING:
    from eventplan.delivery.forges.base import Forge

_PUBLIC = {ForgeKind.GITHUB: "github.com", ForgeKind.GITLAB: "gitlab.com"}
_HOW = "give --forge KIND and --forge-url URL, or set EVENTPLAN_FORGE and EVENTPLAN_FORGE_URL."


class Site(NamedTuple):
    kind: ForgeKind
    url: str

    @classmethod
    def choose(cls, kind: str | None, url: str | None, addresses: list[Address]) -> "Site":
        """By the flags, else by the variables, else by a remote's host."""
        kind, url = kind or os.environ.get("EVENTPLAN_FORGE"), url or os.environ.get("EVENTPLAN_FORGE_URL")
        given = Address.of(url.strip()) if url else None
        if given and not (given.site and given.host):
            raise ValidationError("the forge's URL must begin with https:// or http://", _HOW)
        hosted = [given] if given else [address for address in addresses if address.host]
        public = next((one for one, host in _PUBLIC.items() for address in hosted if address.host == host), None)
        if (kind := kind.strip().lower().replace("forgejo", "gitea") if kind else public) is None:
            where = f"which forge {hosted[0].host} is" if hosted else "which forge to use"
            raise ConfigurationError(f"cannot tell {where}", _HOW)
        if kind not in list(ForgeKind):
            raise ValidationError(f'unknown forge "{kind}"', "use github, gitlab or gitea.")
        if given:
            return cls(ForgeKind(kind), f"{given.site}/{given.path}".rstrip("/"))
        if public and public != kind:  # or one forge would be sent another's token
            raise ConfigurationError(f"the remote is on {_PUBLIC[public]}, which is not {kind}", _HOW)
        if public or (not addresses and kind in _PUBLIC):
            return cls(ForgeKind(kind), f"https://{_PUBLIC[ForgeKind(kind)]}")
        if not hosted:
            raise ConfigurationError("cannot tell the forge's address", _HOW)
        return cls(ForgeKind(kind), hosted[0].site or f"https://{hosted[0].host}")

    def repository_at(self, addresses: list[Address]) -> str:
        own = Address.of(self.url)
        address = min(addresses, key=lambda one: (one.host != own.host, one.host is None))
        # Only GitLab has groups within groups.
        if self.kind is ForgeKind.GITLAB and address.host:
            return address.path.removeprefix(f"{own.path}/")
        return "/".join(address.path.split("/")[-2:])

    def connect(self, paced: bool = False) -> "Forge":
        if not find_spec("requests"):
            raise missing_extra("forges", "Talking to a forge")
        from eventplan.delivery.forges import gitea, github, gitlab

        variable = self.kind.token_variable
        if not (token := os.environ.get(variable, "").strip()):
            hint = f"set it to a token of {self.url} that may push and open pull requests."
            raise ConfigurationError(f"{variable} is not set", hint)
        if not (token.isascii() and token.isprintable()) or " " in token:
            raise ConfigurationError(f"{variable} holds a character that no token has", "paste it again.")
        forges: list[type[Forge]] = [github.GitHub, gitlab.GitLab, gitea.Gitea]
        return next(forge for forge in forges if forge.kind is self.kind)(self.url, token, paced)
