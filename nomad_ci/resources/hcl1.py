"""HCL1, in which Nomad still reads volumes, namespaces and ACL policies. It has no expressions: `${…}` is text.

python-hcl2 cannot read it, as it allows quoted keys and commas in a block.
"""

import re
from typing import NamedTuple

from nomad_ci.core import limits
from nomad_ci.hcl.nodes import HclError, LimitError

_TOKEN = re.compile(
    r"""(?P<blank>\s+|\#[^\n]*|//[^\n]*|/\*.*?\*/)
    |(?P<heredoc><<(?P<dash>-?)(?P<marker>\w+)\r?\n(?P<lines>(?:[^\n]*\n)*?)(?P<indent>[ \t]*)(?P=marker)(?=\r?\n|\Z))
    |(?P<string>"(?:\$\{(?:[^{}]|\{[^{}]*+\})*+\}|\\[^\n]|[^"\\\n])*+")
    |(?P<number>-?\d[\w.+-]*+)
    |(?P<name>[^\W\d][\w.-]*+)
    |(?P<sign>[{}\[\]=,])
    |(?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\$\{(?:[^{}]|\{[^{}]*+\})*+\}|\\(?:[0-7]{3}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")
_LETTER_ESCAPES = dict(zip('abfnrtv\\"', '\a\b\f\n\r\t\v\\"', strict=True))

Token = re.Match[str]


class Item(NamedTuple):
    """A `key = value` statement, or a block, whose labels are further keys."""

    keys: tuple[str, ...]
    value: "Value"
    offset: int


class Body(list[Item]):
    """The statements of a file or a block. A key may repeat."""

    def first(self, key: str) -> Item | None:
        return next((item for item in self if item.keys[0] == key), None)


Value = str | bool | int | float | Body | tuple["Value", ...]


def parse(source: str) -> Body:
    """Its errors quote no value, since one could be a secret."""
    return _Parser(source).body(depth=0)


class _Parser:
    """One pass over the tokens of a file."""

    def __init__(self, source: str) -> None:
        self._tokens = (token for token in _TOKEN.finditer(source) if token.lastgroup != "blank")
        self._end = len(source.rstrip())
        self._count = 0
        self._next = next(self._tokens, None)

    def body(self, depth: int) -> Body:
        items = Body()
        while self._next and not (depth and self._next[0] == "}"):
            items.append(self._item(depth))
            self._skip(",")
        return items

    def _item(self, depth: int) -> Item:
        first = self._take("a key")
        if first.lastgroup not in ("name", "string"):
            raise _unexpected(first, "a key")
        keys = [_text(first)]
        if self._skip("="):
            return Item((keys[0],), self._value(depth), first.start())
        while self._next and self._next.lastgroup in ("name", "string"):
            keys.append(_text(self._take("a label")))
        if not self._next or self._next[0] != "{":
            raise HclError("a key needs `=` and a value, or a block in braces", first.start())
        return Item(tuple(keys), self._value(depth), first.start())

    def _value(self, depth: int) -> Value:
        token = self._take("a value")
        if depth > limits.NESTING:
            raise LimitError(f"brackets are nested more than {limits.NESTING} deep", token.start())
        if token[0] == "{":
            items = self.body(depth + 1)
            self._close(token, "}")
            return items
        if token[0] == "[":
            return self._list(token, depth + 1)
        if token[0] in ("true", "false"):
            return token[0] == "true"
        if token.lastgroup == "number":
            return _number(token)
        if token.lastgroup in ("string", "heredoc"):
            return _text(token)
        raise _unexpected(token, "a value")

    def _list(self, opening: Token, depth: int) -> Value:
        values = []
        while self._next and self._next[0] != "]":
            values.append(self._value(depth))
            if not self._skip(","):
                break
        self._close(opening, "]")
        return tuple(values)

    def _close(self, opening: Token, sign: str) -> None:
        if not self._next:
            raise HclError(f"this `{opening[0]}` is never closed", opening.start())
        if not self._skip(sign):
            raise _unexpected(self._next, f"`,` or `{sign}`")

    def _skip(self, sign: str) -> bool:
        if not self._next or self._next[0] != sign:
            return False
        self._take(sign)
        return True

    def _take(self, wanted: str) -> Token:
        token = self._next
        if not token:
            raise HclError(f"the file ends where {wanted} should be", self._end)
        self._count += 1
        if self._count > limits.TOKENS:
            raise LimitError(f"the file has more than {limits.TOKENS:,} tokens", token.start())
        self._next = next(self._tokens, None)
        return token


def _unexpected(token: Token, wanted: str) -> HclError:
    if token[0] == '"':
        return HclError("this string is never closed", token.start())
    if token.string.startswith("<<", token.start()):
        return HclError("this heredoc is never closed", token.start(), "Put nothing after its marker, on either line.")
    if token.lastgroup == "name":
        hint = "Put text in double quotes. This kind of file has no variables and no functions."
        return HclError(f"there is a bare word where {wanted} should be", token.start(), hint)
    return HclError(f"{wanted} should come here", token.start())


def _number(token: Token) -> int | float:
    text = token[0]
    try:
        if re.fullmatch(r"-?0\d+", text):
            return int(text, 8)
        if re.fullmatch(r"-?(0[xX]\w+|\d+)", text):
            return int(text, 0)
        return float(text)
    except ValueError:
        raise HclError("this is not a number", token.start(), "Put text in double quotes.") from None


def _text(token: Token) -> str:
    if token.lastgroup == "name":
        return token[0]
    if token.lastgroup == "string":
        return _ESCAPE.sub(lambda escape: _unescaped(escape[0], token.start()), token[0][1:-1])
    lines = re.findall(r"[^\n]*\n", token["lines"].replace("\r\n", "\n"))
    if token["dash"] and all(line.startswith(token["indent"]) for line in lines):
        return "".join(line.removeprefix(token["indent"]) for line in lines)
    return "".join(lines)


def _unescaped(escape: str, offset: int) -> str:
    if escape.startswith("$"):
        return escape
    if escape[1:] in _LETTER_ESCAPES:
        return _LETTER_ESCAPES[escape[1:]]
    try:
        if escape[1] in "xuU":
            return chr(int(escape[2:], 16))
        if len(escape) == 4:
            return chr(int(escape[1:], 8))
    except (ValueError, OverflowError):
        pass
    raise HclError("this string has an escape that HCL does not know", offset, "Write `\\\\` for a backslash.")
