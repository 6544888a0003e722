"""CSI volumes. One with `external_id` is registered, as by `nomad volume register`, and any other is created."""

from collections.abc import Collection

from nomad_ci.core.address import Address
from nomad_ci.hcl.nodes import HclError
from nomad_ci.resources import fields, volumes
from nomad_ci.resources.fields import CAPABILITY, Data, Field, Fields
from nomad_ci.resources.hcl1 import Body
from nomad_ci.resources.protocol import ONCE_UNUSED, Binding, Live, Reader, Refusal, Spec, Write, path_to

_MOUNT_OPTIONS = {"fs_type": Field("FSType"), "mount_flags": Field("MountFlags", "texts", is_secret=True)}
_TOPOLOGIES = {"topology": Field("", "blocks", {"segments": Field("Segments", "map")})}
_REQUEST = {"required": Field("Required", "block", _TOPOLOGIES), "preferred": Field("Preferred", "block", _TOPOLOGIES)}

FIELDS: Fields = {
    "id": Field("ID"),
    "name": Field("Name", is_fixed=True, is_filled_in=True),
    "namespace": Field("Namespace", is_filled_in=True),
    "plugin_id": Field("PluginID", is_fixed=True),
    "external_id": Field("ExternalID", is_fixed=True, is_filled_in=True),
    "snapshot_id": Field("SnapshotID", is_fixed=True, is_filled_in=True),
    "clone_id": Field("CloneID", is_fixed=True, is_filled_in=True),
    "capacity_min": Field("RequestedCapacityMin", "bytes", is_filled_in=True),
    "capacity_max": Field("RequestedCapacityMax", "bytes", is_filled_in=True),
    "capability": Field("RequestedCapabilities", "blocks", CAPABILITY),
    "mount_options": Field("MountOptions", "block", _MOUNT_OPTIONS),
    "topology_request": Field("RequestedTopologies", "block", _REQUEST, is_fixed=True),
    "parameters": Field("Parameters", "map", is_fixed=True, is_filled_in=True),
    "context": Field("Context", "map", is_filled_in=True),
    "secrets": Field("Secrets", "map", is_secret=True),
}


def recognises(body: Body) -> bool:
    return volumes.type_of(body) == "csi"


def read(source: str, binding: Binding) -> Spec:
    data = volumes.read(source, FIELDS, "RequestedCapacityMin", "RequestedCapacityMax")
    fields.require(data, FIELDS, "id", "plugin_id", "capability")
    if "/" in data["ID"] or not data["ID"].strip("."):
        raise HclError(
            "Nomad's API cannot reach a volume with this `id`", source.find(data["ID"]), "Leave out the `/`."
        )
    at_creation = {}
    if "Context" in data and not data.get("ExternalID"):  # the plugin replaces it with what it needs to mount
        at_creation["Context"] = data.pop("Context")
    namespace = data.get("Namespace", "")
    return Spec("csi_volume", data["ID"], data, namespace, csi_plugin=data["PluginID"], at_creation=at_creation)


def look(reader: Reader, address: Address, spec: Spec, nomad_id: str) -> Live | None:
    data = reader.one(path_to("volume/csi", spec.name), "csi-read-volume")
    if not data:
        return None
    health = "ready" if data.get("Schedulable") else "unavailable"
    return Live(data, health, is_in_use=bool(data.get("ReadAllocs") or data.get("WriteAllocs")))


def refusal(spec: Spec, live: Live, changed: Collection[str]) -> Refusal | None:
    drops_flags = _has_mount_flags(live.data) and not _has_mount_flags(spec.data)
    if live.is_in_use and ("mount_options" in changed or drops_flags):
        return Refusal("`mount_options` cannot change while it is in use", ONCE_UNUSED)
    mode = {field.api: live.data.get(field.api) for field in CAPABILITY.values()}
    if any(mode.values()) and mode not in spec.data["RequestedCapabilities"]:
        return Refusal("it is mounted with a `capability` that the spec does not have", ONCE_UNUSED)
    return volumes.shrinking(spec.data.get("RequestedCapacityMax", 0), live.data.get("Capacity") or 0)


def _has_mount_flags(volume: Data) -> bool:
    options = volume.get("MountOptions") or {}
    return bool(options.get("MountFlags"))


def write(spec: Spec, live: Live | None) -> Write:
    """Both requests are safe to repeat, and both update a volume that exists."""
    path, registers = path_to("volume/csi", spec.name), bool(spec.data.get("ExternalID"))
    if not registers:
        path += "/create"
    volume = _as_update(spec.data, live.data) if live else {**spec.data, **spec.at_creation}
    return Write(path, {"Volumes": [volume]}, "csi-write-volume and a `plugin` policy of read", registers=registers)


def _as_update(wanted: Data, live: Data) -> Data:
    """The spec, with the live values that Nomad would erase for being left out."""
    volume = dict(wanted)
    volume.setdefault("MountOptions", {})  # Nomad stores none as empty, and takes null for a change
    if not volume.get("Context"):
        volume["Context"] = live.get("Context")  # up to 1.9.5 Nomad does not keep it, and the plugin mounts by it

    # The two capacities are replaced as a pair. One that no longer fits beside the other has to go.
    least = volume.get("RequestedCapacityMin", 0)
    most = volume.get("RequestedCapacityMax", 0)
    if least and not most and live["RequestedCapacityMax"] >= max(least, live["Capacity"]):
        volume["RequestedCapacityMax"] = live["RequestedCapacityMax"]
    if most and not least and live["RequestedCapacityMin"] <= most:
        volume["RequestedCapacityMin"] = live["RequestedCapacityMin"]
    return volume


def is_plugin_ready(reader: Reader, plugin_id: str) -> bool:
    plugin = reader.one(path_to("plugin/csi", plugin_id), "a `plugin` policy of read")
    if not plugin:
        return False
    if plugin.get("ControllerRequired") or plugin.get("ControllersExpected"):
        return bool(plugin.get("ControllersHealthy"))
    return bool(plugin.get("NodesHealthy"))
