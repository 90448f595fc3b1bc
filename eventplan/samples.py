"""The files that `demo` writes."""

import json
import shlex
import sys
import tempfile
from pathlib import Path

from eventplan.vcs.disk import require_empty
from eventplan.vcs.git import git

_DEMO = {
    ".gitignore": "__pycache__/\n",
    "shop.py": '''\
def total(prices):
    """Add up the prices."""
    result = 0
    for price in prices:
        result = result + price
    return result


def label(name, price):
    """Describe one item."""
    return "%s: %s" % (name, price)
''',
    "test_shop.py": """\
import unittest

import shop


class ShopTest(unittest.TestCase):
    def test_total(self):
        self.assertEqual(shop.total([1, 2]), 3)

    def test_label(self):
        self.assertEqual(shop.label("tea", 4), "tea: 4")
""",
    "codemods.py": r"""import os
import re
import time
from pathlib import Path


def rewrite(pattern, replacement):
    print("Rewriting shop.py")
    time.sleep(1)  # long enough to watch
    file = Path("shop.py")
    file.write_text(re.sub(pattern, replacement, file.read_text(), flags=re.DOTALL))


def use_sum():
    rewrite(r"result = 0.*return result", "return sum(prices)")


def use_f_strings():
    rewrite(r'"%s: %s" % \((\w+), (\w+)\)', r'f"{\1}: {\2}"')


def write_docs():
    if os.environ["EVENTPLAN_ATTEMPT"] == "1":
        raise ConnectionError("the first attempt fails on purpose")
    names = re.findall(r"def (\w+)", Path("shop.py").read_text())
    Path("API.md").write_text("".join(f"- `{name}`\n" for name in names))
""",
    "eventplan.toml": '''\
name = "Modernise the shop"
definition_of_done = """
- Loops and formatting are modern
- The tests pass: `UNITTEST`
"""
checks = ["UNITTEST"]
invariants = [{ text = "Leave the tests alone", protect = ["test_*.py"] }]
max_retries = 1

[subplans.use-sum]
call = "codemods:use_sum"

[subplans.f-strings]
call = "codemods:use_f_strings"

[subplans.docs]
call = "codemods:write_docs"
needs = ["use-sum", "f-strings"]
''',
}


_CAMPAIGN = """\
name = "Use f-strings everywhere"
assets = ["codemods.py"]
checks = ["UNITTEST"]

[subplans.f-strings]
call = "codemods:use_f_strings"
"""
# How each repository's shop.py differs from the sample's: equal changes, another change, none, and one that breaks.
_SHOPS = {
    **dict.fromkeys(("tea", "coffee", "cocoa"), ("", "")),
    "bakery": ("name", "loaf"),
    "modern": ('"%s: %s" % (name, price)', 'f"{name}: {price}"'),
    "legacy": ('"%s: %s" % (name, price)', '"%s: %s" % (name, price)[:2]'),
}


def _commit(root: Path, files: dict[str, str]) -> None:
    root.mkdir(parents=True, exist_ok=True)
    tests = json.dumps(f"{shlex.quote(sys.executable)} -m unittest", ensure_ascii=False)[1:-1]
    for name, text in files.items():
        (root / name).write_text(text.replace("UNITTEST", tests))
    who = "-c", "user.name=eventplan", "-c", "user.email=eventplan@localhost"
    for command in (("init", "-b", "main"), ("add", "."), (*who, "commit", "-m", "A small shop")):
        git(root, *command, hermetic=True)


def write_demo(folder: Path | None, campaign: bool) -> Path:
    root = (folder or Path(tempfile.mkdtemp(prefix="eventplan-demo-"))).resolve()
    require_empty(root)
    if not campaign:
        _commit(root, _DEMO)
        return root
    listed = {"repositories.txt": "".join(f"shops/{name}\n" for name in _SHOPS), ".gitignore": "shops/\n"}
    _commit(root, {"eventplan.toml": _CAMPAIGN, "codemods.py": _DEMO["codemods.py"], **listed})
    for name, (old, new) in _SHOPS.items():
        shared = {file: _DEMO[file] for file in (".gitignore", "test_shop.py")}
        _commit(root / "shops" / name, shared | {"shop.py": _DEMO["shop.py"].replace(old, new)})
    return root
