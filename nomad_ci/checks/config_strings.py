"""A string of a driver's `config`, read as a client reads it: as an HCL template, for a second time."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nomad_ci.hcl import nodes

_FUNCTIONS = frozenset((
    "abs", "coalesce", "concat", "hasindex", "int", "jsondecode", "jsonencode", "length", "lower", "max", "min",
    "reverse", "strlen", "substr", "upper",
))  # fmt: skip
_NAME = r"[A-Za-z_][\w-]*"
_SEQUENCE = re.compile(rf"\$\$\{{|%%\{{|\$\{{(?P<name>{_NAME}(?:\.{_NAME})*)\}}|(?P<other>[$%]\{{)", re.ASCII)


class Use(NamedTuple):
    """A variable, or a function that clients lack, which a client is sure to come upon."""

    name: str
    offset: int
    is_function: bool = False


def uses_in(text: str) -> list[Use]:
    """Raises `HclError` if the text is no template."""
    sequences = list(_SEQUENCE.finditer(text))
    if not any(found["other"] for found in sequences):
        names = [found for found in sequences if found["name"] not in (None, "true", "false", "null")]
        return [Use(found["name"], found.start("name")) for found in names]
    from nomad_ci.hcl.parse import parse_template  # slow to import

    try:
        return list(_uses(parse_template(text)))
    except nodes.LimitError:
        return []


def opening_before(text: str, offset: int) -> int:
    """Where the `${` or `%{` begins that an offset lies in."""
    openings = [found.start() for found in _SEQUENCE.finditer(text) if found.lastgroup]
    return max((start for start in openings if start <= offset), default=min(openings, default=0))


def _uses(node: nodes.Node) -> Iterator[Use]:
    """A branch that is not taken, or a loop over nothing, may name what it likes."""
    match node:
        case nodes.Name(name, offset):
            yield Use(name, offset)
        case nodes.Traversal(nodes.Name(root, offset), steps):
            yield Use(_dotted(root, steps), offset)
        case nodes.Call(name) if name not in _FUNCTIONS:
            yield Use(name, node.offset, is_function=True)
        case nodes.Conditional(first) | nodes.For(collection=first) | nodes.Operation("&&" | "||", (first, _)):
            yield from _uses(first)
        case _:
            for child in nodes.children(node):
                yield from _uses(child)


def _dotted(root: str, steps: tuple[nodes.Step, ...]) -> str:
    names = [root]
    for step in steps:
        if not isinstance(step.key, nodes.Literal) or not isinstance(step.key.value, str | int):
            break
        names.append(str(step.key.value))
    return ".".join(names)
