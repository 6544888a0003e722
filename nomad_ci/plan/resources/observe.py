"""Looking at each resource in the cluster, and arriving at its change."""

from dataclasses import dataclass, replace

from nomad_ci import order
from nomad_ci.address import Address
from nomad_ci.ledger import claims, transitions
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.holds import HoldList
from nomad_ci.ledger.owner import Claim
from nomad_ci.ledger.store import Ledger
from nomad_ci.nomad.resource_api import ResourceApi
from nomad_ci.plan.ancestry import Ancestry
from nomad_ci.plan.inventory import Entries
from nomad_ci.plan.model import Provision, Release
from nomad_ci.plan.request import Request, Switches
from nomad_ci.plan.resources.decide import Situation, decide
from nomad_ci.plan.resources.targets import ResourceTarget, ResourceTargets, take_resources
from nomad_ci.problems import Failure, Problem, warning


@dataclass(frozen=True)
class Sight:
    """A change, with what was seen when it was decided. `blindness` is why the token could see nothing."""

    provision: Provision
    situation: Situation
    claim: Claim | None = None
    blindness: Problem | None = None


class ResourceObserver:
    """Reads, decides, and writes nothing. Without a ledger it takes the base to be what the cluster has.

    One that `serves_plan` makes do without what its token may not read.
    """

    def __init__(self, request: Request, ledger: Ledger | None, ancestry: Ancestry, *, serves_plan: bool) -> None:
        self._request, self._ledger, self._ancestry, self._serves_plan = request, ledger, ancestry, serves_plan
        is_first_deploy = ledger is not None and not ledger.header
        self.at_base: ResourceTargets = {}
        if request.base and (serves_plan or is_first_deploy):
            self.at_base = take_resources(request.base, request.env, request.runtime, {})
        self.entries: Entries = ledger.resources if ledger else _assumed_entries(self.at_base)
        self.targets = take_resources(request.head, request.env, request.runtime, self.entries)
        self._inheritance = _assumed_entries(self.at_base) if is_first_deploy else {}
        self.inherited: dict[Address, Entry] = {}  # what a first deploy takes from the base, and must record
        self._unseen_namespaces: dict[str, Problem] = {}

    def look_at_all(self, *, assumes_new: bool = False) -> dict[Address, Sight]:
        """There are few, so each run looks at each. That is how it knows that a volume has vanished.

        With `assumes_new`, a new namespace that the token cannot see is taken not to exist.
        """
        namespaces = [target for node, target in self.targets.items() if node.kind == "namespace"]
        others = [target for node, target in self.targets.items() if node.kind != "namespace"]
        sights = order.side_by_side(self.look_at, namespaces)
        if self._ledger and self._serves_plan:
            in_use = {address.namespace for address in (*self._ledger.entries, *self.entries)}
            for sight in filter(_is_yet_to_exist, sights):
                name = sight.provision.address.id
                if name in (*in_use, self._ledger.place.namespace) or (sight.blindness and not assumes_new):
                    continue
                self._ledger.cluster.future_namespaces.add(name)
                if sight.blindness:
                    self._unseen_namespaces[name] = sight.blindness
        sights += order.side_by_side(self.look_at, others)
        return {sight.provision.address: sight for sight in sights}

    def releases(self) -> list[Release]:
        """A spec that cannot be read has not been removed, and one that tells nothing could be any."""
        if self._request.named or any(target.address.kind == "spec" for target in self.targets.values()):
            return []
        addresses = {target.address for target in self.targets.values()}
        unreadable = {target.path for target in self.targets.values() if target.resource.problems}
        gone = [entry for address, entry in sorted(self.entries.items()) if address not in addresses]
        return [Release(entry) for entry in gone if entry.jobspec not in unreadable and not self._is_ahead(entry)]

    def look_at(self, target: ResourceTarget) -> Sight:
        entry = self.entries.get(target.address)
        switches = self._request.switches if self._request.covers(target.path) else Switches()
        is_named = target.path in self._request.named
        unseen = Situation(target, entry if entry and entry.is_known else None, switches, is_named)
        if target.address.kind == "acl_policy":
            unseen = replace(unseen, replaced_jobs=self._replaced_jobs(target))
        if target.resource.problems:
            return Sight(Provision(target.node, "fail", problems=target.resource.problems), unseen)
        if entry and self._is_ahead(entry):
            message = f"it was left alone: it has been deployed from a later commit, {entry.named_at[:7]}"
            hint = f"Deploy from that commit, or go back with {target.commands.line('deploy', '--allow-rollback')}."
            return Sight(Provision(target.node, "hold", problems=(warning("old-commit", message, hint),)), unseen)
        if not self._ledger:
            return Sight(decide(unseen, HoldList()), unseen)
        if blindness := self._unseen_namespaces.get(target.address.namespace):
            return self._decided(self._ledger, unseen, blindness=blindness)
        try:
            return self._look_in(self._ledger, unseen)
        except Failure as error:
            if self._serves_plan and self._ledger.cluster.is_down(error, target.address):
                raise
            problem = error.problems[0]
            has_work = unseen.is_repaired_by_name or (unseen.is_edited and not unseen.opens_to_a_namespace)
            if problem.code == "forbidden" and (self._serves_plan or not has_work):
                return self._decided(self._ledger, unseen, blindness=problem)
            return Sight(Provision(target.node, "fail", problems=error.problems), unseen)

    def _replaced_jobs(self, policy: ResourceTarget) -> tuple[Address, ...]:
        """The policy's own job is among them, since its group or task may be renamed."""
        if not self._ledger:
            return ()
        request = self._request
        jobs = [job for job in request.head.lock.jobs if job.env == request.env]
        staying = {(job.namespace or request.runtime.namespace, job.id) for job in jobs}
        staying = {job for job in staying if job != (policy.resource.namespace, policy.resource.job)}
        entries = list(self._ledger.entries.values())  # a deploy's other threads add to them
        return tuple(
            entry.address for entry in entries if entry.is_known and (entry.namespace, entry.id) not in staying
        )

    def _look_in(self, ledger: Ledger, unseen: Situation) -> Sight:
        target, entry = unseen.target, unseen.entry
        if outage := ledger.cluster.outage_of(target.address.region):
            raise Failure(outage)
        nomad_id = entry.deployed.nomad_id if entry and entry.deployed else ""
        live = target.driver.look(ResourceApi(ledger.cluster, target.address), target.address, target.spec, nomad_id)
        claim = claims.read_for_resource(ledger.cluster, target.address)
        rival, project = claim.rival_of(ledger.owner), ledger.owner.project
        # A resource is claimed before it is created, and an adopted one only after.
        was_made_by_us = live is not None and not rival and 0 < claim.index < live.data["CreateIndex"]
        situation = replace(
            unseen, live=live, is_seen=True, rival=rival, project=project, was_made_by_us=was_made_by_us
        )
        return self._decided(ledger, situation, claim)

    def _decided(
        self, ledger: Ledger, situation: Situation, claim: Claim | None = None, blindness: Problem | None = None
    ) -> Sight:
        if entry := self._from_the_base(situation):
            self.inherited[entry.address] = entry
            situation = replace(situation, entry=entry)
        for pause in ledger.holds.current.pauses:
            is_of_its_kind = pause.address is not None and pause.address.kind == situation.target.address.kind
            if is_of_its_kind and not any(pause.covers(other.address, other.path) for other in self.targets.values()):
                situation = replace(situation, vanished_pause=pause)
        return Sight(decide(situation, ledger.holds.current), situation, claim, blindness)

    def _from_the_base(self, situation: Situation) -> Entry | None:
        """As with jobs, a first deploy applies what has changed since its base, and makes nothing that was absent."""
        assumed = self._inheritance.get(situation.target.address)
        if not assumed or situation.entry or situation.rival:
            return None
        if situation.is_seen and not situation.live:
            return transitions.adopted_dormant(assumed, assumed.latest)
        return assumed if replace(situation, entry=assumed).is_edited else None

    def _is_ahead(self, entry: Entry) -> bool:
        return not self._request.switches.allow_rollback and self._ancestry.is_ahead(entry)


def _is_yet_to_exist(sight: Sight) -> bool:
    return not sight.situation.exists and sight.provision.action != "fail"


def _assumed_entries(base: ResourceTargets) -> Entries:
    return {
        node: transitions.adopted(transitions.first_seen(node, target.path), target.record)
        for node, target in base.items()
        if not target.resource.problems
    }
