"""What a change does to a job's allocations, over the whole rollout. Pure."""

from nomad_ci.nomad.job import NomadJob
from nomad_ci.nomad.scheduling import DryRun, FirstStep
from nomad_ci.plan.model import Action, Update
from nomad_ci.problems import count_of
from nomad_ci.results import Effect

FAILS = Effect("fails", "fails")

_WITHOUT_SUBMITTING: dict[Action, Effect] = {
    "nothing": Effect("nothing", "no effect; it renders the same"),
    "adopt": Effect("adopted", "adopted as it is"),
    "follow": Effect("nothing", "no effect; the cluster already has it"),
    "resume": Effect("resumes", "resumes watching its last rollout"),
    "hold": Effect("held", "held"),
    "skip": Effect("held", "held"),
    "block": Effect("held", "held"),
    "fail": FAILS,
}


def from_decision(update: Update) -> Effect | None:
    """None where it takes Nomad's dry run to say."""
    decision, shape = update.decision, update.wanted.shape
    if decision.action != "submit":
        return _WITHOUT_SUBMITTING[decision.action]
    if decision.launches:
        return Effect("runs_once", "runs once now, and on its schedule")
    if shape and shape.is_parent:
        return Effect("future_runs", "applies to future runs" if update.exists else "is registered; nothing runs yet")
    if shape and shape.is_one_shot:
        return Effect("runs_once", "runs once")
    return None


def unchecked(update: Update) -> Effect:
    if not update.exists:
        return Effect("starts", "starts")
    if update.decision.restamps:
        return Effect("restarts", "restarts")
    return Effect("updates", "updates, in place or by a restart")


def from_dry_run(dry_run: DryRun, job: NomadJob, live: NomadJob | None) -> Effect:
    before = live.counts if live and not live.is_stopped else {}
    if job.shape.is_per_node:
        return _described(_count_per_node(dry_run, before), scaling=None)
    scaling = None
    if before.keys() == job.counts.keys():
        scaling = f"scales {sum(before.values())} → {sum(job.counts.values())}"
    return _described(_count(dry_run, before, job.counts), scaling)


def _replaces(step: FirstStep) -> bool:
    return step.destructive_update > 0 or step.canary > 0


def _numbers(dry_run: DryRun, *, starts: int, restarts: int, stops: int) -> Effect:
    steps = dry_run.annotations.steps.values()
    in_place, canaries = sum(step.in_place_update for step in steps), sum(step.canary for step in steps)
    return Effect("nothing", "no effect on its allocations", starts, restarts, in_place, stops, canaries)


def _count_per_node(dry_run: DryRun, before: dict[str, int]) -> Effect:
    starts = restarts = stops = 0
    for name, step in dry_run.annotations.steps.items():
        if _replaces(step):
            restarts += step.destructive_update + step.ignore
        if name not in before:  # otherwise the dry run places one that is already there
            starts += step.place
        stops += step.stop
    return _numbers(dry_run, starts=starts, restarts=restarts, stops=stops)


def _count(dry_run: DryRun, before: dict[str, int], after: dict[str, int]) -> Effect:
    restarts = 0
    for name, step in dry_run.annotations.steps.items():
        # New allocations use up `max_parallel`, which can put off every restart.
        is_put_off = step.place > 0 and not step.in_place_update and dry_run.diff.is_edited
        if _replaces(step) or is_put_off:
            restarts += min(step.destructive_update + step.ignore, after.get(name, 0))
    growth = [after.get(name, 0) - before.get(name, 0) for name in before | after]
    starts, stops = sum(max(step, 0) for step in growth), sum(max(-step, 0) for step in growth)
    return _numbers(dry_run, starts=starts, restarts=restarts, stops=stops)


def _described(numbers: Effect, scaling: str | None) -> Effect:
    """`scaling` is the change in the total count, where the job keeps the same groups."""
    moves = _moves(numbers, scaling)
    if numbers.restarts:
        return numbers._replace(kind="restarts", summary="; ".join([_restarts(numbers), *moves]))
    if moves:
        only_starts = not numbers.in_place and not numbers.stops and not scaling
        return numbers._replace(kind="starts" if only_starts else "scales", summary="; ".join(moves))
    if numbers.in_place:
        return numbers._replace(kind="in_place", summary=f"updates {count_of(numbers.in_place, 'allocation')} in place")
    return numbers


def _moves(numbers: Effect, scaling: str | None) -> list[str]:
    moves = []
    if numbers.starts:
        moves.append(f"starts {numbers.starts}")
    if numbers.stops:
        moves.append(f"stops {numbers.stops}")
    if len(moves) == 1 and scaling:
        return [scaling]
    return moves


def _restarts(numbers: Effect) -> str:
    if not numbers.canaries:
        return f"restarts {numbers.restarts}"
    canaries = "1 canary" if numbers.canaries == 1 else f"{numbers.canaries} canaries"
    return f"restarts {numbers.restarts}, after {canaries}"
