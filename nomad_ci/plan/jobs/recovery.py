"""What became of an attempt that was cut short between its intent and its outcome."""

import time
from collections.abc import Iterable, Iterator

from nomad_ci.core.address import Address
from nomad_ci.ledger import digests, transitions
from nomad_ci.ledger.entry import Attempt, Entry, Intent
from nomad_ci.nomad import evidence
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.job import NomadJob
from nomad_ci.nomad.rollout import newest

ATTEMPT_MARK = "nomad_ci_attempt"  # the variable in a version's stored source that names the attempt

_TOO_SOON_TO_COLLECT = 3600  # Nomad keeps a finished job for four hours by default
_MOST_WITNESSES = 30


def settle(cluster: Cluster, entry: Entry, others: Iterable[Entry] = ()) -> Entry:
    """For an entry that is in doubt. Reads only, and must come before this run registers anything."""
    assert entry.attempt
    if entry.state == "submitting":
        return _settle_submission(cluster, entry, entry.attempt, others)
    if cluster.count_launches(entry.address) > entry.attempt.earlier_launches:
        return after_launch(entry, cluster.latest_child(entry.address))
    return transitions.never_launched(entry)


def as_it_ended(cluster: Cluster, entry: Entry) -> Entry:
    """A rollout that nobody watched to its end, as Nomad shows it by now. A job's runs are left to be watched."""
    ours = entry.latest.registration
    if not ours or entry.latest.is_one_shot or entry.latest.child or entry.must_launch:
        return entry
    rollout = newest(cluster.deployments(entry.address), ours.version)
    if rollout and rollout.status == "failed":
        return transitions.failed(entry)
    live = cluster.job(entry.address)
    if not live or live.job_modify_index != ours.index:
        return entry
    state = evidence.health_now(cluster, entry.address, live).state
    if state in ("healthy", "registered"):
        return transitions.succeeded(entry)
    return transitions.failed(entry) if state == "failed" else entry


def after_launch(entry: Entry, child: str | None) -> Entry:
    """A run that cannot be found cannot be watched, and so is not known to have succeeded."""
    return transitions.launched(entry, child) if child else transitions.lost_track(entry)


def _settle_submission(cluster: Cluster, entry: Entry, attempt: Attempt, others: Iterable[Entry]) -> Entry:
    intent = attempt.intent or Intent()
    live = cluster.job(entry.address)
    if live and live.job_modify_index == intent.old_index:
        return transitions.never_sent(entry)
    if live and (following := version_after(cluster, entry.address, intent, live)):
        mark = cluster.submission(entry.address, following.version).variable_flags.get(ATTEMPT_MARK)
        if mark == attempt.id:
            return transitions.landed(entry, digests.registration_of(following))
        if mark and following.version == intent.old_version + 1:
            return transitions.never_sent(entry)  # stored sources work here, and the next version is not ours
    if not attempt.record.is_one_shot:
        return transitions.never_sent(entry)  # sending it twice does no harm
    if not live and _cannot_have_run(cluster, entry.address, intent, others):
        return transitions.never_sent(entry)
    return transitions.lost_track(entry)


def version_after(cluster: Cluster, address: Address, intent: Intent, live: NomadJob) -> NomadJob | None:
    """The version that followed the one we meant to replace. The enforced index means that only this can be ours."""
    if live.version == intent.old_version + 1:
        return live
    later = [job for job in cluster.versions(address) if job.job_modify_index > intent.old_index]
    return min(later, key=lambda job: job.version, default=None)


def _cannot_have_run(cluster: Cluster, address: Address, intent: Intent, others: Iterable[Entry]) -> bool:
    """A job that is absent either never arrived, or ran and was collected."""
    if intent.old_index:
        return False  # it was there before, so a collection has certainly happened
    last_change = cluster.last_job_change(address)
    if last_change <= intent.last_job_change:
        return True
    # Otherwise: too little time has passed for Nomad to collect it, and the last change was not a forced collection.
    if not 0 <= time.time() - intent.began < _TOO_SOON_TO_COLLECT:
        return False
    for witness in _recently_changed(others):
        job = cluster.job(witness) if witness.region == address.region else None
        if job and job.modify_index >= last_change:
            return True
    return False


def _recently_changed(entries: Iterable[Entry]) -> Iterator[Address]:
    for entry in sorted(entries, key=_recency, reverse=True)[:_MOST_WITNESSES]:
        yield entry.address
        if entry.latest.child:
            yield entry.address._replace(id=entry.latest.child)


def _recency(entry: Entry) -> tuple[bool, int]:
    registration = entry.latest.registration
    return entry.state == "submitting", registration.index if registration else 0
