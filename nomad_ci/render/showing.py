"""How much of a value may be shown. A job's redacted renders decide: a value is shown as far as they bear it out."""

import re
from typing import Any, NamedTuple

from nomad_ci.core.results import HIDDEN
from nomad_ci.git.alignment import edits_between
from nomad_ci.nomad import edits, labels
from nomad_ci.nomad.fields import Fields, Key
from nomad_ci.nomad.job import JobData
from nomad_ci.render.line_diff import Line, masked, split_lines
from nomad_ci.secrecy import is_secret_setting, looks_secret, mask_encoded, mask_line

RANDOM = "(random)"

_PLACEHOLDER = re.compile(r"nomad-ci-hidden-[0-9a-f]{12}")
_FIXED_UUID = re.compile(r"0{8}-0000-4000-8000-0{12}")
_LONGEST_VALUE = 300
_LINES_TO_TRY = 20  # of a redacted text, for each real line that it lacks


class Redacted(NamedTuple):
    """Two renders that hold no secret, and that differ wherever one would be."""

    first: JobData
    second: JobData


class Cell(NamedTuple):
    """One field in each of a job's two redacted renders. Where they differ, a hidden value reaches it."""

    first: Any
    second: Any

    @property
    def is_hidden(self) -> bool:
        return bool(self.first != self.second)


def fields_of(job: JobData) -> Fields:
    return labels.fields_of(edits.unplaced(job))


def table_of(redacted: Redacted) -> dict[Key, Cell]:
    first = second = fields_of(redacted.first)
    if redacted.second is not redacted.first:
        second = fields_of(redacted.second)
    return {key: Cell(first.get(key), second.get(key)) for key in first | second}


def unmarked(text: str) -> str:
    return _FIXED_UUID.sub(RANDOM, _PLACEHOLDER.sub(HIDDEN, text))


def show(key: Key, cell: Cell | None, real: Any) -> str:
    """`real` is the field's true value, or where that is not known, the cell's first."""
    value = _borne_out(cell.first, cell.second, real) if cell else HIDDEN
    if value == HIDDEN or _is_secret_setting(key, value):
        return HIDDEN
    text = labels.show(key, value)
    if len(text) > _LONGEST_VALUE:
        return f"{text[:_LONGEST_VALUE]}… ({len(text):,} characters)"
    return text


def show_live(key: Key, value: Any) -> str:
    """Anyone can have put anything in the cluster, so only what cannot be a secret is shown."""
    is_plain_number = isinstance(value, bool | int | float) and not labels.is_free_form(key)
    if is_plain_number or key[-2:] == ("config", "image"):
        return show(key, Cell(value, value), value)
    return HIDDEN


def is_masked(key: Key, value: Any) -> bool:
    """Whether a committed value looks secret, so that a diff would hide some of it."""
    if _is_secret_setting(key, value):
        return True
    if isinstance(value, str):
        return mask_encoded(mask_line(value)) != value
    return bool(_borne_out(value, value, value) != value)


def masked_value(value: Any) -> Any:
    """A text or a list of arguments, less the parts that look secret."""
    return _borne_out(value, value, value)


def _is_secret_setting(key: Key, value: Any) -> bool:
    return labels.is_free_form(key) and is_secret_setting(key[-1], str(value))


def _borne_out(first: Any, second: Any, real: Any) -> Any:
    if all(isinstance(value, str) for value in (first, second, real)):
        return mask_encoded(mask_line(_common(first, second))) if _fits(first, real) else HIDDEN
    if all(isinstance(value, list) for value in (first, second, real)) and len(first) == len(second) == len(real):
        return _without_secret_arguments(list(map(_borne_out, first, second, real)))
    return real if first == second == real else HIDDEN


def _common(first: str, second: str) -> str:
    """What both renders agree on, once placeholders that came through unchanged are taken out."""
    text = unmarked(first)
    return text if first == second or text == unmarked(second) else HIDDEN


def _fits(redacted: str, real: str) -> bool:
    """Whether the real text is the redacted one with something in the place of each placeholder."""
    start, *others = _PLACEHOLDER.split(redacted)
    if not others:
        return real == redacted
    *middle, end = others
    if not real.startswith(start):
        return False
    position = len(start)
    for piece in middle:
        position = real.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return real.endswith(end, position)


def _without_secret_arguments(items: list[Any]) -> list[Any]:
    """Hides what follows an option such as `--password`."""
    shown = list(items)
    for position, item in enumerate(items[:-1]):
        if isinstance(item, str) and item.startswith("-") and "=" not in item and looks_secret(item):
            shown[position + 1] = HIDDEN
    return shown


def redacted_lines(key: Key, cell: Cell) -> list[Line]:
    """For a text whose true value is not known."""
    first, second = _split(cell)
    if len(first) != len(second) or _is_secret_setting(key, cell.first):
        return [Line(f"{cell}\n", HIDDEN)]
    return masked(list(map(str.__add__, first, second)), list(map(_common, first, second)))


def real_lines(key: Key, cell: Cell | None, real: str) -> list[Line]:
    if cell == (real, real) and not _is_secret_setting(key, real):  # no secret reaches it, as is usual
        return masked(split_lines(real), split_lines(unmarked(real)))
    first, second = _split(cell or Cell("", ""))
    if len(first) != len(second) or _is_secret_setting(key, real):
        return [Line(f"{real}\n", HIDDEN)]
    public = masked(first, list(map(_common, first, second)))
    real_text, lines, position = split_lines(real), list[Line](), 0
    for edit in edits_between(first, real_text):
        lines += public[position : edit.old.start]
        lines += _matched(real_text[edit.new.start : edit.new.stop], public[edit.old.start : edit.old.stop])
        position = edit.old.stop
    return lines + public[position:]


def _split(cell: Cell) -> tuple[list[str], list[str]]:
    return split_lines(str(cell.first or "")), split_lines(str(cell.second or ""))


def _matched(real: list[str], redacted: list[Line]) -> list[Line]:
    """Each real line is shown as the redacted one that it fits. A run of others is one hidden line, of any length."""
    runs: list[tuple[list[str], str]] = []
    position = 0
    for text in real:
        nearby = range(position, min(position + _LINES_TO_TRY, len(redacted)))
        fitting = next((at for at in nearby if _fits(redacted[at].compared, text)), None)
        if fitting is not None:
            runs.append(([text], redacted[fitting].shown))
            position = fitting + 1
        elif runs and runs[-1][1] == HIDDEN:
            runs[-1][0].append(text)
        else:
            runs.append(([text], HIDDEN))
    return [Line("".join(texts), shown) for texts, shown in runs]
