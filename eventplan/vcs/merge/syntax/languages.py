"""Each language as data: what names a child, and which children are known to be safe in any order.

A child that has no name here, or is `ordered`, keeps its place, so two that are inserted at one place conflict.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

# A path of fields, or of positions among the named children, that leads to the name; "" for the whole text. Several
# are joined by "+". Or a pattern whose groups are the name.
Naming = str | re.Pattern[bytes]


@dataclass(frozen=True)
class Members:
    names: Mapping[str, Naming]
    commas: bool = False
    # If given, it holds only where the type and the name of the parent, with a space between, match this.
    within: str = ""
    # A child of such a type keeps its place if its text has the pattern.
    ordered: Mapping[str, re.Pattern[bytes]] = field(default_factory=dict)


@dataclass(frozen=True)
class Language:
    # The grammar's module, and its function.
    grammar: str
    suffixes: tuple[str, ...]
    members: Mapping[str, Members]
    # Several of these may have one name, and each defines the names that it brings in.
    imports: tuple[str, ...] = ()
    # Finds those names: most often they stand before a comma, a closing bracket, `from` or the end.
    imported: re.Pattern[bytes] = re.compile(rb"""(?<![\w$])([\w$]+)\s*(?=[,)};]|from\s+["']|\Z)""")
    # These belong to the node that follows them, as a comment does.
    attached: tuple[str, ...] = ()
    # These are merged as text, whatever the grammar sees in them.
    atoms: tuple[str, ...] = ("string", "template_string", "string_literal")
    # Beside one of these, such as a spread, the last of two equal keys wins.
    overriding: tuple[str, ...] = ()
    # The types that stand before all code.
    preamble: str = ""
    # The types whose children declare names, and the fields that lead from a node to those. "" is every child.
    scopes: str = ""
    declaring: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Further names that a child of a scope defines, in any group.
    exported: re.Pattern[bytes] | None = None
    # Where a file runs from its top down: the types whose `body` runs only later.
    deferring: tuple[str, ...] = ()
    indents: bool = False


_ALWAYS = re.compile(rb"")
# Fields get their values in order.
_CALLS = re.compile(rb"=(?![^=;{]*=>)[^;]*\(")


def _through(*types: str, by: str = "") -> dict[str, tuple[str, ...]]:
    return dict.fromkeys(types, tuple(by.split(" ")))


def _named(*types: str, by: Naming = "name") -> dict[str, Naming]:
    return dict.fromkeys(types, by)


_REQUIREMENT = re.compile(rb"""["']([\w.-]+)""")

_PYTHON_DEFINITIONS: dict[str, Naming] = _named("function_definition", "class_definition") | {
    "decorated_definition": "definition/name",
    "expression_statement": re.compile(rb"^(\w+)\s*(?::|=[^=])"),
}
# Any other decorator may register what it wraps, as a route does, and the first may win.
_INERT_DECORATORS = (
    rb"pytest|unittest|mock|patch(?!\(./)|skip\w*|parameterized|override_settings|property|cached_property|staticmethod"
    rb"|classmethod|abc|abstractmethod|typing|override|functools|cache|lru_cache|contextlib|contextmanager|dataclass"
)
_PYTHON_ORDERED = {
    "decorated_definition": re.compile(rb"(?m)^\s*@(?!(?:%s)\b)" % _INERT_DECORATORS),
    "import_from_statement": re.compile(rb"import\s*\*"),
}
_PYTHON_IMPORTS: dict[str, Naming] = {"import_statement": "", "import_from_statement": "module_name"}
PYTHON = Language(
    "tree_sitter_python:language",
    (".py", ".pyi"),
    {
        "module": Members(_PYTHON_DEFINITIONS | _PYTHON_IMPORTS, ordered=_PYTHON_ORDERED),
        # A class's attributes may be the members of an enum, or the arguments of a dataclass.
        "block": Members(
            _PYTHON_DEFINITIONS,
            within="class_definition .*",
            ordered=_PYTHON_ORDERED | {"expression_statement": _ALWAYS},
        ),
        "import_from_statement": Members(_named("dotted_name", "aliased_import", by=""), commas=True),
        "dictionary": Members({"pair": "key"}, commas=True),
        "argument_list": Members({"keyword_argument": "name"}, commas=True),
        "set": Members({"string": ""}, commas=True),
        "list": Members({"string": ""}, commas=True, within="assignment __all__"),
        "tuple": Members({"string": ""}, commas=True, within="assignment __all__"),
    },
    imports=tuple(_PYTHON_IMPORTS),
    overriding=("dictionary_splat",),
    preamble="string|future_import_statement",
    scopes="module",
    declaring=_through("expression_statement", "pattern_list", "tuple_pattern", "list_pattern", "list_splat_pattern")
    | _through("assignment", by="left right")
    | _through("type_alias_statement", by="left")
    | _through("type"),
    deferring=("function_definition", "lambda"),
    indents=True,
)

_TESTS = {"expression_statement": re.compile(rb"""^(?:it|test|describe|context)[.\w]*\(\s*(["'`].+?["'`])\s*,""")}
_DECLARATIONS: dict[str, Naming] = _named("function_declaration", "generator_function_declaration", "class_declaration")
_DECLARATIONS |= _named(
    "interface_declaration", "type_alias_declaration", "enum_declaration", "abstract_class_declaration"
)
_EXPORT = (
    rb"^export\s+(?:(?:async|abstract|declare)\s+)*(?:function\*?|class|const|let|var|interface|type|enum)\s+([\w$]+)"
)
_ASSIGNED = rb"""^((?:it|test|describe)[.\w]*\(\s*["'`].+?["'`]|[\w$.]*(?:exports|prototype)\.[\w$]+(?=\s*=[^=]))"""
JAVASCRIPT = Language(
    "tree_sitter_javascript:language",
    (".js", ".mjs", ".cjs", ".jsx"),
    {
        "program": Members(
            _DECLARATIONS
            | _named("lexical_declaration", "variable_declaration", by="0/name")
            | _named("import_statement", by="source")
            | _named("expression_statement", by=re.compile(_ASSIGNED))
            | {"export_statement": re.compile(_EXPORT + rb"""|^export[^;]*?from\s*(["'].+["'])""")}
            | {"ambient_declaration": re.compile(rb"""^declare\s+(?:abstract\s+)?\w+\s+([\w$]+|["'].+?["'])""")},
            # An import that names nothing is there for what it does, as a style sheet is.
            ordered={"import_statement": re.compile(rb"""import\s*["']""")},
        ),
        "statement_block": Members(_TESTS),
        "class_body": Members(
            _named("method_definition", "public_field_definition") | {"field_definition": "property"},
            ordered={"method_definition": re.compile(rb"(?m)^\s*@")}
            | dict.fromkeys(("field_definition", "public_field_definition"), _CALLS),
        ),
        "object": Members(
            {"pair": "key", "shorthand_property_identifier": "", "method_definition": "name"},
            commas=True,
            # A computed key may be any other.
            ordered={"pair": re.compile(rb"(?m)^\[")},
        ),
        "named_imports": Members({"import_specifier": ""}, commas=True),
        "export_clause": Members({"export_specifier": ""}, commas=True),
        **dict.fromkeys(("interface_body", "object_type"), Members(_named("property_signature", "method_signature"))),
    },
    imports=("import_statement",),
    attached=("decorator",),
    overriding=("spread_element",),
    preamble="string|hash_bang_line",
    scopes="program|statement_block",
    declaring=_through("lexical_declaration", "variable_declaration", "object_pattern", "array_pattern", "rest_pattern")
    | _through("variable_declarator", *_DECLARATIONS, by="name")
    | _through("export_statement", "export_clause", "export_specifier")
    | _through("pair_pattern", by="value")
    | _through("assignment_pattern", "object_assignment_pattern", by="left"),
    exported=re.compile(rb"export\s*(?:\{[^}]*\b)?(default)\b(?!\s+as\b)|(?:module\.)?(exports\.[\w$]+)\s*=[^=]"),
    deferring=("function_declaration", "function_expression", "arrow_function", "method_definition"),
)
TYPESCRIPT = replace(JAVASCRIPT, grammar="tree_sitter_typescript:language_typescript", suffixes=(".ts", ".mts", ".cts"))
TSX = replace(JAVASCRIPT, grammar="tree_sitter_typescript:language_tsx", suffixes=(".tsx",))

GO = Language(
    "tree_sitter_go:language",
    (".go",),
    {
        "source_file": Members(
            _named("function_declaration")
            | {"import_declaration": re.compile(rb"^import\s*(?:\(|.*)")}
            | {"method_declaration": re.compile(rb"^func \((?:\w+ )?\*?(\w+)(?:\[.*?\])?\) (\w+)")}
            | _named("type_declaration", "var_declaration", "const_declaration", by=re.compile(rb"^\w+ (\w+)"))
        ),
        "import_spec_list": Members({"import_spec": "path"}),
        "field_declaration_list": Members(_named("field_declaration"), ordered={"field_declaration": _ALWAYS}),
        "interface_type": Members(_named("method_elem")),
        "literal_value": Members({"keyed_element": "0"}, commas=True),
    },
    imports=("import_spec",),
    # The alias, or else the end of the path without its major version.
    imported=re.compile(rb'^(?:"(?:.*?/)??(?=[\w-]+(?:[./]v\d+)?"$))?([A-Za-z][\w-]*)'),
    atoms=("interpreted_string_literal", "raw_string_literal"),
    preamble="package_clause",
    scopes="source_file|field_declaration_list",
    declaring=_through("var_declaration", "var_spec_list", "const_declaration", "type_declaration")
    | _through("var_spec", "const_spec", "type_spec", "type_alias", "field_declaration", by="name"),
)

_RUST_ITEMS = Members(
    _named("function_item", "function_signature_item", "struct_item", "enum_item", "trait_item", "mod_item")
    | _named("const_item", "static_item", "type_item", "macro_definition", "extern_crate_declaration")
    | {"impl_item": re.compile(rb"^([^{]+)"), "use_declaration": re.compile(rb"use ([\w:]*::(?=\{)|[^;]+)")},
    # A macro is known only below its definition.
    ordered={"macro_definition": _ALWAYS}
    | dict.fromkeys(("mod_item", "extern_crate_declaration"), re.compile(rb"macro_use")),
)
RUST = Language(
    "tree_sitter_rust:language",
    (".rs",),
    {
        **dict.fromkeys(("source_file", "declaration_list"), _RUST_ITEMS),
        "use_list": Members(_named("identifier", "self", "scoped_identifier", "use_as_clause", by=""), commas=True),
        "field_declaration_list": Members(
            _named("field_declaration"), commas=True, ordered={"field_declaration": _ALWAYS}
        ),
        "field_initializer_list": Members(
            {"field_initializer": "field", "shorthand_field_initializer": ""},
            commas=True,
            # It may borrow what another field moves.
            ordered={"field_initializer": re.compile(rb"&|\.\w+\(")},
        ),
    },
    imports=("use_declaration",),
    imported=re.compile(rb"\b(?!self\b)(\w+)\s*(?=[,};]|::\{[^}]*\bself\b)"),
    attached=("attribute_item",),
    atoms=("string_literal", "raw_string_literal", "line_comment", "block_comment"),
    preamble="inner_attribute_item|shebang",
    scopes="source_file|declaration_list",
    declaring=_through("function_item", "struct_item", "const_item", "static_item", "union_item", by="name"),
    exported=re.compile(rb"impl(?:<[^{]*?>)?\s+(?:\w+::)*(\w[^{]*?\sfor\s[^{]*?)\s*\{"),
)

_JAVA_TYPES = _named("class_declaration", "interface_declaration", "enum_declaration", "record_declaration")
_JAVA_BODY = Members(
    _JAVA_TYPES
    | _named("method_declaration", by="name+parameters")
    | _named("field_declaration", "constant_declaration", by="declarator/name"),
    ordered={"field_declaration": _CALLS},
)
JAVA = Language(
    "tree_sitter_java:language",
    (".java",),
    {
        "program": Members(_JAVA_TYPES | {"import_declaration": ""}),
        **dict.fromkeys(("class_body", "interface_body", "enum_body_declarations"), _JAVA_BODY),
        "element_value_array_initializer": Members({"class_literal": ""}, commas=True),
    },
    imports=("import_declaration",),
    preamble="package_declaration",
    scopes="class_body|interface_body|enum_body_declarations",
    declaring=_through("field_declaration", "constant_declaration", by="declarator")
    | _through("variable_declarator", "method_declaration", by="name"),
)

JSON = Language("tree_sitter_json:language", (".json",), {"object": Members({"pair": "key"}, commas=True)})

TOML = Language(
    "tree_sitter_toml:language",
    (".toml",),
    {
        "document": Members(_named("pair", "table", by="0")),
        **dict.fromkeys(("table", "table_array_element"), Members({"pair": "0"})),
        "inline_table": Members({"pair": "0"}, commas=True),
        # The guard knows which of them are sets.
        "array": Members({"string": _REQUIREMENT}, commas=True),
    },
)

YAML = Language(
    "tree_sitter_yaml:language",
    (".yaml", ".yml"),
    {
        "block_mapping": Members({"block_mapping_pair": "key"}),
        "flow_mapping": Members({"flow_pair": "key"}, commas=True),
    },
    atoms=("block_scalar", "plain_scalar", "single_quote_scalar", "double_quote_scalar"),
)

LANGUAGES = {
    suffix: language
    for language in (PYTHON, JAVASCRIPT, TYPESCRIPT, TSX, GO, RUST, JAVA, JSON, TOML, YAML)
    for suffix in language.suffixes
}
