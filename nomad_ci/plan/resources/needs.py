"""What has to wait for what, inferred from the specs and the jobs. Pure."""

from collections.abc import Iterator, Mapping

from nomad_ci.core.address import Address
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan.resources.targets import ResourceTarget, ResourceTargets

Graph = Mapping[Address, tuple[Address, ...]]


def with_resources(jobs: Graph, rendered: Mapping[Address, NomadJob | None], resources: ResourceTargets) -> Graph:
    """`rendered` has the jobs that this run looks at, each as far as it could be rendered."""
    graph = {node: tuple(_places_of(target, resources)) for node, target in resources.items()}
    for address, others in jobs.items():
        graph[address] = others
        if address in rendered:
            needed = [node for node, target in resources.items() if _needs(address, rendered[address], target)]
            graph[address] += tuple(needed)
    for node, target in resources.items():
        for address, job in rendered.items():
            # A plugin's own job may wait for the volume, as when it keeps its state there.
            if job and _serves(address, job, target) and not _waits_for(graph, address, node):
                graph[node] += (address,)
    return graph


def _places_of(target: ResourceTarget, resources: ResourceTargets) -> Iterator[Address]:
    """The namespace and node pool that a resource is in."""
    if target.resource.problems:
        return
    wanted = {*target.spec.needs, ("namespace", target.address.namespace)}
    yield from (node for node, other in resources.items() if (other.address.kind, other.address.id) in wanted)


def _needs(address: Address, job: NomadJob | None, target: ResourceTarget) -> bool:
    resource = target.address
    match resource.kind:
        case "namespace":
            return resource.id == address.namespace
        case "node_pool":
            return job is not None and resource.id == job.node_pool
        case "acl_policy":
            return target.resource.namespace == address.namespace and target.resource.job in ("", address.id)
        case "csi_volume" | "host_volume":
            if not job or (resource.region, resource.namespace) != (address.region, address.namespace):
                return False
            return any(is_mounted(resource, job, group.name) for group in job.groups)
        case "job" | "jobspec" | "spec":
            return False


def is_mounted(volume: Address, job: NomadJob, group_name: str) -> bool:
    requests = [request for group in job.groups if group.name == group_name for request in group.volumes.values()]
    return any(f"{request.type or 'host'}_volume" == volume.kind and request.mounts(volume.id) for request in requests)


def _serves(address: Address, job: NomadJob, target: ResourceTarget) -> bool:
    """Whether the job runs the plugin of this CSI volume."""
    if target.node.kind != "csi_volume" or address.region != target.address.region:
        return False
    return any(task.csi_plugin and task.csi_plugin.get("ID") == target.spec.csi_plugin for task in job.tasks)


def _waits_for(graph: Graph, start: Address, goal: Address) -> bool:
    seen, pending = set(), [start]
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            pending += graph[node]
    return goal in seen
