"""A kind's table of keys, and reading a spec by it into the form that the API takes."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from nomad_ci.core.problems import suggestion
from nomad_ci.hcl.nodes import HclError
from nomad_ci.resources import units
from nomad_ci.resources.hcl1 import Body, Item, Value

Data = dict[str, Any]
Form = Literal["text", "texts", "map", "switch", "bytes", "duration", "block", "blocks"]

_BOOKKEEPING = ("CreateIndex", "ModifyIndex", "Hash", "RulesJSON")  # in Nomad's answers, and in JSON saved from them


class Field(NamedTuple):
    """One key of a spec. A block whose only key has no `api` name stands for that key's value."""

    api: str
    form: Form = "text"
    inner: Mapping[str, "Field"] = {}
    is_fixed: bool = False  # Nomad cannot change it once the resource exists
    is_filled_in: bool = False  # where the spec leaves it out, Nomad picks a value or keeps the one that it has
    default: str = ""  # the value that Nomad stores where the spec leaves it out
    is_secret: bool = False  # Nomad never gives it back, and we never show it
    is_meant_when_empty: bool = False  # to Nomad, an empty list is not the same as none


Fields = Mapping[str, Field]

CAPABILITY = {"access_mode": Field("AccessMode"), "attachment_mode": Field("AttachmentMode")}


def read(body: Body, fields: Fields) -> Data:
    """Unlike Nomad's CLI, this refuses a key that it does not know."""
    data: Data = {}
    for item in body:
        if item.keys[0] in _BOOKKEEPING:
            continue
        field = field_for(item, fields)
        value = _value(item, field)
        if field.form == "blocks":
            data.setdefault(field.api, []).extend(value)
        elif field.form == "map":
            data.setdefault(field.api, {}).update(value)
        elif field.api in data:
            raise HclError(f"`{item.keys[0]}` is set twice", item.offset, "Keep one of them.")
        else:
            data[field.api] = value
    return data


def with_other_keys(data: Data, live: Data, fields: Fields) -> Data:
    """A spec's data, with all that the live resource has and no spec can say, such as a newer Nomad's settings.

    Nomad replaces the whole resource with what it is sent.
    """
    known = {field.api: field for field in fields.values()}
    merged = dict(data)
    for key, value in live.items():
        if key in _BOOKKEEPING or value is None:
            continue
        if key not in known:
            merged[key] = value
        elif known[key].form == "block":
            block = with_other_keys(data.get(key, {}), value, known[key].inner)
            if block:
                merged[key] = block
    return merged


def field_for(item: Item, fields: Fields) -> Field:
    key = item.keys[0]
    for name, field in fields.items():
        if key in (name, field.api):
            return field
    for name, field in fields.items():
        if key in field.inner:
            raise HclError(f"`{key}` is in the wrong place", item.offset, f"Move it into a `{name}` block.")
    hint = suggestion(key, fields).strip() or f"The keys here are: {', '.join(fields)}."
    raise HclError(f"unknown key `{key}`", item.offset, hint)


def require(data: Data, fields: Fields, *names: str) -> None:
    for name in names:
        if not data.get(fields[name].api):
            raise HclError(f"the spec has no `{name}`", 0, f"Add `{name}`.")


def bodies(item: Item) -> list[Body]:
    values = item.value if isinstance(item.value, tuple) else (item.value,)
    found = [value for value in values if isinstance(value, Body)]
    if len(found) < len(values):
        raise HclError(f"`{item.keys[0]}` must be a block", item.offset, f"Write `{item.keys[0]} {{ … }}`.")
    return found


def _value(item: Item, field: Field) -> Any:
    key = item.keys[0]
    if len(item.keys) > 1:
        raise HclError(f"`{key}` takes no label", item.offset, f"Write `{key} {{ … }}`.")
    match field.form:
        case "blocks":
            return [read(body, field.inner) for body in bodies(item)]
        case "block":
            data = read(Body(inner for body in bodies(item) for inner in body), field.inner)
            return data.get("", data)
        case "map":
            return {inner.keys[0]: _text(inner, inner.value) for body in bodies(item) for inner in body}
        case "texts":
            if not isinstance(item.value, tuple):
                raise HclError(f"`{key}` must be a list", item.offset, f'Write `{key} = ["…"]`.')
            return [_text(item, value) for value in item.value]
        case "switch":
            if not isinstance(item.value, bool):
                raise HclError(f"`{key}` must be true or false", item.offset, "Write it without quotes.")
            return item.value
        case "bytes":
            return _size(item)
        case "duration":
            return _duration(item)
    return _text(item, item.value)


def _text(item: Item, value: Value) -> str:
    """As Nomad's CLI turns other values into text."""
    if isinstance(value, Body | tuple):
        raise HclError(f"`{item.keys[0]}` must be text", item.offset, "Give it one value, in double quotes.")
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if re.search("[\ud800-\udfff]", str(value)):
        raise HclError(f"`{item.keys[0]}` has an escape that is no character", item.offset, "Write the character out.")
    return str(value)


def _size(item: Item) -> int:
    size = units.parse_bytes(_text(item, item.value))
    if size is None:
        raise HclError(f"`{item.keys[0]}` is not a size", item.offset, 'Write it as "10GiB" or "500MB".')
    return size


def _duration(item: Item) -> str:
    seconds = units.parse_seconds(item.value) if isinstance(item.value, str | int) else None
    if seconds is None:
        raise HclError(f"`{item.keys[0]}` is not a duration", item.offset, 'Write it as "24h" or "1h30m".')
    return units.duration_text(seconds)


def check_name(name: str, noun: str, others: str, offset: int | None) -> None:
    """`others` are the signs that it may have beside letters and digits."""
    if not re.fullmatch(rf"[A-Za-z0-9{re.escape(others)}]{{1,128}}", name):
        allowed = " and ".join(f"`{sign}`" for sign in others)
        raise HclError(f"Nomad allows no {noun} named `{name}`", offset, f"Use at most 128 letters, digits, {allowed}.")
