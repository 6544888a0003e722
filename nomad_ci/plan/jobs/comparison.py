"""HEAD's jobs beside the ledger's entries. It takes neither the binary nor the cluster to tell which of them differ."""

from nomad_ci.core.address import Address
from nomad_ci.core.once import computed_once
from nomad_ci.core.results import Delta
from nomad_ci.ledger.entry import Entries, Entry, Given, Record
from nomad_ci.ledger.packing import stored_length
from nomad_ci.ledger.supplied import condensed, group_of
from nomad_ci.lock.diff import changed_inputs
from nomad_ci.plan.ancestry import Ancestry
from nomad_ci.plan.inventory import Inventory
from nomad_ci.plan.jobs import decide
from nomad_ci.plan.jobs.triggers import FILES, Triggers
from nomad_ci.plan.run import Run
from nomad_ci.render.target import JobTarget

_MOST_INPUT_BYTES = 12_000  # beyond this the ledger keeps only a job's fingerprint


class Comparison:
    """An inventory and the entries to hold it against. `entries` may change, as a deploy records its work."""

    def __init__(self, run: Run, inventory: Inventory, entries: Entries, ancestry: Ancestry) -> None:
        self.run, self.inventory, self.entries, self.ancestry = run, inventory, entries, ancestry
        self.triggers = Triggers(run, inventory, self._revision)
        self._expected_revisions: dict[Address, str] = {}
        self._revisions_by_key = {entry.key: entry.latest.revision for entry in entries.values()}

    def runs_hotfix(self, entry: Entry) -> bool:
        """Whether the job was deployed by name from a branch that is not merged, and this run asks nothing of it."""
        if self.run.named or not entry.named_at:
            return False
        target = self.inventory.targets.get(entry.address)
        if target and target.fingerprint == entry.latest.fingerprint:
            return False
        if self.ancestry.has_changed_since_last_deploy(entry.key):
            return False
        return self.ancestry.is_unmerged(entry.named_at)

    @computed_once
    def possible_renames(self) -> dict[Address, list[Entry]]:
        """For each new job, the lost ones that it may be, and whose --var values it would then go without.

        If a file and an ID are changed together, nothing shows what a job has become.
        """
        inventory = self.inventory
        with_values = [entry for entry in self.entries.values() if entry.vars]
        lost = [entry for entry in with_values if inventory.has_lost(entry.address, entry.key)]
        found = {}
        for address, target in inventory.targets.items() if lost else ():
            entry = self.entry(target)
            if address in inventory.predecessors or (entry and (entry.is_known or entry.waiting)):
                continue
            answered = {*target.overrides, *target.environment, *self.run.runtime.names_given_to(target.job)}
            open_names = target.job.variables.keys() - answered
            if candidates := [entry for entry in lost if not open_names.isdisjoint(entry.vars)]:
                found[address] = candidates
        return found

    def entry(self, target: JobTarget) -> Entry | None:
        return self.entries.get(target.address)

    def expect(self, address: Address, revision: str) -> None:
        """Has the jobs that this one triggers see it as it will be."""
        self._expected_revisions[address] = revision

    def wanted(self, target: JobTarget) -> Record:
        """The job as HEAD has it, as far as can be told without rendering it."""
        size = sum(map(stored_length, (*target.inputs, *target.inputs.values())))
        inputs = target.inputs if size <= _MOST_INPUT_BYTES else {}
        kept = {name: text for name, text in target.values.items() if name not in target.release.vars}
        record = Record(target.release, target.fingerprint, inputs, self._supplied(target), kept_vars=kept)
        return self.triggers.noted_in(record, target)

    def _supplied(self, target: JobTarget) -> dict[str, Given]:
        entry, supplied = self.entry(target), condensed(target.supplied)
        if entry and target.absent:
            supplied = {name: given for name, given in supplied.items() if group_of(name, given) not in target.absent}
            supplied |= {name: entry.latest.supplied[name] for name in target.absent}
        return supplied

    def fired(self, target: JobTarget, wanted: Record) -> list[str]:
        entry = self.entry(target)
        return self.triggers.fired(target, wanted, entry.latest) if entry and entry.is_known else []

    def _revision(self, key: str) -> str:
        address = self.inventory.address_of(key)
        if address in self._expected_revisions:
            return self._expected_revisions[address]
        if address in self.entries:
            return self.entries[address].latest.revision
        return self._revisions_by_key.get(key, "")

    def worth_a_look(self) -> set[Address]:
        """The jobs that may need something done, and those that they could trigger."""
        targets = self.inventory.targets.values()
        chosen = {target.address for target in targets if self._is_asked_for(target) or self.is_behind(target)}
        triggered = {
            target.address
            for target in targets
            if target.options.trigger_jobs
            and not chosen.isdisjoint(map(self.inventory.address_of, self.inventory.triggers_of(target)))
        }
        return chosen | triggered

    def _is_asked_for(self, target: JobTarget) -> bool:
        """Whether it may need something done even if it has not changed."""
        run, options = self.run, self.run.options_for(target.key)
        if any((options.force, options.repair, options.adopt, target.options.rerun_if_dead, target.has_new_values)):
            return True
        if not run.source or not run.covers(target.key):
            return False
        return bool(run.options.jobs) or self.unproved(target) is not None

    def unproved(self, target: JobTarget) -> str | None:
        """With --from, why that environment's ledger does not vouch for the job."""
        source = self.run.source
        if not source or not source.has(target.key):
            return None
        entry = self.entry(target)
        if entry and target.has_new_values and source.is_older_than(entry.standing):
            return "nothing is known of it since this environment's last deploy, for the file is older than that"
        return source.shortfall(target, self.run.runtime.names_given_to(target.job))

    def is_behind(self, target: JobTarget) -> bool:
        wanted = self.wanted(target)
        return decide.is_behind(wanted, self.entry(target), is_triggered=bool(self.fired(target, wanted)))

    def causes(self, target: JobTarget, wanted: Record) -> tuple[Delta, tuple[str, ...]]:
        """Whether the job differs from its last attempt, and by which paths and settings."""
        entry = self.entry(target)
        if not entry or not entry.is_known:
            return "added", (target.jobspec,)
        last = entry.latest
        names = sorted({*last.supplied, *wanted.supplied})
        because = [name for name in names if last.supplied.get(name) != wanted.supplied.get(name)]
        if wanted.fingerprint != last.fingerprint:
            # With --vars-only, what counts is the version that serves, and not a later one that failed.
            is_kept = target.is_kept_at_its_commit and last.commit != target.release.commit
            because += _changed_inputs(entry.standing if is_kept else last, target)
        fired = self.fired(target, wanted)
        if because:  # the files themselves are named
            fired = [name for name in fired if name != FILES]
        if not because and not fired:
            return "none", ()
        return "changed", tuple(dict.fromkeys([*because, *fired]))


def _changed_inputs(last: Record, target: JobTarget) -> tuple[str, ...]:
    if not last.inputs:
        return (target.jobspec,)
    return changed_inputs(last.inputs, target.inputs) or (target.jobspec,)
