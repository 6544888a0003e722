"""Asking the cluster for what `health.judge` needs."""

from dataclasses import replace

from nomad_ci.core.address import Address
from nomad_ci.nomad import edits, health
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.health import Evidence, Health
from nomad_ci.nomad.job import NomadJob
from nomad_ci.nomad.rollout import newest
from nomad_ci.nomad.scheduling import FirstStep, NodeCount

_PROBE_SUFFIX = "-nomad-ci"


def health_now(cluster: Cluster, address: Address, live: NomadJob) -> Health:
    """Of a live job as it stands, whoever deployed it."""
    evidence = Evidence(live, live.version, counts_earlier_runs=True)
    if not live.shape.is_parent:
        evidence = complete(cluster, address, replace(evidence, evaluations=cluster.evaluations(address)))
    return health.judge(evidence)


def complete(cluster: Cluster, address: Address, evidence: Evidence) -> Evidence:
    """Adds to a job and its evaluations whatever else its kind is judged by."""
    job, version = evidence.job, evidence.version
    if job.shape.is_parent:
        return evidence
    if job.shape.is_one_shot:
        return replace(evidence, allocations=cluster.allocations(address))
    deployments = cluster.deployments(address)
    deployment = newest(deployments, version)
    if not deployment and job.version != version:
        was_stable = any(item.version == version and item.is_stable for item in cluster.versions(address))
        evidence = replace(evidence, was_stable=was_stable)
    is_rolling_out = deployment is not None and deployment.status != "successful"
    if job.shape.is_per_node and not is_rolling_out and not job.is_stopped:
        evidence = replace(evidence, nodes=count_nodes(cluster, address, job))
    allocations = cluster.allocations(address)
    return replace(evidence, deployment=deployment, all_deployments=deployments, allocations=allocations)


def count_nodes(cluster: Cluster, address: Address, job: NomadJob) -> dict[str, NodeCount] | None:
    """Where each group of a system job should run, without the right to read nodes.

    In a dry run with its groups renamed, Nomad makes room by stopping the real ones, and places one on each such node.
    """
    probe = edits.with_groups_renamed(edits.without_bookkeeping(job.data), _PROBE_SUFFIX)
    try:
        dry_run = cluster.dry_run(address, probe, policy_override=False)
    except ClusterError as error:
        if error.problem.code == "unreachable":
            raise
        return None
    counts = {}
    for group in job.groups:
        step = dry_run.annotations.steps.get(group.name + _PROBE_SUFFIX, FirstStep())
        counts[group.name] = NodeCount(step.place, dry_run.placement_failures.get(group.name + _PROBE_SUFFIX))
    return counts
