"""Which of an environment's jobs register a service, and which read it. Only those that name it are rendered."""

import re
import threading
from collections.abc import Iterator

from nomad_ci.checks import services
from nomad_ci.checks.services import Service
from nomad_ci.core.once import computed_once
from nomad_ci.nomad.binary import Binary
from nomad_ci.nomad.job import JobData
from nomad_ci.plan.inventory import Inventory
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.sources import JobSources
from nomad_ci.render.target import JobTarget

_SETTING = re.compile(rb'[=:,\[]\s*"([\w-]+)"')  # a value as a jobspec has it; a template's call has no sign before it


class Neighbours:
    """The services of the jobs at one commit."""

    def __init__(self, inventory: Inventory, binary: Binary) -> None:
        self._targets, self._binary = list(inventory.targets.values()), binary
        self._answers: dict[Service, bool] = {}
        self._guard = threading.Lock()

    def has(self, service: Service) -> bool:
        with self._guard:
            if service not in self._answers:
                found = (
                    services.registered(self._job(target), target.address.namespace) for target in self._naming(service)
                )
                self._answers[service] = any(services.is_among(service, names) for names in found)
            return self._answers[service]

    def _naming(self, service: Service) -> Iterator[JobTarget]:
        """A service's name is written out, or given as a variable, or made from its job's name."""
        yield from self._by_value.get(service.name, ())
        for target in self._targets:
            if target.address.id in service.name or service.name in (
                *target.job.vars.values(),
                *target.values.values(),
            ):
                yield target

    @computed_once
    def _by_value(self) -> dict[str, list[JobTarget]]:
        found: dict[str, list[JobTarget]] = {}
        for target in self._targets:
            for value in set(_SETTING.findall(JobSources(target).public_text)):
                found.setdefault(value.decode(), []).append(target)
        return found

    def readers_of(self, service: Service) -> Iterator[JobTarget]:
        for target in self._targets:
            if service.name.encode() in JobSources(target).public_text:
                uses = services.uses(self._job(target), target.address.namespace)
                if any(use.service == service for use in uses):
                    yield target

    def _job(self, target: JobTarget) -> JobData:
        return Rendered(target, self._binary).safe.data or {}
