"""Stored JSON that is too long for a Variable. A long --var is in several records, so it compresses well."""

import base64
import json
import zlib

_MARK = "zlib:"
_LONGEST_PLAIN = 60_000


def stored_length(text: str) -> int:
    """The bytes that a string takes in an entry, where a letter outside ASCII has six or twelve."""
    if text.isascii():
        return len(text)
    return len(json.dumps(text)) - len('""')


def packed(text: str) -> str:
    if len(text.encode()) <= _LONGEST_PLAIN:
        return text
    return _MARK + base64.b64encode(zlib.compress(text.encode(), 9)).decode()


def unpacked(text: str) -> str:
    """The JSON that `packed` was given. Raises ValueError if it is damaged."""
    if not text.startswith(_MARK):
        return text
    try:
        return zlib.decompress(base64.b64decode(text.removeprefix(_MARK))).decode()
    except zlib.error as error:
        raise ValueError(error) from None
