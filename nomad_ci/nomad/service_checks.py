"""The results of Nomad's own service checks. Only each allocation's node has them, and Consul keeps its own."""

from collections.abc import Iterable
from typing import NamedTuple

from nomad_ci.core.address import Address
from nomad_ci.nomad.allocation import Allocation, CheckResult
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.job import NomadJob


class Failing(NamedTuple):
    """The checks that fail, by allocation. Without `is_complete`, a node did not answer."""

    by_allocation: dict[str, list[CheckResult]]
    is_complete: bool = True

    @property
    def causes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(str(check) for checks in self.by_allocation.values() for check in checks))


def failing(cluster: Cluster, address: Address, job: NomadJob, allocations: Iterable[Allocation]) -> Failing:
    """A job that has no such checks takes no request."""
    groups = {group.name for group in job.groups if group.has_checks("nomad")}
    found, is_complete = {}, True
    for allocation in allocations:
        if allocation.task_group not in groups:
            continue
        try:
            results = cluster.check_results(address, allocation.id)
        except ClusterError:
            is_complete = False
            continue
        if failed := [result for result in results if result.is_failing]:
            found[allocation.id] = failed
    return Failing(found, is_complete)
