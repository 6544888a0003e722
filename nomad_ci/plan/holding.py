"""What a pause, a rollback or a hotfix does to a change, and the words for it."""

from datetime import UTC, datetime

from nomad_ci.hints import Commands
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.holds import HoldList, Pause, Pin
from nomad_ci.plan.comparison import Comparison
from nomad_ci.plan.decide import Situation
from nomad_ci.plan.inventory import Inventory
from nomad_ci.plan.model import Decision
from nomad_ci.problems import Problem, warning
from nomad_ci.render.target import Target


def held_back(
    decision: Decision, situation: Situation, comparison: Comparison, target: Target, holds: HoldList
) -> Decision:
    entry, pin = situation.entry, holds.pin_of(target.address)
    if decision.action == "fail":
        return decision
    if pin and pin.covers(situation.wanted) and not situation.switches.force:
        problems = (rolled_back(pin, situation.commands),)
        return Decision("resume" if is_rolling_back(entry) else "skip", problems=problems)
    owes_a_launch = decision.action == "resume" and entry is not None and entry.must_launch
    pause = holds.pause_of(target.address, target.key)
    if pause and (decision.action == "submit" or owes_a_launch):
        return Decision("skip", problems=(paused(pause, situation.commands),))
    if decision.action != "submit":
        return decision
    if entry and comparison.runs_hotfix(entry):
        return Decision("skip", problems=(_hotfixed(entry, situation.commands),))
    is_new = not entry or not entry.is_known
    if is_new and (pause := _pause_of_a_vanished_job(holds, comparison.inventory)):
        return Decision("skip", problems=(perhaps_paused(pause, situation.commands),))
    return decision


def _pause_of_a_vanished_job(holds: HoldList, inventory: Inventory) -> Pause | None:
    """If a job's file and ID are renamed together, nothing shows which new job it has become."""
    for pause in holds.pauses:
        if not pause.address or pause.address.is_resource or pause.address in inventory.targets:
            continue
        has_a_job = pause.jobspec in inventory.by_key or pause.jobspec in inventory.unreadable
        jobspec, instance = pause.jobspec, ""
        if jobspec not in inventory.snapshot.tree.entries:
            jobspec, _, instance = pause.jobspec.rpartition("#")
        if not has_a_job and not inventory.leaves_out(jobspec, instance):
            return pause
    return None


def perhaps_paused(pause: Pause, commands: Commands, noun: str = "job") -> Problem:
    assert pause.address
    old = pause.address.id
    message = f"the {noun} is held: it may be `{old}` under a new name, and that was {describe_pause(pause)}"
    return warning("paused", message, f"To go on, run {commands._replace(job=old).line('resume')}.")


def _hotfixed(entry: Entry, commands: Commands) -> Problem:
    message = f"the job is held: it was deployed by name from {entry.named_at[:7]}, which has not been merged"
    return warning("held", message, f"Merge that. To replace it with this commit's, run {commands.line('deploy')}.")


def is_rolling_back(entry: Entry | None) -> bool:
    return entry is not None and entry.is_under_way and entry.latest.origin_index > 0


def paused(pause: Pause, commands: Commands, noun: str = "job") -> Problem:
    resume = commands.line("resume") if pause.address else commands.for_all_jobs.line("resume")
    subject = "it" if pause.address else "the environment"
    return warning("paused", f"the {noun} is held: {subject} was {describe_pause(pause)}", f"To go on, run {resume}.")


def rolled_back(pin: Pin, commands: Commands) -> Problem:
    hint = f"Fix it in git. To deploy it again as it is, run {commands.line('resume')} and then a deploy."
    return warning("held", f"the job is held: it was {describe_pin(pin)}, and has not changed since", hint)


def describe_pause(pause: Pause) -> str:
    return f"paused by {pause.actor} at {moment(pause.time)}: {pause.reason}"


def as_shown(pause: Pause) -> dict[str, str]:
    return {"actor": pause.actor, "time": moment(pause.time), "reason": pause.reason}


def describe_pin(pin: Pin) -> str:
    verb = "rolled back from" if pin.to else "rejected at"
    return f"{verb} {pin.commit[:7]} by {pin.actor} at {moment(pin.time)}"


def notes(holds: HoldList, env: str) -> list[str]:
    """One for each hold, whether or not it holds anything just now."""
    lines = []
    for pause in holds.pauses:
        subject = f"`{pause.address.name}`" if pause.address else f"The environment `{env}`"
        lines.append(f"{subject} was {describe_pause(pause)}")
    return lines + [f"`{pin.address.name}` was {describe_pin(pin)}." for pin in holds.pins]


def moment(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
