"""What `abspath` gives while the lock is worked out: a path in a checkout whose true place is not known."""

import posixpath

from nomad_ci.hcl import values
from nomad_ci.hcl.values import UNKNOWN, Unknown, Value

_FOLDER = "/<checkout>"
_ROOT = _FOLDER * 32  # deep, so that `..` and `dirname` can leave the repository and still be followed


def absolute(path: Value, workdir: str) -> Value:
    """Unknown for a path that was written as an absolute one."""
    text = values.concatenate([path])
    start = text
    if isinstance(text, Unknown):
        start = text.parts[0] or ""
    if not start.startswith("/"):
        text = values.concatenate([posixpath.join(_ROOT, workdir, ""), text])
    elif not start.startswith(_FOLDER):
        return UNKNOWN
    if isinstance(text, Unknown):
        return text
    return posixpath.normpath(text)


def relative(path: str | Unknown, workdir: str) -> str | Unknown:
    """The same place from the working directory, if the path came from `absolute`."""
    if isinstance(path, str):
        return _relative_text(path, workdir)
    start, *rest = path.parts
    if not start or not start.startswith(_FOLDER):
        return path
    folder, _, name = start.rpartition("/")
    return Unknown((f"{_relative_text(folder, workdir)}/{name}", *rest))


def _relative_text(path: str, workdir: str) -> str:
    if not path.startswith(_FOLDER):
        return path
    return "./" + posixpath.relpath(path, posixpath.join(_ROOT, workdir))
