"""Claims in the cluster. Each is in its job's own namespace, where every project that could reach the job will look."""

from nomad_ci.core.address import Address
from nomad_ci.core.digests import digest
from nomad_ci.core.hints import Commands
from nomad_ci.core.problems import Failure
from nomad_ci.ledger.owner import Claim, Owner, owned_elsewhere
from nomad_ci.nomad.api import Place
from nomad_ci.nomad.cluster import Cluster, Conflict

FOLDER = "nomad-ci/owners"


def path_of(job: Address) -> str:
    name = digest([job.kind, job.id]) if job.is_resource else digest(job.id)
    return f"{FOLDER}/{name}"


def _location(job: Address) -> tuple[Place, str]:
    return Place(job.region, job.namespace), path_of(job)


def read_for_resource(cluster: Cluster, resource: Address) -> Claim:
    """One that is in no namespace has its claim in `default`, the one place where all projects will look."""
    return read(cluster, resource._replace(namespace=resource.namespace or "default"))


def read(cluster: Cluster, job: Address) -> Claim:
    stored = cluster.variable(*_location(job))
    if not stored:
        return Claim(job)
    return Claim(job, Owner(stored.items.get("project", ""), stored.items.get("env", "")), stored.index)


def refuse_if_anothers(cluster: Cluster, job: Address, us: Owner, commands: Commands) -> None:
    if rival := read(cluster, job).rival_of(us):
        raise Failure(owned_elsewhere(rival, commands))


def take(cluster: Cluster, claim: Claim, us: Owner, commands: Commands) -> None:
    if claim.owner == us:
        return
    items = {claim.job.kind: claim.job.id, "project": us.project, "env": us.env}
    try:
        cluster.put_variable(*_location(claim.job), items, claim.index)
    except Conflict:
        winner = read(cluster, claim.job).owner or Owner("", "")
        raise Failure(owned_elsewhere(winner, commands, claim.job.kind)) from None


def give_up(cluster: Cluster, claim: Claim) -> None:
    cluster.delete_variable(*_location(claim.job), claim.index)
