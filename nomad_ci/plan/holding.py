"""What a pause does to a change, of whatever kind, and the words for pauses and rollbacks. Pure."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from nomad_ci.core.hints import Commands
from nomad_ci.core.problems import Problem, cut_short, some_of, warning
from nomad_ci.ledger.entry import Release
from nomad_ci.ledger.holds import HoldList, Pause, Pin
from nomad_ci.plan.inventory import Inventory
from nomad_ci.plan.model import Change

Facts = TypeVar("Facts")


def unless_paused(change: Change[Facts], holds: HoldList, inventory: Inventory) -> Change[Facts]:
    pause = holds.pause_of(change.address, change.target.key)
    if pause and _is_held_by(pause, change, inventory):
        return change.instead("hold", paused(pause, change.commands, change.noun), keeps_values=True)
    is_new = not change.entry or not change.entry.is_known
    if not is_new or change.action != "submit":
        return change
    # If a file and a name are changed together, nothing shows what the paused one has become.
    for pause in holds.pauses:
        if (
            pause.address
            and pause.address.kind == change.address.kind
            and inventory.has_lost(pause.address, pause.jobspec)
        ):
            old = pause.address.id
            message = (
                f"the {change.noun} is held: it may be `{old}` under a new name, and that was {describe_pause(pause)}"
            )
            hint = f"To go on, run {change.commands._replace(job=old).line('resume')}."
            return change.instead("hold", warning("paused", message, hint), keeps_values=True)
    return change


def _is_held_by(pause: Pause, change: Change[Any], inventory: Inventory) -> bool:
    entry = change.entry
    if change.action == "resume":
        return entry is not None and entry.must_launch
    if change.action == "release" and entry and pause.address:  # to forget a job would let a renamed copy start
        return not inventory.leaves_out(entry.jobspec, entry.instance)
    return change.action in ("submit", "stop")


def paused(pause: Pause, commands: Commands, noun: str = "job") -> Problem:
    resume = commands.line("resume") if pause.address else commands.for_all_jobs.line("resume")
    subject = "it" if pause.address else "the environment"
    return warning("paused", f"the {noun} is held: {subject} was {describe_pause(pause)}", f"To go on, run {resume}.")


def for_a_reviewer(problem: Problem) -> Problem:
    """The author of a change is told who paused and why. It is not for them to lift it."""
    return replace(problem, hint="It deploys once that is lifted.") if problem.code == "paused" else problem


def rolled_back(pin: Pin, commands: Commands) -> Problem:
    hint = f"Fix it in git. To deploy it again as it is, run {commands.line('resume')} and then a deploy."
    return warning("held", f"the job is held: it was {describe_pin(pin)}, and has not changed since", hint)


def describe_pause(pause: Pause) -> str:
    return f"paused by {pause.actor} at {moment(pause.time)}: {pause.reason}"


def as_shown(pause: Pause | None) -> dict[str, str] | None:
    if not pause:
        return None
    return {"actor": pause.actor, "time": moment(pause.time), "reason": pause.reason}


def describe_release(release: Release) -> str:
    return " ".join([release.commit[:7], *(f"`{name}={cut_short(text)}`" for name, text in release.vars.items())])


def describe_pin(pin: Pin) -> str:
    verb = "rolled back from" if pin.to else "rejected at"
    reason = f" ({pin.reason})" if pin.reason else ""
    return f"{verb} {describe_release(pin.release)} by {pin.actor} at {moment(pin.time)}{reason}"


def notes(holds: HoldList, env: str) -> list[str]:
    """A line for each hold, whether or not it holds anything just now."""
    lines = []
    for pause in holds.pauses:
        subject = f"`{pause.address.name}`" if pause.address else f"The environment `{env}`"
        if pause.exceptions:
            subject += f", except for {some_of(f'`{address.name}`' for address in pause.exceptions)},"
        lines.append(f"{subject} was {describe_pause(pause)}")
    return lines + [f"`{pin.address.name}` was {describe_pin(pin)}." for pin in holds.pins]


def moment(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
