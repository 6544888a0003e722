"""Gives a value the type of its Terraform variable, the defaults of `optional()` included."""

from nomad_ci.hcl import nodes, types, values
from nomad_ci.hcl.nodes import Expression
from nomad_ci.hcl.values import Value
from nomad_ci.terraform import terms
from nomad_ci.terraform.calculator import Calculator
from nomad_ci.terraform.terms import Formula, Missing

MAP_OF_STRINGS = terms.call("map", nodes.Name("string", 0))
_PRIMITIVES = ("string", "number", "bool")


def conform(calculator: Calculator, value: Value, constraint: Expression | None) -> Value:
    kind = types.type_name(constraint)
    if kind == "any" or isinstance(value, Missing):
        return value
    if isinstance(value, Formula):
        return _conform_formula(calculator, value, constraint)
    if kind in _PRIMITIVES or calculator.is_constant(value):
        return calculator.convert(value, constraint)
    members, element = types.member_types(constraint), types.element_type(constraint)
    if kind == "object":
        return {str(key): _member(calculator, values.to_map(value), str(key), inner) for key, inner in members.items()}
    if kind == "map":
        return {key: conform(calculator, item, element) for key, item in values.to_map(value).items()}
    if kind == "tuple":
        return [conform(calculator, item, members.get(at)) for at, item in enumerate(values.to_list(value))]
    items = [conform(calculator, item, element) for item in values.to_list(value)]
    if kind == "set":
        return calculator.call("toset", [items])
    return items


def _member(calculator: Calculator, given: dict[str, Value], key: str, constraint: Expression) -> Value:
    if types.type_name(constraint) != "optional":
        return conform(calculator, values.index(given, key), constraint)
    value = given.get(key)
    if value is None:
        return _default(calculator, constraint)
    return conform(calculator, value, types.element_type(constraint))


def _default(calculator: Calculator, optional: Expression | None) -> Value:
    if isinstance(optional, nodes.Call) and len(optional.arguments) > 1:
        return calculator.convert(calculator.compute(optional.arguments[1], {}), optional.arguments[0])
    return None


def _conform_formula(calculator: Calculator, formula: Formula, constraint: Expression | None) -> Value:
    """The conversion is written into the formula only where it changes what the files give today."""
    if formula.reading and types.type_name(constraint) == "string":
        return formula
    present = calculator.present_value(formula)
    if not isinstance(present, Missing):
        before, after = (terms.as_written_out(item) for item in (present, calculator.convert(present, constraint)))
        if terms.as_expression(before) == terms.as_expression(after):
            return formula
    return calculator.formula(lambda given: _converted(calculator, given, constraint, 1), [formula])


def _converted(calculator: Calculator, given: Expression, constraint: Expression | None, depth: int) -> Expression:
    kind = types.type_name(constraint)
    if kind in _PRIMITIVES:
        return terms.call(f"to{kind}", given)
    if kind == "optional":
        inner = types.element_type(constraint)
        default = terms.as_expression(_default(calculator, constraint))
        # Indexing the empty list fails, so that null falls through to the default as an absent key does.
        item = nodes.Name(f"given_{depth}", 0)
        is_given = nodes.Operation("!=", (item, nodes.Literal(None)))
        converted = _converted(calculator, item, inner, depth + 1)
        listed = nodes.For("tuple", None, item.name, nodes.Tuple((given,)), nodes.Literal(None), converted, is_given)
        return terms.call("try", terms.member(listed, 0), default)
    if kind in ("object", "tuple"):
        members = {
            key: _converted(calculator, terms.member(given, key), inner, depth)
            for key, inner in types.member_types(constraint).items()
        }
        if kind == "tuple":
            return nodes.Tuple(tuple(members.values()))
        return nodes.Object(tuple((nodes.Literal(key), item) for key, item in members.items()))
    if kind == "any":
        return given
    key, item = nodes.Name(f"key_{depth}", 0), nodes.Name(f"item_{depth}", 0)
    converted = _converted(calculator, item, types.element_type(constraint), depth + 1)
    if kind == "map":
        return nodes.For("object", key.name, item.name, given, key, converted, nodes.Literal(True))
    listed = nodes.For("tuple", None, item.name, given, nodes.Literal(None), converted, nodes.Literal(True))
    if kind == "set":
        return terms.call("toset", listed)
    return listed
