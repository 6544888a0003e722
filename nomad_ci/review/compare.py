"""What differs between two renders of a job, in a form that is safe to print."""

import difflib
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nomad_ci import disk
from nomad_ci.nomad import fields
from nomad_ci.nomad.binary import JobData
from nomad_ci.nomad.fields import Key
from nomad_ci.render.secrecy import looks_secret, mask_line, mask_lines
from nomad_ci.results import HIDDEN, FieldDiff, TextDiff

_PLACEHOLDER = re.compile(r"nomad-ci-hidden-[0-9a-f]{12}")
_STEADY_UUID = re.compile(r"0{8}-0000-4000-8000-0{12}")
_CONTEXT = 2
_MOST_LINES_TO_ALIGN = 4000
_LONGEST_VALUE = 300


class Cell(NamedTuple):
    """One field in each of the two renders. Where they differ, a hidden value reaches it."""

    first: Any
    second: Any


class Line(NamedTuple):
    compared: str
    shown: str


@dataclass(frozen=True)
class Changes:
    fields: tuple[FieldDiff, ...] = ()
    diffs: tuple[TextDiff, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.fields or self.diffs)


def cells(renders: tuple[JobData, JobData]) -> dict[Key, Cell]:
    first = fields.flatten(renders[0] | {"Region": None, "Namespace": None})
    second = first if renders[1] is renders[0] else fields.flatten(renders[1] | {"Region": None, "Namespace": None})
    return {key: Cell(first.get(key), second.get(key)) for key in first | second}


def compare(old: Mapping[Key, Cell], new: Mapping[Key, Cell], files: Mapping[str, bytes]) -> Changes:
    """`files` are the job's plain files, by which a template's text is traced to its path."""
    changed = [key for key in {**new, **old} if _differs(key, old.get(key), new.get(key))]
    whole_blocks = _blocks(old) ^ _blocks(new)
    field_changes, diffs = {}, []
    for key in changed:
        before, after = old.get(key), new.get(key)
        block = next((key[:depth] for depth in (1, 2) if key[:depth] in whole_blocks), None)
        if block and after is None:
            field_changes[block] = FieldDiff(*_named(block), "{…}", None)
        elif any(cell and isinstance(cell.first, str) and _is_text(key, cell.first) for cell in (before, after)):
            if lines := _hunks(_lines(key, before), _lines(key, after)):
                diffs.append(TextDiff(_title(key, after or before, files), lines))
        elif not (_is_present_only(before) and key in _parents(new)) and not (
            _is_present_only(after) and key in _parents(old)
        ):
            field_changes[key] = FieldDiff(*_named(key), show(key, before), show(key, after))
    return Changes(tuple(field_changes.values()), tuple(dict.fromkeys(diffs)))


def _named(key: Key) -> tuple[str, str]:
    block, name = fields.split(key)
    return _unmarked(block), _unmarked(name)


def _differs(key: Key, old: Cell | None, new: Cell | None) -> bool:
    if not key[-1].endswith(fields.ORDER):
        return old != new or (old is not None and new is not None and type(old.first) is not type(new.first))
    before, after = (old and old.first) or [], (new and new.first) or []
    return [label for label in before if label in after] != [label for label in after if label in before]


def _blocks(table: Mapping[Key, Cell]) -> set[Key]:
    return {
        key[:depth]
        for key in table
        for depth in (1, 2)
        if len(key) > depth and key[depth - 1].startswith(("group ", "task "))
    }


def _parents(table: Mapping[Key, Cell]) -> set[Key]:
    return {key[:depth] for key in table for depth in range(len(key))}


def _is_present_only(cell: Cell | None) -> bool:
    return cell is not None and cell.first == fields.PRESENT


def _is_text(key: Key, value: str) -> bool:
    return (key[-1] == "data" and not fields.is_free_form(key)) or "\n" in value.rstrip("\n")


def _has_secret_name(key: Key) -> bool:
    return fields.is_free_form(key) and looks_secret(key[-1])


def _unmarked(text: str) -> str:
    return _STEADY_UUID.sub("(random)", _PLACEHOLDER.sub(HIDDEN, text))


def _common(first: str, second: str) -> str:
    """What both renders agree on, once placeholders that came through unchanged are taken out."""
    return _unmarked(first) if _unmarked(first) == _unmarked(second) else HIDDEN


def _safe(first: Any, second: Any) -> Any:
    if isinstance(first, str) and isinstance(second, str):
        return mask_line(_common(first, second))
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        items = [_safe(*pair) for pair in zip(first, second, strict=True)]
        flags = [
            False,
            *(
                isinstance(item, str) and item.startswith("-") and "=" not in item and looks_secret(item)
                for item in items
            ),
        ]
        return [HIDDEN if follows_flag else item for item, follows_flag in zip(items, flags, strict=False)]
    return first if first == second else HIDDEN


def show(key: Key, cell: Cell | None) -> str | None:
    if cell is None:
        return fields.show_absent(key)
    value = HIDDEN if _has_secret_name(key) else _safe(*cell)
    text = HIDDEN if value == HIDDEN else fields.show(key, value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}… ({len(text):,} characters)"


def _split(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _lines(key: Key, cell: Cell | None) -> list[Line]:
    if cell is None:
        return []
    first, second = _split(str(cell.first or "")), _split(str(cell.second or ""))
    if len(first) != len(second) or _has_secret_name(key):
        return [Line(f"{cell}\n", HIDDEN)]
    shown = mask_lines([_common(*pair).removesuffix("\n") for pair in zip(first, second, strict=True)])
    return [Line(*pair) for pair in zip(map("".join, zip(first, second, strict=True)), shown, strict=True)]


def _title(key: Key, cell: Cell | None, files: Mapping[str, bytes]) -> str:
    """The path of the file that the text is, or else the field's name."""
    for path, content in files.items() if cell and isinstance(cell.first, str) else ():
        if cell and unicodedata.normalize("NFC", content.decode(errors="replace")).strip() == cell.first.strip() != "":
            return path
    return _unmarked(fields.label(key))


def file_diff(path: str, old: bytes, new: bytes) -> TextDiff:
    """For a job that cannot be rendered without its secrets."""
    if b"\0" in old + new:
        return TextDiff(path, ("(binary)",))
    sides = [_split(disk.decode_leniently(content)) for content in (old, new)]
    masked = [mask_lines([line.removesuffix("\n") for line in side]) for side in sides]
    return TextDiff(
        path, _hunks(*([Line(*pair) for pair in zip(*both, strict=True)] for both in zip(sides, masked, strict=True)))
    )


def _hunks(old: Sequence[Line], new: Sequence[Line]) -> tuple[str, ...]:
    # Aligning is quadratic at worst, so the common ends are set aside first.
    pairs = zip(old, new, strict=False)
    head = next((at for at, (a, b) in enumerate(pairs) if a.compared != b.compared), min(len(old), len(new)))
    pairs = zip(reversed(old[head:]), reversed(new[head:]), strict=False)
    tail = next((at for at, (a, b) in enumerate(pairs) if a.compared != b.compared), min(len(old), len(new)) - head)
    head, tail = max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    is_large = len(old) + len(new) > _MOST_LINES_TO_ALIGN
    matcher = difflib.SequenceMatcher(None, [line.compared for line in old], [line.compared for line in new], is_large)
    return tuple(line for group in matcher.get_grouped_opcodes(_CONTEXT) for line in _hunk(group, old, new, head))


def _hunk(
    group: Sequence[tuple[str, int, int, int, int]], old: Sequence[Line], new: Sequence[Line], offset: int
) -> Iterator[str]:
    yield f"@@ line {offset + group[0][3] + 1} @@"
    for tag, old_start, old_end, new_start, new_end in group:
        if tag == "equal":
            yield from (f" {line.shown}".removesuffix("\r") for line in new[new_start:new_end])
            continue
        for sign, lines in (("-", old[old_start:old_end]), ("+", new[new_start:new_end])):
            for line in lines:
                yield sign + line.shown
            if (
                lines
                and not lines[-1].compared.endswith("\n")
                and (old and new and old[-1].shown == new[-1].shown != HIDDEN)
            ):
                yield "\\ no newline at the end"
