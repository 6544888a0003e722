"""`plan`."""

from argparse import Namespace
from dataclasses import replace

from nomad_ci import results
from nomad_ci.commands import inputs
from nomad_ci.commands.session import Session
from nomad_ci.lock.snapshot import Workspace
from nomad_ci.results import Report


def run(args: Namespace) -> Report:
    with Workspace() as workspace:
        assumes_base = args.offline and not args.base
        base = workspace.repository.find_commit("HEAD") if assumes_base else args.base
        session = Session(workspace, workspace.working_copy(), base, args)
        report = results.combine(session.plans(None if args.offline else inputs.open_cluster()))
        note = "This compares the working copy with HEAD. To compare with another commit, pass --base."
        return replace(report, notes=(*report.notes, note)) if assumes_base and base else report
