"""What the input `nomad-version` may say: one version, `latest`, or a range as npm writes them."""

import operator
import re
from collections.abc import Callable, Iterable

from nomad_ci.core.problems import failure

_Numbers = tuple[int, ...]

_EXACT = re.compile(r"[=v]*(\d+\.\d+\.\d+(?:-[a-z0-9.]+)?(?:\+[a-z0-9.]+)?)", re.ASCII)
_RELEASE = re.compile(r"\d+\.\d+\.\d+", re.ASCII)
_CONDITION = re.compile(r"([<>]=?|[=^]|~>?|)v?(?:(\d+(?:\.\d+){0,2})(?:\.[xX*]){0,2}|[xX*]|latest)", re.ASCII)
_COMPARISONS: dict[str, Callable[[_Numbers, _Numbers], bool]] = {
    "": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def resolve(wanted: str, published: Callable[[], Iterable[str]]) -> str:
    """A range gives its newest release, never a beta or an Enterprise build. Only a range calls `published`."""
    if exact := _EXACT.fullmatch(wanted):
        return exact[1]
    alternatives = [_conditions(text, wanted) for text in (wanted or "latest").split("||")]
    for version in sorted(filter(_RELEASE.fullmatch, published()), key=_numbers, reverse=True):
        if any(all(_meets(_numbers(version), *condition) for condition in each) for each in alternatives):
            return version
    raise failure("usage", f"no release of Nomad matches `{wanted}`", "Set `nomad-version` to your cluster's version.")


def _conditions(text: str, wanted: str) -> list[tuple[str, _Numbers]]:
    text = re.sub(r"(\S+) - (\S+)", r">=\1 <=\2", text)
    found = [_CONDITION.fullmatch(word) for word in re.sub(r"([<>=^~])\s+", r"\1", text).split()]
    if not found or not all(found):
        hint = "Write a version such as `1.11.3`, a range such as `1.11.x`, or `latest`."
        raise failure("usage", f"the input `nomad-version` is `{wanted}`", hint)
    return [(condition[1], _numbers(condition[2] or "")) for condition in found if condition]


def _numbers(version: str) -> _Numbers:
    return tuple(map(int, re.findall(r"\d+", version)))


def _meets(version: _Numbers, sign: str, bound: _Numbers) -> bool:
    if sign in _COMPARISONS:
        return _COMPARISONS[sign](version[: len(bound)], bound)
    fixed = bound[:1] if sign == "^" else bound[:2]
    return version >= bound and version[: len(fixed)] == fixed
