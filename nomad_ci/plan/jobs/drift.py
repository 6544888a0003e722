"""Whether a live job is still the one that we deployed.

Nomad fills a stored job with defaults, so it can be compared exactly only with another stored job.
"""

from collections.abc import Iterator

from nomad_ci.config.settings import JobOptions
from nomad_ci.core.address import Address
from nomad_ci.ledger import digests
from nomad_ci.ledger.entry import Entry, Record
from nomad_ci.nomad import edits, labels
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.fields import Key
from nomad_ci.nomad.job import JobData, NomadJob

_MOST_REPEATS = 20


def groups_with_kept_counts(job: NomadJob, options: JobOptions) -> list[str]:
    choice = options.preserve_counts
    if choice is None:
        return [group.name for group in job.groups if group.scaling]
    if isinstance(choice, tuple):
        return [group.name for group in job.groups if group.name in choice]
    return [group.name for group in job.groups] if choice else []


def is_drifted(entry: Entry | None, live: NomadJob, options: JobOptions) -> bool:
    registration = entry.latest.registration if entry else None
    if not entry or not registration:
        return False
    if registration.differed_at_adoption:
        return True
    return bool(registration.digests) and not is_still(entry.latest, live, options)


def is_still(record: Record, live: NomadJob, options: JobOptions) -> bool:
    """Whether the live job has the settings that Nomad gave a record, apart from the sizes that may move."""
    registration = record.registration
    if not registration:
        return False
    if live.job_modify_index == registration.index:
        return True
    kept = groups_with_kept_counts(live, options)
    for job in _forms(live, registration.version, options):
        if not digests.differs(registration, job, kept, free_resources=options.preserve_resources):
            return True
    return False


def _forms(live: NomadJob, version: int, options: JobOptions) -> Iterator[NomadJob]:
    """Each way in which a job with these settings may have been digested, at that version."""
    forms = [live.data]
    if options.preserve_meta:  # it may have been set before the digests were taken, or after
        forms.append(edits.without_meta(live.data, options.preserve_meta))
    yield from map(NomadJob.of, forms)
    if edits.with_repeats(live.data, 1) == live.data:
        return
    # The digests of 0.2.0 count Nomad's repeated constraints, of which each version can have added one.
    for times in range(1, min(version, _MOST_REPEATS) + 1):
        for data in forms:
            yield NomadJob.of(edits.with_repeats(data, times))


def fixed_part(job: JobData, live: NomadJob, options: JobOptions) -> JobData:
    """Less what the options leave to the cluster."""
    kept = groups_with_kept_counts(live, options)
    return edits.without_sizes(
        edits.without_meta(job, options.preserve_meta), kept, resources_too=options.preserve_resources
    )


def is_reverted(entry: Entry | None, live: NomadJob, options: JobOptions) -> bool:
    """Whether it is back at what last succeeded. Nomad's own revert is nobody's edit."""
    if not entry or not entry.deployed or entry.deployed.differed_at_adoption:
        return False
    return is_still(entry.deployed, live, options)


def our_version(cluster: Cluster, entry: Entry) -> NomadJob | None:
    """None once Nomad has dropped it."""
    registration = entry.latest.registration
    return version_at(cluster, entry.address, registration.index) if registration else None


def version_at(cluster: Cluster, address: Address, index: int) -> NomadJob | None:
    return next((job for job in cluster.versions(address) if job.job_modify_index == index), None)


def edited_keys(before: NomadJob, live: NomadJob, options: JobOptions) -> list[Key]:
    old, new = (labels.settings_of(fixed_part(job.data, live, options)) for job in (before, live))
    return [key for key in old | new if old.get(key) != new.get(key)]
