"""Terraform's functions that encode, decode and hash. Those that Nomad has alike are taken from there."""

import base64
import hashlib
import json
import re
import uuid
from collections.abc import Callable
from urllib.parse import unquote_plus

from nomad_ci import disk
from nomad_ci.hcl import values
from nomad_ci.hcl.encoding_functions import FUNCTIONS as NOMADS
from nomad_ci.hcl.nodes import HclError
from nomad_ci.hcl.terraform import yaml_reader, yaml_writer
from nomad_ci.hcl.values import List, Value, to_string

_ALIKE = ("base64decode", "base64encode", "jsondecode", "md5", "sha1", "sha256", "sha512", "urlencode")
_NAMESPACES = {"dns": uuid.NAMESPACE_DNS, "url": uuid.NAMESPACE_URL, "oid": uuid.NAMESPACE_OID}
_NAMESPACES["x500"] = uuid.NAMESPACE_X500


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


def base64_digest(algorithm: str, content: bytes) -> str:
    return base64.b64encode(hashlib.new(algorithm, content).digest()).decode()


def _uuidv5(namespace: Value, name: Value) -> str:
    try:
        return str(
            uuid.uuid5(_NAMESPACES.get(to_string(namespace)) or uuid.UUID(to_string(namespace)), to_string(name))
        )
    except ValueError:
        raise HclError("the namespace must be `dns`, `url`, `oid`, `x500` or a UUID") from None


def _urldecode(text: Value) -> str:
    if re.search(r"%(?![0-9a-fA-F]{2})", to_string(text)):
        raise HclError("the text has a `%` that starts no escape")
    return unquote_plus(to_string(text))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: NOMADS[name] for name in _ALIKE},
    "base64sha256": lambda text: base64_digest("sha256", disk.encode(to_string(text))),
    "base64sha512": lambda text: base64_digest("sha512", disk.encode(to_string(text))),
    "csvdecode": lambda text: List(NOMADS["csvdecode"](text)),
    "jsonencode": jsonencode,
    "urldecode": _urldecode,
    "uuidv5": _uuidv5,
    "yamldecode": lambda text: yaml_reader.read(to_string(text)),
    "yamlencode": yaml_writer.write,
}
