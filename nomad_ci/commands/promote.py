"""`promote`."""

from nomad_ci.commands import deploying, inputs
from nomad_ci.commands.options import ClusterOptions
from nomad_ci.commands.session import Session
from nomad_ci.lock.snapshot import Workspace
from nomad_ci.results import Report

Options = ClusterOptions


def run(options: Options) -> Report:
    with Workspace() as workspace:
        return deploying.promote(Session(workspace, workspace.at("HEAD"), None, options), inputs.open_cluster())
