"""One version of a job, as one side of a diff: what its fields are, and what may be said of each."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

from nomad_ci.nomad import defaults, labels
from nomad_ci.nomad.fields import Fields, Key
from nomad_ci.results import HIDDEN
from nomad_ci.review import showing
from nomad_ci.review.line_diff import Line
from nomad_ci.review.names import Names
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


class RealSide(Side):
    """A version whose true fields are known. The redacted renders only say what may be shown.

    The values at `live_keys` come from the cluster, and no secret of the job is known to reach them.
    """

    def __init__(self, table: Table, real: Fields, names: Names, live_keys: Collection[Key]) -> None:
        super().__init__(table)
        self._all_fields, self._names, self._live_keys = real, names, live_keys

    def compared(self, key: Key) -> Any:
        value = self.fields.get(key)
        return value, isinstance(value, bool)  # to Python, true is 1

    def show(self, key: Key) -> str | None:
        shown = super().show(key)
        if shown == HIDDEN and key in self._live_keys and HIDDEN not in "".join(self.name(key)):
            return showing.show_live(key, self.fields[key])
        return shown

    def lines(self, key: Key) -> list[Line]:
        return showing.real_lines(key, self._table.get(key), str(self.fields[key])) if key in self.fields else []

    def name(self, key: Key) -> tuple[str, str]:
        return labels.split(self._names.of(key))
