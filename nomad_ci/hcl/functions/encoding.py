"""Functions that encode, decode and hash."""

import base64
import csv
import io
import json
import re
from collections.abc import Callable

from nomad_ci.core import disk
from nomad_ci.hcl import values
from nomad_ci.hcl.nodes import HclError
from nomad_ci.hcl.values import Value, to_string


def _bytes(value: Value) -> bytes:
    return disk.encode(to_string(value))


def jsonencode(value: Value) -> str:
    values.check_length(sum(len(leaf) for leaf in values.leaves(value) if isinstance(leaf, str)))
    return re.sub("[<>&\u2028\u2029]", lambda character: f"\\u{ord(character[0]):04x}", _json(value))


def _json(value: Value) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_json(key)}:{_json(item)}" for key, item in values.pairs(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_json, value)) + "]"
    if value is None or isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return to_string(value)


def _jsondecode(value: Value) -> Value:
    def refuse(constant: str) -> None:
        raise ValueError(constant)

    try:
        number = values.parse_number
        return json.loads(to_string(value), parse_int=number, parse_float=number, parse_constant=refuse)
    except ValueError:
        raise HclError("the text is not valid JSON") from None


def _csvdecode(value: Value) -> Value:
    try:
        header, *rows = filter(None, csv.reader(io.StringIO(to_string(value), newline=""), strict=True))
        return values.List(dict(zip(header, row, strict=True)) for row in rows)
    except (csv.Error, ValueError):
        raise HclError("the text is not valid CSV with a header line") from None


def _base64decode(value: Value) -> str:
    try:
        return base64.b64decode(re.sub("[\r\n]", "", to_string(value)), validate=True).decode()
    except ValueError:
        raise HclError("the text is not Base64 of UTF-8") from None


def _base64encode(value: Value) -> str:
    values.check_length(len(to_string(value)) * 4 // 3)
    return base64.b64encode(_bytes(value)).decode()


def _hash(name: str) -> Callable[[Value], str]:
    def hashed(value: Value) -> str:
        import hashlib

        return hashlib.new(name, _bytes(value), usedforsecurity=False).hexdigest()

    return hashed


def _urlencode(value: Value) -> str:
    from urllib.parse import quote_plus

    return quote_plus(_bytes(value))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "base64decode": _base64decode,
    "base64encode": _base64encode,
    "csvdecode": _csvdecode,
    "jsondecode": _jsondecode,
    "urlencode": _urlencode,
    **{name: _hash(name) for name in ("md5", "sha1", "sha256", "sha512")},
}
