"""What a change that does not succeed does to those that depend on it, and the words for that. Pure."""

from dataclasses import replace
from typing import Any, TypeVar

from nomad_ci.core.problems import Problem, some_of, warning
from nomad_ci.ledger.entry import Entry
from nomad_ci.plan.model import Action, Blocker, Change, Outcome, Reason
from nomad_ci.plan.run import Run

Facts = TypeVar("Facts")

_STATES: dict[Reason, str] = {
    "unreadable": "cannot be read",
    "not_named": "is not up to date and was not named",
    "failed": "has not succeeded",
    "held": "is held",
    "awaits_promotion": "awaits promotion",
}


def left_by(change: Change[Any], outcome: Outcome, entry: Entry | None) -> Blocker | None:
    names = (change.name,)
    has_failed_earlier = outcome.result == "held" and entry is not None and entry.has_failed
    refused_values = _refused_values(change, entry)
    if outcome.has_errors or has_failed_earlier:
        return Blocker("failed", names, change.address.id if change.address.kind == "namespace" else "", refused_values)
    if outcome.result == "awaiting_promotion":
        return Blocker("awaits_promotion", names)
    if change.decision.is_rolled_back or (outcome.result == "held" and change.decision.holds_dependents):
        return Blocker("held", names, refused_values=refused_values)
    return None


def _refused_values(change: Change[Any], entry: Entry | None) -> bool:
    """Whether the change had new --var values, and its entry neither has nor awaits them."""
    if any(problem.code == "not-proved" for problem in change.decision.problems):
        return True
    if not change.has_new_values or change.decision.keeps_values:
        return False
    return not entry or change.job.values not in (entry.vars, entry.latest.vars)


def worst(blockers: list[Blocker | None]) -> Blocker | None:
    def weight(blocker: Blocker) -> tuple[bool, str]:
        return blocker.is_failure, blocker.namespace

    present = list(filter(None, blockers))
    if not present:
        return None
    return replace(max(present, key=weight), refused_values=any(blocker.refused_values for blocker in present))


def behind(change: Change[Facts], blocker: Blocker | None, run: Run) -> Change[Facts]:
    """The change, as the blocker leaves it. That keeps it from being submitted or stopped, and from nothing else."""
    if not blocker:
        return change
    if change.action == "stop":
        message = f"the stop is held, because {_listed(blocker)} failed and --fail-fast is on"
        return change.instead("hold", warning("held", message, _how_to_go_on(run)))
    if change.action == "submit" or _follows_from(blocker, change):
        action: Action = "block" if blocker.is_failure else "hold"
        return change.instead(action, _problem(blocker, change.noun, run), keeps_values=not blocker.refused_values)
    if blocker.refused_values and change.decision.keeps_values:
        return change.instead(change.action, *change.decision.problems)
    return change


def _follows_from(blocker: Blocker, change: Change[Any]) -> bool:
    """A token is refused in a namespace that could not be made, which is no second failure."""
    if not blocker.namespace or blocker.namespace != change.address.namespace:
        return False
    return any(problem.code == "forbidden" for problem in change.decision.problems)


def _problem(blocker: Blocker, noun: str, run: Run) -> Problem:
    names = _listed(blocker)
    if blocker.reason == "fail_fast":
        message = f"the {noun} was skipped, since {names} failed and --fail-fast is on"
        return Problem("blocked", message, _how_to_go_on(run))
    if blocker.reason == "port_in_use":
        message = f"the job needs a static port that is held by {names}, which is not stopped until this one is healthy"
        allow = run.commands.line("deploy", "--allow-removals")
        return Problem("blocked", message, f"To stop that first, and be down until this one is up, run {allow}.")
    if blocker.reason == "port_not_freed":
        message = f"the job needs a static port that is held by {names}, which could not be stopped first"
        return Problem("blocked", message, f"Clear what is in the way of that stop. {_how_to_go_on(run)}")
    message = f"the {noun} depends on {names}, which {_STATES[blocker.reason]}"
    hint = f"It deploys in the first run after {names} has succeeded."
    if blocker.is_failure:
        return Problem("blocked", message, hint)
    return warning("held", message, hint)


def _listed(blocker: Blocker) -> str:
    return some_of(f"`{name}`" for name in blocker.names)


def _how_to_go_on(run: Run) -> str:
    return f"To go on, run {run.commands.line('deploy', *run.named)}."
