"""The end of an attempt: watching a job that Nomad has, and recording how it went."""

from nomad_ci.deploy import submit
from nomad_ci.deploy.context import JobContext
from nomad_ci.deploy.watch import Health
from nomad_ci.ledger import transitions
from nomad_ci.ledger.entry import Entry, Registration
from nomad_ci.plan import decide
from nomad_ci.problems import Problem, warning
from nomad_ci.render.scrubbing import scrubber
from nomad_ci.results import Outcome


def conclude(job: JobContext, entry: Entry, *, watches: bool, promotes: bool) -> Outcome:
    entry = submit.launch(job, entry)
    record = entry.latest
    ours = watched = record.registration or Registration()
    if record.child:
        job.watch.address, watched = job.address._replace(id=record.child), Registration()
    health = Health("deployed", "not watched")
    if watches:
        health = job.watch.until_settled(watched.version, watched.created, promote=promotes)
    is_a_run = bool(record.child) or record.is_one_shot
    if health.state == "unknown" and not is_a_run:
        health = Health("failed", health.detail)
    if health.state in ("failed", "timed_out"):
        _show_task_log(job, watched.version)
    return _record(job, entry, health, ours.version)


def _show_task_log(job: JobContext, version: int) -> None:
    if log := job.watch.task_log(version):
        task, lines = log
        job.progress.task_log(job.address.name, task, list(map(scrubber(job.render), lines)))


def _record(job: JobContext, entry: Entry, health: Health, version: int) -> Outcome:
    match health.state:
        case "deployed":
            job.record(transitions.succeeded(entry))
            return Outcome("deployed", f"version {version}, {health.detail}")
        case "awaiting_promotion":
            job.record(transitions.canaries_ready(entry))
            hint = "Promote them with `nomad-ci promote` and its name. Set `promote = true` to do so every time."
            problem = warning("awaiting-promotion", "its canaries are healthy and await promotion", hint)
            return Outcome("awaiting_promotion", f"version {version}, {health.detail}", (problem,))
        case "timed_out":
            job.record(transitions.timed_out(entry))
            hint = "Nomad carries on, and the next deploy resumes the watch. To wait longer, raise `timeout`."
            return Outcome("timed_out", problems=(Problem("timed-out", health.detail, hint),))
        case "unknown":
            entry = job.record(transitions.lost_track(entry))
            return Outcome("held", problems=(decide.held_after_failure(entry),))
        case "failed":
            job.record(transitions.failed(entry))
            hint = "Fix it and deploy again, or try it again as it is with `nomad-ci deploy --retry`."
            problem = Problem("rollout-failed", f"version {version} failed: {health.detail}", hint)
            return Outcome("failed", problems=(problem,))
