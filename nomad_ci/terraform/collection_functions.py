"""The functions on collections, numbers and types that only Terraform has, or has in its own way."""

import functools
from collections.abc import Callable
from fractions import Fraction

from nomad_ci.hcl import budget, numbers, values
from nomad_ci.hcl.functions import collections
from nomad_ci.hcl.functions.strings import characters_of
from nomad_ci.hcl.nodes import HclError
from nomad_ci.hcl.values import List, Map, Set, Undecidable, Unknown, Value, to_list, to_map, to_number, to_string
from nomad_ci.terraform import conversion
from nomad_ci.terraform.conversion import identity, to_set, unify

_BITS_OF_A_POWER_PER_STEP = 50


def _coalescelist(*arguments: Value) -> Value:
    if any(isinstance(argument, Set) for argument in arguments):
        raise HclError("a set is not a list")
    return collections.coalescelist(*arguments)


def _coalesce(*arguments: Value) -> Value:
    present = [argument for argument in unify(arguments) if argument not in (None, "")]
    if not present:
        raise HclError("every argument is null or empty")
    if values.is_open(present[0]):
        return values.one_of(present)
    return present[0]


def _concat(first: Value, *others: Value) -> list[Value]:
    items = collections.concat(first, *others)
    if all(isinstance(listed, List) for listed in (first, *others)):
        return conversion.to_list(items)
    return items


def _distinct(listed: Value) -> List:
    return List({identity(item): item for item in conversion.to_list(listed)}.values())


def _index(listed: Value, wanted: Value) -> int:
    if isinstance(listed, Set):
        raise HclError("a list is needed, not a set")
    for position, item in enumerate(to_list(listed)):
        if conversion.equal(item, wanted):
            return position
    raise HclError("the item is not in the list")


def _length(value: Value) -> int:
    if isinstance(value, str):
        return len(characters_of(value))
    return collections.length(value)


def _lookup(mapping: Value, key: Value, *default: Value) -> Value:
    if len(default) > 1:
        raise HclError("it takes two or three arguments")
    if not default:
        return values.index(to_map(mapping), key)
    fallback = default[0]
    if isinstance(mapping, Map) and isinstance(fallback, str | int | Fraction):
        if any(isinstance(item, str) for item in mapping.values()):
            fallback = to_string(fallback)
        elif any(map(values.is_number, mapping.values())):
            fallback = to_number(fallback)
    return collections.lookup(mapping, key, fallback)


def _matchkeys(items: Value, keys: Value, wanted: Value) -> List:
    if len(to_list(items)) != len(to_list(keys)):
        raise HclError("the first two lists must have one length")
    names = list(map(identity, unify([*keys, *to_list(wanted)])))
    searched = set(names[len(keys) :])
    return List(item for item, name in zip(conversion.to_list(items), names, strict=False) if name in searched)


def _one(listed: Value) -> Value:
    if len(to_list(listed)) > 1:
        raise HclError("the list has more than one item")
    return next(iter(listed), None)


def _range(first: Value, *others: Value) -> List:
    start, end, step = collections.range_bounds((first, *others))
    if step == 0 or (end - start) * step < 0:
        raise HclError("the step must lead from the start to the end")
    return collections.number_range(start, end, step)


def _sets(*arguments: Value) -> list[dict[str, Value]]:
    converted = iter(unify(item for argument in arguments for item in to_list(argument)))
    rows = [[next(converted) for _ in argument] for argument in arguments]
    return [{identity(item): item for item in row} for row in rows]


def _setintersection(first: Value, *others: Value) -> Set:
    members, *sets = _sets(first, *others)
    return to_set([item for name, item in members.items() if all(name in each for each in sets)])


def _setsubtract(first: Value, second: Value) -> Set:
    members, removed = _sets(first, second)
    return to_set([item for name, item in members.items() if name not in removed])


def _setproduct(first: Value, second: Value, *others: Value) -> list[Value]:
    arguments = (first, second, *others)
    rows = List(collections.product([conversion.to_list(argument) for argument in arguments]))
    if any(isinstance(argument, Set) for argument in arguments):
        return to_set(rows)
    return rows


def _sum(listed: Value) -> Value:
    if not to_list(listed):
        raise HclError("the list is empty")
    return functools.reduce(functools.partial(numbers.calculate, "+"), map(to_number, listed))


def _transpose(mapping: Value) -> Map:
    transposed = Map()
    for key, listed in values.pairs(to_map(mapping)):
        for item in to_list(listed):
            transposed.setdefault(to_string(item), List()).append(key)
    return transposed


def _pow(base: Value, exponent: Value) -> Value:
    """`pow`. Terraform works in 64-bit floating point here, so only results that this holds exactly are certain."""
    power = to_number(exponent)
    if not isinstance(power, int) or abs(power) > 1000 or to_number(base) == 0:
        raise Undecidable
    budget.charge(values.bits_of(to_number(base)) * abs(power), per_step=_BITS_OF_A_POWER_PER_STEP)
    result = values.tidy(Fraction(to_number(base)) ** power)
    if not -(2**53) <= result <= 2**53 or Fraction(repr(float(result))) != result or float(result) != result:
        raise Undecidable
    return result


def _toset(value: Value) -> Value:
    if isinstance(value, list) and not conversion.is_known(value):  # a loop over it can still meet each item
        return Unknown(members=tuple((item, item) for item in value))
    return to_set(value)


def _keeping_null(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda value: None if value is None else function(value)


def _truths(listed: Value) -> list[bool]:
    return [item is not None and values.to_bool(item) for item in to_list(listed)]


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "alltrue": lambda listed: all(_truths(listed)),
    "anytrue": lambda listed: any(_truths(listed)),
    "chunklist": lambda listed, size: collections.chunklist(conversion.to_list(listed), size),
    "coalesce": _coalesce,
    "coalescelist": _coalescelist,
    "concat": _concat,
    "contains": lambda listed, wanted: any(conversion.equal(item, wanted) for item in to_list(listed)),
    "distinct": _distinct,
    "index": _index,
    "length": _length,
    "lookup": _lookup,
    "matchkeys": _matchkeys,
    "nonsensitive": lambda value: value,
    "one": _one,
    "pow": _pow,
    "range": _range,
    "reverse": lambda listed: collections.of_same_kind(listed, to_list(listed)[::-1]),
    "sensitive": lambda value: value,
    "setintersection": _setintersection,
    "setproduct": _setproduct,
    "setsubtract": _setsubtract,
    "setunion": lambda first, *others: to_set([item for each in (first, *others) for item in to_list(each)]),
    "sum": _sum,
    "tobool": _keeping_null(values.to_bool),
    "tolist": _keeping_null(conversion.to_list),
    "tomap": _keeping_null(conversion.to_map),
    "tonumber": _keeping_null(to_number),
    "toset": _keeping_null(_toset),
    "tostring": _keeping_null(lambda value: values.concatenate([value])),
    "transpose": _transpose,
}
