"""What could hurt: the warnings of a plan."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from msgspec import structs

from nomad_ci.address import Address
from nomad_ci.config.settings import JobOptions
from nomad_ci.hints import nomad_command
from nomad_ci.ledger.entry import Entry
from nomad_ci.nomad import evidence, labels
from nomad_ci.nomad.answers import tidy_message
from nomad_ci.nomad.api import ClusterError, Place
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.job import NomadJob
from nomad_ci.nomad.scheduling import DryRun, FirstStep
from nomad_ci.plan.model import PortClash
from nomad_ci.problems import Problem, count_of, some_of, warning
from nomad_ci.results import UNPLACED, JobReport

_NOMAD_VAR = re.compile(r'\bnomadVar\s+"([\w~/-]+)(?:@([\w-]+))?"')
_MOST_CHILDREN = 10

ONE_SHOT = warning("one-shot", "this runs the job once, as soon as it deploys", "Make sure that it is safe to run.")
STOP = warning("stop", "this stops the job", "To leave it running, keep its jobspec and exclude it in nomad-ci.toml.")


def from_dry_run(dry_run: DryRun, job: NomadJob) -> Iterator[Problem]:
    yield from _placement(dry_run, job)
    if preempted := dry_run.annotations.preempted:
        victims = some_of(sorted({f"`{victim.job_id}`" for victim in preempted}))
        message = f"placing the job evicts {count_of(len(preempted), 'allocation')} of {victims}"
        yield warning("preemption", message, "Add capacity, or lower its priority.")
    if dry_run.warnings:
        message = f"Nomad warns: {tidy_message(dry_run.warnings)}"
        yield warning("nomad-warning", message, "The job is accepted all the same.")


def _placement(dry_run: DryRun, job: NomadJob) -> Iterator[Problem]:
    groups = {group.name: group for group in job.groups}
    for name, failure in dry_run.placement_failures.items():
        runs_somewhere = dry_run.annotations.steps.get(name, FirstStep()).has_allocations
        # A system job is meant to skip the nodes that its constraints rule out.
        is_meant = job.shape.is_per_node and runs_somewhere and not failure.nodes_exhausted
        if failure.lacks_volume:
            sources = " or ".join(f"`{volume.source}`" for volume in groups[name].volumes.values())
            message = f"group `{name}` cannot be placed: no node has the volume {sources}"
            yield warning("missing-volume", message, "Create it first.")
        elif not is_meant:
            message = f"group `{name}` cannot be placed: {failure.reason}"
            yield warning("placement", message, "Add capacity, or change what it asks for.")


def with_full_nodes(cluster: Cluster, address: Address, job: NomadJob, dry_run: DryRun) -> DryRun:
    """A system job's dry run tries only the first nodes of its rollout, so the others are asked about too."""
    nodes = evidence.count_nodes(cluster, address, job) or {}
    full = {name: count.failure for name, count in nodes.items() if count.failure and count.full}
    return structs.replace(dry_run, placement_failures={**dry_run.placement_failures, **full})


def long_deadlines(job: NomadJob, options: JobOptions) -> Iterator[Problem]:
    if options.detach:
        return
    updates = [update for update in (job.update, *(group.update for group in job.groups)) if update]
    longest = {
        "healthy_deadline": max((update.healthy_deadline for update in updates), default=0),
        "progress_deadline": max((update.progress_deadline for update in updates), default=0),
    }
    for name, length in longest.items():
        if length > options.timeout_seconds * 1e9:
            message = f"`{name}` is {labels.duration(length)}, but a deploy waits only {options.timeout}"
            hint = "Raise the job's `timeout`, or a slow rollout is reported as timed out."
            yield warning("long-deadline", message, hint)
            return


def after_freeing_port(row: JobReport, clash: PortClash) -> JobReport:
    """The row of a job whose port will be free by the time that it is placed."""
    others = tuple(problem for problem in row.problems if problem.code != "placement")
    message = f"this stops {clash.names} first, to free a static port, so nothing serves it until this job is up"
    return replace(row, problems=others).with_problems(
        warning("stop", message, "Give it another port to avoid the gap.")
    )


def in_the_row(row: JobReport) -> JobReport:
    """Has the row itself say what would make its effect untrue."""
    assert row.effect
    summary = row.effect.summary
    if unplaced := [problem.message for problem in row.problems if problem.code in UNPLACED]:
        takes_some_down = row.effect.restarts or row.effect.stops
        summary = "; ".join([*unplaced, summary] if takes_some_down else unplaced)
    elif without_effect := [problem.message for problem in row.problems if problem.code == "no-effect"]:
        summary = "; ".join([summary.partition("; it renders")[0], *without_effect])
    return replace(row, effect=row.effect._replace(summary=summary))


def scaled_to_zero(before: NomadJob, after: NomadJob) -> Iterator[Problem]:
    emptied = [name for name, count in before.counts.items() if count and not after.counts.get(name)]
    hint = "Nothing serves in its place. Make sure that this is meant."
    if emptied and not any(after.counts.values()):
        yield warning("stop", "this scales the job to 0, which stops all of its allocations", hint)
    elif emptied:
        yield warning("stop", f"this stops every allocation of {some_of(f'group `{name}`' for name in emptied)}", hint)


def running_children(cluster: Cluster, entry: Entry) -> Iterator[Problem]:
    """Stopping a periodic or parameterized job stops none of its runs."""
    shape = entry.latest.shape
    if (not shape or shape.is_parent) and (children := cluster.unfinished_children(entry.address)):
        names = some_of((f"`{name}`" for name in children), _MOST_CHILDREN)
        message = f"its stop leaves {count_of(len(children), 'run')} going: {names}"
        stop = nomad_command(entry.address, "job stop", *children[:_MOST_CHILDREN])
        yield warning("stop", message, f"A run ends by itself. To end it now, run {stop}.")


def steered(settings: Iterable[str]) -> Problem:
    names = some_of(f"`{name}`" for name in sorted(settings))
    message = f"the plan cannot tell what {names} will be, since a value that it lacks decides that"
    hint = (
        "Go by the diff of its files. If the variable is not secret, list it in `public_vars` and give it to the plan."
    )
    return warning("not-checked", message, hint)


def missing_variables(cluster: Cluster, address: Address, redacted: NomadJob) -> Iterator[Problem]:
    """A task whose template reads a variable that does not exist waits for it for ever."""
    for path, namespace in sorted(_variables_read(redacted)):
        try:
            if not _variable_exists(cluster, Place(address.region, namespace or address.namespace), path):
                message = f"a template reads the variable `{path}`, which does not exist"
                yield warning("missing-variable", message, "Create it first.")
        except ClusterError as error:
            if not error.is_refusal:
                raise
            hint = 'Grant the planning token "list" on that path; it need not read it.'
            yield warning("not-checked", f"the token cannot see whether the variable `{path}` exists", hint)


def _variables_read(job: NomadJob) -> set[tuple[str, str]]:
    """The path and namespace of each variable that a template cannot do without."""
    read = set()
    for template in (template for task in job.tasks for template in task.templates):
        for path, namespace in _NOMAD_VAR.findall(template.text):
            is_optional = f'nomadVarExists "{path}' in template.text
            if not is_optional and "nomad-ci-hidden" not in path:
                read.add((path, namespace))
    return read


def _variable_exists(cluster: Cluster, place: Place, path: str) -> bool:
    """Listing needs less than reading, but a list that is refused just looks empty."""
    if nearby := cluster.variable_paths(place, posixpath.dirname(path) or path):
        return path in nearby
    return cluster.variable(place, path) is not None
