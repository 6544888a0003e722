"""ACL policies, as `nomad acl policy apply` takes them. The rules are sent as text."""

from collections.abc import Collection

from nomad_ci.core.address import Address
from nomad_ci.core.digests import digest
from nomad_ci.core.problems import failure
from nomad_ci.hcl.nodes import HclError
from nomad_ci.resources import acl_rules, fields, syntax
from nomad_ci.resources.fields import Field, Fields
from nomad_ci.resources.hcl1 import Body
from nomad_ci.resources.protocol import MANAGEMENT, Binding, Live, Reader, Refusal, Spec, Write, path_to

_BINDS_NAMESPACES_SINCE = (1, 10, 2)
_TOO_OLD = "a policy for a whole namespace needs Nomad 1.10.2, and this cluster is older"
_FOR_OLDER_NOMAD = "In nomad-ci.toml, give it a `job`, or take its `namespace` out to leave it unbound."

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
        acl_rules.check(body)
    fields.check_name(binding.name, "ACL policy", "-", None)
    if binding.name == "self":
        raise HclError("Nomad's API cannot reach a policy named `self`", None, "Choose another name.")
    data: fields.Data = {"Name": binding.name, "Rules": source}
    if not binding.job and not binding.namespace:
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
    is_too_old = False
    if binds_a_namespace(spec.data):
        is_too_old = reader.oldest_server_version(MANAGEMENT) < _BINDS_NAMESPACES_SINCE
    if data:
        return Live(data, is_too_old=is_too_old)
    if is_too_old:
        raise failure("old-nomad", _TOO_OLD, _FOR_OLDER_NOMAD)
    return None


def binds_a_namespace(policy: fields.Data) -> bool:
    """Whether every task in a namespace has the policy's rights."""
    workload = policy.get("JobACL") or {}
    return bool(workload.get("Namespace")) and not workload.get("JobID")


def refusal(spec: Spec, live: Live, changed: Collection[str]) -> Refusal | None:
    return Refusal(_TOO_OLD, _FOR_OLDER_NOMAD) if live.is_too_old else None


def write(spec: Spec, live: Live | None) -> Write:
    data = fields.with_other_keys(spec.data, live.data if live else {}, FIELDS)  # its description is one
    return Write(path_to("acl/policy", spec.name), data, MANAGEMENT)


def write_copy(live: Live) -> Write:
    """A second policy with the live one's rules and binding. A policy is bound to one job, and two may need it."""
    original, workload = live.data["Name"], live.data["JobACL"]
    name = copy_prefix(original) + digest([original, workload], 8)
    data = {"Name": name, "Description": _describe_copy(original), "Rules": live.data["Rules"], "JobACL": workload}
    return Write(path_to("acl/policy", name), data, MANAGEMENT)


def copy_prefix(original: str) -> str:
    return f"{original[:100]}-kept-"


def is_copy(policy: fields.Data, original: str) -> bool:
    """Whether it is one that `write_copy` made, and not someone's own of a like name."""
    return policy["Description"] == _describe_copy(original) and bool(policy.get("JobACL"))


def _describe_copy(original: str) -> str:
    return f"Kept by nomad-ci for the workload that the policy {original} was bound to before."
