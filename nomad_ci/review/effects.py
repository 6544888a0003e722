"""What a change does to a job's allocations, over the whole rollout. Pure."""

from collections import Counter

from nomad_ci.nomad import specs
from nomad_ci.nomad.api import Data
from nomad_ci.nomad.binary import JobData
from nomad_ci.plan.decide import Decision
from nomad_ci.problems import count_of
from nomad_ci.results import Effect, EffectKind

NOTHING = Effect("nothing", "no effect; it renders the same")


def without_scheduler(decision: Decision, shape: str, *, exists: bool) -> Effect | None:
    """None where it takes Nomad's plan to say."""
    match decision.action:
        case "nothing":
            return NOTHING
        case "adopt":
            return Effect("adopted", "adopted as it is")
        case "follow":
            return Effect("nothing", "no effect; the cluster already has it")
        case "resume":
            return Effect("resumes", "resumes watching its last rollout")
        case "hold":
            return Effect("held", "held")
        case "refuse":
            return Effect("fails", "fails")
    if decision.launches:
        return Effect("runs_once", "runs once now, and on its schedule")
    if specs.is_template(shape):
        return Effect("future_runs", "applies to future runs" if exists else "is registered; nothing runs yet")
    return Effect("runs_once", "runs once") if specs.is_one_shot(shape) else None


def unchecked(decision: Decision, *, exists: bool) -> Effect:
    if not exists:
        return Effect("starts", "starts")
    return (
        Effect("restarts", "restarts") if decision.restamps else Effect("updates", "updates, in place or by a restart")
    )


def from_plan(plan: Data, job: JobData, live: JobData | None) -> Effect:
    """Nomad counts only the first step of a rollout, and files the allocations that come later under "ignore"."""
    before = {group["Name"]: group["Count"] for group in specs.groups(live)} if live and not live["Stop"] else {}
    after = {group["Name"]: _count(group) for group in specs.groups(job)}
    is_system, total = specs.shape_of(job) == "system", Counter[str]()
    for name, step in ((plan.get("Annotations") or {}).get("DesiredTGUpdates") or {}).items():
        # New allocations use up `max_parallel`, which can put off every restart.
        is_put_off = step["Place"] and not is_system and not step["InPlaceUpdate"] and plan["Diff"]["Type"] == "Edited"
        if step["DestructiveUpdate"] or step["Canary"] or is_put_off:
            affected = step["DestructiveUpdate"] + step["Ignore"]
            total["restarts"] += affected if is_system else min(affected, after.get(name, 0))
        total["in_place"] += step["InPlaceUpdate"]
        total["canaries"] += step["Canary"]
        if is_system:  # its plan always places one that is already there
            total["starts"] += step["Place"] * (name not in before)
            total["stops"] += step["Stop"]
    if not is_system:
        growth = [after.get(name, 0) - before.get(name, 0) for name in before | after]
        total["starts"], total["stops"] = sum(max(step, 0) for step in growth), sum(max(-step, 0) for step in growth)
    scaled = f"scales {sum(before.values())} → {sum(after.values())}" if before.keys() == after.keys() else ""
    kind, summary = _describe(total, "" if is_system else scaled)
    return Effect(kind, summary, **total)


def _count(group: Data) -> int:
    count = group.get("Count") if group.get("Count") is not None else (group.get("Scaling") or {}).get("Min")
    return 1 if count is None else int(count)


def _describe(total: Counter[str], scaled: str) -> tuple[EffectKind, str]:
    moves = [f"{verb} {total[verb]}" for verb in ("starts", "stops") if total[verb]]
    if len(moves) == 1 and scaled:
        moves = [scaled]
    if total["restarts"]:
        canaries = "1 canary" if total["canaries"] == 1 else f"{total['canaries']} canaries"
        restarts = f"restarts {total['restarts']}" + (f", after {canaries}" if total["canaries"] else "")
        return "restarts", "; ".join([restarts, *moves])
    if moves:
        return "starts" if not total["in_place"] and not total["stops"] and not scaled else "scales", "; ".join(moves)
    if total["in_place"]:
        return "in_place", f"updates {count_of(total['in_place'], 'allocation')} in place"
    return "nothing", "no effect on its allocations"
