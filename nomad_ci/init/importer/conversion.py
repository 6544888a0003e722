"""Gives a value the type of its Terraform variable, the defaults of `optional()` included."""

from nomad_ci.hcl import nodes, types
from nomad_ci.hcl.nodes import Expression
from nomad_ci.hcl.values import Value
from nomad_ci.init.importer import terms
from nomad_ci.init.importer.calculator import Calculator
from nomad_ci.init.importer.terms import Formula, Missing
from nomad_ci.terraform.conversion import TerraformConverter

MAP_OF_STRINGS = terms.call("map", nodes.Name("string", 0))


class FormulaConverter(TerraformConverter):
    """Terraform's conversion, for a value that has formulas or missing parts. Their types are not known yet."""

    def __init__(self, calculator: Calculator) -> None:
        super().__init__(calculator.compute)
        self._calculator = calculator

    def convert(self, value: Value, constraint: Expression | None) -> Value:
        kind = types.type_name(constraint)
        if kind == "any" or isinstance(value, Missing):
            return value
        if isinstance(value, Formula):
            return _conform_formula(self._calculator, value, constraint)
        if kind in types.PRIMITIVES or self._calculator.is_constant(value):
            return self._calculator.convert(value, constraint)
        return self._convert(value, constraint)

    def as_list(self, items: list[Value]) -> Value:
        return items

    def as_map(self, members: dict[str, Value]) -> Value:
        return members

    def as_set(self, items: list[Value]) -> Value:
        return self._calculator.call("toset", [items])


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
    """An expression that converts another, since a var file has no types."""
    kind = types.type_name(constraint)
    if kind in types.PRIMITIVES:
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
