"""The earlier form of each job, which a plan shows its change against."""

import contextlib
import threading
from dataclasses import dataclass, replace

from msgspec import structs

from nomad_ci.ledger.entry import Entry, Record, SpecDigest
from nomad_ci.ledger.supplied import ENV_PREFIX
from nomad_ci.lock import diff
from nomad_ci.nomad import edits
from nomad_ci.plan.inventory import Entries, Inventory, take_inventory
from nomad_ci.plan.request import Request
from nomad_ci.problems import Failure
from nomad_ci.render.renders import Render
from nomad_ci.render.target import Target, make_target


@dataclass(frozen=True)
class Earlier:
    """A job as it was, and whether that is what the ledger has, or the base. `spec` is the ledger's digest of it."""

    render: Render
    is_deployed: bool
    is_base: bool
    spec: SpecDigest | None = None

    def seems_same_as(self, new: Render) -> bool:
        """Whether the two would render alike, as far as can be told without the ledger's digest."""
        old = self.render
        if old.has_inputs_of(new):
            return True
        if not old.sources.lacking and not new.sources.lacking and old.supplied == old.target.supplied:
            with contextlib.suppress(Failure):
                return old.spec == new.spec
        if not old.redacted_if_possible or not new.redacted_if_possible:
            return False
        if list(map(edits.unplaced, old.redacted_if_possible)) != list(map(edits.unplaced, new.redacted_if_possible)):
            return False
        # A placeholder can come through an edit that would alter the real value.
        return not new.sources.has_hidden_values or old.public_digest == new.public_digest


class Baseline:
    """The base commit, if there is one, and the commits that the ledger names."""

    def __init__(self, request: Request, entries: Entries) -> None:
        self._request, self._recorded = request, entries
        # The old side has the --var values that the ledger holds, not this run's.
        self._runtime = replace(request.runtime, overrides=())
        self._history = threading.Lock()
        self._obtained: dict[str, bool] = {}
        self.base: Inventory | None = None
        self.under_review: dict[str, diff.Difference] = {}  # what HEAD adds or changes, by key
        if request.base:
            self.base = take_inventory(request.base, request.env, self._runtime, entries)
            for difference in diff.diff(request.base.lock, request.head.lock):
                if difference.job.env == request.env and difference.change != "removed":
                    self.under_review[difference.job.key] = difference

    def earlier(self, new: Render, entry: Entry | None, *, is_reverted: bool = False) -> Earlier | None:
        """The version in the ledger, if git has it, and otherwise the base's. A revert has undone the last attempt."""
        if entry:
            entry = self._before_this_run(entry)
        at_base = self.base.targets.get(new.target.address) if self.base else None
        if not entry:
            return Earlier(Render(at_base, new.binary, new.supplied), False, is_base=True) if at_base else None
        record = entry.latest
        if entry.attempt and entry.deployed and is_reverted:
            record, entry = entry.deployed, structs.replace(entry, vars=entry.deployed.vars)
        old = self._as_deployed(entry, record, at_base)
        if not old:
            return None
        is_base = old is at_base
        old = self._without_later_values(old, entry, record)
        return Earlier(
            Render(old, new.binary, record.supplied), old.fingerprint == record.fingerprint, is_base, record.spec
        )

    def changed_files(self, new: Render, entry: Entry | None) -> tuple[str, ...]:
        """From git, where the ledger has no list of files: after a rollback, or for a job with very many."""
        if not entry or not entry.is_known or entry.latest.inputs or entry.latest.fingerprint == new.target.fingerprint:
            return ()
        earlier = self.earlier(new, entry)
        if not earlier or not earlier.is_deployed:
            return ()
        return diff.changed_inputs(earlier.render.target.inputs, new.target.inputs)

    def _before_this_run(self, entry: Entry) -> Entry | None:
        """The groundwork has already given the entry this run's --var values, and its jobspec's new path."""
        if recorded := self._recorded.get(entry.address):
            return structs.replace(entry, jobspec=recorded.jobspec, instance=recorded.instance, vars=recorded.vars)
        return structs.replace(entry, vars={}) if entry.is_known else None

    def _as_deployed(self, entry: Entry, record: Record, at_base: Target | None) -> Target | None:
        if at_base and (at_base.fingerprint == record.fingerprint or at_base.snapshot.tree.commit == record.commit):
            return at_base
        with contextlib.suppress(Failure), self._history:
            if record.commit:
                return self._from_history(entry, record.commit) or at_base
        return at_base

    def _from_history(self, entry: Entry, commit: str) -> Target | None:
        request = self._request
        if commit not in self._obtained:
            self._obtained[commit] = request.workspace.repository.obtain(commit)
        if not self._obtained[commit]:
            return None
        snapshot = request.workspace.earlier(commit, request.head)
        job = snapshot.lock.job(request.env, entry.key)
        return make_target(snapshot, job, self._runtime, entry) if job else None

    def _without_later_values(self, old: Target, entry: Entry, record: Record) -> Target:
        """The ledger has only a digest of a public NOMAD_VAR_*. Where that has changed, the old value is unknown."""
        later = {name for name in old.environment if _has_changed(ENV_PREFIX + name, old, record)}
        if not later or not record.inputs:
            return old
        environment = {name: text for name, text in self._runtime.environment.items() if name not in later}
        return make_target(old.snapshot, old.job, replace(self._runtime, environment=environment), entry)


def _has_changed(name: str, target: Target, record: Record) -> bool:
    return name not in record.supplied or target.inputs.get(name) != record.inputs.get(name)
