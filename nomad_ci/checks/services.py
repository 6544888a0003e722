"""The services that jobs register and read, and Consul where there is none."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nomad_ci.checks import templates
from nomad_ci.checks.model import Field, Finding, service_name, services_of, tasks_of
from nomad_ci.core.address import Address
from nomad_ci.core.problems import suggestion
from nomad_ci.core.results import HIDDEN
from nomad_ci.nomad.api import Place
from nomad_ci.nomad.catalog import Catalog
from nomad_ci.nomad.job import JobData

Provider = Literal["nomad", "consul"]

_PROVIDERS: dict[str, Provider] = {"nomadService": "nomad", "service": "consul", "connect": "consul"}
_QUERY = re.compile(r"(?:[^?@~|]*\.)?([\w-]+)(?:[~|].*)?")  # as in `tag.name|passing`; `@` and `?` lead elsewhere
_UNKNOWN_PART = re.compile(rf"\$\{{[^}}]*\}}|{re.escape(HIDDEN)}")


class Service(NamedTuple):
    """A name in Nomad's or Consul's catalog. Consul's are in no namespace of Nomad's."""

    provider: Provider
    namespace: str
    name: str

    @classmethod
    def of(cls, provider: Provider, namespace: str, name: str) -> "Service":
        return cls(provider, namespace if provider == "nomad" else "", name)

    def may_be(self, other: "Service") -> bool:
        """Part of a registered name may be known only once the task is placed."""
        pattern = ".*".join(map(re.escape, _UNKNOWN_PART.split(self.name)))
        return self[:2] == other[:2] and re.fullmatch(pattern, other.name) is not None


class Use(NamedTuple):
    """One place where a job reads a service."""

    service: Service
    field: Field
    text: str = ""
    offset: int = 0


def registered(job: JobData, namespace: str) -> set[Service]:
    services = set()
    for field, group, service in services_of(job):
        task = field[3] if field[2] == "task" else ""
        provider: Provider = "nomad" if service.get("Provider") == "nomad" else "consul"
        services.add(Service.of(provider, namespace, service_name(job, group, service, str(task))))
    return services


def uses(job: JobData, namespace: str) -> Iterator[Use]:
    for task in tasks_of(job):
        for field, template in task.templates:
            for read in templates.reads(template):
                query = _QUERY.fullmatch(read.argument)
                if read.function in _PROVIDERS and query:
                    service = Service.of(_PROVIDERS[read.function], namespace, query[1])
                    yield Use(service, (*field, "data"), template["EmbeddedTmpl"], read.offset)
    for field, _, block in services_of(job):
        sidecar = (block.get("Connect") or {}).get("SidecarService") or {}
        for upstream in (sidecar.get("Proxy") or {}).get("Upstreams") or ():
            yield Use(Service.of("consul", namespace, upstream.get("DestinationName") or ""), field)


def is_among(wanted: Service, services: Iterable[Service]) -> bool:
    return any(service.may_be(wanted) for service in services)


@dataclass(frozen=True)
class ServiceCheck:
    """The check for one job. `is_in_git` tells whether a job of the same commit registers a service."""

    catalog: Catalog
    address: Address
    is_in_git: Callable[[Service], bool]

    def __call__(self, job: JobData) -> Iterator[Finding]:
        yield from self._unknown_services(job)
        yield from self._without_consul(job)

    def _unknown_services(self, job: JobData) -> Iterator[Finding]:
        namespace = self.address.namespace
        own = registered(job, namespace)
        wanted = [use for use in uses(job, namespace) if use.service.provider == "nomad"]
        wanted = [use for use in wanted if not is_among(use.service, own)]
        live = self.catalog.services(Place(self.address.region, namespace)) if wanted else None
        if live is None:
            return
        for use in wanted:
            name = use.service.name
            if name not in live and not self.is_in_git(use.service):
                message = f"no job registers the Nomad service `{name}` in `{namespace}`, so the task would find none"
                hint = f'{suggestion(name, live)}A job registers it in a `service` block with `provider = "nomad"`.'
                yield Finding("unknown-service", message, hint, use.field, "warning", use.text, use.offset)

    def _without_consul(self, job: JobData) -> Iterator[Finding]:
        for task in tasks_of(job):
            for field, template in task.templates:
                read = next((read for read in templates.reads(template) if templates.uses_consul(read.function)), None)
                if read and self.catalog.has_consul(self.address.region) is False:
                    message = f"`{read.function}` reads from Consul, which no node has, so the task would wait for ever"
                    hint = "Use `nomadVar` or `nomadService`, or set Consul up first."
                    text = template["EmbeddedTmpl"]
                    yield Finding("no-consul", message, hint, (*field, "data"), "warning", text, read.offset)
