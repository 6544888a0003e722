"""A spec's text as statements, whichever syntax it is in."""

from fractions import Fraction
from typing import Any

from nomad_ci.hcl import nodes
from nomad_ci.hcl.nodes import HclError
from nomad_ci.resources.hcl1 import Body, Item, Value
from nomad_ci.resources.hcl1 import parse as parse_hcl1


def is_json(source: str) -> bool:
    return source.lstrip().startswith("{")


def hcl1(source: str) -> Body:
    if is_json(source):
        from nomad_ci.hcl import json_syntax

        return _from_json(source, json_syntax.load(source), 0)
    return parse_hcl1(source)


def hcl2(source: str) -> Body:
    from nomad_ci.hcl import parse  # only node pools need this parser, which is slow to import

    return _from_block(parse.parse(source))


def _from_json(source: str, members: list[tuple[str, Any]], start: int) -> Body:
    body = Body()
    for key, value in members:
        start = max(source.find(f'"{key}"', start), start)
        if value is not None:
            body.append(Item((key,), _json_value(source, value, start), start))
    return body


def _json_value(source: str, value: Any, start: int) -> Value:
    if type(value) is list:
        return tuple(_json_value(source, item, start) for item in value)
    if isinstance(value, list):
        return _from_json(source, value, start)
    if isinstance(value, Fraction):
        return float(value)
    if isinstance(value, str | int):
        return value
    raise HclError("this is no value that a spec can have", start)


def _from_block(block: nodes.Block) -> Body:
    body = Body()
    for item in block.body:
        if isinstance(item, nodes.Block):
            body.append(Item((item.kind, *item.labels), _from_block(item), item.offset))
        else:
            body.append(Item((item.name,), _constant(item, is_text=block.kind == "meta"), item.offset))
    return body


def _constant(item: nodes.Attribute, *, is_text: bool) -> Value:
    match item.value:
        case nodes.Literal(value=bool(switch)) if is_text:
            return str(switch).lower()
        case nodes.Literal(value=str() | int() as value):
            return value
        case nodes.Literal(value=Fraction() as number):
            return float(number)
        case nodes.Template(parts=()):
            return ""
    hint = "Write the value out: a node pool has no variables and no functions, and its `meta` is a block."
    raise HclError(f"`{item.name}` needs a plain value", item.offset, hint)
