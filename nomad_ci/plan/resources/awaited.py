"""What a plan can and cannot say of a job that needs resources which the same deploy writes."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from nomad_ci.core.address import NOUNS, VOLUME_KINDS, Kind
from nomad_ci.core.problems import Problem, warning
from nomad_ci.nomad.job import NomadJob
from nomad_ci.nomad.scheduling import DryRun
from nomad_ci.plan.model import Change
from nomad_ci.plan.resources import needs
from nomad_ci.plan.resources.decide import ResourceFacts


def _new(awaited: Sequence[Change[ResourceFacts]], *kinds: Kind) -> list[Change[ResourceFacts]]:
    return [change for change in awaited if not change.facts.exists and change.address.kind in kinds]


def bars_dry_run(awaited: Sequence[Change[ResourceFacts]]) -> bool:
    """Nomad refuses to plan a job whose namespace or node pool it lacks."""
    return bool(_new(awaited, "namespace", "node_pool"))


def may_lift_refusal(awaited: Sequence[Change[ResourceFacts]]) -> bool:
    """A namespace says which drivers, networks and pools its jobs may use."""
    return any(change.address.kind == "namespace" for change in awaited)


def without_false_failures(dry_run: DryRun, job: NomadJob, awaited: Sequence[Change[ResourceFacts]]) -> DryRun:
    """No node has a volume as the job needs it before the deploy has made it so."""
    volumes = [change.address for change in awaited if change.address.kind in VOLUME_KINDS]
    failures = {
        group: failure
        for group, failure in dry_run.placement_failures.items()
        if not (failure.lacks_volume and any(needs.is_mounted(volume, job, group) for volume in volumes))
    }
    return replace(dry_run, placement_failures=failures)


def caveats(awaited: Sequence[Change[ResourceFacts]]) -> Iterator[Problem]:
    if unseen := [change.address.id for change in _new(awaited, "namespace") if change.facts.read_denied]:
        message = (
            f"the plan's token cannot see the namespace `{unseen[0]}`, so the plan takes it and the job to be new, and "
            "could not have Nomad check the job. If the job is running there, the deploy may restart it"
        )
        yield warning("not-checked", message, "Give the token rights in that namespace for a full plan.")
    elif new := _new(awaited, "namespace", "node_pool", *VOLUME_KINDS):
        addresses = [change.address for change in new]
        names = " and ".join(f"{NOUNS[address.kind]} `{address.id}`" for address in addresses)
        unchecked = "could not check where the job can be placed"
        if bars_dry_run(awaited):
            unchecked = "could not have Nomad check the job, or where it can be placed"
        message = f"the plan {unchecked}, since the deploy has yet to make its {names}"
        yield warning("not-checked", message, "The deploy finds that out, and fails if the job cannot run.")
    for change in _new(awaited, "node_pool"):
        if change.facts.is_seen:  # a node that joins a pool creates it, so one that does not exist has none
            message = f"the job cannot be placed until a node joins the new pool `{change.address.id}`"
            yield warning("placement", message, "Set `node_pool` in the config of its clients.")
