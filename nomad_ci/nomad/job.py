"""A job in Nomad's own form, as the binary renders it or the cluster stores it."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import field
from msgspec.structs import replace

from nomad_ci.core.shape import Shape
from nomad_ci.nomad.view import View, read

JobData = dict[str, Any]  # the whole of it, for sending, editing and comparing

STAMP = "nomad_ci_run"  # the key in a job's meta by which we restart or rerun it

_FETCHING = re.compile(r"(?<![\w.$])(nomadVar|secret|pkiCert|caLeaf|key|keyOrDefault|ls|safeLs|tree|safeTree|file)\b")


class Template(View, frozen=True):
    text: str = field(default="", name="EmbeddedTmpl")
    left_delim: str = ""
    right_delim: str = ""

    @property
    def fetches_secrets(self) -> bool:
        """Whether it reads from Vault, Consul or a Nomad Variable. One whose text is in a file may."""
        if not self.text:
            return True
        left, right = re.escape(self.left_delim or "{{"), re.escape(self.right_delim or "}}")
        actions = re.findall(f"{left}(.*?){right}", self.text, re.DOTALL)
        return any(_FETCHING.search(re.sub(r'"(?:[^"\\]|\\.)*"', "", action)) for action in actions)


class VolumeMount(View, frozen=True):
    volume: str = ""
    destination: str = ""
    read_only: bool = False


class Lifecycle(View, frozen=True):
    hook: str = ""
    sidecar: bool = False


class Port(View, frozen=True):
    value: int = 0


class Network(View, frozen=True):
    reserved_ports: tuple[Port, ...] = ()


class Resources(View, frozen=True):
    networks: tuple[Network, ...] = ()


class Service(View, frozen=True):
    provider: str = ""
    checks: tuple[Mapping[str, Any], ...] = ()


class Task(View, frozen=True):
    name: str = ""
    driver: str = ""
    meta: Mapping[str, str] = {}
    templates: tuple[Template, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()
    vault: Mapping[str, Any] | None = None
    csi_plugin: Mapping[str, Any] | None = field(default=None, name="CSIPluginConfig")
    lifecycle: Lifecycle | None = None
    leader: bool = False
    resources: Resources = Resources()
    secrets: tuple[Mapping[str, Any], ...] = ()
    services: tuple[Service, ...] = ()

    @property
    def fetches_secrets(self) -> bool:
        if self.vault is not None or self.secrets:
            return True
        return any(template.fetches_secrets for template in self.templates)


class Volume(View, frozen=True):
    type: str = ""
    source: str = ""
    read_only: bool = False
    per_alloc: bool = False
    access_mode: str = ""

    @property
    def has_one_writer(self) -> bool:
        if self.type == "csi":
            return self.access_mode in ("single-node-writer", "multi-node-single-writer") and not self.read_only
        return self.access_mode == "single-node-single-writer"

    def mounts(self, name: str) -> bool:
        """With `per_alloc`, each allocation has a volume of its own, named as `source[0]` is."""
        if self.per_alloc:
            return re.fullmatch(rf"{re.escape(self.source)}\[\d+\]", name) is not None
        return name == self.source


class Scaling(View, frozen=True):
    min: int | None = None
    max: int | None = None


class UpdateStrategy(View, frozen=True):
    """An `update` block. Durations are in nanoseconds."""

    stagger: int = 0
    max_parallel: int | None = None
    health_check: str | None = None
    min_healthy_time: int = 0
    healthy_deadline: int = 0
    progress_deadline: int = 0
    auto_revert: bool | None = None
    auto_promote: bool | None = None
    canary: int | None = None


class Group(View, frozen=True):
    name: str = ""
    written_count: int | None = field(default=None, name="Count")
    meta: Mapping[str, str] = {}
    scaling: Scaling | None = None
    update: UpdateStrategy | None = None
    volumes: Mapping[str, Volume] = {}
    networks: tuple[Network, ...] = ()
    tasks: tuple[Task, ...] = ()
    services: tuple[Service, ...] = ()

    def has_checks(self, provider: str) -> bool:
        services = [*self.services, *(service for task in self.tasks for service in task.services)]
        return any(service.checks and (service.provider or "consul") == provider for service in services)

    def waits_for(self, task: Task) -> bool:
        """Whether a run is over only when this task has exited by itself. Nomad kills the others then."""
        if task.lifecycle and task.lifecycle.sidecar:
            return False
        if task.leader or (task.lifecycle and task.lifecycle.hook in ("prestart", "poststop")):
            return True
        return not any(other.leader for other in self.tasks)

    @property
    def count(self) -> int:
        """As Nomad fills it in where the jobspec does not say."""
        if self.written_count is not None:
            return self.written_count
        if self.scaling and self.scaling.min is not None:
            return self.scaling.min
        return 1


class Constraint(View, frozen=True):
    l_target: str = ""
    r_target: str = ""
    operand: str = ""


class Periodic(View, frozen=True):
    enabled: bool = True
    spec: str = ""
    specs: tuple[str, ...] = ()
    spec_type: str = ""
    prohibit_overlap: bool = False
    time_zone: str | None = None


class NomadJob(View, frozen=True):
    """A rendered or stored job. Only a stored one has a status, a version and indexes."""

    id: str
    name: str = ""
    type: str = ""
    priority: int | None = None
    all_at_once: bool | None = None
    parent_id: str | None = None
    node_pool: str = ""
    datacenters: tuple[str, ...] = ()
    meta: Mapping[str, str] = {}
    constraints: tuple[Constraint, ...] = ()
    update: UpdateStrategy | None = None
    periodic: Periodic | None = None
    parameterized_job: Mapping[str, Any] | None = None
    groups: tuple[Group, ...] = field(default=(), name="TaskGroups")

    status: str = ""
    status_description: str = ""
    is_stopped: bool = field(default=False, name="Stop")
    is_stable: bool = field(default=False, name="Stable")
    version: int = 0
    submit_time: int = 0
    create_index: int = 0
    modify_index: int = 0  # moves with its status, too
    job_modify_index: int = 0  # moves only with its spec

    data: JobData = field(default_factory=dict)

    @classmethod
    def of(cls, data: JobData) -> "NomadJob":
        return replace(read(data, cls), data=data)

    @property
    def shape(self) -> Shape:
        return Shape(self.type or "service", self.periodic is not None, self.parameterized_job is not None)

    @property
    def submit_seconds(self) -> int:
        return self.submit_time // 10**9

    @property
    def is_dead(self) -> bool:
        return self.status == "dead"

    @property
    def is_disabled(self) -> bool:
        """Whether it is a periodic job whose schedule is turned off."""
        return self.periodic is not None and not self.periodic.enabled

    @property
    def tasks(self) -> list[Task]:
        return [task for group in self.groups for task in group.tasks]

    @property
    def fetches_secrets(self) -> bool:
        """Whether its tasks are given secrets that the job itself does not hold."""
        return any(task.fetches_secrets for task in self.tasks)

    @property
    def static_ports(self) -> set[int]:
        networks = [network for group in self.groups for network in group.networks]
        networks += [network for task in self.tasks for network in task.resources.networks]
        return {port.value for network in networks for port in network.reserved_ports}

    def update_of(self, group: Group) -> UpdateStrategy:
        """The group's own, with the job's pace and promotion where it does not say."""
        own, inherited = group.update or UpdateStrategy(), self.update or UpdateStrategy()
        unset = [name for name in ("max_parallel", "auto_promote") if getattr(own, name) is None]
        return replace(own, **{name: getattr(inherited, name) for name in unset})

    @property
    def counts(self) -> dict[str, int]:
        return {group.name: group.count for group in self.groups}
