"""One version of a job, as one side of a diff: what its fields are, and what may be said of each."""

import re
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any, NamedTuple

from nomad_ci.nomad import defaults, labels
from nomad_ci.nomad.fields import Fields, Key
from nomad_ci.render.secrecy import mask_labels
from nomad_ci.results import HIDDEN
from nomad_ci.review import showing
from nomad_ci.review.line_diff import Line
from nomad_ci.review.showing import Cell, Table


class Side:
    """A version that is known only by its redacted renders. Fields at their defaults count as absent."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._all_fields: Fields = {key: cell.first for key, cell in table.items()}

    @cached_property
    def fields(self) -> Fields:
        return defaults.written(self._all_fields)

    @cached_property
    def blocks(self) -> set[Key]:
        return {key[:depth] for key in self._all_fields for depth in range(len(key))}

    def compared(self, key: Key) -> Any:
        """Equal on two sides exactly if the field is the same."""
        return self._cell(key)

    def show(self, key: Key) -> str | None:
        """None where the field is absent, and nothing applies in its place."""
        if key in self.fields:
            return showing.show(key, self._cell(key), self.fields[key])
        owner = key[:-1]
        if owner and owner[-1] in ("resources", "logs", "ephemeral_disk", *defaults.INHERITED_BLOCKS):
            owner = owner[:-1]  # these apply whether or not they are written
        return defaults.show(key) if owner in self.blocks else None

    def lines(self, key: Key) -> list[Line]:
        return showing.redacted_lines(key, self._table[key]) if key in self.fields else []

    def public_text(self, key: Key) -> str | None:
        """The field's text, if no secret has a part in it."""
        cell = self._table.get(key)
        is_public = cell is not None and cell.first == cell.second == self.fields.get(key)
        return str(self.fields[key]) if is_public and key in self.fields else None

    def name(self, key: Key) -> tuple[str, str]:
        return labels.split(tuple(map(showing.unmarked, key)))

    def _cell(self, key: Key) -> Cell | None:
        """`defaults.written` spells out a few fields that no render has."""
        if key in self.fields and key not in self._all_fields:
            return Cell(self.fields[key], self.fields[key])
        return self._table.get(key)


class LiveKeys(NamedTuple):
    """The fields whose values were `taken` from the cluster, and those of them that were `edited` there by hand."""

    taken: Collection[Key] = ()
    edited: Collection[Key] = ()


class RealSide(Side):
    """A version whose true fields are known. The redacted renders only say what may be shown.

    `public_sources` gives the text in which a name is no secret. It is None for a job that has no secrets.
    """

    def __init__(
        self,
        table: Table,
        real: Fields,
        public_sources: Callable[[], bytes] | None,
        live: LiveKeys,
    ) -> None:
        super().__init__(table)
        self._all_fields, self._public_sources, self._live = real, public_sources, live

    def compared(self, key: Key) -> Any:
        value = self.fields.get(key)
        return value, isinstance(value, bool)  # to Python, true is 1

    def show(self, key: Key) -> str | None:
        shown, cell = super().show(key), self._table.get(key)
        may_be_secret = not self._table or (cell is not None and cell.is_hidden) or HIDDEN in "".join(self.name(key))
        if shown == HIDDEN and key in self._live.taken and not may_be_secret:
            return showing.show_live(key, self.fields[key])
        return shown

    def lines(self, key: Key) -> list[Line]:
        return showing.real_lines(key, self._table.get(key), str(self.fields[key])) if key in self.fields else []

    def name(self, key: Key) -> tuple[str, str]:
        """A label, or a key of a map, can be made from a secret too."""
        return labels.split(tuple(self._public_part(key[: depth + 1]) for depth in range(len(key))))

    def _public_part(self, key: Key) -> str:
        part = key[-1]
        if not self._public_sources or key in self._redacted_paths:
            return showing.unmarked(part)
        if not labels.is_free_form(key):
            return mask_labels(part, self._public_sources())
        if key in self._live.edited or (key in self._live.taken and self._has_public_keys(key[:-1])):
            return part
        word = re.escape(re.sub(r"\[\d+\]$", "", part).encode())
        return part if re.search(rb"(?<![\w-])" + word + rb"(?![\w-])", self._public_sources()) else HIDDEN

    def _has_public_keys(self, block: Key) -> bool:
        """Whether no secret gives the map its keys. The placeholder for a whole map has one, `hidden`."""
        members = {key: cell for key, cell in self._table.items() if key[:-1] == block}
        return bool(self._table) and not any(None in cell or key[-1] == "hidden" for key, cell in members.items())

    @cached_property
    def _redacted_paths(self) -> set[Key]:
        in_both = [key for key, cell in self._table.items() if None not in cell]
        return {key[: depth + 1] for key in in_both for depth in range(len(key))}
