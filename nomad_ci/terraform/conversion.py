"""Terraform's conversions between types. A value's type is read from the value, since we keep no other record."""

import json
from collections.abc import Callable, Iterable
from fractions import Fraction

from nomad_ci.hcl import budget, nodes, types, values
from nomad_ci.hcl.evaluate import Scope
from nomad_ci.hcl.nodes import Expression, HclError
from nomad_ci.hcl.values import List, Map, Set, Undecidable, Value


def is_known(value: Value) -> bool:
    return not any(map(values.is_open, values.leaves(value)))


def unify(items: Iterable[Value]) -> list[Value]:
    """The items, each in the one type that all of them can take."""
    listed = list(items)
    budget.charge(len(listed), per_step=budget.VISITED_ITEMS)
    present = [item for item in listed if item is not None]
    if len(present) > 1 and any(map(values.is_open, present)):
        return [_in_any_type(item) for item in listed]
    converted = iter(_unify_present(present))
    return [None if item is None else next(converted) for item in listed]


def _in_any_type(item: Value) -> Value:
    """Beside an unknown value, which may be a string, a number or a bool may become one."""
    if isinstance(item, int | Fraction):
        return values.one_of([item, values.to_string(item)])
    return item


def _unify_present(items: list[Value]) -> list[Value]:
    if len(items) < 2:
        return items
    if all(isinstance(item, list) for item in items):
        return _unify_lists(items)
    if all(isinstance(item, dict) for item in items):
        return _unify_maps(items)
    if any(isinstance(item, list | dict) for item in items):
        raise HclError("the items must all have one type")
    return values.unify(items)


def _unify_lists(lists: list[list[Value]]) -> list[Value]:
    kinds = set(map(type, lists))
    if kinds == {list} and len(set(map(len, lists))) == 1:
        columns = [unify(column) for column in zip(*lists, strict=True)]
        return [[column[row] for column in columns] for row in range(len(lists))]
    converted = iter(unify(item for listed in lists for item in listed))
    rows = [[next(converted) for _ in listed] for listed in lists]
    if Set in kinds and List not in kinds:
        return [to_set(row) for row in rows]
    return [List(row) for row in rows]


def _unify_maps(maps: list[dict[str, Value]]) -> list[Value]:
    if all(type(mapping) is dict and mapping.keys() == maps[0].keys() for mapping in maps):
        columns = {key: unify(mapping[key] for mapping in maps) for key in maps[0]}
        return [{key: column[row] for key, column in columns.items()} for row in range(len(maps))]
    converted = iter(unify(item for mapping in maps for item in mapping.values()))
    return [Map({key: next(converted) for key in mapping}) for mapping in maps]


def to_list(value: Value) -> List:
    return List(unify(values.to_list(value)))


def to_map(value: Value) -> Map:
    return Map(zip(values.to_map(value), unify(value.values()), strict=True))


def to_set(value: Value) -> Set:
    if not is_known(value):
        raise Undecidable
    distinct = {identity(item): item for item in to_list(value)}
    return Set(sorted(distinct.values(), key=_place_in_a_set))


def _place_in_a_set(item: Value) -> tuple[bool, Value]:
    if item is None or isinstance(item, list | dict):
        return item is None, identity(item)
    return False, item


def identity(value: Value) -> str:
    """Text that is the same for equal values of one type. Terraform sorts collections in a set by it."""
    if values.is_open(value):
        raise Undecidable
    budget.charge(1)
    if value is None:
        return "~"
    if isinstance(value, bool):
        return "T" if value else "F"
    if isinstance(value, str):
        budget.charge(len(value), per_step=budget.COPIED_CHARACTERS)
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, Map):
        return "{" + "".join(f"{identity(key)}:{identity(item)};" for key, item in values.pairs(value)) + "}"
    if isinstance(value, List | Set):
        return "[" + "".join(f"{identity(item)};" for item in value) + "]"
    if isinstance(value, list | dict):
        return "<" + "".join(f"{identity(item)};" for _, item in values.pairs(value)) + ">"
    return values.to_string(value)


def equal(left: Value, right: Value) -> bool:
    if not is_known([left, right]):
        raise Undecidable
    return _same(left, right)


def _same(left: Value, right: Value) -> bool:
    if not isinstance(left, list | dict):
        values.charge_for_comparing([left])
        return values.describe(left) == values.describe(right) and bool(left == right)
    if type(left) is not type(right) or len(left) != len(right):
        return False
    if isinstance(left, dict):
        return all(key in right and _same(item, right[key]) for key, item in left.items())
    return all(map(_same, left, right))


class TerraformConverter(types.Converter):
    """Conversion to a Terraform variable's `type`. `evaluate` works out the defaults of `optional` attributes."""

    def __init__(self, evaluate: Callable[[Expression, Scope], Value]) -> None:
        self._evaluate = evaluate

    def attribute(self, given: Value, key: str, constraint: Expression) -> Value:
        members = values.to_map(given)
        match constraint:
            case nodes.Call("optional", (inner, *defaults)):
                value = members.get(key)
                if value is None and defaults:
                    value = self._evaluate(defaults[0], {})
                return self.convert(value, inner)
        return super().attribute(members, key, constraint)

    def check_tuple(self, items: list[Value], length: int) -> None:
        if len(items) != length:
            raise HclError(f"a tuple of {length} is needed")

    def as_list(self, items: list[Value]) -> Value:
        return to_list(items)

    def as_map(self, members: dict[str, Value]) -> Value:
        return to_map(members)

    def as_set(self, items: list[Value]) -> Value:
        return to_set(items)
