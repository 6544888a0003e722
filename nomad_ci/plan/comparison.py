"""HEAD's jobs beside the ledger's entries. It takes neither the binary nor the cluster to tell which of them differ."""

from dataclasses import replace

from nomad_ci.address import Address
from nomad_ci.digests import digest
from nomad_ci.ledger.entry import Entry, Record
from nomad_ci.lock.diff import changed_inputs
from nomad_ci.plan import decide
from nomad_ci.plan.inventory import Entries, Inventory
from nomad_ci.plan.request import Request, Switches
from nomad_ci.render.target import Target
from nomad_ci.results import Delta

_MOST_INPUTS_KEPT = 200  # beyond this the ledger keeps only a job's fingerprint


class Comparison:
    """An inventory and the entries to hold it against. `entries` may change, as a deploy records its work."""

    def __init__(self, request: Request, inventory: Inventory, entries: Entries) -> None:
        self.request, self.inventory, self.entries = request, inventory, entries
        self._expected_revisions: dict[Address, str] = {}
        self._revisions_by_path = {entry.jobspec: entry.latest.revision for entry in entries.values()}

    def entry(self, target: Target) -> Entry | None:
        return self.entries.get(target.address)

    def switches(self, target: Target) -> Switches:
        switches = self.request.switches if self.request.covers(target.jobspec) else Switches()
        if target.options.rerun_if_dead:
            return replace(switches, rerun_if_dead=True)
        return switches

    def expect(self, address: Address, revision: str) -> None:
        """Has the jobs that this one triggers see it as it will be."""
        self._expected_revisions[address] = revision

    def wanted(self, target: Target) -> Record:
        """The job as HEAD has it, as far as can be told without rendering it."""
        entry, supplied = self.entry(target), target.supplied
        if entry and target.absent and not self.request.switches.force:
            supplied = supplied | {name: entry.latest.supplied[name] for name in target.absent}
        return Record(
            commit=self.request.origin.commit,
            fingerprint=target.fingerprint,
            inputs=target.inputs if len(target.inputs) <= _MOST_INPUTS_KEPT else {},
            supplied=supplied,
            run_key=self._run_key(target),
        )

    def _run_key(self, target: Target) -> dict[str, str]:
        """The state of a job's triggers. It runs again when any part differs from its last attempt's."""
        key = {}
        for jobspec in self.inventory.triggers_of(target):
            key[f"trigger_jobs.{self.inventory.id_of(jobspec)}"] = self._revision(jobspec)
        if target.options.trigger_files:
            key["trigger_files"] = digest({path: target.snapshot.lock.oids[path] for path in target.job.trigger_files})
        if target.options.always:
            key["always"] = self.request.origin.commit
        return key

    def _revision(self, jobspec: str) -> str:
        address = self.inventory.address_of(jobspec)
        if address in self._expected_revisions:
            return self._expected_revisions[address]
        if address in self.entries:
            return self.entries[address].latest.revision
        return self._revisions_by_path.get(jobspec, "")

    def worth_a_look(self) -> set[Address]:
        """The jobs that may need something done, and those that they could trigger."""
        targets = self.inventory.targets.values()
        chosen = {
            target.address
            for target in targets
            if decide.is_worth_a_look(self.wanted(target), self.entry(target), self.switches(target))
        }
        triggered = {
            target.address
            for target in targets
            if not chosen.isdisjoint(map(self.inventory.address_of, self.inventory.triggers_of(target)))
        }
        return chosen | triggered

    def is_behind(self, target: Target) -> bool:
        return decide.is_worth_a_look(self.wanted(target), self.entry(target), Switches())

    def causes(self, target: Target, wanted: Record) -> tuple[Delta, tuple[str, ...]]:
        """Whether the job differs from its last attempt, and by which paths and settings."""
        entry = self.entry(target)
        if not entry or not entry.is_known:
            return "added", (target.jobspec,)
        last = entry.latest
        names = sorted({*last.supplied, *wanted.supplied})
        because = [name for name in names if last.supplied.get(name) != wanted.supplied.get(name)]
        if wanted.fingerprint != last.fingerprint:
            because += _changed_inputs(last, target)
        fired = decide.fired_triggers(wanted, last)
        if because:  # the files themselves are named
            fired = [name for name in fired if name != "trigger_files"]
        if not because and not fired:
            return "none", ()
        return "changed", tuple(dict.fromkeys([*because, *fired]))


def _changed_inputs(last: Record, target: Target) -> tuple[str, ...]:
    if not last.inputs:
        return (target.jobspec,)
    return changed_inputs(last.inputs, target.inputs) or (target.jobspec,)
