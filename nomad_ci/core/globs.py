"""Glob patterns with `**`, braces and classes, in the dialect of Nomad's `fileset`."""

import functools
import re
from collections.abc import Callable, Iterable

from nomad_ci.core import limits

_MAGIC = re.compile(r"[*?\[{\\]")
_SEGMENT_TOKEN = re.compile(r"\\(.)|\[(\^?)((?:\\.|[^\]\\])+)\]|(\*+)|(.)", re.DOTALL)
_INNERMOST_BRACES = re.compile(r"(?<!\\)\{((?:\\.|[^{}\\])*)\}")


class GlobError(ValueError):
    """A pattern that is malformed, or that goes past one of our limits."""


def is_glob(pattern: str) -> bool:
    return _MAGIC.search(pattern) is not None


def escape(text: str) -> str:
    return re.sub(r"([*?\[\]{}\\])", r"\\\1", text)


def alternatives(pattern: str) -> list[str]:
    """The pattern with its braces multiplied out."""
    finished, pending = list[str](), [pattern]
    for _ in range(2 * limits.GLOB_ALTERNATIVES):
        if not pending:
            return list(dict.fromkeys(finished))
        current = pending.pop()
        if braces := _INNERMOST_BRACES.search(current):
            options = re.split(r"(?<!\\),", braces[1])
            pending += [current[: braces.start()] + option + current[braces.end() :] for option in options]
        else:
            finished.append(current)
    raise GlobError(f"its braces give more than {limits.GLOB_ALTERNATIVES:,} alternatives")


def sequence_regex(runs: list[str], gap: str) -> str:
    """Runs with gaps between them. Atomic groups keep many gaps from taking exponential time."""
    if len(runs) == 1:
        return runs[0]
    first, *middle, last = runs
    return first + "".join(f"(?>{gap}*?{run})" for run in middle) + f"{gap}*{last}"


@functools.lru_cache(maxsize=4096)
def segment_regex(segment: str) -> re.Pattern[str]:
    runs = [""]
    for escaped, negated, members, stars, plain in _SEGMENT_TOKEN.findall(segment):
        if stars:
            runs.append("")
        elif members:
            runs[-1] += f"[{negated}{_class_regex(members)}]"
        elif plain == "?":
            runs[-1] += "."
        else:
            runs[-1] += re.escape(escaped or plain)
    try:
        return re.compile(sequence_regex(runs, "."), re.DOTALL)
    except re.error as error:
        raise GlobError(f"`{segment}` has a bad character class") from error


def _class_regex(members: str) -> str:
    regex = ""
    for low, high in re.findall(r"\\?(.)(?:-\\?(.))?", members, re.DOTALL):
        regex += re.escape(low)
        if high:
            regex += "-" + re.escape(high)
    return regex


def check(segments: list[str]) -> None:
    for segment in segments:
        segment_regex(segment)


def _segments_match(segments: list[str], names: list[str]) -> bool:
    reached = {0}
    for segment in segments:
        if segment == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            regex = segment_regex(segment)
            reached = {index + 1 for index in reached if index < len(names) and regex.fullmatch(names[index])}
        if not reached:
            return False
    return len(names) in reached


def rooted(pattern: str) -> str:
    """In the config, a glob without a slash applies in every folder."""
    if "/" not in pattern and is_glob(pattern):
        return f"**/{pattern}"
    return pattern


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Tests paths against config patterns, each a file, a folder or a glob."""
    exact = set(patterns)
    folders = tuple(f"{pattern}/" for pattern in exact)
    globs = []
    for pattern in filter(is_glob, exact):
        globs += [option.split("/") for option in alternatives(rooted(pattern))]
    for segments in globs:
        check(segments)

    def matches(path: str) -> bool:
        if path in exact or path.startswith(folders):
            return True
        return bool(globs) and any(_segments_match(segments, path.split("/")) for segments in globs)

    return matches
