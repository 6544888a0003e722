"""Reading text as editors save it, and writing files so that a crash or a full disk loses nothing."""

import codecs
import contextlib
import os

from nomad_ci.core.problems import failure

_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def decode(content: bytes, path: str) -> str:
    """UTF-8 text without its byte-order mark. Stray bytes survive a round trip through `encode`."""
    if content.startswith(_UTF16_MARKS):
        raise failure("encoding", "the file is saved as UTF-16, which Nomad cannot read", "Save it as UTF-8.", path, 1)
    text = content.decode("utf-8-sig", "surrogateescape")
    # Only JSON allows it. In HCL, the first comment would silently swallow the rest of the file.
    if "\n" not in text and "\r" in text.strip() and not text.lstrip().startswith("{"):
        raise failure("encoding", "the file's lines end in CR alone", "Save it with LF or CRLF line endings.", path, 1)
    return text


def decode_leniently(content: bytes) -> str:
    if content.startswith(_UTF16_MARKS):
        return content.decode("utf-16", "replace")
    return content.decode("utf-8-sig", "replace")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def read_if_present(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return None


def replace_file(path: str, content: bytes, *, durable: bool = True) -> None:
    """Swaps the new content in whole, or leaves the old file as it was."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with open(draft, "wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from error
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)
