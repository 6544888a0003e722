"""A live job's attributes, as Terraform's job resource exports them, less whatever may be secret."""

from collections.abc import Mapping
from typing import Any

from nomad_ci.core.address import Address
from nomad_ci.core.once import computed_once
from nomad_ci.core.results import HIDDEN
from nomad_ci.nomad import labels
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.health import Evidence
from nomad_ci.nomad.job import Constraint, Group, NomadJob, Periodic, Task, UpdateStrategy
from nomad_ci.nomad.rollout import newest
from nomad_ci.render.rendered import Rendered
from nomad_ci.secrecy import looks_secret, mask_line

Attributes = dict[str, Any]

_SINGLE = (
    "type", "status", "status_description", "modify_index", "create_index", "version", "submit_time", "stop", "stable",
    "priority", "parent_id", "all_at_once", "name", "deployment_id", "deployment_status", "update_strategy",
    "periodic_config",
)  # fmt: skip
_LISTS = ("datacenters", "allocation_ids", "task_groups", "constraints")


class _Censor:
    """A filter that lets a live text through only if the job's public sources give the same."""

    def __init__(self, rendered: Rendered | None, address: Address) -> None:
        self._rendered, self._harmless = rendered, {"", "*", "UTC", address.id}

    @computed_once
    def _jobspec_without_secrets(self) -> bytes:
        """A text that is written out in such a jobspec needs no render to be known as public."""
        if not self._rendered or self._rendered.sources.has_hidden_values:
            return b""
        target = self._rendered.target
        return target.snapshot.tree.read(target.job.spec_file)

    def text(self, value: str | None) -> str | None:
        if value is None or value in self._harmless:
            return value
        if f'"{value}"'.encode() in self._jobspec_without_secrets:
            return mask_line(value)
        if self._rendered and value in self._rendered.safe.public_strings:
            return mask_line(value)
        return HIDDEN

    def meta(self, meta: Mapping[str, str]) -> dict[str, str | None]:
        return {name: HIDDEN if looks_secret(name) else self.text(text) for name, text in meta.items()}


def blank(region: str) -> Attributes:
    return dict.fromkeys(_SINGLE) | {name: [] for name in _LISTS} | {"region": region}


def gather(
    cluster: Cluster, address: Address, live: NomadJob | None, rendered: Rendered | None, seen: Evidence | None = None
) -> Attributes:
    """`seen` is what has just been read about the job, if anything."""
    attributes = blank(address.region)
    if not live:
        return attributes
    attributes |= _of_job(live, _Censor(rendered, address))
    if seen and seen.all_deployments is not None and (seen.job.id, seen.version) == (live.id, live.version):
        deployments, allocations = seen.all_deployments, seen.allocations
    else:
        deployments, allocations = cluster.deployments(address), cluster.allocations(address)
    if deployment := newest(deployments):
        attributes |= {"deployment_id": deployment.id, "deployment_status": deployment.status}
    attributes["allocation_ids"] = sorted(item.id for item in allocations if item.is_wanted)
    return attributes


def _of_job(live: NomadJob, censor: _Censor) -> Attributes:
    return {
        "type": live.type,
        "status": live.status,
        "status_description": live.status_description,
        "modify_index": live.job_modify_index,
        "create_index": live.create_index,
        "version": live.version,
        "submit_time": live.submit_time,
        "stop": live.is_stopped,
        "stable": live.is_stable,
        "priority": live.priority,
        "parent_id": live.parent_id,
        "all_at_once": live.all_at_once,
        "name": censor.text(live.name),
        "datacenters": [censor.text(name) for name in live.datacenters],
        "constraints": [_constraint(constraint, censor) for constraint in live.constraints],
        "update_strategy": _update(live.update),
        "periodic_config": _periodic(live.periodic, censor),
        "task_groups": [_group(group, censor) for group in live.groups],
    }


def _constraint(constraint: Constraint, censor: _Censor) -> Attributes:
    return {
        "ltarget": censor.text(constraint.l_target),
        "rtarget": censor.text(constraint.r_target),
        "operand": constraint.operand,
    }


def _periodic(periodic: Periodic | None, censor: _Censor) -> Attributes | None:
    if not periodic:
        return None
    return {
        "enabled": periodic.enabled,
        "spec": censor.text(periodic.spec or next(iter(periodic.specs), "")),
        "spec_type": periodic.spec_type,
        "prohibit_overlap": periodic.prohibit_overlap,
        "timezone": censor.text(periodic.time_zone),
    }


def _update(update: UpdateStrategy | None) -> Attributes | None:
    if not update:
        return None
    return {
        "stagger": labels.duration(update.stagger),
        "max_parallel": update.max_parallel,
        "health_check": update.health_check,
        "min_healthy_time": labels.duration(update.min_healthy_time),
        "healthy_deadline": labels.duration(update.healthy_deadline),
        "auto_revert": update.auto_revert,
        "canary": update.canary,
    }


def _group(group: Group, censor: _Censor) -> Attributes:
    volumes = [
        {"name": name, "type": volume.type, "read_only": volume.read_only, "source": censor.text(volume.source)}
        for name, volume in group.volumes.items()
    ]
    return {
        "name": group.name,
        "count": group.count,
        "meta": censor.meta(group.meta),
        "update_strategy": _update(group.update),
        "volumes": volumes,
        "tasks": [_task(task, censor) for task in group.tasks],
    }


def _task(task: Task, censor: _Censor) -> Attributes:
    mounts = [
        {"volume": mount.volume, "destination": censor.text(mount.destination), "read_only": mount.read_only}
        for mount in task.volume_mounts
    ]
    return {"name": task.name, "driver": task.driver, "meta": censor.meta(task.meta), "volume_mounts": mounts}
