"""Functions on strings and paths. Those that are not in `FUNCTIONS` are for the dialects to build on."""

import contextlib
import posixpath
import re
import time
import unicodedata
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from nomad_ci.hcl import budget, values
from nomad_ci.hcl.nodes import LimitError
from nomad_ci.hcl.values import List, Undecidable, Value, to_integer, to_list, to_string

if TYPE_CHECKING:
    import regex

_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_REGEX_SECONDS = 2
_REGEX_STEPS_PER_SECOND = 300_000
_MOST_REPEATS = 1000  # as in Go, for counts that are inside each other
_PATTERN_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]?|\{([0-9]+)(?:,([0-9]*))?\}|.", re.DOTALL)


def characters_of(value: Value) -> list[str]:
    """The characters of a string. HCL counts what a reader sees as one."""
    import regex

    text = to_string(value)
    budget.charge(len(text), per_step=budget.SCANNED_CHARACTERS)
    return regex.findall(r"\X", unicodedata.normalize("NFC", text))


def recased(text: str, change: Callable[[str], str]) -> str:
    """The text in another case. Go maps one character to one, so `ß` stays as it is."""
    if text.isascii():
        return change(text)
    budget.charge(len(text), per_step=budget.SCANNED_CHARACTERS)
    letters = []
    for letter in text.replace("İ", change("İ")[0]):
        changed = change(letter)
        letters.append(changed if len(changed) == 1 else letter)
    return "".join(letters)


def title(text: Value) -> str:
    budget.charge(len(to_string(text)), per_step=budget.SCANNED_CHARACTERS)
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
    budget.charge(len(pattern), per_step=budget.SCANNED_CHARACTERS)
    if _repeats(pattern) > _MOST_REPEATS:
        raise Undecidable
    previous_end = -1
    try:
        with _charged_by_time():
            search = regex.finditer(pattern, text, flags=regex.ASCII, timeout=_REGEX_SECONDS)
        while True:
            with _charged_by_time():
                found = next(search, None)
            if not found:
                return
            if found.end() != previous_end:  # Go skips an empty match that touches the last one
                previous_end = found.end()
                yield found
    except regex.error:
        raise Undecidable from None
    except TimeoutError:
        raise LimitError(f"a regular expression ran for more than {_REGEX_SECONDS} seconds") from None


def _repeats(pattern: str) -> int:
    """The largest product of counts that are inside each other. Compiling writes out that many copies."""
    groups = [1]  # the largest so far in each group that is open
    last = 1  # that of what a count would repeat
    for token in _PATTERN_TOKEN.finditer(pattern):
        if token[1]:
            last *= max(int(token[2] or token[1]), 1)
        elif token[0] == ")" and len(groups) > 1:
            last = groups.pop()
        else:
            last = 1
        if token[0] == "(":
            groups.append(1)
        groups[-1] = max(groups[-1], last)
    return max(groups)


@contextlib.contextmanager
def _charged_by_time() -> Iterator[None]:
    """Charges for processor time, since no size tells how long a pattern will backtrack."""
    began = time.thread_time()
    yield
    budget.charge(1 + int((time.thread_time() - began) * _REGEX_STEPS_PER_SECOND))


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
    budget.charge(len(found) + replacement.count("$") + len(replacement) // budget.COPIED_CHARACTERS)
    groups = {str(number): found[number] for number in range(len(found))} | found.groupdict()

    def group_text(reference: re.Match[str]) -> str:
        if reference[0] == "$$":
            return "$"
        name = reference[1] or reference[2]
        text = groups.get(name) or ""
        budget.charge(len(text), per_step=budget.COPIED_CHARACTERS)
        return text

    return re.sub(r"\$(?:\$|\{(\w+)\}|(\w+))", group_text, replacement, flags=re.ASCII)


def substr(text: Value, offset: Value, length: Value) -> str:
    rest = characters_of(text)[to_integer(offset) :]
    if to_integer(length) < 0 or (to_integer(length) == 0 and to_integer(offset) < 0):
        return "".join(rest)
    return "".join(rest[: to_integer(length)])


def _indent(spaces: Value, value: Value) -> str:
    values.check_length(to_integer(spaces))
    budget.charge(to_integer(spaces), per_step=budget.COMPARED_CHARACTERS)
    return replace(value, "\n", "\n" + " " * to_integer(spaces))


def _trim(value: Value, cut: Value) -> str:
    text, characters = to_string(value), "".join(set(to_string(cut)))
    budget.charge(len(text) * len(characters), per_step=budget.COMPARED_CHARACTERS)
    return text.strip(characters)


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
    "trim": _trim,
    "trimprefix": lambda value, cut: to_string(value).removeprefix(to_string(cut)),
    "trimspace": lambda value: to_string(value).strip(_SPACE),
    "trimsuffix": lambda value, cut: to_string(value).removesuffix(to_string(cut)),
}
