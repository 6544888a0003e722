"""Namespaces, as `nomad namespace apply` takes them."""

from collections.abc import Collection

from nomad_ci.core.address import Address
from nomad_ci.resources import fields, syntax
from nomad_ci.resources.fields import Field, Fields
from nomad_ci.resources.hcl1 import Body
from nomad_ci.resources.protocol import MANAGEMENT, Binding, Live, Reader, Refusal, Spec, Write, path_to

_CAPABILITIES = {
    "enabled_task_drivers": Field("EnabledTaskDrivers", "texts"),
    "disabled_task_drivers": Field("DisabledTaskDrivers", "texts"),
    "enabled_network_modes": Field("EnabledNetworkModes", "texts"),
    "disabled_network_modes": Field("DisabledNetworkModes", "texts"),
}
_CHOICE = {
    "default": Field("Default", default="default"),
    "allowed": Field("Allowed", "texts", is_meant_when_empty=True),  # then only the default is allowed
    "denied": Field("Denied", "texts"),
}

FIELDS: Fields = {
    "name": Field("Name"),
    "description": Field("Description"),
    "quota": Field("Quota"),
    "capabilities": Field("Capabilities", "block", _CAPABILITIES),
    "node_pool_config": Field("NodePoolConfiguration", "block", _CHOICE),
    "vault": Field("VaultConfiguration", "block", _CHOICE),
    "consul": Field("ConsulConfiguration", "block", _CHOICE),
    "meta": Field("Meta", "map"),
    "required_extra_claims": Field("RequiredExtraClaims", "map"),
    "optional_extra_claims": Field("OptionalExtraClaims", "map"),
}


def recognises(body: Body) -> bool:
    keys = {item.keys[0] for item in body}
    return "name" in keys and keys <= FIELDS.keys()


def read(source: str, binding: Binding) -> Spec:
    body = syntax.hcl1(source)
    data = fields.read(body, FIELDS)
    fields.require(data, FIELDS, "name")
    name = body.first("name")
    fields.check_name(data["Name"], "namespace", "-", name.offset if name else None)
    pool = data.get("NodePoolConfiguration", {}).get("Default")
    return Spec("namespace", data["Name"], data, needs=(("node_pool", pool),) if pool else ())


def look(reader: Reader, address: Address, spec: Spec, nomad_id: str) -> Live | None:
    needs = f"any right in the namespace `{spec.name}` to read it, and {MANAGEMENT} to write it"
    data = reader.one(path_to("namespace", spec.name), needs)
    return Live(data) if data else None


def refusal(spec: Spec, live: Live, changed: Collection[str]) -> Refusal | None:
    return None


def write(spec: Spec, live: Live | None) -> Write:
    data = fields.with_other_keys(spec.data, live.data if live else {}, FIELDS)
    return Write("namespace", data, MANAGEMENT)
