"""Nomad's functions: the library's, with overrides.

Some differ from Terraform's of the same name. Others are the library's, kept to the forms for which Nomad is known to
give the same answer. For any other form the result is unknown.
"""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

from nomad_ci.hcl import values
from nomad_ci.hcl.functions import collections, encoding, formatting, strings, yaml_reader
from nomad_ci.hcl.nodes import HclError, LimitError
from nomad_ci.hcl.values import Set, Undecidable, Unknown, Value, to_integer, to_list, to_number, to_string

_YAML_NUMBER_OR_DATE = re.compile(r"[-+]?(\.(inf|nan)|0[xob]\w+|[0-9_.][-+0-9_.:etz ]*)", re.IGNORECASE)


def _coalesce(*arguments: Value) -> Value:
    present = [argument for argument in arguments if argument is not None]
    if not present:
        raise HclError("every argument is null")
    first = present[0]
    if isinstance(first, Unknown):
        return values.one_of(present)
    if isinstance(first, int) and any(isinstance(argument, str) for argument in present):
        return to_string(first)
    return first


def _setproduct(first: Value, second: Value, *others: Value) -> list[Value]:
    factors = [to_list(argument) for argument in (first, second, *others)]
    values.check_count(math.prod(map(len, factors)))
    rows = collections.product(list(map(_unified, factors)))
    if not any(isinstance(argument, Set) for argument in (first, second, *others)):
        return rows
    # Nomad orders a set of tuples by a hash, so each position could hold any of them.
    return Set([values.one_of(rows)] * len(rows))


def _unified(items: list[Value]) -> list[Value]:
    if all(isinstance(item, dict) for item in items) or any(map(values.is_open, items)):
        return items
    return values.unify(items)


def _setintersection(first: Value, *others: Value) -> Set:
    members = values.to_set(item for argument in (first, *others) for item in to_list(argument))
    sets = [{to_string(item) for item in argument} for argument in (first, *others)]
    return Set(item for item in members if all(to_string(item) in each for each in sets))


def _index(collection: Value, key: Value) -> Value:
    if isinstance(collection, list) and isinstance(key, str):
        raise HclError("a position must be a number")
    return values.index(collection, key)


def _pow(base: Value, exponent: Value) -> int:
    if not (0 <= to_number(exponent) <= 53 and isinstance(base, int) and isinstance(exponent, int)):
        raise Undecidable
    if (exponent and abs(base) > 2**53) or abs(base**exponent) > 2**53:  # Nomad works in floating point
        raise Undecidable
    return int(to_integer(base) ** to_integer(exponent))


def _regex_replace(value: Value, pattern: Value, replacement: Value) -> str:
    text, pattern, replacement = to_string(value), to_string(pattern), to_string(replacement)
    if "$" in pattern and text.endswith("\n"):  # Go's `$` does not match before a final newline
        raise Undecidable
    return strings.replace_matches(text, pattern, replacement)


def _range(*arguments: Value) -> Value:
    start, end, step = collections.range_bounds(arguments)
    if step == 0 or not all(isinstance(number, int) for number in (start, end, step)):
        raise Undecidable
    return collections.number_range(start, end, step)


def _recased(value: Value, change: Callable[[str], str]) -> str:
    text = to_string(value)
    if len(change(text)) != len(text):
        raise Undecidable
    return strings.recased(text, change)


def _title(value: Value) -> str:
    if not to_string(value).isascii():
        raise Undecidable
    return strings.title(value)


def _substr(value: Value, offset: Value, length: Value) -> str:
    size = len(strings.characters_of(value))
    start = to_integer(offset)
    if start < 0 and (to_integer(length) == 0 or -start > size):
        raise Undecidable
    return strings.substr(value, offset, length)


def _write_verb(verb: re.Match[str], argument: Value) -> Value:
    flags, width, precision, _, letter = verb.groups()
    if precision is not None or flags not in ("", "0", "-"):
        raise Undecidable
    if letter in ("d", "x", "X", "o"):
        return formatting.write_verb(verb, argument)
    if width:
        raise Undecidable
    if letter == "s" or (letter == "v" and isinstance(argument, str | Unknown)):
        return values.concatenate([argument])  # this keeps the known parts of unknown text
    is_small_number = isinstance(argument, int) and abs(argument) < 10**5
    if letter == "q" or (letter == "v" and is_small_number):
        return formatting.write_verb(verb, argument)
    raise Undecidable


def _jsonencode(value: Value) -> str:
    if not all(isinstance(leaf, str | int | None) for leaf in values.leaves(value)):
        raise Undecidable
    return encoding.jsonencode(value)


def _yamldecode(value: Value) -> Value:
    text = to_string(value)
    try:
        return yaml_reader.read(text, _is_certain_yaml)
    except LimitError:
        raise
    except HclError:
        raise Undecidable from None


def _is_certain_yaml(node: Any) -> bool:
    if node.tag not in (yaml_reader.UNTAGGED, yaml_reader.STRING_TAG):
        return False
    if node.id == "sequence":
        return True
    if node.id == "mapping":
        return all(_is_certain_key(key) for key, _ in node.value)
    if node.style or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", node.value):
        return True
    return not _YAML_NUMBER_OR_DATE.fullmatch(node.value)


def _is_certain_key(node: Any) -> bool:
    if node.id != "scalar" or node.value == "<<":
        return False
    is_null = not node.style and yaml_reader.WORDS.get(node.value, "") is None
    return not is_null and _is_certain_yaml(node)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **collections.FUNCTIONS,
    **encoding.FUNCTIONS,
    **strings.FUNCTIONS,
    "chunklist": collections.chunklist,
    "coalesce": _coalesce,
    "coalescelist": collections.coalescelist,
    "concat": collections.concat,
    "contains": lambda listed, wanted: any(values.equal(item, wanted) for item in to_list(listed)),
    "distinct": lambda listed: list(dict.fromkeys(values.unify(to_list(listed)))),
    "format": functools.partial(formatting.format_text, _write_verb),
    "formatlist": functools.partial(formatting.format_list, _write_verb),
    "index": _index,
    "jsonencode": _jsonencode,
    "length": collections.length,
    "lookup": collections.lookup,
    "lower": lambda value: _recased(value, str.lower),
    "pow": _pow,
    "range": _range,
    "regex_replace": _regex_replace,
    "replace": strings.replace,
    "reverse": strings.FUNCTIONS["strrev"],
    "setintersection": _setintersection,
    "setproduct": _setproduct,
    "setunion": lambda first, *others: values.to_set(item for each in (first, *others) for item in to_list(each)),
    "strlen": lambda value: len(strings.characters_of(value)),
    "substr": _substr,
    "title": _title,
    "upper": lambda value: _recased(value, str.upper),
    "yamldecode": _yamldecode,
}
