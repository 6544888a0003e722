"""A disposable cache in the git directory, keyed by content. A damaged one counts as empty."""

import contextlib
import json
import os
import zlib
from collections.abc import Iterator
from typing import Any

from nomad_ci import disk
from nomad_ci.digests import digest

_SPARE_ENTRIES = 1000


def _code_stamp() -> str:
    """A digest of this package's files. Hooks are installed from any commit, so the version number would not do."""
    package = os.path.dirname(os.path.dirname(__file__))
    return digest(sorted(_file_stamps(package)))


def _file_stamps(folder: str) -> Iterator[str]:
    for item in os.scandir(folder):
        if item.is_file():
            status = item.stat()
            yield f"{item.path} {status.st_size} {status.st_mtime_ns}"
        elif item.name != "__pycache__":
            yield from _file_stamps(item.path)


class Cache:
    """JSON values by key, kept in one file. Only the code that wrote the file will read it."""

    def __init__(self, git_dir: str) -> None:
        self.directory = os.path.join(git_dir, "nomad-ci")
        self._path = os.path.join(self.directory, "cache")
        self._stamp = _code_stamp()
        self._entries = self._load()
        self._used: set[str] = set()
        self._is_changed = False

    def _seal(self, payload: bytes) -> bytes:
        return f"{self._stamp} {zlib.crc32(payload)}".encode()

    def _load(self) -> dict[str, Any]:
        try:
            seal, _, payload = (disk.read_if_present(self._path) or b"").partition(b"\n")
        except OSError:
            return {}
        if seal != self._seal(payload):
            return {}
        entries: dict[str, Any] = json.loads(payload)
        return entries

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
        with contextlib.suppress(OSError):
            disk.replace_file(self._path, self._seal(payload) + b"\n" + payload, durable=False)
        self._is_changed = False
