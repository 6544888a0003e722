"""`lock`: rewrites the lock, by hand or as the pre-commit hook."""

from dataclasses import replace

from nomad_ci.commands.lock_hook import Hook
from nomad_ci.core.options import Options
from nomad_ci.core.problems import exit_code, failure
from nomad_ci.core.results import Report
from nomad_ci.git.tree import LOCK_FILE
from nomad_ci.lock import touched
from nomad_ci.lock.snapshot import Snapshot, Workspace, write_lock


def run(options: Options) -> Report:
    if options.stage and not options.hook:
        raise failure("usage", "--stage is only for the hook", "Run `nomad-ci lock --hook --stage`.")
    with Workspace() as workspace:
        if options.hook:
            hook = Hook(workspace)
            return hook.run(_report(hook.snapshot, options), may_stage=options.stage)
        snapshot = workspace.working_copy()
        report = _report(snapshot, options)
        if exit_code(report.problems):
            return report
        if options.check and snapshot.is_stale:
            return replace(report, general=(*report.general, *snapshot.staleness("error")))
        if not options.check:
            touched.watch(snapshot)
        state = "Wrote" if write_lock(snapshot) else "Up to date:"
        return replace(report, notes=(f"{state} {LOCK_FILE} ({snapshot.lock.tally}).",))


def _report(snapshot: Snapshot, options: Options) -> Report:
    lock = snapshot.lock
    if options.format == "text":  # it names none, and a hook must be quick
        return Report("lock", general=tuple(lock.problems))
    resources = (resource.report() for resource in lock.resources if resource.kind != "spec")
    return Report("lock", (*(job.report() for job in lock.jobs), *resources), tuple(lock.problems))
