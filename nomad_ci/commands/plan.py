"""`plan`."""

from dataclasses import dataclass, replace

from nomad_ci import results
from nomad_ci.commands import inputs
from nomad_ci.commands.options import ClusterOptions
from nomad_ci.commands.session import Session
from nomad_ci.lock.snapshot import Workspace
from nomad_ci.results import Report


@dataclass(frozen=True, kw_only=True)
class Options(ClusterOptions):
    offline: bool


def run(options: Options) -> Report:
    with Workspace() as workspace:
        assumes_base = options.offline and not options.base
        base = workspace.repository.find_commit("HEAD") if assumes_base else options.base
        session = Session(workspace, workspace.working_copy(), base, options)
        report = results.combine(session.plans(None if options.offline else inputs.open_cluster()))
        if not assumes_base or not base:
            return report
        note = "This compares the working copy with HEAD. To compare with another commit, add `--base REV`."
        return replace(report, notes=(*report.notes, note))
