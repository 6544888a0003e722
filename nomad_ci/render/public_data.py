"""A job's whole JSON with each value that a secret reaches marked, for code that goes by the job's structure."""

from typing import Any

from nomad_ci.core.results import HIDDEN
from nomad_ci.nomad.job import JobData
from nomad_ci.render.showing import Redacted, unmarked


class Hidden(str):
    """A text, number or bool that a secret has a part in. As a text, it has `(hidden)` in place of that part.

    A map that has one as a key may have other keys besides, and a list that has one may have other items.
    """


class _UnlikeError(Exception):
    """The two renders have other blocks."""


def public_data(redacted: Redacted) -> JobData | None:
    """None if a secret decides which blocks the job has."""
    if redacted.first is redacted.second:
        return redacted.first
    try:
        data: JobData = _common(redacted.first, redacted.second)
    except _UnlikeError:
        return None
    return data


def _common(first: Any, second: Any) -> Any:
    if first == second:
        return first
    if isinstance(first, dict) and isinstance(second, dict):
        # The placeholder for a whole map has one key, `hidden`.
        common = {key: _common(first[key], second[key]) for key in first if key in second and key != "hidden"}
        return common if common.keys() == first.keys() == second.keys() else common | {Hidden(HIDDEN): Hidden(HIDDEN)}
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return [_common(*pair) for pair in zip(first, second, strict=True)]
    if isinstance(first, dict | list) or isinstance(second, dict | list):
        raise _UnlikeError
    is_marked = isinstance(first, str) and isinstance(second, str) and unmarked(first) == unmarked(second)
    return Hidden(unmarked(first) if is_marked else HIDDEN)
