"""`init`: sets a repository up, and overwrites nothing."""

from nomad_ci.core.options import Options
from nomad_ci.core.results import Report
from nomad_ci.init.source import find_source
from nomad_ci.init.steps import set_up
from nomad_ci.lock.snapshot import Workspace


def run(options: Options) -> Report:
    source = find_source(options.source)
    with Workspace() as workspace:
        setup = set_up(workspace, source)
    return Report("init", general=tuple(dict.fromkeys(setup.problems)), notes=tuple(setup.notes))
