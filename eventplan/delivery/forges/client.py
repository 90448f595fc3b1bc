"""A forge's JSON API over HTTP: its token, retries, pages and errors."""

import logging
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

import msgspec
import requests
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry

from eventplan.delivery.forges.pace import Pace
from eventplan.delivery.forges.records import ForgeError
from eventplan.domain.errors import ConfigurationError

T = TypeVar("T")
TIMEOUT_SECONDS = 60
PAGE_ITEMS = 100


class _Retry(Retry):
    """A request that a rate limit refused was not carried out, so even a POST is safe to send again."""

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        limited = status_code == 429 or (status_code == 403 and has_retry_after)
        return limited or super().is_retry(method, status_code, has_retry_after)

    def sleep_for_retry(self, response: BaseHTTPResponse) -> bool:
        if seconds := self.get_retry_after(response):
            logging.getLogger("eventplan").warning("The forge asks for a pause of %.0f s.", seconds)
        return super().sleep_for_retry(response)


class Client:
    def __init__(self, api: str, token: str, variable: str, headers: dict[str, str]) -> None:
        self._api = api
        self._token = token
        self._variable = variable
        # For reading and for writing. A client that has them is one of many, and also waits for a new hour's quota.
        self.paces: tuple[Pace, Pace] | None = None
        self._session = requests.Session()
        self._session.headers.update({"User-Agent": "eventplan", "Accept": "application/json", **headers})
        # As `auth`, so that a .netrc does not replace it. requests drops it on a redirect to another host.
        self._session.auth = self._authorise
        retry = _Retry(
            8,
            connect=2,
            other=0,
            status_forcelist=(502, 503, 504),
            backoff_factor=0.5,
            backoff_max=60,
            raise_on_status=False,
        )
        self._session.mount(api, HTTPAdapter(max_retries=retry))

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def close(self) -> None:
        self._session.close()

    def send(self, method: str, path: str, body: object = None, **query: str | int) -> requests.Response:
        if self.paces:
            reading, writing = self.paces
            pace = reading if method == "GET" else writing
            pace.wait_for_turn()
        try:
            answer = self._session.request(method, self._api + path, params=query, json=body, timeout=TIMEOUT_SECONDS)
        except requests.RequestException as error:
            why = str(getattr(next(iter(error.args), None), "reason", error)).rpartition(": ")[2]
            raise ForgeError(f"no answer from {self._api}: {why}", "check the address, then try again.") from None
        if answer.ok:
            return answer
        status = answer.status_code
        words = _complaint(answer).replace(self._token, "***")
        if status == 401:
            raise ConfigurationError(f"{self._api} does not accept {self._variable}: {words}", "make a new token.")
        hint = f"give {self._variable} that permission." if status == 403 else "mend that, then try again."
        reset = answer.headers.get("x-ratelimit-reset")
        if answer.headers.get("x-ratelimit-remaining") == "0" and reset:
            pause = int(reset) + 1 - time.time() if self.paces else 0
            if 0 < pause <= 3601:
                logging.getLogger("eventplan").warning("The forge's rate limit is used up. Pausing for %.0f s.", pause)
                time.sleep(pause)
                return self.send(method, path, body, **query)
            hint = f"the rate limit is used up. Try again after {time.ctime(int(reset))}."
            status = 429
        raise ForgeError(f"the forge refused {method} {path} with {answer.status_code}: {words}", hint, status)

    def read(self, answer: requests.Response, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(answer.content, type=shape)
        except msgspec.DecodeError as error:
            raise ForgeError(f"{self._api} does not answer as that forge does: {error}", "check its URL.") from None

    def call(self, shape: type[T], method: str, path: str, body: object = None, **query: str | int) -> T:
        return self.read(self.send(method, path, body, **query), shape)

    def optional(self, read: Callable[[], T]) -> T | None:
        """None where the forge lacks the feature, or the token may not see it."""
        try:
            return read()
        except ForgeError as error:
            if error.status not in (403, 404) or "rate limit" in str(error).lower():
                raise
            return None

    def pages(self, shape: type[list[T]], path: str, **query: Any) -> Iterator[T]:
        """Every item, however few the forge puts on a page. Of a link, only the query is used."""
        for page in self.each_page(shape, path, **query):
            yield from page

    def each_page(self, shape: type[T], path: str, **query: Any) -> Iterator[T]:
        while True:
            yield self.read(answer := self.send("GET", path, **query), shape)
            if following := answer.links.get("next"):
                query |= dict(parse_qsl(urlsplit(following["url"]).query))
            elif page := answer.headers.get("x-next-page"):
                query["page"] = page
            else:
                return


def _complaint(answer: requests.Response) -> str:
    try:
        found = answer.json()
    except ValueError:
        return answer.reason
    keys = "message", "error", "error_description", "errors"
    parts = [found.get(key) for key in keys] if isinstance(found, dict) else [found]
    items = []
    for part in filter(None, parts):
        if isinstance(part, list):
            items.extend(part)
        else:
            items.append(part)
    return "; ".join(str(item.get("message", item) if isinstance(item, dict) else item) for item in items)[:400]
