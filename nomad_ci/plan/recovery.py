"""Works out what became of an attempt that was cut short between its intent and its outcome."""

import time
from collections.abc import Iterable
from dataclasses import replace

from nomad_ci.ledger.entry import Entry
from nomad_ci.nomad import specs
from nomad_ci.nomad.api import Cluster
from nomad_ci.nomad.binary import JobData
from nomad_ci.plan.adoption import with_live

ATTEMPT_MARK = "nomad_ci_attempt"

_TOO_SOON_TO_COLLECT = 3600  # Nomad keeps a finished job for four hours by default
_MOST_WITNESSES = 30


def is_in_doubt(entry: Entry) -> bool:
    return entry.state in ("submitting", "launching")


def settle(cluster: Cluster, entry: Entry, others: Iterable[Entry]) -> Entry:
    """Reads only. Must come before this run registers anything."""
    if entry.state == "launching":
        return replace(entry, state="watching", must_launch=cluster.launches(entry.address) <= entry.launches)
    live = cluster.job(entry.address)
    if live and live["JobModifyIndex"] == entry.index:
        return never_sent(entry)
    if live and (ours := version_after(cluster, entry, live)):
        flags = cluster.submission(entry.address, ours["Version"]).get("VariableFlags") or {}
        if flags.get(ATTEMPT_MARK) == entry.attempt:
            return landed(entry, ours)
        if flags.get(ATTEMPT_MARK) and ours["Version"] == entry.version + 1:
            return never_sent(entry)  # stored sources work here, and the next version is not ours
    # Sending anything else twice does no harm.
    if not specs.is_one_shot(entry.shape) or (not live and _cannot_have_run(cluster, entry, others)):
        return never_sent(entry)
    return replace(entry, state="unknown", previous=None)


def version_after(cluster: Cluster, intent: Entry, live: JobData) -> JobData | None:
    """The version that followed the one we meant to replace. The enforced index means that only this can be ours."""
    if live["Version"] == intent.version + 1:
        return live
    later = [job for job in cluster.versions(intent.address) if job["JobModifyIndex"] > intent.index]
    return min(later, key=lambda job: job["Version"], default=None)


def landed(intent: Entry, version: JobData) -> Entry:
    return replace(with_live(intent, version), state="watching", previous=None, began=0, last_job_change=0)


def never_sent(intent: Entry) -> Entry:
    blank = Entry(*intent.address[:3], intent.jobspec, "pending", repository=intent.repository)
    return replace(intent.previous or blank, vars=intent.vars)


def _cannot_have_run(cluster: Cluster, intent: Entry, others: Iterable[Entry]) -> bool:
    """A job that is absent either never arrived, or ran and was collected."""
    if intent.index:
        return False  # it was there before, so a collection has certainly happened
    last_change = cluster.last_job_change(intent.address)
    if last_change <= intent.last_job_change:
        return True
    # Otherwise: too little time has passed for Nomad to collect it, and the last change was not a forced collection.
    if not 0 <= time.time() - intent.began < _TOO_SOON_TO_COLLECT:
        return False
    recent = sorted(others, key=lambda other: (other.state != "submitting", -other.index))[:_MOST_WITNESSES]
    witnesses = (other.address._replace(id=name) for other in recent for name in (other.id, other.child) if name)
    return any((cluster.job(witness) or {}).get("ModifyIndex", 0) >= last_change for witness in witnesses)
