"""What jobs need beside themselves: volumes, namespaces, node pools and ACL policies. One module for each kind."""

from nomad_ci.core.address import Kind
from nomad_ci.resources import acl_policy, csi_volume, host_volume, namespace, node_pool
from nomad_ci.resources.protocol import Driver

# In the order in which they are tried on a file of unknown kind: a namespace's spec is the least telling.
DRIVERS: dict[Kind, Driver] = {
    "csi_volume": csi_volume,
    "host_volume": host_volume,
    "acl_policy": acl_policy,
    "node_pool": node_pool,
    "namespace": namespace,
}
