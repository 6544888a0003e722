"""Parses a Go template into our nodes, through lark."""

import functools
import threading
from collections.abc import Iterator
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedToken
from lark.lexer import Lexer

from nomad_ci.checks.gotemplate import diagnosis
from nomad_ci.checks.gotemplate.nodes import (
    Body,
    Branch,
    Call,
    Command,
    Control,
    Definition,
    Operand,
    Pipeline,
    TemplateError,
    Term,
)
from nomad_ci.checks.gotemplate.scan import Scanner, too_much
from nomad_ci.core import limits

# A left delimiter makes no term. A LINK is a field that touches what it follows, and a TARGET is a variable before a
# `,`, `:=` or `=`. The rules that depend on where a node stands are in scopes.py.
_GRAMMAR = """
start: (_node | definition)*
body: _node*
_node: TEXT | pipeline _CLOSE | JUMP _CLOSE | control | call | block

control: (_ifs | _withs | loop) otherwise _END _CLOSE
_ifs: test | _ifs _ELSE test
_withs: focus | _withs _ELSE focus
test: IF pipeline _CLOSE body -> branch
focus: WITH pipeline _CLOSE body -> branch
loop: RANGE pipeline _CLOSE body -> branch
otherwise: (_ELSE _CLOSE body)?

definition: _DEFINE STRING _CLOSE body _END _CLOSE
block: _BLOCK STRING pipeline _CLOSE body _END _CLOSE
call: _TEMPLATE STRING pipeline? _CLOSE

pipeline: targets _commands _PIPE? | _commands _PIPE?
targets: TARGET ASSIGN | TARGET COMMA | TARGET COMMA TARGET ASSIGN
_commands: command | _commands _PIPE command
command: operand+
operand: (STRING | CONSTANT | DOT | NAME | VARIABLE | FIELD | _LEFT pipeline _RIGHT) LINK*

%declare TEXT JUMP IF WITH RANGE _ELSE _END _DEFINE _BLOCK _TEMPLATE _CLOSE _PIPE _LEFT _RIGHT
%declare TARGET ASSIGN COMMA STRING CONSTANT DOT NAME VARIABLE FIELD LINK
"""

_building = threading.Lock()


def parse(text: str, left: str = "{{", right: str = "}}") -> Body:
    """Raises a `TemplateError` for the first mistake."""
    if len(text) > limits.GO_TEMPLATE_CHARACTERS:
        raise too_much(f"has over {limits.GO_TEMPLATE_CHARACTERS:,} characters", 0)
    scanner, unscanned = Scanner(text, left, right), None
    try:
        scanner.scan()
    except TemplateError as error:
        if error.mistake.stage == "limit":
            raise
        unscanned = error  # the terms before it may have an earlier one
    with _building:
        parser = _parser().parse_interactive()
    terms, position = scanner.terms, 0
    try:
        for position, term in enumerate(terms):  # noqa: B007
            parser.feed_token(_token(term))
        if unscanned:
            raise unscanned
        position = len(terms)
        body: Body = parser.feed_eof()  # type: ignore[no-untyped-call]
    except UnexpectedToken:
        raise TemplateError(diagnosis.explain(text, terms, position, left, right)) from None
    return body


class _NoLexer(Lexer):
    """Stands in for lark's own, since the scanner's terms are fed to the parser."""

    def __init__(self, *_: object) -> None:
        pass

    def lex(self, *_: object) -> Iterator[Token]:
        return iter(())


class _Builder(Transformer[Token, Body]):
    """Makes each node as its rule is reduced, so that nothing recurses. A token's value is its term."""

    def body(self, parts: list[Any]) -> Body:
        return tuple(map(_unwrapped, parts))

    start = targets = body

    def control(self, parts: list[Any]) -> Control:
        return Control(tuple(parts[:-1]), parts[-1])

    def branch(self, parts: list[Any]) -> Branch:
        return Branch(parts[0].value, parts[1], parts[2])

    def otherwise(self, parts: list[Body]) -> Body:
        return parts[0] if parts else ()

    def definition(self, parts: list[Any]) -> Definition:
        return Definition(parts[0].value, parts[1])

    def block(self, parts: list[Any]) -> Call:
        return Call(parts[0].value, parts[1], Definition(parts[0].value, parts[2]))

    def call(self, parts: list[Any]) -> Call:
        return Call(parts[0].value, parts[1] if parts[1:] else None, None)

    def pipeline(self, parts: list[Any]) -> Pipeline:
        first, *others = parts
        if isinstance(first[0], Term):
            return Pipeline(first[::2], first[1::2], tuple(others))
        return Pipeline((), (), tuple(parts))

    def command(self, parts: list[Operand]) -> Command:
        return tuple(parts)

    def operand(self, parts: list[Any]) -> Operand:
        head, *fields = map(_unwrapped, parts)
        if isinstance(head, Term) and head.kind == "FIELD":
            return Operand(Term("DOT", "", head.offset), (head, *fields))
        return Operand(head, tuple(fields))


def _token(term: Term) -> Token:
    token = Token(term.kind, "")
    token.value = term
    return token


def _unwrapped(part: Any) -> Any:
    return part.value if isinstance(part, Token) else part


@functools.cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer=_NoLexer, transformer=_Builder())
