"""The end of an attempt: watching a job that Nomad has, and recording how it went."""

import contextlib
from dataclasses import replace

from nomad_ci.deploy import submit
from nomad_ci.deploy.context import JobContext
from nomad_ci.ledger import transitions
from nomad_ci.ledger.entry import Entry, Registration
from nomad_ci.nomad.allocation import Culprit
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.health import Health
from nomad_ci.plan import decide
from nomad_ci.problems import Problem, warning
from nomad_ci.render.scrubbing import scrubber
from nomad_ci.results import Outcome

_LOG_LINES = 10


def conclude(job: JobContext, entry: Entry, *, watches: bool, promotes: bool) -> Outcome:
    entry = submit.launch(job, entry)
    if entry.has_failed:  # its run was started, and cannot be found
        return Outcome("held", problems=(decide.held_after_failure(entry, job.commands),))
    record = entry.latest
    ours = record.registration or Registration()
    if not watches:
        job.record(transitions.left_unwatched(entry))
        return Outcome("deployed", f"version {ours.version}, not watched")
    if record.child:
        job.watch.address = job.address._replace(id=record.child)
    watched = None if record.child else ours
    was_sent_by_us = entry.attempt is not None and bool(entry.attempt.id)
    health = job.watch.until_settled(watched, promotes=promotes, counts_earlier_runs=not was_sent_by_us)
    is_a_run = bool(record.child) or record.is_one_shot
    if health.state == "unknown" and not is_a_run:
        health = replace(health, state="failed")
    if health.culprit:
        _show_task_log(job, health.culprit)
    return _record(job, entry, health, ours.version)


def _show_task_log(job: JobContext, culprit: Culprit) -> None:
    with contextlib.suppress(ClusterError):  # a token without read-logs still gets the events
        lines = job.cluster.stderr_tail(job.address, culprit.allocation.id, culprit.task).splitlines()
        if lines:
            job.progress.task_log(job.address.name, culprit.task, list(map(scrubber(job.render), lines[-_LOG_LINES:])))


def _record(job: JobContext, entry: Entry, health: Health, version: int) -> Outcome:
    match health.state:
        case "healthy" | "succeeded" | "registered":
            job.record(transitions.succeeded(entry))
            return Outcome("deployed", f"version {version}, {health.summary}")
        case "awaiting_promotion":
            job.record(transitions.canaries_ready(entry))
            hint = f"Promote them with {job.commands.line('promote')}. Set `promote = true` to do so every time."
            problem = warning("awaiting-promotion", "its canaries are healthy and await promotion", hint)
            return Outcome("awaiting_promotion", f"version {version}, {health.summary}", (problem,))
        case "in_progress" | "degraded" | "broken":
            job.record(transitions.timed_out(entry))
            message = f"still not done after {job.options.timeout}: {health.explanation}"
            hint = "Nomad carries on, and the next deploy resumes the watch. To wait longer, raise `timeout`."
            return Outcome("timed_out", problems=(Problem("timed-out", message, hint),))
        case "unknown":
            entry = job.record(transitions.lost_track(entry))
            return Outcome("held", problems=(decide.held_after_failure(entry, job.commands),))
        case "failed":
            job.record(transitions.failed(entry))
            hint = f"Fix it and deploy again, or try it again as it is with {job.commands.line('deploy', '--retry')}."
            problem = Problem("rollout-failed", f"version {version} failed: {health.explanation}", hint)
            return Outcome("failed", problems=(problem,))
