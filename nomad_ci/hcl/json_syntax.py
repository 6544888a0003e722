"""Reads HCL's JSON syntax into the same nodes that native syntax gives."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from nomad_ci.core import limits
from nomad_ci.hcl import nodes
from nomad_ci.hcl.nodes import Attribute, Block, Expression, HclError, LimitError
from nomad_ci.hcl.parse import parse_expression, parse_template
from nomad_ci.hcl.values import parse_number


class Members(list[tuple[str, Any]]):
    """A JSON object. HCL lets a key repeat, to give several blocks of one kind."""


def load(source: str) -> Members:
    try:
        data = json.loads(source, object_pairs_hook=Members, parse_float=parse_number, parse_int=parse_number)
    except json.JSONDecodeError as error:
        raise HclError(f"not valid JSON: {error.msg}", error.pos) from None
    except RecursionError:
        raise LimitError(f"brackets are nested more than {limits.NESTING} deep", 0) from None
    if not isinstance(data, Members):
        raise HclError("the file must hold one JSON object", 0)
    level: list[Any] = [data]
    for _ in range(limits.NESTING * 2):  # a member is a pair, so each object counts twice
        level = [inner for item in level if isinstance(item, list | tuple) for inner in item]
    if level:
        raise LimitError(f"brackets are nested more than {limits.NESTING} deep", 0)
    return data


def parse_values(source: str) -> Block:
    """A var file, whose strings are plain text."""
    reader = _Reader(source)
    return Block("", (), tuple(reader.attributes(load(source), templates=False)))


def parse_jobspec(source: str, document: Members) -> Block:
    reader = _Reader(source)
    return Block("", (), tuple(block for kind, value in document for block in reader.top_level(kind, value)))


def _objects(value: Any) -> list[Members]:
    if isinstance(value, Members):
        return [value]
    if isinstance(value, list):
        return [item for item in value if isinstance(item, Members)]
    return []


def _could_be_blocks(value: Any) -> bool:
    if isinstance(value, Members):
        return True
    return isinstance(value, list) and bool(value) and all(isinstance(item, Members) for item in value)


def _labelled(value: Any) -> Iterator[tuple[str, Members]]:
    for outer in _objects(value):
        for label, inner in outer:
            for body in _objects(inner):
                yield label, body


class _Reader:
    """A pass over a JSON document that builds its nodes, and finds their offsets in the source."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.position = 0

    def locate(self, key: str) -> int:
        """Keys are visited in the order of the file, so a forward search finds each."""
        self.position = max(self.source.find(f'"{key}"', self.position), self.position)
        return self.position

    def top_level(self, kind: str, value: Any) -> Iterator[Block]:
        offset = self.locate(kind)
        if kind == "job":
            for label, body in _labelled(value):
                yield Block(kind, (label,), self.body(body), offset)
        elif kind == "variable":
            for label, body in _labelled(value):
                yield Block(kind, (label,), self.variable(body), offset)
        elif kind in ("variables", "locals"):
            for body in _objects(value):
                yield Block(kind, (), tuple(self.attributes(body, templates=kind == "locals")), offset)

    def variable(self, members: Members) -> nodes.Body:
        items = []
        for item in self.attributes(members, templates=False):
            if item.name == "type":
                item = replace(item, value=parse_expression(str(dict(members)["type"])))
            items.append(item)
        return tuple(items)

    def attributes(self, members: Members, *, templates: bool) -> Iterator[Attribute]:
        for name, value in members:
            if name != "//":
                offset = self.locate(name)
                yield Attribute(name, self.expression(value, templates), offset)

    def body(self, members: Members) -> nodes.Body:
        """The statements of a block.

        Without Nomad's schema a block looks like a map. Only `dynamic` blocks need telling apart.
        """
        items: list[Attribute | Block] = []
        for name, value in members:
            offset = self.locate(name)
            if name == "dynamic":
                items += [Block(name, (label,), self.body(body), offset) for label, body in _labelled(value)]
            elif name == "iterator" and isinstance(value, str):
                items.append(Attribute(name, nodes.Name(value, offset), offset))
            elif name not in ("for_each", "//") and _could_be_blocks(value):
                items += [Block(name, (), self.body(body), offset) for body in _objects(value)]
            elif name != "//":
                items.append(Attribute(name, self.expression(value, True), offset))
            if "${" in name:
                items.append(Attribute("", self.expression(name, True), offset))
        return tuple(items)

    def expression(self, value: Any, templates: bool) -> Expression:
        if isinstance(value, Members):
            pairs = ((self.expression(key, templates), self.expression(item, templates)) for key, item in value)
            return nodes.Object(tuple(pairs))
        if isinstance(value, list):
            return nodes.Tuple(tuple(self.expression(item, templates) for item in value))
        if isinstance(value, float):
            raise HclError("not valid JSON: a number must be finite", self.position)
        if templates and isinstance(value, str) and ("${" in value or "%{" in value):
            try:
                return parse_template(value, self.position)
            except HclError as error:
                raise type(error)(error.message, self.position) from None
        return nodes.Literal(value)
