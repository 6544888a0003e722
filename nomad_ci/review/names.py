"""The name of a field, less any part that a secret may have given it: a block's label, or the key of a map."""

import re
from collections.abc import Mapping
from functools import cached_property

from nomad_ci.nomad import defaults, labels
from nomad_ci.nomad.fields import Key
from nomad_ci.render.renders import Render
from nomad_ci.results import HIDDEN
from nomad_ci.review import showing
from nomad_ci.review.showing import Table
from nomad_ci.secrecy import mask_labels


class Names:
    """For the true fields of one job. `table` is of its redacted renders, and is empty if there are none.

    `live` has the fields that come from the cluster, each with whether someone is known to have added it there.
    """

    def __init__(self, render: Render, table: Table, live: Mapping[Key, bool]) -> None:
        self._render, self._table, self._live = render, table, live

    def of(self, key: Key) -> Key:
        if not self._render.sources.has_hidden_values:
            return tuple(map(showing.unmarked, key))
        return tuple(self._last_part(key[: depth + 1]) for depth in range(len(key)))

    def _last_part(self, key: Key) -> str:
        part = key[-1]
        if key in self._redacted_paths:
            return showing.unmarked(part)
        if not labels.is_free_form(key):
            return mask_labels(part, self._public_text)
        if key in self._live and (self._live[key] or self._has_public_keys(key[:-1])):
            return part
        word = re.escape(re.sub(r"\[\d+\]$", "", part).encode())
        return part if re.search(rb"(?<![\w-])" + word + rb"(?![\w-])", self._public_text) else HIDDEN

    def _has_public_keys(self, block: Key) -> bool:
        """Whether no secret gives the map its keys. The placeholder for a whole map has one, `hidden`."""
        if not self._table or defaults.is_among(block, self._render.redactor.steered_settings):
            return False
        return not any(None in cell or key[-1] == "hidden" for key, cell in self._table.items() if key[:-1] == block)

    @cached_property
    def _public_text(self) -> bytes:
        sources = self._render.sources
        files = [content for path, content in sources.public.files.items() if path not in sources.secret_files]
        return b"\n".join([sources.public.text, *dict(sources.public.var_files).values(), *files])

    @cached_property
    def _redacted_paths(self) -> set[Key]:
        in_both = [key for key, cell in self._table.items() if None not in cell]
        return {key[: depth + 1] for key in in_both for depth in range(len(key))}
