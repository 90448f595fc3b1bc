"""What a turn needs of ACP's library. The whole package builds a model of each message, which takes a second."""

import importlib.util
import sys

if _is_partial := "acp" not in sys.modules:
    _spec = importlib.util.find_spec("acp")
    assert _spec is not None
    sys.modules["acp"] = importlib.util.module_from_spec(_spec)

from acp.connection import Connection
from acp.exceptions import RequestError
from acp.meta import PROTOCOL_VERSION

if _is_partial:
    del sys.modules["acp"]

__all__ = ["PROTOCOL_VERSION", "Connection", "RequestError"]
