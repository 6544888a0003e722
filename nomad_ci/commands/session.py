"""The commands that need the cluster, as the command line and the Action both run them."""

import os
from collections.abc import Sequence
from dataclasses import replace

from nomad_ci import disk, results
from nomad_ci.commands import inputs, resource_selection, selection
from nomad_ci.commands.options import ClusterOptions
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.binary import Binary
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.plan.request import Request, Switches
from nomad_ci.problems import Failure, failure
from nomad_ci.results import Report
from nomad_ci.review.explain import review
from nomad_ci.review.status import Status


class Session:
    """One commit, its base and the options, checked and ready to be planned, deployed or looked at."""

    def __init__(self, workspace: Workspace, head: Snapshot, base: str | None, options: ClusterOptions) -> None:
        self._workspace, self.head, self.options = workspace, head, options
        if errors := [problem for problem in head.lock.notices if problem.severity == "error"]:
            raise Failure(*errors)
        self.base = workspace.earlier(base, head) if base else None
        self._general = (*head.lock.notices, *head.staleness("warning"))
        self._envs = selection.environments(head.config, options.env)
        self.overrides = inputs.overrides(head, self._envs, options.var, options.drop_var)
        if options.force and not options.jobs:
            message = "--force restarts or reruns jobs, so it needs their names"
            raise failure("usage", message, "Name the jobs, from those that `nomad-ci list` shows.")
        self.binary = Binary(workspace.cache)

    def plans(self, cluster: Cluster | None) -> list[Report]:
        """One for each environment. Offline without a cluster."""
        self.binary.require()
        self.binary.ask_version()
        out = self.options.out
        if out:
            selection.one_environment(self.head.config, self.options.env)
        reports = []
        for env, names in self._names_by_environment().items():
            request = self.request(env, cluster, names)
            ledger = inputs.loaded_ledger(cluster, request) if cluster else None
            reports.append(self.finished(review(request, ledger)))
        if out:
            disk.replace_file(os.path.abspath(out), reports[0].saved_plan.encode())
        return reports

    def status(self, cluster: Cluster, *, checks: bool) -> Report:
        reports = []
        for env, names in self._names_by_environment().items():
            request = self.request(env, cluster, names)
            ledger = inputs.loaded_ledger(cluster, request)
            reports.append(Status(request, ledger, checks=checks, is_strict=self.options.strict).report())
        return self._with_read_errors(results.combine(reports))

    def request(self, env: str, cluster: Cluster | None, names: Sequence[str]) -> Request:
        options = self.options
        named = resource_selection.keys(self.head, env, names)
        switches = Switches(
            force=options.force,
            retry=options.retry,
            repair=options.repair,
            adopt=options.adopt,
            allow_removals=options.allow_removals,
            allow_rollback=options.allow_rollback,
            is_rerun=options.is_rerun,
        )
        runtime, origin = inputs.runtime(self.overrides, cluster), inputs.origin(self.head)
        return Request(self._workspace, self.head, self.base, env, runtime, origin, self.binary, switches, named)

    def _names_by_environment(self) -> dict[str, list[str]]:
        return resource_selection.names_by_environment(self.head, self._envs, self.options.jobs)

    def finished(self, report: Report) -> Report:
        return self._with_read_errors(replace(report, general=(*report.general, *self._general)))

    def _with_read_errors(self, report: Report) -> Report:
        """A report that was made without a file, because git could not read it, must not pass for a whole one."""
        told = {(problem.path, problem.message) for problem in report.problems}
        errors = dict.fromkeys(self._workspace.repository.read_errors)
        untold = [problem for problem in errors if (problem.path, problem.message) not in told]
        return replace(report, general=(*report.general, *untold))
