"""Merging source code and data, on tree-sitter. The result is made only of slices of the three files."""

import pkgutil
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import tree_sitter
from tree_sitter import Node

from eventplan.vcs.merge.syntax import layout
from eventplan.vcs.merge.syntax.languages import Language, Members, Naming
from eventplan.vcs.merge.syntax.sequences import ClashError, Item, RivalsError, Row, align, merge_text

# Their grammars name no fields, and yet each child has a part of its own to play.
_WRAPPERS = "expression_statement", "import_declaration", "type_declaration", "struct_type", "pair", "block_node"
_CONDITION = re.compile(rb"#\[cfg\(.*")
_CALLBACKS = "arrow_function", "function_expression"


@cache
def _grammar(name: str) -> tree_sitter.Language:
    return tree_sitter.Language(pkgutil.resolve_name(name)())


def _is_comment(node: Node) -> bool:
    return node.type.endswith("comment")


def _name_of(node: Node, naming: Naming | None) -> bytes | None:
    if naming is None:
        return None
    if not isinstance(naming, str):
        found = naming.search(node.text or b"")
        return (b" ".join(filter(None, found.groups())) or found[0]) if found else None
    if "+" in naming:
        return b" ".join(_name_of(node, part) or b"" for part in naming.split("+"))
    part: Node | None = node
    for step in filter(None, naming.split("/")):
        part = part and (part.named_child(int(step)) if step.isdigit() else part.child_by_field_name(step))
    return b"".join(part.text.split()).strip(b"\"'`") if part and part.text else None


def _label_of(node: Node) -> str:
    """A string that stands alone is a docstring or a directive."""
    only = node.named_children[0] if node.type == "expression_statement" and node.named_child_count == 1 else node
    return only.type


def _is_given(parent: Node, child: Node) -> bool:
    """A name that is given to something, and is not looked up."""
    return child in (parent.child_by_field_name("name"), parent.child_by_field_name("attribute"))


def _role_of(parent: Node, node: Node, field: str | None, body: bytes) -> Hashable:
    """Its field, or its type if its parent is no list, or else the first of its several lines."""
    if field or (parent.named_child_count == parent.child_count == 1):
        return field or "only"
    if parent.type in _WRAPPERS or node.type in _CALLBACKS:
        return node.type
    first, more, _ = body.partition(b"\n")
    return (node.type, first.rstrip()) if more and re.search(rb"\w", first) else None


class _File:
    def __init__(self, language: Language, text: bytes) -> None:
        self._language = language
        self.text = text
        self.root = tree_sitter.Parser(_grammar(language.grammar)).parse(text).root_node
        if self.root.has_error:
            raise ClashError

    def members(self, node: Node) -> Members | None:
        members = self._language.members.get(node.type)
        parent = node.parent
        if members and members.within:
            label = f"{parent.type} {(_name_of(parent, '0') or b'').decode(errors='replace')}" if parent else ""
            return members if re.fullmatch(members.within, label) else None
        return members

    def span(self, node: Node) -> tuple[int, int]:
        """Without the blank lines that some grammars count as part of a node."""
        if node == self.root:
            return 0, len(self.text)
        text = self.text[node.start_byte : node.end_byte]
        return node.end_byte - len(text.lstrip()), node.start_byte + len(text.rstrip())

    def children(self, node: Node) -> tuple[list[Item], bytes]:
        """Its children, and what is left after the last."""
        language = self._language
        text = self.text
        members = self.members(node)
        done, last = self.span(node)
        items = list[Item]()
        fields = {child.id: node.field_name_for_child(number) for number, child in enumerate(node.children)}
        children = [(child, *span) for child in node.children if (span := self.span(child))[0] < span[1]]
        for number, (child, start, end) in enumerate(children):
            lead = text[done:start]
            is_comment = _is_comment(child)
            after = text[end : children[number + 1][1]] if number + 1 < len(children) else b"\n\n"
            ends_its_line = items and is_comment and not lead.strip() and b"\n" not in lead
            if ends_its_line or (child.type == ";" and items and members and not (lead or items[-1].tail)):
                items[-1].tail += text[done:end]
            elif child.type == "," and members and members.commas:
                if lead or not items or items[-1].tail:
                    raise ClashError
                items[-1].comma = True
            elif child.type in language.attached or (
                is_comment and after.count(b"\n") < 2 and (items or node != self.root)
            ):
                continue
            else:
                items.append(self._item(child, members, lead, text[start:end]))
                items[-1].role = _role_of(node, child, fields.get(child.id), items[-1].body)
            done = end
        roles = Counter(item.role for item in items)
        is_ordered = any(item.kind in language.overriding for item in items)
        for item in items:
            item.role = item.role if roles[item.role] == 1 else None
            item.ordered |= is_ordered
        return items, text[done:last]

    def _item(self, node: Node, members: Members | None, lead: bytes, body: bytes) -> Item:
        comments = lead.lstrip()
        item = Item(node.type, lead[: len(lead) - len(comments)], comments, body, node=node, inert=_is_comment(node))
        is_module = (
            members and members.commas and node.parent and node.parent.child_by_field_name("module_name") == node
        )
        item.name = _name_of(node, members.names.get(node.type)) if members and not is_module else None
        item.repeatable = node.type in (*self._language.imports, "import_declaration")
        ordered = members.ordered.get(node.type) if members else None
        item.ordered = bool(ordered and ordered.search(comments + body))
        return item

    def _declared_by(self, node: Node, parent: Node) -> Iterator[bytes]:
        """One statement may declare many names, in a group or by a pattern."""
        language = self._language
        stack = [node] if re.fullmatch(language.scopes, parent.type) else []
        found = language.exported.match(node.text or b"") if stack and language.exported else None
        if found:
            yield found[found.lastindex or 0]
        while stack:
            one = stack.pop()
            if one.type.endswith(("identifier", "identifier_pattern")) and one != node:
                yield (one.text or b"").removeprefix(b"r#")
            for field in language.declaring.get(one.type, ()):
                parts = one.children_by_field_name(field) if field else one.named_children
                # What an assignment assigns declares something only if it is another.
                stack += [part for part in parts if field != "right" or part.type == one.type]

    def used_too_soon(self) -> set[bytes]:
        """The names of the module that it reads, as it runs, before it has defined them."""
        language = self._language
        members = self.members(self.root)
        used = set[bytes]()
        defined = set[bytes]()
        early = set[bytes]()
        children = self.root.named_children if language.deferring and members else []
        for child in children:
            assert members is not None
            is_import = child.type in language.imports
            names = {*language.imported.findall(child.text or b"")} if is_import else set()
            names |= {_name_of(child, members.names.get(child.type)) or b"", *self._declared_by(child, self.root)}
            early |= (names - defined) & used
            defined |= names
            stack = [] if is_import else [child]
            while stack:
                node = stack.pop()
                later = node.child_by_field_name("body") if node.type in language.deferring else None
                stack += [inner for inner in node.named_children if inner != later and not _is_given(node, inner)]
                if node.type == "identifier":
                    used.add(node.text or b"")
        return early

    def preamble(self) -> list[bytes]:
        """Its comments, directives and declarations before any code. Many count only there."""
        found = []
        for child in self.root.named_children:
            if not (_is_comment(child) or re.fullmatch(self._language.preamble, _label_of(child))):
                break
            found.append((child.text or b"").strip())
        return found

    def definitions(self, intact: set[bytes]) -> Counter[tuple[bytes, ...]]:
        """How often each name is defined in one place, at most; and how often each comment occurs."""
        found = Counter[tuple[bytes, ...]]()
        stack = [(self.root, tuple[bytes, ...]())]
        comments = Counter[tuple[bytes, ...]]()
        while stack:
            node, scope = stack.pop()
            members = self.members(node)
            here = list[bytes]()
            for child in node.named_children:
                if child.type in self._language.imports:
                    here += self._language.imported.findall(re.sub(rb"(#|//).*", b"", child.text or b""))
                elif _is_comment(child):
                    comments[b"#", child.text or b""] += 1
                else:
                    name = _name_of(child, members.names.get(child.type)) if members else None
                    here += {*filter(None, [name]), *self._declared_by(child, node)}
                    if child.named_child_count and (child.text or b"").strip() not in intact:
                        stack.append((child, (*scope, name) if name else scope))
            if len(here) > 1:
                for name, times in Counter(here).items():
                    found[*scope, name] = max(found[*scope, name], times)
        return found + comments


class _Piece(NamedTuple):
    """Where a child is to lie in the result, if that parses as it was meant to."""

    start: int
    end: int
    kind: str
    depth: int


def _rival_edits(versions: Sequence[list[Item]], rows: list[Row], is_code: bool) -> bool:
    """Whether the sides edited different parts of one expression. Each edit was made for the whole of it."""
    fixed = {tuple(item.body for item in items if not item.name) for items in versions}
    changed = [row for row in rows if len({item and item.body for item in row}) > 1]
    edited = [row for row in changed if all(row)]
    if len(fixed) == 3:
        return len(changed) != 1 or not edited
    return is_code and len(edited) > 1


def _is_renamed(rows: list[Row]) -> bool:
    """A call or a table with another `name` is of another thing, for which the other side's edit was not meant."""
    names = (row for row in rows if all(row) and layout.present(row).name in (b"name", b"id"))
    return any(ours and theirs and ours.body != theirs.body for _, ours, theirs in names)


def _is_certain(row: Row) -> bool:
    marks = {item and (item.name or item.role) for item in row}
    return len(marks) == 1 and None not in marks


class _Merge:
    def __init__(self, language: Language, files: list[_File]) -> None:
        self._language = language
        self._files = files
        self.text = bytearray()
        self.pieces: list[_Piece] = []
        # Children that one side gave whole, in which nothing can have been doubled.
        self.intact: set[bytes] = set()

    def node(self, nodes: list[Node], texts: list[bytes], depth: int) -> None:
        base, ours, theirs = texts
        alike = len({node.type for node in nodes}) == 1 and all(node.child_count for node in nodes)
        if alike and len({*texts}) == 3 and nodes[0].type not in self._language.atoms:
            size = len(self.text)
            count = len(self.pieces)
            try:
                return self._children(nodes, depth)
            except RivalsError:
                raise
            except ClashError:
                del self.text[size:], self.pieces[count:]
        self.text += merge_text(base, ours, theirs)

    def _children(self, nodes: list[Node], depth: int) -> None:
        versions, rests = zip(
            *(file.children(node) for file, node in zip(self._files, nodes, strict=True)), strict=True
        )
        rows = align(*versions)
        members = self._files[1].members(nodes[1])
        is_one_line = nodes[0].start_point.row == nodes[0].end_point.row
        if is_one_line and _rival_edits(versions, rows, is_code=bool(self._language.scopes)):
            raise ClashError
        with_commas = bool(members and members.commas)
        if with_commas and _is_renamed(rows):
            raise ClashError
        commas = layout.commas(rows, versions) if with_commas else [False] * len(rows)
        spaces = layout.spaces(rows, versions, b" " if with_commas else self._new_line(nodes[1]))
        for row, space, comma in zip(rows, spaces, commas, strict=True):
            self._row(row, space, comma, depth + 1)
        self.text += merge_text(*rests)

    def _new_line(self, node: Node) -> bytes:
        text = self._files[1].text
        line = text[text.rfind(b"\n", 0, node.start_byte) + 1 : node.start_byte]
        return layout.line_end(text) + re.sub(rb"\S", b" ", line)

    def _row(self, row: Row, space: bytes, comma: bool, depth: int) -> None:
        item = layout.present(row)
        # What both added is as if each had edited nothing into it.
        blank = Item("", b"", b"", b"")
        sides = [row.base or blank, row.ours, row.theirs] if row.ours and row.theirs else [item] * 3
        base, ours, theirs = (side or blank for side in sides)
        # What one side added to an item was not meant only for the other's condition.
        if ours.body != theirs.body and _CONDITION.findall(ours.comments) != _CONDITION.findall(theirs.comments):
            raise RivalsError
        self.text += space + merge_text(base.comments, ours.comments, theirs.comments)
        start = len(self.text)
        nodes = [side.node for side in (base, ours, theirs) if side.node]
        if len(nodes) == 3 and not _is_certain(row):
            # Which of one side's is which of the other's is only a guess, so git's own rule holds.
            self.text += merge_text(base.body, ours.body, theirs.body)
        elif len(nodes) == 3:
            self.node(nodes, [base.body, ours.body, theirs.body], depth)
        elif ours.body == theirs.body:
            self.text += ours.body
        else:
            raise RivalsError
        if (made := bytes(self.text[start:])) in (ours.body, theirs.body):
            self.intact.add(made)
        if not item.inert:
            self.pieces.append(
                _Piece(start, len(self.text), theirs.kind if base.kind == ours.kind else ours.kind, depth)
            )
        tail = merge_text(base.tail, ours.tail, theirs.tail)
        self.text += b"," + tail if comma else tail


def _places(file: _File, piece: _Piece) -> Iterator[_Piece]:
    chain = []
    node = file.root.descendant_for_byte_range(piece.start, piece.start + 1)
    while node:
        chain.append(node)
        node = node.parent
    return (
        _Piece(*file.span(one), one.type, depth) for depth, one in enumerate(reversed(chain)) if depth == piece.depth
    )


def _is_ragged(file: _File) -> bool:
    """The grammar for Python takes statements of one block that are indented differently."""
    stack = [file.root]
    while stack:
        children = [child for child in stack.pop().named_children if not _is_comment(child)]
        stack += [child for child in children if child.start_point.row < child.end_point.row]
        if children and children[0].parent and children[0].parent.type in ("block", "module"):
            starts = {child.start_point.row: child.start_point.column for child in reversed(children)}
            if len({column for row, column in starts.items() if row}) > 1:
                return True
    return False


def merge_code(language: Language, texts: list[bytes]) -> bytes:
    files = [_File(language, text) for text in texts]
    merge = _Merge(language, files)
    merge.node([file.root for file in files], texts, 0)
    result = _File(language, bytes(merge.text))
    if not all(piece in _places(result, piece) for piece in merge.pieces) or (language.indents and _is_ragged(result)):
        raise ClashError
    before, one, other = (file.preamble() for file in files)
    if (before not in (one, other) and one != other) or result.preamble() != (other if one == before else one):
        raise ClashError
    early = result.used_too_soon()
    if early and early - files[1].used_too_soon() - files[2].used_too_soon():
        raise ClashError
    doubled = {name: times for name, times in result.definitions(merge.intact).items() if times > 1}
    base, ours, theirs = (file.definitions(merge.intact) if doubled else Counter() for file in files)
    for name, times in doubled.items():
        added_by_both = ours[name] + theirs[name] - base[name] if name[0] == b"#" else 1
        if times > max(ours[name], theirs[name], added_by_both):
            raise ClashError
    return result.text
