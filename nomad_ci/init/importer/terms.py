"""Values that the import does not write out: formulas that read files, and what the repository does not hold.

Both can stand anywhere inside a list or a map.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from nomad_ci.hcl import nodes, values
from nomad_ci.hcl.nodes import Expression
from nomad_ci.hcl.values import Unknown, Value
from nomad_ci.init.importer.files import Written
from nomad_ci.terraform import file_functions

Keys = tuple[str, ...]  # those above a value, outermost first

_CONVERSIONS: dict[type, str] = {values.Set: "toset", values.List: "tolist", values.Map: "tomap"}
_GAP = "${gap}"  # reads as a reference, which is no secret itself


@dataclass(frozen=True)
class Reading:
    """A call of `file`, or with `variables` one of `templatefile`."""

    path: str  # from the root of the repository
    argument: Value  # that path as the call has it
    variables: Value = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Term(Unknown):
    """A value that is not written out. `reads` has the files that go into it."""

    reads: frozenset[str] = frozenset()
    reading: Reading | None = None  # where it is just that call


@dataclass(frozen=True, eq=False, kw_only=True)
class Formula(Term):
    """An expression that reads files, with all else in it worked out. Its paths start at the root module."""

    expression: Expression
    size: int = 1  # about how many nodes it has once it is written out


@dataclass(frozen=True, eq=False, kw_only=True)
class Missing(Term):
    """A value that cannot be had from the repository, or must not be copied."""

    reason: str
    is_secret: bool = False
    source: str = ""  # where it is just one input of Terraform's, a name for that input
    items: Mapping[str, Written] = field(default_factory=dict)  # by key, the items of maps that it is part of
    attributes: Mapping[str, Value] = field(default_factory=dict)  # of a resource, those that its block sets


@dataclass(frozen=True, eq=False, kw_only=True)
class MachinePath(Missing):
    """An absolute path into the checkout. It can name a file, but its text differs from machine to machine."""

    relative: str
    reason: str = "it holds the absolute path of the checkout"


def missing_in(value: Value) -> Missing | None:
    """What anything that is made from the value would be, if a part of it is missing."""
    found = [leaf for leaf in reversed(values.leaves(value)) if isinstance(leaf, Missing)]
    if not found:
        return None
    cause = max(found, key=lambda missing: missing.is_secret)
    return Missing(reason=cause.reason, is_secret=cause.is_secret, reads=files_in(value))


def files_in(value: Value) -> frozenset[str]:
    return frozenset(path for leaf in values.leaves(value) if isinstance(leaf, Term) for path in leaf.reads)


def is_vague(value: Value) -> bool:
    """Whether the evaluator left a part of it open, without saying what that part is."""
    return any(values.is_open(leaf) and not isinstance(leaf, Term) for leaf in values.leaves(value))


def size_of(value: Value) -> int:
    return sum(leaf.size if isinstance(leaf, Formula) else 1 for leaf in values.leaves(value))


def with_leaves(value: Value, change: Callable[[Keys, Value], Value], keys: Keys = ()) -> Value:
    """A copy with each leaf changed. `change` also gets the keys above the leaf, which start with `keys`."""
    if isinstance(value, dict):
        return type(value)({key: with_leaves(item, change, (*keys, key)) for key, item in value.items()})
    if isinstance(value, list):
        return type(value)(with_leaves(item, change, keys) for item in value)
    return change(keys, value)


def constants_given_by(expression: Expression) -> Iterator[Value]:
    """The constants that can be in its result, such as a fallback or the text beside a call, but no paths or keys."""
    parts: tuple[Expression, ...] = ()
    match expression:
        case nodes.Literal():
            yield expression.value
        case nodes.Template():
            yield "".join(str(part.value) if isinstance(part, nodes.Literal) else _GAP for part in expression.parts)
            parts = expression.parts
        case nodes.Conditional():
            parts = (expression.if_true, expression.if_false)
        case nodes.Tuple():
            parts = expression.items
        case nodes.Object():
            parts = tuple(item for _, item in expression.items)
        case nodes.For():
            parts = (expression.collection, expression.value)
        case nodes.Traversal():
            parts = (expression.start,)
        case nodes.Call("templatefile"):
            parts = expression.arguments[1:]
        case nodes.Call("lookup"):
            parts = (*expression.arguments[:1], *expression.arguments[2:])
        case nodes.Call() if expression.name not in file_functions.NAMES:
            parts = expression.arguments
    for part in parts:
        yield from constants_given_by(part)


def call(name: str, *arguments: Expression) -> nodes.Call:
    return nodes.Call(name, arguments, False, 0, 0)


def as_expression(value: Value) -> Expression:
    """A value with nothing missing, written as an expression."""
    written: Expression
    if isinstance(value, Formula):
        return value.expression
    if isinstance(value, dict):
        written = nodes.Object(tuple((nodes.Literal(key), as_expression(item)) for key, item in values.pairs(value)))
    elif isinstance(value, list):
        written = nodes.Tuple(tuple(map(as_expression, value)))
    else:
        return nodes.Literal(value)
    if type(value) in _CONVERSIONS:
        return call(_CONVERSIONS[type(value)], written)
    return written


def as_written_out(value: Value) -> Value:
    """The value with each list as a tuple and each map as an object, which need no `tolist` or `tomap`."""
    if isinstance(value, dict):
        return {key: as_written_out(item) for key, item in value.items()}
    if isinstance(value, list) and not isinstance(value, values.Set):
        return [as_written_out(item) for item in value]
    return value


def member(collection: Expression, key: str | int) -> Expression:
    return nodes.Traversal(collection, (nodes.Step("index", nodes.Literal(key)),))
