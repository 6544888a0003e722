"""Building the plan, for `plan` and `deploy` alike. It reads the cluster and changes nothing."""

from dataclasses import replace

from nomad_ci import order
from nomad_ci.address import Address
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.formats import Header
from nomad_ci.ledger.holds import HoldList
from nomad_ci.ledger.store import Ledger
from nomad_ci.plan import ports, recovery, removals, settings, undoing, walk
from nomad_ci.plan.adoption import Adopter, Adoption, assumed_entries
from nomad_ci.plan.ancestry import Ancestry
from nomad_ci.plan.baseline import Baseline
from nomad_ci.plan.comparison import Comparison
from nomad_ci.plan.inventory import take_inventory
from nomad_ci.plan.model import Change, Groundwork, Obstacle, Plan, PortClash, Removal, Update
from nomad_ci.plan.observe import Observer
from nomad_ci.plan.origin import Origin
from nomad_ci.plan.request import Request
from nomad_ci.plan.resources import needs
from nomad_ci.plan.resources.observe import ResourceObserver, Sight
from nomad_ci.problems import Failure, Problem

WORKERS = 6


class Planner:
    """Two steps: making one works out the groundwork, and `plan` then looks at each job.

    A `baseline` says that the plan is for review. It may then lack secrets, or even a ledger.
    """

    def __init__(self, request: Request, ledger: Ledger | None, baseline: Baseline | None = None) -> None:
        self._request, self._ledger, self._baseline = request, ledger, baseline
        self.ancestry = Ancestry(request, ledger.header if ledger else None, fetches=baseline is None)
        self.entries = dict(ledger.entries) if ledger else {}  # as they are once the groundwork is written
        self._named_at = {address: entry.named_at for address, entry in self.entries.items() if entry.named_at}
        settled = self._take_in(self._settle())
        self.inventory = take_inventory(request.head, request.env, request.runtime, self.entries)
        self.resources = ResourceObserver(request, ledger, self.ancestry, serves_plan=baseline is not None)
        self.sights = self.resources.look_at_all(assumes_new=True)  # before jobs, whose namespace may be new
        adoption = self._adopt()
        self._take_in([adoptee.entry for adoptee in adoption.adoptees])
        self.comparison = Comparison(request, self.inventory, self.entries, self.ancestry)
        changed = self._take_in(settings.changed_settings(self.comparison))
        inherited = tuple(self.resources.inherited.values())
        self.groundwork = Groundwork(settled, tuple(adoption.adoptees), self._header(adoption), changed, inherited)
        self.observer = Observer(self.comparison, ledger, baseline)

    def plan(self) -> Plan:
        inventory = self.inventory
        candidates = self._candidates()
        updates: dict[Address, Update] = {}
        obstacles = {
            inventory.address_of(key): walk.blocking(job.id, "cannot be read")
            for key, job in inventory.unreadable.items()
        }

        def look_at(address: Address) -> None:
            if address not in candidates:
                return
            target = inventory.targets[address]
            if self._request.covers(target.key):
                updates[address] = update = self.observer.look_at(self.observer.render(target)).update
                if update.decision.is_new_spec:
                    self.comparison.expect(address, update.wanted.revision)
            elif obstacle := self._left_out(address):
                obstacles[address] = obstacle

        # In order, since a job's new spec can trigger the jobs after it.
        order.in_order(look_at, inventory.prerequisites, candidates, WORKERS)
        found = order.side_by_side(self._with_claim, removals.guarded(self.comparison))
        if self._ledger:
            found = [removals.unless_paused(item, inventory, self._ledger.holds.current) for item in found]
        clashes = self._clashes(updates, found)
        stopping = {removal.address for removal in found if removal.stops and self._request.switches.allow_removals}
        for address, clash in list(clashes.items()):
            if not stopping.issuperset(clash.holders):
                obstacles[address] = walk.waiting_for_port(clashes.pop(address), inventory.commands())
        changes: dict[Address, Change] = {**updates, **{removal.address: removal for removal in found}}
        for node, sight in self.sights.items():
            if self._request.covers(sight.situation.target.path):
                changes[node] = sight.provision
            elif obstacle := self._resource_left_out(sight):
                obstacles[node] = obstacle
        changes |= {release.entry.address: release for release in self.resources.releases()}
        unreadable = tuple(inventory.unreadable.values())
        return Plan(
            self.groundwork,
            changes,
            unreadable,
            self._prerequisites(updates),
            obstacles,
            clashes,
            self._warnings(updates),
        )

    def _warnings(self, updates: dict[Address, Update]) -> dict[Address, tuple[Problem, ...]]:
        holds = self._ledger.holds.current if self._ledger else HoldList()
        return {
            address: tuple(
                undoing.warnings(self.comparison, update, self._named_at.get(address, ""), holds.pin_of(address))
            )
            for address, update in updates.items()
        }

    def _prerequisites(self, updates: dict[Address, Update]) -> needs.Graph:
        if not self.resources.targets:
            return self.inventory.prerequisites
        looked_at = [address for address, update in updates.items() if update.decision.action != "nothing"]
        jobs = order.side_by_side(
            self.observer.apparent_job, [self.inventory.targets[address] for address in looked_at]
        )
        rendered = dict(zip(looked_at, jobs, strict=True))
        return needs.with_resources(self.inventory.prerequisites, rendered, self.resources.targets)

    def _resource_left_out(self, sight: Sight) -> Obstacle | None:
        provision = sight.provision
        is_behind = provision.writes or provision.holds_up_jobs or provision.action == "fail"
        if self._request.switches.force or not is_behind:
            return None
        return walk.blocking(sight.situation.target.path, "is not up to date and was not named")

    def _clashes(self, updates: dict[Address, Update], found: list[Removal]) -> dict[Address, PortClash]:
        if not self._ledger:
            return {}
        with_targets = ((update, self.inventory.targets[address]) for address, update in updates.items())
        return ports.clashes(self._ledger.cluster, self.observer, with_targets, found)

    def _take_in(self, entries: list[Entry]) -> tuple[Entry, ...]:
        self.entries |= {entry.address: entry for entry in entries}
        return tuple(entries)

    def _settle(self) -> list[Entry]:
        if not self._ledger:
            return []
        everything = list(self.entries.values())
        cluster = self._ledger.cluster
        in_doubt = [entry for entry in everything if entry.is_in_doubt and not cluster.outage_of(entry.region)]
        return [recovery.settle(cluster, entry, everything) for entry in in_doubt]

    def _adopt(self) -> Adoption:
        request, ledger = self._request, self._ledger
        base = self._baseline.base if self._baseline else None
        if not ledger:
            if base:  # offline, the base counts as deployed by us
                at_base = Origin(request.workspace.repository, base.snapshot.tree.commit or "")
                self.entries |= assumed_entries(replace(request, origin=at_base), base)
            return Adoption([], [])
        return Adopter(request, ledger, self.inventory).adopt()

    def _header(self, adoption: Adoption) -> Header:
        postponed = tuple(adoption.postponed)
        if not self._request.named:
            return Header(self._request.origin.commit, postponed, self.ancestry.going_back_from)
        last = self._ledger.header if self._ledger else None  # the other jobs stay where they were
        return replace(last or Header(), unadopted=postponed)

    def _candidates(self) -> set[Address]:
        targets = self.inventory.targets.values()
        if self._baseline:
            also = {target.address for target in targets if target.key in self._baseline.under_review}
        else:
            also = {target.address for target in targets if target.absent}  # a deploy must not overlook these
        if self._ledger:
            also |= {pin.address for pin in self._ledger.holds.current.pins} & self.inventory.targets.keys()
        return self.comparison.worth_a_look() | also

    def _left_out(self, address: Address) -> Obstacle | None:
        """Naming a job does not let it past one that it depends on."""
        if self._request.switches.force or not self.comparison.is_behind(self.inventory.targets[address]):
            return None
        return walk.blocking(address.id, "is not up to date and was not named")

    def _with_claim(self, removal: Removal) -> Removal:
        if removal.action != "stop" or not self._ledger or not self._ledger.header:  # adoption will make the claims
            return removal
        try:
            return self.observer.look_at_removal(removal)[0]
        except Failure:
            if self._baseline and not self._ledger.cluster.outage_of(removal.address.region):
                raise
            return removal  # a deploy looks again, and then fails this job alone
