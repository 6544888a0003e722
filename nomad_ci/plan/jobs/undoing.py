"""Warnings for a change that undoes something unseen: a hotfix from a branch, or a rollback."""

from collections.abc import Iterator

from nomad_ci.core.problems import Problem, some_of, warning
from nomad_ci.ledger.holds import Pin
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.model import Change
from nomad_ci.plan.world import World
from nomad_ci.render.target import JobTarget


def warnings(world: World, change: Change[JobFacts], target: JobTarget) -> Iterator[Problem]:
    if change.action != "submit":
        return
    before_this_run = world.entries.get(change.address)
    named_at = before_this_run.named_at if before_this_run else ""
    if named_at and not world.run.named and world.ancestry.is_elsewhere(named_at):
        message = f"this replaces what was deployed by name from {named_at[:7]}, which is not in this commit's history"
        yield warning("undone", message, "If that was a fix, make sure that it has been merged.")
    if pin := world.holds.pin_of(change.address):
        yield from _variables_brought_back(world, change, target, pin)


def _variables_brought_back(world: World, change: Change[JobFacts], target: JobTarget, pin: Pin) -> Iterator[Problem]:
    """A rollback leaves the stored --var values as they are."""
    given = {override.name for override in world.run.runtime.overrides if override.applies_to(target.job)}
    wanted = change.wanted.vars
    good = pin.to.vars if pin.to else wanted
    names = [name for name in target.shown_overrides if name not in given and wanted.get(name) != good.get(name)]
    if not names:
        return
    flags = []
    for name in names:
        flags += ["--var", f"{name}={good[name]}"] if name in good else ["--drop-var", name]
    values = some_of(f"`{name}={wanted[name]}`" for name in names)
    message = f"this deploys the stored {values} again, which the job was rolled back from"
    command = change.commands.line("deploy", *flags)
    yield warning("undone", message, f"If that was the fault, run {command}, or give a new value.")
