"""`promote`."""

from argparse import Namespace

from nomad_ci.commands import inputs
from nomad_ci.commands.session import Session
from nomad_ci.lock.snapshot import Workspace
from nomad_ci.results import Report


def run(args: Namespace) -> Report:
    with Workspace() as workspace:
        return Session(workspace, workspace.at("HEAD"), None, args).promote(inputs.open_cluster())
