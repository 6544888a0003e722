"""Jobs that cannot start until one that is about to be stopped gives up a static port.

A stop waits for its replacement to be healthy, so without this each would wait for the other.
"""

import contextlib

from nomad_ci.core.address import Address
from nomad_ci.core.problems import Failure
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.jobs.observe import JobObserver
from nomad_ci.plan.jobs.removals import Removal
from nomad_ci.plan.model import Change
from nomad_ci.plan.world import World


def clashes(
    world: World, observer: JobObserver, jobs: list[Change[JobFacts]], removals: list[Removal]
) -> dict[Address, list[Removal]]:
    """For each job that is in the way of others, the removals whose ports it needs."""
    holders = _port_holders(world, removals)
    found = {}
    for change in jobs if holders else ():
        if not change.decision.registers and change.action != "resume":
            continue
        target = change.job
        job = observer.apparent_job(target)
        if not job:
            continue
        in_the_way = [
            old for old, ports in holders if old.address.region == change.address.region and ports & job.static_ports
        ]
        # Sharing a port does no harm where there is another node to go to, so Nomad's dry run has the last word.
        with contextlib.suppress(Failure):  # the job's own turn will report it
            if in_the_way and world.lacks_port(target, job):
                found[change.address] = in_the_way
    return found


def _port_holders(world: World, removals: list[Removal]) -> list[tuple[Removal, set[int]]]:
    holders = []
    for removal in removals:
        if removal.action == "release":
            continue
        with contextlib.suppress(Failure):
            live = world.live_job(removal.address)
            if live and not live.is_stopped and live.static_ports:
                holders.append((removal, live.static_ports))
    return holders
