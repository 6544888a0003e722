"""The one view of a job that diffs, messages and checks are given. Nothing that it returns holds a secret."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

from nomad_ci.core.once import computed_once
from nomad_ci.core.results import HIDDEN, DriftedField
from nomad_ci.nomad import defaults, labels
from nomad_ci.nomad.fields import Fields, Key
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.render import showing
from nomad_ci.render.line_diff import Line
from nomad_ci.render.public_data import public_data
from nomad_ci.render.showing import Cell, Redacted
from nomad_ci.secrecy import mask_labels

Visibility = Literal[
    "public",
    "hidden",  # a secret has a part in it
    "unknown",  # a secret decides on it, as a condition does, or the job cannot be rendered without one
]
Edits = Mapping[Key, bool]  # fields that the cluster has another value for, each with whether it was added there

_TEXT = "(text)"


class SafeJob:
    """A job whose fields are each public, hidden or unknown. Fields at their defaults count as absent.

    It is made from two renders with different placeholders for the secrets: what differs between them is hidden.
    `public_text` is the job's plain committed files, and `conditional` names the settings that a secret decides on.
    """

    def __init__(
        self,
        redacted: Redacted | None,
        public_text: bytes,
        *,
        has_hidden_values: bool = True,
        conditional: Collection[str] = (),
    ) -> None:
        self.redacted, self.conditional = redacted, conditional
        self._public_text, self._has_hidden_values = public_text, has_hidden_values

    def edited(self, edit: Callable[[JobData], JobData], *, conditional: Collection[str]) -> "SafeJob":
        """The view of the job after an edit, such as the live counts being put in, with more settings unknown."""
        redacted = self.redacted
        if redacted:
            first = edit(redacted.first)
            redacted = Redacted(first, first if redacted.second is redacted.first else edit(redacted.second))
        unknown = {*self.conditional, *conditional}
        return SafeJob(redacted, self._public_text, has_hidden_values=self._has_hidden_values, conditional=unknown)

    def with_values(self, values: Fields, edits: Edits | None = None) -> "SafeJob":
        """A view of a job's true fields, which shows as much of each as this one bears out."""
        return _KnownJob(self, values, edits or {})

    @property
    def with_placeholders(self) -> NomadJob | None:
        """The whole job, for its structure. None if it cannot be rendered without its secrets."""
        return NomadJob.of(self.redacted.first) if self.redacted else None

    @computed_once
    def data(self) -> JobData | None:
        """The whole job, in which each hidden value is a `Hidden`. None if not even its blocks are known."""
        return public_data(self.redacted) if self.redacted else None

    @computed_once
    def _cells(self) -> dict[Key, Cell]:
        return showing.table_of(self.redacted) if self.redacted else {}

    @computed_once
    def _all_values(self) -> Fields:
        return {key: cell.first for key, cell in self._cells.items()}

    @computed_once
    def _values(self) -> Fields:
        return defaults.written(self._all_values)

    @property
    def keys(self) -> Collection[Key]:
        """To ask about its fields by. A key can hold a secret, so only `name` may be printed."""
        return self._values.keys()

    @computed_once
    def blocks(self) -> set[Key]:
        return {key[:depth] for key in self._all_values for depth in range(len(key))}

    def visibility(self, key: Key) -> Visibility:
        if not self.redacted or defaults.is_among(key, self.conditional):
            return "unknown"
        if key in self._cells and self._cells[key].is_hidden:
            return "hidden"
        return "public"

    def has_same_secrets(self, other: "SafeJob") -> bool:
        """Whether the two make the same use of the same secrets."""
        if not self.redacted or not other.redacted:
            return False
        ours, theirs = ({key: cell for key, cell in job._cells.items() if cell.is_hidden} for job in (self, other))
        return ours == theirs

    def changed_keys(self, old: "SafeJob") -> list[Key]:
        return [key for key in {**self._values, **old._values} if self._differs(key, old)]

    def _differs(self, key: Key, old: "SafeJob") -> bool:
        before, after = old._values.get(key), self._values.get(key)
        if key[-1].endswith(labels.NAMING.order):
            return _is_reordered(before or [], after or [])
        if key in old.keys and key in self.keys:
            return bool(old._compared(key) != self._compared(key))
        if labels.NAMING.empty_block not in (before, after):
            return True
        # Where a block has fields, on either side, those say it all.
        return not any(other[: len(key)] == key and other != key for other in (*old.keys, *self.keys))

    def _compared(self, key: Key) -> Any:
        """Equal in two jobs exactly if the field is the same."""
        return self._cell(key)

    def _cell(self, key: Key) -> Cell | None:
        """`defaults.written` spells out a few fields that no render has."""
        if key in self._values and key not in self._all_values:
            return Cell(self._values[key], self._values[key])
        return self._cells.get(key)

    def name(self, key: Key) -> tuple[str, str]:
        """The group and task that a field is in, and its name there."""
        return labels.split(tuple(map(showing.unmarked, key)))

    def show(self, key: Key) -> str | None:
        """A field's value, ready to print. None where it is absent, and nothing applies in its place."""
        if key in self._values:
            return self.show_as(key, self._values[key])
        owner = key[:-1]
        if owner and owner[-1] in ("resources", "logs", "ephemeral_disk", *defaults.INHERITED_BLOCKS):
            owner = owner[:-1]  # these apply whether or not they are written
        return defaults.show(key) if owner in self.blocks else None

    def show_as(self, key: Key, value: Any) -> str:
        """As much of a field's true value as may be printed."""
        return showing.show(key, self._cell(key), value)

    def is_text(self, key: Key) -> bool:
        """Whether a field is better shown line by line."""
        value = self._values.get(key)
        if not isinstance(value, str):
            return False
        is_template = key[-1] == "data" and not labels.is_free_form(key)
        return is_template or "\n" in value.rstrip("\n")

    def lines(self, key: Key) -> list[Line]:
        return showing.redacted_lines(key, self._cells[key]) if key in self._values else []

    def is_the_file(self, key: Key, content: str) -> bool:
        """Whether a field is just this public text."""
        cell, value = self._cells.get(key), self._values.get(key)
        if not cell or value is None or not cell.first == cell.second == value:
            return False
        return bool(content.strip()) and str(value).strip() == content.strip()

    @computed_once
    def public_strings(self) -> set[str]:
        """The values of its public fields, by which the same text can be known as public in a live job."""
        strings: set[str] = set()
        for cell in self._cells.values():
            values = cell.first if isinstance(cell.first, list) else [cell.first]
            if not cell.is_hidden:
                strings.update(value for value in values if isinstance(value, str))
        return strings

    def drifted_fields(self, edits: Edits, live: NomadJob) -> list[DriftedField]:
        """Each edit with this job's value, and the live one where that is safe."""
        live_values = labels.settings_of(live.data)
        live_view, fields = self.with_values(live_values, edits), []
        for key in edits:
            block, name = (mask_labels(part, self._public_text) for part in live_view.name(key))
            visibility = "unknown" if HIDDEN in block + name else self.visibility(key)
            live_value = None
            if key in live_values:
                live_value = showing.show_live(key, live_values[key]) if visibility == "public" else HIDDEN
            git_value = HIDDEN if visibility == "unknown" else self._show_briefly(key)
            fields.append(DriftedField(block, name, git_value, live_value))
        return fields

    def _show_briefly(self, key: Key) -> str | None:
        if key not in self._cells:
            return defaults.show(key)
        value = self._cells[key].first
        if isinstance(value, str) and "\n" in value:
            return _TEXT
        return self.show_as(key, value)


class _KnownJob(SafeJob):
    """A job whose true fields are known. The redacted renders only say how much of each may be shown."""

    def __init__(self, view: SafeJob, values: Fields, edits: Edits) -> None:
        super().__init__(
            view.redacted, view._public_text, has_hidden_values=view._has_hidden_values, conditional=view.conditional
        )
        self._cells, self._all_values, self._edits = view._cells, values, edits

    def _compared(self, key: Key) -> Any:
        value = self._values.get(key)
        return value, isinstance(value, bool)  # to Python, true is 1

    def show(self, key: Key) -> str | None:
        shown = super().show(key)
        is_live_and_plain = key in self._edits and self.visibility(key) == "public"
        if shown == HIDDEN and is_live_and_plain and HIDDEN not in "".join(self.name(key)):
            return showing.show_live(key, self._values[key])
        return shown

    def lines(self, key: Key) -> list[Line]:
        if key not in self._values:
            return []
        return showing.real_lines(key, self._cells.get(key), str(self._values[key]))

    def name(self, key: Key) -> tuple[str, str]:
        """Less any part that a secret may have given it: a block's label, or the key of a map."""
        if not self._has_hidden_values:
            return super().name(key)
        return labels.split(tuple(self._last_part(key[: depth + 1]) for depth in range(len(key))))

    def _last_part(self, key: Key) -> str:
        part = key[-1]
        if key in self._public_paths:
            return showing.unmarked(part)
        if not labels.is_free_form(key):
            return mask_labels(part, self._public_text)
        if key in self._edits and (self._edits[key] or self._has_public_keys(key[:-1])):
            return part
        word = re.escape(re.sub(r"\[\d+\]$", "", part).encode())
        return part if re.search(rb"(?<![\w-])" + word + rb"(?![\w-])", self._public_text) else HIDDEN

    def _has_public_keys(self, block: Key) -> bool:
        """Whether no secret gives the map its keys. The placeholder for a whole map has one, `hidden`."""
        if self.visibility(block) == "unknown":
            return False
        members = [(key, cell) for key, cell in self._cells.items() if key[:-1] == block]
        return not any(None in cell or key[-1] == "hidden" for key, cell in members)

    @computed_once
    def _public_paths(self) -> set[Key]:
        in_both = [key for key, cell in self._cells.items() if None not in cell]
        return {key[: depth + 1] for key in in_both for depth in range(len(key))}


def _is_reordered(before: list[str], after: list[str]) -> bool:
    """Blocks that come or go are shown by themselves."""
    return [label for label in before if label in after] != [label for label in after if label in before]
