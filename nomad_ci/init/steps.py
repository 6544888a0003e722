"""The steps of `init`, in order. None of them overwrites a file."""

import os

from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.core.problems import Problem, exit_code, some_of, warning
from nomad_ci.git.repository import full_name
from nomad_ci.git.tree import LOCK_FILE
from nomad_ci.init import config_text, proposal, resource_specs, scaffold, summary, tables, unselected_jobs, warnings
from nomad_ci.init.importer.search import Findings, search
from nomad_ci.init.proposal import Proposal
from nomad_ci.init.scaffold import Setup
from nomad_ci.init.source import Source
from nomad_ci.lock.snapshot import Snapshot, Workspace, write_lock


def set_up(workspace: Workspace, source: Source | None) -> Setup:
    """Writes the config, the lock, the hook and the workflow, and gathers what the user must be told."""
    repository = workspace.repository
    setup = Setup(repository.root)
    had_config = os.path.lexists(os.path.join(setup.root, CONFIG_FILE))

    findings, proposed = _propose_config(setup, workspace)
    # One that has a lock may have a ledger, under the name that a project has by default.
    has_lock = os.path.lexists(os.path.join(setup.root, LOCK_FILE))
    project = repository.origin_slug if has_lock else full_name(repository.origin_url)
    setup.create(CONFIG_FILE, config_text.whole_file(proposed, project))

    snapshot = workspace.working_copy()
    if not exit_code(snapshot.lock.problems):
        write_lock(snapshot)
        setup.notes.append(f"Wrote {LOCK_FILE} ({snapshot.lock.tally}).")

    unselected = _unselected_jobs(snapshot, findings)
    reasons = [item.problem for item in findings.skipped]
    setup.problems += [*snapshot.lock.problems, *findings.problems, *reasons, *unselected]
    if not had_config:  # otherwise they are the lock's errors
        setup.problems += warnings.exclusions(proposed, set(reasons))
    setup.problems += warnings.imports(proposed)
    setup.problems += warnings.unset_variables(proposed)
    setup.problems += resource_specs.warnings(proposed.specs)
    if not proposed.lock.jobs and not setup.problems:
        setup.problems.append(warning("setup", "no job was locked", "See `include` and `exclude` in the manual."))

    scaffold.add_hook(setup, source)
    scaffold.add_workflow(setup, source, scaffold.default_branch(repository), snapshot.config.envs, proposed.secrets)

    additions = list(config_text.additions(proposed)) if had_config else []
    setup.notes += [*additions, "", summary.tally(proposed, findings, len(unselected))]
    setup.notes += summary.next_steps(proposed, findings, snapshot.config.envs, must_edit_config=bool(additions))
    return setup


def _propose_config(setup: Setup, workspace: Workspace) -> tuple[Findings, Proposal]:
    """Imports the jobs that Terraform deploys, writes their var files, and tries a config out."""
    before = workspace.working_copy()
    findings = search(before.tree, tables.exclusion_test(before.config))
    proposed = proposal.start(before.config, tables.lay_out(findings.imported))
    tree = before.tree
    if written := tables.write_var_files(setup.root, proposed.new):
        setup.notes.append(f"Wrote {some_of(written)}.")
        tree = workspace.working_copy().tree
    proposal.settle(proposed, findings.skipped, tree, workspace.cache)
    return findings, proposed


def _unselected_jobs(snapshot: Snapshot, findings: Findings) -> list[Problem]:
    accounted_for = {job.jobspec for job in findings.imported}
    for item in findings.skipped:
        accounted_for.update(item.reads)
    return list(unselected_jobs.find(snapshot, accounted_for))
