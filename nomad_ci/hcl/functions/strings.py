"""Functions on strings and paths. Those that are not in `FUNCTIONS` are for the dialects to build on."""

import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from nomad_ci.hcl import values
from nomad_ci.hcl.nodes import LimitError
from nomad_ci.hcl.values import List, Undecidable, Value, to_integer, to_list, to_string

if TYPE_CHECKING:
    import regex

_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_REGEX_SECONDS = 2


def characters_of(value: Value) -> list[str]:
    """The characters of a string. HCL counts what a reader sees as one."""
    import regex

    return regex.findall(r"\X", unicodedata.normalize("NFC", to_string(value)))


def recased(text: str, change: Callable[[str], str]) -> str:
    """The text in another case. Go maps one character to one, so `ß` stays as it is."""
    if text.isascii():
        return change(text)
    letters = []
    for letter in text.replace("İ", change("İ")[0]):
        changed = change(letter)
        letters.append(changed if len(changed) == 1 else letter)
    return "".join(letters)


def title(text: Value) -> str:
    after_a_separator = r"(?:^|(?<=[^\w\x80-\U0010ffff]|\s))\w"
    return re.sub(after_a_separator, lambda letter: recased(letter[0], str.title), to_string(text))


def _join(separator: Value, first: Value, *others: Value) -> Value:
    pieces = []
    for listed in (first, *others):
        for item in to_list(listed):
            pieces += [separator, item]
    return values.concatenate(pieces[1:])


def _split(separator: Value, value: Value) -> List:
    text, separator = to_string(value), to_string(separator)
    values.check_count(text.count(separator))
    if not separator:
        return List(text)
    return List(text.split(separator))


def replace(value: Value, old: Value, new: Value) -> str:
    text, old, new = to_string(value), to_string(old), to_string(new)
    values.check_length(len(text) + text.count(old) * (len(new) - len(old)))
    return text.replace(old, new)


def matches(pattern: str, text: str) -> Iterator["regex.Match[str]"]:
    """The matches that Go finds. Its dialect lacks look-around and back-references."""
    import regex

    if re.search(r"\(\?<?[=!]|\\[1-9pPQ]|\{[0-9,]{4,}", pattern):
        raise Undecidable
    previous_end = -1
    try:
        for found in regex.finditer(pattern, text, flags=regex.ASCII, timeout=_REGEX_SECONDS):
            if found.end() != previous_end:  # Go skips an empty match that touches the last one
                previous_end = found.end()
                yield found
    except regex.error:
        raise Undecidable from None
    except TimeoutError:
        raise LimitError(f"a regular expression ran for more than {_REGEX_SECONDS} seconds") from None


def replace_matches(text: str, pattern: str, replacement: str) -> str:
    pieces = []
    start = size = 0
    for found in matches(pattern, text):
        pieces += [text[start : found.start()], _expand(replacement, found)]
        start = found.end()
        size += len(pieces[-1])
        values.check_length(size)
    return "".join(pieces) + text[start:]


def _expand(replacement: str, found: "regex.Match[str]") -> str:
    groups = {str(number): found[number] for number in range(len(found))} | found.groupdict()

    def group_text(reference: re.Match[str]) -> str:
        if reference[0] == "$$":
            return "$"
        name = reference[1] or reference[2]
        return groups.get(name) or ""

    return re.sub(r"\$(?:\$|\{(\w+)\}|(\w+))", group_text, replacement, flags=re.ASCII)


def substr(text: Value, offset: Value, length: Value) -> str:
    rest = characters_of(text)[to_integer(offset) :]
    if to_integer(length) < 0 or (to_integer(length) == 0 and to_integer(offset) < 0):
        return "".join(rest)
    return "".join(rest[: to_integer(length)])


def _indent(spaces: Value, value: Value) -> str:
    values.check_length(to_integer(spaces))
    return replace(value, "\n", "\n" + " " * to_integer(spaces))


def _basename(value: Value) -> str:
    path = to_string(value)
    if not path:
        return "."
    return posixpath.basename(path.rstrip("/")) or "/"


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "basename": _basename,
    "chomp": lambda value: to_string(value).rstrip("\r\n"),
    "dirname": lambda value: re.sub("^//", "/", posixpath.normpath(posixpath.dirname(to_string(value)))),
    "indent": _indent,
    "join": _join,
    "split": _split,
    "strrev": lambda value: "".join(reversed(characters_of(value))),
    "trim": lambda value, cut: to_string(value).strip(to_string(cut)),
    "trimprefix": lambda value, cut: to_string(value).removeprefix(to_string(cut)),
    "trimspace": lambda value: to_string(value).strip(_SPACE),
    "trimsuffix": lambda value, cut: to_string(value).removesuffix(to_string(cut)),
}
