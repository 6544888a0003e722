"""`init`: sets a repository up, and overwrites nothing."""

import os
from dataclasses import dataclass

from nomad_ci.commands.setup import config_text, hook, loose_ends, proposal, specs, strays, summary, tables, workflow
from nomad_ci.commands.setup.progress import Setup
from nomad_ci.commands.setup.proposal import Proposal
from nomad_ci.commands.source import find_source
from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.git.repository import full_name
from nomad_ci.git.tree import LOCK_FILE
from nomad_ci.lock.snapshot import Workspace
from nomad_ci.lock.writing import write_lock
from nomad_ci.problems import exit_code, some_of, warning
from nomad_ci.results import Report
from nomad_ci.terraform.search import Findings, search


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `init`."""

    source: str | None


def run(options: Options) -> Report:
    source = find_source(options.source)
    with Workspace() as workspace:
        repository = workspace.repository
        setup = Setup(repository.root)
        had_config = os.path.lexists(os.path.join(setup.root, CONFIG_FILE))
        findings, proposed = _propose(setup, workspace)
        # One that has a lock may have a ledger, under the name that a project has by default.
        has_lock = os.path.lexists(os.path.join(setup.root, LOCK_FILE))
        project = repository.origin_slug if has_lock else full_name(repository.origin_url)
        setup.create(CONFIG_FILE, config_text.whole_file(proposed, project))
        snapshot = workspace.working_copy()
        if not exit_code(snapshot.lock.problems):
            write_lock(snapshot)
            setup.notes.append(f"Wrote {LOCK_FILE} ({snapshot.lock.tally}).")
        accounted_for = {job.jobspec for job in findings.imported}.union(*(item.reads for item in findings.skipped))
        skipped_by_name = list(strays.find(snapshot, accounted_for))
        branch = workflow.default_branch(repository)
    reasons = [item.problem for item in findings.skipped]
    setup.problems += [*snapshot.lock.problems, *findings.problems, *reasons, *skipped_by_name]
    if not had_config:  # otherwise they are the lock's errors
        setup.problems += loose_ends.exclusions(proposed, set(reasons))
    setup.problems += [*loose_ends.imports(proposed), *loose_ends.unset_variables(proposed)]
    setup.problems += specs.loose_ends(proposed.specs)
    if not proposed.lock.jobs and not setup.problems:
        setup.problems.append(warning("setup", "no job was locked", "See `include` and `exclude` in the manual."))
    hook.add_hook(setup, source)
    workflow.add_workflow(setup, source, branch)
    additions = list(config_text.additions(proposed)) if had_config else []
    setup.notes += [*additions, "", summary.tally(proposed, findings, len(skipped_by_name))]
    setup.notes += summary.next_steps(proposed, findings, must_edit_config=bool(additions))
    return Report("init", general=tuple(dict.fromkeys(setup.problems)), notes=tuple(setup.notes))


def _propose(setup: Setup, workspace: Workspace) -> tuple[Findings, Proposal]:
    before = workspace.working_copy()
    findings = search(before.tree, tables.exclusion_test(before.config))
    proposed = proposal.start(before.config, tables.lay_out(findings.imported))
    tree = before.tree
    if written := tables.write_var_files(setup, proposed.new):
        setup.notes.append(f"Wrote {some_of(written)}.")
        tree = workspace.working_copy().tree
    proposal.settle(proposed, findings.skipped, tree, workspace.cache)
    return findings, proposed
