"""Who may change a job: a claim in the job's own namespace, where every project that could reach it will look."""

from dataclasses import dataclass

from nomad_ci.address import Address
from nomad_ci.digests import digest
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.store import Owner
from nomad_ci.nomad.api import Cluster, Conflict, Place
from nomad_ci.problems import Failure, Problem


@dataclass(frozen=True)
class Claim:
    job: Address
    owner: Owner | None = None
    index: int = 0

    def rival_of(self, us: Owner) -> Owner | None:
        return None if self.owner == us else self.owner

    def lets_stop(self, us: Owner, entry: Entry) -> bool:
        """No claim means that another project took the job and let it go, unless our own stop was cut short."""
        return self.owner == us or (self.owner is None and entry.state == "stopping")


def _location(job: Address) -> tuple[Place, str]:
    return Place(job.region, job.namespace), f"nomad-ci/owners/{digest(job.id)}"


def read_claim(cluster: Cluster, job: Address) -> Claim:
    stored = cluster.variable(*_location(job))
    if not stored:
        return Claim(job)
    return Claim(job, Owner(stored.items.get("project", ""), stored.items.get("env", "")), stored.index)


def take(cluster: Cluster, claim: Claim, us: Owner) -> None:
    if claim.owner != us:
        try:
            items = {"job": claim.job.id, "project": us.project, "env": us.env}
            cluster.put_variable(*_location(claim.job), items, claim.index)
        except Conflict:
            raise Failure(owned_elsewhere(read_claim(cluster, claim.job).owner or Owner("", ""))) from None


def give_up(cluster: Cluster, claim: Claim, us: Owner) -> None:
    if claim.owner == us:
        cluster.delete_variable(*_location(claim.job), claim.index)


def owned_elsewhere(owner: Owner) -> Problem:
    return Problem(
        "owned-elsewhere",
        f"the job belongs to the project `{owner.project}`, environment `{owner.env}`",
        "Give it another ID or namespace, or take it over with `nomad-ci deploy --adopt`.",
    )
