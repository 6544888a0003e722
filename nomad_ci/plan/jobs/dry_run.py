"""Having Nomad try a job without running it, and what a reviewer is to be warned of by that."""

import dataclasses
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec import structs

from nomad_ci.core.address import Address
from nomad_ci.core.problems import Problem, count_of, some_of, warning
from nomad_ci.nomad import evidence
from nomad_ci.nomad.answers import tidy_message
from nomad_ci.nomad.api import ClusterError, Place
from nomad_ci.nomad.cluster import Cluster, NoVaultToken
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.nomad.scheduling import DryRun, FirstStep
from nomad_ci.plan.jobs import submission
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.model import Change
from nomad_ci.plan.resources import awaited as awaiting
from nomad_ci.plan.resources.decide import ResourceFacts
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.scrubbing import scrubbed
from nomad_ci.render.target import JobTarget

_NOMAD_VAR = re.compile(r'\bnomadVar\s+"([\w~/-]+)(?:@([\w-]+))?"')


@dataclass(frozen=True)
class Trial:
    """The job as it would be sent, and Nomad's dry run of it, as far as either could be had."""

    sent: NomadJob | None = None
    dry_run: DryRun | None = None
    caveats: tuple[Problem, ...] = ()  # on what it was made from
    problems: tuple[Problem, ...] = ()


def trial(
    cluster: Cluster,
    change: Change[JobFacts],
    rendered: Rendered,
    live: NomadJob | None,
    awaited: Sequence[Change[ResourceFacts]],
    *,
    keeps_secrets: bool,
) -> Trial:
    """`awaited` are the resources that the job needs, and that the same deploy is to write.

    With `keeps_secrets`, the live job's values can stand in for the secrets that this run lacks.
    """
    caveats: tuple[Problem, ...] = ()
    redacted = rendered.safe.redacted
    if rendered.has_inputs:
        job = rendered.real
    else:
        message = f"the plan has placeholders for {some_of(f'`{name}`' for name in rendered.sources.lacking)}"
        caveats = (warning("not-checked", message, "The deploy needs the real values. A change in them is not shown."),)
        if not redacted:
            return Trial(caveats=caveats)
        job = submission.with_live_secrets(redacted, live) if live and keeps_secrets else redacted.first
    sent = submission.prepare(job, rendered.target, live, "planned" if change.decision.restamps else None)
    problems, dry_run = list(awaiting.caveats(awaited)), None
    if not awaiting.bars_dry_run(awaited):
        try:
            dry_run = _ask(cluster, rendered.target, sent, awaited, is_running=live is not None)
            problems += _warnings_of(dry_run, NomadJob.of(sent))
        except NoVaultToken:  # like a secret, it is for the deploy to have
            message = "the plan has no Vault token, without which this cluster does not check the job"
            problems.append(warning("not-checked", message, "The deploy needs VAULT_TOKEN."))
        except ClusterError as error:
            [problem] = scrubbed(rendered, [error.problem], sent)
            doubt = _doubt(rendered, awaited)
            if not doubt or problem.code != "nomad-refused":
                raise ClusterError(problem, is_refusal=error.is_refusal) from None
            problems.append(dataclasses.replace(problem, severity="warning", hint=doubt))
    if dry_run and redacted:
        problems += _missing_variables(cluster, change.address, NomadJob.of(redacted.first))
    return Trial(NomadJob.of(sent), dry_run, caveats, tuple(scrubbed(rendered, problems, sent)))


def lacks_port(cluster: Cluster, target: JobTarget, job: NomadJob) -> bool:
    sent = submission.prepare(job.data, target, cluster.job(target.address))
    dry_run = cluster.dry_run(target.address, sent, policy_override=target.options.policy_override)
    return any(failure.lacks_port for failure in dry_run.placement_failures.values())


def _ask(
    cluster: Cluster, target: JobTarget, sent: JobData, awaited: Sequence[Change[ResourceFacts]], *, is_running: bool
) -> DryRun:
    job = NomadJob.of(sent)
    dry_run = cluster.dry_run(target.address, sent, policy_override=target.options.policy_override)
    if is_running and job.shape.is_per_node:
        dry_run = _with_full_nodes(cluster, target.address, job, dry_run)
    return awaiting.without_false_failures(dry_run, job, awaited)


def _doubt(rendered: Rendered, awaited: Sequence[Change[ResourceFacts]]) -> str:
    """Why Nomad might refuse the dry run, and yet take the job."""
    if awaiting.may_lift_refusal(awaited):
        return "That is for its namespace as it is now, which the deploy changes first."
    return "" if rendered.has_inputs else "A placeholder may be the cause."


def _warnings_of(dry_run: DryRun, job: NomadJob) -> Iterator[Problem]:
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


def _with_full_nodes(cluster: Cluster, address: Address, job: NomadJob, dry_run: DryRun) -> DryRun:
    """A system job's dry run tries only the first nodes of its rollout, so the others are asked about too."""
    nodes = evidence.count_nodes(cluster, address, job) or {}
    full = {name: count.failure for name, count in nodes.items() if count.failure and count.full}
    return structs.replace(dry_run, placement_failures={**dry_run.placement_failures, **full})


def _missing_variables(cluster: Cluster, address: Address, redacted: NomadJob) -> Iterator[Problem]:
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
