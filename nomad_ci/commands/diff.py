"""`diff`: shows which jobs differ between two commits, and by which file."""

from dataclasses import replace

from nomad_ci.commands import names
from nomad_ci.core.options import Options
from nomad_ci.core.results import JobReport, Report
from nomad_ci.lock import diff
from nomad_ci.lock.model import Lock
from nomad_ci.lock.snapshot import Snapshot, Workspace


def run(options: Options) -> Report:
    with Workspace() as workspace:
        if options.head:
            head = workspace.at(options.head)
        else:
            head = workspace.working_copy()
        assert options.base  # the command requires it
        return compare(workspace.earlier(options.base, head), head, options.env)


def compare(base: Snapshot, head: Snapshot, env: str | None) -> Report:
    if env not in base.config.envs:
        names.environments(head.config, env)  # refuses a name that neither side has
    rows = changed_rows(base.lock, head.lock, env)
    return Report("diff", rows, (*head.lock.problems, *head.staleness("warning")), env=env)


def changed_rows(base: Lock, head: Lock, env: str | None = None) -> tuple[JobReport, ...]:
    """One for each job and resource that differs."""
    jobs = [
        replace(item.job.report(), change=item.change, because=item.because)
        for item in diff.diff(base, head)
        if env in (None, item.job.env)
    ]
    resources = [
        replace(item.resource.report(), change=item.change, because=item.because)
        for item in diff.diff_resources(base, head)
        if env in (None, item.resource.env)
    ]
    return (*jobs, *resources)
