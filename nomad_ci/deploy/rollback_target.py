"""Which version a rollback goes back to, and where that comes from. It only reads."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from nomad_ci.config.settings import JobOptions
from nomad_ci.core.hints import Commands
from nomad_ci.core.problems import Failure, failure, some_of
from nomad_ci.deploy import submit
from nomad_ci.ledger import digests, format_2
from nomad_ci.ledger.entry import Entry, Release
from nomad_ci.ledger.event import Event
from nomad_ci.nomad import edits
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.plan.world import ClusterWorld
from nomad_ci.render.rendered import Rendered


@dataclass(frozen=True)
class RollbackTarget:
    """An earlier version of a job, ready to be sent."""

    event: Event
    job: JobData
    is_public: bool  # it holds no secret, and so can be stored as its own source
    release: Release
    recounted: Sequence[str]  # the groups whose count git has changed since
    is_from_git: bool = False

    @property
    def has_known_values(self) -> bool:
        """Not if all that shows of it is a version in Nomad."""
        return any((self.event.spec, self.event.actor, self.event.fingerprint))


class EarlierVersions:
    """The earlier versions of one job: in its history, in Nomad, and in git."""

    def __init__(self, world: ClusterWorld, entry: Entry, commands: Commands, options: JobOptions) -> None:
        self._options = options
        self._world, self._cluster, self._entry, self._commands = world, world.cluster, entry, commands
        self._events = world.ledger.history.of(entry.address, entry)
        self._versions = {job.job_modify_index: job for job in world.cluster.versions(entry.address)}
        registration = entry.latest.registration
        self._present_index = registration.index if registration else max(self._versions, default=0) + 1

    def last_healthy(self) -> Event | None:
        """The newest that came before the present one, and is not the present one again."""
        index = self._present_index
        # The history still knows a rollback for one after git has caught up with it, and the entry no longer does.
        origins = {event.index: event.origin for event in self._events}
        origin = self._entry.latest.origin_index or origins.get(index, index)
        earlier = [event for event in self._healthy() if event.index < origin]
        specs = {event.index: event.spec for event in self._events if event.spec}
        if self._entry.state == "deployed" and origin in specs:
            earlier = [event for event in earlier if specs.get(event.origin) != specs[origin]]
        if earlier:
            return earlier[0]
        return self._from_before_the_history(origin, self._versions.get(index))

    def _healthy(self) -> list[Event]:
        """One that was sent without being watched counts only if Nomad found it stable."""
        return [
            event
            for event in self._events
            if event.is_healthy and (not event.is_unproven or self._is_stable(event.index))
        ]

    def _is_stable(self, index: int) -> bool:
        job = self._versions.get(index)
        return job is not None and not job.is_stopped and (job.is_stable or job.shape.is_parent)

    def _from_before_the_history(self, limit: int, present: NomadJob | None) -> Event | None:
        limit = min([limit, *(event.index for event in self._events if event.index)])
        for index in sorted(self._versions, reverse=True):
            job = self._versions[index]
            is_same = present is not None and digests.has_same_settings(job, present)
            if index < limit and self._is_stable(index) and not is_same:
                marks = self._cluster.submission(self._entry.address, job.version).variable_flags
                commit = marks.get(submit.COMMIT_MARK, "")
                return Event(job.submit_seconds, "adopted", Release(commit), version=job.version, index=index)
        return None

    def brought_back_by(self, run_url: str) -> Event | None:
        """The version that a rollback in that CI run went to, if the run has made one before."""
        return next((event for event in self._events if event.origin_index and event.run_url == run_url != ""), None)

    def at(self, revision: str) -> Event:
        """The healthy version that was deployed from a commit, or from another that had the job just the same."""
        repository = self._world.run.workspace.repository
        commit = repository.find_commit(revision) or revision.lower()
        healthy = self._healthy()
        named = [event for event in healthy if len(commit) >= 7 and event.commit.startswith(commit)]
        if not named and repository.obtain(commit):
            named = [event for event in healthy if event.fingerprint and self._has_fingerprint(commit, event)]
        if named:  # one commit can be deployed with several --var values
            return min(named, key=lambda event: event.index == self._present_index and not event.origin_index)
        message = f"the job's history has no healthy version from `{revision}`"
        raise failure("no-rollback", message, f"Pick a commit that {self._commands.line('history')} shows as deployed.")

    def _has_fingerprint(self, commit: str, event: Event) -> bool:
        target = self._world.baseline.target_of(replace(self._release_of(event), commit=commit), self._entry)
        return target is not None and target.fingerprint == event.fingerprint

    def _release_of(self, event: Event) -> Release:
        return replace(event.release, vars=format_2.whole(event.release.vars, self._entry.latest.vars))

    def ready_to_send(self, event: Event) -> RollbackTarget:
        """Nomad's own copy needs no secrets. Where Nomad has dropped it, git has what it was made from."""
        release = self._release_of(event)
        if stored := self._versions.get(event.index) or self._scaled_copy(event):
            is_public = submit.is_whole_job(self._cluster.submission(self._entry.address, stored.version))
            job = edits.without_bookkeeping(stored.data)
            return RollbackTarget(event, job, is_public, release, self._recounted(stored))
        if origin := next((item for item in self._events if 0 < item.index == event.origin_index), None):
            return self.ready_to_send(origin)
        target = self._world.baseline.target_of(release, self._entry)
        if not target:
            raise self._lost(event, "its commit cannot be fetched")
        if target.absent:
            raise self._lost(event, f"it would take {some_of(f'`{name}`' for name in target.absent)}")
        if target.fingerprint != event.fingerprint:
            raise self._lost(event, "this run's public variables are not the ones that it had")
        rendered = Rendered(target, self._world.run.binary)
        job = edits.placed_at(rendered.real, self._entry.address)
        recounted = self._recounted(NomadJob.of(job))
        return RollbackTarget(event, job, not rendered.may_hold_secret, release, recounted, is_from_git=True)

    def _scaled_copy(self, event: Event) -> NomadJob | None:
        """Nomad keeps six versions, and each scaling makes one. They differ from the event's only in their counts."""
        deployed = self._entry.deployed.registration if self._entry.deployed else None
        settings = digests.unscaled(deployed) if deployed and deployed.index == event.index else event.settings
        for index in sorted(self._versions, reverse=True):
            job = self._versions[index]
            if digests.unscaled(digests.registration_of(job, self._options.preserve_meta)) == settings:
                return job
        return None

    def _recounted(self, job: NomadJob) -> list[str]:
        """A rollback may have kept live counts, so after one it is the version which it brought back that has git's."""
        present = self._entry.latest
        if origin := self._versions.get(present.origin_index):
            return [name for name, count in job.counts.items() if origin.counts.get(name) != count]
        return digests.groups_with_other_counts(present.registration, job) if present.registration else []

    def _lost(self, event: Event, why: str) -> Failure:
        message = f"Nomad no longer has version {event.version}, and it cannot be made again from git: {why}"
        return failure("no-rollback", message, "Run this in a full clone, with the variables that a deploy has.")
