"""Where a field is written in a job that is kept as the API's JSON, which has no syntax tree."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from nomad_ci.checks.model import Field

# Any other name is the jobspec's own, without underscores and perhaps in the plural.
_API_NAMES = {
    "group": "taskgroups",
    "port": "portlabel",
    "data": "embeddedtmpl",
    "source": "sourcepath",
    "destination": "destpath",
}
_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class _Entry(NamedTuple):
    """A member of an object, or an item of a list."""

    key: str | int
    value: Any
    start: int  # of a member's key
    value_start: int
    end: int


def span_of(source: str, field: Field) -> tuple[int, int]:
    """The start and end of as much of the field as the file writes out."""
    opening = source.find("{")
    entry = _Entry("", None, opening, opening, len(source))
    entry = _step_into(source, entry, "job") or entry
    for step in field:
        inner = _step_into(source, entry, step)
        if not inner:
            break
        entry = inner
    return entry.start, entry.end


def _step_into(source: str, outer: _Entry, step: str | int) -> _Entry | None:
    entries = list(_entries(source, outer.value_start))
    exact = [entry for entry in entries if entry.key == step]
    return next(iter(exact or [entry for entry in entries if _is_called(entry, str(step))]), None)


def _is_called(entry: _Entry, name: str) -> bool:
    if isinstance(entry.key, int):
        members = entry.value.items() if isinstance(entry.value, dict) else ()
        return any(key.lower() == "name" and value == name for key, value in members)
    plain = name.replace("_", "")
    return entry.key.lower() in (_API_NAMES.get(name), plain, f"{plain}s")


def _entries(source: str, opening: int) -> Iterator[_Entry]:
    if source[opening] not in "{[":
        return
    position, count = _next_value(source, opening + 1), 0
    while source[position] not in "]}":
        key, value_start = count, position
        if source[opening] == "{":
            key, end = _DECODER.raw_decode(source, position)
            value_start = _next_value(source, end)
        value, end = _DECODER.raw_decode(source, value_start)
        yield _Entry(key, value, position, value_start, end)
        position, count = _next_value(source, end), count + 1


def _next_value(source: str, position: int) -> int:
    gap = _BETWEEN_VALUES.match(source, position)
    assert gap
    return gap.end()
