"""Unified diffs of texts whose lines may be masked."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nomad_ci import disk
from nomad_ci.render.secrecy import mask_lines
from nomad_ci.results import HIDDEN, TextDiff

_CONTEXT = 2
_MOST_LINES_TO_ALIGN = 4000

_Opcode = tuple[str, int, int, int, int]


class Line(NamedTuple):
    """One line of a text. Lines that look alike once masked can still differ."""

    compared: str
    shown: str


def split_lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def file_diff(path: str, old: bytes, new: bytes) -> TextDiff:
    if b"\0" in old + new:
        return TextDiff(path, ("(binary)",))
    return TextDiff(path, hunks(_file_lines(old), _file_lines(new)))


def _file_lines(content: bytes) -> list[Line]:
    lines = split_lines(disk.decode_leniently(content))
    masked = mask_lines([line.removesuffix("\n") for line in lines])
    return [Line(*pair) for pair in zip(lines, masked, strict=True)]


def hunks(old: Sequence[Line], new: Sequence[Line]) -> tuple[str, ...]:
    # Aligning is quadratic at worst, so the common ends are set aside first.
    head = _count_common(old, new)
    tail = _count_common(reversed(old[head:]), reversed(new[head:]))
    head, tail = max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    is_large = len(old) + len(new) > _MOST_LINES_TO_ALIGN
    matcher = difflib.SequenceMatcher(None, [line.compared for line in old], [line.compared for line in new], is_large)
    return tuple(line for group in matcher.get_grouped_opcodes(_CONTEXT) for line in _hunk(group, old, new, head))


def _count_common(old: Iterable[Line], new: Iterable[Line]) -> int:
    count = 0
    for before, after in zip(old, new, strict=False):
        if before.compared != after.compared:
            break
        count += 1
    return count


def _hunk(group: Sequence[_Opcode], old: Sequence[Line], new: Sequence[Line], offset: int) -> Iterator[str]:
    _, _, _, first_new_line, _ = group[0]
    yield f"@@ line {offset + first_new_line + 1} @@"
    last_lines_look_alike = bool(old and new) and old[-1].shown == new[-1].shown != HIDDEN
    for tag, old_start, old_end, new_start, new_end in group:
        if tag == "equal":
            yield from (f" {line.shown}".removesuffix("\r") for line in new[new_start:new_end])
            continue
        for sign, lines in (("-", old[old_start:old_end]), ("+", new[new_start:new_end])):
            yield from (sign + line.shown for line in lines)
            if last_lines_look_alike and lines and not lines[-1].compared.endswith("\n"):
                yield "\\ no newline at the end"
