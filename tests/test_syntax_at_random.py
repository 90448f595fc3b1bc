"""Generated edits, judged by each language's own tools."""

import json
import random
import shutil
import subprocess
import sys
import tomllib
from copy import deepcopy
from functools import partial

import pytest
import tomli_w
import yaml

from eventplan.vcs.merge.syntax import bounded
from eventplan.vcs.merge.syntax.merging import merge_by_syntax
from tests.support import LONG, need

DATA = {
    "a.json": (partial(json.dumps, indent=1), json.loads),
    "b.json": (json.dumps, json.loads),
    "a.toml": (tomli_w.dumps, tomllib.loads),
    "a.yml": (partial(yaml.safe_dump, sort_keys=False), yaml.safe_load),
    "b.yml": (partial(yaml.safe_dump, sort_keys=False, default_flow_style=None), yaml.safe_load),
}


def table(chance, depth=2):
    return {key: value(chance, depth - 1) for key in chance.sample("abcdef", chance.randint(1, 4))}


def value(chance, depth):
    luck = chance.random()
    if depth < 0 or luck < 0.4:
        return chance.choice([2, 3, "x", "y"])
    return table(chance, depth) if luck < 0.8 else [table(chance, 0) for _ in range(chance.randint(1, 3))]


def edited(chance, data):
    data = deepcopy(data)
    for _ in range(chance.randint(1, 3)):
        place = data
        while chance.random() < 0.6:
            inside = place.values() if isinstance(place, dict) else place
            place = chance.choice([one for one in inside if isinstance(one, dict | list)] or [place])
        if isinstance(place, list):
            place.insert(chance.randint(0, len(place)), deepcopy(chance.choice(place)) | table(chance, 0))
        elif len(place) > 1 and chance.random() < 0.3:
            del place[chance.choice(list(place))]
        else:
            place[chance.choice("abcdefgh")] = value(chance, 0)
    return data


def three_way(base, ours, theirs):
    if base in (ours, theirs) or ours == theirs:
        return theirs if ours == base else ours
    assert all(isinstance(side, dict) for side in (base, ours, theirs)), "a conflict was settled"
    merged = {key: three_way(base.get(key), ours.get(key), theirs.get(key)) for key in base | ours | theirs}
    return {key: inner for key, inner in merged.items() if inner is not None}


@pytest.mark.parametrize("path", DATA)
def test_data_is_merged_as_its_parsed_form_would_be(path):
    write, read = DATA[path]
    settled = 0
    for seed in range(150 * LONG):
        base = table(chance := random.Random(seed))
        sides = base, edited(chance, base), edited(chance, base)
        if (result := merge_by_syntax(path, *(write(side).encode() for side in sides))) is not None:
            settled += 1
            assert read(result.decode()) == three_way(*sides), seed
    assert settled > 40 * LONG


# What each file begins with, what may come only next, its imports and its definitions, and its end. {0} is a name.
CODE = {
    ".py": (
        "",
        ['"""Doc."""', "from __future__ import annotations"],
        ["import {0}", "from x{0} import {0}"],
        ["def {0}():\n    pass", "{0} = 1", "class {0}:\n    pass"],
        "",
    ),
    ".mjs": (
        "",
        ["#!/usr/bin/env node", "'use strict';"],
        ["import {0} from '{0}';", "import {{ x as {0} }} from 'x';"],
        ["function {0}() {{}}", "const {{ {0} }} = x;", "export const x{0} = 1, {0} = 2;", "let [{0}] = x;"],
        "",
    ),
    ".go": (
        "package p\n",
        [],
        ['import _ "fmt" // {0}'],
        ["func {0}() {{}}", "var x{0}, {0} int", "type {0} struct{{}}", "const (\n\t{0} = 1\n)"],
        "",
    ),
    ".rs": (
        "",
        ["//! Doc.", "#![allow(warnings)]"],
        ["use std::mem::drop as {0};", "use std::mem::{{forget as {0}}};"],
        ["fn {0}() {{}}", "const {0}: u8 = 1;", "struct {0};"],
        "",
    ),
    ".java": ("class A {\n", [], [], ["  int {0};", "  int x{0}, {0};", "  void {0}() {{}}"], "}\n"),
}
COMPILERS = {
    ".py": [sys.executable, "-m", "compileall", "-q", "."],
    ".mjs": [
        "node",
        "--experimental-vm-modules",
        "-e",
        "for (const name of fs.readdirSync('.')) new vm.SourceTextModule(fs.readFileSync(`${name}/a.mjs`, 'utf8'))",
    ],
    ".go": ["go", "build", "./..."],
    ".rs": ["rustc", "--crate-type=lib", "--emit=metadata", "-Awarnings", "lib.rs"],
    ".java": ["sh", "-c", "javac */a.java"],
}


def versions(chance, suffix):
    start, *kinds, end = CODE[suffix]
    base = [[], [], [kinds[2][0].format("z")]]
    sides = [base]
    for _ in range(2):
        side = deepcopy(base)
        side[0] = [line for line in kinds[0] if chance.random() < 0.15]
        for name in chance.sample("abcde", 2):
            part = chance.choice([1, 2, 2]) if kinds[1] else 2
            side[part].insert(chance.randint(0, len(side[part])), chance.choice(kinds[part]).format(name))
        sides.append(side)
    return [(start + "".join(f"{line}\n" for part in side for line in part) + end).encode() for side in sides]


@pytest.mark.parametrize("suffix", CODE)
def test_merged_code_passes_its_compiler(suffix, tmp_path):
    need(shutil.which(COMPILERS[suffix][0]) and (suffix != ".java" or shutil.which("javac")), f"a compiler of {suffix}")
    (folder := tmp_path / "code").mkdir()
    names = []
    for seed in range(100 * LONG):
        if result := merge_by_syntax(f"a{suffix}", *versions(random.Random(seed), suffix)):
            names.append(name := f"m{seed}")
            (folder / name).mkdir()
            (folder / name / f"a{suffix}").write_bytes(f"package {name};\n".encode() * (suffix == ".java") + result)
    assert len(names) > 15 * LONG
    if suffix != ".mjs":
        (folder / "go.mod").write_text("module m\n")
        (folder / "lib.rs").write_text("".join(f'#[path = "{name}/a.rs"] mod {name};\n' for name in names))
    done = subprocess.run(COMPILERS[suffix], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def program(chance, lines):
    """Assignments that read each other, after a few edits, moves, additions and removals."""
    lines = list(lines)
    for _ in range(chance.randint(1, 2)):
        place = chance.randrange(len(lines))
        name = chance.choice([lines[place][0], *"efg"])
        moved = lines.pop(place) if chance.random() < 0.6 else None
        made = f"{name} = {chance.choice('abce12')}\n"
        lines.insert(chance.choice([place, len(lines), 0]), chance.choice([made, moved or made]))
    return "".join(lines).encode()


def runs(text):
    try:
        exec(text, {})
    except NameError:
        return False
    return True


def test_where_both_sides_run_no_name_is_read_before_it_is_defined():
    base = [f"{name} = 0\n" for name in "abcd"]
    settled = 0
    for seed in range(600 * LONG):
        sides = [program(chance, base) for chance in [random.Random(seed)] * 2]
        if all(map(runs, sides)) and (result := merge_by_syntax("a.py", "".join(base).encode(), *sides)):
            settled += 1
            # That one side reads what the other removed is for the plan's checks to find.
            defined = b"".join(line[:1] + b" = 0\n" for line in result.splitlines())
            assert runs(result) or not runs(defined + result), seed
    assert settled > 40 * LONG


def test_what_python_prints_as_it_starts_is_no_answer(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('hello', flush=True)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(bounded, "_WORKER", bounded._Worker())
    assert bounded.merge_in_time("a.py", [b"import a\n", b"import a, b\n", b"import a\n"]) == b"import a, b\n"


def test_one_process_merges_many_files_and_outlasts_none_of_their_limits(monkeypatch):
    texts = [b"import a\n", b"import a\nimport b\n", b"import a\nimport c\n"]
    bounded.merge_in_time("a.py", texts)
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", None)
        assert bounded.merge_in_time("b.py", texts) == b"import a\nimport b\nimport c\n"
        patch.setattr(bounded, "MAX_SECONDS", 0.001)
        with pytest.raises(bounded.UnsettledError, match="past the limit"):
            bounded.merge_in_time("c.py", [text + b"x = 1\n" * 50_000 for text in texts])
    assert bounded.merge_in_time("d.py", texts)
