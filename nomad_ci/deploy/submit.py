"""The two writes that start something in Nomad. Each is noted in the ledger first, so that a crash repeats neither."""

import json
import time

import msgspec

from nomad_ci.core.problems import Failure
from nomad_ci.deploy.context import JobContext
from nomad_ci.ledger import claims, digests, transitions
from nomad_ci.ledger.entry import Attempt, Entry, Intent, Registration
from nomad_ci.ledger.owner import Claim
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.cluster import Submission
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.plan.jobs import recovery

COMMIT_MARK = "nomad_ci_commit"

_LAUNCH_TRIES = 3
_LARGEST_SOURCE = 900_000  # past 1 MB Nomad drops it and shows the previous version's instead


def register(
    job: JobContext,
    entry: Entry,
    attempt: Attempt,
    data: JobData,
    live: NomadJob | None,
    claim: Claim,
    *,
    is_public: bool,
) -> Entry:
    """Returns the entry once Nomad has the job. Raises `Overtaken` if the job is no longer `live`."""
    intent, source = _intent(job, attempt, live), _stored_source(data, attempt, is_public=is_public)
    entry = job.record(transitions.submitting(entry, attempt, intent))
    try:
        claims.take(job.cluster, claim, job.ledger.owner, job.commands)
    except Failure:
        job.record(transitions.never_sent(entry))
        raise
    job.ledger.before_write()
    job.sent.append(data)
    try:
        override = job.options.policy_override
        job.cluster.register(job.address, data, intent.old_index, source, policy_override=override)
    except ClusterError as error:
        return job.record(_after_error(job, entry, error))
    return job.record(transitions.landed(entry, _registration(job, intent)))


def _stored_source(sent: JobData, attempt: Attempt, *, is_public: bool) -> Submission:
    """The source for Nomad's UI, whose Start submits it again. So it is the very job that is sent, or no job at all."""
    commit = attempt.record.commit
    marks = {recovery.ATTEMPT_MARK: attempt.id, COMMIT_MARK: commit}
    source = msgspec.json.format(json.dumps(sent))  # several times as fast as `indent`
    if len(source) > _LARGEST_SOURCE:
        why = "is too large to store"
    elif not is_public:
        why = "holds secrets, and so is not stored"
    else:
        return Submission(source, "json", marks)
    note = f"# Deployed by nomad-ci at commit {commit}. The job {why}.\n# To start it, deploy it with --repair.\n"
    return Submission(note, "hcl2", marks)


def is_whole_job(source: Submission) -> bool:
    """Whether a stored source is one that we wrote for a job without secrets."""
    return source.format == "json" and COMMIT_MARK in source.variable_flags


def _intent(job: JobContext, attempt: Attempt, live: NomadJob | None) -> Intent:
    now = int(time.time())
    if live:
        return Intent(now, live.version, live.job_modify_index)
    if attempt.record.is_one_shot:
        return Intent(now, last_job_change=job.cluster.last_job_change(job.address))
    return Intent(now)


def _after_error(job: JobContext, entry: Entry, error: ClusterError) -> Entry:
    """Raises the error again, unless the job arrived in spite of it."""
    settled = recovery.settle(job.cluster, entry)
    if settled.state == "watching" and settled != transitions.never_sent(entry):
        return settled
    if error.is_refusal:
        job.record(transitions.never_sent(entry))
    raise error  # without a refusal it may yet arrive, so the intent stays for the next run to settle


def _registration(job: JobContext, intent: Intent) -> Registration:
    live = job.cluster.job(job.address)
    if live and live.job_modify_index != intent.old_index:  # otherwise Nomad saw no change, and made no version
        live = recovery.version_after(job.cluster, job.address, intent, live)
    return digests.registration_of(live, job.options.preserve_meta) if live else Registration()


def launch(job: JobContext, entry: Entry) -> Entry:
    """Starts one run of a periodic job. After an error it tries again only once it has seen that none started."""
    tries_left = _LAUNCH_TRIES
    while entry.must_launch:
        tries_left -= 1
        entry = job.record(transitions.launching(entry, job.cluster.count_launches(job.address)))
        try:
            evaluation_id = job.cluster.launch(job.address)
        except ClusterError as error:
            if error.is_refusal:
                job.record(transitions.failed(entry))
                raise
            entry = job.record(recovery.settle(job.cluster, entry))
            if entry.must_launch and not tries_left:
                raise
            continue
        evaluation = job.cluster.evaluation(job.address, evaluation_id)
        entry = job.record(recovery.after_launch(entry, evaluation.job_id if evaluation else None))
    return entry
