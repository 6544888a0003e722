"""The first ledger of an environment: entries that describe the cluster as it is, so that nothing restarts."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass, replace

from nomad_ci import order
from nomad_ci.ledger.claims import Claim, read_claim
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.store import Owner
from nomad_ci.nomad import specs
from nomad_ci.nomad.api import Cluster
from nomad_ci.nomad.binary import Binary, JobData
from nomad_ci.plan import drift, examine
from nomad_ci.plan.decide import Want
from nomad_ci.plan.roster import Roster
from nomad_ci.plan.survey import Origin, describe
from nomad_ci.problems import Failure
from nomad_ci.render.rendering import Rendering
from nomad_ci.render.target import Target


@dataclass(frozen=True)
class Adoptee:
    entry: Entry
    claim: Claim


def assumed_entry(roster: Roster, target: Target, head: Roster, origin: Origin) -> Entry:
    """The entry that the job would have if it had been deployed from this roster's commit. Needs no cluster."""
    want = Want(target.fingerprint, target.supplied, roster.run_key(target, {}, origin.commit))
    # A job that is already gone from HEAD was never ours, and the lack of a repository holds its stop.
    repository = origin.repository if target.address in head.by_address else ""
    entry = describe(None, target, want, Origin(roster.snapshot.tree.commit or origin.commit, repository))
    return replace(entry, state="deployed", was_healthy=True)


def with_live(entry: Entry, live: JobData) -> Entry:
    position = {"version": live["Version"], "created": live["CreateIndex"], "index": live["JobModifyIndex"]}
    return replace(entry, live=drift.live_digests(live), **position)


class Adopter:
    def __init__(
        self, cluster: Cluster, binary: Binary, us: Owner, head: Roster, origin: Origin, *, takes_over: bool
    ) -> None:
        self._cluster, self._binary, self._us, self._head, self._origin = cluster, binary, us, head, origin
        self._takes_over = takes_over

    def from_base(self, base: Roster, jobspecs: Collection[str]) -> list[Adoptee]:
        """Takes the base commit for what was last deployed. Its differences from HEAD then deploy as usual."""

        def adopt(target: Target) -> Adoptee | None:
            live = self._cluster.job(target.address)
            is_gone = target.address not in self._head.by_address and target.job.jobspec not in self._head.unreadable
            if is_gone and (not live or live["Stop"]):
                return None
            return self._adopt(base, target, live, leaves_running_alone=True)

        return [item for item in order.side_by_side(adopt, [base.targets[path] for path in jobspecs]) if item]

    def from_cluster(self, jobspecs: Collection[str], *, is_whole: bool) -> list[Adoptee] | None:
        """Adopts what is not running; running jobs are then brought in line. None: the cluster is a fresh one."""
        targets = [self._head.targets[path] for path in jobspecs]
        live = order.side_by_side(lambda target: self._cluster.job(target.address), targets)
        if is_whole and not any(live):
            return None
        pairs = zip(targets, live, strict=True)
        found = order.side_by_side(lambda pair: self._adopt(self._head, *pair, leaves_running_alone=False), pairs)
        return [item for item in found if item]

    def _adopt(
        self, roster: Roster, target: Target, live: JobData | None, *, leaves_running_alone: bool
    ) -> Adoptee | None:
        entry = replace(
            assumed_entry(roster, target, self._head, self._origin), shape=specs.shape_of(live) if live else ""
        )
        is_running = live is not None and not live["Stop"]
        if is_running and not leaves_running_alone and not specs.is_one_shot(entry.shape):
            return None
        claim = read_claim(self._cluster, target.address)
        if claim.rival_of(self._us) and not self._takes_over:
            return None
        rendering = Rendering(target, self._binary)
        with contextlib.suppress(Failure):  # a job that is left as it is need not render
            shape = specs.shape_of(rendering.real)
            entry = replace(entry, shape=shape, spec=rendering.spec, public_spec=rendering.public_spec)
        if live:
            entry = with_live(entry, live)
            if entry.spec and is_running and not examine.matches_live(self._cluster, rendering, live):
                entry = replace(entry, live=drift.ADOPTED_DIFFERENT)
        if not specs.is_one_shot(entry.shape):
            if not is_running:
                entry = replace(entry, state="dormant")
            elif target.flags:  # a --var is this run's request, not what was deployed before
                entry = replace(entry, fingerprint="", spec="", live={}, inputs=_without_flags(entry, target))
        return Adoptee(entry, claim)


def _without_flags(entry: Entry, target: Target) -> dict[str, str]:
    return {name: value for name, value in entry.inputs.items() if name.removeprefix("vars.") not in target.flags}


def unknown_to(base: Roster, head: Roster) -> list[str]:
    """Jobs of HEAD about which the base says nothing, since it could not read them."""
    return [
        path
        for path, target in head.targets.items()
        if path in base.unreadable and target.address not in base.by_address
    ]
