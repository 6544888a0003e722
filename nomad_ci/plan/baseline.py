"""The earlier form of each job, which a plan shows its change against."""

import threading
from dataclasses import dataclass, replace

from msgspec import structs

from nomad_ci.ledger.entry import Entry, Record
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
    """A job as it was, and whether that is what the ledger has."""

    render: Render
    is_deployed: bool

    def seems_same_as(self, new: Render) -> bool:
        """Whether the two would render alike, as far as can be told without their secrets."""
        old = self.render
        if old.has_inputs_of(new):
            return True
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
        self.under_review: dict[str, diff.Difference] = {}  # what HEAD adds or changes, by jobspec
        if request.base:
            self.base = take_inventory(request.base, request.env, self._runtime, entries)
            for difference in diff.diff(request.base.lock, request.head.lock):
                if difference.job.env == request.env and difference.change != "removed":
                    self.under_review[difference.job.jobspec] = difference

    def earlier(self, new: Render, entry: Entry | None) -> Earlier | None:
        if entry:
            entry = self._before_this_run(entry)
        old = self._old_target(new.target, entry)
        if not old:
            return None
        if not entry:
            return Earlier(Render(old, new.binary, new.supplied), is_deployed=False)
        old = self._without_later_values(old, entry)
        return Earlier(Render(old, new.binary, entry.latest.supplied), old.fingerprint == entry.latest.fingerprint)

    def _before_this_run(self, entry: Entry) -> Entry | None:
        """The groundwork has already given the entry this run's --var values, and its jobspec's new path."""
        if recorded := self._recorded.get(entry.address):
            return structs.replace(entry, jobspec=recorded.jobspec, vars=recorded.vars)
        return structs.replace(entry, vars={}) if entry.is_known else None

    def _old_target(self, target: Target, entry: Entry | None) -> Target | None:
        """The base's version of a job under review; for any other, the version in the ledger, if git has it."""
        at_base = self.base.targets.get(target.address) if self.base else None
        if not entry or not entry.latest.commit or target.jobspec in self.under_review:
            return at_base
        if at_base and at_base.fingerprint == entry.latest.fingerprint:
            return at_base
        try:
            with self._history:
                return self._from_history(entry)
        except Failure:
            return None

    def _from_history(self, entry: Entry) -> Target | None:
        request, commit = self._request, entry.latest.commit
        if commit not in self._obtained:
            self._obtained[commit] = request.workspace.repository.obtain(commit)
        if not self._obtained[commit]:
            return None
        snapshot = request.workspace.earlier(commit, request.head)
        job = snapshot.lock.job(request.env, entry.jobspec)
        return make_target(snapshot, job, self._runtime, entry) if job else None

    def _without_later_values(self, old: Target, entry: Entry) -> Target:
        """The ledger has only a digest of a public NOMAD_VAR_*. Where that has changed, the old value is unknown."""
        later = {name for name in old.environment if _has_changed(ENV_PREFIX + name, old, entry.latest)}
        if not later or not entry.latest.inputs:
            return old
        environment = {name: text for name, text in self._runtime.environment.items() if name not in later}
        return make_target(old.snapshot, old.job, replace(self._runtime, environment=environment), entry)


def _has_changed(name: str, target: Target, record: Record) -> bool:
    return name not in record.supplied or target.inputs.get(name) != record.inputs.get(name)
