"""Hiding the values of secrets in what a command prints."""

import os
import re
from collections.abc import Iterable
from typing import Any

MASK = b"***"


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        # Longest first, so that a secret which begins with another is hidden whole.
        self._secrets = sorted({os.fsencode(secret) for secret in secrets if secret}, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Mask a piece of a stream. An ending that might begin a secret is held back for the next piece."""
        if not self._secrets:
            return data
        data = self._held + data
        starts = range(max(len(data) - len(self._secrets[0]) + 1, 0), len(data))
        open_ends = [start for start in starts if self._begins_secret(data[start:])]
        pieces = []
        done = 0
        for match in self._pattern.finditer(data):
            if any(done <= start <= match.start() for start in open_ends):
                break
            pieces += [data[done : match.start()], MASK]
            done = match.end()
        cut = next((start for start in open_ends if start >= done), len(data))
        self._held = data[cut:]
        return b"".join([*pieces, data[done:cut]])

    def _begins_secret(self, ending: bytes) -> bool:
        return any(len(secret) > len(ending) and secret.startswith(ending) for secret in self._secrets)

    def finish(self) -> bytes:
        held = self._held
        self._held = b""
        return self._pattern.sub(MASK, held) if held else b""

    def mask(self, value: Any) -> Any:
        """Mask the text in a JSON value."""
        if isinstance(value, dict):
            return {key: self.mask(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mask(item) for item in value]
        if isinstance(value, str):
            for secret in self._secrets:
                value = value.replace(os.fsdecode(secret), MASK.decode())
        return value
