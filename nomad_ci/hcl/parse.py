"""Parses native HCL into our nodes, through python-hcl2."""

import bisect
import itertools
import threading
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import hcl2
from lark import Token, Tree, UnexpectedInput

from nomad_ci.core import limits
from nomad_ci.hcl import nodes
from nomad_ci.hcl.nodes import Attribute, Block, Expression, HclError, LimitError, Step
from nomad_ci.hcl.scan import Atom, Scan, scan_body, scan_template
from nomad_ci.hcl.values import parse_number

_CONSTANTS = {"true": True, "false": False, "null": None}
_POSTFIX_RULES = ("index_expr_term", "get_attr_expr_term", "attr_splat_expr_term", "full_splat_expr_term")
_NEWLINE = "new_line_or_comment"
_NOTHING, _TRUE = nodes.Literal(None), nodes.Literal(True)

# python-hcl2 builds its parser on first use, which takes seconds until it has cached it. One thread is enough for that.
_parsing = threading.Lock()

Branch = Tree[Token]


def load_parser() -> None:
    """Has python-hcl2 load its parser now, so that processes which start later need not each build it."""
    parse("")


def parse(source: str) -> Block:
    """The file, as a block without a name."""
    return _parse(source, scan_body(source))


def parse_template(source: str, offset: int | None = None) -> Expression:
    """Text with interpolations. For a string inside a larger file, `offset` is where every node is placed."""
    scan = scan_template(source)
    if offset is not None:
        scan.offsets = [offset] * len(scan.offsets)
        for atom in scan.atoms:
            atom.start = offset
    return _parse(source, scan).attributes()[0].value


def parse_template_file(source: str) -> Expression:
    """A whole file, as Terraform's `templatefile` reads it."""
    return _parse(source, scan_template(source, is_file=True)).attributes()[0].value


def parse_expression(source: str) -> Expression:
    file = parse(f"value = ({source}\n)")
    if len(file.body) > 1:
        raise HclError("there is more here than one expression", 0)
    return file.attributes()[0].value


def _parse(source: str, scan: Scan) -> Block:
    builder, text = _Builder(scan), "".join(scan.pieces)
    try:
        with _parsing:
            tree = hcl2.parses_to_tree(text)
    except UnexpectedInput as error:
        position = error.pos_in_stream or 0
        offset = builder.source_offset(position)
        if scan.error and (position >= len(text) - 1 or offset >= (scan.error.offset or 0)):
            raise scan.error from None
        words = source[offset : offset + 30].split("\n")[0].split()
        if not words:
            raise HclError("the line ends too soon", offset) from None
        raise HclError(f"unexpected `{words[0]}`", offset) from None
    if scan.error:
        raise scan.error
    return Block("", (), builder.body(_branches(tree)[0]))


def _branches(tree: Branch) -> list[Branch]:
    return [child for child in tree.children if isinstance(child, Tree) and child.data != _NEWLINE]


def _first_token(tree: Any) -> Token:
    while not isinstance(tree, Token):
        tree = tree.children[0]
    return tree


def _has_token(tree: Branch, kind: str) -> bool:
    return any(isinstance(child, Token) and child.type == kind for child in tree.children)


def _is_newline(child: Branch | Token) -> bool:
    return isinstance(child, Tree) and child.data == _NEWLINE


class _Builder:
    """The step from python-hcl2's parse to our nodes. It refuses the forms that only python-hcl2 accepts."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self.piece_ends = list(itertools.accumulate(map(len, scan.pieces)))
        self.depth = 0

    def piece_at(self, position: int) -> int:
        return min(bisect.bisect_right(self.piece_ends, position), len(self.piece_ends) - 1)

    def source_offset(self, position: int) -> int:
        return self.scan.offsets[self.piece_at(position)]

    def offset(self, tree: Branch | Token) -> int:
        return self.source_offset(_first_token(tree).start_pos or 0)

    def atom(self, tree: Branch) -> Atom:
        token = _first_token(tree)
        if not token[1:].isdigit():
            raise HclError(f"unexpected `{token}`", self.offset(token))
        return self.scan.atoms[int(token[1:])]

    def name(self, tree: Branch) -> str:
        atom = self.atom(tree)
        if atom.kind != "name":
            hint = (
                'Only HCL1 allowed others. For a key such as "a.b", write its block as a map: `meta = { "a.b" = 1 }`.'
            )
            raise HclError("a plain name, without quotes, is needed here", atom.start, hint)
        return atom.value

    def body(self, tree: Branch) -> nodes.Body:
        items: list[Attribute | Block] = []
        for child in _branches(tree):
            item: Attribute | Block
            if child.data == "attribute":
                item = self.attribute(child)
            else:
                item = self.block(child)
            if items and not self.starts_a_line(child):
                raise HclError("each argument and block needs a line of its own", item.offset)
            items += self.scan.settings.get(item.offset, [item])
        assigned = set()
        for item in items:
            if isinstance(item, Attribute):
                if item.name in assigned:
                    raise HclError(f"`{item.name}` is set twice in this block", item.offset)
                assigned.add(item.name)
        return tuple(items)

    def starts_a_line(self, tree: Branch) -> bool:
        """Asks the scan, because in python-hcl2's parse an operator swallows the newline after it."""
        piece = self.piece_at(_first_token(tree).start_pos or 0)
        return self.scan.pieces[piece - 1] == "\n"

    def attribute(self, tree: Branch) -> Attribute:
        name, value = _branches(tree)
        return Attribute(self.name(name), self.expression(value), self.atom(name).start)

    def block(self, tree: Branch) -> Block:
        kind, *labels, body = _branches(tree)
        offset = self.atom(kind).start
        if any(map(_is_newline, tree.children)):
            raise HclError("the `{` must be on the same line as the block's name", offset)
        items = self.body(body)
        if items and not _is_newline(body.children[0]) and isinstance(items[0], Block):
            raise HclError("a block inside another needs a line of its own", items[0].offset)
        return Block(self.name(kind), tuple(map(self.label, labels)), items, offset, self.offset(tree.children[-1]) + 1)

    def label(self, tree: Branch) -> str:
        if tree.data != "string":
            return self.atom(tree).value
        text = self.template(tree)
        if not isinstance(text, nodes.Literal):
            raise HclError("a block's label cannot hold `${…}`; a job can set `id` and `name`", self.offset(tree))
        return str(text.value)

    def expression(self, tree: Branch) -> Expression:
        self.depth += 1
        if self.depth > 2 * limits.NESTING:
            raise LimitError(f"this expression is more than {2 * limits.NESTING} levels deep", self.offset(tree))
        while tree.data == "expr_term" and len(tree.children) == 1:
            tree = _branches(tree)[0]
        built = self._expression(tree, _branches(tree))
        self.depth -= 1
        return built

    def _expression(self, tree: Branch, parts: list[Branch]) -> Expression:
        match tree.data:
            case "identifier":
                return self.leaf(self.atom(tree))
            case "expr_term":
                return self.expression(parts[0])
            case "string":
                return self.template(tree)
            case "tuple":
                return nodes.Tuple(tuple(map(self.expression, parts)))
            case "object":
                return nodes.Object(tuple(map(self.object_item, parts)))
            case "function_call":
                return self.call(tree, parts)
            case "conditional":
                return nodes.Conditional(*map(self.expression, parts))
            case "unary_op":
                return nodes.Operation(str(tree.children[0]).strip(), (self.expression(parts[0]),))
            case "binary_op":
                operator, right = _branches(parts[1])
                operands = (self.expression(parts[0]), self.expression(right))
                return nodes.Operation(_first_token(operator).strip(), operands)
            case "for_tuple_expr" | "for_object_expr":
                return self.loop(tree, parts)
            case rule if rule in _POSTFIX_RULES:
                return self.traversal(tree)
        raise HclError(f"unexpected `{_first_token(tree)}`", self.offset(tree))

    def leaf(self, atom: Atom) -> Expression:
        if atom.kind == "number":
            return nodes.Literal(self.number(atom))
        if atom.kind == "string":
            return nodes.Literal(atom.value)
        if atom.value in _CONSTANTS:
            return nodes.Literal(_CONSTANTS[atom.value])
        return nodes.Name(atom.value, atom.start)

    def number(self, atom: Atom) -> int | Fraction:
        try:
            return parse_number(atom.value)
        except HclError as error:
            raise type(error)(error.message, atom.start) from None

    def object_item(self, tree: Branch) -> tuple[Expression, Expression]:
        key_tree, value = _branches(tree)
        key = self.expression(_branches(key_tree)[0])
        if _first_token(key_tree) != "(":
            key = _bare_key(key)
        return key, self.expression(value)

    def call(self, tree: Branch, parts: list[Branch]) -> Expression:
        name = "::".join(self.name(part) for part in parts if part.data == "identifier")
        listed: Branch = Tree("arguments", [])
        if parts[-1].data == "arguments":
            listed = parts[-1]
        arguments = tuple(map(self.expression, _branches(listed)))
        end = self.offset(tree.children[-1]) + 1
        return nodes.Call(name, arguments, _has_token(listed, "ELLIPSIS"), self.offset(tree), end)

    def traversal(self, tree: Branch) -> Expression:
        """One flat list of steps: python-hcl2 groups those after a splat differently from Nomad."""
        suffixes = []
        while tree.data in _POSTFIX_RULES:
            term, suffix = _branches(tree)
            suffixes.append(suffix)
            tree = term
            if len(term.children) == 1:
                tree = _branches(term)[0]
        steps = (step for suffix in reversed(suffixes) for step in self.steps(suffix))
        return nodes.Traversal(self.expression(tree), tuple(steps))

    def steps(self, tree: Branch) -> Iterator[Step]:
        if tree.data == "braces_index":
            yield Step("index", self.expression(_branches(tree)[0]))
        elif tree.data == "get_attr":
            key = _branches(tree)[0]
            if self.atom(key).kind == "number":
                yield Step("legacy_index", self.leaf(self.atom(key)))
            else:
                yield Step("attribute", nodes.Literal(self.name(key)))
        else:
            yield Step("splat" if tree.data == "full_splat" else "attribute_splat", _NOTHING)
            for inner in _branches(tree):
                yield from self.steps(inner)

    def loop(self, tree: Branch, parts: list[Branch]) -> Expression:
        condition: Expression = _TRUE
        if parts[-1].data == "for_cond":
            condition = self.expression(_branches(parts.pop())[0])
        header = self.loop_header(parts[0])
        value = self.expression(parts[-1])
        if tree.data == "for_tuple_expr":
            return nodes.For("tuple", *header, _NOTHING, value, condition)
        key = self.expression(parts[1])
        if _has_token(tree, "ELLIPSIS"):
            return nodes.For("groups", *header, key, value, condition)
        return nodes.For("object", *header, key, value, condition)

    def loop_header(self, tree: Branch) -> tuple[str | None, str, Expression]:
        *names, collection = _branches(tree)
        key_name = None
        if len(names) == 2:
            key_name = self.name(names[0])
        return key_name, self.name(names[-1]), self.expression(collection)

    def template(self, tree: Branch) -> Expression:
        pending: list[Any] = [part.children[0] for part in reversed(_branches(tree))]
        if len(pending) == 1 and isinstance(pending[0], Tree) and pending[0].data == "interpolation":
            return self.expression(_branches(pending[0])[0])  # "${x}" is x, whatever its type
        text = self.template_parts(pending)
        if pending:
            raise HclError("this directive closes nothing", self.offset(pending[-1]))
        return text

    def template_parts(self, pending: list[Any]) -> Expression:
        """Consumes parts up to an `else`, `endif` or `endfor`."""
        parts: list[Expression] = []
        while pending:
            part = pending[-1]
            if isinstance(part, Token):
                atom = self.scan.atoms[int(pending.pop())]
                parts.append(nodes.Literal(atom.value, atom.start))
            elif part.data == "interpolation":
                parts.append(self.expression(_branches(pending.pop())[0]))
            elif part.data in ("template_if_start", "template_for_start"):
                parts.append(self.directive(pending.pop(), pending))
            else:
                break
        is_text = len(parts) == 1 and isinstance(parts[0], nodes.Literal) and isinstance(parts[0].value, str)
        if is_text:
            return parts[0]
        return nodes.Template(tuple(parts))

    def directive(self, opening: Branch, pending: list[Any]) -> Expression:
        self.depth += 2
        if self.depth > 2 * limits.NESTING:
            raise LimitError(f"directives are nested more than {limits.NESTING} deep", self.offset(opening))
        inner = self.template_parts(pending)
        built: Expression
        if opening.data == "template_for_start":
            built = nodes.For("text", *self.loop_header(opening), _NOTHING, inner, _TRUE)
            closing = "endfor"
        else:
            otherwise: Expression = nodes.Literal("")
            if pending and pending[-1].data == "template_else":
                pending.pop()
                otherwise = self.template_parts(pending)
            built = nodes.Conditional(self.expression(_branches(opening)[0]), inner, otherwise)
            closing = "endif"
        if not pending or pending.pop().data != f"template_{closing}":
            raise HclError(f"this directive has no `%{{ {closing} }}`", self.offset(opening))
        self.depth -= 2
        return built


def _bare_key(key: Expression) -> Expression:
    """An object's key without parentheses, where a name stands for itself."""
    if isinstance(key, nodes.Name):
        return nodes.Literal(key.name)
    if isinstance(key, nodes.Traversal) and isinstance(key.start, nodes.Name):
        if all(step.kind == "attribute" for step in key.steps):
            raise HclError("a key with dots needs quotes, or parentheses if it is a reference", key.start.offset)
    elif key == _NOTHING:
        return nodes.Literal("null")
    return key
