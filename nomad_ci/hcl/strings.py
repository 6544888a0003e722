"""The literal text of strings: escapes, strip markers and the indentation of heredocs."""

import re
from typing import NamedTuple

from nomad_ci.hcl.nodes import HclError

_ESCAPES = {"\\n": "\n", "\\r": "\r", "\\t": "\t", '\\"': '"', "\\\\": "\\"}
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class Run(NamedTuple):
    """Text between two interpolations, and whether a `~` asks for either end to be stripped."""

    text: str
    strip_start: bool
    strip_end: bool


def unescape(escape: str, offset: int) -> str:
    if escape in _ESCAPES:
        return _ESCAPES[escape]
    if len(escape) > 2:
        point = int(escape[2:], 16)
        is_surrogate = 0xD800 <= point <= 0xDFFF
        if point <= 0x10FFFF and not is_surrogate:
            return chr(point)
    raise HclError(f"`{escape}` is not an escape that HCL knows; write `\\\\` for a backslash", offset)


def trim(runs: list[Run], *, by_line: bool, dedent: bool) -> list[str]:
    """Each run's text, once strip markers and a heredoc's indentation are applied.

    In a heredoc a strip marker reaches only as far as its own line.
    """
    if not dedent and not any(run.strip_start or run.strip_end for run in runs):
        return [run.text for run in runs]
    pieces = [_stripped_lines(run, by_line) for run in runs]
    if dedent:
        _dedent(pieces)
    return ["".join(lines) for lines in pieces]


def stripped_from_first_line(text: str) -> int:
    """How many characters a `~}` takes from the start of the text after it."""
    first_line = text[: text.find("\n") + 1] or text
    return len(first_line) - len(first_line.lstrip())


def _stripped_lines(run: Run, by_line: bool) -> list[str]:
    lines = [run.text]
    if by_line:
        lines = _LINE.findall(run.text)
    if lines and run.strip_start:
        lines[0] = lines[0].lstrip()
    if lines and run.strip_end:
        # HCL's scanner takes a lone `$` or `%` together with the next character, and the newline after that apart.
        is_split_off = by_line and re.search(r"(?<![$%])[$%][^\n]\n\Z", lines[-1])
        lines[-1] = lines[-1][:-1] if is_split_off else lines[-1].rstrip()
    return lines


def _dedent(pieces: list[list[str]]) -> None:
    starts = []
    for lines in pieces:
        at_line_start = lines is pieces[0]
        for index, line in enumerate(lines):
            is_blank_line = line.endswith("\n") and not line.strip()
            if at_line_start and not is_blank_line:
                starts.append((lines, index))
            at_line_start = line.endswith("\n")
        if at_line_start and lines is not pieces[-1]:
            return  # an interpolation in the first column
    indent = min((len(lines[index]) - len(lines[index].lstrip()) for lines, index in starts), default=0)
    for lines, index in starts:
        lines[index] = lines[index][indent:]
