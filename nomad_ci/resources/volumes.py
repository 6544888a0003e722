"""What the two types of volume share."""

from nomad_ci.hcl.nodes import HclError
from nomad_ci.resources import fields, syntax, units
from nomad_ci.resources.fields import Data, Field, Fields
from nomad_ci.resources.hcl1 import Body
from nomad_ci.resources.protocol import Refusal


def type_of(body: Body) -> str:
    item = body.first("type")
    return item.value.lower() if item and isinstance(item.value, str) else ""


def read(source: str, table: Fields, minimum: str, maximum: str) -> Data:
    """`minimum` and `maximum` are the API's names for the two capacities."""
    body = syntax.hcl1(source)
    data = fields.read(body, {**table, "type": Field("type")})
    if data.pop("type", "").lower() not in ("csi", "host"):
        item = body.first("type")
        hint = 'Write `type = "csi"` or `type = "host"`.'
        raise HclError("the spec does not say which type of volume it is", item.offset if item else 0, hint)
    if 0 < data.get(maximum, 0) < data.get(minimum, 0):
        item = body.first("capacity_max")
        raise HclError("`capacity_max` is less than `capacity_min`", item.offset if item else 0, "Raise it.")
    return data


def shrinking(limit: int, size: int) -> Refusal | None:
    if 0 < limit < size:
        return Refusal(f"it has {units.bytes_text(size)}, which is more than `capacity_max`, and cannot shrink")
    return None
