"""What differs between two versions of a job, in a form that is safe to print."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from nomad_ci.nomad import labels
from nomad_ci.nomad.fields import Key
from nomad_ci.nomad.labels import NAMING
from nomad_ci.results import FieldDiff, TextDiff
from nomad_ci.review.line_diff import hunks
from nomad_ci.review.sides import Side


@dataclass(frozen=True)
class Differences:
    """The fields and texts of one job that differ. `keys` are those of both, and are not safe to print."""

    fields: tuple[FieldDiff, ...] = ()
    texts: tuple[TextDiff, ...] = ()
    keys: tuple[Key, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not self.fields and not self.texts


def changed_keys(old: Side, new: Side) -> list[Key]:
    return [key for key in {**new.fields, **old.fields} if _differs(key, old, new)]


def describe(keys: Iterable[Key], old: Side, new: Side, files: Mapping[str, bytes]) -> Differences:
    """`files` are the job's plain files, by which a template's text is traced to its path."""
    keys = tuple(keys)
    fields, texts = {}, list[TextDiff]()
    for key in keys:
        side = new if key in new.fields else old
        if removed := _removed_block(key, new):
            block, name = old.name(removed)
            fields[removed] = FieldDiff(block, name, "{…}", None)
        elif _is_text(key, old) or _is_text(key, new):
            if lines := hunks(old.lines(key), new.lines(key)):
                text = TextDiff(_title(key, side, files), lines)
                if text.title not in files or text not in texts:  # one file can be several templates
                    texts.append(text)
        else:
            block, name = side.name(key)
            fields[key] = FieldDiff(block, name, old.show(key), new.show(key))
    # Each block is headed once, so its fields must come together.
    blocks = list(dict.fromkeys(["", *(field.block for field in fields.values())]))
    in_order = sorted(fields.values(), key=lambda field: blocks.index(field.block))
    return Differences(tuple(in_order), tuple(texts), keys)


def _differs(key: Key, old: Side, new: Side) -> bool:
    if key[-1].endswith(NAMING.order):
        return _is_reordered(old.fields.get(key) or [], new.fields.get(key) or [])
    if key in old.fields and key in new.fields:
        return bool(old.compared(key) != new.compared(key))
    if NAMING.empty_block not in (old.fields.get(key), new.fields.get(key)):
        return True
    # Where a block has fields, on either side, those say it all.
    return not any(other[: len(key)] == key and other != key for other in (*old.fields, *new.fields))


def _is_reordered(before: list[str], after: list[str]) -> bool:
    """Blocks that come or go are shown by themselves."""
    return [label for label in before if label in after] != [label for label in after if label in before]


def _removed_block(key: Key, new: Side) -> Key | None:
    """The group or task around a field, if that has gone as a whole."""
    for depth in (1, 2):
        if len(key) > depth and key[depth - 1].startswith(('group "', 'task "')) and key[:depth] not in new.blocks:
            return key[:depth]
    return None


def _is_text(key: Key, side: Side) -> bool:
    value = side.fields.get(key)
    if not isinstance(value, str):
        return False
    is_template = key[-1] == "data" and not labels.is_free_form(key)
    return is_template or "\n" in value.rstrip("\n")


def _title(key: Key, side: Side, files: Mapping[str, bytes]) -> str:
    """The path of the file that the text is, or else the field's name."""
    if text := (side.public_text(key) or "").strip():
        for path, content in files.items():
            if unicodedata.normalize("NFC", content.decode(errors="replace")).strip() == text:
                return path
    return " ".join(filter(None, side.name(key)))
