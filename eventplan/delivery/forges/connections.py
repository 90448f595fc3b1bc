"""Connections to a forge. A campaign's plans share them, or each would load the certificates and shake hands anew."""

import ssl
import threading
from functools import cache
from typing import Any
from weakref import WeakSet

from requests.adapters import HTTPAdapter
from urllib3 import Retry

# Past this many at once, urllib3 closes each after its use, with a warning.
_KEPT = 512


class Connections(HTTPAdapter):
    """Trusts the system's certificates too, which is where a company's own are."""

    def __init__(self) -> None:
        retry = Retry(
            8,
            connect=2,
            other=0,
            status_forcelist=(502, 503, 504),
            backoff_factor=0.5,
            backoff_max=60,
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        super().__init__(max_retries=retry, pool_maxsize=_KEPT)
        self._context: ssl.SSLContext | None = None
        self._users = WeakSet[object]()
        self._mutex = threading.Lock()

    def join(self, user: object) -> None:
        with self._mutex:
            self._close_if_unused()
            self._users.add(user)

    def leave(self, user: object) -> None:
        with self._mutex:
            self._users.discard(user)
            self._close_if_unused()

    def _close_if_unused(self) -> None:
        """One that lay idle until the next round of `sync` might be dead unnoticed."""
        if not self._users:
            self.close()
            self.forget_certificates()

    def forget_certificates(self) -> None:
        self._context = None

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, options = super().build_connection_pool_key_attributes(request, verify, cert)
        if host["scheme"] == "https" and verify is True:
            context = self._context or ssl.create_default_context()
            self._context = context
            options["ssl_context"] = context
        return host, options


@cache
def connections_to(api: str) -> Connections:
    return Connections()
