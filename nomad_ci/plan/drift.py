"""Whether a live job is still the one that we deployed.

Nomad fills a stored job with defaults, so it can be compared exactly only with another stored job.
"""

from nomad_ci.config.settings import JobOptions
from nomad_ci.ledger import digests
from nomad_ci.ledger.entry import Entry
from nomad_ci.nomad import edits, labels
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.fields import Fields
from nomad_ci.nomad.job import NomadJob
from nomad_ci.render.secrecy import mask_labels


def groups_with_kept_counts(job: NomadJob, options: JobOptions) -> list[str]:
    choice = options.preserve_counts
    if choice is None:
        return [group.name for group in job.groups if group.scaling]
    if isinstance(choice, tuple):
        return [group.name for group in job.groups if group.name in choice]
    return [group.name for group in job.groups] if choice else []


def is_drifted(entry: Entry | None, live: NomadJob, options: JobOptions) -> bool:
    registration = entry.latest.registration if entry else None
    if not registration:
        return False
    if registration.differed_at_adoption:
        return True
    if not registration.digests or live.job_modify_index == registration.index:
        return False
    kept = groups_with_kept_counts(live, options)
    return digests.differs(registration, live, kept, free_resources=options.preserve_resources)


def edited_fields(cluster: Cluster, entry: Entry, live: NomadJob, options: JobOptions, jobspec: bytes) -> list[str]:
    """The labels of the fields that differ. Empty when Nomad no longer has our version to compare with."""
    registration = entry.latest.registration
    if not registration:
        return []
    ours = next((job for job in cluster.versions(entry.address) if job.job_modify_index == registration.index), live)
    kept = groups_with_kept_counts(live, options)

    def fixed_settings(job: NomadJob) -> Fields:
        return labels.settings_of(edits.without_sizes(job.data, kept, resources_too=options.preserve_resources))

    before, after = fixed_settings(ours), fixed_settings(live)
    return [mask_labels(labels.label(key), jobspec) for key in before | after if before.get(key) != after.get(key)]
