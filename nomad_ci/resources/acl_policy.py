"""ACL policies, as `nomad acl policy apply` takes them. The rules are sent as text."""

from collections.abc import Collection

from nomad_ci.address import Address
from nomad_ci.hcl.nodes import HclError
from nomad_ci.hcl.version_1 import Body
from nomad_ci.resources import fields, syntax
from nomad_ci.resources.fields import Field, Fields
from nomad_ci.resources.protocol import MANAGEMENT, Binding, Live, Reader, Refusal, Spec, Write, path_to

_WORKLOAD = {"namespace": Field("Namespace"), "job": Field("JobID"), "group": Field("Group"), "task": Field("Task")}

FIELDS: Fields = {"name": Field("Name"), "rules": Field("Rules"), "workload": Field("JobACL", "block", _WORKLOAD)}

# The keys of the rules, which are checked and not converted.
_LEVEL = {"policy": Field("policy")}
_GRANT = _LEVEL | {"capabilities": Field("capabilities")}
_VARIABLES = {"path": Field("path", "blocks", {"capabilities": Field("capabilities")})}
_RULES = {
    "namespace": Field("namespace", "blocks", _GRANT | {"variables": Field("variables", "blocks", _VARIABLES)}),
    **{name: Field(name, "blocks", _GRANT) for name in ("node_pool", "host_volume", "operator", "sentinel")},
    **{name: Field(name, "blocks", _LEVEL) for name in ("agent", "node", "quota", "plugin")},
}


def recognises(body: Body) -> bool:
    """An agent's config and a node pool's spec have blocks of the same names, but grant nothing."""
    for item in body:
        if item.keys[0] not in _RULES or not isinstance(item.value, Body):
            return False
        if not any(item.value.first(key) for key in ("policy", "capabilities", "variables")):
            return False
    return bool(body)


def read(source: str, binding: Binding) -> Spec:
    body = syntax.hcl1(source)
    if not body:
        raise HclError("the policy has no rules", 0, 'Add one, such as `namespace "default" { policy = "read" }`.')
    if not syntax.is_json(source):  # there, a label cannot be told from a key
        _check_keys(body, _RULES)
    fields.check_name(binding.name, "ACL policy", "-", None)
    if binding.name == "self":
        raise HclError("Nomad's API cannot reach a policy named `self`", None, "Choose another name.")
    data: fields.Data = {"Name": binding.name, "Rules": source}
    if not binding.job:
        return Spec("acl_policy", binding.name, data)
    data["JobACL"] = {field.api: getattr(binding, name) for name, field in _WORKLOAD.items()}
    return Spec("acl_policy", binding.name, data, needs=(("namespace", binding.namespace),))


def _check_keys(body: Body, allowed: Fields) -> None:
    """Nomad passes over a key that it does not know inside a rule, and so grants less than was meant."""
    for item in body:
        field = fields.field_for(item, allowed)
        if field.inner:
            for inner in fields.bodies(item):
                _check_keys(inner, field.inner)


def look(reader: Reader, address: Address, spec: Spec, nomad_id: str) -> Live | None:
    data = reader.one(path_to("acl/policy", spec.name), MANAGEMENT)
    return Live(data) if data else None


def refusal(spec: Spec, live: Live, changed: Collection[str]) -> Refusal | None:
    return None


def write(spec: Spec, live: Live | None) -> Write:
    data = fields.with_other_keys(spec.data, live.data if live else {}, FIELDS)  # its description is one
    return Write(path_to("acl/policy", spec.name), data, MANAGEMENT)
