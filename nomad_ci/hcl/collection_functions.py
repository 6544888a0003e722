"""Nomad's functions on collections and numbers. Several differ from Terraform's of the same name."""

import itertools
import math
import re
from collections.abc import Callable

from nomad_ci.hcl import values
from nomad_ci.hcl.nodes import HclError
from nomad_ci.hcl.values import Set, Undecidable, Unknown, Value, to_integer, to_list, to_map, to_number, to_string

_LONGEST_RANGE = 1024  # Nomad's own bound


def _ordered(value: Value) -> list[Value]:
    if isinstance(value, Set):
        raise HclError("a list is needed, not a set")
    return to_list(value)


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


def _coalescelist(*arguments: Value) -> Value:
    for argument in arguments:
        if argument is not None and _ordered(argument):
            return argument
    raise HclError("every list is empty")


def _concat(first: Value, *others: Value) -> list[Value]:
    lists = [_ordered(argument) for argument in (first, *others)]
    values.check_count(sum(map(len, lists)))
    return [item for listed in lists for item in listed]


def _element(listed: Value, position: Value) -> Value:
    if not _ordered(listed):
        raise HclError("the list is empty")
    if isinstance(position, Unknown):
        return values.one_of(listed)
    return listed[to_integer(position) % len(listed)]


def _flatten(listed: Value) -> list[Value]:
    values.check_count(len(values.leaves(listed)))

    def flat(items: list[Value]) -> list[Value]:
        if any(map(values.is_open, items)):  # it could be a list of any length
            raise Undecidable
        found = []
        for item in items:
            if isinstance(item, list):
                found += flat(item)
            else:
                found.append(item)
        return found

    return flat(to_list(listed))


def _lookup(mapping: Value, key: Value, default: Value) -> Value:
    if isinstance(key, Unknown):
        return values.one_of([*to_map(mapping).values(), default])
    return to_map(mapping).get(to_string(key), default)


def _range(*arguments: Value) -> list[Value]:
    if not 1 <= len(arguments) <= 3:
        raise HclError("it takes one, two or three numbers")
    numbers = [to_number(argument) for argument in arguments]
    if len(numbers) == 1:
        numbers.insert(0, 0)
    start, end = numbers[:2]
    if len(numbers) == 3:
        step = numbers[2]
    elif start <= end:
        step = 1
    else:
        step = -1
    if step == 0 or not all(isinstance(number, int) for number in (start, end, step)):
        raise Undecidable
    if not 0 <= (end - start) * step <= _LONGEST_RANGE * step * step:
        raise HclError(f"the step must reach the end within {_LONGEST_RANGE} values")
    return list(range(int(start), int(end), int(step)))


def _setproduct(first: Value, second: Value, *others: Value) -> list[Value]:
    factors = [to_list(argument) for argument in (first, second, *others)]
    values.check_count(math.prod(map(len, factors)))
    rows = [list(row) for row in itertools.product(*map(_unified, factors))]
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


def _slice(listed: Value, start: Value, end: Value) -> list[Value]:
    if not 0 <= to_integer(start) <= to_integer(end) <= len(_ordered(listed)):
        raise HclError("the range lies outside the list")
    return _ordered(listed)[to_integer(start) : to_integer(end)]


def _chunklist(listed: Value, size: Value) -> list[Value]:
    if to_integer(size) < 0:
        raise HclError("the size must not be negative")
    items = to_list(listed)
    step = to_integer(size) or len(items) or 1
    return [items[start : start + step] for start in range(0, len(items), step)]


def _zipmap(keys: Value, items: Value) -> dict[str, Value]:
    if len(to_list(keys)) != len(_ordered(items)):
        raise HclError("the lists must have one length")
    return dict(zip(map(to_string, keys), items, strict=True))


def _index(collection: Value, key: Value) -> Value:
    if isinstance(collection, list) and isinstance(key, str):
        raise HclError("a position must be a number")
    return values.index(collection, key)


def _parseint(text: Value, base: Value) -> int:
    if not 2 <= to_integer(base) <= 36 or not re.fullmatch(r"-?[0-9a-zA-Z]{1,100}", to_string(text)):
        raise Undecidable
    if not isinstance(text, str) or any(int(digit, 36) >= to_integer(base) for digit in text.removeprefix("-")):
        raise HclError("the text is not a whole number in that base")
    return int(text, to_integer(base))


def _pow(base: Value, exponent: Value) -> int:
    if not (0 <= to_number(exponent) <= 53 and isinstance(base, int) and isinstance(exponent, int)):
        raise Undecidable
    if abs(base**exponent) > 2**53:  # Nomad works in floating point
        raise Undecidable
    return int(to_integer(base) ** to_integer(exponent))


def _length(collection: Value) -> int:
    if isinstance(collection, dict):
        return len(collection)
    return len(to_list(collection))


def _merge(*maps: Value) -> dict[str, Value]:
    merged: dict[str, Value] = {}
    for mapping in maps:
        if mapping is not None:
            merged |= to_map(mapping)
    return merged


def _signum(value: Value) -> int:
    number = to_integer(value)
    if number > 0:
        return 1
    if number < 0:
        return -1
    return 0


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "abs": lambda number: abs(to_number(number)),
    "ceil": lambda number: math.ceil(to_number(number)),
    "chunklist": _chunklist,
    "coalesce": _coalesce,
    "coalescelist": _coalescelist,
    "compact": lambda listed: [to_string(item) for item in to_list(listed) if item not in ("", None)],
    "concat": _concat,
    "contains": lambda listed, wanted: any(values.equal(item, wanted) for item in to_list(listed)),
    "distinct": lambda listed: list(dict.fromkeys(values.unify(to_list(listed)))),
    "element": _element,
    "flatten": _flatten,
    "floor": lambda number: math.floor(to_number(number)),
    "index": _index,
    "keys": lambda mapping: sorted(to_map(mapping)),
    "length": _length,
    "lookup": _lookup,
    "max": lambda first, *others: max(map(to_number, (first, *others))),
    "merge": _merge,
    "min": lambda first, *others: min(map(to_number, (first, *others))),
    "parseint": _parseint,
    "pow": _pow,
    "range": _range,
    "setintersection": _setintersection,
    "setproduct": _setproduct,
    "setunion": lambda first, *others: values.to_set(item for each in (first, *others) for item in to_list(each)),
    "signum": _signum,
    "slice": _slice,
    "sort": lambda listed: sorted(map(to_string, to_list(listed))),
    "values": lambda mapping: [item for _, item in values.pairs(to_map(mapping))],
    "zipmap": _zipmap,
}
