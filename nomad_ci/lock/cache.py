"""A disposable cache in the git directory, keyed by content. A damaged one counts as empty."""

import contextlib
import json
import os
import zlib
from typing import Any

from nomad_ci import disk
from nomad_ci.digests import digest

_SPARE_ENTRIES = 1000


def _code_stamp() -> str:
    """Hooks are installed from any commit, so the version number cannot tell two analysers apart."""
    package = os.path.dirname(os.path.dirname(__file__))
    folders = (os.path.join(package, name) for name in ("", "git", "config", "hcl", "lock", "schemas"))
    files = [entry for folder in folders for entry in os.scandir(folder) if entry.is_file()]
    return digest(sorted((entry.path, entry.stat().st_size, entry.stat().st_mtime_ns) for entry in files))


class Cache:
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
        return json.loads(payload) if seal == self._seal(payload) else {}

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
        payload = json.dumps(self._entries, separators=(",", ":")).encode()
        with contextlib.suppress(OSError):
            disk.replace_file(self._path, self._seal(payload) + b"\n" + payload, durable=False)
        self._is_changed = False
