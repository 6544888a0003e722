"""The paths that a tree's lock can depend on. A change anywhere else leaves the lock as it is.

The hook reads this before it imports anything else of ours, so it uses neither dataclasses nor `typing`.
"""

import marshal
import os
from collections.abc import Mapping

from nomad_ci.core import cache_file, globs

Entries = Mapping[str, tuple[str, str]]  # mode and object ID, by path

_FILE = "watch-list"
_PLAIN_MODES = ("100644", "100755", "000000")  # the last is that of a file which is not there


class WatchList:
    """`places` are files or folders, whether they exist or not. The empty one is the root."""

    def __init__(self, places: set[str], suffixes: tuple[str, ...], patterns: list[str]) -> None:
        self.places, self.suffixes, self.patterns = places, suffixes, patterns
        self._matches = globs.matcher(patterns)

    def covers(self, path: str, mode: str) -> bool:
        """Whether the lock can depend on a path. Any symlink or submodule counts: it could lead a path elsewhere."""
        if path in self.places or mode not in _PLAIN_MODES or path.endswith(self.suffixes) or self._matches(path):
            return True
        while path:
            path = path.rpartition("/")[0]
            if path in self.places:
                return True
        return False

    def part_of(self, entries: Entries) -> dict[str, tuple[str, str]]:
        return {path: item for path, item in entries.items() if self.covers(path, item[0])}


def save(git_dir: str, watched: WatchList, entries: Entries, attributes_file: str) -> None:
    """Keeps the list with the files that it was drawn from: it holds for any tree that has the same."""
    fields = (watched.places, watched.suffixes, watched.patterns)
    payload = marshal.dumps((fields, watched.part_of(entries), attributes_file, _stamp(attributes_file)))
    cache_file.write(os.path.join(cache_file.folder_in(git_dir), _FILE), payload)


def load(git_dir: str) -> tuple[WatchList, Entries] | None:
    payload = cache_file.read(os.path.join(cache_file.folder_in(git_dir), _FILE))
    if not payload:
        return None
    fields, entries, attributes_file, stamp = marshal.loads(payload)
    if stamp != _stamp(attributes_file):  # a filter on a file can change what a job reads
        return None
    return WatchList(*fields), entries


def _stamp(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None
