"""Which forge a repository is on, and under what name."""

import os
import re
import shutil
import subprocess
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from eventplan.delivery.remote import Address
from eventplan.domain.errors import ConfigurationError, ValidationError, missing_extra
from eventplan.domain.work import ForgeKind

if TYPE_CHECKING:
    from eventplan.delivery.forges.base import Forge

_PUBLIC = {ForgeKind.GITHUB: "github.com", ForgeKind.GITLAB: "gitlab.com"}
_HOW = "give --forge KIND and --forge-url URL, or set EVENTPLAN_FORGE and EVENTPLAN_FORGE_URL."


def _kind_at(host: str) -> ForgeKind | None:
    if host in ("github.com", "ssh.github.com", "api.github.com") or host.endswith(".ghe.com"):
        return ForgeKind.GITHUB
    return ForgeKind.GITLAB if host in ("gitlab.com", "altssh.gitlab.com") else None


def _behind_ssh(address: Address) -> Address:
    """An alias in ssh's config is no host to send a token to."""
    if address.site or _kind_at(address.host or "") or not shutil.which("ssh"):
        return address
    asked = subprocess.run(["ssh", "-G", "--", address.host or ""], stdin=subprocess.DEVNULL, capture_output=True)
    real = re.search(r"(?m)^hostname (\S+)", os.fsdecode(asked.stdout))
    return address._replace(host=real[1].lower()) if real else address


class Site(NamedTuple):
    kind: ForgeKind
    url: str

    @classmethod
    def choose(cls, kind: str | None, url: str | None, addresses: list[Address]) -> "Site":
        """By the flags, else by the variables, else by a remote's host."""
        kind = kind or os.environ.get("EVENTPLAN_FORGE")
        url = url or os.environ.get("EVENTPLAN_FORGE_URL")
        given = Address.of(url.strip()) if url else None
        if given and not (given.site and given.host):
            raise ValidationError("the forge's URL must begin with https:// or http://", _HOW)
        hosted = [given] if given else [_behind_ssh(address) for address in addresses if address.host]
        public = next(filter(None, (_kind_at(address.host or "") for address in hosted)), None)
        if (kind := kind.strip().lower().replace("forgejo", "gitea") if kind else public) is None:
            where = f"which forge {hosted[0].host} is" if hosted else "which forge to use"
            raise ConfigurationError(f"cannot tell {where}", _HOW)
        if kind not in list(ForgeKind):
            raise ValidationError(f'unknown forge "{kind}"', "use github, gitlab or gitea.")
        if given:
            return cls(ForgeKind(kind), f"{given.site}/{given.path}".rstrip("/"))
        if public and public != kind:  # or one forge would be sent another's token
            raise ConfigurationError(f"the remote is on {_PUBLIC[public]}, which is not {kind}", _HOW)
        if tenant := next((one.host for one in hosted if (one.host or "").endswith(".ghe.com")), None):
            return cls(ForgeKind.GITHUB, f"https://{tenant}")
        if public or (not addresses and kind in _PUBLIC):
            return cls(ForgeKind(kind), f"https://{_PUBLIC[ForgeKind(kind)]}")
        if not hosted:
            raise ConfigurationError("cannot tell the forge's address", _HOW)
        if not (hosted[0].site or "." in (hosted[0].host or "")):
            raise ConfigurationError(f'cannot tell the forge\'s address: "{hosted[0].host}" may be an alias', _HOW)
        return cls(ForgeKind(kind), hosted[0].site or f"https://{hosted[0].host}")

    @property
    def web_url(self) -> str:
        """Where its repositories are, also if the API's address was given."""
        url = re.sub(r"/api/v\d$", "", self.url)
        return re.sub(r"(?<=^https://)api\.(?=github\.com$|[\w-]+\.ghe\.com$)", "", url)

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
