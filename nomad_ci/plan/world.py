"""What a run can learn beyond git: reads of the ledger and the cluster. No method of a world writes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from nomad_ci.checks.checker import Checker
from nomad_ci.config.settings import JobOptions
from nomad_ci.core.address import DEFAULT_NAMESPACE, Address
from nomad_ci.core.hints import nomad_command
from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Failure, Problem, count_of, some_of, warning
from nomad_ci.ledger import claims
from nomad_ci.ledger.entry import Entries, Entry
from nomad_ci.ledger.formats import Header
from nomad_ci.ledger.holds import HoldList
from nomad_ci.ledger.owner import Claim, Owner
from nomad_ci.ledger.store import Ledger
from nomad_ci.nomad import evidence
from nomad_ci.nomad.catalog import Catalog
from nomad_ci.nomad.job import NomadJob
from nomad_ci.nomad.resource_api import ResourceApi
from nomad_ci.plan import holding
from nomad_ci.plan.ancestry import Ancestry
from nomad_ci.plan.baseline import Baseline
from nomad_ci.plan.inventory import Inventory
from nomad_ci.plan.jobs import decide, drift, dry_run, inheritance, live_edits, matching, recovery
from nomad_ci.plan.jobs.adoption import Adopter, Adoption, assumed_adoption
from nomad_ci.plan.jobs.decide import JobFacts, LiveState
from nomad_ci.plan.jobs.dry_run import Trial
from nomad_ci.plan.jobs.inheritance import Inheritance
from nomad_ci.plan.model import Change
from nomad_ci.plan.resources.decide import ResourceFacts
from nomad_ci.plan.resources.targets import assumed_entries
from nomad_ci.plan.run import Run
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.safe_job import Edits
from nomad_ci.render.target import JobTarget

_MOST_JOBS_KEPT, _MOST_CHILDREN = 1000, 10
_OFFLINE_NOTE = (
    "Offline plan. Not checked: whether tasks restart, placement, live edits, and changes still waiting to deploy."
)


class World(ABC):
    """One environment as it is. Each method here gives the answer of a world that has no cluster to ask.

    `entries` are the ledger's jobs and `resources` its resources. `header` is as it was before this run.
    """

    catalog: Catalog | None = None
    is_for_deploy = False  # a deploy needs all that it lacks, where a plan makes do

    def __init__(self, run: Run, owner: Owner, header: Header | None, entries: Entries, resources: Entries) -> None:
        self.run, self.owner, self.header = run, owner, header
        self.entries, self.resources = entries, resources
        self.ancestry = Ancestry(run, header, fetches=self.is_for_deploy)
        self.baseline = Baseline(run, dict(entries))

    @computed_once
    def checker(self) -> Checker:
        return Checker(self.run.head, self.run.runtime)

    # The ledger

    @property
    def is_first_deploy(self) -> bool:
        return False

    @property
    def holds(self) -> HoldList:
        return HoldList()

    @property
    def warnings(self) -> Sequence[Problem]:
        return ()

    @property
    @abstractmethod
    def notes(self) -> list[str]:
        """What a reader of any plan should know."""

    def settled_attempts(self) -> list[Entry]:
        """The entries whose last attempt was cut short, as it turned out."""
        return []

    def as_it_ended(self, entry: Entry) -> Entry:
        """An entry whose rollout was left under way, as that has turned out."""
        return entry

    def inherit(self, inventory: Inventory) -> Inheritance:
        """What --adopt takes over from other ledgers. From here on, `holds` has what comes with it."""
        return Inheritance()

    @abstractmethod
    def adoption(self, inventory: Inventory, entries: Entries) -> Adoption: ...

    def place_of(self, address: Address) -> tuple[str, str]:
        """Its region and namespace, each empty where a deploy may well have another."""
        return "", "" if address.namespace == DEFAULT_NAMESPACE else address.namespace

    @abstractmethod
    def claim(self, job: Address) -> Claim: ...

    # Jobs

    def must_look_at(self, target: JobTarget) -> bool:
        """Whether a job is looked at even if the ledger has it as HEAD does."""
        return target.key in self.baseline.under_review

    def can_render(self, rendered: Rendered) -> bool:
        """Whether to decide by the real job, and not by placeholders."""
        return False

    def is_fatal(self, error: Failure, address: Address) -> bool:
        """Whether an error in looking at one job or resource ends the whole run."""
        return False

    def live_job(self, address: Address) -> NomadJob | None:
        return None

    @abstractmethod
    def live_state(self, rendered: Rendered, facts: JobFacts) -> LiveState | None:
        """What the cluster shows of a job, or None if it does not have it."""

    def edits_by_hand(self, entry: Entry, live: NomadJob, options: JobOptions) -> Edits | None:
        """The fields that were edited in the cluster, or None if Nomad no longer has our version to compare with."""
        return {}

    def dry_run(
        self,
        change: Change[JobFacts],
        rendered: Rendered,
        awaited: Sequence[Change[ResourceFacts]],
        *,
        keeps_secrets: bool,
    ) -> Trial:
        return Trial()

    def lacks_port(self, target: JobTarget, job: NomadJob) -> bool:
        return False

    def running_children(self, entry: Entry) -> list[Problem]:
        """The warning that stopping a periodic or parameterized job stops none of its runs."""
        return []

    # Resources

    def with_live_resource(self, facts: ResourceFacts) -> ResourceFacts:
        return facts

    def assume_absent(self, namespace: str) -> bool:
        """Has nothing be asked about a namespace that is yet to be made. Returns whether this world does so."""
        return False

    def lacks_management(self, address: Address) -> bool:
        return False


class OfflineWorld(World):
    """The world of a plan without a cluster. It takes the base commit to be deployed, and running."""

    def __init__(self, run: Run) -> None:
        super().__init__(run, Owner(run.head.config.project or "", run.env), None, {}, {})
        if self.baseline.base:
            self.resources = assumed_entries(self.baseline.base.resources)

    @property
    def notes(self) -> list[str]:
        return [_OFFLINE_NOTE]

    def adoption(self, inventory: Inventory, entries: Entries) -> Adoption:
        return assumed_adoption(self.run, self.baseline.base)

    def claim(self, job: Address) -> Claim:
        return Claim(job, self.owner)

    def live_state(self, rendered: Rendered, facts: JobFacts) -> LiveState | None:
        if not facts.entry or not facts.entry.is_known:
            return None
        earlier = self.baseline.earlier(rendered, facts.entry)
        before = earlier.rendered.safe.with_placeholders if earlier and rendered.safe.redacted else None
        return LiveState(before.shape if before else facts.shape)


class ClusterWorld(World):
    """A cluster, and a ledger that has been loaded from it."""

    def __init__(self, run: Run, ledger: Ledger) -> None:
        super().__init__(run, ledger.owner, ledger.header, ledger.entries, ledger.resources)
        self.ledger, self.cluster, self.catalog = ledger, ledger.cluster, Catalog(ledger.cluster)

    @property
    def is_first_deploy(self) -> bool:
        return self.header is None

    @property
    def holds(self) -> HoldList:
        return self.ledger.holds.current

    @property
    def warnings(self) -> Sequence[Problem]:
        return self.ledger.warnings

    @property
    def notes(self) -> list[str]:
        return holding.notes(self.holds, self.run.env)

    def settled_attempts(self) -> list[Entry]:
        everything = list(self.entries.values())
        in_doubt = [entry for entry in everything if entry.is_in_doubt and not self.cluster.outage_of(entry.region)]
        return [recovery.settle(self.cluster, entry, everything) for entry in in_doubt]

    def as_it_ended(self, entry: Entry) -> Entry:
        return entry if self.cluster.outage_of(entry.region) else recovery.as_it_ended(self.cluster, entry)

    def inherit(self, inventory: Inventory) -> Inheritance:
        found, holds = inheritance.find(self.run, self.ledger, inventory), self.ledger.holds
        holds.current = holds.current.with_all(found.holds)
        holds.follow(inventory.keys)
        return found

    def adoption(self, inventory: Inventory, entries: Entries) -> Adoption:
        return Adopter(self.run, self.ledger, inventory, entries).adopt()

    def place_of(self, address: Address) -> tuple[str, str]:
        return address.region, address.namespace

    def claim(self, job: Address) -> Claim:
        self._require_region(job)
        return claims.read(self.cluster, job)

    def _require_region(self, address: Address) -> None:
        if outage := self.cluster.outage_of(address.region):
            raise Failure(outage)

    def live_job(self, address: Address) -> NomadJob | None:
        return self.cluster.job(address)

    def live_state(self, rendered: Rendered, facts: JobFacts) -> LiveState | None:
        target = rendered.target
        live = self.live_job(target.address)
        if not live:
            return None
        is_drifted = drift.is_drifted(facts.entry, live, target.options)
        matches = is_broken = False
        if self.can_render(rendered) and decide.needs_comparison(facts, is_drifted=is_drifted):
            matches = matching.matches_live(self.cluster, rendered, live)
        if facts.options.repair and not live.is_stopped and not live.shape.is_one_shot:
            is_broken = evidence.health_now(self.cluster, target.address, live).state == "broken"
        return LiveState(
            live.shape, live.is_stopped, live.is_dead, is_drifted, matches, is_broken, live.job_modify_index, live
        )

    def edits_by_hand(self, entry: Entry, live: NomadJob, options: JobOptions) -> Edits | None:
        return live_edits.since_deploy(self.cluster, entry, live, options)

    def lacks_port(self, target: JobTarget, job: NomadJob) -> bool:
        return dry_run.lacks_port(self.cluster, target, job)

    def running_children(self, entry: Entry) -> list[Problem]:
        shape = entry.latest.shape
        if self.cluster.outage_of(entry.region) or (shape and not shape.is_parent):
            return []
        children = self.cluster.unfinished_children(entry.address)
        if not children:
            return []
        names = some_of((f"`{name}`" for name in children), _MOST_CHILDREN)
        message = f"its stop leaves {count_of(len(children), 'run')} going: {names}"
        stop = nomad_command(entry.address, "job stop", *children[:_MOST_CHILDREN])
        return [warning("stop", message, f"A run ends by itself. To end it now, run {stop}.")]

    def with_live_resource(self, facts: ResourceFacts) -> ResourceFacts:
        target, entry = facts.target, facts.entry
        self._require_region(target.address)
        nomad_id = entry.deployed.nomad_id if entry and entry.deployed else ""
        live = target.driver.look(ResourceApi(self.cluster, target.address), target.address, target.spec, nomad_id)
        claim = claims.read_for_resource(self.cluster, target.address)
        return replace(facts, live=live, is_seen=True, claim=claim, owner=self.owner)

    def lacks_management(self, address: Address) -> bool:
        return ResourceApi(self.cluster, address).lacks_management()


class DeployWorld(ClusterWorld):
    """A cluster as a deploy sees it. What it lacks is an error."""

    is_for_deploy = True

    def must_look_at(self, target: JobTarget) -> bool:
        return bool(target.absent)  # so that a forgotten secret is told at once

    def can_render(self, rendered: Rendered) -> bool:
        return True


class PreviewWorld(ClusterWorld):
    """A cluster as a plan or a status sees it: perhaps without the jobs' secrets, or the right to read everything."""

    def __init__(self, run: Run, ledger: Ledger) -> None:
        super().__init__(run, ledger)
        self._live_jobs: dict[Address, NomadJob] = {}

    def can_render(self, rendered: Rendered) -> bool:
        return rendered.has_inputs

    def is_fatal(self, error: Failure, address: Address) -> bool:
        return self.cluster.is_down(error, address)

    def live_job(self, address: Address) -> NomadJob | None:
        """The live job, read once while there is room, so that a plan explains the very job that it decided by."""
        live = self._live_jobs.get(address) or self.cluster.job(address)
        if live and len(self._live_jobs) < _MOST_JOBS_KEPT:
            self._live_jobs[address] = live
        return live

    def dry_run(
        self,
        change: Change[JobFacts],
        rendered: Rendered,
        awaited: Sequence[Change[ResourceFacts]],
        *,
        keeps_secrets: bool,
    ) -> Trial:
        live = self.live_job(change.address) if change.facts.exists else None
        return dry_run.trial(self.cluster, change, rendered, live, awaited, keeps_secrets=keeps_secrets)

    def assume_absent(self, namespace: str) -> bool:
        in_use = {address.namespace for address in (*self.entries, *self.resources)}
        if namespace in in_use or namespace == self.ledger.place.namespace:
            return False
        self.cluster.future_namespaces.add(namespace)
        return True
