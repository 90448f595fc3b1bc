"""A forge's JSON API over HTTP: its token, retries, limits, pages and errors."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec
import requests
from requests.utils import parse_header_links
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from eventplan.delivery.forges.answers import HEADERS, Answers, Reply
from eventplan.delivery.forges.connections import connections_to
from eventplan.delivery.forges.pace import Pace, gate_at
from eventplan.delivery.forges.records import ForgeError
from eventplan.domain.effects import PauseError
from eventplan.domain.errors import ConfigurationError
from eventplan.domain.secrets import MIN_SECRET_BYTES

T = TypeVar("T")
TIMEOUT_SECONDS = 60
PAGE_ITEMS = 100
# For a limit that does not say how long it lasts. It doubles each time.
FIRST_PAUSE_SECONDS = 60.0
MAX_PAUSE_SECONDS = 3601
MAX_STRIKES = 8
# A shorter pause is not worth asking a whole question again for.
TIMER_SECONDS = 5.0
MAX_LOG_BYTES = 64 << 20
_log = logging.getLogger("eventplan")


class Client:
    def __init__(self, api: str, token: str, variable: str, headers: dict[str, str]) -> None:
        self.api = api
        self._token = token
        self._variable = variable
        self._gate = gate_at(api)
        # For reading and for writing. A client that has them is one of many, and also waits for a new hour's quota.
        self.paces: tuple[Pace, Pace] | None = None
        # Whether its caller can wait on a timer, and so is to get a PauseError in place of a long sleep.
        self.has_a_timer = False
        self._answers = Answers(token)
        self._read: dict[str, Reply] | None = None
        self._stamp: str | None = None
        self._may_use_stamps = False
        self._session = requests.Session()
        self._session.headers.update({"User-Agent": "eventplan", "Accept": "application/json", **headers})
        # As `auth`, so that a .netrc does not replace it. requests drops it on a redirect to another host.
        self._session.auth = self._authorise
        self._connections = connections_to(api)
        self._connections.join(self)
        self._session.mount(api, self._connections)

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def close(self) -> None:
        self._session.adapters.pop(self.api, None)
        self._session.close()
        self._connections.leave(self)

    @contextmanager
    def one_look(self, thrifty: bool) -> Iterator[None]:
        """Nothing is read twice. If `thrifty`, nor is what a stamp shows to be as it was."""
        self._read = {}
        self._may_use_stamps = thrifty
        try:
            yield
        finally:
            self._read = None
            self._may_use_stamps = False

    def look_again(self) -> None:
        if self._read:
            self._read.clear()

    @contextmanager
    def unless_changed(self, stamp: str | None) -> Iterator[None]:
        """What is read within cannot have changed while the stamp is the same."""
        outer = self._stamp
        self._stamp = stamp if self._may_use_stamps else None
        try:
            yield
        finally:
            self._stamp = outer

    def send(self, method: str, path: str, body: object = None, **query: str | int) -> Reply:
        address = self.api + path + (f"?{urlencode(query)}" if query else "")
        if method != "GET":
            self.look_again()
            return self._reply(self._request(method, path, address, json=body))
        if self._read is None:
            return self._reply(self._request(method, path, address))
        if address not in self._read:
            self._read[address] = self._get_if_changed(path, address)
        return self._read[address]

    def _get_if_changed(self, path: str, address: str) -> Reply:
        kept = self._answers.get(address)
        if kept and self._stamp and kept.stamp == self._stamp:
            return kept
        etag = kept.headers.get("etag") if kept else None
        reply = self._reply(self._request("GET", path, address, headers={"If-None-Match": etag} if etag else {}))
        reply.stamp = self._stamp
        if kept and reply.status == 304:
            reply = Reply(kept.status, kept.headers | reply.headers, kept.content)
            reply.stamp = self._stamp or kept.stamp
        if reply.stamp or "etag" in reply.headers:
            self._answers.put(address, reply)
        return reply

    def _reply(self, answer: requests.Response) -> Reply:
        """Someone may have pasted the token into a comment."""
        headers = {name: answer.headers[name] for name in HEADERS if name in answer.headers}
        is_telling = len(self._token) >= MIN_SECRET_BYTES
        content = answer.content.replace(self._token.encode(), b"***") if is_telling else answer.content
        return Reply(answer.status_code, headers, content)

    def _request(self, method: str, path: str, address: str, **options: Any) -> requests.Response:
        while True:
            self._wait_for_a_turn(method)
            try:
                answer = self._session.request(method, address, timeout=TIMEOUT_SECONDS, **options)
            except requests.RequestException as error:
                self._connections.forget_certificates()  # the user may now install the one that is missing
                why = str(getattr(next(iter(error.args), None), "reason", error)).rpartition(": ")[2]
                raise ForgeError(f"no answer from {self.api}: {why}", "check the address, then try again.") from None
            if answer.ok:
                self._gate.strikes = 0
                return answer
            # A request that a rate limit refused was not carried out, so even a POST is safe to send again.
            pause = self._pause_asked_for(answer)
            if pause is None or not self._is_worth_waiting(answer, pause):
                raise self._refusal(method, path, answer, pause)
            if pause:
                _log.warning("The forge asks for a pause of %.0f s.", pause)
            self._gate.shut(pause)

    def _wait_for_a_turn(self, method: str) -> None:
        pace = self.paces and self.paces[method != "GET"]
        while seconds := self._gate.seconds_left or (pace.take_turn() if pace else 0):
            if seconds > TIMER_SECONDS and not self._gate.seconds_left:
                _log.warning("Pausing for %.0f s, to keep within the forge's limits.", seconds)
            if seconds > TIMER_SECONDS and self.has_a_timer:
                raise PauseError(seconds)
            time.sleep(seconds)

    def _pause_asked_for(self, answer: requests.Response) -> float | None:
        if answer.status_code not in (403, 429):
            return None
        if after := answer.headers.get("retry-after"):
            try:
                return float(Retry().parse_retry_after(after))
            except InvalidHeader:
                return FIRST_PAUSE_SECONDS
        reset = answer.headers.get("x-ratelimit-reset", "")
        if _is_used_up(answer) and reset.isdecimal():
            return max(int(reset) + 1 - time.time(), 1)
        # GitHub's secondary limit has no code or header of its own.
        if answer.status_code == 429 or _is_used_up(answer) or "rate limit" in answer.text.lower():
            return FIRST_PAUSE_SECONDS * 2.0**self._gate.strikes
        return None

    def _is_worth_waiting(self, answer: requests.Response, pause: float) -> bool:
        if _is_used_up(answer) and not self.paces:
            return False
        return pause <= MAX_PAUSE_SECONDS and self._gate.strikes < MAX_STRIKES

    def _refusal(self, method: str, path: str, answer: requests.Response, pause: float | None) -> Exception:
        status = answer.status_code
        words = _complaint(answer).replace(self._token, "***")
        if status == 401:
            return ConfigurationError(f"{self.api} does not accept {self._variable}: {words}", "make a new token.")
        hint = f"give {self._variable} that permission." if status == 403 else "mend that, then try again."
        if pause is not None:
            hint = f"the rate limit is used up. Try again after {time.ctime(time.time() + pause)}."
            status = 429
        return ForgeError(f"the forge refused {method} {path} with {answer.status_code}: {words}", hint, status)

    def tail_of(self, path: str, size: int) -> str:
        """The end of a log. A redirect to another host is followed without the token."""
        tail = b""
        read = 0
        with self._request("GET", path, self.api + path, stream=True) as answer:
            try:
                for chunk in answer.iter_content(1 << 16):
                    tail = (tail + chunk)[-size:]
                    read += len(chunk)
                    if read > MAX_LOG_BYTES:
                        break
            except requests.RequestException as error:
                raise ForgeError(f"the log at {path} was cut short: {error}", "try again.") from None
        return tail.decode(errors="replace").replace(self._token, "***")

    def read(self, answer: Reply, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(answer.content, type=shape)
        except msgspec.DecodeError as error:
            raise ForgeError(f"{self.api} does not answer as that forge does: {error}", "check its URL.") from None

    def call(self, shape: type[T], method: str, path: str, body: object = None, **query: str | int) -> T:
        return self.read(self.send(method, path, body, **query), shape)

    def optional(self, read: Callable[[], T], about: str | None = None) -> T | None:
        """None where the forge lacks the feature, or the token may not see it. That is remembered `about` something."""
        note = f"{self.api} lacks {about}" if about and self._may_use_stamps else None
        if note and self._answers.get(note):
            return None
        try:
            return read()
        except ForgeError as error:
            if error.status not in (403, 404):
                raise
            if note:
                self._answers.put(note, Reply(error.status, {}, b""))
            return None

    def pages(self, shape: type[list[T]], path: str, **query: Any) -> Iterator[T]:
        """Every item, however few the forge puts on a page. Of a link, only the query is used."""
        for page in self.each_page(shape, path, **query):
            yield from page

    def each_page(self, shape: type[T], path: str, **query: Any) -> Iterator[T]:
        while True:
            answer = self.send("GET", path, **query)
            yield self.read(answer, shape)
            links = {link.get("rel"): link["url"] for link in parse_header_links(answer.headers.get("link", ""))}
            if "next" in links:
                query |= dict(parse_qsl(urlsplit(links["next"]).query))
            elif page := answer.headers.get("x-next-page"):
                query["page"] = page
            else:
                return


def _is_used_up(answer: requests.Response) -> bool:
    return answer.headers.get("x-ratelimit-remaining") == "0"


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
