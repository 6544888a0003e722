"""Entries for jobs that were there before the ledger. They describe the cluster as it is, so that nothing restarts."""

import contextlib
import dataclasses
from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from nomad_ci.core import order
from nomad_ci.core.address import Address
from nomad_ci.core.problems import Failure
from nomad_ci.ledger import claims, digests, transitions
from nomad_ci.ledger.entry import Entries, Entry, Record
from nomad_ci.ledger.owner import Claim
from nomad_ci.ledger.store import Ledger
from nomad_ci.nomad import evidence
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan.ancestry import Ancestry
from nomad_ci.plan.inventory import Inventory, take_inventory
from nomad_ci.plan.jobs import matching
from nomad_ci.plan.jobs.comparison import Comparison
from nomad_ci.plan.jobs.settings import with_settings
from nomad_ci.plan.model import Adoptee
from nomad_ci.plan.origin import Origin
from nomad_ci.plan.run import Run
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.target import JobTarget


class Adoption(NamedTuple):
    """The jobs to adopt now, and the keys of those to adopt once they are within reach."""

    adoptees: list[Adoptee]
    postponed: list[str]
    is_news: bool = True  # otherwise they are only taken to have been deployed before


def assumed_entries(run: Run, inventory: Inventory) -> dict[Address, Entry]:
    """The ledger that a deploy of this inventory would have left, as far as can be told without a cluster."""
    comparison = Comparison(run, inventory, {}, Ancestry(run, None, fetches=False))
    return {
        address: transitions.adopted(with_settings(None, target, run), comparison.wanted(target))
        for address, target in inventory.targets.items()
    }


def assumed_adoption(run: Run, base: Inventory | None) -> Adoption:
    """Without a cluster, the base counts as deployed by us. Only a new lock shows that this is the first deploy."""
    if not base:
        return Adoption([], [])
    at_base = dataclasses.replace(run, origin=Origin(run.workspace.repository, base.snapshot.tree.commit or ""))
    adoptees = [Adoptee(entry, Claim(address)) for address, entry in assumed_entries(at_base, base).items()]
    has_new_lock = base.snapshot.tree.read_lock() is None and run.head.tree.read_lock() is not None
    return Adoption(adoptees, [], is_news=has_new_lock)


class Adopter:
    """Works out what one run adopts. It reads the cluster, and writes nothing."""

    def __init__(self, run: Run, ledger: Ledger, head: Inventory, entries: Entries) -> None:
        self._entries = entries
        self._run, self._ledger, self._cluster, self._head = run, ledger, ledger.cluster, head
        self._live: dict[Address, NomadJob | None] = {}  # all that have been looked up

    def adopt(self) -> Adoption:
        if self._ledger.header:
            return self._adopt_postponed(self._ledger.header.unadopted)
        if self._run.base:
            base = take_inventory(self._run.base, self._run.env, self._run.runtime, {})
            return self._adopt_base(base)
        return self._adopt_cluster()

    def _adopt_postponed(self, keys: Collection[str]) -> Adoption:
        targets = [self._head.by_key[key] for key in keys if key in self._head.by_key]
        return Adoption(self._idle(self._look_up(targets)), self._out_of_reach(keys))

    def _adopt_base(self, base: Inventory) -> Adoption:
        """Takes the base commit for what was last deployed. Its differences from HEAD then deploy as usual."""
        head = self._head
        looked_up = self._look_up(list(base.targets.values()))
        adoptees = self._adopt_each(base, [pair for pair in looked_up if not self._has_left_no_trace(*pair)])
        # The base says nothing about a jobspec that it could not read.
        mended = [target for target in head.targets.values() if target.key in base.unreadable]
        adoptees += self._idle(self._look_up([target for target in mended if target.address not in base.targets]))
        in_both = [target.key for address, target in head.targets.items() if address in base.targets]
        return Adoption(adoptees, self._out_of_reach([*base.unreadable, *in_both]))

    def _adopt_cluster(self) -> Adoption:
        head = self._head
        looked_up = self._look_up(list(head.targets.values()))
        has_been_used = bool(self._entries) or any(live for _, live in looked_up)
        if looked_up and not has_been_used:
            return Adoption([], [])
        outages = [self._cluster.outage_of(region) for region in sorted({address.region for address in head.targets})]
        if outages and all(outages):  # nothing shows whether the cluster is a fresh one
            raise Failure(*filter(None, outages))
        return Adoption(self._idle(looked_up), self._out_of_reach([*head.unreadable, *head.by_key]))

    def _out_of_reach(self, keys: Collection[str]) -> list[str]:
        """Those that cannot be read, or whose region is down."""
        found = []
        for key in dict.fromkeys(keys):
            target = self._head.by_key.get(key)
            if key in self._head.unreadable or (target and self._cluster.outage_of(target.address.region)):
                found.append(key)
        return found

    def _look_up(self, targets: list[JobTarget]) -> list[tuple[JobTarget, NomadJob | None]]:
        """Each that has no entry and is within reach, with its live job."""
        unknown = [target for target in targets if target.address not in self._entries]
        reachable = [target for target in unknown if not self._cluster.outage_of(target.address.region)]
        found = order.side_by_side(lambda target: (target, self._cluster.job(target.address)), reachable)
        self._live |= {target.address: live for target, live in found}
        return found

    def _has_left_no_trace(self, target: JobTarget, live: NomadJob | None) -> bool:
        is_in_head = target.address in self._head.targets or target.key in self._head.unreadable
        return not is_in_head and not _is_running(live)

    def _idle(self, looked_up: list[tuple[JobTarget, NomadJob | None]]) -> list[Adoptee]:
        """Adopts one-shot jobs, and what is not running. The rest are left to be brought in line with HEAD."""
        return self._adopt_each(self._head, [(target, live) for target, live in looked_up if not _is_serving(live)])

    def _adopt_each(self, inventory: Inventory, looked_up: list[tuple[JobTarget, NomadJob | None]]) -> list[Adoptee]:
        if not looked_up:
            return []
        assumed = assumed_entries(self._run, inventory)
        unstarted = self._unstarted(inventory)

        def adopt(pair: tuple[JobTarget, NomadJob | None]) -> Adoptee | None:
            target, live = pair
            claim = claims.read(self._cluster, target.address)
            takes_over = self._run.options.adopt and target.address in self._head.targets
            if claim.rival_of(self._ledger.owner) and not takes_over:
                return None
            entry = self._entry(assumed[target.address].latest, target, live)
            if entry.latest.is_one_shot and target.address in unstarted:
                entry = transitions.adopted_dormant(entry, entry.latest)
            return Adoptee(entry, claim)

        return [adoptee for adoptee in order.side_by_side(adopt, looked_up) if adoptee]

    def _unstarted(self, inventory: Inventory) -> set[Address]:
        """The jobs that cannot have run and been collected since, for lack of any trace.

        On a cluster that has none of the jobs, that is all of them. Otherwise it is each absent job that only absent
        services depend on.
        """
        absent = {address for address, live in self._live.items() if not live}
        if not self._entries and absent == self._live.keys():
            return absent
        followers: dict[Address, list[Address]] = {}
        for address, target in inventory.targets.items():
            if not target.job.apparent_shape.is_one_shot:
                for earlier in inventory.prerequisites[address]:
                    followers.setdefault(earlier, []).append(address)
        return {address for address in absent & followers.keys() if absent.issuperset(followers[address])}

    def _entry(self, assumed: Record, target: JobTarget, live: NomadJob | None) -> Entry:
        entry = with_settings(None, target, self._run)
        if target.address not in self._head.targets:
            entry = replace(entry, repository="")  # it was never ours, and the lack of a repository holds its stop
        record = self._record(assumed, target, live)
        if record.is_one_shot:
            return transitions.adopted(entry, with_proof(self._cluster, target.address, record, live))
        if not _is_running(live):
            return transitions.adopted_dormant(entry, record)
        if target.overrides:
            return transitions.adopted(entry, _before_overrides(record, target))
        return transitions.adopted(entry, record)

    def _record(self, record: Record, target: JobTarget, live: NomadJob | None) -> Record:
        if live:
            record = replace(
                record, shape=live.shape, registration=digests.registration_of(live, target.options.preserve_meta)
            )
        rendered = Rendered(target, self._run.binary)
        record = replace(record, secrets=rendered.secrets_digest)
        with contextlib.suppress(Failure):  # a job that is left as it is need not render
            record = replace(record, shape=rendered.job.shape, spec=rendered.spec, public_spec=rendered.public_spec)
        if live and _is_running(live) and record.spec and not matching.matches_live(self._cluster, rendered, live):
            different = replace(
                digests.registration_of(live, target.options.preserve_meta), digests={}, differed_at_adoption=True
            )
            record = replace(record, registration=different)
        return record


def with_proof(cluster: Cluster, address: Address, record: Record, live: NomadJob | None) -> Record:
    """A one-shot job's record, marked unless Nomad shows that the job ran to its end."""
    has_run = live is not None and evidence.health_now(cluster, address, live).state == "succeeded"
    return replace(record, is_unproven=not has_run)


def _is_running(live: NomadJob | None) -> bool:
    return live is not None and not live.is_stopped


def _is_serving(live: NomadJob | None) -> bool:
    return live is not None and not live.is_stopped and not live.shape.is_one_shot


def _before_overrides(record: Record, target: JobTarget) -> Record:
    """A --var is this run's own, and not what was deployed before."""
    inputs = {
        name: value for name, value in record.inputs.items() if name.removeprefix("vars.") not in target.overrides
    }
    return replace(record, fingerprint="", inputs=inputs, spec=None, release=replace(record.release, vars={}))
