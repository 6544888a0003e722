"""Disposable files in the git directory. One that is damaged, or that other code wrote, counts as missing."""

import contextlib
import functools
import os
import sys
import zlib
from collections.abc import Iterator


def folder_in(git_dir: str) -> str:
    """pre-commit and prek run a copy of nomad-ci of their own, which would wipe the installed command's files."""
    folder = os.path.join(git_dir, "nomad-ci")
    return os.path.join(folder, "hook") if "PRE_COMMIT" in os.environ else folder


def read(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            checksum, payload = file.readline(), file.read()
    except OSError:
        return None
    return payload if checksum == _checksum_line(payload) else None


def write(path: str, payload: bytes) -> None:
    from nomad_ci.core import disk  # a reader is spared its imports

    with contextlib.suppress(OSError):
        disk.replace_file(path, _checksum_line(payload) + payload, durable=False)


def _checksum_line(payload: bytes) -> bytes:
    return f"{_code_stamp()} {zlib.crc32(payload)}\n".encode()


@functools.cache
def _code_stamp() -> int:
    """Of this package's files. Hooks are installed from any commit, so the version number would not do."""
    package = os.path.dirname(os.path.dirname(__file__))
    return zlib.crc32(os.fsencode("\n".join([sys.version, *sorted(_file_stamps(package))])))


def _file_stamps(folder: str) -> Iterator[str]:
    for item in os.scandir(folder):
        if item.is_file():
            status = item.stat()
            yield f"{item.path} {status.st_size} {status.st_mtime_ns}"
        elif item.name != "__pycache__":
            yield from _file_stamps(item.path)
