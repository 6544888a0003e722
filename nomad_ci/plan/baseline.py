"""The earlier form of each job, which a plan shows its change against."""

import contextlib
import threading
from dataclasses import dataclass, replace

from msgspec import structs

from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Failure
from nomad_ci.ledger.entry import Entries, Entry, Record, Release, SpecDigest
from nomad_ci.ledger.supplied import ENV_PREFIX, from_environment
from nomad_ci.lock import diff
from nomad_ci.nomad import edits
from nomad_ci.plan.inventory import Inventory, take_inventory
from nomad_ci.plan.run import Run
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.target import JobTarget, make_target
from nomad_ci.secrecy import is_secret_variable


@dataclass(frozen=True)
class Earlier:
    """A job as it was, and whether that is what the ledger has, or the base. `spec` is the ledger's digest of it."""

    rendered: Rendered
    is_deployed: bool
    is_base: bool
    spec: SpecDigest | None = None

    def seems_same_as(self, new: Rendered) -> bool:
        """Whether the two would render alike, as far as can be told without the ledger's digest."""
        old = self.rendered
        if old.has_inputs_of(new):
            return True
        if old.has_inputs and new.has_inputs and old.supplied == old.target.supplied:
            with contextlib.suppress(Failure):
                return old.spec == new.spec
        if not old.safe.redacted or not new.safe.redacted:
            return False
        if list(map(edits.unplaced, old.safe.redacted)) != list(map(edits.unplaced, new.safe.redacted)):
            return False
        # A placeholder can come through an edit that would alter the real value.
        return not new.sources.has_hidden_values or old.public_digest == new.public_digest


class Baseline:
    """The base commit, if there is one, and the commits that the ledger names."""

    def __init__(self, run: Run, entries: Entries) -> None:
        self._run, self._recorded = run, entries
        # The old side has the --var values that the ledger holds, not this run's.
        self._runtime = replace(run.runtime, overrides=())
        self._history = threading.Lock()
        self._obtained: dict[str, bool] = {}

    @computed_once
    def base(self) -> Inventory | None:
        run = self._run
        return take_inventory(run.base, run.env, self._runtime, self._recorded) if run.base else None

    @computed_once
    def under_review(self) -> dict[str, diff.Difference]:
        """The jobs that HEAD adds or changes since the base, by key."""
        run = self._run
        found = diff.diff(run.base.lock, run.head.lock) if run.base else ()
        return {item.job.key: item for item in found if item.job.env == run.env and item.change != "removed"}

    def earlier(self, new: Rendered, entry: Entry | None, *, is_reverted: bool = False) -> Earlier | None:
        """The version in the ledger, if git has it, and otherwise the base's. A revert has undone the last attempt."""
        if entry:
            entry = self._before_this_run(entry)
        at_base = self.base.targets.get(new.target.address) if self.base else None
        if not entry:
            return Earlier(Rendered(at_base, new.binary, new.supplied), False, is_base=True) if at_base else None
        record = entry.latest
        if entry.attempt and entry.deployed and is_reverted:
            record, entry = entry.deployed, structs.replace(entry, vars=entry.deployed.vars)
        old = self._as_deployed(entry, record, at_base)
        if not old:
            return None
        is_base = old is at_base
        old = self._without_later_values(old, entry, record)
        return Earlier(
            Rendered(old, new.binary, record.supplied), old.fingerprint == record.fingerprint, is_base, record.spec
        )

    def changed_files(self, new: Rendered, entry: Entry | None) -> tuple[str, ...]:
        """From git, where the ledger has no list of files: after a rollback, or for a job with very many."""
        if not entry or not entry.is_known or entry.latest.inputs or entry.latest.fingerprint == new.target.fingerprint:
            return ()
        earlier = self.earlier(new, entry)
        if not earlier or not earlier.is_deployed:
            return ()
        return diff.changed_inputs(earlier.rendered.target.inputs, new.target.inputs)

    def _before_this_run(self, entry: Entry) -> Entry | None:
        """The plan has already given the entry this run's --var values, and its jobspec's new path."""
        if recorded := self._recorded.get(entry.address):
            return structs.replace(entry, jobspec=recorded.jobspec, instance=recorded.instance, vars=recorded.vars)
        return structs.replace(entry, vars={}) if entry.is_known else None

    def _as_deployed(self, entry: Entry, record: Record, at_base: JobTarget | None) -> JobTarget | None:
        if at_base and (at_base.fingerprint == record.fingerprint or at_base.snapshot.tree.commit == record.commit):
            return at_base
        with contextlib.suppress(Failure):
            if record.commit:
                return self.target_of(Release(record.commit, entry.vars), entry) or at_base
        return at_base

    def target_of(self, release: Release, entry: Entry) -> JobTarget | None:
        """An entry's job as a release has it. None if the commit cannot be fetched, or does not have the job."""
        run = self._run
        with self._history:
            if release.commit not in self._obtained:
                self._obtained[release.commit] = run.workspace.repository.obtain(release.commit)
            if not self._obtained[release.commit]:
                return None
            snapshot = run.workspace.earlier(release.commit, run.head)
            namesakes = [job for job in snapshot.lock.jobs if (job.env, job.id) == (run.env, entry.id)]
            jobs = [job for job in namesakes if job.namespace in (None, entry.namespace)]
            if not jobs:
                return None
            job = min(jobs, key=lambda job: job.key != entry.key)
            environment = {**self._runtime.environment, **from_environment(release.vars)}
            runtime = replace(self._runtime, region=entry.region, namespace=entry.namespace, environment=environment)
            # A secret that the first release stored is in the entry alone.
            stored_secrets = {name: text for name, text in entry.vars.items() if is_secret_variable(name, text)}
            return make_target(snapshot, job, runtime, structs.replace(entry, vars={**stored_secrets, **release.vars}))

    def _without_later_values(self, old: JobTarget, entry: Entry, record: Record) -> JobTarget:
        """The ledger has only a digest of a public NOMAD_VAR_*. Where that has changed, the old value is unknown."""
        later = {name for name in old.environment if _has_changed(ENV_PREFIX + name, old, record)}
        if not later or not record.inputs:
            return old
        environment = {name: text for name, text in self._runtime.environment.items() if name not in later}
        return make_target(old.snapshot, old.job, replace(self._runtime, environment=environment), entry)


def _has_changed(name: str, target: JobTarget, record: Record) -> bool:
    return name not in record.supplied or target.inputs.get(name) != record.inputs.get(name)
