"""A warning for each thing that `init` leaves to the user."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.core.hints import pasteable
from nomad_ci.core.problems import Problem, count_of, some_of, warning
from nomad_ci.init.importer.jobs import RunTimeVariable
from nomad_ci.init.proposal import Proposal
from nomad_ci.init.tables import Table
from nomad_ci.secrecy import mask_line

_LONGEST_EXPRESSION = 240


def exclusions(proposal: Proposal, told: set[Problem]) -> Iterator[Problem]:
    """A warning for each reason that is not in `told`. Of jobspecs that name each other, one speaks for all."""
    spoken_for: set[str | None] = set()
    for path, (problem, shared_id, has_twins) in sorted(proposal.exclusions.items()):
        if problem in told or shared_id in spoken_for:
            continue
        message = f"excluded: {problem.message}"
        if has_twins:
            spoken_for.add(shared_id)
            message = f"excluded, with its twins: {problem.message}"
        if problem.path != path:
            message = f"excluded {path}: {problem.message}"
        hint = f"{problem.hint} To bring it in, delete its line from `exclude` in {CONFIG_FILE}."
        yield replace(problem, message=message, hint=hint, severity="warning")


def imports(proposal: Proposal) -> Iterator[Problem]:
    for table in proposal.new:
        origin = table.job.origin
        if table.fault:
            message = f"`{origin.address}` is imported but switched off: {table.fault.message}"
            hint = f"{table.fault.hint} Then delete its `envs = []` in {CONFIG_FILE}."
            if waiting := [other.key for other in proposal.new if any(job is table.job for job in other.job.after)]:
                hint += f" Add it to the `depends_on` of {some_of(waiting)} too."
            yield replace(table.fault, message=message, hint=hint, severity="warning")
        if proposal.base_excludes(table.job.jobspec):
            message = f"`{origin.address}` deploys this jobspec, but the config excludes it"
            yield warning("setup", message, f"Take it out of `exclude` in {CONFIG_FILE}.", table.job.jobspec)
        yield from table.job.problems
    yield from _run_time_variables(proposal)


def _run_time_variables(proposal: Proposal) -> Iterator[Problem]:
    """One warning serves all the jobs that have the same variable for the same reason."""
    locked = {job.key: job for job in proposal.lock.jobs}
    alike = defaultdict[tuple[str, str, str], list[tuple[Table, RunTimeVariable]]](list)
    sources = defaultdict[str, set[str]](set)
    for table in proposal.new:
        for variable in table.job.run_time:
            alike[variable.name, variable.expression, variable.missing.reason].append((table, variable))
            sources[variable.name].add(variable.source)
    for uses in alike.values():
        variable = uses[0][1]
        jobs = [locked[table.key] for table, _ in uses if table.key in locked]
        names = [job.id for job in jobs] or [table.key for table, _ in uses]
        message = (
            f"`{variable.name}` is now a run-time variable of {some_of(names)}, in place of `{_shown(variable)}`, "
            f"as {variable.missing.reason}"
        )
        hint = f"Give every plan and deploy NOMAD_VAR_{variable.name}."
        if len(sources[variable.name]) > 1:
            command = pasteable("nomad-ci", "deploy", "--var", f"{names[0]}:{variable.name}=VALUE")
            hint += f" All jobs share that; where their values differ, give each its own, as in {command}."
        if variable.missing.reads:
            hint += (
                f" Edits to {some_of(sorted(variable.missing.reads))} will not reach the job until you move "
                "that call into the jobspec, and leave only what it lacks to run time."
            )
        yield warning("missing-input", message, hint, variable.written.file.path, variable.written.line)


def _shown(variable: RunTimeVariable) -> str:
    text = mask_line(variable.expression)
    if len(text) > _LONGEST_EXPRESSION:
        return f"{text[:_LONGEST_EXPRESSION]}…"
    return text


def unset_variables(proposal: Proposal) -> Iterator[Problem]:
    """One warning for the variables that have no value, and that no import accounts for."""
    listed = {(table.key, variable.name) for table in proposal.new for variable in table.job.run_time}
    unset = defaultdict[str, set[str]](set)
    for job in proposal.lock.jobs:
        for name, variable in job.variables.items():
            if not variable.has_value and (job.key, name) not in listed:
                unset[name].add(job.id)
    if unset:
        uses = [f"{name} (for {some_of(sorted(jobs))})" for name, jobs in sorted(unset.items())]
        message = f"a deploy will need values for {count_of(len(unset), 'variable')}: {some_of(uses, 10)}"
        hint = (
            f'Put plain values in {CONFIG_FILE}, as `vars = {{ NAME = "VALUE" }}` under `[jobs."PATH"]`, or in '
            "`var_files`. Give secrets to the workflow as NOMAD_VAR_NAME, which all jobs share."
        )
        yield warning("missing-input", message, hint)
