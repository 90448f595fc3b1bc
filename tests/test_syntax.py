"""Merging by syntax. A case is a file with a place, `@`, and what each side puts there."""

import json
import random
import tomllib
from contextlib import suppress
from functools import partial

import pytest
import yaml
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from eventplan.vcs.merge.syntax.merging import merge_by_syntax
from eventplan.vcs.merge.syntax.sequences import ClashError, merge_text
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
    (
        "a.go",
        'package p\n\nimport (\n\t"a"\n@)\n',
        '\t"b.io/x/v2"\n\t_ "d"\n',
        '\t"b.io/y/v2"\n\t_ "e"\n',
        '\t"b.io/x/v2"\n\t"b.io/y/v2"\n\t_ "d"\n\t_ "e"\n',
    ),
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
    ("CHANGES.txt", "@**1.0 (May)**\n\n* z\n", "**2.0 (unreleased)**\n\n* b\n\n", "**1.1 (June)**\n\n* c\n\n", None),
    ("a.md", "Text.\n\n[a]: https://a\n@<!-- end -->\n", "[b]: https://b\n", '[c]: https://c\n  "Title"\n', None),
    ("a.rst", "Text.\n\n.. _a: https://a\n@", ".. _b: https://b\n", ".. _c: https://c\n", None),
    (
        "news.rst",
        "@.. _v1:\n\n1.0\n===\n\nOld.\n",
        ".. _v3:\n\n3.0\n===\n\nB.\n\n",
        ".. _v2:\n\n2.0\n===\n\nC.\n\n",
        None,
    ),
    ("a.rst", ".. toctree::\n   :maxdepth: 2\n\n@   v1.0\n\nText.\n", "   v2.0\n", "   v1.1\n", None),
    ("a.d.ts", "declare const a: 1;\n@", "declare class B {}\n", 'declare module "c" {}\n', None),
    ("a.py", 'def f():\n    """A.\n@    """\n', "    B.\n", "    B.\n    C.\n", "    B.\n    C.\n"),
    ("requirements.txt", "-r base.txt\na==1\n@z\n", "d[x]>=2\n", "b_c\n", "b_c\nd[x]>=2\n"),
    ("requirements/dev.in", "\ufeffa\r\n@", "# Why.\r\nb\r\n", "c ; d\r\n", "c ; d\r\n# Why.\r\nb\r\n"),
    ("a.py", "A = 1\n@", "# Old.\nB = 1\n", "C = 1\n", "C = 1\n# Old.\nB = 1\n"),
    ("requirements-dev.txt", "a@", "\nb", "\nc", None),
    (
        "go.mod",
        "module m\n\nrequire (\n\ta.io/a v1.0.0\n@)\n",
        "\ta.io/b v1.2.0\n",
        "\ta.io/c v0.1.0 // indirect\n",
        None,
    ),
    ("web/.gitignore", "*.pyc\n@", "\n# Built.\n/dist\n", "\n# Editors.\n.idea/\n", None),
    ("AUTHORS", "Authors\n=======\n\nThe A team\n@", "The B team\n", "The C team\n", None),
]
CLASHES = [
    ("a.json", '{"a": 1@}', ', "b": 2', ', "b": 3'),
    ("a.json", '{"a": [1@]}', ", 2", ", 3"),
    ("a.py", "x = 1\n@", "def f(): return 1\n", "def f(): return 2\n"),
    ("a.py", "x = 1\n@", "def f():\n    a()\n", "def f():\n    a()\n    b()\n"),
    ("a.rst", "Run::\n\n   make\n@", "   test\n", "   install\n"),
    ("a.py", "def f():\n    a()\n@    z()\n", "    b = 1\n", "    c = 2\n"),
    ("a.py", "import os\n@", "from a import x\n", "from b import x\n"),
    ("a.py", "import os\n@", "from a import x\n", "def x(): pass\n"),
    ("a.py", "def f(a@): pass\n", ", b", ", c"),
    ("a.py", "x = 1\n@", "def (:\n", "y = 2\n"),
    ("a.js", "function f() {\n  a();\n@}\n", "  const b = 1;\n", "  const c = 1;\n"),
    ("a.go", "package p\n\nconst (\n\tA = iota\n@)\n", "\tB\n", "\tC\n"),
    ("a.go", 'package p\n\nimport (\n\t"a"\n@)\n', '\t"b.io/x/cli/v2"\n', '\t"c.in/cli.v1"\n'),
    ("a.go", 'package p\n\nimport (\n\t"a"\n@)\n', '\t"log"\n', '\tlog "b.io/other"\n'),
    ("a.rs", "enum E {\n    A,\n@}\n", "    B,\n", "    C,\n"),
    ("a.toml", '[project]\ndependencies = ["a"@]\n', ', "b>=1"', ', "b<1"'),
    ("a.toml", "[a]\nx = 1\n@", "y = 1\n", '"y" = 2\n'),
    ("a.yml", "steps:\n  - a\n@", "  - b\n", "  - c\n"),
    ("a.md", "1. a\n@", "2. b\n", "2. c\n"),
    ("a.md", "```\n- a\n@```\n", "- b\n", "- c\n"),
    ("package-lock.json", '{"a": 1@}', ', "b": 2', ', "c": 3'),
    ("a.txt", "a\n@", "b\n", "c\n"),
    ("a.md", "[a]: https://a\n@", "[b]: https://b\n", "[B]: https://c\n"),
    ("requirements.txt", "a\n@", "b-c>=1\n", "B_c<1\n"),
    ("requirements.txt", "a\n@", "--index-url https://b\n", "--index-url https://c\n"),
    ("requirements.txt", "a==1\n    # via z\n@", "b==1\n", "c==1\n"),
    ("go.mod", "module m\n\nrequire (\n@)\n", "\ta.io/b v1.2.0\n", "\ta.io/b v1.3.0\n"),
    (".gitignore", "*.pyc\n@", "*.log\n", "!kept.log\n"),
    ("a.py", '"""Doc."""\n@\nx = 1\n', "import os\n", "from __future__ import annotations\n"),
    ("a.py", "@x = 1\n", "import os\n", '"""Doc."""\n'),
    ("a.py", "@import z\n", "import os\n", "#!/usr/bin/env python\nimport re\n"),
    ("a.py", "@import z\n", "import os\n", "# coding: latin-1\nimport re\n"),
    ("a.js", "@run();\n", "import a from 'a';\n", "'use client';\n"),
    ("a.ts", "@export const z = 1;\n", "import a from 'a';\n", '/// <reference types="b" />\nimport c from "c";\n'),
    ("a.rs", "@fn f() {}\n", "use a::b;\n", "#![no_std]\n"),
    ("a.rs", "@fn f() {}\n", "use a::b;\n", "//! Doc.\nuse c::d;\n"),
    ("a.md", "@# Z\n", "# A\n\n", "---\ntitle: b\n---\n\n"),
    ("Cargo.toml", "[dependencies]\na = '1'\n@", 'serde = "1"\n', "serde.workspace = true\n"),
    ("Cargo.toml", "[dependencies]\na = '1'\n@", 'serde-json = "1"\n', 'serde_json = "2"\n'),
    ("a.toml", '[project]\ndependencies = ["a"@]\n', ', "b-c>=1"', ', "B_c<1"'),
    ("a.json", '{"a": 1@}', ', "b": 2', ', "\\u0062": 3'),
    ("package.json", '{"exports": {"a": 1@}}', ', "default": 2', ', "node": 3'),
    ("a.js", "run();\n@", 'const { join } = require("path");\n', 'const { join, map } = require("lodash");\n'),
    ("a.js", "run();\n@", "const a = 1, b = 2;\n", "function b() {}\n"),
    ("a.js", "import z from 'z';\n@", "import 'a.css';\n", "import 'b.css';\n"),
    ("a.js", "x = { ...a@ };\n", ", b: 1", ", c: 2"),
    ("a.go", "package p\n@", "\nvar a, b int\n", "\nfunc b() {}\n"),
    ("a.go", "package p\n\ntype T struct {\n\ta int\n@}\n", "\tb int\n", "\tc int\n"),
    ("A.java", "class A {\n@}\n", "  int a, b;\n", "  int b;\n"),
    ("a.py", "x = 1\n@", "a = b = 1\n", "b = 2\n"),
    ("a.py", "class E(Enum):\n    A = 1\n@", "    B = 2\n", "    C = 2\n"),
    ("a.py", "class D(NamedTuple):\n    a: int\n@", "    b: int\n", "    c: int\n"),
    ("a.py", "import z\n@", "from a import *\n", "from b import *\n"),
    ("a.toml", "[scripts]\ntest = ['pytest'@]\n", ", '-k', 'fast'", ", '-m', 'slow'"),
    ("a.js", "run();\n@", "export { x } from 'b';\n", "export { x } from 'c';\n"),
    ("a.js", "run();\n@", "export { default } from 'b';\n", "export { x as default } from 'c';\n"),
    ("a.js", "run();\n@", "exports.a = 1;\n", "module.exports.a = 2;\n"),
    ("a.js", "x = {\n  a: 1,\n@};\n", "  ['k']: 1,\n", "  k: 2,\n"),
    ("a.js", "class A {\n@}\n", "  b = next();\n", "  c = next();\n"),
    ("A.java", "class A {\n@}\n", "  int b = next();\n", "  int c = next();\n"),
    ("A.java", "class A {\n@}\n", "  void f(int a) {}\n", "  void f(int b) {}\n"),
    ("a.go", "package p\n@", "\nfunc (t T[A]) M() {}\n", "\nfunc (t T[B]) M() {}\n"),
    ("a.rs", "use a::b;\n@", "use std::fmt::{self, Debug};\n", "use core::fmt;\n"),
    ("a.rs", "const A: T = T {\n    a: 1,\n@};\n", "    b: s,\n", "    c: s.len(),\n"),
    ("a.py", "import z\n@", "import a.b\n", "from c import a\n"),
    ("a.py", "x = {\n    0: 0,\n@}\n", "    16: 1,\n", "    0x10: 2,\n"),
    ("a.py", "x = 1\n@", "@patch('/u/{id}')\ndef b(): ...\n", "@patch('/u/me')\ndef c(): ...\n"),
    ("a.yml", "a: 1\n@", "yes: 1\n", "true: 2\n"),
    ("a.md", "~~~sh\n# a\nx\n@~~~\n", "# b\ny\n", "# c\nz\n"),
    ("a.js", "run();\n@", "export { parse } from 'b';\n", "export function parse() {}\n"),
    ("a.rs", "struct A;\n@", "impl fmt::Debug for A {}\n", "impl std::fmt::Debug for A {}\n"),
    ("a.go", 'package p\n\nvar m = T{\n\t"a": 1,\n@}\n', '\t"b": 2,\n', "\t`b`: 3,\n"),
    ("a.py", "import os\n@", "from gzip import open\n", "def f(p): return open(p)\n"),
    ("package.json", '{"moduleNameMapper": {"a": 1@}}', ', "^b": 2', ', "^b/c": 3'),
    ("a.rst", "A\n===\n\nText.\n@", "\nB\n^^^\n", "\nC\n~~~\n"),
    ("pylock.toml", "a = 1\n@", "b = 2\n", "c = 3\n"),
    ("x/packages.lock.json", '{"a": 1@}', ', "b": 2', ', "c": 3'),
    ("big.py", "#" * (1 << 20) + "\nimport a\n@", "import b\n", "import c\n"),
]


# Whole files: the base, and each side.
AT_ODDS = [
    ("a.js", *("".join(f"let {one};\n" for one in side.split()) for side in ("a=1 b=2", "b=2 a=1", "a=1 b=a"))),
    ("a.py", "x = n + 1 < m\n", "x = n + 2 < m\n", "x = n + 1 < m - 1\n"),
    ("a.py", "x = a if c else b\n", "x = a if not c else b\n", "x = a if c else d\n"),
    ("a.py", "f(time=1, unit='s')\n", "f(time=3, unit='s')\n", "f(time=1, unit='ms')\n"),
    ("a.rs", "use a::{b, d};\n", "#[cfg(test)]\nuse a::{b, d};\n", "use a::{b, c, d};\n"),
    ("a.py", "a = 1\nb = 2\n", "b = 2\na = 1\n", "a = 1\nb = 2\nc = a\n"),
    ("a.py", "a = 1\nb = 2\nc = 3\n", "b = 2\nc = 3\na = 1\n", "a = 1\nb = a\nc = 3\n"),
    ("a.py", *(f"add(\n    name={n!r},\n    role={r!r},\n)\n" for n, r in ("au", "bu", "ar"))),
    ("a.py", "a = 1\n", "if x:\n    def f(): ...\na = 1\n", "a = 1\ndef f(): ...\n"),
    ("a.py", *(f"class E(Enum):\n{b}    A = 1\n{c}" for b, c in (("", ""), ("    B = 2\n", ""), ("", "    C = 2\n")))),
    (
        "A.java",
        "class A {\n  void f(int a) {\n    x(a);\n  }\n}\n",
        "class A {\n  void g(int a) {\n    x(a);\n  }\n  void f(String s) {\n    x(a);\n  }\n}\n",
        "class A {\n  void f(int a) {\n    y(a);\n  }\n}\n",
    ),
    ("package.json", *(json.dumps({"exports": dict.fromkeys(keys, 1)}, indent=1) for keys in ("dn", "nd", "dbn"))),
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


@pytest.mark.parametrize(("path", "base", "one", "other"), AT_ODDS, ids=numbered(AT_ODDS))
def test_edits_that_are_at_odds_are_a_conflict_whichever_comes_first(path, base, one, other):
    assert merged(path, base, one, other) is merged(path, base, other, one) is None


def test_edits_beside_each_other_and_edits_to_what_is_gone():
    base = "def f():\n    a(1)\n    b(1)\n\n\ndef g():\n    return 1\n"
    assert merged("a.py", base, base.replace("a(1", "a(2"), base.replace("b(1", "b(2")) == base.replace("(1", "(2")
    assert merged("a.py", base, base.partition("\n\n")[0], base.replace("return 1", "return 2")) is None
    assert merged("a.py", "f(1, 1)\n", "f(2, 1)\n", "f(1, 2)\n") is None
    assert merged("a.py", base, base.replace("g()", "h()"), base.replace("return 1", "return 2")) is None


def test_a_name_is_not_moved_to_a_module_that_its_author_never_saw():
    base = "from collections import Mapping\n"
    assert merged("a.py", base, base.replace(" import", ".abc import"), base.replace("\n", ", deque\n")) is None


def test_an_edit_that_holds_the_other_does_not_undo_its_removal():
    base, ours, theirs = (f'"""\n{lines}"""\n' for lines in ("a 1\nb 1\n", "a 2\n", "a 2\nb 2\n"))
    assert merged("a.py", base, ours, theirs) is merged("a.py", base, theirs, ours) is None


@pytest.mark.parametrize(("path", "write"), [("a.yml", yaml.safe_dump), ("a.json", partial(json.dumps, indent=1))])
def test_an_item_is_not_taken_for_one_that_looks_like_it(path, write):
    alice = {"name": "alice", "role": "user", "team": "web"}
    sides = [alice], [alice | {"name": "bob"}, alice | {"team": "ops"}], [alice | {"role": "admin"}]
    assert merged(path, *map(write, sides)) is None


@pytest.mark.parametrize("end", ["", "print 'old'\n"])
def test_a_member_is_not_added_to_a_class_that_was_indented_anew(end):
    base = "class A:\n    def f(self): ...\n"
    sides = base, base.replace("    ", "  "), base + "    def g(self): ...\n"
    assert merged("a.py", *(side + end for side in sides)) is None


def test_routes_keep_their_order():
    route = "@app.get('/{0}')\ndef {0}(): ...\n".format
    assert merged("a.py", route("a"), route("a") + route("b"), route("a") + route("c")) is None


def test_an_import_may_stand_where_another_was_removed_unless_both_replaced_it():
    frame = "import a\n{}import z\n"
    base, ours, theirs = (frame.format(part) for part in ("import old\n", "from some import thing\n", ""))
    assert merged("a.py", base, ours, theirs) == merged("a.py", base, theirs, ours) == ours
    assert merged("a.py", base, ours, frame.format("from another import one\n")) is None


@pytest.mark.parametrize(
    ("path", "frame", "added"),
    [
        ("a.py", "def f():\n    a(x, {})\n{}    b()\n{}", "    charge(card)\n"),
        ("CHANGES.md", "## 2.0\n\n- a x {}\n{}\n## 1.0\n\n- b\n{}", "- Mended it.\n"),
    ],
)
def test_what_both_added_at_different_places_is_not_doubled(path, frame, added):
    base, ours = frame.format(1, "", ""), frame.format(1, added, "")
    assert merged(path, base, ours, frame.format(2, "", "")) == frame.format(2, added, "")
    assert merged(path, base, ours, frame.format(2, "", added)) is None


tables = st.dictionaries(st.sampled_from("abcdef"), st.integers(0, 2), min_size=1)
WRITERS = {
    "a.json": (lambda table: json.dumps(table, indent=1), json.loads),
    "b.json": (json.dumps, json.loads),
    "a.toml": (lambda table: "".join(f"{key} = {value}\n" for key, value in table.items()), tomllib.loads),
    "requirements.txt": (
        lambda table: "".join(f"{key}=={value}\n" for key, value in table.items()),
        lambda text: tomllib.loads(text.replace("==", "=")),
    ),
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
    with suppress(ClashError):
        merge_text(*(write(table).encode() for table in (base, ours, theirs)))
        reject()  # only a conflict in the lines is merged by syntax
    result, swapped = (merged(path, *map(write, (base, *sides))) for sides in ((ours, theirs), (theirs, ours)))
    assert (result is None) == (swapped is None)
    wanted = {}
    for key in base | ours | theirs:
        old, *new = (table.get(key) for table in (base, ours, theirs))
        wanted[key] = {value for value in new if value != old} or {old}
    if result is not None:
        assert read(result) == read(swapped)
        assert {key: {read(result).get(key)} for key in wanted} == wanted
    elif all([*side.items()][: len(base)] == [*base.items()] for side in (ours, theirs)):
        assert any(len(values) > 1 for values in wanted.values())
