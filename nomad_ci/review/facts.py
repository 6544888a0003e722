"""A live job's attributes, as Terraform's job resource exports them, less whatever may be secret."""

from typing import Any

from nomad_ci.address import Address
from nomad_ci.nomad import fields, specs
from nomad_ci.nomad.api import Cluster, Data
from nomad_ci.nomad.binary import JobData
from nomad_ci.once import computed_once
from nomad_ci.problems import Failure
from nomad_ci.render.rendering import Rendering, Unshowable
from nomad_ci.render.secrecy import looks_secret, mask_line
from nomad_ci.results import HIDDEN
from nomad_ci.review import compare

_PLAIN = {
    "type": "Type", "status": "Status", "status_description": "StatusDescription", "modify_index": "JobModifyIndex",
    "create_index": "CreateIndex", "version": "Version", "submit_time": "SubmitTime", "stop": "Stop",
    "stable": "Stable", "priority": "Priority", "parent_id": "ParentID", "all_at_once": "AllAtOnce",
}  # fmt: skip
_LISTS = ("datacenters", "allocation_ids", "task_groups", "constraints")
_SINGLE = ("name", "deployment_id", "deployment_status", "update_strategy", "periodic_config")
_UPDATE_FIELDS = ("Stagger", "MaxParallel", "HealthCheck", "MinHealthyTime", "HealthyDeadline", "AutoRevert", "Canary")


class _Censor:
    """Lets a live text through only if the job's public sources give the same."""

    def __init__(self, rendering: Rendering | None, address: Address) -> None:
        self._rendering, self._always = rendering, {"", "*", "UTC", address.id}

    @computed_once
    def _jobspec(self) -> bytes:
        return (
            self._rendering.target.snapshot.tree.read(self._rendering.target.job.spec_file) if self._rendering else b""
        )

    @computed_once
    def _rendered(self) -> set[str]:
        try:
            cells = compare.cells(self._rendering.shown).items() if self._rendering else ()
        except (Unshowable, Failure):
            return set()
        public = [cell.first for key, cell in cells if cell.first == cell.second]
        return {
            item
            for value in public
            for item in (value if isinstance(value, list) else [value])
            if isinstance(item, str)
        }

    def text(self, value: str | None) -> str | None:
        if value is None or value in self._always:
            return value
        is_literal = (
            self._rendering and not self._rendering.has_hidden_values and f'"{value}"'.encode() in self._jobspec
        )
        return mask_line(value) if is_literal or value in self._rendered else HIDDEN

    def meta(self, block: Data) -> dict[str, str | None]:
        return {
            name: HIDDEN if looks_secret(name) else self.text(text) for name, text in (block.get("Meta") or {}).items()
        }


def gather(cluster: Cluster, address: Address, live: JobData | None, rendering: Rendering | None) -> dict[str, Any]:
    facts: dict[str, Any] = (
        dict.fromkeys((*_PLAIN, *_SINGLE)) | {name: [] for name in _LISTS} | {"region": address.region}
    )
    if not live:
        return facts
    censor = _Censor(rendering, address)
    deployment = max(cluster.deployments(address), key=lambda item: item["CreateIndex"], default={})
    periodic = live.get("Periodic")
    return (
        facts
        | {name: live.get(field) for name, field in _PLAIN.items()}
        | {
            "name": censor.text(live["Name"]),
            "datacenters": [censor.text(name) for name in live.get("Datacenters") or ()],
            "deployment_id": deployment.get("ID"),
            "deployment_status": deployment.get("Status"),
            "allocation_ids": sorted(
                item["ID"] for item in cluster.allocations(address) if item["DesiredStatus"] == "run"
            ),
            "constraints": [
                {
                    "ltarget": censor.text(item["LTarget"]),
                    "rtarget": censor.text(item["RTarget"]),
                    "operand": item["Operand"],
                }
                for item in live.get("Constraints") or ()
            ],
            "update_strategy": _update(live),
            "periodic_config": periodic
            and {
                "enabled": periodic["Enabled"],
                "spec": censor.text(periodic["Spec"] or next(iter(periodic.get("Specs") or ()), "")),
                "spec_type": periodic["SpecType"],
                "prohibit_overlap": periodic["ProhibitOverlap"],
                "timezone": censor.text(periodic["TimeZone"]),
            },
            "task_groups": [_group(group, censor) for group in specs.groups(live)],
        }
    )


def _update(block: Data) -> dict[str, Any] | None:
    if not (update := block.get("Update")):
        return None
    named = {fields.jobspec_name(field): update.get(field) for field in _UPDATE_FIELDS}
    return named | {
        name: fields.duration(named[name] or 0) for name in ("stagger", "min_healthy_time", "healthy_deadline")
    }


def _group(group: Data, censor: _Censor) -> dict[str, Any]:
    volumes = [
        {"name": name, "type": volume["Type"], "read_only": volume["ReadOnly"], "source": censor.text(volume["Source"])}
        for name, volume in (group.get("Volumes") or {}).items()
    ]
    return {
        "name": group["Name"],
        "count": group["Count"],
        "meta": censor.meta(group),
        "update_strategy": _update(group),
        "volumes": volumes,
        "tasks": [_task(task, censor) for task in group.get("Tasks") or ()],
    }


def _task(task: Data, censor: _Censor) -> dict[str, Any]:
    mounts = [
        {"volume": mount["Volume"], "destination": censor.text(mount["Destination"]), "read_only": mount["ReadOnly"]}
        for mount in task.get("VolumeMounts") or ()
    ]
    return {"name": task["Name"], "driver": task["Driver"], "meta": censor.meta(task), "volume_mounts": mounts}
