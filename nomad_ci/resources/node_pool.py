"""Node pools, as `nomad node pool apply` takes them."""

from collections.abc import Collection

from nomad_ci.core.address import Address
from nomad_ci.hcl.nodes import HclError
from nomad_ci.resources import fields, syntax
from nomad_ci.resources.fields import Field, Fields
from nomad_ci.resources.hcl1 import Body, Item
from nomad_ci.resources.protocol import Binding, Live, Reader, Refusal, Spec, Write, path_to

_SCHEDULER = {
    "scheduler_algorithm": Field("SchedulerAlgorithm"),
    "memory_oversubscription_enabled": Field("MemoryOversubscriptionEnabled", "switch"),
}

FIELDS: Fields = {
    "name": Field("Name"),
    "description": Field("Description"),
    "node_identity_ttl": Field("NodeIdentityTTL", "duration", default="24h0m0s"),
    "scheduler_config": Field("SchedulerConfiguration", "block", _SCHEDULER),
    "meta": Field("Meta", "map"),
}


def recognises(body: Body) -> bool:
    return len(body) == 1 and body[0].keys[0] == "node_pool" and len(body[0].keys) == 2


def read(source: str, binding: Binding) -> Spec:
    body = syntax.hcl1(source) if syntax.is_json(source) else _inside_the_block(syntax.hcl2(source))
    data = fields.read(body, FIELDS)
    fields.require(data, FIELDS, "name")
    fields.check_name(data["Name"], "node pool", "-_", body[0].offset)
    return Spec("node_pool", data["Name"], data)


def _inside_the_block(file: Body) -> Body:
    if not recognises(file):
        offset = file[-1].offset if file else 0
        raise HclError("a node pool's spec is one block, with a name", offset, 'Write `node_pool "NAME" { … }`.')
    [block] = file
    return Body([Item(("name",), block.keys[1], block.offset), *fields.bodies(block)[0]])


def look(reader: Reader, address: Address, spec: Spec, nomad_id: str) -> Live | None:
    data = reader.one(path_to("node/pool", spec.name), f"`read` on the node pool `{spec.name}`")
    return Live(data) if data else None


def refusal(spec: Spec, live: Live, changed: Collection[str]) -> Refusal | None:
    if spec.name in ("default", "all"):
        return Refusal("Nomad's built-in node pools cannot be edited")
    return None


def write(spec: Spec, live: Live | None) -> Write:
    data = fields.with_other_keys(spec.data, live.data if live else {}, FIELDS)
    return Write("node/pools", data, f"`write` on the node pool `{spec.name}`")
