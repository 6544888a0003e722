"""Warnings for a change that undoes something unseen: a hotfix from a branch, or a rollback."""

from collections.abc import Iterator

from nomad_ci.core.problems import Problem, warning
from nomad_ci.plan import holding
from nomad_ci.plan.jobs import pins
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.model import Change
from nomad_ci.plan.world import World
from nomad_ci.render.rendered import Rendered


def warnings(world: World, change: Change[JobFacts], rendered: Rendered) -> Iterator[Problem]:
    if change.action != "submit" or change.job.is_kept_at_its_commit:
        return
    before_this_run = world.entries.get(change.address)
    named_at = before_this_run.named_at if before_this_run else ""
    if named_at and not world.run.named and world.ancestry.is_elsewhere(named_at):
        message = f"this replaces what was deployed by name from {named_at[:7]}, which is not in this commit's history"
        yield warning("undone", message, "If that was a fix, make sure that it has been merged.")
    pin, entry = world.holds.pin_of(change.address), change.entry
    if not pin or not entry or not change.values or not pins.is_as_git_had_it(world, pin, rendered, change.facts):
        return
    if not world.baseline.is_unchanged_since(entry.standing.commit, rendered, entry):
        message = (
            f"the new values end its hold, though git still has the job as when it was {holding.describe_pin(pin)}"
        )
        yield warning("undone", message, "To change only the values next time, add `--vars-only`.")
