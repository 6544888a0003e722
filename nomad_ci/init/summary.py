"""The tally and the next steps, with which `init` ends."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.core.problems import count_of, some_of
from nomad_ci.init.importer.files import JOB_TYPE
from nomad_ci.init.importer.jobs import Origin
from nomad_ci.init.importer.search import Findings
from nomad_ci.init.proposal import Proposal
from nomad_ci.init.scaffold import secret_for


def tally(proposal: Proposal, findings: Findings, unselected: int) -> str:
    jobs = {job.key for job in proposal.lock.jobs}
    found = f"Found {count_of(len(jobs), 'job')}"
    if imported := sum(table.key in jobs for table in proposal.tables):
        found += f", {imported} from Terraform"
    if volumes := sum(spec.is_taken_in for spec in proposal.specs):
        found += f", and {count_of(volumes, 'volume')}"
    unmanaged = len(proposal.specs) - volumes
    left_out = {
        f"{count_of(unmanaged, 'resource')} commented out": unmanaged,
        f"{count_of(len(proposal.exclusions), 'jobspec')} excluded": len(proposal.exclusions),
        f"{count_of(unselected, 'file')} skipped by name": unselected,
    }
    off = sum(table.fault is not None for table in proposal.new)
    left_out[f"{count_of(off, 'Terraform job')} switched off"] = off
    left_out[f"{count_of(len(findings.skipped), 'Terraform job')} not imported"] = len(findings.skipped)
    if clauses := [clause for clause, number in left_out.items() if number]:
        return f"{found}. Left out: {', '.join(clauses)}."
    return f"{found}."


def next_steps(proposal: Proposal, findings: Findings, envs: list[str], *, must_edit_config: bool) -> Iterator[str]:
    steps = [["Run `nomad-ci validate`, and then `pre-commit install`."]]
    locked = {job.key for job in proposal.lock.jobs}
    if any(table.key not in locked for table in proposal.tables):
        steps.insert(0, ["Mend and bring in the Terraform jobs that are left out, and run `nomad-ci lock`."])
    if must_edit_config:
        steps.insert(0, [f"Make the additions above to {CONFIG_FILE}, and run `nomad-ci lock`."])
    secrets = some_of(["NOMAD_TOKEN", *map(secret_for, proposal.secrets)], 20)
    places = "the environment `production`"
    if len(envs) > 1:
        places = f"each of the environments {some_of(f'`{env}`' for env in envs)}"
    steps.append([f"On GitHub, set the variable NOMAD_ADDR, and put {secrets} in {places}."])
    steps[-1].append("With ACLs on, `nomad-ci policy deploy` prints the policy for that token.")
    if any(spec.is_taken_in for spec in proposal.specs):
        steps.append(
            ["Give that token the rights for volumes. The first deploy adopts those that exist, and makes none."]
        )
    if findings.imported:
        steps.append(["With the same in your shell, check that `nomad-ci plan` would restart nothing."])
        steps.append(list(_forgetting(findings)))
    steps.append(["Commit, and merge. The first deploy adopts the jobs that are running, and starts none."])
    steps.append(["If the cluster is empty, run `nomad-ci deploy` yourself before you merge, to start them all."])
    yield "Next:"
    for number, (first, *commands) in enumerate(steps, 1):
        yield f"  {number}. {first}"
        yield from (f"       {command}" for command in commands)


def _forgetting(findings: Findings) -> Iterator[str]:
    """A `removed` block in the resource's own place holds for every workspace and root module, seen here or not."""
    yield "Make Terraform forget the jobs. Do not just delete a `nomad_job` block: that stops its jobs."
    yield "Replace each with its `removed` block, which leaves them running, and apply that in every workspace."
    blocks = {_place(job.origin): job.origin for job in findings.imported}
    left = [item.origin for item in findings.skipped if item.is_deployed]
    for place, origin in blocks.items():
        yield f"  # In place of {JOB_TYPE}.{origin.name}, at {origin.block.file.path}:{origin.block.line}"
        if others := [other.address for other in left if _place(other) == place]:
            yield f"  # First import {some_of(others)} by hand, which this forgets too."
        yield from ("  removed {", f"    from = {JOB_TYPE}.{origin.name}", "    lifecycle { destroy = false }", "  }")
    yield "Before Terraform 1.7 or OpenTofu 1.10, run this in every workspace instead, and only then delete the blocks:"
    by_root = defaultdict[str, list[str]](list)
    for job in findings.imported:
        by_root[job.origin.root].append(job.origin.address)
    for root, addresses in by_root.items():
        folder = [f"-chdir={root}"] if root else []
        yield "  " + shlex.join(["terraform", *folder, "state", "rm", *addresses])


def _place(origin: Origin) -> tuple[str, str]:
    """The same for all the jobs that one block makes."""
    return origin.module.folder.path, origin.name
