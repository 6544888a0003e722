"""The earlier form of each job, which a plan shows its change against."""

import contextlib
import threading
from dataclasses import dataclass, replace

from nomad_ci.core.address import Address
from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Failure
from nomad_ci.ledger import format_2
from nomad_ci.ledger.entry import Entries, Entry, Record, Release, SpecDigest
from nomad_ci.ledger.supplied import ENV_PREFIX
from nomad_ci.lock import diff
from nomad_ci.lock.model import Job
from nomad_ci.lock.snapshot import Snapshot
from nomad_ci.nomad import edits
from nomad_ci.plan.inventory import Inventory, take_inventory
from nomad_ci.plan.run import Run
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.target import JobTarget, make_target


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
        if entry and not entry.is_known and entry.address not in self._recorded:
            entry = None
        at_base = self.base.targets.get(new.target.address) if self.base else None
        if not entry:
            return Earlier(Rendered(at_base, new.binary, new.supplied), False, is_base=True) if at_base else None
        record = entry.latest
        if entry.attempt and entry.deployed and is_reverted:
            record = entry.deployed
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

    def _as_deployed(self, entry: Entry, record: Record, at_base: JobTarget | None) -> JobTarget | None:
        if at_base and at_base.fingerprint == record.fingerprint:
            return at_base
        if at_base and (at_base.release.commit, at_base.release.vars) == (record.commit, record.release.vars):
            return at_base
        with contextlib.suppress(Failure):
            if record.commit:
                return self.target_of(record.release, self._recorded.get(entry.address, entry)) or at_base
        return at_base

    def target_of(self, release: Release, entry: Entry) -> JobTarget | None:
        """An entry's job as a release has it. None if the commit cannot be fetched, or does not have the job."""
        found = self.job_at(release.commit, entry.address, entry.key)
        if not found:
            return None
        environment = {**self._runtime.environment, **format_2.whole(release.environment, self._runtime.environment)}
        runtime = replace(self._runtime, region=entry.region, namespace=entry.namespace, environment=environment)
        _, stored_secrets = format_2.split_secrets(entry.latest.kept_vars)
        return make_target(*found, runtime, entry, {**stored_secrets, **release.vars})

    def job_at(self, commit: str, address: Address, key: str) -> tuple[Snapshot, Job] | None:
        """A job as a commit has it, wherever its jobspec was then."""
        run = self._run
        with self._history:
            if commit not in self._obtained:
                self._obtained[commit] = run.workspace.repository.obtain(commit)
            if not self._obtained[commit]:
                return None
            snapshot = run.workspace.earlier(commit, run.head)
        env, gone = run.env, [name for name in snapshot.config.envs if name not in run.head.config.envs]
        if env not in snapshot.config.envs and len(gone) == 1:  # it has been renamed since
            [env] = gone
        namesakes = [job for job in snapshot.lock.jobs if (job.env, job.id) == (env, address.id)]
        jobs = [job for job in namesakes if job.namespace in (None, address.namespace)]
        if not jobs:
            return None
        return snapshot, min(jobs, key=lambda job: job.key != key)

    def is_unchanged_since(self, commit: str, new: Rendered, entry: Entry | None) -> bool:
        """Whether a commit would render the job just the same, given the same values. False if that cannot be told."""
        target = new.target
        if commit == target.snapshot.tree.commit:
            return True
        found = self.job_at(commit, target.address, target.key)
        if not found:
            return False
        runtime = replace(self._run.runtime, region=target.address.region, namespace=target.address.namespace)
        try:
            old = Rendered(make_target(*found, runtime, entry, target.values), new.binary, new.supplied)
        except Failure:
            return False
        return Earlier(old, is_deployed=False, is_base=False).seems_same_as(new)

    def _without_later_values(self, old: JobTarget, entry: Entry, record: Record) -> JobTarget:
        """The ledger has only a digest of a public NOMAD_VAR_*. Where that has changed, the old value is unknown."""
        later = {name for name in old.environment if _has_changed(ENV_PREFIX + name, old, record)}
        if not later or not record.inputs:
            return old
        environment = {name: text for name, text in self._runtime.environment.items() if name not in later}
        return make_target(old.snapshot, old.job, replace(self._runtime, environment=environment), entry, old.values)


def _has_changed(name: str, target: JobTarget, record: Record) -> bool:
    return name not in record.supplied or target.inputs.get(name) != record.inputs.get(name)
