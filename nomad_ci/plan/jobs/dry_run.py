"""Having Nomad try a job without running it, and what a reviewer is to be warned of by that."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec import structs

from nomad_ci.core.address import Address
from nomad_ci.core.problems import Problem, count_of, some_of, warning
from nomad_ci.nomad import evidence
from nomad_ci.nomad.answers import tidy_message
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.cluster import Cluster, NoVaultToken
from nomad_ci.nomad.job import Group, JobData, NomadJob
from nomad_ci.nomad.scheduling import DryRun, FirstStep, PlacementFailure
from nomad_ci.plan.jobs import submission
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.model import Change
from nomad_ci.plan.resources import awaited as awaiting
from nomad_ci.plan.resources.decide import ResourceFacts
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.scrubbing import scrubbed
from nomad_ci.render.target import JobTarget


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
            problems += _warnings_of(dry_run, NomadJob.of(sent), live)
        except NoVaultToken:  # like a secret, it is for the deploy to have
            message = "the plan has no Vault token, without which this cluster does not check the job"
            problems.append(warning("not-checked", message, "The deploy needs VAULT_TOKEN."))
        except ClusterError as error:
            [problem] = scrubbed(rendered, [error.problem], sent)
            doubt = _doubt(rendered, awaited)
            if not doubt or problem.code != "nomad-refused":
                raise ClusterError(problem, is_refusal=error.is_refusal) from None
            problems.append(dataclasses.replace(problem, severity="warning", hint=doubt))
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
    if job.shape.is_per_node and not job.shape.is_parent:
        dry_run = _with_groups_without_nodes(job, dry_run)
    return awaiting.without_false_failures(dry_run, job, awaited)


def _doubt(rendered: Rendered, awaited: Sequence[Change[ResourceFacts]]) -> str:
    """Why Nomad might refuse the dry run, and yet take the job."""
    if awaiting.may_lift_refusal(awaited):
        return "That is for its namespace as it is now, which the deploy changes first."
    return "" if rendered.has_inputs else "A placeholder may be the cause."


def _warnings_of(dry_run: DryRun, job: NomadJob, live: NomadJob | None) -> Iterator[Problem]:
    yield from _placement(dry_run, job, live)
    if preempted := dry_run.annotations.preempted:
        victims = some_of(sorted({f"`{victim.job_id}`" for victim in preempted}))
        message = f"placing the job evicts {count_of(len(preempted), 'allocation')} of {victims}"
        yield warning("preemption", message, "Add capacity, or lower its priority.")
    if dry_run.warnings:
        message = f"Nomad warns: {tidy_message(dry_run.warnings)}"
        yield warning("nomad-warning", message, "The job is accepted all the same.")


def _placement(dry_run: DryRun, job: NomadJob, live: NomadJob | None) -> Iterator[Problem]:
    groups = {group.name: group for group in job.groups}
    for name, failure in dry_run.placement_failures.items():
        runs_somewhere = dry_run.annotations.steps.get(name, FirstStep()).leaves_allocations
        # A system job is meant to skip the nodes that its constraints rule out.
        is_meant = job.shape.is_per_node and runs_somewhere and not failure.nodes_exhausted
        held = _volumes_held(groups[name], live) if failure.lacks_volume or failure.lacks_writer else []
        if held:
            message = (
                f"group `{name}` cannot be placed: the volume `{held[0]}` takes one writer, and the job has it now"
            )
            hint = "Nothing can start beside that allocation. Take `canary` out, and keep `count` at 1."
            yield warning("placement", message, hint)
        elif failure.lacks_volume:
            sources = " or ".join(f"`{volume.source}`" for volume in groups[name].volumes.values())
            message = f"group `{name}` cannot be placed: no node has the volume {sources}"
            yield warning(
                "missing-volume", message, "Create it first. If it is there, check its access mode, and who has it."
            )
        elif not is_meant:
            message = f"group `{name}` cannot be placed: {failure.reason}"
            yield warning("placement", message, "Add capacity, or change what it asks for.")


def _volumes_held(group: Group, live: NomadJob | None) -> list[str]:
    """Those of a group's volumes that take one writer, and that the running job mounts."""
    running = live.groups if live and not live.is_stopped else ()
    mounted = {volume.source for other in running if other.count for volume in other.volumes.values()}
    return [volume.source for volume in group.volumes.values() if volume.has_one_writer and volume.source in mounted]


def _with_full_nodes(cluster: Cluster, address: Address, job: NomadJob, dry_run: DryRun) -> DryRun:
    """A system job's dry run tries only the first nodes of its rollout, so the others are asked about too."""
    nodes = evidence.count_nodes(cluster, address, job) or {}
    failures, steps = dict(dry_run.placement_failures), dict(dry_run.annotations.steps)
    for name, count in nodes.items():
        if count.failure and (count.full or not count.eligible):
            failures[name] = count.failure
        if count.failure and not count.full and not count.eligible:  # what it calls an update starts nothing new
            step = steps.get(name, FirstStep())
            steps[name] = FirstStep(stop=step.stop + step.destructive_update + step.ignore)
    annotations = structs.replace(dry_run.annotations, steps=steps)
    return structs.replace(dry_run, placement_failures=failures, annotations=annotations)


def _with_groups_without_nodes(job: NomadJob, dry_run: DryRun) -> DryRun:
    """With no node in a system job's datacenters and pool, Nomad has nothing to try, and so reports no failure."""
    failures = dict(dry_run.placement_failures)
    for group in job.groups:
        step = dry_run.annotations.steps.get(group.name, FirstStep())
        if group.count and not step.leaves_allocations:
            failures.setdefault(group.name, PlacementFailure())
    return structs.replace(dry_run, placement_failures=failures)
