"""The checks as a plan or a deploy runs them: with the cluster, the other jobs, and what is deployed now."""

from collections.abc import Iterator
from typing import Any

from nomad_ci.checks import services
from nomad_ci.checks.model import Check
from nomad_ci.checks.services import Service, ServiceCheck
from nomad_ci.checks.variables import VariableCheck
from nomad_ci.core.problems import Problem, some_of, warning
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.jobs.neighbours import Neighbours
from nomad_ci.plan.model import Change, Plan
from nomad_ci.plan.world import World
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.target import JobTarget
from nomad_ci.resources.fields import Data


class JobChecks:
    """What each change of one plan brings that is wrong."""

    def __init__(self, world: World, plan: Plan) -> None:
        self._world, self._plan = world, plan
        self._neighbours = Neighbours(plan.inventory, world.run.binary)

    def problems(
        self, change: Change[JobFacts], rendered: Rendered, live: NomadJob | None, *, validates: bool = False
    ) -> list[Problem]:
        problems = self._world.checker.problems(
            rendered,
            validates=validates,
            further=self._with_the_cluster(change.job),
            last_good=lambda: self._deployed(change, rendered),
        )
        if rendered.safe.data and "service-in-use" not in change.job.options.ignore:
            kept = services.registered(rendered.safe.data, change.address.namespace)
            problems += self.lost_services(change, live, kept)
        return problems

    def _with_the_cluster(self, target: JobTarget) -> list[Check]:
        catalog = self._world.catalog
        if not catalog:
            return []
        follows_others = bool(target.options.depends_on) and not self._world.is_for_deploy  # they have run by then
        return [
            VariableCheck(catalog, target.address, self._policies_in_git, follows_others),
            ServiceCheck(catalog, target.address, self._neighbours.has),
        ]

    def _policies_in_git(self) -> list[Data]:
        """A policy's job is in whichever namespace that job's spec puts it, so they come from the inventory."""
        return [
            target.spec.data for node, target in self._plan.inventory.resources.items() if node.kind == "acl_policy"
        ]

    def _deployed(self, change: Change[JobFacts], rendered: Rendered) -> Rendered | None:
        """The last version that succeeded. What was wrong with one that failed may be why it did."""
        if not change.entry or not change.entry.deployed:
            return None
        earlier = self._world.baseline.earlier(rendered, change.entry, is_reverted=True)
        return earlier.rendered if earlier else None

    def lost_services(self, change: Change[Any], live: NomadJob | None, kept: set[Service]) -> Iterator[Problem]:
        """The warnings for the services that a job has now, that it will not have, and that others read."""
        old = live.data if live else self._at_the_base(change)
        for service in sorted(services.registered(old, change.address.namespace)):
            if services.is_among(service, kept) or self._neighbours.has(service):
                continue
            if readers := [f"`{target.address.id}`" for target in self._neighbours.readers_of(service)]:
                message = f"this takes away the service `{service.name}`, which is read by {some_of(readers)}"
                yield warning("service-in-use", message, "Keep it until those jobs have changed, or change them too.")

    def _at_the_base(self, change: Change[Any]) -> JobData:
        """Without a cluster, that stands for what runs."""
        base = None if self._world.catalog else self._world.baseline.base
        target = base.targets.get(change.address) if base else None
        data = Rendered(target, self._world.run.binary).safe.data if target else None
        return data or {}
