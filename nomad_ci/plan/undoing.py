"""Warnings for a change that undoes something unseen: a hotfix from a branch, or a rollback."""

from collections.abc import Iterator

from nomad_ci.ledger.holds import Pin
from nomad_ci.plan.comparison import Comparison
from nomad_ci.plan.model import Update
from nomad_ci.problems import Problem, some_of, warning
from nomad_ci.render.target import Target


def warnings(comparison: Comparison, update: Update, named_at: str, pin: Pin | None) -> Iterator[Problem]:
    """`named_at` is as the ledger had it before this run."""
    request, target = comparison.request, comparison.inventory.targets[update.address]
    if update.decision.action != "submit":
        return
    if named_at and not request.named and comparison.ancestry.is_elsewhere(named_at):
        message = f"this replaces what was deployed by name from {named_at[:7]}, which is not in this commit's history"
        yield warning("undone", message, "If that was a fix, make sure that it has been merged.")
    if pin:
        yield from _variables_brought_back(comparison, target, update, pin)


def _variables_brought_back(comparison: Comparison, target: Target, update: Update, pin: Pin) -> Iterator[Problem]:
    """A rollback leaves the stored --var values as they are."""
    given = {override.name for override in comparison.request.runtime.overrides if override.applies_to(target.job)}
    good = pin.to.vars if pin.to else update.wanted.vars
    names = [
        name for name in target.shown_overrides if name not in given and update.wanted.vars.get(name) != good.get(name)
    ]
    if not names:
        return
    flags = []
    for name in names:
        flags += ["--var", f"{name}={good[name]}"] if name in good else ["--drop-var", name]
    values = some_of(f"`{name}={update.wanted.vars[name]}`" for name in names)
    command = comparison.inventory.commands(target).line("deploy", *flags)
    message = f"this deploys the stored {values} again, which the job was rolled back from"
    yield warning("undone", message, f"If that was the fault, run {command}, or give a new value.")
