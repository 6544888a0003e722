"""Looking at each resource in the world, and arriving at its change."""

from dataclasses import replace

from nomad_ci.core import order
from nomad_ci.core.address import Address
from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Failure, Problem, warning
from nomad_ci.core.results import Delta
from nomad_ci.ledger import transitions
from nomad_ci.ledger.entry import Entries
from nomad_ci.lock.diff import changed_inputs
from nomad_ci.plan import holding
from nomad_ci.plan.inventory import Inventory
from nomad_ci.plan.jobs.removals import Removal, RemovalFacts
from nomad_ci.plan.model import Change, Decision, FormerTarget
from nomad_ci.plan.resources import warnings
from nomad_ci.plan.resources.decide import ResourceFacts, decide
from nomad_ci.plan.resources.targets import ResourceTarget, assumed_entries
from nomad_ci.plan.world import World


class ResourceObserver:
    """The source of resources' changes. It reads, decides, and writes nothing."""

    def __init__(self, world: World, inventory: Inventory) -> None:
        self._world, self._run, self._inventory = world, world.run, inventory
        self._unreadable_namespaces: dict[str, Problem] = {}

    def observe_all(self, *, takes_hidden_for_absent: bool = False) -> list[Change[ResourceFacts]]:
        """A change for each resource. There are few, so every run looks at all, and knows if a volume has vanished.

        With `takes_hidden_for_absent`, a new namespace that the token cannot see is taken not to exist.
        """
        targets = self._inventory.resources.values()
        changes = order.side_by_side(self.observe, [target for target in targets if target.node.kind == "namespace"])
        for change in changes:
            name, read_denied = change.address.id, change.facts.read_denied
            if change.facts.exists or change.action == "fail" or (read_denied and not takes_hidden_for_absent):
                continue
            if self._world.assume_absent(name) and read_denied:
                self._unreadable_namespaces[name] = read_denied
        others = [target for target in targets if target.node.kind != "namespace"]
        return changes + order.side_by_side(self.observe, others)

    def releases(self) -> list[Removal]:
        """The changes for those that HEAD no longer has. A spec that cannot be read has not been removed."""
        run, targets = self._run, self._inventory.resources.values()
        if run.named or any(target.address.kind == "spec" for target in targets):  # one that tells nothing could be any
            return []
        addresses = {target.address for target in targets}
        unreadable = {target.key for target in targets if target.resource.problems}
        releases = []
        for address, entry in sorted(self._world.resources.items()):
            if address in addresses or entry.jobspec in unreadable or self._world.ancestry.is_superseded(entry):
                continue
            target, facts = FormerTarget.of(run, entry), RemovalFacts(entry)
            releases.append(
                Change(target, facts, Decision("release"), run.commands, entry, "removed", (entry.jobspec,))
            )
        return releases

    def observe(self, target: ResourceTarget) -> Change[ResourceFacts]:
        world, run = self._world, self._run
        entry = world.resources.get(target.address)
        known = entry if entry and entry.is_known else None
        facts = ResourceFacts(target, known, run.options_for(target.key), is_named=target.key in run.named)
        if target.resource.problems:
            return _change(facts, Decision("fail", target.resource.problems))
        if entry and self._world.ancestry.is_superseded(entry):
            message = f"it was left alone: it has been deployed from a later commit, {entry.named_at[:7]}"
            hint = f"Deploy from that commit, or go back with {target.commands.line('deploy', '--allow-rollback')}."
            return _change(facts, Decision("hold", (warning("old-commit", message, hint),), holds_dependents=False))
        if target.address.kind == "acl_policy":
            facts = replace(facts, replaced_jobs=self._replaced_jobs(target))
        try:
            facts = self._with_live(facts)
        except Failure as error:
            if world.is_fatal(error, target.address):
                raise
            return _change(facts, Decision("fail", error.problems))
        facts = self._with_entry_from_the_base(facts)
        change = self._unless_unproved(_change(facts, decide(facts)))
        change = holding.unless_paused(change, world.holds, self._inventory)
        return change.with_warnings(*warnings.of(change))

    def _unless_unproved(self, change: Change[ResourceFacts]) -> Change[ResourceFacts]:
        source, key = self._run.source, change.target.key
        if not source or change.action != "submit" or not source.has(key) or not self._run.covers(key):
            return change
        if reason := source.fault(key, change.fingerprint, may_be_unknown=True):  # a token need not see every resource
            return change.instead("hold", source.problem(reason, change.commands, change.noun))
        return change

    def _with_live(self, facts: ResourceFacts) -> ResourceFacts:
        """A token that may not read it is no error, unless this run has to write it."""
        if read_denied := self._unreadable_namespaces.get(facts.target.address.namespace):
            return replace(facts, read_denied=read_denied)
        try:
            return self._world.with_live_resource(facts)
        except Failure as error:
            problem = error.problems[0]
            if problem.code != "forbidden" or (self._world.is_for_deploy and facts.has_work):
                raise
            return replace(facts, read_denied=problem)

    def _with_entry_from_the_base(self, facts: ResourceFacts) -> ResourceFacts:
        """As with jobs, a first deploy applies what has changed since its base, and makes nothing that was absent."""
        if not self._world.is_first_deploy or facts.entry or facts.rival:
            return facts
        assumed = self._entries_at_base.get(facts.target.address)
        if not assumed:
            return facts
        if facts.is_seen and not facts.live:
            return replace(facts, entry=transitions.adopted_dormant(assumed, assumed.latest), is_from_the_base=True)
        inherited = replace(facts, entry=assumed, is_from_the_base=True)
        return inherited if inherited.is_edited else facts

    @computed_once
    def _entries_at_base(self) -> Entries:
        base = self._world.baseline.base
        return assumed_entries(base.resources) if base else {}

    def _replaced_jobs(self, policy: ResourceTarget) -> tuple[Address, ...]:
        """The ledger's jobs that HEAD lacks. The policy's own is among them, since its group or task may be renamed."""
        run = self._run
        jobs = [job for job in run.head.lock.jobs if job.env == run.env]
        staying = {(job.namespace or run.runtime.namespace, job.id) for job in jobs}
        staying = {job for job in staying if job != (policy.resource.namespace, policy.resource.job)}
        entries = list(self._world.entries.values())  # a deploy's other threads add to them
        return tuple(
            entry.address for entry in entries if entry.is_known and (entry.namespace, entry.id) not in staying
        )


def _change(facts: ResourceFacts, decision: Decision) -> Change[ResourceFacts]:
    target, entry = facts.target, facts.entry
    if target.resource.problems:
        return Change(target, facts, decision, target.commands, entry, "changed", (target.key,))
    delta: Delta = "added"
    because: tuple[str, ...] = (target.key,)
    if entry and entry.deployed:
        because = changed_inputs(entry.deployed.inputs, target.record.inputs)
        delta = "changed" if because else "none"
    record = target.record
    return Change(
        target, facts, decision, target.commands, entry, delta, because, record.fingerprint, record, claim=facts.claim
    )
