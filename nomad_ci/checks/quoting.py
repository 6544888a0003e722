"""How a finding names a thing from the job, and the thing that was probably meant."""

from collections.abc import Iterable

from nomad_ci.core.problems import cut_short
from nomad_ci.core.results import HIDDEN
from nomad_ci.secrecy import mask_line

_NEAR = 0.8  # a letter or two in a word; `suggestion` also offers what is only somewhat alike


def quoted(text: str) -> str:
    if mask_line(text) != text:
        return HIDDEN
    one_line = text.replace("`", "'").partition("\n")[0]
    return f"`{cut_short(one_line, 60)}`"


def near_miss(name: str, known: Iterable[str]) -> str | None:
    """The known name that this one is plainly a misspelling of."""
    import difflib

    by_lower = {other.lower(): other for other in sorted(known)}
    lower = name.lower()
    close = difflib.get_close_matches(lower, by_lower, n=1, cutoff=_NEAR)
    if not close:  # two letters swapped in a short word
        close = [other for other in by_lower if sorted(other) == sorted(lower)]
    return by_lower[close[0]] if close else None
