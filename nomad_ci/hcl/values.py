"""HCL values, including those known only in part, and the conversions between them."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Context, Decimal, Inexact
from fractions import Fraction
from typing import Any

from nomad_ci.core import limits
from nomad_ci.hcl import budget
from nomad_ci.hcl.nodes import HclError, LimitError

# None, bool, int, Fraction, str, list, Set, dict, Unknown or OneOf
Value = Any
Number = int | Fraction

_MOST_OPTIONS = 256
_LARGEST_NUMBER = 10 ** (2 * limits.NUMBER_DIGITS)
_BITS_PER_STEP = 500
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE]([+-]?[0-9]+))?")


class Set(list[Value]):
    """An HCL set, held as a sorted list without repeats. In a loop, each item is its own key."""


class List(list[Value]):
    """A list whose items have one type, as opposed to a tuple. Only Terraform's dialect tells the two apart."""


class Map(dict[str, Value]):
    """A map whose items have one type, as opposed to an object. Only Terraform's dialect tells the two apart."""


@dataclass(frozen=True, eq=False)
class Unknown:
    """A value known only at run time.

    If it is a string, `parts` holds its known text, with None for each gap. If it is a collection, `members` may hold
    the keys and items that it could have.
    """

    parts: tuple[str | None, ...] = (None,)
    members: tuple[tuple[Value, Value], ...] | None = None


@dataclass(frozen=True)
class OneOf:
    """One of a few values; which one is known only at run time."""

    options: tuple[Value, ...]


class Undecidable(Exception):
    """The signal that we cannot be sure of giving Nomad's answer, so the result is unknown."""


UNKNOWN = Unknown()


def is_open(value: Value) -> bool:
    return isinstance(value, Unknown | OneOf)


def options(value: Value) -> tuple[Value, ...]:
    if isinstance(value, OneOf):
        return value.options
    return (value,)


def one_of(values: Iterable[Value]) -> Value:
    flat = [option for value in values for option in options(value)]
    budget.charge(len(flat), per_step=budget.VISITED_ITEMS)
    distinct = {_sameness_key(item): item for item in flat}
    if not 0 < len(distinct) <= _MOST_OPTIONS:
        return UNKNOWN
    if len(distinct) == 1:
        return flat[0]
    return OneOf(tuple(distinct.values()))


def _sameness_key(value: Value) -> tuple[type, str | int]:
    """Strings, whole numbers and bools are compared by value, and everything else by identity."""
    if isinstance(value, str | int):
        return type(value), value
    return type(value), id(value)


def for_each_option(function: Callable[..., Value], *arguments: Value) -> Value:
    """Applies a function to every combination. One that fails cannot be the one that Nomad will run."""
    choices = [options(argument) for argument in arguments]
    combinations = math.prod(map(len, choices))
    if combinations > _MOST_OPTIONS:
        return UNKNOWN
    budget.charge(combinations - 1)
    results, errors = [], []
    for chosen in itertools.product(*choices):
        try:
            results.append(function(*chosen))
        except Undecidable:
            results.append(UNKNOWN)
        except LimitError:
            raise
        except HclError as error:
            errors.append(error)
    if not results:
        raise errors[0]
    if len(results) == 1:
        return results[0]
    return one_of(results)


def leaves(value: Value) -> list[Value]:
    """Everything inside a value. Lists that share lists can be vast at no cost, so this is bounded."""
    found, pending = list[Value](), [value]
    for visited in range(limits.EVALUATION_STEPS):
        if not pending:
            budget.charge(visited, per_step=budget.VISITED_ITEMS)
            return found
        item = pending.pop()
        if isinstance(item, dict):
            pending += item.values()
        elif isinstance(item, list):
            pending += item
        else:
            found.append(item)
    raise LimitError(f"a value has more than {limits.EVALUATION_STEPS:,} parts")


def concatenate(pieces: Sequence[Value]) -> Value:
    if math.prod(len(options(piece)) for piece in pieces) > _MOST_OPTIONS:
        pieces = [UNKNOWN if isinstance(piece, OneOf) else piece for piece in pieces]
    return for_each_option(_join, *pieces)


def _join(*pieces: Value) -> Value:
    parts = [part for piece in pieces for part in _parts(piece) if part != ""]
    length = sum(len(part) for part in parts if part)
    check_length(length)
    budget.charge(len(pieces) + len(parts), per_step=budget.VISITED_ITEMS)
    if None not in parts:
        return "".join(map(str, parts))
    budget.charge(length, per_step=budget.COPIED_CHARACTERS)
    merged: list[str | None] = []
    for is_gap, run in itertools.groupby(parts, lambda part: part is None):
        if is_gap:
            merged.append(None)
        else:
            merged.append("".join(map(str, run)))
    return Unknown(tuple(merged))


def _parts(piece: Value) -> tuple[str | None, ...]:
    if isinstance(piece, Unknown):
        return piece.parts
    try:
        return (to_string(piece),)
    except Undecidable:
        return UNKNOWN.parts


def check_length(characters: int) -> None:
    if characters > limits.STRING_CHARACTERS:
        raise LimitError(f"a string would have more than {limits.STRING_CHARACTERS:,} characters")


def check_count(items: int) -> None:
    if items > limits.COLLECTION_ITEMS:
        raise LimitError(f"a collection would have more than {limits.COLLECTION_ITEMS:,} items")


def charge_for_comparing(items: Iterable[Value]) -> None:
    characters = sum(len(item) for item in items if isinstance(item, str))
    budget.charge(characters, per_step=budget.COMPARED_CHARACTERS)


def bits_of(number: Number) -> int:
    return number.numerator.bit_length() + number.denominator.bit_length()


def describe(value: Value) -> str:
    kinds = {bool: "a bool", str: "a string", list: "a list", Set: "a set", dict: "a map", type(None): "null"}
    kinds |= {List: "a list", Map: "a map"}
    return kinds.get(type(value), "a number")


def is_number(value: Value) -> bool:
    return isinstance(value, int | Fraction) and not isinstance(value, bool)


def tidy(number: Number) -> Number:
    if max(abs(number.numerator), number.denominator) > _LARGEST_NUMBER:
        raise LimitError(f"a number has more than {limits.NUMBER_DIGITS} digits")
    if number.denominator == 1:
        return number.numerator
    return number


def parse_number(text: str) -> Number:
    form = _NUMBER.fullmatch(text)
    if not form:
        raise HclError("a number is needed, and this string is not one")
    if len(text) > limits.NUMBER_DIGITS or abs(int(form[1] or 0)) > limits.NUMBER_DIGITS:
        raise LimitError(f"a number has more than {limits.NUMBER_DIGITS} digits")
    if text.isdigit():
        return int(text)
    return tidy(Fraction(Decimal(text)))


def _refuse(wanted: str, value: Value) -> Exception:
    if is_open(value):
        return Undecidable()
    return HclError(f"{wanted} is needed, not {describe(value)}")


def to_string(value: Value) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if not is_number(value):
        raise _refuse("a string", value)
    budget.charge(bits_of(value), per_step=_BITS_PER_STEP)
    try:
        return format(Context(prec=200, traps=[Inexact]).divide(value.numerator, value.denominator), "f")
    except Inexact:
        raise Undecidable from None


def to_number(value: Value) -> Number:
    if isinstance(value, str):
        budget.charge(len(value), per_step=budget.COPIED_CHARACTERS)
        return parse_number(value)
    if not is_number(value):
        raise _refuse("a number", value)
    budget.charge(bits_of(value), per_step=_BITS_PER_STEP)
    return tidy(value)


def to_integer(value: Value) -> int:
    number = to_number(value)
    if not isinstance(number, int):
        raise HclError("a whole number is needed")
    return number


def to_bool(value: Value) -> bool:
    if isinstance(value, bool):
        return value
    if value in ("true", "false", "1", "0"):
        return value in ("true", "1")
    raise _refuse("true or false", value)


def to_list(value: Value) -> list[Value]:
    if not isinstance(value, list):
        raise _refuse("a list", value)
    return value


def to_map(value: Value) -> dict[str, Value]:
    if not isinstance(value, dict):
        raise _refuse("a map", value)
    return value


def unify(items: Iterable[Value]) -> list[Value]:
    """The items of a list have one type: a string among them makes strings of the rest."""
    listed = list(items)
    if not all(isinstance(item, str | int | Fraction) for item in listed):
        raise Undecidable
    charge_for_comparing(listed)
    if any(isinstance(item, str) for item in listed):
        return [to_string(item) for item in listed]
    if len(set(map(describe, listed))) > 1:
        raise HclError("the items must all have one type")
    return listed


def to_set(items: Iterable[Value]) -> Set:
    return Set(sorted(set(unify(items))))


def equal(left: Value, right: Value) -> bool:
    if is_open(left) or is_open(right):
        raise Undecidable
    if isinstance(left, list | dict) and isinstance(right, list | dict):
        # Collections with the same items are equal only if their types are too, which we do not track.
        if len(left) == len(right):
            raise Undecidable
        return False
    charge_for_comparing([left])
    return describe(left) == describe(right) and bool(left == right)


def pairs(collection: Value) -> list[tuple[Value, Value]]:
    if isinstance(collection, list | dict):
        budget.charge(len(collection), per_step=budget.VISITED_ITEMS)
    if isinstance(collection, Unknown):
        if collection.members is None:
            return [(UNKNOWN, UNKNOWN)]
        return list(collection.members)
    if isinstance(collection, dict):
        return sorted(collection.items(), key=lambda pair: pair[0])
    if isinstance(collection, Set):
        return [(item, item) for item in collection]
    return list(enumerate(to_list(collection)))


def index(collection: Value, key: Value) -> Value:
    if isinstance(collection, Unknown):
        return one_of(item for _, item in pairs(collection))
    if isinstance(collection, Set) or not isinstance(collection, list | dict):
        raise HclError(f"{describe(collection)} has no keys or positions")
    if isinstance(key, Unknown):
        return one_of(item for _, item in pairs(collection))
    if isinstance(collection, dict):
        if to_string(key) not in collection:
            raise HclError(f"there is no key `{to_string(key)}`")
        return collection[to_string(key)]
    if not 0 <= to_integer(key) < len(collection):
        raise HclError(f"there is no position {to_integer(key)} in a list of {len(collection)}")
    return collection[to_integer(key)]
