"""Unified diffs of texts whose lines may be masked."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nomad_ci.core import disk
from nomad_ci.core.results import HIDDEN, TextDiff
from nomad_ci.git.alignment import Edit, edits_between
from nomad_ci.secrecy import holds_encoded_secret, is_secret_file, mask_encoded, mask_lines

_CONTEXT = 2


class Line(NamedTuple):
    """One line of a text. Lines that look alike once masked can still differ."""

    compared: str
    shown: str


def split_lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def masked(compared: Sequence[str], shown: Sequence[str]) -> list[Line]:
    """Pairs the lines up, and hides what looks secret in those that are shown."""
    return list(map(Line, compared, mask_lines([line.removesuffix("\n") for line in shown])))


def file_diff(path: str, old: bytes, new: bytes) -> TextDiff:
    if b"\0" in old + new:
        return TextDiff(path, ("(binary)",))
    return TextDiff(path, hunks(_file_lines(path, old), _file_lines(path, new)))


def _file_lines(path: str, content: bytes) -> list[Line]:
    text = disk.decode_leniently(content)
    if text and is_secret_file(path, content):
        return [Line(text, HIDDEN)]
    lines = split_lines(text)
    return masked(lines, lines)


def hunks(old: Sequence[Line], new: Sequence[Line]) -> tuple[str, ...]:
    groups: list[list[Edit]] = []
    for edit in edits_between([line.compared for line in old], [line.compared for line in new]):
        if groups and edit.new.start - groups[-1][-1].new.stop <= 2 * _CONTEXT:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    lines = [line for group in groups for line in _hunk(group, old, new)]
    text = "\n".join(line[1:] for line in lines)
    if holds_encoded_secret(text):  # one search of the whole is far quicker than one of each line
        return tuple(line[0] + mask_encoded(line[1:]) for line in lines)
    return tuple(lines)


def _hunk(group: Sequence[Edit], old: Sequence[Line], new: Sequence[Line]) -> Iterator[str]:
    position = max(group[0].new.start - _CONTEXT, 0)
    yield f"@@ line {position + 1} @@"
    last_lines_look_alike = bool(old and new) and old[-1].shown == new[-1].shown != HIDDEN
    for edit in group:
        yield from _unchanged(new[position : edit.new.start])
        for sign, text, run in (("-", old, edit.old), ("+", new, edit.new)):
            yield from (sign + text[at].shown for at in run)
            if last_lines_look_alike and run and not text[run[-1]].compared.endswith("\n"):
                yield "\\ no newline at the end"
        position = edit.new.stop
    yield from _unchanged(new[position : position + _CONTEXT])


def _unchanged(lines: Sequence[Line]) -> Iterator[str]:
    return (f" {line.shown}".removesuffix("\r") for line in lines)
