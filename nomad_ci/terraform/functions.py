"""Terraform's pure functions: the library's, with those that only Terraform has, or has in its own way."""

import base64
import functools
import hashlib
import ipaddress
import re
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import unquote_plus

from nomad_ci.core import disk
from nomad_ci.hcl import budget, values
from nomad_ci.hcl.functions import collections, encoding, formatting, strings, yaml_reader
from nomad_ci.hcl.nodes import HclError
from nomad_ci.hcl.values import List, Value, to_integer, to_string
from nomad_ci.terraform import collection_functions, yaml_writer

if TYPE_CHECKING:
    import regex

_REGEX_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]|\$", re.DOTALL)
_STEPS_FOR_A_NETWORK = 3
_NAMESPACES = {
    "dns": uuid.NAMESPACE_DNS,
    "url": uuid.NAMESPACE_URL,
    "oid": uuid.NAMESPACE_OID,
    "x500": uuid.NAMESPACE_X500,
}

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def _in_pythons_dialect(pattern: str) -> str:
    """One of Go's patterns, for Python. In Go, `$` does not match before a final newline."""
    budget.charge(len(pattern), per_step=budget.SCANNED_CHARACTERS)
    unclosed = pattern.replace("\\]", "").rpartition("]")[2].count("[")
    budget.charge(unclosed * len(pattern), per_step=budget.COPIED_CHARACTERS)  # each is searched from to the end
    ends = {r"\z"}
    if not re.search(r"\(\?[isU]*m", pattern):
        ends.add("$")
    return _REGEX_TOKEN.sub(lambda token: r"\Z" if token[0] in ends else token[0], pattern)


def _captured(found: "regex.Match[str]") -> Value:
    named, groups = found.groupdict(), found.groups()
    if named and len(named) < len(groups):
        raise HclError("a pattern cannot have both named and unnamed groups")
    return named or list(groups) or found[0]


def _regexall(pattern: Value, text: Value) -> List:
    captured = List()
    for found in strings.matches(_in_pythons_dialect(to_string(pattern)), to_string(text)):
        captured.append(_captured(found))
        values.check_count(len(captured))
    return captured


def _regex(pattern: Value, text: Value) -> Value:
    found = next(strings.matches(_in_pythons_dialect(to_string(pattern)), to_string(text)), None)
    if not found:
        raise HclError("the pattern matches no part of the text")
    return _captured(found)


def _replace(text: Value, old: Value, new: Value) -> Value:
    wanted = to_string(old)
    if len(wanted) > 1 and wanted[0] == wanted[-1] == "/":
        return strings.replace_matches(to_string(text), _in_pythons_dialect(wanted[1:-1]), to_string(new))
    return strings.replace(text, old, new)


def base64_digest(algorithm: str, content: bytes) -> str:
    return base64.b64encode(hashlib.new(algorithm, content).digest()).decode()


def _urldecode(text: Value) -> str:
    if re.search(r"%(?![0-9a-fA-F]{2})", to_string(text)):
        raise HclError("the text has a `%` that starts no escape")
    budget.charge(to_string(text).count("%"))
    return unquote_plus(to_string(text))


def _uuidv5(namespace: Value, name: Value) -> str:
    text = to_string(namespace)
    try:
        return str(uuid.uuid5(_NAMESPACES.get(text) or uuid.UUID(text), to_string(name)))
    except ValueError:
        raise HclError("the namespace must be `dns`, `url`, `oid`, `x500` or a UUID") from None


def _network(prefix: Value) -> Network:
    budget.charge(_STEPS_FOR_A_NETWORK)
    try:
        if to_string(prefix).partition("/")[2].isdigit():
            return ipaddress.ip_network(to_string(prefix), strict=False)
    except ValueError:
        pass
    raise HclError("a network such as `10.0.0.0/8` is needed")


def _cidrhost(prefix: Value, number: Value) -> str:
    try:
        return str(_network(prefix)[to_integer(number)])
    except IndexError:
        raise HclError("the network has no host of that number") from None


def _cidrnetmask(prefix: Value) -> str:
    if _network(prefix).version != 4:
        raise HclError("only an IPv4 network has a mask")
    return str(_network(prefix).netmask)


def _subnet_size(network: Network, bits: Value) -> int:
    if not 0 <= to_integer(bits) <= network.max_prefixlen - network.prefixlen:
        raise HclError("the prefix cannot be made longer by that many bits")
    return network.num_addresses >> to_integer(bits)


def _cidrsubnet(prefix: Value, bits: Value, number: Value) -> str:
    network = _network(prefix)
    start = _subnet_size(network, bits) * to_integer(number)
    if not 0 <= start < network.num_addresses:
        raise HclError("the network has no subnet of that number")
    return f"{network[start]}/{network.prefixlen + to_integer(bits)}"


def _cidrsubnets(prefix: Value, *extensions: Value) -> List:
    subnets, taken = List(), 0
    for bits in extensions:
        size = _subnet_size(_network(prefix), bits)
        number = (taken + size - 1) // size
        subnets.append(_cidrsubnet(prefix, bits, number))
        taken = (number + 1) * size
    return subnets


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **collections.FUNCTIONS,
    **encoding.FUNCTIONS,
    **strings.FUNCTIONS,
    **collection_functions.FUNCTIONS,
    "base64sha256": lambda text: base64_digest("sha256", disk.encode(to_string(text))),
    "base64sha512": lambda text: base64_digest("sha512", disk.encode(to_string(text))),
    "cidrhost": _cidrhost,
    "cidrnetmask": _cidrnetmask,
    "cidrsubnet": _cidrsubnet,
    "cidrsubnets": _cidrsubnets,
    "endswith": lambda text, suffix: to_string(text).endswith(to_string(suffix)),
    "format": functools.partial(formatting.format_text, formatting.write_verb),
    "formatlist": functools.partial(formatting.format_list, formatting.write_verb),
    "jsonencode": encoding.jsonencode,
    "lower": lambda text: strings.recased(to_string(text), str.lower),
    "regex": _regex,
    "regexall": _regexall,
    "replace": _replace,
    "startswith": lambda text, prefix: to_string(text).startswith(to_string(prefix)),
    "strcontains": lambda text, part: to_string(part) in to_string(text),
    "substr": strings.substr,
    "title": strings.title,
    "upper": lambda text: strings.recased(to_string(text), str.upper),
    "urldecode": _urldecode,
    "uuidv5": _uuidv5,
    "yamldecode": lambda text: yaml_reader.read(to_string(text)),
    "yamlencode": yaml_writer.write,
}
