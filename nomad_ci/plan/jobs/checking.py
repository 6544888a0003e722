"""The checks as a plan or a deploy runs them: with the cluster, the other jobs, and what is deployed now."""

from collections.abc import Iterator
from typing import Any

from nomad_ci.checks import services
from nomad_ci.checks.model import Check
from nomad_ci.checks.services import Service, ServiceCheck
from nomad_ci.checks.variables import VariableCheck
from nomad_ci.core import order
from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Problem, some_of, warning
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.model import Change, Plan
from nomad_ci.plan.world import World
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.target import JobTarget
from nomad_ci.resources.fields import Data


class JobChecks:
    """What each change of one plan brings that is wrong."""

    def __init__(self, world: World, plan: Plan) -> None:
        self._world, self._plan = world, plan

    def problems(
        self, change: Change[JobFacts], rendered: Rendered, live: NomadJob | None, *, validates: bool = False
    ) -> list[Problem]:
        problems = self._world.checker.problems(
            rendered,
            validates=validates,
            further=self._with_the_cluster(change.job),
            deployed=lambda: self._deployed(change, rendered),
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
            ServiceCheck(catalog, target.address, lambda: self._coming),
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
            if services.is_among(service, kept) or services.is_among(service, self._coming):
                continue
            mentioning = self._jobs_that_mention(service)
            if any(
                services.is_among(service, services.registered(job, at.address.namespace)) for at, job in mentioning
            ):
                continue
            readers = [target for target, job in mentioning if _reads(target, job, service)]
            if readers:
                names = some_of(f"`{target.address.id}`" for target in readers)
                message = f"this takes away the service `{service.name}`, which is read by {names}"
                yield warning(
                    "service-in-use", message, "Keep it until those jobs have been changed, or change them too."
                )

    def _at_the_base(self, change: Change[Any]) -> JobData:
        base = None if self._world.catalog else self._world.baseline.base
        target = base.targets.get(change.address) if base else None
        return self._data_of(target) if target else {}

    def _jobs_that_mention(self, service: Service) -> list[tuple[JobTarget, JobData]]:
        """Searching their files spares all the others a render."""
        targets = self._plan.inventory.targets.values()
        renders = [Rendered(target, self._world.run.binary) for target in targets]
        mentioning = [item.target for item in renders if service.name.encode() in item.sources.public_text]
        return list(zip(mentioning, order.side_by_side(self._data_of, mentioning), strict=True))

    @computed_once
    def _coming(self) -> set[Service]:
        """The services of the jobs that this plan sends."""
        sent = [change.job for change in self._plan.changes.values() if change.decision.registers]
        jobs = order.side_by_side(self._data_of, sent)
        found = [services.registered(job, target.address.namespace) for target, job in zip(sent, jobs, strict=True)]
        return set().union(*found)

    def _data_of(self, target: JobTarget) -> JobData:
        return Rendered(target, self._world.run.binary).safe.data or {}


def _reads(target: JobTarget, job: JobData, service: Service) -> bool:
    return any(use.service == service for use in services.uses(job, target.address.namespace))
