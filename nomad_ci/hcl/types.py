"""Type constraints, such as `set(string)`, read straight from their syntax."""

from nomad_ci.hcl import nodes, values
from nomad_ci.hcl.nodes import Call, Expression, Name
from nomad_ci.hcl.values import Value

_PRIMITIVES = {"string": values.to_string, "number": values.to_number, "bool": values.to_bool}


def type_name(constraint: Expression | None) -> str:
    if isinstance(constraint, Name | Call):
        return constraint.name
    return "any"


def member_types(constraint: Expression | None) -> dict[str | int, Expression]:
    """The members of an `object` by name, or those of a `tuple` by position."""
    match constraint:
        case Call(name="object", arguments=(nodes.Object(items),)):
            return {str(key.value): inner for key, inner in items if isinstance(key, nodes.Literal)}
        case Call(name="tuple", arguments=(nodes.Tuple(members),)):
            return dict(enumerate(members))
    return {}


def element_type(constraint: Expression | None) -> Expression | None:
    if isinstance(constraint, Call) and constraint.arguments:
        return constraint.arguments[0]
    return None


def inferred_type(value: Value) -> Expression:
    """A variable without a `type` takes that of its default."""
    if isinstance(value, list):
        return Call("tuple", (nodes.Tuple(tuple(map(inferred_type, value))),), False, 0, 0)
    if isinstance(value, dict):
        members = tuple((nodes.Literal(key), inferred_type(item)) for key, item in value.items())
        return Call("object", (nodes.Object(members),), False, 0, 0)
    if value is None or values.is_open(value):
        return Name("any", 0)
    return Name(values.describe(value).removeprefix("a "), 0)


def convert(value: Value, constraint: Expression | None) -> Value:
    return values.for_each_option(lambda option: _convert(option, constraint), value)


def _convert(value: Value, constraint: Expression | None) -> Value:
    name = type_name(constraint)
    if value is None or isinstance(value, values.Unknown) or name == "any":
        return value
    if name in _PRIMITIVES:
        return _PRIMITIVES[name](value)
    members, element = member_types(constraint), element_type(constraint)
    if name == "object":
        return {key: convert(values.index(value, key), inner) for key, inner in members.items()}
    if name == "tuple":
        return [convert(item, members.get(position)) for position, item in enumerate(values.to_list(value))]
    if name == "map":
        return dict(zip(values.to_map(value), _elements(list(value.values()), element), strict=True))
    items = _elements(values.to_list(value), element)
    if name == "set":
        return values.to_set(items)
    return items


def _elements(items: list[Value], constraint: Expression | None) -> list[Value]:
    if type_name(constraint) == "any" and all(isinstance(item, str | int) for item in items):
        return values.unify(items)
    return [convert(item, constraint) for item in items]
