"""Terraform's functions on strings. Those that Nomad has alike are taken from there."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from nomad_ci.hcl import string_functions, values
from nomad_ci.hcl.nodes import HclError
from nomad_ci.hcl.string_functions import FUNCTIONS as NOMADS
from nomad_ci.hcl.terraform import formatting
from nomad_ci.hcl.values import List, Value, to_integer, to_string

if TYPE_CHECKING:
    import regex

_ALIKE = ("basename", "chomp", "dirname", "indent", "join", "strrev", "trim", "trimprefix", "trimspace", "trimsuffix")
_REGEX_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|\$", re.DOTALL)


def _in_pythons_dialect(pattern: str) -> str:
    """In Go, `$` does not match before a final newline."""
    ends = {r"\z"}
    if not re.search(r"\(\?[isU]*m", pattern):
        ends.add("$")
    return _REGEX_TOKEN.sub(lambda token: r"\Z" if token[0] in ends else token[0], pattern)


def _captured(found: "regex.Match[str]") -> Value:
    named, groups = found.groupdict(), found.groups()
    if named and len(named) < len(groups):
        raise HclError("a pattern cannot have both named and unnamed groups")
    return named or list(groups) or found[0]


def _regexall(pattern: Value, text: Value) -> List:
    captured = List()
    for found in string_functions.matches(_in_pythons_dialect(to_string(pattern)), to_string(text)):
        captured.append(_captured(found))
        values.check_count(len(captured))
    return captured


def _regex(pattern: Value, text: Value) -> Value:
    found = next(string_functions.matches(_in_pythons_dialect(to_string(pattern)), to_string(text)), None)
    if not found:
        raise HclError("the pattern matches no part of the text")
    return _captured(found)


def _replace(text: Value, old: Value, new: Value) -> Value:
    wanted = to_string(old)
    if len(wanted) > 1 and wanted[0] == wanted[-1] == "/":
        return string_functions.replace_matches(to_string(text), _in_pythons_dialect(wanted[1:-1]), to_string(new))
    return NOMADS["replace"](text, old, new)


def _substr(text: Value, offset: Value, length: Value) -> str:
    rest = string_functions.characters_of(text)[to_integer(offset) :]
    if to_integer(length) < 0 or (to_integer(length) == 0 and to_integer(offset) < 0):
        return "".join(rest)
    return "".join(rest[: to_integer(length)])


def _recased(text: str, change: Callable[[str], str]) -> str:
    """Go maps one character to one, so `ß` stays as it is."""
    if text.isascii():
        return change(text)
    return "".join(
        change(letter) if len(change(letter)) == 1 else letter for letter in text.replace("İ", change("İ")[0])
    )


def _title(text: Value) -> str:
    after_a_separator = r"(?:^|(?<=[^\w\x80-\U0010ffff]|\s))\w"
    return re.sub(after_a_separator, lambda letter: _recased(letter[0], str.title), to_string(text))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: NOMADS[name] for name in _ALIKE},
    "endswith": lambda text, suffix: to_string(text).endswith(to_string(suffix)),
    "format": formatting.format_text,
    "formatlist": formatting.format_list,
    "lower": lambda text: _recased(to_string(text), str.lower),
    "regex": _regex,
    "regexall": _regexall,
    "replace": _replace,
    "split": lambda separator, text: List(NOMADS["split"](separator, text)),
    "startswith": lambda text, prefix: to_string(text).startswith(to_string(prefix)),
    "strcontains": lambda text, part: to_string(part) in to_string(text),
    "substr": _substr,
    "title": _title,
    "upper": lambda text: _recased(to_string(text), str.upper),
}
