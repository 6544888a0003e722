"""What a job is serving and how well, apart from what was last tried."""

from dataclasses import dataclass, replace

from nomad_ci.core.address import Address
from nomad_ci.ledger.entry import Entry, Record
from nomad_ci.nomad import evidence, service_checks
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.health import Evidence, Health, judge, up_in
from nomad_ci.nomad.job import NomadJob


@dataclass(frozen=True)
class Serving:
    """`record` is what is running, or what a one-shot job last ran. `last_state` is that of its last attempt."""

    health: str
    record: Record | None = None
    last_state: str | None = None
    is_up: bool = False  # any of its allocations, of whichever version
    trouble: Health | None = None  # what is wrong with it, in words that have not been scrubbed
    unseen: str | None = None  # the checks that its health does not count

    def __str__(self) -> str:
        if not self.is_up:
            return "nothing is serving"
        if not self.record or not self.record.commit:
            return f"serving a version that nomad-ci did not deploy, {self.health}"
        variables = [f"{name}={value}" for name, value in self.record.release.values.items()]
        return f"serving {' '.join([self.record.commit[:7], *variables])}, {self.health}"


def look(cluster: Cluster, address: Address, entry: Entry | None, live: NomadJob | None) -> Serving:
    last_state = entry.state if entry else None
    if entry and entry.latest.is_one_shot:
        return Serving(_of_one_shot(cluster, entry, live), entry.deployed, last_state)
    if not live or live.is_stopped:
        return Serving("stopped" if live else "absent", None, last_state)
    health = evidence.health_now(cluster, address, live)
    if live.shape.is_parent:
        return _of_parent(cluster, address, entry, live, health)
    if not entry:
        return _with_checks(cluster, address, live, health, Serving("", is_up=bool(health.up)))
    return _of_service(cluster, entry, live, health)


def _of_parent(cluster: Cluster, address: Address, entry: Entry | None, live: NomadJob, health: Health) -> Serving:
    serving = Serving(_in_words(health, live), entry.latest if entry else None, entry.state if entry else None)
    if entry and entry.has_failed:
        return replace(serving, health=entry.state)
    child_id = cluster.latest_child(address) if live.shape.is_periodic else None
    child = cluster.job(address._replace(id=child_id)) if child_id else None
    if not child or child.is_stopped or child.create_index < live.job_modify_index:  # that run was of another version
        return serving
    run = evidence.health_now(cluster, address._replace(id=child.id), child)
    return replace(serving, health="failed last run", trouble=run) if run.state == "failed" else serving


def _with_checks(cluster: Cluster, address: Address, live: NomadJob, health: Health, serving: Serving) -> Serving:
    """An allocation that fails a check still runs its version, and is not healthy."""
    failing = service_checks.failing(cluster, address, live, health.up)
    if failing.by_allocation:
        passing = tuple(item for item in health.up if item.id not in failing.by_allocation)
        state = "degraded" if health.state == "healthy" else health.state
        health = replace(health, state=state, summary="", up=passing, causes=(*failing.causes, *health.causes))
    unseen = None
    if any(group.has_checks("consul") for group in live.groups):
        unseen = "those in Consul"
    elif not failing.is_complete:
        unseen = "those on a node that does not answer"
    trouble = health if health.state in ("degraded", "broken", "failed") else None
    return replace(serving, health=_in_words(health, live), trouble=trouble, unseen=unseen)


def _of_one_shot(cluster: Cluster, entry: Entry, live: NomadJob | None) -> str:
    if entry.has_failed:
        return entry.state
    if live and live.is_stopped:
        return "stopped"
    if live and (health := evidence.health_now(cluster, entry.address, live)).state != "unknown":
        return _in_words(health, live)
    # Nomad has forgotten its run, and the ledger has not.
    if entry.has_never_run:
        return "not run"
    if entry.state != "deployed":
        return "unknown" if live else "absent"
    return "unknown" if entry.latest.is_unproven else "succeeded"


def _of_service(cluster: Cluster, entry: Entry, live: NomadJob, health: Health) -> Serving:
    if not entry.attempt and health.state != "failed":
        is_down = health.wanted and not health.up
        serving = Serving("", None if is_down else entry.deployed, entry.state, bool(health.up))
        return _with_checks(cluster, entry.address, live, health, serving)
    found = evidence.complete(cluster, entry.address, Evidence(live, live.version))
    # A failed rollout leaves whatever it had not yet replaced, so here allocations of any version count.
    standing = judge(replace(found, version=0, deployment=None, was_stable=True))
    if health.state == "failed" and standing.up:
        health = standing
    serving = Serving("", _behind(entry, found), _last_state(cluster, entry), bool(standing.up))
    return _with_checks(cluster, entry.address, live, health, serving)


def _behind(entry: Entry, found: Evidence) -> Record | None:
    """The record that the allocations which are up belong to. While any are of an earlier version, that one serves."""
    tried = entry.latest.registration
    versions = {item.job_version for group in found.job.groups for item in up_in(group, found.allocations)}
    if not versions:
        return None
    if tried and versions == {tried.version}:
        return entry.latest
    return entry.deployed


def _last_state(cluster: Cluster, entry: Entry) -> str:
    """The ledger does not learn that someone has failed a rollout until the next deploy."""
    tried = entry.latest.registration
    if entry.is_under_way and tried:
        for deployment in cluster.deployments(entry.address):
            if deployment.job_version == tried.version and deployment.status == "failed":
                return "failed"
    return entry.state


def _in_words(health: Health, live: NomadJob) -> str:
    match health.state:
        case "healthy":
            return f"healthy ({len(health.up)}/{health.wanted})"
        case "degraded" | "broken":
            return f"degraded ({len(health.up)}/{health.wanted})"
        case "registered":
            return "scheduled" if live.shape.is_periodic else "ready"
        case "in_progress":
            return "running" if live.shape.is_one_shot else "deploying"
    return health.state.replace("_", " ")
