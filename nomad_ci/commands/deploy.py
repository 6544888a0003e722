"""`deploy`: applies HEAD to the cluster, after the checks that need no lease."""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace

from nomad_ci.commands import names, runs, sources
from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.core import disk, limits
from nomad_ci.core.hints import Commands
from nomad_ci.core.options import Options
from nomad_ci.core.problems import Problem, failure, some_of, warning
from nomad_ci.core.results import Report
from nomad_ci.deploy import deployer
from nomad_ci.explain.receipt import Receipt
from nomad_ci.git.repository import split_records
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.plan import saved
from nomad_ci.plan.review import Review
from nomad_ci.plan.run import Run
from nomad_ci.report.progress import ProgressLines


def run(options: Options) -> Report:
    with Workspace() as workspace:
        head = workspace.at("HEAD")
        left_out = tuple(_uncommitted(head))
        report = deploy(workspace, head, options, runs.open_cluster())
        return replace(report, general=(*report.general, *left_out))


def deploy(
    workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster, review: Review | None = None
) -> Report:
    """A deploy's receipt. A plan file outranks `review`."""
    env = names.one_environment(head.config, options.env)
    _require_branch(head, env)
    if options.plan:
        plans = [_saved_plan(options.plan, head, env)]
        review = Review(lambda *_: plans, is_binding=True)
    [the_run] = runs.runs_for(workspace, head, options, cluster, needs_binary=True)
    _refuse_idle_overrides(the_run)
    the_run = sources.with_source(the_run, cluster)
    receipt = Receipt()
    deployer.deploy(the_run, runs.ledger_of(the_run, cluster), ProgressLines(sys.stderr), receipt, review)
    return runs.with_notices(receipt.report(), the_run)


def _uncommitted(head: Snapshot) -> Iterator[Problem]:
    status = head.tree.repository.run("status", "--porcelain", "--no-renames", "--untracked-files=all", "-z")
    paths = [record[3:] for record in split_records(status)]
    config, known = head.config, {*head.lock.oids, CONFIG_FILE}
    relevant = [path for path in paths if path in known or config.selects(path) or config.names_resource(path)]
    if relevant:
        message = f"a deploy applies HEAD, and so leaves out your changes to {some_of(relevant)}"
        yield warning("uncommitted-changes", message, "Commit them and deploy again.")


def _require_branch(head: Snapshot, env: str) -> None:
    branch, commit = head.config.branch(env), head.tree.commit or ""
    if branch and not head.tree.repository.is_on_branch(commit, branch):
        message = f"`{env}` deploys only from the branch `{branch}`, and {commit[:7]} is not on it"
        hint = f"Merge it into `{branch}`, push that, and deploy from there."
        raise failure("wrong-branch", message, hint, CONFIG_FILE, head.config.line_of("envs", env, "branch"))


def _saved_plan(path: str, head: Snapshot, env: str) -> saved.SavedPlan:
    commands = Commands.for_environment(env, head.config.envs)
    if not os.path.isfile(path):
        hint = f"Make it with {commands.line('plan', '--out', path)}."
        raise failure("plan-file", "there is no such plan", hint, path)
    if os.path.getsize(path) > limits.FILE_BYTES:
        message = f"a plan has at most {limits.FILE_BYTES:,} bytes"
        raise failure("limit", message, "Name the file of a saved plan.", path)
    plan = saved.read(disk.read_if_present(path) or b"", path, commands)
    project = runs.project_of(head)
    if plan.env != env or plan.project not in ("", project):
        theirs = f"`{plan.env}` of `{plan.project or project}`"
        message = f"the plan is for {theirs}, and this deploy is for `{env}` of `{project}`"
        raise failure("plan-file", message, "Pass the plan that was made for this environment.", path)
    return plan


def _refuse_idle_overrides(the_run: Run) -> None:
    """A --var for jobs that are not among the named ones would be dropped."""
    jobs = [the_run.head.lock.job(the_run.env, key) for key in the_run.named]
    if not jobs or not all(jobs) or the_run.options.vars_only:  # which goes by the commits that they serve
        return
    for override in the_run.runtime.overrides:
        if not any(job and override.applies_to(job) for job in jobs):
            message = f"the variable `{override.name}` is given for none of the jobs that are named"
            raise failure("usage", message, "Name its job as well, or leave the variable out.")
