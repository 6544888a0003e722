"""`rollback`."""

from nomad_ci.commands import operations
from nomad_ci.commands.options import ClusterOptions
from nomad_ci.results import Report

Options = ClusterOptions


def run(options: Options) -> Report:
    return operations.run_here("rollback", options)
