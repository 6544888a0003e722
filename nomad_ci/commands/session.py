"""The commands that need the cluster, as the command line and the Action both run them."""

import sys
from dataclasses import replace

from nomad_ci import results
from nomad_ci.commands import inputs, selection
from nomad_ci.commands.options import ClusterOptions
from nomad_ci.deploy.deployer import Conduct, Deployer
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.api import Cluster
from nomad_ci.nomad.binary import Binary
from nomad_ci.plan.decide import Flags
from nomad_ci.problems import Failure, failure
from nomad_ci.report.progress import ProgressLines
from nomad_ci.results import Report
from nomad_ci.review import status
from nomad_ci.review.planner import Planner, Request


class Session:
    """`args` are those of `deploy`, or as many of them as the command has."""

    def __init__(self, workspace: Workspace, head: Snapshot, base: str | None, args: ClusterOptions) -> None:
        self._workspace, self._head, self._args = workspace, head, args
        if errors := [problem for problem in head.lock.notices if problem.severity == "error"]:
            raise Failure(*errors)
        self.base = workspace.earlier(base, head) if base else None
        self._general = (*head.lock.notices, *head.staleness("warning"))
        self._envs = selection.environments(head.config, args.env)
        self._var_flags = inputs.var_flags(head, self._envs, args.var, args.drop_var)
        self._flags = Flags(
            *(
                getattr(args, name, False)
                for name in ("force", "retry", "repair", "adopt", "allow_removals", "is_rerun")
            )
        )
        if self._flags.force and not args.jobs:
            raise failure(
                "usage",
                "--force restarts or reruns jobs, so it needs their names",
                "For example: nomad-ci deploy web --force",
            )
        self._binary = Binary()

    def _request(self, env: str, cluster: Cluster | None) -> Request:
        named = selection.jobspecs(self._head, env, self._args.jobs)
        runtime = inputs.runtime(self._var_flags, cluster)
        origin = inputs.origin(self._head)
        return Request(self._workspace, self._head, self.base, env, runtime, origin, self._binary, self._flags, named)

    def _finished(self, report: Report) -> Report:
        return replace(report, general=(*report.general, *self._general))

    def plans(self, cluster: Cluster | None) -> list[Report]:
        """One for each environment. Offline without a cluster."""
        reports = []
        for env in self._envs:
            request = self._request(env, cluster)
            ledger = inputs.ledger_of(cluster, self._head, env) if cluster else None
            if ledger:
                ledger.load()
            reports.append(self._finished(Planner(request, ledger).plan()))
        return reports

    def status(self, cluster: Cluster, *, checks: bool) -> Report:
        reports = []
        for env in self._envs:
            request, ledger = self._request(env, cluster), inputs.ledger_of(cluster, self._head, env)
            ledger.load()
            reports.append(status.status(request, ledger, "error" if checks else "warning"))
        return results.combine(reports)

    def deploy(self, cluster: Cluster) -> Report:
        conduct = Conduct(self._args.max_parallel, self._args.fail_fast, self._args.allow_rollback)
        return self._finished(self._deployer(cluster, conduct).deploy())

    def promote(self, cluster: Cluster) -> Report:
        if not self._args.jobs:
            raise failure("usage", "`promote` needs the name of a job", "See `nomad-ci status` for those that wait.")
        return self._deployer(cluster, Conduct()).promote()

    def _deployer(self, cluster: Cluster, conduct: Conduct) -> Deployer:
        env = selection.one_environment(self._head.config, self._args.env)
        request = self._request(env, cluster)
        return Deployer(request, inputs.ledger_of(cluster, self._head, env), ProgressLines(sys.stderr), conduct)
