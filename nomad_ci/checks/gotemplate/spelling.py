"""The function that was meant, where a name is plainly a slip."""

from nomad_ci.checks.gotemplate import functions
from nomad_ci.checks.gotemplate.scan import WORDS

_SHORTEST_TYPO = 3


def meant(name: str) -> str | None:
    if name in functions.OTHER_NAMES:
        return functions.OTHER_NAMES[name]
    plain = _plain(name)
    # Sprig's come last, so that `toJson` leads to `toJSON`.
    known = [*sorted(functions.GO | functions.CONSUL_TEMPLATE), *WORDS, *sorted(functions.KNOWN)]
    for spelling in (plain, f"sprig{plain}", plain.removeprefix("sprig")):
        for candidate in known:
            if _plain(candidate) == spelling:
                return candidate
    if len(plain) < _SHORTEST_TYPO:
        return None
    return next((candidate for candidate in known if _is_typo(plain, _plain(candidate))), None)


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


def _is_typo(written: str, known: str) -> bool:
    """One letter too many, too few or wrong, or two swapped. Another digit may well be another function."""
    if abs(len(written) - len(known)) > 1:
        return False
    at = next((at for at, pair in enumerate(zip(written, known, strict=False)) if pair[0] != pair[1]), None)
    if at is None:
        at = min(len(written), len(known))
    written, known = written[at:], known[at:]
    if written[:1].isdigit():
        return False
    is_swapped = written[:2] == known[1::-1] and written[2:] == known[2:]
    return is_swapped or written[1:] in (known, known[1:]) or written == known[1:]
