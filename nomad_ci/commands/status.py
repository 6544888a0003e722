"""`status`."""

from dataclasses import dataclass

from nomad_ci.commands import inputs
from nomad_ci.commands.options import ClusterOptions
from nomad_ci.commands.session import Session
from nomad_ci.lock.snapshot import Workspace
from nomad_ci.results import Report


@dataclass(frozen=True, kw_only=True)
class Options(ClusterOptions):
    check: bool


def run(options: Options) -> Report:
    with Workspace() as workspace:
        return Session(workspace, workspace.at("HEAD"), None, options).status(
            inputs.open_cluster(), checks=options.check
        )
