"""Type constraints, such as `set(string)`, read straight from their syntax, and conversion to them."""

from nomad_ci.hcl import nodes, values
from nomad_ci.hcl.nodes import Call, Expression, Name
from nomad_ci.hcl.values import Value

PRIMITIVES = {"string": values.to_string, "number": values.to_number, "bool": values.to_bool}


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
    if isinstance(value, str):
        return Name("string", 0)
    return Name("bool" if isinstance(value, bool) else "number", 0)


def convert(value: Value, constraint: Expression | None) -> Value:
    """The value in a variable's type, as Nomad converts it."""
    return Converter().convert(value, constraint)


class Converter:
    """The one walk that gives a value a type. Its last methods are Nomad's rules, which another dialect overrides."""

    def convert(self, value: Value, constraint: Expression | None) -> Value:
        return values.for_each_option(lambda option: self._convert(option, constraint), value)

    def _convert(self, value: Value, constraint: Expression | None) -> Value:
        name = type_name(constraint)
        if value is None or isinstance(value, values.Unknown) or name == "any":
            return value
        if name in PRIMITIVES:
            return PRIMITIVES[name](value)
        members, element = member_types(constraint), element_type(constraint)
        if name == "object":
            return {key: self.attribute(value, str(key), inner) for key, inner in members.items()}
        if name == "tuple":
            self.check_tuple(values.to_list(value), len(members))
            return [self.convert(item, members.get(position)) for position, item in enumerate(value)]
        if name == "map":
            return self.as_map({key: self.convert(item, element) for key, item in values.to_map(value).items()})
        items = [self.convert(item, element) for item in values.to_list(value)]
        if name == "set":
            return self.as_set(items)
        return self.as_list(items)

    def attribute(self, given: Value, key: str, constraint: Expression) -> Value:
        """One attribute of an object, in its type."""
        return self.convert(values.index(given, key), constraint)

    def check_tuple(self, items: list[Value], length: int) -> None:
        """A tuple of the wrong length is left for Nomad to refuse."""

    def as_list(self, items: list[Value]) -> Value:
        if all(isinstance(item, str | int) for item in items):
            return values.unify(items)
        return items

    def as_map(self, members: dict[str, Value]) -> Value:
        return dict(zip(members, self.as_list(list(members.values())), strict=True))

    def as_set(self, items: list[Value]) -> Value:
        return values.to_set(items)
