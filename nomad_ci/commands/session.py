"""The commands that need the cluster, as the command line and the Action both run them."""

import os
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace

from nomad_ci import disk, results
from nomad_ci.commands import inputs, selection
from nomad_ci.commands.options import ClusterOptions
from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.deploy.deployer import Conduct, Deployer
from nomad_ci.deploy.reviewed import Review
from nomad_ci.git import branches
from nomad_ci.ledger.store import Ledger
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.binary import Binary
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.plan.request import Request, Switches
from nomad_ci.problems import Failure, failure
from nomad_ci.report.progress import ProgressLines
from nomad_ci.results import Report
from nomad_ci.review.explain import review
from nomad_ci.review.status import Status


class Session:
    """One commit, its base and the options, checked and ready to be planned, deployed or looked at."""

    def __init__(self, workspace: Workspace, head: Snapshot, base: str | None, options: ClusterOptions) -> None:
        self._workspace, self._head, self._options = workspace, head, options
        if errors := [problem for problem in head.lock.notices if problem.severity == "error"]:
            raise Failure(*errors)
        self.base = workspace.earlier(base, head) if base else None
        self._general = (*head.lock.notices, *head.staleness("warning"))
        self._envs = selection.environments(head.config, options.env)
        self._overrides = inputs.overrides(head, self._envs, options.var, options.drop_var)
        if options.force and not options.jobs:
            message = "--force restarts or reruns jobs, so it needs their names"
            raise failure("usage", message, "For example: nomad-ci deploy web --force")
        self._binary = Binary()

    def plans(self, cluster: Cluster | None) -> list[Report]:
        """One for each environment. Offline without a cluster."""
        self._binary.require()
        out = self._options.out
        if out:
            selection.one_environment(self._head.config, self._options.env)
        reports = []
        for env, names in selection.names_by_environment(self._head, self._envs, self._options.jobs).items():
            request = self._request(env, cluster, names)
            ledger = self._loaded_ledger(cluster, env) if cluster else None
            reports.append(self._finished(review(request, ledger)))
        if out:
            disk.replace_file(os.path.abspath(out), reports[0].saved_plan.encode())
        return reports

    def status(self, cluster: Cluster, *, checks: bool) -> Report:
        reports = []
        for env, names in selection.names_by_environment(self._head, self._envs, self._options.jobs).items():
            request, ledger = self._request(env, cluster, names), self._loaded_ledger(cluster, env)
            reports.append(Status(request, ledger, checks=checks, is_strict=self._options.strict).report())
        return self._with_read_errors(results.combine(reports))

    def deploy(self, cluster: Cluster, review: Review | None = None) -> Report:
        """A plan file outranks `review`."""
        self._binary.require()
        options = self._options
        env = selection.one_environment(self._head.config, options.env)
        self._require_branch(env)
        if options.plan:
            plans = [inputs.saved_plan(options.plan, self._head, env)]
            review = Review(lambda *_: plans, is_binding=True)
        conduct = Conduct(options.max_parallel, options.fail_fast, options.strict, review)
        return self._finished(self._deployer(cluster, conduct).deploy())

    def _require_branch(self, env: str) -> None:
        config, tree = self._head.config, self._head.tree
        branch, commit = config.branch(env), tree.commit or ""
        if branch and not branches.is_on(tree.repository, commit, branch):
            message = f"`{env}` deploys only from the branch `{branch}`, and {commit[:7]} is not on it"
            hint = f"Merge it into `{branch}`, push that, and deploy from there."
            raise failure("wrong-branch", message, hint, CONFIG_FILE, config.line_of("envs", env, "branch"))

    def promote(self, cluster: Cluster) -> Report:
        if not self._options.jobs:
            raise failure("usage", "`promote` needs the name of a job", "See `nomad-ci status` for those that wait.")
        return self._deployer(cluster, Conduct()).promote()

    def _request(self, env: str, cluster: Cluster | None, names: Sequence[str]) -> Request:
        options = self._options
        named = selection.jobspecs(self._head, env, names)
        switches = Switches(
            force=options.force,
            retry=options.retry,
            repair=options.repair,
            adopt=options.adopt,
            allow_removals=options.allow_removals,
            allow_rollback=options.allow_rollback,
            is_rerun=options.is_rerun,
        )
        runtime, origin = inputs.runtime(self._overrides, cluster), inputs.origin(self._head)
        return Request(self._workspace, self._head, self.base, env, runtime, origin, self._binary, switches, named)

    def _refuse_idle_overrides(self, env: str, named: Collection[str]) -> None:
        """A --var for jobs that are not among the named ones would be dropped."""
        jobs = [self._head.lock.job(env, jobspec) for jobspec in named]
        if not jobs or not all(jobs):
            return
        for override in self._overrides:
            if not any(job and override.applies_to(job) for job in jobs):
                message = f"the variable `{override.name}` is given for none of the jobs that are named"
                raise failure("usage", message, "Name its job as well, or leave the variable out.")

    def _loaded_ledger(self, cluster: Cluster, env: str) -> Ledger:
        ledger = inputs.ledger_of(cluster, self._head, env)
        ledger.load()
        return ledger

    def _deployer(self, cluster: Cluster, conduct: Conduct) -> Deployer:
        env = selection.one_environment(self._head.config, self._options.env)
        request = replace(self._request(env, cluster, self._options.jobs), actor=inputs.actor(self._head))
        self._refuse_idle_overrides(env, request.named)
        return Deployer(request, inputs.ledger_of(cluster, self._head, env), ProgressLines(sys.stderr), conduct)

    def _finished(self, report: Report) -> Report:
        return self._with_read_errors(replace(report, general=(*report.general, *self._general)))

    def _with_read_errors(self, report: Report) -> Report:
        """A report that was made without a file, because git could not read it, must not pass for a whole one."""
        told = {(problem.path, problem.message) for problem in report.problems}
        errors = dict.fromkeys(self._workspace.repository.read_errors)
        untold = [problem for problem in errors if (problem.path, problem.message) not in told]
        return replace(report, general=(*report.general, *untold))
