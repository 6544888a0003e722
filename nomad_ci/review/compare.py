"""What differs between two redacted renders of a job, in a form that is safe to print."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from nomad_ci.nomad import edits, labels
from nomad_ci.nomad.fields import Key
from nomad_ci.nomad.labels import NAMING
from nomad_ci.render.redaction import Redacted
from nomad_ci.render.secrecy import looks_secret, mask_line, mask_lines
from nomad_ci.results import HIDDEN, FieldDiff, TextDiff
from nomad_ci.review.line_diff import Line, hunks, split_lines

_PLACEHOLDER = re.compile(r"nomad-ci-hidden-[0-9a-f]{12}")
_STEADY_UUID = re.compile(r"0{8}-0000-4000-8000-0{12}")
_LONGEST_VALUE = 300


class Cell(NamedTuple):
    """One field in each of a job's two redacted renders. Where they differ, a hidden value reaches it."""

    first: Any
    second: Any

    @property
    def is_hidden(self) -> bool:
        return bool(self.first != self.second)


Table = Mapping[Key, Cell]


@dataclass(frozen=True)
class Differences:
    """The fields and texts of one job that differ."""

    fields: tuple[FieldDiff, ...] = ()
    texts: tuple[TextDiff, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not self.fields and not self.texts


def table_of(redacted: Redacted) -> dict[Key, Cell]:
    first = second = labels.fields_of(edits.unplaced(redacted.first))
    if redacted.second is not redacted.first:
        second = labels.fields_of(edits.unplaced(redacted.second))
    return {key: Cell(first.get(key), second.get(key)) for key in first | second}


def compare(old: Table, new: Table, files: Mapping[str, bytes]) -> Differences:
    """`files` are the job's plain files, by which a template's text is traced to its path."""
    removed_blocks = _groups_and_tasks(old) - _groups_and_tasks(new)
    fields, texts = {}, []
    for key in {**new, **old}:
        before, after = old.get(key), new.get(key)
        if not _differs(key, before, after):
            continue
        if removed := [key[:depth] for depth in (1, 2) if key[:depth] in removed_blocks]:
            fields[removed[0]] = FieldDiff(*_named(removed[0]), "{…}", None)
        elif _is_text(key, before) or _is_text(key, after):
            if lines := hunks(_lines(key, before), _lines(key, after)):
                texts.append(TextDiff(_title(key, after or before, files), lines))
        elif not _is_filled_in(key, before, new) and not _is_filled_in(key, after, old):
            fields[key] = FieldDiff(*_named(key), show(key, before), show(key, after))
    return Differences(tuple(fields.values()), tuple(dict.fromkeys(texts)))


def _named(key: Key) -> tuple[str, str]:
    block, name = labels.split(key)
    return _unmarked(block), _unmarked(name)


def _differs(key: Key, old: Cell | None, new: Cell | None) -> bool:
    if key[-1].endswith(NAMING.order):
        return _is_reordered(old, new)
    if old is None or new is None:
        return old is not new
    return old != new or type(old.first) is not type(new.first)


def _is_reordered(old: Cell | None, new: Cell | None) -> bool:
    """Blocks that come or go are shown by themselves."""
    if old is None or new is None:
        return False
    before, after = old.first or [], new.first or []
    return [label for label in before if label in after] != [label for label in after if label in before]


def _groups_and_tasks(table: Table) -> set[Key]:
    blocks = set()
    for key in table:
        for depth in (1, 2):
            if len(key) > depth and key[depth - 1].startswith(("group ", "task ")):
                blocks.add(key[:depth])
    return blocks


def _is_filled_in(key: Key, cell: Cell | None, other_side: Table) -> bool:
    """Whether it is an empty block that has fields on the other side. Those fields say it all."""
    if cell is None or cell.first != NAMING.empty_block:
        return False
    return any(len(other) > len(key) and other[: len(key)] == key for other in other_side)


def _is_text(key: Key, cell: Cell | None) -> bool:
    if cell is None or not isinstance(cell.first, str):
        return False
    is_template = key[-1] == "data" and not labels.is_free_form(key)
    return is_template or "\n" in cell.first.rstrip("\n")


def _has_secret_name(key: Key) -> bool:
    return labels.is_free_form(key) and looks_secret(key[-1])


def _unmarked(text: str) -> str:
    return _STEADY_UUID.sub("(random)", _PLACEHOLDER.sub(HIDDEN, text))


def _common(first: str, second: str) -> str:
    """What both renders agree on, once placeholders that came through unchanged are taken out."""
    return _unmarked(first) if _unmarked(first) == _unmarked(second) else HIDDEN


def _safe(first: Any, second: Any) -> Any:
    if isinstance(first, str) and isinstance(second, str):
        return mask_line(_common(first, second))
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return _without_secret_arguments([_safe(*pair) for pair in zip(first, second, strict=True)])
    return first if first == second else HIDDEN


def _without_secret_arguments(items: list[Any]) -> list[Any]:
    """Hides what follows an option such as `--password`."""
    shown = list(items)
    for position, item in enumerate(items[:-1]):
        if isinstance(item, str) and item.startswith("-") and "=" not in item and looks_secret(item):
            shown[position + 1] = HIDDEN
    return shown


def show(key: Key, cell: Cell | None) -> str | None:
    if cell is None:
        return labels.show_absent(key)
    value = _safe(*cell)
    if value == HIDDEN or _has_secret_name(key):
        return HIDDEN
    text = labels.show(key, value)
    if len(text) > _LONGEST_VALUE:
        return f"{text[:_LONGEST_VALUE]}… ({len(text):,} characters)"
    return text


def is_masked(key: Key, value: Any) -> bool:
    """Whether a committed value looks secret, so that a diff would hide some of it."""
    if _has_secret_name(key):
        return True
    if isinstance(value, str):
        lines = value.split("\n")
        return mask_lines(lines) != lines
    return bool(_safe(value, value) != value)


def _lines(key: Key, cell: Cell | None) -> list[Line]:
    if cell is None:
        return []
    first, second = split_lines(str(cell.first or "")), split_lines(str(cell.second or ""))
    if len(first) != len(second) or _has_secret_name(key):
        return [Line(f"{cell}\n", HIDDEN)]
    pairs = list(zip(first, second, strict=True))
    shown = mask_lines([_common(*pair).removesuffix("\n") for pair in pairs])
    return [Line("".join(pair), text) for pair, text in zip(pairs, shown, strict=True)]


def _title(key: Key, cell: Cell | None, files: Mapping[str, bytes]) -> str:
    """The path of the file that the text is, or else the field's name."""
    if cell and isinstance(cell.first, str) and cell.first.strip():
        for path, content in files.items():
            if unicodedata.normalize("NFC", content.decode(errors="replace")).strip() == cell.first.strip():
                return path
    return _unmarked(labels.label(key))
