"""What a server adds to a job before it validates it, where the binary on its own would refuse the job for the lack.

The result is only validated, never submitted, so what is added has just the parts that validation looks at.
"""

import copy

from nomad_ci.checks.model import service_name
from nomad_ci.nomad.job import JobData

_GATEWAYS = {"Ingress": "connect-ingress", "Terminating": "connect-terminating", "Mesh": "connect-mesh"}
_SIDECAR = "connect-proxy"


def completed(job: JobData) -> JobData:
    job = copy.deepcopy(job)
    for group in job.get("TaskGroups") or []:
        if not group.get("Networks"):  # a server adds nothing to such a group
            continue
        for service in group.get("Services") or []:
            _complete_service(job, group, service)
    return job


def _complete_service(job: JobData, group: JobData, service: JobData) -> None:
    connect = service.get("Connect") or {}
    if connect.get("SidecarService") is not None:
        name = service["Name"] = service_name(job, group, service)
        _add_envoy(group, service, _SIDECAR)
        _add_port(group, connect["SidecarService"].get("Port") or f"{_SIDECAR}-{name}")
    elif connect.get("Native"):
        tasks = group.get("Tasks") or []
        if len(tasks) == 1 and not service.get("TaskName"):
            service["TaskName"] = tasks[0]["Name"]
    elif connect.get("Gateway"):
        service["Name"] = service_name(job, group, service)
        _complete_gateway(group, service, connect["Gateway"])


def _complete_gateway(group: JobData, service: JobData, gateway: JobData) -> None:
    kind = next((kind for field, kind in _GATEWAYS.items() if gateway.get(field) is not None), None)
    if not kind:
        return
    _add_envoy(group, service, kind)
    if kind == _GATEWAYS["Terminating"] and not service.get("PortLabel"):
        service["PortLabel"] = f"{kind}-{service['Name']}"
        _add_port(group, service["PortLabel"])
    if kind == _GATEWAYS["Mesh"]:
        _add_port(group, f"{kind}-{service['Name']}-lan")


def _add_envoy(group: JobData, service: JobData, kind: str) -> None:
    tasks = group["Tasks"] = group.get("Tasks") or []
    role = f"{kind}:{service['Name']}"
    if any(task.get("Kind") == role for task in tasks):
        return
    task: JobData = {"Name": f"{kind}-{service['Name']}", "Kind": role, "Driver": "docker"}
    if any(other["Name"] == task["Name"] for other in tasks):
        task["Name"] += "-envoy"
    if kind == _SIDECAR:
        task["Lifecycle"] = {"Hook": "prestart", "Sidecar": True}
    overrides = _set_in(service["Connect"].get("SidecarTask"))
    logs = {"MaxFiles": 2, "MaxFileSizeMB": 2} | _set_in(overrides.get("LogConfig"))
    tasks.append(task | overrides | {"LogConfig": logs})


def _set_in(block: JobData | None) -> JobData:
    return {field: value for field, value in (block or {}).items() if value}


def _add_port(group: JobData, label: str) -> None:
    network = group["Networks"][0]
    ports = network["DynamicPorts"] = network.get("DynamicPorts") or []
    if all(port["Label"] != label for port in ports):
        ports.append({"Label": label})
