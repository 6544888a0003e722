"""`diff`."""

from argparse import Namespace
from dataclasses import replace

from nomad_ci.commands import selection
from nomad_ci.lock import diff
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.results import Report


def run(args: Namespace) -> Report:
    with Workspace() as workspace:
        head = workspace.at(args.head) if args.head else workspace.working_copy()
        return compare(workspace.earlier(args.base, head), head, args.env)


def compare(base: Snapshot, head: Snapshot, env: str | None) -> Report:
    if env not in base.config.envs:
        selection.environments(head.config, env)
    jobs = [
        replace(selection.job_report(item.job), change=item.change, because=item.because)
        for item in diff.diff(base.lock, head.lock)
        if env in (None, item.job.env)
    ]
    return Report("diff", tuple(jobs), (*head.lock.problems, *head.staleness("warning")), env=env)
