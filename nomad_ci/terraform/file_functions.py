"""Terraform's functions that read files."""

import base64
import hashlib
from collections.abc import Callable
from typing import Protocol

from nomad_ci.hcl.nodes import HclError
from nomad_ci.hcl.values import Value
from nomad_ci.terraform.functions import base64_digest


class Files(Protocol):
    """The files that expressions may read. Paths come as they were written."""

    def read(self, path: str) -> bytes | None:
        """A file's content, or None if it is not known yet. Raises an `HclError` if there is no such file."""

    def exists(self, path: str) -> Value:
        """A bool, or `UNKNOWN`."""

    def names(self, folder: str, pattern: str) -> Value:
        """What `fileset` gives: a `Set` of paths from the folder, or an `Unknown`."""


def text_of(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise HclError("the file is not UTF-8; `filebase64` reads any file") from None


def _hex_digest(algorithm: str) -> Callable[[bytes], str]:
    return lambda content: hashlib.new(algorithm, content, usedforsecurity=False).hexdigest()


# What each makes of a file's content.
READERS: dict[str, Callable[[bytes], str]] = {
    "file": text_of,
    "filebase64": lambda content: base64.b64encode(content).decode(),
    "filebase64sha256": lambda content: base64_digest("sha256", content),
    "filebase64sha512": lambda content: base64_digest("sha512", content),
    **{f"file{algorithm}": _hex_digest(algorithm) for algorithm in ("md5", "sha1", "sha256", "sha512")},
}
NAMES = frozenset({*READERS, "fileexists", "fileset", "templatefile"})
