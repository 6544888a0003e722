"""Functions that encode, decode and hash."""

import base64
import csv
import io
import json
import re
from collections.abc import Callable

from nomad_ci.core import disk
from nomad_ci.hcl import budget, values
from nomad_ci.hcl.functions.strings import replace
from nomad_ci.hcl.nodes import HclError
from nomad_ci.hcl.values import Value, to_string

_DECODED_ITEMS_PER_STEP = 4


def _bytes(value: Value) -> bytes:
    return disk.encode(to_string(value))


def jsonencode(value: Value) -> str:
    values.check_length(sum(len(leaf) for leaf in values.leaves(value) if isinstance(leaf, str)))
    text = _json(value)
    for character in "<>&\u2028\u2029":
        text = replace(text, character, f"\\u{ord(character):04x}")
    return text


def _json(value: Value) -> str:
    budget.charge(1)
    if isinstance(value, str):
        budget.charge(len(value), per_step=budget.COPIED_CHARACTERS)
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

    def number(digits: str) -> values.Number:
        budget.charge(1)
        return values.parse_number(digits)

    text = to_string(value)
    budget.charge(sum(map(text.count, ",:[{")), per_step=_DECODED_ITEMS_PER_STEP)
    try:
        return json.loads(text, parse_int=number, parse_float=number, parse_constant=refuse)
    except ValueError:
        raise HclError("the text is not valid JSON") from None


def _csvdecode(value: Value) -> Value:
    text = to_string(value)
    budget.charge(text.count(","), per_step=_DECODED_ITEMS_PER_STEP)
    budget.charge(max(text.count("\n"), text.count("\r")))
    try:
        header, *rows = filter(None, csv.reader(io.StringIO(text, newline=""), strict=True))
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

    budget.charge(len(_bytes(value)), per_step=budget.SCANNED_CHARACTERS)
    return quote_plus(_bytes(value))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "base64decode": _base64decode,
    "base64encode": _base64encode,
    "csvdecode": _csvdecode,
    "jsondecode": _jsondecode,
    "urlencode": _urlencode,
    **{name: _hash(name) for name in ("md5", "sha1", "sha256", "sha512")},
}
