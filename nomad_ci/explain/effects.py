"""What a change does to a job's allocations, over the whole rollout, in words that say what is at stake. Pure."""

from dataclasses import dataclass

from nomad_ci.core.problems import count_of
from nomad_ci.core.results import Effect
from nomad_ci.nomad.job import Group, NomadJob
from nomad_ci.nomad.scheduling import DryRun, FirstStep
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.model import Action, Change

FAILS = Effect("fails", "fails")
RENDERS_THE_SAME = Effect("nothing", "no effect; it renders the same")
WITHOUT_SUBMITTING: dict[Action, Effect] = {
    "nothing": RENDERS_THE_SAME,
    "adopt": Effect("adopted", "adopted as it is"),
    "follow": Effect("nothing", "no effect; the cluster already has it"),
    "resume": Effect("resumes", "resumes watching its last rollout"),
    "hold": Effect("held", "held"),
    "fail": FAILS,
}

_DOWN = ": it will be down"


def of_runs(change: Change[JobFacts]) -> Effect | None:
    """The effect of submitting a job that has runs. For any other, it takes Nomad's dry run to say."""
    shape = change.facts.shape
    if change.decision.launches:
        return Effect("runs_once", "runs once now, and on its schedule")
    if shape.is_parent:
        summary = "applies to future runs" if change.facts.exists else "is registered; nothing runs yet"
        return Effect("future_runs", summary)
    if shape.is_one_shot:
        return Effect("runs_once", "runs once")
    return None


def with_next_launch(effect: Effect, dry_run: DryRun | None) -> Effect:
    if not dry_run or not dry_run.next_launch:
        return effect
    return effect._replace(summary=f"{effect.summary}; its next launch is at {dry_run.next_launch}")


def unchecked(change: Change[JobFacts]) -> Effect:
    if not change.facts.exists:
        return Effect("starts", "starts")
    if change.decision.restamps:
        return Effect("restarts", "replaces its allocations")
    return Effect("updates", "updates its allocations, in place or by replacing them")


@dataclass(frozen=True)
class _Replacement:
    """How one group's allocations give way to new ones."""

    count: int
    at_once: int
    canaries: int
    awaits_promotion: bool
    is_down: bool  # all go before any new one is up

    def __str__(self) -> str:
        words = [f"replaces {count_of(self.count, 'allocation')}"]
        if pace := self._pace:
            words.append(pace)
        if self.canaries:
            words.append("after 1 canary" if self.canaries == 1 else f"after {self.canaries} canaries")
        if self.awaits_promotion:
            words[-1] += " that someone must promote"
        return ", ".join(words) + (_DOWN if self.is_down else "")

    @property
    def _pace(self) -> str | None:
        if self.count == 1:
            return None
        if self.at_once >= self.count:
            return "both at once" if self.count == 2 else "all at once"
        return "one at a time" if self.at_once == 1 else f"{self.at_once} at a time"


class Forecast:
    """A dry run's first step, carried through to the end of the rollout. `promotes` is the job's own option."""

    def __init__(self, dry_run: DryRun, job: NomadJob, live: NomadJob | None, *, promotes: bool) -> None:
        self._dry_run, self._job, self._promotes = dry_run, job, promotes
        self._steps = dry_run.annotations.steps
        self._before = live.counts if live and not live.is_stopped else {}
        found = {group.name: self._replacement(group) for group in job.groups}
        self.replacements = {name: replacement for name, replacement in found.items() if replacement.count}

    def effect(self) -> Effect:
        starts, stops = self._starts_and_stops()
        restarts = sum(replacement.count for replacement in self.replacements.values())
        in_place = sum(step.in_place_update for step in self._steps.values())
        canaries = sum(step.canary for step in self._steps.values())
        numbers = (starts, restarts, in_place, stops, canaries)
        moves = self._moves(starts, stops)
        if restarts:
            outage = any(replacement.is_down for replacement in self.replacements.values())
            return Effect("restarts", "; ".join([*self._replacing(), *moves]), *numbers, outage=outage)
        if self._replaces_a_group:
            summary = f"{' and '.join(reversed(moves))} of another group, all at once{_DOWN}"
            return Effect("restarts", summary, *numbers, outage=True)
        if moves:
            only_starts = not in_place and not stops and not self._keeps_its_groups
            return Effect("starts" if only_starts else "scales", "; ".join(moves), *numbers)
        if in_place:
            return Effect("in_place", f"updates {count_of(in_place, 'allocation')} in place", *numbers)
        return Effect("nothing", "no effect on its allocations", *numbers)

    @property
    def _replaces_a_group(self) -> bool:
        """As when one is renamed. Nomad stops the old one's allocations without waiting for the new one's."""
        before, after = (
            {name for name, count in counts.items() if count} for counts in (self._before, self._job.counts)
        )
        return bool(before - self._job.counts.keys()) and bool(after - self._before.keys())

    @property
    def _keeps_its_groups(self) -> bool:
        return not self._job.shape.is_per_node and self._before.keys() == self._job.counts.keys()

    def _replacement(self, group: Group) -> _Replacement:
        step, update = self._steps.get(group.name, FirstStep()), self._job.update_of(group)
        count = step.destructive_update + step.ignore
        replaces = step.destructive_update > 0 or step.canary > 0
        if self._job.shape.is_per_node:
            at_once = update.max_parallel or step.destructive_update or 1
        else:
            at_once = 1 if update.max_parallel is None else update.max_parallel or count
            count = min(count, group.count)
            # New allocations use up `max_parallel`, which can put off every replacement.
            replaces |= step.place > 0 and not step.in_place_update and self._dry_run.diff.is_edited
        awaits_promotion = step.canary > 0 and not update.auto_promote and not self._promotes
        is_down = not step.canary and min(step.destructive_update, at_once) >= count
        return _Replacement(count if replaces else 0, at_once, step.canary, awaits_promotion, is_down)

    def _starts_and_stops(self) -> tuple[int, int]:
        if self._job.shape.is_per_node:
            # For a group that is already there, the dry run places one too many.
            starts = sum(step.place for name, step in self._steps.items() if name not in self._before)
            return starts, sum(step.stop for step in self._steps.values())
        after = self._job.counts
        growth = [after.get(name, 0) - self._before.get(name, 0) for name in self._before | after]
        return sum(max(step, 0) for step in growth), sum(max(-step, 0) for step in growth)

    def _replacing(self) -> list[str]:
        if len(self._job.groups) == 1:
            return list(map(str, self.replacements.values()))
        return [f"in group `{name}`, {replacement}" for name, replacement in self.replacements.items()]

    def _moves(self, starts: int, stops: int) -> list[str]:
        if self._keeps_its_groups and bool(starts) != bool(stops):
            before, after = sum(self._before.values()), sum(self._job.counts.values())
            return [f"scales from {before} to {count_of(after, 'allocation')}{'' if after else _DOWN}"]
        moves = {"starts": starts, "stops": stops}
        return [f"{verb} {count_of(number, 'allocation')}" for verb, number in moves.items() if number]
