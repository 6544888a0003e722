"""Runs of Base64 or percent-escapes, which may be a secret in another form."""

import base64
import re
from collections.abc import Iterator
from urllib.parse import unquote_plus

_BASE64 = re.compile(r"(?<![A-Za-z0-9+/])(?![0-9a-f]++(?![A-Za-z+/=]))[A-Za-z0-9+/]{12,}+={0,2}")
_ESCAPED = re.compile(r"(?<![\w.~+%-])(?=[\w.~+-]*+%[0-9A-F]{2})[\w.~+%-]++")


def decoded_runs(text: str) -> Iterator[tuple[str, str]]:
    """Each that decodes to text, with that text."""
    for run in _BASE64.findall(text):
        try:
            decoded = base64.b64decode(run, validate=True).decode()
        except ValueError:
            continue
        yield run, decoded
    if "%" in text:
        yield from ((run, unquote_plus(run)) for run in _ESCAPED.findall(text) if unquote_plus(run) != run)
