"""The page as one document, which needs no other file."""

import base64
import json
import secrets
from hashlib import sha256
from importlib.resources import files

from eventplan.domain.ids import Record

_VENDORED = {"preact": "vendor/preact.mjs", "preact/hooks": "vendor/hooks.mjs"}


def resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _modules() -> str:
    """An import map that holds the modules themselves."""
    names = sorted(one.name for one in files(__package__).joinpath("scripts").iterdir())
    paths = _VENDORED | {f"page/{name.removesuffix('.js')}": f"scripts/{name}" for name in names}
    encoded = {name: base64.b64encode(resource(path).encode()).decode() for name, path in paths.items()}
    return json.dumps({"imports": {name: f"data:text/javascript;base64,{text}" for name, text in encoded.items()}})


def _digest(text: str) -> str:
    return base64.b64encode(sha256(text.encode()).digest()).decode()


def page(embedded: Record | None = None) -> str:
    """Its policy lets only its own scripts run."""
    style = resource("page.css")
    data = json.dumps(embedded).replace("<", "\\u003c")
    nonce = secrets.token_hex()
    sources = f"connect-src 'self'; img-src data:; style-src 'sha256-{_digest(style)}'; script-src 'nonce-{nonce}'"
    policy = f"default-src 'none'; {sources}"
    return resource("page.html").format(policy=policy, style=style, modules=_modules(), data=data, nonce=nonce)
