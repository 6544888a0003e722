"""The syntax tree. Offsets count characters of the source.

Nothing changes a node once it is built. They are not frozen, since that makes them slower to build and to import.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal as OneOfNames

# Calls whose result depends on more than the jobspec.
FILE_FUNCTIONS = frozenset({"file", "filebase64", "fileexists", "fileset"})
OUTSIDE_FUNCTIONS = FILE_FUNCTIONS | {"abspath", "pathexpand"}
RANDOM_FUNCTIONS = frozenset({"uuidv4", "bcrypt"})


class HclError(Exception):
    """A mistake in HCL text, or in what it evaluates to. `hint` is for one with a better fix than the general one."""

    def __init__(self, message: str, offset: int | None = None, hint: str = "") -> None:
        super().__init__(message, offset, hint)
        self.message = message
        self.offset = offset
        self.hint = hint
        self.names_template = False  # whether the message says in which inner template the mistake lies


class LimitError(HclError):
    """Input that goes past one of our limits. Unlike other errors, `try` does not catch it."""


class UnsupportedError(LimitError):
    """Something that Terraform does and we do not. `try` must not catch it, since Terraform would not have failed."""


@dataclass(slots=True)
class Literal:
    """A constant: text, a number, a bool or null. Only the text between a template's placeholders has an offset."""

    value: str | bool | int | Fraction | None
    offset: int | None = field(default=None, compare=False)


@dataclass(slots=True)
class Name:
    """A bare name, such as `var` or a loop's variable."""

    name: str
    offset: int


@dataclass(slots=True)
class Step:
    """One step into a value, such as `.name`, `[key]` or `[*]`."""

    kind: OneOfNames["attribute", "index", "legacy_index", "splat", "attribute_splat"]
    key: "Expression"


@dataclass(slots=True)
class Traversal:
    """An expression and the steps that follow it, such as `var.ports[0]`."""

    start: "Expression"
    steps: tuple[Step, ...]


@dataclass(slots=True)
class Call:
    """A function call. `expands_last` is for `...` after the last argument."""

    name: str
    arguments: tuple["Expression", ...]
    expands_last: bool
    offset: int
    end: int


@dataclass(slots=True)
class Operation:
    """An operator with its one or two operands."""

    operator: str
    operands: tuple["Expression", ...]


@dataclass(slots=True)
class Conditional:
    """A choice, written `a ? b : c` or as an `if` directive."""

    condition: "Expression"
    if_true: "Expression"
    if_false: "Expression"


@dataclass(slots=True)
class Template:
    """A string made of text, interpolations and directives."""

    parts: tuple["Expression", ...]


@dataclass(slots=True)
class Tuple:
    """A list written out in square brackets."""

    items: tuple["Expression", ...]


@dataclass(slots=True)
class Object:
    """A map written out in braces, as pairs of key and value."""

    items: tuple[tuple["Expression", "Expression"], ...]


@dataclass(slots=True)
class For:
    """A `for` expression, or a `for` directive in a string."""

    builds: OneOfNames["tuple", "object", "groups", "text"]
    key_name: str | None
    value_name: str
    collection: "Expression"
    key: "Expression"
    value: "Expression"
    condition: "Expression"

    def bindings(self, key: object, item: object) -> dict[str, object]:
        if self.key_name:
            return {self.key_name: key, self.value_name: item}
        return {self.value_name: item}


Expression = Literal | Name | Traversal | Call | Operation | Conditional | Template | Tuple | Object | For


@dataclass(slots=True)
class Attribute:
    """A `name = value` statement."""

    name: str
    value: Expression
    offset: int


@dataclass(slots=True)
class Block:
    """A block with its labels and statements. A whole file is a block whose `kind` is empty."""

    kind: str
    labels: tuple[str, ...]
    body: "Body"
    offset: int = 0
    end: int = 0

    def attribute(self, name: str) -> Attribute | None:
        return next((item for item in self.body if isinstance(item, Attribute) and item.name == name), None)

    def attributes(self) -> list[Attribute]:
        return [item for item in self.body if isinstance(item, Attribute)]

    def blocks(self, kind: str) -> list["Block"]:
        return [item for item in self.body if isinstance(item, Block) and item.kind == kind]


Body = tuple[Attribute | Block, ...]
Node = Expression | Attribute | Block


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Literal() | Name():
            return ()
        case Attribute():
            return (node.value,)
        case Block():
            return node.body
        case Traversal():
            return (node.start, *(step.key for step in node.steps))
        case Call():
            return node.arguments
        case Operation():
            return node.operands
        case Conditional():
            return (node.condition, node.if_true, node.if_false)
        case Template():
            return node.parts
        case Tuple():
            return node.items
        case Object():
            return tuple(part for item in node.items for part in item)
        case For():
            return (node.collection, node.key, node.value, node.condition)


def walk(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += children(node)


def wording(node: Node) -> str:
    """Text that is the same for nodes that are written alike, wherever they stand. It is not for storing."""
    return re.sub(r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\"|\b(?:offset|end)=(\w+)", _unless_a_place, repr(node))


def _unless_a_place(found: re.Match[str]) -> str:
    return "" if found[1] else found[0]


def calls(root: Node, names: frozenset[str]) -> Iterator[Call]:
    return (node for node in walk(root) if isinstance(node, Call) and node.name in names)


def reference(node: Node) -> tuple[str, list[str]]:
    """The root and the written keys of a reference such as `var.db["user"]`. Both are empty for any other node.

    The root and the written keys of a reference such as `var.db["user"]`. Both are empty for any other node.
    """
    if not isinstance(node, Traversal):
        return "", []
    keys = [step.key.value for step in node.steps if isinstance(step.key, Literal) and isinstance(step.key.value, str)]
    return node.start.name if isinstance(node.start, Name) else "", keys
