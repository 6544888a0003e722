"""A disposable cache in the git directory, keyed by content. A damaged one counts as empty."""

import json
import os
from typing import Any

from nomad_ci.core import cache_file

_SPARE_ENTRIES = 1000


class Cache:
    """JSON values by key, kept in one file. Only the code that wrote the file will read it."""

    def __init__(self, git_dir: str) -> None:
        self._path = os.path.join(cache_file.folder_in(git_dir), "cache")
        self._entries: dict[str, Any] = json.loads(cache_file.read(self._path) or b"{}")
        self._used: set[str] = set()
        self._is_changed = False

    def get(self, key: str) -> Any:
        self._used.add(key)
        return self._entries.get(key)

    def put(self, key: str, value: object) -> None:
        self._used.add(key)
        self._entries[key] = value
        self._is_changed = True

    def save(self) -> None:
        if not self._is_changed:
            return
        unused = [key for key in self._entries if key not in self._used]
        for key in unused[: -max(_SPARE_ENTRIES, len(self._used) // 2)]:
            del self._entries[key]
        payload = json.dumps(self._entries, separators=(",", ":"), check_circular=False).encode()
        cache_file.write(self._path, payload)
        self._is_changed = False
