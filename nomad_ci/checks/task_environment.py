"""The variables that a task will have, and the reason why it lacks one."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from nomad_ci.checks import ports
from nomad_ci.checks.configs import CONTAINER_DRIVERS, driver_of
from nomad_ci.checks.quoting import near_miss, quoted
from nomad_ci.checks.templates import environment_keys
from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import suggestion
from nomad_ci.nomad.job import JobData

_ALWAYS = (
    "NOMAD_ALLOC_DIR", "NOMAD_ALLOC_ID", "NOMAD_ALLOC_INDEX", "NOMAD_ALLOC_NAME", "NOMAD_CPU_LIMIT", "NOMAD_DC",
    "NOMAD_GROUP_NAME", "NOMAD_JOB_ID", "NOMAD_JOB_NAME", "NOMAD_MEMORY_LIMIT", "NOMAD_NAMESPACE", "NOMAD_REGION",
    "NOMAD_SECRETS_DIR", "NOMAD_SHORT_ALLOC_ID", "NOMAD_TASK_DIR", "NOMAD_TASK_NAME",
    # These go by the cluster's settings.
    "NOMAD_CPU_CORES", "NOMAD_PARENT_CGROUP", "NOMAD_UNIX_ADDR", "CONSUL_TOKEN", "CONSUL_HTTP_TOKEN",
)  # fmt: skip
_ONLY_WITH = {
    "NOMAD_MEMORY_MAX_LIMIT": "`memory_max` in its `resources`",
    "NOMAD_JOB_PARENT_ID": "a periodic or parameterized job",
    "NOMAD_TOKEN": "`identity { env = true }`",
    "VAULT_TOKEN": "a `vault` block that does not set `env = false`",
    "VAULT_NAMESPACE": "a `vault` block that does not set `env = false`",
}
_OF_THE_NODE = ("node.unique.id", "node.unique.name", "node.datacenter", "node.region", "node.class", "node.pool")
_PORT_PREFIXES = tuple(
    f"NOMAD_{kind}_"
    for kind in (
        "PORT", "IP", "ADDR", "HOST_PORT", "HOST_IP", "HOST_ADDR", "IPv4", "IPv6",
        "ALLOC_PORT", "ALLOC_IP", "ALLOC_ADDR", "ALLOC_INTERFACE",
    )
)  # fmt: skip
_UPSTREAM_PREFIXES = ("NOMAD_UPSTREAM_IP_", "NOMAD_UPSTREAM_PORT_", "NOMAD_UPSTREAM_ADDR_")
_META_PREFIX = "NOMAD_META_"
_CLEANED = ("NOMAD_PORT_", "NOMAD_IP_", "NOMAD_ADDR_", "NOMAD_HOST_PORT_", _META_PREFIX)
_USUAL_ON_A_HOST = re.compile(r"PATH|HOME|USER|LOGNAME|SHELL|LANG|PWD|TMPDIR|TZ|NOMAD_ADDR|(https?|no|all)_proxy")


class Lack(NamedTuple):
    """Why a variable is not set. `doubt` says what could set it after all, to follow the word "unless"."""

    reason: str
    hint: str
    doubt: str = ""
    is_nomads: bool = True  # otherwise the name may be meant for a shell or an application


class _Family(NamedTuple):
    """Variables that are named after the job's ports, meta keys or upstreams."""

    prefixes: tuple[str, ...]
    members: list[str]
    reason: str
    hint: str


class Environment:
    """What `${…}` can name in one task, or with an empty `task`, in a group's own services.

    A client fills in `env` first, in no fixed order. It adds the templates' variables, and replaces the odd characters
    in names, only after that. `is_for_env` asks for what is certain at that earlier time.
    """

    def __init__(self, job: JobData, group: JobData, task: JobData, *, is_for_env: bool = False) -> None:
        self._job, self._group, self._task, self._is_for_env = job, group, task, is_for_env
        self._services = group.get("Services") or ()

    def lack_of(self, name: str, *, is_assigned: bool = False) -> Lack | None:
        """None if the task has the variable, or may well have it. `is_assigned` is for one that the job sets too."""
        root = name.partition(".")[0]
        if name in _ALWAYS or root in ("attr", "meta") or self._has(name):
            return None
        if root == "node":
            return self._lack_on_node(name)
        if root == "secret" and "." in name:
            return self._lack_of_secret(name)
        for family in self._families:
            if name.startswith(family.prefixes):
                return self._lack_in_family(name, family)
        if self._is_set_by_a_hook(name) or (self._inherits and _USUAL_ON_A_HOST.fullmatch(name)):
            return None
        if name.startswith("NOMAD_") or name in _ONLY_WITH:
            return self._lack_of_nomads(name)
        return self._lack_of_other(name, is_assigned=is_assigned)

    def lack_in_config(self, name: str, *, is_assigned: bool) -> Lack | None:
        """There the variables are also in a map, `env`, which holds nothing else."""
        root, _, key = name.partition(".")
        if root != "env":
            return self.lack_of(name, is_assigned=is_assigned)
        if not key or key in self._own_names:
            return None
        if key.startswith(("node.", "attr.", "meta.", "secret.")):
            return Lack("the map `env` has only environment variables", f"Write {quoted(key)}.", self._unseen_source)
        return self.lack_of(key)

    @computed_once
    def from_templates(self) -> set[str] | None:
        """None if they are not all known."""
        names: set[str] = set()
        for template in self._task.get("Templates") or ():
            if template.get("Envvars"):
                keys = environment_keys(template)
                if keys is None:
                    return None
                names |= keys
        return names

    def _has(self, name: str) -> bool:
        """A name with dots is also an object, which a reference may stop at."""
        return name in self._names or any(other.startswith(f"{name}.") for other in self._names)

    @computed_once
    def _names(self) -> set[str]:
        names = {*_ALWAYS, *_OF_THE_NODE, *self._optional_names(), *self._own_names}
        for family in self._families:
            names |= {prefix + member for prefix in family.prefixes for member in family.members}
        if self._is_for_env:
            return names
        return {_cleaned(name) if name.startswith(_CLEANED) else name for name in names}

    @computed_once
    def _own_names(self) -> set[str]:
        if self._is_for_env:
            return set()
        return {*(self._task.get("Env") or ()), *(self.from_templates or ())}

    def _optional_names(self) -> Iterator[str]:
        job, task = self._job, self._task
        if (task.get("Resources") or {}).get("MemoryMaxMB"):
            yield "NOMAD_MEMORY_MAX_LIMIT"
        if job.get("Periodic") is not None or job.get("ParameterizedJob") is not None or job.get("ParentID"):
            yield "NOMAD_JOB_PARENT_ID"
        identities = [task.get("Identity") or {}, *(task.get("Identities") or ())]
        if any(identity.get("Env") for identity in identities):
            yield "NOMAD_TOKEN"
        vaults = [owner["Vault"] for owner in (task, self._group, job) if owner.get("Vault") is not None]
        if (vaults and vaults[0].get("Env") is not False) or (not vaults and task.get("Secrets")):
            yield from ("VAULT_TOKEN", "VAULT_NAMESPACE")

    def _is_set_by_a_hook(self, name: str) -> bool:
        if self._task.get("Kind") or name.startswith("NOMAD_TOKEN_"):  # a server can add identities
            return True
        if name.startswith("CONSUL_"):
            return any((service.get("Connect") or {}).get("Native") for service in self._services)
        return name.startswith("CSI_") and bool(self._task.get("CSIPluginConfig"))

    @property
    def _inherits(self) -> bool:
        """Whether the task gets the client's own environment."""
        return bool(self._task) and driver_of(self._task) not in CONTAINER_DRIVERS

    @computed_once
    def _unseen_source(self) -> str:
        """What gives the task variables whose names we cannot tell."""
        if any(map(ports.is_unknown, self._task.get("Env") or ())):
            return "a hidden part of `env` sets it"
        if not self._is_for_env and self.from_templates is None:
            return "an `env = true` template sets it"
        return ""

    @computed_once
    def _families(self) -> tuple[_Family, ...]:
        return (
            _Family(
                _PORT_PREFIXES,
                self._port_labels(),
                "the group has no such port",
                "Name a `port` of the group's `network` block, or declare this one there.",
            ),
            _Family(
                (_META_PREFIX,),
                _with(self._meta_keys(), str.upper),
                f"no `meta` block that applies to this {'task' if self._task else 'group'} has that key",
                "Name a key of `meta`, or add this one.",
            ),
            _Family(
                _UPSTREAM_PREFIXES,
                _with(self._upstreams(), _cleaned),
                "the group has no such upstream",
                "Name the `destination_name` of an `upstreams` block, or add one.",
            ),
        )

    def _port_labels(self) -> list[str]:
        labels = ports.labels_of(self._group)
        for task in self._group.get("Tasks") or ():
            for label in ports.labels_in(task.get("Resources") or {}):
                labels.append(task["Name"] if ports.is_unknown(task["Name"]) else f"{task['Name']}_{label}")
        return labels

    def _meta_keys(self) -> list[str]:
        regions = (self._job.get("Multiregion") or {}).get("Regions") or ()
        keys = [key for owner in (self._job, self._group, self._task, *regions) for key in owner.get("Meta") or ()]
        parameters = self._job.get("ParameterizedJob") or {}
        return [*keys, *(parameters.get("MetaRequired") or ()), *(parameters.get("MetaOptional") or ())]

    def _upstreams(self) -> list[str]:
        names = []
        for service in self._services:
            sidecar = (service.get("Connect") or {}).get("SidecarService") or {}
            for upstream in (sidecar.get("Proxy") or {}).get("Upstreams") or ():
                names.append(upstream.get("DestinationName") or "")
        return names

    def _lack_in_family(self, name: str, family: _Family) -> Lack | None:
        prefix = next(prefix for prefix in family.prefixes if name.startswith(prefix))
        member = name.removeprefix(prefix)
        if any(map(ports.is_unknown, family.members)) or ports.is_added_by_server(self._group, member):
            return None
        siblings = {other.removeprefix(prefix) for other in self._names if other.startswith(prefix)}
        for other in sorted(siblings):
            if _cleaned(other) == _cleaned(member):
                reason = "here its name is spelled otherwise"
                return Lack(reason, f"Write {quoted(prefix + other)}.", self._unseen_source)
        meant = near_miss(member, siblings)
        hint = f"Did you mean {quoted(prefix + meant)}? " if meant else ""
        return Lack(family.reason, hint + family.hint, self._unseen_source)

    def _lack_on_node(self, name: str) -> Lack | None:
        if name.startswith(("node.attr", "node.meta")) and not self._is_for_env:
            return None
        last = name.rpartition(".")[2]
        meant = next((other for other in _OF_THE_NODE if other.endswith(f".{last}")), near_miss(name, _OF_THE_NODE))
        hint = "A node's attributes are under `attr.`, and its metadata under `meta.`."
        if meant:
            return Lack("a node has no such property", f"Did you mean `{meant}`? {hint}")
        return Lack("a node has no such property", hint, "a newer Nomad sets it")

    def _lack_of_secret(self, name: str) -> Lack | None:
        declared = [secret.get("Name") or "" for secret in self._task.get("Secrets") or ()]
        if not self._task or any(ports.is_unknown(own) or f"{name}.".startswith(f"secret.{own}.") for own in declared):
            return None
        hint = f"{suggestion(name.split('.')[1], declared)}Name a `secret` block of this task, or add one."
        return Lack("the task has no such `secret` block", hint, self._unseen_source)

    def _lack_of_nomads(self, name: str) -> Lack | None:
        doubt = self._unseen_source
        if self._inherits:
            doubt = doubt or "the client's own environment has it"
        if name in _ONLY_WITH:
            if self._unseen_source or not self._task:
                return None
            return Lack(f"it takes {_ONLY_WITH[name]}", "Add that, or do without the variable.", doubt)
        if meant := near_miss(name, self._names):
            return Lack("Nomad has no such variable", f"Did you mean {quoted(meant)}?", doubt)
        if self._unseen_source:
            return None
        hint = f"{suggestion(name, sorted(self._names))}If it is your own, set it in the task's `env` block."
        if name.startswith("NOMAD_VAR_"):
            hint = f"Use {quoted('var.' + name.removeprefix('NOMAD_VAR_'))}, with a `variable` block."
        return Lack("Nomad has no such variable", hint, doubt or "a newer Nomad sets it")

    def _lack_of_other(self, name: str, *, is_assigned: bool) -> Lack | None:
        doubt = self._unseen_source
        if (self._task.get("Resources") or {}).get("Devices"):
            doubt = doubt or "a device plugin sets it"
        if doubt and not is_assigned:
            return None
        meant = near_miss(name, self._own_names)
        if self._inherits:
            if name.isupper() and not meant and not is_assigned:
                return None
            doubt = doubt or "the client's own environment has it"
        hint = f"Did you mean {quoted(meant)}? " if meant else ""
        return Lack("neither Nomad nor the task's `env` has it", hint, doubt, is_nomads=False)


def _cleaned(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]", lambda odd: "_" * len(odd[0].encode(errors="replace")), name)


def _with(names: list[str], variant: Callable[[str], str]) -> list[str]:
    return [*names, *map(variant, names)]
