"""Functions on collections and numbers. Those that are not in `FUNCTIONS` are for the dialects to build on."""

import itertools
import math
import re
from collections.abc import Callable

from nomad_ci.hcl import budget, numbers, values
from nomad_ci.hcl.nodes import HclError
from nomad_ci.hcl.values import (
    List,
    Map,
    Number,
    Set,
    Undecidable,
    Unknown,
    Value,
    to_integer,
    to_list,
    to_map,
    to_number,
    to_string,
)

_LONGEST_RANGE = 1024  # as in Nomad and Terraform


def of_same_kind(model: Value, items: list[Value]) -> list[Value]:
    """A tuple from a tuple or an object, and a list from any other collection."""
    if isinstance(model, List | Set | Map):
        return List(items)
    return list(items)


def _ordered(value: Value) -> list[Value]:
    if isinstance(value, Set):
        raise HclError("a list is needed, not a set")
    return to_list(value)


def coalescelist(*arguments: Value) -> Value:
    for argument in arguments:
        if argument is not None and _ordered(argument):
            return argument
    raise HclError("every list is empty")


def concat(first: Value, *others: Value) -> list[Value]:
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


def lookup(mapping: Value, key: Value, default: Value) -> Value:
    if isinstance(key, Unknown):
        return values.one_of([*to_map(mapping).values(), default])
    return to_map(mapping).get(to_string(key), default)


def range_bounds(arguments: tuple[Value, ...]) -> tuple[Number, Number, Number]:
    """The start, the end and the step that the arguments of `range` stand for."""
    if not 1 <= len(arguments) <= 3:
        raise HclError("it takes one, two or three numbers")
    bounds = [to_number(argument) for argument in arguments]
    if len(bounds) == 1:
        bounds.insert(0, 0)
    if len(bounds) == 2:
        bounds.append(1 if bounds[0] <= bounds[1] else -1)
    start, end, step = bounds
    return start, end, step


def number_range(start: Number, end: Number, step: Number) -> List:
    if not 0 <= (end - start) * step <= _LONGEST_RANGE * step * step:
        raise HclError(f"the step must reach the end within {_LONGEST_RANGE} values")
    items = List()
    current = start
    while (end - current) * step > 0:
        if len(items) == _LONGEST_RANGE:  # rounding can keep a step from getting anywhere
            raise HclError(f"the step must reach the end within {_LONGEST_RANGE} values")
        items.append(current)
        current = numbers.calculate("+", current, step)
    return items


def _slice(listed: Value, start: Value, end: Value) -> list[Value]:
    if not 0 <= to_integer(start) <= to_integer(end) <= len(_ordered(listed)):
        raise HclError("the range lies outside the list")
    return of_same_kind(listed, listed[to_integer(start) : to_integer(end)])


def _sort(listed: Value) -> List:
    texts = list(map(to_string, to_list(listed)))
    values.charge_for_comparing(texts)
    return List(sorted(texts))


def product(factors: list[list[Value]]) -> list[list[Value]]:
    """Each way of taking one item from every list."""
    rows = math.prod(map(len, factors))
    values.check_count(rows)
    budget.charge(rows * len(factors), per_step=budget.VISITED_ITEMS)
    return [list(row) for row in itertools.product(*factors)]


def chunklist(listed: Value, size: Value) -> List:
    if to_integer(size) < 0:
        raise HclError("the size must not be negative")
    items = to_list(listed)
    step = to_integer(size) or len(items) or 1
    return List(List(items[start : start + step]) for start in range(0, len(items), step))


def _zipmap(keys: Value, items: Value) -> dict[str, Value]:
    if len(to_list(keys)) != len(_ordered(items)):
        raise HclError("the lists must have one length")
    zipped = dict(zip(map(to_string, keys), items, strict=True))
    return Map(zipped) if isinstance(items, List) else zipped


def _parseint(text: Value, base: Value) -> int:
    if not 2 <= to_integer(base) <= 36 or not re.fullmatch(r"-?[0-9a-zA-Z]{1,100}", to_string(text)):
        raise Undecidable
    if not isinstance(text, str) or any(int(digit, 36) >= to_integer(base) for digit in text.removeprefix("-")):
        raise HclError("the text is not a whole number in that base")
    return int(text, to_integer(base))


def length(collection: Value) -> int:
    if isinstance(collection, dict):
        return len(collection)
    return len(to_list(collection))


def _merge(*maps: Value) -> dict[str, Value]:
    merged: dict[str, Value] = {}
    for mapping in maps:
        if mapping is not None:
            merged |= to_map(mapping)
    if not maps or not all(isinstance(mapping, Map) for mapping in maps):
        return merged
    is_one_type = len(set(map(values.describe, merged.values()))) < 2
    return Map(merged) if is_one_type else merged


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
    "compact": lambda listed: List(to_string(item) for item in to_list(listed) if item not in ("", None)),
    "element": _element,
    "flatten": _flatten,
    "floor": lambda number: math.floor(to_number(number)),
    "keys": lambda mapping: of_same_kind(mapping, sorted(to_map(mapping))),
    "max": lambda first, *others: max(map(to_number, (first, *others))),
    "merge": _merge,
    "min": lambda first, *others: min(map(to_number, (first, *others))),
    "parseint": _parseint,
    "signum": _signum,
    "slice": _slice,
    "sort": _sort,
    "values": lambda mapping: of_same_kind(mapping, [item for _, item in values.pairs(to_map(mapping))]),
    "zipmap": _zipmap,
}
