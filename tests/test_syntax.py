"""Merging by syntax. A case is a file with a place, `@`, and what each side puts there."""

import json
import random
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventplan.vcs.merge.syntax.merging import merge_by_syntax
from tests.support import LONG

BOTH = [
    ("a.py", "import os\n@\n\ndef f():\n    pass\n", "import sys\n", "import re\n", "import re\nimport sys\n"),
    (
        "a.py",
        "def f():\n    pass\n@",
        "\n\n# Why.\ndef g():\n    pass\n",
        "\n\n@cache\ndef h():  # Note.\n    pass\n",
        None,
    ),
    (
        "a.py",
        "class A:\n    x = 1\n@",
        "\n    def g(self):\n        pass\n",
        "\n    def h(self):\n        pass\n",
        None,
    ),
    ("a.py", "class A:\n@    def f(s): ...\n", "    def g(s): ...\n", "    def h(s): ...\n", None),
    ("a.py", "from a import b@\n", ", d", ", c", ", c, d"),
    ("a.py", "from a import (\n    b,\n@)\n", "    c,  # noqa\n", "    d,\n", None),
    ("a.py", "# Licence.\n@import z\n", "import b\n", "import a\n", "import a\nimport b\n"),
    ("a.py", '__all__ = [@"z"]\nf(x)\n', '"a", ', '"b", ', None),
    ("a.js", "import a from 'a';\n@\nrun();\n", "import { b } from 'x';\n", "import { c } from 'x';\n", None),
    (
        "a.js",
        "describe('d', () => {\n  it('a', () => {});\n@});\n",
        "  it('b', () => {});\n",
        "  it('c', () => {});\n",
        None,
    ),
    ("a.ts", "interface A {\n  a: string;\n@}\n", "  b: number;\n", "  c(): void;\n", None),
    ("a.tsx", "export const a = <b />;\n@", "export function c() {}\n", "export type D = 1;\n", None),
    ("a.go", 'package p\n\nimport (\n\t"a"\n@)\n', '\t"b"\n', '\t"c"\n', None),
    ("a.go", "package p\n\nfunc a() {}\n@", "\n// B does.\nfunc (t *T) B() {}\n", "\nfunc (u U) B() {}\n", None),
    ("a.rs", "use a::{b@};\n", ", c", ", d", None),
    (
        "a.rs",
        "mod tests {\n    fn a() {}\n@}\n",
        "\n    #[test]\n    fn b() {}\n",
        "\n    #[test]\n    fn c() {}\n",
        None,
    ),
    ("A.java", "class A {\n  int a;\n@}\n", "\n  /** B. */\n  void b() {}\n", "\n  @Test\n  void c() {}\n", None),
    ("a.json", '{\n  "a": {\n    "b": 1@\n  }\n}\n', ',\n    "c": 2', ',\n    "d": [3]', None),
    ("a.json", '\ufeff{\r\n  "a": 1@\r\n}\r\n', ',\r\n  "c": 2', ',\r\n  "d": 3', None),
    ("a.toml", "[a]\nx = 1\n@\n[b]\n", "y = 2\n", "z = 3  # Why.\n", None),
    ("a.toml", '[project]\ndependencies = [\n  "a",\n@]\n', '  "b>=1",\n', '  "c",\n', None),
    ("a.yml", "jobs:\n  a:\n    x: 1\n@", "  b:\n    x: 2\n", "  c: 3\n", None),
    ("CHANGELOG.md", "# Log\n\n## 2.0\n\n- a\n@\n## 1.0\n\n- z\n", "- b,\n  at length\n", "- c\n", None),
    (
        "CHANGES.rst",
        "Log\n===\n\n@1.0\n---\n\n* z\n",
        "1.1\n---\n\n* b\n\n",
        "2.0\n---\n\n* c\n\n",
        "2.0\n---\n\n* c\n\n1.1\n---\n\n* b\n\n",
    ),
    ("CHANGELOG.md", "# Log\n\n@## 1.0\n", "## Next\n\n- b\n\n", "## Next\n\n- c\n\n", "## Next\n\n- b\n- c\n\n"),
]
CLASHES = [
    ("a.json", '{"a": 1@}', ', "b": 2', ', "b": 3'),
    ("a.json", '{"a": [1@]}', ", 2", ", 3"),
    ("a.py", "x = 1\n@", "def f(): return 1\n", "def f(): return 2\n"),
    ("a.py", "def f():\n    a()\n@    z()\n", "    b = 1\n", "    c = 2\n"),
    ("a.py", "import os\n@", "from a import x\n", "from b import x\n"),
    ("a.py", "import os\n@", "from a import x\n", "def x(): pass\n"),
    ("a.py", "def f(a@): pass\n", ", b", ", c"),
    ("a.py", "x = 1\n@", "def (:\n", "y = 2\n"),
    ("a.js", "function f() {\n  a();\n@}\n", "  const b = 1;\n", "  const c = 1;\n"),
    ("a.go", "package p\n\nconst (\n\tA = iota\n@)\n", "\tB\n", "\tC\n"),
    ("a.rs", "enum E {\n    A,\n@}\n", "    B,\n", "    C,\n"),
    ("a.toml", '[project]\ndependencies = ["a"@]\n', ', "b>=1"', ', "b<1"'),
    ("a.toml", "[a]\nx = 1\n@", "y = 1\n", '"y" = 2\n'),
    ("a.yml", "steps:\n  - a\n@", "  - b\n", "  - c\n"),
    ("a.md", "1. a\n@", "2. b\n", "2. c\n"),
    ("a.md", "```\n- a\n@```\n", "- b\n", "- c\n"),
    ("package-lock.json", '{"a": 1@}', ', "b": 2', ', "c": 3'),
    ("a.txt", "a\n@", "b\n", "c\n"),
    ("big.py", "#" * (1 << 20) + "\nimport a\n@", "import b\n", "import c\n"),
]


def merged(path, *texts):
    result = merge_by_syntax(path, *(text.encode() for text in texts))
    return None if result is None else result.decode()


def numbered(cases):
    return [f"{number}-{case[0]}" for number, case in enumerate(cases)]


@pytest.mark.parametrize(("path", "frame", "ours", "theirs", "both"), BOTH, ids=numbered(BOTH))
def test_both_additions_are_kept_byte_for_byte(path, frame, ours, theirs, both):
    texts = [frame.replace("@", part, 1) for part in ("", ours, theirs, both or ours + theirs)]
    assert merged(path, *texts[:3]) == texts[3]
    assert sorted(merged(path, texts[0], texts[2], texts[1])) == sorted(texts[3])


@pytest.mark.parametrize(("path", "frame", "ours", "theirs"), CLASHES, ids=numbered(CLASHES))
def test_what_has_no_one_answer_stays_a_conflict(path, frame, ours, theirs):
    base, one, other = (frame.replace("@", part) for part in ("", ours, theirs))
    assert merged(path, base, one, other) is merged(path, base, other, one) is None


def test_edits_beside_each_other_and_edits_to_what_is_gone():
    base = "def f():\n    a(1)\n    b(1)\n\n\ndef g():\n    return 1\n"
    assert merged("a.py", base, base.replace("a(1", "a(2"), base.replace("b(1", "b(2")) == base.replace("(1", "(2")
    assert merged("a.py", base, base.partition("\n\n")[0], base.replace("return 1", "return 2")) is None
    assert merged("a.py", "f(1, 1)\n", "f(2, 1)\n", "f(1, 2)\n") is None


tables = st.dictionaries(st.sampled_from("abcdef"), st.integers(0, 2), min_size=1)
WRITERS = {
    "a.json": (lambda table: json.dumps(table, indent=1), json.loads),
    "b.json": (json.dumps, json.loads),
    "a.toml": (lambda table: "".join(f"{key} = {value}\n" for key, value in table.items()), tomllib.loads),
    "a.py": (
        lambda table: "\n".join(f"def {key}():\n    return {value}\n" for key, value in table.items()),
        lambda text: exec(text, {}, found := {}) or {key: function() for key, function in found.items()},
    ),
}


@settings(max_examples=400 * LONG)
@given(st.sampled_from(list(WRITERS)), tables, tables, tables, st.integers(0, 99))
def test_no_change_is_lost_and_the_sides_can_be_swapped(path, base, one, other, seed):
    write, read, choose = *WRITERS[path], random.Random(seed).random
    ours, theirs = (
        {key: base[key] for key in base if choose() < 0.85} | {k: v for k, v in side.items() if choose() < 0.4}
        for side in (one, other)
    )
    result, swapped = (merged(path, *map(write, (base, *sides))) for sides in ((ours, theirs), (theirs, ours)))
    assert (result is None) == (swapped is None)
    wanted = {}
    for key in base | ours | theirs:
        old, *new = (table.get(key) for table in (base, ours, theirs))
        wanted[key] = {value for value in new if value != old} or {old}
    if result is not None:
        assert read(result) == read(swapped)
        assert {key: {read(result).get(key)} for key in wanted} == wanted
    elif base.items() <= ours.items() and base.items() <= theirs.items():
        assert any(len(values) > 1 for values in wanted.values())
