"""The last word on a merge, from the language's real parser. Each raises ClashError unless the result is right."""

import ast
import builtins
import json
import re
import tomllib
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from eventplan.vcs.merge.syntax.sequences import ClashError

_ABSENT = object()
# The only lists of which both sides' changes are kept: TOML's sets of packages, features and members.
_SETS = re.compile(
    r".*dependencies|/(project/optional-dependencies|dependency-groups|features)/[^/]+"
    r"|/build-system/requires|.*/workspace/members|.*dependencies/[^/]+/features"
)
# In package.json, the first condition that matches wins.
_ORDERED_KEYS = "exports", "imports", "typesVersions", "moduleNameMapper", "transform"


def package_named(requirement: str) -> str:
    """As Python compares the names of packages. Elsewhere it can only make more conflicts."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w./@*-]", requirement.strip(), maxsplit=1)[0].lower())


def _table(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    if len(table := dict(listed := list(pairs))) < len(listed):
        raise ClashError
    return table


def _typed(value: Any) -> Any:
    """To Python, 1 and true are equal, nan is not equal to itself, and a table has no order."""
    if isinstance(value, dict):
        return {key: (repr(inner),) if key in _ORDERED_KEYS else _typed(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    return value if isinstance(value, str) else (repr(value),)


def _json(text: str) -> Any:
    return _typed(json.loads(text, object_pairs_hook=_table))


def _toml(text: str) -> Any:
    def with_sets(value: Any, path: str) -> Any:
        if isinstance(value, dict):
            return {name: with_sets(inner, f"{path}/{name}") for name, inner in value.items()}
        is_a_set = isinstance(value, list) and _SETS.fullmatch(path) and all(type(one) is str for one in value)
        if not is_a_set:
            return value
        # One package may be listed for several platforms.
        return {name: sorted(one for one in value if package_named(one) == name) for name in map(package_named, value)}

    return with_sets(_typed(tomllib.loads(text)), "")


def _yaml(text: str) -> Any:
    import yaml  # type: ignore[import-untyped]

    construct = yaml.constructor.SafeConstructor().construct_object

    def plain(node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            # As `yes` and `true`, or 16 and 0x10, are one key.
            _table((construct(key), None) for key, _ in node.value if key.tag.endswith((":bool", ":int", ":float")))
            return _table([("!", node.tag), *((_key(key), plain(value)) for key, value in node.value)])
        return [node.tag, *map(plain, node.value)] if isinstance(node, yaml.SequenceNode) else (node.tag, node.value)

    def _key(node: yaml.Node) -> str:
        return node.value if isinstance(node, yaml.ScalarNode) else repr(plain(node))

    try:
        documents = list(map(plain, yaml.compose_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))))
    except yaml.YAMLError as error:
        raise ValueError(error) from None
    # One of several documents has no certain name.
    return documents[0] if len(documents) == 1 else documents


def _three_way(base: Any, ours: Any, theirs: Any, key: str = "") -> Any:
    if ours in (base, theirs):
        return theirs
    if theirs == base:
        return ours
    if not all(isinstance(side, dict) for side in (base, ours, theirs)):
        raise ClashError
    merged = {}
    for name in base | ours | theirs:
        versions = base.get(name, _ABSENT), ours.get(name, _ABSENT), theirs.get(name, _ABSENT)
        if (value := _three_way(*versions, key=name)) is not _ABSENT:
            merged[name] = value
    if key.lower().endswith("dependencies"):
        _require_nothing_doubled(*(Counter(map(package_named, side)) for side in (merged, ours, theirs)))
    return merged


def _require_nothing_doubled(result: Counter[Any], ours: Counter[Any], theirs: Counter[Any]) -> None:
    if any(times > max(ours[name], theirs[name], 1) for name, times in result.items()):
        raise ClashError


def _as_data(parse: Callable[[str], Any]) -> Callable[[list[bytes], bytes], None]:
    def guard(texts: list[bytes], result: bytes) -> None:
        try:
            base, ours, theirs, merged = (parse(text.decode("utf-8-sig")) for text in (*texts, result))
        except ValueError:
            raise ClashError from None
        if merged != _three_way(base, ours, theirs):
            raise ClashError

    return guard


def _compiled(text: bytes) -> ast.Module | None:
    with warnings.catch_warnings(action="ignore"):
        try:
            compile(module := ast.parse(text), "merged", "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            return None
    return module


def _values_of_enums(module: ast.Module) -> Counter[tuple[str, str]]:
    """Two members with one value are one member."""
    classes = (node for node in ast.walk(module) if isinstance(node, ast.ClassDef))
    enums = (node for node in classes if re.search("Enum|Flag|Choices", " ".join(map(ast.unparse, node.bases))))
    members = ((node.name, one.value) for node in enums for one in node.body if isinstance(one, ast.Assign))
    return Counter((name, ast.dump(value)) for name, value in members if not isinstance(value, ast.Call))


def _repeated_keys(module: ast.Module) -> Counter[object]:
    found = Counter[object]()
    for table in (node for node in ast.walk(module) if isinstance(node, ast.Dict)):
        found |= Counter(key.value for key in table.keys if isinstance(key, ast.Constant))
    return found


def _names_of_the_module(module: ast.Module) -> Counter[str]:
    """Also those under an `if` or a `try`. Any number of `import a.b` give one `a`."""
    names = Counter[str]()
    packages = set[str]()
    nodes: list[ast.AST] = [module]
    for node in nodes:  # grows
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names[node.name] += 1
        elif isinstance(node, ast.Import):
            packages.update(one.asname or one.name.partition(".")[0] for one in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.update(one.asname or one.name for one in node.names)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names[node.id] += 1
        elif not isinstance(node, ast.comprehension):
            nodes += ast.iter_child_nodes(node)
    return names + Counter(packages)


def _hides_a_builtin(base: bytes, one: ast.Module, other: ast.Module) -> bool:
    """As `from gzip import open` does, for a call of `open` that the other side has added."""
    hidden = (_names_of_the_module(one).keys() - _names_of_the_module(other).keys()) & vars(builtins).keys()
    if not hidden:
        return False
    before, after = (
        Counter(node.id for node in ast.walk(module) if isinstance(node, ast.Name))
        for module in (_compiled(base) or one, other)
    )
    return not hidden.isdisjoint(after - before)


def _markdown(texts: list[bytes], result: bytes) -> None:
    """Such a fence cannot be told from the line under a heading in reStructuredText, which the same code reads."""
    if re.search(rb"(?m)^\s*~~~", result):
        raise ClashError


_COUNTS: list[Callable[[ast.Module], Counter[Any]]] = [_values_of_enums, _repeated_keys, _names_of_the_module]


def _python(texts: list[bytes], result: bytes) -> None:
    """It has no say on code for a Python that is older or newer than this one."""
    ours, theirs = map(_compiled, texts[1:])
    if ours and theirs:
        if (merged := _compiled(result)) is None:
            raise ClashError
        if _hides_a_builtin(texts[0], ours, theirs) or _hides_a_builtin(texts[0], theirs, ours):
            raise ClashError
        for count in _COUNTS:
            _require_nothing_doubled(*map(count, (merged, ours, theirs)))


GUARDS = {
    ".py": _python,
    ".pyi": _python,
    ".json": _as_data(_json),
    ".toml": _as_data(_toml),
    ".yaml": _as_data(_yaml),
    ".yml": _as_data(_yaml),
    **dict.fromkeys((".md", ".markdown", ".mdx"), _markdown),
}
