"""Jobs that cannot start until one that is about to be stopped gives up a static port.

A stop waits for its replacement to be healthy, so without this each would wait for the other.
"""

import contextlib
from collections.abc import Iterable, Mapping

from nomad_ci.address import Address
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan import submission
from nomad_ci.plan.model import PortClash, Removal, Update
from nomad_ci.plan.observe import Observer
from nomad_ci.problems import Failure
from nomad_ci.render.renders import Render
from nomad_ci.render.target import Target


def clashes(
    cluster: Cluster, observer: Observer, updates: Iterable[tuple[Update, Target]], removals: list[Removal]
) -> dict[Address, PortClash]:
    holders = _port_holders(cluster, removals)
    found = {}
    for update, target in updates:
        if holders and (update.decision.registers or update.decision.action == "resume"):
            with contextlib.suppress(Failure):  # the job's own turn will report it
                if clash := _clash(cluster, observer, observer.render(target), holders):
                    found[update.address] = clash
    return found


def _port_holders(cluster: Cluster, removals: list[Removal]) -> dict[Address, set[int]]:
    holders = {}
    for removal in removals:
        if removal.action != "release" and removal.is_ours:
            with contextlib.suppress(Failure):
                live = cluster.job(removal.address)
                if live and not live.is_stopped and live.static_ports:
                    holders[removal.address] = live.static_ports
    return holders


def _clash(
    cluster: Cluster, observer: Observer, render: Render, holders: Mapping[Address, set[int]]
) -> PortClash | None:
    """Sharing a port does no harm where there is another node to go to, so Nomad's dry run has the last word."""
    target = render.target
    if observer.has_real_inputs(render):
        rendered = render.real
    elif render.redacted:
        rendered = render.redacted.first
    else:
        return None
    wanted = NomadJob.of(rendered).static_ports
    in_the_way = [old for old, ports in holders.items() if old.region == target.address.region and ports & wanted]
    if not in_the_way:
        return None
    job = submission.prepare(rendered, target, cluster.job(target.address))
    dry_run = cluster.dry_run(target.address, job, policy_override=target.options.policy_override)
    if not any(failure.lacks_port for failure in dry_run.placement_failures.values()):
        return None
    return PortClash(tuple(in_the_way))
