"""Expressions as HCL text."""

import re
import textwrap
from collections.abc import Mapping
from fractions import Fraction

from nomad_ci.core.results import HIDDEN
from nomad_ci.hcl import nodes, values
from nomad_ci.hcl.nodes import Expression

_WIDTH = 100
_NAME = re.compile(r"(?!(?:for|null|true|false)$)[A-Za-z_][A-Za-z0-9_-]*")
_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t", '"': '\\"', "\\": "\\\\"}


def var_file(variables: Mapping[str, Expression]) -> str:
    printer = _Printer(wraps=True, hides=False)
    return "".join(f"{name} = {printer.text(expression)}\n" for name, expression in variables.items())


def one_line(expression: Expression, *, hide_constants: bool = False) -> str:
    return _Printer(wraps=False, hides=hide_constants).text(expression)


def quoted(text: str) -> str:
    return f'"{_escaped(text)}"'


def _escaped(text: str) -> str:
    written = "".join(map(_escaped_character, text))
    # HCL reads `$$${` in more ways than one, so a run of signs is spelt out.
    written = re.sub(r"[$%]{2,}(?=\{)", lambda signs: "".join(map(_code_point, signs[0])), written)
    return written.replace("${", "$${").replace("%{", "%%{")


def _escaped_character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if character.isprintable():
        return character
    return _code_point(character)


def _code_point(character: str) -> str:
    if ord(character) > 0xFFFF:
        return f"\\U{ord(character):08x}"
    return f"\\u{ord(character):04x}"


class _Printer:
    """One way to write expressions: with long lists and maps over several lines or not, with constants or not."""

    def __init__(self, *, wraps: bool, hides: bool) -> None:
        self._wraps, self._hides = wraps, hides

    def text(self, expression: Expression) -> str:
        match expression:
            case nodes.Literal():
                return self._constant(expression.value)
            case nodes.Name():
                return expression.name
            case nodes.Traversal():
                return self._operand(expression.start) + "".join(map(self._step, expression.steps))
            case nodes.Call():
                dots = "..." if expression.expands_last else ""
                return f"{expression.name}({', '.join(map(self.text, expression.arguments))}{dots})"
            case nodes.Operation(operator, (operand,)):
                return operator + self._operand(operand)
            case nodes.Operation():
                return f" {expression.operator} ".join(map(self._operand, expression.operands))
            case nodes.Conditional():
                branches = " : ".join(map(self._operand, (expression.if_true, expression.if_false)))
                return f"{self._operand(expression.condition)} ? {branches}"
            case nodes.Template() | nodes.For(builds="text"):
                return f'"{self._in_string(expression)}"'
            case nodes.Tuple():
                return self._enclosed("[", [self.text(item) for item in expression.items], "]")
            case nodes.Object():
                items = [f"{self._key(key)} = {self.text(item)}" for key, item in expression.items]
                return self._enclosed("{ ", items, " }")
            case nodes.For():
                return self._loop(expression)

    def _constant(self, value: str | bool | int | Fraction | None) -> str:
        if value is None:
            return "null"
        if self._hides:
            return HIDDEN
        if isinstance(value, str):
            return quoted(value)
        try:
            return values.to_string(value)
        except values.Undecidable:  # such as a third
            return f"({value.numerator} / {value.denominator})"

    def _operand(self, expression: Expression) -> str:
        text = self.text(expression)
        if isinstance(expression, nodes.Operation | nodes.Conditional) or text.startswith("-"):
            return f"({text})"
        return text

    def _step(self, step: nodes.Step) -> str:
        if step.kind == "splat":
            return "[*]"
        if step.kind == "attribute_splat":
            return ".*"
        if not isinstance(step.key, nodes.Literal):
            return f"[{self.text(step.key)}]"
        if step.kind == "index":
            return f"[{one_line(step.key)}]"
        return f".{step.key.value}"

    def _key(self, key: Expression) -> str:
        if not isinstance(key, nodes.Literal):
            return f"({self.text(key)})"
        if isinstance(key.value, str) and _NAME.fullmatch(key.value):
            return key.value
        return one_line(key)

    def _enclosed(self, opening: str, items: list[str], closing: str) -> str:
        if not items:
            return opening.strip() + closing.strip()
        inside = ", ".join(items)
        if not self._wraps or (len(inside) < _WIDTH and "\n" not in inside):
            return opening + inside + closing
        lines = textwrap.indent("".join(f"{item},\n" for item in items), "  ")
        return f"{opening.strip()}\n{lines}{closing.strip()}"

    def _loop_header(self, loop: nodes.For) -> str:
        names = ", ".join(filter(None, (loop.key_name, loop.value_name)))
        return f"for {names} in {self._operand(loop.collection)}"

    def _loop(self, loop: nodes.For) -> str:
        condition = ""
        if loop.condition != nodes.Literal(True):
            condition = f" if {self.text(loop.condition)}"
        if loop.builds == "tuple":
            return f"[{self._loop_header(loop)} : {self.text(loop.value)}{condition}]"
        dots = "..." if loop.builds == "groups" else ""
        return (
            f"{{ {self._loop_header(loop)} : {self.text(loop.key)} => {self._operand(loop.value)}{dots}{condition} }}"
        )

    def _in_string(self, part: Expression) -> str:
        match part:
            case nodes.Template((only,)) if not isinstance(only, nodes.Literal | nodes.For):
                return f'${{{self.text(only)}}}${{""}}'  # on its own it would keep its type
            case nodes.Template():
                return "".join(map(self._in_string, part.parts))
            case nodes.For(builds="text"):
                return f"%{{ {self._loop_header(part)} }}{self._in_string(part.value)}%{{ endfor }}"
            case nodes.Literal(str(text)) if self._hides:
                return HIDDEN
            case nodes.Literal(str(text)) if not text.endswith(("$", "%")):  # which would join what follows
                return _escaped(text)
        return f"${{{self.text(part)}}}"
