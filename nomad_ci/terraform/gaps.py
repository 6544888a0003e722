"""Gaps: words that stand in a filled template for what is known only at run time, so that it can still be parsed."""

import dataclasses
import re
from typing import Any

from nomad_ci.hcl import nodes
from nomad_ci.hcl.values import UNKNOWN, Unknown

_MARK = "nomad_ci_gap_"
_GAP = re.compile(rf"{_MARK}\d+_")


def numbered(number: int) -> str:
    """A name, and so valid in a string, as a value and as a key. Each differs, since a key cannot be set twice."""
    return f"{_MARK}{number}_"


def is_in(text: str) -> bool:
    return _MARK in text


def without_lone_ones(text: str) -> str:
    """A gap on a line of its own may stand for whole statements, and is none itself."""
    return re.sub(rf"(?m)^[ \t]*(?:{_GAP.pattern}[ \t]*)+(?=\r?$)", "", text)


def as_unknowns(node: Any) -> Any:
    """A syntax tree in which each gap is a constant that evaluates to an unknown value."""
    if isinstance(node, tuple):
        return tuple(map(as_unknowns, node))
    if isinstance(node, nodes.Literal):
        if isinstance(node.value, str) and is_in(node.value):
            parts = [part for text in _GAP.split(node.value) for part in (text, None) if part != ""]
            return _constant(Unknown(tuple(parts[:-1])))
        return node
    if isinstance(node, nodes.Name) and is_in(node.name):
        return _constant(UNKNOWN)
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return type(node)(*(as_unknowns(getattr(node, field.name)) for field in dataclasses.fields(node)))
    return node


def _constant(value: Any) -> nodes.Literal:
    return nodes.Literal(value)
