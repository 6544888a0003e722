"""Which lines of two texts differ. git's diff works that out in step with their size, where difflib is quadratic."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nomad_ci.core.problems import failure

_HUNK = re.compile(rb"(?m)^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_WHATEVER_THE_CONFIG = ("--no-color", "--no-ext-diff", "--no-textconv", "--text", "--diff-algorithm=myers")


class Edit(NamedTuple):
    """A run of old lines and the run of new ones that replaces it, as positions. Either may be empty."""

    old: range
    new: range


def edits_between(old: Sequence[str], new: Sequence[str]) -> list[Edit]:
    head = _count_common(old, new)
    tail = _count_common(reversed(old[head:]), reversed(new[head:]))
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if not old and not new:
        return []
    if set(old).isdisjoint(new):  # one edit, which is the usual case
        return [Edit(range(head, head + len(old)), range(head, head + len(new)))]
    return [
        Edit(_positions(head, old_start, old_count), _positions(head, new_start, new_count))
        for old_start, old_count, new_start, new_count in _HUNK.findall(_ask_git(old, new))
    ]


def _count_common(old: Iterable[str], new: Iterable[str]) -> int:
    count = 0
    for before, after in zip(old, new, strict=False):
        if before != after:
            break
        count += 1
    return count


def _ask_git(old: Sequence[str], new: Sequence[str]) -> bytes:
    """git's diff of two texts. Each line is written as a number, so no secret reaches the disk."""
    numbers: dict[str, int] = {}
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    with tempfile.TemporaryDirectory(prefix="nomad-ci-") as folder:
        for name, lines in (("old", old), ("new", new)):
            with open(os.path.join(folder, name), "w", encoding="ascii") as file:
                file.writelines(f"{numbers.setdefault(line, len(numbers))}\n" for line in lines)
        command = ["git", "diff", "--no-index", "--unified=0", "--inter-hunk-context=0", *_WHATEVER_THE_CONFIG]
        process = subprocess.run([*command, "old", "new"], cwd=folder, env=env, capture_output=True, check=False)
    if process.returncode != 1 or not process.stdout:
        said = process.stderr.decode(errors="replace").strip()
        raise failure("git", f"git cannot compare two texts: {said}", "Check that `git diff` works here.")
    return process.stdout


def _positions(offset: int, start: bytes, count: bytes) -> range:
    """The positions that one side of a hunk covers.

    git counts lines from 1, and gives an empty run the number of the line before it.
    """
    length = int(count or 1)
    first = offset + int(start)
    if length:
        first -= 1
    return range(first, first + length)
