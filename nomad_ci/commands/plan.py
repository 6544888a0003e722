"""`plan`: shows what deploying would do."""

import os
from dataclasses import replace

from nomad_ci.commands import names, runs, sources
from nomad_ci.core import disk, results
from nomad_ci.core.options import Options
from nomad_ci.core.results import Report
from nomad_ci.explain.plan import explain
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.plan.world import OfflineWorld, PreviewWorld

_COMPARED_WITH_HEAD = "This compares the working copy with HEAD. To compare with another commit, add `--base REV`."


def run(options: Options) -> Report:
    with Workspace() as workspace:
        notes = []
        if options.offline and not options.base and (commit := workspace.repository.find_commit("HEAD")):
            options = replace(options, base=commit)
            notes.append(_COMPARED_WITH_HEAD)
        head = workspace.working_copy()
        cluster = None if options.offline else runs.open_cluster()
        report = results.combine(plans(workspace, head, options, cluster))
        return replace(report, notes=(*report.notes, *notes))


def plans(workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster | None) -> list[Report]:
    """A plan for each environment. Without a cluster, they are offline."""
    if options.out:
        names.one_environment(head.config, options.env)
    reports = []
    for bare_run in runs.runs_for(workspace, head, options, cluster, needs_binary=True):
        one_run = sources.with_source(bare_run, cluster)
        world = PreviewWorld(one_run, runs.loaded_ledger(one_run, cluster)) if cluster else OfflineWorld(one_run)
        reports.append(runs.with_notices(explain(world), one_run))
    if options.out:
        disk.replace_file(os.path.abspath(options.out), reports[0].saved_plan.encode())
    return reports
