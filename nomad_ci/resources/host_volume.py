"""Dynamic host volumes. One with `host_path` is registered, as by `nomad volume register`, and any other is created."""

from collections.abc import Collection

from nomad_ci.core.address import Address
from nomad_ci.core.problems import failure
from nomad_ci.hcl.nodes import HclError
from nomad_ci.resources import fields, volumes
from nomad_ci.resources.fields import CAPABILITY, Data, Field, Fields
from nomad_ci.resources.hcl1 import Body
from nomad_ci.resources.protocol import ONCE_UNUSED, Binding, Live, Reader, Refusal, Spec, Write, path_to

_READ = "host-volume-read"
_NO_VOLUME = "00000000-0000-0000-0000-000000000000"
_OPERATORS = ("version", "semver", "regexp", "set_contains")  # each can also be a key, which then holds the value
_CONSTRAINT = {"attribute": Field("LTarget"), "operator": Field("Operand"), "value": Field("RTarget")}
_CONSTRAINT |= {name: Field(name) for name in _OPERATORS}

FIELDS: Fields = {
    "id": Field("ID", is_fixed=True, is_filled_in=True),
    "name": Field("Name"),
    "namespace": Field("Namespace", is_filled_in=True),
    "plugin_id": Field("PluginID", is_fixed=True, is_filled_in=True),
    "node_pool": Field("NodePool", is_fixed=True, is_filled_in=True),
    "node_id": Field("NodeID", is_fixed=True, is_filled_in=True),
    "constraint": Field("Constraints", "blocks", _CONSTRAINT, is_fixed=True, is_filled_in=True),
    "host_path": Field("HostPath", is_fixed=True, is_filled_in=True),
    "capacity": Field("CapacityBytes", "bytes", is_filled_in=True),
    "capacity_min": Field("RequestedCapacityMinBytes", "bytes"),
    "capacity_max": Field("RequestedCapacityMaxBytes", "bytes"),
    "capability": Field("RequestedCapabilities", "blocks", CAPABILITY, is_filled_in=True),
    "parameters": Field("Parameters", "map"),
}


def recognises(body: Body) -> bool:
    return volumes.type_of(body) == "host"


def read(source: str, binding: Binding) -> Spec:
    data = volumes.read(source, FIELDS, "RequestedCapacityMinBytes", "RequestedCapacityMaxBytes")
    fields.require(data, FIELDS, "name")
    if data.get("RequestedCapacityMinBytes"):
        fields.require(data, FIELDS, "capacity_max")
    if data.get("HostPath"):
        fields.require(data, FIELDS, "node_id")
    elif data.get("CapacityBytes"):
        hint = "Use `capacity_min` and `capacity_max`."
        raise HclError("`capacity` is only for a volume with `host_path`", source.find("capacity"), hint)
    if "Constraints" in data:
        data["Constraints"] = list(map(_written_out, data["Constraints"]))
    pool = data.get("NodePool")
    return Spec("host_volume", data["Name"], data, data.get("Namespace", ""), (("node_pool", pool),) if pool else ())


def _written_out(constraint: Data) -> Data:
    plain = {"Operand": "=", **{key: value for key, value in constraint.items() if key not in _OPERATORS}}
    for operator in _OPERATORS:
        if operator in constraint:
            plain |= {"Operand": operator, "RTarget": constraint[operator]}
    return plain


def look(reader: Reader, address: Address, spec: Spec, nomad_id: str) -> Live | None:
    """Nomad picks the ID, and lets each node have a volume of the same name."""
    listed = [volume for volume in reader.host_volumes(spec.name, _READ) if volume["Name"] == spec.name]
    # A token that may not read is given an empty list, and is refused only here.
    data = reader.one(path_to("volume/host", spec.data.get("ID") or nomad_id or _NO_VOLUME), _READ)
    if not data and not spec.data.get("ID"):
        listed = [volume for volume in listed if spec.data.get("NodeID") in (None, volume["NodeID"])]
        if len(listed) > 1:
            message = f"{len(listed)} nodes have a host volume of this name"
            raise failure("duplicate-resource", message, "Say which is meant with `node_id` in the spec.")
        if listed:
            data = reader.one(path_to("volume/host", listed[0]["ID"]), _READ)
    if not data:
        return None
    return Live(data, data.get("State") or "unknown", bool(data.get("Allocations")), data["ID"])


def refusal(spec: Spec, live: Live, changed: Collection[str]) -> Refusal | None:
    if live.is_in_use:
        return Refusal("Nomad updates no host volume while it is in use", ONCE_UNUSED)
    return volumes.shrinking(spec.data.get("RequestedCapacityMaxBytes", 0), live.data.get("CapacityBytes") or 0)


def write(spec: Spec, live: Live | None) -> Write:
    """Without an ID, each request makes another volume."""
    registers = bool(spec.data.get("HostPath"))
    verb = "register" if registers else "create"
    data, caveat = dict(spec.data), ""
    if live:
        data["ID"] = live.nomad_id
        data.setdefault("RequestedCapabilities", live.data.get("RequestedCapabilities"))  # or no job could mount it
        if registers:
            data.setdefault("CapacityBytes", live.data.get("CapacityBytes"))  # no plugin is there to say it again
        if live.data.get("PluginID") == "mkdir" and (data.get("Parameters") or None) != live.data.get("Parameters"):
            caveat = "Nomad stores the new `parameters`, but `mkdir` does not apply them to a folder that exists"
    return Write(f"volume/host/{verb}", {"Volume": data}, f"host-volume-{verb}", live is not None, registers, caveat)
