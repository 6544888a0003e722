"""A job against the specs of its namespace and its volumes. No dry run shows those before the deploy writes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nomad_ci.checks.model import Field, Finding, tasks_of
from nomad_ci.core.problems import Severity, some_of
from nomad_ci.nomad.job import JobData, Volume
from nomad_ci.render.public_data import Hidden
from nomad_ci.resources.protocol import Spec


@dataclass(frozen=True)
class ResourceCheck:
    """The check for one job. `specs` are those of its namespace and of the volumes in that, by path."""

    specs: Sequence[tuple[str, Spec]]

    def __call__(self, job: JobData) -> Iterator[Finding]:
        for path, spec in self.specs:
            if spec.kind == "namespace":
                yield from _barred(job, path, spec)
            else:
                yield from _other_modes(job, path, spec)


def _barred(job: JobData, path: str, namespace: Spec) -> Iterator[Finding]:
    used: list[tuple[str, str, str, Field]] = []
    for task in tasks_of(job):
        used.append(("TaskDrivers", "driver", task.data.get("Driver") or "", (*task.field, "driver")))
    for group in job.get("TaskGroups") or ():
        for network in group.get("Networks") or ():
            field: Field = ("group", group["Name"], "network", 0, "mode")
            used.append(("NetworkModes", "network mode", network.get("Mode") or "host", field))
    capabilities = namespace.data.get("Capabilities") or {}
    for setting, noun, name, field in used:
        enabled, disabled = (capabilities.get(state + setting) or () for state in ("Enabled", "Disabled"))
        is_barred = name in disabled or (bool(enabled) and name not in enabled)
        if is_barred and name and not isinstance(name, Hidden):
            message = (
                f"the namespace `{namespace.name}` does not allow the {noun} `{name}`, so Nomad would refuse the job"
            )
            yield Finding("resource-mismatch", message, f"Use another, or allow it in `{path}`.", field)


def _other_modes(job: JobData, path: str, volume: Spec) -> Iterator[Finding]:
    offered = [capability.get("AccessMode", "") for capability in volume.data.get("RequestedCapabilities") or ()]
    # A CSI plugin has the last word on what its volume can do.
    severity: Severity = "error" if volume.kind == "host_volume" else "warning"
    for group in job.get("TaskGroups") or ():
        for label, request in (group.get("Volumes") or {}).items():
            mode = request.get("AccessMode")
            if not mode or isinstance(mode, Hidden) or not offered or mode in offered:
                continue
            source = Volume(source=request.get("Source") or "", per_alloc=bool(request.get("PerAlloc")))
            if f"{request.get('Type') or 'host'}_volume" == volume.kind and source.mounts(volume.name):
                message = f"the volume `{volume.name}` does not offer `{mode}`, so the group could not use it"
                hint = f"Ask for {some_of(f'`{name}`' for name in offered)}, or add a `capability` to `{path}`."
                field = ("group", group["Name"], "volume", label, "access_mode")
                yield Finding("resource-mismatch", message, hint, field, severity)
