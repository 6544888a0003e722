"""Go's strings, characters and numbers."""

import math
import re

from nomad_ci.checks.gotemplate.nodes import refusal

_ESCAPE = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-7]{3}|.)"
_LETTERS = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "\\": "\\"}
_INTEGER = r"[+-]?(?:0x(?:_?[0-9a-f])++|0b(?:_?[01])++|0o(?:_?[0-7])++|0(?:_?[0-7])*+|[1-9](?:_?[0-9])*+)"
_HEX_DIGITS = r"[0-9a-f](?:_?[0-9a-f])*+"
_HEX_FLOAT = rf"[+-]?0x(?:_?{_HEX_DIGITS}(?:\.(?:{_HEX_DIGITS})?)?|\.{_HEX_DIGITS})p[+-]?[0-9](?:_?[0-9])*+"


def unquoted(written: str, offset: int) -> str:
    """The value of a string or a character, given with its quotes."""
    quote, inner = written[0], written[1:-1]
    if quote == "`":
        return inner.replace("\r", "")
    if "\\" not in inner:
        return inner

    def resolved(escape: re.Match[str]) -> str:
        character = _character(escape[0][1:], quote)
        if character is None:
            hint = "Double the backslash, or put the string in backquotes."
            raise refusal(
                "a string has a backslash that starts none of Go's escapes", hint, offset + 1 + escape.start()
            )
        return character

    return re.sub(_ESCAPE, resolved, inner)


def _character(escape: str, quote: str) -> str | None:
    if escape == quote:
        return quote
    if len(escape) == 1:
        return _LETTERS.get(escape)
    if escape[0].isdigit():
        code, highest = int(escape, 8), 0xFF
    else:
        code, highest = int(escape[1:], 16), 0x10FFFF
    if code > highest or 0xD800 <= code <= 0xDFFF:
        return None
    return chr(code)


def is_number(written: str) -> bool:
    """Whether Go can hold it as an integer of 64 bits, a float or an imaginary number."""
    written = written.lower()
    if written.endswith("i"):
        return is_float(written[:-1])
    if re.fullmatch(_INTEGER, written):
        return _fits(written)
    return any(sign in written for sign in ".ep") and is_float(written)


def _fits(integer: str) -> bool:
    digits = integer.lstrip("+-").replace("_", "")
    if digits[0] != "0" and len(digits) > 20:  # Python refuses a very long one
        return False
    size = int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
    return size < {"-": 2**63 + 1, "+": 2**63}.get(integer[0], 2**64)


def is_float(written: str) -> bool:
    written = written.lower()
    try:
        if "x" in written and re.fullmatch(_HEX_FLOAT, written):
            return math.isfinite(float.fromhex(written.replace("_", "")))
        return math.isfinite(float(written))
    except (ValueError, OverflowError):
        return False
