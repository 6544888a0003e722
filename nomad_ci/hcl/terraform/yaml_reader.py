"""Terraform's `yamldecode`."""

import re
from collections.abc import Iterator
from typing import Any

from nomad_ci import limits
from nomad_ci.hcl import values
from nomad_ci.hcl.encoding_functions import YAML_WORDS
from nomad_ci.hcl.nodes import HclError, LimitError
from nomad_ci.hcl.values import Undecidable, Value

_UNTAGGED = "untagged"
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_DATE = re.compile(r"[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])")
_TIME_IN_UTC = re.compile(rf"{_DATE.pattern}T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]Z")
_RARE_FORMS = re.compile(r"[-+]?\.(inf|nan)|[-+]0[xo]\w+|[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([t ].*)?", re.IGNORECASE)


def read(text: str) -> Value:
    import yaml

    class Loader(yaml.BaseLoader):
        def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
            return _UNTAGGED

    try:
        root = yaml.compose(text, Loader)
    except yaml.YAMLError:
        raise HclError("the text is not one valid YAML document") from None
    if root is None:
        raise HclError("the text holds no YAML document")
    return _value(root, iter(range(limits.COLLECTION_ITEMS)))


def _value(node: Any, allowance: Iterator[int]) -> Value:
    if next(allowance, None) is None:
        raise LimitError(f"the YAML has more than {limits.COLLECTION_ITEMS:,} values")
    if node.id == "scalar" and node.tag.endswith(":str"):
        return node.value
    if node.tag != _UNTAGGED:
        raise Undecidable
    if node.id == "sequence":
        return [_value(item, allowance) for item in node.value]
    if node.id == "scalar":
        return node.value if node.style else _plain_scalar(node.value)
    mapping: dict[str, Value] = {}
    for key, item in node.value:
        if key.value == "<<" and not key.style:
            mapping |= _merged(_value(item, allowance))
        else:
            mapping[values.to_string(_value(key, allowance))] = _value(item, allowance)
    return mapping


def _merged(value: Value) -> dict[str, Value]:
    if not isinstance(value, dict):
        raise Undecidable
    return value


def _plain_scalar(text: str) -> Value:
    if _DECIMAL.fullmatch(text):
        return values.parse_number(text)
    if re.fullmatch(r"0x[0-9a-fA-F]{1,15}|0o[0-7]{1,20}", text):
        return int(text, 0)
    if _DATE.fullmatch(text):
        return f"{text}T00:00:00Z"
    if _RARE_FORMS.fullmatch(text) and not _TIME_IN_UTC.fullmatch(text):
        raise Undecidable
    return YAML_WORDS.get(text, text)
