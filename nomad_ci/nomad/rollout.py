"""Reading Nomad's allocations and deployments. Pure."""

from nomad_ci.nomad.api import Data

_TELLING_EVENTS = (
    "Terminated",
    "Driver Failure",
    "Setup Failure",
    "Failed Validation",
    "Failed Artifact Download",
    "Template",
    "Task hook failed",
    "Killing",
    "Not Restarting",
    "Alloc Unhealthy",
)


def current_allocations(allocations: list[Data]) -> list[Data]:
    """Those that Nomad still wants and has not replaced."""
    replaced = {
        event["PrevAllocID"]
        for item in allocations
        for event in (item.get("RescheduleTracker") or {}).get("Events") or ()
    }
    latest = {}
    for item in sorted(allocations, key=lambda item: item["CreateIndex"]):
        if item["ID"] not in replaced and (item["DesiredStatus"] == "run" or item["ClientStatus"] == "failed"):
            is_per_node = item.get("JobType", "").startswith("sys")
            latest[item["Name"], item["NodeID"] if is_per_node else item["ID"] if is_active(item) else ""] = item
    active_names = {
        item["Name"] for item in latest.values() if is_active(item) and not item.get("JobType", "").startswith("sys")
    }
    return [item for item in latest.values() if is_active(item) or item["Name"] not in active_names]


def is_active(allocation: Data) -> bool:
    return allocation["ClientStatus"] in ("pending", "running")


def awaits_promotion(deployment: Data) -> bool:
    canaried = [group for group in deployment["TaskGroups"].values() if group["DesiredCanaries"]]
    waiting = [group for group in canaried if not group["Promoted"]]
    is_ready = all(group["HealthyAllocs"] >= group["DesiredCanaries"] for group in waiting)
    is_automatic = all(group["AutoPromote"] for group in canaried)
    return deployment["Status"] == "running" and bool(waiting) and is_ready and not is_automatic


def progress(deployment: Data) -> str:
    groups = deployment["TaskGroups"].values()
    if waiting := [group for group in groups if group["DesiredCanaries"] and not group["Promoted"]]:
        healthy, wanted = (sum(group[name] for group in waiting) for name in ("HealthyAllocs", "DesiredCanaries"))
        return f"{healthy}/{wanted} canaries healthy"
    healthy, wanted = (sum(group[name] for group in groups) for name in ("HealthyAllocs", "DesiredTotal"))
    return f"{healthy}/{wanted} healthy" + (", paused" if deployment["Status"] == "paused" else "")


def worst_task(allocations: list[Data]) -> tuple[Data, str, list[str]] | None:
    """The allocation and task that best explain a failure, with that task's telling events."""
    candidates = []
    for allocation in allocations:
        for task, state in (allocation.get("TaskStates") or {}).items():
            events = [event for event in state.get("Events") or () if _is_telling(event)]
            if events:
                rank = (bool(state.get("Failed")), bool(state.get("Restarts")), allocation["CreateIndex"])
                texts = list(dict.fromkeys(f"{event['Type']}: {event['DisplayMessage']}" for event in events))
                candidates.append((rank, allocation, task, texts[-3:]))
    return max(candidates, key=lambda candidate: candidate[0])[1:] if candidates else None


def _is_telling(event: Data) -> bool:
    if event["Type"] == "Killing":
        return bool(event.get("FailsTask"))
    return event["Type"] in _TELLING_EVENTS
