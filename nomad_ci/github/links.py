"""Links from a report to its workflow run, and to each of its causes in the repository."""

from dataclasses import replace

from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.core.results import JobReport, Report
from nomad_ci.github.event import Event
from nomad_ci.lock.snapshot import Snapshot

_IN_THE_CONFIG = ("workdir", "var_files", "runtime_files", "trigger_files", "trigger_jobs", "home", "always")


def with_run(report: Report, event: Event) -> Report:
    """A pull request is planned at a merge commit that nobody made, so its report names the head instead."""
    commit = report.commit
    if commit and event.pull_request:
        commit = event.field("pull_request.head.sha") or commit
    return replace(report, commit=commit, run_url=event.run_url if event.run_id else "")


def with_causes(report: Report, event: Event, head: Snapshot, base: Snapshot | None) -> Report:
    head_commit = head.tree.commit
    if event.pull_request:
        head_commit = event.field("pull_request.head.sha") or head_commit

    def url_of(path: str) -> str | None:
        """A pull request's head lacks what its base has gained since, and so is used only for what it changes."""
        in_head, in_base = head.tree.entries.get(path), base.tree.entries.get(path) if base else None
        if base and in_base and (not in_head or (event.pull_request and in_head == in_base)):
            return event.file_url(base.tree.commit or "", path)
        return event.file_url(head_commit or "", path) if in_head else None

    def linked(job: JobReport) -> JobReport:
        written = {f"vars.{name}" for name in head.config.options(job.jobspec, job.env, job.instance).vars}
        urls = {}
        for cause in job.because:
            is_setting = cause in written or cause.partition(".")[0] in _IN_THE_CONFIG
            if url := url_of(cause) or (url_of(CONFIG_FILE) if is_setting else None):
                urls[cause] = url
        return replace(job, cause_urls=urls)

    return replace(report, jobs=tuple(map(linked, report.jobs)))
