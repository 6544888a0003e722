"""What we send for a spec is what Nomad's own CLI sends for it, as a loopback recorder shows."""

import json
from urllib.parse import unquote

import pytest

from nomad_ci.resources import DRIVERS
from nomad_ci.resources.protocol import Binding
from nomad_ci.resources.reading import read_spec
from tests.helpers.resources import CAPABILITY
from tests.helpers.servers import serving

CSI = f"""
id = "db[0]"
namespace = "prod" // trailing
name = "caf\\u00e9 \\"x\\" ${{literal}}"
type = "CSI"
plugin_id = "ebs"
{CAPABILITY}
capability {{ access_mode = "multi-node-reader-only", attachment_mode = "block-device" }}
mount_options {{
  fs_type = "ext4"
  mount_flags = ["noatime", "ro",]
}}
topology_request {{
  required {{
    topology {{ segments {{ rack = "R2" }} }}
    topology {{ segments {{ rack = "R1", "topology.ebs/zone" = "us-east-1a" }} }}
  }}
  preferred {{
    topology {{ segments {{ rack = "R1" }} }}
  }}
}}
secrets {{
  key = <<EOF
line one
  line two
EOF
  indented = <<-EOF
    a
      b
    EOF
}}
parameters {{
  "csi.storage.k8s.io/fstype" = "ext4"
  encrypted = true
  iops = 3000
  mode = 0755
  ratio = 1.5
}}
"""
HOST = f"""
type = "host"
name = "data"
plugin_id = "mkdir"
node_pool = "disks"
capacity_min = "1.5 GB"
capacity_max = 3000000000
{CAPABILITY}
constraint {{
  attribute = "${{attr.kernel.name}}"
  value = "linux"
}}
constraint {{
  attribute = "${{meta["rack"]}}"
  operator = "!="
  value = "r1"
}}
constraint {{
  attribute = "${{attr.nomad.version}}"
  semver = ">= 1.10.0"
}}
parameters = {{
  mode = "0750"
  uid = 70
}}
"""
NAMESPACE = """
name = "prod"
description = "/* not a comment */"
quota = "small"
capabilities {
  enabled_task_drivers = ["docker", "exec"]
  disabled_task_drivers = ["raw_exec"]
  enabled_network_modes = ["bridge"]
  disabled_network_modes = ["host"]
}
node_pool_config {
  default = "prod"
  allowed = ["all"]
}
vault {
  default = "v"
  denied = ["w"]
}
consul {
  default = "c"
}
meta {
  owner = "ops"
}
meta {
  "cost.centre" = 7
}
"""
POOL = """
node_pool "disks_1" {
  description = "has $${literal} \\u00e9"
  node_identity_ttl = "90m"
  meta {
    ssd = true
    racks = 4
  }
  scheduler_config {
    scheduler_algorithm = "spread"
    memory_oversubscription_enabled = true
  }
}
"""
RULES = '# café\r\nnamespace "prod" {\r\n  policy = "read"\r\n}\r\n'
CSI_JSON = {"type": "csi", "id": "a", "plugin_id": "p", "capacity_min": "1G", "parameters": {"a": "b"}}
CSI_JSON["capability"] = [{"access_mode": "single-node-writer", "attachment_mode": "file-system"}]
REGISTERED = 'type = "host"\nname = "a"\nnode_id = "n"\nhost_path = "/srv/a"\ncapacity = "10Gi"\n'
BOUND = ("-namespace", "prod", "-job", "web", "-group", "g", "-task", "t")

CASES = {
    "a CSI volume": (
        "volume",
        f'{CSI}capacity_min = "10GiB"\ncapacity_max = "20G"\nsnapshot_id = "s"\ncontext {{ a = "b" }}',
        "volume create",
    ),
    "with CRLF": ("volume", f'{CSI}clone_id = "c"\n'.replace("\n", "\r\n"), "volume create"),
    "one to register": ("volume", f'{CSI}external_id = "vol-1"\ncontext {{ a = "b" }}', "volume register"),
    "one in JSON": ("volume", json.dumps(CSI_JSON), "volume create"),
    "a host volume": ("volume", HOST, "volume create"),
    "a host volume to register": ("volume", REGISTERED, "volume register"),
    "a namespace": ("namespace", NAMESPACE, "namespace apply"),
    "a namespace in JSON": ("namespace", '{"Name": "a", "Meta": {"b": "c"}, "Quota": null}', "namespace apply -json"),
    "a node pool": ("node_pool", POOL, "node pool apply"),
    "a node pool in JSON": ("node_pool", '{"Name": "a", "Description": "b"}', "node pool apply -json"),
    "a policy": ("acl_policy", RULES, "acl policy apply web"),
    "a namespace's policy": ("acl_policy", RULES, "acl policy apply -namespace prod web"),
    "a bound policy": ("acl_policy", RULES, f"acl policy apply {' '.join(BOUND)} web"),
}


def without_zero_values(data):
    """The CLI sends every field of its structs, and a server cannot tell an empty one from one that is left out."""
    if isinstance(data, list):
        return list(map(without_zero_values, data))
    if not isinstance(data, dict):
        return data
    pairs = ((key, without_zero_values(value)) for key, value in data.items())
    return {key: value for key, value in pairs if value and value != "0001-01-01T00:00:00Z"}


@pytest.mark.parametrize("case", CASES)
def test_we_send_what_the_cli_sends(repo, case):
    kind, text, command = CASES[case]
    recorded = []

    def record(request):
        recorded.append(request)
        return 500, {}, b"recorded"

    with serving(record) as address:
        run = repo.write({"spec.hcl": text}).execute("nomad", *command.split(), "spec.hcl", env={"NOMAD_ADDR": address})
    assert "recorded" in run.err
    [theirs] = recorded
    binding = Binding("web", *(value for value, flag in zip(BOUND[1::2], BOUND[::2], strict=True) if flag in command))
    spec = read_spec("spec.hcl", text, kind, binding)
    ours = DRIVERS[spec.kind].write(spec, None)
    assert ("PUT", unquote(f"/v1/{ours.path}")) == (theirs.method, unquote(theirs.path.partition("?")[0]))
    assert without_zero_values(ours.body) == without_zero_values(json.loads(theirs.body))
